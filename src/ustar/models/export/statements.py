"""One kernel, for arguments of given shapes, as a C function. What is fixed for a policy is folded in."""

import ast
import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ustar.models.export import values
from ustar.models.export.expressions import Expressions
from ustar.models.export.values import WHOLE, UntranslatableError, Value, bare, constant, leaves, mapped, truth


@cache
def _parsed(kernel: Callable[..., Any]) -> ast.FunctionDef:
    (definition,) = ast.parse(inspect.getsource(kernel)).body
    assert isinstance(definition, ast.FunctionDef)
    return definition


def is_passed(argument: Any, leaf: Value) -> bool:
    """Whether a part of an argument is a parameter in C. Most of a named tuple is the same for every query."""
    return not leaf.is_function and (argument is leaf or not leaf.is_fixed)


def record_of(parts: tuple[Value, ...]) -> str:
    """The struct that returns these. templates/policy.c declares it."""
    return "_and_".join(part.kind for part in parts)


class Function(Expressions):
    def __init__(self, kernel: Callable[..., Any], arguments: list[Any], call: Callable[[Any, list[Any]], Any]) -> None:
        super().__init__(kernel.__globals__)
        definition, self._call_kernel = _parsed(kernel), call
        names = [argument.arg for argument in definition.args.args]
        stored = (n.id for n in ast.walk(definition) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        self._assignments = Counter([*names, *stored])
        self._variables: dict[str, Value] = {}
        self.result: Any = None
        # A variable's type must hold all that is ever assigned to it, so go on until none widens.
        while True:
            before = dict(self._variables), self.result
            self._lines, self._parameters, self._depth, self._count = list[str](), list[str](), 1, 0
            self.locals = {name: self._received(name, given) for name, given in zip(names, arguments, strict=True)}
            self._block(definition.body[bool(ast.get_docstring(definition)) :])
            if before == (self._variables, self.result):
                break

    def text(self, name: str) -> str:
        body = "\n".join(self._lines)
        named, read = set(re.findall(r"\w+", body)), set(re.findall(r"\w+\b(?! [-+*/]?= )", body))
        own = [key for key in self._variables if key in named and key not in self._parameters]
        head = [f"    {self._variables[key].declaration(key)} = 0;\n" for key in own]
        head += [f"    (void){key};\n" for key in (*self._parameters, *own) if key not in read]
        parameters = ", ".join(self._variables[key].declaration(key) for key in self._parameters)
        result = record_of(self.result) if isinstance(self.result, tuple) else getattr(self.result, "kind", "void")
        return f"static inline {result} {name}({parameters or 'void'}) {{\n{''.join(head)}{body}\n}}"

    def called(self, kernel: Any, arguments: list[Any]) -> Any:
        return self._call_kernel(kernel, arguments)

    def kept(self, value: Value) -> Value:
        if value.is_fixed or value.is_function:
            return value
        name = self._fresh("held")
        self._emit(f"{value.declaration(name)} = {bare(value)};")
        return value.named(name)

    def _fresh(self, word: str) -> str:
        self._count += 1
        return f"{word}{self._count}"

    def _emit(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    @contextmanager
    def _braces(self, opening: str) -> Iterator[None]:
        self._emit(f"{opening} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._emit("}")

    def _variable(self, name: str, value: Value) -> Value:
        self._variables[name] = values.common(self._variables.get(name, value.named(name)), value)
        return self._variables[name]

    def _received(self, name: str, argument: Any) -> Any:
        def receive(path: str, leaf: Value) -> Value:
            if not is_passed(argument, leaf):
                return leaf
            self._parameters.append(path)
            return self._variable(path, leaf)

        return mapped(receive, name, argument)

    def _block(self, statements: list[ast.stmt]) -> bool:
        """Whether it always ends in a jump."""
        return any(map(self._statement, statements))

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign(targets, source):
                for target in targets:
                    self._assign(target, source)
            case ast.AugAssign(target, operation, source):
                self._store(target, values.binary(type(operation), self.evaluate(target), self.evaluate(source)))
            case ast.Expr(source):
                if done := self.evaluate(source):
                    self._emit(f"{(done[0] if isinstance(done, tuple) else done).code.removesuffix('.part0')};")
            case ast.If(test, body, otherwise):
                return self._branch(truth(self.evaluate(test)), body, otherwise)
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), bounds, []), body, []):
                self._loop(name, [self.evaluate(bound) for bound in bounds], body)
            case ast.Return(source):
                self._return(source)
                return True
            case ast.Break() | ast.Continue():
                self._emit(f"{ast.unparse(node)};")
                return True
            case _:
                raise UntranslatableError(ast.unparse(node))
        return False

    def _parts(self, source: ast.expr) -> Any:
        """Its value. A kernel that returns a pair is called once."""
        found = self.evaluate(source)
        if not (isinstance(source, ast.Call) and type(found) is tuple):
            return found
        name = self._fresh("returned")
        self._emit(f"{record_of(found)} {name} = {found[0].code.removesuffix('.part0')};")
        return tuple(part.named(f"{name}.part{k}") for k, part in enumerate(found))

    def _assign(self, target: ast.expr, source: ast.expr) -> None:
        pairs = list(_unpacked(target, self._parts(source)))
        # Python reads the whole right side first, which matters where a part names an earlier target.
        changed, safe = set[str](), []
        for place, value in pairs:
            words = {word for _, leaf in leaves(value, "") for word in re.findall(r"\w+", leaf.code)}
            safe.append(mapped(lambda _, leaf: self.kept(leaf), "", value) if words & changed else value)
            changed.add(ast.unparse(place).partition("[")[0])
        for (place, _), value in zip(pairs, safe, strict=True):
            self._store(place, value)

    def _store(self, target: ast.expr, value: Any) -> None:
        if not isinstance(target, ast.Name):
            self._emit(f"{self.evaluate(target).code} = {bare(value)};")
            return

        def store(path: str, leaf: Value) -> Value:
            if (leaf.is_fixed or leaf.is_function) and self._assignments[target.id] == 1:
                return leaf
            if path != leaf.code:
                self._emit(f"{path} = {bare(leaf)};")
            return self._variable(path, leaf)

        self.locals[target.id] = mapped(store, target.id, value)

    def _branch(self, condition: Value, body: list[ast.stmt], otherwise: list[ast.stmt]) -> bool:
        if condition.constant is not None:
            return self._block(body if condition.constant else otherwise)
        with self._braces(f"if ({bare(condition)})"):
            jumps = self._block(body)
        if not otherwise:
            return False
        self._lines.pop()
        with self._braces("} else"):
            return self._block(otherwise) and jumps

    def _loop(self, name: str, bounds: list[Value], body: list[ast.stmt]) -> None:
        first, last, step = (*([constant(0)] * (len(bounds) == 1)), *bounds, constant(1))[:3]
        if not step.constant:
            raise UntranslatableError(f"the step {step.code} is not fixed")
        compare = ast.Lt if step.constant > 0 else ast.Gt
        if values.binary(compare, first, last).constant is False:
            return
        last, name = self.kept(last), self._fresh("turn") if name == "_" else name
        counter = self.locals[name] = self._variable(name, Value(name, WHOLE))
        going = bare(values.binary(compare, counter, last))
        with self._braces(f"for ({name} = {bare(first)}; {going}; {name} += {bare(step)})"):
            self._block(body)

    def _return(self, source: ast.expr | None) -> None:
        if source is None:
            self._emit("return;")
            return
        found = self._parts(source)
        self.result = mapped(lambda _, a, b: values.common(a.named(""), b), "", self.result or found, found)
        if isinstance(found, tuple):
            self._emit(f"return ({record_of(self.result)}){{{', '.join(map(bare, found))}}};")
        else:
            self._emit(f"return {bare(found)};")


def _unpacked(target: ast.expr, value: Any) -> Iterator[tuple[ast.expr, Any]]:
    if isinstance(target, ast.Tuple):
        for place, part in zip(target.elts, value, strict=True):
            yield from _unpacked(place, part)
    else:
        yield target, value
