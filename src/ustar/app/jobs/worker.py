"""A worker: takes jobs from the queue, shows that it is alive, and takes over from workers that are not."""

import logging
import os
import signal
import threading
import time
import uuid
from typing import NoReturn

import sqlalchemy as sa

from ustar.app.db.database import Database
from ustar.app.db.tables import workers
from ustar.app.jobs import queue
from ustar.app.jobs.runner import Runner
from ustar.app.processes import when_parent_exits
from ustar.app.registry.artifacts import Artifacts
from ustar.app.registry.store import Registry
from ustar.app.settings import Settings

log = logging.getLogger(__name__)

_BEAT_SECONDS, _LEASE_SECONDS = 1.0, 10.0


class _Roll:
    """A worker is gone when its count of beats stands still by our own clock, so clocks need not agree."""

    def __init__(self, database: Database) -> None:
        self.id, self._database = uuid.uuid4().hex, database
        self._seen: dict[tuple[str, int], float] = {}

    def sign(self, beats: int | None) -> None:
        with self._database.write() as connection:
            if not connection.execute(workers.update().where(workers.c.id == self.id).values(beats=beats)).rowcount:
                connection.execute(workers.insert().values(id=self.id, beats=beats))

    def take_over_from_the_gone(self) -> None:
        with self._database.read() as connection:
            others = connection.execute(sa.select(workers).where(workers.c.id != self.id)).all()
        now = time.monotonic()
        self._seen = {(row.id, row.beats): self._seen.get((row.id, row.beats), now) for row in others}
        for (worker, beats), since in self._seen.items():
            if beats is None or now - since > _LEASE_SECONDS:
                queue.take_over(worker)
                with self._database.write() as connection:
                    connection.execute(workers.delete().where(workers.c.id == worker))


def work(settings: Settings, supervised: bool = False) -> NoReturn:
    logging.basicConfig(format="%(levelname)s:     worker: %(message)s")
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    if supervised:
        when_parent_exits(stopping.set)
    database = Database(settings)
    database.migrate()
    roll, runner, beats = _Roll(database), Runner(Registry(database, Artifacts(settings)), settings.device), 0
    roll.sign(beats)
    queue.consume(database, roll.id, runner.run)
    while not stopping.is_set():
        try:
            roll.sign(beats := beats + 1)
            roll.take_over_from_the_gone()
        except sa.exc.OperationalError as error:
            log.warning("the database is not available: %s", error.orig)
        stopping.wait(_BEAT_SECONDS)
    runner.stop()
    roll.sign(None)
    os._exit(0)  # a normal exit would wait for the queue's thread, which holds a handed-back job on purpose


if __name__ == "__main__":
    work(Settings(), supervised=True)
