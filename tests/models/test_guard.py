import numpy as np
import pytest

from tests.helpers import BEAM, CART, DRONE, SLIDER, cases, example, open_loop_policy, problem
from ustar.models.policy.controller import INFEASIBLE
from ustar.models.policy.policy import GuardedPlant
from ustar.models.scales import control_scale
from ustar.models.simulation import Conditions
from ustar.solvers import scenarios

FORCE = [{"name": "f", "bounds": [-2, 2]}]
WALL = CART | {"controls": FORCE, "constraints": ["q <= 1"]}
CRANE = WALL | {
    "states": ["q", "v", "angle", "rate"],
    "let": {"a": "(3*f + 25*angle)/(1 + angle^2)"},
    "dynamics": {"q": "v", "v": "a", "angle": "rate", "rate": "-(a*cos(angle) + 10*sin(angle))/3"},
    "horizon": 8,
    "start": {"mean": [-3, 0, 0, 0], "std": [0.5, 0.2, 0.05, 0.1]},
}
SPRING = WALL | {"dynamics": {"q": "v", "v": "2*f - 4*q - 0.1*v"}, "horizon": 6, "start": {"mean": 0, "std": 0.15}}
# Two links that hang, with motors strong enough to whirl them round.
ARM = CART | {
    "states": ["a", "b", "v", "w"],
    "controls": [{"name": "f", "size": 2, "bounds": [-30, 30]}],
    "let": {
        "pull": "f[0] + sin(b)*w*(2*v + w) - 25*sin(a) - 10*sin(a + b)",
        "turn": "f[1] - sin(b)*v^2 - 10*sin(a + b)",
    },
    "dynamics": {
        "a": "v",
        "b": "w",
        "v": "(pull - (1 + cos(b))*turn)/(2.3 - cos(b)^2)",
        "w": "((3.3 + 2*cos(b))*turn - (1 + cos(b))*pull)/(2.3 - cos(b)^2)",
    },
    "running_cost": "a^2 + sum(f^2)",
    "start": {"mean": 0, "std": 0.2},
}
PLANTS = {
    "discs and a pair": lambda: example("swap2"),
    "a crowd": lambda: example("swap12"),
    "a swarm among blocks": lambda: example("swarm50"),
    "a finite set": lambda: problem(WALL, controls=[{"name": "f", "values": [-2, 0, 2]}]),
    "corners": lambda: problem(example("rooms").document, horizon=5, stop=[]),
    "a wall under force": lambda: problem(WALL),
    "an unbounded force": lambda: problem(WALL, controls=["f"]),
    "drag and a speed limit": lambda: problem(
        WALL, dynamics={"q": "v", "v": "f - v*abs(v)"}, constraints=["q <= 1", "abs(v) <= 1"]
    ),
    "a moving wall": lambda: problem(WALL, constraints=["q <= 1 - 0.5*t"]),
    "noise": lambda: problem(WALL, noise={"v": 0.2}),
    "jerk": lambda: problem(
        WALL,
        states=["q", "v", "a"],
        controls=[{"name": "f", "bounds": [-20, 20]}],
        dynamics={"q": "v", "v": "a", "a": "f"},
        start={"mean": [-1, 0, 0], "std": 0.2},
    ),
    "a disc that moves, under force": lambda: problem(
        states=[{"name": "p", "size": 2}, {"name": "v", "size": 2}],
        controls=[{"name": "u", "size": 2, "bounds": [-2, 2]}],
        dynamics={"p": "v", "v": "u"},
        running_cost="sum(u^2)",
        terminal_cost=0,
        constraints=["hypot(p[0] - 3 - t, p[1]) >= 1.5"],
        horizon=4,
        start={"mean": [0, 0, 2, 0], "std": [0.2, 0.7, 0.2, 0.2]},
    ),
    "a spring": lambda: problem(SPRING),
    "a hanging load": lambda: problem(CRANE),
    "a ball on a beam": lambda: problem(BEAM),
    "a drone between walls": lambda: problem(DRONE),
    "a heater that warms either way": lambda: problem(
        controls=[{"name": "u", "bounds": [0, 3]}],
        states=["x", "core"],
        dynamics={"x": "0.2*u^2 + core - x", "core": "u^2 - core"},
        constraints=["x <= 2"],
        horizon=6,
        start={"mean": 0, "std": 0.1},
    ),
    "a spring behind a lag": lambda: problem(
        SPRING, states=["q", "v", "a"], dynamics={"q": "v", "v": "2*a - 4*sin(q)", "a": "5*(f - a)"}
    ),
    "a car that cannot stop": lambda: problem(
        states=["x", "y", "h"],
        controls=[{"name": "s", "bounds": [0.3, 2]}, {"name": "u", "bounds": [-3, 3]}],
        dynamics={"x": "s*cos(h)", "y": "s*sin(h)", "h": "u"},
        constraints=["hypot(x - 2, y) >= 0.7"],
        horizon=4,
        start={"mean": 0, "std": 0.3},
    ),
}


