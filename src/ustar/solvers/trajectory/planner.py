"""The best open-loop plan from a state, by iLQR from several guesses."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import casadi as ca
import numpy as np

from ustar.models.compiled.clock import clock
from ustar.models.compiled.program import operations
from ustar.models.integrators import euler
from ustar.models.problem import Problem
from ustar.models.problem.equations import Symbols
from ustar.models.scales import around_start
from ustar.solvers.trajectory.detours import rerouted, shaken
from ustar.solvers.trajectory.ilqr import CORNER, Effort, optimise
from ustar.solvers.trajectory.passes import Path
from ustar.solvers.trajectory.plans import Guess, Origin, Plan
from ustar.solvers.trajectory.system import DURATION, ORIGIN, PENALTY, Ending, System
from ustar.solvers.trajectory.transcription import Transcription

MOST_STEPS = 1000
_MOST_SUBSTEPS, _ROUGH_STEPS = 4, 50
_SCREENING = 0.08  # softness
_GRACE = 0.3  # seconds that a solve may take past a job's deadline, so that there is some plan
_LEAST_COST = 0.05
_STIFFEST = 1e4  # penalty, in costs, that a solve can begin with and still converge
# Shares of the cost with no constraints. A plan that is dearer by the first is in an obstacle's way, and by the
# second is probably stuck at one: then the search goes on, for up to `_PERSISTENCE` times as many guesses.
_HINDERED, _STUCK, _PERSISTENCE = 0.02, 1.0, 5
_RUNGE_KUTTA_WORK = 60_000  # past this, its derivatives take too long to compile


def systems_of(problem: Problem) -> list[System]:
    """One for each way in which a run can end."""
    stops = problem.equations.stops
    endings = [
        Ending(k, piece) for k, stop in enumerate(stops) if stop.region for piece in range(len(stop.region.pieces))
    ]
    return [System.of(problem, ending) for ending in [*endings, *[None] * (not problem.must_stop)]]


def curvature_work(dynamics: ca.SX, symbols: Symbols) -> float:
    """About how many operations the second derivatives of the dynamics take."""
    z = ca.vertcat(symbols.x, symbols.u)
    return float(operations(dynamics) * min(z.numel(), (ca.jacobian_sparsity(dynamics, z).nnz() / z.numel()) ** 2))


def transcribe(system: System, problem: Problem, step: float) -> Transcription:
    """In steps of at most `step`."""
    if curvature_work(system.dynamics, system.symbols) > _RUNGE_KUTTA_WORK:
        return Transcription(system, method=euler)
    return Transcription(system, min(least_steps(problem, step), _MOST_SUBSTEPS))


def least_steps(problem: Problem, span: float) -> int:
    """The fewest Runge-Kutta steps that follow the plant over a span."""
    return max(math.ceil(span * max(problem.pace.fastest / 1.5, 0.05 / problem.step) - 1e-6), 1)


def _held_steps(problem: Problem, span: float, wanted: int, hold: float) -> int:
    fewest = math.ceil(least_steps(problem, span) / _MOST_SUBSTEPS)
    return min(max(min(wanted, math.ceil(span / hold - 1e-6)), fewest), MOST_STEPS)


def _rough_steps(problem: Problem, span: float, steps: int) -> int:
    return min(steps, max(_ROUGH_STEPS, least_steps(problem, span)))


def _excess(plan: Plan | None, loose: Plan | None) -> float:
    """What the constraints add to the cost, as a share of it."""
    if not (plan and loose):
        return 0.0
    return (plan.cost - loose.cost) / (abs(loose.cost) + 1e-300) if plan.rank[0] <= CORNER / 2 else math.inf


class Planner:
    """Plans last until the horizon or, with none, for `span`. They have `steps` steps: more for a stiff
    plant, and fewer where each control is held for longer."""

    def __init__(
        self, problem: Problem, span: float, steps: int, transcriptions: Sequence[Transcription], rough_steps: int = 0
    ) -> None:
        self.problem, self.span, self.steps, self.transcriptions = problem, float(span), steps, transcriptions
        self.rough_steps, self.corner = rough_steps or _rough_steps(problem, span, steps), CORNER

    @classmethod
    def of(cls, problem: Problem, span: float, steps: int, systems: Sequence[System] | None = None) -> "Planner":
        steps = _held_steps(problem, span, max(steps, least_steps(problem, span)), problem.hold)
        return cls(
            problem,
            span,
            steps,
            [transcribe(s, problem, span / _rough_steps(problem, span, steps)) for s in systems or systems_of(problem)],
        )

    @property
    def seconds(self) -> float:
        """About how long a rough solve for each ending takes. It counts work, so it is the same on every run."""
        model = max((t.model for t in self.transcriptions), key=lambda model: model.states)
        n, m = model.agents * model.states, model.agents * model.controls
        own = model.agents * max(t.slopes.operations for t in self.transcriptions)
        pairs = 300 * math.comb(model.agents, 2) * bool(model.pair.value)
        rounds = 2 if model.path.margins + model.pair.margins else 1
        return 1.1e-8 * rounds * self.rough_steps * len(self.transcriptions) * (1000 + own + pairs + (n + m) ** 2 * n)

    @cached_property
    def _least_cost(self) -> float:
        """A little of what straying costs. It stands in where the start is so good that the cost gives no scale."""
        equations = self.problem.equations
        costs = around_start(self.problem, equations.running_cost * self.span + equations.terminal_cost).ravel()
        return _LEAST_COST * float(np.median(np.abs(costs - np.median(costs))))

    def for_agent(self, agent: int, corner: float = CORNER) -> "Planner":
        """This planner of one agent, with that agent's constants. Its chords may cut `corner` off an obstacle."""
        constants = self.problem.layout.constant_rows[agent, None].copy()
        own = Planner(self.problem, self.span, self.steps, [t.with_constants(constants) for t in self.transcriptions])
        own.corner = corner
        return own

    def alone(self) -> "Planner":
        """Of one agent, with no other in its way."""
        return Planner.of(self.problem, self.span, self.steps, [self.transcriptions[0].system.alone()])

    def side_by_side(
        self, origin: Origin, guesses: int, random: np.random.Generator, deadline: float, first: Guess | None = None
    ) -> Guess | None:
        """Each agent's best plan, by this planner of one. Guesses for all at once would seldom get every one right."""
        agents, found = self.problem.layout.agents, []
        for agent, x in enumerate(origin.x.reshape(agents, -1)):
            own = first and first._replace(x=np.hsplit(first.x, agents)[agent], u=np.hsplit(first.u, agents)[agent])
            if not (plan := self.for_agent(agent).best(origin._replace(x=x), guesses, random, deadline, own)):
                return None
            found.append(plan.guess.resampled(self.steps))
        return found[0]._replace(x=np.hstack([one.x for one in found]), u=np.hstack([one.u for one in found]))

    def finer(self, factor: int) -> "Planner":
        return Planner(self.problem, self.span, self.steps * factor, self.transcriptions, self.rough_steps * factor)

    def remaining(self, t: float) -> float:
        return min(self.problem.horizon - t, self.span)

    def steps_from(self, t: float, wanted: int, hold: float) -> int:
        """No more than there are holds left, as far as the plant allows."""
        return _held_steps(self.problem, self.remaining(t), wanted, hold)

    def resting(self, origin: Origin, steps: int) -> Guess:
        agents = len(self.transcriptions[0].system.constants)
        u = np.tile(self.problem.layout.idle_control, (steps, agents))
        return Guess(np.tile(origin.x, (steps + 1, 1)), u, self.remaining(origin.t) / 2, follow=False)

    def improve(self, transcription: Transcription, origin: Origin, guess: Guess, effort: Effort) -> Plan:
        model = transcription.model
        path = Path.empty(model, np.linspace(0, 1, len(guess.x)), origin.parameters)
        path.knobs[ORIGIN], path.knobs[DURATION] = origin.t, self.remaining(origin.t)
        size = len(origin.x)
        path.x[0, :, :size], path.u[0] = guess.x, guess.u
        path.x[0, :, size:] = min(guess.duration, self.remaining(origin.t))
        path.x[0, 0, :size] = origin.x
        softness = effort.softness if transcription.is_smoothed else 0.0
        effort = effort._replace(softness=softness, corner=self.corner, longest=self.remaining(origin.t))
        return Plan(transcription, path, *optimise(model, path, effort, guess.follow))

    def search(self, origin: Origin, first: Guess, effort: Effort, random: np.random.Generator) -> Iterator[Plan]:
        """Plans until the deadline: for each ending, from `first`, from rest and from shaken guesses."""
        best: Plan | None = None
        loose: Plan | None = None
        turn, endings = 0, len(self.transcriptions)
        cheats = [0] * endings
        while not turn or clock() < effort.deadline:
            transcription, guess, boldness = self.transcriptions[turn % endings], first, 1.0
            if turn // endings == 2:
                guess = self.resting(origin, len(first.u))._replace(follow=not first.follow)
            elif turn >= endings and _excess(best, loose) > _HINDERED and (turn % 2 or _excess(best, loose) > _STUCK):
                assert loose
                guess, boldness = rerouted(loose, self.problem.state_scale, random), 1.5
            elif turn >= endings:
                if best and math.isfinite(best.cost) and random.random() < 0.7:
                    guess = best.guess
                # Where cheap plans cheat, the way round may be long, and only a wary solve keeps to it.
                boldness = min(1 + cheats[turn % endings] / 2, 5)
                guess = shaken(transcription, guess, boldness, random)
            elif not effort.scale and transcription.model.path.margins + transcription.model.pair.margins:
                # An idle first guess would overstate many times the cost that penalties are measured in.
                loose = self._unconstrained(transcription, origin, first, effort)
                effort = effort._replace(scale=max(abs(loose.cost), self._least_cost) if loose else 0.0)
            wary = effort._replace(penalty=min(effort.penalty * boldness**4, _STIFFEST), deepest=CORNER / 2)
            plan = self.improve(transcription, origin, guess, wary if boldness > 1 else effort)
            if best is None or plan.rank < best.rank:
                best = plan
                if plan.is_feasible and _excess(plan, loose) <= _STUCK:
                    effort = effort._replace(scale=abs(plan.cost), give_up=plan.cost + 0.05 * abs(plan.cost))
            assert best
            cheats[turn % endings] += not plan.is_feasible and plan.cost <= best.cost
            turn += 1
            yield replace(plan, excess=_excess(best, loose))

    def screen(
        self,
        origin: Origin,
        guesses: int,
        random: np.random.Generator,
        deadline: float = math.inf,
        first: Guess | None = None,
        persist_past: float = _STUCK,
    ) -> Plan | None:
        """The best of rough solves in few steps. Past the deadline, each ending still gets a short one."""
        rough = self.steps_from(origin.t, self.rough_steps, self.problem.hold)
        first = first.resampled(rough) if first else self.resting(origin, rough)
        found, effort = [], self.screening()._replace(deadline=max(deadline, clock() + _GRACE))
        for plan in self.search(origin, first, effort, random):
            found.append(plan)
            wanted = guesses * (_PERSISTENCE if plan.excess > persist_past else 1)
            if len(found) >= len(self.transcriptions) * (1 if clock() > deadline else wanted):
                break
        winner = replace(min(found, key=lambda plan: plan.rank), iterations=sum(plan.iterations for plan in found))
        return winner if math.isfinite(winner.cost) else None

    def best(
        self,
        origin: Origin,
        guesses: int,
        random: np.random.Generator,
        deadline: float = math.inf,
        first: Guess | None = None,
    ) -> Plan | None:
        winner = self.screen(origin, guesses, random, deadline, first)
        return winner and self.finish(winner, origin, deadline)

    def finish(self, rough: Plan, origin: Origin, deadline: float) -> Plan:
        """Polished in this planner's own steps. Past the deadline, it still gets a short solve."""
        steps = self.steps_from(origin.t, self.steps, self.problem.hold)
        return self.polish(rough, origin, steps, max(deadline, clock() + _GRACE))

    def screening(self, hurried: bool = False) -> Effort:
        """Enough to tell valleys apart. Jumps stay soft, since sharpening them takes most of a solve."""
        is_quick = hurried and not self.problem.has_constraints and not self.problem.equations.stops
        return Effort(1e-4, 25 if is_quick else 150, _SCREENING, _SCREENING)

    def polish(self, plan: Plan, origin: Origin, steps: int, deadline: float = math.inf) -> Plan:
        """The plan sharpened and converged in `steps` steps, unless that makes it infeasible."""
        scale = abs(plan.cost) or 1.0
        penalty = min(float(plan.path.knobs[PENALTY]) / scale, _STIFFEST)
        effort = Effort(softness=_SCREENING / 2, scale=scale, penalty=penalty, deadline=deadline)
        polished = self.improve(plan.transcription, origin, plan.guess.resampled(steps), effort)
        return polished if polished.is_feasible or polished.breach <= plan.breach < math.inf else plan

    def _unconstrained(self, transcription: Transcription, origin: Origin, guess: Guess, effort: Effort) -> Plan | None:
        if transcription.model.free_duration:
            return None
        plan = self.improve(
            transcription, origin, guess, effort._replace(penalty=1e-9, iterations=8, give_up=-math.inf)
        )
        return plan if math.isfinite(plan.cost) else None
