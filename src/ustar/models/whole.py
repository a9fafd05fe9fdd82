"""All the agents of a problem as one system, for methods that cannot loop over them."""

from itertools import permutations
from typing import NamedTuple

import casadi as ca

from ustar.models.problem.definition import Problem
from ustar.models.problem.equations import column
from ustar.models.scales import margin_scale


class Whole(NamedTuple):
    """Graphs in the whole of x and u. They read periodic states wrapped."""

    t: ca.SX
    x: ca.SX
    u: ca.SX
    parameters: ca.SX
    dynamics: ca.SX
    noise: ca.SX
    running_cost: ca.SX
    terminal_cost: ca.SX
    margins: ca.SX  # over `margin_scale`
    depths: ca.SX  # for each stop, at least 0 where it holds
    stop_costs: ca.SX

    def function(self, *graphs: ca.SX) -> ca.Function:
        """Of (t, x, u, parameters)."""
        return ca.Function("whole", list(self[:4]), list(graphs))


def as_one(problem: Problem) -> Whole:
    layout, equations, symbols = problem.layout, problem.equations, problem.equations.symbols
    x, u = ca.SX.sym("x", layout.states.size, layout.agents), ca.SX.sym("u", layout.controls.size, layout.agents)
    states, constants = [problem.wrapped(own) for own in ca.horzsplit(x)], layout.constant_rows

    def each(graph: ca.SX, pairwise: bool = False) -> list[ca.SX]:
        function, agents = ca.Function("each", list(symbols), [graph]), range(layout.agents)
        return [
            function(symbols.t, states[i], u[:, i], symbols.parameters, constants[i], states[j], constants[j])
            for i, j in (permutations(agents, 2) if pairwise else zip(agents, agents, strict=True))
        ]

    def total(graph: ca.SX, pairwise: bool = False) -> ca.SX:
        return sum(each(graph, pairwise), ca.SX(0))

    own, pairs = (m / margin_scale(problem, m) if m.numel() else m for m in (equations.margins, equations.pair_margins))
    depths = [each(stop.depth, stop.pairwise) for stop in equations.stops]
    return Whole(
        symbols.t,
        ca.vec(x),
        ca.vec(u),
        symbols.parameters,
        column(each(equations.dynamics)),
        column(each(equations.noise)),
        total(equations.running_cost) + total(equations.pair_cost, True) / 2,
        total(equations.terminal_cost),
        column(each(own) + each(pairs, True)),
        column([ca.mmax(column(found or [-1])) for found in depths]),
        column([total(stop.cost) for stop in equations.stops]),
    )
