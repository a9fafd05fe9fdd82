"""The training loop that both presets share."""

import copy
import math
from collections.abc import Iterator

import numpy as np
import torch

from ustar.models.compiled.clock import clock
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.solvers.interface import Progress, Resources
from ustar.solvers.neural_hjb.base import find_base
from ustar.solvers.neural_hjb.corrected import CorrectedMethod
from ustar.solvers.neural_hjb.options import NeuralOptions, recipe
from ustar.solvers.neural_hjb.paper import PaperMethod

_CANDIDATES = (0.3, 0.6, 0.8, 0.9)  # shares of the training at which the policy is offered, besides both ends
_SNAPSHOT_EVERY = 20
_RELAPSE = 3.0  # a median cost this many times its usual scatter above the best so far undoes the last steps
_PATIENCE = 50  # steps in a row without a finite gradient


def choose_device(wanted: str) -> torch.device:
    return torch.device(("cuda" if torch.cuda.is_available() else "cpu") if wanted == "auto" else wanted)


def solve(plant: GuardedPlant, options: NeuralOptions, resources: Resources) -> Iterator[Progress]:
    problem, device = plant.problem, choose_device(resources.device)
    chosen, random = recipe(problem, options), np.random.default_rng(options.seed)
    torch.manual_seed(options.seed)
    method: CorrectedMethod | PaperMethod
    if options.preset == "paper":
        method = PaperMethod(plant, chosen, random, device)
    else:
        yield Progress("finding a base", 0.0)
        method = CorrectedMethod(plant, chosen, find_base(problem, random, resources), random, device)
    value, optimiser, stage = method.value, method.optimiser, f"training on {device}"

    def policy() -> Policy:
        return Policy(plant, "neural", value.tensors() | method.damping(), problem.hold, problem.horizon)

    yield Progress(stage, 0.0, candidate=policy())
    began, offers = clock(), list(_CANDIDATES)
    snapshots, ceiling, caution, typical_norm, failures = (
        [copy.deepcopy(value.state_dict())],
        math.inf,
        1.0,
        math.inf,
        0,
    )
    for step in range(chosen.steps):
        # Under a time limit the schedule runs by the clock, so that it still cools down.
        fraction = max(step / chosen.steps, (clock() - began) / max(resources.deadline - began, 1e-9))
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
        longest = 1.5 * typical_norm if options.preset == "default" else math.inf
        norm = float(torch.nn.utils.clip_grad_norm_(value.parameters(), longest))
        failures = 0 if math.isfinite(norm) else failures + 1
        if failures:
            continue
        typical_norm = 0.95 * typical_norm + 0.05 * min(norm, 2 * longest) if 0 < typical_norm < math.inf else norm
        optimiser.param_groups[0]["lr"] = caution * method.learning_rate(fraction)
        optimiser.step()
        due = bool(offers) and fraction >= offers[0]
        offers = [share for share in offers if share > fraction]
        yield Progress(stage, fraction, {"step": step + 1, "median_cost": cost}, policy() if due else None)
    yield Progress(stage, 1.0, candidate=policy())
