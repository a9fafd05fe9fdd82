"""The grids, steps and ranks that a problem gets."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.policy.lookahead import Scheme
from ustar.models.policy.train_law import MOST_SUBSTEPS
from ustar.models.trains.bases import Kind
from ustar.models.trains.cross import fibre_points
from ustar.solvers import features
from ustar.solvers.ft_dp.domain import Domain
from ustar.solvers.ft_dp.options import WHOLE_AXES, TrainOptions

_WHOLE_GRIDS = {1: 256, 2: 128, 3: 40}  # nodes, for so many axes
_NODES, _RANK, _FEWEST_NODES, _DENSE_NODES, _SLOW_NODES = 32, 12, 8, 16, 64
EXTRA_FIBRES = 6
_LOPSIDED = 4.0
_USUAL_POINTS = 45_000  # in one sweep of cross
_MOST_NUMBERS = 30_000_000  # in those points, whatever the options
_STRIDE, _RUN_STRIDE = 0.025, 0.09  # of the box, in one step: on a grid of 20 nodes; along runs
_LEAST_STEPS = 16  # in a horizon, or in the time of the discount
_STEP_RATE = 1.2  # the plant's fastest rate times a Runge-Kutta step
_CLOSEST = 0.035  # in state scales: the furthest move between two checks of the constraints
_RUN_NODES, _RUN_RANK, _MOST_UNKNOWNS = 10, 8, 2500  # the last in one core
_SEGMENTS, _MOST_SEGMENTED = 3, 9  # controls over all segments


@dataclass(frozen=True)
class Recipe:
    basis: Kind
    nodes: list[int]  # on each axis, in the train's order
    rank: int
    step: float
    scheme: Scheme
    is_exact: bool = False  # V is quadratic in the states, and so are the bases

    @property
    def is_whole(self) -> bool:
        """Whether a sweep of cross looks at the whole grid."""
        return math.prod(self.nodes) <= fibre_points(self.nodes, self.rank + EXTRA_FIBRES)


def _stepped(domain: Domain, recipe: Recipe, wanted: float, fastest: float) -> Recipe:
    """With a step that is no shorter than a hold, and that the plant and its constraints allow."""
    problem = domain.problem
    rate = max(fastest / _STEP_RATE, domain.speed / _CLOSEST)
    step = max(min(wanted, MOST_SUBSTEPS / (rate + 1e-300)), problem.hold)
    substeps = min(max(math.ceil(step * rate - 1e-6), 1), MOST_SUBSTEPS)
    return replace(recipe, step=step, scheme=recipe.scheme._replace(substeps=substeps))


def _longest_step(domain: Domain) -> float:
    return min(domain.problem.horizon, 1 / (domain.problem.discount + 1e-300)) / _LEAST_STEPS


def _finest_nodes(domain: Domain, options: TrainOptions, basis: Kind) -> int:
    axes, has_parameters = len(domain.order), bool(domain.problem.layout.parameters.size)
    if basis not in ("linear", "spline"):
        return _DENSE_NODES
    if axes > WHOLE_AXES:
        count = (options.rank or _RANK) + EXTRA_FIBRES
        return max(n for n in range(_NODES + 1) if n <= 12 or fibre_points([n] * axes, count) <= _USUAL_POINTS)
    if basis == "spline" or options.backup == "markov-chain":
        return min(_WHOLE_GRIDS[axes], _SLOW_NODES)
    return _SLOW_NODES if has_parameters and axes == WHOLE_AXES else _WHOLE_GRIDS[axes]


def on_grids(domain: Domain, options: TrainOptions) -> list[Recipe]:
    """From coarse to fine."""
    problem, axes, is_chain = domain.problem, len(domain.order), options.backup == "markov-chain"
    is_exact = features.is_exact_for_riccati(problem) and not (is_chain or options.basis or options.nodes)
    basis, scheme = options.basis or ("legendre" if is_exact else "linear"), Scheme(domain.order, 1, 1, is_chain)
    nodes = options.nodes or _finest_nodes(domain, options, basis)
    finest = options.step or min(_STRIDE / domain.rate * (20 / max(nodes, 20)) ** 0.3, _longest_step(domain))
    if is_exact:
        sizes = [_SLOW_NODES if domain.is_timed and axis == axes - 1 else 3 for axis in domain.order]
        rank = options.rank or (axes // 2 + 2) * (1 + 2 * domain.is_timed)
        recipe = _bounded(Recipe(basis, sizes, rank, 0, scheme, is_exact))
        return [_stepped(domain, recipe, finest * factor, domain.fastest) for factor in (4, 1)[-options.levels :]]
    # V is smooth in the parameters, and they stand still, so they need few nodes.
    few = [len(problem.x_names) <= axis < axes - domain.is_timed and not options.nodes for axis in domain.order]
    rank, recipes = options.rank or (nodes if axes <= WHOLE_AXES else _RANK), []
    for level in reversed(range(options.levels)):
        coarseness = (2.0 if axes < WHOLE_AXES else 1.5) ** level
        size = min(max(round(nodes / coarseness), _FEWEST_NODES), nodes)
        sizes = [max(size // 4, min(size, 6)) if is_few else size for is_few in few]
        lower = min(rank, size) if axes <= WHOLE_AXES else max(round(rank / coarseness**0.7), min(rank, 4))
        recipe = _bounded(Recipe(basis, sizes, lower, 0, scheme))
        recipes.append(_stepped(domain, recipe, finest * coarseness**0.75, domain.fastest))
    return recipes


def rebalanced(recipe: Recipe, bends: Floats) -> Recipe:
    """A whole grid of as many nodes, spread by how much V `bends` over each axis, if some axis hardly needs its own.

    Interpolation's error on an axis is its bend over the square of its nodes.
    """
    wanted = np.sqrt(bends + 1e-6 * bends.max() + 1e-300)
    if (excess := recipe.nodes / wanted).max() < _LOPSIDED * excess.min():
        return recipe
    fewest, most = min(_FEWEST_NODES, *recipe.nodes), max(_WHOLE_GRIDS[2], *recipe.nodes)
    factors = np.geomspace(fewest / wanted.max(), most / wanted.min(), 4000)
    grids = np.outer(factors, wanted).clip(fewest, most).round()
    nodes = grids[np.abs(grids.prod(axis=1) - math.prod(recipe.nodes)).argmin()].astype(int).tolist()
    return replace(recipe, nodes=nodes, rank=max(nodes))


def _bounded(recipe: Recipe) -> Recipe:
    rank, nodes = recipe.rank, recipe.nodes
    while rank > 1 and min(fibre_points(nodes, rank + EXTRA_FIBRES), math.prod(nodes)) * len(nodes) > _MOST_NUMBERS:
        rank -= 1
    return replace(recipe, rank=rank)


def on_runs(domain: Domain, options: TrainOptions) -> Recipe:
    """Under noise, or with finite sets of controls, only one step is looked ahead."""
    problem, axes = domain.problem, len(domain.order)
    is_plain = not (problem.is_noisy or any(features.finite_controls(problem)))
    segments = max(min(_SEGMENTS, _MOST_SEGMENTED // len(problem.u_names)), 1) if is_plain else 1
    # The size of a grid for cross is no guide to a regression.
    nodes = (options.fit and options.nodes) or _RUN_NODES
    rank = max(min(options.rank or _RUN_RANK, math.isqrt(_MOST_UNKNOWNS // nodes)), 1)
    recipe = Recipe(options.basis or "spline", [nodes] * axes, rank, 0, Scheme(domain.order, segments, 1, False))
    step = min((_RUN_STRIDE if is_plain else _STRIDE) / domain.rate, _longest_step(domain) / segments**0.5)
    return _stepped(domain, recipe, options.step or step, problem.pace.fastest)
