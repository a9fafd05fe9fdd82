"""The control query and its answer."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from ustar.models.errors import InputError
from ustar.models.policy.controller import STATUSES
from ustar.models.policy.policy import Answers, Policy
from ustar.models.requests.rows import OneOrMany, Rows, read_cases
from ustar.models.simulation import Cases
from ustar.models.validation import Record

Status = Literal["trusted", "refined", "untrusted", "infeasible"]
HOLD_FACTOR = 1e6  # how far a query's hold may be from the policy's own


class QueryOptions(Record):
    hold: float | None = Field(None, gt=0, description="How long the control will be held; the policy's by default.")
    budget_ms: float = Field(20, ge=0, le=10_000, description="For online optimisation, over the whole request.")
    refine: Literal["untrusted", "always"] = "untrusted"


class ControlRequest(QueryOptions):
    x: Rows = Field(description="One state, or a list of states.")
    t: OneOrMany = Field(None, description="One time, or one for each state. Optional with an infinite horizon.")
    parameters: dict[str, OneOrMany] | None = None


class ControlAnswer(BaseModel):
    u: list[float] | list[list[float]]
    value: float | list[float] = Field(description="The cost to go, discounted to t.")
    status: Status | list[Status]
    values: list[float] | list[list[float]] | None = Field(None, description="Only in a game: each agent's.")
    version: int


class Query(NamedTuple):
    cases: Cases
    is_batch: bool
    hold: float
    budget: float  # seconds
    always: bool  # refine trusted states too


DEFAULTS, _BARE = QueryOptions.read({}), {"t", "x"}


def hold_of(policy: Policy, options: QueryOptions) -> float:
    if options.hold is None:
        return policy.hold
    if not policy.hold / HOLD_FACTOR < options.hold < policy.hold * HOLD_FACTOR:
        detail = f"found {options.hold:g}; expected within a millionfold of the policy's {policy.hold:g}"
        raise InputError.at("/hold", detail)
    return options.hold


def build_query(policy: Policy, t: Any, x: Any, parameters: dict[str, Any] | None, options: QueryOptions) -> Query:
    cases, is_batch = read_cases(policy.problem, t, x, parameters)
    return Query(cases, is_batch, hold_of(policy, options), options.budget_ms / 1000, options.refine == "always")


def read_query(policy: Policy, data: Any, options: QueryOptions = DEFAULTS) -> Query:
    """`options` stand where the data gives none."""
    if type(data) is dict and data.keys() <= _BARE and data.get("x") is not None:
        return build_query(policy, data.get("t"), data["x"], None, options)
    request = ControlRequest.read(data if options is DEFAULTS or type(data) is not dict else dict(options) | data)
    return build_query(policy, request.t, request.x, request.parameters, request)


def reply(query: Query, answers: Answers) -> dict[str, Any]:
    if query.is_batch:
        found = {"u": answers.u, "value": answers.value, "status": [STATUSES[k] for k in answers.status.tolist()]}
    else:
        found = {"u": answers.u[0], "value": answers.value[0], "status": STATUSES[answers.status[0]]}
    if answers.values is not None:
        found["values"] = answers.values if query.is_batch else answers.values[0]
    return found
