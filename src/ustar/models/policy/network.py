"""A residual network N(s) = wᵀa, where a = σ(K₀s + b₀) and then a += σ(Kₗa + bₗ) for each further layer.

σ(z) is √(1 + z²), or the paper's log(eᶻ + e⁻ᶻ).
"""

import math
from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import add_rows, add_scaled, copy, dot, fill, kernel, multiply_rows
from ustar.models.policy.tensors import Tensors


class Network(NamedTuple):
    inputs: int
    first: Floats  # (inputs · width,)
    hidden: Floats  # (layers, width · width), each from its rows to its columns
    biases: Floats  # (layers + 1, width)
    output: Floats  # (width,)
    log_cosh: bool


def read_network(tensors: Tensors, name: str, inputs: int) -> Network:
    """One that is not stored has no width, and is 0."""
    if f"{name}_first" not in tensors.arrays:
        return Network(inputs, np.zeros(0), np.zeros((0, 0)), np.zeros((1, 0)), np.zeros(0), False)
    first = tensors.take(f"{name}_first", inputs, None)
    width = first.shape[1]
    hidden = tensors.take(f"{name}_hidden", None, width, width)
    biases, output = tensors.take(f"{name}_biases", len(hidden) + 1, width), tensors.take(f"{name}_output", width)
    return Network(
        inputs,
        first.ravel(),
        hidden.reshape(len(hidden), width**2),
        biases,
        output,
        bool(tensors.take(f"{name}_log_cosh", 1)[0]),
    )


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
def evaluate_network(network: Network, s: Floats, gradient: Floats, with_gradient: bool, work: Floats) -> float:
    """Returns N and writes ∂N/∂s. `work` holds (layers + 3) · width numbers."""
    inputs, width, layers = network.inputs, len(network.output), len(network.hidden)
    a, back, slopes = work, work[width:], work[2 * width :]
    fill(a, 0.0, width)
    for layer in range(layers + 1):
        z = slopes[layer * width :]
        copy(network.biases[layer], z, width)
        if layer:
            add_rows(a, width, network.hidden[layer - 1], width, z, width)
        else:
            add_rows(s, inputs, network.first, width, z, width)
        _activate(network, z, a, width)
    value = dot(network.output, a, width)
    if not with_gradient:
        return value
    copy(network.output, a, width)
    for layer in range(layers, -1, -1):
        z = slopes[layer * width :]
        for i in range(width):
            z[i] *= a[i]
        if layer:
            multiply_rows(network.hidden[layer - 1], width, z, width, back, width)
            add_scaled(1.0, back, a, width)
    multiply_rows(network.first, width, slopes, width, gradient, inputs)
    return value
