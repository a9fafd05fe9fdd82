"""A checked problem."""

import hashlib
import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import casadi as ca

from ustar.models.arrays import Floats
from ustar.models.problem.equations import Equations
from ustar.models.problem.layout import Block, Layout
from ustar.models.problem.schema import ProblemFile
from ustar.models.problem.start import Pace, Start


@dataclass(frozen=True, eq=False)
class Problem:
    file: ProblemFile
    layout: Layout
    equations: Equations
    horizon: float  # math.inf when there is none
    discount: float
    start: Start
    shock: Floats  # a standard deviation for each component of x
    state_scale: Floats  # how far each of one agent's states strays, in its own units
    hold: float
    step: float  # the longest step at which the plant is integrated
    pace: Pace

    @cached_property
    def document(self) -> dict[str, Any]:
        """The problem as JSON data, the same however the file was laid out."""
        document = self.file.model_dump(exclude_defaults=True)
        for key in ("states", "controls"):
            document[key] = [entry if len(entry) > 1 else entry["name"] for entry in document[key]]
        return document

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.document, sort_keys=True).encode()).hexdigest()[:32]

    @cached_property
    def x_names(self) -> list[str]:
        return self._names(self.layout.states)

    @cached_property
    def u_names(self) -> list[str]:
        return self._names(self.layout.controls)

    @cached_property
    def names(self) -> dict[str, list[str]]:
        """The order of everything that a caller sends and receives."""
        return {"x": self.x_names, "u": self.u_names, "parameters": self.layout.parameters.names}

    @cached_property
    def default_parameters(self) -> Floats:
        return self.layout.parameters.each("default")

    @property
    def has_constraints(self) -> bool:
        pairs = self.equations.pair_margins.numel() if self.layout.agents > 1 else 0
        return bool(self.equations.margins.numel() or pairs)

    @property
    def has_pair_cost(self) -> bool:
        return self.layout.agents > 1 and not self.equations.pair_cost.is_zero()

    @property
    def is_game(self) -> bool:
        return self.file.agents is not None and self.file.agents.play == "nash"

    @property
    def must_stop(self) -> bool:
        """With no horizon and no discount, a run that has stops is not over until it meets one."""
        return bool(self.equations.stops) and math.isinf(self.horizon) and not self.discount

    @property
    def is_noisy(self) -> bool:
        return not self.equations.noise.is_zero()

    def wrapped(self, x: ca.SX) -> ca.SX:
        """One agent's state, with its periodic components inside their ranges."""
        states = self.layout.states
        rows = zip(ca.vertsplit(x), states.low, states.high - states.low, states.each("periodic"), strict=True)
        return ca.vcat([a - period * ca.floor((a - low) / period) if wraps else a for a, low, period, wraps in rows])

    def _names(self, block: Block) -> list[str]:
        names = block.names
        if self.file.agents is None:
            return names
        return [f"agent{agent}.{name}" for agent in range(self.layout.agents) for name in names]
