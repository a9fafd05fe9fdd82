"""The wide berth that many agents are taught to give obstacles.

A run is only as good as its worst agent, and one that a small error leads into a corner stays there.
"""

import casadi as ca

from ustar.models.problem import Problem
from ustar.solvers.neural_hjb.options import shares_weights

_BERTH = 0.25  # in state scales
_FADING = 0.2  # the last share of the horizon, in which a goal beside an obstacle comes within reach
_PAIR_BERTH = 0.15


def berth_of(problem: Problem) -> float:
    return _BERTH * shares_weights(problem)


def pair_berth(problem: Problem) -> float:
    """Agents that cannot step sideways, as on wheels, keep one from each other: the projection can only halt them,
    and a ring of them that it halts stays locked."""
    equations, symbols = problem.equations, problem.equations.symbols
    places = [k for k, x in enumerate(ca.vertsplit(symbols.x)) if ca.depends_on(equations.pair_margins, x)]
    driven = ca.sprank(ca.jacobian(equations.dynamics[places], symbols.u)) if places else 0
    return _PAIR_BERTH if 0 < driven < len(places) else 0.0


def fading(berth: float, share: ca.SX) -> ca.SX:
    """At a share of the horizon."""
    return berth * ca.fmax(ca.fmin((1 - share) / _FADING - 0.25, 1), 0)
