"""A function train and its algebra."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.trains.bases import Basis
from ustar.models.trains.sweeps import Packed, train_rows


def truncated(matrix: Floats, tolerance: float, most: float) -> tuple[Floats, Floats]:
    """Orthonormal columns and their weights, as few as leave out no more than `tolerance` of the norm."""
    columns, sizes, rows = np.linalg.svd(matrix, full_matrices=False)
    tails = np.sqrt(np.cumsum(sizes[::-1] ** 2))[::-1]
    rank = int(np.clip((tails > tolerance * tails[0]).sum(), 1, most))
    return columns[:, :rank], sizes[:rank, None] * rows[:rank]


def right_orthogonal(cores: Sequence[Floats]) -> list[Floats]:
    """The same tensor, with all of its norm in the first core."""
    cores = list(cores)
    for k in range(len(cores) - 1, 0, -1):
        q, r = np.linalg.qr(cores[k].reshape(len(cores[k]), -1).T)
        cores[k], cores[k - 1] = q.T.reshape(-1, *cores[k].shape[1:]), cores[k - 1] @ r.T
    return cores


@dataclass(frozen=True, eq=False)
class FunctionTrain:
    """Each core holds coefficients, shaped (left rank, its basis's size, right rank)."""

    bases: Sequence[Basis]
    cores: Sequence[Floats]

    @classmethod
    def interpolating(cls, bases: Sequence[Basis], values: Sequence[Floats]) -> "FunctionTrain":
        """From cores that hold values at the nodes."""
        return cls(bases, [basis.interpolation @ core for basis, core in zip(bases, values, strict=True)])

    @classmethod
    def constant(cls, bases: Sequence[Basis], value: float) -> "FunctionTrain":
        return cls.interpolating(bases, [np.ones((1, basis.size, 1)) for basis in bases]) * value

    @property
    def ranks(self) -> list[int]:
        return [len(core) for core in self.cores[1:]]

    @property
    def size(self) -> int:
        return sum(core.size for core in self.cores)

    @cached_property
    def packed(self) -> Packed:
        cores = [core[:, basis.columns].T for basis, core in zip(self.bases, self.cores, strict=True)]
        tables, rows, table_at, core_at = [basis.table for basis in self.bases], [], 0, 0
        for basis, core in zip(self.bases, cores, strict=True):
            right, size, left = core.shape
            rows.append([basis.family, basis.width, len(basis.breaks) - 1, table_at, size, left, right, core_at])
            table_at, core_at = table_at + len(basis.table), core_at + core.size
        stride = 1 + max(basis.width * len(core) for basis, core in zip(self.bases, self.cores, strict=True))
        flat = np.concatenate([core.ravel() for core in cores])
        return Packed(np.array(rows, np.int64), np.concatenate(tables), flat, stride, stride * (3 * len(rows) + 5))

    @property
    def operations(self) -> int:
        """About how many one value takes."""
        return sum(150 + basis.width * core[:, 0].size // 2 for basis, core in zip(self.bases, self.cores, strict=True))

    def _sweep(self, x: Floats, gradients: int) -> tuple[Floats, Floats]:
        x = np.ascontiguousarray(x, float).reshape(-1, len(self.bases))
        found = np.empty(len(x)), np.empty((gradients, x.shape[1]))
        train_rows(self.packed, x, *found, np.empty(x.shape[1] + self.packed.scratch))
        return found

    def __call__(self, x: Floats) -> Floats:
        """The value at each row."""
        return self._sweep(x, 0)[0]

    def with_gradient(self, x: Floats) -> tuple[Floats, Floats]:
        return self._sweep(x, len(x))

    def values_on(self, bases: Sequence[Basis]) -> list[Floats]:
        """Cores that hold the values at the nodes of these bases."""
        rows = zip(self.bases, bases, self.cores, strict=True)
        return [(own.at_nodes if own is other else own.matrix(other.nodes)) @ core for own, other, core in rows]

    def on(self, bases: Sequence[Basis]) -> "FunctionTrain":
        """Interpolated in other bases."""
        return self if bases is self.bases else self.interpolating(bases, self.values_on(bases))

    def __add__(self, other: "FunctionTrain | float") -> "FunctionTrain":
        """In the bases of this one. The ranks add."""
        other = other.on(self.bases) if isinstance(other, FunctionTrain) else self.constant(self.bases, other)
        cores = []
        for a, b in zip(self.cores, other.cores, strict=True):
            cores.append(np.zeros((len(a) + len(b), a.shape[1], a.shape[2] + b.shape[2])))
            cores[-1][: len(a), :, : a.shape[2]], cores[-1][len(a) :, :, a.shape[2] :] = a, b
        cores[0] = cores[0].sum(axis=0, keepdims=True)
        cores[-1] = cores[-1].sum(axis=2, keepdims=True)
        return FunctionTrain(self.bases, cores)

    def __mul__(self, other: "FunctionTrain | float") -> "FunctionTrain":
        """The product of two trains is interpolated in refined bases. The ranks multiply."""
        if not isinstance(other, FunctionTrain):
            return FunctionTrain(self.bases, [self.cores[0] * other, *self.cores[1:]])
        bases = [basis.refined() for basis in self.bases]
        pairs = zip(self.values_on(bases), other.values_on(bases), strict=True)
        products = [np.einsum("aib,cid->acibd", a, b).reshape(len(a) * len(b), a.shape[1], -1) for a, b in pairs]
        return self.interpolating(bases, products)

    def integral(self) -> float:
        """Over the box of its bases."""
        sums = [basis.quadrature[1] @ basis.matrix(basis.quadrature[0]) for basis in self.bases]
        return float(reduce(np.matmul, map(np.matmul, sums, self.cores))[0, 0])

    def rounded(self, tolerance: float, most: float = math.inf) -> "FunctionTrain":
        """With the lowest ranks, up to `most`, that keep the relative error in L² within `tolerance`."""
        roots = [basis.root for basis in self.bases]
        cores = right_orthogonal(list(map(np.matmul, roots, self.cores)))
        for k in range(len(cores) - 1):
            columns, rest = truncated(cores[k].reshape(-1, cores[k].shape[2]), tolerance / len(cores) ** 0.5, most)
            cores[k], cores[k + 1] = columns.reshape(*cores[k].shape[:2], -1), np.tensordot(rest, cores[k + 1], 1)
        return FunctionTrain(
            self.bases, [np.asarray(np.linalg.solve(*pair)) for pair in zip(roots, cores, strict=True)]
        )
