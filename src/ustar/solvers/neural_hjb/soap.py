"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenbasis of each weight matrix's gradient statistics."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_REFRESH = 10  # steps between eigenbases
_LONGEST_SIDE = 512  # a longer side keeps its own basis


class Soap(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float, betas: tuple[float, float] = (0.95, 0.99)) -> None:
        super().__init__(parameters, {"lr": lr, "betas": betas})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None:
                    direction = self._direction(
                        self.state[weights], weights.grad.view(-1, weights.shape[-1]), *group["betas"]
                    )
                    weights.sub_(direction.view_as(weights), alpha=group["lr"])

    @staticmethod
    def _direction(state: dict[str, Any], gradient: Tensor, fast: float, slow: float) -> Tensor:
        if not state:
            sides = [side for side, size in enumerate(gradient.shape) if 1 < size <= _LONGEST_SIDE]
            state.update(count=0, mean=torch.zeros_like(gradient), power=torch.zeros_like(gradient), bases={})
            state["grams"] = {side: gradient.new_zeros(2 * [gradient.shape[side]]) for side in sides}
        count = state["count"] = state["count"] + 1
        bases = state["bases"]
        for side, gram in state["grams"].items():
            rows = gradient.T if side else gradient
            gram.addmm_(rows, rows.T, beta=slow, alpha=1 - slow)
            if count % _REFRESH == 1 or count < _REFRESH:
                basis = torch.linalg.eigh(gram.double())[1].to(gram.dtype)
                if side in bases:
                    # The running power follows the directions into the new basis.
                    overlap = (bases[side].T @ basis).square()
                    state["power"] = state["power"] @ overlap if side else overlap.T @ state["power"]
                bases[side] = basis

        def rotate(matrix: Tensor, back: bool = False) -> Tensor:
            if 0 in bases:
                matrix = (bases[0] if back else bases[0].T) @ matrix
            return matrix @ (bases[1].T if back else bases[1]) if 1 in bases else matrix

        mean = state["mean"].lerp_(gradient, 1 - fast)
        power = state["power"].lerp_(rotate(gradient).square_(), 1 - slow)
        size = power.sqrt().add_(1e-6 * power.max().sqrt() + 1e-30)
        unbias: float = (1 - slow**count) ** 0.5 / (1 - fast**count)
        return rotate(rotate(mean) / size, back=True) * unbias
