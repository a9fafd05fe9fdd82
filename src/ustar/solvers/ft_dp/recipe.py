"""The grids, steps and ranks that a problem gets."""

import math
from dataclasses import dataclass, replace

from ustar.models.policy.lookahead import Scheme
from ustar.models.policy.train_law import MOST_DENSE_NODES, MOST_SUBSTEPS
from ustar.models.trains.bases import Kind
from ustar.models.trains.cross import fibre_points
from ustar.solvers import features
from ustar.solvers.ft_dp.domain import Domain
from ustar.solvers.ft_dp.options import WHOLE_AXES, TrainOptions

_WHOLE_GRIDS = {1: 256, 2: 128, 3: 40}  # nodes, for so many axes
_NODES, _RANK, _FEWEST_NODES, _DENSE_NODES = 32, 12, 8, 16
EXTRA_FIBRES = 6
_USUAL_POINTS, _MOST_NUMBERS = (
    45_000,
    30_000_000,
)  # in one sweep of cross, by default; in its points, whatever the options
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


def on_grids(domain: Domain, options: TrainOptions) -> list[Recipe]:
    """From coarse to fine."""
    axes, is_chain = len(domain.order), options.backup == "markov-chain"
    is_exact = features.is_exact_for_riccati(domain.problem) and not (is_chain or options.basis or options.nodes)
    basis = options.basis or ("legendre" if is_exact else "linear")
    first = len(domain.problem.x_names)
    parameters = range(
        first, first + domain.problem.layout.parameters.size
    )  # V is smooth in these, and they stand still
    nodes = (
        _WHOLE_GRIDS.get(axes, _NODES) * (8 if parameters and axes == WHOLE_AXES else 5) // 5
        if basis in ("linear", "spline")
        else _DENSE_NODES
    )
    nodes = options.nodes or (min(nodes, MOST_DENSE_NODES) if is_chain or basis != "linear" else nodes)
    rank = options.rank or (nodes if axes in _WHOLE_GRIDS else _RANK)
    while (
        not (options.nodes or axes in _WHOLE_GRIDS)
        and nodes > 12
        and fibre_points([nodes] * axes, rank + EXTRA_FIBRES) > _USUAL_POINTS
    ):
        nodes -= 1
    scheme, finest = Scheme(domain.order, 1, 1, is_chain), _STRIDE / domain.rate * (20 / max(nodes, 20)) ** 0.3
    finest = options.step or min(finest, _longest_step(domain))
    if is_exact:
        sizes = [2 * _NODES if domain.is_timed and axis == axes - 1 else 3 for axis in domain.order]
        recipe = Recipe(basis, sizes, options.rank or (axes // 2 + 2) * (1 + 2 * domain.is_timed), 0, scheme, True)
        return [
            _stepped(domain, _bounded(recipe), finest * factor, domain.fastest) for factor in (4, 1)[-options.levels :]
        ]
    recipes = []
    for level in reversed(range(options.levels)):
        coarseness = (2.0 if axes < 3 else 1.5) ** level
        size = min(max(round(nodes / coarseness), _FEWEST_NODES), nodes)
        sizes = [
            max(size // 4, min(size, 6)) if axis in parameters and not options.nodes else size for axis in domain.order
        ]
        lower = min(rank, size) if axes in _WHOLE_GRIDS else max(round(rank / coarseness**0.7), min(rank, 4))
        recipe = _bounded(Recipe(basis, sizes, lower, 0, scheme))
        recipes.append(_stepped(domain, recipe, finest * coarseness**0.75, domain.fastest))
    return recipes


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
