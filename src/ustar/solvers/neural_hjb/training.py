"""The stages of training."""

import copy
import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.simulation import Conditions
from ustar.solvers import scenarios
from ustar.solvers.features import is_exact_for_riccati
from ustar.solvers.interface import Progress, Resources
from ustar.solvers.neural_hjb.architecture import networks
from ustar.solvers.neural_hjb.base import find_base, swings
from ustar.solvers.neural_hjb.checkpoint import Checkpoint
from ustar.solvers.neural_hjb.corrected import CorrectedMethod
from ustar.solvers.neural_hjb.critic import with_critic
from ustar.solvers.neural_hjb.descent import descend
from ustar.solvers.neural_hjb.imitation import Imitation
from ustar.solvers.neural_hjb.iterated import IteratedMethod
from ustar.solvers.neural_hjb.lessons import Tutor
from ustar.solvers.neural_hjb.options import NeuralOptions, budget, needs_iteration, opening, recipe
from ustar.solvers.neural_hjb.paper import PaperMethod
from ustar.solvers.neural_hjb.survey import Survey
from ustar.solvers.neural_hjb.value import Correction
from ustar.solvers.outcomes import is_no_worse, outcome, settling_span

_CANDIDATES = (0.3, 0.6, 0.8, 0.9)  # shares of the rollouts at which the policy is offered, besides both ends
_ITERATES = tuple(np.linspace(0.3, 0.95, 14))  # policy iteration does not improve steadily, so it offers more
# Where lessons are needed, they and their imitation take these shares of the time, and rollouts the rest.
_LESSONS, _IMITATION = 0.25, 0.3
_LESSONS_PER_STEP, _IMITATION_PER_STEP, _MOST_LESSONS = 2.5, 2.25, 10_000  # for each of the recipe's steps
_TRIALS = 32  # starts on which imitation must beat the first policy
_CRITIC = 0.08  # of the time
_FULL_EFFORT, _LEAST_EFFORT = 0.1, 0.15  # the gap that needs all of the recipe's steps, and the least share of them


def choose_device(wanted: str) -> torch.device:
    device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if wanted == "auto" else wanted)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    return device


class Training:
    """A method, set up for a problem, and the policy as it stands."""

    def __init__(self, plant: GuardedPlant, options: NeuralOptions, resources: Resources) -> None:
        problem, self.plant, self.device = plant.problem, plant, choose_device(resources.device)
        self.recipe, self.random = recipe(problem, options, self.device.type), np.random.default_rng(options.seed)
        self._hold, self._span, self.survey = problem.hold, problem.horizon, None
        self._fixed: dict[str, Floats] = {"looks_ahead": np.zeros(1)}
        torch.manual_seed(options.seed)
        self.method: CorrectedMethod | IteratedMethod | PaperMethod
        if options.preset == "paper":
            self.method = PaperMethod(plant, self.recipe, self.random, self.device)
            return
        base = None if needs_iteration(problem) else find_base(problem, self.random, resources)
        if base is None or swings(problem, base):
            self.survey = Survey(plant, self.random, resources.deadline)
            base = self.survey.base
        value = Correction(problem, networks(problem, self.recipe, base, resources.earlier), base).to(self.device)
        self._fixed["looks_ahead"] += base.looks_ahead
        if self.survey:
            self._hold, self._fixed = self.survey.hold, self._fixed | self.survey.set_point
        if self.survey and needs_iteration(problem):
            self.method = IteratedMethod(self.survey, self.recipe, value, self.random)
        else:
            self.method = CorrectedMethod(plant, self.recipe, base, value, self.random)

    def policy(self) -> Policy:
        """With no horizon, the first one settles the span for all, so that they can be compared."""
        tensors = self.method.value.tensors() | self._fixed
        if self.survey and math.isinf(self._span):
            trial = Policy(self.plant, "neural", tensors, self._hold, self.survey.span)
            self._span = settling_span(trial, self.random, self.survey.resting_cost)
        return Policy(self.plant, "neural", tensors, self._hold, self._span)


