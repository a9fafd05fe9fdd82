"""Every solver by name, and the choice between them."""

from collections.abc import Callable, Iterator
from typing import Any

from ustar.models.errors import Fault, InputError, unknown, within
from ustar.models.problem import Problem
from ustar.solvers.baselines.options import DIRECT, ILQR, LQR
from ustar.solvers.features import is_exact_for_riccati
from ustar.solvers.ft_dp.options import FT_DP, may_suit_a_grid, suits_a_grid
from ustar.solvers.interface import Options, Solver
from ustar.solvers.nash.options import NASH
from ustar.solvers.neural_hjb.options import NEURAL_HJB
from ustar.solvers.pvf.options import PVF

SOLVERS = {solver.name: solver for solver in (NEURAL_HJB, FT_DP, ILQR, LQR, DIRECT, NASH, PVF)}

_LEARNED_WITH_STOPS = 4, 5, 6  # states; in fewer a grid does better
_EXACT = LQR, "the problem is linear-quadratic with no bounds or constraints, so Riccati's equation is exact"
_ON_A_GRID = FT_DP, "with so few states, dynamic programming covers all of their range"
_TO_A_STOP = ILQR, "a plan to a stop can be optimised, and optimised again online"
_GAME = NASH, "each agent minimises its own cost"
_PREFERENCE = (
    (NEURAL_HJB, "one network can cover the problem's starts and shocks"),
    (ILQR, "the problem is deterministic, so plans can be optimised and optimised again online"),
    (LQR, "only a linearisation about an equilibrium applies"),
)


def choose(problem: Problem, name: str, options: dict[str, Any]) -> tuple[Solver, Options, str | None]:
    """The solver, its options and, for `auto`, why it was chosen. Faults point into a job request."""
    if name == "auto":
        solver, reason = _automatic(problem, options)
    elif name not in SOLVERS:
        raise InputError.at("/solver", unknown("solver", name, ["auto", *SOLVERS]))
    else:
        solver, reason = SOLVERS[name], None
        with within("/problem"):
            if faults := solver.check(problem):
                raise InputError(*faults)
    with within("/options"):
        chosen = solver.options.read(options)
    if faults := chosen.check(problem):
        raise InputError(*faults)
    return solver, chosen, reason


def preferences(problem: Problem, check: Callable[[Solver], list[Fault]]) -> Iterator[tuple[Solver, str]]:
    """The solvers that `auto` would take and `check` does not refuse, the best first, each with the reason."""
    first = [_EXACT] * is_exact_for_riccati(problem) + [_ON_A_GRID] * suits_a_grid(problem)
    first += [_TO_A_STOP] * bool(problem.equations.stops)
    refused: list[Fault] = []
    for solver, reason in [_GAME] if problem.is_game else [*first, *_PREFERENCE]:
        refused += (faults := check(solver))
        if not faults:
            yield solver, "; ".join([reason, *(fault.detail for fault in refused)])


def rivals(problem: Problem, first: Solver) -> Iterator[Solver]:
    """Those that may do better where `auto`'s first choice falls short, the quickest first."""
    if is_exact_for_riccati(problem):
        return
    is_learnable = len(problem.x_names) in _LEARNED_WITH_STOPS or not problem.equations.stops
    for solver in [LQR, ILQR, *[FT_DP] * may_suit_a_grid(problem), *[NEURAL_HJB] * is_learnable]:
        if solver is not first and not solver.check(problem):
            yield solver


def _automatic(problem: Problem, options: dict[str, Any]) -> tuple[Solver, str]:
    """The best that knows these options or, with none, the best, which will name the unknown one."""
    refused: list[Fault] = []

    def check(solver: Solver) -> list[Fault]:
        refused.extend(faults := solver.check(problem))
        return faults

    best = None
    for solver, reason in preferences(problem, check):
        if set(options) <= set(solver.options.known()):
            return solver, reason
        best = best or (solver, reason)
    if best:
        return best
    with within("/problem"):
        raise InputError(*dict.fromkeys(refused))
