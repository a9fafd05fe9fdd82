"""The proto-value solver's options, and what it refuses."""

import math
from collections.abc import Iterator

from pydantic import Field

from ustar.models.errors import Fault
from ustar.models.problem import Problem
from ustar.solvers import features
from ustar.solvers.ft_dp.options import FT_DP, WHOLE_AXES, too_large
from ustar.solvers.interface import Solver, WarmOptions

MOST_NUMBERS = 20_000_000  # in the basis, which the version stores
_MOST_SAMPLES = 100_000


class ProtoOptions(WarmOptions):
    nodes: int | None = Field(None, ge=8, le=512, description="Of the lattice of sampled states, on each axis.")
    functions: int | None = Field(None, ge=2, le=2000, description="In the basis.")

    def check(self, problem: Problem) -> list[Fault]:
        if self.source and (self.nodes or self.functions):
            return [Fault("/options/from", "found `nodes` or `functions` too; the earlier version's basis has its own")]
        if (count := (self.nodes or 0) ** len(problem.x_names)) > _MOST_SAMPLES:
            return [Fault("/options/nodes", f"found {count:,} states in all; the limit is {_MOST_SAMPLES:,}")]
        return []


def _beyond_a_graph(problem: Problem) -> Iterator[Fault]:
    if math.isfinite(problem.horizon):
        yield Fault("/horizon", "a finite horizon: its basis knows no time")
    elif not (problem.discount or problem.equations.stops):
        yield Fault("/horizon", "a run that has neither a discount nor a stop")
    if problem.layout.parameters.size:
        yield Fault("/parameters", "parameters, which no walk links; solve for each value with the option `from`")
    if len(problem.x_names) > WHOLE_AXES:
        yield Fault("/states", f"more than {WHOLE_AXES} states, over all agents")


PVF = Solver(
    "pvf",
    ProtoOptions,
    features.refusals("pvf", *features.BEYOND_VALUE_FUNCTIONS, _beyond_a_graph, too_large),
    "ustar.solvers.pvf.solve:solve",
    verdict_seconds=FT_DP.verdict_seconds,
)
