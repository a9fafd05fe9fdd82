"""A train from scattered samples of a function and, if there are any, of its gradient.

The loss is Σ weight₀ (f - value)² + Σₖ weightₖ (∂ₖf - slopeₖ)². For one core, f = L · F(x) · R with L and R the
products on either side, so the loss is quadratic in that core.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from ustar.models.arrays import Floats
from ustar.models.trains.bases import Basis, Local
from ustar.models.trains.train import FunctionTrain, right_orthogonal

_PROXIMITY = 1e-9  # keeps coefficients that no sample sees where they are
_HELD_OUT, _NEAR_BEST = 5, 1.05  # one sample in so many; of the least error, within which the lower rank wins
_STEPS_PER_SWEEP = 15  # of quasi-Newton


class Samples(NamedTuple):
    x: Floats  # (samples, axes)
    targets: Floats  # (samples, 1 + axes): the value and the gradient
    weights: Floats  # of their squared errors

    @classmethod
    def of_values(cls, x: Floats, values: Floats) -> "Samples":
        first = np.eye(1, 1 + x.shape[1])
        return cls(x, values[:, None] * first, first.repeat(len(x), axis=0))

    def take(self, rows: np.ndarray | slice) -> "Samples":
        return Samples(*(part[rows] for part in self))

    def errors(self, train: FunctionTrain) -> Floats:
        return np.asarray(np.column_stack(train.with_gradient(self.x)) - self.targets)

    def loss(self, train: FunctionTrain) -> float:
        return float((self.weights * self.errors(train) ** 2).sum() / len(self.x))


class _Side(NamedTuple):
    """The cores on one side of another, for each sample. With Pⱼ the product's slope in axis j:"""

    product: Floats
    pull: Floats  # Σ pullⱼ Pⱼ
    gram: Floats | None  # Σ weightⱼ Pⱼ Pⱼᵀ

    @classmethod
    def empty(cls, count: int, with_gram: bool) -> "_Side":
        return cls(np.ones((count, 1)), np.zeros((count, 1)), np.zeros((count, 1, 1)) if with_gram else None)


class _Axis:
    """The samples along one axis, in groups that meet the same functions."""

    def __init__(self, basis: Basis, x: Floats) -> None:
        self.basis, self.local = basis, basis.local(x)
        order = np.argsort(self.local.first, kind="stable")
        firsts, starts = np.unique(self.local.first[order], return_index=True)
        columns = basis.columns[firsts[:, None] + np.arange(basis.width)]
        self.groups = list(zip(np.split(order, starts[1:]), columns, strict=True))

    def onward(self, side: _Side, core: Floats, pulls: Floats, weights: Floats) -> _Side:
        """The side with this core taken in."""
        count, (left, _, right) = len(pulls), core.shape
        product, turned, pull = np.empty((3, count, right))
        gram = None if side.gram is None else np.empty((count, right, right))
        for rows, columns in self.groups:
            block = core[:, columns]
            values, flat = self.local.values[rows, None], block.reshape(left, -1)
            each = (side.product[rows] @ flat).reshape(len(rows), -1, right)
            product[rows], turned[rows] = (values @ each)[:, 0], (self.local.slopes[rows, None] @ each)[:, 0]
            pull[rows] = (values @ (side.pull[rows] @ flat).reshape(each.shape))[:, 0]
            if gram is not None and side.gram is not None:
                matrices = (values[:, 0] @ block.swapaxes(0, 1).reshape(len(columns), -1)).reshape(-1, left, right)
                gram[rows] = np.ascontiguousarray(matrices.mT) @ (side.gram[rows] @ matrices)
        if gram is not None:
            gram += (weights[:, None] * turned)[:, :, None] * turned[:, None]
        return _Side(product, pull + pulls[:, None] * turned, gram)

    def pulled(
        self, left: _Side, right: _Side, on_value: Floats, on_slope: Floats, local: Local | None = None
    ) -> Floats:
        """The gradient in the core of Σ pulls · (value, gradient)."""
        local = local or self.local
        found = np.zeros((left.product.shape[1], self.basis.size, right.product.shape[1]))
        for rows, columns in self.groups:
            values, ours = local.values[rows, None], left.product[rows, :, None]
            plain = (on_value[rows, None] * left.product[rows] + left.pull[rows])[:, :, None] * values
            plain += ours * (on_slope[rows, None] * local.slopes[rows])[:, None]
            block = plain.reshape(len(rows), -1).T @ right.product[rows]
            block += (ours * values).reshape(len(rows), -1).T @ right.pull[rows]
            found[:, columns] += block.reshape(len(found), len(columns), -1)
        return found

    def normal(self, left: _Side, right: _Side, on_value: Floats, on_slope: Floats) -> Floats:
        """The matrix of the normal equations, a sum of Kronecker products of symmetric matrices."""
        assert left.gram is not None
        assert right.gram is not None
        sizes = left.product.shape[1], self.basis.width, right.product.shape[1]
        (a, b), (i, j), (c, d) = triangles = [np.triu_indices(size) for size in sizes]
        places = [np.zeros((size, size), np.int64) for size in sizes]
        for place, (one, other) in zip(places, triangles, strict=True):
            place[one, other] = place[other, one] = np.arange(len(one))
        found = np.zeros((self.basis.size, self.basis.size, len(a), len(c)))
        for rows, columns in self.groups:
            before, values, slopes, after = (
                np.ascontiguousarray(part[rows].T) for part in (left.product, *self.local[1:], right.product)
            )
            before, values, slopes, after = (
                before[a] * before[b],
                values[i] * values[j],
                slopes[i] * slopes[j],
                after[c] * after[d],
            )
            own = values * on_value[rows] + slopes * on_slope[rows]
            first = own[:, None] * before + values[:, None] * left.gram[rows][:, a, b].T.copy()
            block = first.reshape(-1, len(rows)) @ after.T
            block += (values[:, None] * before).reshape(-1, len(rows)) @ right.gram[rows][:, c, d]
            found[np.ix_(columns, columns)] += block.reshape(len(i), len(a), len(c))[places[1]]
        whole = found[:, :, places[0]][..., places[2]].transpose(2, 0, 4, 3, 1, 5)
        return whole.reshape(math.prod(whole.shape[:3]), -1)


