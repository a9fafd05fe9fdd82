"""Fits a policy's region of trust to the cases that the verdict checked."""

import math
from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from ustar.models.arrays import Floats
from ustar.models.policy.policy import Policy
from ustar.models.policy.trust import points_of
from ustar.models.simulation import Cases, Runs

_KNOTS, _SAMPLES = 9, 12
_FULL_UP_TO = 32  # states and parameters; past this the ellipsoid keeps to the axes
_THINNEST = 0.15  # of the ellipsoid, in state scales
_TIME_WEIGHTS = (4.0, 40.0)  # over the horizon
# At most 5% of trusted states may fail. To leave room for chance, this many cases must pass, and
# this many more for each trusted one that fails.
_FEWEST_TRUSTED, _PER_FAILURE = 19, 35
_RATIOS = (1e9, 2.0, 1.5, 1.25, 1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)


def calibrate(policy: Policy, cases: Cases, runs: Runs, passed: np.ndarray, checked: np.ndarray) -> Policy:
    """The radius and ratio that trust the most cases, each judged without itself, with few failures among them."""
    if passed.sum() < _FEWEST_TRUSTED:
        return policy
    horizon, size = policy.problem.horizon, cases.x.shape[1] + cases.parameters.shape[1]
    nobody = np.zeros((size + 1, 0))
    tensors = _ellipsoids(policy, cases, runs, passed) | {"trust_passed": nobody, "trust_failed": nobody}
    tensors["trust_limits"] = np.array([0, 0, 1 / horizon])
    points, distances = points_of(policy.with_trust(tensors).trust, policy.plant.plant, cases.take(checked))
    passed = passed[checked]
    most, best = 0, None
    for weight in _TIME_WEIGHTS:
        weighed = points * np.append(np.ones(size), weight)
        apart = cdist(weighed, weighed)
        np.fill_diagonal(apart, np.inf)
        to_passed, to_failed = (apart[:, side].min(axis=1, initial=np.inf) for side in (passed, ~passed))
        for radius, ratio in product(np.sort(distances[passed & np.isfinite(distances)])[::-1] * 1.1, _RATIOS):
            trusted = (distances < radius) & (to_passed < ratio * to_failed)
            count = trusted.sum()
            if count > most and count >= _FEWEST_TRUSTED + _PER_FAILURE * (trusted & ~passed).sum():
                limits = np.array([radius, ratio, weight / horizon])
                most, best = (
                    count,
                    {"trust_limits": limits, "trust_passed": weighed[passed].T, "trust_failed": weighed[~passed].T},
                )
    return policy.with_trust(tensors | best) if best else policy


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
        if len(scale) <= _FULL_UP_TO:
            variances, axes = np.linalg.eigh(offsets.T @ offsets)
            whitening.append((axes / np.sqrt(variances + _THINNEST**2)) @ axes.T / scale)
        else:
            whitening.append(1 / np.sqrt((offsets**2).sum(axis=0, keepdims=True) + _THINNEST**2) / scale)
        centres.append(centre)
    return {"trust_times": times, "trust_centres": np.array(centres), "trust_whitening": np.array(whitening)}
