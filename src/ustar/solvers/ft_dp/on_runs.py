"""Policy iteration along runs of the policy, with each iterate fitted by regression to the states that they visit.

Each state gets a target for V and its gradient: its own backup, corrected by how far the targets further along
the run differ from V, as in TD(λ). The control is a minimiser, so the gradient need not pass through it.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats, Integers, finite_or_zero
from ustar.models.compiled.native import Native
from ustar.models.plant import confined
from ustar.models.policy.bellman import Bellman
from ustar.models.simulation import Cases
from ustar.models.trains.regression import Fitter, Samples, regress, widened
from ustar.models.trains.train import FunctionTrain
from ustar.solvers import scenarios
from ustar.solvers.ft_dp.backups import Backups, back_up_all
from ustar.solvers.ft_dp.level import Iterate, Level, grid
from ustar.solvers.ft_dp.recipe import Recipe

_SAMPLES, _LONGEST = 3000, 150  # in each round; steps of one run
_TRACES, _MEMORIES = (0.7, 0.9), (4, 8)  # λ, and the rounds whose samples are fitted: early, and once it has settled
_SETTLED, _REGRIDS, _RANKED = 16, (0, 3, 8, 15), 22  # rounds
_SHOCKED, _EXPLORING, _ROAMING = 0.5, 0.3, 0.1  # runs from shocks, wrong controls and anywhere, beside 0.5 from starts
_JITTERS, _WILDNESS = (0.2, 0.08), 0.5  # of a shock, at each step; of a control's scale
_ASIDE = 0.4  # the weight of a sample that is not on a run from a start
_SMOOTHNESS, _PRECISION, _ENDED = 1e-3, 0.02, 0.02


class _Step(NamedTuple):
    cases: Cases
    found: Backups
    going: Integers  # the rows that have a next step
    starts: int  # the first rows are on runs from starts


class _Runs:
    def __init__(self, level: Level, random: np.random.Generator, deadline: float) -> None:
        self.level, self._random, self._deadline = level, random, deadline
        domain, graphs = level.domain, level.backup.graphs
        axes = ca.vertcat(graphs.whole.x, graphs.whole.parameters, *[graphs.whole.t] * domain.is_timed)
        further, slopes = graphs.pullback(axes[list(domain.order)])
        self._slopes = Native.of(graphs.arguments + further, [slopes], True)
        has_end = domain.is_timed or domain.problem.equations.stops
        self._longest = min(
            math.ceil(domain.span / level.step / level.scheme.segments * (8 if has_end else 2)), _LONGEST
        )
        # Slopes matter over the distance that a control can move each axis in one look-ahead.
        scale = np.tile(domain.problem.state_scale, domain.problem.layout.agents)
        self.reach = self._least_reach = np.append(scale / 4, domain.width[len(scale) :] / 20)[list(domain.order)]
        self._anywhere = domain.anywhere(random)
        self._seen, self._length = np.empty((0, len(domain.order))), min(self._longest, 20.0)

    def _begin(self, bellman: Bellman) -> tuple[Cases, int]:
        """Where runs begin, and how many of the first are starts.

        The minimiser tries controls that no run takes, and would find any hole in the fit there: so some begin there.
        """
        plant, domain, random, shock = self.level.plant, self.level.domain, self._random, self.level.plant.problem.shock
        count = _SAMPLES / self._length / (1 + _EXPLORING + _ROAMING)
        starts = scenarios.starts(plant, random, math.ceil(count * (1 - _SHOCKED * bool(len(self._seen)))))
        if not len(self._seen):
            return starts, len(starts.t)
        shocked, astray = (
            domain.cases(random.choice(self._seen, math.ceil(count * share))) for share in (_SHOCKED, _EXPLORING)
        )
        shocked.x[:] += shock * random.random((len(shocked.t), 1)) * random.standard_normal(shocked.x.shape)
        best = back_up_all(bellman, astray, detailed=True)
        low, high, scale = random.choice(bellman.limits, len(astray.t)).swapaxes(0, 1)
        u = (best.controls + _WILDNESS * scale * random.standard_normal(scale.shape)).clip(low, high)
        wrong, right = (
            found.outcomes(bellman)[2][:, 0] for found in (back_up_all(bellman, astray, u, detailed=True), best)
        )
        self.reach = np.hypot(self._least_reach, 2 * np.median(np.abs(finite_or_zero(wrong - right)), axis=0))
        astray = domain.cases(wrong)
        others = Cases.join(shocked, astray, domain.cases(random.choice(self._anywhere, math.ceil(count * _ROAMING))))
        return Cases.join(starts, others.take(plant.allowed(*others))), len(starts.t)

    def _run(self, bellman: Bellman, jitter: float) -> list[_Step]:
        level, domain, random, size = self.level, self.level.domain, self._random, len(self.level.plant.problem.shock)
        noise = np.hypot(level.backup.graphs.steady_noise * level.step**0.5, jitter * domain.problem.shock)
        (cases, starts), steps, seen = self._begin(bellman), list[_Step](), []
        while len(cases.t) and len(steps) < self._longest:
            cases = cases._replace(x=confined(level.plant.plant, cases.x).clip(domain.low[:size], domain.high[:size]))
            found = back_up_all(bellman, cases, detailed=True, deadline=self._deadline)
            weights, _, points, _ = found.outcomes(bellman)
            going = np.flatnonzero((weights.sum(axis=1) > _ENDED) & np.isfinite(found.values))
            steps.append(_Step(cases, found, going, starts))
            seen.append(domain.points(cases)[:starts])
            shares, starts = weights[going].cumsum(axis=1), int((going < starts).sum())
            picks = (shares < random.random((len(going), 1)) * shares[:, -1:]).sum(axis=1)
            cases = domain.cases(points[going, picks])
            cases.x[:] += noise * random.standard_normal(cases.x.shape)
        self._seen, self._length = np.vstack(seen), sum(len(step.cases.t) for step in steps) / len(steps[0].cases.t)
        return steps

    def samples(self, value: FunctionTrain, trace: float, jitter: float) -> tuple[Samples, float]:
        """Targets in the train's own terms, and the Bellman residual on the way."""
        level, bellman = self.level, self.level.bellman(value, _PRECISION)
        steps, visited, targets, errors = self._run(bellman, jitter), [], [], []
        surprise = np.zeros((len(steps[-1].going), 1 + len(value.bases)))
        for cases, found, going, _ in reversed(steps):
            ahead = np.zeros((len(cases.t), surprise.shape[1]))
            ahead[going] = trace * surprise
            weights, values, _, gradients = found.outcomes(bellman)
            later = values + ahead[:, :1], gradients + ahead[:, None, 1:]
            (slopes,) = self._slopes(*cases, found.controls, level.step, bellman.terms, *later)
            visited.append(level.domain.points(cases))
            targets.append(np.column_stack([found.values + weights.sum(axis=1) * ahead[:, 0], slopes]))
            known = level.read(value, visited[-1])
            surprise = finite_or_zero(targets[-1] - known)
            errors.append(np.column_stack([found.values - known[:, 0], known[:, 0]]))
        worth = np.concatenate(
            [np.where(np.arange(len(step.cases.t)) < step.starts, 1, _ASIDE) for step in steps[::-1]]
        )
        samples = _weighted(level, value, np.vstack(visited), np.vstack(targets), worth, self.reach)
        return samples, level.residual(*np.vstack(errors).T)


