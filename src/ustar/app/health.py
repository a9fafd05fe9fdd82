"""Probes and metrics."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from ustar.app.errors import ApiError
from ustar.app.services import Shared

router = APIRouter(tags=["health"])


@router.get("/healthz")
@router.get("/v2/health/live")
async def alive() -> dict[str, str | bool]:
    return {"status": "alive", "live": True}


@router.get("/readyz")
@router.get("/v2/health/ready")
def ready(services: Shared) -> dict[str, str | bool]:
    """Whether the kernels are compiled, aliased versions are warm, and the database answers."""
    if not services.ready.is_set():
        raise ApiError(503, "the kernels and the aliased versions are still being compiled")
    services.registry.revision()
    return {"status": "ready", "ready": True}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(services: Shared) -> Response:
    """For Prometheus, summed over the processes of this server."""
    return Response(services.metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
