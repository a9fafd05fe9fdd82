"""Fits Φ and its gradient to `Lessons`."""

import math

import numpy as np
import torch
from torch import Tensor

from ustar.solvers.neural_hjb.lessons import Lessons
from ustar.solvers.neural_hjb.soap import Soap
from ustar.solvers.neural_hjb.value import Value

_PATHS = 32
_LEARNING_RATE = 0.02


class Imitation:
    spread = math.inf  # a misfit cannot run away

    def __init__(self, value: Value, lessons: Lessons, random: np.random.Generator) -> None:
        self.value, self._random = value, random
        self.optimiser = Soap(value.parameters(), _LEARNING_RATE)
        self._t, self._x, self._targets, self._live, self._parameters = (
            torch.as_tensor(np.ascontiguousarray(part), device=value.output.device) for part in lessons
        )
        # Each component is measured against how wrong it is to begin with, or against a little of its size.
        with torch.no_grad():
            sizes = self._errors(torch.arange(self._x.shape[1]).to(self._x.device)).abs() + 0.01 * self._targets.abs()
            self._unit = torch.stack([size.quantile(0.7) for size in sizes[self._live > 0].T]) + 1e-300

    def learning_rate(self, fraction: float) -> float:
        return _LEARNING_RATE * min(50 * fraction + 0.05, 1.5 * (1 - fraction) + 0.05, 1)

    def _errors(self, paths: Tensor) -> Tensor:
        value, gradient, _ = self.value(self._t, self._x[:, paths], self._parameters[paths])
        return torch.cat([value[..., None], gradient], dim=2) - self._targets[:, paths]

    def loss(self, fraction: float) -> tuple[Tensor, Tensor]:
        """Nearly the absolute error, so that a lesson from the wrong valley is outvoted and not averaged in."""
        paths = torch.as_tensor(self._random.integers(self._x.shape[1], size=_PATHS), device=self._x.device)
        squares = (self._errors(paths) / self._unit).square().mean(2)
        misfits = (self._live[:, paths] * (0.01 + squares).sqrt()).mean(0)
        return misfits.mean(), misfits.detach()
