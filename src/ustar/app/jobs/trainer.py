"""A worker's end of its training process."""

import json
import os
import signal
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

import psutil

from ustar.app.processes import Process

# A rollout's operations are too small to share out, and idle threads would spin on the server's core.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_SECRETS = "USTAR_", "AWS_", "PG"  # it needs none


class CrashError(Exception):
    """Another try might go better."""


class Trainer:
    def __init__(self, preloads: bool) -> None:
        self._channel, theirs = Pipe()
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_SECRETS)}
        environment["USTAR_PRELOAD"] = str(preloads)
        with theirs:
            self._process = Process("ustar.app.jobs.child", _ONE_THREAD | environment, theirs.fileno())
        self.seconds = 0.0  # that it has spent on jobs

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def megabytes(self) -> float:
        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_info().rss / 1e6
        return 0.0

    def receive(self, seconds: float) -> tuple[dict[str, Any], bytes] | None:
        try:
            if not self._channel.poll(seconds):
                return None
            return json.loads(self._channel.recv_bytes()), self._channel.recv_bytes()
        except (EOFError, OSError):
            raise CrashError(self._death()) from None

    def send(self, order: dict[str, Any], *payloads: bytes) -> None:
        """Once it has said that it is idle."""
        with suppress(OSError):  # `receive` finds out why
            for part in (json.dumps(order).encode(), *payloads):
                self._channel.send_bytes(part)

    def _death(self) -> str:
        code = self._process.wait()
        if code >= 0:
            return f"the training process exited with status {code}; the worker's log has its output"
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return f"the training process was killed by {signal.Signals(-code).name}{hint}"

    def close(self) -> None:
        self._process.end()
        self._channel.close()
