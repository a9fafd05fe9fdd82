"""`models.policy.network` in torch. Its gradient is written out, so that training needs no second derivative."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from ustar.models.arrays import Floats

# Inputs (rows, inputs), and whether the value is wanted, to the value (rows,) and the gradient.
Bound = Callable[[Tensor, bool], tuple[Tensor, Tensor]]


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
        layers = [(weight, weight.T, bias) for weight, bias in self._weights()]
        one, output, log_cosh = self.one, self.output, self.log_cosh

        def evaluate(a: Tensor, with_value: bool) -> tuple[Tensor, Tensor]:
            slopes = []
            for layer, (_, turned, bias) in enumerate(layers):
                z = torch.addmm(bias, a, turned)
                more = z.abs() + (-2 * z.abs()).exp().log1p() if log_cosh else torch.addcmul(one, z, z).sqrt()
                slopes.append(z.tanh() if log_cosh else z / more)
                if with_value or layer + 1 < len(layers):
                    a = a + more if layer else more
            back: Tensor = output
            for (weight, _, _), slope in zip(layers[:0:-1], slopes[::-1], strict=False):
                back = torch.addmm(back, slope * back, weight)
            return a @ output if with_value else one, (slopes[0] * back) @ layers[0][0]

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
