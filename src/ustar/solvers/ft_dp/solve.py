"""The stages of solving: multigrid with cross, then regression along runs if that may do better."""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ustar.models.compiled.clock import clock
from ustar.models.policy.policy import GuardedPlant
from ustar.models.trains.regression import alternate, quasi_newton
from ustar.models.trains.train import FunctionTrain
from ustar.solvers.ft_dp import recipe
from ustar.solvers.ft_dp.correction import corrected
from ustar.solvers.ft_dp.domain import Domain
from ustar.solvers.ft_dp.level import Iterate, Level
from ustar.solvers.ft_dp.on_grid import iterate_on_grid
from ustar.solvers.ft_dp.on_runs import iterate_on_runs
from ustar.solvers.ft_dp.options import WHOLE_AXES, TrainOptions
from ustar.solvers.ft_dp.trials import Trials
from ustar.solvers.interface import Progress, Resources
from ustar.solvers.outcomes import SECONDS_PER_OPERATION

_GRID_SECONDS, _RUN_SECONDS = 12.0, 40.0  # of one core, by counted work: for the finest grid; for regression
_GRID_SWEEPS, _STALL = 600, 24  # the most on one grid; the fewest without progress that end it
_EVALUATIONS = 5  # of a policy, after each improvement
_SETTLED, _SETTLED_EXACTLY = 0.003, 1e-4  # the change of an iterate
_SOUND, _HOPELESS = 0.1, 1.0  # residuals of cross
_FORETOLD, _UNBIASED = 0.03, 0.004  # a value this close to the cost needs no regression; and no correction
_ROUNDS, _FIRST_TRIAL, _PATIENCE = 36, 8, 8  # of regression; the last is the trials that it may lose in a row
_ITERATING, _CHOOSING = 0.75, 0.9  # shares of the time by which these end
_LOST = 1e-5  # of V, in rounding a whole grid


