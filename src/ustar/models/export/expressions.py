"""A kernel's expressions as C."""

import ast
import builtins
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

from ustar.models.compiled.kernel import call
from ustar.models.export import values
from ustar.models.export.primitives import PRIMITIVES
from ustar.models.export.values import TRUTH, WHOLE, UntranslatableError, Value, bare, constant, mapped, truth


class Expressions(ABC):
    """Each gives a `Value`, a tuple of them, or the Python object that a global name stands for."""

    def __init__(self, names: dict[str, Any]) -> None:
        self._globals = vars(builtins) | names
        self.locals: dict[str, Any] = {}

    @abstractmethod
    def kept(self, value: Value) -> Value:
        """In a new variable, so that later assignments cannot change it."""

    @abstractmethod
    def called(self, kernel: Any, arguments: list[Any]) -> Any: ...

    def evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return constant(number)
            case ast.Name(name):
                return self.locals[name] if name in self.locals else _lifted(self._globals[name])
            case ast.Attribute(owner, "shape"):
                array = self.evaluate(owner)
                return tuple(values.size(array, axis) for axis in range(len(array.shape)))
            case ast.Attribute(owner, name):
                return _lifted(getattr(self.evaluate(owner), name))
            case ast.Tuple(items):
                return tuple(map(self.evaluate, items))
            case ast.Subscript(owner, index):
                return self._indexed(self.evaluate(owner), index)
            case ast.UnaryOp(ast.Not(), operand):
                held = truth(self.evaluate(operand))
                return Value(f"(!{held.code})", TRUTH) if held.constant is None else constant(not held.constant)
            case ast.UnaryOp(ast.USub(), operand):
                value = self.evaluate(operand)
                kind = values.widest(value, least=WHOLE)
                return Value(f"(-{value.code})", kind) if value.constant is None else constant(-value.constant)
            case ast.BinOp(left, operation, right):
                a, b = self.evaluate(left), self.evaluate(right)
                return a + b if isinstance(a, tuple) else values.binary(type(operation), a, b)
            case ast.Compare(left, operations, rights):
                pairs = zip(operations, pairwise(map(self.evaluate, [left, *rights])), strict=True)
                return values.logical(True, (values.binary(type(operation), *pair) for operation, pair in pairs))
            case ast.BoolOp(operation, terms):
                return values.logical(isinstance(operation, ast.And), map(self.evaluate, terms))
            case ast.IfExp(test, body, otherwise):
                return self._chosen(truth(self.evaluate(test)), body, otherwise)
            case ast.Call(function, arguments, []):
                return self._call(self.evaluate(function), [self.evaluate(argument) for argument in arguments])
        raise UntranslatableError(ast.unparse(node))

    def _indexed(self, owner: Any, index: ast.expr) -> Any:
        match index:
            case ast.Slice(ast.expr() as lower, None, None) if len(owner.shape) == 1:
                return values.onward(owner, self.evaluate(lower))
            case _ if isinstance(owner, tuple):
                return owner[self.evaluate(index).constant]
        indices = self.evaluate(index)
        return values.element(owner, list(indices) if isinstance(indices, tuple) else [indices])

    def _chosen(self, condition: Value, body: ast.expr, otherwise: ast.expr) -> Any:
        if condition.constant is not None:
            return self.evaluate(body if condition.constant else otherwise)
        a, b = self.evaluate(body), self.evaluate(otherwise)
        condition = self.kept(condition) if isinstance(a, tuple) else condition
        return mapped(lambda _, first, second: values.chosen(condition, first, second), "", a, b)

    def _call(self, function: Any, arguments: list[Any]) -> Any:
        if function in PRIMITIVES:
            return PRIMITIVES[function](*arguments)
        if hasattr(function, "_fields"):
            return function(*arguments)
        if function is not call:
            return self.called(function, arguments)
        target, given = arguments
        if not target.is_function:
            return None  # one that the problem lacks, in a branch that is never taken
        pointers = [bare(value) if value.shape else f"&(const double){{{bare(value)}}}" for value in given]
        return Value(f"{target.code}({', '.join(pointers)})")


def _lifted(found: Any) -> Any:
    return constant(found) if isinstance(found, int | float) else found
