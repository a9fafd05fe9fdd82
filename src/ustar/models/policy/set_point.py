"""A regulator's set-point: the state and control at which the plant rests and the running cost is least.

It moves with the parameters, so each query finds it by Gauss-Newton steps from that of their defaults.
"""

from typing import NamedTuple

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.dense import factorise, substitute
from ustar.models.compiled.kernel import add_scaled, call, copy, entry, fill, kernel
from ustar.models.compiled.native import Code
from ustar.models.plant import Plant
from ustar.models.policy.tensors import Tensors
from ustar.models.problem import Problem
from ustar.models.scales import control_scale

_ROUNDS = 20
_AT_REST = 1e-9  # of the scaled residuals


class SetPoint(NamedTuple):
    equations: int  # (t, x, u, parameters, constants, least cost) to |r|², -Jᵀr and JᵀJ; 0 if there is no set-point
    rows: Floats  # (agents, states + controls + 1): each agent's x, u and least cost at the default parameters
    limits: Floats  # (2, controls)
    scale: Floats  # of the states
    scratch: int


def read_set_point(problem: Problem, tensors: Tensors, code: Code) -> SetPoint:
    """`set_point_units` has a time and a cost rate that are of ordinary size."""
    layout, equations = problem.layout, problem.equations
    size, limits = layout.states.size + layout.controls.size, np.array([layout.controls.low, layout.controls.high])
    if "set_point" not in tensors.arrays:
        return SetPoint(0, np.zeros((0, 0)), limits, problem.state_scale, 0)
    (time, cost), symbols = tensors.take("set_point_units", 2), equations.symbols
    z, least = ca.vertcat(symbols.x, symbols.u), ca.SX.sym("least")
    scale = np.concatenate([problem.state_scale, control_scale(problem)])
    residuals = ca.vertcat(
        equations.dynamics * time / problem.state_scale,
        ca.gradient(equations.running_cost, z) * scale / cost,
        (equations.running_cost - least) / cost,
    )
    slopes = ca.jacobian(residuals, z)
    results = [ca.sumsqr(residuals), -slopes.T @ residuals, slopes.T @ slopes + np.diag(1e-10 / scale**2)]
    return SetPoint(
        code.add([*symbols.own, least], results, is_derivative=True),
        tensors.take("set_point", layout.agents, size + 1),
        limits,
        problem.state_scale,
        2 * size * size + 3 * size + 1,
    )


@kernel
def find_set_point(point: SetPoint, plant: Plant, parameters: Floats, x: Floats, u: Floats, work: Floats) -> bool:
    """Write it for all agents. False if there is none within the bounds for these parameters."""
    n, m = plant.states, plant.controls
    size = n + m
    z, step, free, error = work, work[size:], work[2 * size :], work[3 * size :]
    matrix, factor = work[3 * size + 1 :], work[size * (size + 3) + 1 :]
    fill(free, 1.0, size)
    for i in range(plant.agents):
        copy(point.rows[i], z, size)
        for _ in range(_ROUNDS):
            call(
                point.equations,
                (0.0, z, z[n:], parameters, plant.constants[i], point.rows[i, size], error, step, matrix),
            )
            if error[0] < _AT_REST**2 or not factorise(matrix, free, factor, size):
                break
            substitute(factor, step, size, 1)
            add_scaled(1.0, step, z, size)
        for j in range(m):
            if not (error[0] < _AT_REST**2 and point.limits[0, j] <= z[n + j] <= point.limits[1, j]):
                return False
        copy(z, x[i * n :], n)
        copy(z[n:], u[i * m :], m)
    return True


@entry
def locate_set_point(point: SetPoint, plant: Plant, parameters: Floats, x: Floats, u: Floats, work: Floats) -> bool:
    return find_set_point(point, plant, parameters, x, u, work)