def _weighted(level: Level, value: FunctionTrain, x: Floats, targets: Floats, worth: Floats, reach: Floats) -> Samples:
    """A slope's error counts as over `reach`. Samples that the fit misses by far, as on a ridge, count less."""
    targets = level.written(targets)
    is_sound = (np.abs(targets) < 1e100).all(axis=1)
    x, targets = x[is_sound], targets[is_sound]
    units = np.append(1, reach)[None]
    if math.isnan(level.shift):
        # Errors count as shares of V, as they do in its logarithm.
        above = targets[:, :1] - np.quantile(targets[:, 0], 0.01)
        units = units / (above.clip(0) + np.median(above) + 1e-9 * level.domain.cost)
    errors = np.linalg.norm(Samples(x, targets, targets).errors(value) * units, axis=1, keepdims=True)
    return Samples(x, targets, worth[is_sound, None] * units**2 / np.hypot(1, errors / (np.median(errors) + 1e-300)))


def iterate_on_runs(
    level: Level, guess: Iterate | None, recipe: Recipe, fitter: Fitter, random: np.random.Generator, deadline: float
) -> Iterator[Iterate]:
    """From the value of a `guess`, or else from none. Raises `TimeoutError` at the deadline."""
    domain, runs, memory = level.domain, _Runs(level, random, deadline), list[Samples]()
    value = FunctionTrain.constant(level.bases, 0.0 if math.isnan(level.shift) else math.log(level.shift))
    if guess:
        x = guess.level.visits(guess.value, 4 * domain.span, random, deadline)
        x = domain.inside(x + np.std(x, axis=0) / 4 * random.standard_normal(x.shape))
        known = _weighted(level, value, x, guess.level.read(guess.value, x), np.ones(len(x)), runs.reach)
        value = fitter(widened(value, min(recipe.rank, 4), random), known, 4, _SMOOTHNESS)
    for count in itertools.count():
        is_settled = count >= _SETTLED
        samples, residual = runs.samples(value, _TRACES[is_settled], _JITTERS[is_settled])
        if len(samples.x) < _SAMPLES / 10:
            return
        memory = [*memory, samples][-_MEMORIES[is_settled] :]
        if count in _REGRIDS:
            runs.level = level = replace(level, bases=grid(domain, recipe.basis, recipe.nodes, samples.x))
            value = widened(value.on(level.bases), min(recipe.rank, 3 + count, 6), random)
        every = Samples(*map(np.vstack, zip(*memory, strict=True)))
        if count == _RANKED:
            value = regress(value, every, fitter, recipe.rank, random, 2, _SMOOTHNESS)
        else:
            value = fitter(value, every, 1 if count else 2, _SMOOTHNESS)
        fitting = len(every.x) * sum(
            1000 + 20 * core[:, 0].size + (core[:, 0].size * basis.width) ** 2 // 30
            for basis, core in zip(value.bases, value.cores, strict=True)
        )
        yield Iterate(level, value, residual, math.inf, _SAMPLES * level.backup.operations(value)[1] + fitting)
