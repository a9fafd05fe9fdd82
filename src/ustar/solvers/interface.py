"""What every solver is made of."""

import math
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from ustar.models.errors import Fault
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.problem import Problem
from ustar.models.validation import Record


class SolverError(RuntimeError):
    """The solver found no usable policy. The message is for the user."""


class Options(Record):
    seed: int = Field(0, ge=0, lt=2**32)
    time_limit: float | None = Field(
        None, gt=0, description="Seconds for the whole job, which then publishes its best policy so far."
    )

    @property
    def earlier(self) -> str | None:
        """The version to start from."""
        return None

    def check(self, problem: Problem) -> list[Fault]:
        """The reasons to refuse a problem with these options, where the solver takes it with others.

        They point into a job request.
        """
        return []


class WarmOptions(Options):
    source: str | None = Field(None, alias="from", max_length=300, description="A version to start from.")

    @property
    def earlier(self) -> str | None:
        return self.source


@dataclass(frozen=True)
class Resources:
    device: str = "cpu"
    deadline: float = math.inf  # on the `clock`
    earlier: Policy | None = None  # the one that `Options.earlier` names
    checkpoint: bytes = b""  # the last of an attempt that was cut off


@dataclass(frozen=True)
class Progress:
    stage: str
    fraction: float
    metrics: dict[str, float] = field(default_factory=dict)
    candidate: Policy | None = None
    checkpoint: Callable[[], bytes] | None = None  # to be called before the solver goes on, if at all
    finish: Callable[[Policy], Policy] | None = None  # last work on the best candidate, which changes no control


@dataclass(frozen=True)
class Solver:
    """`check` gives the reasons to refuse a problem. `generator` names the function that yields `Progress`;
    it is imported only to solve, which keeps torch out of the API."""

    name: str
    options: type[Options]
    check: Callable[[Problem], list[Fault]]
    generator: str
    verdict_seconds: Callable[[Problem], float] = lambda problem: 1.5  # a small share of what a job takes
    uses_gpu: bool = False

    def solve(self, plant: GuardedPlant, options: Any, resources: Resources) -> Iterator[Progress]:
        steps: Iterator[Progress] = pkgutil.resolve_name(self.generator)(plant, options, resources)
        return steps
