"""Child processes that do not outlive their parent, however it ends.

A child's standard input is a socket. The parent sends a pulse on it each second, and the child echoes it.
"""

import logging
import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

log = logging.getLogger(__name__)

_MOST_MISSED = 15  # pulses, after which a supervised process counts as frozen
_LEAVING_SECONDS = 8


class Process(subprocess.Popen[bytes]):
    """One of our modules. -P keeps the working folder's own files from shadowing any import.

    It has a process group of its own, so that Ctrl-C reaches only the parent, which then ends it in order.
    """

    def __init__(self, module: str, environment: Mapping[str, str], *descriptors: int) -> None:
        self._line, theirs = socket.socketpair()
        command = [sys.executable, "-P", "-m", module, *map(str, descriptors)]
        with theirs:
            super().__init__(command, stdin=theirs.fileno(), env=environment, pass_fds=descriptors, process_group=0)
        self.missed = 0  # pulses, since its last echo
        threading.Thread(target=self._pulse, daemon=True).start()

    def _pulse(self) -> None:
        has_started = False
        with self._line, suppress(OSError):
            while self._line.send(b"."):
                time.sleep(1)
                try:
                    has_started, self.missed = bool(self._line.recv(4096, socket.MSG_DONTWAIT)), 0
                except BlockingIOError:
                    self.missed += has_started

    def end(self, patience: float = 0.0) -> None:
        """Ask it to leave, and kill it if it has not after so many seconds."""
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)
        with suppress(subprocess.TimeoutExpired):
            self.wait(patience)
        self.kill()
        self.wait()


def when_parent_is_gone(then: Callable[[], object], silence: float | None = None) -> None:
    """In a child. With `silence`, a parent that is frozen for so many seconds counts as gone."""

    def watch() -> None:
        with suppress(OSError):
            while select.select([0], [], [], silence)[0] and (pulses := os.read(0, 4096)):
                os.write(0, pulses)
        then()

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def supervising(starts: Sequence[tuple[threading.Event, Callable[[], Process]]]) -> Iterator[None]:
    """Start each process once its event is set, and again whenever it dies or freezes.

    On SQLite, a process that froze while writing would block every other writer.
    """
    stopping = threading.Event()

    def supervise(due: threading.Event, start: Callable[[], Process]) -> None:
        while not stopping.is_set():
            if not due.wait(0.2):
                continue
            process = start()
            while process.poll() is None and process.missed < _MOST_MISSED and not stopping.wait(0.2):
                pass
            process.end(_LEAVING_SECONDS * stopping.is_set())
            if not stopping.is_set():
                log.warning("process %s ended with status %s; starting another", process.pid, process.returncode)
                stopping.wait(1)

    threads = [threading.Thread(target=supervise, args=start, daemon=True) for start in starts]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join()
