"""`preset: paper`: the network, loss and schedule that Onken et al. use for their corridor."""

import math

import numpy as np
import torch
from torch import Tensor

from ustar.models.integrators import runge_kutta
from ustar.models.plant import CompiledPlant
from ustar.solvers import scenarios
from ustar.solvers.neural_hjb.options import Recipe
from ustar.solvers.neural_hjb.penalties import Trace, penalties
from ustar.solvers.neural_hjb.physics import Damping, Physics, Setting, box_around
from ustar.solvers.neural_hjb.replay import Batch
from ustar.solvers.neural_hjb.value import PaperValue

_STEPS, _REDRAW = 20, 100
_PENALTY = 200.0  # for one state scale of breach over the whole horizon


class PaperMethod:
    def __init__(self, plant: CompiledPlant, recipe: Recipe, random: np.random.Generator, device: torch.device) -> None:
        self._plant, self._recipe, self._random, self._drawn = plant, recipe, random, 0
        problem = plant.problem
        layout = problem.layout
        self.value = PaperValue(problem, recipe).to(device)
        self.optimiser = torch.optim.Adam(self.value.parameters())
        self.spread = math.inf  # the paper never steps back
        box, floor = box_around(problem, problem.start.centre), np.zeros(layout.controls.size)
        self._physics = Physics(
            problem, Setting(_PENALTY / problem.horizon, box, floor, 0.0, 0.0, tempered=False), device
        )
        self._times = self._physics.tensor(np.linspace(0, problem.horizon, 2 * _STEPS + 1))
        self._weights = self._physics.tensor(np.tile([1, 2, 2, 1], _STEPS) * problem.horizon / _STEPS / 6)[:, None]

    def learning_rate(self, fraction: float) -> float:
        return float(self._recipe.learning_rate / 10 ** min(int(3 * fraction), 2))

    def draw(self, fraction: float) -> Batch:
        """A batch of starts is kept for a while."""
        if self._drawn % _REDRAW == 0:
            self._cases = scenarios.starts(self._plant, self._random, self._recipe.batch)
        self._drawn += 1
        return self._cases.x, self._cases.parameters, np.array(self._drawn)

    def loss(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        """Runge-Kutta through the feedback itself."""
        (x, parameters, turn), times = batch, self._times
        physics, problem, runs = self._physics, self._plant.problem, self._recipe.batch
        agents, n, h = problem.layout.agents, problem.layout.states.size, problem.horizon / _STEPS
        context = physics.context(parameters, x.new_zeros(()))
        costate = self.value.costates(times, parameters)
        idle = self.value.controls[0].repeat(runs, 1)
        undamped = Damping(x.new_zeros(1, n * n), idle, x.new_zeros(1, 1), x.new_zeros(1, 1))
        nodes = []

        def rates(at: float, state: Tensor) -> tuple[Tensor, Tensor]:
            k = round(2 * at / h)
            t, rows = times[k].view(1, 1), state.view(-1, n)
            u = physics.control(t, rows, costate(k, state).view(-1, n), idle, context, undamped)
            drift, cost = physics.rates(rows, u, t, *context)
            cost = (
                cost.view(runs, -1).sum(1) + physics.pairs.cost(t, state.view(1, runs, agents, n), context, turn + k)[0]
            )
            nodes.append((times[k], state, drift.view(runs, -1), cost))
            return drift.view(runs, -1), cost * math.exp(-problem.discount * at)

        total = x.new_zeros(runs)
        for step in range(_STEPS):
            x, cost = runge_kutta(rates, step * h, x, h)
            total = total + cost
        terminal, gradient = physics.terminal(x.view(-1, n), times[-1].view(1, 1), *context)
        terminal = terminal.view(runs, -1).sum(1)
        total = total + terminal * math.exp(-problem.discount * problem.horizon)
        t, states, drifts, costs = (torch.stack(parts) for parts in zip(*nodes, strict=True))
        trace = Trace(t, self._weights, states, drifts, costs, x, terminal, gradient.view(runs, -1), parameters)
        return (total + penalties(self.value, trace, self._recipe, x.new_ones(()))[0]).mean(), total.detach()
