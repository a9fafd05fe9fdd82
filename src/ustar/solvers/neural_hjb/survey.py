"""What policy iteration needs to know first: where to learn, in what steps, and from what base."""

import math
from contextlib import suppress

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.native import Code, Native
from ustar.models.plant import confined
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.policy.set_point import locate_set_point, read_set_point
from ustar.models.policy.tensors import Tensors
from ustar.models.problem.equations import column
from ustar.models.scales import around_start, control_scale
from ustar.models.simulation import Cases, Conditions
from ustar.solvers import features, scenarios
from ustar.solvers.baselines.linearisation import Linearisation
from ustar.solvers.baselines.lqr import lqr_policy
from ustar.solvers.baselines.options import LQR
from ustar.solvers.interface import SolverError
from ustar.solvers.neural_hjb.base import LEAST_STEPS, Base
from ustar.solvers.neural_hjb.physics import MOST_SUBSTEPS, STEP_RATE

_PROBES, _ROUNDS = 512, 12
_STRIDE, _FEEDBACK = 0.12, 0.3  # in one step: the share of its ranging that a state moves, and the feedback's rate
_SPAN = 40  # steps in the problem's natural span
_FLOOR = 0.01  # as in `base`; nothing is differentiated through this law, so it may be much sharper
_TAIL, _DOUBLINGS, _LONGEST_SPAN = 0.003, 7, 20_000  # of the cost; of the natural span; in holds


