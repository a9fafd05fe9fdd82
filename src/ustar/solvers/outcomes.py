"""How runs are scored, wherever policies are compared."""

import math

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.plant import TOLERANCE
from ustar.models.policy.policy import Policy
from ustar.models.problem import Problem
from ustar.models.simulation import Cases, Conditions, Runs
from ustar.solvers import scenarios
from ustar.solvers.streams import cores

NOISY_PATHS = 16  # from each case
NEGLIGIBLE = 0.05  # of the usual cost from a start: the least that a share is taken of
SECONDS_PER_OPERATION = 3e-10
_TAIL, _DOUBLINGS, _LONGEST_SPAN = 0.003, 7, 20_000  # of the cost; of the first guess at a span; in holds


def unfinished(problem: Problem, runs: Runs) -> np.ndarray:
    return np.asarray(runs.diverged | (problem.must_stop & (runs.stop < 0)))


def outcome(problem: Problem, runs: Runs) -> Floats:
    """Each run's cost; infinite if it diverged, broke a constraint or never reached a stop that it needs."""
    return np.where(unfinished(problem, runs) | (runs.breach > TOLERANCE), np.inf, runs.cost)


def is_no_worse(problem: Problem, costs: Floats, others: Floats) -> bool:
    """Case by case, so that a few costly cases cannot decide it. Under noise, on the mean and beyond chance."""
    if problem.is_noisy and np.isfinite([costs, others]).all():
        return bool((costs - others).mean() <= 2 * (costs - others).std() / math.sqrt(len(costs)))
    with np.errstate(invalid="ignore"):
        change = np.nan_to_num((costs - others) / (np.abs(costs) + np.abs(others)))
    return bool((change + np.isinf(costs) - np.isinf(others)).mean() <= 0)


def fine_conditions(policy: Policy, seed: int) -> Conditions:
    """At the policy's own hold, integrated in steps of at most half of it: finer than any solver's."""
    return Conditions(policy.hold, min(policy.hold, policy.problem.step) / 2, policy.span, seed=seed, threads=cores())


def run_seconds(policy: Policy) -> float:
    """About how long one fine run takes, from the size of the work, so that it is the same on every run."""
    conditions = fine_conditions(policy, 0)
    rate = (policy.operations + 1000) / conditions.hold + 5 * (policy.plant.operations + 100) / conditions.step
    duration = policy.span
    if policy.problem.equations.stops:
        runs = policy.simulate(scenarios.starts(policy.plant, np.random.default_rng(0), 8), conditions)
        duration = float(runs.samples.mean()) * policy.hold
    return SECONDS_PER_OPERATION * duration * rate


def settling_span(
    policy: Policy,
    random: np.random.Generator,
    resting_cost: float = 0.0,
    quick: float = 0.0,
    deadline: float = math.inf,
) -> float:
    """With no horizon: long enough for the policy's runs to stop, or for their cost to die out.

    Its own span is a first guess. Controls are held for at least `quick`.
    """
    problem = policy.problem
    longest = min(8 / (problem.discount + 1e-300), _LONGEST_SPAN * policy.hold, policy.span * 2**_DOUBLINGS)
    cases, span, before = scenarios.starts(policy.plant, random, 32), policy.span, np.full(32, np.nan)
    while span < longest and clock() < deadline:
        runs = policy.simulate(cases, Conditions(max(policy.hold, quick), problem.step, span, threads=cores()))
        costs, is_over = np.where(runs.diverged, 0, runs.cost - resting_cost * span), runs.stop >= 0
        if is_over.mean() > 0.9 or (
            not problem.must_stop and np.abs(costs - before).sum() <= _TAIL * np.abs(costs).sum()
        ):
            span *= 3 if problem.must_stop else 1.5
            break
        span, before = 2 * span, costs
    return policy.hold * math.ceil(min(span, longest) / policy.hold)


def draw_cases(policy: Policy, random: np.random.Generator, starts: int, shocks: int, en_route: int = 0) -> list[Cases]:
    """Starts, then shocked and unshocked points on the policy's own runs from them."""
    begun = scenarios.starts(policy.plant, random, starts)
    runs = policy.simulate(begun, fine_conditions(policy, int(random.integers(2**32))))
    return [
        begun,
        *(
            scenarios.along(policy.plant, begun, runs, random, count, shocked)
            for count, shocked in ((shocks, True), (en_route, False))
        ),
    ]
