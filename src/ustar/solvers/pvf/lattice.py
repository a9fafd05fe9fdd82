"""The sampled states: those nodes of a lattice that keep the constraints. A backup from each links it to others."""

from dataclasses import replace
from functools import reduce

import casadi as ca
import numpy as np
from scipy import sparse
from scipy.ndimage import distance_transform_edt

from ustar.models.arrays import Floats
from ustar.models.policy.bellman import Bellman
from ustar.models.policy.policy import GuardedPlant
from ustar.models.trains.train import FunctionTrain, truncated
from ustar.solvers.ft_dp.backups import Backups
from ustar.solvers.ft_dp.level import Level
from ustar.solvers.interface import SolverError

_FAINT = 1e-4  # a chance


def without_aims(plant: GuardedPlant) -> GuardedPlant:
    """The same dynamics and constraints, with no cost, discount or stop."""
    bare = replace(plant.problem.equations, running_cost=ca.SX(0), pair_cost=ca.SX(0), stops=())
    return GuardedPlant(replace(plant.problem, equations=bare, discount=0.0))


class Lattice:
    """A node in a wall takes the value of the nearest sampled one, so the two sides of a wall stay apart."""

    def __init__(self, level: Level, is_sampled: np.ndarray | None = None) -> None:
        self.level, self._shape = level, [basis.size for basis in level.bases]
        points = np.stack(np.meshgrid(*(basis.nodes for basis in level.bases), indexing="ij"), axis=-1)
        every = level.domain.cases(points.reshape(-1, len(self._shape)))
        self.is_sampled = level.plant.allowed(*every) if is_sampled is None else is_sampled
        if self.is_sampled.sum() < 4:
            raise SolverError("hardly a node of the lattice keeps the constraints; give more `nodes`")
        self.cases = every.take(self.is_sampled)
        nearest = distance_transform_edt(
            ~self.is_sampled.reshape(self._shape), return_distances=False, return_indices=True
        )
        self._sources = (np.cumsum(self.is_sampled) - 1)[np.ravel_multi_index(tuple(nearest), self._shape).ravel()]
        noises = [
            sparse.eye_array(size) if matrix is None else sparse.csr_array(matrix * (matrix > _FAINT))
            for size, matrix in zip(self._shape, level.smoothing, strict=True)
        ]
        spread = reduce(sparse.kron, noises).tocsr() @ sparse.eye_array(len(self.cases.t), format="csr")[self._sources]
        self._spread = sparse.diags_array(1 / spread.sum(axis=1)) @ spread

    def train(self, values: Floats) -> FunctionTrain:
        """The function with these values at the sampled states, at whatever rank that takes."""
        rest, cores = values[self._sources][None], []
        for size in self._shape[:-1]:
            columns, rest = truncated(rest.reshape(len(rest) * size, -1), 1e-9, np.inf)
            cores.append(columns.reshape(-1, size, columns.shape[1]))
        return FunctionTrain(self.level.bases, [*cores, rest[..., None]])

    def links(self, bellman: Bellman, found: Backups) -> tuple[sparse.csr_array, Floats]:
        """P and c, for which these backups of any V are c + P V."""
        weights, _, points, _ = found.outcomes(bellman)
        weights, points = np.nan_to_num(weights), np.nan_to_num(points).reshape(-1, points.shape[-1])
        places, shares = np.zeros((len(points), 1), int), weights.reshape(-1, 1)
        for basis, x in zip(self.level.bases, points.T, strict=True):
            near = basis.local(x)
            own = basis.columns[near.first[:, None] + np.arange(basis.width)]
            places = (places[:, :, None] * basis.size + own[:, None]).reshape(len(x), -1)
            shares = (shares[:, :, None] * near.values[:, None]).reshape(len(x), -1)
        rows = np.arange(len(weights)).repeat(places.size // len(weights))
        matrix = sparse.csr_array((shares.ravel(), (rows, places.ravel())), shape=(len(weights), len(self._sources)))
        return matrix @ self._spread, found.details[:, 0]
