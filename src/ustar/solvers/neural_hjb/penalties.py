"""The paper's three penalties, which make Φ a solution of the HJB equation and not only a source of controls."""

from typing import NamedTuple

import torch
from torch import Tensor

from ustar.solvers.neural_hjb.options import Recipe
from ustar.solvers.neural_hjb.value import Value


class Trace(NamedTuple):
    """Quadrature nodes along some runs, shaped (nodes, runs, ...), and the runs' ends."""

    t: Tensor
    weights: Tensor
    x: Tensor
    drift: Tensor
    cost_rate: Tensor
    end: Tensor
    terminal_cost: Tensor
    terminal_gradient: Tensor
    parameters: Tensor


def penalties(value: Value, trace: Trace, recipe: Recipe, scale: Tensor) -> tuple[Tensor, Tensor]:
    """For each run, β₁∫|∂ₜΦ + L + ∇Φ·f - ρΦ| dt + β₂|Φ(T) - G| + β₃|(∇Φ(T) - ∇G) · scale|₁; and Φ at the nodes."""
    problem = value.problem
    t = torch.cat([trace.t, trace.t.new_full([1], problem.horizon)])
    phi, gradient, ageing = value(t, torch.cat([trace.x, trace.end[None]]), trace.parameters)
    residual = ageing[:-1] + trace.cost_rate + (gradient[:-1] * trace.drift).sum(2) - problem.discount * phi[:-1]
    total = recipe.residual_weight * (trace.weights * residual.abs()).sum(0)
    total = total + recipe.terminal_value_weight * (phi[-1] - trace.terminal_cost).abs()
    return total + recipe.terminal_gradient_weight * ((gradient[-1] - trace.terminal_gradient) * scale).abs().sum(
        1
    ), phi[:-1]
