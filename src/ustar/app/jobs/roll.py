"""The roll of workers: who is alive, and with which GPU."""

import socket
import time
import uuid

import sqlalchemy as sa

from ustar.app.db.database import NOW, Database, Row
from ustar.app.db.tables import jobs, workers
from ustar.app.jobs.devices import Gpu
from ustar.app.settings import SetupError

BEAT_SECONDS, LEASE_SECONDS = 1.0, 10.0


def live_workers(connection: sa.Connection) -> list[Row]:
    query = sa.select(workers).where(workers.c.beats.is_not(None), workers.c.seen_at > NOW - LEASE_SECONDS)
    return list(connection.execute(query.order_by(workers.c.host, workers.c.id)))


def gpu_holders(connection: sa.Connection) -> dict[str, Row]:
    return {row.gpu_id: row for row in live_workers(connection) if row.gpu_id}


class Roll:
    """One worker's line in it. Another is gone when its count of beats stands still while ours goes on."""

    def __init__(self, database: Database) -> None:
        self.id, self._database, self._beats = uuid.uuid4().hex, database, 0
        self.gpu: Gpu | None = None
        self._missed: dict[tuple[str, int], int] = {}

    def take_a_gpu(self, gpus: list[Gpu]) -> None:
        """The first that no live worker has. A holder that is silent may be dead, and is waited out."""
        first_seen: dict[str, int] = {}
        while gpus:
            with self._database.write() as connection:
                held = gpu_holders(connection)
                if gpu := next((gpu for gpu in gpus if gpu.id not in held), None):
                    self.gpu = gpu
                    return self._enter(connection)
            if all(first_seen.setdefault(held[gpu.id].id, held[gpu.id].beats) != held[gpu.id].beats for gpu in gpus):
                break
            time.sleep(BEAT_SECONDS / 2)
        return None

    def sign(self) -> None:
        self._beats += 1
        with self._database.write(alone=False) as connection:
            if connection.execute(
                workers.update().where(workers.c.id == self.id).values(beats=self._beats, seen_at=NOW)
            ).rowcount:
                return
        with self._database.write() as connection:
            if self.gpu and self.gpu.id in gpu_holders(connection):
                raise SetupError(f"another worker took {self.gpu.device} while this one was silent")
            self._enter(connection)

    def _enter(self, connection: sa.Connection) -> None:
        gpu = {"device": self.gpu.device, "gpu_id": self.gpu.id, "gpu_name": self.gpu.name} if self.gpu else {}
        connection.execute(
            workers.insert().values(id=self.id, beats=self._beats, seen_at=NOW, host=socket.gethostname(), **gpu)
        )

    def leave(self) -> None:
        with self._database.write(alone=False) as connection:
            connection.execute(workers.update().where(workers.c.id == self.id).values(beats=None))

    def gone(self) -> list[str]:
        """To be called once a beat. Time in which this worker was frozen, or the database away, does not count."""
        with self._database.read() as connection:
            # One that thawed may have claimed a job before it was back in the roll.
            busy = connection.scalars(sa.select(jobs.c.worker).where(jobs.c.status == "running"))
            listed = dict.fromkeys(busy, 0) | dict(
                connection.execute(sa.select(workers.c.id, workers.c.beats)).tuples().all()
            )
        others = [(worker, beats) for worker, beats in listed.items() if worker != self.id]
        self._missed = {(worker, beats): self._missed.get((worker, beats), -1) + 1 for worker, beats in others}
        most = LEASE_SECONDS / BEAT_SECONDS
        return [worker for (worker, beats), missed in self._missed.items() if beats is None or missed >= most]
