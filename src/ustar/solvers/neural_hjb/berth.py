"""The wide berth that many agents are taught to give obstacles.

A run is only as good as its worst agent, and one that a small error leads into a corner stays there.
"""

import casadi as ca

from ustar.models.problem import Problem
from ustar.solvers.neural_hjb.options import shares_weights

_BERTH = 0.25  # in state scales
_FADING = 0.2  # the last share of the horizon, in which a goal beside an obstacle comes within reach


def berth_of(problem: Problem) -> float:
    return _BERTH * shares_weights(problem)


def fading(berth: float, share: ca.SX) -> ca.SX:
    """At a share of the horizon."""
    return berth * ca.fmax(ca.fmin((1 - share) / _FADING - 0.25, 1), 0)
