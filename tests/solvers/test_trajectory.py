import math

import casadi as ca
import numpy as np
import pytest

from tests.helpers import CART, cases, example, last_policy, problem
from ustar.models.simulation import Conditions
from ustar.solvers import scenarios
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.plans import Origin


def best(built, x=None, span=None, guesses=12):
    x = built.start.centre if x is None else np.array(x, float)
    planner = Planner.of(built, span or built.horizon, 100)
    return planner.best(Origin(0.0, x, built.default_parameters), guesses, np.random.default_rng(0))


def test_bounds_and_a_state_constraint_against_ipopt():
    built = problem(
        CART,
        controls=[{"name": "f", "bounds": [-1, 1]}],
        dynamics={"q": "v", "v": "f - 0.5*sin(q)"},
        constraints=["v <= 0.5"],
        terminal_cost="5*(q - 0.3)^2",
        discount=0.2,
    )
    opti, steps = ca.Opti(), 100
    x, u, h = opti.variable(2, steps + 1), opti.variable(steps), 3 / steps
    cost = 5 * (x[0, -1] - 0.3) ** 2 * math.exp(-0.6)
    for k in range(steps):
        middle = (x[:, k] + x[:, k + 1]) / 2
        opti.subject_to(x[:, k + 1] == x[:, k] + h * ca.vertcat(middle[1], u[k] - 0.5 * ca.sin(middle[0])))
        cost += h * (middle[0] ** 2 + 0.1 * u[k] ** 2) * math.exp(-0.2 * (k + 0.5) * h)
    opti.subject_to([x[:, 0] == [-1, 0], x[1, :] <= 0.5, opti.bounded(-1, u, 1)])
    opti.minimize(cost)
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
    solution, plan = opti.solve(), best(built)
    assert plan.cost == pytest.approx(solution.value(cost), rel=1e-3)
    assert plan.x == pytest.approx(solution.value(x).T, abs=0.01)
    assert plan.u.max() == 1


@pytest.mark.parametrize(("name", "optimum"), [("quadcopter", 2175.4), ("corridor", 61.15), ("swap2", 402.7)])
def test_the_policy_reaches_the_best_known_cost_from_the_nominal_start(name, optimum):
    policy = last_policy(example(name), "ilqr")
    begun = scenarios.nominal(policy.problem)
    runs = policy.simulate(begun, Conditions(policy.hold, policy.hold / 4))
    assert runs.cost[0] == pytest.approx(optimum, rel=1e-3)
    assert policy.control(begun, policy.hold).value[0] == pytest.approx(optimum, rel=1e-3)
    assert runs.breach[0] == 0


def test_several_starts_leave_a_bad_valley():
    built = problem(running_cost="0.01*u^2", terminal_cost="-exp(-20*(x - 1)^2) - 3*exp(-20*(x - 2)^2)")
    assert best(built, guesses=1).x[-1, 0] == pytest.approx(1, abs=0.01)
    assert best(built, guesses=24).x[-1, 0] == pytest.approx(2, abs=0.01)


def test_minimum_time_to_a_stop():
    # Full thrust, then full braking until the corner (0.1, -0.1) of the target.
    plan = best(example("minimum_time"), [1.1, 0], span=8)
    assert plan.duration == pytest.approx(2 * math.sqrt(1.005) - 0.1, rel=0.005)
    assert plan.cost == pytest.approx(plan.duration)


@pytest.mark.parametrize(("price", "stops"), [(0.1, True), (50, False)])
def test_a_stop_is_taken_only_if_it_is_cheaper(price, stops):
    plan = best(problem(running_cost="u^2 + 9", terminal_cost=0, stop=[{"when": "x >= 2", "cost": price}]))
    assert plan.model.free_duration == stops
    assert plan.cost == pytest.approx(6.1 if stops else 9, rel=0.005)


def test_a_plan_goes_round_a_thin_wall_and_not_through_it():
    built = problem(
        states=["x", "y"],
        controls=["u", "w"],
        dynamics={"x": "u", "y": "w"},
        running_cost="u^2 + w^2",
        terminal_cost="1000*((x - 1)^2 + y^2)",
        constraints=["max(abs(x) - 0.1, abs(y) - 1) >= 0"],
        start={"mean": [-1, 0], "std": 0.5},
    )
    plan, shortest = best(built, guesses=24), 0.2 + 2 * math.hypot(0.9, 1)
    assert np.abs(plan.x[:, 1]).max() > 0.99
    assert 0.97 * shortest**2 < plan.cost < 1.2 * shortest**2


def test_the_gains_and_value_cover_nearby_states_and_parameters():
    built = problem(parameters=[{"name": "goal", "range": [-1, 1]}], terminal_cost="4*(x - goal)^2")
    answers = last_policy(built, "ilqr").control(cases(0.5, [3], [1]), 0.005)
    assert answers.u[0, 0] == pytest.approx(-2 / 0.75, rel=1e-6)
    assert answers.value[0] == pytest.approx(4 / 0.75, rel=1e-6)


def test_the_pendulum_swings_up_with_no_horizon():
    policy = last_policy(example("pendulum"), "ilqr")
    runs = policy.simulate(cases(0, [math.pi - 0.1, 0]), Conditions(policy.hold, policy.hold, 10.0))
    assert runs.x[0, -1] == pytest.approx([0, 0], abs=0.01)


def test_direct_finds_the_optimum_of_forward_euler():
    steps, h = 10, 0.1
    policy = last_policy(problem(dynamics={"x": "x + u"}), "direct", steps=steps)
    effect = h * (1 + h) ** np.arange(steps)[::-1]
    controls = np.linalg.solve(h * np.eye(steps) + 4 * np.outer(effect, effect), -4 * effect * (1 + h) ** steps)
    assert policy.tensors["controls"][:-1, 0] == pytest.approx(controls, rel=1e-6)
    assert policy.control(cases(0, [1]), policy.hold).u[0, 0] == pytest.approx(controls[0])


def test_an_obstacle_that_moves_is_passed_as_one_that_stands_from_a_start_that_costs_nothing():
    def passing(speed):
        return problem(
            states=["x", "y"],
            controls=["u"],
            dynamics={"x": 4 + speed, "y": "u"},
            running_cost="y^2 + u^2",
            terminal_cost=0,
            constraints=[f"hypot(x - 2 - {speed}*t, y) >= 1"],
            start={"mean": 0, "std": 0.1},
        )

    standing, moving = best(passing(0)), best(passing(100))
    assert standing.is_feasible
    assert moving.is_feasible
    assert moving.cost == pytest.approx(standing.cost, rel=0.01)
    assert np.abs(moving.x[:, 1]).max() >= 0.999
