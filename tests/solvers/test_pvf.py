import numpy as np
import pytest
from scipy import sparse

from tests.helpers import SLIDER, cases, faults, last_policy, problem
from ustar.models.policy.policy import GuardedPlant
from ustar.models.simulation import Conditions
from ustar.solvers.catalogue import choose
from ustar.solvers.interface import Resources, SolverError
from ustar.solvers.pvf import basis, solve

# A wall up the middle, with a way round at the top. Each coordinate moves at up to 1.
YARD = {
    "states": [{"name": name, "range": [-2, 2]} for name in "xy"],
    "controls": [{"name": name, "bounds": [-1, 1]} for name in "ab"],
    "dynamics": {"x": "a", "y": "b"},
    "running_cost": 1,
    "constraints": ["max(abs(x) - 0.15, y - 1) >= 0", "max(abs(x), abs(y)) <= 2"],
    "horizon": "infinite",
    "stop": [{"when": "abs(x - 1) <= 0.25 and abs(y + 1) <= 0.25"}],
    "start": {"low": -1.9, "high": 1.9},
}
LINE = SLIDER | {
    "states": [{"name": "x", "range": [-3, 3]}],
    "horizon": "infinite",
    "discount": 1,
    "running_cost": "x^2 + u^2",
}
GAIN = (5**0.5 - 1) / 2


@pytest.fixture(scope="module")
def yard():
    return last_policy(problem(YARD), "pvf", nodes=44, functions=300)


def again(earlier, **changes):
    built = problem(YARD, **changes)
    solver, options, _ = choose(built, "pvf", {"from": "yard@1"})
    return [*solver.solve(GuardedPlant(built), options, Resources(earlier=earlier))][-1].candidate


def times(policy, x):
    runs = policy.simulate(cases(0, x), Conditions(policy.hold, policy.hold, 20))
    assert (runs.breach.max(), runs.stop.min()) == (0, 0)
    return runs.cost


def test_it_goes_round_a_wall_in_about_the_least_time(yard):
    x, least = [[-1, -1], [1, 1.5], [-0.3, -1.8]], np.array([2 + 0.3 + 1.75, 2.25, 2.8 + 0.3 + 1.75])
    assert (times(yard, x) / least) == pytest.approx([1.03] * 3, abs=0.035)
    assert yard.control(cases(0, x), yard.hold).value == pytest.approx(least, rel=0.12)


def test_the_smoothest_functions_part_the_two_sides_of_the_wall(yard):
    sampled, fiedler = yard.tensors["proto_is_sampled"].reshape(44, 44) > 0, np.zeros((44, 44))
    fiedler[sampled] = yard.tensors["proto_functions"][:, 1]
    assert abs(fiedler[18, 3] - fiedler[25, 3]) > 0.9 * np.ptp(fiedler)


def test_a_new_goal_and_cost_reuse_the_basis_and_a_new_wall_is_refused(yard, monkeypatch):
    monkeypatch.setattr(solve, "build_basis", None)
    moved = again(yard, stop=[{"when": "x <= -1.5 and y <= -1.5"}], running_cost=2, start={"mean": 1, "std": 0.1})
    assert times(moved, [[1, -1]]) / (2 * (2 + 0.3 + 2.5)) == pytest.approx([1.03], abs=0.035)
    for changes in ({"constraints": YARD["constraints"][1:]}, {"dynamics": {"x": "a", "y": "2*b"}}):
        with pytest.raises(SolverError, match="does not fit"):
            again(yard, **changes)


def test_the_eigenvectors_of_a_path_are_cosines():
    laplacian = sparse.diags_array([[-1.0] * 199, [1.0, *[2.0] * 198, 1.0], [-1.0] * 199], offsets=[-1, 0, 1]).tocsc()
    found = basis._smoothest(laplacian, 40, np.random.default_rng(0))
    cosines = np.cos(np.pi * np.outer(np.arange(200) + 0.5, np.arange(20)) / 200)
    assert np.abs((found[:, :20] * cosines).sum(axis=0)) == pytest.approx(np.linalg.norm(cosines, axis=0), rel=1e-3)


@pytest.mark.parametrize(
    ("changes", "optimum"),
    [
        ({}, GAIN),
        ({"noise": {"x": 0.5}}, GAIN * 1.25),
        ({"noise": {"x": "0.5*x"}, "hold": 0.02}, (np.hypot(0.75, 2) - 0.75) / 2),
        ({"controls": [{"name": "u", "values": [-1, 0, 1]}], "running_cost": "abs(x)"}, 1 / np.e),
        ({"states": [{"name": "x", "range": [-3, 3], "periodic": True}], "start": {"mean": 7, "std": 0.1}}, GAIN),
        ({"states": [{"name": "x", "range": [-3, 3], "reflect": True}]}, GAIN),
    ],
)
def test_closed_forms_on_a_line(changes, optimum):
    built = problem(LINE, **changes)
    policy, begun = last_policy(built, "pvf"), cases(0, np.tile(built.start.centre, (1000 if built.is_noisy else 1, 1)))
    assert 0.97 <= policy.simulate(begun, Conditions(0.02, 0.02, 7)).cost.mean() / optimum <= 1.04


@pytest.mark.parametrize(
    ("changes", "options", "pointer"),
    [
        ({"horizon": 1}, {}, "/problem/horizon"),
        ({"stop": []}, {}, "/problem/horizon"),
        ({"parameters": [{"name": "p", "range": [0, 1]}]}, {}, "/problem/parameters"),
        ({"agents": {"count": 2}}, {}, "/problem/states"),
        ({}, {"nodes": 500}, "/options/nodes"),
        ({}, {"from": "a@1", "nodes": 20}, "/options/from"),
    ],
)
def test_refusals(changes, options, pointer):
    assert faults(lambda: choose(problem(YARD, **changes), "pvf", options))[0].pointer == pointer
