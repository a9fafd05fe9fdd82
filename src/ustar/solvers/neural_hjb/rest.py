"""Where a plant with no horizon and no stops comes to rest."""

import math
from contextlib import suppress

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats, finite_or_zero
from ustar.models.compiled.native import Code, Native
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.policy.set_point import locate_set_point, read_set_point
from ustar.models.policy.tensors import Tensors
from ustar.models.scales import control_scale
from ustar.solvers import features
from ustar.solvers.baselines.linearisation import Linearisation
from ustar.solvers.baselines.lqr import lqr_policy
from ustar.solvers.baselines.options import LQR
from ustar.solvers.interface import SolverError

_DISTURBED = 1e-3  # state scales by which pair costs may move a set-point


class Rest:
    """The cheapest equilibrium, with a row for each agent, and Riccati's policy there if there is one."""

    def __init__(self, plant: GuardedPlant) -> None:
        self._plant, problem = plant, plant.problem
        model, agents, symbols = (
            Linearisation(problem, np.random.default_rng(0), True),
            problem.layout.agents,
            problem.equations.symbols,
        )
        self.x, self.u, cost = model.x.reshape(agents, -1), model.u.reshape(agents, -1), problem.equations.running_cost
        scale = np.concatenate([problem.state_scale, control_scale(problem)])
        bends = ca.hessian(cost, ca.vertcat(symbols.x, symbols.u))[0] * np.outer(scale, scale)
        found = Native.of(symbols.own, [cost, bends], True)(
            0, self.x, self.u, problem.default_parameters, problem.layout.constant_rows
        )
        self.costs, bends = (finite_or_zero(part) for part in found)
        self._is_least = np.linalg.eigvalsh(bends.reshape(agents, len(scale), -1)).min() >= -1e-6 * np.abs(bends).max()
        self.regulator: Policy | None = None
        with suppress(SolverError):
            self.regulator = None if LQR.check(features.without_noise(problem)) else lqr_policy(plant, 0, math.inf)

    @classmethod
    def of(cls, plant: GuardedPlant) -> "Rest | None":
        problem = plant.problem
        if math.isinf(problem.horizon) and not problem.equations.stops and not any(features.many_states(problem)):
            with suppress(SolverError):
                return cls(plant)
        return None

    def set_point(self, time: float, cost: float) -> dict[str, Floats]:
        """A policy's tensors for it, if the equilibrium is one. The time and the rate of cost are of ordinary size."""
        problem, code = self._plant.problem, Code()
        if problem.is_noisy or any(features.finite_controls(problem)) or not self._is_least:
            return {}
        tensors = {"set_point": np.hstack([self.x, self.u, self.costs]), "set_point_units": np.array([time, cost])}
        point, x, u = read_set_point(problem, Tensors(tensors), code), np.empty_like(self.x), np.empty_like(self.u)
        work = np.empty(point.scratch)
        if not locate_set_point(point, self._plant.plant, problem.default_parameters, x.ravel(), u.ravel(), work):
            return {}
        if problem.has_pair_cost and np.abs((x - self.x) / problem.state_scale).max() > _DISTURBED:
            return {}
        return tensors | {"set_point": np.hstack([x, u, self.costs])}
