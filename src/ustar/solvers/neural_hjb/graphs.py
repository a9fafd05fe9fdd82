"""CasADi graphs as differentiable torch operations.

CasADi derives the reverse pass. On the CPU each pass is one call of machine code; on another device its
instructions run as torch operations.
"""

from collections.abc import Callable, Sequence
from typing import Any

import casadi as ca
import torch
from torch import Tensor

from ustar.models.compiled.native import Native
from ustar.models.compiled.program import Program, flatten

Runner = Callable[[Sequence[Tensor], int], list[Tensor]]

_SAME_NAME = "add sub mul div neg sin cos tan asin acos atan atan2 sinh cosh tanh exp log sqrt floor sign pow fmin fmax"
_TABLE: dict[int, Callable[..., Tensor]] = {
    **{getattr(ca, f"OP_{name.upper()}"): getattr(torch, name) for name in _SAME_NAME.split()},
    ca.OP_CONSTPOW: torch.pow,
    ca.OP_FABS: torch.abs,
    ca.OP_SQ: torch.square,
    ca.OP_TWICE: lambda a: a + a,
    ca.OP_INV: torch.reciprocal,
    ca.OP_LT: lambda a, b: (a < b).double(),
    ca.OP_LE: lambda a, b: (a <= b).double(),
    ca.OP_EQ: lambda a, b: (a == b).double(),
    ca.OP_NE: lambda a, b: (a != b).double(),
    ca.OP_NOT: lambda a: (a == 0).double(),
    ca.OP_AND: lambda a, b: torch.logical_and(a, b).double(),
    ca.OP_OR: lambda a, b: torch.logical_or(a, b).double(),
    ca.OP_IF_ELSE_ZERO: lambda a, b: torch.where(a != 0, b, 0.0),
}
_DERIVATIVE_TABLE = _TABLE | {
    ca.OP_MUL: lambda a, b: torch.where(torch.logical_and(a, b), a * b, 0.0),
    ca.OP_DIV: lambda a, b: torch.where(a != 0, a / b, 0.0),
}


def as_machine_code(program: Program) -> Runner:
    native = Native(program)

    def run(arguments: Sequence[Tensor], rows: int) -> list[Tensor]:
        results = [torch.empty(rows, size, dtype=torch.float64) for size in program.result_sizes]
        tensors = [a if a.stride(1) == 1 else a.contiguous() for a in arguments] + results
        places: list[int] = []
        for tensor in tensors:
            places += (tensor.data_ptr(), 8 * tensor.stride(0) if tensor.shape[0] > 1 else 0)
        native.run(rows, places)
        return results

    return run


def as_torch_operations(program: Program, device: torch.device) -> Runner:
    table = _DERIVATIVE_TABLE if program.is_derivative else _TABLE
    constants = torch.tensor([i.constant for i in program.instructions], dtype=torch.float64, device=device)

    def run(arguments: Sequence[Tensor], rows: int) -> list[Tensor]:
        results = [constants.new_zeros(rows, size) for size in program.result_sizes]
        held: dict[int, Tensor] = {}
        for k, (operation, register, reads, _) in enumerate(program.instructions):
            if operation == ca.OP_OUTPUT:
                results[reads[0]][:, reads[1]] = held[register]
            elif operation == ca.OP_INPUT:
                held[register] = arguments[reads[0]][:, reads[1]]
            elif operation == ca.OP_CONST:
                held[register] = constants[k]
            else:
                function: Callable[..., Tensor] = table[operation]
                held[register] = function(*(held[r] for r in reads))
        return results

    return run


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
        device: torch.device,
        temper: Callable[[list[ca.SX]], list[ca.SX]] = list,
    ) -> None:
        seeds = [ca.SX.sym("seed", result.numel()) for result in results]
        total = sum(ca.dot(seed, result) for seed, result in zip(temper(seeds), results, strict=True))
        slopes = ca.vertsplit(ca.gradient(total, ca.vcat(variables)), _offsets(variables))
        programs = (
            flatten([*variables, *fixed], results, is_derivative=True),
            flatten([*variables, *fixed, *seeds], slopes, is_derivative=True),
        )
        self.forward, self.reverse = (
            as_machine_code(program) if device.type == "cpu" else as_torch_operations(program, device)
            for program in programs
        )
        self.no_slopes = [None] * len(fixed)

    def __call__(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        results: tuple[Tensor, ...] = _Apply.apply(self, *arguments)  # type: ignore[no-untyped-call]
        return results


def _offsets(parts: Sequence[ca.SX]) -> list[int]:
    return [sum(part.numel() for part in parts[:k]) for k in range(len(parts) + 1)]


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: Graph, *arguments: Tensor) -> tuple[Tensor, ...]:
        ctx.graph = graph
        ctx.save_for_backward(*arguments)
        return tuple(graph.forward(arguments, arguments[0].shape[0]))

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.graph.reverse((*ctx.saved_tensors, *seeds), seeds[0].shape[0]), *ctx.graph.no_slopes
