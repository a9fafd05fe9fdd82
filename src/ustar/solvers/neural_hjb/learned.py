"""`models.policy.learned` in torch: the networks work in single precision, on inputs scaled in double."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ustar.models.arrays import Floats
from ustar.models.policy.learned import END_OFFSET
from ustar.models.problem import Problem
from ustar.solvers.neural_hjb.neighbours import as_rows, nearest
from ustar.solvers.neural_hjb.network import Bound, Network

# x (rows, size), `others` for each row, and whether the value is wanted, to the value, its slopes in the embedded
# states' x, and its slopes in the two clocks as they are scaled.
Evaluate = Callable[[Tensor, Tensor, bool], tuple[Tensor, Tensor, Tensor]]


class Inputs(NamedTuple):
    """As in `models.policy.learned.Learned`, and as a policy stores them."""

    traits: Floats
    scaling: Floats
    pairing: Floats
    neighbours: Floats

    @classmethod
    def read(cls, tensors: Mapping[str, Floats]) -> "Inputs":
        return cls(*(tensors[name] for name in cls._fields))


def frequencies(problem: Problem) -> Floats:
    """For each component of x, 2π over its period; 0 where it has none."""
    states = problem.layout.states
    return np.tile(2 * np.pi * states.each("periodic") / (states.high - states.low), problem.layout.agents)


class Buffered(nn.Module):
    def keep(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))


class Learned(Buffered):
    """The networks' sum times `gain`."""

    shift: Tensor
    reach: Tensor
    traits: Tensor
    pairing: Tensor
    angles: Tensor
    frequencies: Tensor

    def __init__(
        self, problem: Problem, inputs: Inputs, gain: float, own: Network, pair: Network | None = None
    ) -> None:
        super().__init__()
        self.inputs, self.gain, self.own, self.pair, self._horizon = inputs, gain, own, pair, problem.horizon
        self.blocks = len(inputs.traits)
        every = frequencies(problem).reshape(self.blocks, -1)[0]
        self._size, angles = len(every), np.flatnonzero(every)
        self._embedded = self._size + len(angles)
        shift, reach = inputs.scaling
        traits = slice(self._embedded, inputs.pairing.shape[1])
        self.keep(shift=shift, reach=reach, angles=angles, frequencies=every[angles])
        self.keep(traits=((inputs.traits - shift[traits]) * reach[traits]).astype(np.float32))
        self.keep(pairing=inputs.pairing.astype(np.float32))

    @property
    def operations(self) -> int:
        """The weights that one block's value passes through."""
        own, pair = (sum(map(Tensor.numel, part.parameters())) if part else 0 for part in (self.own, self.pair))
        return own + int(self.inputs.neighbours[0]) * pair

    def others(self, t: Tensor, parameters: Tensor, runs: int) -> tuple[Tensor, Tensor]:
        """The scaled parameters and clocks, (times, runs, inputs), and how fast the clocks run, (times, 1, 2)."""
        if math.isfinite(self._horizon):
            left = self._horizon * (1 + END_OFFSET) - t
            clocks, speeds = torch.stack([t, left.log()], 1), torch.stack([torch.ones_like(t), -1 / left], 1)
        else:
            clocks = speeds = t.new_zeros(len(t), 2)
        inputs = torch.cat([parameters.expand(len(t), runs, -1), clocks[:, None].expand(-1, runs, -1)], 2)
        count = inputs.shape[2]
        return ((inputs - self.shift[-count:]) * self.reach[-count:]).float(), (speeds * self.reach[-2:])[:, None]

    def bind(self, paired: bool = True) -> Evaluate:
        """For many calls with the weights as they are."""
        own, pair = self.own.bind(), self.pair.bind() if self.pair and paired else None
        blocks, size, embedded, lead = self.blocks, self._size, self._embedded, self.pairing.shape[1]
        reach, angles, frequencies = self.reach[:embedded], self.angles, self.frequencies
        offset, outward = -self.shift[:embedded] * reach, reach * self.gain

        def evaluate(x: Tensor, others: Tensor, with_value: bool) -> tuple[Tensor, Tensor, Tensor]:
            z = x.reshape(-1, blocks, size) if blocks > 1 else x
            if embedded > size:
                phases = z.index_select(-1, angles) * frequencies
                sines, cosines = phases.sin(), phases.cos()
                z = torch.cat([z.index_copy(-1, angles, sines), cosines], -1)
            s = torch.addcmul(offset, z, reach).float()
            if blocks == 1:
                value, slopes = own(torch.cat([s, others], 1))
                gradient = slopes[:, :embedded] * outward
            else:
                fixed = self.traits[None], s.mean(1, keepdim=True), others[:, None]
                s = torch.cat([s, *(part.expand(len(s), blocks, -1) for part in fixed)], 2)
                value, slopes = own(s.flatten(0, 1))
                if pair:
                    more, pulls = self._pairs(pair, s)
                    value, slopes = value + more, slopes + pulls
                slopes = slopes.view_as(s)
                gradient = (slopes[..., :embedded] + slopes[..., lead : lead + embedded].mean(1, True)) * outward
                if with_value:
                    value, slopes = value.view(-1, blocks).sum(1), slopes.sum(1)
            if embedded > size:
                turning = (gradient.index_select(-1, angles) * cosines - gradient[..., size:] * sines) * frequencies
                gradient = gradient[..., :size].index_copy(-1, angles, turning)
            if with_value:
                value, slopes = value.double() * self.gain, slopes[:, -2:].double() * self.gain
            return value, gradient.flatten(1) if blocks > 1 else gradient, slopes

        return evaluate

    def _pairs(self, network: Bound, s: Tensor) -> tuple[Tensor, Tensor]:
        """Each block's terms with its neighbours, and all terms' slopes in that block's inputs."""
        (weights, sharpness), count, inputs = self.pairing, int(self.inputs.neighbours[0]), s.shape[2]
        rows = as_rows(nearest(s[..., : self._embedded] * weights[: self._embedded], count))
        s = s.flatten(0, 1)
        ours = s[:, : len(weights)]
        leads = ours[:, None] - ours.index_select(0, rows).view(len(s), count, -1)
        apart = leads * weights.square()
        room = (1 - (apart * leads).sum(2, keepdim=True)).relu()
        term, slopes = network(torch.cat([s[:, None].expand(-1, count, -1), leads * sharpness], 2).flatten(0, 1))
        term, slopes = term.view_as(room) * room, slopes.view(len(s), count, -1) * room.square()
        pushes = slopes[..., inputs:] * sharpness - 4 * term * apart
        pulls = pushes.sum(1).index_add(0, rows, pushes.flatten(0, 1), alpha=-1)
        return (term * room).sum((1, 2)), slopes[..., :inputs].sum(1) + nn.functional.pad(
            pulls, (0, inputs - len(weights))
        )

    def tensors(self) -> dict[str, Floats]:
        pair = self.pair.tensors("pair", self.gain) if self.pair else {}
        return self.inputs._asdict() | self.own.tensors("own", self.gain) | pair
