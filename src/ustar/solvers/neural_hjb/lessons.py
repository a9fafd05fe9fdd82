"""Optimal paths from many starts and shocks, for the network to imitate.

Gradient descent on rollouts keeps whichever way round an obstacle it first finds. These say which is best.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.plant import CompiledPlant
from ustar.models.policy.policy import Policy
from ustar.models.problem import Problem
from ustar.models.simulation import Cases, Conditions
from ustar.solvers import scenarios
from ustar.solvers.baselines.options import ILQR
from ustar.solvers.outcomes import outcome
from ustar.solvers.trajectory.expansion import values_along
from ustar.solvers.trajectory.planner import Origin, Plan, Planner
from ustar.solvers.trajectory.tracking import origin_of

_STEPS, _GUESSES = 30, 6
_FEWEST, _PROBES, _STREAMS, _SHOCKS_EACH = 200, 9, 8, 3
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
    probes = scenarios.starts(plant, random, _PROBES)
    costs = outcome(problem, base.simulate(probes, Conditions(base.hold, problem.step)))
    plans = [planner.screen(origin_of(probes, row), _GUESSES, random, deadline) for row in range(_PROBES)]
    gaps = [(cost - plan.cost) / (abs(plan.cost) + 1e-300) for cost, plan in zip(costs, plans, strict=True) if plan]
    if not gaps or np.median(gaps) < _NEED:
        return None
    # A fixed number of streams, so that the lessons do not depend on the number of cores.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _STREAMS)) as threads:
        streams = threads.map(
            lambda own: list(_stream(plant, planner, count // _STREAMS, own, deadline)), random.spawn(_STREAMS)
        )
        found = [lesson for stream in streams for lesson in stream]
    return _at_common_times(problem, found) if len(found) >= _FEWEST / 2 else None


def _stream(
    plant: CompiledPlant, planner: Planner, count: int, random: np.random.Generator, deadline: float
) -> Iterator[tuple[Origin, Plan]]:
    """Plans from starts, each followed by plans from shocks along it."""
    starts, latest = scenarios.starts(plant, random, count // (1 + _SHOCKS_EACH)), None
    for row in range(len(starts.t)):
        if clock() > deadline:
            return
        origin = origin_of(starts, row)
        plan = planner.screen(origin, _GUESSES, random, deadline, latest)
        if not (plan and plan.is_feasible):
            continue
        yield origin, plan
        latest, knots = plan.guess, (scenarios.shock_shares(random, _SHOCKS_EACH) * len(plan.u)).astype(int)
        x = plan.x[knots] + plant.problem.shock * random.standard_normal(plan.x[knots].shape)
        shocked = Cases(plan.duration * knots / len(plan.u), x, np.tile(origin.parameters, (_SHOCKS_EACH, 1)))
        for k in np.flatnonzero(plant.allowed(*shocked)):
            origin, rest = origin_of(shocked, int(k)), latest._replace(x=latest.x[knots[k] :], u=latest.u[knots[k] :])
            if (plan := planner.screen(origin, _GUESSES, random, deadline, rest)) and plan.is_feasible:
                yield origin, plan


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
