"""A worker takes one job at a time from the CPU queue and, if it has a GPU, one from the GPU queue as well."""

import logging
import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ustar.app import logs
from ustar.app.db.database import UNAVAILABLE, Database, cause_of
from ustar.app.jobs import devices, upkeep
from ustar.app.jobs.queue import JobQueue, consume
from ustar.app.jobs.roll import BEAT_SECONDS, Roll
from ustar.app.jobs.routing import reroute
from ustar.app.jobs.runner import Runner
from ustar.app.processes import when_parent_is_gone
from ustar.app.registry.artifacts import Artifacts
from ustar.app.registry.store import Registry
from ustar.app.settings import Settings, SetupError

log = logging.getLogger("ustar.worker")

_CLEANING_SECONDS = 600


def work(settings: Settings, supervised: bool = False) -> NoReturn:
    logs.configure(settings)
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    if supervised:
        when_parent_is_gone(stopping.set)
    database = Database(settings)
    database.migrate()
    registry, queue, roll = Registry(database, Artifacts(settings)), JobQueue(database), Roll(database)
    roll.take_a_gpu(devices.find_gpus(settings.device))
    if settings.device.startswith("cuda") and not roll.gpu:
        raise SetupError(f"another worker has {settings.device}, and a GPU runs one job at a time")
    roll.sign()
    queues = {"cpu": "cpu"} | ({"gpu": roll.gpu.device} if roll.gpu else {})
    runners = {name: Runner(registry, settings, roll.id, name, device) for name, device in queues.items()}
    consume(database, roll.id, {name: runner.run for name, runner in runners.items()})
    log.info("worker %s is on %s", roll.id, " and ".join(queues.values()))
    threading.Thread(target=_keep_clean, args=(registry, queue, settings), daemon=True).start()
    status = 0
    try:
        _beat(database, queue, roll, stopping, settings.pulse_file)
    except Exception as error:
        log.error("the worker stops: %s", error, exc_info=not isinstance(error, SetupError))
        status = 1
    for runner in runners.values():
        runner.stop()
    with suppress(*UNAVAILABLE):
        roll.leave()
    os._exit(status)  # a normal exit would wait for the queue's threads, which hold on to their tickets on purpose


def _beat(database: Database, queue: JobQueue, roll: Roll, stopping: threading.Event, pulse: Path | None) -> None:
    was_well = True
    while not stopping.is_set():
        if pulse:
            pulse.touch()
        try:
            roll.sign()
            for worker in roll.gone():
                upkeep.take_over(database, queue, worker)
            reroute(database, queue)
            was_well = True
        except UNAVAILABLE as error:
            log.log(
                logging.WARNING if was_well else logging.DEBUG, "the database is not available: %s", cause_of(error)
            )
            was_well = False
        stopping.wait(BEAT_SECONDS)


def _keep_clean(registry: Registry, queue: JobQueue, settings: Settings) -> None:
    while True:
        try:
            upkeep.clean_up(registry, queue, settings.keep_jobs_days)
        except Exception as error:
            log.warning("the clean-up is put off: %s", cause_of(error))
        time.sleep(_CLEANING_SECONDS)


if __name__ == "__main__":
    work(Settings(), supervised=True)
