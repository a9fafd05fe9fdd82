"""Names and their values: evaluates the fields of a problem file to CasADi graphs."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.errors import Fault, Faults, InputError, pointer, show, unknown
from ustar.models.language.algebra import Algebra, AlgebraError, Band, Value, describe, is_comparison
from ustar.models.language.syntax import KEYWORDS, NAME, ExpressionError, Node, Parser, canonical

# The kinds of variable, and how a message names them.
KINDS = {
    "time": "time",
    "state": "a state",
    "control": "a control",
    "parameter": "a parameter",
    "agent": "an agent's own constant",
    "other": "the other agent",
}
EVERYTHING = frozenset(KINDS)
NOTHING: frozenset[str] = frozenset()


@contextmanager
def _field(place: str) -> Iterator[None]:
    try:
        yield
    except ExpressionError as error:
        raise InputError(Fault(place, f"column {error.column}: {error}", error.column)) from None
    except AlgebraError as error:
        raise InputError.at(place, str(error)) from None


@contextmanager
def _column(column: int) -> Iterator[None]:
    try:
        yield
    except AlgebraError as error:
        raise ExpressionError(column, str(error)) from None


class Scope:
    """A field's source is a number, the text of an expression, or a list of sources."""

    def __init__(self, band: Band | None = None) -> None:
        self._algebra = Algebra(band)
        self._parser = Parser()
        self._trees: dict[str, Node] = {}
        self._places: dict[str, str] = {}
        self._values = {"pi": Value.of(math.pi), "inf": Value.of(math.inf)}
        self._others: dict[str, Value] = {}

    def declare(self, name: str, place: str) -> None:
        name = canonical(name)
        if not re.fullmatch(NAME, name) or len(name) > 100:
            raise InputError.at(
                place, f"found {show(name)}; expected a name: a letter or _, then up to 99 letters, digits or _"
            )
        if name in KEYWORDS or name in ("t", "pi", "inf"):
            raise InputError.at(place, f"{show(name)} belongs to the language; choose another name")
        if name in self._places:
            raise InputError.at(place, f"the name {show(name)} is already used at {self._places[name]}")
        self._places[name] = place

    def bind(self, name: str, value: Value, other: Value | None = None) -> None:
        self._values[canonical(name)] = value
        if other is not None:
            self._others[canonical(name)] = other

    def define(self, sources: Mapping[str, Any], allowed: frozenset[str]) -> None:
        """Evaluate declared names that may refer to each other in any order. Each is worked out once."""
        sources = {canonical(name): source for name, source in sources.items()}
        faults = Faults()
        needs: dict[str, dict[str, tuple[str, int]]] = {}
        for name, source in sources.items():
            with faults.gather():
                mentions = self._mentions(source, self._places[name])
                needs[name] = {node.text: (at, node.column) for at, node in mentions if node.text in sources}
        faults.raise_any()
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            place, column = needs[cycle[0]][cycle[1]]
            shown = " -> ".join(cycle if len(cycle) <= 10 else [*cycle[:8], "...", cycle[-1]])
            with _field(place):
                raise ExpressionError(column, f"found a cycle: {shown}") from None
        for name in order:
            if all(need in self._values for need in needs[name]):
                with faults.gather():
                    self._values[name] = self.value(sources[name], self._places[name], allowed)
        faults.raise_any()

    def value(self, source: Any, place: str, allowed: frozenset[str]) -> Value:
        with _field(place):
            if isinstance(source, str):
                return self._evaluate(self._tree(source, place), allowed)
            if not isinstance(source, list):
                return Value.of(float(source))
            if not source:
                raise AlgebraError("found an empty list; expected at least one value")
            if all(isinstance(item, int | float) for item in source):
                return Value.of(np.array(source, float))
            items = [self.value(item, place + pointer(k), allowed) for k, item in enumerate(source)]
            return self._algebra.stack(items)

    def sized(self, source: Any, place: str, allowed: frozenset[str], size: int) -> Value:
        """A vector of `size`, for which one scalar may stand."""
        value = self.value(source, place, allowed)
        if value.size != 1 and value.shape != (size,):
            expected = "a scalar" if size == 1 else f"a scalar or a vector of {size}"
            raise InputError.at(place, f"shapes do not match: found {describe(value.shape)}; expected {expected}")
        return value

    def numbers(self, source: Any, place: str, infinite: bool = False) -> Floats:
        numbers = self.value(source, place, NOTHING).numbers()
        if not infinite and not np.isfinite(numbers).all():
            raise InputError.at(place, "found an infinite value; expected a finite one")
        return numbers

    def number(self, source: Any, place: str, infinite: bool = False) -> float:
        numbers = self.numbers(source, place, infinite)
        if numbers.size != 1:
            raise InputError.at(place, f"found {describe(numbers.shape)}; expected one number")
        return float(numbers.item())

    def margins(self, text: str, place: str, allowed: frozenset[str]) -> list[Value]:
        """For `a >= b`, `a <= b` or a chain of them: the values that are at least 0 where it holds."""
        with _field(place):
            tree = self._tree(text, place)
            if not tree.operators or any(token.text not in ("<=", ">=") for token in tree.operators):
                odd = [token for token in tree.operators if is_comparison(token.text) or token.text in KEYWORDS]
                column = odd[0].column if odd else 1
                raise ExpressionError(column, f"found {show(text)}; expected a >= b or a <= b")
            sides = pairwise([self._evaluate(part, allowed) for part in tree.parts])
            margins = []
            for token, (left, right) in zip(tree.operators, sides, strict=True):
                with _column(token.column):
                    larger, smaller = (left, right) if token.text == ">=" else (right, left)
                    margins.append(self._algebra.infix("-", larger, smaller))
            return margins

    def _tree(self, text: str, place: str) -> Node:
        if place not in self._trees:
            self._trees[place] = self._parser.parse(text)
        return self._trees[place]

    def _mentions(self, source: Any, place: str) -> Iterator[tuple[str, Node]]:
        if isinstance(source, list):
            for k, item in enumerate(source):
                yield from self._mentions(item, f"{place}/{k}")
        elif isinstance(source, str):
            with _field(place):
                tree = self._tree(source, place)
            yield from ((place, node) for node in tree.names())

    def _evaluate(self, node: Node, allowed: frozenset[str]) -> Value:
        with _column(node.column):
            if node.kind in ("name", "other"):
                return self._look_up(node, allowed)
            if node.kind == "number":
                if math.isinf(number := float(node.text)):
                    raise AlgebraError(f"{show(node.text)} overflows; write inf where you mean it")
                return Value.of(number)
            if node.kind == "index":
                subscripts = [self._subscript(part) for part in node.parts[1:]]
                return self._algebra.index(self._evaluate(node.parts[0], allowed), subscripts)
            parts = [self._evaluate(part, allowed) for part in node.parts]
            if node.kind == "call":
                return self._algebra.call(node.text, parts)
            if node.kind == "list":
                return self._algebra.stack(parts)
            if node.kind == "prefix":
                return self._algebra.prefix(node.text, parts[0])
        result = parts[0]
        for k, token in enumerate(node.operators):
            with _column(token.column):
                if k and is_comparison(token.text):
                    link = self._algebra.infix(token.text, parts[k], parts[k + 1])
                    result = self._algebra.infix("and", result, link)
                else:
                    result = self._algebra.infix(token.text, result, parts[k + 1])
        return result

    def _look_up(self, node: Node, allowed: frozenset[str]) -> Value:
        name = node.text
        if node.kind == "other":
            if "other" not in allowed or not self._others:
                raise AlgebraError("'other' needs agents, and belongs in pair_cost, a constraint or a stop's when")
            if name not in self._others and name in self._values and not self._values[name].uses:
                return self._values[name]
            if name not in self._others:
                raise AlgebraError(unknown("state or constant of the other agent", name, self._others))
            return self._others[name]
        if name not in self._values:
            if name == "t" or name in self._places:
                raise AlgebraError(f"{show(name)} is not a constant; this field may use constants only")
            raise AlgebraError(unknown("name", name, [*self._places, "t", "pi", "inf"]))
        value = self._values[name]
        if forbidden := sorted(value.uses - allowed):
            raise AlgebraError(f"{show(name)} involves {KINDS[forbidden[0]]}, which this field may not use")
        return value

    def _subscript(self, node: Node) -> int | slice:
        if node.kind == "slice":
            return slice(*(None if part.kind == "blank" else self._subscript(part) for part in node.parts))
        value = self._evaluate(node, NOTHING)
        if value.shape or not float(value.numbers()).is_integer():
            raise ExpressionError(node.column, "an index must be one whole number")
        return int(value.numbers())
