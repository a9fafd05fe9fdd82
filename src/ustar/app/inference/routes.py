"""/v2. A model is a policy's name or any reference; its version is a number, an alias or `latest`."""

from importlib.metadata import version as release
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Path, Request, Response

from ustar.app.bodies import JSON, Headers, QueryBody, described, response_of
from ustar.app.control.query import Queries
from ustar.app.control.warm import Warm
from ustar.app.db.tables import versions
from ustar.app.errors import ApiError
from ustar.app.inference.tensors import Exchange, InferRequest, described_tensors
from ustar.app.services import Shared
from ustar.models.errors import InputError

router = APIRouter(prefix="/v2", tags=["inference"])

_SPLIT = b"inference-header-content-length"
_EXAMPLE = {
    "inputs": [
        {"name": "x", "shape": [1, 4], "datatype": "FP64", "data": [-2, -2, 2, -2]},
        {"name": "t", "shape": [1], "datatype": "FP64", "data": [0]},
    ]
}
_LISTED = 100


def ref_of(name: str, version: str | None) -> str:
    return f"{name}@{version}" if version else name


async def answer_tensors(queries: Queries, warm: Warm, headers: Headers, body: bytes) -> tuple[Headers, bytes]:
    given = dict(headers)
    if given.get(b"content-encoding", b"identity") != b"identity":
        raise ApiError(415, "compressed requests are not taken; send the body as it is")
    split = given.get(_SPLIT, b"%d" % len(body))
    if not (split.isdigit() and len(split) < 12 and 0 < int(split) <= len(body)):
        raise InputError.at(
            "", f"expected a body that begins with JSON, whose length is in {_SPLIT.decode()} if more follows"
        )
    exchange = Exchange(warm, body, int(split))
    head, blocks = await queries.answer(warm, "v2", len(body), exchange.read, exchange.write)
    if not blocks:
        return [JSON], head
    return [(b"content-type", b"application/octet-stream"), (_SPLIT, b"%d" % len(head))], b"".join([head, *blocks])


@router.get("")
async def describe_server() -> dict[str, Any]:
    return {"name": "ustar", "version": release("ustar"), "extensions": ["binary_tensor_data"]}


def _by_name(services: Shared, name: Annotated[str, Path(openapi_examples={"1": {"value": "corridor@1"}})]) -> Warm:
    return services.warm.load(name)


def _by_version(
    services: Shared,
    name: Annotated[str, Path(openapi_examples={"corridor": {"value": "corridor"}})],
    version: Annotated[str, Path(openapi_examples={"1": {"value": "1"}})],
) -> Warm:
    return services.warm.load(ref_of(name, version))


def _add_routes(path: str, find: Any) -> None:
    @router.get(path)
    def describe_model(services: Shared, warm: Annotated[Warm, Depends(find)]) -> dict[str, Any]:
        query = sa.select(versions.c.version).where(versions.c.name == warm.name).order_by(versions.c.version.desc())
        with services.database.read() as connection:
            listed = [str(number) for number in connection.scalars(query.limit(_LISTED))][::-1]
        return {"name": warm.name, "versions": listed, "platform": "ustar", **described_tensors(warm.policy.problem)}

    @router.get(f"{path}/ready")
    async def model_is_ready(warm: Annotated[Warm, Depends(find)]) -> dict[str, Any]:
        """Makes the version warm."""
        return {"name": warm.name, "ready": True}

    @router.post(f"{path}/infer", openapi_extra=described(InferRequest, _EXAMPLE))
    async def infer(
        request: Request, services: Shared, warm: Annotated[Warm, Depends(find)], body: QueryBody
    ) -> Response:
        """The control query. `status` is 0 for trusted, 1 for refined, 2 for untrusted and 3 for infeasible."""
        return response_of(*await answer_tensors(services.queries, warm, request.scope["headers"], body))


_add_routes("/models/{name}", _by_name)
_add_routes("/models/{name}/versions/{version}", _by_version)
