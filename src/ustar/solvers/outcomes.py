"""How runs are scored, wherever policies are compared."""

import math

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.plant import TOLERANCE
from ustar.models.policy.policy import Policy
from ustar.models.problem import Problem
from ustar.models.simulation import Cases, Conditions, Runs
from ustar.solvers import scenarios

NOISY_PATHS = 16  # from each case
NEGLIGIBLE = 0.05  # of the usual cost from a start: the least that a share is taken of
_SECONDS_PER_OPERATION = 3e-10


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


def finite(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def fine_conditions(policy: Policy, seed: int) -> Conditions:
    """At the policy's own hold, integrated in steps of at most half of it: finer than any solver's."""
    return Conditions(policy.hold, min(policy.hold, policy.problem.step) / 2, policy.span, seed=seed)


def run_seconds(policy: Policy) -> float:
    """About how long one fine run takes, from the size of the work, so that it is the same on every run."""
    conditions = fine_conditions(policy, 0)
    rate = (policy.operations + 1000) / conditions.hold + 5 * (policy.plant.operations + 100) / conditions.step
    return _SECONDS_PER_OPERATION * policy.span * rate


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
