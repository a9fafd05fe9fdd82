"""Online optimisation, within a deadline, for states that a policy does not cover."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.plant import confined
from ustar.models.policy.controller import INFEASIBLE, REFINED, TRUSTED, UNTRUSTED
from ustar.models.policy.plan import read_plan
from ustar.models.policy.policy import Answers, Policy
from ustar.models.policy.tensors import Tensors
from ustar.models.requests.control import Query
from ustar.models.simulation import Cases, Conditions
from ustar.solvers.baselines.options import ILQR
from ustar.solvers.nash.again import look_further, solve_again
from ustar.solvers.nash.game import Game
from ustar.solvers.nash.options import NASH
from ustar.solvers.nash.play import means
from ustar.solvers.outcomes import outcome
from ustar.solvers.trajectory.planner import Planner, least_steps
from ustar.solvers.trajectory.tracking import checked_cost, follower, guess_from, holding, origin_of

_STEPS, _STATIONARY_STEPS = 50, 100
_SAMPLES = 400  # the most in the policy's own rollout
_GUESSES, _SCREENING_STEPS = 32, 30
_POLISHING = 0.2  # of the time
_CONFIRMED = 0.02  # a policy this close to the best plan stands
_LEAST_SHARE = 0.004  # seconds; with less for each row, the first rows take it and the rest go without
_SAFETY = 0.0004  # seconds kept for the answer


class Improvement(NamedTuple):
    row: int
    u: Floats
    value: float
    values: Floats | None = None

    def enter(self, answers: Answers) -> None:
        answers.u[self.row], answers.value[self.row], answers.status[self.row] = self.u, self.value, REFINED
        if answers.values is not None:
            answers.values[self.row] = self.values


def rows_to_refine(query: Query, answers: Answers) -> list[int]:
    statuses = enumerate(answers.status.tolist() if query.budget else ())
    return [row for row, status in statuses if status == UNTRUSTED or (query.always and status != INFEASIBLE)]


class Refiner(ABC):
    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    @staticmethod
    def of(policy: Policy) -> "Refiner | None":
        """None where open-loop optimisation cannot stand for the problem, as under noise."""
        if not NASH.check(policy.problem):
            return _Replaying(policy)
        return None if ILQR.check(policy.problem) else _Replanning(policy)

    def refine(
        self, query: Query, answers: Answers, rows: list[int], deadline: float, found: Callable[[Improvement], None]
    ) -> None:
        """Report each row as soon as it is improved or confirmed."""
        deadline -= _SAFETY
        for done, row in enumerate(rows):
            if (left := deadline - clock()) <= 0:
                return
            until = min(clock() + max(left / (len(rows) - done), _LEAST_SHARE), deadline)
            case, problem = query.cases.take(slice(row, row + 1)), self._policy.problem
            case = case._replace(
                t=case.t * math.isfinite(problem.horizon), x=confined(self._policy.plant.plant, case.x)
            )
            if problem.horizon - case.t[0] > 1e-6 * query.hold and (
                better := self._refine(case, query.hold, answers.u[row], answers.status[row] == TRUSTED, until)
            ):
                found(Improvement(row, *better))

    @abstractmethod
    def _refine(
        self, case: Cases, hold: float, own_u: Floats, is_trusted: bool, deadline: float
    ) -> tuple[Any, ...] | None:
        """The parts of an `Improvement`."""


class _Replaying(Refiner):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._game = Game(policy.problem)

    def _refine(
        self, case: Cases, hold: float, own_u: Floats, is_trusted: bool, deadline: float
    ) -> tuple[Floats, float, Floats] | None:
        policy = self._policy
        play, controls = solve_again(policy, self._game, case, hold, deadline)
        if controls is not None and not is_trusted:
            controls = look_further(play, controls, deadline - _SAFETY)
        if controls is None:
            return None
        (u,) = means(play.times, play.u, case.t[0] + np.array([0, min(hold, play.duration)]))
        law = read_plan(policy.problem, Tensors(holding(policy.problem, u)), policy.code)
        answer = policy.control(case, hold, policy.plant.controller(law))
        return None if answer.status[0] == INFEASIBLE else (answer.u[0], float(play.costs.sum()), play.costs)


class _Replanning(Refiner):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        steps = _STEPS if math.isfinite(policy.problem.horizon) else _STATIONARY_STEPS
        self._planner = Planner.of(policy.problem, policy.span, steps)

    def _refine(
        self, case: Cases, hold: float, own_u: Floats, is_trusted: bool, deadline: float
    ) -> tuple[Floats, float] | None:
        policy, planner, began = self._policy, self._planner, clock()
        problem, origin = policy.problem, origin_of(case, 0)
        remaining = planner.remaining(origin.t)
        sample = max(hold, remaining / _SAMPLES)
        runs = policy.simulate(case, Conditions(sample, max(problem.step, sample / 4), remaining, deadline=deadline))
        own_cost, guess = float(outcome(problem, runs)[0]), guess_from(problem, runs, 0)
        # Checking a plan takes no longer than that rollout did.
        last = deadline - (clock() - began) - _SAFETY
        scale = abs(own_cost) if math.isfinite(own_cost) else 0.0
        effort = planner.screening(hurried=True)._replace(scale=scale, deadline=last - _POLISHING * (last - clock()))
        steps = planner.steps_from(origin.t, planner.steps, hold)
        rough = min(steps, max(_SCREENING_STEPS, least_steps(problem, remaining)))
        first = guess.resampled(rough) if guess else planner.resting(origin, rough)
        # One seed for all states: in a control loop, a detour that paid is then tried again from the next state.
        search = planner.search(origin, first, effort, np.random.default_rng(0))
        winner = min(islice(search, _GUESSES), key=lambda plan: plan.rank)
        if not math.isfinite(winner.cost):
            return None
        plan = planner.polish(winner, origin, steps, last)
        if plan.cost < own_cost and (cost := checked_cost(policy.plant, plan, case, deadline)) < own_cost:
            answer = policy.control(case, hold, follower(policy.plant, plan))
            if answer.status[0] != INFEASIBLE:
                return answer.u[0], cost
        is_confirmed = plan.converged and plan.is_feasible and own_cost <= plan.cost + _CONFIRMED * abs(plan.cost)
        return (own_u, own_cost) if is_confirmed else None
