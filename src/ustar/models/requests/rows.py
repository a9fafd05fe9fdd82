"""The times, states and parameters of a request, for one state or many."""

import math
from itertools import chain
from typing import Annotated, Any

import numpy as np
from pydantic import Field, WithJsonSchema

from ustar.models import limits
from ustar.models.arrays import Floats
from ustar.models.errors import InputError, pointer, show, unknown
from ustar.models.language.syntax import canonical
from ustar.models.problem import Problem
from ustar.models.simulation import Cases
from ustar.models.validation import Record

NUMBERS = {"type": "array", "items": {"type": "number"}}
OneOrMany = Annotated[Any, WithJsonSchema({"anyOf": [{"type": "number"}, NUMBERS]})]
Rows = Annotated[Any, WithJsonSchema({"anyOf": [NUMBERS, {"type": "array", "items": NUMBERS}]})]
Row = Annotated[Any, WithJsonSchema(NUMBERS)]

_PLAIN = {int, float}
_ROUNDING = 1e-6  # of the horizon; enough for a time that passed through single precision


class Point(Record):
    t: float = 0
    x: Row = Field(None, description="One state; the centre of start by default.")
    parameters: dict[str, float] | None = None


def numbers(source: Any, place: str) -> Floats:
    """Finite numbers, in lists of even length."""
    kinds = set(map(type, source)) if type(source) is list else None
    if kinds == {list} and len(set(map(len, source))) == 1:
        flat = list(chain.from_iterable(source))
        if _is_plain(flat, kinds := set(map(type, flat))):
            return np.array(flat, float).reshape(len(source), len(source[0]))
    elif kinds is not None and _is_plain(source, kinds):
        return np.array(source, float)
    try:
        array = np.asarray(source)
    except ValueError:
        array = np.asarray(None)
    # numpy reads a boolean among numbers as one.
    if array.dtype.kind not in "fiu" or not np.isfinite(array).all() or (kinds and bool in kinds):
        _find_fault(source.tolist() if isinstance(source, np.ndarray) else source, place, 0)
        raise InputError.at(place, "expected numbers, or lists of numbers of one length")
    return array.astype(float, order="C", copy=False)


def _is_plain(items: list[Any], kinds: set[type]) -> bool:
    """The usual case, which is quicker to confirm than numpy is to ask."""
    return kinds <= _PLAIN and abs(sum(items)) < math.inf


def _find_fault(source: Any, place: str, depth: int) -> None:
    if isinstance(source, list) and depth < 2:
        for k, item in enumerate(source):
            if isinstance(source[0], list) and (not isinstance(item, list) or len(item) != len(source[0])):
                raise InputError.at(f"{place}/{k}", f"found {show(item)}; expected {show(source[0])} like the first")
            _find_fault(item, f"{place}/{k}", depth + 1 if isinstance(source[0], list) else 2)
    elif type(source) not in (int, float) or not abs(source) < np.inf:
        raise InputError.at(place, f"found {show(source)}; expected a finite number")


def rows_of(source: Any, place: str, names: list[str]) -> Floats:
    """One row with a number for each of `names`, or a list of rows."""
    array = numbers(source, place)
    if array.ndim not in (1, 2) or array.shape[-1] != len(names):
        found = f"rows of {array.shape[-1]}" if array.ndim == 2 else show(source)
        listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
        raise InputError.at(place, f"found {found}; expected {len(names)} numbers ({listed}), or a list of such lists")
    if array.size > limits.QUERY_NUMBERS:
        raise InputError.at(place, f"found {array.size:,} numbers; the limit is {limits.QUERY_NUMBERS:,}")
    return array


def _for_each(source: Any, place: str, count: int) -> Floats:
    array = numbers(source, place)
    if array.shape not in ((), (count,)):
        raise InputError.at(place, f"found {show(source)}; expected one number, or one for each of {count} state(s)")
    return array


def time_slack(problem: Problem) -> float:
    """How far outside the horizon a time is put down to rounding."""
    return _ROUNDING * (problem.horizon if problem.horizon < math.inf else problem.hold)


def read_cases(problem: Problem, t: Any, x: Any, parameters: dict[str, Any] | None) -> tuple[Cases, bool]:
    """Also says whether x was a list of states."""
    states = rows_of(x, "/x", problem.x_names)
    is_batch, states = states.ndim == 2, states.reshape(-1, states.shape[-1])
    count, horizon = len(states), problem.horizon
    times = np.empty(count)
    if type(t) in (float, int) and 0 <= t <= horizon and t < np.inf:
        times.fill(t)
    elif t is None and horizon == np.inf:
        times.fill(0)
    elif t is None:
        raise InputError.at("/t", f"the key 't' is required, since the horizon is finite ({horizon:g})")
    else:
        given, slack = _for_each(t, "/t", count), time_slack(problem)
        for k in np.flatnonzero((given < -slack) | (given > horizon + slack))[:1]:
            raise InputError.at(
                f"/t/{k}" if given.ndim else "/t", f"found {given.flat[k]:.9g}; expected 0 to {horizon:g}"
            )
        times[:] = given.clip(0, horizon)
    values = np.empty((count, len(problem.default_parameters)))
    if values.size:
        values[:] = problem.default_parameters
    for name, source in (parameters or {}).items():
        known, place = problem.names["parameters"], pointer("parameters", name)
        if name not in known and (name := canonical(name)) not in known:
            raise InputError.at(place, unknown("parameter", name, known))
        values[:, known.index(name)] = _for_each(source, place, count)
    return Cases(times, states, values), is_batch


def read_point(problem: Problem, point: Point) -> Cases:
    case, is_batch = read_cases(
        problem, point.t, problem.start.centre if point.x is None else point.x, point.parameters
    )
    if is_batch:
        raise InputError.at("/x", "found rows; expected one state")
    return case
