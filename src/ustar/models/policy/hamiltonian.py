"""The control that minimises one agent's Hamiltonian H = running cost + costateᵀ dynamics.

For each state whose noise depends on the control, the costate goes on with Φ's curvature in that state, and H has
half of it times the noise squared.

Damping ½ Σ d (u - centre)² is added only where H's own curvature is too weak: for a feedback so stiff that
holding it would overshoot, and for a control with no cost, which would otherwise chatter between its bounds.
"""

import math
from itertools import product
from typing import NamedTuple

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.dense import convexify, minimise_in_box
from ustar.models.compiled.kernel import call, copy, kernel
from ustar.models.compiled.native import Code
from ustar.models.compiled.program import degree
from ustar.models.problem import Problem
from ustar.models.problem.equations import Equations, column
from ustar.models.scales import control_scale

_NUDGE = 0.1  # in state scales, each way, over which a curvature is taken
_SCAN, _NEWTON_STEPS, _HALVINGS, _BISECTIONS = 16, 25, 12, 40


class Minimiser(NamedTuple):
    """Functions take (t, x, u, parameters, constants, costate, damping, centre)."""

    solution: int  # in closed form, whatever u is; 0 where there is none, and then:
    objective: int
    slopes: int  # gradient and Hessian
    limits: Floats  # (choices, 3, controls): low, high and scale, for each choice from the finite sets


def control_limits(problem: Problem, agents: int = 1) -> Floats:
    """As in `Minimiser`, for so many agents. A control from a finite set has both bounds at its choice."""
    controls = problem.layout.controls
    given = [v.values for v in controls.variables for _ in range(v.size)] * agents
    choices = np.array(list(product(*(values for values in given if values is not None))))
    limits = np.tile([controls.low, controls.high, control_scale(problem)], (len(choices), 1, agents))
    limits[:, :2, [values is not None for values in given]] = choices[:, None]
    return limits


class Hamiltonian:
    def __init__(self, problem: Problem, equations: Equations) -> None:
        self.problem = problem
        self.symbols = symbols = equations.symbols
        controls, u = problem.layout.controls, symbols.u
        n = symbols.x.numel()
        steered = np.array(ca.which_depends(problem.equations.noise, u, 1, True), bool)
        self.nudges = _NUDGE * problem.state_scale * steered
        self.costate = ca.SX.sym("costate", n + int(steered.sum()))
        self.is_finite = np.array([v.values is not None for v in controls.variables for _ in range(v.size)])
        self.damping, self.centre = ca.SX.sym("damping", controls.size), ca.SX.sym("centre", controls.size)
        self.arguments = [*symbols.own, self.costate, self.damping, self.centre]
        least = -np.inf if np.isfinite(controls.high - controls.low).all() else 0

        def undamped(of: Equations) -> ca.SX:
            variances = [of.noise[int(k)] ** 2 / 2 for k in np.flatnonzero(steered)]
            # With no bounds, a value that bends down would ask for endless noise.
            bends = ca.fmax(ca.vertsplit(self.costate, [0, n, self.costate.numel()])[1], least)
            return of.running_cost + ca.dot(self.costate[:n], of.dynamics) + ca.dot(bends, column(variances))

        plain = undamped(equations)
        self.objective = plain + ca.dot(self.damping, (u - self.centre) ** 2) / 2
        self.hessian, self.gradient = ca.hessian(self.objective, u)
        self._influence = ca.jacobian(equations.dynamics, u)
        self.is_separable = self.hessian.sparsity().is_diag()
        is_simple = self.is_separable or np.isinf([controls.low, controls.high]).all()
        self.has_closed_form = degree(plain, u) <= 2 and is_simple and not self.is_finite.any()
        curvature = ca.densify(ca.diag(ca.hessian(undamped(problem.equations), u)[0]))
        self._curvature = curvature if self.has_closed_form else ca.fmax(curvature, 0)  # a search can take a hump

    def damped(self, hessian: ca.SX, previous: ca.SX, hold: ca.SX, lead: ca.SX, floor: ca.SX) -> list[ca.SX]:
        """The damping and its centre, given the value's Hessian, with u standing for the base's control.

        Towards u, it brings H's curvature up to `floor` and to where one `hold` does not overshoot. Where x was
        extrapolated by `lead` under a `previous` control, more towards that one makes the minimiser a Newton
        step of the implicit midpoint rule.
        """
        size, u = self.symbols.x.numel(), self.symbols.u
        matrix = self._influence.T @ ca.reshape(hessian, size, size) @ self._influence
        root = ca.sqrt(ca.fabs(ca.densify(ca.diag(matrix)))) + 1e-150
        stiffness = root * (ca.fabs(matrix) @ (1 / root))  # a diagonal bound on Bᵀ V_xx B
        total = ca.fmax(0, ca.fmax(floor, hold * stiffness) - self._curvature) + lead * stiffness
        return [total * (1.0 - self.is_finite), u + lead * stiffness / (total + 1e-300) * (previous - u)]

    def solution(self) -> ca.SX:
        """The minimiser, differentiable in all else. With no closed form, u must be close to it already."""
        controls, u = self.problem.layout.controls, self.symbols.u
        if self.has_closed_form:
            best = ca.substitute(u - self.newton_step(ca.SX.ones(controls.size)), u, self.centre)
            return ca.fmin(ca.fmax(best, controls.low), controls.high)
        # By the implicit function theorem, a short Newton step has the right derivative.
        # A control that rests on a bound or a kink has a slope there, and stays.
        reach = 0.01 * control_scale(self.problem) * (1.0 - self.is_finite) * ca.diag(self.hessian)
        return ca.fmin(ca.fmax(u - self.newton_step(ca.fabs(self.gradient) < reach), controls.low), controls.high)

    def newton_step(self, free: ca.SX) -> ca.SX:
        """To be subtracted from u. It moves the controls where `free` is 1."""
        gradient = free * self.gradient
        if self.is_separable:
            return gradient / ca.diag(self.hessian)
        matrix = ca.densify((free @ free.T) * self.hessian + ca.diag(1 - free))
        return ca.ldl_solve(gradient, *ca.ldl(matrix, False))

    def compile(self, code: Code) -> Minimiser:
        limits = control_limits(self.problem)
        if self.has_closed_form:
            return Minimiser(code.add(self.arguments, [self.solution()], is_derivative=True), 0, 0, limits)
        objective = code.add(self.arguments, [ca.fmin(self.objective, ca.inf)])
        return Minimiser(0, objective, code.add(self.arguments, [self.gradient, self.hessian], True), limits)


