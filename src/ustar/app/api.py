"""The ASGI application."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from ustar.app import errors, health
from ustar.app.access.gate import DOCS_ASSETS, PUBLIC, Gate
from ustar.app.bodies import collect_schemas, schema_of
from ustar.app.console import routes as console
from ustar.app.control import routes as control
from ustar.app.control import studies
from ustar.app.inference import routes as inference
from ustar.app.jobs import routes as jobs
from ustar.app.problems import routes as problems
from ustar.app.registry import listing
from ustar.app.registry import routes as registry
from ustar.app.services import Services
from ustar.app.shortcut import Shortcut
from ustar.app.tracing import Tracing

_DESCRIPTION = """Post an optimal-control problem, have a worker solve it, and query its policy.

The examples below run in order: post the problem, post the job, and once it has succeeded, query `corridor@latest`.
Control loops can also use the WebSocket at `/v1/policies/{ref}/stream`."""
_DETAILS = {
    "description": "Problem details.",
    "content": {errors.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}},
}
_PLAIN = {"description": "An error.", "content": {"application/json": {"schema": {"type": "object"}}}}


def create_app(services: Services) -> ASGIApp:
    app = FastAPIOffline(
        title="ustar",
        version=version("ustar"),
        description=_DESCRIPTION,
        redoc_url=None,
        static_url=DOCS_ASSETS,
        swagger_ui_parameters={"validatorUrl": None},
        openapi_tags=[{"name": name} for name in ("problems", "jobs", "control", "policies", "inference", "health")],
    )
    app.state.services = services
    errors.install(app)
    for feature in (control, studies, problems, jobs, listing, registry):
        app.include_router(feature.router, prefix="/v1")
    app.include_router(inference.router)
    app.include_router(health.router)
    console.install(app)
    app.add_middleware(Gate, keyring=services.keyring)
    app.add_middleware(Tracing, metrics=services.metrics)
    _describe(app)
    return Shortcut(app, services)


def _describe(app: FastAPI) -> None:
    """Add what all routes share to the OpenAPI document."""
    specification: dict[str, Any] = app.openapi()
    components = specification["components"]
    for name in ("HTTPValidationError", "ValidationError"):
        del components["schemas"][name]
    components["schemas"]["ProblemDetails"] = schema_of(errors.ProblemDetails)
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in specification["paths"].items():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"] |= dict.fromkeys(("4XX", "5XX"), _PLAIN if path.startswith("/v2") else _DETAILS)
            operation["security"] = [] if path in PUBLIC else [{"key": []}]
    collect_schemas(specification)
