"""The plant, its costs and the Hamiltonian's minimiser as torch operations, with one row for each agent of each run.

Periodic states are left unwrapped, and wrapped wherever the problem reads them.
"""

import math
from typing import NamedTuple

import casadi as ca
import numpy as np
import torch
from torch import Tensor

from ustar.models.arrays import Floats
from ustar.models.integrators import runge_kutta
from ustar.models.policy.hamiltonian import Hamiltonian
from ustar.models.problem import Problem
from ustar.models.problem.equations import column
from ustar.models.scales import margin_scale
from ustar.models.smoothing import smoothed
from ustar.solvers.neural_hjb.berth import fading, pair_berth
from ustar.solvers.neural_hjb.graphs import Graph, Pass
from ustar.solvers.neural_hjb.pairs import Context, Pairs
from ustar.solvers.neural_hjb.search import search

STEP_RATE, MOST_SUBSTEPS = 1.5, 8  # the plant's fastest rate times a Runge-Kutta step, and those in one step
_CLEARANCE = 0.02  # from a constraint, in state scales, at which its penalty begins
_LONGEST_GRADIENT = 3.0  # in units of the loss per state scale; a run that tumbles would otherwise drown the rest
_KINK = 1.5  # the Hamiltonian's softness over the costs'; a control stuck on a sharp kink would teach nothing


class Damping(NamedTuple):
    """As in `Hamiltonian.damped`."""

    hessian: Tensor
    centre: Tensor
    hold: Tensor
    lead: Tensor


class Setting(NamedTuple):
    penalty: float  # the rate of cost for one state scale of breach
    box: Floats  # (2, states): runs are held inside it, but for their periodic states
    floor: Floats  # of the damping
    longest_step: float
    berth: float  # more clearance from own constraints, which fades towards the horizon
    tempered: bool  # whether gradients through a step are kept short


def box_around(problem: Problem, x: Floats, room: float = 100.0) -> Floats:
    """Around these states of agents, with `room` in state scales: by default, only so that runs stay finite."""
    rows = x.reshape(-1, problem.layout.states.size)
    return np.array([rows.min(axis=0) - room * problem.state_scale, rows.max(axis=0) + room * problem.state_scale])


