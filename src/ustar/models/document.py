"""YAML or JSON text to plain data, within limits.

Plain scalars follow YAML 1.2, so `1e6` is a number and `on` and `no` are text. A repeated key is an error.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import yaml

from ustar.models import limits
from ustar.models.errors import Fault, InputError, pointer, show
from ustar.models.language.syntax import canonical

_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_WORDS: dict[str, Any] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
    **{sign + word: sign + "inf" for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
}
_TOO_DEEP = f"nested more than {limits.DOCUMENT_DEPTH} levels deep"


class _Items(list[Any]):
    lines: list[int]  # in YAML, where each begins


class _Pairs(_Items):
    """A mapping as it was written, repeated keys included."""


def read_document(source: bytes | str) -> Any:
    raw = _encoded(source)
    if len(raw) > limits.DOCUMENT_BYTES:
        raise InputError.at("", f"found {len(raw):,} bytes; the limit is {limits.DOCUMENT_BYTES:,}")
    # JSON is nearly a subset of YAML: its escaped surrogate pairs are what libyaml refuses.
    try:
        tree = json.loads(
            raw, object_pairs_hook=_Pairs, parse_float=_scalar, parse_int=_scalar, parse_constant=_json_word
        )
    except RecursionError:
        raise InputError.at("", _TOO_DEEP) from None
    except ValueError:
        tree = _read_yaml(raw)
    return _Expansion().plain(tree, ())


@contextmanager
def with_lines(source: bytes | str) -> Iterator[None]:
    """Faults that point into this document get their lines."""
    try:
        yield
    except InputError as error:
        tree = None
        if any(fault.pointer for fault in error.faults):
            with suppress(InputError):  # JSON that is not YAML goes without
                tree = _read_yaml(_encoded(source))
        raise InputError(*(replace(f, line=f.line or _line(tree, f.pointer)) for f in error.faults)) from None


def _line(node: Any, place: str) -> int | None:
    """Of the deepest part of the pointer that is written down."""
    line = None
    for step in place.split("/")[1:]:
        if not isinstance(node, _Items):
            break
        pairs = node if isinstance(node, _Pairs) else enumerate(node)
        parts = {
            pointer(canonical(str(key)))[1:]: (at, part) for at, (key, part) in zip(node.lines, pairs, strict=True)
        }
        line, node = parts.get(step, (line, None))
    return line


def _encoded(source: bytes | str) -> bytes:
    return source.encode(errors="surrogatepass") if isinstance(source, str) else source


def _json_word(word: str) -> str:
    return word.replace("Infinity", "inf")


def _scalar(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    # A number that overflows stays text, for its field to report.
    if _FLOAT.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return _WORDS.get(text, text)


def _read_yaml(raw: bytes) -> Any:
    loader: Any = yaml.CBaseLoader(raw)
    try:
        loader.get_event()
        if loader.check_event(yaml.StreamEndEvent):
            return None
        loader.get_event()
        tree = _compose(loader, {}, 0)
        loader.get_event()
        if not loader.check_event(yaml.StreamEndEvent):
            raise _syntax_error(loader.get_event().start_mark, "found a second document; expected one")
        return tree
    except yaml.MarkedYAMLError as error:
        detail = f"{error.problem} {error.context or ''}".strip()
        if b"\t" in raw or "\N{NO-BREAK SPACE}".encode() in raw:
            detail += "; the file has a tab or a no-break space, and YAML is laid out with plain spaces only"
        if b"```" in raw:
            detail += "; the file has a Markdown fence (```), which is no part of YAML"
        raise _syntax_error(error.problem_mark, detail) from None
    except yaml.reader.ReaderError as error:
        raise InputError.at("", f"byte {error.position}: {error.reason}; expected UTF-8 text") from None


def _syntax_error(mark: Any, detail: str) -> InputError:
    return InputError(Fault("", f"line {mark.line + 1}, column {mark.column + 1}: {detail}", line=mark.line + 1))


def _compose(loader: Any, anchors: dict[str, Any], depth: int) -> Any:
    event = loader.get_event()
    if depth > limits.DOCUMENT_DEPTH:
        raise _syntax_error(event.start_mark, _TOO_DEEP)
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise _syntax_error(event.start_mark, f"no finished anchor is named {show(event.anchor)}")
        return anchors[event.anchor]
    if event.tag:
        raise _syntax_error(event.start_mark, f"found the tag {show(event.tag)}; tags are not allowed")
    node: Any
    if isinstance(event, yaml.ScalarEvent):
        node = event.value if event.style else _scalar(event.value)
    else:
        node = _Pairs() if isinstance(event, yaml.MappingStartEvent) else _Items()
        node.lines = []
        while not loader.check_event(yaml.MappingEndEvent, yaml.SequenceEndEvent):
            node.lines.append(loader.peek_event().start_mark.line + 1)
            if isinstance(node, _Pairs):
                key = loader.get_event()
                if not isinstance(key, yaml.ScalarEvent):
                    raise _syntax_error(key.start_mark, "a key must be plain text")
                node.append((key.value, _compose(loader, anchors, depth + 1)))
            else:
                node.append(_compose(loader, anchors, depth + 1))
        loader.get_event()
    if event.anchor:
        anchors[event.anchor] = node
    return node


class _Expansion:
    """Copies a tree, in which aliases share nodes, and counts what the copy holds."""

    def __init__(self) -> None:
        self._values = 0
        self._characters = 0

    def plain(self, node: Any, path: tuple[object, ...]) -> Any:
        self._values += 1
        self._characters += len(node) if isinstance(node, str) else 0
        if self._values > limits.DOCUMENT_VALUES or self._characters > limits.DOCUMENT_BYTES:
            raise InputError.at(
                pointer(*path),
                f"with aliases expanded, the document passes the limit of {limits.DOCUMENT_VALUES:,} values "
                f"or {limits.DOCUMENT_BYTES:,} characters",
            )
        if len(path) > limits.DOCUMENT_DEPTH:
            raise InputError.at(pointer(*path), _TOO_DEEP)
        if isinstance(node, _Pairs):
            return self._mapping(node, path)
        if isinstance(node, list):
            return [self.plain(item, (*path, index)) for index, item in enumerate(node)]
        if isinstance(node, str) and re.search("[\0\ud800-\udfff]", node):
            raise InputError.at(pointer(*path), "found a null or half a surrogate pair; expected text")
        return canonical(node) if isinstance(node, str) else node

    def _mapping(self, pairs: _Pairs, path: tuple[object, ...]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if (key := self.plain(key, path)) in found:
                raise InputError.at(pointer(*path, key), f"the key {show(key)} is repeated; expected it once")
            found[key] = self.plain(value, (*path, key))
        merges = found.pop("<<", [])
        for merged in merges if isinstance(merges, list) else [merges]:
            if not isinstance(merged, dict):
                raise InputError.at(pointer(*path, "<<"), f"found {show(merged)}; expected a mapping")
            for key, value in merged.items():
                found.setdefault(key, value)
        return found
