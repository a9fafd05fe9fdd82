"""The choice among candidate policies."""

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.policy.policy import Policy
from ustar.models.simulation import Cases, Conditions
from ustar.solvers.outcomes import draw_cases, fine_conditions, is_no_worse, outcome, run_seconds

_SECONDS = 0.3  # for one candidate's runs


class Best:
    """Keeps the candidate that does better, case by case, on a fixed set that the verdict never sees.

    Unless `cases` and `conditions` are given, they are a few of the first candidate's, at its own hold.
    """

    def __init__(self, seed: int, cases: Cases | None = None, conditions: Conditions | None = None) -> None:
        self.policy: Policy | None = None
        self._random, self._cases, self._conditions = np.random.default_rng([seed, 1]), cases, conditions
        self._costs: Floats | None = None

    @property
    def costs(self) -> Floats:
        """Of the best so far."""
        assert self.policy
        if self._costs is None:
            self._costs = self._score(self.policy)
        return self._costs

    def consider(self, candidate: Policy, wins_ties: bool = True) -> bool:
        """Under noise, most comparisons are ties."""
        costs = None
        if self.policy:
            costs, problem = self._score(candidate), candidate.problem
            wins = is_no_worse(problem, costs, self.costs) if wins_ties else not is_no_worse(problem, self.costs, costs)
            if not wins:
                return False
        self.policy, self._costs = candidate, costs
        return True

    def is_near(self, candidate: Policy, share: float) -> bool:
        """Whether it costs at most this share more than the best."""
        costs, is_kept = self._score(candidate), np.isfinite(self.costs)
        return bool(
            is_kept.any() and (costs[is_kept] - self.costs[is_kept]).sum() <= share * np.abs(self.costs[is_kept]).sum()
        )

    def _score(self, policy: Policy) -> Floats:
        if self._cases is None:
            count = int(np.clip(_SECONDS / run_seconds(policy) / 2, 2, 64))
            self._cases = Cases.join(*draw_cases(policy, self._random, count, count))
        return outcome(policy.problem, policy.simulate(self._cases, self._conditions or fine_conditions(policy, 0)))
