"""Descent on the cost of whole rollouts from starts and shocks, for problems in which that cost has a gradient."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ustar.models.arrays import Floats
from ustar.models.plant import CompiledPlant
from ustar.solvers import scenarios
from ustar.solvers.neural_hjb.base import Base
from ustar.solvers.neural_hjb.berth import berth_of
from ustar.solvers.neural_hjb.imitation import Imitation
from ustar.solvers.neural_hjb.options import Recipe
from ustar.solvers.neural_hjb.pairs import Context
from ustar.solvers.neural_hjb.penalties import Trace, penalties
from ustar.solvers.neural_hjb.physics import Damping, Physics, Setting, box_around
from ustar.solvers.neural_hjb.replay import Batch
from ustar.solvers.neural_hjb.soap import Soap
from ustar.solvers.neural_hjb.value import Value, interpolate

_SOFTNESS = (0.15, 0.03)  # at the first step and the last
_PENALTY = 200.0  # for one state scale of breach over the whole horizon, in spreads
_WIDER = 1.3  # than `shock`, at most, so that its tails are learned
_TRACED = 0.25  # the share of each batch that the penalties see
_VALUE_WEIGHT = 0.1  # of the misfit between Φ and the cost that the run went on to pay
_TEACHER_WEIGHT = 10.0  # rollouts alone would soon flatten the ridges between valleys
_WARM_UP, _COOL_DOWN = 0.04, 0.6  # shares of the training


class CorrectedMethod:
    def __init__(
        self, plant: CompiledPlant, recipe: Recipe, base: Base, value: Value, random: np.random.Generator
    ) -> None:
        self._plant, self._recipe, self._base, self._random, problem = plant, recipe, base, random, plant.problem
        self.value, self.optimiser, self.spread = value, Soap(value.parameters(), recipe.learning_rate), base.spread
        self.teacher: Imitation | None = None
        density = 1 / base.steps
        self._count = np.append(0, np.cumsum((density[1:] + density[:-1]) / 2 * np.diff(base.times)))
        self._picks = self._grid()[1]
        # What one agent does should weigh the same however many others there are.
        self._unit = base.spread / max(value.learned.blocks / 2, 1)
        box = box_around(problem, base.centres)
        setting = Setting(
            _PENALTY * self._unit / problem.horizon,
            box,
            base.floor,
            1 / density.min(),
            berth_of(problem),
            tempered=True,
        )
        self._physics = physics = Physics(problem, setting, value.times.device)
        self._scale = physics.tensor(np.tile(problem.state_scale, problem.layout.agents))
        self._none, self._end = physics.tensor([0.0, problem.horizon]).view(2, 1, 1)

    @property
    def seconds(self) -> float:
        """About how long a step of training takes on one core. It counts work, so it is the same on every run."""
        learned, agents = self.value.learned, self._plant.problem.layout.agents
        run = 3e-10 * learned.blocks * learned.operations + 2e-9 * agents * self._physics.operations
        overhead = 3e-3 if learned.blocks > 1 else 6e-4
        return len(self._picks) * (1 + self._base.looks_ahead) * (overhead + self._recipe.batch * run)

    def learning_rate(self, fraction: float) -> float:
        peak = self._recipe.learning_rate / (2 if self.teacher else 1)
        return peak * min(fraction / _WARM_UP + 0.03, (1 - fraction) / _COOL_DOWN + 0.01, 1)

    def _grid(self) -> tuple[Floats, Floats]:
        """Times of the steps, and whether each picks a new control. They shift from batch to batch, so that
        every time is trained, unless a hold is longer than a step: then they are the user's own."""
        horizon, hold, steps = self._plant.problem.horizon, self._plant.problem.hold, math.ceil(self._count[-1] - 1e-6)
        if (holds := math.ceil(horizon / hold - 1e-6)) <= steps:
            samples, parts = np.append(hold * np.arange(holds), horizon), math.ceil(steps / holds)
            counts = np.arange(holds * parts + 1)
            return np.interp(counts / parts, np.arange(holds + 1), samples), counts[:-1] % parts == 0
        counts = np.arange(steps + 1.0)
        counts[1:-1] += self._random.uniform(-0.5, 0.5) * np.linspace(1, 0, steps - 1)
        return np.interp(counts / steps * self._count[-1], self._count, self._base.times), np.ones(steps, bool)

    def draw(self, fraction: float) -> Batch:
        problem, random, runs, grid = self._plant.problem, self._random, self._recipe.batch, self._grid()[0]
        cases, lengths, samples = (
            scenarios.starts(self._plant, random, runs),
            np.diff(grid),
            np.flatnonzero(self._picks),
        )
        # Every other run is shocked once. It counts from there, or it would learn to expect shocks.
        struck = np.searchsorted(grid[samples], problem.horizon * scenarios.shock_shares(random, runs))
        struck = samples[struck % len(samples)] * (np.arange(runs) % 2)
        # A step stands for many holds, so its control is chosen at its middle: there the state is extrapolated
        # under the last control or, by a law that looks ahead, under the one that it would give at the beginning.
        holds = np.minimum(np.maximum(lengths, problem.hold), problem.horizon - grid[:-1])
        leads = holds / 2 if self._base.looks_ahead else np.append(0, np.maximum(lengths[1:] - problem.hold, 0) / 2)
        if not self._base.looks_ahead:
            holds = np.maximum(np.interp(grid[:-1] + leads, self._base.times, self._base.strides), problem.hold)
        return (
            cases.x,
            cases.parameters,
            np.array([grid[:-1], lengths, holds, leads, np.append(leads[1:], 0)]),
            struck,
            random.standard_normal(cases.x.shape) * problem.shock * random.uniform(1, _WIDER, (runs, 1)),
            self._physics.shakes(random, len(lengths), runs),
            np.array(_SOFTNESS[0] * (_SOFTNESS[1] / _SOFTNESS[0]) ** fraction),
            np.array(random.integers(2**30)),
            *(self.teacher.draw(fraction) if self.teacher else ()),
        )

    def _law(self, t: Tensor, parameters: Tensor, context: Context) -> Callable[..., tuple[Tensor, Tensor]]:
        """The control and the costate at time t[k], from k, the agents' states, and `Damping`'s other members."""
        value, runs, agents = self.value, len(parameters), self._plant.problem.layout.agents
        costate, times = value.costates(t, parameters), t[:, None, None]
        hessians, centres = (interpolate(value.times, table, t)[0] for table in (value.hessians, value.controls))
        hessians, centres = hessians.repeat(1, runs if agents > 1 else 1, 1), centres.repeat(1, runs, 1)

        def control(k: int, x: Tensor, previous: Tensor, hold: Tensor, lead: Tensor) -> tuple[Tensor, Tensor]:
            slopes = costate(k, x.view(runs, -1)).view_as(x) if agents > 1 else costate(k, x)
            damping = Damping(hessians[k], centres[k], hold, lead)
            return self._physics.control(times[k], x, slopes, previous, context, damping), slopes

        return control

    def _roll_out(
        self,
        x: Tensor,
        parameters: Tensor,
        clocks: Tensor,
        strikes: Tensor,
        kicks: Tensor,
        shakes: Tensor,
        context: Context,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The states before and after each step, and its cost."""
        physics, problem, steps, looks_ahead = (
            self._physics,
            self._plant.problem,
            len(self._picks),
            self._base.looks_ahead,
        )
        law = self._law(torch.cat([clocks[0] + clocks[3], clocks[0]][: 1 + looks_ahead]), parameters, context)
        ahead, u, last = x, self.value.controls[0].repeat(len(parameters), 1), self._last_strike()
        befores, afters, costs = [], [], []
        for k, (t, h, hold, lead, next_lead) in enumerate(clocks.T[..., None, None]):
            if 0 < k <= last and self._picks[k]:
                kicked, hit = x.detach() + kicks, strikes[k]
                if problem.equations.margins.numel():
                    kicked = torch.where(physics.keeps(kicked, t, *context)[0] > 0, kicked, x.detach())
                x, ahead = torch.where(hit, kicked, x), torch.where(hit, kicked + (ahead.detach() - x.detach()), ahead)
            if self._picks[k] and looks_ahead:
                u, costate = law(steps + k, x, u, hold, self._none)
                u = law(k, physics.predict(x, u, t, lead, context), u, hold, lead)[0]
            elif self._picks[k]:
                u, costate = law(k, ahead, u, hold, lead)
            befores.append(x)
            x, ahead, cost = physics.step(x, u, (t, h, next_lead), context, shakes[k], costate)
            afters.append(x)
            costs.append(cost)
        return torch.stack(befores), torch.stack(afters), torch.stack(costs)

    def _last_strike(self) -> int:
        """No shock comes after this step."""
        latest = np.interp(scenarios.LATEST_SHOCK * self._base.times[-1], self._base.times, self._count)
        return len(self._picks) if self._base.looks_ahead else math.ceil(latest) + 2

    def loss(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        x, parameters, clocks, struck, kicks, shakes, softness, turn, *lessons = batch
        physics, problem, runs, steps = self._physics, self._plant.problem, len(x), len(self._picks)
        agents, n = problem.layout.agents, problem.layout.states.size
        context, count = physics.context(parameters, softness), torch.arange(steps, device=x.device)[:, None]
        strikes, live = (count == physics.each_agent(struck[:, None]).T)[..., None], count >= struck
        before, after, cost = self._roll_out(
            x.view(-1, n), parameters, clocks, strikes, kicks.view(-1, n), shakes, context
        )
        before, after = before.view(steps, runs, agents, n), after.view(steps, runs, agents, n)
        h, middles = clocks[1, :, None], clocks[0] + clocks[1] / 2
        fading, decay = torch.exp(-problem.discount * clocks[0]), torch.exp(-problem.discount * middles)[:, None]
        cost = cost.view(steps, runs, -1).sum(2) * fading[:, None]
        for share in (0.25, 0.75):
            t = clocks[0] + share * clocks[1]
            cost = cost + h / 2 * decay * physics.pairs.cost(t, before.lerp(after, share), context, turn)
        terminal, gradient = physics.terminal(after[-1].flatten(0, 1), self._end, *context)
        terminal = terminal.view(runs, -1).sum(1)
        last = terminal * math.exp(-problem.discount * problem.horizon)
        total = (torch.where(live, cost, 0).sum(0) + last) / fading.index_select(0, struck)
        weights = _weights(total.detach(), is_even=problem.is_noisy or self.value.learned.blocks > 1)
        loss = torch.where(weights > 0, total, 0) @ weights

        # The penalties teach Φ about these paths, and must not move the paths to suit Φ.
        with torch.no_grad():
            seen = max(round(_TRACED * runs), 2)
            is_sound = weights[:seen] > 0
            before, after, cost, gradient = (
                torch.where(is_sound[:, None], part[:, :seen].reshape(len(part), seen, -1), 0)
                for part in (before, after, cost * live, gradient.view(1, runs, -1))
            )
            cost, terminal, last = cost[..., 0], *(torch.where(is_sound, part[:seen], 0) for part in (terminal, last))
            drift, ends = (after - before) / h[..., None], (after[-1], terminal, gradient[0], parameters[:seen])
            trace = Trace(middles, h * live[:, :seen], (before + after) / 2, drift, cost / decay / h, *ends)
            to_go = (cost.flip(0).cumsum(0).flip(0) - cost / 2 + last) / decay
        penalty, phi = penalties(self.value, trace, self._recipe, self._scale)
        misfit = (trace.weights * (phi - to_go).abs()).sum(0) / problem.horizon
        loss = loss + (penalty + _VALUE_WEIGHT * misfit) @ weights[:seen] * (runs / seen)
        if self.teacher:
            loss = loss + _TEACHER_WEIGHT * runs * self.spread * self.teacher.loss(*lessons)[0]
        return loss / self._unit, total.detach()


def _weights(costs: Tensor, is_even: bool) -> Tensor:
    """Less for costly runs, as the logarithm of the cost would give, whatever the cost's offset and units.

    They are even where a run's cost is luck, or a sum over many agents."""
    sound = costs.isfinite()
    if is_even:
        return sound.double()
    ranked = torch.where(sound, costs, math.inf).sort().values
    return torch.where(sound, 2 / (1 + (costs - ranked[0]) / (ranked[(len(costs) - 1) // 2] - ranked[0] + 1e-300)), 0)
