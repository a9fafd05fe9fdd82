"""Which queue a job belongs in, and why it waits."""

import sqlalchemy as sa

from ustar.app.db.database import Database, Row
from ustar.app.db.tables import jobs
from ustar.app.jobs.queue import JobQueue
from ustar.app.jobs.roll import gpu_holders
from ustar.solvers.catalogue import SOLVERS

_WITH_GPU = [name for name, solver in SOLVERS.items() if solver.uses_gpu]


def _best_queue(connection: sa.Connection) -> str:
    return "gpu" if gpu_holders(connection) else "cpu"


def queue_for(connection: sa.Connection, solver: str, device: str) -> str:
    if device == "auto" and solver in _WITH_GPU:
        return _best_queue(connection)
    return "gpu" if device == "cuda" else "cpu"


def reroute(database: Database, queue: JobQueue) -> None:
    """Move the waiting jobs that can use either device, when the first GPU worker has come or the last has gone."""
    with database.read() as connection:
        best = _best_queue(connection)
        either = jobs.c.kind == "train", jobs.c.device == "auto", jobs.c.solver.in_(_WITH_GPU)
        misplaced = jobs.c.status == "queued", jobs.c.queue != best, *either
        if not connection.scalar(sa.select(jobs.c.id).where(*misplaced).limit(1)):
            return
    with database.write() as connection:
        moved = connection.execute(jobs.update().where(*misplaced).values(queue=best).returning(jobs)).all()
        for job in sorted(moved, key=lambda row: row.number):
            queue.enqueue(connection, job)


def why_it_waits(job: Row, workers: list[Row]) -> str | None:
    if job.status != "queued" or any(job.queue == "cpu" or worker.gpu_id for worker in workers):
        return None
    if job.queue == "gpu":
        return "no live worker has a GPU; `ustar worker --device cuda` starts one"
    return "no worker is alive; `ustar worker` starts one"
