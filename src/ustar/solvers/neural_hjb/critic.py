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
from ustar.solvers.neural_hjb.descent import descend
from ustar.solvers.neural_hjb.learned import Inputs, Learned
from ustar.solvers.neural_hjb.network import Network
from ustar.solvers.neural_hjb.replay import Batch
from ustar.solvers.neural_hjb.soap import Soap
from ustar.solvers.realised import realised_costs

_SECONDS, _SHOCKS_EACH = 14.0, 15  # of runs on one core; after shocks V is least right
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
    if problem.is_noisy or not (
        found := realised_costs(policy, effort * _SECONDS, _SHOCKS_EACH, random, (clock() + deadline) / 2)
    ):
        return policy
    (t, x, parameters), costs, values, negligible, is_held = found
    root = np.sqrt(np.abs(values) + 4 * negligible)
    excess, units = (costs - values) / root, (np.abs(costs) + negligible) / root
    gain = (float(np.abs(excess).mean()) + 1e-300) / (_WIDTH * len(inputs.traits)) ** 0.5
    critic = Learned(problem, inputs, gain, Network(inputs.scaling.shape[1], _WIDTH, _LAYERS)).to(device)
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
