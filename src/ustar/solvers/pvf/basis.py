"""The proto-value functions and the successor representation of a random walk, which knows no cost and no stop."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular
from scipy.sparse.linalg import splu

from ustar.models.arrays import Floats
from ustar.models.policy.tensors import Tensors
from ustar.models.trains.train import FunctionTrain
from ustar.solvers.ft_dp.backups import back_up_all
from ustar.solvers.pvf.lattice import Lattice

_MOVES = 16  # from each state
_SPARE, _SHIFT, _INVERSIONS = 1.3, 0.02, 5
_FORESIGHT = 0.999  # the successor representation's discount for each step


class ProtoBasis(NamedTuple):
    box: Floats  # (2, axes), of the lattice
    is_sampled: np.ndarray
    functions: Floats  # (sampled states, count), orthonormal
    successor: Floats  # (I - γP)⁻¹ for the walk P, in those functions

    @property
    def tensors(self) -> dict[str, Floats]:
        return {f"proto_{name}": np.asarray(part, float) for name, part in self._asdict().items()}

    @classmethod
    def read(cls, tensors: Tensors, axes: int, nodes: int) -> "ProtoBasis":
        is_sampled = tensors.take("proto_is_sampled", nodes**axes) > 0
        functions = tensors.take("proto_functions", int(is_sampled.sum()), None)
        successor = tensors.take("proto_successor", *[functions.shape[1]] * 2)
        return cls(tensors.take("proto_box", 2, axes), is_sampled, functions, successor)


def _walk(lattice: Lattice, random: np.random.Generator) -> sparse.csr_array:
    """Under random controls. A move into a wall, which the backup charges for, is not made."""
    level, count = lattice.level, len(lattice.cases.t)
    terms = level.terms._replace(below=0 * level.terms.below, above=0 * level.terms.above, breach=np.array([1.0, 0]))
    bellman = level.backup.over(
        FunctionTrain.constant(level.bases, 0.0), np.nan, level.step, terms, level.backup.search
    )
    total = sparse.csr_array((count, count))
    for _ in range(_MOVES):
        low, high, scale = bellman.limits[random.integers(len(bellman.limits), size=count)].swapaxes(0, 1)
        middle = np.where(np.isfinite(high - low), low / 2 + high / 2, bellman.first)
        controls = (middle + scale * random.uniform(-1, 1, low.shape)).clip(low, high)
        links, charges = lattice.links(bellman, back_up_all(bellman, lattice.cases, controls, detailed=True))
        is_made = (charges < 0.01).astype(float)
        total += sparse.diags_array(is_made) @ links + sparse.diags_array(1 - is_made)
    return total / _MOVES


def _smoothest(laplacian: sparse.csc_array, count: int, random: np.random.Generator) -> Floats:
    """By inverse iteration on a block, which for so many eigenvectors is several times as fast as Lanczos."""
    size = laplacian.shape[0]
    block = random.standard_normal((size, min(round(_SPARE * count), size)))
    inverse = splu(laplacian + _SHIFT * sparse.eye_array(size, format="csc"))
    for _ in range(_INVERSIONS):
        block = inverse.solve(block)
        block = solve_triangular(cholesky(block.T @ block), block.T, trans="T").T
    return np.asarray(block @ np.linalg.eigh(block.T @ (laplacian @ block))[1][:, :count])


@np.errstate(invalid="ignore")
def build_basis(lattice: Lattice, count: int, random: np.random.Generator) -> ProtoBasis:
    """`lattice` must be of a plant with no aims."""
    walk, size = _walk(lattice, random), len(lattice.cases.t)
    weights = (walk + walk.T) / 2
    laplacian = (sparse.diags_array(weights.sum(axis=1)) - weights).tocsc()
    functions = _smoothest(laplacian, min(count, size), random)
    successor = np.linalg.inv(np.eye(count) - _FORESIGHT * functions.T @ (weights @ functions))
    domain = lattice.level.domain
    return ProtoBasis(
        np.array([domain.low, domain.high]), lattice.is_sampled, np.ascontiguousarray(functions), successor
    )
