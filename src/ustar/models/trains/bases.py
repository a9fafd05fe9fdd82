"""The families of univariate functions that a core is made of."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.interpolate import BSpline

from ustar.models.arrays import Floats, Integers
from ustar.models.trains import sweeps

Kind = Literal["linear", "spline", "legendre", "periodic", "gaussian"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_DEGREES = {"linear": 1, "spline": 3}
_FAMILIES = {"legendre": sweeps.LEGENDRE, "periodic": sweeps.FOURIER, "gaussian": sweeps.GAUSSIAN}
_GAUSSIAN_WIDTH = 2.5  # spacings; wider ones are ill-conditioned, narrower ones ripple


class Local(NamedTuple):
    """For each point, the functions that are not zero there."""

    first: Integers  # an index into `Basis.columns`
    values: Floats
    slopes: Floats


@dataclass(frozen=True, eq=False)
class Basis:
    """`points` increase from one end of the interval to the other.

    They are the nodes of `linear` and `spline`, which join their ends if they `wrap`. `legendre`, `gaussian` and
    `periodic`, a Fourier series, take only their number and ends. Outside, each goes on by its own formula.
    """

    kind: Kind
    points: Floats
    wraps: bool = False
    centres: Floats | None = None  # of Gaussians, once they have been trained

    @classmethod
    def even(cls, kind: Kind, low: float, high: float, size: int, wraps: bool = False) -> "Basis":
        wraps = wraps or kind == "periodic"
        return cls(kind, np.linspace(low, high, size + wraps), wraps)

    @property
    def size(self) -> int:
        return len(self.points) - self.wraps

    @property
    def is_piecewise(self) -> bool:
        return self.kind in _DEGREES

    @property
    def family(self) -> int:
        return _FAMILIES.get(self.kind, sweeps.PIECEWISE)

    @property
    def width(self) -> int:
        return min(_DEGREES.get(self.kind, self.size) + 1, self.size)

    @cached_property
    def nodes(self) -> Floats:
        """One for each function, at which interpolation is well-conditioned."""
        low, high = self.points[[0, -1]]
        if self.kind == "legendre":
            return np.asarray(low + (high - low) * np.sin(np.linspace(0, np.pi / 2, self.size)) ** 2)
        if self.is_piecewise:
            return self.points[: self.size]
        # An even Fourier series ends on a cosine, which these nodes see.
        return np.linspace(low, high, self.size, endpoint=not self.wraps)

    @cached_property
    def _knots(self) -> Floats:
        points, degree = self.points, self.width - 1
        if self.wraps:
            period = points[-1] - points[0]
            return np.concatenate([points[-degree - 1 : -1] - period, points, points[1 : degree + 1] + period])
        skipped = (degree + 1) // 2  # the not-a-knot condition
        inner = points[skipped:-skipped] if self.size > self.width else points[:0]
        return np.concatenate([points[:1].repeat(self.width), inner, points[-1:].repeat(self.width)])

    @cached_property
    def breaks(self) -> Floats:
        """The ends of the pieces."""
        return self._knots[self.width - 1 : 1 - self.width] if self.is_piecewise else self.points[[0, -1]]

    @cached_property
    def columns(self) -> Integers:
        """The function in each place that the kernels index. One that wraps has a place at both ends."""
        return np.arange(len(self.breaks) + self.width - 2) % self.size

    @property
    def gaussians(self) -> tuple[float, Floats]:
        """Their width and their centres."""
        return _GAUSSIAN_WIDTH * float(
            np.diff(self.points).mean()
        ), self.nodes if self.centres is None else self.centres

    @cached_property
    def table(self) -> Floats:
        """As `sweeps.evaluate_basis` reads it."""
        if not self.is_piecewise:
            return np.hstack([self.breaks, *(self.gaussians if self.kind == "gaussian" else ())])
        # Functions `width` apart never overlap, so a spline for each remainder holds them all.
        remainders = np.arange(len(self.columns)) % self.width
        splines = BSpline(self._knots, np.eye(self.width)[remainders], self.width - 1)
        terms = np.stack([splines(self.breaks[:-1], n) / math.factorial(n) for n in reversed(range(self.width))], 2)
        pieces = np.arange(len(terms))[:, None]
        return np.append(self.breaks, terms[pieces, (pieces + np.arange(self.width)) % self.width])

    def local(self, x: Floats) -> Local:
        found = Local(np.empty(len(x), np.int64), np.empty((len(x), self.width)), np.empty((len(x), self.width)))
        sweeps.basis_rows(self.family, len(self.breaks) - 1, self.table, np.ascontiguousarray(x, float), *found)
        return found

    def matrix(self, x: Floats) -> Floats:
        """Every function at each point, shaped (points, size)."""
        found, matrix = self.local(x), np.zeros((len(x), self.size))
        matrix[np.arange(len(x))[:, None], self.columns[found.first[:, None] + np.arange(self.width)]] = found.values
        return matrix

    @cached_property
    def at_nodes(self) -> Floats:
        return self.matrix(self.nodes)

    @cached_property
    def interpolation(self) -> Floats:
        """From values at the nodes to coefficients."""
        return np.asarray(np.linalg.pinv(self.at_nodes, rtol=1e-12), float)

    def nearest(self, x: Floats) -> Integers:
        """The node for each point."""
        return np.asarray(np.abs(x[:, None] - self.nodes).argmin(axis=1))

    @cached_property
    def root(self) -> Floats:
        """A matrix that takes coefficients to numbers whose norm is the function's in L²."""
        points, weights = self.quadrature
        return np.asarray(np.linalg.qr(np.sqrt(weights)[:, None] * self.matrix(points), mode="r"))

    @cached_property
    def quadrature(self) -> tuple[Floats, Floats]:
        """Points and weights that integrate the product of any two of the functions."""
        places, weights = np.polynomial.legendre.leggauss(self.width if self.is_piecewise else 2 * self.size + 8)
        halves = np.diff(self.breaks)[:, None] / 2
        return (self.breaks[:-1, None] + halves * (places + 1)).ravel(), (halves * weights).ravel()

    def refined(self) -> "Basis":
        """With about twice the functions: enough for the product of two Legendre or Fourier series."""
        count = 2 * len(self.points) - 1 + (self.kind == "periodic")
        points = np.interp(np.linspace(0, len(self.points) - 1, count), np.arange(len(self.points)), self.points)
        return replace(self, points=points, centres=None)
