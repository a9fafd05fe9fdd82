"""Fits a policy's region of trust to the cases that the verdict checked."""

import math
from itertools import product

import numpy as np

from ustar.models.arrays import Floats, Integers
from ustar.models.policy.policy import Policy
from ustar.models.simulation import Cases, Runs

_KNOTS, _SAMPLES = 9, 12
_FULL_UP_TO = 32  # states and parameters; past this the ellipsoid keeps to the axes
_RUNS_PER_AXIS, _FEW_AXES = 8, 8  # with fewer runs, a tilted ellipsoid in many states would fit those runs alone
_THINNEST = 0.15  # of the ellipsoid, in state scales
_RADII = (1.0, 0.7)  # quantiles of the passed cases' distances
# At most 5% of trusted states may fail. To leave room for chance, this many cases must pass, and this many more
# for each trusted one that fails. Each group of cases must also stay under 5% by itself.
_FEWEST_TRUSTED, _PER_FAILURE, _PER_FAILURE_IN_GROUP = 19, 35, 22
_PER_MISS, _STARTS = 20, 0.95  # trusted cases of a group for each wrong value; the share of starts that must stay
_LENIENCIES = (0, 2, 8)


def calibrate(
    policy: Policy, cases: Cases, runs: Runs, passed: np.ndarray, told: np.ndarray, group: Integers, negligible: float
) -> Policy:
    """The limits that trust the most cases, with few failures among them. An unchecked case has no `group`, -1.

    Limits within which `value` also `told` the cost come first, as long as they trust nearly all starts, group 0.
    """
    if passed.sum() < _FEWEST_TRUSTED:
        return policy
    tensors, members = _ellipsoids(policy, cases, runs, passed), group == np.arange(group.max() + 1)[:, None]
    most, best = (False, False, 0), None
    for leniency in _LENIENCIES if math.isfinite(policy.problem.horizon) else (0,):
        limits = np.array([1e300, 0, negligible, policy.span, leniency])
        distances, residuals = (
            policy.with_trust(tensors | {"trust_limits": limits}).control(cases, policy.hold).doubts.T
        )
        inside = np.isfinite(residuals) & (group >= 0)
        if (inside & passed).sum() < _FEWEST_TRUSTED:
            return policy
        radii = 1.2 * np.quantile(distances[inside & passed], _RADII) + 1e-9
        for radius, limit in product(radii, np.sort(residuals[inside & passed])[::-1]):
            near = inside & (distances < radius)
            trusted = members & near & (residuals <= limit)
            counts, failures, misses = ((trusted & rows).sum(axis=1) for rows in (inside, ~passed, ~told))
            is_safe = counts.sum() >= _FEWEST_TRUSTED + _PER_FAILURE * failures.sum()
            has_starts = bool(counts[0] >= _STARTS * (members[0] & inside).sum())
            merit = has_starts, has_starts and bool((counts >= _PER_MISS * misses).all()), int(counts.sum())
            if merit > most and is_safe and (counts >= _PER_FAILURE_IN_GROUP * failures).all():
                # A limit that a failure set lies right beside it, so it backs off; any other has room.
                limit *= 0.9 if counts.sum() < near.sum() else 2
                most, best = merit, np.array([radius, limit + 1e-6, *limits[2:]])
    return policy if best is None else policy.with_trust(tensors | {"trust_limits": best})


def _ellipsoids(policy: Policy, cases: Cases, runs: Runs, passed: np.ndarray) -> dict[str, Floats]:
    """The mean and covariance, around each of a few times, of the states on runs that passed."""
    problem, layout = policy.problem, policy.problem.layout
    rows = np.flatnonzero(passed).repeat(_SAMPLES)
    samples = (np.tile(np.linspace(0, 1, _SAMPLES) ** 2, passed.sum()) * (runs.samples[rows] - 1)).astype(int)
    t, cloud = runs.t[rows, samples], np.hstack([runs.x[rows, samples], cases.parameters[rows]])
    scale = np.concatenate(
        [np.tile(problem.state_scale, layout.agents), (layout.parameters.high - layout.parameters.low) / 2]
    )
    is_timed = math.isfinite(problem.horizon)
    times = np.linspace(0, problem.horizon, _KNOTS) if is_timed else np.arange(2.0)
    centres, whitening = [], []
    for knot in times:
        weights = np.exp(-(((t - knot) / times[1]) ** 2) * 4 * is_timed) + 1e-12
        centre = np.average(cloud, axis=0, weights=weights)
        offsets = (cloud - centre) / scale * np.sqrt(weights / weights.sum())[:, None]
        if len(scale) <= np.clip(passed.sum() / _RUNS_PER_AXIS, _FEW_AXES, _FULL_UP_TO):
            variances, axes = np.linalg.eigh(offsets.T @ offsets)
            whitening.append((axes / np.sqrt(variances + _THINNEST**2)) @ axes.T / scale)
        else:
            whitening.append(1 / np.sqrt((offsets**2).sum(axis=0, keepdims=True) + _THINNEST**2) / scale)
        centres.append(centre)
    return {"trust_times": times, "trust_centres": np.array(centres), "trust_whitening": np.array(whitening)}