def _rights(axes: list[_Axis], cores: list[Floats], pulls: Floats, weights: Floats, with_gram: bool) -> list[_Side]:
    """What lies to the right of each core."""
    sides = [_Side.empty(len(pulls), with_gram)]
    for k in range(len(cores) - 1, 0, -1):
        sides.append(axes[k].onward(sides[-1], cores[k].T, pulls[:, k + 1], weights[:, k + 1]))
    return sides[::-1]


def _roughness(basis: Basis) -> Floats:
    values = basis.at_nodes
    bends = np.diff(np.vstack([values, values[:2]]) if basis.wraps else values, 2, axis=0)
    return bends.T @ bends


def alternate(train: FunctionTrain, samples: Samples, sweeps: int, smoothness: float = 0.0) -> FunctionTrain:
    """Alternating least squares. `smoothness` weighs second differences between nodes against the samples."""
    axes = [_Axis(basis, x) for basis, x in zip(train.bases, samples.x.T, strict=True)]
    cores, weights, pulls = list(train.cores), samples.weights, samples.weights * samples.targets
    for _ in range(sweeps):
        cores, left = right_orthogonal(cores), _Side.empty(len(pulls), True)
        for k, (axis, right) in enumerate(zip(axes, _rights(axes, cores, pulls, weights, True), strict=True)):
            matrix, shape = axis.normal(left, right, weights[:, 0], weights[:, k + 1]), cores[k].shape
            usual, identity = np.trace(matrix) / len(matrix) + 1e-300, np.eye(len(matrix))
            bends = np.kron(np.eye(shape[0]), np.kron(_roughness(axis.basis), np.eye(shape[2])))
            matrix += usual * (smoothness * bends + _PROXIMITY * identity)
            side = axis.pulled(left, right, pulls[:, 0], pulls[:, k + 1]) + usual * _PROXIMITY * cores[k]
            cores[k] = cho_solve(cho_factor(matrix, check_finite=False), side.ravel(), check_finite=False).reshape(
                shape
            )
            if k < len(cores) - 1:
                q, r = np.linalg.qr(cores[k].reshape(-1, shape[2]))
                cores[k], cores[k + 1] = q.reshape(*shape[:2], -1), np.tensordot(r, cores[k + 1], 1)
                left = axis.onward(left, cores[k], pulls[:, k + 1], weights[:, k + 1])
    return FunctionTrain(train.bases, cores)


