"""The neural solver's options, its two recipes and what it refuses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from ustar.models.errors import Fault
from ustar.models.policy.hamiltonian import MOST_COUPLED, Hamiltonian
from ustar.models.problem import Problem
from ustar.solvers import features
from ustar.solvers.interface import Options, Solver


class NeuralOptions(Options):
    """An option that is left out comes from the preset."""

    preset: Literal["default", "paper"] = "default"
    width: int | None = Field(None, ge=1, le=512)
    layers: int | None = Field(None, ge=0, le=8, description="Residual layers after the first.")
    steps: int | None = Field(
        None,
        ge=1,
        le=10_000_000,
        description="Of the optimiser, on rollouts. Lessons, where needed, take the place of about half.",
    )
    batch: int | None = Field(None, ge=4, le=16_384, description="Rollouts in each step.")
    learning_rate: float | None = Field(None, gt=0, le=10)
    residual_weight: float | None = Field(None, ge=0, description="Of the HJB residual along the path.")
    terminal_value_weight: float | None = Field(None, ge=0)
    terminal_gradient_weight: float | None = Field(None, ge=0)


@dataclass(frozen=True)
class Recipe:
    width: int
    layers: int
    steps: int
    batch: int
    learning_rate: float
    residual_weight: float
    terminal_value_weight: float
    terminal_gradient_weight: float


_PAPER = Recipe(32, 1, 1800, 1024, 0.01, 0.02, 0.02, 0.02)
_DEFAULT = Recipe(64, 3, 750, 128, 0.02, 0.02, 0.02, 0.002)
_PAIRS_IN_BATCH = 8192
_MOST_AGENTS = 64


def recipe(problem: Problem, options: NeuralOptions) -> Recipe:
    pairs = max(problem.layout.agents * (problem.layout.agents - 1), 1)
    default = replace(_DEFAULT, batch=min(_DEFAULT.batch, max(_PAIRS_IN_BATCH // pairs, 8)))
    chosen = options.model_dump(include=set(Recipe.__dataclass_fields__), exclude_none=True)
    return replace(_PAPER if options.preset == "paper" else default, **chosen)


def _many_agents(problem: Problem) -> Iterator[Fault]:
    if problem.layout.agents > _MOST_AGENTS:
        yield Fault("/agents/count", f"more than {_MOST_AGENTS} agents")


def _many_coupled_controls(problem: Problem) -> Iterator[Fault]:
    if problem.layout.controls.size > MOST_COUPLED and not Hamiltonian(problem, problem.equations).is_separable:
        yield Fault("/controls", f"more than {MOST_COUPLED} controls whose costs are coupled")


NEURAL_HJB = Solver(
    "neural-hjb",
    NeuralOptions,
    features.refusals(
        "neural-hjb",
        features.noise,
        features.infinite_horizon,
        features.stops,
        features.periodic_states,
        features.reflecting_states,
        features.finite_controls,
        features.free_controls,
        features.controls_in_pair_cost,
        features.game,
        features.stiffness,
        features.heavy_derivatives,
        _many_agents,
        _many_coupled_controls,
    ),
    "ustar.solvers.neural_hjb.training:solve",
    verdict_seconds=4.0,
)
