"""The two passes of differential dynamic programming.

With n states and m controls over all agents, a value is the n by n + 1 matrix [V_xx | V_x], gains are the
m by n + 1 matrix [K | k], and Q is the n + m by n + m + 1 matrix [Q_zz | Q_z] with z = (x, u). All are flat.
"""

import math
from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.compiled.dense import convexify, minimise_in_box, substitute
from ustar.models.compiled.kernel import add_scaled, call, copy, dot, fill, kernel
from ustar.solvers.trajectory.transcription import Model, Term

# Which curvature a backward pass uses: all of it; the costs' alone, made convex; or that of following `x`.
EXACT, CONVEX, TRACK = range(3)
_TRACKING = 300.0  # the weight of a state's error over a control's, each in its own scale


class Path(NamedTuple):
    """A plan over N steps and the room to improve it."""

    grid: Floats  # (N + 1,) shares of time
    x: Floats  # (2, N + 1, n): the plan, and a trial
    u: Floats  # (2, N, m)
    gains: Floats  # (N, m (n + 1))
    values: Floats  # (N + 1 or 1, n (n + 1)): at each knot, or at the latest
    costs: Floats  # (N + 1,) of each step in the last forward pass, and of the end
    multipliers: Floats  # (N + 1, margins)
    parameters: Floats
    knobs: Floats
    work: Floats

    @property
    def costs_to_go(self) -> Floats:
        return np.cumsum(self.costs[::-1])[::-1]

    @classmethod
    def empty(cls, model: Model, grid: Floats, parameters: Floats, keep_values: bool = False) -> "Path":
        agents, steps = model.agents, len(grid) - 1
        n, m = agents * model.states, agents * model.controls
        margins = agents * (model.path.margins + model.end.margins) + math.comb(agents, 2) * model.pair.margins
        return cls(
            grid,
            np.zeros((2, steps + 1, n)),
            np.zeros((2, steps, m)),
            np.zeros((steps, m * (n + 1))),
            np.zeros((steps + 1 if keep_values else 1, n * (n + 1))),
            np.zeros(steps + 1),
            np.zeros((steps + 1, margins)),
            parameters,
            np.ones(4),
            np.empty(10 * (n + m + 2) ** 2 + margins),
        )


@kernel
def _apply(
    model: Model,
    path: Path,
    term: Term,
    k: int,
    i: int,
    j: int,
    first: int,
    x: Floats,
    mode: int,
    out: Floats,
    work: Floats,
) -> None:
    """One term at knot k, for agent i or the pair (i, j). See `knot_terms` for `mode` and `out`."""
    size, grid, last = model.states, path.grid, len(path.grid) - 1
    weight = 1.0 if term.value == model.end.value else (grid[min(k + 1, last)] - grid[max(k - 1, 0)]) / 2
    multipliers = path.multipliers[k, first:]
    span = size if i == j else 2 * size
    ours, theirs = model.constants[i], model.constants[j]
    call(
        term.value if mode < 0 else term.slopes,
        (
            grid[k],
            weight,
            x[i * size :],
            path.parameters,
            ours,
            x[j * size :],
            theirs,
            path.knobs,
            multipliers,
            work,
            work[span + 3 :],
        ),
    )
    second = work[span + 3 :]
    if mode < 0:
        out[0], out[1], out[2] = out[0] + work[0], out[1] + work[1], max(out[2], work[2])
        if mode == UPDATE:
            copy(second, multipliers, term.margins)
        return
    if dot(second, second, span * span) + dot(work, work, span) == 0:
        return
    if mode == CONVEX:
        convexify(second, model.scale[size + model.controls :], second[span * span :], span)
    n = model.agents * size
    for a in range(span):
        row = out[(i * size + a if a < size else j * size + a - size) * (n + 1) :]
        row[n] += work[a]
        add_scaled(1.0, second[a * span :], row[i * size :], size)
        add_scaled(1.0, second[a * span + size :], row[j * size :], span - size)


SUM, UPDATE = -1, -2


