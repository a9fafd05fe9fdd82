import time
from functools import partial

import casadi as ca
import numpy as np
import pytest
from scipy.linalg import solve_continuous_are

from tests.helpers import CART, SLIDER, cases, example, faults, last_policy, problem, solved
from ustar.models.policy.controller import TRUSTED
from ustar.models.policy.exits import chance, entry_share, split
from ustar.models.policy.lookahead import Scheme
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.simulation import Conditions
from ustar.solvers import scenarios
from ustar.solvers.catalogue import choose
from ustar.solvers.ft_dp.domain import Domain
from ustar.solvers.ft_dp.recipe import Recipe, rebalanced
from ustar.solvers.interface import Resources

REGULATOR = CART | {
    "states": [{"name": "q", "range": [-2, 2]}, {"name": "v", "range": [-3, 3]}],
    "controls": [{"name": "f", "bounds": [-20, 20]}],
    "running_cost": "q^2 + v^2 + f^2",
    "horizon": "infinite",
    "discount": 0.5,
    "start": {"low": -1, "high": 1},
}
ROOM = {
    "name": "room",
    "states": [{"name": "x", "range": [-1, 1]}],
    "controls": [{"name": "u", "bounds": [-1, 1]}],
    "dynamics": {"x": "u"},
    "noise": {"x": 1},
    "running_cost": 1,
    "horizon": "infinite",
    "stop": [{"when": "abs(x) >= 1"}],
    "start": {"low": -0.5, "high": 0.5},
    "hold": 0.002,
}


def riccati(a, b, discount):
    return solve_continuous_are(np.array(a) - discount / 2 * np.eye(len(a)), b, np.eye(len(a)), np.eye(len(b[0])))


def test_a_noisy_chain_of_springs_against_riccati():
    stiffness = np.eye(4, k=1) + np.eye(4, k=-1) - 2 * np.eye(4)
    built = problem(
        example("springs").document,
        constants={"K": stiffness.tolist()},
        states=[{"name": name, "size": 4, "range": [-4, 4]} for name in "qv"],
        controls=[{"name": "u", "size": 4}],
        dynamics={"q": "v", "v": "K @ q + u"},
    )
    b = np.eye(8, 4, -4)
    exact = riccati(np.block([[np.zeros((4, 4)), np.eye(4)], [stiffness, np.zeros((4, 4))]]), b, 0.5)
    x = np.random.default_rng(0).uniform(-1.5, 1.5, (50, 8))
    policy = last_policy(built, "ft-dp")
    answers = policy.control(cases(0, x), policy.hold)
    assert answers.value == pytest.approx(((x @ exact) * x).sum(1) + 0.09 * np.trace(exact[4:, 4:]) / 0.5, rel=0.01)
    assert answers.u == pytest.approx(-x @ exact @ b, abs=0.1)
    assert max(len(policy.tensors[f"value_core_{k}"]) for k in range(8)) <= 6


@pytest.mark.parametrize(
    "options",
    [
        {"nodes": 24, "step": 0.08},
        {"nodes": 24, "iteration": "value", "step": 0.08},
        {"nodes": 32, "backup": "markov-chain", "levels": 1},
        *({"basis": basis, "nodes": 10} for basis in ("spline", "legendre", "gaussian")),
        {"fit": "als", "nodes": 5, "rank": 3},
        {"fit": "quasi-newton", "basis": "gaussian", "nodes": 5, "rank": 3, "step": 0.3},
    ],
    ids=str,
)
def test_each_option_comes_close_to_riccati(options, monkeypatch):
    monkeypatch.setattr("ustar.solvers.ft_dp.solve._ROUNDS", 12)
    monkeypatch.setattr("ustar.solvers.ft_dp.on_runs._SAMPLES", 600)
    policy = last_policy(problem(REGULATOR), "ft-dp", **{"fit": "cross"} | options)
    begun, exact = (
        scenarios.starts(policy.plant, np.random.default_rng(0), 16),
        riccati([[0, 1], [0, 0]], [[0], [1]], 0.5),
    )
    cost = policy.simulate(begun, Conditions(policy.hold, policy.hold, 15)).cost.mean()
    assert 0.995 < cost / ((begun.x @ exact) * begun.x).sum(1).mean() < (1.2 if "backup" in options else 1.03)


