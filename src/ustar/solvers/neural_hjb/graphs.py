"""CasADi graphs as differentiable torch operations.

CasADi derives the reverse pass. Each pass is one call of machine code on the CPU, and one kernel on a GPU.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import casadi as ca
import torch
from torch import Tensor

from ustar.models.compiled.native import Native
from ustar.models.compiled.program import flatten
from ustar.solvers.neural_hjb.cuda_kernel import CudaKernel


class Pass:
    """Maps rows to rows, in double precision. The first argument has every row; each other has every row or one."""

    def __init__(self, arguments: Sequence[ca.SX], results: Sequence[ca.SX]) -> None:
        self.program = flatten(arguments, results, is_derivative=True)

    @cached_property
    def _native(self) -> Native:
        return Native(self.program)

    @cached_property
    def _kernel(self) -> CudaKernel:
        return CudaKernel(self.program, torch.device("cuda"))

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        first = arguments[0]
        results = [first.new_empty(len(first), size) for size in self.program.result_sizes]
        tensors = [a if a.stride(1) == 1 else a.contiguous() for a in arguments] + results
        places: list[int] = []
        for tensor in tensors:
            places += (tensor.data_ptr(), 8 * tensor.stride(0) if tensor.shape[0] > 1 else 0)
        (self._native if first.is_cpu else self._kernel).run(len(first), places)
        return results


class Graph:
    """A `Pass` whose gradients flow to the `variables`, which come first and have every row.

    `temper` may change each row's incoming gradients before they are passed back.
    """

    def __init__(
        self,
        variables: Sequence[ca.SX],
        fixed: Sequence[ca.SX],
        results: Sequence[ca.SX],
        temper: Callable[[list[ca.SX]], list[ca.SX]] = list,
    ) -> None:
        self._parts, self.no_slopes = (variables, fixed, results, temper), [None] * len(fixed)

    @cached_property
    def forward(self) -> Pass:
        variables, fixed, results, _ = self._parts
        return Pass([*variables, *fixed], results)

    @cached_property
    def reverse(self) -> Pass:
        variables, fixed, results, temper = self._parts
        seeds = [ca.SX.sym("seed", result.numel()) for result in results]
        total = sum(ca.dot(seed, result) for seed, result in zip(temper(seeds), results, strict=True))
        offsets = [0, *accumulate(variable.numel() for variable in variables)]
        return Pass([*variables, *fixed, *seeds], ca.vertsplit(ca.gradient(total, ca.vcat(variables)), offsets))

    def __call__(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        results: tuple[Tensor, ...] = _Apply.apply(self, *arguments)  # type: ignore[no-untyped-call]
        return results


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Graph, *arguments: Tensor) -> tuple[Tensor, ...]:
        ctx.graph = graph
        ctx.save_for_backward(*arguments)
        return tuple(graph.forward(*arguments))

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.graph.reverse(*ctx.saved_tensors, *seeds), *ctx.graph.no_slopes
