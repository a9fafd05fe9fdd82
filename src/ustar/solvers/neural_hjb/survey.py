"""What policy iteration needs to know first: where to learn, in what steps, and from what base."""

import math
from dataclasses import replace

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats, finite_or_zero
from ustar.models.compiled.native import Native
from ustar.models.policy.policy import GuardedPlant
from ustar.models.problem.equations import column
from ustar.models.scales import around_start, control_scale
from ustar.models.simulation import Cases
from ustar.solvers import features
from ustar.solvers.interface import Resources
from ustar.solvers.neural_hjb.base import LEAST_STEPS, Base, find_base
from ustar.solvers.neural_hjb.neighbours import nearness
from ustar.solvers.neural_hjb.physics import MOST_SUBSTEPS, STEP_RATE
from ustar.solvers.neural_hjb.rest import Rest
from ustar.solvers.pool import Pool

_PROBES = 1024
_STRIDE, _FEEDBACK = 0.2, 0.4  # in one step: the share of its ranging that a state moves, and the feedback's rate
_REACH = 1.0  # of its ranging: the furthest that an unbounded control may move a state in one step
_SPAN = 40  # steps in the problem's natural span
_FLOOR = 0.01  # as in `base`; nothing is differentiated through this law, so it may be much sharper


class Survey:
    def __init__(self, plant: GuardedPlant, random: np.random.Generator, deadline: float) -> None:
        self.plant, problem = plant, plant.problem
        layout, equations, agents = problem.layout, problem.equations, problem.layout.agents
        self._rates = Native.of(equations.symbols.own, [equations.dynamics, equations.running_cost])
        rest, n, is_bounded = (
            Rest.of(plant),
            layout.states.size,
            np.isfinite(layout.controls.high - layout.controls.low),
        )
        self.pool = Pool(plant, rest.x.ravel() if rest else None, random, deadline)
        cases = self.pool.draw(random, _PROBES)
        ranging, middles = np.maximum(cases.x.std(axis=0), self.pool.scale), cases.x.mean(axis=0)
        ranging = np.hypot(ranging, np.tile(middles.reshape(agents, -1).std(axis=0) * (nearness(problem) > 0), agents))
        u = self._control_sizes(cases) * random.uniform(-1, 1, (_PROBES * agents, layout.controls.size))
        drift, costs = self._rates_at(cases, (layout.idle_control + u).clip(layout.controls.low, layout.controls.high))
        speed = float(np.quantile(np.abs(drift / ranging).reshape(-1, n).max(axis=1), 0.85))
        push = around_start(problem, ca.jacobian(equations.dynamics, equations.symbols.u))

        regulator, feedback, self.hold = rest.regulator if rest else None, 0.0, problem.hold
        if regulator:
            gains, self.hold = regulator.tensors["gains"][0, : layout.controls.size, :n], regulator.hold
            feedback = float(np.median(np.abs(np.linalg.eigvals(gains @ push)).max(axis=1)))
        rates = [speed / _STRIDE * (2 if equations.stops else 1), feedback / _FEEDBACK, LEAST_STEPS / problem.horizon]
        rate = max(*rates, problem.pace.fastest / STEP_RATE / MOST_SUBSTEPS, 5 * problem.discount)
        self.step = max(1 / rate if rate > 0 else problem.step, self.hold)
        span = _SPAN * max(self.step, _STRIDE / speed if speed else 0)
        self.span = min(span, problem.horizon, 1 / (problem.discount + 1e-300))
        # How far each control may go from the base's in training: a wild one would make Φ steeper, and itself wilder.
        grip = (np.median(np.abs(push), axis=0) / ranging[:n, None]).max(axis=0)
        self.reach = np.where(is_bounded, 1e300, _REACH / (grip * self.step + 1e-300))

        # Across the far side of a periodic state, a quadratic would jump.
        has_bowl = not (equations.stops or layout.states.each("periodic").any())
        spread = float(np.std(regulator.control(cases, self.hold).value)) if regulator and has_bowl else 0.0
        spread = spread or self._spread(cases, costs)
        floor = _FLOOR * spread / agents / self.span / control_scale(problem) ** 2
        floor *= is_bounded | any(features.steered_noise(problem))
        if has_bowl and math.isfinite(problem.horizon):
            # A quadratic around the best path with no noise and no finite sets has the terminal cost's shape.
            base = find_base(problem, random, Resources(deadline=deadline))
            self.step = max(min(self.step, float(np.quantile(base.steps, 0.1))), self.hold)
            self.base = replace(base, floor=floor, middles=middles, ranging=ranging, strides=0 * base.times)
        else:
            self.base = self._steady_base(rest, has_bowl, spread, floor, middles, ranging)
        self.set_point = rest.set_point(self.span, spread / agents / self.span) if rest else {}
        self.resting_cost = float(rest.costs.sum()) if rest and not problem.discount else 0.0

    def _steady_base(
        self, rest: Rest | None, has_bowl: bool, spread: float, floor: Floats, middles: Floats, ranging: Floats
    ) -> Base:
        """One that is the same at all times: Riccati's value, or zero."""
        problem, layout = self.plant.problem, self.plant.problem.layout
        agents, n, d = layout.agents, layout.states.size, layout.states.size + layout.parameters.size + 1
        centres, matrices, hessians = np.zeros((agents, n)), np.zeros((agents, d, d)), np.zeros((agents, n * n))
        if rest and rest.regulator:
            whole, own = rest.regulator.tensors["matrices"][0], np.arange(agents)
            hessians = (
                whole[0, : agents * n, : agents * n].reshape(agents, n, agents, n)[own, :, own].reshape(agents, -1)
            )
            if has_bowl:
                centres, matrices = rest.regulator.tensors["centres"][:1], whole
        controls = rest.u if rest else np.tile(layout.idle_control, (agents, 1))
        centres, controls, matrices, hessians = (np.stack([a, a]) for a in (centres, controls, matrices, hessians))
        times = np.array([0, problem.horizon if math.isfinite(problem.horizon) else 1.0])
        tables = times, centres, controls, matrices, hessians, np.full(2, self.step)
        return Base(*tables, floor, middles, ranging, spread, spread / agents**0.5, self.hold > problem.step, 0 * times)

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
        return finite_or_zero(drift.reshape(count, -1)), finite_or_zero(costs.reshape(count, -1).sum(1))

    def _spread(self, cases: Cases, running: Floats) -> float:
        """About how much the value varies. Where a run can stop, even a constant cost makes it vary."""
        problem, equations = self.plant.problem, self.plant.problem.equations
        terminal = equations.terminal_cost * math.isfinite(problem.horizon)
        ends = Native.of(equations.symbols.own, [column([terminal, *(stop.cost for stop in equations.stops)])])
        layout = problem.layout
        own = cases.x[:, : layout.states.size], layout.idle_control, cases.parameters, layout.constant_rows[0]
        costs = finite_or_zero(ends(cases.t, *own)[0])[:, int(math.isinf(problem.horizon)) :] * layout.agents
        varying = np.abs(running).mean() if equations.stops else running.std()
        ending = np.abs(costs - np.median(costs)).mean() if costs.size else 0
        return float(varying * self.span / 2 + ending) or 1.0
