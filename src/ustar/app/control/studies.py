"""Routes that study a policy: runs, plans, slices and comparisons."""

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from ustar.app.bodies import DocumentBody, QueryBody, described, json_response, read_json
from ustar.app.registry.routes import Ref
from ustar.app.services import Shared
from ustar.models.requests.simulate import Simulation, SimulationRequest, simulate_policy
from ustar.models.requests.slices import Slice, SliceRequest, slice_policy
from ustar.models.requests.space import Space, space_of
from ustar.models.validation import Record
from ustar.solvers.baselines.replanning import PlannedRun, PlanRequest
from ustar.solvers.comparison import Standing, compare

router = APIRouter(tags=["control"])

_PLANE = [{"name": f"agent0.{name}", "low": -3, "high": 3, "count": 5} for name in "xy"]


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


@router.post(
    "/policies/{ref}/plan",
    response_model=PlannedRun,
    openapi_extra=described(PlanRequest, {"t": 0.1, "x": [-3, -2, -3, -4]}),
)
def plan(services: Shared, ref: Ref, body: DocumentBody) -> Response:
    """The best open-loop plan that iLQR finds from one state, beside the policy's cost from there."""
    return json_response(services.warm.load(ref).baseline.plan(read_json(body)))


@router.post(
    "/policies/{ref}/slice",
    response_model=Slice,
    openapi_extra=described(SliceRequest, {"axes": _PLANE, "fields": ["value", "status", "running_cost"]}),
)
def take_slice(services: Shared, ref: Ref, body: DocumentBody) -> Response:
    """The policy alone, and the problem's costs and obstacles, on a grid through one state."""
    return json_response(slice_policy(services.warm.load(ref).policy, read_json(body)))


@router.get("/policies/{ref}/space")
def get_space(services: Shared, ref: Ref) -> Space:
    """The ranges of states, controls and parameters, as numbers."""
    return space_of(services.warm.load(ref).policy)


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
