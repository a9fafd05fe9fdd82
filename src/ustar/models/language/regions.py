"""Conditions as sets that an optimiser can aim at or keep out of."""

from dataclasses import dataclass
from itertools import product

import casadi as ca

_MOST_PARTS = 8


@dataclass(frozen=True, eq=False)
class Region:
    """A union of pieces. A piece is where all its margins are at least 0."""

    pieces: tuple[tuple[ca.SX, ...], ...]

    @property
    def depth(self) -> ca.SX:
        """At least 0 inside, and negative outside."""
        return ca.mmax(ca.vcat([ca.mmin(ca.vcat(piece)) for piece in self.pieces]))

    def __or__(self, other: "Region") -> "Region":
        return Region(self.pieces + other.pieces)._bounded()

    def __and__(self, other: "Region") -> "Region":
        return Region(tuple(a + b for a, b in product(self.pieces, other.pieces)))._bounded()

    def __invert__(self) -> "Region":
        return Region((tuple(-ca.mmin(ca.vcat(piece)) for piece in self.pieces),))

    def _bounded(self) -> "Region":
        """Pieces multiply under `and`; past a few, one margin stands for them all."""
        parts = max(len(self.pieces), *map(len, self.pieces))
        return self if parts <= _MOST_PARTS else Region(((self.depth,),))
