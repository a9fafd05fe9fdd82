from functools import partial

import numpy as np
import pytest
from scipy.optimize import linprog

from ustar.solvers.variational import methods
from ustar.solvers.variational.methods import solve
from ustar.solvers.variational.regions import Box, Simplices

ROTATION, SQUARE = np.array([[0.0, 1], [-1, 0]]), Box(-1.0, 1.0)


def newton(matrix):
    return lambda field, box, x: methods.newton(field, lambda _: matrix, box, x)


@pytest.mark.parametrize("method", [methods.extragradient, methods.runge_kutta, newton(ROTATION)])
def test_the_rotation_field_is_solved(method):
    found = solve(method(ROTATION.dot, SQUARE, np.array([0.5, 0.2])), SQUARE, 1e-8, 2000)
    assert found.converged
    assert found.x == pytest.approx([0, 0], abs=1e-7)


@pytest.mark.parametrize("step", [0.01, 0.1, 1])
def test_the_projection_method_spirals_away_from_it(step):
    found = solve(methods.projection(ROTATION.dot, SQUARE, np.array([0.5, 0.2]), step), SQUARE, 1e-8, 2000)
    assert (found.converged, found.iterations) == (False, 2000)
    assert np.linalg.norm(found.x) > np.hypot(0.5, 0.2)


# Two suppliers and two markets; flows are (11, 12, 21, 22). No cross effect equals its mirror image.
SUPPLY, DEMAND = np.kron(np.eye(2), np.ones((1, 2))), np.kron(np.ones((1, 2)), np.eye(2))
TRANSPORT = np.diag([1.0, 2, 3, 1]) + np.diag([0.5, 0, 0.25], 1)
MARKET = SUPPLY.T @ np.array([[5, 1], [2, 4]]) @ SUPPLY + DEMAND.T @ np.array([[2, 1.5], [0.5, 4]]) @ DEMAND + TRANSPORT
FLOWS = np.array([1.5, 1.5, 0, 2])
# The constant terms of the prices are such that these flows break even, and the idle route would lose 3.
LOSSES = np.array([0, 0, 3, 0])


@pytest.mark.parametrize(
    "method", [partial(methods.projection, step=0.03), methods.extragradient, methods.runge_kutta, newton(MARKET)]
)
def test_a_spatial_price_equilibrium(method):
    assert not np.allclose(MARKET, MARKET.T)
    found = solve(method(lambda x: MARKET @ (x - FLOWS) + LOSSES, Box(0.0), np.zeros(4)), Box(0.0), 1e-9, 5000)
    assert found.x == pytest.approx(FLOWS, abs=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_entropic_mirror_prox_finds_a_matrix_games_value_as_a_linear_programme_does(seed):
    payoff, region = np.random.default_rng(seed).normal(size=(3, 4)), Simplices((3, 4))
    field = np.block([[np.zeros((3, 3)), payoff], [-payoff.T, np.zeros((4, 4))]]).dot
    found = solve(methods.mirror_prox(field, region, np.repeat([1 / 3, 1 / 4], [3, 4])), region, 1e-5, 20_000)
    rows = np.column_stack([payoff.T, -np.ones(4)])
    best = linprog([0, 0, 0, 1], rows, np.zeros(4), [[1, 1, 1, 0]], [1], [(0, 1)] * 3 + [(None, None)])
    assert found.converged
    assert found.x[:3] @ payoff @ found.x[3:] == pytest.approx(best.fun, abs=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_newton_agrees_with_extragradient_in_far_fewer_steps(seed):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, 12, 12))
    matrix, offset = a @ a.T / 12 + b - b.T + 0.1 * np.eye(12), 5 * random.normal(size=12)

    def field(x):
        return matrix @ x + x**3 + offset

    quick = solve(methods.newton(field, lambda x: matrix + np.diag(3 * x**2), SQUARE, np.zeros(12)), SQUARE, 1e-9, 99)
    slow = solve(methods.extragradient(field, SQUARE, np.zeros(12)), SQUARE, 1e-9, 9999)
    assert quick.x == pytest.approx(slow.x, abs=1e-7)
    assert quick.iterations < slow.iterations / 4
    assert (field(quick.x) * (random.uniform(-1, 1, (50, 12)) - quick.x) > -1e-8).all()
