import numpy as np
import pytest
import torch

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
from ustar.solvers.neural_hjb.options import NeuralOptions
from ustar.solvers.neural_hjb.training import Training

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
# Five unicycles, which is enough to share weights.
FLEET = {
    "name": "fleet",
    "agents": {"count": 5, "constants": {"goal": [2, 1, 0, -1, -2]}},
    "parameters": [{"name": "p", "range": [1, 2]}],
    "states": ["x", "y", {"name": "a", "range": ["-pi", "pi"], "periodic": True}],
    "controls": ["v", "w"],
    "dynamics": {"x": "v*cos(a)", "y": "v*sin(a)", "a": "w"},
    "running_cost": "v^2 + w^2",
    "pair_cost": "exp(-(x - other.x)^2 - (y - other.y)^2)",
    "terminal_cost": "3*((x - p)^2 + (y - goal)^2)",
    "horizon": 2,
    "start": {"mean": [[0, k, 0] for k in range(-2, 3)], "std": 0.3},
}
EVERY_FUNCTION = (
    "sin(q)*cos(v) + tan(q/9) + asin(tanh(q)/2) + acos(tanh(v)/2) + atan(q) + atan2(q, v) + sinh(q)/cosh(v) + exp(q)"
    " + log(1 + f^2) + sqrt(2 + q^2)^1.5 + 2^v + abs(q)*sign(v) + min(q, v) + max(q, f) + 1/(3 + v^2) - q"
    " + where(q > 0 and v <= 0 or not f == 1, sqrt(abs(q)), 2*v) + where(q > 9, sqrt(q - 9), q != v)"
)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]
# Two plants that must tilt before they can brake.
BEAM = {
    "name": "beam",
    "states": ["r", "v", "angle", "rate"],
    "controls": [{"name": "torque", "bounds": [-1.5, 1.5]}],
    "dynamics": {
        "r": "v",
        "v": "5/7*(r*rate^2 - 9.8*sin(angle))",
        "angle": "rate",
        "rate": "(torque - 0.2*r*v*rate - r*cos(angle))/(0.05 + 0.1*r^2)",
    },
    "running_cost": "20*(r - 0.3)^2 + torque^2",
    "constraints": ["-0.5 <= r <= 0.5"],
    "horizon": 2,
    "start": {"mean": 0, "std": [0.1, 0.05, 0.02, 0.05]},
}
DRONE = {
    "name": "drone",
    "states": ["x", "z", "pitch", "vx", "vz", "rate"],
    "controls": [{"name": "f", "size": 2, "bounds": [0, 10]}],
    "dynamics": {
        "x": "vx",
        "z": "vz",
        "pitch": "rate",
        "vx": "-sum(f)*sin(pitch)",
        "vz": "sum(f)*cos(pitch) - 9.8",
        "rate": "15*(f[1] - f[0])",
    },
    "running_cost": "x^2 + z^2 + sum(f^2)",
    "constraints": ["-2 <= x <= 2", "z >= 0"],
    "horizon": 2,
    "start": {"mean": [0, 1.5, 0, 0, 0, 0], "std": [0.3, 0.3, 0.1, 0.3, 0.3, 0.3]},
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


def set_up(problem, device="cpu", **options):
    """A neural training whose networks are not zero."""
    training = Training(GuardedPlant(problem), NeuralOptions.read({"batch": 8} | options), Resources(device))
    for name, weights in training.method.value.named_parameters():
        if name.endswith("output") and "preset" not in options:
            weights.data.normal_(std=0.1)
    return training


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
