"""A problem's equations with their jumps smoothed, for optimisers. Scoring never uses them."""

import casadi as ca
import numpy as np

from ustar.models.language.scope import Scope
from ustar.models.problem.definition import Problem
from ustar.models.problem.equations import Equations, read_equations
from ustar.models.problem.layout import declare_names


def smoothed(problem: Problem, softness: ca.SX) -> Equations:
    """Each comparison of states rises from 0 to 1 within `softness` state scales of its boundary."""
    symbols = problem.equations.symbols
    states = ca.vertcat(symbols.x, symbols.other_x)
    scale = np.tile(problem.state_scale, 2)

    def ramp(margin: ca.SX, truth: ca.SX) -> ca.SX:
        slopes = ca.mtimes(ca.jacobian(ca.vec(margin), states) ** 2, scale**2)
        band = softness * ca.reshape(ca.sqrt(ca.densify(slopes)), margin.shape)
        across = margin / band
        return ca.if_else(ca.fabs(margin) < band, 0.5 + across * (0.75 - 0.25 * across**2), truth)

    scope = Scope(ramp)
    declare_names(problem.file, scope)
    return read_equations(problem.file, problem.layout, scope, symbols)
