import numpy as np
import pytest

from tests.helpers import SLIDER, last_policy
from ustar.models.errors import InputError
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.problem import build_problem
from ustar.models.requests.slices import slice_policy
from ustar.models.requests.space import space_of
from ustar.solvers.trajectory.tracking import holding

FIELD = {
    "agents": {"count": 2, "constants": {"goal": [1, -3]}},
    "parameters": [{"name": "p", "range": [1, 3]}],
    "states": ["x", {"name": "a", "range": [-1, 1], "periodic": True}],
    "controls": [{"name": "u", "bounds": [0.5, 2]}],
    "dynamics": {"x": "u", "a": 1},
    "running_cost": "u^2 + p*(x - goal)^2 + a",
    "constraints": ["x <= 2 + t", "x >= -4", "abs(x - other.x) >= 0.1"],
    "stop": [{"when": "x <= -3.5"}],
    "horizon": 2,
    "start": {"mean": 0, "std": 1},
}


def axis(name, low, high, count=3):
    return {"name": name, "low": low, "high": high, "count": count}


@pytest.fixture(scope="module")
def field():
    problem = build_problem(FIELD)
    return Policy(GuardedPlant(problem), "plan", holding(problem, np.array([1.0, 1.5])), 0.01, 2.0)


def test_the_policys_fields_are_the_closed_forms():
    policy = last_policy(build_problem(SLIDER), "lqr")
    found = slice_policy(policy, {"axes": [axis("t", 0, 0.5), axis("x", -1, 2, 4)]})
    t, x = (grid.ravel() for grid in np.meshgrid(*found["axes"]))
    assert found["value"] == pytest.approx(x**2 / (1.25 - t), abs=1e-3)
    assert found["u"] == pytest.approx(-x / (1.25 - t), abs=1e-2)
    assert len(found["status"]) == 12


def test_the_problems_fields_are_those_of_the_agent_on_the_axes(field):
    axes = [axis("agent1.x", -5, 5, 4), axis("p", 1, 3), axis("t", 0, 2, 2)]
    fields = ["running_cost", "terminal_cost", "margin", "stop", "u"]
    found = slice_policy(field, {"x": [0, 0, 0, 2.5], "axes": axes, "fields": fields, "control": "agent1.u"})
    t, p, x = (grid.ravel() for grid in np.meshgrid(*found["axes"][::-1], indexing="ij"))
    assert found["running_cost"] == pytest.approx(0.25 + p * (x + 3) ** 2 + 0.5)
    assert found["margin"] == pytest.approx(np.minimum(2 + t - x, x + 4))
    assert ((found["stop"] >= 0) == (x <= -3.5)).all()
    assert found["terminal_cost"] is None
    assert found["u"][1] == 1.5


@pytest.mark.parametrize(
    ("request_", "place", "words"),
    [
        ({"axes": [axis("agent1.y", 0, 1)]}, "/axes/0/name", "did you mean"),
        ({"axes": [axis("p", 0, 1)] * 2}, "/axes/1/name", "again"),
        ({"axes": [axis("t", 0, 3)]}, "/axes/0", "within 0 to 2"),
        ({"axes": [axis("p", -1e308, 1e308)]}, "/axes/0", "low below high"),
        ({"axes": [axis("p", 0, 1, 300), axis("t", 0, 1, 300)]}, "/axes", "limit"),
        ({"axes": [axis("p", 0, 1)], "control": "u"}, "/control", "unknown control"),
        ({"axes": [axis("p", 0, 1)], "x": [[0] * 4]}, "/x", "one state"),
    ],
)
def test_a_bad_slice_is_refused_with_its_place(field, request_, place, words):
    with pytest.raises(InputError, match=f"^{place}: .*{words}"):
        slice_policy(field, request_)


def test_the_space_has_numbers_and_a_start_that_keeps_the_constraints(field):
    space = space_of(field)
    assert [(s.low, s.high, s.periodic) for s in space.states] == [(None, None, False), (-1, 1, True)]
    assert (space.agents, space.parameters[0].default, space.controls[0].low) == (2, 2, 0.5)
    assert abs(space.start[0] - space.start[2]) >= 0.1
