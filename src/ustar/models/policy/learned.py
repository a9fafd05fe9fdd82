"""The learned part of a value function: one network summed over blocks of x, and one over near pairs of blocks.

A block is all of x, or one agent. Its inputs are, in order: its states, with a sine for each periodic one; the
cosines; its traits; with several blocks, the mean of their scaled states and cosines; the parameters; t; and
log(horizon - t + END_OFFSET · horizon). With no horizon the last two are 0.

A pair's inputs are the first block's and then its lead over the second. The pair's term is weighted by
(1 - distance²)², and only each block's nearest neighbours have one.
"""

import math
from typing import NamedTuple

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import add_scaled, copy, fill, kernel
from ustar.models.errors import InputError
from ustar.models.plant import Plant
from ustar.models.policy.network import Network, evaluate_network, read_network
from ustar.models.policy.tensors import Tensors
from ustar.models.problem import Problem

END_OFFSET = 0.02


class Learned(NamedTuple):
    own: Network
    pair: Network
    traits: Floats  # (blocks, traits)
    scaling: Floats  # (2, inputs): each is less the first row, times the second
    pairing: Floats  # (2, embedded + traits): what a lead is multiplied by in the distance, and as an input
    embedded: int  # states and cosines
    neighbours: int
    scratch: int
    operations: int


def read_learned(problem: Problem, tensors: Tensors, name: str, paired: bool) -> Learned:
    """With the network `name` for each block."""
    layout = problem.layout
    blocks = 1 if len(tensors.take("traits", None, None)) == 1 else layout.agents
    traits = tensors.take("traits", blocks, None)
    embedded = layout.agents // blocks * (layout.states.size + int(layout.states.each("periodic").sum()))
    lead = embedded + traits.shape[1]
    inputs = lead + embedded * (blocks > 1) + layout.parameters.size + 2
    own, pair = read_network(tensors, name, inputs), read_network(tensors, "pair", inputs + lead)
    neighbours = int(tensors.take("neighbours", 1)[0]) * paired
    if not 0 <= neighbours < blocks:
        raise InputError.at("/tensors/neighbours", f"found {neighbours}; expected 0 to {blocks - 1}")
    return Learned(
        own,
        pair,
        traits,
        tensors.take("scaling", 2, inputs),
        tensors.take("pairing", 2, lead),
        embedded,
        neighbours,
        (2 * blocks + 4) * inputs
        + 2 * blocks
        + own.biases.size
        + pair.biases.size
        + 2 * (len(own.output) + len(pair.output)),
        2 * blocks * (own.first.size + own.hidden.size + neighbours * (pair.first.size + pair.hidden.size + blocks)),
    )


@kernel
def _frequency(plant: Plant, index: int) -> float:
    k = index % plant.states
    return 2 * math.pi / float(plant.walls[1, k] - plant.walls[0, k]) if plant.walls[2, k] else 0.0


@kernel
def _write_inputs(learned: Learned, plant: Plant, t: float, x: Floats, parameters: Floats, rows: Floats) -> None:
    (blocks, traits), inputs, embedded = learned.traits.shape, learned.scaling.shape[1], learned.embedded
    size = plant.agents * plant.states // blocks
    for block in range(blocks):
        s, cosine = rows[block * inputs :], size
        fill(s, 0.0, inputs)
        copy(x[block * size :], s, size)
        for a in range(size if embedded > size else 0):
            if _frequency(plant, a):
                phase = s[a] * _frequency(plant, a)
                s[a], s[cosine], cosine = math.sin(phase), math.cos(phase), cosine + 1
        copy(learned.traits[block], s[embedded:], traits)
        copy(parameters, s[inputs - 2 - len(parameters) :], len(parameters))
        if math.isfinite(plant.horizon):
            s[inputs - 2], s[inputs - 1] = t, math.log(plant.horizon * (1 + END_OFFSET) - t)
        for a in range(inputs):
            s[a] = (s[a] - learned.scaling[0, a]) * learned.scaling[1, a]
    if blocks > 1:
        mean = rows[embedded + traits :]
        fill(mean, 0.0, embedded)
        for block in range(blocks):
            add_scaled(1 / blocks, rows[block * inputs :], mean, embedded)
        for block in range(1, blocks):
            copy(mean, mean[block * inputs :], embedded)


