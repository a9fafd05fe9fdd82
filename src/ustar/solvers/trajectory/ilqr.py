"""iLQR with Newton steps where they exist, inside an augmented Lagrangian that also sharpens smoothed jumps."""

import math
from typing import NamedTuple

from ustar.models.compiled.clock import clock
from ustar.models.compiled.kernel import copy, entry, fill, kernel
from ustar.solvers.trajectory.passes import CONVEX, EXACT, SUM, TRACK, UPDATE, Path, backward, forward, knot_terms
from ustar.solvers.trajectory.system import PENALTY, SOFTNESS
from ustar.solvers.trajectory.transcription import Model

FEASIBLE = 1e-3  # a breach of this many state scales is left to the projection
CORNER = 0.05  # in state scales: the most that a chord between two knots is taken to cut off an obstacle
_ROUNDS = 16
_LEAST_DAMPING, _MOST_DAMPING = 1e-6, 1e6


class Effort(NamedTuple):
    tolerance: float = 1e-6  # of the cost
    iterations: int = 300
    softness: float = 0.1  # at first
    sharpest: float = 0.01  # at last
    scale: float = 0.0  # about what the best plan costs; 0 takes the first guess's cost
    penalty: float = 30.0  # at first, in that scale
    deepest: float = math.inf  # a breach that no step may go past, unless the plan already has
    corner: float = CORNER
    longest: float = math.inf  # a free duration
    give_up: float = math.inf  # a cost that is of no interest
    deadline: float = math.inf


@entry
def optimise(model: Model, path: Path, effort: Effort, follow: bool) -> tuple[float, float, bool, int]:
    """Improve the plan in `path`, from its controls or, if `follow`, from a run that follows its states.

    Returns the cost, the deepest breach, whether it converged, and the iterations.
    """
    knobs = path.knobs
    knobs[SOFTNESS] = max(effort.softness, effort.sharpest)
    for k in range(len(path.multipliers)):
        fill(path.multipliers[k], 0.0, path.multipliers.shape[1])
    if follow and math.isnan(backward(model, path, TRACK, 0.0, 0.0, effort.deadline)[0]):
        return math.inf, math.inf, False, 0
    cost, _, breach = forward(model, path, 1.0 if follow else 0.0, 0.0, SUM)
    if math.isinf(cost):
        return cost, math.inf, False, 0
    _accept(path)
    size, previous, used = (effort.scale or abs(cost)) or 1.0, math.inf, 0
    knobs[PENALTY] = effort.penalty * size
    plain = path.multipliers.shape[1] == 0
    for _ in range(_ROUNDS):
        last = knobs[SOFTNESS] <= effort.sharpest and (plain or previous <= 10 * FEASIBLE)
        tolerance = effort.tolerance if last else max(effort.tolerance, 3e-4)
        count, converged = _descend(model, path, effort, tolerance, size, effort.iterations - used)
        used += count
        cost, _, breach = forward(model, path, 0.0, 0.0, UPDATE)
        if last and breach <= FEASIBLE:
            return cost, max(breach, _tunnelling(model, path) - effort.corner), converged, used
        if used >= effort.iterations or clock() > effort.deadline or cost > effort.give_up:
            break
        if breach > max(FEASIBLE, previous / 4):
            knobs[PENALTY] *= 5
        knobs[SOFTNESS], previous = max(knobs[SOFTNESS] / 4, effort.sharpest), breach
    return cost, max(breach, _tunnelling(model, path) - effort.corner), False, used


@entry
def sensitivities(model: Model, path: Path, mode: int, damping: float) -> bool:
    """Write the gains, values and costs around the plan as it stands. False if there are none."""
    cost = forward(model, path, 0.0, 0.0, SUM)[0]
    return not math.isnan(backward(model, path, mode, damping, abs(cost), math.inf)[0])


