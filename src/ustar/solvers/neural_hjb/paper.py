"""`preset: paper`: the network, loss and schedule that Onken et al. use for their corridor."""

import math

import numpy as np
import torch
from torch import Tensor

from ustar.models.arrays import Floats
from ustar.models.integrators import runge_kutta
from ustar.models.plant import CompiledPlant
from ustar.solvers import scenarios
from ustar.solvers.neural_hjb.options import Recipe
from ustar.solvers.neural_hjb.penalties import Trace, penalties
from ustar.solvers.neural_hjb.physics import Damping, Physics
from ustar.solvers.neural_hjb.value import PaperValue

_STEPS, _REDRAW = 20, 100


class PaperMethod:
    def __init__(self, plant: CompiledPlant, recipe: Recipe, random: np.random.Generator, device: torch.device) -> None:
        self._plant, self._recipe, self._random, self._drawn = plant, recipe, random, 0
        problem = plant.problem
        layout = problem.layout
        self.value = PaperValue(problem, recipe).to(device)
        self.optimiser = torch.optim.Adam(self.value.parameters())
        self.spread = math.inf  # the paper never steps back
        self._floor = np.zeros(layout.controls.size)
        self._physics = Physics(problem, 1.0, problem.start.centre.reshape(layout.agents, -1), self._floor, device)

    def learning_rate(self, fraction: float) -> float:
        return float(self._recipe.learning_rate / 10 ** min(int(3 * fraction), 2))

    def damping(self) -> dict[str, Floats]:
        layout, knots = self._plant.problem.layout, len(self.value.times)
        return {
            "hessians": np.zeros((knots, layout.agents, layout.states.size**2)),
            "controls": np.tile(layout.idle_control, (knots, layout.agents, 1)),
            "floor": self._floor,
            "looks_ahead": np.zeros(1),
        }

    def loss(self, fraction: float) -> tuple[Tensor, Tensor]:
        """Runge-Kutta through the feedback itself, from a batch of starts that is kept for a while."""
        physics, problem, runs = self._physics, self._plant.problem, self._recipe.batch
        agents, n, h = problem.layout.agents, problem.layout.states.size, problem.horizon / _STEPS
        if self._drawn % _REDRAW == 0:
            self._cases = scenarios.starts(self._plant, self._random, runs)
        self._drawn += 1
        x, parameters = physics.tensor(self._cases.x), physics.tensor(self._cases.parameters)
        context = physics.context(parameters, 0.0)
        times = physics.tensor(np.linspace(0, problem.horizon, 2 * _STEPS + 1))
        costate = self.value.costates(times, parameters)
        idle = physics.tensor(problem.layout.idle_control).repeat(runs * agents, 1)
        undamped = Damping(x.new_zeros(1, n * n), idle, x.new_zeros(1, 1), x.new_zeros(1, 1))
        nodes = []

        def rates(at: float, state: Tensor) -> tuple[Tensor, Tensor]:
            k = round(2 * at / h)
            t, rows = times[k].view(1, 1), state.view(-1, n)
            u = physics.control(t, rows, costate(k, state).view(-1, n), idle, context, undamped)
            drift, cost = physics.rates(rows, u, t, *context)
            cost = cost.view(runs, -1).sum(1) + physics.pair_cost(t, state.view(1, runs, agents, n), context)[0]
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
        weights = physics.tensor(np.tile([h / 6, h / 3, h / 3, h / 6], _STEPS))[:, None]
        trace = Trace(t, weights, states, drifts, costs, x, terminal, gradient.view(runs, -1), parameters)
        return (total + penalties(self.value, trace, self._recipe, x.new_ones(()))[0]).mean(), total.detach()