@kernel
def _add_pairs(learned: Learned, block: int, rows: Floats, slopes: Floats, with_gradient: bool, work: Floats) -> float:
    """The terms of one block with its neighbours. `slopes` is laid out as the inputs' `rows` are."""
    blocks, inputs, lead = len(learned.traits), learned.scaling.shape[1], learned.pairing.shape[1]
    squares, near, work = work, work[blocks:], work[2 * blocks :]
    s, slope, work = work, work[2 * inputs :], work[4 * inputs :]
    ours, count, value = rows[block * inputs :], 0, 0.0
    for other in range(blocks):
        square = 0.0
        for a in range(learned.embedded):
            square += ((ours[a] - rows[other * inputs + a]) * learned.pairing[0, a]) ** 2
        if square < 1 and other != block:
            squares[count], near[count], count = square, other, count + 1
    for _ in range(min(count, learned.neighbours)):
        nearest = 0
        for k in range(count):
            nearest = k if squares[k] < squares[nearest] else nearest
        other, room = int(near[nearest]), 1 - squares[nearest]
        squares[nearest] = 1.0
        copy(ours, s, inputs)
        for a in range(lead):
            s[inputs + a] = (ours[a] - rows[other * inputs + a]) * learned.pairing[1, a]
        term = evaluate_network(learned.pair, s, slope, with_gradient, work)
        value += room * room * term
        add_scaled(room * room, slope, slopes[block * inputs :], inputs)
        for a in range(learned.embedded):
            apart = (ours[a] - rows[other * inputs + a]) * learned.pairing[0, a] ** 2
            push = room * (room * slope[inputs + a] * learned.pairing[1, a] - 4 * term * apart)
            slopes[block * inputs + a] += push
            slopes[other * inputs + a] -= push
    return value


@kernel
def evaluate_learned(
    learned: Learned,
    plant: Plant,
    t: float,
    x: Floats,
    parameters: Floats,
    gradient: Floats,
    with_gradient: bool,
    work: Floats,
) -> float:
    """Returns the sum, and adds its slopes in x to `gradient`."""
    (blocks, traits), inputs, embedded = learned.traits.shape, learned.scaling.shape[1], learned.embedded
    size, value = plant.agents * plant.states // blocks, 0.0
    rows, slopes, work = work, work[blocks * inputs :], work[2 * blocks * inputs :]
    _write_inputs(learned, plant, t, x, parameters, rows)
    for block in range(blocks):
        value += evaluate_network(learned.own, rows[block * inputs :], slopes[block * inputs :], with_gradient, work)
    for block in range(blocks if learned.neighbours else 0):
        value += _add_pairs(learned, block, rows, slopes, with_gradient, work)
    if not with_gradient:
        return value
    fill(work, 0.0, embedded)
    for block in range(blocks if blocks > 1 else 0):
        add_scaled(1 / blocks, slopes[block * inputs + embedded + traits :], work, embedded)
    for block in range(blocks):
        slope, cosine = slopes[block * inputs :], size
        for a in range(embedded):
            slope[a] = (slope[a] + work[a]) * learned.scaling[1, a]
        for a in range(size if embedded > size else 0):
            if _frequency(plant, a):
                phase = x[block * size + a] * _frequency(plant, a)
                slope[a] = (slope[a] * math.cos(phase) - slope[cosine] * math.sin(phase)) * _frequency(plant, a)
                cosine += 1
        add_scaled(1.0, slope, gradient[block * size :], size)
    return value
