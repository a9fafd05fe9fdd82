"""A policy: immutable, safe to share between threads, and free of torch."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ustar.models.arrays import Floats, Integers
from ustar.models.compiled.kernel import specialised
from ustar.models.compiled.native import Code
from ustar.models.errors import InputError
from ustar.models.plant import CompiledPlant
from ustar.models.policy.controller import Controller, answer_rows
from ustar.models.policy.guard import compile_guard
from ustar.models.policy.neural import NeuralLaw, read_neural
from ustar.models.policy.plan import PlanLaw, read_plan
from ustar.models.policy.tensors import Tensors
from ustar.models.policy.train_law import TrainLaw, read_train_law
from ustar.models.policy.trust import read_trust
from ustar.models.problem import Problem
from ustar.models.simulation import Cases, Conditions, Runs, simulate

Law = NeuralLaw | PlanLaw | TrainLaw
LAWS: Mapping[str, Callable[[Problem, Tensors, Code], Law]] = {
    "neural": read_neural,
    "plan": read_plan,
    "train": read_train_law,
}


class Answers(NamedTuple):
    u: Floats
    value: Floats
    status: Integers  # indices into STATUSES
    doubts: Floats  # the distance and the residual of `trust`
    values: Floats | None = None  # in a game, each agent's part of the value


class GuardedPlant(CompiledPlant):
    """A plant with its projection, which all the policies of one problem share."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._guard = compile_guard(problem, self.code)
        controls = problem.layout.controls
        self._bounds = np.array([controls.low, controls.high, problem.layout.idle_control])

    def controller(self, law: Law) -> Controller:
        return Controller(self.plant, law, self._guard, self._bounds, max(law.scratch, self._guard.scratch, 2))


class Policy:
    """`hold` is how long each control is meant to be held. `span` is how long a run is followed: the
    horizon or, with none, the time in which the closed loop settles."""

    def __init__(self, plant: GuardedPlant, kind: str, tensors: Mapping[str, Floats], hold: float, span: float) -> None:
        self.plant, self.problem = plant, plant.problem
        self.kind, self.hold, self.span = kind, hold, span
        self.code, checked = Code(), Tensors(tensors)
        self.code.share(plant.code)
        self.tensors = checked.arrays
        self.controller = plant.controller(LAWS[kind](self.problem, checked, self.code))
        self.trust = read_trust(self.problem, checked)
        self._own = 2 * len(self.problem.x_names) + len(self.problem.u_names)
        self.scratch = self._own + self.controller.scratch  # the numbers that `answer` works in
        self._answer_rows: Any = None
        self._agents = self._for_each_agent(checked) if self.problem.is_game else []
        guard = self.controller.guard
        guarding = max(20 * plant.operations, 4 * self.problem.layout.agents * plant.code.operations(guard.own.values))
        self.operations: int = self.controller.law.operations + guarding * bool(guard.advance)

    def _for_each_agent(self, tensors: Tensors) -> list[Controller]:
        """Controllers whose value is that agent's own."""
        law, guard = self.controller.law, self.controller.guard._replace(advance=0)
        if not isinstance(law, PlanLaw):
            raise InputError.at("/kind", f"found {self.kind}; the policy of a game is a plan")
        knots, _, *square = law.value.matrices.shape
        each = np.split(
            tensors.take("agent_matrices", knots, self.problem.layout.agents, *square), self.problem.layout.agents, 1
        )
        laws = (law._replace(value=law.value._replace(matrices=matrices.copy())) for matrices in each)
        return [self.controller._replace(law=own, guard=guard) for own in laws]

    def with_trust(self, tensors: Mapping[str, Floats]) -> "Policy":
        checked, twin = Tensors(tensors), copy.copy(self)
        twin.tensors, twin.trust = self.tensors | checked.arrays, read_trust(self.problem, checked)
        return twin

    def control(self, cases: Cases, hold: float, controller: Controller | None = None) -> Answers:
        """The policy alone, or another controller in its place, for rows that are already checked."""
        (t, x, parameters), count, controls = cases, len(cases.t), len(self.problem.u_names)
        t, x, parameters = (
            np.ascontiguousarray(t, float),
            np.ascontiguousarray(x, float),
            np.ascontiguousarray(parameters, float),
        )
        found = Answers(np.empty((count, controls)), np.empty(count), np.empty(count, np.int64), np.empty((count, 2)))
        work = np.empty(self._own + (controller or self.controller).scratch)
        arguments = controller or self.controller, self.trust, t, x, parameters, float(hold), *found[:4], work
        if self._answer_rows is None and not controller:
            self._answer_rows = specialised(answer_rows, *arguments)
        (answer_rows if controller else self._answer_rows)(*arguments)
        if self._agents and not controller:
            values = [self.control(cases, hold, agent).value for agent in self._agents]
            return found._replace(values=np.column_stack(values))
        return found

    def simulate(self, cases: Cases, conditions: Conditions) -> Runs:
        return simulate(self.plant, self.controller, cases, conditions)
