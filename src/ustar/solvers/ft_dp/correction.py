"""A second train for the share by which the cost to go exceeds V. It changes no control.

Interpolation on a grid acts like more noise, so V is somewhat too high where it bends sharply.
"""

import math

import numpy as np

from ustar.models.compiled.clock import clock
from ustar.models.policy.policy import Policy
from ustar.models.policy.train_law import MOST_CORRECTION, core_tensors
from ustar.models.trains.regression import Samples, alternate, regress
from ustar.models.trains.train import FunctionTrain
from ustar.solvers.ft_dp.domain import Domain
from ustar.solvers.ft_dp.level import grid
from ustar.solvers.realised import realised_costs

_SECONDS, _SHOCKS_EACH, _MOST_SAMPLES = 3.0, 2, 12_000
_NODES, _RANK, _SWEEPS, _SMOOTHNESS = 10, 3, 2, 0.03
_SURE = 4.0  # standard errors; the samples of one run are not independent


def corrected(policy: Policy, domain: Domain, random: np.random.Generator, deadline: float) -> Policy:
    """The policy as it is, unless the correction helps beyond chance on runs that it was not fitted to."""
    if (
        not (found := realised_costs(policy, _SECONDS, _SHOCKS_EACH, random, (clock() + deadline) / 2))
        or clock() > deadline
    ):
        return policy
    x, small = domain.inside(domain.points(found.points)), 4 * found.negligible
    shares = ((found.costs - found.values) / (np.abs(found.values) + small)).clip(
        -4 * MOST_CORRECTION, 4 * MOST_CORRECTION
    )
    every = Samples.of_values(x, shares)
    seen, held = every.take(np.flatnonzero(~found.is_held)[:_MOST_SAMPLES]), every.take(found.is_held)
    first = FunctionTrain.constant(grid(domain, "spline", [_NODES] * x.shape[1], x), float(shares.mean()))
    train = regress(first, seen, alternate, _RANK, random, _SWEEPS, _SMOOTHNESS)
    gains = held.targets[:, 0] ** 2 - held.errors(train)[:, 0] ** 2
    if not gains.mean() > _SURE * gains.std() / math.sqrt(len(gains)):
        return policy
    tensors = policy.tensors | core_tensors(train, "correction") | {"small_cost": np.array([small])}
    return Policy(policy.plant, policy.kind, tensors, policy.hold, policy.span)
