import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from tests.helpers import cases, example, problem
from ustar.models.plant import CompiledPlant
from ustar.models.simulation import Conditions, Schedule, simulate
from ustar.solvers import scenarios


def run(built, x, controls, t=0.0, hold=0.1, step=0.01, **conditions):
    schedule = Schedule(t, np.atleast_2d(np.array(controls, float)))
    begun = cases(t, x, built.default_parameters)
    return simulate(CompiledPlant(built), schedule, begun, Conditions(hold, step, **conditions))


def test_the_pendulum_against_scipy():
    torques, state = np.random.default_rng(0).uniform(-2, 2, 20), [3.0, 4.0, 0.0]

    def field(t, y, torque):
        cost = 4 * (1 - math.cos(y[0])) + 0.05 * y[1] ** 2 + 0.1 * torque**2
        return [y[1], (torque - 0.1 * y[1] + 9.81 * 0.5 * math.sin(y[0])) / 0.25, cost * math.exp(-0.2 * t)]

    for k, torque in enumerate(torques):
        state = solve_ivp(field, (k / 10, k / 10 + 0.1), state, args=(torque,), rtol=1e-11, atol=1e-11).y[:, -1]
    runs = run(example("pendulum"), [3, 4], torques[:, None], step=0.002, duration=2.0)
    assert runs.cost[0] == pytest.approx(state[2], rel=1e-8)
    assert runs.x[0, -1] == pytest.approx([(state[0] + math.pi) % (2 * math.pi) - math.pi, state[1]], abs=1e-7)


def test_the_integrator_has_order_four():
    growth = problem(dynamics={"x": "x*cos(t)"})
    errors = [abs(run(growth, [1], [0], hold=1.0, step=h).x[0, -1, 0] - math.exp(math.sin(1))) for h in (0.1, 0.05)]
    assert errors[0] / errors[1] == pytest.approx(16, rel=0.1)


def test_costs_are_discounted_to_the_first_time():
    runs = run(problem(discount=2), [1], [1], t=0.5)
    assert runs.running_cost[0] == pytest.approx((1 - math.exp(-1)) / 2)
    assert runs.end_cost[0] == pytest.approx(9 * math.exp(-1))


def test_a_pair_counts_once_as_the_mean_of_its_orders():
    built = problem(
        agents={"count": 3, "constants": {"k": [1, 2, 4]}}, pair_cost="k*other.x", constraints=["x - other.x <= 1"]
    )
    runs = run(built, [1, 2, 3], [0, 0, 0])
    assert runs.pair_cost[0] == pytest.approx((1 * 5 + 2 * 4 + 4 * 3) / 2)
    assert (runs.end_cost[0], runs.breach[0]) == (4 * 14, 1)


def test_the_first_stop_of_any_agent_ends_the_run_at_its_own_cost():
    stops = [{"when": "x < -5"}, {"when": "not x < 1.495", "cost": "10*x"}, {"when": "x >= 1.495", "cost": 99}]
    runs = run(problem(agents={"count": 2}, stop=stops), [0, 1], [0, 1])
    assert (runs.stop[0], runs.t[0, runs.samples[0] - 1]) == (1, pytest.approx(0.5))
    assert runs.cost[0] == pytest.approx(0.5 + 15)


def test_a_stop_between_two_agents():
    runs = run(problem(agents={"count": 2}, stop=[{"when": "abs(x - other.x) < 0.505"}]), [0, 1], [1, 0])
    assert runs.cost[0] == pytest.approx(0.5)


def test_a_range_is_a_wall_only_if_it_reflects():
    ends = [
        run(problem(states=[{"name": "x", "range": [0, 2], "reflect": wall}]), [1], [3]).x[0, -1, 0]
        for wall in (True, False)
    ]
    assert ends == pytest.approx([2, 4])


def test_noise_is_ito_and_seeded():
    built = problem(dynamics={"x": "0.1*x"}, noise={"x": "u*x"}, terminal_cost="log(x)", running_cost=0)
    first, again, other = (run(built, np.ones((4000, 1)), [0.5], seed=seed).cost for seed in (1, 1, 2))
    assert first.mean() == pytest.approx(0.1 - 0.5**2 / 2, abs=0.025)
    assert first.std() == pytest.approx(0.5, rel=0.05)
    assert (first == again).all()
    assert (first != other).all()
    assert run(built, [1], [0.5], noise=False).cost[0] == pytest.approx(0.1)


def test_shocks_and_delay_fall_between_samples():
    runs = run(problem(running_cost="x"), [0], [[1], [0]], hold=0.5, delay=0.2, shocks=np.array([[0.75, 2.0]]))
    assert runs.x[0, :, 0] == pytest.approx([0, 0.3, 2.5])
    assert runs.running_cost[0] == pytest.approx(0.125 + 0.5 * 0.3 + 2 * 0.25)


def test_a_last_hold_is_cut_at_the_horizon():
    assert run(problem(), [0], [1], hold=0.4).t[0] == pytest.approx([0, 0.4, 0.8, 1])


def test_divergence_is_reported():
    runs = run(problem(dynamics={"x": "x^3 + u"}), [[5], [0]], [0])
    assert runs.diverged.tolist() == [True, False]
    assert runs.cost.tolist() == [math.inf, 0]


def test_draws_that_break_a_constraint_are_left_out():
    plant = CompiledPlant(problem(constraints=["0.9 <= x <= 3"]))
    x = scenarios.starts(plant, np.random.default_rng(0), 500).x
    assert len(np.unique(x)) == 500
    assert 0.9 <= x.min() < 0.92


def test_no_run_begins_where_the_plant_is_undefined():
    def allowed(**changes):
        return CompiledPlant(problem(**changes)).allowed(*cases(0, [[-1], [0], [1]])).tolist()

    assert allowed(dynamics={"x": "u - sqrt(x)"}) == [False, True, True]
    assert allowed(dynamics={"x": "log(u)"}, controls=[{"name": "u", "bounds": [0, 1]}]) == [True] * 3
