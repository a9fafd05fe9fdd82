"""The default method: correct an iLQR base, on rollouts from starts and shocks, with SOAP."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ustar.models.arrays import Floats
from ustar.models.plant import CompiledPlant
from ustar.solvers import scenarios
from ustar.solvers.neural_hjb.base import Base
from ustar.solvers.neural_hjb.imitation import Imitation
from ustar.solvers.neural_hjb.options import Recipe
from ustar.solvers.neural_hjb.penalties import Trace, penalties
from ustar.solvers.neural_hjb.physics import Context, Damping, Physics
from ustar.solvers.neural_hjb.soap import Soap
from ustar.solvers.neural_hjb.value import Correction, interpolate

_LEAST_STEPS = 25
_RATE_PER_STEP = 0.7  # the closed loop's fastest rate times a step
_SOFTNESS = (0.15, 0.03)  # at the first step and the last
_TRACED = 32  # runs of each batch that the penalties see
_VALUE_WEIGHT = 0.1  # of the misfit between Φ and the cost that the run went on to pay
_TEACHER_WEIGHT = 10.0  # rollouts alone would soon flatten the ridges between valleys
_WARM_UP, _COOL_DOWN = 0.04, 0.6  # shares of the training


class CorrectedMethod:
    def __init__(
        self, plant: CompiledPlant, recipe: Recipe, base: Base, random: np.random.Generator, device: torch.device
    ) -> None:
        self._plant, self._recipe, self._base, self._random = plant, recipe, base, random
        problem = plant.problem
        n = problem.layout.states.size
        self.value = Correction(problem, recipe, base).to(device)
        self.optimiser = Soap(self.value.parameters(), recipe.learning_rate)
        self.spread = base.spread
        # The hold that the service picks is short enough to ignore; the user's own may not be.
        self._looks_ahead = problem.hold > problem.step
        self.teacher: Imitation | None = None
        self._physics = physics = Physics(problem, base.spread, base.centres.reshape(-1, n), base.floor, device)
        self._hessians = physics.tensor(base.matrices[..., :n, :n]).flatten(2)
        self._controls = physics.tensor(base.controls)
        self._scale = physics.tensor(np.tile(problem.state_scale, problem.layout.agents))
        # Steps are short where the feedback is stiff, but no shorter than a hold or longer than the plant allows.
        density = np.maximum(np.minimum(base.rates / _RATE_PER_STEP, 1 / problem.hold), problem.pace.fastest / 1.5)
        density = np.maximum(density, _LEAST_STEPS / problem.horizon)
        self._count = np.append(0, np.cumsum((density[1:] + density[:-1]) / 2 * np.diff(base.times)))

    def learning_rate(self, fraction: float) -> float:
        peak = self._recipe.learning_rate / (2 if self.teacher else 1)
        return peak * min(fraction / _WARM_UP + 0.03, (1 - fraction) / _COOL_DOWN + 0.01, 1)

    def damping(self) -> dict[str, Floats]:
        return {
            "hessians": self._hessians.cpu().numpy(),
            "controls": self._base.controls,
            "floor": self._base.floor,
            "looks_ahead": np.array([float(self._looks_ahead)]),
        }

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

    def _law(self, t: Tensor, parameters: Tensor, context: Context) -> Callable[..., Tensor]:
        """The control at time t[k], as a function of k, the agents' states, and `Damping`'s other members."""
        runs, agents = len(parameters), self._plant.problem.layout.agents
        costate, times = self.value.costates(t, parameters), t[:, None, None]
        hessians, centres = (interpolate(self.value.times, table, t)[0] for table in (self._hessians, self._controls))
        centres = centres.repeat(1, runs, 1)

        def control(k: int, x: Tensor, previous: Tensor, hold: Tensor, lead: Tensor) -> Tensor:
            damping = Damping(hessians[k].repeat(runs, 1) if agents > 1 else hessians[k], centres[k], hold, lead)
            return self._physics.control(
                times[k], x, costate(k, x.view(runs, -1)).view_as(x), previous, context, damping
            )

        return control

    def loss(self, fraction: float) -> tuple[Tensor, Tensor]:
        physics, problem, random, runs = self._physics, self._plant.problem, self._random, self._recipe.batch
        agents, n, tensor = problem.layout.agents, problem.layout.states.size, physics.tensor
        grid, picks = self._grid()
        lengths, steps = np.diff(grid), len(picks)
        cases = scenarios.starts(self._plant, random, runs)
        parameters = tensor(cases.parameters)
        context = physics.context(parameters, _SOFTNESS[0] * (_SOFTNESS[1] / _SOFTNESS[0]) ** fraction)
        # Every other run is shocked once. It counts from there, or it would learn to expect shocks.
        samples = np.flatnonzero(picks)
        struck = samples[
            np.searchsorted(grid[samples], problem.horizon * scenarios.shock_shares(random, runs)) % len(samples)
        ]
        struck[::2] = 0
        kicks = tensor(random.standard_normal((runs, agents * n)) * problem.shock).view(-1, n)
        strikes = tensor(np.arange(steps)[:, None] == struck.repeat(agents)).bool()[..., None]
        live = tensor(np.arange(steps)[:, None] >= struck)

        # A step stands for many holds, so its control is chosen at its middle: there the state is extrapolated
        # under the last control or, by a law that looks ahead, under the one that it would give at the beginning.
        holds = np.minimum(np.maximum(lengths, problem.hold), problem.horizon - grid[:-1])
        leads = holds / 2 if self._looks_ahead else np.append(0, np.maximum(lengths[1:] - problem.hold, 0) / 2)
        clocks = tensor([grid[:-1], lengths, holds, leads, np.append(leads[1:], 0)])
        law = self._law(torch.cat([clocks[0] + clocks[3], clocks[0]][: 1 + self._looks_ahead]), parameters, context)
        x = ahead = tensor(cases.x).view(-1, n)
        u, none, own_hold = self._controls[0].repeat(runs, 1), tensor([[0.0]]), tensor([[problem.hold]])
        befores, afters, costs = [], [], []
        for k, (t, h, hold, lead, next_lead) in enumerate(clocks.T[..., None, None]):
            if k and k in struck:
                x, ahead = (torch.where(strikes[k], state.detach() + kicks, state) for state in (x, ahead))
            if picks[k] and self._looks_ahead:
                u = law(steps + k, x, u, hold, none)
                u = law(k, x + lead * physics.rates(x, u, t, *context)[0], u, hold, lead)
            elif picks[k]:
                u = law(k, ahead, u, own_hold, lead)
            befores.append(x)
            x, ahead, cost = physics.step(x, u, t, h, next_lead, *context)
            afters.append(x)
            costs.append(cost)

        before, after = (torch.stack(states).view(steps, runs, agents, n) for states in (befores, afters))
        h, middles = clocks[1, :, None], clocks[0] + clocks[1] / 2
        decay = torch.exp(-problem.discount * middles)[:, None]
        cost = torch.stack(costs).view(steps, runs, -1).sum(2)
        for share in (0.25, 0.75):
            cost = cost + h / 2 * decay * physics.pair_cost(
                clocks[0] + share * clocks[1], before.lerp(after, share), context
            )
        terminal, gradient = physics.terminal(x, tensor([[problem.horizon]]), *context)
        terminal = terminal.view(runs, -1).sum(1)
        last = terminal * math.exp(-problem.discount * problem.horizon)
        total = (torch.where(live > 0, cost, 0).sum(0) + last) / decay[struck, 0]
        weights = _weights(total.detach())
        loss = torch.where(weights > 0, total, 0) @ weights

        # The penalties teach Φ about these paths, and must not move the paths to suit Φ.
        with torch.no_grad():
            seen = weights[:_TRACED].nonzero()[:, 0]
            before, after, cost = before[:, seen].flatten(2), after[:, seen].flatten(2), cost[:, seen] * live[:, seen]
            ends = after[-1], terminal[seen], gradient.view(runs, -1)[seen], parameters[seen]
            trace = Trace(
                middles,
                h * live[:, seen],
                (before + after) / 2,
                (after - before) / h[..., None],
                cost / decay / h,
                *ends,
            )
            to_go = (cost.flip(0).cumsum(0).flip(0) - cost / 2 + last[seen]) / decay
        penalty, phi = penalties(self.value, trace, self._recipe, self._scale)
        misfit = (trace.weights * (phi - to_go).abs()).sum(0) / problem.horizon
        loss = loss + (penalty + _VALUE_WEIGHT * misfit) @ weights[seen] * (runs / min(runs, _TRACED))
        if self.teacher:
            loss = loss + _TEACHER_WEIGHT * runs * self.spread * self.teacher.loss(fraction)[0]
        return loss / self.spread, total.detach()


def _weights(costs: Tensor) -> Tensor:
    """Less for costly runs, as the logarithm of the cost would give, whatever the cost's offset and units."""
    sound = costs.isfinite()
    excess = torch.where(sound, costs - torch.where(sound, costs, math.inf).min(), math.nan)
    return torch.where(sound, 2 / (1 + excess / (excess.nanmedian() + 1e-300)), 0)
