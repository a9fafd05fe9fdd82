"""The costs and stops that lie between agents, as torch operations."""

from typing import NamedTuple

import casadi as ca
import numpy as np
import torch
from torch import Tensor

from ustar.models.problem import Problem
from ustar.solvers.neural_hjb.graphs import Graph, Pass
from ustar.solvers.neural_hjb.neighbours import as_rows, nearest, nearness

_ALL_PAIRS, _NEAR = 13, 4  # past this many agents, each is paired with this many near ones and one other


class Context(NamedTuple):
    """What stays the same through a batch."""

    parameters: Tensor
    constants: Tensor
    softness: Tensor


class Pairs:
    def __init__(self, problem: Problem, cost: ca.SX, stop: ca.SX, softness: ca.SX, constants: Tensor) -> None:
        """`cost` is for both orders of a pair, and `stop` is the index of the first stop that holds."""
        t, x, u, parameters, ours, other_x, theirs = problem.equations.symbols
        agents, fixed, device = problem.layout.agents, [t, parameters, ours, softness, theirs], constants.device
        self._cost, self._stop = Graph([x, other_x], fixed, [cost]), Pass([x, other_x, *fixed, u], [stop])
        self._has_cost, self.can_stop = agents > 1 and not cost.is_zero(), agents > 1 and not stop.is_constant()
        self._all_pairs = torch.tensor(np.array(np.triu_indices(min(agents, _ALL_PAIRS), 1)), device=device)
        self._constants, self._nearness = constants, torch.tensor(nearness(problem), device=device)

    def _rows(self, t: Tensor, x: Tensor, context: Context, others: Tensor) -> tuple[Tensor, ...]:
        """Arguments for each agent with each of its `others`, (groups, agents, count). A group is one time of a run."""
        (groups, agents, count), runs = others.shape, len(context.constants) // x.shape[-2]

        def ours(part: Tensor) -> Tensor:
            return part.view(-1, runs, agents, 1, part.shape[1]).expand(groups // runs, -1, -1, count, -1).flatten(0, 3)

        x, parameters = x.flatten(0, -2), context.parameters[None, :, None].expand(groups // runs, -1, count, -1)
        constants = self._constants[None, :, None].expand(groups, -1, count, -1).flatten(0, 2)
        times = t.view(groups // runs, -1, 1).expand(-1, runs, agents * count).reshape(-1, 1)
        theirs = self._constants.index_select(0, others.flatten())
        return (
            ours(x),
            x.index_select(0, as_rows(others)),
            times,
            parameters.flatten(0, 2),
            constants,
            context.softness,
            theirs,
        )

    def cost(self, t: Tensor, x: Tensor, context: Context, turn: Tensor) -> Tensor:
        """The sum over pairs, (times, runs), for x (times, runs, agents, states) and t (times, runs or 1).

        In a crowd it is an estimate with no bias, if `turn` is a random whole number: one far agent stands for all.
        """
        times, runs, agents, _ = x.shape
        if not self._has_cost:
            return x.new_zeros(times, runs)
        if agents <= _ALL_PAIRS:
            (ours, theirs), constants = self._all_pairs, self._constants

            def rows(part: Tensor) -> Tensor:
                return part.expand(times, runs, len(ours), -1).flatten(0, 2)

            fixed = t.view(times, -1, 1, 1), context.parameters[::agents, None], constants.index_select(0, ours)
            states = rows(x.index_select(2, ours)), rows(x.index_select(2, theirs))
            costs = self._cost(*states, *map(rows, fixed), context.softness, rows(constants.index_select(0, theirs)))[0]
            return costs.view(times, runs, -1).sum(2)
        near, count = (
            nearest(x.flatten(0, 1) * self._nearness, _NEAR),
            torch.arange(max(times * runs, agents), device=x.device),
        )
        strides = 1 + (turn + count[: times * runs, None, None]) % (agents - 1)
        far = (count[:agents, None] + strides) % agents
        costs = self._cost(*self._rows(t, x, context, torch.cat([near, far], 2)))[0].view(-1, agents, _NEAR + 1)
        total = costs[..., :-1].sum(2) + (agents - 1) * costs[..., -1] * (near != far).all(2)
        return total.sum(1).view(times, runs) / 2

    def first_stop(self, t: Tensor, x: Tensor, u: Tensor, context: Context) -> Tensor:
        """For each run, among near agents. `t` has a row for each run."""
        x, count = x.view(len(t), len(self._constants), -1), min(_NEAR, len(self._constants) - 1)
        rows = self._rows(t, x, context, nearest(x * self._nearness, count))
        return self._stop(*rows, u[:, None].expand(-1, count, -1).flatten(0, 1))[0].view(len(t), -1).amin(1)
