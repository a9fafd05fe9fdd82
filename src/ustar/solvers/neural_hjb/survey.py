"""What policy iteration needs to know first: where to learn, in what steps, and from what base."""

import math
from contextlib import suppress
from dataclasses import replace

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.native import Code, Native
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
from ustar.solvers.interface import Resources, SolverError
from ustar.solvers.neural_hjb.base import LEAST_STEPS, Base, find_base
from ustar.solvers.neural_hjb.neighbours import nearness
from ustar.solvers.neural_hjb.physics import MOST_SUBSTEPS, STEP_RATE
from ustar.solvers.neural_hjb.pool import Pool

_PROBES, _ROUNDS = 1024, 12
_STRIDE, _FEEDBACK = 0.2, 0.4  # in one step: the share of its ranging that a state moves, and the feedback's rate
_REACH = 1.0  # of its ranging: the furthest that an unbounded control may move a state in one step
_SPAN = 40  # steps in the problem's natural span
_FLOOR = 0.01  # as in `base`; nothing is differentiated through this law, so it may be much sharper
_TAIL, _DOUBLINGS, _LONGEST_SPAN = 0.003, 7, 20_000  # of the cost; of the natural span; in holds


class Survey:
    def __init__(self, plant: GuardedPlant, random: np.random.Generator, deadline: float) -> None:
        self.plant, problem = plant, plant.problem
        layout, equations, agents = problem.layout, problem.equations, problem.layout.agents
        self._rates = Native.of(equations.symbols.own, [equations.dynamics, equations.running_cost])
        self._scale = np.tile(problem.state_scale, agents)
        rest, regulator = self._regulator()
        self.pool = Pool(plant, rest.x if rest else None, random, deadline)
        cases = self.pool.draw(random, _PROBES)
        cloud = cases.x
        ranging, middles = np.maximum(cloud.std(axis=0), self.pool.scale), cloud.mean(axis=0)
        ranging = np.hypot(ranging, np.tile(middles.reshape(agents, -1).std(axis=0) * (nearness(problem) > 0), agents))
        push = around_start(problem, ca.jacobian(equations.dynamics, equations.symbols.u))
        u = layout.idle_control + self._control_sizes(cases) * random.uniform(
            -1, 1, (_PROBES * agents, layout.controls.size)
        )
        drift, costs = self._rates_at(cases, u.clip(layout.controls.low, layout.controls.high))
        speed = float(np.quantile(np.abs(drift / ranging).reshape(-1, layout.states.size).max(axis=1), 0.85))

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
            gains = regulator.tensors["gains"][0, : layout.controls.size, :n]
            feedback = float(np.median(np.abs(np.linalg.eigvals(gains @ push)).max(axis=1)))
            # Across the far side of a periodic state, a quadratic would jump.
            if not layout.states.each("periodic").any():
                centres, matrices = centres.reshape(1, -1), whole
                spread = float(np.std(regulator.control(cases, self.hold).value))
        rates = [speed / _STRIDE * (2 if equations.stops else 1), feedback / _FEEDBACK, LEAST_STEPS / problem.horizon]
        rate = max(*rates, problem.pace.fastest / STEP_RATE / MOST_SUBSTEPS, 5 * problem.discount)
        self.step = max(1 / rate if rate > 0 else problem.step, self.hold)
        self.span = min(
            _SPAN * max(self.step, _STRIDE / speed if speed else 0), problem.horizon, 1 / (problem.discount + 1e-300)
        )
        # How far each control may go from the base's in training: a wild one would make Φ steeper, and itself wilder.
        reach = _REACH / ((np.median(np.abs(push), axis=0) / ranging[:n, None]).max(axis=0) * self.step + 1e-300)
        self.reach = np.where(np.isfinite(layout.controls.high - layout.controls.low), 1e300, reach)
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
            middles,
            ranging,
            spread,
            gain,
            looks_ahead,
            np.zeros(2),
        )
        if math.isfinite(problem.horizon) and not (equations.stops or layout.states.each("periodic").any()):
            # A quadratic around the best path with no noise and no finite sets has the terminal cost's shape.
            found = find_base(problem, random, Resources(deadline=deadline))
            self.base = replace(found, floor=floor, middles=middles, ranging=ranging, strides=0 * found.strides)
            self.step = max(min(self.step, float(np.quantile(found.steps, 0.1))), self.hold)
        self.set_point: dict[str, Floats] = {}
        if rest is not None:
            self._settle(rest)

    def _regulator(self) -> tuple[Linearisation | None, Policy | None]:
        """Where the plant can rest for ever: its cheapest equilibrium, and Riccati's policy there if there is one."""
        problem, rest, regulator = self.plant.problem, None, None
        if math.isinf(problem.horizon) and not problem.equations.stops and not any(features.many_states(problem)):
            with suppress(SolverError):
                rest = Linearisation(problem, np.random.default_rng(0))
                if not LQR.check(features.without_noise(problem)):
                    regulator = lqr_policy(self.plant, 0, math.inf)
        return rest, regulator

    def _control_sizes(self, cases: Cases) -> Floats:
        """An unbounded control is usually about so large that it costs as much as everything else."""
        problem, layout = self.plant.problem, self.plant.problem.layout
        curvature = around_start(
            problem, ca.diag(ca.hessian(problem.equations.running_cost, problem.equations.symbols.u)[0])
        )
        curvature, idle = np.median(curvature, axis=0)[:, 0], self._rates_at(cases, layout.idle_control)[1]
        usual = np.abs(idle).mean() / layout.agents
        is_priced = np.isinf(layout.controls.high - layout.controls.low) & (curvature * usual > 0)
        return np.where(is_priced, np.sqrt(2 * usual / np.where(is_priced, curvature, 1)), control_scale(problem))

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

    def _settle(self, rest: Linearisation) -> None:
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
        symbols = problem.equations.symbols
        bends = ca.hessian(problem.equations.running_cost, ca.vertcat(symbols.x, symbols.u))[0]
        scale = np.concatenate([problem.state_scale, control_scale(problem)])
        bends = _finite(Native.of(symbols.own, [bends * np.outer(scale, scale)], True)(0, x, u, defaults, constants)[0])
        is_least = np.linalg.eigvalsh(bends.reshape(agents, len(scale), -1)).min() >= -1e-9 * np.abs(bends).max()
        if is_found and is_least and not (is_disturbed or problem.is_noisy or any(features.finite_controls(problem))):
            self.set_point = tensors | {"set_point": point.rows}
        if not problem.discount:
            self.resting_cost = float((point.rows[:, -1] if is_found else least).sum())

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


def _finite(numbers: Floats) -> Floats:
    return np.where(np.isfinite(numbers), numbers, 0.0)