def solve(plant: GuardedPlant, options: NeuralOptions, resources: Resources) -> Iterator[Progress]:
    yield Progress("finding a base", 0.0)
    training = Training(plant, options, resources)
    method, random, steps, began = training.method, training.random, training.recipe.steps, clock()
    seconds, is_default = (resources.deadline - began) * (1 - _CRITIC), options.preset == "default"
    state = Checkpoint()
    if isinstance(method, CorrectedMethod):
        state = yield from (_iterate if training.survey else _teach)(training, method, resources, began, seconds)
    elif resources.checkpoint:
        state = Checkpoint.restore(resources.checkpoint, method.value) or state
    if isinstance(method, IteratedMethod):
        state.effort = _LEAST_EFFORT / 5 if is_exact_for_riccati(plant.problem) else 0.4 if resources.earlier else 1
    if options.steps is None and not isinstance(method, PaperMethod):
        affordable = budget(plant.problem) / method.seconds if training.device.type == "cpu" else steps
        steps = math.ceil(state.effort * np.clip(affordable, steps / 8, steps))

    done = _LESSONS + _IMITATION if state.lessons or state.iterated else 0.0
    name, offers = ("misfit", _ITERATES) if isinstance(method, IteratedMethod) else ("median_cost", _CANDIDATES)
    stage, save = f"training on {training.device}", partial(state.save, method.value)
    stages = descend(method, math.ceil(steps * (1 - done)), began + seconds, is_default, state.trained)
    for state.trained, step, cost in stages:
        is_due = bool(offers) and state.trained >= offers[0]
        offers = tuple(share for share in offers if share > state.trained)
        progress = Progress(stage, done + (1 - done) * state.trained, {"step": step, name: cost}, checkpoint=save)
        yield replace(progress, candidate=training.policy()) if is_due else progress
    effort = min(training.recipe.steps / recipe(plant.problem, NeuralOptions(), "cpu").steps, 1)
    finish = partial(with_critic, effort=effort, random=random, device=training.device, deadline=resources.deadline)
    yield Progress(stage, 1.0, candidate=training.policy(), finish=finish if is_default else None)


def _iterate(
    training: Training, method: CorrectedMethod, resources: Resources, began: float, seconds: float
) -> Generator[Progress, None, Checkpoint]:
    """Policy iteration finds which way round is best from everywhere, and leaves the precision to rollouts."""
    assert training.survey
    state = (resources.checkpoint and Checkpoint.restore(resources.checkpoint, method.value)) or Checkpoint()
    chosen, share = opening(training.recipe), _LESSONS + _IMITATION
    opener = IteratedMethod(training.survey, chosen, method.value, training.random)
    stage, save = f"iterating on {training.device}", partial(state.save, method.value)
    stages = descend(opener, chosen.steps, began + share * seconds, done=state.iterated)
    for state.iterated, _, misfit in stages:
        yield Progress(stage, share * state.iterated, {"misfit": misfit}, checkpoint=save)
    state.iterated = 1.0
    yield Progress(stage, share, candidate=training.policy())
    return state


def _teach(
    training: Training, method: CorrectedMethod, resources: Resources, began: float, seconds: float
) -> Generator[Progress, None, Checkpoint]:
    """Measure the first policy and, if it is in the wrong valley, imitate lessons."""
    first, untaught, random = training.policy(), copy.deepcopy(method.value.state_dict()), training.random
    problem, steps, stage = first.problem, training.recipe.steps, f"imitating on {training.device}"
    yield Progress("solving examples", 0.0, candidate=first)
    if not (state := resources.checkpoint and Checkpoint.restore(resources.checkpoint, method.value)):
        tutor = Tutor(first, random, began + _LESSONS * seconds)
        effort = float(np.clip(math.sqrt(tutor.gap / _FULL_EFFORT), _LEAST_EFFORT, 1))
        state = Checkpoint(effort, lessons=tutor.lessons(min(int(_LESSONS_PER_STEP * steps), _MOST_LESSONS)))
    if not state.lessons:
        return state
    teacher, metrics = Imitation(method.value, state.lessons, random), {"lessons": state.lessons.x.shape[1]}
    save, until = partial(state.save, method.value), began + (_LESSONS + _IMITATION) * seconds
    stages = descend(teacher, round(_IMITATION_PER_STEP * steps), until, done=state.imitated)
    for state.imitated, _, misfit in stages:
        yield Progress(stage, _LESSONS + _IMITATION * state.imitated, metrics | {"misfit": misfit}, checkpoint=save)
    taught, state.imitated = training.policy(), 1.0
    cases = scenarios.starts(first.plant, random, max(_TRIALS // method.value.learned.blocks, 2))
    costs = [outcome(problem, one.simulate(cases, Conditions(one.hold, problem.step))) for one in (taught, first)]
    if not (state.trained or is_no_worse(problem, *costs)):
        # Where many valleys are about as good, lessons contradict one another.
        method.value.load_state_dict(untaught)
        return replace(state, lessons=None)
    # Noise changes what is best, so there the lessons only say where to begin.
    method.teacher = None if problem.is_noisy else teacher
    yield Progress(stage, _LESSONS + _IMITATION, candidate=taught)
    return state
