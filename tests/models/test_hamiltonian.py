import itertools

import numpy as np
import pytest

from tests.helpers import CART, cases, problem
from ustar.models.compiled.native import Native
from ustar.models.policy.hamiltonian import Hamiltonian
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.solvers.neural_hjb.search import search

BOX, FREE = [{"name": "u", "size": 2, "bounds": [-2, 3]}], [{"name": "u", "size": 2}]
SETS = [{"name": "u", "size": 2, "values": [-2, 0.5, 3]}]
MIXED = [{"name": "gear", "values": [-2, 0.5, 3]}, {"name": "pedal", "bounds": [-2, 3]}]


def minimiser(plant, x, costate):
    """What a neural policy gives whose value is this costate times the state."""
    matrix = np.zeros((3, 3))
    matrix[2, :2] = matrix[:2, 2] = costate
    shapes = {"centres": (2, 2), "bends": (2, 2), "defaults": 0, "traits": (1, 0), "scaling": (2, 4), "pairing": (2, 2)}
    shapes |= {
        "neighbours": 1,
        "hessians": (2, 1, 4),
        "controls": (2, 1, 2),
        "floor": 2,
        "strides": 2,
        "looks_ahead": 1,
    }
    tensors = {name: np.zeros(shape) for name, shape in shapes.items()}
    tensors |= {"times": np.array([0, 3]), "matrices": np.tile(matrix, (2, 1, 1, 1))}
    return Policy(plant, "neural", tensors, 0.01, 3).control(cases(0, x), 0.01).u[0]


@pytest.mark.parametrize(
    ("controls", "push", "cost", "closed_form"),
    [
        (BOX, "u[0] + q*u[1]", "(1 + q^2)*u[0]^2 + 3*(u[1] - 1)^2", True),
        (FREE, "u[0] - u[1]", "u @ [[2, 1], [1, 1]] @ u", True),
        (BOX, "u[0] - u[1]", "u @ [[2, 1], [1, 1]] @ u", False),
        (FREE, "sum(u)", "sum(u^4)", False),
        (BOX, "u[0] + 2*u[1]", "sum(abs(u)) + 0.1*sum(u^2)", False),
        (BOX, "sin(2*u[0]) + cos(u[1])", "0.01*sum(u^2)", False),
        (SETS, "u[0]*u[1] + u[0]", "0.1*(u[0] + u[1])^2", False),
        (MIXED, "gear*pedal", "pedal^2 + 0.2*gear", False),
    ],
)
def test_no_control_on_a_fine_grid_does_better(controls, push, cost, closed_form):
    built = problem(CART, controls=controls, dynamics={"q": "v", "v": push}, running_cost=cost)
    hamiltonian, plant = Hamiltonian(built, built.equations), GuardedPlant(built)
    assert hamiltonian.has_closed_form == closed_form
    objective = Native.of(hamiltonian.arguments, [hamiltonian.objective])
    in_training = Native.of(hamiltonian.arguments, [search(hamiltonian)], is_derivative=True)
    block = built.layout.controls
    axes = [np.linspace(-2, 3, 201) if v.values is None else v.values for v in block.variables for _ in range(v.size)]
    grid = np.array(list(itertools.product(*axes)))
    for state, costate in np.random.default_rng(0).normal(size=(12, 2, 2)) * 1.5:
        fixed = [], [], costate, [0, 0], [0, 0]
        both = np.vstack([minimiser(plant, state, costate), in_training(0, state, [0, 0], *fixed)[0]])
        assert ((block.low <= both) & (both <= block.high)).all()
        assert all(np.isin(both[:, j], axes[j]).all() for j in np.flatnonzero(hamiltonian.is_finite))
        (values,) = objective(0, state, np.vstack([both, grid]), *fixed)
        assert values[0] <= values[2:].min() + 1e-7
        assert values[1] <= values[2:].min() + 1e-2
