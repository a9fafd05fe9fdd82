"""The game solver's options, and what it refuses."""

import math
from collections.abc import Iterator

from pydantic import Field

from ustar.models.errors import Fault
from ustar.models.problem import Problem
from ustar.solvers import features
from ustar.solvers.baselines.options import PLANNABLE
from ustar.solvers.interface import Options, Solver

_MOST_AGENTS, _MOST_CONTROLS, _MOST_STATES, _MOST_TIME_CONSTANTS = 8, 16, 64, 120


class NashOptions(Options):
    starts: int = Field(6, ge=1, le=100, description="First guesses. Of the equilibria found, the cheapest is kept.")


def _not_a_game(problem: Problem) -> Iterator[Fault]:
    if not problem.is_game:
        yield Fault("/agents", "one summed cost: it needs a game, `agents: {play: nash}`")


def _size(problem: Problem) -> Iterator[Fault]:
    if problem.layout.agents > _MOST_AGENTS:
        yield Fault("/agents/count", f"more than {_MOST_AGENTS} agents")
    elif len(problem.u_names) > _MOST_CONTROLS or len(problem.x_names) + len(problem.default_parameters) > _MOST_STATES:
        yield Fault(
            "/states", f"more than {_MOST_STATES} states and parameters, or {_MOST_CONTROLS} controls, over all agents"
        )
    elif math.isfinite(problem.horizon) and problem.horizon * problem.pace.fastest > _MOST_TIME_CONSTANTS:
        yield Fault(
            "/horizon", f"a horizon of more than {_MOST_TIME_CONSTANTS} times the plant's fastest time constant"
        )


NASH = Solver(
    "nash",
    NashOptions,
    features.refusals("nash", _not_a_game, features.infinite_horizon, features.stops, *PLANNABLE, _size),
    "ustar.solvers.nash.solve:solve",
    verdict_seconds=lambda problem: 10.0,
)
