import math

import numpy as np
import pytest
from scipy.linalg import solve_continuous_are, solve_discrete_are

from tests.helpers import CART, cases, example, last_policy, problem
from ustar.models.simulation import Conditions
from ustar.solvers.interface import SolverError


def answer(policy, t, x, parameters=()):
    answers = policy.control(cases(t, x, parameters), policy.hold)
    return answers.u[0], answers.value[0]


@pytest.mark.parametrize("t", [0, 0.37, 0.99, 1])
def test_the_finite_closed_form_with_noise(t):
    u, value = answer(last_policy(problem(noise={"x": 0.5}), "lqr"), t, [2])
    assert u[0] == pytest.approx(-2 / (1.25 - t), rel=1e-4)
    assert value == pytest.approx(4 / (1.25 - t) + 0.25 * math.log((1.25 - t) / 0.25), rel=1e-4)


def test_the_discounted_springs_against_scipy():
    a = np.block([[np.zeros((3, 3)), np.eye(3)], [np.array([[-2, 1, 0], [1, -2, 1], [0, 1, -2]]), -0.1 * np.eye(3)]])
    b, x = np.eye(6)[:, [3, 5]], np.arange(6.0) / 3
    p = solve_continuous_are(a - 0.25 * np.eye(6), b, np.eye(6), np.eye(2))
    u, value = answer(last_policy(example("springs"), "lqr"), 0, x)
    assert u == pytest.approx(-b.T @ p @ x, rel=1e-9)
    assert value == pytest.approx(x @ p @ x + 0.09 * np.trace(p[3:, 3:]) / 0.5, rel=1e-9)


def test_a_stated_hold_gives_the_sampled_regulator():
    h = 0.5
    p = solve_discrete_are([[1]], [[h]], [[h]], [[h**3 / 3 + 0.01 * h]], s=[[h**2 / 2]])[0, 0]
    built = problem(running_cost="x^2 + 0.01*u^2", horizon="infinite", hold=h)
    u, value = answer(last_policy(built, "lqr"), 0, [1])
    assert value == pytest.approx(p, rel=1e-9)
    assert u[0] == pytest.approx(-(h * p + h**2 / 2) / (h**3 / 3 + 0.01 * h + h * h * p), rel=1e-9)


@pytest.mark.parametrize(
    "changes", [{}, {"hold": 0.4}, {"discount": 0.7}, {"dynamics": {"q": "v", "v": "(1 - t/4)*f - 1"}}]
)
def test_the_value_is_what_a_run_costs(changes):
    goal = {"parameters": [{"name": "goal", "range": [-2, 2]}], "running_cost": "(q - goal)^2 + 0.1*f^2 + 0.1*f*v + 3"}
    policy = last_policy(problem(CART | goal, terminal_cost="5*v^2 + q", **changes), "lqr")
    begun = cases(0, [-1, 0.3], [1.5])
    cost = policy.simulate(begun, Conditions(changes.get("hold", 0.001), 0.001)).cost[0]
    assert policy.control(begun, policy.hold).value[0] == pytest.approx(cost, rel=1e-5)


def test_a_set_point_against_a_load_is_reached_with_no_offset():
    goal = [{"name": "goal", "range": [-2, 2]}]
    built = problem(
        CART,
        parameters=goal,
        dynamics={"q": "v", "v": "f - 2"},
        running_cost="(q - goal)^2 + (f - 2)^2",
        horizon="infinite",
    )
    policy, begun = last_policy(built, "lqr"), cases(0, [-1, 0], [1.5])
    runs = policy.simulate(begun, Conditions(0.001, 0.001, 30.0))
    assert runs.x[0, -1] == pytest.approx([1.5, 0], abs=1e-6)
    assert policy.control(begun, policy.hold).value[0] == pytest.approx(runs.cost[0], rel=1e-5)


def test_a_nonlinear_plant_is_held_at_the_equilibrium_that_its_cost_asks_for():
    built = problem(
        CART, dynamics={"q": "v", "v": "f - 3*sin(q)"}, running_cost="(q - 1)^2 + (f - 3*sin(1))^2", horizon="infinite"
    )
    runs = last_policy(built, "lqr").simulate(cases(0, [0.5, 0]), Conditions(0.01, 0.01, 80.0))
    assert runs.x[0, -1] == pytest.approx([1, 0], abs=1e-4)


def test_a_periodic_state_gets_the_same_control_a_turn_later():
    policy = last_policy(example("pendulum"), "lqr")
    assert answer(policy, 0, [0.05, 0])[0] == pytest.approx(answer(policy, 0, [0.05 - 4 * math.pi, 0])[0])
    assert -2 < answer(policy, 0, [0.05, 0])[0] < 0


@pytest.mark.parametrize(
    ("dynamics", "cause"),
    [({"q": "q", "v": "f"}, "cannot be stabilised"), ({"q": "2 + sin(v)", "v": "f"}, "no equilibrium")],
)
def test_failure_has_a_cause(dynamics, cause):
    with pytest.raises(SolverError, match=cause):
        last_policy(problem(CART, dynamics=dynamics, horizon="infinite"), "lqr")
