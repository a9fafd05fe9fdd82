"""The value function Φ in torch: a quadratic in double precision plus `Learned` networks.

`models.policy.neural` serves what `tensors` exports.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ustar.models.arrays import Floats
from ustar.models.problem import Problem
from ustar.solvers.neural_hjb.base import Base
from ustar.solvers.neural_hjb.learned import Buffered, Inputs, Learned, frequencies
from ustar.solvers.neural_hjb.network import Network
from ustar.solvers.neural_hjb.options import Recipe

_PAPER_RANK = 10


class Table(NamedTuple):
    """The quadratic part at some times: centres (times, blocks, size) and matrices (times, blocks, d, d)."""

    centres: Tensor
    matrices: Tensor


def interpolate(times: Tensor, table: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """A table over even `times`, and its rate of change, at each t."""
    step = times[1] - times[0]
    k = (t / step).long().clamp(0, len(times) - 2)
    before = table.index_select(0, k)
    rate = (table.index_select(0, k + 1) - before) / step
    return before + rate * (t - k * step).view(-1, *[1] * (table.dim() - 1)), rate


class Value(Buffered):
    """Subclasses give the quadratic. `hessians`, `controls`, `floor` and `strides` are the law's damping."""

    times: Tensor
    defaults: Tensor
    periods: Tensor
    hessians: Tensor
    controls: Tensor
    floor: Tensor

    def __init__(self, problem: Problem, learned: Learned, times: Floats) -> None:
        super().__init__()
        self.problem, self.learned, self.size = problem, learned, len(problem.x_names)
        every = frequencies(problem)
        self._wraps = bool(every.any())
        periods = np.divide(2 * np.pi, every, out=np.zeros_like(every), where=every > 0)
        self.keep(times=times, defaults=problem.default_parameters, periods=periods)

    def quadratic(self, t: Tensor) -> tuple[Table, Table]:
        """The table at each t, and its rate of change."""
        raise NotImplementedError

    def _shortest(self, offsets: Tensor) -> Tensor:
        if not self._wraps:
            return offsets
        return offsets - self.periods * (offsets.detach() / self.periods).round().nan_to_num(0, 0, 0)

    def costates(self, t: Tensor, parameters: Tensor) -> Callable[[int, Tensor], Tensor]:
        """∇Φ as a function of k and of x (runs, size), at time t[k]. All that needs no x is done once, here."""
        (centres, matrices), runs, evaluate = self.quadratic(t)[0], len(parameters), self.learned.bind()
        blocks, n = centres.shape[1:]
        rest = nn.functional.pad(parameters - self.defaults, (0, 1), value=1.0)
        hessians, tilts = matrices[..., :n, :n], torch.einsum("kaij,bj->kabi", matrices[..., :n, n:], rest)
        if blocks == 1:
            hessians, tilts = hessians[:, 0], tilts[:, 0]
        others = self.learned.others(t, parameters, runs)[0]
        rows = list(zip(*(part.unbind() for part in (centres.flatten(1), hessians, tilts, others)), strict=True))

        def costate(k: int, x: Tensor) -> Tensor:
            centre, hessian, tilt, other = rows[k]
            offsets, learned = self._shortest(x - centre), evaluate(x, other, False)[1]
            if blocks == 1:
                return torch.addmm(tilt, offsets, hessian) + learned
            return (
                learned.view(runs, blocks, n)
                .add(torch.baddbmm(tilt, offsets.view(runs, blocks, n).transpose(0, 1), hessian).transpose(0, 1))
                .view_as(x)
            )

        return costate

    def forward(self, t: Tensor, x: Tensor, parameters: Tensor, paired: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """Φ, ∇Φ and ∂Φ/∂t at x (times, runs, size), for parameters with those two axes or the second."""
        (count, runs, size), (table, rate) = x.shape, self.quadratic(t)
        blocks, n = table.centres.shape[1:]
        rest = nn.functional.pad(parameters - self.defaults, (0, 1), value=1.0).expand(count, runs, -1)
        offsets = self._shortest(x - table.centres.view(count, 1, size)).view(count, runs, blocks, n).transpose(1, 2)
        offsets = torch.cat([offsets, rest[:, None].expand(-1, blocks, -1, -1)], dim=3)
        slopes = offsets @ table.matrices
        ageing = (offsets * (offsets @ rate.matrices)).sum((1, 3)) / 2
        ageing = ageing - (slopes[..., :n] * rate.centres[:, :, None]).sum((1, 3))
        others, speeds = self.learned.others(t, parameters, runs)
        value, gradient, clocks = self.learned.bind(paired)(x.flatten(0, 1), others.flatten(0, 1), True)
        return (
            (offsets * slopes).sum((1, 3)) / 2 + value.view(count, runs),
            slopes[..., :n].transpose(1, 2).reshape(count, runs, size) + gradient.view(count, runs, size),
            ageing + (clocks.view(count, runs, 2) * speeds).sum(2),
        )

    @torch.no_grad()
    def tensors(self) -> dict[str, Floats]:
        centres, matrices = self.quadratic(self.times)[0]
        found = {
            name: self.get_buffer(name) for name in ("times", "defaults", "hessians", "controls", "floor", "strides")
        }
        found |= {"centres": centres.flatten(1), "bends": torch.zeros_like(centres).flatten(1), "matrices": matrices}
        return self.learned.tensors() | {name: tensor.cpu().numpy() for name, tensor in found.items()}


class Correction(Value):
    """Networks over a fixed base."""

    centres: Tensor
    matrices: Tensor

    def __init__(self, problem: Problem, learned: Learned, base: Base) -> None:
        super().__init__(problem, learned, base.times)
        self.keep(centres=base.centres, matrices=base.matrices)
        self.keep(hessians=base.hessians, controls=base.controls, floor=base.floor, strides=base.strides)

    def quadratic(self, t: Tensor) -> tuple[Table, Table]:
        centres, matrices = interpolate(self.times, self.centres, t), interpolate(self.times, self.matrices, t)
        return Table(centres[0], matrices[0]), Table(centres[1], matrices[1])


class PaperValue(Value):
    """Φ = wᵀN(s) + ½ sᵀAᵀAs + bᵀs + c with s = (x, parameters, t), unscaled."""

    lift: Tensor
    later: Tensor
    last: Tensor

    def __init__(self, problem: Problem, recipe: Recipe) -> None:
        layout, size = problem.layout, len(problem.x_names)
        count, times = size + layout.parameters.size + 1, np.linspace(0, problem.horizon, 201)
        scaling = np.array([np.zeros(count + 1), np.append(np.ones(count), 0.0)])
        network = Network(count + 1, recipe.width, recipe.layers, log_cosh=True)
        nn.init.ones_(network.output)
        inputs = Inputs(np.zeros((1, 0)), scaling, np.zeros((2, size)), np.zeros(1))
        super().__init__(problem, Learned(problem, inputs, 1.0, network), times)
        self.bowl = nn.Parameter(nn.init.xavier_uniform_(torch.empty(min(_PAPER_RANK, count), count)))
        self.tilt = nn.Parameter(torch.zeros(count + 1))
        # Φ's quadratic is ½ vᵀ whole v with v = (s, 1), and v = (lift + t · later) δ.
        lift, later = np.eye(count + 1, count), np.zeros((count + 1, count))
        lift[size:-2, -1], lift[-2, -1], lift[-1, -1], later[-2, -1] = problem.default_parameters, 0, 1, 1
        self.keep(lift=lift, later=later, last=np.eye(count + 1)[-1], floor=np.zeros(layout.controls.size))
        self.keep(hessians=np.zeros((len(times), layout.agents, layout.states.size**2)))
        self.keep(strides=0 * times, controls=np.tile(layout.idle_control, (len(times), layout.agents, 1)))

    def quadratic(self, t: Tensor) -> tuple[Table, Table]:
        tilt = torch.outer(self.tilt.double(), self.last)
        whole = nn.functional.pad(self.bowl.T @ self.bowl, (0, 1, 0, 1)) + tilt + tilt.T
        lifts = self.lift + t[:, None, None] * self.later
        rate = self.later.T @ whole @ lifts
        centres = whole.new_zeros(len(t), 1, self.size)
        return Table(centres, (lifts.mT @ whole @ lifts)[:, None]), Table(centres, (rate + rate.mT)[:, None])
