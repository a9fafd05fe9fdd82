"""Whether a state lies where the policy was checked and found good.

It must be inside an ellipsoid around the checked runs at its time, and nearer to checked cases that passed
than to one that failed, by a calibrated ratio.
"""

import math
from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import dot, entry, kernel
from ustar.models.plant import Plant
from ustar.models.policy.quadratic import locate, shortest
from ustar.models.policy.tensors import Tensors
from ustar.models.problem import Problem
from ustar.models.simulation import Cases


class Trust(NamedTuple):
    """A point is (x, parameters) less the centre at its time, whitened, and then its time."""

    times: Floats  # (knots,)
    centres: Floats  # (knots, size)
    whitening: Floats  # (knots, size, size), or (knots, 1, size) for a diagonal one
    passed: Floats  # (size + 1, cases)
    failed: Floats
    limits: Floats  # the ellipsoid's radius, the ratio, and the weight of time
    ranges: Floats  # (2, size): outside these nothing is trusted
    scratch: int


def read_trust(problem: Problem, tensors: Tensors) -> Trust:
    layout = problem.layout
    ranges = np.hstack(
        [
            np.tile([layout.states.low, layout.states.high], layout.agents),
            [layout.parameters.low, layout.parameters.high],
        ]
    )
    size = ranges.shape[1]
    if "trust_limits" not in tensors.arrays:
        nowhere = np.zeros((size + 1, 0))
        return Trust(
            np.arange(2.0),
            np.zeros((2, size)),
            np.zeros((2, 1, size)),
            nowhere,
            nowhere,
            np.zeros(3),
            ranges,
            2 * size + 1,
        )
    times = tensors.take("trust_times", None)
    knots = max(len(times), 2)
    rows = 1 if tensors.take("trust_whitening", None, None, None).shape[1] == 1 else size
    passed, failed = (tensors.take(name, size + 1, None) for name in ("trust_passed", "trust_failed"))
    return Trust(
        tensors.take("trust_times", knots),
        tensors.take("trust_centres", knots, size),
        tensors.take("trust_whitening", knots, rows, size),
        passed,
        failed,
        tensors.take("trust_limits", 3),
        ranges,
        2 * size + 1 + passed.shape[1] + failed.shape[1],
    )


@kernel
def place(trust: Trust, plant: Plant, t: float, x: Floats, parameters: Floats, point: Floats, work: Floats) -> float:
    """Write the point, and return its distance from the centre: infinite outside the ranges."""
    size = trust.centres.shape[1]
    n = size - len(parameters)
    k, share = locate(trust.times, t)
    inside = True
    for i in range(size):
        value = x[i] if i < n else parameters[i - n]
        inside = inside and trust.ranges[0, i] <= value <= trust.ranges[1, i]
        value -= (1 - share) * trust.centres[k, i] + share * trust.centres[k + 1, i]
        work[i] = shortest(plant, i, value) if i < n else value
    for i in range(size):
        if trust.whitening.shape[1] == 1:
            point[i] = work[i] * ((1 - share) * trust.whitening[k, 0, i] + share * trust.whitening[k + 1, 0, i])
        else:
            point[i] = (1 - share) * dot(trust.whitening[k, i], work, size) + share * dot(
                trust.whitening[k + 1, i], work, size
            )
    point[size] = t * trust.limits[2]
    return math.sqrt(dot(point, point, size)) if inside else math.inf


@kernel
def _nearest(cases: Floats, point: Floats, distances: Floats) -> float:
    count, least = cases.shape[1], math.inf
    for i in range(len(cases)):
        row, at = cases[i], point[i]
        for c in range(count):
            distances[c] = (distances[c] if i else 0.0) + (row[c] - at) ** 2
    for c in range(count):
        least = min(least, distances[c])
    return math.sqrt(least)


@kernel
def is_trusted(trust: Trust, plant: Plant, t: float, x: Floats, parameters: Floats, work: Floats) -> bool:
    point, work = work, work[len(trust.passed) :]
    if not place(trust, plant, t, x, parameters, point, work) < trust.limits[0]:
        return False
    if not trust.failed.shape[1]:
        return True
    return bool(_nearest(trust.passed, point, work) < trust.limits[1] * _nearest(trust.failed, point, work))


@entry
def _place_rows(trust: Trust, plant: Plant, cases: Cases, points: Floats, distances: Floats, work: Floats) -> None:
    for row in range(len(points)):
        distances[row] = place(trust, plant, cases.t[row], cases.x[row], cases.parameters[row], points[row], work)


def points_of(trust: Trust, plant: Plant, cases: Cases) -> tuple[Floats, Floats]:
    """Each case's point, and its distance from the centre."""
    points, distances = np.empty((len(cases.t), len(trust.passed))), np.empty(len(cases.t))
    _place_rows(trust, plant, cases, points, distances, np.empty(trust.scratch))
    return points, distances
