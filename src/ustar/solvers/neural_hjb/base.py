"""The value function that the network corrects: for each agent alone, a quadratic around its best path.

Its curvature is Riccati's for the costs' median curvature around that path. The median sees a bowl but not an
obstacle, whose local curvature would pin every state to the one path.
"""

from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats, convex_part, finite_or_zero
from ustar.models.compiled.native import Native
from ustar.models.compiled.program import degree
from ustar.models.policy.quadratic import homogeneous
from ustar.models.problem import Problem
from ustar.models.smoothing import has_kinked_control
from ustar.solvers.features import costless_controls
from ustar.solvers.interface import Resources, SolverError
from ustar.solvers.neural_hjb.physics import MOST_SUBSTEPS, STEP_RATE
from ustar.solvers.trajectory.expansion import expand
from ustar.solvers.trajectory.planner import MOST_STEPS, Planner
from ustar.solvers.trajectory.plans import Origin, Plan
from ustar.solvers.trajectory.system import System
from ustar.solvers.trajectory.transcription import Transcription

_STEPS, _GUESSES, _CLOUD = 200, 24, 33
_GAIN = 20.0
_HALF_TURN, _FEW_STATES = 0.4, 6
LEAST_STEPS, _STRIDE = 25, 0.7
_RATE_PER_STEP = 0.7  # the feedback's fastest rate times a step
# The least curvature of a bounded control's cost, as spreads for half its range over the horizon. A sharper
# law switches within a training step, and its gradients are then noise. A smoothed kink softens the law by itself.
_FLOOR, _KINKED_FLOOR = 0.3, 0.03


@dataclass(frozen=True)
class Base:
    times: Floats
    centres: Floats  # (knots, blocks, states)
    controls: Floats  # (knots, agents, controls)
    matrices: Floats  # (knots, blocks, d, d), as in `Quadratic`
    hessians: Floats  # (knots, agents, states²), for the damping
    steps: Floats  # (knots,) how long a step of training is
    floor: Floats  # the least curvature in each control
    middles: Floats  # of each component of x
    ranging: Floats  # how far it goes from there
    spread: float  # how much the cost varies when the states move by their scale
    gain: float  # what a network of order one is worth
    looks_ahead: bool  # the hold that the service picks is short enough to ignore; the user's own may not be
    strides: Floats  # (knots,) the least hold that the law is damped for


def find_base(problem: Problem, random: np.random.Generator, resources: Resources) -> Base:
    layout, horizon = problem.layout, problem.horizon
    n, agents = layout.states.size, layout.agents
    system = replace(System.of(problem).alone(), margins=ca.SX(0, 1))
    planner = Planner.of(replace(problem, hold=horizon / MOST_STEPS), horizon, _STEPS, [system])
    (transcription,) = planner.transcriptions
    extended = transcription
    if layout.parameters.size:
        extended = transcription.of_system(system.with_parameters_as_states(problem))
    curvatures, scale = _Curvatures(extended), extended.system.state_scale
    times, plans = np.linspace(0, horizon, planner.steps + 1), []
    guesses = int(np.clip(4 * _GUESSES / agents, 2, _GUESSES))
    for agent, x in enumerate(problem.start.centre.reshape(agents, n)):
        origin = Origin(0.0, x, problem.default_parameters)
        if not (plan := planner.for_agent(agent).best(origin, guesses, random, resources.deadline)):
            raise SolverError("no trial run from the centre of start stayed finite")
        plans.append(plan)
    expansions = [expand(plan, extended) for plan in plans]
    gradients = np.stack([expansion.gradient for expansion in expansions], axis=1)
    early = len(times) // 2
    spread = float(np.linalg.norm((gradients * scale)[:early], axis=(1, 2)).mean()) * max(agents / 2, 1) ** 0.5
    size = spread or abs(sum(plan.cost for plan in plans)) or 1.0
    least = _KINKED_FLOOR if has_kinked_control(problem) else _FLOOR
    floor = least * size / agents / horizon / ((layout.controls.high - layout.controls.low) / 2) ** 2
    hessians, rates, grips = curvatures.riccati(plans, floor, random)
    spread += float(np.einsum("kaii,i->k", hessians[:early], scale**2).mean()) / 2
    values = np.stack([expansion.value for expansion in expansions], axis=1)
    matrices = homogeneous(hessians, gradients, values) * np.exp(problem.discount * times)[:, None, None, None]
    controls = np.stack([plan.u for plan in plans], axis=1)
    centres, spread = np.stack([plan.x for plan in plans], axis=1), spread or size
    # The network should neither outweigh the spread nor ask for controls that cost much more. `grip` is the cost
    # of the controls that a gradient of one cost per scale would ask for.
    grip = float(grips[:early].mean(axis=0).sum()) * planner.steps
    gain = min(_GAIN * (spread / max(grip, 1e-300)) ** 0.5, 3 * spread / max(agents / 2, 1))
    # Steps are short where the feedback is stiff, but no shorter than a hold or longer than the plant allows.
    density = np.minimum(rates.max(axis=1) / times[1] / _RATE_PER_STEP, 1 / problem.hold)
    steps = 1 / density.clip(max(problem.pace.fastest / STEP_RATE / MOST_SUBSTEPS, LEAST_STEPS / horizon))
    # Training cannot see a feedback that is faster than its steps, so the served law must have none. Where a control
    # has no quadratic cost, so much damping would change the problem.
    is_quadratic = degree(problem.equations.running_cost, problem.equations.symbols.u) == 2
    is_quadratic, looks_ahead = is_quadratic and not any(costless_controls(problem)), problem.hold > problem.step
    return Base(
        times,
        centres,
        np.concatenate([controls[:1], (controls[:-1] + controls[1:]) / 2, controls[-1:]]),
        matrices,
        matrices[..., :n, :n].reshape(len(times), agents, -1),
        steps,
        floor,
        centres.mean(axis=0).ravel(),
        np.hypot(problem.state_scale, centres.std(axis=0)).ravel(),
        spread,
        gain,
        looks_ahead,
        _STRIDE * steps * (is_quadratic and not looks_ahead),
    )


