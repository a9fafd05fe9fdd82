"""What a policy as it is served goes on to pay, from points on its runs: the data that `value` is corrected by."""

import math
from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.policy.policy import Policy
from ustar.models.simulation import Cases, Conditions
from ustar.solvers import scenarios
from ustar.solvers.outcomes import NEGLIGIBLE, outcome, run_seconds
from ustar.solvers.streams import STREAMS, in_streams

_MOST_RUNS = 2400  # in each stream
_SAMPLES, _FEWEST_SAMPLES = 36_000, 500
_EARLY = 4  # the power that crowds samples towards the beginning of a run, where states vary most


class Realised(NamedTuple):
    points: Cases
    costs: Floats
    values: Floats  # what the policy foretold
    negligible: float
    is_held: np.ndarray  # whole runs are kept back, to tell whether a fit has learned more than its own data


def realised_costs(
    policy: Policy, seconds: float, shocks: int, random: np.random.Generator, deadline: float
) -> Realised | None:
    """From about `seconds` of runs on one core: so many after `shocks` for each from a start. None if too few."""
    count = min(round(seconds / run_seconds(policy) / STREAMS / (1 + shocks)), _MOST_RUNS // (1 + shocks))
    if not count:
        return None
    each = int(np.clip(_SAMPLES / count / STREAMS / (1 + shocks), 4, 16))
    streams = in_streams(lambda own: _samples(policy, count, shocks, each, own, deadline), random)
    *points, costs, values = (np.concatenate(parts) for parts in zip(*streams, strict=True))
    if len(costs) < _FEWEST_SAMPLES:
        return None
    negligible = NEGLIGIBLE * float(np.median(np.abs(costs[::each]))) + 1e-300
    return Realised(Cases(*points), costs, values, negligible, np.arange(len(costs)) // each % 10 == 0)


def _samples(
    policy: Policy, count: int, shocks: int, each: int, random: np.random.Generator, deadline: float
) -> tuple[Floats, ...]:
    """Points on runs from starts and shocks: t, x, the parameters, the cost from there, and Φ."""
    problem, is_timed = policy.problem, math.isfinite(policy.problem.horizon)
    conditions = Conditions(policy.hold, min(policy.hold, problem.step), policy.span, deadline=deadline)
    begun = scenarios.starts(policy.plant, random, count)
    runs = policy.simulate(begun, conditions)
    shocked = scenarios.along(policy.plant, begun, runs, random, shocks * count, shocked=True)
    found = []
    for cases, paths in ((begun, runs), (shocked, policy.simulate(shocked, conditions))):
        rows = np.flatnonzero(np.isfinite(outcome(problem, paths))).repeat(each)
        shares = random.random(len(rows)) ** _EARLY * (np.arange(len(rows)) % each > 0)
        # A run that is cut off at the span leaves out the later costs of its later points.
        shares *= np.where(is_timed | (paths.stop[rows] >= 0), 1, 0.5)
        k = (shares * (paths.samples[rows] - 1)).astype(int)
        t = paths.t[rows, k]
        costs = (paths.cost[rows] - paths.paid[rows, k]) * np.exp(problem.discount * (t - cases.t[rows]))
        points = Cases(t * is_timed, paths.x[rows, k], cases.parameters[rows])
        found.append((*points, costs, policy.control(points, policy.hold).value))
    return tuple(np.concatenate(parts) for parts in zip(*found, strict=True))
