import math

import numpy as np
import pytest

from tests.helpers import CART, cases, example, last_policy, open_loop_policy, problem, solved
from ustar.models.policy import artifact
from ustar.models.policy.controller import TRUSTED
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.simulation import Conditions
from ustar.solvers import driver, scenarios
from ustar.solvers.comparison import compare
from ustar.solvers.interface import Options, Progress, Solver, SolverError
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.tracking import origin_of
from ustar.solvers.verdict.judge import judge
from ustar.solvers.verdict.report import Group, grade


def detuned(policy, factor):
    tensors = policy.tensors | {"gains": factor * policy.tensors["gains"]}
    return Policy(policy.plant, "plan", tensors, policy.hold, policy.span)


def verdict_on(policy):
    return judge(policy, 0, 0.5, lambda fraction: None, math.inf)[0]


@pytest.fixture(scope="module")
def exact():
    return last_policy(problem(), "lqr")


def test_the_exact_policy_is_good_and_trusted_only_where_it_was_checked():
    policy, manifest = solved(problem(parameters=[{"name": "p", "range": [0, 1]}]), "lqr")
    verdict = manifest.verdict
    assert verdict["grade"] == "good"
    assert verdict["starts"]["gap"] == pytest.approx(0, abs=1e-4)
    assert verdict["starts"]["zero_control_cost"] == pytest.approx(5 * verdict["starts"]["cost"], rel=1e-3)
    assert verdict["shocks"]["value_error"] < 1e-3
    assert (policy.control(cases(0, [[1], [30], [-1e300]], [0.5]), 0.005).status == TRUSTED).tolist() == [
        True,
        False,
        False,
    ]
    assert policy.control(cases(0, [1], [1.01]), 0.005).status[0] != TRUSTED


def test_the_gap_of_a_detuned_policy_matches_the_closed_form(exact):
    # With half the gain, x = x₀ √(1 - t/1.25), which costs x₀² (0.8 + ln(5)/5).
    verdict = verdict_on(detuned(exact, 0.5))
    assert verdict.starts.gap == pytest.approx(math.log(5) / 4, rel=0.01)
    assert verdict.starts.trusted == 0
    assert verdict.grade == "poor"
    assert any("baseline" in reason for reason in verdict.reasons)


def test_under_noise_there_is_no_reference_and_the_baselines_decide():
    policy = last_policy(problem(noise={"x": 0.3}), "lqr")
    best, worse = verdict_on(policy), verdict_on(detuned(policy, 0.7))
    assert "noise" in best.reference
    assert (best.starts.gap, best.grade) == (None, "good")
    assert worse.grade != "good"


def test_a_policy_that_breaks_a_constraint_is_poor():
    plant = GuardedPlant(problem(constraints=["x >= 0.2"]))
    policy = open_loop_policy(plant, [[-1]])
    policy.controller = policy.controller._replace(guard=policy.controller.guard._replace(advance=0))
    verdict = verdict_on(policy)
    assert verdict.starts.breaches > 0
    assert verdict.grade == "poor"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "good"),
        ({"gap": 0.06}, "fair"),
        ({"gap": 0.3}, "poor"),
        ({"loss_to_baseline": 0.01}, "fair"),
        ({"trusted": 0.5}, "fair"),
        ({"breaches": 1}, "poor"),
        ({"unfinished": 1}, "poor"),
    ],
)
def test_the_grade_is_the_worst_mark(change, expected):
    sound = {"runs": 50, "gap": 0.01, "trusted": 1.0}
    assert grade({"starts": Group(**sound | change), "shocks": Group(**sound)})[0] == expected


def test_trusted_states_are_close_to_the_optimum_on_fresh_draws():
    policy, _ = solved(problem(CART, dynamics={"q": "v", "v": "f - v^3"}, shock={"std": 1}), "lqr")
    random, planner = np.random.default_rng(9), Planner.of(policy.problem, 3, 100)
    conditions, begun = Conditions(policy.hold, policy.hold), scenarios.starts(policy.plant, random, 50)
    shocked = scenarios.along(policy.plant, begun, policy.simulate(begun, conditions), random, 300, shocked=True)
    optimum = np.array([planner.best(origin_of(shocked, row), 1, random).cost for row in range(300)])
    close = policy.simulate(shocked, conditions).cost <= 1.1 * optimum
    trusted = policy.control(shocked, policy.hold).status == TRUSTED
    assert close.mean() < 0.93
    assert trusted.mean() > 0.4
    assert close[trusted].mean() >= 0.95


def test_a_comparison_uses_the_same_runs_for_all(exact):
    worse, best, again = compare([detuned(exact, 0.5), exact, exact], 20, 0)
    assert best == again
    assert (best.shocks.gap, best.starts.wins, worse.starts.wins) == (0, 20, 0)
    assert worse.starts.gap == pytest.approx(math.log(5) / 4, rel=0.01)


def offer_in_turn(plant, options, resources):
    assert resources.deadline == math.inf
    for factor in (0.2, 1.0, 0.5):
        yield Progress("offering", 0.5, candidate=detuned(last_policy(plant.problem, "lqr"), factor))


def test_the_driver_keeps_the_best_candidate(exact):
    solver = Solver("offers", Options, lambda problem: [], f"{__name__}:offer_in_turn", lambda problem: 0.2)
    policy, _ = artifact.load(driver.solve(problem(), solver, Options()))
    assert (policy.tensors["gains"] == exact.tensors["gains"]).all()


def test_a_policy_that_diverges_fails():
    with pytest.raises(SolverError, match=r"diverged|finite"):
        solved(
            problem(dynamics={"x": "9*x^3 + u"}, controls=[{"name": "u", "bounds": [-1, 1]}], start={"mean": 2}), "lqr"
        )


def test_a_time_limit_ends_training_early_with_a_policy():
    _, manifest = solved(example("docking"), "neural-hjb", time_limit=4, steps=10**6)
    assert manifest.training.get("step", 0) < 10**4
    assert manifest.verdict["starts"]["gap"] < 0.1


def test_a_shock_that_no_control_could_survive_is_left_out_and_never_trusted():
    built = problem(
        states=["q", "v", "a"],
        controls=[{"name": "u", "bounds": [-3, 3]}],
        dynamics={"q": "v", "v": "a", "a": "(u - a)/0.02"},
        terminal_cost="10*(q - 0.5)^2 + v^2",
        running_cost="0.1*u^2",
        constraints=["q <= 0.6"],
        start={"mean": [0, 0.2, 0], "std": 0.05},
        shock={"std": [0.1, 1.5, 0.05]},
    )
    policy, manifest = solved(built, "ilqr")
    assert manifest.verdict["infeasible_cases"] > manifest.verdict["shocks"]["breaches"]
    assert policy.control(cases(0.5, [0.45, 1.2, 0]), policy.hold).status[0] != TRUSTED


def test_a_slow_machine_does_not_cost_the_trust(monkeypatch):
    monkeypatch.setattr("ustar.solvers.verdict.judge._OVERRUN", 0.0)
    assert solved(problem(), "lqr")[1].verdict["starts"]["trusted"] > 0.85
