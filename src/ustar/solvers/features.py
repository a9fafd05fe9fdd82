"""The parts of a problem that a solver may be unable to honour. Each function finds one, and says where."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import casadi as ca
import numpy as np

from ustar.models.compiled.program import degree, operations
from ustar.models.errors import Fault, pointer
from ustar.models.problem import Problem

Feature = Callable[[Problem], Iterator[Fault]]

_MOST_DENSE_STATES = 200
_MOST_DERIVATIVE_WORK = 20_000_000
_MOST_TIME_CONSTANTS = 600


def refusals(solver: str, *features: Feature) -> Callable[[Problem], list[Fault]]:
    def check(problem: Problem) -> list[Fault]:
        found = [fault for feature in features for fault in feature(problem)]
        return [Fault(fault.pointer, f"{solver} cannot honour {fault.detail}") for fault in found]

    return check


def is_linear_quadratic(problem: Problem) -> bool:
    """In the states, controls and parameters together. Bounds and constraints are not looked at."""
    e, symbols = problem.equations, problem.equations.symbols
    variables = ca.vertcat(symbols.x, symbols.u, symbols.parameters, symbols.other_x)
    costs = ca.vertcat(e.running_cost, e.terminal_cost, e.pair_cost)
    wraps = problem.layout.states.each("periodic").any()
    return not wraps and degree(e.dynamics, variables) <= 1 and degree(costs, variables) <= 2


def is_exact_for_riccati(problem: Problem) -> bool:
    controls, states = problem.layout.controls, problem.layout.states
    is_free = np.isinf([controls.low, controls.high]).all() and not (problem.has_constraints or problem.equations.stops)
    is_plain = not (states.each("reflect").any() or any(varying_noise(problem)))
    return bool(is_free and is_plain and is_linear_quadratic(problem))


def without_noise(problem: Problem) -> Problem:
    return replace(problem, equations=replace(problem.equations, noise=ca.SX.zeros(problem.layout.states.size)))


def noise(problem: Problem) -> Iterator[Fault]:
    if problem.is_noisy:
        yield Fault("/noise", "noise")


def varying_noise(problem: Problem) -> Iterator[Fault]:
    symbols = problem.equations.symbols
    if ca.depends_on(problem.equations.noise, ca.vertcat(symbols.x, symbols.u)):
        yield Fault("/noise", "noise that depends on a state or a control")


def steered_noise(problem: Problem) -> Iterator[Fault]:
    if ca.depends_on(problem.equations.noise, problem.equations.symbols.u):
        yield Fault("/noise", "noise that depends on a control")


def endless_noise(problem: Problem) -> Iterator[Fault]:
    if problem.is_noisy and math.isinf(problem.horizon) and not (problem.discount or problem.equations.stops):
        yield Fault("/horizon", "noise with no horizon, discount or stop: its cost would never end")


def infinite_horizon(problem: Problem) -> Iterator[Fault]:
    if math.isinf(problem.horizon):
        yield Fault("/horizon", "an infinite horizon")


def endless_clock(problem: Problem) -> Iterator[Fault]:
    e = problem.equations
    graphs = [e.dynamics, e.noise, e.running_cost, e.pair_cost, e.margins, e.pair_margins]
    graphs += [graph for stop in e.stops for graph in (stop.when, stop.cost)]
    if math.isinf(problem.horizon) and ca.depends_on(ca.vcat(graphs), e.symbols.t):
        yield Fault("/horizon", "an infinite horizon in a problem that depends on t")


def stops(problem: Problem) -> Iterator[Fault]:
    if problem.equations.stops:
        yield Fault("/stop", "stops")


def stops_without_region(problem: Problem) -> Iterator[Fault]:
    for k, stop in enumerate(problem.equations.stops):
        if problem.layout.agents > 1:
            yield Fault(pointer("stop", k), "a stop among several agents")
        elif stop.region is None or ca.depends_on(ca.vertcat(stop.when, stop.cost), problem.equations.symbols.u):
            yield Fault(pointer("stop", k), "a stop that is not made of inequalities, or that uses a control")


def periodic_states(problem: Problem) -> Iterator[Fault]:
    for k, state in enumerate(problem.layout.states.variables):
        if state.periodic:
            yield Fault(pointer("states", k, "periodic"), "a periodic state")


def reflecting_states(problem: Problem) -> Iterator[Fault]:
    for k, state in enumerate(problem.layout.states.variables):
        if state.reflect:
            yield Fault(pointer("states", k, "reflect"), "a reflecting state")


def finite_controls(problem: Problem) -> Iterator[Fault]:
    for k, control in enumerate(problem.layout.controls.variables):
        if control.values is not None:
            yield Fault(pointer("controls", k, "values"), "a finite set of controls")


def free_controls(problem: Problem) -> Iterator[Fault]:
    """A control that is unbounded and enters linearly has no best value."""
    equations, block = problem.equations, problem.layout.controls
    graphs, u = ca.vertcat(equations.dynamics, equations.running_cost, equations.noise**2), equations.symbols.u
    curved = ca.which_depends(graphs, u, 2, False)
    owners = [k for k, control in enumerate(block.variables) for _ in range(control.size)]
    for j in np.flatnonzero(np.isinf(block.high - block.low) & ~np.array(curved))[:8]:
        if degree(graphs, u[int(j)]) <= 1 or not ca.depends_on(ca.jacobian(graphs, u[int(j)]), u):
            yield Fault(
                pointer("controls", owners[j]), f"{block.names[j]}, which has neither a curved cost nor both bounds"
            )


def costless_controls(problem: Problem) -> Iterator[Fault]:
    equations, block = problem.equations, problem.layout.controls
    curved = ca.which_depends(equations.running_cost, equations.symbols.u, 2, False)
    if not all(curved):
        yield Fault("/running_cost", f"{block.names[curved.index(False)]}, which has no quadratic cost")


def controls_in_pair_cost(problem: Problem) -> Iterator[Fault]:
    if problem.has_pair_cost and ca.depends_on(problem.equations.pair_cost, problem.equations.symbols.u):
        yield Fault("/pair_cost", "a pair cost that uses a control")


def game(problem: Problem) -> Iterator[Fault]:
    if problem.is_game:
        yield Fault("/agents/play", "a game: it minimises one summed cost")


def many_states(problem: Problem) -> Iterator[Fault]:
    layout = problem.layout
    if layout.agents * max(layout.states.size + layout.parameters.size, layout.controls.size) > _MOST_DENSE_STATES:
        yield Fault("/states", f"more than {_MOST_DENSE_STATES} states and parameters, or controls, over all agents")


def heavy_derivatives(problem: Problem) -> Iterator[Fault]:
    equations, layout = problem.equations, problem.layout
    size = operations(equations.dynamics, equations.running_cost, equations.terminal_cost, equations.pair_cost)
    if size * (layout.states.size + layout.controls.size) > _MOST_DERIVATIVE_WORK:
        yield Fault("/dynamics", f"equations of {size:,} operations in this many variables")


def stiffness(problem: Problem) -> Iterator[Fault]:
    if math.isfinite(problem.horizon) and (count := problem.horizon * problem.pace.fastest) > _MOST_TIME_CONSTANTS:
        yield Fault(
            "/horizon",
            f"a horizon of {count:.3g} times the plant's fastest time constant; the limit is {_MOST_TIME_CONSTANTS}",
        )


# What every solver that learns a value function refuses.
BEYOND_VALUE_FUNCTIONS = (
    endless_clock,
    endless_noise,
    free_controls,
    controls_in_pair_cost,
    game,
    stiffness,
    heavy_derivatives,
)
