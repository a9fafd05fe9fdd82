"""A container's health check, which fails unless its API is ready or, with no API there, its worker has a pulse."""

import os
import sys
import time
from http.client import HTTPConnection

_PULSE_SECONDS = 30

if __name__ == "__main__":
    try:
        connection = HTTPConnection("127.0.0.1", int(os.environ.get("USTAR_PORT") or 8000), timeout=4)
        connection.request("GET", "/readyz")
        sys.exit(connection.getresponse().status != 200)
    except ConnectionRefusedError:
        pulse = os.environ.get("USTAR_PULSE_FILE", "")
        sys.exit(not (os.path.exists(pulse) and time.time() - os.path.getmtime(pulse) < _PULSE_SECONDS))
