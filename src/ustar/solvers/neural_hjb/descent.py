"""The loop that every stage of training shares."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ustar.models.compiled.clock import clock
from ustar.solvers.neural_hjb.replay import Batch, Replayed

_SNAPSHOT_EVERY = 20
_RELAPSE = 3.0  # a median cost this many times its usual scatter above the best so far undoes the last steps
_PATIENCE = 50  # steps in a row without a finite gradient
_RESTART = 20  # steps over which the learning rate comes back after a resumption


class Method(Protocol):
    @property
    def value(self) -> nn.Module: ...

    @property
    def optimiser(self) -> torch.optim.Optimizer: ...

    @property
    def spread(self) -> float: ...

    def learning_rate(self, fraction: float) -> float: ...

    def draw(self, fraction: float) -> Batch:
        """All that is random in one step, in the same shapes each time."""

    def loss(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        """What to minimise, and each run's own cost. It must suit `Replayed`."""


def descend(
    method: Method, steps: int, deadline: float, clipped: bool = True, done: float = 0.0
) -> Iterator[tuple[float, int, float]]:
    """Goes on from the share `done`. Yields the share done, the count of steps and the batch's median cost."""
    value, optimiser, weights = method.value, method.optimiser, list(method.value.parameters())

    def slopes(*batch: Tensor) -> Sequence[Tensor]:
        loss, costs = method.loss(*batch)
        return costs, *torch.autograd.grad(loss, weights, materialize_grads=True)

    replayed, began, first = Replayed(slopes, weights[0].device), clock(), round(done * steps)
    snapshots, ceiling, caution = [copy.deepcopy(weights)], math.inf, 1.0
    typical_norm, failures = math.inf, 0
    for step in range(first, steps):
        # Under a time limit the schedule runs by the clock, so that it still cools down.
        fraction = max(step / steps, done + (1 - done) * (clock() - began) / max(deadline - began, 1e-9))
        if fraction >= 1 or clock() > deadline or failures > _PATIENCE:
            break
        costs, *gradients = replayed(method.draw(fraction))
        began = clock() if step == first else began  # the first step compiles
        low, cost, high = np.quantile(costs.nan_to_num(1e300, 1e300).cpu().numpy(), [0.25, 0.5, 0.75]).tolist()
        if cost > ceiling:
            snapshots = snapshots[:1]
            for weight, kept in zip(weights, snapshots[0], strict=True):
                weight.data.copy_(kept.data)
            optimiser.state.clear()
            ceiling, caution, typical_norm = math.inf, caution / 2, math.inf
            continue
        ceiling = min(ceiling, cost + _RELAPSE * (method.spread + high - low))
        if step % _SNAPSHOT_EVERY == 0:
            snapshots = [snapshots[-1], copy.deepcopy(weights)]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.contiguous()
        longest = 1.5 * typical_norm if clipped else math.inf
        norm = float(torch.nn.utils.clip_grad_norm_(value.parameters(), longest))
        failures = 0 if math.isfinite(norm) else failures + 1
        if failures:
            continue
        typical_norm = 0.95 * typical_norm + 0.05 * min(norm, 2 * longest) if 0 < typical_norm < math.inf else norm
        restart = min((step - first + 1) / _RESTART, 1) if done else 1
        optimiser.param_groups[0]["lr"] = caution * restart * method.learning_rate(fraction)
        optimiser.step()
        yield fraction, step + 1, cost
