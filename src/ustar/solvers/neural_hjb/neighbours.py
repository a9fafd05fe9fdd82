"""Which agents are near one another."""

import casadi as ca
import numpy as np
import torch
from torch import Tensor

from ustar.models.arrays import Floats
from ustar.models.problem import Problem


def nearness(problem: Problem) -> Floats:
    """The weight of each state in a distance between agents: 0 where no term of a pair uses it."""
    equations = problem.equations
    terms = ca.vertcat(equations.pair_cost, equations.pair_margins, *(stop.when for stop in equations.stops))
    return np.asarray(ca.which_depends(terms, equations.symbols.other_x, 1, False) / problem.state_scale)


@torch.no_grad()
def nearest(points: Tensor, count: int) -> Tensor:
    """For points (groups, agents, d): each one's nearest others in its group, (groups, agents, count)."""
    points = (points - points.mean(1, keepdim=True)).float()
    squares = torch.baddbmm(points.square().sum(2)[:, None], points, points.mT, alpha=-2).nan_to_num_(1e37, 1e37)
    squares.diagonal(dim1=1, dim2=2).fill_(3e38)
    return squares.topk(count, largest=False, sorted=False).indices


def as_rows(others: Tensor) -> Tensor:
    """Agents' numbers (groups, agents, count), as rows of a table with all the groups' agents."""
    groups, agents, _ = others.shape
    return (others + torch.arange(0, groups * agents, agents, device=others.device)[:, None, None]).flatten()
