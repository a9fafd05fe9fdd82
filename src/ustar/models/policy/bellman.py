"""The Bellman backup: the controls that minimise `Lookahead`'s Q over a train. Solving and serving share it."""

import math
from functools import lru_cache
from typing import NamedTuple

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.dense import minimise_in_box
from ustar.models.compiled.kernel import call, copy, dot, kernel
from ustar.models.compiled.native import Code
from ustar.models.compiled.program import degree
from ustar.models.policy.hamiltonian import control_limits
from ustar.models.policy.lookahead import LEAST_LEFT, Lookahead, Scheme, Terms
from ustar.models.problem import Problem
from ustar.models.scales import around_start
from ustar.models.trains.sweeps import Packed, evaluate_train
from ustar.models.trains.train import FunctionTrain

_SCANNED_UP_TO = 2  # controls
_PRECISION = 0.003  # in control scales


class Search(NamedTuple):
    """How hard the best controls are looked for."""

    bends: Floats  # the usual Hessian of Q in the controls, over the step; flat
    scan: int  # intervals of each control to look at first
    steps: int  # the most
    precision: float  # in control scales


class Bellman(NamedTuple):
    """The controls are those of all segments. Functions take `Lookahead.arguments`."""

    train: Packed
    shift: float  # V is the train or, if this is not NaN, its exponential less this
    step: float
    horizon: float
    segments: int
    terms: Floats
    move: int  # the cost and the weights; the points
    slopes: int  # `Lookahead.pullback` to the controls
    place: int  # (t, x, parameters, terms) to `Lookahead.place`
    outcomes: int
    limits: Floats  # as in `Minimiser`
    first: Floats  # the controls that a search begins with
    search: Search
    scratch: int


