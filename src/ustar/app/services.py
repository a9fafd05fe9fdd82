"""What routes share."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from ustar.app.control.warm import WarmPolicies
from ustar.app.db.database import Database
from ustar.app.jobs.queue import JobQueue
from ustar.app.registry.store import Registry


@dataclass(frozen=True)
class Services:
    database: Database
    registry: Registry
    queue: JobQueue
    warm: WarmPolicies


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Shared = Annotated[Services, Depends(_services)]
