"""The choice among iterates, by what they cost in closed loop."""

import math

import numpy as np

from ustar.models.compiled.clock import clock
from ustar.models.policy.bellman import Search
from ustar.models.policy.policy import Policy
from ustar.models.simulation import Conditions
from ustar.solvers import scenarios
from ustar.solvers.ft_dp.level import Iterate
from ustar.solvers.ft_dp.tuning import quick_search
from ustar.solvers.outcomes import settling_span
from ustar.solvers.selection import Best
from ustar.solvers.streams import cores

_RUNS, _NOISY_RUNS = 96, 384
_SPANS = 4  # natural ones, in a trial with no horizon
_HASTE = 0.001  # of the cost: what a quicker search may lose


class Trials:
    """`best` is `first` until something is offered. Controls are held for `hold`, which may be long, to be quick."""

    def __init__(self, first: Iterate, hold: float, random: np.random.Generator, deadline: float) -> None:
        plant, domain, problem = first.level.plant, first.level.domain, first.level.plant.problem
        self.best, self._step, self._random, self._deadline = first, first.level.step, random, deadline
        self.span = problem.horizon if domain.is_timed else _SPANS * domain.span
        self._cases = scenarios.starts(plant, random, _NOISY_RUNS if problem.is_noisy else _RUNS)
        hold = max(hold, problem.hold)
        conditions = Conditions(hold, max(hold / 4, problem.step), self.span, deadline=deadline, threads=cores())
        self._choice = Best(0, self._cases, conditions)

    def offer(self, found: Iterate, wins_ties: bool = True, step: float | None = None) -> bool:
        if wins := self._choice.consider(found.level.policy(found.value, self.span, step), wins_ties):
            self.best, self._step = found, step or found.level.step
        return wins

    @property
    def bias(self) -> float:
        """How far the best iterate's value is from the cost of its trials, on the whole and beyond chance."""
        if not (policy := self._choice.policy) or not np.isfinite(costs := self._choice.costs).all():
            return math.inf
        errors = policy.control(self._cases, policy.hold).value - costs
        chance = 2 * errors.std() / math.sqrt(len(errors)) * policy.problem.is_noisy
        return float((abs(errors.mean()) - chance) / (abs(costs.mean()) + 1e-300))

    def policy(self, hurries: bool) -> Policy:
        """The best, as it is served. Its control is held for less than a step, so it may do better to look less far."""
        level, value, search = self.best.level, self.best.value, None
        if self._choice.policy and clock() < self._deadline:
            if level.step / 2 >= level.plant.problem.hold and level.scheme.segments == 1:
                self.offer(self.best, step=level.step / 2)
            search = self._quicker() if hurries else None
        span = self.span
        if not level.domain.is_timed:
            guess = level.policy(value, level.domain.span / 4, self._step, search)
            span = settling_span(guess, self._random, quick=level.step / 2, deadline=self._deadline)
        return level.policy(value, span, self._step, search)

    def _quicker(self) -> Search | None:
        level, value = self.best.level, self.best.value
        cases = level.domain.cases(level.visits(value, self.span, self._random, self._deadline)[::16])
        quick = quick_search(level.bellman(value, 0.01)._replace(step=self._step), cases)
        searches = quick, quick._replace(steps=2 * quick.steps)
        return next(
            (s for s in searches if self._choice.is_near(level.policy(value, self.span, self._step, s), _HASTE)), None
        )
