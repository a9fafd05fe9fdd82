"""What an expression of a kernel stands for in C, and the arithmetic on that. Constants are folded."""

import ast
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

TRUTH, WHOLE, REAL = NUMBERS = ("int", "long", "double")  # each holds those before it


class UntranslatableError(Exception):
    """A kernel has left the subset of Python that has a meaning in C."""


@dataclass(frozen=True)
class Value:
    """A number, an array or a problem's function. A tuple of a kernel is a tuple of these."""

    code: str
    kind: str = REAL
    shape: tuple[int | None, ...] = ()  # of an array; None where a slice has left it open
    is_const: bool = False  # of an array
    is_fixed: bool = False  # its code means the same everywhere
    constant: float | None = None

    @property
    def is_function(self) -> bool:
        return self.kind not in NUMBERS

    def declaration(self, name: str) -> str:
        return f"{'const ' * self.is_const}{self.kind} {'*' * bool(self.shape)}{name}"

    def named(self, name: str) -> "Value":
        """A variable that can hold this."""
        return replace(self, code=name, is_fixed=False, constant=None)


def literal(number: float) -> str:
    if not isinstance(number, float):
        return str(int(number))
    return "NAN" if math.isnan(number) else repr(float(number)).replace("inf", "INFINITY")


def constant(number: float) -> Value:
    kind, text = TRUTH if isinstance(number, bool) else WHOLE if isinstance(number, int) else REAL, literal(number)
    return Value(f"({text})" if text[0] == "-" else text, kind, is_fixed=True, constant=number)


def leaves(tree: Any, path: str) -> Iterator[tuple[str, Value]]:
    """Each value in nested tuples, with a name that tells where it is."""
    if isinstance(tree, Value):
        yield path, tree
    else:
        for name, part in zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True):
            yield from leaves(part, f"{path}_{name}")


def mapped(function: Callable[..., Any], path: str, *trees: Any) -> Any:
    """Nested tuples like these, of `function(path, *leaves)`."""
    if not isinstance(first := trees[0], tuple):
        return function(path, *trees)
    names = getattr(first, "_fields", range(len(first)))
    parts = (mapped(function, f"{path}_{name}", *row) for name, *row in zip(names, *trees, strict=True))
    return getattr(first, "_make", tuple)(parts)


def widest(*values: Value, least: str = TRUTH) -> str:
    return max(least, *(value.kind for value in values), key=NUMBERS.index)


def common(a: Value, b: Value) -> Value:
    """A variable, named as `a`, that can hold both."""
    if a.shape[1:] != b.shape[1:] or bool(a.shape) != bool(b.shape) or (a.shape and a.kind != b.kind):
        raise UntranslatableError(f"{a.code} and {b.code} are of different types")
    shape = a.shape if a.shape == b.shape else (None, *a.shape[1:])
    return Value(a.code, widest(a, b), shape, a.is_const or b.is_const)


def bare(value: Value) -> str:
    """Its code, for a place that needs no brackets. Only a whole expression ever begins with one."""
    depth = 0
    for place, character in enumerate(value.code):
        depth += (character == "(") - (character == ")")
        if not depth:
            return value.code[1:-1] if 0 < place == len(value.code) - 1 else value.code
    return value.code


def truth(value: Value) -> Value:
    if value.constant is not None or (value.is_function and value.is_fixed):
        return constant(value.constant != 0)
    return value if value.kind == TRUTH else Value(f"({value.code} != 0)", TRUTH)


def cast(kind: str, value: Value) -> Value:
    if value.constant is not None:
        return constant(int(value.constant) if kind == WHOLE else float(value.constant))
    return value if value.kind == kind else Value(f"({kind}){value.code}", kind)


def applied(function: str, *arguments: Value, kind: str = REAL) -> Value:
    return Value(f"{function}({', '.join(map(bare, arguments))})", kind)


_OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("/", operator.floordiv),  # this and the next two are for whole numbers that are not negative
    ast.Mod: ("%", operator.mod),
    ast.RShift: (">>", operator.rshift),
    ast.Pow: ("", operator.pow),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
}


def binary(operation: type, a: Value, b: Value) -> Value:
    symbol, fold = _OPERATORS[operation]
    if a.constant is not None and b.constant is not None and (b.constant or symbol not in ("/", "%")):
        return constant(fold(a.constant, b.constant))
    kind = widest(a, b, least=WHOLE)
    if issubclass(operation, ast.cmpop):
        kind = TRUTH
    elif operation is ast.Pow:
        return applied("power_2", a) if b.constant == 2 else applied("pow", a, b)
    elif operation is ast.Div and kind != REAL:
        a, kind = cast(REAL, a), REAL
    elif operation in (ast.FloorDiv, ast.Mod, ast.RShift) and kind == REAL:
        raise UntranslatableError(f"{a.code} {symbol} {b.code} needs whole numbers")
    elif kind == WHOLE:
        if operation is ast.Mult and 0 in (a.constant, b.constant):
            return constant(0)
        neutral = {"+": 0, "*": 1}.get(symbol, math.nan)
        if neutral in (a.constant, b.constant):
            return cast(WHOLE, b if a.constant == neutral else a)
    return Value(f"({a.code} {symbol} {b.code})", kind)


def logical(is_and: bool, terms: Iterator[Value]) -> Value:
    """Takes no term past one that settles it."""
    kept = list[str]()
    for term in map(truth, terms):
        if term.constant is None:
            kept.append(term.code)
        elif term.constant != is_and:
            if not kept:
                return term
            kept.append(term.code)
            break
    if not kept:
        return constant(is_and)
    return Value(f"({(' && ' if is_and else ' || ').join(kept)})" if kept[1:] else kept[0], TRUTH)


def chosen(condition: Value, a: Value, b: Value) -> Value:
    if a == b:
        return a
    if a.is_function != b.is_function:
        return a if a.is_function else b  # the other is one that the problem lacks, and is never called
    return (a if a.is_function else common(a, b)).named(f"({condition.code} ? {a.code} : {b.code})")


def element(array: Value, indices: list[Value]) -> Value:
    """A number or, with fewer indices than axes, the array that begins there."""
    strides = [constant(math.prod(size or 0 for size in array.shape[k + 1 :])) for k in range(len(indices))]
    terms = [binary(ast.Mult, index, stride) for index, stride in zip(indices, strides, strict=True)]
    offset = reduce(lambda a, b: binary(ast.Add, a, b), terms)
    if shape := array.shape[len(indices) :]:
        return replace(onward(array, offset), shape=shape)
    return Value(f"{array.code}[{bare(offset)}]", array.kind)


def onward(array: Value, offset: Value) -> Value:
    moved = array if offset.constant == 0 else array.named(f"({array.code} + {offset.code})")
    return replace(moved, shape=(None,))


def size(array: Value, axis: int) -> Value:
    if (length := array.shape[axis]) is None:
        raise UntranslatableError(f"the length of {array.code} is not known")
    return constant(length)
