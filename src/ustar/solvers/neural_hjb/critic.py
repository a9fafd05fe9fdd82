"""A second network for what the cost to go exceeds Φ by, fitted to runs of the policy as it is served.

Φ is shaped mostly by the controls that its slopes give, and knows nothing of the projection. This makes `value` a
cost to go, and changes no control.
"""

import math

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
from ustar.solvers.streams import STREAMS, in_streams

_SECONDS, _SAMPLES, _FEWEST_SAMPLES = 14.0, 36_000, 500  # of runs on one core; from all of them
_MOST_RUNS, _SHOCKS_EACH = 150, 15  # from starts in each stream; shocked runs for each
_EARLY = 4  # the power that crowds samples towards the beginning of a run, where states vary most
_WIDTH, _LAYERS, _STEPS, _ROWS, _LEARNING_RATE = 64, 3, 1600, 512, 0.02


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
    count = min(round(effort * _SECONDS / run_seconds(policy) / STREAMS / (1 + _SHOCKS_EACH)), _MOST_RUNS)
    if problem.is_noisy or not count:
        return policy
    until, each = (clock() + deadline) / 2, int(np.clip(_SAMPLES / count / STREAMS / (1 + _SHOCKS_EACH), 4, 16))
    streams = in_streams(lambda own: _samples(policy, count, each, own, until), random)
    t, x, parameters, costs, values = (np.concatenate(parts) for parts in zip(*streams, strict=True))
    if len(t) < _FEWEST_SAMPLES:
        return policy
    negligible = NEGLIGIBLE * np.median(np.abs(costs[::each])) + 1e-300
    root = np.sqrt(np.abs(values) + 4 * negligible)
    excess, units = (costs - values) / root, (np.abs(costs) + negligible) / root
    gain = (float(np.abs(excess).mean()) + 1e-300) / (_WIDTH * len(inputs.traits)) ** 0.5
    critic = Learned(problem, inputs, gain, Network(inputs.scaling.shape[1], _WIDTH, _LAYERS)).to(device)
    # Some runs are kept back, to tell whether the critic has learned more than its own data.
    is_held = np.arange(len(t)) // each % 10 == 0
    table = [t, x, parameters, excess, units]
    fit = _Fit(critic, [part[~is_held] for part in table], random)
    for _ in descend(fit, math.ceil(effort * _STEPS), deadline):
        pass
    with torch.no_grad():
        error = fit.loss(*(torch.as_tensor(part[is_held], device=device) for part in table))[0]
    if not error < np.sqrt(1e-4 + (excess / units)[is_held] ** 2).mean():
        return policy
    tensors = policy.tensors | critic.own.tensors("critic", gain) | {"small_cost": np.array([4 * negligible])}
    return Policy(policy.plant, "neural", tensors, policy.hold, policy.span)


def _samples(policy: Policy, count: int, each: int, random: np.random.Generator, deadline: float) -> tuple[Floats, ...]:
    """Points on runs from starts and shocks: t, x, the parameters, the cost from there, and Φ."""
    problem, is_timed = policy.problem, math.isfinite(policy.problem.horizon)
    conditions = Conditions(policy.hold, min(policy.hold, problem.step), policy.span, deadline=deadline)
    begun = scenarios.starts(policy.plant, random, count)
    runs = policy.simulate(begun, conditions)
    shocked = scenarios.along(policy.plant, begun, runs, random, _SHOCKS_EACH * count, shocked=True)
    found = []
    for cases, paths in ((begun, runs), (shocked, policy.simulate(shocked, conditions))):
        rows = np.flatnonzero(np.isfinite(outcome(problem, paths))).repeat(each)
        shares = random.random(len(rows)) ** _EARLY * (np.arange(len(rows)) % each > 0)
        # A run that is cut off at the span leaves out the later costs of its later points.
        shares *= np.where(is_timed | (paths.stop[rows] >= 0), 1, 0.5)
        k = (shares * (paths.samples[rows] - 1)).astype(int)
        t = paths.t[rows, k]
        costs = (paths.cost[rows] - paths.paid[rows, k]) * np.exp(problem.discount * (t - cases.t[rows]))
        points = Cases(t * is_timed, paths.x[rows, k], cases.parameters[rows])
        found.append((*points, costs, policy.control(points, policy.hold).value))
    return tuple(np.concatenate(parts) for parts in zip(*found, strict=True))
