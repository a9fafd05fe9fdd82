"""The language's values, operators and functions, on CasADi graphs."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

import casadi as ca
import numpy as np

from ustar.models import limits
from ustar.models.arrays import Floats
from ustar.models.errors import unknown
from ustar.models.language.regions import Region

Shape = tuple[int, ...]
# Takes a graph, and gives the half width of the band around its zero within which to smooth.
Band = Callable[[ca.SX], ca.SX]


class AlgebraError(Exception):
    pass


@dataclass(frozen=True)
class Value:
    """A scalar, vector or matrix. A vector's graph is one column."""

    graph: ca.SX
    shape: Shape = ()
    uses: frozenset[str] = frozenset()  # the kinds of variable in it; none for a constant
    is_truth: bool = False
    region: Region | None = None  # where a scalar truth holds, if inequalities alone say so

    @classmethod
    def of(cls, numbers: Floats | float) -> "Value":
        return cls(ca.SX(ca.DM(numbers)), np.shape(numbers))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def numbers(self) -> Floats:
        return np.asarray(ca.DM(self.graph).full(), float).reshape(self.shape)


def describe(shape: Shape) -> str:
    if len(shape) == 2:
        return f"a {shape[0]} by {shape[1]} matrix"
    return f"a vector of {shape[0]}" if shape else "a scalar"


_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": ca.power}
_SAME_IN_CASADI = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "exp", "log", "sqrt")
_UNARY = {name: getattr(ca, name) for name in _SAME_IN_CASADI} | {"abs": ca.fabs}
_ANY = 10**9
_ARGUMENTS = dict.fromkeys([*_UNARY, "sign", "sum", "norm"], (1, 1))
_ARGUMENTS |= {"atan2": (2, 2), "clip": (3, 3), "where": (3, 3), "interp": (3, 3)}
_ARGUMENTS |= {"min": (2, _ANY), "max": (2, _ANY), "hypot": (1, _ANY)}


def is_comparison(symbol: str) -> bool:
    return symbol in _COMPARISONS


