"""The keys of a problem file. Expressions are still text here."""

import math
import re
import unicodedata
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema

from ustar.models import limits
from ustar.models.errors import show
from ustar.models.validation import Record


def _source(value: Any) -> Any:
    if isinstance(value, list):
        return [_source(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f"found {show(value)}; expected a number, an expression or a list of them")
    return value


def _text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _policy_name(value: Any) -> str:
    name = _text(value)
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", unicodedata.normalize("NFC", name)):
        raise ValueError(
            f"found {show(value)}; expected up to 64 letters, digits, '_', '-' or '.', not starting with '-' or '.'"
        )
    return unicodedata.normalize("NFC", name)


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


Source = Annotated[
    Any,
    PlainValidator(_source),
    WithJsonSchema({"type": ["number", "string", "array"], "description": "A number, expression or list."}),
]
PolicyName = Annotated[str, BeforeValidator(_policy_name)]


class StateEntry(Record):
    name: str
    size: Source = None
    range: Source = None
    periodic: bool = False
    reflect: bool = False


class ControlEntry(Record):
    name: str
    size: Source = None
    bounds: Source = None
    values: Source = None


class ParameterEntry(Record):
    name: str
    range: Source
    default: Source = None


class StopEntry(Record):
    when: str
    cost: Source = 0


class StartEntry(Record):
    mean: Source = None
    std: Source = None
    low: Source = None
    high: Source = None


class ShockEntry(Record):
    std: Source


class AgentsEntry(Record):
    count: Source
    constants: dict[str, Source] = Field(default_factory=dict)
    play: Literal["cooperative", "nash"] = "cooperative"


class ProblemFile(Record):
    """An optimal-control problem."""

    name: PolicyName = "problem"
    description: Annotated[str, BeforeValidator(_text)] = ""
    states: list[Annotated[StateEntry, BeforeValidator(_named, str | StateEntry)]] = Field(min_length=1)
    controls: list[Annotated[ControlEntry, BeforeValidator(_named, str | ControlEntry)]] = Field(min_length=1)
    constants: dict[str, Source] = Field(default_factory=dict)
    parameters: list[ParameterEntry] = Field(default_factory=list)
    let: dict[str, Source] = Field(default_factory=dict)
    dynamics: dict[str, Source]
    noise: dict[str, Source] = Field(default_factory=dict)
    running_cost: Source = 0
    terminal_cost: Source = 0
    pair_cost: Source = None
    horizon: Source
    discount: Source = 0
    stop: list[StopEntry] = Field(default_factory=list, max_length=limits.STOPS)
    constraints: list[str] = Field(default_factory=list, max_length=limits.CONSTRAINTS)
    start: StartEntry | None = None
    shock: ShockEntry | None = None
    hold: Source = None
    agents: AgentsEntry | None = None
