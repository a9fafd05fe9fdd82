"""One step of dynamic programming as graphs: Q(u) = cost(u) + Σ weightᵢ(u) V(pointᵢ(u)).

V lives on *axes*: the states, the parameters and, with a horizon, the time. Outside its box V is that at the nearest
point inside, and the cost has a term for the distance.
"""

import math
from itertools import islice
from typing import NamedTuple

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.integrators import runge_kutta
from ustar.models.policy.exits import Pieces, chance, entry_share, split
from ustar.models.problem import Problem
from ustar.models.problem.equations import column
from ustar.models.whole import as_one

LEAST_LEFT = 1e-4  # of a step: at the horizon itself, the control is that for so much time
_STEEPENING = 0.1  # of the box: at this distance outside, the cost of the distance has doubled
_ROUNDED, _CLEARANCE = 0.005, 0.01  # in state scales: the corner of a constraint's penalty, and how far out it begins


class Scheme(NamedTuple):
    order: tuple[int, ...]  # of the axes in the train
    segments: int  # steps that are looked ahead, each with a control of its own
    substeps: int  # of Runge-Kutta in each
    is_chain: bool  # Kushner and Dupuis's Markov chain; otherwise semi-Lagrangian


class Terms(NamedTuple):
    """What may change without compiling again. All but the last have a number for each axis."""

    low: Floats
    high: Floats
    below: Floats  # the cost of each unit of distance outside
    above: Floats
    spacing: Floats  # of the chain
    breach: Floats  # (2,): the cost of going one state scale deeper past a constraint, and the rate for being past it


def axis_count(problem: Problem) -> int:
    return len(problem.x_names) + problem.layout.parameters.size + math.isfinite(problem.horizon)


