"""A problem's dynamics, costs and conditions as CasADi graphs, for one agent and for one pair."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi as ca

from ustar.models.errors import Faults, InputError, pointer, show, unknown
from ustar.models.language.algebra import Shape, Value
from ustar.models.language.regions import Region
from ustar.models.language.scope import EVERYTHING, Scope
from ustar.models.language.syntax import canonical
from ustar.models.problem.layout import Block, Layout
from ustar.models.problem.schema import ProblemFile

_OWN = EVERYTHING - {"other"}


class Symbols(NamedTuple):
    t: ca.SX
    x: ca.SX
    u: ca.SX
    parameters: ca.SX
    constants: ca.SX  # this agent's own
    other_x: ca.SX
    other_constants: ca.SX

    @classmethod
    def of(cls, layout: Layout) -> "Symbols":
        states, constants = layout.states.size, layout.constant_rows.shape[1]
        sizes = (1, states, layout.controls.size, layout.parameters.size, constants, states, constants)
        return cls(*(ca.SX.sym(name, size) for name, size in zip(cls._fields, sizes, strict=True)))

    @property
    def own(self) -> list[ca.SX]:
        """The arguments of a function of one agent: (t, x, u, parameters, constants)."""
        return list(self[:5])

    def swapped(self, graph: ca.SX) -> ca.SX:
        """The graph with the two agents' roles exchanged."""
        ours, theirs = ca.vertcat(self.x, self.constants), ca.vertcat(self.other_x, self.other_constants)
        return ca.substitute(graph, ca.vertcat(ours, theirs), ca.vertcat(theirs, ours))


class Stop(NamedTuple):
    when: ca.SX
    cost: ca.SX
    pairwise: bool
    region: Region | None

    @property
    def depth(self) -> ca.SX:
        """At least 0 where it holds."""
        return self.region.depth if self.region else self.when - 0.5


@dataclass(frozen=True)
class Equations:
    symbols: Symbols
    dynamics: ca.SX
    noise: ca.SX
    running_cost: ca.SX
    terminal_cost: ca.SX
    pair_cost: ca.SX
    margins: ca.SX  # each is at least 0 where its constraint holds
    pair_margins: ca.SX
    stops: tuple[Stop, ...]

    def first_stop(self, pairwise: bool) -> ca.SX:
        """The index of the first stop of one agent, or of a pair, that holds; else the number of stops."""
        count = len(self.stops)
        return ca.mmin(
            column([count, *(ca.if_else(s.when, k, count) for k, s in enumerate(self.stops) if s.pairwise == pairwise)])
        )


def read_equations(file: ProblemFile, layout: Layout, scope: Scope, symbols: Symbols) -> Equations:
    _bind_variables(layout, scope, symbols, with_others=file.agents is not None)
    scope.define(file.let, EVERYTHING)
    faults = Faults()

    def scalar(source: Any, place: str, allowed: frozenset[str]) -> Value:
        with faults.gather():
            return scope.sized(source, place, allowed, 1)
        return Value.of(0.0)

    dynamics = _by_state(file.dynamics, "dynamics", layout.states, scope, faults)
    noise = _by_state(file.noise, "noise", layout.states, scope, faults)
    running = scalar(file.running_cost, "/running_cost", _OWN)
    terminal = scalar(file.terminal_cost, "/terminal_cost", _OWN - {"control"})
    with faults.gather():
        if file.pair_cost is not None and file.agents is None:
            raise InputError.at("/pair_cost", "pair_cost needs the key 'agents'")
    pair = scalar(file.pair_cost if file.agents and file.pair_cost else 0, "/pair_cost", EVERYTHING)
    margins: list[Value] = []
    for k, text in enumerate(file.constraints):
        with faults.gather():
            margins += scope.margins(text, pointer("constraints", k), EVERYTHING - {"control"})
    stops = []
    for k, stop in enumerate(file.stop):
        when = scalar(stop.when, pointer("stop", k, "when"), EVERYTHING)
        cost = scalar(stop.cost, pointer("stop", k, "cost"), _OWN)
        stops.append(Stop(when.graph, cost.graph, "other" in when.uses, when.region))
    faults.raise_any()
    return Equations(
        symbols,
        dynamics,
        noise,
        running.graph,
        terminal.graph,
        pair.graph,
        column([ca.vec(margin.graph) for margin in margins if "other" not in margin.uses]),
        column([ca.vec(margin.graph) for margin in margins if "other" in margin.uses]),
        tuple(stops),
    )


def column(parts: list[ca.SX]) -> ca.SX:
    return ca.vcat([ca.SX(0, 1), *parts])


def _bind_variables(layout: Layout, scope: Scope, symbols: Symbols, with_others: bool) -> None:
    def bind(kind: str, shapes: Mapping[str, Shape], own: ca.SX, other: ca.SX | None = None) -> None:
        first = 0
        for name, shape in shapes.items():
            part = slice(first, first := first + math.prod(shape))
            theirs = Value(other[part], shape, frozenset({"other"})) if with_others and other is not None else None
            scope.bind(name, Value(own[part], shape, frozenset({kind})), theirs)

    def shapes_of(block: Block) -> dict[str, Shape]:
        return {variable.name: variable.shape for variable in block.variables}

    bind("time", {"t": ()}, symbols.t)
    bind("state", shapes_of(layout.states), symbols.x, symbols.other_x)
    bind("control", shapes_of(layout.controls), symbols.u)
    bind("parameter", shapes_of(layout.parameters), symbols.parameters)
    constants = {name: numbers.shape[1:] for name, numbers in layout.agent_constants.items()}
    bind("agent", constants, symbols.constants, symbols.other_constants)


def _by_state(sources: Mapping[str, Any], key: str, states: Block, scope: Scope, faults: Faults) -> ca.SX:
    sizes = {canonical(state.name): state.size for state in states.variables}
    graphs = {name: ca.SX.zeros(size) for name, size in sizes.items()}
    for written, source in sources.items():
        name, place = canonical(written), pointer(key, written)
        with faults.gather():
            if name not in sizes:
                hint = "; inside { }, put an expression that has commas in quotes" if ")" in name else ""
                raise InputError.at(place, unknown("state", name, sizes) + hint)
            graphs[name] += scope.sized(source, place, _OWN, sizes[name]).graph
    missing = [name for name in sizes if name not in map(canonical, sources)]
    with faults.gather():
        if key == "dynamics" and missing:
            raise InputError.at("/dynamics", f"the state {show(missing[0])} has no derivative; each needs one")
    return column(list(graphs.values()))