def scratch(controls: int) -> int:
    return 3 * controls**2 + 11 * controls + 1


class Point(NamedTuple):
    """Everything but u that one agent's Hamiltonian depends on."""

    t: float
    x: Floats
    parameters: Floats
    constants: Floats
    costate: Floats
    damping: Floats
    centre: Floats


@kernel
def _objective(minimiser: Minimiser, at: Point, u: Floats, out: Floats) -> float:
    call(minimiser.objective, (at.t, at.x, u, at.parameters, at.constants, at.costate, at.damping, at.centre, out))
    return float(out[0])


@kernel
def minimise(minimiser: Minimiser, at: Point, u: Floats, work: Floats) -> None:
    if minimiser.solution:
        call(
            minimiser.solution,
            (at.t, at.x, at.centre, at.parameters, at.constants, at.costate, at.damping, at.centre, u),
        )
        return
    m, least = minimiser.limits.shape[2], math.inf
    for choice in range(len(minimiser.limits)):
        found = _search(minimiser, minimiser.limits[choice], at, work, work[m:])
        if found < least or not choice:
            least = found
            copy(work, u, m)


@kernel
def _search(minimiser: Minimiser, limits: Floats, at: Point, u: Floats, work: Floats) -> float:
    """Scan each control for the best valley, then descend by Newton's method. Returns the least H.

    Where that stalls, at a kink such as |u|, bisect on each control's slope.
    """
    low, high, scale, m = limits[0], limits[1], limits[2], limits.shape[1]
    trial, gradient, below, above, step = work, work[m:], work[2 * m :], work[3 * m :], work[4 * m :]
    hessian, factor, rest = work[5 * m :], work[m * (m + 5) :], work[m * (2 * m + 5) :]
    for j in range(m):
        u[j] = min(max(at.centre[j], low[j]), high[j])
    best = _objective(minimiser, at, u, rest)
    for j in range(m):
        copy(u, trial, m)
        middle = u[j]
        for k in range(_SCAN + 1 if low[j] < high[j] else 0):
            trial[j] = low[j] + (high[j] - low[j]) * k / _SCAN
            if not math.isfinite(trial[j]):
                trial[j] = min(max(middle + scale[j] * (4 * k / _SCAN - 2) ** 3, low[j]), high[j])
            found = _objective(minimiser, at, trial, rest)
            if found < best:
                best, u[j] = found, trial[j]
    for _ in range(_NEWTON_STEPS):
        call(
            minimiser.slopes,
            (at.t, at.x, u, at.parameters, at.constants, at.costate, at.damping, at.centre, gradient, hessian),
        )
        convexify(hessian, scale, rest, m)
        for j in range(m):
            hessian[j * (m + 1)] += 1e-9 * hessian[j * (m + 1)] + 0.01 * abs(gradient[j]) / scale[j] + 1e-300
            below[j], above[j] = low[j] - u[j], high[j] - u[j]
        if not minimise_in_box(hessian, gradient, below, above, step, factor, rest, m):
            break
        size, length, found = 0.0, 1.0, best
        for j in range(m):
            size = max(size, abs(step[j]) / scale[j])
        if size < 1e-7:
            return best
        for _ in range(_HALVINGS):
            for j in range(m):
                trial[j] = u[j] + length * step[j]
            found = _objective(minimiser, at, trial, rest)
            if found < best:
                break
            length /= 2
        if not found < best:
            break
        best = found
        copy(trial, u, m)
    for j in range(m):
        copy(u, trial, m)
        left, right = max(low[j], u[j] - scale[j]), min(high[j], u[j] + scale[j])
        for _ in range(_BISECTIONS if left < right else 0):
            trial[j] = (left + right) / 2
            call(
                minimiser.slopes,
                (at.t, at.x, trial, at.parameters, at.constants, at.costate, at.damping, at.centre, gradient, hessian),
            )
            left, right = (left, trial[j]) if gradient[j] > 0 else (trial[j], right)
        found = _objective(minimiser, at, trial, rest)
        if found <= best:
            best, u[j] = found, trial[j]
    return best
