"""Control queries, simulations and comparisons."""

from collections.abc import Callable

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from ustar.app.bodies import (
    JSON,
    DocumentBody,
    Headers,
    QueryBody,
    described,
    json_response,
    read_json,
    response_of,
    write_json,
)
from ustar.app.control.query import Queries
from ustar.app.control.warm import Warm
from ustar.app.registry.routes import Ref
from ustar.app.services import Shared
from ustar.models.policy.policy import Answers
from ustar.models.requests.control import ControlAnswer, ControlRequest, Query, read_query, reply
from ustar.models.requests.simulate import Simulation, SimulationRequest, simulate_policy
from ustar.models.validation import Record
from ustar.solvers.comparison import Standing, compare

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


@router.post(
    "/policies/{ref}/simulate",
    response_model=Simulation,
    openapi_extra=described(
        SimulationRequest, {"x": [-2, -2, 2, -2], "shocks": [{"t": 0.1, "dx": [-1.4, -1, -5.2, -2.8]}]}
    ),
)
def simulate(services: Shared, ref: Ref, body: QueryBody) -> Response:
    """Closed-loop runs of the policy alone."""
    warm = services.warm.load(ref)
    return json_response(simulate_policy(warm.policy, read_json(body)) | {"version": warm.version})


class ComparisonRequest(Record):
    policies: list[str] = Field(min_length=1, max_length=16, description="The first one's problem is the plant.")
    runs: int = Field(64, ge=2, le=2000, description="Starts, and as many shocks.")
    seed: int = Field(0, ge=0, lt=2**32)


class Entrant(Standing):
    policy: str


class Comparison(BaseModel):
    results: list[Entrant]


@router.post(
    "/comparisons", openapi_extra=described(ComparisonRequest, {"policies": ["corridor@1", "corridor@latest"]})
)
def compare_versions(services: Shared, body: DocumentBody) -> Comparison:
    """Score several versions on the same starts, shocks and noise."""
    request = ComparisonRequest.read(read_json(body))
    entrants = [services.warm.load(ref) for ref in request.policies]
    standings = compare([warm.policy for warm in entrants], request.runs, request.seed)
    return Comparison(
        results=[
            Entrant(policy=f"{warm.name}@{warm.version}", **dict(standing))
            for warm, standing in zip(entrants, standings, strict=True)
        ]
    )
