"""Backups at many states, on all cores."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.compiled.kernel import copy, entry
from ustar.models.policy.bellman import Bellman, assess, back_up
from ustar.models.simulation import Cases
from ustar.solvers.streams import cores

_FEWEST_ROWS = 64  # that are worth a thread
_THREADS = ThreadPoolExecutor(cores(), "backup")


class Backups(NamedTuple):
    values: Floats
    controls: Floats
    details: Floats  # what `assess` leaves in its work

    def outcomes(self, bellman: Bellman) -> tuple[Floats, Floats, Floats, Floats]:
        """Weights and V, shaped (rows, outcomes); then the points and V's gradients, with an axis more."""
        count, axes = bellman.outcomes, len(bellman.train.layout)
        weights, values, rest = np.split(self.details[:, 1:], [count, 2 * count], axis=1)
        points, gradients = rest.reshape(len(rest), 2, count, axes).swapaxes(0, 1)
        return weights, values, points, gradients


@entry
def _back_up_rows(
    bellman: Bellman,
    t: Floats,
    x: Floats,
    parameters: Floats,
    improve: bool,
    found: Backups,
    first: int,
    every: int,
    deadline: float,
    work: Floats,
) -> None:
    has_details = found.details.shape[1] > 0
    for block in range(first * 32, len(t), every * 32):
        if clock() > deadline:
            return
        for row in range(block, min(block + 32, len(t))):
            u = found.controls[row]
            if improve:
                back_up(bellman, t[row], x[row], parameters[row], bellman.step, u, work)
            found.values[row] = assess(
                bellman, t[row], x[row], parameters[row], bellman.step, u, work, has_details, work[len(u) :]
            )
            copy(work[len(u) :], found.details[row], found.details.shape[1])


def back_up_all(
    bellman: Bellman, cases: Cases, controls: Floats | None = None, detailed: bool = False, deadline: float = math.inf
) -> Backups:
    """With the best controls, or with the given ones. Raises `TimeoutError` at the deadline."""
    count, size = len(cases.t), (1 + 2 * bellman.outcomes * (1 + len(bellman.train.layout))) * detailed
    found = Backups(
        np.empty(count),
        np.empty((count, len(bellman.first))) if controls is None else controls,
        np.empty((count, size)),
    )
    threads = min(cores(), 1 + count // (_FEWEST_ROWS * (1 if controls is None else 10)))

    def run(first: int) -> None:
        _back_up_rows(bellman, *cases, controls is None, found, first, threads, deadline, np.empty(bellman.scratch))

    others = [_THREADS.submit(run, first) for first in range(1, threads)]
    run(0)
    for other in others:
        other.result()
    if clock() > deadline:
        raise TimeoutError
    return found
