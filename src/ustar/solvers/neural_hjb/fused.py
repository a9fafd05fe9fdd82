"""A `Program` as torch operations on columns, which torch.compile fuses into a few GPU kernels."""

import operator
from collections.abc import Callable
from typing import Any

import casadi as ca
import torch
from torch import fx

from ustar.models.compiled.program import Program

_NAMESAKES = (
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "exp",
    "log",
    "sqrt",
    "floor",
    "atan2",
)
_OPERATIONS: dict[int, Callable[..., Any]] = {
    **{getattr(ca, f"OP_{name.upper()}"): getattr(torch, name) for name in (*_NAMESAKES, "pow", "fmin", "fmax", "neg")},
    ca.OP_ADD: operator.add,
    ca.OP_SUB: operator.sub,
    ca.OP_MUL: operator.mul,
    ca.OP_DIV: operator.truediv,
    ca.OP_FABS: torch.abs,
    ca.OP_CONSTPOW: torch.pow,
    ca.OP_SQ: lambda a: a * a,
    ca.OP_TWICE: lambda a: a + a,
    ca.OP_INV: torch.reciprocal,
    ca.OP_SIGN: torch.sign,
    ca.OP_LT: lambda a, b: (a < b).double(),
    ca.OP_LE: lambda a, b: (a <= b).double(),
    ca.OP_EQ: lambda a, b: (a == b).double(),
    ca.OP_NE: lambda a, b: (a != b).double(),
    ca.OP_NOT: lambda a: (a == 0).double(),
    ca.OP_AND: lambda a, b: ((a != 0) & (b != 0)).double(),
    ca.OP_OR: lambda a, b: ((a != 0) | (b != 0)).double(),
    ca.OP_IF_ELSE_ZERO: lambda a, b: torch.where(a != 0, b, 0.0),
}
_DERIVATIVE_OPERATIONS = _OPERATIONS | {
    ca.OP_MUL: lambda a, b: torch.where((a != 0) & (b != 0), a * b, 0.0),
    ca.OP_DIV: lambda a, b: torch.where(a != 0, a / b, 0.0),
}


def as_module(program: Program) -> fx.GraphModule:
    """Arguments are (rows or 1, size), and the first has every row."""
    graph = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)
    arguments: list[Any] = [fx.Proxy(graph.placeholder(f"a{k}"), tracer) for k in range(len(program.argument_sizes))]
    zeros = arguments[0].new_zeros((arguments[0].size(0),))
    results = [[zeros] * size for size in program.result_sizes]
    operations, held = _DERIVATIVE_OPERATIONS if program.is_derivative else _OPERATIONS, dict[int, Any]()
    for operation, register, reads, constant in program.instructions:
        if operation == ca.OP_OUTPUT:
            results[reads[0]][reads[1]] = held[register].expand_as(zeros)
        elif operation == ca.OP_INPUT:
            held[register] = arguments[reads[0]].select(1, reads[1])
        elif operation == ca.OP_CONST:
            held[register] = zeros.new_full((), constant)
        else:
            held[register] = operations[operation](*(held[read] for read in reads))
    stacked: list[Any] = [torch.stack(columns, 1) for columns in results]
    graph.output([result.node for result in stacked])
    return fx.GraphModule(torch.nn.Module(), graph)
