"""For each constraint, the margin that would be left if the plant began to turn back now.

Where the control can stop a margin's fall at once, that is the margin itself. Otherwise it is the margin after
braking as hard as the bounds allow. Margins further from the control are first led by their rates.
"""

import casadi as ca
import numpy as np

from ustar.models.compiled.program import degree
from ustar.models.problem import Problem
from ustar.models.problem.equations import column
from ustar.models.scales import control_scale, margin_scale

BUFFER = 1e-4  # in state scales; aiming this far inside leads out of a breach in finite time
_BRAKING = 0.75  # the share of the available deceleration that is counted on
_DEVIATIONS = 5.0  # of the noise over one hold
_LEAD_STEPS = 20
_STAGES = (5, 10, 25, 80, 400)  # the longest of each, in the problem's steps
_DEEPEST = 6  # derivatives between a control and a margin


class Barriers:
    """Graphs in state scales, for one agent or, if `pairwise`, for both orders of a pair."""

    def __init__(self, problem: Problem, hold: ca.SX, pairwise: bool) -> None:
        equations, controls = problem.equations, problem.layout.controls
        symbols, sides = equations.symbols, 2 if pairwise else 1
        self._problem, self._hold, self._t = problem, hold, symbols.t
        other_u = ca.SX.sym("other_u", controls.size)

        def both(graph: ca.SX) -> ca.SX:
            return column([graph, ca.substitute(symbols.swapped(graph), symbols.u, other_u)][:sides])

        self.states, self._u = both(symbols.x), both(symbols.u)
        self._drift, self._noise = both(equations.dynamics), both(equations.noise)
        self._idle = np.tile(problem.layout.idle_control, sides)
        self._scale = np.tile(control_scale(problem), sides)
        low, high = np.tile([controls.low, controls.high], sides) - self._idle
        self._is_unbounded = np.isinf(low) & np.isinf(high)
        self._room = np.maximum(low, -1e6 * self._scale), np.minimum(high, 1e6 * self._scale)
        margins = equations.pair_margins if pairwise else equations.margins
        margins = both(margins / margin_scale(problem, margins))
        found = [pair for margin in ca.vertsplit(margins) if (pair := self._barrier(margin))]
        # What the projection keeps positive, and what is negative only when a breach cannot be avoided.
        self.cautious = column([self._at_idle(pair[0]) for pair in found])
        self.hopeful = column([self._at_idle(pair[1]) for pair in found])

    def _at_idle(self, graph: ca.SX) -> ca.SX:
        return ca.substitute(graph, self._u, ca.SX(self._idle))

    def _rate(self, graph: ca.SX) -> ca.SX:
        return ca.jtimes(graph, ca.vertcat(self._t, self.states), ca.vertcat(1, self._drift))

    def _best(self, graph: ca.SX) -> ca.SX:
        """The most that the controls can make of a graph that is about linear in them."""
        grip = ca.gradient(graph, self._u)
        return self._at_idle(graph + ca.sum1(ca.fmax(grip * self._room[0], grip * self._room[1])))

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
            best, is_direct = self._best(rate), ca.depends_on(rate, self._u)
            led -= self._jitter(led, best if is_direct else ca.SX(0))
            can_brake = ca.depends_on(self._rate(best), self._u)
            if is_direct and (self._can_halt(rate) or not can_brake):
                return led, margin
            if can_brake:
                stopping, fast = self._stopping(led, best)
                return led + self._hold * fast + stopping, margin if depth else margin + _BRAKING * stopping
            led += ca.fmax(5 * self._hold, _LEAD_STEPS * self._problem.step) * rate
        return None

    def _can_halt(self, rate: ca.SX) -> bool:
        """Whether a control stops the fall at once, wherever the state is. One that enters oddly is taken to."""
        unbounded = self._u[np.flatnonzero(self._is_unbounded).tolist()]
        return bool(self._at_idle(rate).is_zero() or ca.depends_on(rate, unbounded) or degree(rate, self._u) > 1)

    def _stopping(self, margin: ca.SX, rate: ca.SX) -> tuple[ca.SX, ca.SX]:
        """The change in a margin while its fall is braked, and the rate of that fall.

        The manoeuvre is followed in a few stages, since the braking changes on the way: drag fades, and a
        car bites as it turns. An obstacle's curving away is not counted on.
        """
        acceleration, moving = self._rate(rate), self.states
        velocity = ca.SX.sym("velocity", moving.numel())
        curving = ca.jtimes(ca.jtimes(margin, moving, velocity), moving, velocity)
        deceleration = self._best(acceleration) - ca.fmax(
            ca.substitute(curving, velocity, self._at_idle(self._drift)), 0
        )
        hardest = self._idle + ca.if_else(self._at_idle(ca.gradient(acceleration, self._u)) < 0, *self._room)
        lag = self._at_idle(ca.fmax(-ca.densify(ca.diag(ca.jacobian(self._drift, moving))), 0))
        braking = ca.substitute(self._drift, self._u, hardest)
        stage = ca.Function("stage", [moving], [deceleration, braking, lag], {"allow_free": True})

        fast = falling = ca.fmin(rate - self._jitter(rate, deceleration), 0)
        change, state, left = 0, moving, ca.fmax(self._problem.horizon - self._t, 0)
        now, drift, damping = stage(state)
        for steps in _STAGES:
            longest = ca.fmin(steps * self._problem.step, left)
            reach = ca.fmin(longest, -falling / ca.fmax(now, 1e-100))
            state = state + reach * drift / (1 + reach * damping)
            later, drift, damping = stage(state)
            least = ca.fmin(now, later)
            counted = ca.fmin(_BRAKING * least, least)
            duration = ca.fmin(longest, -falling / ca.fmax(counted, 1e-100))
            change += duration * (falling + counted * duration / 2)
            falling, left, now = ca.fmin(falling + counted * duration, 0), left - duration, later
        return change, fast
