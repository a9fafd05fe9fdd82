"""A second network for what the cost to go exceeds Φ by, fitted to runs of the policy as it is served.

Φ is shaped mostly by the controls that its slopes give, and knows nothing of the projection. This makes `value` a
cost to go, and changes no control.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.policy.policy import Policy
from ustar.models.simulation import Cases, Conditions
from ustar.solvers import scenarios
from ustar.solvers.neural_hjb.descent import descend
from ustar.solvers.neural_hjb.learned import Inputs, Learned
from ustar.solvers.neural_hjb.network import Network
from ustar.solvers.neural_hjb.replay import Batch
from ustar.solvers.neural_hjb.soap import Soap
from ustar.solvers.outcomes import NEGLIGIBLE, outcome, run_seconds

_SECONDS, _STREAMS, _SAMPLES = 6.0, 8, 16  # of runs on one core; that share them; from each run
_FEWEST_RUNS, _MOST_RUNS, _SHOCKS_EACH = 1, 300, 5  # from starts in each stream; shocked runs for each
_EARLY = 4  # the power that crowds samples towards the beginning of a run, where states vary most
_WIDTH, _LAYERS, _STEPS, _ROWS, _LEARNING_RATE = 64, 3, 1200, 512, 0.02


class _Fit:
    spread = math.inf

    def __init__(self, value: Learned, table: list[Floats], random: np.random.Generator) -> None:
        self.value, self.optimiser, self._table, self._random = value, Soap(value.parameters(), 0.0), table, random

    def learning_rate(self, fraction: float) -> float:
        return _LEARNING_RATE * min(50 * fraction + 0.05, 1.2 * (1 - fraction) + 0.005, 1)

    def draw(self, fraction: float) -> Batch:
        rows = self._random.integers(len(self._table[0]), size=max(_ROWS // self.value.blocks, 8))
        return [part[rows] for part in self._table]

    def loss(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        t, x, parameters, excess, unit = batch
        found = self.value.bind()(x, self.value.others(t, parameters[:, None], 1)[0][:, 0], True)[0]
        misfits = (1e-4 + ((found - excess) / unit).square()).sqrt()
        return misfits.mean(), misfits.detach()


def with_critic(
    policy: Policy, effort: float, random: np.random.Generator, device: torch.device, deadline: float
) -> Policy:
    """Under noise a run says too little about its mean, and the policy stays as it is."""
    problem, inputs = policy.problem, Inputs.read(policy.tensors)
    count = min(int(effort * _SECONDS / run_seconds(policy) / _STREAMS / (1 + _SHOCKS_EACH)), _MOST_RUNS)
    if problem.is_noisy or count < _FEWEST_RUNS:
        return policy
    until = (clock() + deadline) / 2
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _STREAMS)) as threads:
        streams = list(threads.map(lambda own: _samples(policy, count, own, until), random.spawn(_STREAMS)))
    t, x, parameters, costs, values = (np.concatenate(parts) for parts in zip(*streams, strict=True))
    if len(t) < _SHOCKS_EACH * _STREAMS * _SAMPLES:
        return policy
    excess, units = costs - values, np.abs(costs) + NEGLIGIBLE * np.median(np.abs(costs[::_SAMPLES])) + 1e-300
    gain = (float(np.abs(excess).mean()) + 1e-300) / (_WIDTH * len(inputs.traits)) ** 0.5
    critic = Learned(problem, inputs, gain, Network(inputs.scaling.shape[1], _WIDTH, _LAYERS)).to(device)
    # Some runs are kept back, to tell whether the critic has learned more than its own data.
    is_held = np.arange(len(t)) // _SAMPLES % 10 == 0
    table = [t, x, parameters, excess, units]
    fit = _Fit(critic, [part[~is_held] for part in table], random)
    for _ in descend(fit, math.ceil(effort * _STEPS), deadline):
        pass
    with torch.no_grad():
        error = fit.loss(*(torch.as_tensor(part[is_held], device=device) for part in table))[0]
    if not error < np.sqrt(1e-4 + (excess / units)[is_held] ** 2).mean():
        return policy
    return Policy(policy.plant, "neural", policy.tensors | critic.own.tensors("critic", gain), policy.hold, policy.span)


def _samples(policy: Policy, count: int, random: np.random.Generator, deadline: float) -> tuple[Floats, ...]:
    """Points on runs from starts and shocks: t, x, the parameters, the cost from there, and Φ."""
    problem, is_timed = policy.problem, math.isfinite(policy.problem.horizon)
    conditions = Conditions(policy.hold, min(policy.hold, problem.step), policy.span, deadline=deadline)
    begun = scenarios.starts(policy.plant, random, count)
    runs = policy.simulate(begun, conditions)
    shocked = scenarios.along(policy.plant, begun, runs, random, _SHOCKS_EACH * count, shocked=True)
    found = []
    for cases, paths in ((begun, runs), (shocked, policy.simulate(shocked, conditions))):
        rows = np.flatnonzero(np.isfinite(outcome(problem, paths))).repeat(_SAMPLES)
        shares = random.random(len(rows)) ** _EARLY * (np.arange(len(rows)) % _SAMPLES > 0)
        # A run that is cut off at the span leaves out the later costs of its later points.
        shares *= np.where(is_timed | (paths.stop[rows] >= 0), 1, 0.5)
        k = (shares * (paths.samples[rows] - 1)).astype(int)
        t = paths.t[rows, k]
        costs = (paths.cost[rows] - paths.paid[rows, k]) * np.exp(problem.discount * (t - cases.t[rows]))
        points = Cases(t * is_timed, paths.x[rows, k], cases.parameters[rows])
        found.append((*points, costs, policy.control(points, policy.hold).value))
    return tuple(np.concatenate(parts) for parts in zip(*found, strict=True))