class Backup:
    """A scheme's machine code, for any train."""

    def __init__(self, problem: Problem, scheme: Scheme) -> None:
        self.graphs, self.code = (graphs := Lookahead(problem, scheme)), Code()
        t, x, parameters, controls, _, terms = arguments = graphs.arguments
        further, slopes = graphs.pullback(controls)
        self.functions = (
            self.code.add(arguments, [ca.vertcat(graphs.cost, graphs.weights), graphs.points]),
            self.code.add(arguments + further, [slopes], True),
            self.code.add([t, x, parameters, terms], graphs.place(t, x)),
        )
        equations, copies, whole = problem.equations, problem.layout.agents * scheme.segments, graphs.whole
        self._limits = np.tile(control_limits(problem, problem.layout.agents), scheme.segments)
        self._first = np.tile(problem.layout.idle_control, copies)
        bends = np.median(around_start(problem, ca.hessian(equations.running_cost, equations.symbols.u)[0]), axis=0)
        is_curved = bool(np.diag(bends).max() > 0)
        bends = np.asarray(np.kron(np.eye(copies), bends), float)
        bends = definite(bends, self._limits[0, 2]) if is_curved else 0 * bends
        is_affine = degree(ca.vertcat(whole.dynamics, whole.noise), whole.u) <= 1
        is_plain = is_affine and degree(whole.running_cost, whole.u) <= 2 and not problem.has_constraints
        scan = (2 if is_plain else 4) if len(self._first) <= _SCANNED_UP_TO else 2 * (not is_curved)
        self.search = Search(bends.ravel(), scan, 8 + 2 * len(self._first), _PRECISION)

    def over(self, train: FunctionTrain, shift: float, step: float, terms: Terms, search: Search) -> Bellman:
        count, outcomes, axes = len(self._first), int(self.graphs.weights.numel()), len(train.bases)
        scratch = 2 * count**2 + 11 * count + 2 * outcomes * (axes + 1) + 1 + train.packed.scratch
        horizon, segments, flat = self.graphs.problem.horizon, self.graphs.scheme.segments, np.concatenate(terms)
        fixed = *self.functions, outcomes, self._limits, self._first
        return Bellman(train.packed, shift, step, horizon, segments, flat, *fixed, search, scratch)

    def operations(self, train: FunctionTrain) -> tuple[int, int]:
        """About how many it takes to find Q for given controls, and to find the best controls."""
        one = self.code.operations(self.functions[0]) + self.graphs.weights.numel() * train.operations
        free = int((self._limits[0, 0] < self._limits[0, 1]).sum())
        descent = (3 + free // 2) * (2 * one + self.code.operations(self.functions[1])) if free else one
        return one, len(self._limits) * (descent + free * (self.search.scan + 1) ** min(free, 2) // 2 * one)


compiled_backup = lru_cache(4)(Backup)


def definite(matrix: Floats, scale: Floats) -> Floats:
    """The nearest positive definite matrix, in variables of this scale."""
    units = np.outer(scale, scale)
    sizes, directions = np.linalg.eigh(matrix * units)
    return np.asarray((directions * np.maximum(np.abs(sizes), 1e-6 * np.abs(sizes).max())) @ directions.T / units)


@kernel
def read_train(bellman: Bellman, point: Floats, gradient: Floats, with_gradient: bool, work: Floats) -> float:
    value = evaluate_train(bellman.train, point, gradient, with_gradient, work)
    if math.isnan(bellman.shift):
        return value
    value = math.exp(min(value, 600.0))
    for k in range(len(bellman.train.layout) if with_gradient else 0):
        gradient[k] *= value
    return value - bellman.shift


@kernel
def assess(
    bellman: Bellman,
    t: float,
    x: Floats,
    parameters: Floats,
    step: float,
    u: Floats,
    slope: Floats,
    with_slope: bool,
    work: Floats,
) -> float:
    """Q, which is infinite where it is not a number."""
    count, axes = bellman.outcomes, len(bellman.train.layout)
    head, values, points = work, work[count + 1 :], work[2 * count + 1 :]
    gradients, work = points[count * axes :], points[2 * count * axes :]
    call(bellman.move, (t, x, parameters, u, step, bellman.terms, head, points))
    total = head[0]
    for i in range(count):
        values[i] = read_train(bellman, points[i * axes :], gradients[i * axes :], with_slope, work)
        total += head[i + 1] * values[i]
    if with_slope:
        call(bellman.slopes, (t, x, parameters, u, step, bellman.terms, values, gradients, slope))
    return math.inf if math.isnan(total) else float(total)


@kernel
def back_up(bellman: Bellman, t: float, x: Floats, parameters: Floats, step: float, u: Floats, work: Floats) -> float:
    """Write the best controls, and return about their Q."""
    count, least = len(bellman.first), math.inf
    for choice in range(len(bellman.limits)):
        found = _descend(bellman, bellman.limits[choice], t, x, parameters, step, work, work[count:])
        if found < least or not choice:
            least = found
            copy(work, u, count)
    return least


@kernel
def _scanned(low: float, high: float, middle: float, scale: float, share: float) -> float:
    if math.isfinite(high - low):
        return low + share * (high - low)
    return min(max(middle + scale * (2 * share - 1), low), high)


@kernel
def _descend(
    bellman: Bellman, limits: Floats, t: float, x: Floats, parameters: Floats, step: float, u: Floats, work: Floats
) -> float:
    """A scan for the best valley, then quasi-Newton steps within the bounds and a trust region."""
    low, high, scale, m = limits[0], limits[1], limits[2], limits.shape[1]
    trial, slope, turned, move, below, above = (
        work,
        work[m:],
        work[2 * m :],
        work[3 * m :],
        work[4 * m :],
        work[5 * m :],
    )
    bent, spare, hessian = work[6 * m :], work[7 * m :], work[10 * m :]
    factor, work = hessian[m * m :], hessian[2 * m * m :]
    is_free, scan = False, bellman.search.scan
    for j in range(m):
        u[j], is_free = min(max(bellman.first[j], low[j]), high[j]), is_free or low[j] < high[j]
    best = assess(bellman, t, x, parameters, step, u, slope, False, work) if scan or not is_free else math.inf
    if not is_free:
        return best
    for j in range(0, m if scan else 0, 2):
        # Two controls at a time: the way past a corner may need both.
        other = min(j + 1, m - 1)
        first, second = u[j], u[other]
        across, down = scan + 1 if low[j] < high[j] else 1, scan + 1 if j < other and low[other] < high[other] else 1
        copy(u, trial, m)
        for k in range(across * down):
            trial[other] = _scanned(low[other], high[other], second, scale[other], k // across / scan)
            trial[j] = _scanned(low[j], high[j], first, scale[j], k % across / scan)
            if trial[j] != first or trial[other] != second:
                found = assess(bellman, t, x, parameters, step, trial, slope, False, work)
                if found < best:
                    best, u[j], u[other] = found, trial[j], trial[other]
    best, radius = assess(bellman, t, x, parameters, step, u, slope, True, work), math.inf
    for j in range(m * m):
        hessian[j] = min(step, max(bellman.horizon - t, LEAST_LEFT * step) / bellman.segments) * bellman.search.bends[j]
    for j in range(m):
        hessian[j * (m + 1)] += 1e-100 + (0.0 if hessian[j * (m + 1)] else abs(slope[j]) / scale[j])
    for _ in range(bellman.search.steps):
        for j in range(m):
            below[j], above[j] = max(low[j] - u[j], -radius * scale[j]), min(high[j] - u[j], radius * scale[j])
        if not minimise_in_box(hessian, slope, below, above, move, factor, spare, m):
            break
        size = 0.0
        for j in range(m):
            trial[j], size = u[j] + move[j], max(size, abs(move[j]) / scale[j])
        if not size > bellman.search.precision:
            if size > 0:
                # So short a step needs no check, and leaves the control smooth in the state.
                copy(trial, u, m)
            break
        found = assess(bellman, t, x, parameters, step, trial, turned, True, work)
        for j in range(m):
            bent[j], spare[j] = dot(hessian[j * m :], move, m), turned[j] - slope[j]
        expected, seen = dot(bent, move, m), dot(spare, move, m)
        if math.isfinite(seen) and expected > 0:
            # BFGS, with Powell's damping.
            share = 1.0 if seen > 0.1 * expected else 0.9 * expected / (expected - seen)
            seen = share * seen + (1 - share) * expected
            for j in range(m):
                spare[j] = share * spare[j] + (1 - share) * bent[j]
            for j in range(m * m):
                hessian[j] += spare[j // m] * spare[j % m] / seen - bent[j // m] * bent[j % m] / expected
        if found < best:
            best = found
            copy(trial, u, m)
            copy(turned, slope, m)
        else:
            radius = size / 2
    return best
