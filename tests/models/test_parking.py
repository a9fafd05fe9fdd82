import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from tests.helpers import BEAM, CART, DRONE, cases, example, open_loop_policy, problem
from ustar.models.policy.controller import INFEASIBLE
from ustar.models.policy.parking import plan_parking
from ustar.models.policy.policy import GuardedPlant


def quadcopter():
    controls = [{"name": name, "bounds": [-40, 40]} for name in ("tau_psi", "tau_theta", "tau_phi")]
    return problem(
        example("quadcopter").document,
        controls=[{"name": "thrust", "bounds": [0, 20]}, *controls],
        constraints=["hypot(x, y) >= 0.5", "z <= 3"],
        horizon=4,
    )


@pytest.mark.parametrize(
    ("build", "state", "places"),
    [
        (lambda: problem(BEAM), [-0.3, 0.8, -0.05, 0.3], 1),
        (lambda: problem(DRONE), [0, 1, -0.3, 3, -2, 1], 2),
        (lambda: problem(DRONE), [0, 1, 0, -9, 0, 0], 2),
        *((quadcopter, [0, 0, 0, yaw, 0.2, -0.1, 2, -1, 1, 0.5, 0, 0], 3) for yaw in (0, 2.5)),
    ],
)
def test_the_plant_comes_to_rest_where_the_path_says(build, state, places):
    built = build()
    parking, (t, x, u, *_) = plan_parking(built), built.equations.symbols
    closed = ca.Function("closed", [t, x], [ca.substitute(built.equations.dynamics, u, parking.control)])
    end = solve_ivp(lambda at, y: closed(at, y).full()[:, 0], (0, 12), state, rtol=1e-7, atol=1e-9).y[:, -1]
    assert np.abs(closed(0, end).full()).max() < 1e-3
    foretold = ca.Function("path", [t, x], [parking.states[-1]])(0, state).full()[:, 0]
    assert foretold[:places] == pytest.approx(end[:places], abs=0.08 * np.linalg.norm((end - state)[:places]))


@pytest.mark.parametrize(
    "built",
    [
        lambda: problem(CART, constraints=["q <= 1"]),
        lambda: problem(
            CART,
            states=["q", "v", "a"],
            dynamics={"q": "v", "v": "a", "a": "5*(f - a)"},
            constraints=["q <= 1"],
            start={"mean": 0, "std": 0.2},
        ),
        lambda: problem(DRONE, constraints=["abs(pitch) <= 1"]),
        lambda: problem(DRONE, controls=[{"name": "f", "size": 2, "bounds": [0, 4]}]),
        lambda: problem(BEAM, controls=[{"name": "torque", "values": [-1, 0, 1]}]),
    ],
)
def test_there_is_none_where_braking_will_do_or_no_control_holds_the_plant_still(built):
    assert plan_parking(built()) is None


def test_a_drone_with_room_to_stop_is_left_alone():
    x = [0, 1.5, 0, 0, 0, 0] + np.random.default_rng(0).uniform(-1, 1, (200, 6)) * [0.7, 0.5, 0.3, 1.5, 1.5, 1]
    answers = open_loop_policy(GuardedPlant(problem(DRONE)), [[4, 6]]).control(cases(0, x), 0.01)
    assert (answers.u == [4, 6]).all()
    assert INFEASIBLE not in answers.status
