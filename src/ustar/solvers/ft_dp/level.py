"""One grid with its step: where a value function lives, and how it becomes a backup and a policy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ustar.models.arrays import Floats
from ustar.models.compiled.program import degree
from ustar.models.policy.bellman import Backup, Bellman, Search, compiled_backup
from ustar.models.policy.lookahead import Scheme, Terms
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.policy.train_law import train_tensors
from ustar.models.simulation import Cases, Conditions
from ustar.models.trains.bases import Basis, Kind
from ustar.models.trains.train import FunctionTrain
from ustar.solvers import scenarios
from ustar.solvers.ft_dp.backups import back_up_all
from ustar.solvers.ft_dp.domain import Domain
from ustar.solvers.ft_dp.recipe import Recipe
from ustar.solvers.streams import cores

_BINS, _CROWDING = 512, 0.6  # the share of the nodes that follow the visited states
_BREACH, _RUN_BREACH = 50.0, 0.4  # for one state scale, in usual costs: on a grid; along runs, where V must stay smooth
_TRESPASS = 2.0  # usual rates of cost, for staying past a constraint
_VISITS, _EACH = 128, 32  # runs from starts; points on each
_SHIFT = 0.1  # of the usual cost


def grid(domain: Domain, kind: Kind, sizes: Sequence[int], visited: Floats | None) -> list[Basis]:
    """Piecewise bases have more nodes where more of the `visited` points are."""
    bases = []
    for k, (axis, size) in enumerate(zip(domain.order, sizes, strict=True)):
        wraps, ends = bool(domain.wraps[axis]), (domain.low[axis], domain.high[axis])
        own: Kind = (
            kind if kind in ("linear", "spline") else "periodic" if wraps else "spline" if kind == "periodic" else kind
        )
        if kind == "legendre" and domain.is_timed and axis == len(sizes) - 1:
            own = "spline"
        basis = Basis.even(own, *ends, size, wraps)
        if basis.is_piecewise and visited is not None:
            counts, edges = np.histogram(visited[:, k], _BINS, ends)
            density = gaussian_filter1d(counts + 1e-9, max(0.4 * _BINS / size, 6), mode="wrap" if wraps else "reflect")
            shares = np.append(0, np.cumsum(_CROWDING * density / density.mean() + 1 - _CROWDING))
            basis = Basis(own, np.interp(np.linspace(0, shares[-1], len(basis.points)), shares, edges), wraps)
        bases.append(basis)
    return bases


@dataclass(frozen=True, eq=False)
class Level:
    plant: GuardedPlant
    domain: Domain
    scheme: Scheme
    bases: Sequence[Basis]
    step: float
    terms: Terms
    shift: float = math.nan  # as in `Bellman`

    @classmethod
    def of(
        cls,
        plant: GuardedPlant,
        domain: Domain,
        recipe: Recipe,
        visited: Floats | None,
        coarser: "Iterate | None" = None,
    ) -> "Level":
        """Outside the box, V goes on about as steeply as a `coarser` one is near the edge."""
        slopes, usual = np.tile(2 * domain.cost / domain.width, (2, 1)), domain.cost
        if coarser and visited is not None:
            usual = float(np.abs(coarser.value(visited)).mean()) or usual
            for (k, axis), (side, sign) in product(enumerate(domain.order), enumerate((-1, 1))):
                points = visited[::16].copy()
                points[:, k] = (domain.low, domain.high)[side][axis] - sign * domain.width[axis] / 10
                steepness = np.quantile(sign * coarser.value.with_gradient(points)[1][:, k], 0.75)
                slopes[side, axis] = max(steepness, usual / domain.width[axis] / 10)
        is_state = np.arange(len(domain.width)) < len(plant.problem.x_names)
        room = domain.width / 2 * recipe.is_exact * is_state
        spacing = domain.width / (np.array(recipe.nodes)[np.argsort(domain.order)] - 1 + domain.wraps)
        terms = Terms(
            domain.low - room,
            domain.high + room,
            slopes[0],
            slopes[1],
            spacing,
            np.array([_BREACH, _TRESPASS / domain.span]) * domain.cost,
        )
        bases = grid(domain, recipe.basis, recipe.nodes, None if recipe.scheme.is_chain else visited)
        return cls(plant, domain, recipe.scheme, bases, recipe.step, terms)

    def for_runs(self, random: np.random.Generator) -> "Level":
        """The train holds V's logarithm, which suits a steep V and never promises less than nothing.

        It holds V itself under noise, where means are taken of it, and where polynomial costs give it a low rank.
        """
        domain, starts = self.domain, scenarios.starts(self.plant, random, _VISITS)
        zero = self.bellman(FunctionTrain.constant(self.bases, 0.0), 1.0)
        rates = np.abs(back_up_all(zero, starts).values) / self.step / self.scheme.segments
        usual = float(np.median(rates)) * domain.span / 4 or domain.cost / 100
        terms = self.terms._replace(breach=np.array([_RUN_BREACH * usual, 0]))
        whole, problem = self.backup.graphs.whole, self.plant.problem
        is_steep = bool(problem.equations.stops) or math.isinf(
            degree(whole.running_cost + whole.terminal_cost, whole.x)
        )
        is_logged = is_steep and domain.is_positive and not problem.is_noisy
        return replace(self, terms=terms, shift=_SHIFT * usual if is_logged else math.nan)

    @cached_property
    def backup(self) -> Backup:
        return compiled_backup(self.plant.problem, self.scheme)

    @cached_property
    def smoothing(self) -> list[Floats | None]:
        """For each axis with constant noise, the matrix that takes a core to its mean after one step's noise."""
        places, weights = np.polynomial.hermite_e.hermegauss(21)
        deviations = np.pad(self.backup.graphs.steady_noise, (0, len(self.bases))) * self.step**0.5
        matrices: list[Floats | None] = [None] * len(self.bases)
        for k, (axis, basis) in enumerate(zip(self.domain.order, self.bases, strict=True)):
            if deviations[axis]:
                low, high = self.terms.low[axis], self.terms.high[axis]
                x = (basis.nodes[:, None] + deviations[axis] * places).ravel()
                found = basis.matrix(low + (x - low) % (high - low) if basis.wraps else x.clip(low, high))
                matrices[k] = basis.interpolation @ (
                    weights / weights.sum() @ found.reshape(basis.size, len(places), -1)
                )
        return matrices

    def expected(self, value: FunctionTrain) -> FunctionTrain:
        pairs = zip(self.smoothing, value.cores, strict=True)
        return FunctionTrain(value.bases, [core if matrix is None else matrix @ core for matrix, core in pairs])

    def bellman(self, value: FunctionTrain, precision: float) -> Bellman:
        return self.backup.over(
            self.expected(value), self.shift, self.step, self.terms, self.backup.search._replace(precision=precision)
        )

    def read(self, value: FunctionTrain, points: Floats) -> Floats:
        """V and its gradient, side by side."""
        found = np.column_stack(value.with_gradient(points))
        if math.isnan(self.shift):
            return found
        lifted = np.exp(found[:, :1].clip(None, 200))
        return np.hstack([lifted - self.shift, lifted * found[:, 1:]])

    def written(self, known: Floats) -> Floats:
        """What the train holds for these, which undoes `read`."""
        if math.isnan(self.shift):
            return known
        lifted = known[:, :1].clip(0) + self.shift
        return np.hstack([np.log(lifted), known[:, 1:] / lifted])

    def residual(self, errors: Floats, values: Floats) -> float:
        """What errors of one backup add up to over the natural span, as a share of V."""
        steps = max(self.domain.span / self.step / self.scheme.segments, 1)
        return float(np.abs(errors).clip(0, 1e100).mean() * steps / (np.abs(values).mean() + 1e-9 * self.domain.cost))

    def visits(self, value: FunctionTrain, span: float, random: np.random.Generator, deadline: float) -> Floats:
        """Points on the policy's runs from starts and shocks: more of them early or, if the run ends, late."""
        policy, hold = self.policy(value, span), max(self.step / 2, self.plant.problem.hold)
        conditions = Conditions(
            hold,
            hold / self.scheme.substeps,
            span,
            seed=int(random.integers(2**32)),
            deadline=deadline,
            threads=cores(),
        )
        begun = scenarios.starts(self.plant, random, _VISITS)
        runs, found = policy.simulate(begun, conditions), []
        shocked = scenarios.along(self.plant, begun, runs, random, _VISITS // 2, shocked=True)
        for cases, paths in ((begun, runs), (shocked, policy.simulate(shocked, conditions))):
            rows = np.arange(len(cases.t)).repeat(_EACH)
            shares = random.random(len(rows)) ** np.where((paths.stop[rows] >= 0) | self.domain.is_timed, 0.7, 2)
            k = (shares * paths.samples[rows]).astype(int) * ~paths.diverged[rows]
            found.append(self.domain.points(Cases(paths.t[rows, k], paths.x[rows, k], cases.parameters[rows])))
        return self.domain.inside(np.vstack(found))

    def policy(
        self, value: FunctionTrain, span: float, step: float | None = None, search: Search | None = None
    ) -> Policy:
        tensors = train_tensors(
            self.expected(value), self.shift, step or self.step, self.terms, self.scheme, search or self.backup.search
        )
        return Policy(self.plant, "train", tensors, self.plant.problem.hold, span)


class Iterate(NamedTuple):
    level: Level
    value: FunctionTrain
    residual: float  # of Bellman's equation, on states that the fit never saw
    change: float  # since the last iterate, for each sweep, measured in the same way
    operations: int

    @classmethod
    def zero(cls, level: Level) -> "Iterate":
        return cls(level, FunctionTrain.constant(level.bases, 0.0), math.inf, math.inf, 0)

    def bends(self, points: Floats) -> Floats:
        """For each axis, the mean size of V's second derivative at these points, in units of the box."""
        domain, sizes = self.level.domain, np.array([basis.size for basis in self.value.bases])
        here, moves = self.value(points), np.diag(domain.width[list(domain.order)] / sizes)
        sides = np.array([[self.value(domain.inside(points + side * move)) for move in moves] for side in (-1, 1)])
        return np.asarray(np.abs(sides.sum(axis=0) - 2 * here).mean(axis=1) * sizes**2)
