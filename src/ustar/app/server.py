"""`ustar serve`: the API, and one worker that is started again if it dies."""

import logging
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp

from ustar.app.api import create_app
from ustar.app.loopback import LoopbackOnly
from ustar.app.processes import spawn
from ustar.app.settings import Settings

log = logging.getLogger(__name__)


@contextmanager
def _worker(settings: Settings) -> Iterator[None]:
    stopping = threading.Event()

    def supervise() -> None:
        while not stopping.is_set():
            # Leaving the block closes the worker's standard input, which asks it to stop, and waits for it.
            with spawn("ustar.app.jobs.worker", environment=settings.environment()) as process:
                while process.poll() is None and not stopping.wait(0.5):
                    pass
            if not stopping.is_set():
                log.warning("the worker exited with status %s; starting another", process.returncode)
                stopping.wait(1)

    thread = threading.Thread(target=supervise, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(10)


def listen(settings: Settings) -> socket.socket:
    family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
    return socket.create_server((str(address[0]), settings.port), family=family, backlog=2048)


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def service(settings: Settings, listener: socket.socket) -> Iterator[uvicorn.Server]:
    """The server, to be run on `listener`, with its worker alive meanwhile."""
    # A thread that is compiling or parsing must soon give way to a query.
    sys.setswitchinterval(0.0005)
    app: ASGIApp = create_app(settings)
    if ip_address(listener.getsockname()[0]).is_loopback:
        app = LoopbackOnly(app)
    else:
        log.warning("ustar has no authentication: anyone who can reach %s can use it", url_of(listener))
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    with _worker(settings):
        yield uvicorn.Server(config)
