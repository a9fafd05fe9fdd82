"""The projection: the least change to a control that keeps the constraints over the time it is held.

No barrier may lose more than half of itself in one hold, and one that is negative must recover half. Those
conditions are linearised where the predicted path first fails them, and the cuts gather in a small quadratic
programme that is solved by ascent on its dual.
"""

import math
from typing import NamedTuple

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import call, copy, fill, kernel
from ustar.models.compiled.native import Code
from ustar.models.integrators import runge_kutta
from ustar.models.plant import Plant
from ustar.models.policy.barriers import BUFFER, Barriers
from ustar.models.policy.parking import plan_parking
from ustar.models.problem import Problem
from ustar.models.scales import around_start, control_scale

_RETREATS, _ROUNDS, _SWEEPS, _MOST_CHECKS = 6, 12, 100, 32
_BLENDS = 3  # rounds of cuts, and then steps towards the control that parks, where there is one
_GLANCE = 0.1
_DOUBT = 0.01  # in state scales
_CROWD, _FAR = 16, 12.0  # past this many agents, pairs this many of the fastest one's moves from a breach go unchecked
_STRIDE = 0.1  # the furthest that a state moves between checks, in its scale
# A cut is (first agent, second agent, bound, multiplier, the first's coefficients, the second's).
_BOUND, _MULTIPLIER, _HEAD = 2, 3, 4
# How the constraints stand: they cannot be kept; some barrier is negative, so they may not be; they are kept.
LOST, DOUBTFUL, KEPT = range(3)


class Check(NamedTuple):
    """Functions take (t, x, parameters, constants, other x, other constants, hold)."""

    barriers: int
    values: int  # the cautious barriers, and the least of the hopeful ones
    slopes: int
    reach: int  # how far the states can move, in their scales, before a barrier is used up


class Guard(NamedTuple):
    advance: int  # (t, x, u, parameters, constants, dx/du, h) to the next x and dx/du; 0 if nothing is guarded
    park: int  # (t, x, parameters, constants) to the control that parks; 0 if no barrier follows one
    own: Check
    pair: Check
    step: float
    capacity: int  # of cuts
    state_scale: Floats
    ease: Floats  # how cheap each control is to change
    sets: Floats  # (controls, values), increasing, with the last repeated; NaN for a control that has no set
    scratch: int


def compile_guard(problem: Problem, code: Code) -> Guard:
    layout, equations = problem.layout, problem.equations
    agents, n, m = layout.agents, layout.states.size, layout.controls.size
    t, x, u, parameters, constants, other_x, other_constants = equations.symbols
    hold, parking = ca.SX.sym("hold"), plan_parking(problem)

    def check(margins: ca.SX, pairwise: bool) -> Check:
        if not margins.numel() or (pairwise and agents == 1):
            return Check(0, 0, 0, 0)
        barriers = Barriers(problem, hold, pairwise, parking)
        arguments = [t, x, parameters, constants, other_x, other_constants, hold]
        values = code.add(arguments, [barriers.cautious, ca.mmin(ca.vertcat(ca.inf, barriers.hopeful))], True)
        slopes = ca.jacobian(barriers.cautious, ca.vertcat(x, other_x))
        steepness = ca.fmax(ca.sqrt(slopes**2 @ np.tile(problem.state_scale, 2) ** 2), 1)
        nearest = ca.mmin(ca.vertcat(ca.inf, barriers.cautious / steepness))
        reach = code.add(arguments, [nearest], True) if pairwise and agents > _CROWD else 0
        return Check(barriers.cautious.numel(), values, code.add(arguments, [slopes], True), reach)

    given = [v.values for v in layout.controls.variables for _ in range(v.size)]
    sets = np.full((m, max(0 if values is None else len(values) for values in given)), np.nan)
    for row, values in zip(sets, given, strict=True):
        if values is not None:
            row[:] = np.pad(values, (0, len(row) - len(values)), "edge")
    own, pair = check(equations.margins, False), check(equations.pair_margins, True)
    if not own.barriers + pair.barriers:
        return Guard(0, 0, own, pair, problem.step, 0, problem.state_scale, np.ones(m), sets, 0)
    rates = ca.Function("rates", equations.symbols.own, [equations.dynamics, 0])
    after, _ = runge_kutta(lambda at, state: rates(at, state, u, parameters, constants), t, x, hold)
    effect = ca.SX.sym("effect", n * m)
    onward = ca.jtimes(after, ca.vertcat(x, u), ca.vertcat(ca.reshape(effect, m, n).T, ca.SX.eye(m)))
    curvature = np.median(around_start(problem, ca.diag(ca.hessian(equations.running_cost, u)[0])), axis=0)[:, 0]
    capacity = 32 + 16 * agents + 4 * own.barriers
    return Guard(
        code.add([*equations.symbols.own, effect, hold], [after, onward], True),
        code.add([t, x, parameters, constants], [parking.control]) if parking else 0,
        own,
        pair,
        problem.step,
        capacity,
        problem.state_scale,
        1 / curvature if (curvature > 0).all() else control_scale(problem) ** 2,
        sets,
        capacity * (_HEAD + 2 * m)
        + 2 * agents * m
        + agents * (agents + 1)
        + 3
        + (agents + 1) * n * (m + 1)
        + (own.barriers + pair.barriers) * (2 * n + 2)
        + 2,
    )


