"""A plan's gains and local quadratic value, over the state and the parameters."""

from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.solvers.interface import SolverError
from ustar.solvers.trajectory.ilqr import sensitivities
from ustar.solvers.trajectory.passes import CONVEX, EXACT, Path
from ustar.solvers.trajectory.plans import Plan
from ustar.solvers.trajectory.transcription import Model, Transcription


class Expansion(NamedTuple):
    """At each knot, over (x, parameters). Values are discounted to the plan's first time."""

    value: Floats
    gradient: Floats
    hessian: Floats
    gains: Floats  # at each step


def expand(plan: Plan, extended: Transcription) -> Expansion:
    """`extended` is the plan's system with its parameters as states. A free duration stays as planned."""
    model, source = extended.model._replace(constants=plan.model.constants), plan.path
    agents, knots, count = model.agents, len(source.grid), len(source.parameters)
    path = Path.empty(model, source.grid, source.parameters, keep_values=True)
    own = source.x[0].reshape(knots, agents, -1)
    path.x[0] = np.dstack([own, np.tile(source.parameters, (knots, agents, 1))]).reshape(knots, -1)
    path.u[0], path.knobs[:], path.multipliers[:] = source.u[0], source.knobs, source.multipliers
    _differentiate(model, path)
    # Each agent has its own copy of the parameters, and they all move together.
    size, states = agents * model.states, plan.x.shape[1] // agents
    lift = np.zeros((agents, model.states, agents * states + count))
    lift[:, :states, : agents * states] = np.eye(agents * states).reshape(agents, states, -1)
    lift[:, model.states - count :, agents * states :] = np.eye(count)
    lift = lift.reshape(size, -1)
    values = path.values.reshape(knots, size, size + 1)
    return Expansion(
        path.costs_to_go,
        values[:, :, -1] @ lift,
        lift.T @ values[:, :, :-1] @ lift,
        path.gains.reshape(knots - 1, -1, size + 1)[:, :, :-1] @ lift,
    )


def values_along(plan: Plan) -> Floats:
    """At each knot, the cost to go and then its gradient in x."""
    knots, size = plan.x.shape
    path = plan.path._replace(values=np.empty((knots, size * (size + 1))), gains=plan.path.gains.copy())
    _differentiate(plan.model, path)
    return np.column_stack([path.costs_to_go, path.values.reshape(knots, size, -1)[:, :, -1]])


def _differentiate(model: Model, path: Path) -> None:
    for mode, damping in ((EXACT, 0.0), (CONVEX, 0.0), (CONVEX, 1e-3), (CONVEX, 1.0)):
        path.gains[:] = 0
        if sensitivities(model, path, mode, damping):
            return
    raise SolverError("the cost has no finite slope along the best plan")
