"""The networks for a problem: what they see, at what scale, and how large they are."""

import math

import numpy as np
from scipy.spatial import KDTree

from ustar.models.arrays import Floats
from ustar.models.policy.policy import Policy
from ustar.models.problem import Problem
from ustar.solvers.interface import SolverError
from ustar.solvers.neural_hjb.base import Base
from ustar.solvers.neural_hjb.learned import Inputs, Learned, frequencies
from ustar.solvers.neural_hjb.neighbours import nearness
from ustar.solvers.neural_hjb.network import Network
from ustar.solvers.neural_hjb.options import Recipe, shares_weights

_NEIGHBOURS, _PAIR_WIDTH = 4, 0.5
_RADIUS = 1.5  # times the usual distance to the last neighbour
_SHARPNESS = 4.0  # a lead of one radius, as an input


def networks(problem: Problem, recipe: Recipe, base: Base, earlier: Policy | None) -> Learned:
    """New ones that start at zero, or those of an earlier policy."""
    inputs = _inputs(problem, base)
    count, lead = inputs.scaling.shape[1], inputs.pairing.shape[1]
    if earlier is None:
        pair = None
        if inputs.neighbours[0]:
            pair = Network(count + lead, math.ceil(_PAIR_WIDTH * recipe.width), min(recipe.layers, 2))
        return Learned(
            problem, inputs, base.gain / recipe.width**0.5, Network(count, recipe.width, recipe.layers), pair
        )
    tensors = earlier.tensors
    is_alike = earlier.kind == "neural" and "own_first" in tensors and not tensors["own_log_cosh"][0]
    if not is_alike or any(a.shape != b.shape for a, b in zip(inputs, Inputs.read(tensors), strict=True)):
        raise SolverError("the version to start from has a network of another shape; train without from")
    if ((frequencies(problem) > 0) != (frequencies(earlier.problem) > 0)).any() or (
        math.isinf(problem.horizon) != math.isinf(earlier.problem.horizon)
    ):
        raise SolverError("the version to start from has other periodic states, or another kind of horizon")
    gain = base.gain / len(tensors["own_output"]) ** 0.5
    pair = Network.read(tensors, "pair", gain) if "pair_first" in tensors else None
    inputs = Inputs.read(tensors)._replace(traits=inputs.traits)
    return Learned(problem, inputs, gain, Network.read(tensors, "own", gain), pair)


def _inputs(problem: Problem, base: Base) -> Inputs:
    layout, horizon, blocks = problem.layout, problem.horizon, problem.layout.agents if shares_weights(problem) else 1
    every = frequencies(problem).reshape(blocks, -1)[0]
    wraps = every > 0

    def embed(x: Floats) -> Floats:
        return np.concatenate([np.where(wraps, np.sin(x * every), x), np.cos(x * every)[..., wraps]], axis=-1)

    middles, ranging = base.middles.reshape(blocks, -1), base.ranging.reshape(blocks, -1)
    middle, ranging = middles.mean(axis=0), np.sqrt((ranging**2).mean(axis=0) + middles.var(axis=0))
    turning = np.minimum(ranging * every, 0.7)
    shifts = [embed(middle) * np.append(np.where(wraps, turning < 0.7, 1), turning[wraps] < 0.7)]
    sizes = [np.append(np.where(wraps, turning, ranging), turning[wraps])]
    traits, pairing, neighbours = np.zeros((1, 0)), np.zeros((2, len(sizes[0]))), 0
    if blocks > 1:
        traits = np.hstack([layout.constant_rows, embed(problem.start.centre.reshape(blocks, -1))])
        varies = np.ptp(traits, axis=0) > 1e-9 * np.abs(traits).max(axis=0)
        shifts += [traits.mean(axis=0), np.zeros_like(shifts[0])]
        sizes += [np.where(varies, 1.5 * traits.std(axis=0), np.inf), np.ones_like(sizes[0])]
        weights = nearness(problem) / np.where(wraps, every, 1)
        weights = np.append(weights, weights[wraps])
        pairing = np.zeros((2, len(weights) + traits.shape[1]))
        if weights.any():
            neighbours = min(_NEIGHBOURS, blocks - 1)
            paths = base.centres.reshape(len(base.times), blocks, -1)[::20]
            clouds = embed(np.concatenate([paths, problem.start.centre.reshape(1, blocks, -1)])) * weights
            usual = np.median([KDTree(cloud).query(cloud, [neighbours + 1])[0] for cloud in clouds])
            pairing[0, : len(weights)] = weights * sizes[0] / (_RADIUS * max(float(usual), 2.0))
            pairing[1] = np.maximum(_SHARPNESS * pairing[0], 1)
    block = layout.parameters
    is_timed = math.isfinite(horizon)
    shifts += [(block.low + block.high) / 2, np.array([horizon / 2, math.log(horizon) - 1] if is_timed else [0, 0])]
    sizes += [(block.high - block.low) / 3.4, np.array([horizon / 2, 1])]
    return Inputs(
        traits, np.array([np.concatenate(shifts), 1 / np.concatenate(sizes)]), pairing, np.array([neighbours])
    )
