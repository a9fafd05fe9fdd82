"""The value function Φ in torch: a quadratic in double precision plus a network in single.

`models.policy.quadratic` and `models.policy.network` define both parts, and serve what `tensors` exports.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ustar.models.arrays import Floats
from ustar.models.policy.network import END_OFFSET
from ustar.models.problem import Problem
from ustar.solvers.neural_hjb.base import Base
from ustar.solvers.neural_hjb.options import Recipe

_PAPER_RANK = 10
_GAIN = 20.0


class Table(NamedTuple):
    """The quadratic part at some times: centres (times, blocks, size) and matrices (times, blocks, d, d)."""

    centres: Tensor
    matrices: Tensor


def interpolate(times: Tensor, table: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """A table over even `times`, and its rate of change, at each t."""
    step = times[1] - times[0]
    k = (t / step).long().clamp(0, len(times) - 2)
    rate = (table[k + 1] - table[k]) / step
    return table[k] + rate * (t - times[k]).view(-1, *[1] * (table.dim() - 1)), rate


class Value(nn.Module):
    """The network, on inputs (s - shift) · reach and with its output times `gain`. Subclasses add the quadratic."""

    log_cosh: bool
    times: Tensor
    shift: Tensor
    reach: Tensor
    defaults: Tensor

    def __init__(
        self, problem: Problem, recipe: Recipe, times: Floats, shift: Floats, reach: Floats, gain: float
    ) -> None:
        super().__init__()
        self.problem, self.gain, self.size = problem, gain, len(problem.x_names)
        self.layers = nn.ModuleList(nn.Linear(n, recipe.width) for n in [len(shift), *[recipe.width] * recipe.layers])
        self.output = nn.Parameter(torch.zeros(recipe.width))
        self.keep(times=times, shift=shift, reach=reach, defaults=problem.default_parameters)
        self.register_buffer("one", torch.ones(()))

    def keep(self, **arrays: Floats) -> None:
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))

    def quadratic(self, t: Tensor) -> tuple[Table, Table]:
        """The table at each t, and its rate of change."""
        raise NotImplementedError

    def _weights(self) -> tuple[list[Tensor], list[Tensor]]:
        every: list[Tensor] = list(self.layers.parameters())
        return every[::2], every[1::2]

    def _other_inputs(self, t: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """The scaled inputs besides x, (times, runs or 1, inputs), and how fast the last two change."""
        left = self.problem.horizon * (1 + END_OFFSET) - t
        clocks = torch.stack([t, left.log()], dim=1)[:, None]
        runs = len(parameters) if parameters.numel() else 1
        inputs = torch.cat([parameters[:runs].expand(len(t), -1, -1), clocks.expand(-1, runs, -1)], dim=2)
        speeds = torch.stack([torch.ones_like(t), -1 / left], dim=1)[:, None] * self.reach[-2:]
        return ((inputs - self.shift[self.size :]) * self.reach[self.size :]).float(), speeds

    def _network(
        self, z: Tensor, hidden: list[tuple[Tensor, Tensor, Tensor]], with_value: bool
    ) -> tuple[Tensor, Tensor]:
        """From the first layer's sums: the last features (if `with_value`), and the gradient in those sums."""
        a, slope = self._activate(z)
        slopes = [slope]
        for layer, (_, turned, bias) in enumerate(hidden, 1):
            more, slope = self._activate(torch.addmm(bias, a, turned))
            slopes.append(slope)
            if with_value or layer < len(hidden):
                a = a + more
        back: Tensor = self.output
        for (weight, _, _), slope in zip(hidden[::-1], slopes[::-1], strict=False):
            back = torch.addmm(back, slope * back, weight)
        return a, slopes[0] * back

    def _activate(self, z: Tensor) -> tuple[Tensor, Tensor]:
        if self.log_cosh:
            return z.abs() + (-2 * z.abs()).exp().log1p(), z.tanh()
        root = torch.addcmul(self.get_buffer("one"), z, z).sqrt()
        return root, z / root

    def _hidden(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        weights, biases = self._weights()
        return [(weight, weight.T, bias) for weight, bias in zip(weights[1:], biases[1:], strict=True)]

    def costates(self, t: Tensor, parameters: Tensor) -> Callable[[int, Tensor], Tensor]:
        """∇Φ as a function of k and of x (runs, size), at time t[k]. All that needs no x is done once, here."""
        size, ((first, *_), (bias, *_)), hidden = self.size, self._weights(), self._hidden()
        centres, matrices = self.quadratic(t)[0]
        blocks, n = centres.shape[1:]
        hessians = torch.einsum("kaij,ab->kaibj", matrices[..., :n, :n], torch.eye(blocks).to(matrices)).reshape(
            -1, size, size
        )
        rest = nn.functional.pad(parameters - self.defaults, (0, 1), value=1.0)
        tilts = torch.einsum("kaij,bj->kbai", matrices[..., :n, n:], rest).flatten(2)
        tilts = tilts + (self.shift[:size] - centres.view(-1, 1, size)) @ hessians
        offsets = self._other_inputs(t, parameters)[0] @ first[:, size:].T + bias
        inward = first[:, :size] * self.reach[:size].float()
        turned, outward, shift = inward.T, inward * self.gain, self.shift[:size]
        rows = list(zip(hessians.unbind(), tilts.unbind(), offsets.unbind(), strict=True))

        def costate(k: int, x: Tensor) -> Tensor:
            hessian, tilt, offset = rows[k]
            x = x - shift
            back = self._network(torch.addmm(offset, x.float(), turned), hidden, with_value=False)[1]
            return torch.addmm(tilt, x, hessian) + back @ outward

        return costate

    def forward(self, t: Tensor, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Φ, ∇Φ and ∂Φ/∂t at x (times, runs, size)."""
        size, (count, runs) = self.size, x.shape[:2]
        table, rate = self.quadratic(t)
        blocks, n = table.centres.shape[1:]
        rest = nn.functional.pad(parameters - self.defaults, (0, 1), value=1.0).expand(count, blocks, -1, -1)
        offsets = torch.cat([x.view(count, runs, blocks, n).transpose(1, 2) - table.centres[:, :, None], rest], dim=3)
        slopes = offsets @ table.matrices
        value = (offsets * slopes).sum((1, 3)) / 2
        ageing = (offsets * (offsets @ rate.matrices)).sum((1, 3)) / 2 - (
            slopes[..., :n] * rate.centres[:, :, None]
        ).sum((1, 3))
        gradient = slopes[..., :n].transpose(1, 2).reshape(count, runs, size)

        others, speeds = self._other_inputs(t, parameters)
        inputs = torch.cat([((x - self.shift[:size]) * self.reach[:size]).float(), others.expand(-1, runs, -1)], dim=2)
        a, back = self._network(self.layers[0](inputs.flatten(0, 1)), self._hidden(), with_value=True)
        back = (back @ self._weights()[0][0]).view(count, runs, -1).double() * self.gain
        return (
            value + (a @ self.output).view(count, runs).double() * self.gain,
            gradient + back[..., :size] * self.reach[:size],
            ageing + (back[..., -2:] * speeds).sum(2),
        )

    @torch.no_grad()
    def tensors(self) -> dict[str, Floats]:
        """As a stored "neural" policy has them, less those of the damping."""
        weights, biases = ([part.double() for part in parts] for parts in self._weights())
        first = weights[0] * self.reach
        centres, matrices = self.quadratic(self.times)[0]
        found = {
            "times": self.times,
            "centres": centres.flatten(1),
            "bends": torch.zeros_like(centres).flatten(1),
            "matrices": matrices,
            "defaults": self.defaults,
            "first": first.T,
            "hidden": torch.cat([first.new_zeros(0, len(first), len(first)), *(w.T[None] for w in weights[1:])]),
            "biases": torch.stack([biases[0] - first @ self.shift, *biases[1:]]),
            "output": self.output.double() * self.gain,
            "log_cosh": torch.tensor([float(self.log_cosh)]),
        }
        return {name: tensor.cpu().numpy() for name, tensor in found.items()}


class Correction(Value):
    """A network that starts at zero, over a fixed base."""

    log_cosh = False
    centres: Tensor
    matrices: Tensor

    def __init__(self, problem: Problem, recipe: Recipe, base: Base) -> None:
        horizon, block = problem.horizon, problem.layout.parameters
        path = base.centres.reshape(len(base.times), -1)
        ranging = np.hypot(np.tile(problem.state_scale, problem.layout.agents), path.std(axis=0))
        shift = np.concatenate([path.mean(axis=0), (block.low + block.high) / 2, [horizon / 2, math.log(horizon) - 1]])
        reach = 1 / np.concatenate([ranging, (block.high - block.low) / 3.4, [horizon / 2, 1]])
        # A network of order one should neither outweigh the spread nor ask for controls that cost much more.
        gain = min(_GAIN * math.sqrt(base.spread / max(base.grip, 1e-300)), 3 * base.spread)
        super().__init__(problem, recipe, base.times, shift, reach, gain / math.sqrt(recipe.width))
        self.keep(centres=base.centres, matrices=base.matrices)
        with torch.no_grad():
            for layer, (weight, bias) in enumerate(zip(*self._weights(), strict=True)):
                weight.normal_(0, (1 if layer else 2) / math.sqrt(weight.shape[1]))
                # Features are positive and grow with depth; the bias cancels their mean.
                bias.copy_(-(0.6 + 1.2 * layer) * weight.sum(1) if layer else torch.randn_like(bias))

    def quadratic(self, t: Tensor) -> tuple[Table, Table]:
        centres, matrices = interpolate(self.times, self.centres, t), interpolate(self.times, self.matrices, t)
        return Table(centres[0], matrices[0]), Table(centres[1], matrices[1])


class PaperValue(Value):
    """Φ = wᵀN(s) + ½ sᵀAᵀAs + bᵀs + c with s = (x, parameters, t), unscaled."""

    log_cosh = True

    def __init__(self, problem: Problem, recipe: Recipe) -> None:
        inputs = len(problem.x_names) + problem.layout.parameters.size + 1
        times = np.linspace(0, problem.horizon, 201)
        super().__init__(problem, recipe, times, np.zeros(inputs + 1), np.append(np.ones(inputs), 0.0), 1.0)
        nn.init.ones_(self.output)
        self.bowl = nn.Parameter(nn.init.xavier_uniform_(torch.empty(min(_PAPER_RANK, inputs), inputs)))
        self.tilt = nn.Parameter(torch.zeros(inputs + 1))

    def quadratic(self, t: Tensor) -> tuple[Table, Table]:
        size, inputs = self.size, self.bowl.shape[1]
        # Φ's quadratic is ½ vᵀ whole v with v = (s, 1), and v = (lift + t · later) δ.
        tilt = torch.outer(self.tilt, torch.eye(inputs + 1).to(self.tilt)[-1])
        whole = (nn.functional.pad(self.bowl.T @ self.bowl, (0, 1, 0, 1)) + tilt + tilt.T).double()
        lift, later = torch.eye(inputs + 1, inputs).to(whole), whole.new_zeros(inputs + 1, inputs)
        lift[size:-2, -1], lift[-2, -1], lift[-1, -1], later[-2, -1] = self.defaults, 0, 1, 1
        lifts = lift + t[:, None, None] * later
        rate = later.T @ whole @ lifts
        centres = whole.new_zeros(len(t), 1, size)
        return Table(centres, (lifts.mT @ whole @ lifts)[:, None]), Table(centres, (rate + rate.mT)[:, None])
