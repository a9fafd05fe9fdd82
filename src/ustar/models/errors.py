"""Errors in users' input, each with the place where it was found."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice
from typing import Any

MOST_FAULTS = 20


@dataclass(frozen=True)
class Fault:
    """One thing wrong. `pointer` is a JSON Pointer (RFC 6901); `column` counts from 1 in an expression, and
    `line` from 1 in a problem file."""

    pointer: str
    detail: str
    column: int | None = None
    line: int | None = None


class InputError(ValueError):
    """Input that cannot be accepted, for one or more reasons."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__("; ".join(f"{f.pointer}: {f.detail}" if f.pointer else f.detail for f in faults))
        self.faults = faults

    @classmethod
    def at(cls, place: str, detail: str) -> "InputError":
        return cls(Fault(place, detail))


def pointer(*steps: object) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Report faults as lying below `place`."""
    try:
        yield
    except InputError as error:
        raise InputError(*(replace(f, pointer=place + f.pointer) for f in error.faults)) from None


class Faults:
    """Gathers the faults of independent fields, so that one answer reports them all."""

    def __init__(self) -> None:
        self._found: list[Fault] = []

    @contextmanager
    def gather(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._found += [fault for fault in error.faults if fault not in self._found]
            if len(self._found) >= MOST_FAULTS:
                self.raise_any()

    def raise_any(self) -> None:
        if self._found:
            raise InputError(*self._found[:MOST_FAULTS]) from None


def show(value: Any) -> str:
    """A short description of something that the user sent."""
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list):
        return f"a list of {len(value)}"
    if value is None:
        return "nothing"
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not known, and suggest the nearest one that is."""
    choices = list(islice(known, 2000))
    folded = {choice.lower(): choice for choice in choices if len(choice) <= 100}
    if nearest := get_close_matches(name[:100].lower(), folded, n=1, cutoff=0.5):
        return f"unknown {what} {show(name)}; did you mean {show(folded[nearest[0]])}?"
    if not choices:
        return f"unknown {what} {show(name)}; there is none here"
    listed = ", ".join(choice[:60] for choice in choices[:12]) + (", ..." if len(choices) > 12 else "")
    return f"unknown {what} {show(name)}; expected one of: {listed}"
