"""CasADi graphs as differentiable torch operations.

CasADi derives the reverse pass, and each pass is one call of machine code. Tensors on a GPU come to the host for
it: as torch operations, a graph would launch a kernel for each of its hundreds of scalar instructions.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import casadi as ca
import torch
from torch import Tensor

from ustar.models.compiled.native import Native


class Graph:
    """Maps rows to rows, in double precision. Gradients flow to the `variables`, which come first.

    Each variable has every row. A fixed argument has every row or a single one. `temper` may change
    each row's incoming gradients before they are passed back.
    """

    def __init__(
        self,
        variables: Sequence[ca.SX],
        fixed: Sequence[ca.SX],
        results: Sequence[ca.SX],
        temper: Callable[[list[ca.SX]], list[ca.SX]] = list,
    ) -> None:
        seeds = [ca.SX.sym("seed", result.numel()) for result in results]
        total = sum(ca.dot(seed, result) for seed, result in zip(temper(seeds), results, strict=True))
        offsets = [0, *accumulate(variable.numel() for variable in variables)]
        slopes = ca.vertsplit(ca.gradient(total, ca.vcat(variables)), offsets)
        self.forward = Native.of([*variables, *fixed], results, is_derivative=True)
        self.reverse = Native.of([*variables, *fixed, *seeds], slopes, is_derivative=True)
        self.no_slopes = [None] * len(fixed)

    def __call__(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        results: tuple[Tensor, ...] = _Apply.apply(self, *arguments)  # type: ignore[no-untyped-call]
        return results


def _run(function: Native, arguments: Sequence[Tensor]) -> list[Tensor]:
    first = arguments[0]
    results = [torch.empty(len(first), size, dtype=torch.float64) for size in function.result_sizes]
    tensors = [a if a.is_cpu and a.stride(1) == 1 else a.cpu().contiguous() for a in arguments] + results
    places: list[int] = []
    for tensor in tensors:
        places += (tensor.data_ptr(), 8 * tensor.stride(0) if tensor.shape[0] > 1 else 0)
    function.run(len(first), places)
    return results if first.is_cpu else [result.to(first.device) for result in results]


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Graph, *arguments: Tensor) -> tuple[Tensor, ...]:
        ctx.graph = graph
        ctx.save_for_backward(*arguments)
        return tuple(_run(graph.forward, arguments))

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_run(ctx.graph.reverse, (*ctx.saved_tensors, *seeds)), *ctx.graph.no_slopes
