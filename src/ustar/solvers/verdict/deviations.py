"""What a game's policy is measured against: what each agent could gain alone, and what all could together."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.policy.policy import Policy
from ustar.models.simulation import Cases, Runs
from ustar.solvers.nash.again import look_further, solve_again
from ustar.solvers.nash.equilibrium import deviate, waves
from ustar.solvers.nash.game import STEPS, Game
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.plans import Guess
from ustar.solvers.trajectory.tracking import origin_of
from ustar.solvers.verdict.report import Plays

_TEAM_GUESSES, _TEAM_STEPS = 4, 50
_EVALUATIONS, _OVERHEAD = 250, 6e-5  # of a play, for each agent in a case; the seconds of one


class _Found(NamedTuple):
    is_solved: bool
    costs: Floats
    gains: Floats
    together: float


class Deviations:
    """As `Optimum`. A case's reference is its cost less the largest share that an agent could gain."""

    close = 0.005
    note = "each agent's best response to the others' controls; the gap is the largest gain among them"

    def __init__(self, policy: Policy) -> None:
        self._policy, self._game, self._found = policy, Game(policy.problem), dict[int, _Found]()
        team = replace(self._game.system, pair_cost=2 * self._game.system.pair_cost)  # the sum has both orders in full
        self.planner = Planner.of(policy.problem, policy.span, _TEAM_STEPS, [team])
        one = _OVERHEAD + 1e-9 * STEPS * (self._game.forward.operations + self._game.backward.operations)
        self.seconds = policy.problem.layout.agents * _EVALUATIONS * one + _TEAM_GUESSES * self.planner.seconds

    def is_doomed(self, cases: Cases, runs: Runs, row: int, random: np.random.Generator, deadline: float) -> bool:
        return False

    @np.errstate(all="ignore")
    def cost(self, cases: Cases, runs: Runs, row: int, random: np.random.Generator, deadline: float) -> float:
        """Of the stored gains alone. It also notes how the game goes when it is solved again."""
        if runs.diverged[row]:
            return math.inf
        policy, count = self._policy, runs.samples[row]
        play, solved = solve_again(policy, self._game, cases.take([row]), policy.hold)
        alone, agents = play.resampled(runs.t[row, :count], runs.u[row, : count - 1]), range(play.agents)

        def deviations(controls: Floats) -> list[tuple[Floats, float]]:
            return [deviate(play, controls, agent, waves(play, random)) for agent in agents]

        tried = first = deviations(alone if solved is None else solved)
        if solved is not None and max(gain for _, gain in first) > self.close:
            solved = look_further(play, solved)
            tried = deviations(alone if solved is None else solved)
        gains, costs = np.array([gain for _, gain in tried]), play.costs
        guess = Guess(play.x[:, : cases.x.shape[1]].copy(), play.u.copy(), play.duration, follow=True)
        plan = self.planner.best(origin_of(cases, row), _TEAM_GUESSES, random, deadline, guess)
        together = min(plan.cost if plan and plan.is_feasible else math.inf, costs.sum())
        self._found[row] = _Found(solved is not None, costs, gains, together)
        worst = max(
            deviate(play, alone, agent, [first[agent][0]] * (first[agent][1] > self.close))[1] for agent in agents
        )
        return float(runs.cost[row] - abs(runs.cost[row]) * worst)

    def summary(self, rows: np.ndarray) -> Plays:
        if not (found := [self._found[row] for row in np.flatnonzero(rows).tolist() if row in self._found]):
            return Plays(runs=0)
        solved, costs, gains, together = (np.nan_to_num(np.array(part)) for part in zip(*found, strict=True))
        return Plays(
            runs=len(found),
            solved=float(solved.mean()),
            costs=costs.mean(axis=0).tolist(),
            gains=gains.mean(axis=0).tolist(),
            worst_gain=float(gains.max()),
            cooperative_cost=float(together.mean()),
            cooperative_ratio=float(costs.sum(axis=1).mean() / together.mean()) if together.mean() > 0 else None,
        )