class Physics:
    def __init__(self, problem: Problem, setting: Setting, device: torch.device) -> None:
        self.problem, self.device, layout = problem, device, problem.layout
        softness = ca.SX.sym("softness")
        equations, exact = smoothed(problem, softness), problem.equations
        t, x, u, parameters, constants, *_ = symbols = equations.symbols
        context = [parameters, constants, softness]

        def penalty(margins: ca.SX, berth: ca.SX | float) -> ca.SX:
            clearance = _CLEARANCE + berth
            breach = ca.fmin(margins / margin_scale(problem, margins) - clearance, 0) if margins.numel() else 0
            return setting.penalty * ca.sumsqr(breach)

        pair = equations.pair_cost + penalty(exact.pair_margins, pair_berth(problem))
        own = self._wrapped(
            equations.dynamics,
            equations.running_cost + penalty(exact.margins, fading(setting.berth, t / problem.horizon)),
            equations.noise,
            equations.terminal_cost,
            ca.mmin(column([1, exact.margins])) >= 0,
            exact.first_stop(pairwise=False),
            column([*(stop.cost for stop in exact.stops), exact.terminal_cost]),
        )
        drift, running, noise, terminal, keeps, stop, end_costs = own
        pair, pair_stop = self._wrapped((pair + symbols.swapped(pair)) / 2, exact.first_stop(pairwise=True))
        self.rates = Graph([x, u], [t, *context], [drift, running])
        self.terminal = Graph([x], [t, *context], [terminal, ca.gradient(terminal, x)])
        self.keeps = Pass([x, t, *context], [keeps])
        self._ending = Pass([x, u, t, *context], [stop, end_costs])
        self._constants = self.tensor(layout.constant_rows)
        self.pairs = Pairs(problem, pair, pair_stop, softness, self._constants)
        self._compile_step(setting, context, drift, running, noise)
        self.graphs = Hamiltonian(problem, exact)
        smooth = (
            self.graphs if self.graphs.has_closed_form else Hamiltonian(problem, smoothed(problem, _KINK * softness))
        )
        self._compile_law(smooth, setting.floor, softness)

    def _wrapped(self, *graphs: ca.SX) -> list[ca.SX]:
        symbols = self.problem.equations.symbols
        states = [symbols.x, symbols.other_x]
        return list(ca.substitute([ca.SX(graph) for graph in graphs], states, list(map(self.problem.wrapped, states))))

    def _compile_step(self, setting: Setting, context: list[ca.SX], drift: ca.SX, running: ca.SX, noise: ca.SX) -> None:
        """`step` gives the next state, that state extrapolated by `lead`, and the cost, discounted to the step's start.

        Under noise, the cost is less the first-order effect of the noise on Φ. That has mean zero, and leaves
        the sum of a run's costs with little variance.
        """
        problem, (t, x, u, *_) = self.problem, self.problem.equations.symbols
        states, scale, h, lead = problem.layout.states, problem.state_scale, ca.SX.sym("h"), ca.SX.sym("lead")
        shake, costate = (ca.SX.sym(name, x.numel() * problem.is_noisy) for name in ("shake", "costate"))
        field = ca.Function("rates", [t, x, u, *context], [drift, running])
        reflects, room = states.each("reflect") > 0, 1e300 * states.each("periodic")
        low = np.maximum(setting.box[0] - room, np.where(reflects, states.low, -np.inf))
        high = np.minimum(setting.box[1] + room, np.where(reflects, states.high, np.inf))

        def held(state: ca.SX) -> ca.SX:
            return ca.fmin(ca.fmax(state, low), high)

        def rates(at: ca.SX, state: ca.SX) -> tuple[ca.SX, ca.SX]:
            drift, cost = field(at, held(state) if reflects.any() else state, u, *context)
            return drift, cost * ca.exp(-problem.discount * (at - t))

        def temper(seeds: list[ca.SX]) -> list[ca.SX]:
            sound = [ca.if_else(ca.fabs(seed) < ca.inf, seed, 0) for seed in seeds]
            length = ca.norm_2((sound[0] + sound[1]) * scale)
            shrink = ca.fmin(1, _LONGEST_GRADIENT / (length + 1e-300))
            return [shrink * sound[0], shrink * sound[1], sound[2]]

        count = min(max(math.ceil(setting.longest_step * problem.pace.fastest / STEP_RATE - 1e-6), 1), MOST_SUBSTEPS)
        after, cost = x, 0
        for k in range(count):
            after, part = runge_kutta(rates, t + k * h / count, after, h / count)
            cost += part
        # A stiff plant's rate at one instant says little about where it goes next.
        onward = rates(t + h, after)[0] if count == 1 else (after - x) / h
        if problem.is_noisy:
            jolt = noise * shake * ca.sqrt(h)
            after, cost = after + jolt, cost - ca.dot(costate, jolt)
        results = [held(after), held(after + lead * onward), cost]
        self._step = Graph(
            [x, u], [t, h, lead, *context, shake, costate], results, temper if setting.tempered else list
        )
        self._none, self._zero = self.tensor(np.zeros((1, 0))), self.tensor([[0.0]])
        self._calm = self.tensor(np.zeros((1, shake.numel())))

    def _compile_law(self, graphs: Hamiltonian, floor: Floats, softness: ca.SX) -> None:
        t, x, u, parameters, constants = graphs.symbols.own
        hessian, hold, lead = ca.SX.sym("hessian", x.numel() ** 2), ca.SX.sym("hold"), ca.SX.sym("lead")
        centre, previous = ca.SX.sym("centre", u.numel()), ca.SX.sym("previous", u.numel())
        blend = ca.substitute(graphs.damped(hessian, previous, hold, lead, floor), [u], [centre])

        def damped(graph: ca.SX) -> list[ca.SX]:
            return self._wrapped(*ca.substitute([graph], [graphs.damping, graphs.centre], blend))

        variables, fixed = (
            [x, graphs.costate, previous],
            [t, parameters, constants, softness, hessian, centre, hold, lead],
        )
        self._law = Graph(variables, [*fixed, u], damped(graphs.solution()))
        self._search = None if graphs.has_closed_form else Pass([*variables, *fixed], damped(search(graphs)))

    @property
    def operations(self) -> int:
        """Of one agent's step and control."""
        passes = self._step.forward, self._law.forward, *([self._search] if self._search else [])
        return sum(len(one.program.instructions) for one in passes)

    def tensor(self, numbers: object) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(numbers, float), device=self.device)

    def context(self, parameters: Tensor, softness: Tensor) -> Context:
        constants = self._constants.repeat(len(parameters), 1)
        return Context(self.each_agent(parameters), constants, softness.view(1, 1))

    def each_agent(self, rows: Tensor) -> Tensor:
        """A row for each run, repeated for its agents."""
        return rows[:, None].expand(-1, self.problem.layout.agents, -1).flatten(0, 1)

    def shakes(self, random: np.random.Generator, steps: int, runs: int) -> Floats:
        layout = self.problem.layout
        return random.standard_normal((steps, runs * layout.agents, layout.states.size * self.problem.is_noisy))

    def control(
        self, t: Tensor, x: Tensor, costate: Tensor, previous: Tensor, context: Context, damping: Damping
    ) -> Tensor:
        arguments = (x, costate, previous, t, *context, *damping)
        return self._law(*arguments, self._search(*arguments)[0] if self._search else damping.centre)[0]

    def step(
        self,
        x: Tensor,
        u: Tensor,
        clocks: tuple[Tensor, Tensor, Tensor],
        context: Context,
        shake: Tensor,
        costate: Tensor,
    ) -> tuple[Tensor, ...]:
        """`clocks` are t, h and the lead."""
        return self._step(x, u, *clocks, *context, shake, costate.detach() if self.problem.is_noisy else self._none)

    def predict(self, x: Tensor, u: Tensor, t: Tensor, h: Tensor, context: Context) -> Tensor:
        """The state after h with no noise."""
        return self._step(x, u, t, h, self._zero, *context, self._calm, self._calm)[0]

    def ending(self, t: Tensor, x: Tensor, u: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """For each run, whether a stop holds, and its cost or else the terminal cost. `t` has a row for each run."""
        runs, agents, stops = len(t), self.problem.layout.agents, len(self.problem.equations.stops)
        first, costs = self._ending(x, u, self.each_agent(t), *context)
        first = first.view(runs, -1).amin(1)
        if self.pairs.can_stop:
            first = first.minimum(self.pairs.first_stop(t, x, u, context))
        return first < stops, costs.view(runs, agents, -1).sum(1).gather(1, first.long()[:, None])[:, 0]
