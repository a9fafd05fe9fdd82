"""Prometheus metrics. With several API processes, each writes to a shared folder and any of them adds those up."""

import os
from collections import Counter as Tally
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily

from ustar.app.db.database import UNAVAILABLE, Database
from ustar.app.db.tables import jobs
from ustar.app.jobs.roll import live_workers
from ustar.app.jobs.store import OPEN, QUEUES
from ustar.models.arrays import Integers
from ustar.models.policy.controller import STATUSES

_BUCKETS = 25e-6, 50e-6, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 1, 10


class _Service:
    """What the database knows."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        query = sa.select(jobs.c.queue, jobs.c.status, sa.func.count()).where(jobs.c.status.in_(OPEN))
        try:
            with self._database.read() as connection:
                counts = {row[:2]: row[2] for row in connection.execute(query.group_by(jobs.c.queue, jobs.c.status))}
                workers = Tally("gpu" if worker.gpu_id else "cpu" for worker in live_workers(connection))
        except UNAVAILABLE:
            yield GaugeMetricFamily("ustar_database_up", "Whether the database answers.", 0)
            return
        yield GaugeMetricFamily("ustar_database_up", "Whether the database answers.", 1)
        waiting = GaugeMetricFamily("ustar_jobs", "Jobs that have not ended.", labels=["queue", "status"])
        alive = GaugeMetricFamily("ustar_workers", "Live workers.", labels=["device"])
        for queue in QUEUES:
            alive.add_metric([queue], workers[queue])
            for status in OPEN:
                waiting.add_metric([queue, status], counts.get((queue, status), 0))
        yield from (waiting, alive)


class Metrics:
    def __init__(self, database: Database) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(_Service(database))
        own: CollectorRegistry | None = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            own, _ = None, multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        seconds = Histogram(
            "ustar_query_seconds", "Time to answer a control query.", ["policy", "door"], registry=own, buckets=_BUCKETS
        )
        states = Counter("ustar_states", "States answered, by their status.", ["policy", "status"], registry=own)
        self._requests = Counter("ustar_requests", "HTTP requests, less answered queries.", ["code"], registry=own)
        self._seconds, self._states = lru_cache(4096)(seconds.labels), lru_cache(4096)(states.labels)

    def count_query(self, policy: str, door: str, seconds: float, statuses: Integers) -> None:
        self._seconds(policy, door).observe(seconds)
        if len(statuses) == 1:
            self._states(policy, STATUSES[statuses.item()]).inc()
            return
        for status, count in zip(STATUSES, np.bincount(statuses).tolist(), strict=False):
            self._states(policy, status).inc(count)

    def count_request(self, status: int) -> None:
        self._requests.labels(status).inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)
