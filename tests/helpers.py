import numpy as np
import pytest

from ustar.models.compiled.native import Native
from ustar.models.errors import InputError
from ustar.models.examples import examples
from ustar.models.policy import artifact
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.problem import build_problem, read_problem
from ustar.models.simulation import Cases
from ustar.solvers import driver
from ustar.solvers.catalogue import choose
from ustar.solvers.interface import Resources

# dx = u with cost ∫u² + 4x(1)². Its value is x² / (1.25 - t).
SLIDER = {
    "name": "slider",
    "states": ["x"],
    "controls": ["u"],
    "dynamics": {"x": "u"},
    "running_cost": "u^2",
    "terminal_cost": "4*x^2",
    "horizon": 1,
    "start": {"mean": 1, "std": 0.5},
}
CART = {
    "name": "cart",
    "states": ["q", "v"],
    "controls": ["f"],
    "dynamics": {"q": "v", "v": "f"},
    "running_cost": "q^2 + 0.1*f^2",
    "horizon": 3,
    "start": {"low": [-1.5, -0.5], "high": [-0.5, 0.5]},
}


def problem(base=SLIDER, **changes):
    return build_problem(base | changes)


def example(name):
    return read_problem(examples()[name])


def faults(action):
    with pytest.raises(InputError) as caught:
        action()
    return caught.value.faults


def cases(t, x, parameters=()):
    x = np.atleast_2d(np.array(x, float))
    return Cases(np.full(len(x), t, float), x, np.tile(np.array(parameters, float), (len(x), 1)))


def rates(problem, t, x, u):
    """One agent's dynamics and running cost."""
    equations = problem.equations
    function = Native.of(equations.symbols.own, [equations.dynamics, equations.running_cost])
    drift, cost = function(t, x, u, problem.default_parameters, problem.layout.constant_rows[0])
    return drift[0], cost[0, 0]


def last_policy(problem, solver, device="cpu", **options):
    """What a solver ends with, with no verdict."""
    solver, options, _ = choose(problem, solver, options)
    steps = solver.solve(GuardedPlant(problem), options, Resources(device))
    return [step.candidate for step in steps if step.candidate][-1]


def solved(problem, solver, **options):
    """The stored policy and its manifest."""
    solver, options, _ = choose(problem, solver, options)
    return artifact.load(driver.solve(problem, solver, options, Resources("cpu")))


def open_loop_policy(plant, controls, hold=None, span=None):
    """Holds each row of `controls` for an equal share of the span, under the projection."""
    problem = plant.problem
    span, knots, size = span or problem.horizon, len(controls) + 1, len(problem.x_names)
    d = size + len(problem.default_parameters) + 1
    tensors = {
        "times": np.linspace(0, span, knots),
        "centres": np.zeros((knots, size)),
        "bends": np.zeros((knots, size)),
        "matrices": np.zeros((knots, 1, d, d)),
        "gains": np.zeros((knots, len(problem.u_names), d)),
        "controls": np.array([*controls, controls[-1]], float),
        "defaults": problem.default_parameters,
    }
    return Policy(plant, "plan", tensors, hold or problem.hold, span)
