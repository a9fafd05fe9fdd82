"""Kernels that evaluate a basis, a train and its gradient."""

import math
from typing import NamedTuple

from ustar.models.arrays import Floats, Integers
from ustar.models.compiled.kernel import add_rows, add_scaled, copy, dot, entry, fill, kernel, multiply_rows

PIECEWISE, LEGENDRE, FOURIER, GAUSSIAN = range(4)
_FAMILY, _WIDTH, _PIECES, _TABLE, _SIZE, _LEFT, _RIGHT, _CORE = range(8)


class Packed(NamedTuple):
    """A train in flat arrays. A basis's `width` functions are those that are not zero at one point."""

    layout: Integers  # for each axis: family, width, pieces, where its table begins, size, both ranks, and its core
    tables: Floats
    cores: Floats  # each (right rank, size, left rank)
    stride: int  # at least any width times any rank
    scratch: int


@kernel
def evaluate_basis(
    family: int, width: int, pieces: int, table: Floats, x: float, values: Floats, slopes: Floats
) -> int:
    """Write the functions that are not zero at x, and their slopes. Returns the index of the first.

    A table begins with the ends of the pieces. Then come their polynomials, or the Gaussians' width and centres.
    """
    piece, count = 0, pieces
    for _ in range(32):
        half = count >> 1
        if not half:
            break
        piece, count = piece + half * int(table[piece + half] <= x), count - half
    offset, rest = x - table[piece], table[pieces + 1 + piece * width * width :]
    if family == PIECEWISE:
        for j in range(width):
            value = slope = 0.0
            for power in range(width):
                value, slope = value * offset + rest[j * width + power], slope * offset + value
            values[j], slopes[j] = value, slope
        return piece
    rate = 2 / (table[1] - table[0])
    values[0], slopes[0] = 1.0, 0.0
    if family == LEGENDRE:
        z = offset * rate - 1
        for j in range(1, width):
            values[j] = ((2 * j - 1) * z * values[j - 1] - (j - 1) * values[max(j - 2, 0)]) / j
            slopes[j] = j * rate * values[j - 1] + z * slopes[j - 1]
    elif family == FOURIER:
        for j in range(1, width):
            frequency = math.pi * rate * ((j + 1) // 2)
            phase = frequency * offset + math.pi / 2 * (j % 2)
            values[j], slopes[j] = math.sin(phase), frequency * math.cos(phase)
    else:
        for j in range(width):
            z = (x - rest[j + 1]) / rest[0]
            values[j] = math.exp(-z * z / 2)
            slopes[j] = -z / rest[0] * values[j]
    return 0


@kernel
def evaluate_train(train: Packed, x: Floats, gradient: Floats, with_gradient: bool, work: Floats) -> float:
    """One sweep forward gives the value. One more, backward, gives the gradient."""
    axes, stride, layout = len(train.layout), train.stride, train.layout
    mixed, kept = work, work[stride:]  # each axis keeps its first function, basis, slopes and the product to its left
    kept[3 * stride] = 1.0
    for k in range(axes):
        own, width, left = kept[3 * stride * k :], layout[k, _WIDTH], layout[k, _LEFT]
        values, slopes, before, after = own[stride + 1 :], own[2 * stride :], own[3 * stride :], own[6 * stride :]
        table = train.tables[layout[k, _TABLE] :]
        first = evaluate_basis(layout[k, _FAMILY], width, layout[k, _PIECES], table, x[k], values, slopes)
        own[stride] = first
        for j in range(width):
            row, value = mixed[j * left :], values[j]
            for a in range(left):
                row[a] = value * before[a]
        core, length = train.cores[layout[k, _CORE] + first * left :], layout[k, _SIZE] * left
        multiply_rows(core, length, mixed, width * left, after, layout[k, _RIGHT])
    total, behind = float(kept[3 * stride * (axes + 1)]), kept
    behind[0] = 1.0
    for k in range(axes - 1 if with_gradient else -1, -1, -1):
        own, width, left = kept[3 * stride * k :], layout[k, _WIDTH], layout[k, _LEFT]
        values, slopes, before = own[stride + 1 :], own[2 * stride :], own[3 * stride :]
        core, length = train.cores[layout[k, _CORE] + int(own[stride]) * left :], layout[k, _SIZE] * left
        fill(mixed, 0.0, width * left)
        add_rows(behind, layout[k, _RIGHT], core, length, mixed, width * left)
        fill(behind, 0.0, left)
        gradient[k] = 0.0
        for j in range(width):
            gradient[k] += slopes[j] * dot(before, mixed[j * left :], left)
            add_scaled(values[j], mixed[j * left :], behind, left)
    return total


@entry
def basis_rows(
    family: int, pieces: int, table: Floats, x: Floats, firsts: Integers, values: Floats, slopes: Floats
) -> None:
    for row in range(len(x)):
        firsts[row] = evaluate_basis(family, values.shape[1], pieces, table, x[row], values[row], slopes[row])


@entry
def train_rows(train: Packed, x: Floats, values: Floats, gradients: Floats, work: Floats) -> None:
    """With no rows in `gradients`, the values alone."""
    for row in range(len(x)):
        values[row] = evaluate_train(train, x[row], work, len(gradients) > 0, work[x.shape[1] :])
        if len(gradients):
            copy(work, gradients[row], x.shape[1])
