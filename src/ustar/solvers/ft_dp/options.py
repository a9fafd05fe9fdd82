"""The function-train solver's options, and what it refuses."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from ustar.models.errors import Fault
from ustar.models.policy.lookahead import axis_count
from ustar.models.policy.train_law import MOST_AXES, MOST_CHOICES, MOST_DENSE_NODES, MOST_NODES, choice_count
from ustar.models.problem import Problem
from ustar.models.trains.bases import Kind
from ustar.solvers import features
from ustar.solvers.interface import Options, Solver

_MOST_CONTROLS = 32
WHOLE_AXES, _SUITED_WITH_STOPS = 3, 8  # up to the first, a whole grid is affordable


class TrainOptions(Options):
    """An option that is left out comes from the problem."""

    fit: Literal["cross", "als", "quasi-newton"] | None = None
    basis: Kind | None = None
    backup: Literal["semi-lagrangian", "markov-chain"] = "semi-lagrangian"
    iteration: Literal["policy", "value"] = "policy"
    levels: int = Field(3, ge=1, le=6, description="Of the multigrid.")
    nodes: int | None = Field(None, ge=4, le=MOST_NODES, description="On each axis of the finest grid.")
    rank: int | None = Field(None, ge=1, le=64, description="The highest.")
    step: float | None = Field(None, gt=1e-100, description="Of one backup on the finest grid, in the problem's time.")

    def check(self, problem: Problem) -> list[Fault]:
        faults = []
        if self.basis == "periodic" and not any(features.periodic_states(problem)):
            faults.append(Fault("/options/basis", "found periodic, but no state of this problem is"))
        if self.basis not in (None, "linear", "spline") and (self.nodes or 0) > MOST_DENSE_NODES:
            faults.append(
                Fault("/options/nodes", f"found {self.nodes}; expected at most {MOST_DENSE_NODES} with this basis")
            )
        if self.backup == "markov-chain" and self.fit not in (None, "cross"):
            faults.append(
                Fault("/options/fit", f"found {self.fit}; the Markov chain lives on a grid, and is fitted by cross")
            )
        return faults


def too_large(problem: Problem) -> Iterator[Fault]:
    if axis_count(problem) > MOST_AXES:
        yield Fault("/states", f"more than {MOST_AXES} states, parameters and times, over all agents")
    elif len(problem.u_names) > _MOST_CONTROLS:
        yield Fault("/controls", f"more than {_MOST_CONTROLS} controls, over all agents")
    elif choice_count(problem) > MOST_CHOICES:
        yield Fault("/controls", f"more than {MOST_CHOICES} combinations of values, over all agents")


def may_suit_a_grid(problem: Problem) -> bool:
    """Whether it is worth a try where another solver has fallen short."""
    return axis_count(problem) <= (_SUITED_WITH_STOPS if problem.equations.stops else WHOLE_AXES)


def suits_a_grid(problem: Problem) -> bool:
    """Whether this solver does better than the others: in few states where rollouts have no gradient to learn from,
    and in some more where runs stop."""
    hard = features.infinite_horizon, features.finite_controls, features.steered_noise
    if problem.equations.stops:
        return axis_count(problem) <= (_SUITED_WITH_STOPS if problem.is_noisy else WHOLE_AXES)
    return axis_count(problem) <= WHOLE_AXES and any(fault for feature in hard for fault in feature(problem))


FT_DP = Solver(
    "ft-dp",
    TrainOptions,
    features.refusals("ft-dp", *features.BEYOND_VALUE_FUNCTIONS, too_large),
    "ustar.solvers.ft_dp.solve:solve",
    verdict_seconds=lambda problem: 4.0,
)
