"""What a user is told of a problem that is valid."""

from typing import Any

from pydantic import BaseModel, Field

from ustar.models.arrays import finite
from ustar.models.errors import Fault
from ustar.models.problem import Problem
from ustar.solvers.catalogue import SOLVERS, preferences


class Applicability(BaseModel):
    applies: bool
    reasons: list[Fault]


class Choice(BaseModel):
    solver: str
    reason: str


class ProblemSummary(BaseModel):
    id: str
    name: str
    dimensions: dict[str, int]
    x: list[str]
    u: list[str]
    parameters: list[str]
    horizon: float | None = Field(description="Null when it is infinite.")
    hold: float
    shock: list[float] = Field(description="A standard deviation for each component of x.")
    solvers: dict[str, Applicability]
    auto: Choice | None = Field(description="What `auto` takes; null if no solver applies.")
    problem: dict[str, Any]


def summarise(problem: Problem) -> ProblemSummary:
    names = problem.names
    refusals = {name: solver.check(problem) for name, solver in SOLVERS.items()}
    auto = next(preferences(problem, lambda solver: refusals[solver.name]), None)
    return ProblemSummary(
        id=problem.id,
        name=problem.file.name,
        dimensions={key: len(value) for key, value in names.items()} | {"agents": problem.layout.agents},
        horizon=finite(problem.horizon),
        hold=problem.hold,
        shock=problem.shock.tolist(),
        solvers={name: Applicability(applies=not faults, reasons=faults) for name, faults in refusals.items()},
        auto=auto and Choice(solver=auto[0].name, reason=auto[1]),
        problem=problem.document,
        **names,
    )