@kernel
def knot_terms(model: Model, path: Path, k: int, x: Floats, mode: int, out: Floats, work: Floats) -> None:
    """Add the terms at knot k to `out`: to a value for EXACT and CONVEX, else to (cost, penalty, breach).

    UPDATE also moves the multipliers on.
    """
    first = 0
    for i in range(model.agents):
        for j in range(i, model.agents if model.pair.value else i + 1):
            term = model.path if i == j else model.pair
            if term.value:
                _apply(model, path, term, k, i, j, first, x, mode, out, work)
            first += term.margins
        if model.end.value and k == len(path.grid) - 1:
            _apply(model, path, model.end, k, i, i, first, x, mode, out, work)
        first += model.end.margins


@kernel
def forward(model: Model, path: Path, length: float, stretch: float, mode: int) -> tuple[float, float, float]:
    """Roll out the trial: `length` of the step, under its gains. Returns (cost, penalty, deepest breach)."""
    size, count = model.states, model.controls
    n, m, steps = model.agents * size, model.agents * count, len(path.grid) - 1
    x, u, grid = path.x[1], path.u[1], path.grid
    totals, error, work = path.work, path.work[3:], path.work[n + 4 :]
    fill(totals, 0.0, 3)
    copy(path.x[0, 0], x[0], n)
    x[0, n - 1] += length * stretch
    error[n] = length
    for k in range(steps + 1):
        before = totals[0]
        knot_terms(model, path, k, x[k], mode, totals, work)
        if k == 0:
            totals[2] = 0.0  # nothing can mend the first state
        if k < steps:
            for a in range(n):
                error[a] = x[k, a] - path.x[0, k, a]
            for j in range(m):
                wanted = path.u[0, k, j] + dot(path.gains[k, j * (n + 1) :], error, n + 1)
                u[k, j] = min(max(wanted, model.bounds[0, j]), model.bounds[1, j])
            h = grid[k + 1] - grid[k]
            for i in range(model.agents):
                own_x, own_u, after = x[k, i * size :], u[k, i * count :], x[k + 1, i * size :]
                call(
                    model.step, (grid[k], h, own_x, own_u, path.parameters, model.constants[i], path.knobs, after, work)
                )
                totals[0] += work[0]
        path.costs[k] = totals[0] - before
    finite = math.isfinite(totals[0] + totals[1] + dot(x[steps], x[steps], n))
    return totals[0] if finite else math.inf, totals[1] if finite else 0.0, totals[2]


@kernel
def backward(model: Model, path: Path, mode: int, damping: float, cost: float, deadline: float) -> tuple[float, float]:
    """Write the gains. A step of length a should change the cost by a·slope + a²·bend: returns those two.

    The slope is NaN where the curvature is not positive, or at the deadline.
    """
    n, m = model.agents * model.states, model.agents * model.controls
    steps, wide = len(path.grid) - 1, n + m + 1
    q, work = path.work, path.work[wide * wide :]
    value = path.values[steps % len(path.values)]
    fill(value, 0.0, n * (n + 1))
    slope = bend = 0.0
    for k in range(steps, -1, -1):
        if k < steps:
            _expand(model, path, k, mode, value, q, work)
            value = path.values[k % len(path.values)]
            first, second = _minimise(model, path, k, damping, cost, q, value, work)
            slope, bend = slope + first, bend + second
        if not math.isfinite(slope) or clock() > deadline:
            return math.nan, 0.0
        if mode == TRACK:
            for a in range(n):
                value[a * (n + 2)] += _TRACKING / (steps * model.scale[a % model.states] ** 2)
        else:
            knot_terms(model, path, k, path.x[0, k], mode, value, work)
    return slope, bend


