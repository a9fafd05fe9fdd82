"""What the client returns."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
STATUSES = "trusted", "refined", "untrusted", "infeasible"  # by their numbers in binary answers


@dataclass(frozen=True, slots=True)
class Answer:
    """For one state, `value` is a float and `status` a string. For many, both are arrays."""

    u: Floats
    value: Any
    status: Any
    version: int
    values: Floats | None = None  # in a game, each agent's; a stream has none


@dataclass(frozen=True)
class Job:
    id: str
    name: str
    solver: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    error: str | None
    waiting: str | None = field(repr=False)
    policy: dict[str, Any] | None
    progress: dict[str, Any] = field(repr=False)
    verdict: dict[str, Any] | None = field(repr=False)
    json: dict[str, Any] = field(repr=False)  # all that the server said

    @classmethod
    def of(cls, data: dict[str, Any]) -> "Job":
        return cls(**{part.name: data[part.name] for part in fields(cls)[:-1]}, json=data)

    @property
    def is_over(self) -> bool:
        return self.status not in ("queued", "running")

    @property
    def ref(self) -> str:
        """Of the version that it published or evaluated."""
        if not self.policy:
            raise ValueError(f"job {self.id} is {self.status}, and has no version")
        return f"{self.policy['name']}@{self.policy['version']}"


@dataclass(frozen=True)
class Run:
    """u[k] is commanded at t[k]; the last state has no control. A run that diverged has no cost."""

    t: Floats = field(repr=False)
    x: Floats = field(repr=False)
    u: Floats = field(repr=False)
    cost: float | None
    parts: dict[str, float | None]
    breach: float | None
    stop: int | None
    diverged: bool

    @classmethod
    def of(cls, data: dict[str, Any]) -> "Run":
        data = data | {path: np.array(data[path], float) for path in "txu"}
        return cls(**{part.name: data[part.name] for part in fields(cls)})
