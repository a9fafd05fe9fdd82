"""Equilibria by Newton's method, and what one agent can do alone."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.optimize import Bounds, minimize

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.solvers.nash.game import CLEARANCE
from ustar.solvers.nash.play import Play
from ustar.solvers.trajectory.system import PENALTY
from ustar.solvers.variational import methods

_TOLERANCE, _NEWTON_STEPS = 1e-4, 12  # in control scales
_ROUNDS, _REPLIES, _RESPONSE_STEPS = 10, 4, 150  # of multipliers; of best responses by all; of one of those
CONTENT, _DEVIATIONS = 1e-3, 4  # a gain that no agent leaves for; the most deviations that are followed
_FIRST_PENALTY, _HARDENING = 300.0, 3.0  # in costs


def _unit(play: Play) -> float:
    return float(np.abs(play.costs).mean()) or 1.0


def _breach(play: Play) -> float:
    return -float(play.margins.min(initial=0))


def _stationary(play: Play, controls: Floats, deadline: float) -> Floats | None:
    """Where each agent is at a local minimum of its own charge. The field is scaled to be about a Newton step."""
    play.field(controls)
    matrices = [play.jacobian()]
    stiffness = np.abs(matrices[0].diagonal()) + 1e-3 * _unit(play) / play.steps

    def jacobian(x: Floats) -> Floats:
        if x is not controls:  # the play has always just been evaluated there
            matrices[0] = play.jacobian()
        return np.asarray(matrices[0] / stiffness[:, None])

    iterates = methods.newton(lambda x: play.field(x) / stiffness, jacobian, play.box, controls)
    found = methods.solve(iterates, play.box, _TOLERANCE, _NEWTON_STEPS, deadline)
    if not found.converged:
        return None
    is_free = (play.box.low < found.x) & (found.x < play.box.high)
    is_own = np.equal.outer(play.owners, play.owners)
    try:
        np.linalg.cholesky((matrices[0] * is_own + np.diag(1e-6 * stiffness))[np.ix_(is_free, is_free)])
    except np.linalg.LinAlgError:
        return None
    return found.x


def respond(play: Play, controls: Floats, agent: int, deadline: float = math.inf) -> tuple[Floats, float]:
    """An agent's locally best controls against the others', and its charge for them."""
    own, trial = play.owners == agent, controls.copy()
    play.field(controls)
    unit = (abs(play.charges[agent]) or 1.0) / play.steps

    def charge(x: Floats) -> tuple[float, Floats]:
        trial[own] = x
        slopes, found = play.field(trial)[own], play.charges[agent]
        return (found / unit, slopes / unit) if math.isfinite(found + slopes.sum()) else (1e100, 0 * x)

    def watch(_: Floats) -> None:
        if clock() > deadline:
            raise StopIteration

    bounds = Bounds(*(np.asarray(bound)[own] for bound in (play.box.low, play.box.high)))
    options = {"maxiter": _RESPONSE_STEPS, "ftol": 1e-7}
    best = minimize(charge, controls[own], jac=True, method="L-BFGS-B", bounds=bounds, callback=watch, options=options)
    return trial, unit * charge(best.x)[0]


def waves(play: Play, random: np.random.Generator, pairs: int = 1) -> list[Floats]:
    """Slow random controls, each with its opposite, so that both ways round are tried."""
    size = (pairs, 1, play.u.shape[1])
    phases = 2 * np.pi * (play.grid[:-1, None] * random.uniform(0, 0.7, size) + random.uniform(0.1, 0.3, size))
    return [play.bounded(sign * np.sin(phase).ravel()) for phase in phases for sign in (1, -1)]


def deviate(
    play: Play, controls: Floats, agent: int, guesses: list[Floats], deadline: float = math.inf
) -> tuple[Floats, float]:
    """An agent's best controls, from its own and from these guesses, and the share of its cost that it gains."""
    play.field(controls)
    before, cost, allowed = play.charges[agent], play.costs[agent], max(_breach(play), 3 * CLEARANCE)
    best, least = controls, before
    for guess in (controls, *guesses):
        trial, charge = respond(play, np.where(play.owners == agent, guess, controls), agent, deadline)
        if charge < least and _breach(play) <= allowed:
            best, least = trial, charge
    play.field(controls)
    return best, float((before - least) / max(abs(cost), 0.01 * _unit(play)))


@np.errstate(all="ignore")
def settle(play: Play, controls: Floats, deadline: float = math.inf) -> Floats | None:
    """A local equilibrium that keeps the constraints; the play is left there. Best responses lead to it from afar."""
    play.field(controls)
    if not np.isfinite(play.charges).all():
        return None
    play.knobs[PENALTY], play.multipliers[:] = _FIRST_PENALTY * _unit(play), 0
    for _ in range(_ROUNDS):
        for reply in range(_REPLIES + 1):
            if (found := _stationary(play, controls, deadline)) is not None:
                break
            if reply == _REPLIES or clock() > deadline:
                return None
            for agent in range(play.agents):
                controls = respond(play, controls, agent, deadline)[0]
        assert found is not None
        controls, pushed = found, (play.multipliers - play.knobs[PENALTY] * play.margins).clip(0)
        if np.abs(pushed - play.multipliers).max(initial=0) <= CLEARANCE / 2 * play.knobs[PENALTY]:
            return controls
        play.multipliers[:] = pushed
        play.knobs[PENALTY] *= _HARDENING
    return None


def equilibria(
    play: Play, controls: Floats | None, random: np.random.Generator, pairs: int, deadline: float
) -> Iterator[tuple[float, Floats]]:
    """From one local equilibrium on, each with the most that an agent gains by leaving it. That agent then does."""
    for _ in range(_DEVIATIONS):
        if controls is None:
            return
        tried = [deviate(play, controls, agent, waves(play, random, pairs), deadline) for agent in range(play.agents)]
        deviation, gain = max(tried, key=lambda found: found[1])
        yield max(gain, CONTENT), controls
        if gain <= CONTENT:
            return
        controls = settle(play, deviation, deadline)
