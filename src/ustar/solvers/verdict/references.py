"""What a policy is measured against: multi-start iLQR, zero control and `lqr`."""

import math

import numpy as np

from ustar.models.compiled.clock import clock
from ustar.models.policy.policy import Policy
from ustar.models.problem import Problem
from ustar.models.simulation import Cases, Runs
from ustar.solvers.baselines.lqr import lqr_policy
from ustar.solvers.baselines.options import ILQR, LQR
from ustar.solvers.interface import SolverError
from ustar.solvers.trajectory.planner import Planner, curvature_work
from ustar.solvers.trajectory.tracking import checked_cost, guess_from, holding, origin_of

_STEPS, _GUESSES, _FEWEST_GUESSES = 100, 8, 3
_POLISH = 2  # rough solves that the last, finer one costs
_FEWEST_CASES = 27
_COMPILING = 2e-4  # seconds for each operation


def _can_compile(problem: Problem, deadline: float) -> bool:
    """Compiling cannot be cut short, so it is not begun where it would take long and end late."""
    seconds = _COMPILING * curvature_work(problem.equations.dynamics, problem.equations.symbols)
    return seconds < max(deadline - clock(), 1)


class Optimum:
    """`seconds` is the estimate for one case. With no `planner` there is no reference, and `note` says why."""

    close = 0.10  # a case passes within this share of the best known cost

    def __init__(self, policy: Policy, budget: float, deadline: float = math.inf) -> None:
        self._policy, self.seconds = policy, 0.0
        self.planner: Planner | None = None
        if faults := ILQR.check(policy.problem):
            self.note = f"none: {faults[0].detail}"
            return
        if not _can_compile(policy.problem, deadline):
            self.note = "none: the time limit left no time to compile iLQR; evaluate the version for one"
            return
        planner = Planner.of(policy.problem, policy.span, _STEPS)
        each = planner.seconds
        if each * (_FEWEST_GUESSES + _POLISH) * _FEWEST_CASES > max(5 * budget, 12):
            self.note = "none: iLQR takes too long on a problem of this size; evaluate the version for one"
            return
        self._guesses = int(np.clip(max(budget, 3) / each / _FEWEST_CASES - _POLISH, _FEWEST_GUESSES, _GUESSES))
        self.planner, self.seconds = planner, each * (self._guesses + _POLISH)
        self.note = f"ilqr from {self._guesses} first guesses, the policy's own run among them"

    def cost(self, cases: Cases, runs: Runs, row: int, random: np.random.Generator, deadline: float) -> float:
        """Infinite where no feasible plan was found."""
        assert self.planner
        plant, costs = self._policy.plant, [math.inf]
        # Where the plant does not bear a plan out, it is stiffer or its obstacles are thinner than the steps allow for.
        for planner, guesses in ((self.planner, self._guesses), (self.planner.finer(4), 1)):
            if plan := planner.best(
                origin_of(cases, row), guesses, random, deadline, guess_from(plant.problem, runs, row)
            ):
                costs.append(checked_cost(plant, plan, cases.take([row])))
                if costs[-1] == plan.cost:
                    break
        return min(costs)

    def is_doomed(self, cases: Cases, runs: Runs, row: int, random: np.random.Generator, deadline: float) -> bool:
        """Whether a breach could not be avoided: a control was at its bound all the way to it, and no plan is feasible.

        The projection knows this by itself only where a margin is at most two derivatives from the control.
        """
        plant, count = self._policy.plant, runs.samples[row] - 1
        controls, parameters = plant.problem.layout.controls, np.tile(cases.parameters[row], (count, 1))
        is_before = plant.allowed(runs.t[row, :count], runs.x[row, :count], parameters).cumprod() > 0
        u = runs.u[row, :count][is_before].reshape(int(is_before.sum()), plant.problem.layout.agents, controls.size)
        if not (self.planner and ((u <= controls.low) | (u >= controls.high)).any(axis=(1, 2)).all()):
            return False
        plan = self.planner.best(
            origin_of(cases, row), self._guesses, random, deadline, guess_from(plant.problem, runs, row)
        )
        return bool(plan and not plan.is_feasible and clock() < deadline)


def baselines(policy: Policy, deadline: float) -> dict[str, Policy]:
    """Each gets the same projection as the policy, so that it too keeps the constraints."""
    problem = policy.problem
    idle = np.tile(problem.layout.idle_control, problem.layout.agents)
    found = {"zero_control": Policy(policy.plant, "plan", holding(problem, idle), policy.hold, policy.span)}
    if LQR.check(problem) or not _can_compile(problem, deadline):
        return found
    try:
        return found | {"lqr": lqr_policy(policy.plant, 0, deadline)}
    except SolverError:
        return found
