"""Fits Φ and its gradient to `Lessons`."""

import math

import numpy as np
import torch
from torch import Tensor

from ustar.solvers.neural_hjb.lessons import Lessons
from ustar.solvers.neural_hjb.replay import Batch
from ustar.solvers.neural_hjb.soap import Soap
from ustar.solvers.neural_hjb.value import Value

_ROWS = 960  # of blocks in each step
_LEARNING_RATE = 0.02


class Imitation:
    spread = math.inf  # a misfit cannot run away

    def __init__(self, value: Value, lessons: Lessons, random: np.random.Generator) -> None:
        self.value, self._random, self._lessons = value, random, lessons
        self.optimiser = Soap(value.parameters(), _LEARNING_RATE)
        self._blocks, self._points = value.learned.blocks, np.argwhere(lessons.live)
        # Each component is measured against how wrong the base is, or against a little of its size.
        with torch.no_grad():
            batch = [torch.as_tensor(part, device=value.times.device) for part in self._draw(8 * _ROWS)]
            t, x, parameters, targets = batch
            learned = value.learned.bind(False)(x, value.learned.others(t, parameters[:, None], 1)[0][:, 0], True)
            errors = self._errors(*batch) - self._by_block(learned[0], learned[1])
            sizes = errors.abs() + 0.01 * self._by_block(targets[:, 0], targets[:, 1:]).abs()
            self._unit = sizes.flatten(0, 1).quantile(0.7, dim=0) + 1e-300

    def learning_rate(self, fraction: float) -> float:
        return _LEARNING_RATE * min(50 * fraction + 0.05, 1.5 * (1 - fraction) + 0.05, 1)

    def _draw(self, rows: int) -> Batch:
        lessons = self._lessons
        k, path = self._points[self._random.integers(len(self._points), size=max(rows // self._blocks, 2))].T
        return lessons.t[k], lessons.x[k, path], lessons.parameters[path], lessons.values[k, path]

    def draw(self, fraction: float) -> Batch:
        return self._draw(_ROWS)

    def _by_block(self, value: Tensor, gradient: Tensor) -> Tensor:
        return torch.cat(
            [value.view(-1, 1, 1).expand(-1, self._blocks, 1), gradient.view(len(value), self._blocks, -1)], 2
        )

    def _errors(self, t: Tensor, x: Tensor, parameters: Tensor, targets: Tensor) -> Tensor:
        """Lessons for agents that share weights are of each agent alone, so the pairs' terms stay out."""
        value, gradient, _ = self.value(t, x[:, None], parameters[:, None], paired=False)
        return self._by_block(value[:, 0] - targets[:, 0], gradient[:, 0] - targets[:, 1:])

    def loss(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        """Nearly the absolute error, so that a lesson from the wrong valley is outvoted and not averaged in."""
        misfits = (0.01 + (self._errors(*batch) / self._unit).square().mean(2)).sqrt().mean(1)
        return 0.8 * misfits.mean(), misfits.detach()
