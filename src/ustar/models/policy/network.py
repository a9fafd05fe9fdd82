"""A residual network N(s) = wᵀa, where a = σ(K₀s + b₀) and then a += σ(Kₗa + bₗ) for each further layer.

σ(z) is √(1 + z²), or the paper's log(eᶻ + e⁻ᶻ).
"""

import math
from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import add_scaled, copy, dot, fill, kernel
from ustar.models.policy.tensors import Tensors


class Network(NamedTuple):
    first: Floats  # (inputs, width)
    hidden: Floats  # (layers, width, width), each from its rows to its columns
    biases: Floats  # (layers + 1, width)
    output: Floats  # (width,)
    log_cosh: bool


def read_network(tensors: Tensors, name: str, inputs: int) -> Network:
    """One that is not stored has no width, and is 0."""
    if f"{name}_first" not in tensors.arrays:
        return Network(np.zeros((inputs, 0)), np.zeros((0, 0, 0)), np.zeros((1, 0)), np.zeros(0), False)
    first = tensors.take(f"{name}_first", inputs, None)
    width = first.shape[1]
    hidden = tensors.take(f"{name}_hidden", None, width, width)
    biases, output = tensors.take(f"{name}_biases", len(hidden) + 1, width), tensors.take(f"{name}_output", width)
    return Network(first, hidden, biases, output, bool(tensors.take(f"{name}_log_cosh", 1)[0]))


@kernel
def _activate(network: Network, z: Floats, a: Floats, width: int) -> None:
    """Add σ(z) to a, and overwrite z with σ'(z)."""
    if network.log_cosh:
        for i in range(width):
            a[i] += abs(z[i]) + math.log1p(math.exp(-2 * abs(z[i])))
            z[i] = math.tanh(z[i])
    else:
        for i in range(width):
            root = math.sqrt(1 + z[i] * z[i])
            a[i] += root
            z[i] /= root


@kernel
def _add_product(row: Floats, matrix: Floats, out: Floats) -> None:
    """out += row @ matrix, four rows at a time so that `out` is stored less often."""
    rows, width = matrix.shape
    for i in range(0, rows - 3, 4):
        a, b, c, d = row[i], row[i + 1], row[i + 2], row[i + 3]
        first, second, third, fourth = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
        for j in range(width):
            out[j] += a * first[j] + b * second[j] + c * third[j] + d * fourth[j]
    for i in range(rows - rows % 4, rows):
        add_scaled(row[i], matrix[i], out, width)


@kernel
def evaluate_network(network: Network, s: Floats, gradient: Floats, work: Floats) -> float:
    """Returns N and writes ∂N/∂s. `work` holds (layers + 2) · width numbers."""
    (inputs, width), layers = network.first.shape, len(network.hidden)
    a, slopes = work, work[width:]
    fill(a, 0.0, width)
    for layer in range(layers + 1):
        z = slopes[layer * width :]
        copy(network.biases[layer], z, width)
        if layer:
            _add_product(a, network.hidden[layer - 1], z)
        else:
            _add_product(s, network.first, z)
        _activate(network, z, a, width)
    value = dot(network.output, a, width)
    copy(network.output, a, width)
    for layer in range(layers, -1, -1):
        z = slopes[layer * width :]
        for i in range(width):
            z[i] *= a[i]
        for i in range(width if layer else 0):
            a[i] += dot(network.hidden[layer - 1, i], z, width)
    for i in range(inputs):
        gradient[i] = dot(network.first[i], slopes, width)
    return value
