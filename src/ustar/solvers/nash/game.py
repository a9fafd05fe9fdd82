"""A game in discrete steps, as machine code.

z is one step's (x, parameters, u) over all agents. Each agent's rows of `field` are the slopes, in its own states and
controls, of its own cost plus costateᵀ next. An agent's control moves no other's state, so one stacked costate
serves all. Constraints enter as an augmented Lagrangian, in which a pair shares its multipliers.
"""

import math
from functools import cached_property
from itertools import permutations

import casadi as ca
import numpy as np

from ustar.models.compiled.native import Native
from ustar.models.integrators import runge_kutta
from ustar.models.problem import Problem
from ustar.models.problem.equations import column
from ustar.solvers.trajectory.planner import least_steps
from ustar.solvers.trajectory.system import PENALTY, System

STEPS = 40  # of a re-solve
CLEARANCE = 0.003  # in state scales, since constraints are looked at only between steps
_MOST_SUBSTEPS = 4


class Game:
    """Functions take (s, h, state, u, multipliers, knobs), where the state is x and then the parameters."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.system, layout = problem, (system := System.of(problem)), problem.layout
        agents, n, m = layout.agents, layout.states.size, layout.controls.size
        # Steps grow to twice their mean length.
        steps = min(STEPS, problem.horizon / problem.hold)
        self._substeps = substeps = min(math.ceil(least_steps(problem, 2 * problem.horizon) / steps), _MOST_SUBSTEPS)
        s, h, x, u = ca.SX.sym("s"), ca.SX.sym("h"), ca.SX.sym("x", n * agents), ca.SX.sym("u", m * agents)
        parameters, knobs = system.symbols.parameters, system.knobs
        pairs = list(permutations(range(agents), 2))

        def of(graph: ca.SX, at: ca.SX, states: ca.SX, i: int, j: int) -> ca.SX:
            own, other, constants = states[i * n : (i + 1) * n], states[j * n : (j + 1) * n], system.constants
            function = ca.Function("of", [*system.symbols, knobs], [graph])
            return function(at, own, u[i * m : (i + 1) * m], parameters, constants[i], other, constants[j], knobs)

        def rates(at: ca.SX, states: ca.SX) -> tuple[ca.SX, ca.SX]:
            costs = [of(system.running_cost, at, states, i, i) for i in range(agents)]
            for i, j in pairs:
                costs[i] += of(system.pair_cost, at, states, i, j)
            return column([of(system.dynamics, at, states, i, i) for i in range(agents)]), column(costs)

        after, costs = x, ca.SX.zeros(agents)
        for k in range(substeps):
            after, paid = runge_kutta(rates, s + k * h / substeps, after, h / substeps)
            costs += paid
        owned = [(system.margins, i, i) for i in range(agents)] + [(system.pair_margins, *pair) for pair in pairs]
        margins = column([of(graph, s + h, after, i, j) - CLEARANCE for graph, i, j in owned if graph.numel()])
        owners = np.array([np.isin(range(agents), who) for graph, *who in owned for _ in range(graph.numel())], float)
        multipliers = ca.SX.sym("multipliers", margins.numel())
        pushed = ca.fmax(0, multipliers - knobs[PENALTY] * margins)
        charged = costs + h * (owners.T @ (pushed**2 - multipliers**2)) / (2 * knobs[PENALTY]) if len(owners) else costs

        self._state, self._after = ca.vertcat(x, parameters), ca.vertcat(after, parameters)
        self._z, self._costs = ca.vertcat(self._state, u), costs
        self._arguments = arguments = [s, h, self._state, u, multipliers, knobs]
        self.states, self.margins = self._state.numel(), margins.numel()
        self._ends = ends = column([of(system.terminal_cost, ca.SX(1), x, i, i) for i in range(agents)])
        costate = ca.SX.sym("costate", self.states)

        def own_slopes(each: ca.SX, over: ca.SX, size: int) -> ca.SX:
            return column([ca.gradient(each[i], over[i * size : (i + 1) * size]) for i in range(agents)])

        hamiltonians, idle = charged + ca.dot(costate, self._after), ca.SX.zeros(parameters.numel())
        earlier, field = ca.vertcat(own_slopes(hamiltonians, x, n), idle), own_slopes(hamiltonians, u, m)
        last = ca.vertcat(own_slopes(ends, x, n), idle)
        self.forward = Native.of(arguments, [self._after, ca.vertcat(costs, charged, margins)])
        self.backward = Native.of([*arguments, costate], [earlier, field], True)
        slopes = [ca.jacobian(self._after, self._z), ca.jacobian(ca.vertcat(earlier, field), self._z)]
        self.slopes = Native.of([*arguments, costate], slopes, True)
        self.end = Native.of([self._state, knobs], [ends, last, ca.jacobian(last, self._state)], True)

    def steps_in(self, duration: float, hold: float, most: int) -> int:
        """One for each hold, up to `most`, but as many as the plant needs."""
        fewest = math.ceil(least_steps(self.problem, duration) / self._substeps)
        return max(min(math.ceil(duration / hold - 1e-6), most), fewest)

    @cached_property
    def curvatures(self) -> tuple[Native, Native]:
        """Each agent's gradient and Hessian in all of z: of a step, given its value's gradient after; of the end."""
        onward = ca.SX.sym("onward", self.states, self.problem.layout.agents)

        def expanded(each: ca.SX, over: ca.SX) -> list[ca.SX]:
            hessians, gradients = zip(*(ca.hessian(part, over) for part in ca.vertsplit(each)), strict=True)
            return [ca.vcat(gradients), ca.vcat(hessians)]

        return (
            Native.of(
                [*self._arguments, ca.vec(onward)], expanded(self._costs + onward.T @ self._after, self._z), True
            ),
            Native.of([self._state, self._arguments[-1]], expanded(self._ends, self._state), True),
        )
