"""The stages of training, and the loop that they share."""

import copy
import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ustar.models.compiled.clock import clock
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.solvers.interface import Progress, Resources
from ustar.solvers.neural_hjb.base import find_base
from ustar.solvers.neural_hjb.corrected import CorrectedMethod
from ustar.solvers.neural_hjb.imitation import Imitation
from ustar.solvers.neural_hjb.lessons import find_lessons
from ustar.solvers.neural_hjb.options import NeuralOptions, recipe
from ustar.solvers.neural_hjb.paper import PaperMethod
from ustar.solvers.neural_hjb.value import Value

_CANDIDATES = (0.3, 0.6, 0.8, 0.9)  # shares of the rollouts at which the policy is offered, besides both ends
# Where lessons are needed, they and their imitation take these shares of the time, and rollouts the rest.
_LESSONS, _IMITATION = 0.25, 0.3
_LESSONS_PER_STEP, _IMITATION_PER_STEP, _MOST_LESSONS = 3, 3, 10_000  # for each of the recipe's steps
_SNAPSHOT_EVERY = 20
_RELAPSE = 3.0  # a median cost this many times its usual scatter above the best so far undoes the last steps
_PATIENCE = 50  # steps in a row without a finite gradient


class Method(Protocol):
    @property
    def value(self) -> Value: ...

    @property
    def optimiser(self) -> torch.optim.Optimizer: ...

    @property
    def spread(self) -> float: ...

    def learning_rate(self, fraction: float) -> float: ...

    def loss(self, fraction: float) -> tuple[Tensor, Tensor]:
        """What to minimise, and each run's own cost."""


def choose_device(wanted: str) -> torch.device:
    return torch.device(("cuda" if torch.cuda.is_available() else "cpu") if wanted == "auto" else wanted)


def solve(plant: GuardedPlant, options: NeuralOptions, resources: Resources) -> Iterator[Progress]:
    problem, device, deadline = plant.problem, choose_device(resources.device), resources.deadline
    chosen, random = recipe(problem, options), np.random.default_rng(options.seed)
    torch.manual_seed(options.seed)
    method: CorrectedMethod | PaperMethod
    if options.preset == "paper":
        method = PaperMethod(plant, chosen, random, device)
    else:
        yield Progress("finding a base", 0.0)
        method = CorrectedMethod(plant, chosen, find_base(problem, random, resources), random, device)

    def policy() -> Policy:
        return Policy(plant, "neural", method.value.tensors() | method.damping(), problem.hold, problem.horizon)

    first, done, began = policy(), 0.0, clock()
    if isinstance(method, CorrectedMethod):
        yield Progress("solving examples", 0.0, candidate=first)
        wanted = min(_LESSONS_PER_STEP * chosen.steps, _MOST_LESSONS)
        if lessons := find_lessons(first, wanted, random, began + _LESSONS * (deadline - began)):
            method.teacher, done = Imitation(method.value, lessons, random), _LESSONS + _IMITATION
            steps, until = _IMITATION_PER_STEP * chosen.steps, began + done * (deadline - began)
            for fraction, _, misfit in _descend(method.teacher, steps, until, clipped=True):
                metrics = {"lessons": lessons.x.shape[1], "misfit": misfit}
                yield Progress(f"imitating on {device}", _LESSONS + _IMITATION * fraction, metrics)
    stage, offers = f"training on {device}", list(_CANDIDATES)
    yield Progress(stage, done, candidate=policy() if done or options.preset == "paper" else None)
    steps = math.ceil(chosen.steps * (1 - done))
    for fraction, step, cost in _descend(method, steps, deadline, clipped=options.preset == "default"):
        due = bool(offers) and fraction >= offers[0]
        offers = [share for share in offers if share > fraction]
        metrics = {"step": step, "median_cost": cost}
        yield Progress(stage, done + (1 - done) * fraction, metrics, policy() if due else None)
    yield Progress(stage, 1.0, candidate=policy())


def _descend(method: Method, steps: int, deadline: float, clipped: bool) -> Iterator[tuple[float, int, float]]:
    """Yields the share done, the count of steps and the batch's median cost."""
    value, optimiser, began = method.value, method.optimiser, clock()
    snapshots, ceiling, caution = [copy.deepcopy(value.state_dict())], math.inf, 1.0
    typical_norm, failures = math.inf, 0
    for step in range(steps):
        # Under a time limit the schedule runs by the clock, so that it still cools down.
        fraction = max(step / steps, (clock() - began) / max(deadline - began, 1e-9))
        if fraction >= 1 or failures > _PATIENCE:
            break
        loss, costs = method.loss(fraction)
        low, cost, high = np.quantile(costs.nan_to_num(1e300, 1e300).cpu().numpy(), [0.25, 0.5, 0.75]).tolist()
        if cost > ceiling:
            snapshots = snapshots[:1]
            value.load_state_dict(snapshots[0])
            optimiser.state.clear()
            ceiling, caution, typical_norm = math.inf, caution / 2, math.inf
            continue
        ceiling = min(ceiling, cost + _RELAPSE * (method.spread + high - low))
        if step % _SNAPSHOT_EVERY == 0:
            snapshots = [snapshots[-1], copy.deepcopy(value.state_dict())]
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        longest = 1.5 * typical_norm if clipped else math.inf
        norm = float(torch.nn.utils.clip_grad_norm_(value.parameters(), longest))
        failures = 0 if math.isfinite(norm) else failures + 1
        if failures:
            continue
        typical_norm = 0.95 * typical_norm + 0.05 * min(norm, 2 * longest) if 0 < typical_norm < math.inf else norm
        optimiser.param_groups[0]["lr"] = caution * method.learning_rate(fraction)
        optimiser.step()
        yield fraction, step + 1, cost
