"""Every solver against every feature of the problem file: it honours the feature or refuses it."""

import numpy as np
import pytest
from scipy.optimize import brentq

from tests.helpers import SLIDER, cases, example, faults, last_policy, problem
from ustar.models.simulation import Conditions
from ustar.solvers.catalogue import SOLVERS, choose
from ustar.solvers.features import is_exact_for_riccati
from ustar.solvers.neural_hjb.options import needs_iteration

EVERY = set(SOLVERS) - {"nash", "pvf"}  # those two have their own tests here and in test_pvf.py
NEURAL, TRAIN = "neural-hjb", "ft-dp"
ROOT_5 = 5**0.5
REGULATOR = {"horizon": "infinite", "running_cost": "x^2 + u^2"}
# The change to the slider, where a refusal points, who honours it, and the optimal cost from the start's centre.
FEATURES = {
    "plain": ({}, "", EVERY, 0.8),
    "bounds": ({"controls": [{"name": "u", "bounds": [-0.5, 0.5]}]}, "", EVERY, 1.25),
    "vectors": (
        {
            "states": [{"name": "x", "size": 2}],
            "controls": [{"name": "u", "size": 2}],
            "running_cost": "u @ u",
            "terminal_cost": "4*x @ x",
        },
        "",
        EVERY,
        1.6,
    ),
    "parameters": (
        {"parameters": [{"name": "p", "range": [-1, 0], "default": -1}], "terminal_cost": "4*(x - p)^2"},
        "",
        EVERY,
        3.2,
    ),
    "time": ({"dynamics": {"x": "u*t"}, "terminal_cost": "3*x^2"}, "", EVERY, 1.5),
    "discount": ({"discount": 1}, "", EVERY, 1 / (np.e / 4 + np.e - 1)),
    "hold": ({"hold": 0.25}, "", EVERY, 0.8),
    "constraint": ({"constraints": ["x >= 0.5"]}, "", EVERY, 1.25),
    "agents": ({"agents": {"count": 2, "constants": {"g": [0, 3]}}, "terminal_cost": "4*(x - g)^2"}, "", EVERY, 4.0),
    "pair cost": ({"agents": {"count": 2}, "pair_cost": "(x - other.x)^2 + 1"}, "", EVERY, 2.6),
    "pair constraint": (
        {"agents": {"count": 2}, "start": {"mean": [-1, 1], "std": 0.1}, "constraints": ["abs(x - other.x) >= 1"]},
        "",
        EVERY,
        2.5,
    ),
    "periodic": (
        {
            "states": [{"name": "x", "range": ["-pi", "pi"], "periodic": True}],
            "start": {"mean": "1 + 2*pi", "std": 0.1},
        },
        "/states/0/periodic",
        EVERY,
        0.8,
    ),
    "reflect": (
        {"states": [{"name": "x", "range": [-3, 3], "reflect": True}]},
        "/states/0/reflect",
        {"lqr", NEURAL, TRAIN},
        0.8,
    ),
    "infinite": (REGULATOR, "/horizon", EVERY - {"direct"}, 1.0),
    "infinite, discounted": (REGULATOR | {"discount": 1}, "/horizon", EVERY - {"direct"}, (ROOT_5 - 1) / 2),
    "infinite, with time": (REGULATOR | {"dynamics": {"x": "u + sin(t)"}}, "/horizon", set(), None),
    "stop": ({"stop": [{"when": "x <= 0.5"}], "running_cost": "u^2 + 1"}, "/stop", {"ilqr", NEURAL, TRAIN}, 1.0),
    "stop by equality": ({"stop": [{"when": "x == 0.5"}]}, "/stop", {NEURAL, TRAIN}, 0.8),
    "noise": ({"noise": {"x": 0.5}}, "/noise", {"lqr", NEURAL, TRAIN}, 0.8 + 0.25 * np.log(5)),
    "state noise": ({"noise": {"x": "0.5*x"}}, "/noise", {NEURAL, TRAIN}, 1 / (4 - 3.75 * np.exp(-0.25))),
    # V = a x² with da/dt = a² / (1 + a).
    "control noise": (
        {"noise": {"x": "u"}},
        "/noise",
        {NEURAL, TRAIN},
        brentq(lambda a: np.log(4 / a) + 1 / a - 1.25, 1, 4),
    ),
    "endless noise": (REGULATOR | {"noise": {"x": 0.01}}, "/", {"lqr"}, 1.0),
    "finite controls": (
        {"controls": [{"name": "u", "values": [-1, 0, 1]}]},
        "/controls/0/values",
        {NEURAL, TRAIN},
        15 / 16,
    ),
    "no control cost": (
        {"controls": [{"name": "u", "bounds": [-0.5, 0.5]}], "running_cost": 0},
        "/running_cost",
        EVERY - {"lqr"},
        1.0,
    ),
    "free control": ({"running_cost": 0}, "/", set(), None),
    "control in a pair cost": ({"agents": {"count": 2}, "pair_cost": "u^2*other.x^2"}, "/pair_cost", set(), None),
    "game": ({"agents": {"count": 2, "play": "nash"}}, "/agents/play", set(), None),
}


