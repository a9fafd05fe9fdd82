"""A problem's linear-quadratic approximation over all agents, about an equilibrium unless it is exact.

With w = (x - x*, parameters - their defaults, 1) and z = (w, u - u*): dw/dt = F z, the running cost is
½ zᵀ H z and the terminal cost ½ wᵀ G w.
"""

import math

import casadi as ca
import numpy as np
from scipy.optimize import minimize

from ustar.models.arrays import Floats, convex_part
from ustar.models.compiled.native import Native
from ustar.models.problem import Problem
from ustar.models.scales import control_scale
from ustar.models.whole import as_one
from ustar.solvers.features import is_linear_quadratic
from ustar.solvers.interface import SolverError

_GUESSES, _ROUNDS = 4, 12
_AT_REST = 1e-6  # state scales in the problem's natural span


class Linearisation:
    def __init__(self, problem: Problem, random: np.random.Generator, at_rest: bool = False) -> None:
        """If `at_rest`, it is about an equilibrium even where it is exact."""
        self._problem, layout, whole, agents = problem, problem.layout, as_one(problem), problem.layout.agents
        t, x, u, parameters, drift, noise, running, terminal, margins = whole[:9]
        terminal = terminal if math.isfinite(problem.horizon) else ca.SX(0)
        self._scale = np.concatenate([np.tile(problem.state_scale, agents), np.tile(control_scale(problem), agents)])
        self._point = np.concatenate([problem.start.centre, np.tile(layout.idle_control, agents)])
        self._is_exact = is_linear_quadratic(problem)
        if at_rest or not self._is_exact:
            cost = running + terminal / problem.horizon
            self._point = self._equilibrium([ca.vertcat(x, u), t, parameters], cost, drift, margins, random)
        self.x, self.u = np.split(self._point, [x.numel()])
        self.size = x.numel() + parameters.numel() + 1
        self.varies = bool(ca.depends_on(ca.vertcat(drift, running, noise), t))
        variables, one = ca.vertcat(x, parameters, ca.SX.sym("one"), u), self.size - 1

        def quadratic(cost: ca.SX) -> ca.SX:
            hessian, gradient = ca.hessian(cost, variables)
            hessian[one, :], hessian[:, one] = gradient.T, gradient
            hessian[one, one] = 2 * cost
            return hessian

        slopes = ca.vertcat(ca.jacobian(drift, variables), ca.SX(self.size - x.numel(), variables.numel()))
        slopes[: x.numel(), one] = drift
        results = [slopes, quadratic(running), quadratic(terminal), noise**2]
        self._expand = Native.of([t, ca.vertcat(x, u), parameters], results, is_derivative=True)

    def at(self, t: float) -> tuple[Floats, Floats, Floats, Floats]:
        """F, H, G and the noise's variances."""
        found = self._expand(t, self._point, self._problem.default_parameters)
        if not all(np.isfinite(part).all() for part in found):
            raise SolverError("the dynamics or the costs have no finite derivatives at the equilibrium")
        slopes, running, terminal, variances = found
        d, wide = self.size, self.size + len(self.u)
        running, terminal = (self._convex(cost.reshape(wide, wide)) for cost in (running, terminal))
        return slopes.reshape(d, wide), running, terminal[:d, :d], variances[0]

    def _convex(self, matrix: Floats) -> Floats:
        if not self._is_exact:
            moving = np.r_[: len(self.x), self.size : len(matrix)]
            matrix[np.ix_(moving, moving)] = convex_part(matrix[np.ix_(moving, moving)], self._scale)
        return matrix

    def _equilibrium(
        self, arguments: list[ca.SX], cost: ca.SX, drift: ca.SX, margins: ca.SX, random: np.random.Generator
    ) -> Floats:
        """The cheapest allowed state and control with no drift, by an augmented Lagrangian from a few guesses."""
        problem, layout, scale, origin = self._problem, self._problem.layout, self._scale, self._point
        size, count = drift.numel(), drift.numel() + margins.numel()
        residuals = ca.vertcat(drift * 200 * problem.step / scale[:size], margins)
        multipliers, penalty, weight = ca.SX.sym("multipliers", count), ca.SX.sym("penalty"), ca.SX.sym("weight")
        pushed = ca.fmax(multipliers - penalty * residuals, np.where(np.arange(count) < size, -np.inf, 0))
        merit = weight * cost + ca.sumsqr(pushed) / (2 * penalty)
        results = [merit, ca.gradient(merit, arguments[0]) * scale, pushed, cost]
        function = Native.of([*arguments, multipliers, penalty, weight], results, is_derivative=True)
        fixed = problem.horizon if math.isfinite(problem.horizon) else 0.0, problem.default_parameters

        def evaluate(steps: Floats, *settings: object) -> list[Floats]:
            return [part[0] for part in function(origin + scale * steps, *fixed, *settings)]

        ends = np.hstack(
            [np.tile([block.low, block.high], layout.agents) for block in (layout.states, layout.controls)]
        )
        bounds = ((ends - origin) / scale).T
        guesses = [np.zeros(len(scale)), *random.standard_normal((_GUESSES - 1, len(scale)))]
        # Within a range, the cheapest may lie far from the start, as a pendulum's does.
        is_ranged = np.isfinite(bounds).all(axis=1) & (np.arange(len(scale)) < size)
        for _ in range(2 * _GUESSES if is_ranged.any() else 0):
            guesses.append(random.uniform(*np.where(is_ranged, bounds.T, 0)))
        costs = np.array([evaluate(guess, np.zeros(count), 1.0, 1.0)[3][0] for guess in guesses])
        weight = 1 / (float(np.ptp(np.nan_to_num(costs, posinf=0))) or 1.0)
        found: list[tuple[float, int, Floats]] = []
        for steps in guesses:
            forces, stiffness = np.zeros(count), 10.0
            for _ in range(_ROUNDS):
                steps = minimize(
                    lambda s, *settings: tuple(evaluate(s, *settings)[:2]),
                    steps.clip(*bounds.T),
                    (forces, stiffness, weight),
                    "L-BFGS-B",
                    jac=True,
                    bounds=bounds,
                    options={"ftol": 1e-15, "gtol": 1e-10, "maxiter": 500},
                ).x
                _, _, moved, value = evaluate(steps, forces, stiffness, weight)
                if np.abs(moved - forces).max() < _AT_REST * stiffness:
                    found.append((round(weight * float(value[0]), 6), len(found), steps))
                    break
                forces, stiffness = moved, stiffness * 3
        if not found:
            raise SolverError("found no equilibrium to linearise about: no allowed control holds any state still")
        return np.asarray(origin + scale * min(found)[2])
