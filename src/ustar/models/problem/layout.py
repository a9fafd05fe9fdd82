"""The variables that a problem file declares: their order, sizes, ranges and bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ustar.models import limits
from ustar.models.arrays import Floats
from ustar.models.errors import Faults, InputError, pointer
from ustar.models.language.algebra import Shape, describe
from ustar.models.language.scope import NOTHING, Scope
from ustar.models.problem.schema import ControlEntry, ParameterEntry, ProblemFile, StateEntry


@dataclass(frozen=True)
class Variable:
    """A state, control or parameter. `low` and `high` have one entry for each component."""

    name: str
    shape: Shape
    low: Floats
    high: Floats
    periodic: bool = False
    reflect: bool = False
    values: Floats | None = None
    default: float = 0.0

    @property
    def size(self) -> int:
        return len(self.low)


@dataclass(frozen=True)
class Block:
    """The variables of one kind, in order, for one agent."""

    variables: tuple[Variable, ...]

    @property
    def size(self) -> int:
        return sum(variable.size for variable in self.variables)

    @property
    def low(self) -> Floats:
        return np.array([bound for variable in self.variables for bound in variable.low], float)

    @property
    def high(self) -> Floats:
        return np.array([bound for variable in self.variables for bound in variable.high], float)

    def each(self, attribute: str) -> Floats:
        """A variable's attribute, once for each of its components."""
        return np.array([getattr(v, attribute) for v in self.variables for _ in range(v.size)], float)

    @property
    def names(self) -> list[str]:
        return [f"{v.name}[{k}]" if v.shape else v.name for v in self.variables for k in range(v.size)]


@dataclass(frozen=True)
class Layout:
    states: Block
    controls: Block
    parameters: Block
    agents: int
    agent_constants: dict[str, Floats]  # each with one row for each agent

    @property
    def constant_rows(self) -> Floats:
        """All the agents' own constants, shaped (agents, constants)."""
        return np.column_stack([np.empty((self.agents, 0)), *self.agent_constants.values()])

    @property
    def idle_control(self) -> Floats:
        """One agent's allowed control that is nearest to zero."""
        nearest = [
            np.clip(0.0, v.low, v.high) if v.values is None else np.full(v.size, min(v.values, key=abs))
            for v in self.controls.variables
        ]
        return np.concatenate(nearest)


def declare_names(file: ProblemFile, scope: Scope) -> None:
    """Claim every name in the file, and work out the constants."""
    faults = Faults()
    places = [
        (entry.name, pointer(key, k))
        for key in ("states", "controls", "parameters")
        for k, entry in enumerate(getattr(file, key))
    ]
    places += [(name, pointer(key, name)) for key in ("constants", "let") for name in getattr(file, key)]
    if file.agents:
        places += [(name, pointer("agents", "constants", name)) for name in file.agents.constants]
    for name, place in places:
        with faults.gather():
            scope.declare(name, place)
    faults.raise_any()
    scope.define(file.constants, NOTHING)


def read_layout(file: ProblemFile, scope: Scope) -> Layout:
    faults = Faults()
    agents = _count(scope, file.agents.count, "/agents/count", limits.AGENTS) if file.agents else 1
    blocks = []
    for key, read in (("states", _state), ("controls", _control), ("parameters", _parameter)):
        entries: Sequence[Any] = getattr(file, key)
        variables: list[Variable] = []
        for k, entry in enumerate(entries[: limits.AGENT_DIMENSION + 1]):
            with faults.gather():
                variables.append(read(scope, entry, pointer(key, k)))
        blocks.append(Block(tuple(variables)))
        with faults.gather():
            _check_dimension(key, blocks[-1].size, 1 if key == "parameters" else agents)
    constants = {}
    for name, source in (file.agents.constants if file.agents else {}).items():
        with faults.gather():
            place = pointer("agents", "constants", name)
            constants[name] = numbers = scope.numbers(source, place)
            if numbers.shape[:1] != (agents,):
                raise InputError.at(
                    place, f"found {describe(numbers.shape)}; expected one value for each of {agents} agents"
                )
    faults.raise_any()
    return Layout(blocks[0], blocks[1], blocks[2], agents, constants)


