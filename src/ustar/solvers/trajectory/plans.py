"""Where a plan begins, a guess at it, and the plan itself."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.solvers.trajectory.ilqr import CORNER, FEASIBLE
from ustar.solvers.trajectory.passes import Path
from ustar.solvers.trajectory.system import DURATION
from ustar.solvers.trajectory.transcription import Model, Transcription


class Origin(NamedTuple):
    t: float
    x: Floats
    parameters: Floats


class Guess(NamedTuple):
    """States and controls at even steps. If `follow`, the states lead; else the controls are applied blind."""

    x: Floats
    u: Floats
    duration: float
    follow: bool

    def resampled(self, steps: int) -> "Guess":
        """The same path in another number of steps; each control is the mean over its step."""
        if steps == len(self.u):
            return self
        at = np.linspace(0, len(self.u), steps + 1)
        k = np.minimum(at.astype(int), len(self.u) - 1)
        share = (at - k)[:, None]
        effort = np.cumsum(self.u, axis=0)[k] - (1 - share) * self.u[k]
        x = self.x[k] + share * (self.x[k + 1] - self.x[k])
        return Guess(x, np.diff(effort, axis=0) * (steps / len(self.u)), self.duration, follow=True)


@dataclass(frozen=True)
class Plan:
    transcription: Transcription
    path: Path
    cost: float
    breach: float
    converged: bool
    iterations: int  # for the winner of a screening, of all its solves
    excess: float = 0.0  # what the constraints add to the best plan of its search so far

    @property
    def model(self) -> Model:
        return self.transcription.model

    @property
    def duration(self) -> float:
        return float(self.path.x[0, 0, -1] if self.model.free_duration else self.path.knobs[DURATION])

    @property
    def x(self) -> Floats:
        return self.path.x[0, :, :-1] if self.model.free_duration else self.path.x[0]

    @property
    def u(self) -> Floats:
        return self.path.u[0, :]

    @property
    def guess(self) -> Guess:
        return Guess(self.x, self.u, self.duration, follow=True)

    @property
    def is_feasible(self) -> bool:
        return self.breach <= 3 * FEASIBLE and math.isfinite(self.cost)

    @property
    def rank(self) -> tuple[float, float]:
        """Lower is better. A slight breach, which finer steps may mend, counts only as a higher cost."""
        if not math.isfinite(self.cost):
            return math.inf, math.inf
        return max(self.breach, CORNER / 2), self.cost + 10 * max(self.breach - 3 * FEASIBLE, 0) * abs(self.cost)
