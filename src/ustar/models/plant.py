"""A problem's equations as machine code, and the kernels that loop them over agents and pairs."""

import math
from functools import cached_property
from typing import NamedTuple

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import call, entry, kernel
from ustar.models.compiled.native import Code
from ustar.models.problem import Problem
from ustar.models.problem.equations import column

TOLERANCE = 1e-6  # a margin down to minus this still counts as kept


class Plant(NamedTuple):
    """Sizes are for one agent. Functions take (t, x, u, parameters, constants), then for a pair the other
    agent's (x, constants). The address of one that the problem does not need is 0."""

    agents: int
    states: int
    controls: int
    stops: int
    horizon: float
    discount: float
    constants: Floats  # (agents, constants)
    walls: Floats  # (3, states): low, high, and 1 where the state wraps between them; else it is clamped
    rates: int  # dynamics, running cost
    noise: int
    end_costs: int  # each stop's cost, then the terminal cost
    events: int  # the deepest breach, the first stop that holds or else `stops`
    pair_cost: int
    pair_events: int


class CompiledPlant:
    """Owns the machine code that `plant` points to."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        layout, equations = problem.layout, problem.equations
        own, both = equations.symbols.own, list(equations.symbols)
        stops = equations.stops
        self.code = code = Code()

        def events(arguments: list[ca.SX], margins: ca.SX, pairwise: bool) -> int:
            can_stop = any(stop.pairwise == pairwise for stop in stops)
            if not (can_stop or margins.numel()) or (pairwise and layout.agents == 1):
                return 0
            # A margin that is not a number cannot be said to hold.
            depth = ca.mmax(column([0, ca.fmin(-margins, ca.inf)]))
            return code.add(arguments, [ca.vertcat(depth, equations.first_stop(pairwise))])

        functions = (
            code.add(own, [equations.dynamics, equations.running_cost]),
            code.add(own, [equations.noise]) if problem.is_noisy else 0,
            code.add(own, [column([*(stop.cost for stop in stops), equations.terminal_cost])]),
            events(own, equations.margins, pairwise=False),
            # In a game each of the two pays its own order in full.
            code.add(both, [(1 + problem.is_game) * equations.pair_cost]) if problem.has_pair_cost else 0,
            events(both, equations.pair_margins, pairwise=True),
        )
        periodic = layout.states.each("periodic")
        walled = periodic + layout.states.each("reflect") > 0
        low, high = np.where(walled, layout.states.low, -np.inf), np.where(walled, layout.states.high, np.inf)
        self.plant = Plant(
            layout.agents,
            layout.states.size,
            layout.controls.size,
            len(stops),
            problem.horizon,
            problem.discount,
            np.ascontiguousarray(layout.constant_rows),
            np.array([low, high, periodic]),
            *functions,
        )
        agents = layout.agents
        self.operations = agents * (code.operations(*functions[:4]) + (agents - 1) * code.operations(*functions[4:]))

    def allowed(self, t: Floats, x: Floats, parameters: Floats) -> np.ndarray:
        """For each row, whether the plant is defined there, keeps the constraints and meets no stop."""
        found = np.empty((len(x), 2))
        idle = np.tile(self.problem.layout.idle_control, self.plant.agents)
        _events_of_rows(self.plant, t, x, idle, parameters, found)
        is_defined = self._is_defined(t, x, parameters) if self._has_idle_rates else True
        return np.asarray((found[:, 0] <= 0) & (found[:, 1] == self.plant.stops) & is_defined)

    def _is_defined(self, t: Floats, x: Floats, parameters: Floats) -> np.ndarray:
        """Whether the rates are numbers under the idle control: a tank's level under a root cannot be negative."""
        layout, count = self.problem.layout, len(x)
        each = t.repeat(layout.agents), x, layout.idle_control, parameters.repeat(layout.agents, axis=0)
        drift = self.code.function(self.plant.rates)(*each, np.tile(layout.constant_rows, (count, 1)))[0]
        return np.asarray(np.isfinite(drift).reshape(count, x.shape[1]).all(axis=1))

    @cached_property
    def _has_idle_rates(self) -> bool:
        problem = self.problem
        return bool(self._is_defined(np.zeros(1), problem.start.centre[None], problem.default_parameters[None])[0])


