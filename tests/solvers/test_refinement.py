import math

import numpy as np
import pytest

from tests.helpers import cases, example, last_policy, open_loop_policy, problem
from ustar.models.compiled.clock import clock
from ustar.models.policy.controller import INFEASIBLE, TRUSTED, UNTRUSTED
from ustar.models.policy.policy import Answers, GuardedPlant
from ustar.models.requests.control import Query
from ustar.solvers.refinement import Refiner, rows_to_refine


def refined(policy, begun, seconds=60.0):
    query, found = Query(begun, True, policy.hold, seconds, True), []
    answers = policy.control(begun, policy.hold)
    Refiner.of(policy).refine(query, answers, list(range(len(begun.t))), clock() + seconds, found.append)
    return answers, found


def test_a_bad_policy_is_replaced_by_the_optimum():
    _, found = refined(open_loop_policy(GuardedPlant(problem()), [[3]]), cases(0.5, [[1.5], [-30]]))
    assert [better.row for better in found] == [0, 1]
    assert [better.u[0] for better in found] == pytest.approx([-2, 40])
    assert [better.value for better in found] == pytest.approx([3, 1200])


def test_a_policy_that_is_better_than_any_plan_is_confirmed_unchanged():
    policy = last_policy(problem(running_cost="100*x^2 + u^2"), "lqr")
    answers, (confirmed,) = refined(policy, cases(0, [1]))
    assert confirmed.u == answers.u[0]


def test_the_talks_large_shock_is_planned_round_the_hills():
    policy = last_policy(example("corridor"), "ilqr")
    shocked = policy.tensors["centres"][10] + [-1.4, -1, -5.2, -2.8]
    _, (better,) = refined(policy, cases(0.1, shocked))
    assert better.value < 80


def test_a_refined_control_is_projected_too():
    policy = open_loop_policy(GuardedPlant(problem(constraints=["x >= 0.5"], running_cost="1000*x^2 + u^2")), [[3]])
    _, (better,) = refined(policy, cases(0, [0.51]))
    assert -0.01 / policy.hold < better.u[0] < 0


def test_a_stop_is_planned_for_with_no_horizon():
    policy = open_loop_policy(GuardedPlant(example("minimum_time")), [[0]], span=8.0)
    _, (better,) = refined(policy, cases(123.0, [1.1, 0]))
    assert better.u[0] == -1
    assert better.value == pytest.approx(2 * math.sqrt(1.005) - 0.1, rel=0.01)


def test_nothing_is_claimed_without_time_or_under_noise():
    assert refined(open_loop_policy(GuardedPlant(problem()), [[3]]), cases(0, [1]), seconds=0.0)[1] == []
    assert Refiner.of(last_policy(problem(noise={"x": 1}), "lqr")) is None


@pytest.mark.parametrize(("always", "rows"), [(False, [1]), (True, [0, 1])])
def test_which_rows_get_the_budget(always, rows):
    answers = Answers(None, None, np.array([TRUSTED, UNTRUSTED, INFEASIBLE]), None)
    assert rows_to_refine(Query(None, True, 1.0, 1.0, always), answers) == rows
