"""For each constraint, the margin that would be left if the plant began to turn back now.

Where the control sets a margin's rate, that is the margin itself. Where it sets the acceleration, it is the
margin after braking as hard as the bounds allow. Margins further from the control are first led by their rates.
"""

import casadi as ca
import numpy as np

from ustar.models.problem import Problem
from ustar.models.problem.equations import column
from ustar.models.scales import control_scale, margin_scale

BUFFER = 1e-4  # in state scales; aiming this far inside leads out of a breach in finite time
_BRAKING = 0.8  # the share of the available deceleration that is counted on
_DEVIATIONS = 4.0  # of the noise over one hold
_LEAD_STEPS, _LOOK_AHEAD_STEPS = 20, 400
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

    def _jitter(self, graph: ca.SX) -> ca.SX:
        return _DEVIATIONS * ca.sqrt(self._hold * ca.sumsqr(ca.gradient(graph, self.states) * self._noise))

    def _barrier(self, margin: ca.SX) -> tuple[ca.SX, ca.SX] | None:
        """None for a margin that no control can move."""
        led = margin - BUFFER - self._jitter(margin)
        for depth in range(_DEEPEST):
            rate = self._rate(led)
            if ca.depends_on(rate, self._u):
                return led, margin
            if ca.depends_on(self._rate(rate), self._u):
                deceleration = self._deceleration(led, rate)
                fast = ca.fmin(rate - self._jitter(rate), 0)
                cautious = led + self._hold * fast + self._stopping(fast, _BRAKING * deceleration)
                return cautious, margin if depth else margin + self._stopping(ca.fmin(rate, 0), deceleration)
            led += ca.fmax(5 * self._hold, _LEAD_STEPS * self._problem.step) * rate
        return None

    def _deceleration(self, margin: ca.SX, rate: ca.SX) -> ca.SX:
        """The most that the controls can raise the rate by, both now and once it has reached zero.

        Drag fades on the way, and an obstacle's curving away is not counted on.
        """
        acceleration = self._rate(rate)
        velocity, moving = ca.SX.sym("velocity", self.states.numel()), self.states
        curving = ca.substitute(ca.jtimes(ca.jtimes(margin, moving, velocity), moving, velocity), velocity, self._drift)
        grip = ca.gradient(acceleration, self._u)
        reach = ca.sum1(ca.fmax(grip * self._room[0], grip * self._room[1]))
        now = self._at_idle(acceleration - ca.fmax(curving, 0) + reach)
        push = self._at_idle(ca.jtimes(self._drift, self._u, grip * self._scale**2))
        at_rest = moving - push * ca.fmin(rate, 0) / ca.jtimes(rate, moving, push)
        return ca.fmin(now, ca.substitute(now, moving, self._at_idle(at_rest)))

    def _stopping(self, rate: ca.SX, deceleration: ca.SX) -> ca.SX:
        """The change in a margin until its rate, which is not positive, is brought to zero or time is up."""
        ahead = ca.fmin(ca.fmax(self._problem.horizon - self._t, 0), _LOOK_AHEAD_STEPS * self._problem.step)
        deceleration = ca.fmax(deceleration, 1e-100)
        duration = ca.fmin(-rate / deceleration, ahead)
        return duration * (rate + deceleration * duration / 2)
