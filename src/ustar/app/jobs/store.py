"""A job's row, and the moves between its statuses."""

import time
import uuid
from dataclasses import dataclass
from typing import Any, Literal, get_args

import sqlalchemy as sa

from ustar.app.db.database import Row
from ustar.app.db.tables import jobs
from ustar.app.errors import ApiError
from ustar.app.jobs.curves import Curves
from ustar.models.errors import show

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Queue = Literal["cpu", "gpu"]
OPEN, QUEUES = ("queued", "running"), get_args(Queue)
_MOST_TRIES = 3


class SupersededError(Exception):
    """The job was cancelled, or another attempt has it now."""


def progress(stage: str, fraction: float = 0.0) -> dict[str, Any]:
    return {"stage": stage, "fraction": fraction, "metrics": {}}


def find_job(connection: sa.Connection, job_id: str) -> Row:
    if row := connection.execute(sa.select(jobs).where(jobs.c.id == job_id)).first():
        return row
    raise ApiError(404, f"no job has the id {show(job_id)}")


def find_repeat(connection: sa.Connection, key: str | None, fingerprint: str) -> Row | None:
    """The job that an earlier request with this idempotency key made."""
    row = connection.execute(sa.select(jobs).where(jobs.c.idempotency_key == key)).first() if key else None
    if row and row.fingerprint != fingerprint:
        raise ApiError(409, f"this Idempotency-Key made job {row.id} from a different request; use a new key")
    return row


def create_job(connection: sa.Connection, most_queued: int, **fields: Any) -> Row:
    if connection.execute(sa.select(sa.func.count()).where(jobs.c.status == "queued")).scalar_one() >= most_queued:
        detail = f"{most_queued} jobs are queued, which is the limit; wait for some, or cancel them"
        raise ApiError(429, detail, {"Retry-After": "30"})
    fresh = {"id": uuid.uuid4().hex, "status": "queued", "attempt": 0, "losses": 0, "created_at": time.time()}
    return connection.execute(
        jobs.insert().values(**fresh, progress=progress("queued"), **fields).returning(jobs)
    ).one()


def cancel_job(connection: sa.Connection, job_id: str) -> Row:
    still_open = jobs.update().where(jobs.c.id == job_id, jobs.c.status.in_(OPEN))
    connection.execute(still_open.values(status="cancelled", finished_at=time.time()))
    row = find_job(connection, job_id)
    if row.status != "cancelled":
        raise ApiError(409, f"the job has already {row.status}")
    return row


@dataclass(frozen=True)
class Attempt:
    """One worker's hold on a job. Each write raises `SupersededError` once the hold is gone."""

    job: Row

    @classmethod
    def begin(cls, connection: sa.Connection, job_id: str, worker: str, queue: str) -> "Attempt | None":
        """A job that waits, or one that this worker lost hold of while the database was away."""
        is_free = (jobs.c.status == "queued") | ((jobs.c.status == "running") & (jobs.c.worker == worker))
        claim = jobs.update().where(jobs.c.id == job_id, jobs.c.queue == queue, is_free)
        claim = claim.values(
            status="running",
            worker=worker,
            attempt=jobs.c.attempt + 1,
            started_at=time.time(),
            progress=progress("starting"),
        )
        row = connection.execute(claim.returning(jobs)).first()
        return cls(row) if row else None

    def update(self, connection: sa.Connection, **fields: Any) -> None:
        ours = (jobs.c.id == self.job.id, jobs.c.attempt == self.job.attempt, jobs.c.status == "running")
        if not connection.execute(jobs.update().where(*ours).values(**fields)).rowcount:
            raise SupersededError

    def succeed(self, connection: sa.Connection, curves: Curves, **fields: Any) -> None:
        done = progress("done", 1.0) | {"curves": curves}
        self.update(connection, status="succeeded", progress=done, finished_at=time.time(), **fields)

    def fail(self, connection: sa.Connection, error: str) -> None:
        self.update(connection, status="failed", error=error, finished_at=time.time())

    def hand_back(self, connection: sa.Connection, **fields: Any) -> None:
        self.update(connection, status="queued", progress=progress("queued"), worker=None, **fields)

    def lose(self, connection: sa.Connection, cause: str) -> None:
        """To a crash or a dead worker. The job waits for another try, if it has one left."""
        if (losses := self.job.losses + 1) < _MOST_TRIES:
            self.hand_back(connection, losses=losses)
        else:
            self.fail(connection, f"given up after {losses} tries; in the last, {cause}")