class Survey:
    def __init__(self, plant: GuardedPlant, random: np.random.Generator) -> None:
        self.plant, problem = plant, plant.problem
        layout, equations, agents = problem.layout, problem.equations, problem.layout.agents
        self._rates = Native.of(equations.symbols.own, [equations.dynamics, equations.running_cost])
        self._ends = np.tile([layout.states.low, layout.states.high], agents)
        self._scale = np.tile(problem.state_scale, agents)
        self._foci = np.empty((0, layout.states.size))
        rest, regulator = self._regulator(random)
        if equations.stops:
            self._foci = np.concatenate([self._into_stop(k, random) for k in range(len(equations.stops))])
        cases = self.draw(random, _PROBES)
        cloud = cases.x if rest is None else np.vstack([cases.x, np.tile(rest.x, (_PROBES // 4, 1))])
        ranging = np.maximum(cloud.std(axis=0), self._scale)
        u = layout.idle_control + control_scale(problem) * random.uniform(
            -1, 1, (_PROBES * agents, layout.controls.size)
        )
        drift, costs = self._rates_at(cases, u.clip(layout.controls.low, layout.controls.high))
        speed = float(np.median(np.abs(drift / ranging).reshape(-1, layout.states.size).max(axis=1)))

        n, size = layout.states.size, len(problem.x_names)
        d = n + layout.parameters.size + 1
        centres, matrices, hessians = np.zeros((agents, n)), np.zeros((agents, d, d)), np.zeros((agents, n, n))
        controls, feedback, self.hold = np.tile(layout.idle_control, (agents, 1)), 0.0, problem.hold
        self.resting_cost, spread = 0.0, 0.0
        if rest is not None:
            centres, controls = rest.x.reshape(agents, n), rest.u.reshape(agents, -1)
        if regulator is not None:
            whole, own = regulator.tensors["matrices"][0], np.arange(agents)
            hessians, self.hold = whole[0, :size, :size].reshape(agents, n, agents, n)[own, :, own], regulator.hold
            push = np.median(
                np.abs(around_start(problem, ca.jacobian(equations.dynamics, equations.symbols.u))), axis=0
            )
            gains = np.abs(regulator.tensors["gains"][0, : layout.controls.size, :n])
            feedback = float(np.abs(np.linalg.eigvals(gains @ push)).max())
            # Across the far side of a periodic state, a quadratic would jump.
            if not layout.states.each("periodic").any():
                centres, matrices = centres.reshape(1, -1), whole
                spread = float(np.std(regulator.control(cases, self.hold).value))
        rates = [speed / _STRIDE * (2 if equations.stops else 1), feedback / _FEEDBACK, LEAST_STEPS / problem.horizon]
        rate = max(*rates, problem.pace.fastest / STEP_RATE / MOST_SUBSTEPS, 5 * problem.discount)
        self.step = max(1 / rate if rate > 0 else problem.step, self.hold)
        self.span = min(_SPAN * self.step, problem.horizon, 1 / (problem.discount + 1e-300))
        spread = spread or self._spread(cases, costs)
        floor = _FLOOR * spread / agents / self.span / control_scale(problem) ** 2
        floor *= np.isfinite(layout.controls.high - layout.controls.low) | any(features.steered_noise(problem))
        centres, controls, matrices, hessians = (
            np.stack([a, a]) for a in (centres, controls, matrices, hessians.reshape(agents, -1))
        )
        times = np.array([0, problem.horizon if math.isfinite(problem.horizon) else 1.0])
        gain = spread / agents**0.5
        looks_ahead = self.hold > problem.step
        self.base = Base(
            times,
            centres,
            controls,
            matrices,
            hessians,
            np.zeros(2),
            floor,
            cloud.mean(axis=0),
            ranging,
            spread,
            gain,
            looks_ahead,
        )
        self.set_point: dict[str, Floats] = {}
        if rest is not None:
            self._settle(rest, random)

    def _regulator(self, random: np.random.Generator) -> tuple[Linearisation | None, Policy | None]:
        """Where the plant can rest for ever: its cheapest equilibrium, and Riccati's policy there if there is one."""
        problem, rest, regulator = self.plant.problem, None, None
        if math.isinf(problem.horizon) and not problem.equations.stops and not any(features.many_states(problem)):
            with suppress(SolverError):
                rest = Linearisation(problem, np.random.default_rng(0))
                if not LQR.check(features.without_noise(problem)):
                    regulator = lqr_policy(self.plant, 0, math.inf)
        return rest, regulator

    def _rates_at(self, cases: Cases, u: Floats) -> tuple[Floats, Floats]:
        """Each case's drift, and its running cost."""
        layout, count = self.plant.problem.layout, len(cases.t)
        own = cases.t.repeat(layout.agents), cases.x, u, cases.parameters.repeat(layout.agents, axis=0)
        drift, costs = self._rates(*own, np.tile(layout.constant_rows, (count, 1)))
        return _finite(drift.reshape(count, -1)), _finite(costs.reshape(count, -1).sum(1))

    def _spread(self, cases: Cases, running: Floats) -> float:
        """About how much the value varies. Where a run can stop, even a constant cost makes it vary."""
        problem, equations = self.plant.problem, self.plant.problem.equations
        terminal = equations.terminal_cost * math.isfinite(problem.horizon)
        ends = Native.of(equations.symbols.own, [column([terminal, *(stop.cost for stop in equations.stops)])])
        layout = problem.layout
        own = cases.x[:, : layout.states.size], layout.idle_control, cases.parameters, layout.constant_rows[0]
        costs = _finite(ends(cases.t, *own)[0])[:, int(math.isinf(problem.horizon)) :] * layout.agents
        varying = np.abs(running).mean() if equations.stops else running.std()
        ending = np.abs(costs - np.median(costs)).mean() if costs.size else 0
        return float(varying * self.span / 2 + ending) or 1.0

    def _into_stop(self, k: int, random: np.random.Generator) -> Floats:
        """States of one agent in or near a stop, by selection and mutation: few would be drawn there by chance."""
        problem, stop = self.plant.problem, self.plant.problem.equations.stops[k]
        layout, n = problem.layout, problem.layout.states.size
        if stop.pairwise:
            return np.empty((0, n))
        depth = Native.of(
            problem.equations.symbols.own, [ca.fmin(stop.region.depth if stop.region else stop.when - 1, 0)]
        )
        x = self.draw(random, _PROBES).x[:, :n]
        for _ in range(2 * _ROUNDS):
            t = random.uniform(0, min(problem.horizon, 1e300), len(x)) * math.isfinite(problem.horizon)
            found = depth(t, x, layout.idle_control, problem.default_parameters, layout.constant_rows[0])[0][:, 0]
            kept = x[np.argsort(-np.nan_to_num(found, nan=-np.inf), kind="stable")[: _PROBES // 4]]
            x = np.vstack([kept, _scattered(kept.repeat(3, axis=0), problem.state_scale, random)])
        return kept

    def _settle(self, rest: Linearisation, random: np.random.Generator) -> None:
        """Note the cost that never dies out, and the set-point if the equilibrium is one."""
        problem, plant, agents = self.plant.problem, self.plant, self.plant.problem.layout.agents
        constants, defaults = problem.layout.constant_rows, problem.default_parameters
        x, u, code = rest.x.copy(), rest.u.copy(), Code()
        least = self._rates(0, x, u, defaults, constants)[1]
        rows = np.hstack([x.reshape(agents, -1), u.reshape(agents, -1), np.where(np.isfinite(least), least, 0)])
        tensors = {"set_point": rows, "set_point_units": np.array([self.span, self.base.spread / agents / self.span])}
        point = read_set_point(problem, Tensors(tensors), code)
        for _ in range(_ROUNDS):
            # Each round lowers the least cost to that of the point found, which ends where both agree.
            is_found = locate_set_point(point, plant.plant, defaults, x, u, np.empty(point.scratch))
            point.rows[:] = np.hstack(
                [x.reshape(agents, -1), u.reshape(agents, -1), self._rates(0, x, u, defaults, constants)[1]]
            )
        is_disturbed = problem.has_pair_cost and not np.allclose(x / self._scale, rest.x / self._scale, 0, 1e-3)
        if is_found and not (is_disturbed or problem.is_noisy or any(features.finite_controls(problem))):
            self.set_point = tensors | {"set_point": point.rows}
        if not problem.discount:
            self.resting_cost = float((point.rows[:, -1] if is_found else least).sum())

    def draw(self, random: np.random.Generator, count: int) -> Cases:
        """Starts, some shocked; states from all over their ranges; and states around the stops."""
        problem, (low, high) = self.plant.problem, self._ends
        block, n, kind = problem.layout.parameters, problem.layout.states.size, random.random((count, 1))
        x = problem.start.draw(random, count) + (kind < 0.25) * problem.shock * random.standard_normal(
            (count, len(low))
        )
        is_ranged = np.isfinite(high - low)
        anywhere = np.where(is_ranged, low, 0) + np.where(is_ranged, high - low, 0) * random.random(x.shape)
        x = np.where((kind > 0.6) & is_ranged, anywhere, x)
        if len(self._foci):
            rows = np.flatnonzero(random.random(count) < 0.3)
            near = _scattered(self._foci[random.integers(len(self._foci), size=len(rows))], problem.state_scale, random)
            x.reshape(count, -1, n)[rows, random.integers(problem.layout.agents, size=len(rows))] = near
        t = np.zeros(count)
        if math.isfinite(problem.horizon):
            t = problem.horizon * random.uniform(-0.5, 1, count).clip(0)
        return Cases(t, confined(self.plant.plant, x), random.uniform(block.low, block.high, (count, block.size)))

    def settling_span(self, policy: Policy, random: np.random.Generator) -> float:
        """With no horizon: long enough for the policy's runs to stop, or for their cost to die out."""
        problem = self.plant.problem
        longest = min(8 / (problem.discount + 1e-300), _LONGEST_SPAN * policy.hold, self.span * 2**_DOUBLINGS)
        cases, span, before = scenarios.starts(self.plant, random, 32), self.span, np.full(32, np.nan)
        while span < longest:
            runs = policy.simulate(cases, Conditions(policy.hold, problem.step, span))
            costs, is_over = np.where(runs.diverged, 0, runs.cost - self.resting_cost * span), runs.stop >= 0
            if is_over.mean() > 0.9 or (
                not problem.must_stop and np.abs(costs - before).sum() <= _TAIL * np.abs(costs).sum()
            ):
                span *= 3 if problem.must_stop else 1.5
                break
            span, before = 2 * span, costs
        return policy.hold * math.ceil(min(span, longest) / policy.hold)


def _scattered(x: Floats, scale: Floats, random: np.random.Generator) -> Floats:
    """Each row moved by anything from a twentieth of the scale to all of it."""
    return np.asarray(x + scale * 20 ** -random.random((len(x), 1)) * random.standard_normal(x.shape))


def _finite(numbers: Floats) -> Floats:
    return np.where(np.isfinite(numbers), numbers, 0.0)