@kernel
def wrap(offset: float, period: float) -> float:
    """Into [0, period)."""
    return offset - period * np.floor(offset / period) if abs(offset) < 1e12 * period else 0.0


@kernel
def confine(plant: Plant, x: Floats) -> None:
    """Wrap periodic states and clamp reflecting ones."""
    for k in range(plant.states):
        low, high = plant.walls[0, k], plant.walls[1, k]
        for agent in range(plant.agents):
            i = agent * plant.states + k
            if x[i] < low or x[i] >= high:
                x[i] = low + wrap(x[i] - low, high - low) if plant.walls[2, k] else min(max(x[i], low), high)


@kernel
def rates(
    plant: Plant, t: float, x: Floats, u: Floats, parameters: Floats, drift: Floats, work: Floats
) -> tuple[float, float]:
    """Write dx/dt; return the running and pair costs, undiscounted. `work` holds one number."""
    n, m, constants = plant.states, plant.controls, plant.constants
    running = pair = 0.0
    for i in range(plant.agents):
        own_x, own_u = x[i * n :], u[i * m :]
        call(plant.rates, (t, own_x, own_u, parameters, constants[i], drift[i * n :], work))
        running += work[0]
        for j in range(plant.agents if plant.pair_cost else 0):
            if j != i:
                call(plant.pair_cost, (t, own_x, own_u, parameters, constants[i], x[j * n :], constants[j], work))
                pair += work[0] / 2
    return running, pair


@kernel
def events(plant: Plant, t: float, x: Floats, u: Floats, parameters: Floats, work: Floats) -> tuple[float, int]:
    """The deepest breach, and the first stop that holds or else `plant.stops`. `work` holds two numbers."""
    n, m, constants = plant.states, plant.controls, plant.constants
    depth, stop = 0.0, plant.stops
    for i in range(plant.agents):
        own_x, own_u = x[i * n :], u[i * m :]
        if plant.events:
            call(plant.events, (t, own_x, own_u, parameters, constants[i], work))
            depth, stop = max(depth, work[0]), min(stop, int(work[1]))
        for j in range(plant.agents if plant.pair_events else 0):
            if j != i:
                call(plant.pair_events, (t, own_x, own_u, parameters, constants[i], x[j * n :], constants[j], work))
                depth, stop = max(depth, work[0]), min(stop, int(work[1]))
    return depth, stop


@kernel
def end_cost(plant: Plant, stop: int, t: float, x: Floats, u: Floats, parameters: Floats, work: Floats) -> float:
    """A stop's cost, or for `plant.stops` the terminal cost. `work` holds `plant.stops + 1` numbers."""
    total = 0.0
    for i in range(plant.agents):
        own_x, own_u = x[i * plant.states :], u[i * plant.controls :]
        call(plant.end_costs, (t, own_x, own_u, parameters, plant.constants[i], work))
        total += work[stop]
    return total


@kernel
def decay(plant: Plant, elapsed: float) -> float:
    return math.exp(-plant.discount * elapsed) if plant.discount else 1.0


@entry
def _events_of_rows(plant: Plant, t: Floats, x: Floats, u: Floats, parameters: Floats, found: Floats) -> None:
    for row in range(len(x)):
        found[row, 0], found[row, 1] = events(plant, t[row], x[row], u, parameters[row], found[row])


@entry
def _confine_rows(plant: Plant, x: Floats) -> None:
    for row in range(len(x)):
        confine(plant, x[row])


def confined(plant: Plant, x: Floats) -> Floats:
    """A copy of the rows, wrapped and clamped."""
    rows = x.copy()
    _confine_rows(plant, rows)
    return rows
