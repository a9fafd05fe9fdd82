"""The control query in JSON."""

from collections.abc import Callable

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool

from ustar.app.bodies import JSON, Headers, QueryBody, described, read_json, response_of, write_json
from ustar.app.control.query import Queries
from ustar.app.control.warm import Warm
from ustar.app.registry.routes import Ref
from ustar.app.services import Shared
from ustar.models.policy.policy import Answers
from ustar.models.requests.control import ControlAnswer, ControlRequest, Query, read_query, reply

router = APIRouter(tags=["control"])


def json_reply(warm: Warm) -> Callable[[Query, Answers], bytes]:
    return lambda query, answers: write_json(reply(query, answers) | {"version": warm.version})


async def answer_json(queries: Queries, warm: Warm, _: Headers, body: bytes) -> tuple[Headers, bytes]:
    return [JSON], await queries.answer(
        warm, "http", len(body), lambda: read_query(warm.policy, read_json(body)), json_reply(warm)
    )


@router.post(
    "/policies/{ref}/control",
    response_model=ControlAnswer,
    openapi_extra=described(ControlRequest, {"t": 0.1, "x": [-2, -2, 2, -2]}),
)
async def control(services: Shared, ref: Ref, body: QueryBody) -> Response:
    """The control for one state or many."""
    warm = await run_in_threadpool(services.warm.load, ref)
    return response_of(*await answer_json(services.queries, warm, [], body))
