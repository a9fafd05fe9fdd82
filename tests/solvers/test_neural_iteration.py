"""Problems with no horizon, with stops or with finite sets of controls."""

import numpy as np
import pytest

from tests.helpers import CART, DEVICES, SLIDER, cases, example, last_policy, problem
from ustar.models.simulation import Conditions
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.tracking import origin_of

QUICK = {"steps": 500, "batch": 128, "width": 32}


def run(policy, x, parameters=(), span=None):
    return policy.simulate(cases(0, x, parameters), Conditions(policy.hold, policy.problem.step, span or policy.span))


@pytest.mark.parametrize("device", DEVICES)
def test_a_non_linear_regulator_against_its_closed_form(device):
    # For dx = x³ + u and the cost x² + u², the HJB equation gives u = -x³ - x√(1 + x⁴).
    built = problem(
        SLIDER, dynamics={"x": "x^3 + u"}, running_cost="x^2 + u^2", horizon="infinite", start={"low": -1, "high": 1}
    )
    policy, x = last_policy(built, "neural-hjb", device, **QUICK | {"steps": 1200}), np.linspace(-0.9, 0.9, 7)[:, None]
    assert policy.control(cases(0, x), policy.hold).u == pytest.approx(
        -(x**3) - x * np.sqrt(1 + x**4), rel=0.06, abs=1e-9
    )


def test_a_regulator_settles_exactly_at_each_set_point():
    built = problem(
        CART,
        parameters=[{"name": "goal", "range": [-1, 1]}],
        dynamics={"q": "v", "v": "f - 2*sin(q)"},
        running_cost="(q - goal)^2 + 0.1*(f - 2*sin(goal))^2",
        horizon="infinite",
        discount=0.1,
    )
    policy = last_policy(built, "neural-hjb", **QUICK)
    for goal in (-0.9, 0.0, 0.6):
        runs = run(policy, [-1, 0], [goal], 40)
        assert runs.x[0, -1] == pytest.approx([goal, 0], abs=1e-7)


def test_a_linear_regulator_with_bounds_has_no_offset_either():
    built = problem(
        CART, controls=[{"name": "f", "bounds": [-1, 1]}], running_cost="(q - 2)^2 + f^2", horizon="infinite"
    )
    policy = last_policy(built, "neural-hjb", **QUICK | {"steps": 200})
    assert policy.span < 100
    assert run(policy, [-1, 0], span=60).x[0, -1] == pytest.approx([2, 0], abs=1e-7)


def test_a_pendulum_swings_up_whichever_way_its_angle_is_written():
    policy = last_policy(example("pendulum"), "neural-hjb", steps=900, batch=256, width=48)
    runs = run(policy, [[3, 0], [3 + 2 * np.pi, 0], [-2, 1]], span=12)
    assert np.abs(runs.x[:, -1]).max() < 1e-3
    assert runs.cost[0] == pytest.approx(runs.cost[1])


def test_a_thermostat_keeps_to_its_values_and_its_constraint():
    built = problem(
        SLIDER,
        controls=[{"name": "u", "values": [0, 1, 3]}],
        dynamics={"x": "u - x"},
        running_cost="u",
        constraints=["x >= 1.5"],
        horizon="infinite",
        discount=1,
        start={"low": 1.6, "high": 2.5},
    )
    runs = run(last_policy(built, "neural-hjb", **QUICK), [2])
    assert set(runs.u.ravel()) <= {0, 1, 3}
    assert runs.breach[0] == 0
    # It is best to cool to the limit, which takes log(4/3), and then to give 1.5 on average.
    assert runs.cost[0] == pytest.approx(1.5 * 3 / 4, rel=0.08)


def test_a_stop_between_two_agents():
    built = problem(
        SLIDER,
        agents={"count": 2},
        running_cost="1 + u^2",
        horizon="infinite",
        stop=[{"when": "abs(x - other.x) <= 0.5"}],
        start={"low": [-1.5, 0.5], "high": [-0.5, 1.5]},
    )
    # Each goes at speed 1, and pays 2 for each unit of the way.
    assert run(last_policy(built, "neural-hjb", **QUICK), [-1, 1]).cost[0] == pytest.approx(3, rel=0.05)


def test_a_swing_is_found_in_both_directions():
    """From just either side of hanging, the best ways up are mirror images."""
    built = problem(
        example("pendulum").document,
        horizon=2,
        controls=[{"name": "torque", "bounds": [-4, 4]}],
        start={"mean": ["pi", 0], "std": [0.6, 1]},
    )
    policy = last_policy(built, "neural-hjb", steps=200, batch=32, width=32, layers=2)
    begun, planner = cases(0, [[2.6, 0], [-2.6, 0]]), Planner.of(built, 2, 100)
    optimum = planner.best(origin_of(begun, 0), 12, np.random.default_rng(0)).cost
    assert policy.simulate(begun, Conditions(policy.hold, built.step)).cost == pytest.approx([optimum] * 2, rel=0.15)
