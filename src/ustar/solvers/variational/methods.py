"""Each method is an endless generator of points, each with its field. `solve` runs any of them."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.solvers.variational.regions import Box, Region

Field = Callable[[Floats], Floats]
Iterates = Iterator[tuple[Floats, Floats]]

_HALVINGS, _DETOUR = 8, 10  # of a Newton step; the steps of extragradient after one that fails


class Solution(NamedTuple):
    x: Floats
    residual: float
    iterations: int
    converged: bool


def solve(iterates: Iterates, region: Region, tolerance: float, most: int, deadline: float = math.inf) -> Solution:
    for count, (x, field) in enumerate(iterates):
        residual = region.residual(x, field)
        if not tolerance < residual < math.inf or count >= most or clock() > deadline:
            break
    return Solution(x, residual, count, residual <= tolerance)


def projection(field: Field, region: Region, x: Floats, step: float) -> Iterates:
    """x ← Π(x - step·F(x)). It needs F to be strongly monotone, and spirals outward on a rotation."""
    while True:
        yield x, (here := field(x))
        x = region.move(x, step * here)


def mirror_prox(field: Field, region: Region, x: Floats, step: float = 1.0) -> Iterates:
    """Nemirovski's method: look one move ahead, then move from x by the field there. F need only be monotone.

    The step is shortened until it suits the field's local Lipschitz constant, and otherwise grows.
    """
    while True:
        yield x, (here := field(x))
        while True:
            there = field(ahead := region.move(x, step * here))
            after = region.move(x, step * there)
            if np.linalg.norm(after - ahead) <= 0.7 * np.linalg.norm(ahead - x) or step < 1e-200:
                break
            step /= 2
        x, step = after, min(1.1 * step, 1e100)


def extragradient(field: Field, box: Box, x: Floats, step: float = 1.0) -> Iterates:
    """Korpelevich's method, which is mirror-prox under the Euclidean map."""
    return mirror_prox(field, box, x, step)


def runge_kutta(field: Field, region: Region, x: Floats, step: float = 1.0, accuracy: float = 0.3) -> Iterates:
    """Follows dx/dt = -F(x) within K by Bogacki and Shampine's pair, of orders 3 and 2.

    The step adapts so that the two agree within `accuracy` cubed of the move. Long steps of this pair damp a rotation.
    """
    first = field(x)
    while True:
        yield x, first
        while True:
            second = field(region.move(x, step / 2 * first))
            third = field(region.move(x, 0.75 * step * second))
            last = field(after := region.move(x, step * (2 * first + 3 * second + 4 * third) / 9))
            disagreement = step * np.linalg.norm(-5 * first + 6 * second + 8 * third - 9 * last) / 72
            moved = np.linalg.norm(region.move(x, step * first) - x)
            error = float(disagreement / (moved + 1e-300)) ** (1 / 3) / accuracy
            step = min(step * (min(0.9 / (error + 1e-9), 2.0) if error < 4 else 0.2), 1e100)
            if error <= 1 or step < 1e-200:
                break
        x, first = after, last


def newton(field: Field, jacobian: Callable[[Floats], Floats], box: Box, x: Floats) -> Iterates:
    """Semismooth Newton steps on x - Π(x - F(x)) = 0. Where one makes no progress, extragradient takes over a while."""
    here = field(x)
    while True:
        yield x, here
        target, matrix, residual = box.move(x, here), jacobian(x), box.residual(x, here)
        move, is_free = target - x, (box.low < target) & (target < box.high)
        rows = matrix[is_free]
        try:
            move[is_free] = np.linalg.solve(rows[:, is_free], -here[is_free] - rows[:, ~is_free] @ move[~is_free])
        except np.linalg.LinAlgError:
            move[:] = 0
        for length in 0.5 ** np.arange(_HALVINGS):
            there = field(after := box.move(x, -length * move))
            if box.residual(after, there) < (1 - 1e-4 * length) * residual:
                x, here = after, there
                break
        else:
            x, here = next(islice(extragradient(field, box, x), _DETOUR, None))
