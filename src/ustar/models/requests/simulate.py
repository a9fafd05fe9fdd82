"""A request to simulate, in closed or open loop, and its answer."""

import math
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from ustar.models import limits
from ustar.models.arrays import Floats
from ustar.models.errors import InputError, pointer, show, unknown, within
from ustar.models.plant import CompiledPlant
from ustar.models.policy.policy import Policy
from ustar.models.problem import Problem, build_problem
from ustar.models.problem.schema import Source
from ustar.models.requests.rows import OneOrMany, Row, Rows, read_cases, rows_of
from ustar.models.simulation import Cases, Conditions, Runs, Schedule, simulate
from ustar.models.validation import Record


class Shock(Record):
    t: float
    dx: Row


class SimulationRequest(Record):
    t: OneOrMany = 0
    x: Rows = Field(None, description="One state, or a list for as many runs; the centre of start by default.")
    parameters: dict[str, OneOrMany] | None = None
    shocks: list[Shock] = Field(default_factory=list, max_length=limits.SHOCKS)
    hold: float | None = Field(None, gt=0)
    duration: float | None = Field(None, gt=0, description="By default to the horizon, or until the loop settles.")
    delay: float = Field(0, ge=0, description="From reading the state until that control acts.")
    noise: bool = Field(True, description="Whether the problem's noise acts.")
    seed: int = Field(0, ge=0, lt=2**32)
    constants: dict[str, Source] | None = Field(None, description="The plant's, where they differ from the model's.")


class OpenLoopRequest(SimulationRequest):
    controls: Rows = Field(description="One row for each hold. The last goes on to the end.")


class Parts(BaseModel):
    running: float | None
    pair: float | None
    terminal: float | None
    stop: float | None


class Simulation(BaseModel):
    """For a list of states, each member is a list with one entry for each run."""

    t: list[float]
    x: list[list[float]]
    u: list[list[float]] = Field(description="u[k] is commanded at t[k]; the last state has none.")
    cost: float | None = Field(description="Discounted to the first time. Null if the run diverged.")
    parts: Parts
    breach: float | None = Field(description="The deepest breach of a constraint.")
    stop: int | None = Field(description="The index of the stop that ended the run.")
    diverged: bool
    hold: float


def simulate_policy(policy: Policy, data: Any) -> dict[str, Any]:
    request = SimulationRequest.read(data)
    plant = CompiledPlant(_altered(policy.problem, request.constants)) if request.constants else policy.plant
    return _simulate(plant, policy.controller, request, request.hold or policy.hold, policy.span, policy.operations)


def simulate_open_loop(problem: Problem, data: Any) -> dict[str, Any]:
    request = OpenLoopRequest.read(data)
    controls = np.atleast_2d(rows_of(request.controls, "/controls", problem.u_names))
    if isinstance(request.t, list):
        raise InputError.at("/t", f"found {show(request.t)}; expected the one time at which the controls begin")
    first, hold = float(_cases(problem, request)[0].t[0]), request.hold or problem.hold
    plant = CompiledPlant(_altered(problem, request.constants) if request.constants else problem)
    return _simulate(plant, Schedule(first, controls), request, hold, len(controls) * hold, 0)


def _altered(problem: Problem, constants: dict[str, Any]) -> Problem:
    document = problem.file.model_dump(exclude_defaults=True)
    shared, own = document.get("constants", {}), document.get("agents", {}).get("constants", {})
    for name, source in constants.items():
        if name not in shared and name not in own:
            raise InputError.at(pointer("constants", name), unknown("constant", name, [*shared, *own]))
        (shared if name in shared else own)[name] = source
    altered = build_problem(document)
    if altered.names != problem.names or altered.horizon != problem.horizon:
        raise InputError.at("/constants", "these constants change the horizon or the size of x or u")
    return altered


def _cases(problem: Problem, request: SimulationRequest) -> tuple[Cases, bool]:
    return read_cases(problem, request.t, problem.start.centre if request.x is None else request.x, request.parameters)


def _shocks(problem: Problem, shocks: list[Shock], first: float, last: float) -> Floats:
    rows = np.empty((len(shocks), 1 + len(problem.x_names)))
    for k, shock in enumerate(shocks):
        with within(pointer("shocks", k)):
            if not first <= shock.t <= last:
                raise InputError.at("/t", f"found {shock.t:g}; expected a time within the run, {first:g} to {last:g}")
            if (dx := rows_of(shock.dx, "/dx", problem.x_names)).ndim > 1:
                raise InputError.at("/dx", "found rows; expected one displacement, which strikes every run")
            rows[k] = [shock.t, *dx]
    return rows[np.argsort(rows[:, 0], kind="stable")]


def check_size(plant: CompiledPlant, cases: Cases, conditions: Conditions, operations: int, place: str) -> None:
    """Refuse runs that would take too much time or memory, with `operations` in each control."""
    problem = plant.problem
    duration = min(conditions.duration, problem.horizon - float(cases.t.min()))
    samples = len(cases.t) * (duration / conditions.hold + 2)
    steps = samples + len(cases.t) * (duration / conditions.step + len(conditions.shocks))
    for count, most, what in (
        (samples * (1 + len(problem.x_names) + len(problem.u_names)), limits.SIMULATION_NUMBERS, "numbers"),
        (samples * operations + 4 * steps * (plant.operations + 50), limits.SIMULATION_OPERATIONS, "operations"),
    ):
        if count > most:
            detail = f"these runs need {count:.3g} {what}; the limit is {most:,}. Ask for fewer or shorter ones"
            raise InputError.at(place, detail)


def _simulate(
    plant: CompiledPlant, controller: Any, request: SimulationRequest, hold: float, span: float, operations: int
) -> dict[str, Any]:
    problem = plant.problem
    cases, is_batch = _cases(problem, request)
    duration = request.duration or (span if math.isinf(problem.horizon) else math.inf)
    last = min(problem.horizon, float(cases.t.max()) + duration)
    if last > 1e9 * hold:
        raise InputError.at("/hold", f"found {hold:g}; expected at least a billionth of the last time, {last:g}")
    shocks = _shocks(problem, request.shocks, float(cases.t.min()), last)
    conditions = Conditions(hold, problem.step, duration, request.delay, request.noise, request.seed, shocks=shocks)
    check_size(plant, cases, conditions, operations, "")
    runs = simulate(plant, controller, cases, conditions)
    reports = [report_run(runs, k) for k in range(len(cases.t))]
    merged = {key: [report[key] for report in reports] for key in reports[0]} if is_batch else reports[0]
    return merged | {"hold": hold}


def report_run(runs: Runs, k: int) -> dict[str, Any]:
    """Numbers that are not finite become null in JSON."""
    count, stop, diverged = runs.samples[k], int(runs.stop[k]), bool(runs.diverged[k])
    count -= not np.isfinite(runs.x[k, count - 1]).all()
    ends = {"terminal": 0.0, "stop": 0.0} | {"stop" if stop >= 0 else "terminal": runs.end_cost[k]}
    return {
        "t": runs.t[k, :count],
        "x": runs.x[k, :count],
        "u": runs.u[k, : max(count - 1, 0)],
        "cost": None if diverged else runs.running_cost[k] + runs.pair_cost[k] + runs.end_cost[k],
        "parts": {"running": runs.running_cost[k], "pair": runs.pair_cost[k], **ends},
        "breach": runs.breach[k],
        "stop": stop if stop >= 0 else None,
        "diverged": diverged,
    }
