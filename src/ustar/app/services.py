"""What routes share, and the threads that keep it current."""

import gc
import logging
import threading
import time
from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from ustar.app.access.keyring import Keyring
from ustar.app.access.keys import bootstrap
from ustar.app.control.query import Queries
from ustar.app.control.warm import WarmPolicies
from ustar.app.db.database import Database, cause_of
from ustar.app.jobs.queue import JobQueue
from ustar.app.metrics import Metrics
from ustar.app.registry.artifacts import Artifacts
from ustar.app.registry.store import Registry
from ustar.app.settings import Settings, SetupError
from ustar.solvers import warm_up

log = logging.getLogger(__name__)

_FOLLOW_SECONDS = 0.2


class Services:
    def __init__(self, settings: Settings, is_loopback: bool = True) -> None:
        self.settings, self.database = settings, Database(settings)
        self.database.migrate()
        if settings.bootstrap_key:
            bootstrap(self.database, settings.bootstrap_key.get_secret_value())
        self.keyring = Keyring(self.database, is_loopback)
        if not is_loopback and not self.keyring.has_keys:
            raise SetupError(
                f"listening on {settings.host} needs an API key: set USTAR_BOOTSTRAP_KEY, or run `ustar keys create`"
            )
        self.registry = Registry(self.database, Artifacts(settings))
        self.queue, self.metrics = JobQueue(self.database), Metrics(self.database)
        self.warm = WarmPolicies(self.registry, settings.warm_versions)
        self.queries = Queries(self.metrics, settings.max_refinements)
        self.ready, self._stopping = threading.Event(), threading.Event()

    def start(self) -> None:
        for work in (self._follow, self._warm_up):
            threading.Thread(target=work, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self.warm.close()
        self.queue.close()

    def _warm_up(self) -> None:
        warm_up.serving()
        warm_up.planning()
        # Scanning all that is loaded by now would hold up a query for tens of milliseconds.
        gc.collect()
        gc.freeze()
        while not self.warm.is_settled:
            time.sleep(0.05)
        self.ready.set()

    def _follow(self) -> None:
        """Keys and aliases. While the database is away, both stay as they were."""
        seen, was_well = -1, True
        while not self._stopping.is_set():
            try:
                if (revision := self.registry.revision()) != seen:
                    self.keyring.reload()
                self.warm.follow(revision)
                seen, was_well = revision, True
            except Exception as error:
                log.log(
                    logging.WARNING if was_well else logging.DEBUG, "cannot follow the registry: %s", cause_of(error)
                )
                was_well = False
            self._stopping.wait(_FOLLOW_SECONDS)


async def _services(request: HTTPConnection) -> Services:
    services: Services = request.app.state.services
    return services


Shared = Annotated[Services, Depends(_services)]
