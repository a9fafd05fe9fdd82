import itertools

import numpy as np
import pytest

from tests.helpers import CART, problem
from ustar.models.compiled.native import Code, Native
from ustar.models.policy.hamiltonian import Hamiltonian, Point, minimise_rows

BOX, FREE = [{"name": "u", "size": 2, "bounds": [-2, 3]}], [{"name": "u", "size": 2}]


@pytest.mark.parametrize(
    ("controls", "push", "cost", "closed_form"),
    [
        (BOX, "u[0] + q*u[1]", "(1 + q^2)*u[0]^2 + 3*(u[1] - 1)^2", True),
        (FREE, "u[0] - u[1]", "u @ [[2, 1], [1, 1]] @ u", True),
        (BOX, "u[0] - u[1]", "u @ [[2, 1], [1, 1]] @ u", False),
        (FREE, "sum(u)", "sum(u^4)", False),
        (BOX, "u[0] + 2*u[1]", "sum(abs(u)) + 0.1*sum(u^2)", False),
        (BOX, "sin(2*u[0]) + cos(u[1])", "0.01*sum(u^2)", False),
    ],
)
def test_no_control_on_a_fine_grid_does_better(controls, push, cost, closed_form):
    built, code = problem(CART, controls=controls, dynamics={"q": "v", "v": push}, running_cost=cost), Code()
    hamiltonian = Hamiltonian(built, built.equations)
    assert hamiltonian.has_closed_form == closed_form
    x, costates = np.random.default_rng(0).normal(size=(2, 12, 2)) * 1.5
    none, zeros = np.empty((12, 0)), np.zeros((12, 2))
    u = minimise_rows(hamiltonian.compile(code), Point(0.0, x, none, none, costates, zeros, zeros))
    objective = Native.of(hamiltonian.arguments, [hamiltonian.objective])
    grid = np.array(list(itertools.product(np.linspace(-2, 3, 201), repeat=2)))
    assert ((built.layout.controls.low <= u) & (u <= built.layout.controls.high)).all()
    for state, costate, ours in zip(x, costates, u, strict=True):
        (values,) = objective(0, state, np.vstack([ours, grid]), [], [], costate, [0, 0], [0, 0])
        assert values[0] <= values[1:].min() + 1e-7
