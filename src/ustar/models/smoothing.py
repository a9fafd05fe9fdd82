"""A problem's equations with their jumps smoothed, for optimisers. Scoring never uses them."""

import casadi as ca
import numpy as np

from ustar.models.language.scope import Scope
from ustar.models.problem.definition import Problem
from ustar.models.problem.equations import Equations, read_equations
from ustar.models.problem.layout import declare_names
from ustar.models.scales import control_scale


def smoothed(problem: Problem, softness: ca.SX) -> Equations:
    """Smoothed within `softness` scales of the states and controls around each jump."""
    symbols = problem.equations.symbols
    variables = ca.vertcat(symbols.x, symbols.other_x, symbols.u)
    scale = np.concatenate([problem.state_scale, problem.state_scale, control_scale(problem)])

    def band(graph: ca.SX) -> ca.SX:
        slopes = ca.mtimes(ca.jacobian(ca.vec(graph), variables) ** 2, scale**2)
        return softness * ca.reshape(ca.sqrt(ca.densify(slopes)), graph.shape)

    scope = Scope(band)
    declare_names(problem.file, scope)
    return read_equations(problem.file, problem.layout, scope, symbols)


def has_kinked_control(problem: Problem) -> bool:
    """Whether the running cost has a kink or a jump in a control, as that of fuel has."""
    softness = ca.SX.sym("softness")
    return bool(
        ca.depends_on(ca.jacobian(smoothed(problem, softness).running_cost, problem.equations.symbols.u), softness)
    )
