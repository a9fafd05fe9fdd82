"""Runs one job at a time in a child process, and records what it reports."""

import json
import logging
import os
import signal
import threading
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

import sqlalchemy as sa
from obstore.exceptions import BaseError

from ustar.app.errors import ApiError
from ustar.app.jobs.store import OPEN, Attempt, SupersededError, find_job, progress
from ustar.app.problems.store import find_document
from ustar.app.processes import spawn
from ustar.app.registry.store import Registry
from ustar.models.compiled.clock import clock
from ustar.models.policy.artifact import read_manifest
from ustar.models.problem import build_problem

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
# A rollout's operations are too small to share out, and idle threads would spin on the server's core.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class _FailedError(Exception):
    pass


class _Child:
    def __init__(self) -> None:
        self.channel, theirs = Pipe()
        with theirs:
            number = theirs.fileno()
            self.process = spawn(
                "ustar.app.jobs.child", str(number), environment=_ONE_THREAD | dict(os.environ), keep=[number]
            )

    def death(self) -> str:
        code = self.process.wait()
        if code >= 0:
            return f"the training process exited with status {code}; the worker's log has its output"
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return f"the training process was killed by {signal.Signals(-code).name}{hint}"

    def close(self) -> None:
        with self.process, self.channel:
            self.process.kill()


class Runner:
    def __init__(self, registry: Registry, device: str) -> None:
        self._registry, self._database, self._device = registry, registry.database, device
        self._child = _Child()
        self._stopping, self._busy = threading.Event(), threading.Lock()

    def stop(self) -> None:
        """Hand back the job in hand, and take no other."""
        self._stopping.set()
        self._busy.acquire()
        self._child.close()

    def run(self, job_id: str) -> None:
        with self._busy:
            with self._database.write() as connection:
                attempt = Attempt.begin(connection, job_id)
            if attempt:
                try:
                    with suppress(SupersededError):
                        self._attend(attempt)
                finally:
                    self._child.close()
                    self._child = _Child()
            with self._database.read() as connection:
                is_over = find_job(connection, job_id).status not in OPEN
            if is_over:
                self._registry.artifacts.delete_checkpoints(job_id)
        if self._stopping.is_set():
            # Returning would tell the queue that the job is done. The process is about to exit.
            threading.Event().wait()

    def _attend(self, attempt: Attempt) -> None:
        job = attempt.job
        log.info("job %s: %s %s with %s", job.id, job.kind, job.name, job.solver)
        try:
            if not self._order_and_follow(attempt):
                with self._database.write() as connection:
                    attempt.hand_back(connection)
        except (SupersededError, sa.exc.OperationalError):
            raise
        except Exception as error:
            expected = isinstance(error, _FailedError | ApiError)
            log.warning("job %s failed: %s", job.id, error, exc_info=not expected)
            with self._database.write() as connection:
                attempt.fail(
                    connection, str(error) if expected else f"the worker failed with {type(error).__name__}: {error}"
                )

    def _order_and_follow(self, attempt: Attempt) -> bool:
        """False if the worker is stopping."""
        job, began = attempt.job, clock()
        with self._database.read() as connection:
            document = find_document(connection, job.problem)
        artifacts, stored = self._registry.artifacts, b""
        if ref := f"{job.name}@{job.version}" if job.kind == "evaluate" else job.options.get("from"):
            stored = artifacts.get(self._registry.find(ref).artifact)
        if self._child.process.poll() is not None:
            self._child.close()
            self._child = _Child()
        order = {"kind": job.kind, "solver": job.solver, "options": job.options, "device": self._device}
        outcome = self._exchange(
            attempt, order | {"problem": document, "began": began}, stored, artifacts.last_checkpoint(job.id)
        )
        if outcome is None:
            return False
        message, artifact = outcome
        if "error" in message:
            raise _FailedError(message["error"])
        if "verdict" in message:
            with self._database.write() as connection:
                attempt.succeed(connection, verdict=message["verdict"])
            return True
        manifest = read_manifest(artifact)
        self._registry.publish(
            job.name,
            artifact,
            manifest,
            build_problem(document),
            also=lambda connection, version: attempt.succeed(connection, version=version, verdict=manifest.verdict),
        )
        return True

    def _keep(self, attempt: Attempt, checkpoint: bytes) -> None:
        try:
            self._registry.artifacts.put_checkpoint(attempt.job.id, attempt.job.attempt, checkpoint)
        except (BaseError, OSError) as error:
            log.warning("job %s goes on without a checkpoint: %s", attempt.job.id, error)

    def _exchange(
        self, attempt: Attempt, order: dict[str, Any], *payloads: bytes
    ) -> tuple[dict[str, Any], bytes] | None:
        """The child's last message. Each tick's write of the progress also finds out about a cancel."""
        channel, latest, ticked = self._child.channel, attempt.job.progress, 0.0
        try:
            for part in (json.dumps(order).encode(), *payloads):
                channel.send_bytes(part)
            while not self._stopping.is_set():
                if channel.poll(_TICK_SECONDS):
                    message, payload = json.loads(channel.recv_bytes()), channel.recv_bytes()
                    if "progress" not in message:
                        return message, payload
                    latest = progress(**message["progress"])
                    if payload:
                        self._keep(attempt, payload)
                if clock() - ticked >= _TICK_SECONDS:
                    ticked = clock()
                    with self._database.write() as connection:
                        attempt.update(connection, progress=latest)
        except (EOFError, OSError):
            raise _FailedError(self._child.death()) from None
        return None
