"""A problem file to a checked `Problem`, with defaults for what it leaves out."""

import math
from typing import Any

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.document import read_document, with_lines
from ustar.models.errors import InputError
from ustar.models.language.algebra import describe
from ustar.models.language.scope import Scope
from ustar.models.problem.definition import Problem
from ustar.models.problem.equations import Symbols, read_equations
from ustar.models.problem.layout import Layout, declare_names, read_layout
from ustar.models.problem.schema import ProblemFile, StartEntry
from ustar.models.problem.start import Start, natural_spread, probe_start


def read_problem(source: bytes | str) -> Problem:
    """The problem in YAML or JSON text. Raises `InputError`."""
    with with_lines(source):
        return build_problem(read_document(source))


def build_problem(document: Any) -> Problem:
    """The problem in plain data. Raises `InputError`."""
    file = ProblemFile.read(document)
    scope = Scope()
    declare_names(file, scope)
    layout = read_layout(file, scope)
    equations = read_equations(file, layout, scope, Symbols.of(layout))
    horizon = math.inf
    if file.horizon != "infinite":
        horizon = _positive(scope, file.horizon, "/horizon", infinite=True)
    discount = scope.number(file.discount, "/discount")
    if discount < 0:
        raise InputError.at("/discount", f"found {discount:g}; expected a rate of 0 or more")
    start = _start(file.start, layout, scope)
    shock = spread = natural_spread(equations, layout, start, horizon)
    if file.shock:
        shock = _deviation(scope, file.shock.std, "/shock/std", layout)
    scale = np.maximum(spread, shock).reshape(layout.agents, -1).max(axis=0)
    pace = probe_start(equations, layout, start, scale)
    step = pace.step(horizon, discount)
    hold = step if file.hold is None else _positive(scope, file.hold, "/hold")
    if hold > horizon:
        raise InputError.at("/hold", f"found {hold:g}; expected at most the horizon, {horizon:g}")
    return Problem(file, layout, equations, horizon, discount, start, shock, scale, hold, step, pace)


def _positive(scope: Scope, source: Any, place: str, infinite: bool = False) -> float:
    number = scope.number(source, place, infinite)
    if number < 1e-100:
        raise InputError.at(place, f"found {number:g}; expected a positive time")
    return number


def _over_x(scope: Scope, source: Any, place: str, layout: Layout) -> Floats:
    numbers = scope.numbers(source, place)
    size = layout.states.size
    if numbers.shape not in ((), (1,), (size,), (layout.agents, size), (layout.agents * size,)):
        raise InputError.at(
            place,
            f"found {describe(numbers.shape)}; "
            f"expected one value, or one for each of the {layout.agents * size} components of x",
        )
    return np.resize(numbers, layout.agents * size)


def _deviation(scope: Scope, source: Any, place: str, layout: Layout) -> Floats:
    std = _over_x(scope, source, place, layout)
    if (std < 0).any():
        raise InputError.at(place, f"found {std.min():g}; expected 0 or more")
    return std


def _start(entry: StartEntry | None, layout: Layout, scope: Scope) -> Start:
    if entry is None:
        low, high = np.tile(layout.states.low, layout.agents), np.tile(layout.states.high, layout.agents)
        if not np.isfinite([low, high]).all():
            raise InputError.at("/start", "the key 'start' is required unless every state has a finite range")
    elif entry.model_fields_set == {"low", "high"}:
        low = _over_x(scope, entry.low, "/start/low", layout)
        high = _over_x(scope, entry.high, "/start/high", layout)
        for k in np.flatnonzero(low > high)[:1]:
            raise InputError.at(
                "/start/low", f"the ends are reversed in component {k}: low is {low[k]:g}, high {high[k]:g}"
            )
    elif entry.model_fields_set in ({"mean"}, {"mean", "std"}):
        std = _deviation(scope, entry.std or 0, "/start/std", layout)
        return Start(_over_x(scope, entry.mean, "/start/mean", layout), std, uniform=False)
    else:
        found = ", ".join(sorted(entry.model_fields_set))
        raise InputError.at("/start", f"found {{{found}}}; expected {{mean, std}} or {{low, high}}")
    return Start(low / 2 + high / 2, high / 2 - low / 2, uniform=True)
