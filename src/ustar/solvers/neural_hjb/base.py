"""The value function that the network corrects: for each agent alone, a quadratic around its best path.

Its curvature is Riccati's for the costs' median curvature around that path. The median sees a bowl but not an
obstacle, whose local curvature would pin every state to the one path.
"""

from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.native import Native
from ustar.models.policy.quadratic import homogeneous
from ustar.models.problem import Problem
from ustar.solvers.interface import Resources, SolverError
from ustar.solvers.trajectory.expansion import expand
from ustar.solvers.trajectory.planner import MOST_STEPS, Origin, Plan, Planner
from ustar.solvers.trajectory.system import System
from ustar.solvers.trajectory.transcription import Transcription

_STEPS, _GUESSES, _CLOUD = 200, 24, 33
# The least curvature of a bounded control's cost, as spreads for half its range over the horizon. A sharper
# law switches within a training step, and its gradients are then noise.
_FLOOR = 0.3


@dataclass(frozen=True)
class Base:
    times: Floats
    centres: Floats  # (knots, agents, states)
    controls: Floats  # (knots, agents, controls)
    matrices: Floats  # (knots, agents, d, d), as in `Quadratic`
    rates: Floats  # (knots,) the closed loop's fastest
    floor: Floats  # the least curvature in each control
    spread: float  # how much the cost varies when the states move by their scale
    grip: float  # the cost of the controls that a gradient of one cost per scale would ask for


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
    for agent, x in enumerate(problem.start.centre.reshape(agents, n)):
        if not (
            plan := planner.for_agent(agent).best(
                Origin(0.0, x, problem.default_parameters), _GUESSES, random, resources.deadline
            )
        ):
            raise SolverError("no trial run from the centre of start stayed finite")
        plans.append(plan)
    expansions = [expand(plan, extended) for plan in plans]
    gradients = np.stack([expansion.gradient for expansion in expansions], axis=1)
    early = len(times) // 2
    spread = float(np.linalg.norm((gradients * scale)[:early], axis=(1, 2)).mean())
    size = spread or abs(sum(plan.cost for plan in plans)) or 1.0
    floor = _FLOOR * size / agents / horizon / ((layout.controls.high - layout.controls.low) / 2) ** 2
    hessians, rates, grips = (
        np.stack(parts, axis=1) for parts in zip(*(curvatures.riccati(p, floor, random) for p in plans), strict=True)
    )
    spread += float(np.einsum("kaii,i->k", hessians[:early], scale**2).mean()) / 2
    values = np.stack([expansion.value for expansion in expansions], axis=1)
    matrices = homogeneous(hessians, gradients, values) * np.exp(problem.discount * times)[:, None, None, None]
    controls = np.stack([plan.u for plan in plans], axis=1)
    return Base(
        times,
        np.stack([plan.x for plan in plans], axis=1),
        np.concatenate([controls[:1], (controls[:-1] + controls[1:]) / 2, controls[-1:]]),
        matrices,
        rates.max(axis=1) / (times[1] - times[0]),
        floor,
        spread or size,
        float(grips[:early].mean(axis=0).sum()) * planner.steps,
    )


class _Curvatures:
    def __init__(self, extended: Transcription) -> None:
        self._slopes, self._system = extended.slopes, extended.system
        system = extended.system
        arguments = [*system.symbols.own, system.knobs]
        z = ca.vertcat(system.symbols.x, system.symbols.u)
        self._running = Native.of(arguments, [ca.hessian(system.running_cost, z)[0]], is_derivative=True)
        self._terminal = Native.of(arguments, [ca.hessian(system.terminal_cost, z)[0]], is_derivative=True)

    def riccati(self, plan: Plan, floor: Floats, random: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """At each knot: the value's Hessian, the closed loop's rate per step, and the step's share of grip."""
        path, system, (n, steps) = plan.path, self._system, (plan.x.shape[1], len(plan.u))
        size, h = len(system.state_scale), 1 / steps
        x = np.hstack([plan.x, np.tile(path.parameters, (steps + 1, 1))])
        fixed = path.parameters, plan.model.constants, path.knobs
        scale = np.concatenate([system.state_scale, system.control_scale])
        jacobians = self._slopes(path.grid[:-1], h, x[:-1], plan.u, *fixed, np.zeros(size))[0]
        jacobians = np.nan_to_num(jacobians, posinf=0, neginf=0).reshape(steps, size, -1)
        cloud = np.zeros((_CLOUD, size))
        cloud[1:, :n] = random.standard_normal((_CLOUD - 1, n)) * system.state_scale[:n]

        def typical(function: Native, k: int) -> Floats:
            found = function(path.grid[k], x[k] + cloud, plan.u[min(k, steps - 1)], *fixed)[0]
            median = np.median(np.nan_to_num(found, posinf=0, neginf=0), axis=0).reshape(len(scale), -1)
            sizes, directions = np.linalg.eigh(median * np.outer(scale, scale))
            return np.asarray((directions * sizes.clip(0)) @ directions.T / np.outer(scale, scale))

        hessians, rates, grips = np.zeros((steps + 1, size, size)), np.zeros(steps + 1), np.zeros(steps + 1)
        hessians[-1] = typical(self._terminal, steps)[:size, :size]
        for k in reversed(range(steps)):
            if k % 5 == (steps - 1) % 5:
                stage = h * typical(self._running, max(k - 2, 0))
                own = np.einsum("ii->i", stage)[size:]
                own[:] = np.maximum(own, h * plan.duration * floor)
            drive, push = jacobians[k, :, :size], jacobians[k, :, size:]
            q = stage + jacobians[k].T @ hessians[k + 1] @ jacobians[k]
            units = np.outer(scale[size:], scale[size:])
            inverse = np.linalg.pinv(q[size:, size:] * units, rtol=1e-13, hermitian=True) * units
            gains = inverse @ q[size:, :size]
            hessian = q[:size, :size] - q[:size, size:] @ gains
            hessians[k] = (hessian + hessian.T) / 2
            rates[k] = np.abs(np.linalg.eigvals(drive - push @ gains) - 1).max()
            grips[k] = np.einsum("ij,jk,ik,i->", push, inverse, push, system.state_scale**-2)
        rates[-1] = rates[-2]
        return hessians, rates, grips
