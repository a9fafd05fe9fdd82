"""Cross approximation: a train from a function's values along a few fibres of the grid of nodes.

Core k sees the function on (rows × all nodes of axis k × columns). Rows index the axes before it and columns those
after it. Both are chosen by maxvol and a few more are added, which makes the fit a stable least-squares one and lets
the rank grow.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lu

from ustar.models.arrays import Floats, Integers
from ustar.models.trains.bases import Basis
from ustar.models.trains.train import FunctionTrain, right_orthogonal, truncated

_DOMINANCE, _SWAPS = 1.05, 100
_FRESH = 1000


def maxvol(matrix: Floats) -> Integers:
    """As many rows of a tall matrix as it has columns, of which all others are combinations with small weights."""
    rank = matrix.shape[1]
    order, lower, _ = lu(matrix, p_indices=True, check_finite=False)
    rows = np.argsort(order)[:rank]
    weights = lower[order] @ np.linalg.inv(lower[:rank])
    for _ in range(_SWAPS):
        i, j = divmod(int(np.abs(weights).argmax()), rank)
        if abs(weights[i, j]) <= _DOMINANCE:
            break
        weights -= np.outer(weights[:, j], (weights[i] - np.eye(1, rank, j)[0]) / weights[i, j])
        rows[j] = i
    return rows


def _extended(
    rows: Integers, interface: Floats, core: Floats, extra: Integers, carried: Floats
) -> tuple[Integers, Floats, Floats]:
    """One axis further: maxvol's rows with the extra ones; the product of the cores at them; and at the extra alone."""
    candidates = (interface @ core.reshape(len(core), -1)).reshape(-1, core.shape[2])
    chosen, axis = maxvol(candidates), rows.shape[1]
    carried = np.einsum("ea,aeb->eb", carried, core[:, extra[:, axis]])
    rows = np.vstack([np.column_stack([rows[chosen // core.shape[1]], chosen % core.shape[1]]), extra[:, : axis + 1]])
    kept = list({row.tobytes(): k for k, row in enumerate(rows)}.values())
    return rows[kept], np.vstack([candidates[chosen], carried])[kept], carried


class Cross:
    """The fibres of one sweep. They stay as they are, so that a function that has changed a little can be fitted again.

    Where the fibres would cover most of the grid, there is one that is all of it.
    """

    def __init__(self, guess: FunctionTrain, rank: int, tolerance: float, extra: Floats) -> None:
        """`extra` are points at which to look besides those of maxvol: half give rows, and half columns."""
        self.bases, self._rank, self._tolerance = guess.bases, rank, tolerance / len(guess.bases) ** 0.5
        self._sizes = [basis.size for basis in self.bases]
        nearest = [basis.nearest(x) for x, basis in zip(extra.T, self.bases, strict=True)]
        self._extra, others = np.array_split(np.column_stack(nearest), 2)
        self.is_whole = math.prod(self._sizes) <= fibre_points(self._sizes, rank + len(others))
        self._rows, self._columns = [np.zeros((1, 0), np.int64)], [np.zeros((1, 0), np.int64)]
        self._points, self._found = list[Floats](), list[int]()
        self._nodes, self._starts = (
            np.concatenate([basis.nodes for basis in self.bases]),
            np.cumsum([0, *self._sizes[:-1]]),
        )
        if self.is_whole:
            grids = np.meshgrid(*(basis.nodes for basis in self.bases), indexing="ij")
            self._points = [np.column_stack([grid.ravel() for grid in grids])]
            return
        interface, carried = np.ones((1, 1)), np.ones((len(others), 1))
        for core in right_orthogonal(guess.values_on(self.bases))[:0:-1]:
            columns, interface, carried = _extended(self._columns[-1], interface, core.T, others[:, ::-1], carried)
            self._columns.append(columns)
        self._columns = [columns[:, ::-1] for columns in reversed(self._columns)]

    def _fibre(self, k: int) -> Floats:
        rows, columns = self._rows[k], self._columns[k]
        points = np.empty((len(rows), self._sizes[k], len(columns), len(self.bases)))
        points[..., :k] = self._nodes[rows + self._starts[:k]][:, None, None]
        points[..., k] = self.bases[k].nodes[:, None]
        points[..., k + 1 :] = self._nodes[columns + self._starts[k + 1 :]]
        return points.reshape(-1, len(self.bases))

    def fit(self, function: Callable[[int, Floats], Floats]) -> FunctionTrain:
        """`function` gets the number of a fibre and its points. The first fit chooses the rows."""
        cores, last = list[Floats](), len(self.bases) - 1
        interface, carried = np.ones((1, 1)), np.ones((len(self._extra), 1))
        rest = function(0, self._points[0])[None] if self.is_whole else interface
        for k, size in enumerate(self._sizes):
            most = self._rank
            if not self.is_whole:
                if len(self._points) == k:
                    self._points.append(self._fibre(k))
                values = function(k, self._points[k]).reshape(len(interface), -1)
                rest = np.linalg.lstsq(interface, np.eye(len(interface)), 1e-10)[0] @ values
                if len(self._rows) > k + 1:
                    most = self._found[k]
            if k == last:
                cores.append(rest.reshape(len(rest), size, 1))
                break
            columns, rest = truncated(rest.reshape(len(rest) * size, -1), self._tolerance, most)
            cores.append(columns.reshape(-1, size, columns.shape[1]))
            if self.is_whole:
                continue
            if len(self._rows) == k + 1:
                rows, interface, carried = _extended(self._rows[k], interface, cores[k], self._extra, carried)
                self._rows.append(rows)
            else:
                interface = np.ones((len(self._rows[k + 1]), 1))
                for core, nodes in zip(cores, self._rows[k + 1].T, strict=True):
                    interface = np.einsum("ea,aeb->eb", interface, core[:, nodes])
        self._found = [core.shape[2] for core in cores]
        return FunctionTrain.interpolating(self.bases, cores)


def fibre_points(sizes: Sequence[int], count: int) -> int:
    """In one sweep with `count` rows and as many columns."""
    sides = [(min(math.prod(sizes[:k]), count), min(math.prod(sizes[k + 1 :]), count)) for k in range(len(sizes))]
    return sum(rows * size * columns for size, (rows, columns) in zip(sizes, sides, strict=True))


def anywhere(bases: Sequence[Basis], random: np.random.Generator, count: int) -> Floats:
    return np.column_stack([random.uniform(basis.points[0], basis.points[-1], count) for basis in bases])


class Approximation(NamedTuple):
    train: FunctionTrain
    error: float  # relative, in the mean square, on points that the fit never saw
    evaluations: int


def cross(
    function: Callable[[Floats], Floats],
    bases: Sequence[Basis],
    tolerance: float,
    rank: int,
    random: np.random.Generator,
    sweeps: int = 12,
) -> Approximation:
    """Sweeps until the error is within `tolerance` or stops falling. Ranks grow as needed, up to `rank`."""
    evaluations, fresh = _FRESH, anywhere(bases, random, _FRESH)
    truth, best = function(fresh), Approximation(FunctionTrain.constant(bases, 1.0), math.inf, 0)

    def counted(_: int, points: Floats) -> Floats:
        nonlocal evaluations
        evaluations += len(points)
        return function(points)

    train = best.train
    for _ in range(sweeps):
        before = max(train.ranks, default=1)
        extra = anywhere(bases, random, 2 * min(before + 1, 3 + before // 4))
        train = Cross(train, rank, tolerance / 4, extra).fit(counted)
        error = float(np.linalg.norm(train(fresh) - truth) / (np.linalg.norm(truth) + 1e-300))
        has_stalled = error > 0.9 * best.error and max(train.ranks, default=1) <= before
        best = min(best, Approximation(train, error, 0), key=lambda found: found.error)
        if error <= tolerance or has_stalled:
            break
    return best._replace(evaluations=evaluations)
