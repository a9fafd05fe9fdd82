"""A server inside a command, on a free loopback port."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

from ustar.app.server import listen, service, url_of
from ustar.app.settings import Settings
from ustar_client import Client

_OURS = {"host": "127.0.0.1", "port": 0, "processes": 1, "worker": True, "bootstrap_key": None, "log_level": "error"}


@contextmanager
def embedded(settings: Settings) -> Iterator[Client]:
    settings = settings.model_copy(update=_OURS)
    listener = listen(settings)
    with service(settings, listener) as server, Client(url_of(listener)) as client:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with Console(stderr=True).status("Compiling kernels; only the first start takes long"):
                client.wait_until_ready()
            yield client
        finally:
            server.should_exit = True
            thread.join()