def test_a_fourier_basis_turns_the_short_way_round():
    states = [{"name": "x", "range": ["-pi", "pi"], "periodic": True}]
    built = problem(states=states, running_cost="u^2 + 2 - 2*cos(x)", noise={"x": 0.5}, horizon="infinite", discount=1)
    policies = [
        last_policy(built, "ft-dp", basis=basis, nodes=nodes) for basis, nodes in (("periodic", 15), ("linear", 128))
    ]
    series, grid = (one.control(cases(0, [[-2], [-1], [1], [2], [2 + 2 * np.pi]]), one.hold) for one in policies)
    assert series.value == pytest.approx(grid.value, rel=0.04)
    assert series.u == pytest.approx(grid.u, abs=0.05)
    assert np.sign(series.u[:, 0]).tolist() == [1, 1, -1, -1, -1]
    assert faults(lambda: choose(problem(), "ft-dp", {"basis": "periodic"}))[0].pointer == "/options/basis"


@pytest.mark.parametrize("backup", ["semi-lagrangian", "markov-chain"])
def test_the_time_to_leave_a_noisy_room(backup):
    """½V'' + |V'| + 1 = 0 with V' ≤ 0 for x > 0."""
    policy, x = last_policy(problem(ROOM), "ft-dp", backup=backup, step=0.002, nodes=64), np.array([-0.6, 0.1, 0.4])
    answers = policy.control(cases(0, x[:, None]), policy.hold)
    assert answers.value == pytest.approx(1 - np.abs(x) + (np.exp(-2) - np.exp(-2 * np.abs(x))) / 2, rel=0.1)
    assert answers.u[:, 0] == pytest.approx(np.sign(x))


def test_mertons_holding():
    policy = last_policy(example("merton"), "ft-dp", nodes=64)
    for t in (0, 0.5, 1):
        expected = 0.15 / 0.25**2 * np.exp(-0.05 * (1 - t))
        assert policy.control(cases(t, np.linspace(0, 1, 9)[:, None]), policy.hold).u.mean() == pytest.approx(
            expected, rel=0.1
        )


def test_minimum_time_and_the_way_back_into_the_range():
    policy, manifest = solved(example("minimum_time"), "ft-dp")
    assert manifest.verdict["grade"] == "good"
    assert abs(manifest.verdict["starts"]["gap"]) < 0.03
    assert manifest.verdict["starts"]["value_error"] < 0.03
    assert manifest.training["grid_bytes"] == 8 * 128**2
    outside = cases(0, [[3.01, 0], [8, 0], [0, 6], [-7, -5], [30, 1]])
    assert (policy.control(outside, policy.hold).status != TRUSTED).all()
    assert (policy.simulate(outside, Conditions(policy.hold, policy.hold, 200)).stop == 0).all()
    assert np.abs(policy.control(cases(0, [[1e300, -1e300]]), policy.hold).u) <= 1

    cut = {name: policy.tensors[name][:-1] for name in ("value_core_1", "value_points_0", "bends", "low")}
    for name, broken in (cut | {"order": np.array([0, 2]), "scheme": np.array([1, 1e9, 0])}).items():
        load = partial(Policy, policy.plant, "train", policy.tensors | {name: broken}, 1, 1)
        assert faults(load)[0].pointer.startswith("/tensors/")


