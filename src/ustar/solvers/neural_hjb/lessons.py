"""Optimal paths from many starts and shocks, for the network to imitate.

Gradient descent on rollouts keeps whichever way round an obstacle it first finds. These say which is best.
"""

from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.policy.policy import Policy
from ustar.models.problem import Problem
from ustar.models.simulation import Cases, Conditions
from ustar.solvers import scenarios
from ustar.solvers.baselines.options import ILQR
from ustar.solvers.outcomes import outcome
from ustar.solvers.trajectory.expansion import values_along
from ustar.solvers.trajectory.planner import Guess, Origin, Plan, Planner
from ustar.solvers.trajectory.tracking import origin_of

_STEPS, _GUESSES = 30, 6
_FEWEST, _PROBES = 100, 9
_SECONDS_EACH = 0.008  # by the planner's estimate; where a lesson takes longer, there are fewer
_NEED = 0.05  # the base's median gap, below which it is in the right valley already


class Lessons(NamedTuple):
    t: Floats  # (times,)
    x: Floats  # (times, paths, states)
    values: Floats  # (times, paths, 1 + states): the cost to go and its gradient
    live: Floats  # (times, paths): 1 once the path has begun
    parameters: Floats


def find_lessons(base: Policy, wanted: int, random: np.random.Generator, deadline: float) -> Lessons | None:
    """None if the base does well without, or if too few can be had to learn from."""
    problem, plant = base.problem, base.plant
    if wanted < _FEWEST or ILQR.check(problem):
        return None
    planner = Planner.of(problem, problem.horizon, _STEPS)
    count = int(wanted * min(_SECONDS_EACH / (planner.seconds * _GUESSES / 2), 1))
    if count < _FEWEST:
        return None
    starts, found = scenarios.starts(plant, random, count // 2), list[tuple[Origin, Plan]]()

    def learn(origin: Origin, first: Guess | None) -> Plan | None:
        plan = planner.screen(origin, _GUESSES, random, deadline, first)
        if not (plan and plan.is_feasible):
            return None
        found.append((origin, plan))
        return plan

    latest, gaps = None, []
    costs = outcome(problem, base.simulate(starts.take(slice(_PROBES)), Conditions(base.hold, problem.step)))
    for row in range(len(starts.t)):
        if clock() > deadline:
            break
        if row == _PROBES and gaps and np.median(gaps) < _NEED:
            return None
        origin = origin_of(starts, row)
        if not (plan := learn(origin, latest)):
            continue
        latest = plan.guess
        if row < _PROBES:
            gaps.append((costs[row] - plan.cost) / (abs(plan.cost) + 1e-300))
        k = int(scenarios.shock_shares(random, 1)[0] * len(plan.u))
        x = plan.x[k] + problem.shock * random.standard_normal(len(problem.shock))
        shocked = Cases(np.array([plan.duration * k / len(plan.u)]), x[None], origin.parameters[None])
        if plant.allowed(*shocked)[0]:
            learn(origin_of(shocked, 0), latest._replace(x=plan.x[k:], u=plan.u[k:]))
    return _at_common_times(problem, found) if len(found) >= _FEWEST / 2 else None


def _at_common_times(problem: Problem, found: list[tuple[Origin, Plan]]) -> Lessons:
    t, paths = np.linspace(0, problem.horizon, _STEPS, endpoint=False), []
    for origin, plan in found:
        at = ((t - origin.t) / plan.duration).clip(0) * len(plan.u)
        k = np.minimum(at.astype(int), len(plan.u) - 1)
        growth = np.exp(problem.discount * plan.duration * plan.path.grid)[:, None]
        table = np.hstack([plan.x, values_along(plan) * growth])
        paths.append(table[k] + (at - k)[:, None] * (table[k + 1] - table[k]))
    x, values = np.split(np.stack(paths, axis=1), [len(problem.x_names)], axis=2)
    live = t[:, None] >= [origin.t - 1e-9 * problem.horizon for origin, _ in found]
    return Lessons(t, x, values, live.astype(float), np.array([origin.parameters for origin, _ in found]))
