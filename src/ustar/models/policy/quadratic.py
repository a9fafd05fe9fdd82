"""A value function that is quadratic around a path, tabulated in time.

For each block of x, V = ½ δᵀ M δ with δ = (x - centre, parameters - their defaults, 1), and V sums the blocks.
Between knots M and the centre are interpolated; `bends` makes the centre's path a parabola.
"""

from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import dot, kernel
from ustar.models.errors import InputError
from ustar.models.plant import Plant, wrap
from ustar.models.policy.tensors import Tensors
from ustar.models.problem import Problem


class Quadratic(NamedTuple):
    times: Floats  # (knots,), at least two, increasing
    centres: Floats  # (knots, states)
    bends: Floats  # (knots, states): at a share s of the next interval, the centre is s(1 - s) of this off the chord
    matrices: Floats  # (knots, blocks, d, d)
    defaults: Floats  # (parameters,)


def read_quadratic(problem: Problem, tensors: Tensors) -> Quadratic:
    times, size = tensors.take("times", None), len(problem.x_names)
    if len(times) < 2 or (np.diff(times) <= 0).any():
        raise InputError.at("/tensors/times", "expected at least two times, increasing")
    blocks = 1 if tensors.take("matrices", None, None, None, None).shape[1] == 1 else problem.layout.agents
    d = size // blocks + problem.layout.parameters.size + 1
    centres, bends = tensors.take("centres", len(times), size), tensors.take("bends", len(times), size)
    return Quadratic(
        times,
        centres,
        bends,
        tensors.take("matrices", len(times), blocks, d, d),
        tensors.take("defaults", problem.layout.parameters.size),
    )


def homogeneous(hessian: Floats, gradient: Floats, value: Floats) -> Floats:
    """The matrices M for which ½ (δ, 1)ᵀ M (δ, 1) has this Hessian, gradient and value at δ = 0."""
    top = np.concatenate([hessian, gradient[..., None]], axis=-1)
    bottom = np.concatenate([gradient, 2 * np.asarray(value)[..., None]], axis=-1)
    return np.concatenate([top, bottom[..., None, :]], axis=-2)


@kernel
def locate(times: Floats, t: float) -> tuple[int, float]:
    """The interval that holds t, and the share of it that has passed."""
    low, high = 0, len(times) - 1
    for _ in range(32):
        if high - low <= 1:
            break
        middle = (low + high) // 2
        low, high = (middle, high) if times[middle] <= t else (low, middle)
    return low, min(max((t - times[low]) / (times[high] - times[low]), 0.0), 1.0)


@kernel
def shortest(plant: Plant, index: int, difference: float) -> float:
    """A difference in component `index` of x, the short way round if that is periodic."""
    k = index % plant.states
    if not plant.walls[2, k]:
        return difference
    period = float(plant.walls[1, k] - plant.walls[0, k])
    return wrap(difference + period / 2, period) - period / 2


@kernel
def evaluate_quadratic(
    table: Quadratic,
    plant: Plant,
    k: int,
    share: float,
    x: Floats,
    parameters: Floats,
    gradient: Floats,
    offsets: Floats,
) -> float:
    """Returns V and writes ∂V/∂x. Leaves the last block's δ in `offsets`."""
    blocks, d, count = table.matrices.shape[1], table.matrices.shape[2], len(table.defaults)
    size, value = d - count - 1, 0.0
    for a in range(count):
        offsets[size + a] = parameters[a] - table.defaults[a]
    offsets[d - 1] = 1.0
    for block in range(blocks):
        for a in range(size):
            i = block * size + a
            chord = table.centres[k + 1, i] - table.centres[k, i]
            centre = table.centres[k, i] + share * (chord + (1 - share) * table.bends[k, i])
            offsets[a] = shortest(plant, i, x[i] - centre)
        for a in range(d):
            slope = (1 - share) * dot(table.matrices[k, block, a], offsets, d)
            slope += share * dot(table.matrices[k + 1, block, a], offsets, d)
            value += offsets[a] * slope / 2
            if a < size:
                gradient[block * size + a] = slope
    return value
