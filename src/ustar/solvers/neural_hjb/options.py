"""The neural solver's options, its two recipes and what it refuses."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

from pydantic import Field, model_validator

from ustar.models.errors import Fault
from ustar.models.policy.hamiltonian import Hamiltonian
from ustar.models.problem import Problem
from ustar.models.smoothing import has_kinked_control
from ustar.solvers import features
from ustar.solvers.interface import Solver, WarmOptions


class NeuralOptions(WarmOptions):
    """An option that is left out comes from the preset."""

    preset: Literal["default", "paper"] = "default"
    width: int | None = Field(None, ge=1, le=512)
    layers: int | None = Field(None, ge=0, le=8, description="Residual layers after the first.")
    steps: int | None = Field(
        None, ge=1, le=10_000_000, description="Of the optimiser. Lessons, where needed, take the place of about half."
    )
    batch: int | None = Field(None, ge=4, le=16_384, description="Rollouts in each step.")
    learning_rate: float | None = Field(None, gt=0, le=10)
    residual_weight: float | None = Field(None, ge=0, description="Of the HJB residual along the path.")
    terminal_value_weight: float | None = Field(None, ge=0)
    terminal_gradient_weight: float | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _keeps_the_network(self) -> Self:
        if self.source is not None and (self.preset, self.width, self.layers) != ("default", None, None):
            raise ValueError("from keeps that version's network; leave out preset, width and layers")
        return self

    def check(self, problem: Problem) -> list[Fault]:
        if self.preset == "paper":
            return [Fault("/problem" + fault.pointer, fault.detail) for fault in _PAPER_REFUSALS(problem)]
        weights = [name for name in self.model_dump(exclude_none=True) if name.endswith("_weight")]
        detail = "this problem is solved by policy iteration, which has no penalties; leave this option out"
        return [Fault(f"/options/{name}", detail) for name in weights if needs_iteration(problem)]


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
_ROLLOUTS = Recipe(64, 3, 900, 128, 0.02, 0.02, 0.02, 0.002)
_SHARED = Recipe(64, 3, 2500, 200, 0.02, 0.02, 0.02, 0.002)  # the batch counts agents
_ITERATION = Recipe(64, 3, 4000, 512, 0.01, 0.0, 0.0, 0.0)
_OPENING = 2.5  # steps of policy iteration for each of rollouts
_SHARED_PAST = 3  # agents
_WIDE_PAST = 24  # inputs of a network
_GPU_BATCHES = 16
_MOST_SEARCHED, _MOST_CHOICES = 16, 256
_ITERATED = (features.infinite_horizon, features.stops, features.finite_controls, features.steered_noise)
_PAPER_REFUSALS = features.refusals(
    "neural-hjb with preset: paper", *_ITERATED, features.noise, features.periodic_states, features.reflecting_states
)


def shares_weights(problem: Problem) -> bool:
    """With few agents, one network for all of them does better."""
    return problem.layout.agents > _SHARED_PAST


def needs_iteration(problem: Problem) -> bool:
    return any(fault for feature in _ITERATED for fault in feature(problem))


def recipe(problem: Problem, options: NeuralOptions, device: str) -> Recipe:
    layout, blocks = problem.layout, problem.layout.agents if shares_weights(problem) else 1
    default = _ITERATION if needs_iteration(problem) else _SHARED if blocks > 1 else _ROLLOUTS
    inputs = layout.agents // blocks * layout.states.size + layout.parameters.size
    default = replace(
        default,
        learning_rate=min(default.learning_rate, 0.005) if has_kinked_control(problem) else default.learning_rate,
        width=default.width * (2 if inputs > _WIDE_PAST else 1),
        batch=max(default.batch * (_GPU_BATCHES if device == "cuda" else 1) // blocks, 2),
    )
    chosen = options.model_dump(include=set(Recipe.__dataclass_fields__), exclude_none=True)
    return replace(_PAPER if options.preset == "paper" else default, **chosen)


def opening(rollouts: Recipe) -> Recipe:
    """For the policy iteration that goes before these rollouts."""
    batch = rollouts.batch * _ITERATION.batch // _ROLLOUTS.batch
    return replace(_ITERATION, steps=math.ceil(_OPENING * rollouts.steps), batch=batch)


def budget(problem: Problem) -> float:
    """The most seconds of one core that the default steps may take, by an estimate from the size of their work."""
    return 60.0 if not shares_weights(problem) else min(46 * problem.layout.agents**0.5, 400)


def _hard_controls(problem: Problem) -> Iterator[Fault]:
    controls = problem.layout.controls
    sets = [len(v.values) for v in controls.variables if v.values is not None for _ in range(v.size)]
    most = _MOST_CHOICES // (4 * (controls.size - len(sets)) or 1)
    if sets and math.prod(sets) > most:
        yield Fault("/controls", f"more than {most} combinations of values")
    elif controls.size > _MOST_SEARCHED:
        graphs = Hamiltonian(problem, problem.equations)
        if not (graphs.is_separable and graphs.has_closed_form):
            yield Fault("/controls", f"more than {_MOST_SEARCHED} controls whose costs are coupled or not quadratic")


NEURAL_HJB = Solver(
    "neural-hjb",
    NeuralOptions,
    features.refusals("neural-hjb", *features.BEYOND_VALUE_FUNCTIONS, _hard_controls),
    "ustar.solvers.neural_hjb.training:solve",
    verdict_seconds=lambda problem: 24.0 if shares_weights(problem) else 5.0,
    uses_gpu=True,
)