def _check_dimension(key: str, size: int, agents: int) -> None:
    if size > limits.AGENT_DIMENSION:
        raise InputError.at(pointer(key), f"found more than the limit of {limits.AGENT_DIMENSION} components")
    if size * agents > limits.TOTAL_DIMENSION:
        raise InputError.at(
            pointer(key), f"found {size * agents:,} components over all agents; the limit is {limits.TOTAL_DIMENSION:,}"
        )


def _count(scope: Scope, source: Any, place: str, most: int) -> int:
    number = scope.number(source, place)
    if not number.is_integer() or not 1 <= number <= most:
        raise InputError.at(place, f"found {number:g}; expected a whole number from 1 to the limit of {most}")
    return int(number)


def _shape(scope: Scope, source: Any, place: str) -> Shape:
    return () if source is None else (_count(scope, source, place + "/size", limits.AGENT_DIMENSION),)


def _interval(scope: Scope, source: Any, place: str, shape: Shape, infinite: bool) -> tuple[Floats, Floats]:
    size = shape[0] if shape else 1
    if source is None:
        return np.full(size, -np.inf), np.full(size, np.inf)
    if isinstance(source, list) and len(source) == 2:
        sides = [scope.numbers(side, place + pointer(k), infinite) for k, side in enumerate(source)]
    elif (ends := scope.numbers(source, place, infinite)).shape == (2,):
        sides = list(ends)
    else:
        raise InputError.at(place, f"found {describe(ends.shape)}; expected [low, high]")
    for k, side in enumerate(sides):
        if side.shape not in ((), (size,)):
            raise InputError.at(
                place + pointer(k), f"found {describe(side.shape)}; expected one value, or one for each component"
            )
    low, high = (np.full(size, side) for side in sides)
    for a, b in zip(low, high, strict=True):
        if a >= b:
            fault = "reversed" if a > b else "equal"
            raise InputError.at(place, f"the ends are {fault}: found [{a:g}, {b:g}]; expected low below high")
    return low, high


def _state(scope: Scope, entry: StateEntry, place: str) -> Variable:
    shape = _shape(scope, entry.size, place)
    if entry.periodic and entry.reflect:
        raise InputError.at(place, "found both periodic and reflect; expected at most one")
    if (entry.periodic or entry.reflect) and entry.range is None:
        raise InputError.at(place + "/range", "a periodic or reflecting state needs a range")
    low, high = _interval(scope, entry.range, place + "/range", shape, infinite=not entry.periodic)
    return Variable(entry.name, shape, low, high, entry.periodic, entry.reflect)


def _control(scope: Scope, entry: ControlEntry, place: str) -> Variable:
    shape = _shape(scope, entry.size, place)
    low, high = _interval(scope, entry.bounds, place + "/bounds", shape, infinite=True)
    if entry.values is None:
        return Variable(entry.name, shape, low, high)
    if entry.bounds is not None:
        raise InputError.at(place, "found both bounds and values; expected at most one")
    values = scope.numbers(entry.values, place + "/values")
    if values.ndim != 1:
        raise InputError.at(place + "/values", f"found {describe(values.shape)}; expected a list of numbers")
    low, high = np.full_like(low, values.min()), np.full_like(high, values.max())
    return Variable(entry.name, shape, low, high, values=np.unique(values))


def _parameter(scope: Scope, entry: ParameterEntry, place: str) -> Variable:
    low, high = _interval(scope, entry.range, place + "/range", (), infinite=False)
    default = float(low[0] / 2 + high[0] / 2)
    if entry.default is not None:
        default = scope.number(entry.default, place + "/default")
    if not low[0] <= default <= high[0]:
        raise InputError.at(place + "/default", f"found {default:g}; expected {low[0]:g} to {high[0]:g}")
    return Variable(entry.name, (), low, high, default=default)