@pytest.mark.parametrize("name", PLANTS)
def test_no_control_however_wild_breaks_a_constraint(name):
    built, random = PLANTS[name](), np.random.default_rng(0)
    plant, size = GuardedPlant(built), len(built.u_names)
    scale = np.tile(control_scale(built), built.layout.agents)
    unguarded = 0
    for violence, holds in [(3, 1), (300, 1), (3, 8)] * 8:
        policy = open_loop_policy(
            plant, violence * scale * (random.normal(size=(5, size)) + random.normal(size=size)), built.hold * holds
        )
        begun, conditions = scenarios.starts(plant, random, 8), Conditions(policy.hold, built.step / 4)
        begun = begun.take(policy.control(begun, policy.hold).status != INFEASIBLE)
        assert policy.simulate(begun, conditions).breach.max() == 0
        policy.controller = policy.controller._replace(guard=policy.controller.guard._replace(advance=0))
        unguarded += policy.simulate(begun, conditions).breach.any()
    assert unguarded


def test_a_safe_control_is_left_alone_and_an_unsafe_one_changes_least():
    plant = GuardedPlant(
        problem(
            states=["x", "y"],
            controls=["u", "w"],
            dynamics={"x": "u", "y": "w"},
            running_cost="u^2 + w^2",
            constraints=["x <= 1"],
        )
    )
    answers = open_loop_policy(plant, [[10, 3]]).control(cases(0, [[0, 0], [0.9, 0]]), 0.01)
    assert answers.u[0].tolist() == [10, 3]
    assert answers.u[1] == pytest.approx([5, 3], rel=0.01)


def test_braking_begins_no_earlier_than_it_must_by_much():
    runs = open_loop_policy(GuardedPlant(problem(WALL)), [[2]]).simulate(cases(0, [-1, 0]), Conditions(0.01, 0.01))
    q = runs.x[0, :, 0]
    assert -0.25 < q[np.argmax(runs.u[0, :, 0] < 2)] <= 0  # the last moment is at 0
    assert 0.99 < q[-1] <= 1


@pytest.mark.parametrize(
    ("base", "state"), [(SLIDER | {"constraints": ["x <= 1"]}, [1.5]), (WALL, [1.5, 0.5]), (WALL, [0.9, 2])]
)
def test_a_lost_state_is_infeasible_and_led_back_out(base, state):
    policy = open_loop_policy(GuardedPlant(problem(base)), [[2]])
    answers = policy.control(cases(0, state), policy.hold)
    assert answers.status[0] == INFEASIBLE
    assert answers.u[0, 0] <= -2
    assert policy.simulate(cases(0, state), Conditions(policy.hold, policy.hold)).x[0, -1, 0] <= 1


def test_a_constraint_that_no_control_moves_is_only_reported():
    built = problem(parameters=[{"name": "p", "range": [0, 2]}], constraints=["p <= 1"])
    policy = open_loop_policy(GuardedPlant(built), [[2]])
    answers = [policy.control(cases(0, [0], [p]), 0.01) for p in (0.5, 1.5)]
    assert [(answer.u[0, 0], answer.status[0] == INFEASIBLE) for answer in answers] == [(2, False), (2, True)]


@pytest.mark.parametrize(
    ("document", "centre", "reach"),
    [
        (CRANE, [-6, 0, 0, 0], [0.5, 1.5, 0.15, 0.4]),
        (SPRING, [0.8, 0], [0.1, 0.3]),
        (ARM | {"constraints": ["abs(v) <= 2.5"]}, [0] * 4, [1] * 4),
        (ARM | {"constraints": ["a <= 1.5"]}, [0] * 4, [1] * 4),
    ],
)
def test_a_plant_that_oscillates_is_left_alone_while_it_is_safe(document, centre, reach):
    built = problem(document)
    x = centre + np.random.default_rng(0).uniform(-1, 1, (200, len(reach))) * reach
    answers = open_loop_policy(GuardedPlant(built), [[1] * len(built.u_names)]).control(cases(0, x), 0.01)
    assert (answers.u == 1).all()
    assert INFEASIBLE not in answers.status


def test_an_obstacle_that_moves_is_guarded_as_one_that_stands():
    def controls(speed):
        built = problem(
            PLANTS["a disc that moves, under force"]().document, constraints=[f"norm(p - [3 + {speed}*t, 0]) >= 1.5"]
        )
        x = [[0.17, y, 2 + speed, 0] for y in np.linspace(0, 2, 9)]
        return open_loop_policy(GuardedPlant(built), [[2, 0]]).control(cases(0, x), 0.02).u

    assert controls(0)[0, 0] < 1 < controls(0)[-1, 0]
    assert controls(20) == pytest.approx(controls(0), abs=0.05)