def test_a_wall_is_gone_round():
    built = problem(
        example("rooms").document,
        constraints=["max(abs(x) - 0.2, y - 2) >= 0"],
        stop=[{"when": "abs(x - 2) <= 0.25 and abs(y) <= 0.25"}],
    )
    policy = last_policy(built, "ft-dp", nodes=64)
    runs = policy.simulate(cases(0, [[-2, 0], [-1, -3]]), Conditions(policy.hold, built.step, 30))
    assert runs.breach.max() == 0
    assert runs.cost == pytest.approx([2 + 0.4 + 1.75, 5 + 0.4 + 1.75], rel=0.06)


def test_six_noisy_states_reach_a_small_target():
    policy = last_policy(example("window"), "ft-dp", nodes=24, rank=10, levels=2, fit="cross")
    runs = policy.simulate(scenarios.starts(policy.plant, np.random.default_rng(0), 300), Conditions(0.02, 0.01, 6))
    assert (runs.stop == 0).mean() > 0.35  # the talk's own code reaches 0.23


def test_coupled_states_become_neighbours():
    order = Domain(GuardedPlant(example("window")), np.random.default_rng(0), np.inf).order
    assert [abs(order.index(k) - order.index(k + 3)) for k in range(3)] == [1, 1, 1]


def test_a_rank_that_explodes_ends_in_time_with_a_poor_grade():
    mixing = np.random.default_rng(0).normal(size=(14, 14))
    built = problem(
        SLIDER,
        constants={"M": mixing.tolist()},
        states=[{"name": "x", "size": 14, "range": [-2, 2]}],
        controls=[{"name": "u", "size": 14, "bounds": [-3, 3]}],
        dynamics={"x": "u + 3*sin(3*M @ x)"},
        running_cost="0.1*sum(u^2) + sum(sin(2*M @ x)^2)",
        terminal_cost="sum(abs(M @ x))",
    )
    solved(problem(), "ft-dp", nodes=8)  # compiles
    began = time.process_time()
    _, manifest = solved(built, "ft-dp", time_limit=6, rank=64, nodes=200)
    assert time.process_time() - began < 45
    assert manifest.verdict["grade"] != "good"
    assert manifest.verdict["starts"]["trusted"] == 0


def test_progress_and_the_same_seed():
    solver, options, _ = choose(problem(REGULATOR), "ft-dp", {"nodes": 16, "fit": "cross"})
    first, again = (list(solver.solve(GuardedPlant(problem(REGULATOR)), options, Resources())) for _ in range(2))
    assert {"residual", "rank", "rank_1", "bytes", "grid_bytes"} <= first[1].metrics.keys()
    assert [step.fraction for step in first] == sorted(step.fraction for step in first)
    assert (first[-1].candidate.tensors["value_core_0"] == again[-1].candidate.tensors["value_core_0"]).all()


def test_a_box_is_entered_between_the_ends_of_a_step():
    x = ca.SX.sym("x", 2)
    pieces = split(0.1 - ca.fmax(ca.fabs(x[0]), ca.fabs(x[1] - 1)))

    def at(*point):
        return [[ca.substitute(slab, x, ca.DM(point)) for slab in slabs] for slabs in pieces]

    assert float(entry_share(at(-1, 0), at(1, 2), 0)) == pytest.approx(0.45)
    assert float(entry_share(at(-1, 0.5), at(1, 2.5), 0)) == 2
    assert float(chance(at(0.2, 1), [[ca.SX([0.3, 0.3])] * 2])) == pytest.approx(0.211 * 0.261, abs=0.015)


def test_an_axis_on_which_the_value_hardly_bends_gives_up_its_nodes():
    even = Recipe("linear", [40] * 3, 40, 0.1, Scheme((0, 1, 2), 1, 1, False))
    assert rebalanced(even, np.array([1.0, 4, 9])) == even
    uneven = rebalanced(even, np.array([400.0, 0, 100]))
    assert uneven.nodes == pytest.approx([2 * 4000**0.5, 8, 4000**0.5], abs=1)  # as 20 to 10, and 40³ in all
    assert uneven.is_whole
