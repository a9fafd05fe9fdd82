"""The functions of Python, math and numpy that a kernel may call, in C. templates/policy.c has the helpers."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ustar.models.export.values import REAL, TRUTH, WHOLE, Value, applied, bare, cast, constant, size, truth, widest


def _extreme(fold: Callable[[float, float], float], name: str, *values: Value) -> Value:
    def of_two(a: Value, b: Value) -> Value:
        if a.constant is not None and b.constant is not None:
            return constant(fold(a.constant, b.constant))
        kind = widest(a, b, least=WHOLE)
        return applied(f"{name}_{kind}", a, b, kind=kind)

    return reduce(of_two, values)


def _test(fold: Callable[[float], bool], value: Value) -> Value:
    if value.constant is not None:
        return constant(fold(value.constant))
    return Value(f"({fold.__name__}({bare(cast(REAL, value))}) != 0)", TRUTH)


PRIMITIVES: dict[Any, Callable[..., Value]] = {
    len: partial(size, axis=0),
    int: partial(cast, WHOLE),
    float: partial(cast, REAL),
    bool: truth,
    min: partial(_extreme, min, "least"),
    max: partial(_extreme, max, "most"),
    abs: lambda value: applied("fabs", cast(REAL, value)),
    math.ceil: lambda value: cast(WHOLE, applied("ceil", value)),
    **{test: partial(_test, test) for test in (math.isnan, math.isinf, math.isfinite)},
    **{
        function: partial(applied, function.__name__)
        for function in (np.floor, math.sqrt, math.exp, math.log, math.log1p, math.sin, math.cos, math.tanh)
    },
}