class Algebra:
    """Combines values, checking shapes and counting scalar operations.

    With a `band`, jumps in the states and the kink of a control's `abs` are smoothed.
    """

    def __init__(self, band: Band | None = None) -> None:
        self._band = band
        self._allowance = limits.OPERATIONS

    def spend(self, operations: int) -> None:
        self._allowance -= operations
        if self._allowance < 0:
            raise AlgebraError(
                f"expanded, the problem's expressions pass the limit of {limits.OPERATIONS:,} operations"
            )

    def prefix(self, symbol: str, value: Value) -> Value:
        if symbol == "not":
            opposite = self._each(lambda a: 1 - a, [self._truth(value)], is_truth=True)
            return replace(opposite, region=value.region and ~value.region)
        return self._each(operator.neg, [value]) if symbol == "-" else value

    def infix(self, symbol: str, left: Value, right: Value) -> Value:
        if symbol == "@":
            return self._product(left, right)
        if symbol in _ARITHMETIC:
            return self._each(_ARITHMETIC[symbol], [left, right])
        if symbol in _COMPARISONS:
            return self._compare(symbol, left, right)
        join = operator.mul if symbol == "and" else lambda a, b: a + b - a * b
        joined = self._each(join, [self._truth(left), self._truth(right)], is_truth=True)
        if left.region and right.region:
            return replace(joined, region=left.region & right.region if symbol == "and" else left.region | right.region)
        return joined

    def call(self, name: str, arguments: Sequence[Value]) -> Value:
        if name not in _ARGUMENTS:
            raise AlgebraError(unknown("function", name, _ARGUMENTS))
        least, most = _ARGUMENTS[name]
        if not least <= len(arguments) <= most:
            wanted = least if least == most else f"at least {least}"
            raise AlgebraError(f"{name} was given {len(arguments)} argument(s); expected {wanted}")
        first = arguments[0]
        match name:
            case "sum" | "norm":
                self.spend(first.size)
                total = ca.sum1(ca.vec(first.graph)) if name == "sum" else ca.sqrt(ca.sumsqr(first.graph))
                return _result(total, (), arguments)
            case "sign":
                zero = Value.of(0.0)
                return self.infix("-", self._compare(">", first, zero), self._compare("<", first, zero))
            case "min" | "max":
                return self._each(lambda *a: reduce(ca.fmin if name == "min" else ca.fmax, a), arguments)
            case "hypot":
                return self._each(lambda *a: ca.sqrt(sum(v * v for v in a)), arguments)
            case "clip":
                return self._each(lambda v, low, high: ca.fmin(ca.fmax(v, low), high), arguments)
            case "where":
                return self._each(_blend if self._band else ca.if_else, [self._truth(first), *arguments[1:]])
            case "interp":
                return self._interpolate(*arguments)
            case "abs" if self._band and "control" in first.uses:
                band = self._band(first.graph)
                return self._each(
                    lambda a: ca.if_else(ca.fabs(a) < band, (a * a / band + band) / 2, ca.fabs(a)), arguments
                )
            case "atan2":
                return self._each(ca.atan2, arguments)
        return self._each(_UNARY[name], arguments)

    def stack(self, items: Sequence[Value]) -> Value:
        shape = items[0].shape
        if odd := [item for item in items if item.shape != shape]:
            raise AlgebraError(f"found {describe(odd[0].shape)} in a list that begins with {describe(shape)}")
        if len(shape) == 2:
            raise AlgebraError("found a list of matrices; expected a vector or a matrix")
        self.spend(len(items) * items[0].size)
        return _result(ca.vcat([item.graph.T for item in items]), (len(items), *shape), items)

    def index(self, value: Value, subscripts: Sequence[int | slice]) -> Value:
        if len(subscripts) > len(value.shape):
            raise AlgebraError(f"{describe(value.shape)} cannot take {len(subscripts)} index(es)")
        picked, shape = [[0], [0]], []
        for axis, length in enumerate(value.shape):
            subscript = subscripts[axis] if axis < len(subscripts) else slice(None)
            if isinstance(subscript, slice):
                picked[axis] = list(range(length)[subscript])
                if not picked[axis] or max(abs(subscript.start or 0), abs(subscript.stop or 0)) > length:
                    raise AlgebraError(f"the slice is empty or runs past {describe(value.shape)}")
                shape.append(len(picked[axis]))
            elif -length <= subscript < length:
                picked[axis] = [subscript % length]
            else:
                raise AlgebraError(f"found index {subscript}; expected 0 to {length - 1}")
        self.spend(math.prod(shape))
        graph = value.graph[picked[0], picked[1]]
        return _result(graph if len(shape) == 2 else ca.vec(graph), tuple(shape), [value])

    def _each(self, function: Callable[..., ca.SX], values: Sequence[Value], is_truth: bool = False) -> Value:
        shapes = list(dict.fromkeys(value.shape for value in values if value.size > 1))
        if len(shapes) > 1:
            raise AlgebraError(f"shapes do not match: found {describe(shapes[0])} and {describe(shapes[1])}")
        shape = shapes[0] if shapes else max((value.shape for value in values), key=len)
        self.spend(math.prod(shape) * max(1, len(values) - 1))
        return _result(function(*(value.graph for value in values)), shape, values, is_truth)

    def _truth(self, value: Value) -> Value:
        return value if value.is_truth else self._compare("!=", value, Value.of(0.0))

    def _compare(self, symbol: str, left: Value, right: Value) -> Value:
        truth = self._each(_COMPARISONS[symbol], [left, right], is_truth=True)
        if symbol[0] not in "<>":
            return truth
        margin = left.graph - right.graph if symbol[0] == ">" else right.graph - left.graph
        if self._band and truth.uses & {"state", "other"}:
            across = margin / self._band(margin)
            ramp = ca.if_else(ca.fabs(across) < 1, 0.5 + across * (0.75 - 0.25 * across**2), truth.graph)
            return replace(truth, graph=ramp)
        return replace(truth, region=Region(((margin,),)) if truth.size == 1 else None)

    def _product(self, left: Value, right: Value) -> Value:
        if not left.shape or not right.shape or left.shape[-1] != right.shape[0]:
            raise AlgebraError(f"shapes do not match: found {describe(left.shape)} @ {describe(right.shape)}")
        shape = left.shape[:-1] + right.shape[1:]
        self.spend(2 * math.prod(shape) * right.shape[0])
        graph = ca.mtimes(left.graph if len(left.shape) == 2 else left.graph.T, right.graph)
        return _result(graph if len(shape) == 2 else ca.vec(graph), shape, [left, right])

    def _interpolate(self, at: Value, knots: Value, heights: Value) -> Value:
        if len(knots.shape) != 1 or knots.shape != heights.shape:
            raise AlgebraError(
                f"interp's table is {describe(knots.shape)} and {describe(heights.shape)}; "
                "expected two vectors of one length"
            )
        if knots.uses or not np.isfinite(xs := knots.numbers()).all() or (np.diff(xs) <= 0).any():
            raise AlgebraError("interp's second argument must be constant, finite and increasing")
        self.spend(5 * at.size * knots.size)
        ys = heights.graph
        graph = ys[0] + ca.SX.zeros(at.graph.shape)
        for k, (low, high) in enumerate(pairwise(xs.tolist())):
            graph += (ys[k + 1] - ys[k]) / (high - low) * (ca.fmin(ca.fmax(at.graph, low), high) - low)
        return _result(graph, at.shape, [at, heights])


def _result(graph: ca.SX, shape: Shape, sources: Sequence[Value], is_truth: bool = False) -> Value:
    uses = frozenset().union(*(source.uses for source in sources))
    value = Value(ca.densify(graph), shape, uses, is_truth)
    if not uses and not value.graph.is_regular():
        if np.isnan(value.numbers()).any():
            raise AlgebraError("this constant is not a number")
        if all(source.graph.is_regular() for source in sources):
            raise AlgebraError("this constant overflows or divides by zero; write inf where you mean it")
    return value


def _blend(weight: ca.SX, chosen: ca.SX, other: ca.SX) -> ca.SX:
    """A smooth `where`. A branch that is undefined near the jump, as a guarded root is, stays out of it."""
    mixed = other + weight * (chosen - other)
    sharp = ca.if_else(weight > 0.5, chosen, other)
    return ca.if_else((weight > 0) * (weight < 1) * (ca.fabs(mixed) < ca.inf), mixed, sharp)
