import numpy as np
import pytest
from scipy.integrate import simpson
from scipy.linalg import expm
from scipy.optimize import minimize

import ustar
from tests.helpers import SLIDER, cases, example, last_policy, problem
from ustar.models.policy import artifact
from ustar.models.simulation import Conditions
from ustar.solvers import driver
from ustar.solvers.catalogue import choose
from ustar.solvers.nash.game import Game
from ustar.solvers.nash.play import Play
from ustar.solvers.trajectory.plans import Origin

# Each is drawn to the other, the second four times as much.
Q, R = np.array([1.0, 4]), np.array([1.0, 0.5])
DUEL = SLIDER | {
    "agents": {"count": 2, "play": "nash", "constants": {"q": Q.tolist(), "r": R.tolist()}},
    "running_cost": "r*u^2",
    "pair_cost": "q*(x - other.x)^2",
    "terminal_cost": "2*x^2",
    "start": {"mean": [1, -0.5], "std": 0.3},
}


def stored(built, seconds):
    solver, options, _ = choose(built, "auto", {"time_limit": seconds})
    assert solver.name == "nash"
    return ustar.load(driver.solve(built, solver, options))


def closed_form(t, x, hold, together=False):
    """The mean controls over a hold and each agent's cost, from dx = -p/2r, dp = -2q(x - other), p(1) = 4x(1)."""
    pull = 2 * (Q.sum() if together else Q[:, None]) * np.array([[1, -1], [-1, 1]])
    flow = np.block([[np.zeros((2, 2)), np.diag(-0.5 / R)], [-pull, np.zeros((2, 2))]])
    ends = np.hstack([-4 * np.eye(2), np.eye(2)]) @ expm(flow * (1 - t))
    first, times = np.append(x, np.linalg.solve(ends[:, 2:], -ends[:, :2] @ x)), np.linspace(0, 1 - t, 201)
    path = np.array([expm(flow * time) @ first for time in times])
    rates = path[:, 2:] ** 2 / (4 * R) + Q * (path[:, :1] - path[:, 1:2]) ** 2
    return ((expm(flow * hold) @ first)[:2] - x) / hold, simpson(rates, x=times, axis=0) + 2 * path[-1, :2] ** 2


@pytest.fixture(scope="module")
def duel():
    return stored(problem(DUEL), None)


@pytest.mark.parametrize("options", [{"budget_ms": 0}, {"budget_ms": 5000, "refine": "always"}])
@pytest.mark.parametrize(("t", "x"), [(0, [1, -0.5]), (0.3, [-2, 1]), (0.9, [0.4, 0.7])])
def test_a_linear_quadratic_game_matches_its_closed_form(duel, t, x, options):
    answer, (u, costs) = duel.control(t, x, **options), closed_form(t, np.array(x), duel.hold)
    assert (answer.status == "refined") == ("refine" in options)
    assert answer.u == pytest.approx(u, rel=0.005)
    assert answer.values == pytest.approx(costs, rel=0.001)
    assert answer.value == pytest.approx(costs.sum(), rel=0.001)
    assert duel.simulate(t=t, x=x)["cost"] == pytest.approx(costs.sum(), rel=0.002)


def test_the_verdict_has_each_agents_cost_and_gain_and_the_price_of_selfishness():
    verdict = stored(problem(DUEL, start={"mean": [1, -0.5], "std": 1e-3}), None).verdict
    plays, (alone, together) = (
        verdict["game"]["starts"],
        (closed_form(0, np.array([1, -0.5]), 1, way)[1] for way in (False, True)),
    )
    assert (verdict["grade"], plays["solved"]) == ("good", 1)
    assert plays["costs"] == pytest.approx(alone, rel=0.002)
    assert plays["worst_gain"] < 1e-5
    assert plays["cooperative_ratio"] == pytest.approx(alone.sum() / together.sum(), rel=0.002)
    assert plays["cooperative_ratio"] > 1.02


def test_the_jacobian_is_the_fields():
    built = problem(example("crossing").document, constraints=["v >= 9", "hypot(s, other.s) >= 20"], discount=0.3)
    play, random = Play(Game(built), Origin(1.0, built.start.centre, np.zeros(0)), 0.05), np.random.default_rng(0)
    play.multipliers[:], (x, way) = random.random(play.multipliers.shape), 0.2 * random.normal(size=(2, play.u.size))
    slope = (play.field(x + 1e-6 * way) - play.field(x - 1e-6 * way)) / 2e-6
    play.field(x)
    assert play.jacobian() @ way == pytest.approx(slope, rel=1e-4, abs=1e-5)


def crossing_cost(own, other, x, caution):
    """Of one car, with each acceleration held for an equal time; written without the package."""
    h, paths = 5 / 400, []
    for a, (s, v) in ((own.repeat(400 // len(own)), x[0]), (other.repeat(400 // len(other)), x[1])):
        speed = v + h * (np.cumsum(a) - a / 2)
        paths.append((a, speed, s + h * (np.cumsum(speed) - speed / 2)))
    (a, v, s), (_, _, theirs) = paths
    return h * (a**2 + 0.5 * (v - 10) ** 2 + 4 * caution * np.exp(-(s**2 + theirs**2) / 50)).sum()


@pytest.mark.parametrize("shift", [0, [0.8, -0.3, 1, 0.3], [-6, 0, 6, 0]])
def test_no_car_gains_by_leaving_the_closed_loop_at_the_crossing(shift):
    built = example("crossing")
    policy = ustar.load(artifact.save(last_policy(built, "nash"), artifact.Origin(solver="nash", options={}, seed=0)))
    x, controls = (built.start.centre + shift).reshape(2, 2), []
    first = x.copy()
    for k in range(50):
        controls.append(a := policy.control(0.1 * k, x.ravel(), hold=0.1, budget_ms=5000, refine="always").u)
        x = x + np.column_stack([0.1 * x[:, 1] + 0.005 * a, 0.1 * a])
    for car, caution in enumerate((15, 60)):
        own, other = np.array(controls).T[[car, 1 - car]]
        given = other, first[[car, 1 - car]], caution
        best = min(
            minimize(crossing_cost, guess, given, bounds=[(-5, 2.5)] * len(guess)).fun
            for guess in (own, np.full(25, -3.0), np.full(25, 2.5))
        )
        assert 0.995 <= best / crossing_cost(own, *given) <= 1


def test_a_shared_constraint_is_kept_and_a_lost_state_is_flagged():
    built = problem(DUEL, constraints=["abs(x - other.x) >= 1"])
    policy = last_policy(built, "nash")
    runs = policy.simulate(cases(0, [[1, -0.5], [1.3, -0.2]]), Conditions(policy.hold, built.step))
    assert runs.breach.max() == 0
    assert np.ptp(runs.x[:, -1], axis=1) == pytest.approx([1, 1], abs=0.02)
    local = ustar.load(artifact.save(policy, artifact.Origin(solver="nash", options={}, seed=0)))
    assert local.control(0.1, [[1, -0.6], [0, 0.1]], budget_ms=5000).status == ["refined", "infeasible"]
