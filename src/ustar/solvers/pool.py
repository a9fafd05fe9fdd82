"""The states that matter to a method that iterates on values: where its runs begin, and what its grid must cover."""

import math
from dataclasses import replace

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.native import Native
from ustar.models.plant import CompiledPlant, confined
from ustar.models.problem.equations import Stop
from ustar.models.simulation import Cases
from ustar.solvers import features, scenarios
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.plans import Origin
from ustar.solvers.trajectory.system import System

_PROBES, _GENERATIONS = 512, 24
_TRIALS, _GUESSES, _TRIAL_SPAN = 12, 8, 1000  # the last in the problem's steps, where there is no horizon
_ON_THE_WAY, _AT_A_STOP = 0.3, 0.3  # shares of the draws


class Pool:
    """Starts, some shocked; states from all over their ranges; states on trial plans; and states around the stops."""

    def __init__(
        self,
        plant: CompiledPlant,
        rest: Floats | None,
        random: np.random.Generator,
        deadline: float,
        plans: bool = True,
    ) -> None:
        self._plant, problem = plant, plant.problem
        self._scale = np.tile(problem.state_scale, problem.layout.agents)
        self._stops = [self._into(stop, random) for stop in problem.equations.stops]
        ways = self._trial_plans(rest, random, deadline) if plans else []
        if rest is not None:
            ways.append((np.zeros(count := 1 + sum(len(t) for t, _ in ways) // 4), np.tile(rest, (count, 1))))
        self._way = [np.concatenate(parts) for parts in zip(*ways, strict=True)]
        # How far states go, also where plans pass only briefly.
        self.scale = np.maximum(self._scale, np.ptp(self._way[1], axis=0) / 4) if ways else self._scale

    def draw(self, random: np.random.Generator, count: int) -> Cases:
        problem, layout = self._plant.problem, self._plant.problem.layout
        n, agents, block = layout.states.size, layout.agents, layout.parameters
        x, t = self._plain(random, count), np.zeros(count)
        if math.isfinite(problem.horizon):
            t = problem.horizon * random.uniform(-0.5, 1, count).clip(0)
        if self._way:
            (times, states), rows = self._way, np.flatnonzero(random.random(count) < _ON_THE_WAY)
            picks = random.integers(len(times), size=len(rows))
            t[rows], x[rows] = times[picks], _scattered(states[picks], self.scale, random)
        for found in self._stops:
            rows = np.flatnonzero(random.random(count) < _AT_A_STOP / len(self._stops))
            near = _scattered(found[random.integers(len(found), size=len(rows))], problem.state_scale, random)
            chosen = random.random((len(rows), agents)).argsort(axis=1)[:, : near.shape[1]]
            x.reshape(count, agents, n)[rows[:, None], chosen] = near
        return Cases(t, confined(self._plant.plant, x), random.uniform(block.low, block.high, (count, block.size)))

    def _plain(self, random: np.random.Generator, count: int) -> Floats:
        problem, states, kind = self._plant.problem, self._plant.problem.layout.states, random.random((count, 1))
        x = problem.start.draw(random, count)
        x += (kind < 0.25) * problem.shock * random.standard_normal(x.shape)
        low, high = np.tile([states.low, states.high], problem.layout.agents)
        is_ranged = np.isfinite(high - low)
        anywhere = np.where(is_ranged, low, 0) + np.where(is_ranged, high - low, 0) * random.random(x.shape)
        return np.where((kind > 0.6) & is_ranged, anywhere, x)

    def _into(self, stop: Stop, random: np.random.Generator) -> Floats:
        """States of one agent or of a pair, (count, 1 or 2, states), in or near a stop.

        They are found by selection and mutation, since few would be drawn there by chance.
        """
        problem, layout = self._plant.problem, self._plant.problem.layout
        depth = Native.of(
            list(problem.equations.symbols), [ca.fmin(stop.region.depth if stop.region else stop.when - 1, 0)]
        )
        x = self._plain(random, _PROBES).reshape(_PROBES, layout.agents, -1)[:, : 1 + stop.pairwise]
        ours, theirs = layout.constant_rows[[0, x.shape[1] - 1]]
        for _ in range(_GENERATIONS):
            t = random.random(len(x)) * (problem.horizon if math.isfinite(problem.horizon) else 0)
            found = depth(t, x[:, 0], layout.idle_control, problem.default_parameters, ours, x[:, -1], theirs)[0][:, 0]
            kept = x[np.argsort(-np.nan_to_num(found, nan=-np.inf), kind="stable")[: _PROBES // 4]]
            x = np.concatenate([kept, _scattered(kept.repeat(3, axis=0), problem.state_scale, random)])
        return kept

    def _trial_plans(
        self, rest: Floats | None, random: np.random.Generator, deadline: float
    ) -> list[tuple[Floats, Floats]]:
        """Times and states. Each agent plans alone, with no noise, no finite sets and, given a horizon, no stops."""
        problem, agents = self._plant.problem, self._plant.problem.layout.agents
        is_timed, systems = math.isfinite(problem.horizon), None
        if is_timed or not problem.equations.stops:
            systems = [System.of(replace(problem, equations=replace(problem.equations, stops=()))).alone()]
        elif any(features.stops_without_region(problem)):
            return []
        planner = Planner.of(problem, problem.horizon if is_timed else _TRIAL_SPAN * problem.step, 50, systems)
        starts, found = scenarios.starts(self._plant, random, math.ceil(_TRIALS / agents)), []
        for x, parameters in zip(starts.x, starts.parameters, strict=True):
            plans = []
            for k, own in enumerate(x.reshape(agents, -1)):
                origin = Origin(0.0, own, parameters)
                first = planner.resting(origin, planner.rough_steps)
                if rest is not None:
                    shares = np.linspace(0, random.uniform(2, 5), len(first.x)).clip(0, 1)[:, None]
                    first = first._replace(x=own + shares * (rest.reshape(agents, -1)[k] - own), follow=True)
                plans.append(planner.for_agent(k).screen(origin, _GUESSES, random, deadline, first))
            if len(paths := [plan.x for plan in plans if plan and plan.is_feasible]) == agents:
                found.append((np.linspace(0, problem.horizon if is_timed else 0, len(paths[0])), np.hstack(paths)))
        return found


def _scattered(x: Floats, scale: Floats, random: np.random.Generator) -> Floats:
    """Each row moved by anything from a twentieth of the scale to all of it."""
    shares = 20 ** -random.random(len(x)).reshape(-1, *[1] * (x.ndim - 1))
    return np.asarray(x + scale * shares * random.standard_normal(x.shape))