class _Stages:
    def __init__(self, plant: GuardedPlant, options: TrainOptions, deadline: float) -> None:
        self._plant, self._options, self._began, self._deadline = plant, options, clock(), deadline
        self.random = np.random.default_rng(options.seed)
        self.domain = domain = Domain(plant, self.random, self._until(0.2))
        self._grids, self._runs = recipe.on_grids(domain, options), recipe.on_runs(domain, options)
        self.finest = finest = self._grids[-1]
        nothing = Iterate.zero(Level.of(plant, domain, self._grids[0], None))
        hold = finest.step / 8 if finest.is_whole and not finest.is_exact else self._runs.step / 2
        self.trials = Trials(nothing, hold, self.random, self._until(_CHOOSING))
        self._may_regress = options.fit != "cross" and (
            bool(options.fit) or not (finest.is_exact or finest.scheme.is_chain)
        )
        self._may_rebalance = len(domain.order) == WHOLE_AXES and finest.basis == "linear" and finest.is_whole
        self._may_rebalance &= not (options.nodes or options.rank or finest.scheme.is_chain)

    def _until(self, share: float) -> float:
        return self._began + share * (self._deadline - self._began)

    def multigrid(self) -> Generator[Progress, None, float]:
        """One way: each grid starts from the last one's value, and has more nodes where its runs went.

        Returns the share of the work that is done.
        """
        found, visited, count = self.trials.best, self.domain.anywhere(self.random), len(self._grids)
        is_doubtful = self._may_regress and not (self.finest.is_whole or self._plant.problem.is_noisy)
        share = 0.5 if is_doubtful else 0.9
        for k, chosen in enumerate(self._grids, 1):
            if k > 1 and self._may_rebalance and found.operations:
                chosen = recipe.rebalanced(chosen, found.bends(visited))
            level, before = Level.of(self._plant, self.domain, chosen, visited, found if k > 1 else None), found
            until = self._until(_ITERATING * share * (k / count) ** 0.5)
            for done, found in self._on_grid(level, before.value, chosen, visited, 2.0 ** (k - count), until):
                yield _progress("iterating on a grid", share * (k - 1 + done) / count, found)
            if found is before:
                continue
            if chosen.is_whole and not chosen.is_exact:
                found = found._replace(value=found.value.rounded(_LOST))
            self.trials.offer(found)
            if k == count or (self._may_regress and not chosen.is_whole and found.residual > _HOPELESS):
                break
            seen = level.visits(found.value, self.trials.span, self.random, self._until(_ITERATING))
            visited = np.vstack([seen, self.domain.anywhere(self.random)])
        return share

    def _on_grid(
        self,
        level: Level,
        value: FunctionTrain,
        chosen: recipe.Recipe,
        visited: np.ndarray,
        portion: float,
        until: float,
    ) -> Iterator[tuple[float, Iterate]]:
        """Iterates until they settle, each with the share of the grid's budget that is spent."""
        evaluations = _EVALUATIONS * (self._options.iteration == "policy")
        patience = (4 if chosen.scheme.is_chain else 1) * (3 if chosen.is_exact or not evaluations else 1)
        spent, sweeps, least, stalled = 0.0, 0, math.inf, 0
        with suppress(TimeoutError):
            for found in iterate_on_grid(
                level, value.on(level.bases), chosen, evaluations, visited, self.random, until
            ):
                spent, sweeps = spent + found.operations * SECONDS_PER_OPERATION, sweeps + 1 + evaluations
                done = min(max(spent / _GRID_SECONDS / portion, sweeps / _GRID_SWEEPS) / patience, 1)
                yield done, found
                # New fibres keep the iterates of cross moving a little, however long it goes on.
                stalled = 0 if found.change < 0.9 * least else stalled + 1 + evaluations
                least = min(least, found.change)
                has_stalled = not chosen.is_whole and stalled > max(self.domain.span / level.step, _STALL)
                is_settled = found.change < (_SETTLED_EXACTLY if chosen.is_exact else _SETTLED) and sweeps > _STALL / 2
                if done == 1 or is_settled or has_stalled:
                    return

    @property
    def needs_regression(self) -> bool:
        problem = self._plant.problem
        if clock() > self._until(_ITERATING):
            return False
        if self._options.fit or not self._may_regress:
            return self._may_regress
        if self.finest.is_whole and (problem.is_noisy or problem.equations.stops or problem.has_constraints):
            return False
        return self.trials.best.residual > _SOUND if problem.is_noisy else not self.trials.bias < _FORETOLD

    def regression(self, begun: float) -> Iterator[Progress]:
        """Under noise, an iterate must beat the one from cross beyond chance."""
        fitter, best = quasi_newton if self._options.fit == "quasi-newton" else alternate, self.trials.best
        level = Level.of(self._plant, self.domain, self._runs, None).for_runs(self.random)
        guess, found, spent, losses = best if best.residual < _HOPELESS else None, None, 0.0, 0
        rounds = iterate_on_runs(level, guess, self._runs, fitter, self.random, self._until(_ITERATING))
        with suppress(TimeoutError, np.linalg.LinAlgError):
            for count, found in enumerate(rounds, 1):
                spent += found.operations * SECONDS_PER_OPERATION
                done = min(max(spent / _RUN_SECONDS, count / _ROUNDS), 1)
                yield _progress("iterating along runs", begun + (1 - begun) * done, found)
                if count >= _FIRST_TRIAL and count % 2 == 0:
                    losses, found = 0 if self.trials.offer(found, self.trials.best is not best) else losses + 1, None
                if done == 1 or losses >= _PATIENCE:
                    break
        if found:
            self.trials.offer(found, self.trials.best is not best)


def _progress(stage: str, fraction: float, found: Iterate) -> Progress:
    train, sizes = found.value, [basis.size for basis in found.value.bases]
    metrics = {"residual": found.residual, "nodes": max(sizes), "rank": max(train.ranks, default=1)}
    metrics |= {f"rank_{k}": rank for k, rank in enumerate(train.ranks, 1)}
    return Progress(stage, fraction, metrics | {"bytes": 8 * train.size, "grid_bytes": 8.0 * math.prod(sizes)})


def solve(plant: GuardedPlant, options: TrainOptions, resources: Resources) -> Iterator[Progress]:
    yield Progress("surveying", 0.0)
    stages = _Stages(plant, options, resources.deadline)
    done = (yield from stages.multigrid()) if options.fit in (None, "cross") else 0.0
    if stages.needs_regression:
        yield from stages.regression(done)
    policy = stages.trials.policy(hurries=not stages.finest.is_exact)
    finish = partial(corrected, domain=stages.domain, random=stages.random, deadline=resources.deadline)
    last = replace(_progress("choosing the look-ahead", 1.0, stages.trials.best), candidate=policy)
    yield replace(last, finish=finish) if stages.trials.bias > _UNBIASED else last
