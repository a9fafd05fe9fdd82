"""The ASGI application."""

import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from ustar.app import errors
from ustar.app.bodies import collect_schemas, schema_of
from ustar.app.control import routes as control
from ustar.app.control.shortcut import ControlShortcut
from ustar.app.control.warm import WarmPolicies
from ustar.app.db.database import Database
from ustar.app.jobs import routes as jobs
from ustar.app.jobs.queue import JobQueue
from ustar.app.problems import routes as problems
from ustar.app.registry import routes as registry
from ustar.app.registry.artifacts import Artifacts
from ustar.app.registry.store import Registry
from ustar.app.services import Services
from ustar.app.settings import Settings
from ustar.solvers import warm_up

log = logging.getLogger(__name__)

_FOLLOW_SECONDS = 0.5
_DESCRIPTION = """Post an optimal-control problem, have a worker solve it, and query its policy.

The examples below run in order: post the problem, post the job, and once it has succeeded, query `corridor@latest`."""


def create_app(settings: Settings) -> FastAPI:
    database = Database(settings)
    database.migrate()
    store = Registry(database, Artifacts(settings))
    services = Services(database, store, JobQueue(database), WarmPolicies(store))
    compiled, stopping = threading.Event(), threading.Event()

    def compile_then_follow() -> None:
        warm_up.serving()
        warm_up.planning()
        compiled.set()
        while not stopping.wait(_FOLLOW_SECONDS):
            try:
                services.warm.refresh()
            except Exception as error:
                log.warning("cannot follow the registry: %s", error)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=compile_then_follow, daemon=True).start()
        yield
        stopping.set()
        services.queue.close()

    app = FastAPIOffline(
        title="ustar",
        version=version("ustar"),
        description=_DESCRIPTION,
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        openapi_tags=[{"name": name} for name in ("problems", "jobs", "control", "policies", "health")],
    )
    app.state.services = services
    errors.install(app)
    app.add_middleware(ControlShortcut, policies=services.warm)
    refusal = {
        "description": "Problem details.",
        "content": {errors.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}},
    }
    for feature in (control, problems, jobs, registry):
        app.include_router(feature.router, prefix="/v1", responses={"4XX": refusal})

    @app.get("/healthz", tags=["health"])
    async def alive() -> dict[str, str]:
        return {"status": "alive"}

    @app.get("/readyz", tags=["health"], responses={503: refusal})
    def ready() -> dict[str, str]:
        """Whether the kernels are compiled and the database answers."""
        if not compiled.is_set():
            raise errors.ApiError(503, "the kernels are still being compiled")
        store.revision()
        return {"status": "ready"}

    specification = app.openapi()
    specification["components"]["schemas"]["ProblemDetails"] = schema_of(errors.ProblemDetails)
    collect_schemas(specification)
    return app
