"""Value and policy iteration on one grid, with each iterate fitted by cross."""

import math
from collections.abc import Iterator

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.policy.bellman import Bellman
from ustar.models.simulation import Cases
from ustar.models.trains.cross import Cross, anywhere
from ustar.models.trains.train import FunctionTrain
from ustar.solvers.ft_dp.backups import back_up_all
from ustar.solvers.ft_dp.level import Iterate, Level
from ustar.solvers.ft_dp.recipe import EXTRA_FIBRES, Recipe

_PROBES, _TOLERANCE, _PRECISION = 512, 1e-4, 0.02
_CEILING = 1e4  # usual costs
_SEEN = 0.7  # the share of the extra fibres that pass through visited states


def _errors(level: Level, bellman: Bellman, value: FunctionTrain, points: Floats, deadline: float) -> Floats:
    values, ceiling = (
        back_up_all(bellman, level.domain.cases(points), deadline=deadline).values,
        _CEILING * level.domain.cost,
    )
    return np.asarray(values.clip(-ceiling, ceiling) - value(points))


def iterate_on_grid(
    level: Level,
    value: FunctionTrain,
    recipe: Recipe,
    evaluations: int,
    visited: Floats,
    random: np.random.Generator,
    deadline: float,
) -> Iterator[Iterate]:
    """Each improvement of the controls is followed by `evaluations` backups with them. Raises `TimeoutError`."""
    domain, problem = level.domain, level.plant.problem
    ceiling, kept = _CEILING * domain.cost, dict[int, tuple[Cases, Floats]]()
    # With no end, adding a constant to V changes no control, and iteration would be slowest to find that constant.
    has_mode = math.isinf(problem.horizon) and not problem.equations.stops
    floor = 0.0 if domain.is_positive and not has_mode else -ceiling
    # The minimiser exploits what a fit leaves out, so where the whole grid is known nothing is.
    tolerance, precision = (1e-8, 1e-5) if recipe.is_exact else (1e-8 if recipe.is_whole else _TOLERANCE, _PRECISION)

    def backed_up(fibre: int, points: Floats) -> Floats:
        cases, controls = kept.get(fibre) or (domain.cases(points), None)
        found = back_up_all(bellman, cases, controls, deadline=deadline)
        if controls is None and earlier:
            # A search may miss what it found before, and the iteration would never settle.
            old = back_up_all(bellman, cases, earlier[fibre][1], deadline=deadline)
            rows = old.values < found.values
            found.values[rows], found.controls[rows] = old.values[rows], old.controls[rows]
        kept[fibre] = cases, found.controls
        return found.values.clip(floor, ceiling)

    probes = visited[random.integers(len(visited), size=_PROBES)]
    while True:
        extra = anywhere(level.bases, random, 2 * EXTRA_FIBRES)
        is_seen = random.random((len(extra), 1)) < _SEEN
        extra = np.where(is_seen, visited[random.integers(len(visited), size=len(extra))], extra)
        cross, before = Cross(value, recipe.rank, tolerance, extra), value(probes)
        earlier, kept = kept if cross.is_whole else {}, {}
        for _ in range(1 + evaluations):
            bellman = level.bellman(value, precision)
            value = cross.fit(backed_up)
        now = value(probes)
        bellman, offset = level.bellman(value, precision), 0.0
        errors = _errors(level, bellman, value, probes, deadline)
        if has_mode:
            # At a node, where interpolation adds no error of its own.
            lowest = zip(level.bases, probes[now.argmin(), :, None], strict=True)
            node = np.column_stack([basis.nodes[basis.nearest(x)] for basis, x in lowest])
            error = float(_errors(level, bellman, value, node, deadline)[0])
            offset = error / -math.expm1(-problem.discount * level.step) if problem.discount else -float(now.min())
            errors, value = errors - error, (value + offset).rounded(1e-12, recipe.rank)
        one, best = level.backup.operations(value)
        count = sum(len(cases.t) for cases, _ in kept.values())
        change = level.residual(now + offset - before, now + offset) / (1 + evaluations)
        work = count * (best + one * evaluations + 15 * max(value.ranks, default=1) * (1 + evaluations))
        yield Iterate(level, value, level.residual(errors, now + offset), change, work)