@kernel
def _expand(model: Model, path: Path, k: int, mode: int, value: Floats, q: Floats, work: Floats) -> None:
    """Q = the step's own slopes + Fᵀ V F, where F = d(next)/dz has one block for each agent."""
    size, count, agents = model.states, model.controls, model.agents
    n, own, wide = agents * size, size + count, agents * (size + count) + 1
    s, h = path.grid[k], path.grid[k + 1] - path.grid[k]
    jacobians, work = work, work[n * own :]
    half, work = work, work[wide * (n + 1) :]
    turned, work = work, work[wide * n :]
    costate, gradient, hessian = work, work[n + 1 :], work[n + 1 + own :]
    fill(q, 0.0, wide * wide)
    fill(half, 0.0, wide * (n + 1))
    if mode == TRACK:
        # The path to follow need not obey the dynamics: its gaps tilt the next value.
        for i in range(agents):
            x, u = path.x[0, k, i * size :], path.u[0, k, i * count :]
            call(
                model.step, (s, h, x, u, path.parameters, model.constants[i], path.knobs, costate[i * size :], gradient)
            )
        add_scaled(-1.0, path.x[0, k + 1], costate, n)
        for a in range(n):
            value[a * (n + 1) + n] += dot(value[a * (n + 1) :], costate, n)
    for i in range(agents):
        x, u, jacobian = path.x[0, k, i * size :], path.u[0, k, i * count :], jacobians[i * size * own :]
        for a in range(size):
            costate[a] = value[(i * size + a) * (n + 1) + n] if mode == EXACT else 0.0
        call(
            model.slopes,
            (s, h, x, u, path.parameters, model.constants[i], path.knobs, costate, jacobian, gradient, hessian),
        )
        if mode == CONVEX:
            convexify(hessian, model.scale, hessian[own * own :], own)
        elif mode == TRACK:
            fill(gradient, 0.0, own * (own + 1))
            for b in range(size, own):
                hessian[b * (own + 1)] = h / model.scale[b] ** 2
        for b in range(own):
            place = _place(model, i, b)
            row = q[place * wide :]
            row[wide - 1] = gradient[b]
            copy(hessian[b * own :], row[i * size :], size)
            copy(hessian[b * own + size :], row[n + i * count :], count)
            for a in range(size):
                if jacobian[a * own + b] != 0:
                    add_scaled(jacobian[a * own + b], value[(i * size + a) * (n + 1) :], half[place * (n + 1) :], n + 1)
    for place in range(wide - 1):
        row = half[place * (n + 1) :]
        q[place * wide + wide - 1] += row[n]
        for a in range(n):
            turned[a * wide + place] = row[a]
    for i in range(agents):
        for b in range(own):
            row = q[_place(model, i, b) * wide :]
            for a in range(i * size, (i + 1) * size):
                if jacobians[a * own + b] != 0:
                    add_scaled(jacobians[a * own + b], turned[a * wide :], row, wide - 1)


@kernel
def _place(model: Model, agent: int, index: int) -> int:
    """Where a component of one agent's (x, u) lies in z."""
    if index < model.states:
        return agent * model.states + index
    return model.agents * model.states + agent * model.controls + index - model.states


@kernel
def _minimise(
    model: Model, path: Path, k: int, damping: float, cost: float, q: Floats, value: Floats, work: Floats
) -> tuple[float, float]:
    """The gains that minimise Q within the bounds, and the value that they leave."""
    n, m = model.agents * model.states, model.agents * model.controls
    wide, gains, h = n + m + 1, path.gains[k], path.grid[k + 1] - path.grid[k]
    hessian, factor, work = work, work[m * m :], work[2 * m * m :]
    slope, low, high, step = work, work[m:], work[2 * m :], work[3 * m :]
    for j in range(m):
        row, width = q[(n + j) * wide :], model.bounds[1, j] - model.bounds[0, j]
        copy(row[n:], hessian[j * m :], m)
        hessian[j * (m + 1)] += damping * max(abs(row[n + j]), h * cost / width**2) + 1e-300
        slope[j] = row[wide - 1]
        low[j], high[j] = model.bounds[0, j] - path.u[0, k, j], model.bounds[1, j] - path.u[0, k, j]
        for a in range(n):
            gains[j * (n + 1) + a] = -row[a]
    if not minimise_in_box(hessian, slope, low, high, step, factor, work[4 * m :], m):
        return math.nan, 0.0
    for j in range(m):
        gains[j * (n + 1) + n] = 0.0
    substitute(factor, gains, m, n + 1)
    bend = 0.0
    for j in range(m):
        gains[j * (n + 1) + n] = step[j]
        bend += step[j] * dot(hessian[j * m :], step, m) / 2
    for a in range(n):
        row = value[a * (n + 1) :]
        copy(q[a * wide :], row, n)
        row[n] = q[a * wide + wide - 1]
        for j in range(m):
            add_scaled(q[(n + j) * wide + a], gains[j * (n + 1) :], row, n + 1)
        for b in range(a):
            row[b] = value[b * (n + 1) + a] = (row[b] + value[b * (n + 1) + a]) / 2
    return dot(slope, step, m), bend
