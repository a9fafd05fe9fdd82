"""Runs the jobs of one queue, one at a time, in a child process, and records what it reports."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from ustar.app import logs
from ustar.app.db.database import UNAVAILABLE
from ustar.app.errors import ApiError
from ustar.app.jobs.curves import Curves, extended
from ustar.app.jobs.store import Attempt, SupersededError, progress
from ustar.app.jobs.trainer import CrashError, Trainer
from ustar.app.jobs.upkeep import drop_checkpoints
from ustar.app.problems.store import find_document
from ustar.app.registry.artifacts import StorageError
from ustar.app.registry.store import Registry
from ustar.app.settings import Settings
from ustar.models.compiled.clock import clock
from ustar.models.policy.artifact import read_manifest
from ustar.models.problem import build_problem

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_REUSED_SECONDS = 30  # of work, up to which a process takes the next job too: a new one takes seconds to start
_MEMORY_SHARE = 0.8  # of the machine's, by default


class _FailedError(Exception):
    """Another try would end the same way."""


class _StoppingError(Exception):
    pass


class Runner:
    def __init__(self, registry: Registry, settings: Settings, worker: str, queue: str, device: str) -> None:
        self._registry, self._database, self._artifacts = registry, registry.database, registry.artifacts
        self._worker, self._queue, self._device, self._seconds = worker, queue, device, settings.job_seconds
        self._megabytes = settings.job_memory_mb or _MEMORY_SHARE * psutil.virtual_memory().total / 1e6
        self._preloads = settings.preload
        self._trainer, self._stopping, self._busy = Trainer(self._preloads), threading.Event(), threading.Lock()
        self._began, self._progress = 0.0, progress("starting")
        self._curves: Curves = {}

    def stop(self) -> None:
        """Hand back the job in hand, and take no other."""
        self._stopping.set()
        self._busy.acquire()
        self._trainer.close()

    def run(self, job_id: str) -> None:
        with self._busy, logs.about(job=job_id):
            while not self._stopping.is_set():
                with self._database.write(alone=False) as connection:
                    attempt = Attempt.begin(connection, job_id, self._worker, self._queue)
                if not attempt:
                    break
                with suppress(SupersededError):
                    self._attend(attempt)
            with suppress(ApiError):
                drop_checkpoints(self._registry)
        if self._stopping.is_set():
            # Returning would use up the ticket. The process is about to exit.
            threading.Event().wait()

    def _attend(self, attempt: Attempt) -> None:
        job, self._began, self._progress, self._curves = attempt.job, clock(), attempt.job.progress, {}
        log.info("%s %s with %s, attempt %s", job.kind, job.name, job.solver, job.attempt)
        try:
            self._conclude(attempt, *self._solve(attempt))
            log.info("succeeded")
        except (SupersededError, *UNAVAILABLE):
            raise
        except Exception as error:
            expected = isinstance(error, _FailedError | _StoppingError | CrashError | ApiError)
            log.warning("the attempt ended: %s", error, exc_info=not expected)
            with self._database.write(alone=False) as connection:
                if isinstance(error, _StoppingError):
                    attempt.hand_back(connection)
                elif isinstance(error, _FailedError | ApiError):
                    attempt.fail(connection, str(error))
                else:
                    attempt.lose(connection, str(error) if expected else f"the worker failed with {error!r}")

    def _solve(self, attempt: Attempt) -> tuple[dict[str, Any], bytes]:
        """The training process's last message, and the artifact that comes with it."""
        job, is_reusable = attempt.job, False
        with self._database.read() as connection:
            document = find_document(connection, job.problem)
        order = {"kind": job.kind, "solver": job.solver, "options": job.options, "problem": document}
        order |= {
            "device": self._device,
            "began": self._began,
            "longest": self._seconds,
            "is_automatic": bool(job.reason),
        }
        payloads = self._patiently(attempt, lambda: self._payloads(attempt))
        if not self._trainer.is_alive:
            self._renew()
        try:
            ticked = clock()
            while True:
                message, payload = self._trainer.receive(_TICK_SECONDS) or ({}, b"")
                if "idle" in message:
                    self._trainer.send(order, *payloads)
                elif "progress" in message:
                    self._progress = message["progress"]
                    self._curves = extended(self._curves, clock() - self._began, self._progress["metrics"])
                    with suppress(StorageError):  # the job goes on without
                        if payload:
                            self._artifacts.put_checkpoint(job.id, job.attempt, payload)
                elif message:
                    self._trainer.seconds += clock() - self._began
                    is_reusable = "crash" not in message and self._trainer.seconds < _REUSED_SECONDS
                    return message | {"problem": document}, payload
                if clock() - ticked >= _TICK_SECONDS:
                    ticked = clock()
                    self._tick(attempt)
        finally:
            if not is_reusable and not self._stopping.is_set():
                self._renew()

    def _renew(self) -> None:
        self._trainer.close()
        self._trainer = Trainer(self._preloads)

    def _payloads(self, attempt: Attempt) -> tuple[bytes, bytes]:
        """The stored policy that the job needs, and its last checkpoint. Either may be empty."""
        job, artifacts = attempt.job, self._artifacts
        ref = f"{job.name}@{job.version}" if job.kind == "evaluate" else job.options.get("from")
        saved = artifacts.checkpoints().get(job.id) if job.attempt > 1 else None
        stored = artifacts.get(self._registry.find(ref).artifact) if ref else b""
        return stored, artifacts.get(saved[-1]) if saved else b""

    def _tick(self, attempt: Attempt) -> None:
        """Keep the caps. Writing the progress also finds out about a cancel; training goes on without the database."""
        if self._stopping.is_set():
            raise _StoppingError("the worker is stopping")
        if clock() - self._began > max(1.1 * self._seconds, self._seconds + 5):
            raise _FailedError(
                f"the job passed the cap of {self._seconds:g} s (USTAR_JOB_SECONDS), at: {self._progress['stage']}"
            )
        if self._trainer.megabytes > self._megabytes:
            raise _FailedError(f"the job passed the cap of {self._megabytes:.0f} MB of memory (USTAR_JOB_MEMORY_MB)")
        with suppress(*UNAVAILABLE), self._database.write(alone=False) as connection:
            attempt.update(connection, progress=self._progress | {"curves": self._curves})

    def _patiently(self, attempt: Attempt, work: Callable[[], Any]) -> Any:
        """Wait for the database and the storage, so that neither costs a job its result."""
        while True:
            try:
                return work()
            except (StorageError, *UNAVAILABLE) as error:
                cause = error if isinstance(error, StorageError) else "the database is not available"
                self._progress = self._progress | {"stage": f"waiting, as {cause}"}
            self._tick(attempt)
            self._stopping.wait(2)

    def _conclude(self, attempt: Attempt, message: dict[str, Any], artifact: bytes) -> None:
        if "error" in message:
            raise _FailedError(message["error"])
        if "crash" in message:
            log.error("the solver crashed:\n%s", message["traceback"])
            raise CrashError(message["crash"])
        self._patiently(attempt, lambda: self._succeed(attempt, message, artifact))

    def _succeed(self, attempt: Attempt, message: dict[str, Any], artifact: bytes) -> None:
        if "verdict" in message:
            with self._database.write(alone=False) as connection:
                return attempt.succeed(connection, {}, verdict=message["verdict"])
        manifest = read_manifest(artifact)
        done: dict[str, Any] = {"verdict": manifest.verdict}
        if tries := message["tries"]:
            done |= {"solver": manifest.solver, "options": manifest.options, "reason": f"the best of several: {tries}"}
        self._registry.publish(
            attempt.job.name,
            artifact,
            manifest,
            build_problem(message["problem"]),
            f"job {attempt.job.id}",
            also=lambda connection, version: attempt.succeed(connection, self._curves, version=version, **done),
        )
        return None
