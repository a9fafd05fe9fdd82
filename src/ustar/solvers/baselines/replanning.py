"""The open-loop baseline from one state, on request: what a planner would do, to set beside the policy."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from ustar.models.compiled.clock import clock
from ustar.models.errors import InputError
from ustar.models.plant import confined
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.problem import Problem
from ustar.models.problem.layout import Block
from ustar.models.requests.rows import Point, read_point
from ustar.models.requests.simulate import Simulation, check_size, report_run
from ustar.models.simulation import Conditions, simulate
from ustar.solvers import features
from ustar.solvers.baselines.options import ILQR
from ustar.solvers.trajectory.ilqr import Effort
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.plans import Guess, Origin, Plan
from ustar.solvers.trajectory.tracking import follow, guess_from, origin_of

_STEPS, _GUESSES = 100, 8
_SEARCHING = 0.7  # of the budget
_CROWDED, _LONGEST = 2.0, 10.0  # seconds for one rough solve
_AS_IT_IS = Effort(iterations=0)


class PlanRequest(Point):
    budget_ms: float = Field(1000, gt=0, le=10_000, description="Each ending of a run gets a short solve even past it.")


class PlannedRun(Simulation):
    policy_cost: float | None = Field(description="The policy's, from the same state and on the same plant.")
    relaxed: list[str] = Field(description="What was left out of the problem, so that iLQR can take it.")
    seconds: float


def _relax(problem: Problem) -> tuple[Problem, list[str]]:
    layout, changes = problem.layout, []
    if problem.is_noisy:
        problem = features.without_noise(problem)
        changes.append("without noise")
    if any(features.finite_controls(problem)):
        layout = replace(layout, controls=Block(tuple(replace(v, values=None) for v in layout.controls.variables)))
        changes.append("with controls between their values")
    if any(features.reflecting_states(problem)):
        layout = replace(layout, states=Block(tuple(replace(v, reflect=False) for v in layout.states.variables)))
        changes.append("without reflecting walls")
    if problem.file.agents and problem.is_game:
        team = problem.file.model_copy(
            update={"agents": problem.file.agents.model_copy(update={"play": "cooperative"})}
        )
        # The sum of the players' costs has both orders of the pair cost in full.
        equations = replace(problem.equations, pair_cost=2 * problem.equations.pair_cost)
        problem = replace(problem, file=team, equations=equations)
        changes.append("with the agents cooperating")
    return replace(problem, layout=layout), changes


class Baseline:
    """iLQR from several first guesses, the policy's own run among them."""

    def __init__(self, policy: Policy) -> None:
        self._policy, (problem, self._changes) = policy, _relax(policy.problem)
        if faults := ILQR.check(problem):
            raise InputError.at("", f"this problem has no open-loop baseline: {faults[0].detail}")
        self._plant = GuardedPlant(problem) if self._changes else policy.plant
        self._planner = Planner.of(problem, policy.span, _STEPS)
        self._lone = None
        if self._planner.seconds > _CROWDED and problem.layout.agents > 1:
            self._lone = self._planner.alone()
            self._changes.append("for each agent as if it were alone")
        if (self._lone.seconds * problem.layout.agents if self._lone else self._planner.seconds) > _LONGEST:
            raise InputError.at("", "this problem is too large to plan on request; train it with ilqr instead")

    def _search(self, origin: Origin, first: Guess | None, began: float, budget: float) -> Plan | None:
        planner, random = self._planner, np.random.default_rng(0)
        if not self._lone:
            rough = planner.screen(origin, _GUESSES, random, began + _SEARCHING * budget, first)
            return rough and planner.finish(rough, origin, began + budget)
        guess = self._lone.side_by_side(origin, _GUESSES, random, began + budget, first)
        return guess and planner.improve(planner.transcriptions[0], origin, guess._replace(follow=False), _AS_IT_IS)

    def plan(self, data: Any) -> dict[str, Any]:
        request, began = PlanRequest.read(data), clock()
        policy, plant, planner, problem = self._policy, self._plant, self._planner, self._plant.problem
        asked = read_point(problem, request)
        case = asked._replace(t=asked.t * math.isfinite(problem.horizon), x=confined(plant.plant, asked.x))
        origin = origin_of(case, 0)
        if planner.remaining(origin.t) < 1e-3 * policy.hold:
            raise InputError.at("/t", f"found {origin.t:g}, at which no time is left to plan for")
        conditions = Conditions(policy.hold, problem.step, policy.span)
        check_size(plant, case, conditions, policy.operations, "")
        own = simulate(plant, policy.controller, case, conditions)
        if not (plan := self._search(origin, guess_from(problem, own, 0), began, request.budget_ms / 1000)):
            raise InputError.at("/x", "iLQR found no plan with a finite cost from this state")
        run = report_run(follow(plant, plan, case), 0)
        return run | {
            "t": run["t"] + (asked.t - case.t),
            "hold": plan.duration / len(plan.u),
            "policy_cost": own.cost[0],
            "relaxed": self._changes,
            "seconds": clock() - began,
        }
