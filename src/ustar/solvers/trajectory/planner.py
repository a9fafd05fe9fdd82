"""The best open-loop plan from a state, by iLQR from several guesses."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.compiled.program import operations
from ustar.models.integrators import euler, runge_kutta
from ustar.models.problem import Problem
from ustar.solvers.trajectory.ilqr import FEASIBLE, Effort, optimise
from ustar.solvers.trajectory.passes import Path
from ustar.solvers.trajectory.system import DURATION, ORIGIN, Ending, System
from ustar.solvers.trajectory.transcription import Model, Transcription

_MOST_SUBSTEPS, _MOST_STEPS = 4, 1000
_RUNGE_KUTTA_WORK = 60_000  # past this, its derivatives take too long to compile


class Origin(NamedTuple):
    t: float
    x: Floats
    parameters: Floats


class Guess(NamedTuple):
    """States and controls at even steps. If `follow`, the states lead; else the controls are applied blind."""

    x: Floats
    u: Floats
    duration: float
    follow: bool


@dataclass(frozen=True)
class Plan:
    transcription: Transcription
    model: Model
    path: Path
    cost: float
    breach: float
    converged: bool

    @property
    def duration(self) -> float:
        return float(self.path.x[0, 0, -1] if self.model.free_duration else self.path.knobs[DURATION])

    @property
    def x(self) -> Floats:
        return self.path.x[0, :, :-1] if self.model.free_duration else self.path.x[0]

    @property
    def u(self) -> Floats:
        return self.path.u[0]

    @property
    def rank(self) -> tuple[float, float]:
        return max(self.breach, 3 * FEASIBLE), self.cost


def systems_of(problem: Problem) -> list[System]:
    """One for each way in which a run can end. With no horizon and no discount it has to reach a stop."""
    stops = problem.equations.stops
    endings = [Ending(k, piece) for k, stop in enumerate(stops) if stop.region for piece in range(len(stop.region.pieces))]
    may_go_on = math.isfinite(problem.horizon) or problem.discount > 0 or not endings
    return [System.of(problem, ending) for ending in [*endings, *[None] * may_go_on]]


def transcribe(system: System, problem: Problem, step: float) -> Transcription:
    """In steps of at most `step`."""
    z = ca.vertcat(system.symbols.x, system.symbols.u)
    coupling = min(z.numel(), (ca.jacobian_sparsity(system.dynamics, z).nnz() / z.numel()) ** 2)
    if operations(system.dynamics) * coupling > _RUNGE_KUTTA_WORK:
        return Transcription(system, method=euler)
    return Transcription(system, min(max(math.ceil(step * problem.pace.fastest), 1), _MOST_SUBSTEPS))


class Planner:
    """Plans last until the horizon or, with none, for `span`. They have at least `steps` steps over a span."""

    def __init__(self, problem: Problem, span: float, steps: int, transcriptions: Sequence[Transcription]) -> None:
        self.problem, self.span, self.steps, self.transcriptions = problem, span, steps, transcriptions

    @classmethod
    def of(cls, problem: Problem, span: float, steps: int, systems: Sequence[System] | None = None) -> "Planner":
        steps = min(max(steps, math.ceil(span * problem.pace.fastest / _MOST_SUBSTEPS)), _MOST_STEPS)
        return cls(problem, span, steps, [transcribe(s, problem, span / steps) for s in systems or systems_of(problem)])

    def remaining(self, t: float) -> float:
        return min(self.problem.horizon - t, self.span)

    def resting(self, origin: Origin, steps: int) -> Guess:
        agents = len(self.transcriptions[0].system.constants)
        u = np.tile(self.problem.layout.idle_control, (steps, agents))
        return Guess(np.tile(origin.x, (steps + 1, 1)), u, self.remaining(origin.t), follow=False)

    def improve(self, transcription: Transcription, origin: Origin, guess: Guess, effort: Effort) -> Plan:
        model = transcription.model
        path = Path.empty(model, np.linspace(0, 1, len(guess.x)), origin.parameters)
        path.knobs[ORIGIN], path.knobs[DURATION] = origin.t, self.remaining(origin.t)
        size = len(origin.x)
        path.x[0, :, :size], path.x[0, :, size:], path.u[0] = guess.x, guess.duration, guess.u
        path.x[0, 0, :size] = origin.x
        softness = effort.softness if transcription.is_smoothed else 0.0
        effort = effort._replace(softness=softness, longest=self.problem.horizon - origin.t)
        cost, breach, _, converged = optimise(model, path, effort, guess.follow)
        return Plan(transcription, model, path, cost, breach, converged)

    def search(self, origin: Origin, first: Guess, effort: Effort, random: np.random.Generator) -> Iterator[Plan]:
        """Plans without end, until the deadline: from `first` for each ending, then from shaken guesses."""
        best: Plan | None = None
        turn, endings = 0, len(self.transcriptions)
        while clock() < effort.deadline:
            transcription, guess = self.transcriptions[turn % endings], first
            if turn >= endings:
                if best and math.isfinite(best.cost) and random.random() < 0.7:
                    guess = Guess(best.x, best.u, best.duration, follow=True)
                guess = self._shaken(transcription, guess, random)
            elif not effort.scale and transcription.model.path.margins + transcription.model.pair.margins:
                effort = effort._replace(scale=self._unconstrained_cost(transcription, origin, first, effort))
            plan = self.improve(transcription, origin, guess, effort)
            if best is None or plan.rank < best.rank:
                best = plan
                if plan.breach <= 3 * FEASIBLE:
                    effort = effort._replace(scale=abs(plan.cost), give_up=plan.cost + 0.05 * abs(plan.cost))
            turn += 1
            yield plan

    def _unconstrained_cost(self, transcription: Transcription, origin: Origin, guess: Guess, effort: Effort) -> float:
        """A measure of cost for the penalties, where an idle first guess would overstate it many times."""
        if transcription.model.free_duration:
            return 0.0
        loose = effort._replace(penalty=1e-9, iterations=8, give_up=-math.inf)
        cost = self.improve(transcription, origin, guess, loose).cost
        return abs(cost) if math.isfinite(cost) else 0.0

    def _shaken(self, transcription: Transcription, guess: Guess, random: np.random.Generator) -> Guess:
        """A detour of some agents' states, or for bounded controls half the time a slow wave in them."""
        system, agents = transcription.system, transcription.model.agents
        share = np.linspace(0, 1, len(guess.x))[:, None]
        duration = guess.duration
        if system.free_duration:
            duration = min(duration * math.exp(random.normal(0, 0.5)), self.span)
        moved = random.permutation(agents) < 2
        if np.isfinite(system.high - system.low).any() and random.random() < 0.5:
            size = guess.u.shape[1]
            wave = np.sin(2 * np.pi * (share[1:] * random.uniform(0, 4, size) + random.random(size)))
            u = guess.u * random.integers(2) + 2 * wave * np.outer(moved, system.control_scale).ravel()
            return Guess(guess.x, u.clip(*transcription.model.bounds), duration, follow=False)
        scale = np.outer(moved, system.state_scale[: guess.x.shape[1] // agents]).ravel()
        bumps = np.sin(np.pi * share ** random.uniform(0.5, 1) * [1, 2]) * [1, 0.4]
        detour = bumps @ random.standard_normal((2, len(scale))) * scale * random.uniform(0.4, 1.2)
        return Guess(guess.x + detour, guess.u, duration, follow=True)


def best_of(plans: Iterator[Plan], count: int) -> Plan | None:
    found = [plan for _, plan in zip(range(count), plans, strict=False) if math.isfinite(plan.cost)]
    return min(found, key=lambda plan: plan.rank, default=None)
