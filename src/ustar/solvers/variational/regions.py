"""Sets K, each with the mirror map by which a point moves in it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import softmax

from ustar.models.arrays import Floats


class Region(Protocol):
    def move(self, x: Floats, push: Floats) -> Floats:
        """The y in K that minimises ⟨push, y⟩ plus the map's divergence of y from x."""

    def residual(self, x: Floats, field: Floats) -> float:
        """0 exactly at a solution."""


@dataclass(frozen=True)
class Box:
    """With the Euclidean map, under which a move is a projection. Bounds may be infinite."""

    low: Floats | float = -np.inf
    high: Floats | float = np.inf

    def move(self, x: Floats, push: Floats) -> Floats:
        return np.minimum(np.maximum(x - push, self.low), self.high)

    def residual(self, x: Floats, field: Floats) -> float:
        return float(np.linalg.norm(x - self.move(x, field)))


@dataclass(frozen=True)
class Simplices:
    """A product of probability simplices, with the entropic map. A first point must have no zero."""

    sizes: tuple[int, ...]

    def _parts(self, vector: Floats) -> list[Floats]:
        return np.split(vector, np.cumsum(self.sizes)[:-1])

    def move(self, x: Floats, push: Floats) -> Floats:
        return np.concatenate([softmax(part) for part in self._parts(np.log(x.clip(1e-300)) - push)])

    def residual(self, x: Floats, field: Floats) -> float:
        """The largest ⟨F(x), x - y⟩. The length of a move would be 0 at every corner."""
        return float(field @ x - sum(part.min() for part in self._parts(field)))