def wall_kinds(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """For each axis, whether it wraps and whether it reflects."""
    states, rest = problem.layout.states, axis_count(problem) - len(problem.x_names)
    wraps, reflects = (np.tile(states.each(kind) > 0, problem.layout.agents) for kind in ("periodic", "reflect"))
    return np.pad(wraps, (0, rest)), np.pad(reflects, (0, rest))


class Lookahead:
    """`arguments` are (t, x, parameters, the controls of all segments, the step, the flat `Terms`)."""

    def __init__(self, problem: Problem, scheme: Scheme) -> None:
        self.problem, self.scheme, self.whole = problem, scheme, (whole := as_one(problem))
        axes, states, agents = axis_count(problem), problem.layout.states, problem.layout.agents
        self._terms = [ca.SX.sym(name, 2 if name == "breach" else axes) for name in Terms._fields]
        controls, step = ca.SX.sym("controls", whole.u.numel(), scheme.segments), ca.SX.sym("step")
        self.arguments = [whole.t, whole.x, whole.parameters, ca.vec(controls), step, column(self._terms)]
        reflects = wall_kinds(problem)[1][: whole.x.numel()]
        self._walls = np.where(reflects, np.tile([states.low, states.high], agents), [[-np.inf], [np.inf]])
        self._rates, self._noise = whole.function(whole.dynamics, whole.running_cost), whole.function(whole.noise)
        self._stops = [split(depth) for depth in ca.vertsplit(whole.depths)]
        moving = ca.vertcat(whole.t, whole.x, whole.u, whole.parameters)
        self._is_varying = np.array([ca.depends_on(noise, moving) for noise in ca.vertsplit(whole.noise)])
        self._is_noisy = np.array([not noise.is_zero() for noise in ca.vertsplit(whole.noise)])
        # The noise that the solver smooths into V, so that no step has to sample it.
        self.steady_noise = np.array(
            [0.0 if v else abs(float(n)) for n, v in zip(ca.vertsplit(whole.noise), self._is_varying, strict=True)]
        )
        self.steady_noise *= not scheme.is_chain

        self.cost, outcomes = (self._chain if scheme.is_chain else self._follow)(ca.horzsplit(controls), step)
        placed = [self.place(t, x) for _, t, x in outcomes]
        self.weights, self.points = (
            column([weight for weight, _, _ in outcomes]),
            column([point for point, _ in placed]),
        )
        self.cost += ca.dot(self.weights, column([outside for _, outside in placed]))

    def place(self, t: ca.SX, x: ca.SX) -> tuple[ca.SX, ca.SX]:
        """Where the train is read for a state, and the cost of the distance from there."""
        problem, (low, high, below, above, *_) = self.problem, self._terms
        own = ca.vertsplit(self._clamped(x), problem.layout.states.size)
        point = column([*map(problem.wrapped, own), self.whole.parameters, *[t] * math.isfinite(problem.horizon)])
        inside, outside = ca.fmin(ca.fmax(point, low), high), ca.SX(0)
        for k in np.flatnonzero(~np.logical_or(*wall_kinds(problem))[: x.numel()]).tolist():
            distance = point[k] - inside[k]
            outside += (
                ca.if_else(distance < 0, -below[k], above[k])
                * distance
                * (1 + ca.fabs(distance) / (_STEEPENING * (high[k] - low[k])))
            )
        return inside[list(self.scheme.order)], outside

    def _clamped(self, x: ca.SX) -> ca.SX:
        rows = zip(ca.vertsplit(x), *self._walls, strict=True)
        return column(
            [
                ca.fmin(ca.fmax(a, low), high) if math.isfinite(low) or math.isfinite(high) else a
                for a, low, high in rows
            ]
        )

    def _at(self, graph: ca.SX, t: ca.SX, x: ca.SX, u: ca.SX) -> ca.SX:
        return self.whole.function(graph)(t, x, u, self.whole.parameters)

    def _pieces_at(self, pieces: Pieces, t: ca.SX, x: ca.SX, u: ca.SX) -> Pieces:
        function = self.whole.function(*(slab for slabs in pieces for slab in slabs))
        found = iter(function.call([t, x, u, self.whole.parameters]))
        return [list(islice(found, len(slabs))) for slabs in pieces]

    def _penalty(self, t: ca.SX, h: ca.SX, x: ca.SX, after: ca.SX, u: ca.SX) -> ca.SX:
        """Mostly for going deeper, so that V inside an obstacle is not much higher than it is beside it."""
        depths = (ca.fmax(_CLEARANCE - self._at(self.whole.margins, *at, u), 0) for at in ((t, x), (t + h, after)))
        before, now = (depth**2 / (depth + _ROUNDED) for depth in depths)
        steep, rate = ca.vertsplit(self._terms[-1])
        return ca.sum1(steep * ca.fmax(now - before, 0) + h * rate * now / (now + _CLEARANCE))

    def _follow(self, controls: list[ca.SX], step: ca.SX) -> tuple[ca.SX, list[tuple[ca.SX, ca.SX, ca.SX]]]:
        """Each control is held for a step. Returns the cost, and the weight, time and state of each outcome."""
        problem, whole, substeps = self.problem, self.whole, self.scheme.substeps
        t, x, cost, weight, variance = whole.t, whole.x, ca.SX(0), ca.SX(1), ca.SX.zeros(whole.x.numel())
        is_timed = math.isfinite(problem.horizon)
        left = ca.fmax(problem.horizon - t, LEAST_LEFT * step) if is_timed else math.inf
        h = (ca.fmin(step, left / len(controls)) if is_timed else step) / substeps
        for u in [u for u in controls for _ in range(substeps)]:

            def rates(at: ca.SX, state: ca.SX, u: ca.SX = u, begun: ca.SX = t) -> tuple[ca.SX, ca.SX]:
                drift, running = self._rates(at, self._clamped(state), u, whole.parameters)
                return drift, running

            after, paid = runge_kutta(rates, t, x, h)
            after, fading = self._clamped(after), ca.exp(-problem.discount * h / 2)
            variance += h * self._noise(t + h / 2, (x + after) / 2, u, whole.parameters) ** 2
            share, ending, going = self._exits(t, h, x, after, u, variance)
            cost += weight * fading * (share * (paid + self._penalty(t, h, x, after, u)) + ending)
            t, x, weight = t + h, after, weight * going * fading**2
        if is_timed:
            is_over = left <= step * len(controls) * (1 + 1e-9)
            ends = [
                w * self._at(whole.terminal_cost, t, self._clamped(y), u)
                for w, y in _spread(x, variance, self._is_noisy)
            ]
            cost, weight = cost + ca.if_else(is_over, weight * sum(ends), 0), ca.if_else(is_over, 0, weight)
        return cost, [(weight * w, t, y) for w, y in _spread(x, variance, self._is_varying)]

    def _exits(
        self, t: ca.SX, h: ca.SX, x: ca.SX, after: ca.SX, u: ca.SX, variance: ca.SX
    ) -> tuple[ca.SX, ca.SX, ca.SX]:
        """The share of a step that is run, the cost of a stop within it, and the chance of going on."""
        whole, first, price, ending, going = self.whole, ca.SX(2), ca.SX(0), ca.SX(0), ca.SX(1)
        shaken = whole.x[np.flatnonzero(self._is_noisy).tolist()]
        for pieces, depth, cost in zip(
            self._stops, ca.vertsplit(whole.depths), ca.vertsplit(whole.stop_costs), strict=True
        ):
            there = self._pieces_at(pieces, t + h, after, u)
            if shaken.numel() and ca.depends_on(depth, shaken):
                here = self._pieces_at(pieces, t, x, u)
                deviations = [
                    [
                        ca.sqrt(
                            self._at(ca.jacobian(slab, whole.x) ** 2, t + h, after, u) @ variance + (b - a) ** 2 / 12
                        )
                        for slab, a, b in zip(*slabs, strict=True)
                    ]
                    for slabs in zip(pieces, here, there, strict=True)
                ]
                hit = chance(there, deviations)
                ending, going = ending + going * hit * self._at(cost, t + h, after, u), going * (1 - hit)
                continue
            share = entry_share(self._pieces_at(pieces, t, x, u), there, self.problem.step / h)
            part = ca.fmin(share, 1)
            price = ca.if_else(
                share < first,
                self._at(cost, t + part * h, x + part * (after - x), u)
                * ca.exp(self.problem.discount * h * (0.5 - part)),
                price,
            )
            first = ca.fmin(first, share)
        return ca.fmin(first, 1), ca.if_else(first <= 1, price, ending), ca.if_else(first <= 1, 0, going)

    def _chain(self, controls: list[ca.SX], step: ca.SX) -> tuple[ca.SX, list[tuple[ca.SX, ca.SX, ca.SX]]]:
        """Jumps of one spacing, whose mean and variance are those of the plant. The time moves with each."""
        problem, whole, (u,) = self.problem, self.whole, controls
        t, x, size = whole.t, whole.x, whole.x.numel()
        spacing, (drift, running) = self._terms[4][:size], self._rates(t, x, u, whole.parameters)
        diffusion = (self._noise(t, x, u, whole.parameters) / spacing) ** 2 / 2
        rates = [diffusion + ca.fmax(side * drift, 0) / spacing for side in (-1, 1)]
        left = ca.fmax(problem.horizon - t, LEAST_LEFT * step)
        h = ca.fmin(1 / (ca.sum1(rates[0] + rates[1]) + 1e-100), ca.fmin(step, left))
        jumps = [
            (h * rates[s][k], x + (2 * s - 1) * spacing[k] * np.eye(size)[k]) for s in range(2) for k in range(size)
        ]
        jumps.append((1 - sum(weight for weight, _ in jumps), x))
        cost, outcomes = h * running, []
        for weight, y in jumps:
            is_over, price = h >= left, self._at(whole.terminal_cost, t + h, self._clamped(y), u)
            for depth, own in list(zip(ca.vertsplit(whole.depths), ca.vertsplit(whole.stop_costs), strict=True))[::-1]:
                holds = self._at(depth, t + h, self._clamped(y), u) >= 0
                is_over, price = ca.logic_or(is_over, holds), ca.if_else(holds, self._at(own, t + h, y, u), price)
            weight *= ca.exp(-problem.discount * h)
            cost += weight * (ca.if_else(is_over, price, 0) + self._penalty(t, h, x, y, u))
            outcomes.append((ca.if_else(is_over, 0, weight), t + h, y))
        return cost, outcomes

    def pullback(self, variables: ca.SX) -> tuple[list[ca.SX], ca.SX]:
        """Further arguments, V and its gradient at each point, and the slope of Q in the variables."""
        values, gradients = ca.SX.sym("values", self.weights.numel()), ca.SX.sym("gradients", self.points.numel())
        weighted = ca.vec(ca.reshape(gradients, -1, values.numel()) @ ca.diag(self.weights))
        graph = ca.vertcat(self.cost, self.weights, self.points)
        return [values, gradients], ca.jtimes(graph, variables, ca.vertcat(1, values, weighted), True)


def _spread(x: ca.SX, variance: ca.SX, chosen: np.ndarray) -> list[tuple[float, ca.SX]]:
    """Weights and points with this mean and variance in the chosen components. For one, they are Gauss's."""
    count = int(chosen.sum())
    reach = max(count, 3)
    found = [
        (0.5 / reach, x + side * ca.sqrt(reach * variance[k] + 1e-300) * np.eye(len(chosen))[k])
        for k in np.flatnonzero(chosen).tolist()
        for side in (-1, 1)
    ]
    return found + [(1 - count / reach, x)] * (count < reach)
