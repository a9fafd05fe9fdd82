"""The definitions in one C file: a policy's tables, its problem's functions, and the kernels that they reach."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

from ustar.models.compiled.kernel import BODIES
from ustar.models.compiled.native import Code
from ustar.models.export import graphs
from ustar.models.export.statements import Function, is_passed
from ustar.models.export.values import REAL, WHOLE, Value, applied, constant, leaves, literal, mapped


def initialiser(array: np.ndarray) -> str:
    """C has no empty arrays."""
    numbers = ", ".join(map(literal, array.ravel().tolist())) or "0"
    lines = re.findall(r"\S.{0,110}(?:,|$)", numbers)
    return f"{{{numbers}}}" if len(numbers) < 60 else "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"


class Unit:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._definitions: dict[str, Callable[[], str]] = {}  # each after those that it needs
        self._names: dict[str, str] = {}  # of kernels, by their text
        self._kernels: dict[Any, tuple[str, Any]] = {}

    def fixed(self, name: str, tree: Any) -> Any:
        """A policy's named tuple as values."""
        return mapped(self._fixed, name, tree)

    def _fixed(self, name: str, leaf: Any) -> Value:
        if isinstance(leaf, np.ndarray):
            kind = REAL if leaf.dtype.kind == "f" else WHOLE
            self._definitions[name] = lambda: f"static const {kind} {name}[] = {initialiser(leaf)};"
            return Value(name, kind, leaf.shape, is_const=True, is_fixed=True)
        if isinstance(leaf, int) and leaf in self._code:
            self._definitions[name] = lambda: graphs.definition(name, self._code.program(leaf))
            return Value(name, "function", is_fixed=True)
        return constant(np.asarray(leaf).item())

    def call(self, kernel: Any, arguments: list[Any]) -> Any:
        """The call as a value, or as one for each part of a pair."""
        kernel = BODIES.get((kernel, type(arguments[0]))) or inspect.unwrap(kernel)
        passed = [leaf for argument in arguments for _, leaf in leaves(argument, "") if is_passed(argument, leaf)]
        forms = [mapped(lambda _, leaf, a=a: leaf.named("") if is_passed(a, leaf) else leaf, "", a) for a in arguments]
        if (key := (kernel, *forms)) not in self._kernels:
            function, stem = Function(kernel, forms, self.call), f"k_{kernel.__name__.lstrip('_')}"
            if (text := function.text(stem)) not in self._names:
                name = self._names[text] = f"{stem}_{len(self._names)}"  # no public name ends in a number
                self._definitions[name] = lambda: function.text(name)
            self._kernels[key] = self._names[text], function.result
        name, result = self._kernels[key]
        done = applied(name, *passed)
        if isinstance(result, tuple):
            return tuple(part.named(f"{done.code}.part{k}") for k, part in enumerate(result))
        return result.named(done.code) if result else done

    def needed_by(self, text: str) -> str:
        """The definitions that some code needs."""
        wanted, kept = set(re.findall(r"\w+", text)), []
        for name, define in reversed(self._definitions.items()):
            if name in wanted:
                kept.append(define())
                wanted.update(re.findall(r"\b[a-z]\w+", kept[-1]))
        return "\n\n".join(reversed(kept))