@kernel
def _descend(model: Model, path: Path, effort: Effort, tolerance: float, size: float, most: int) -> tuple[int, bool]:
    cost, penalty, breach = forward(model, path, 0.0, 0.0, SUM)
    merit, damping, wait, patience, reach = cost + penalty, 0.0, 0, 1, 1.0
    for iteration in range(most):
        mode = CONVEX if wait else EXACT
        wait = max(wait - 1, 0)
        slope, bend = backward(model, path, mode, damping, size, effort.deadline)
        if clock() > effort.deadline:
            return iteration, False
        if math.isnan(slope) and mode == EXACT:
            wait, patience = patience, min(patience + 1, 4)
            continue
        stretch, first, second = _stretch(model, path, damping, size, effort.longest)
        slope, bend = slope + first, bend + second
        length, gain, expected = reach if mode == CONVEX and not stretch else 1.0, 0.0, -slope - bend
        small = tolerance * max(abs(cost), 1e-4 * size)
        while math.isfinite(slope) and length > 0.002 and clock() < effort.deadline:
            trial, penalty, depth = forward(model, path, length, stretch, SUM)
            if merit - trial - penalty > 0.05 * min(length, 1) * expected and depth <= max(breach, effort.deepest):
                gain, cost, merit, breach = merit - trial - penalty, trial, trial + penalty, depth
                _accept(path)
                break
            length /= 2.5 if expected > small else 1000
        if (expected <= small and damping <= 1) or 0 < gain < small / 10:
            return iteration + 1, True
        if mode == CONVEX:
            # Curvature that was made convex is too stiff: while the cost falls as if it were flat, step further.
            reach = min(max(length * (2.5 if gain > -0.7 * length * slope else 0.6), 1.0), 100.0)
        if length >= 1 and gain > 0:
            damping = damping / 8 if damping > _LEAST_DAMPING else 0.0
        elif mode == EXACT and length < 0.3:
            wait, patience = patience, min(patience + 1, 4)
        elif length < 0.1 or gain == 0:
            damping = max(damping * 10, 1e-3)
        if damping > _MOST_DAMPING:
            return iteration + 1, True
    return most, False


@kernel
def _stretch(model: Model, path: Path, damping: float, size: float, longest: float) -> tuple[float, float, float]:
    """The Newton step of a free duration, which is the last state, with its share of slope and bend."""
    if not model.free_duration:
        return 0.0, 0.0, 0.0
    n, value = model.states, path.values[0]
    duration, slope = path.x[0, 0, n - 1], value[n * (n + 1) - 1]
    curvature = abs(value[n * (n + 1) - 2]) + (0.01 + damping) * size / duration**2
    stretch = min(max(-slope / curvature, -duration / 2), duration / 2, longest - duration)
    return stretch, slope * stretch, curvature * stretch**2 / 2


@kernel
def _tunnelling(model: Model, path: Path) -> float:
    """How deep the plan goes into an obstacle between its knots."""
    x, n = path.x[0], path.x.shape[2]
    totals, between, work = path.work, path.work[3:], path.work[n + 3 :]
    fill(totals, 0.0, 3)
    for k in range(1, len(path.grid) - 2 if path.multipliers.shape[1] else 0):
        knot = path.grid[k]
        for quarter in range(1, 4):
            # The knot's time moves along too, since an obstacle may.
            path.grid[k] = knot + (path.grid[k + 1] - knot) * quarter / 4
            for a in range(n):
                between[a] = x[k, a] + (x[k + 1, a] - x[k, a]) * quarter / 4
            knot_terms(model, path, k, between, SUM, totals, work)
        path.grid[k] = knot
    return float(totals[2])


@kernel
def _accept(path: Path) -> None:
    for k in range(len(path.grid)):
        copy(path.x[1, k], path.x[0, k], path.x.shape[2])
    for k in range(len(path.grid) - 1):
        copy(path.u[1, k], path.u[0, k], path.u.shape[2])
