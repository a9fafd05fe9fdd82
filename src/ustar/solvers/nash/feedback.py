"""An equilibrium as a policy: its plan, how it changes with the state, and each agent's cost to go under that."""

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.policy.quadratic import homogeneous
from ustar.solvers.nash.play import Play


def _gains(play: Play, controls: Floats) -> Floats:
    """By the game's Riccati recursion, which is not symmetric: the costate changes by P times the state.

    A control at a bound stays there.
    """
    (moves, bends, matrix), n = play.slopes(), play.game.states
    is_free = ((play.box.low < controls) & (controls < play.box.high)).reshape(play.u.shape)
    gains = np.zeros((*play.u.shape, n))
    for k in reversed(range(play.steps)):
        whole, free = bends[k] + moves[k].T @ matrix @ moves[k], n + np.flatnonzero(is_free[k])
        gains[k, is_free[k]] = -np.linalg.pinv(whole[np.ix_(free, free)]) @ whole[free, :n]
        matrix = whole[:n, :n] + whole[:n, n:] @ gains[k]
    return gains


def _values(play: Play, gains: Floats) -> Floats:
    """For each knot and agent, the matrix of its quadratic value, discounted to the play's beginning."""
    (step, end), moves, n = play.game.curvatures, play.slopes()[0], play.game.states
    costs = np.cumsum(play.stage_costs[::-1], axis=0)[::-1]
    gradient, hessian = end(play.x[-1], play.knobs)
    gradient, hessian = gradient.reshape(-1, n), hessian.reshape(-1, n, n)
    found = [homogeneous(hessian, gradient, costs[-1])]
    for k in reversed(range(play.steps)):
        closed, (slopes, bends) = np.vstack([np.eye(n), gains[k]]), step(*play.arguments(k), gradient.ravel())
        whole = bends.reshape(-1, len(closed), len(closed)) + moves[k].T @ hessian @ moves[k]
        gradient, hessian = slopes.reshape(play.agents, -1) @ closed, closed.T @ whole @ closed
        found.append(homogeneous(hessian, gradient, costs[k]))
    return np.array(found[::-1])


def policy_of(plant: GuardedPlant, play: Play, controls: Floats) -> Policy:
    problem, times, gains = plant.problem, play.times, _gains(play, controls)
    values = _values(play, gains) * np.exp(problem.discount * times)[:, None, None, None]
    centres = play.x[:, : len(problem.x_names)]
    tensors = {
        "times": times,
        "centres": centres,
        "bends": 0 * centres,
        "matrices": values.sum(axis=1, keepdims=True),
        "agent_matrices": values,
        "controls": np.vstack([play.u, play.u[-1]]),
        "gains": np.pad(np.concatenate([gains, gains[-1:]]), ((0, 0), (0, 0), (0, 1))),
        "defaults": problem.default_parameters,
    }
    return Policy(plant, "plan", tensors, problem.hold, problem.horizon)
