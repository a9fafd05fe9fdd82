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


class ControlRequest(Record):
    x: Rows = Field(description="One state, or a list of states.")
    t: OneOrMany = Field(None, description="One time, or one for each state. Optional with an infinite horizon.")
    parameters: dict[str, OneOrMany] | None = None
    hold: float | None = Field(None, gt=0, description="How long the control will be held; the policy's by default.")
    budget_ms: float = Field(20, ge=0, le=10_000, description="For online optimisation, over the whole request.")
    refine: Literal["untrusted", "always"] = "untrusted"


class ControlAnswer(BaseModel):
    u: list[float] | list[list[float]]
    value: float | list[float] = Field(description="The cost to go, discounted to t.")
    status: Status | list[Status]
    version: int


class Query(NamedTuple):
    cases: Cases
    is_batch: bool
    hold: float
    budget: float  # seconds
    always: bool  # refine trusted states too


def read_query(policy: Policy, data: Any) -> Query:
    request = ControlRequest.read(data)
    cases, is_batch = read_cases(policy.problem, request.t, request.x, request.parameters)
    hold = request.hold or policy.hold
    if not 1e-6 < hold / policy.hold < 1e6:
        raise InputError.at("/hold", f"found {hold:g}; expected within a millionfold of the policy's {policy.hold:g}")
    return Query(cases, is_batch, hold, request.budget_ms / 1000, request.refine == "always")


def reply(query: Query, answers: Answers) -> dict[str, Any]:
    if query.is_batch:
        return {"u": answers.u, "value": answers.value, "status": [STATUSES[k] for k in answers.status.tolist()]}
    return {"u": answers.u[0], "value": answers.value[0], "status": STATUSES[answers.status[0]]}
