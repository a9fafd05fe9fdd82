"""Optimal paths from many starts and shocks, for the network to imitate.

Gradient descent on rollouts keeps whichever way round an obstacle it first finds. These say which is best.
Agents that share weights are each planned for alone, and a lesson sets their plans side by side.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.compiled.native import Native
from ustar.models.policy.policy import Policy
from ustar.models.simulation import Cases, Conditions
from ustar.solvers import features, scenarios
from ustar.solvers.baselines.options import ILQR
from ustar.solvers.neural_hjb.berth import berth_of, fading
from ustar.solvers.neural_hjb.options import budget, shares_weights
from ustar.solvers.outcomes import outcome
from ustar.solvers.streams import STREAMS, in_streams
from ustar.solvers.trajectory.expansion import values_along
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.plans import Guess, Origin, Plan
from ustar.solvers.trajectory.system import DURATION, ORIGIN, System
from ustar.solvers.trajectory.tracking import origin_of

_STEPS, _GUESSES = 30, 6
_FEWEST, _PROBES, _SHOCKS_EACH, _REDRAWS = 200, 9, 3, 5
_SECONDS_EACH = 0.008  # by the planner's estimate; where a lesson takes longer, there are fewer
_ITERATION = 0.08  # of the planner's estimate for a solve
_WIDER = 1.5  # than `shock`, for a lone agent
_NEED, _NEED_ALONE = 0.05, 0.005  # the gap, or the error of the value, below which the base is in the right valley


class Lessons(NamedTuple):
    t: Floats  # (times,)
    x: Floats  # (times, paths, states)
    values: Floats  # (times, paths, 1 + states): the cost to go and its gradient
    live: Floats  # (times, paths): 1 once the path has begun
    parameters: Floats


class _Path(NamedTuple):
    origin: Origin
    plans: list[Plan]


@dataclass
class _Stream:
    random: np.random.Generator
    seconds: float  # that are left to it, by counted work


class Tutor:
    """Measures a policy's mean `gap` on a few starts and shocks; it is infinite where that cannot be done."""

    def __init__(self, policy: Policy, random: np.random.Generator, deadline: float) -> None:
        self._plant, self._random, self._deadline, problem = policy.plant, random, deadline, policy.problem
        self.gap, self._is_needed, self._planners = math.inf, False, list[Planner]()
        equations = problem.equations
        self._margin = Native.of(equations.symbols.own, [ca.mmin(ca.vertcat(1, equations.margins))])
        if shares_weights(problem):
            if any(features.reflecting_states(problem)):
                return
            system = System.of(problem).alone()
            share = (system.knobs[ORIGIN] + system.symbols.t * system.knobs[DURATION]) / problem.horizon
            # A plan may begin within its berth, and has a few steps to leave.
            berth = fading(berth_of(problem), share) * ca.fmin(system.symbols.t * _STEPS / 3, 1)
            lone = Planner.of(problem, problem.horizon, _STEPS, [replace(system, margins=system.margins - berth)])
            self._planners = [lone.for_agent(agent, berth_of(problem)) for agent in range(problem.layout.agents)]
        elif not ILQR.check(features.without_noise(problem)):
            self._planners = [Planner.of(problem, problem.horizon, _STEPS)]
        if not self._planners or self._seconds > 1:
            return
        parts = len(self._planners)
        paths = list(self._stream(math.ceil(_PROBES / parts), 1, random))
        if not paths:
            return
        cases = Cases(*(np.array(part) for part in zip(*(path.origin for path in paths), strict=True)))
        best = np.array([sum(plan.cost for plan in path.plans) for path in paths])
        if parts > 1:
            errors = np.abs(policy.control(cases, policy.hold).value - best) / (np.abs(best) + 1e-300)
            self._is_needed = bool(np.median(errors) > _NEED_ALONE)
            return
        costs = outcome(problem, policy.simulate(cases, Conditions(policy.hold, problem.step, noise=False)))
        gaps = (costs - best) / (np.abs(best) + 1e-300)
        self._is_needed = bool(np.median(gaps[cases.t == 0]) > _NEED)
        self.gap = math.inf if problem.is_noisy else float(gaps.clip(0).mean())

    @property
    def _seconds(self) -> float:
        return self._planners[0].seconds * _GUESSES / 2

    def lessons(self, wanted: int) -> Lessons | None:
        """None if the policy does well without, or if too few can be had to learn from."""
        parts = len(self._planners)
        if not self._is_needed or (count := wanted * min(_SECONDS_EACH / self._seconds, 1)) < _FEWEST:
            return None
        starts = math.ceil(count * min(parts, 3) / parts / STREAMS / (1 + _SHOCKS_EACH))
        streams = in_streams(lambda own: list(self._stream(starts, _SHOCKS_EACH, own)), self._random)
        found = [path for stream in streams for path in stream]
        return self._at_common_times(found) if len(found) * parts >= _FEWEST / 2 else None

    def _stream(self, count: int, shocks: int, random: np.random.Generator) -> Iterator[_Path]:
        """Paths from starts, each followed by paths from shocks along it. Where plans are hard, there are fewer."""
        problem, parts = self._plant.problem, len(self._planners)
        starts, latest = scenarios.starts(self._plant, random, count), list[Guess | None]([None] * parts)
        stream = _Stream(random, budget(problem) / STREAMS)
        for row in range(count):
            if stream.seconds < 0:
                return
            if not (path := self._plan(origin_of(starts, row), 0 * problem.shock, latest, stream)):
                continue
            yield path
            latest = [*(guesses := [plan.guess for plan in path.plans])]
            for share in scenarios.shock_shares(random, shocks):
                k = int(share * (steps := len(guesses[0].u)))
                origin = path.origin._replace(
                    t=problem.horizon * k / steps, x=np.concatenate([g.x[k] for g in guesses])
                )
                rests: list[Guess | None] = [guess._replace(x=guess.x[k:], u=guess.u[k:]) for guess in guesses]
                if shocked := self._plan(origin, problem.shock, rests, stream):
                    yield shocked

    def _plan(self, origin: Origin, shock: Floats, firsts: list[Guess | None], stream: _Stream) -> _Path | None:
        """Each part draws its shock again until it has a feasible plan."""
        parts, plans, random = len(firsts), [], stream.random
        rows = zip(self._planners, origin.x.reshape(parts, -1), shock.reshape(parts, -1), firsts, strict=True)
        for planner, centre, deviation, first in rows:
            for _ in range(_REDRAWS):
                if clock() > self._deadline:
                    return None
                own = origin._replace(x=centre + deviation * random.standard_normal(len(centre)))
                if parts > 1:
                    own = self._outside(planner, own, centre)
                    plan = planner.screen(own, _GUESSES // 2, random, self._deadline, first, _NEED_ALONE)
                elif self._plant.allowed(np.array([own.t]), own.x[None], own.parameters[None])[0]:
                    plan = planner.screen(own, _GUESSES, random, self._deadline, first)
                else:
                    continue
                stream.seconds -= _ITERATION * planner.seconds * (plan.iterations if plan else 0)
                if plan and plan.is_feasible:
                    plans.append(plan)
                    break
            else:
                return None
        return _Path(origin._replace(x=np.concatenate([plan.x[0] for plan in plans])), plans)

    def _outside(self, planner: Planner, shocked: Origin, centre: Floats) -> Origin:
        """A wider shock, cut short where it meets an obstacle: states against one are where agents get stuck."""
        line = centre + np.linspace(0, _WIDER, 31)[:, None] * (shocked.x - centre)
        fixed = self._plant.problem.layout.idle_control, shocked.parameters, planner.transcriptions[0].model.constants
        is_clear = self._margin(shocked.t, line, *fixed)[0][:, 0] >= 0
        return shocked._replace(x=line[max(is_clear.cumprod().sum() - 1, 0)])

    def _at_common_times(self, found: list[_Path]) -> Lessons:
        problem = self._plant.problem
        t = np.linspace(0, problem.horizon, _STEPS, endpoint=False)

        def sampled(origin: Origin, plan: Plan) -> Floats:
            at = ((t - origin.t) / plan.duration).clip(0) * len(plan.u)
            k = np.minimum(at.astype(int), len(plan.u) - 1)
            growth = np.exp(problem.discount * plan.duration * plan.path.grid)[:, None]
            table = np.hstack([plan.x, values_along(plan) * growth])
            return np.asarray(table[k] + (at - k)[:, None] * (table[k + 1] - table[k]))

        tables = np.array([[sampled(origin, plan) for plan in plans] for origin, plans in found]).transpose(2, 0, 1, 3)
        x, costs, slopes = np.split(tables, tables.shape[3] // 2 + np.arange(2), axis=3)
        values = np.concatenate([costs.sum(axis=2), slopes.reshape(_STEPS, len(found), -1)], axis=2)
        live = t[:, None] >= [origin.t - 1e-9 * problem.horizon for origin, _ in found]
        parameters = np.array([origin.parameters for origin, _ in found])
        return Lessons(t, x.reshape(_STEPS, len(found), -1), values, live.astype(float), parameters)
