"""Where, within one step, a run meets a stop. A target may be smaller than the step, or than a cell of a grid."""

from itertools import product

import casadi as ca

from ustar.models.problem.equations import column

_MOST_PIECES, _MOST_SLABS, _DEEPEST = 16, 64, 40
_RAMP = 2.25  # deviations each way: the cubic ramp over this has the normal distribution's variance

# A stop is a union of pieces, and a piece an intersection of slabs. A slab is one margin, or both sides of an `abs`.
Pieces = list[list[ca.SX]]


def split(depth: ca.SX, level: int = 0) -> Pieces:
    """The set where `depth` is at least 0, with its `min`, `max` and `abs` taken apart."""
    sign, rest, node = 1.0, ca.SX(0), depth
    while node.op() in (ca.OP_NEG, ca.OP_ADD, ca.OP_SUB) and level < _DEEPEST:
        if node.op() == ca.OP_NEG:
            sign, node = -sign, node.dep(0)
            continue
        first, second, other = node.dep(0), node.dep(1), -sign if node.op() == ca.OP_SUB else sign
        if _has_corner(first):
            rest, node = rest + other * second, first
        else:
            sign, rest, node = other, rest + sign * first, second
    if level >= _DEEPEST or node.op() not in (ca.OP_FABS, ca.OP_FMIN, ca.OP_FMAX):
        return [[depth]]
    if node.op() == ca.OP_FABS:
        sides = [rest + node.dep(0), rest - node.dep(0)]
        return [[side] for side in sides] if sign > 0 else [[column(sides)]]
    first, second = (split(rest + sign * node.dep(k), level + 1) for k in range(2))
    found = first + second if (node.op() == ca.OP_FMAX) == (sign > 0) else [a + b for a, b in product(first, second)]
    return found if len(found) <= _MOST_PIECES and max(map(len, found)) <= _MOST_SLABS else [[depth]]


def _has_corner(node: ca.SX) -> bool:
    return bool((node.dep(0) if node.op() == ca.OP_NEG else node).op() in (ca.OP_FABS, ca.OP_FMIN, ca.OP_FMAX))


def entry_share(before: Pieces, after: Pieces, dwell: ca.SX) -> ca.SX:
    """The share of a step that passes before the set is entered, with margins linear in between; 2 if it is not.

    A path that leaves again must stay for the share `dwell`, or the plant might not notice.
    """
    shares = []
    for a, b in zip(map(column, before), map(column, after), strict=True):
        crossing = a / ca.if_else(a == b, 1, a - b)
        enters = ca.mmax(ca.if_else(a < 0, ca.if_else(b < 0, 2, crossing), 0))
        leaves = ca.mmin(ca.if_else(ca.logic_and(a >= 0, b < 0), crossing, 3))
        shares.append(ca.if_else(ca.logic_or(enters == 0, enters + dwell <= leaves), enters, 2))
    return ca.mmin(column(shares))


def chance(pieces: Pieces, deviations: Pieces) -> ca.SX:
    """Of being in the set, if each margin has independent noise of its own."""
    missed = ca.SX(1)
    for slabs, spreads in zip(pieces, deviations, strict=True):
        inside = ca.SX(1)
        for margins, spread in zip(slabs, spreads, strict=True):
            across = ca.fmin(ca.fmax(margins / (_RAMP * spread + 1e-100), -1), 1)
            inside *= ca.fmax(1 + ca.sum1(across * (0.75 - 0.25 * across**2) - 0.5), 0)
        missed *= 1 - inside
    return 1 - missed
