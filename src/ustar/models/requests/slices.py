"""A problem and its policy on a grid through one state, to be drawn."""

import math
from typing import Any, Literal, get_args

import casadi as ca
import numpy as np
from pydantic import BaseModel, Field

from ustar.models import limits
from ustar.models.arrays import Floats
from ustar.models.compiled.native import Native
from ustar.models.errors import InputError, pointer, show, unknown
from ustar.models.plant import confined
from ustar.models.policy.controller import STATUSES
from ustar.models.policy.policy import Policy
from ustar.models.problem import Problem
from ustar.models.problem.equations import column
from ustar.models.requests.control import Status
from ustar.models.requests.rows import Point, read_point
from ustar.models.simulation import Cases
from ustar.models.validation import Record

OfProblem = Literal["running_cost", "terminal_cost", "margin", "stop"]
OfPolicy = Literal["value", "u", "status"]
Grid = list[float | None] | None


class Axis(Record):
    name: str = Field(description="A component of x, a parameter, or t.")
    low: float
    high: float
    count: int = Field(41, ge=2, le=limits.SLICE_POINTS)


class SliceRequest(Point):
    axes: list[Axis] = Field(min_length=1, max_length=3)
    fields: list[Literal[OfProblem, OfPolicy]] = Field(["value", "u", "status"], min_length=1, max_length=7)
    control: str | None = Field(None, description="The component that `u` shows; the first by default.")


class Slice(BaseModel):
    """Each field lists the grid with the first axis running fastest. The problem's fields are those of the agent on
    the axes, alone and at the idle control. One that the problem lacks is null."""

    axes: list[list[float]]
    value: Grid = None
    u: Grid = None
    status: list[Status] | None = None
    running_cost: Grid = None
    terminal_cost: Grid = None
    margin: Grid = Field(None, description="The least of the constraints' margins; negative where one is broken.")
    stop: Grid = Field(None, description="At least 0 where a stop holds.")


def slice_policy(policy: Policy, data: Any) -> dict[str, Any]:
    request, problem = SliceRequest.read(data), policy.problem
    control = request.control or problem.u_names[0]
    if control not in problem.u_names:
        raise InputError.at("/control", unknown("control", control, problem.u_names))
    asks_policy = not set(request.fields).isdisjoint(get_args(OfPolicy))
    _check_size(policy, math.prod(axis.count for axis in request.axes), asks_policy)
    axes, cases = _grid(problem, request)
    found: dict[str, Any] = {}
    if asks_policy:
        answers = policy.control(cases, policy.hold)
        found["value"], found["u"] = answers.value, answers.u[:, problem.u_names.index(control)].copy()
        found["status"] = [STATUSES[k] for k in answers.status.tolist()]
    if not set(request.fields).isdisjoint(get_args(OfProblem)):
        states = [problem.x_names.index(axis.name) for axis in request.axes if axis.name in problem.x_names]
        agent = states[0] // problem.layout.states.size if states else 0
        found |= _landscape(problem, cases._replace(x=confined(policy.plant.plant, cases.x)), agent)
    return {"axes": axes} | {name: found.get(name) for name in request.fields}


def _check_size(policy: Policy, points: int, asks_policy: bool) -> None:
    problem = policy.problem
    width = len(problem.x_names) + len(problem.u_names) + len(problem.default_parameters)
    work = policy.operations if asks_policy else policy.plant.operations // problem.layout.agents
    most = min(limits.SLICE_POINTS, limits.SLICE_NUMBERS // width, limits.SIMULATION_OPERATIONS // (work + 1))
    if points > most:
        raise InputError.at("/axes", f"found {points:,} points; the limit for this policy is {most:,}")


def _grid(problem: Problem, request: SliceRequest) -> tuple[list[Floats], Cases]:
    names, taken = ["t", *problem.x_names, *problem.names["parameters"]], list[int]()
    for k, axis in enumerate(request.axes):
        if axis.name not in names:
            raise InputError.at(pointer("axes", k, "name"), unknown("axis", axis.name, names))
        if names.index(axis.name) in taken:
            raise InputError.at(pointer("axes", k, "name"), f"found {show(axis.name)} again; expected it once")
        low, high = (0, problem.horizon) if axis.name == "t" else (-math.inf, math.inf)
        if not (low <= axis.low < axis.high <= high and math.isfinite(axis.high - axis.low)):
            detail = f"found {axis.low:g} to {axis.high:g}; expected low below high, within {low:g} to {high:g}"
            raise InputError.at(pointer("axes", k), detail)
        taken.append(names.index(axis.name))
    axes = [np.linspace(axis.low, axis.high, axis.count) for axis in request.axes]
    rows = np.tile(np.column_stack(read_point(problem, request)), (math.prod(map(len, axes)), 1))
    for place, numbers in zip(taken, np.meshgrid(*axes, indexing="ij"), strict=True):
        rows[:, place] = numbers.ravel("F")
    t, x, parameters = np.split(rows, [1, 1 + len(problem.x_names)], axis=1)
    return axes, Cases(t[:, 0], x, parameters).take(slice(None))


def _landscape(problem: Problem, cases: Cases, agent: int) -> dict[str, Floats]:
    equations, layout = problem.equations, problem.layout
    graphs = {"running_cost": equations.running_cost}
    if not equations.terminal_cost.is_zero():
        graphs["terminal_cost"] = equations.terminal_cost
    if equations.margins.numel():
        graphs["margin"] = ca.mmin(equations.margins)
    if depths := [stop.depth for stop in equations.stops if not stop.pairwise]:
        graphs["stop"] = ca.mmax(column(depths))
    own = cases.x.reshape(len(cases.t), layout.agents, -1)[:, agent]
    function = Native.of(equations.symbols.own, list(graphs.values()))
    found = function(cases.t, own, layout.idle_control, cases.parameters, layout.constant_rows[agent])
    return {name: numbers[:, 0] for name, numbers in zip(graphs, found, strict=True)}
