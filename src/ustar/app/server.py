"""`ustar serve`: the API, its further processes, and one worker. As a module, this is one of those processes."""

import os
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from ipaddress import ip_address

import uvicorn
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from ustar.app import logs
from ustar.app.bodies import QUERY_BYTES
from ustar.app.jobs.devices import find_gpus
from ustar.app.processes import Process, supervising, when_parent_is_gone
from ustar.app.settings import Settings, SetupError


class _Sockets(WebSocketsSansIOProtocol):
    """uvicorn stops reading at each message until it is taken, and those system calls cost more than a query does.

    This stops only when messages pile up.
    """

    def send_receive_event_to_app(self) -> None:
        is_first = self.queue.empty() and not self.read_paused
        self.read_paused |= is_first
        super().send_receive_event_to_app()
        self.read_paused &= not is_first


def listen(settings: Settings) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        return socket.create_server((str(address[0]), settings.port), family=family, backlog=2048)
    except OSError as error:
        raise SetupError(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def _api(settings: Settings, listener: socket.socket) -> Iterator[tuple[uvicorn.Server, threading.Event]]:
    """A server that does not run yet, and the event of its being ready."""
    # prometheus_client looks for its shared folder as it is imported.
    from ustar.app.api import create_app
    from ustar.app.services import Services

    logs.configure(settings)
    services = Services(settings, ip_address(listener.getsockname()[0]).is_loopback)
    config = uvicorn.Config(
        create_app(services),
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws=_Sockets,
        ws_max_size=QUERY_BYTES,
        ws_per_message_deflate=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    sys.setswitchinterval(1e-4)  # a thread that is compiling or parsing must soon give way to a query
    services.start()
    try:
        yield uvicorn.Server(config), services.ready
    finally:
        services.stop()


@contextmanager
def service(settings: Settings, listener: socket.socket) -> Iterator[uvicorn.Server]:
    """The server, to be run on `listener`, with its other processes alive meanwhile."""
    if settings.worker and settings.device.startswith("cuda"):
        find_gpus(settings.device)
    with ExitStack() as stack:
        if settings.processes > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(tempfile.TemporaryDirectory(prefix="ustar-"))
        server, ready = stack.enter_context(_api(settings, listener))
        now, environment = threading.Event(), settings.environment()
        now.set()
        # The others take connections only once all are warm, so that /readyz is true whichever one answers.
        others = [(ready, partial(Process, __name__, environment, listener.fileno()))] * (settings.processes - 1)
        worker = [(now, partial(Process, "ustar.app.jobs.worker", environment))] * settings.worker
        stack.enter_context(supervising([*worker, *others]))
        yield server


def _join(listener: socket.socket) -> None:
    servers: list[uvicorn.Server] = []
    when_parent_is_gone(lambda: setattr(servers[0], "should_exit", True) if servers else os._exit(0))
    with _api(Settings(), listener) as (server, ready):
        ready.wait()
        servers.append(server)
        server.run([listener])


if __name__ == "__main__":
    _join(socket.socket(fileno=int(sys.argv[1])))