@kernel
def project(
    guard: Guard,
    plant: Plant,
    bounds: Floats,
    t: float,
    x: Floats,
    parameters: Floats,
    hold: float,
    u: Floats,
    work: Floats,
) -> int:
    """Change u, within its bounds, and say how the constraints stand."""
    m, size = plant.controls, plant.agents * plant.controls
    wanted, unclipped, work = work, work[size:], work[2 * size :]
    cuts, work = work, work[guard.capacity * (_HEAD + 2 * m) :]
    count, hope, work[0] = 0, 0.0, -1.0
    copy(u, wanted, size)
    for retreat in range(_RETREATS + 1):
        copy(u, unclipped, size)
        count = fresh = 0
        settled = False
        for attempt in range(_ROUNDS + 1):
            more, hope, _ = _predict(
                guard, plant, t, x, parameters, hold, u, cuts, count, 0.1 if attempt else 0.0, retreat == 1, work
            )
            if more == count or attempt == (_BLENDS if guard.park else _ROUNDS):
                settled = more == count < guard.capacity
                break
            fresh, count = count, more
            if not _solve(guard, plant, bounds, cuts, count, unclipped, u):
                settled = True
                break
        if settled or hope >= 0 or retreat == _RETREATS or guard.park:
            break
        # Cuts taken inside an obstacle with corners can point through its far side, so first take them from outside.
        # If the control is too violent for any to hold, as in a crowd, the agents in the last ones go more gently.
        # In the end all stand still.
        copy(wanted if retreat == 0 else u, unclipped, size)
        for cut in range(fresh, count if 0 < retreat < _RETREATS - 1 else 0):
            for c in range(2 * m):
                place, idle = int(cuts[cut * (_HEAD + 2 * m) + c // m]) * m + c % m, bounds[2, c % m]
                unclipped[place] = idle + (u[place] - idle) * (0.2 if retreat < 3 else 0.0)
        for i in range(size):
            u[i] = unclipped[i] if retreat < _RETREATS - 1 else bounds[2, i % m]
    if count and guard.park:
        # Such barriers bend too much for cuts to be sure, but parking keeps them all: go towards it until they hold.
        parked, projected, least = wanted, unclipped, math.inf
        copy(u, parked, size)
        copy(u, projected, size)
        for cut in range(2 * count):
            i = int(cuts[cut // 2 * (_HEAD + 2 * m) + cut % 2])
            call(guard.park, (t, x[i * plant.states :], parameters, plant.constants[i], parked[i * m :]))
        for turn in range(_BLENDS + 1):
            trial = parked if turn == _BLENDS else projected
            _, found, lack = _predict(guard, plant, t, x, parameters, hold, trial, cuts, 0, 0.1, False, work)
            if lack < least:
                least, hope = lack, found
                copy(trial, u, size)
            if not lack > 0:
                break
            for i in range(size):
                projected[i] = (projected[i] + parked[i]) / 2
    if (count or retreat) and guard.sets.shape[1]:
        # A control from a finite set goes on to the next value or, if only that keeps the constraints, back.
        copy(u, unclipped, size)
        for turn in range(3):
            _round(guard, size, wanted, unclipped, turn != 1, u)
            before, hope = hope, _predict(guard, plant, t, x, parameters, hold, u, cuts, 0, 0.0, False, work)[1]
            if hope >= 0 or (turn == 1 and hope >= before):
                break
    if count and not hope > -BUFFER:
        return LOST
    return DOUBTFUL if work[2] < -_DOUBT else KEPT


@kernel
def _round(guard: Guard, size: int, wanted: Floats, projected: Floats, onward: bool, u: Floats) -> None:
    m, count = guard.sets.shape
    for i in range(size):
        values, is_up = guard.sets[i % m], (projected[i] > wanted[i]) == onward
        u[i] = projected[i]
        for k in range(count):
            value = values[count - 1 - k if is_up else k]
            if value >= projected[i] if is_up else value <= projected[i]:
                u[i] = value


@kernel
def _watch(
    guard: Guard, plant: Plant, t: float, x: Floats, parameters: Floats, hold: float, move: float, watched: Floats
) -> None:
    """Write the move that the list is good for, its length, room for the least barrier, and each (i, j) to check.

    An agent alone has i = j.
    """
    n, agents, count = plant.states, plant.agents, 0
    for i in range(agents):
        for j in range(i if guard.own.barriers else i + 1, agents if guard.pair.barriers else i + 1):
            if agents > _CROWD and i != j:
                ours, theirs = plant.constants[i], plant.constants[j]
                call(guard.pair.reach, (t, x[i * n :], parameters, ours, x[j * n :], theirs, hold, watched))
                if watched[0] > _FAR * move:
                    continue
            watched[3 + 2 * count], watched[4 + 2 * count], count = i, j, count + 1
    watched[0], watched[1], watched[2] = 2 * move, count, math.inf


@kernel
def _predict(
    guard: Guard,
    plant: Plant,
    t: float,
    x: Floats,
    parameters: Floats,
    hold: float,
    u: Floats,
    cuts: Floats,
    count: int,
    slack: float,
    from_outside: bool,
    work: Floats,
) -> tuple[int, float, float]:
    """Follow u over the hold, and cut where it first fails.

    Returns the count of cuts, the least hope and the worst shortfall per hold.
    `work` begins with the list of `_watch`, which is kept from call to call.
    """
    n, m, agents = plant.states, plant.controls, plant.agents
    watched, work = work, work[agents * (agents + 1) + 3 :]
    y, effects, work = work, work[agents * n :], work[agents * n * (m + 1) :]
    checks = hold / guard.step - 1e-6
    for i in range(0 if guard.park else agents):  # parking's own steps look between the checks
        call(plant.rates, (t, x[i * n :], u[i * m :], parameters, plant.constants[i], y, work))
        for a in range(n):
            checks = max(checks, abs(y[a]) * hold / (_STRIDE * guard.state_scale[a]))
    steps = max(math.ceil(checks), 1) if checks < _MOST_CHECKS else _MOST_CHECKS
    if not checks * _STRIDE <= watched[0]:
        _watch(guard, plant, t, x, parameters, hold, checks * _STRIDE, watched)
    copy(x, y, agents * n)
    fill(effects, 0.0, agents * n * m)
    passed, hope, lack, before = 0.0, math.inf, 0.0, count
    for step in range(steps + 1):
        # The first check comes almost at once, so that a path cannot cut across a convex obstacle between checks.
        share = (step if step else _GLANCE) / steps
        earlier, later, h, passed = t + passed * hold, t + share * hold, (share - passed) * hold, share
        for i in range(agents):
            own, effect = y[i * n :], effects[i * n * m :]
            call(guard.advance, (earlier, own, u[i * m :], parameters, plant.constants[i], effect, h, work, work[n:]))
            copy(work, own, n)
            copy(work[n:], effect, n * m)
        for k in range(int(watched[1])):
            i, j = int(watched[3 + 2 * k]), int(watched[4 + 2 * k])
            check = guard.own if i == j else guard.pair
            ours, theirs = plant.constants[i], plant.constants[j]
            now, then, slopes = work, work[check.barriers :], work[2 * check.barriers :]
            call(check.values, (t, x[i * n :], parameters, ours, x[j * n :], theirs, hold, now, slopes))
            call(check.values, (later, y[i * n :], parameters, ours, y[j * n :], theirs, hold, then, slopes))
            hope, known = min(hope, slopes[0]), False
            for r in range(check.barriers):
                watched[2] = min(watched[2], now[r])
                shortfall = now[r] * (1 - share / 2) - then[r] if now[r] > -BUFFER or step else 0.0
                if not shortfall > slack * (abs(now[r]) + BUFFER) * share or count == guard.capacity:
                    continue
                lack = max(lack, shortfall / share)
                if not known:
                    at, where = (t, x) if from_outside else (later, y)
                    call(check.slopes, (at, where[i * n :], parameters, ours, where[j * n :], theirs, hold, slopes))
                    known = True
                tangent = now[r]
                for a in range(2 * n if from_outside else 0):
                    place = (i if a < n else j) * n + a % n
                    tangent += slopes[2 * n * r + a] * (y[place] - x[place])
                shortfall += max(then[r] - tangent, 0.0) if from_outside else 0.0
                _cut(plant, i, j, slopes[2 * n * r :], effects, u, shortfall, cuts[count * (_HEAD + 2 * m) :])
                count += 1
        if count > before and hope < 0 and step:
            break
    return count, hope, lack


@kernel
def _cut(
    plant: Plant, i: int, j: int, slope: Floats, effects: Floats, u: Floats, shortfall: float, cut: Floats
) -> None:
    n, m = plant.states, plant.controls
    cut[0], cut[1], cut[_BOUND], cut[_MULTIPLIER] = i, j, shortfall, 0.0
    for side in range(2):
        agent = j if side else i
        for b in range(m):
            coefficient = 0.0
            for a in range(n):
                coefficient += slope[side * n + a] * effects[(agent * n + a) * m + b]
            cut[_HEAD + side * m + b] = coefficient if math.isfinite(coefficient) else 0.0
            cut[_BOUND] += cut[_HEAD + side * m + b] * u[agent * m + b]


@kernel
def _solve(guard: Guard, plant: Plant, bounds: Floats, cuts: Floats, count: int, unclipped: Floats, u: Floats) -> bool:
    """Hildreth's method, with u = clip(wanted + ease · Σ multiplier · coefficients). Says whether u moved."""
    m = plant.controls
    for sweep in range(_SWEEPS):
        moved = False
        for r in range(count):
            cut = cuts[r * (_HEAD + 2 * m) :]
            lack, size = cut[_BOUND], 0.0
            for c in range(2 * m):
                term = cut[_HEAD + c] * u[int(cut[c // m]) * m + c % m]
                lack, size = lack - term, size + abs(term)
            give = 0.0
            for c in range(2 * m):
                b, coefficient = c % m, cut[_HEAD + c]
                at = u[int(cut[c // m]) * m + b]
                if at < bounds[1, b] if coefficient * lack > 0 else at > bounds[0, b]:
                    give += guard.ease[b] * coefficient**2
            if not give > 0 or abs(lack) < 1e-3 * BUFFER + 1e-9 * size:
                continue
            change = max(lack / give, -cut[_MULTIPLIER])
            if change == 0 or not math.isfinite(change):
                continue
            cut[_MULTIPLIER] += change
            moved = True
            for c in range(2 * m):
                b, place = c % m, int(cut[c // m]) * m + c % m
                unclipped[place] += change * guard.ease[b] * cut[_HEAD + c]
                u[place] = min(max(unclipped[place], bounds[0, b]), bounds[1, b])
        if not moved:
            return sweep > 0
    return True