@pytest.mark.parametrize("solver", sorted(EVERY))
@pytest.mark.parametrize("feature", FEATURES)
def test_honoured_or_refused(feature, solver):
    changes, pointer, able, optimum = FEATURES[feature]
    built = problem(SLIDER, **changes)
    if solver not in able:
        found = faults(lambda: choose(built, solver, {}))
        assert any(fault.pointer.startswith(f"/problem{pointer}") and solver in fault.detail for fault in found)
        return
    effort = {"steps": 400, "batch": 128, "width": 24} if needs_iteration(built) else {"steps": 40, "batch": 32}
    grid = {"nodes": 64 if len(built.x_names) + len(built.default_parameters) == 1 else 24, "fit": "cross", "levels": 2}
    policy = last_policy(
        built, solver, **{NEURAL: effort, TRAIN: {} if is_exact_for_riccati(built) else grid}.get(solver, {})
    )
    begun = cases(0, np.tile(built.start.centre, (3000 if built.is_noisy else 1, 1)), built.default_parameters)
    runs = policy.simulate(begun, Conditions(policy.hold, built.step, policy.span))
    assert runs.breach.max() == 0
    assert ((built.layout.controls.low.min() <= runs.u) & (runs.u <= built.layout.controls.high.max())).all()
    # lqr knows of a constraint only through the projection, so it arrives early and waits.
    slack = 0.15 if solver == "lqr" and built.has_constraints else 0.04
    assert optimum * 0.97 <= runs.cost.mean() <= optimum * (1 + slack)


@pytest.mark.parametrize("feature", [name for name in FEATURES if name != "game"])
def test_as_a_game_it_is_honoured_or_refused(feature):
    """These agents have nothing to dispute, so each does as it would alone."""
    changes, pointer, able, optimum = FEATURES[feature]
    assert faults(lambda: choose(problem(SLIDER, **changes), "nash", {}))[0].pointer == "/problem/agents"
    built = problem(SLIDER, **changes | {"agents": changes.get("agents", {"count": 2}) | {"play": "nash"}})
    if "direct" not in able:
        assert any(
            fault.pointer.startswith(f"/problem{pointer}") for fault in faults(lambda: choose(built, "nash", {}))
        )
        return
    policy = last_policy(built, "nash", starts=2)
    runs = policy.simulate(cases(0, built.start.centre, built.default_parameters), Conditions(policy.hold, built.step))
    assert runs.breach.max() == 0
    assert runs.cost[0] == pytest.approx(
        optimum * (1 if "agents" in changes else 2) + (feature == "pair cost"), rel=0.02
    )


@pytest.mark.parametrize(
    ("name", "solver", "why"),
    [
        ("springs", "lqr", "exact"),
        ("corridor", "neural-hjb", "one network"),
        ("crossing", "nash", "its own cost"),
        ("glider", "ilqr", "a plan to a stop"),
        *((name, "ft-dp", "so few states") for name in ("dubins", "window", "pendulum")),
    ],
)
def test_auto_says_why(name, solver, why):
    chosen, _, reason = choose(example(name), "auto", {})
    assert chosen.name == solver
    assert why in reason


def test_auto_heeds_the_options_and_lists_every_refusal():
    assert choose(problem(), "auto", {"preset": "paper"})[0].name == "neural-hjb"
    assert faults(lambda: choose(problem(), "auto", {"sead": 1}))[0].pointer == "/options/sead"
    hopeless = problem(running_cost=0)
    assert {fault.detail.split()[0] for fault in faults(lambda: choose(hopeless, "auto", {}))} == EVERY - {
        "direct",
        TRAIN,
    }


def test_the_papers_preset_refuses_what_the_paper_has_not():
    (fault,) = faults(lambda: choose(example("lqg100"), NEURAL, {"preset": "paper"}))
    assert fault.pointer == "/problem/noise"


def test_penalties_are_refused_where_they_would_do_nothing():
    (fault,) = faults(lambda: choose(example("pendulum"), NEURAL, {"residual_weight": 1}))
    assert fault.pointer == "/options/residual_weight"
