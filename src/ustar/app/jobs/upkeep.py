"""What every worker does besides its jobs: take over from the gone, and clean up. Any number may do so at once."""

import logging
import time
from contextlib import suppress

import sqlalchemy as sa

from ustar.app import logs
from ustar.app.db.database import Database
from ustar.app.db.tables import jobs, loose_files, workers
from ustar.app.jobs.queue import JobQueue, return_tickets
from ustar.app.jobs.store import OPEN, Attempt, SupersededError
from ustar.app.registry.store import Registry

log = logging.getLogger(__name__)

_HOUR = 3600  # longer than any publication takes


def take_over(database: Database, queue: JobQueue, worker: str) -> None:
    with database.write() as connection:
        for job in connection.execute(sa.select(jobs).where(jobs.c.status == "running", jobs.c.worker == worker)).all():
            with logs.about(job=job.id), suppress(SupersededError):
                Attempt(job).lose(connection, "its worker died or fell silent")
                queue.enqueue(connection, job)  # should it thaw, that worker uses up its own ticket
                log.warning("worker %s is gone", worker)
    return_tickets(worker)
    with database.write() as connection:
        connection.execute(workers.delete().where(workers.c.id == worker))


def drop_checkpoints(registry: Registry) -> None:
    """Of the jobs that are over."""
    checkpoints = registry.artifacts.checkpoints()
    with registry.database.read() as connection:
        over = connection.scalars(
            sa.select(jobs.c.id).where(jobs.c.id.in_(checkpoints), jobs.c.status.not_in(OPEN))
        ).all()
    for key in (key for job in over for key in checkpoints[job]):
        registry.artifacts.delete(key)


def clean_up(registry: Registry, queue: JobQueue, keep_days: float) -> None:
    now = time.time()
    drop_checkpoints(registry)
    registry.remove_loose(loose_files.c.since < now - _HOUR)
    with registry.database.write() as connection:
        connection.execute(jobs.delete().where(jobs.c.finished_at < now - 24 * _HOUR * keep_days))
    queue.forget_used_tickets(now - _HOUR)
