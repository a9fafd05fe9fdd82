import numpy as np
import pytest

from tests.helpers import SLIDER
from ustar.models.errors import InputError
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.problem import build_problem
from ustar.solvers.baselines.replanning import Baseline
from ustar.solvers.trajectory.tracking import holding


def baseline(span=1.0, **changes):
    """Beside a policy that does nothing."""
    problem = build_problem(SLIDER | changes)
    tensors = holding(problem, np.zeros(len(problem.u_names)))
    tensors["agent_matrices"] = tensors["matrices"].repeat(problem.layout.agents, 1)
    return Baseline(Policy(GuardedPlant(problem), "plan", tensors, 0.01, span))


@pytest.mark.parametrize(
    ("changes", "relaxed"),
    [
        ({}, []),
        ({"noise": {"x": 3}}, ["without noise"]),
        ({"controls": [{"name": "u", "values": [-9, 0, 9]}]}, ["with controls between their values"]),
        ({"states": [{"name": "x", "range": [1.5, 9], "reflect": True}]}, ["without reflecting walls"]),
    ],
)
def test_the_plan_is_the_closed_form_of_the_plant_that_it_names(changes, relaxed):
    found = baseline(**changes).plan({"t": 0.25, "x": [2], "budget_ms": 10_000})
    assert found["relaxed"] == relaxed
    assert (found["cost"], found["policy_cost"]) == pytest.approx((4, 16), rel=1e-3)
    assert found["x"][:, 0] == pytest.approx(2 * (1.25 - found["t"]), abs=1e-2)


def test_the_players_of_a_game_cooperate_and_pay_both_orders():
    found = baseline(agents={"count": 2, "play": "nash"}, pair_cost=3).plan({"t": 0.25, "x": [2, 1]})
    assert (found["cost"], found["policy_cost"]) == pytest.approx((4 + 1 + 4.5, 16 + 4 + 4.5), rel=1e-3)


def test_with_no_horizon_the_plan_begins_when_asked():
    found = baseline(8.0, horizon="infinite", running_cost="x^2 + u^2", terminal_cost=0).plan({"t": 7, "x": [2]})
    assert (found["t"][0], found["t"][-1], found["cost"]) == pytest.approx((7, 15, 4), rel=0.01)


def test_what_cannot_be_planned_is_refused():
    with pytest.raises(InputError, match="no time is left"):
        baseline().plan({"t": 1})
    with pytest.raises(InputError, match="no open-loop baseline: ilqr cannot honour u"):
        baseline(running_cost="x^2", noise={"x": "u"})


def test_a_crowd_is_planned_agent_by_agent():
    found = baseline(agents={"count": 150}).plan({"t": 0.25, "x": [2] * 150, "budget_ms": 10_000})
    assert (found["relaxed"], found["cost"]) == (["for each agent as if it were alone"], pytest.approx(600, rel=1e-3))
