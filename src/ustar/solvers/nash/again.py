"""Solving a game again from another state, beginning with what the stored plan and its gains would do there."""

import math

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.policy.policy import Policy
from ustar.models.simulation import Cases, Conditions
from ustar.solvers.nash.equilibrium import CONTENT, equilibria, settle
from ustar.solvers.nash.game import Game
from ustar.solvers.nash.play import Play
from ustar.solvers.trajectory.tracking import origin_of


def solve_again(
    policy: Policy, game: Game, case: Cases, hold: float, deadline: float = math.inf
) -> tuple[Play, Floats | None]:
    """The play, and its equilibrium if one was found."""
    play = Play(game, origin_of(case, 0), hold)
    step = play.duration / play.steps
    runs = policy.simulate(case, Conditions(step, max(step / 4, policy.problem.step), deadline=deadline))
    if runs.diverged[0] or runs.samples[0] < 2:
        return play, None
    count = runs.samples[0]
    return play, settle(play, play.resampled(runs.t[0, :count], runs.u[0, : count - 1]), deadline)


def look_further(play: Play, controls: Floats, deadline: float = math.inf) -> Floats | None:
    """An equilibrium from which no distant deviation is found by the deadline; None if one is, and leads nowhere."""
    found = equilibria(play, controls, np.random.default_rng(0), 1, deadline)
    return next((stable for gain, stable in found if gain <= CONTENT), None)
