"""`direct` and `ilqr`: policies that track an optimised plan."""

import math
from collections.abc import Iterator

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.compiled.native import Native
from ustar.models.integrators import euler
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.policy.quadratic import homogeneous
from ustar.models.problem import Problem
from ustar.models.simulation import Cases
from ustar.solvers import scenarios
from ustar.solvers.baselines.options import DirectOptions, IlqrOptions
from ustar.solvers.interface import Progress, Resources, SolverError
from ustar.solvers.trajectory.expansion import expand
from ustar.solvers.trajectory.ilqr import Effort
from ustar.solvers.trajectory.planner import MOST_STEPS, Planner, least_steps
from ustar.solvers.trajectory.plans import Plan
from ustar.solvers.trajectory.system import System
from ustar.solvers.trajectory.tracking import origin_of
from ustar.solvers.trajectory.transcription import Transcription

_NO_PLAN = "no trial run from the start stayed finite"
_PROBES, _DOUBLINGS = 8, 8
_TAIL = 0.003  # the share of a settled plan's cost that may fall in its last third
_STATIONARY_PLANS = 32
_SEARCH_SECONDS = 15.0  # by the planner's estimate; a large problem gets fewer guesses


def solve_direct(plant: GuardedPlant, options: DirectOptions, resources: Resources) -> Iterator[Progress]:
    problem, random = plant.problem, np.random.default_rng(options.seed)
    yield Progress("optimising", 0.0)
    steps = max(
        min(options.steps, math.ceil(problem.horizon / problem.hold - 1e-6)),
        math.ceil(2 * problem.horizon * problem.pace.fastest),
    )
    transcription = Transcription(System.of(problem), method=euler)
    planner, origin = (
        Planner(problem, problem.horizon, steps, [transcription]),
        origin_of(scenarios.nominal(problem), 0),
    )
    guess = planner.resting(origin, steps)
    # A symmetric problem's symmetric guess is a saddle.
    nudge = (
        0.1
        * np.tile(transcription.system.control_scale, problem.layout.agents)
        * random.standard_normal(guess.u.shape[1])
    )
    effort = Effort(iterations=2000, deadline=resources.deadline)
    plan = next(planner.search(origin, guess._replace(u=guess.u + nudge), effort, random))
    if not math.isfinite(plan.cost):
        raise SolverError(_NO_PLAN)
    yield Progress("optimising", 1.0, {"plan_cost": plan.cost}, _policy(plant, [plan], problem.horizon))


def solve_ilqr(plant: GuardedPlant, options: IlqrOptions, resources: Resources) -> Iterator[Progress]:
    """With a horizon, one plan from the centre of start. With none there is no clock, so many plans can serve."""
    problem, random = plant.problem, np.random.default_rng(options.seed)
    yield Progress("planning", 0.0)
    cases = scenarios.nominal(problem)
    if math.isfinite(problem.horizon):
        planner = Planner.of(problem, problem.horizon, options.steps)
        if not plant.allowed(*cases)[0]:
            cases = scenarios.starts(plant, random, 1)
    else:
        cases = Cases.join(cases.take(plant.allowed(*cases)), scenarios.starts(plant, random, _STATIONARY_PLANS))
        cases.parameters[:] = problem.default_parameters
        planner = _settling_planner(problem, cases, options, random, resources.deadline)
    guesses = int(np.clip(_SEARCH_SECONDS / planner.seconds / len(cases.t), 1, options.starts))
    plans: list[Plan] = []
    lone = planner.alone() if problem.layout.agents > 1 else None
    for row in range(len(cases.t)):
        if plans and clock() > resources.deadline:
            break
        origin = origin_of(cases, row)
        first = lone.side_by_side(origin, options.starts, random, resources.deadline) if lone else None
        if plan := planner.best(origin, guesses, random, resources.deadline, first):
            plans.append(plan)
        yield Progress("planning", (row + 1) / len(cases.t), {"plans": len(plans)})
    if not plans:
        raise SolverError(_NO_PLAN)
    sound = [plan for plan in plans if plan.is_feasible] or plans
    yield Progress(
        "planning", 1.0, {"plan_cost": plans[0].cost, "plans": len(sound)}, _policy(plant, sound, planner.span)
    )


def _settling_planner(
    problem: Problem, cases: Cases, options: IlqrOptions, random: np.random.Generator, deadline: float
) -> Planner:
    """Double the span until it is long enough for plans to reach their stop with time to spare, or to settle."""

    def is_settled(plan: Plan | None, span: float) -> bool:
        if not plan or not plan.is_feasible:
            return False
        if plan.model.free_duration:
            return plan.duration < (0.4 if problem.must_stop else 0.8) * span
        costs = np.abs(plan.path.costs)
        return bool(costs[2 * len(costs) // 3 :].sum() <= _TAIL * costs.sum())

    for doubling in range(_DOUBLINGS):
        span = 200 * problem.step * 2**doubling
        planner = Planner.of(problem, span, options.steps)
        plans = [planner.best(origin_of(cases, -row), 4, random, deadline) for row in range(1, _PROBES + 1)]
        if sum(is_settled(plan, span) for plan in plans) >= 0.7 * _PROBES or clock() > deadline:
            return planner
        if 2 * least_steps(problem, span) > MOST_STEPS:
            break
    raise SolverError(f"plans neither settle nor reach a stop within {span:g} time units; give a horizon or a discount")


def _policy(plant: GuardedPlant, plans: list[Plan], span: float) -> Policy:
    problem = plant.problem
    rates = Native.of(problem.equations.symbols.own, [problem.equations.dynamics])
    extended = {
        t: t.of_system(t.system.with_parameters_as_states(problem)) for t in {plan.transcription for plan in plans}
    }
    tables = [_table(problem, plan, extended[plan.transcription], rates) for plan in plans]
    tensors = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    if math.isinf(problem.horizon):
        tensors["times"] = np.arange(len(tensors["times"]), dtype=float)
    return Policy(plant, "plan", tensors | {"defaults": problem.default_parameters}, problem.hold, span)


def _table(problem: Problem, plan: Plan, extended: Transcription, rates: Native) -> dict[str, Floats]:
    agents, times, expansion = problem.layout.agents, plan.path.grid * plan.duration, expand(plan, extended)
    controls, gains = (np.concatenate([part, part[-1:]]) for part in (plan.u, expansion.gains))
    constants = np.tile(problem.layout.constant_rows, (len(times), 1))
    drift = rates(times.repeat(agents), plan.x, controls, problem.default_parameters, constants)[0].reshape(
        plan.x.shape
    )
    matrices = homogeneous(expansion.hessian, expansion.gradient, expansion.value)
    table = {
        "times": times,
        "centres": plan.x,
        "bends": np.nan_to_num(drift * times[1] - np.diff(plan.x, axis=0, append=plan.x[-1:])),
        "matrices": (matrices * np.exp(problem.discount * times)[:, None, None])[:, None],
        "controls": controls,
        "gains": np.pad(gains, ((0, 0), (0, 0), (0, 1))),
    }
    if math.isfinite(problem.horizon):
        return table
    # Towards the end of its span, a plan stops caring about what comes after.
    kept = len(times) if plan.model.free_duration else 2 * len(times) // 3 + 1
    return {name: part[:kept] for name, part in table.items()}