def swings(problem: Problem, base: Base) -> bool:
    """Whether the best path turns a periodic state about half way round, so that the other way may be as good.

    No quadratic around one path suits such a problem. Past a few states, there is nothing better to start from.
    """
    states = problem.layout.states
    turns = np.ptp(base.centres, axis=0) / (states.high - states.low) * states.each("periodic")
    return len(problem.x_names) <= _FEW_STATES and bool((turns > _HALF_TURN).any())


class _Curvatures:
    def __init__(self, extended: Transcription) -> None:
        self._slopes, self._system = extended.slopes, extended.system
        system = extended.system
        arguments = [*system.symbols.own, system.knobs]
        z = ca.vertcat(system.symbols.x, system.symbols.u)
        self._running = Native.of(arguments, [ca.hessian(system.running_cost, z)[0]], is_derivative=True)
        self._terminal = Native.of(arguments, [ca.hessian(system.terminal_cost, z)[0]], is_derivative=True)

    def riccati(self, plans: list[Plan], floor: Floats, random: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """At each knot, for each agent: the value's Hessian, the feedback's rate per step, and the step's grip."""
        path, system, (steps, agents) = plans[0].path, self._system, (len(plans[0].u), len(plans))
        n, size, h = plans[0].x.shape[1], len(system.state_scale), 1 / steps
        x = np.stack([np.hstack([plan.x, np.tile(path.parameters, (steps + 1, 1))]) for plan in plans], axis=1)
        u, constants = np.stack([plan.u for plan in plans], axis=1), np.vstack([p.model.constants for p in plans])
        scale = np.concatenate([system.state_scale, system.control_scale])
        cloud, units = np.zeros((_CLOUD, 1, size)), np.outer(scale, scale)
        cloud[1:, 0, :n] = random.standard_normal((_CLOUD - 1, n)) * system.state_scale[:n]

        def typical(function: Native, k: int) -> Floats:
            controls, own = (np.tile(part, (_CLOUD, 1)) for part in (u[min(k, steps - 1)], constants))
            found = function(path.grid[k], x[k] + cloud, controls, path.parameters, own, path.knobs)[0]
            median = np.median(finite_or_zero(found).reshape(_CLOUD, agents, *units.shape), axis=0)
            return convex_part(median, scale)

        hessians, (rates, grips) = np.zeros((steps + 1, agents, size, size)), np.zeros((2, steps + 1, agents))
        hessians[-1] = typical(self._terminal, steps)[:, :size, :size]
        for k in reversed(range(steps)):
            if k % 5 == (steps - 1) % 5:
                stage = h * typical(self._running, max(k - 2, 0))
                own = np.einsum("aii->ai", stage)[:, size:]
                own[:] = np.maximum(own, h * plans[0].duration * floor)
            slopes = self._slopes(path.grid[k], h, x[k], u[k], path.parameters, constants, path.knobs, np.zeros(size))
            jacobians = finite_or_zero(slopes[0]).reshape(agents, size, -1)
            drive, push = jacobians[..., :size], jacobians[..., size:]
            q, control_units = stage + jacobians.mT @ hessians[k + 1] @ jacobians, units[size:, size:]
            inverse = np.linalg.pinv(q[:, size:, size:] * control_units, rtol=1e-13, hermitian=True) * control_units
            gains = inverse @ q[:, size:, :size]
            hessian = q[:, :size, :size] - q[:, :size, size:] @ gains
            hessians[k] = (hessian + hessian.mT) / 2
            # A fast mode of the plant that the feedback leaves alone needs no short steps.
            loop = np.abs(np.linalg.eigvals(drive - push @ gains) - 1).max(axis=1)
            rates[k] = np.minimum(loop, np.abs(np.linalg.eigvals(gains @ push)).max(axis=1))
            grips[k] = ((push @ inverse) * push).sum(axis=2) @ system.state_scale**-2
        rates[-1] = rates[-2]
        return hessians, rates, grips