def quasi_newton(train: FunctionTrain, samples: Samples, sweeps: int, smoothness: float = 0.0) -> FunctionTrain:
    """L-BFGS on all cores at once, and on the centres of Gaussian bases."""
    cores = right_orthogonal(train.cores)
    norm, unit = float(np.linalg.norm(cores[0])) or 1.0, samples.loss(train) * len(samples.x) + 1e-300
    movable = [k for k, basis in enumerate(train.bases) if basis.kind == "gaussian"]
    units = [norm, *[1.0] * (len(cores) - 1), *(10 * train.bases[k].gaussians[0] for k in movable)]
    parts = [*cores, *(train.bases[k].gaussians[1] for k in movable)]
    ends, fixed = (
        np.cumsum([part.size for part in parts])[:-1],
        [_Axis(*pair) for pair in zip(train.bases, samples.x.T, strict=True)],
    )
    bends = [smoothness / sum(basis.size for basis in train.bases) * _roughness(basis) for basis in train.bases]

    def unpacked(flat: Floats) -> FunctionTrain:
        found = [
            unit * own.reshape(part.shape) for own, part, unit in zip(np.split(flat, ends), parts, units, strict=True)
        ]
        centres = dict(zip(movable, found[len(cores) :], strict=True))
        bases = [replace(basis, centres=centres[k]) if k in centres else basis for k, basis in enumerate(train.bases)]
        return FunctionTrain(bases if movable else train.bases, found[: len(cores)])

    def loss(flat: Floats) -> tuple[float, Floats]:
        now = unpacked(flat)
        axes = [_Axis(now.bases[k], samples.x[:, k]) if k in movable else axis for k, axis in enumerate(fixed)]
        errors, left, slopes, shifts = samples.errors(now), _Side.empty(len(samples.x), False), [], []
        pulls = 2 * samples.weights * errors / unit
        total = float((pulls * errors).sum() / 2)
        for k, (axis, right) in enumerate(zip(axes, _rights(axes, list(now.cores), pulls, pulls, False), strict=True)):
            core, bent = now.cores[k], bends[k] @ now.cores[k] / units[k] ** 2
            total += float((core * bent).sum())
            slopes.append(axis.pulled(left, right, pulls[:, 0], pulls[:, k + 1]) + 2 * bent)
            if k in movable:
                # To move a centre is to move x the other way.
                (width, centres), (first, values, own) = axis.basis.gaussians, axis.local
                moved = Local(first, -own, (values + (samples.x[:, k, None] - centres) * own) / width**2)
                shifts.append((axis.pulled(left, right, pulls[:, 0], pulls[:, k + 1], moved) * core).sum((0, 2)))
            left = axis.onward(left, core, pulls[:, k + 1], pulls[:, k + 1])
        return total, np.concatenate([unit * part.ravel() for part, unit in zip(slopes + shifts, units, strict=True)])

    first = np.concatenate([part.ravel() / unit for part, unit in zip(parts, units, strict=True)])
    options = {"maxiter": _STEPS_PER_SWEEP * sweeps, "maxcor": 30, "ftol": 0, "gtol": 0}
    return unpacked(minimize(loss, first, jac=True, method="L-BFGS-B", options=options).x)


Fitter = Callable[[FunctionTrain, Samples, int, float], FunctionTrain]


def widened(train: FunctionTrain, rank: int, random: np.random.Generator) -> FunctionTrain:
    """Nearly the same function, with every rank raised to `rank` by small smooth terms for a fit to make use of."""
    cores = right_orthogonal(train.cores)
    norm, ranks = np.linalg.norm(cores[0]) or 1.0, [1, *[rank] * (len(cores) - 1), 1]
    cores[0] = cores[0] / norm
    for k, (basis, core) in enumerate(zip(train.bases, cores, strict=True)):
        left, right = max(ranks[k], len(core)), max(ranks[k + 1], core.shape[2])
        waves = np.cos(np.outer(np.linspace(0, np.pi, basis.size), np.arange(4)))
        cores[k] = 1e-3 / basis.size**0.5 * basis.interpolation @ waves @ random.standard_normal((left, 4, right))
        cores[k][: len(core), :, : core.shape[2]] = core
    return FunctionTrain(train.bases, cores).rounded(0.0) * float(norm)


def regress(
    train: FunctionTrain,
    samples: Samples,
    fitter: Fitter,
    rank: int,
    random: np.random.Generator,
    sweeps: int = 8,
    smoothness: float = 0.0,
) -> FunctionTrain:
    """From a first guess, with ranks up to `rank` that are chosen by cross-validation.

    It fits at the full rank, rounds that more and more, and keeps what does best on the last samples, held out.
    """
    cut = len(samples.x) - len(samples.x) // _HELD_OUT
    seen, held = samples.take(slice(cut)), samples.take(slice(cut, None))
    best = fitter(widened(train, rank, random), seen, sweeps, smoothness)
    least = held.loss(best)
    floor = 1e-16 * float((held.weights * held.targets**2).sum() / len(held.x))
    for lower in range(max(best.ranks, default=1) - 1, 0, -1):
        trial = fitter(best.rounded(1e-12, lower), seen, math.ceil(sweeps / 2), smoothness)
        if (loss := held.loss(trial)) > _NEAR_BEST * least + floor:
            break
        best, least = trial, min(loss, least)
    return fitter(best, samples, 1, smoothness)
