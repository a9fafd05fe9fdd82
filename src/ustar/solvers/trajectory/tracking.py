"""Between plans and runs: a run as a first guess, and a plan as a controller whose cost can be checked."""

import math

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.policy.controller import Controller
from ustar.models.policy.plan import plan_law
from ustar.models.policy.policy import GuardedPlant
from ustar.models.policy.quadratic import Quadratic
from ustar.models.problem import Problem
from ustar.models.simulation import Cases, Conditions, Runs, simulate
from ustar.solvers.outcomes import outcome
from ustar.solvers.trajectory.ilqr import CORNER
from ustar.solvers.trajectory.plans import Guess, Origin, Plan
from ustar.solvers.trajectory.system import ORIGIN

_AGREEMENT = 0.02


def origin_of(cases: Cases, row: int) -> Origin:
    return Origin(float(cases.t[row]), cases.x[row], cases.parameters[row])


def guess_from(problem: Problem, runs: Runs, row: int) -> Guess | None:
    count, states = runs.samples[row], problem.layout.states
    if runs.diverged[row] or count < 2:
        return None
    x = runs.x[row, :count].copy()
    periods = np.tile(
        states.each("periodic") * np.nan_to_num(states.high - states.low, posinf=0), problem.layout.agents
    )
    for i in np.flatnonzero(periods):
        x[:, i] = np.unwrap(x[:, i], period=periods[i])
    return Guess(x, runs.u[row, : count - 1], float(runs.t[row, count - 1] - runs.t[row, 0]), follow=True)


def holding(problem: Problem, u: Floats) -> dict[str, Floats]:
    """The tensors of a plan that is one control, whatever the state."""
    size, d = len(problem.x_names), len(problem.x_names) + len(problem.default_parameters) + 1
    shapes = {"centres": (2, size), "bends": (2, size), "matrices": (2, 1, d, d), "gains": (2, len(u), d)}
    given = {"times": np.arange(2.0), "defaults": problem.default_parameters, "controls": np.array([u, u])}
    return {name: np.zeros(shape) for name, shape in shapes.items()} | given


def follower(plant: GuardedPlant, plan: Plan) -> Controller:
    """Tracks the plan by the clock, under its last gains. It has no value function."""
    path, (knots, size) = plan.path, plan.x.shape
    d = size + len(path.parameters) + 1
    gains = np.zeros((knots, plan.u.shape[1], d))
    gains[:-1, :, :size] = path.gains.reshape(knots - 1, plan.u.shape[1], -1)[:, :, :size]
    times = path.knobs[ORIGIN] + path.grid * plan.duration
    nothing = Quadratic(
        times, np.ascontiguousarray(plan.x), np.zeros((knots, size)), np.zeros((knots, 1, d, d)), path.parameters
    )
    controller = plant.controller(plan_law(plant.problem, nothing, np.concatenate([plan.u, plan.u[-1:]]), gains))
    return controller._replace(plant=plant.plant._replace(horizon=min(plant.problem.horizon, 1e300)))


def follow(plant: GuardedPlant, plan: Plan, case: Cases, deadline: float = math.inf) -> Runs:
    """The real plant under the plan, with no noise and no projection."""
    hold, overtime = plan.duration / len(plan.u), 1.1 if plan.model.free_duration else 1.0
    step = max(plant.problem.step, hold / 8)
    conditions = Conditions(hold, step, overtime * plan.duration, noise=False, deadline=deadline)
    controller = follower(plant, plan)
    return simulate(plant, controller._replace(guard=controller.guard._replace(advance=0)), case, conditions)


def checked_cost(plant: GuardedPlant, plan: Plan, case: Cases, deadline: float = math.inf) -> float:
    """The plan's own cost if the real plant bears it out, and otherwise what following it really costs.

    A plan is optimised on smoothed costs and coarse steps, and may have slipped through an obstacle between two.
    """
    runs = follow(plant, plan, case, deadline)
    if plan.model.free_duration and runs.stop[0] < 0:
        return math.inf
    is_borne_out = plan.breach <= CORNER / 2 and abs(runs.cost[0] - plan.cost) <= _AGREEMENT * abs(plan.cost)
    return plan.cost if is_borne_out else float(outcome(plant.problem, runs)[0])
