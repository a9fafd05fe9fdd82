"""`models.policy.network` in torch, as one operation that gives both N and ∇N.

Its reverse pass is written out: autograd's makes twice as many trips through memory, and those set the pace.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ustar.models.arrays import Floats

Bound = Callable[[Tensor], tuple[Tensor, Tensor]]  # inputs (rows, inputs) to the value (rows,) and the gradient


class _Evaluate(torch.autograd.Function):
    """With zₗ = Wₗaₗ₋₁ + bₗ and gₗ = ∂N/∂aₗ, it keeps σ'(zₗ), dₗ = σ'(zₗ)gₗ and cₗ = σ''(zₗ)gₗ."""

    @staticmethod
    def forward(
        ctx: Any, a: Tensor, log_cosh: bool, one: Tensor, output: Tensor, *layers: Tensor
    ) -> tuple[Tensor, Tensor]:
        weights, is_recorded = layers[::2], any(ctx.needs_input_grad)
        features, slopes, bends = [a], [], []
        for layer, (weight, bias) in enumerate(zip(weights, layers[1::2], strict=True)):
            z = nn.functional.linear(a, weight, bias)
            if log_cosh:
                a, slope = z.abs() + (-2 * z.abs()).exp().log1p() + (a if layer else 0), z.tanh()
                bends.append(1 - slope * slope)
            else:
                square = torch.addcmul(one, z, z)
                root = square.rsqrt()
                a, slope = torch.addcmul(a, square, root) if layer else square * root, z.mul_(root)
                bends.append(root.div_(square) if is_recorded else root)
            features.append(a)
            slopes.append(slope)
        g, ds = output, list[Tensor]()
        for layer in reversed(range(len(weights))):
            ds.insert(0, slopes[layer] * g)
            if is_recorded:
                bends[layer].mul_(g)
            g = torch.addmm(g, ds[0], weights[layer]) if layer else ds[0] @ weights[0]
        ctx.set_materialize_grads(False)
        ctx.kept = output, weights, features, slopes, ds, bends
        return a @ output, g

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        """The seed of ∇N goes forward as a tangent of the inputs; then one sweep back serves both results."""
        (by_value, by_gradient), (output, weights, features, slopes, ds, cs) = seeds, ctx.kept
        tangents, moves = [torch.zeros_like(features[0]) if by_gradient is None else by_gradient], []
        for layer, weight in enumerate(weights):
            moves.append(nn.functional.linear(tangents[-1], weight))
            tangents.append(torch.addcmul(tangents[-1], slopes[layer], moves[-1]) if layer else slopes[0] * moves[0])
        by_output, back, found = tangents[-1].sum(0), None, list[Tensor]()
        if by_value is not None:
            by_output, back = by_output + by_value @ features[-1], torch.outer(by_value, output)
        for layer in reversed(range(len(weights))):
            z = moves[layer].mul_(cs[layer])
            if back is not None:
                z.addcmul_(slopes[layer], back)
            found[:0] = (z.T @ features[layer]).addmm_(ds[layer].T, tangents[layer]), z.sum(0)
            back = back.addmm_(z, weights[layer]) if layer and back is not None else z @ weights[layer]
        return back, None, None, by_output, *found


class Network(nn.Module):
    """It starts at zero."""

    one: Tensor

    def __init__(self, inputs: int, width: int, layers: int, log_cosh: bool = False) -> None:
        super().__init__()
        self.log_cosh = log_cosh
        self.layers = nn.ModuleList(nn.Linear(n, width) for n in [inputs, *[width] * layers])
        self.output = nn.Parameter(torch.zeros(width))
        self.register_buffer("one", torch.ones(()))
        with torch.no_grad():
            for layer, (weight, bias) in enumerate([] if log_cosh else self._weights()):
                weight.normal_(0, (1 if layer else 2) / math.sqrt(weight.shape[1]))
                # Features are positive and grow with depth; the bias cancels their mean.
                bias.copy_(-(0.6 + 1.2 * layer) * weight.sum(1) if layer else torch.randn_like(bias))

    def _weights(self) -> list[tuple[Tensor, Tensor]]:
        every: list[Tensor] = list(self.layers.parameters())
        return list(zip(every[::2], every[1::2], strict=True))

    def bind(self) -> Bound:
        """For many calls with the weights as they are."""
        log_cosh, fixed = self.log_cosh, [self.one, self.output, *self.layers.parameters()]
        detached = [part.detach() for part in fixed]

        def evaluate(s: Tensor) -> tuple[Tensor, Tensor]:
            found: tuple[Tensor, Tensor] = _Evaluate.apply(
                s, log_cosh, *(fixed if torch.is_grad_enabled() else detached)
            )  # type: ignore[no-untyped-call]
            return found

        return evaluate

    @torch.no_grad()
    def tensors(self, name: str, gain: float) -> dict[str, Floats]:
        """As a policy stores them, with the output times `gain`."""
        (first, *hidden), biases = zip(*self._weights(), strict=True)
        found = {
            "first": first.T,
            "hidden": torch.cat([first.new_zeros(0, len(first), len(first)), *(weight.T[None] for weight in hidden)]),
            "biases": torch.stack(biases),
            "output": self.output.double() * gain,
            "log_cosh": self.one[None] * self.log_cosh,
        }
        return {f"{name}_{key}": tensor.double().cpu().numpy() for key, tensor in found.items()}

    @classmethod
    @torch.no_grad()
    def read(cls, tensors: Mapping[str, Floats], name: str, gain: float) -> "Network":
        first, hidden, biases, output = (
            torch.tensor(tensors[f"{name}_{key}"]) for key in ("first", "hidden", "biases", "output")
        )
        network = cls(len(first), len(output), len(hidden))
        for (weight, bias), stored, offset in zip(network._weights(), [first, *hidden], biases, strict=True):
            weight.copy_(stored.T)
            bias.copy_(offset)
        network.output.copy_(output / gain)
        return network
