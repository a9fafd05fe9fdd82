"""A CasADi graph as a flat list of scalar instructions, ready to be translated."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import casadi as ca


class Instruction(NamedTuple):
    """`operation` on registers `reads`, into `register`.

    An input reads (argument, element), and a constant reads nothing. An output reads
    (result, element) as its destination, and `register` as its source.
    """

    operation: int
    register: int
    reads: tuple[int, ...]
    constant: float = 0.0


class Program(NamedTuple):
    """Arguments are dense vectors. Results are dense and row-major; elements never written are 0.

    Where `is_derivative`, zero times anything is zero, as is zero over anything. That keeps NaN out of the
    slope of `norm` at 0 and of the branch that a `where` did not take.
    """

    instructions: list[Instruction]
    argument_sizes: list[int]
    result_sizes: list[int]
    is_derivative: bool


def flatten(arguments: Sequence[ca.SX], results: Sequence[ca.SX], is_derivative: bool = False) -> Program:
    function = ca.Function("f", list(arguments), [ca.sparsify(ca.SX(r)).T for r in results], {"cse": True})
    places = [function.sparsity_out(k).find() for k in range(len(results))]
    instructions = []
    for k in range(function.n_instructions()):
        operation, reads = function.instruction_id(k), function.instruction_input(k)
        writes = function.instruction_output(k)
        if operation == ca.OP_CONST:
            instructions.append(Instruction(operation, writes[0], (), function.instruction_constant(k)))
        elif operation == ca.OP_OUTPUT:
            instructions.append(Instruction(operation, reads[0], (writes[0], places[writes[0]][writes[1]])))
        else:
            instructions.append(Instruction(operation, writes[0], tuple(reads)))
    result_sizes = [function.numel_out(k) for k in range(len(results))]
    return Program(instructions, [argument.numel() for argument in arguments], result_sizes, is_derivative)


def operations(*graphs: ca.SX) -> int:
    """The number of scalar operations in the graphs."""
    return int(ca.n_nodes(ca.vcat([ca.vec(ca.SX(graph)) for graph in graphs])))


def degree(graph: ca.SX, variables: ca.SX) -> float:
    """The graph's degree as a polynomial in the variables, or infinity. Derivatives would miss |u| and jumps."""
    rest = [symbol for symbol in ca.symvar(graph) if not ca.depends_on(variables, symbol)]
    held: dict[int, float] = {}
    highest = 0.0
    for operation, register, reads, _ in flatten([variables, ca.vcat([ca.SX(0, 1), *rest])], [graph]).instructions:
        if operation == ca.OP_OUTPUT:
            highest = max(highest, held[register])
            continue
        parts = [float(reads[0] == 0)] if operation == ca.OP_INPUT else [0.0, *(held[r] for r in reads)]
        if operation in (ca.OP_INPUT, ca.OP_ADD, ca.OP_SUB, ca.OP_NEG, ca.OP_TWICE):
            held[register] = max(parts)
        elif operation in (ca.OP_MUL, ca.OP_SQ):
            held[register] = parts[1] + parts[-1]
        elif (operation == ca.OP_DIV and not parts[2]) or (operation == ca.OP_IF_ELSE_ZERO and not parts[1]):
            held[register] = max(parts)
        else:
            held[register] = math.inf if any(parts) else 0.0
    return highest
