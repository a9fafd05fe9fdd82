"""Whether a state is like those in which the policy was checked and found good.

It must lie inside an ellipsoid around the checked runs at its time, and the value must obey the HJB equation
there about as well as it did where the policy passed. The verdict calibrates both limits.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import dot, inlined, kernel
from ustar.models.plant import Plant, rates
from ustar.models.policy.laws import worth
from ustar.models.policy.quadratic import locate, shortest
from ustar.models.policy.tensors import Tensors
from ustar.models.problem import Problem

_OPENING = 0.06  # of the horizon
_INSTANT = 1e-3  # of a hold: the step over which the value's rate of change is taken


class Trust(NamedTuple):
    """`size` counts the states and then the parameters."""

    times: Floats  # (knots,)
    centres: Floats  # (knots, size)
    whitening: Floats  # (knots, size, size), or (knots, 1, size) for a diagonal one
    limits: Floats  # of the distance and the residual; a negligible cost; the longest time to go; the leniency
    ranges: Floats  # (2, size): outside these nothing is trusted


def read_trust(problem: Problem, tensors: Tensors) -> Trust:
    """With no trust among the tensors, nothing is trusted."""
    states, parameters = problem.layout.states, problem.layout.parameters
    ranges = np.hstack([np.tile([states.low, states.high], problem.layout.agents), [parameters.low, parameters.high]])
    size = ranges.shape[1]
    if "trust_limits" not in tensors.arrays:
        return Trust(np.arange(2.0), np.zeros((2, size)), np.zeros((2, 1, size)), np.zeros(5), ranges)
    knots = max(len(tensors.take("trust_times", None)), 2)
    rows = 1 if tensors.take("trust_whitening", None, None, None).shape[1] == 1 else size
    return Trust(
        tensors.take("trust_times", knots),
        tensors.take("trust_centres", knots, size),
        tensors.take("trust_whitening", knots, rows, size),
        tensors.take("trust_limits", 5),
        ranges,
    )


@kernel
def distance(trust: Trust, plant: Plant, t: float, x: Floats, parameters: Floats, work: Floats) -> float:
    """From the ellipsoid's centre, in its own measure; infinite outside the ranges. `work` holds `size` numbers."""
    size = trust.centres.shape[1]
    n = size - len(parameters)
    k, share = locate(trust.times, t)
    for i in range(size):
        value = x[i] if i < n else parameters[i - n]
        if not trust.ranges[0, i] <= value <= trust.ranges[1, i]:
            return math.inf
        value -= (1 - share) * trust.centres[k, i] + share * trust.centres[k + 1, i]
        work[i] = shortest(plant, i, value) if i < n else value
    before, after, total = trust.whitening[k], trust.whitening[k + 1], 0.0
    for i in range(size):
        if len(before) == 1:
            total += (work[i] * ((1 - share) * before[0, i] + share * after[0, i])) ** 2
        else:
            total += ((1 - share) * dot(before[i], work, size) + share * dot(after[i], work, size)) ** 2
    return math.sqrt(total)


@inlined
def residual(
    trust: Trust,
    law: Any,
    plant: Plant,
    t: float,
    x: Floats,
    parameters: Floats,
    hold: float,
    u: Floats,
    value: float,
    work: Floats,
) -> float:
    """|dV/dt + L - ρV| under u, times the time to go, as a share of V. `work` holds an x, a u and the law's.

    It counts less at the very beginning, by the leniency: starts are checked densely, and often lie on a ridge of V.
    """
    size = plant.agents * plant.states
    moved, spare, work = work, work[size:], work[size + plant.agents * plant.controls :]
    running, pair = rates(plant, t, x, u, parameters, moved, work)
    h = _INSTANT * hold if t + _INSTANT * hold <= plant.horizon else -_INSTANT * hold
    for i in range(size):
        moved[i] = x[i] + h * moved[i]
    slope = (worth(law, plant, t + h, moved, parameters, hold, spare, work) - value) / h
    to_go = min(plant.horizon - t, trust.limits[3]) / (1 + trust.limits[4] * max(1 - t / plant.horizon / _OPENING, 0.0))
    return float(abs(slope + running + pair - plant.discount * value) * to_go / (abs(value) + trust.limits[2]))
