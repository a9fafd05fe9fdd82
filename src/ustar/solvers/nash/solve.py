"""Finds the equilibrium from the centre of start that no agent would leave and that costs least in all."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.policy.policy import GuardedPlant
from ustar.solvers import scenarios
from ustar.solvers.interface import Progress, Resources, SolverError
from ustar.solvers.nash.equilibrium import equilibria, settle, waves
from ustar.solvers.nash.feedback import policy_of
from ustar.solvers.nash.game import STEPS, Game
from ustar.solvers.nash.options import NashOptions
from ustar.solvers.nash.play import Play
from ustar.solvers.trajectory.tracking import origin_of

_PAIRS = 2  # of guesses for each deviation
_MOST_STEPS, _MOST_UNKNOWNS = 200, 800  # of the stored plan
_GRACE = 5.0  # seconds past the deadline, so that there is some plan


def solve(plant: GuardedPlant, options: NashOptions, resources: Resources) -> Iterator[Progress]:
    yield Progress("seeking equilibria", 0.0)
    problem, random, cases = plant.problem, np.random.default_rng(options.seed), scenarios.nominal(plant.problem)
    cases = (
        cases if plant.allowed(*cases)[0] else scenarios.starts(plant, random, 1)._replace(parameters=cases.parameters)
    )
    game = Game(problem)
    new_play = partial(Play, game, origin_of(cases, 0), problem.hold)
    play, found = new_play(STEPS), list[tuple[float, float, Floats]]()
    until = resources.deadline + _GRACE
    for k in range(options.starts):
        if found and clock() > resources.deadline:
            break
        first = settle(
            play, waves(play, random)[k % 2] * (random.uniform(-1, 1, play.agents)[play.owners] if k else 0.01), until
        )
        for gain, _ in equilibria(play, first, random, _PAIRS, until):
            found.append((gain, float(play.costs.sum()), play.u.copy()))
        yield Progress("seeking equilibria", 0.9 * (k + 1) / options.starts, {"equilibria": len(found)})
    fine = min(_MOST_STEPS, _MOST_UNKNOWNS // len(problem.u_names))
    for gain, cost, u in sorted(found, key=lambda equilibrium: equilibrium[:2]):
        for last in (new_play(fine), play):
            if (controls := settle(last, last.resampled(play.times, u))) is not None:
                yield Progress(
                    "seeking equilibria", 1.0, {"plan_cost": cost, "plan_gain": gain}, policy_of(plant, last, controls)
                )
                return
    raise SolverError(
        "no equilibrium was found from the centre of start; a game need not have one without chance moves"
    )
