"""For each constraint, the margin that would be left if the plant began to turn back now.

Where the control can stop a margin's fall at once, that is the margin itself. Otherwise it is the margin after
braking as hard as the bounds allow. If some margin is further from the control, all share the path of `parking`
or, for a plant that cannot be parked, it is first led by its rates.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import casadi as ca
import numpy as np

from ustar.models.compiled.program import degree
from ustar.models.integrators import runge_kutta
from ustar.models.policy.parking import Parking
from ustar.models.problem import Problem
from ustar.models.problem.equations import column
from ustar.models.scales import around_start, control_scale, margin_scale

BUFFER = 1e-4  # in state scales; aiming this far inside leads out of a breach in finite time
_BRAKING = 0.75  # the share of the available deceleration that is counted on
_DEVIATIONS = 5.0  # of the noise over one hold
_LEAD_STEPS = 20
_STAGES = (5, 10, 25, 80, 400)  # the longest of each, in the problem's steps
_SWING_ANGLE, _SWING_STAGES = np.pi / 3, 12  # of an oscillation in one stage; those that are followed
_STEP_RATE, _MOST_PARTS = 2.0, 4  # the plant's fastest rate times a Runge-Kutta step; those in such a stage
_AGREEMENT = 0.25  # of the swings with those in twice the steps
_MISFIT = 0.065  # the most that a parabola misses a cubic by, over their third difference
_TRIED = 5  # values of a control that enters a rate oddly
_DEEPEST = 6  # derivatives between a control and a margin


class _Fall(NamedTuple):
    """A margin that is being braked: its change so far, its rate, and the time left to the horizon."""

    change: ca.SX
    rate: ca.SX
    left: ca.SX

    def lasts(self, longest: float, deceleration: ca.SX) -> ca.SX:
        return ca.fmin(ca.fmin(longest, self.left), -ca.fmin(self.rate, 0) / ca.fmax(deceleration, 1e-100))

    def braked(self, longest: float, deceleration: ca.SX) -> "_Fall":
        """Until it stops, if that is sooner."""
        duration = self.lasts(longest, deceleration)
        change = self.change + duration * (self.rate + deceleration * duration / 2)
        # Rounding must not leave a rate, which a stage with no deceleration would follow for all its length.
        return _Fall(
            change, ca.if_else(duration < longest, 0, self.rate + deceleration * duration), self.left - duration
        )


def _counted(deceleration: ca.SX) -> ca.SX:
    return ca.fmin(_BRAKING * deceleration, deceleration)


def _frequency(problem: Problem) -> float:
    """Of the fastest mode around the start that swings more than it dies out; 0 if there is none."""
    modes = np.linalg.eigvals(
        around_start(problem, ca.jacobian(problem.equations.dynamics, problem.equations.symbols.x))
    )
    return float(np.median((modes.imag * (modes.imag > 2 * np.abs(modes.real))).max(axis=1)))


class Barriers:
    """Graphs in state scales, for one agent or, if `pairwise`, for both orders of a pair."""

    def __init__(self, problem: Problem, hold: ca.SX, pairwise: bool, parking: Parking | None) -> None:
        equations, controls = problem.equations, problem.layout.controls
        symbols, sides = equations.symbols, 2 if pairwise else 1
        self._problem, self._hold, self._t = problem, hold, symbols.t
        self._frequency = _frequency(problem)
        other_u = ca.SX.sym("other_u", controls.size)

        def both(graph: ca.SX) -> ca.SX:
            return column([graph, ca.substitute(symbols.swapped(graph), symbols.u, other_u)][:sides])

        self.states, self._u = both(symbols.x), both(symbols.u)
        # The time moves with the states, since an obstacle may.
        self._moving, self._flow = ca.vertcat(symbols.t, self.states), ca.vertcat(1, both(equations.dynamics))
        self._noise = both(equations.noise)
        self._idle = np.tile(problem.layout.idle_control, sides)
        self._scale = np.tile(control_scale(problem), sides)
        low, high = np.tile([controls.low, controls.high], sides) - self._idle
        self._is_bounded, self._is_unbounded = np.isfinite(high - low), np.isinf(low) & np.isinf(high)
        self._room = np.maximum(low, -1e6 * self._scale), np.minimum(high, 1e6 * self._scale)
        margins = equations.pair_margins if pairwise else equations.margins
        margins = both(margins / margin_scale(problem, margins))
        each, remote = ca.vertsplit(margins), both(symbols.x[parking.remote if parking else []])
        found = [pair for margin in each if not ca.depends_on(margin, remote) and (pair := self._barrier(margin))]
        if parking and (parked := [margin for margin in each if ca.depends_on(margin, self.states)]):
            found.append(self._parked(column(parked), parking, both))
        # What the projection keeps positive, and what is negative only when a breach cannot be avoided.
        self.cautious = column([self._at_idle(pair[0]) for pair in found])
        self.hopeful = column([self._at_idle(pair[1]) for pair in found])

    def _at_idle(self, graph: ca.SX) -> ca.SX:
        return ca.substitute(graph, self._u, ca.SX(self._idle))

    def _rate(self, graph: ca.SX) -> ca.SX:
        return ca.jtimes(graph, self._moving, self._flow)

    def _best(self, graph: ca.SX) -> ca.SX:
        """The most that the controls can make of a graph that is about linear in them."""
        grip = ca.gradient(graph, self._u)
        return self._at_idle(graph + ca.sum1(ca.fmax(grip * self._room[0], grip * self._room[1])))

    def _best_tried(self, graph: ca.SX) -> ca.SX:
        """The same for any graph, from a few values of each control in turn."""
        u, best = ca.SX(self._idle), self._at_idle(graph)
        for k in np.flatnonzero(ca.which_depends(graph, self._u, 1, False)):
            low, high = (room[k] if self._is_bounded[k] else self._scale[k] * np.sign(room[k]) for room in self._room)
            for move in np.linspace(low, high, _TRIED):
                trial = ca.SX(u)
                trial[k] = self._idle[k] + move
                found = ca.substitute(graph, self._u, trial)
                u[k], best = ca.if_else(found > best, trial[k], u[k]), ca.fmax(found, best)
        return best

    def _jitter(self, graph: ca.SX, authority: ca.SX) -> ca.SX:
        """How far noise may carry a graph: within one hold, and against a push back at `authority`."""
        variance = ca.sumsqr(ca.gradient(graph, self.states) * self._noise)
        return _DEVIATIONS * ca.sqrt(self._hold * variance) + ca.if_else(
            authority > 0, _DEVIATIONS**2 / 2 * variance / authority, 0
        )

    def _barrier(self, margin: ca.SX) -> tuple[ca.SX, ca.SX] | None:
        """None for a margin that no control can move."""
        led = margin - BUFFER
        for depth in range(_DEEPEST):
            rate = self._rate(led)
            is_direct = ca.depends_on(rate, self._u)
            best = self._best(rate) if degree(rate, self._u) <= 1 else self._best_tried(rate)
            led -= self._jitter(led, best if is_direct else ca.SX(0))
            can_brake = ca.depends_on(self._rate(best), self._u)
            if is_direct and (self._can_halt(rate) or not can_brake):
                return led, margin
            if can_brake:
                stopping, fast = self._stopping(led, best, is_direct)
                return led + self._hold * fast + stopping, margin if depth else margin + _BRAKING * stopping
            led += ca.fmax(5 * self._hold, _LEAD_STEPS * self._problem.step) * rate
        return None

    def _parked(self, margins: ca.SX, parking: Parking, both: Callable[[ca.SX], ca.SX]) -> tuple[ca.SX, ca.SX]:
        """The least of the margins on the way to rest, with a parabola through every three in a row."""
        slopes = np.median(np.abs(around_start(self._problem, ca.jacobian(margins, self.states))), axis=0)
        slopes = slopes.reshape(len(slopes), -1, len(parking.reserve))  # (margins, sides, states)
        at = ca.Function("margins", [self._t, self.states], [margins], {"allow_free": True})
        reserves, jitters = ca.DM(slopes @ parking.reserve), _DEVIATIONS * parking.spreads @ slopes.sum(axis=1).T
        path = [
            at(self._t + ahead, both(state)) - reserves @ both(effort) - jitter
            for ahead, state, effort, jitter in zip(
                parking.times, parking.states, parking.efforts, jitters, strict=True
            )
        ]
        lowest = margins
        for k, ahead in enumerate(parking.times[:-2]):
            before, middle, after, beyond = [*path, path[-1]][k : k + 4]
            slope, bend = (after - before) / 2, after - 2 * middle + before
            turn = ca.if_else(ca.fabs(slope) < bend, -slope / bend, -ca.sign(slope))
            low = middle + turn * (slope + turn * bend / 2) - _MISFIT * ca.fabs(beyond - before - 3 * (after - middle))
            lowest = ca.if_else(self._t + ahead < self._problem.horizon, ca.fmin(lowest, low), lowest)
        return ca.mmin(lowest) - BUFFER, ca.mmin(margins)

    def _can_halt(self, rate: ca.SX) -> bool:
        """Whether a control stops the fall at once, wherever the state is."""
        unbounded = self._u[np.flatnonzero(self._is_unbounded).tolist()]
        return bool(self._at_idle(rate).is_zero() or ca.depends_on(rate, unbounded))

    def _stopping(self, margin: ca.SX, rate: ca.SX, is_direct: bool) -> tuple[ca.SX, ca.SX]:
        """The change in a margin while its fall is braked, and the rate of that fall.

        The manoeuvre is followed in stages, since the braking changes on the way: drag fades, a car
        bites as it turns, and an obstacle curves away.
        """
        acceleration = self._rate(rate)
        deceleration = self._best(acceleration)
        hardest = self._hardest(acceleration)
        braking, gently = (ca.substitute(self._flow, self._u, self._idle + share * hardest) for share in (1, _BRAKING))
        jitter, left = self._jitter(rate, deceleration), ca.fmax(self._problem.horizon - self._t, 0)
        fall = _Fall(ca.SX(0), ca.fmin(rate - jitter, 0), left)
        if not is_direct and (swings := self._swings(ca.vertcat(margin, rate, deceleration), gently)):
            return self._through_swings(swings, jitter, left), fall.rate
        return self._in_stages(fall, deceleration, braking), fall.rate

    def _hardest(self, acceleration: ca.SX) -> ca.SX:
        """The move from idle that brakes most. A bounded control that acts on the jerk, as steering does, helps too."""
        grips = []
        for u, is_unbounded in zip(ca.vertsplit(self._u), self._is_unbounded, strict=True):
            is_late = not (is_unbounded or ca.depends_on(acceleration, u))
            grips.append(ca.gradient(self._rate(acceleration) if is_late else acceleration, u))
        return ca.if_else(self._at_idle(column(grips)) < 0, *self._room)

    def _in_stages(self, fall: _Fall, deceleration: ca.SX, braking: ca.SX) -> ca.SX:
        """Ever longer ones, in each of which the weaker end's deceleration is counted on."""
        state = self._moving
        lag = self._at_idle(ca.fmax(-ca.densify(ca.diag(ca.jacobian(self._flow, state))), 0))
        stage = ca.Function("stage", [state], [deceleration, braking, lag], {"allow_free": True})
        now, drift, damping = stage(state)
        for steps in _STAGES:
            reach = fall.lasts(steps * self._problem.step, now)
            state = state + reach * drift / (1 + reach * damping)
            later, drift, damping = stage(state)
            fall, now = fall.braked(steps * self._problem.step, _counted(ca.fmin(now, later))), later
        return fall.change

    def _swings(self, motion: ca.SX, braking: ca.SX) -> list[ca.SX]:
        """A plant that oscillates, as under a hanging load, would throw a long stage far off. For one, this is `motion`
        at the ends of short stages over two swings. There is none if so much braking sends it tumbling."""
        problem, frequency = self._problem, self._frequency
        if frequency * _STAGES[-2] * problem.step < _SWING_ANGLE or not ca.depends_on(motion[-1], self.states):
            return []
        flow, observe = (
            ca.Function("stage", [self._moving], [part], {"allow_free": True}) for part in (braking, motion)
        )
        h = _SWING_ANGLE / frequency

        def follow(parts: int) -> list[ca.SX]:
            states = [self._moving]
            for _ in range(_SWING_STAGES * parts):
                states.append(runge_kutta(lambda _, at: (flow(at), 0), self._t, states[-1], h / parts)[0])
            return [observe(state) for state in states[::parts]]

        parts = min(math.ceil(h * problem.pace.fastest / _STEP_RATE), _MOST_PARTS)
        swings = follow(parts)
        coarse, fine = (
            around_start(problem, ca.substitute(ca.hcat(path)[-1, :], self._hold, problem.hold))
            for path in (swings, follow(2 * parts))
        )
        return swings if np.abs(coarse - fine).max() < _AGREEMENT * np.median(np.abs(fine).max(axis=2)) else []

    def _through_swings(self, swings: list[ca.SX], jitter: ca.SX, left: ca.SX) -> ca.SX:
        """The lowest point, since such a margin can fall again after it has stopped. A fall that outlasts the swings
        goes on under their mean deceleration."""
        h, lowest = _SWING_ANGLE / self._frequency, ca.SX(0)
        first, rates = swings[0][0], ca.hcat(swings)[1, :]

        def fall(k: int, rate: ca.SX) -> _Fall:
            return _Fall(swings[k][0] - first - jitter * k * h, rate - jitter, left - k * h)

        def low_point(fall: _Fall, longest: float, deceleration: ca.SX) -> ca.SX:
            return ca.if_else(fall.left > 0, fall.braked(longest, deceleration).change, 0)

        for k, (before, after) in enumerate(pairwise(swings)):
            # A deceleration that grows during a stage stops less of the fall than its mean would.
            deceleration = (after[1] - before[1]) / h - ca.fmax(after[2] - before[2], 0) / 6
            lowest = ca.fmin(lowest, low_point(fall(k, before[1]), h, deceleration))
        last = fall(_SWING_STAGES, ca.mmax(rates[_SWING_STAGES // 2 :]))
        mean = (rates[-1] - rates[0]) / (h * _SWING_STAGES)
        return ca.fmin(lowest, low_point(last, _STAGES[-1] * self._problem.step, mean))
