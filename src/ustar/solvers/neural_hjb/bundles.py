"""A `Program` in bundles of instructions that do not depend on one another, so that they can run at once."""

import struct
from collections import defaultdict
from itertools import product
from typing import NamedTuple

import casadi as ca
import numpy as np

from ustar.models.compiled.program import Instruction, Program

WIDTH = 16
_IDLE = -1


class Bundles(NamedTuple):
    """`table` is (bundles, WIDTH, 4): an operation, a slot and two operands, as in an `Instruction`.

    A constant's operands are its bytes, and results are numbered after the arguments. No bundle writes a slot
    that it reads.
    """

    table: np.ndarray
    slots: int


def bundle(program: Program) -> Bundles:
    instructions = [*program.instructions, *_zeros(program)]
    members, sources, last_read = _schedule(instructions)
    table = np.full((len(members), WIDTH, 4), _IDLE, np.int32)
    slot_of, free, freed_after, slots = dict[int, int](), list[int](), defaultdict[int, list[int]](list), 0
    for when, chosen in enumerate(members):
        for place, k in enumerate(chosen):
            operation, _, reads, constant = instructions[k]
            held = [slot_of[source] for source in sources[k]]
            if operation == ca.OP_OUTPUT:
                table[when, place] = operation, held[0], len(program.argument_sizes) + reads[0], reads[1]
                continue
            slot_of[k], slots = (free.pop(), slots) if free else (slots, slots + 1)
            freed_after[last_read[k]].append(slot_of[k])
            operands = held or reads or struct.unpack("2i", struct.pack("d", constant))
            table[when, place] = operation, slot_of[k], operands[0], operands[-1]
        free += freed_after.pop(when, [])
    return Bundles(table, slots)


def _zeros(program: Program) -> list[Instruction]:
    """For the results that the program never writes."""
    written = {reads for operation, _, reads, _ in program.instructions if operation == ca.OP_OUTPUT}
    every = (place for k, size in enumerate(program.result_sizes) for place in product([k], range(size)))
    return [Instruction(ca.OP_CONST, 0, ()), *(Instruction(ca.OP_OUTPUT, 0, at) for at in every if at not in written)]


def _schedule(instructions: list[Instruction]) -> tuple[list[list[int]], list[list[int]], list[int]]:
    """The instructions in each bundle; and for each instruction, those that it reads and the last bundle to read it.

    Each takes the first bundle with room after those that it reads.
    """
    members, sources, last_read = list[list[int]](), list[list[int]](), list[int]()
    writer, times, onward = dict[int, int](), list[int](), dict[int, int]()
    for k, (operation, register, reads, _) in enumerate(instructions):
        registers = {ca.OP_INPUT: (), ca.OP_OUTPUT: (register,)}.get(operation, reads)
        sources.append([writer[read] for read in registers])
        when = max((times[source] + 1 for source in sources[k]), default=0)
        while when in onward:  # it leads past full bundles, and is shortened on the way
            onward[when] = when = onward.get(onward[when], onward[when])
        if when == len(members):
            members.append([])
        members[when].append(k)
        if len(members[when]) == WIDTH:
            onward[when] = when + 1
        times.append(when)
        last_read.append(when)
        for source in sources[k]:
            last_read[source] = max(last_read[source], when)
        if operation != ca.OP_OUTPUT:
            writer[register] = k
    return members, sources, last_read
