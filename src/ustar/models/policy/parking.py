"""A feedback that brings a plant to rest wherever it is, for constraints that lie far from the control.

A drone must tilt before it can brake, and level out before it stops. No fixed control does that, so its barrier
follows this feedback instead (a backup controller: Gurriet et al. 2018). The feedback is linear in the state's
rates, and asks to shed only so much speed at once as the plant sheds like its linearisation.

Everything here is in the scales of the states and controls.
"""

import math
from typing import NamedTuple

import casadi as ca
import numpy as np
import scipy.linalg

from ustar.models.arrays import Floats
from ustar.models.integrators import midpoint
from ustar.models.policy.rest import ZERO, Rest, rests
from ustar.models.problem import Problem
from ustar.models.scales import around_start, control_scale, margin_scale

_SHARE, _UNBOUNDED = 0.85, 20.0  # of the bounds, that the feedback may use; what stands for no bound
_PACES = 0.1 * 0.75 ** np.arange(14)  # the closed loop's rates that are tried, times the hold
_SPEEDS = 4 * 0.8 ** np.arange(28)  # those that are tried, over the one whose first kick meets a bound
_STEP_RATE, _SPAN, _MOST_STEPS = 0.4, 11.0, 80  # a step times the pace or a frequency; all of them times the pace
_LIKENESS = 0.35  # of a manoeuvre to a slight one
_RESERVE = 0.02  # of a manoeuvre's reach, kept in hand for each step at full effort, since steps err with it
_FIRST_EFFORT, _LEAST_EFFORT = 0.5, 0.03  # counted before the first step, and in each one
_TAIL = (0.25, 0.5, 0.75, 1)  # of the way that is left after the last step


class _Tuning(NamedTuple):
    pace: float
    step: float
    loop: Floats  # the linear closed loop
    gains: Floats  # on the rates
    speeds: Floats  # the most that is shed at once
    lags: Floats  # the way to a stop, over a speed below that
    reach: Floats  # how far each state moves meanwhile

    @property
    def steps(self) -> int:
        return math.ceil(_SPAN / self.pace / self.step)

    def fastest(self, room: float) -> float:
        """The mean logarithm of the speeds from which it stops within `room`."""
        speeds, lags = (part[np.isfinite(self.speeds)] for part in (self.speeds, self.lags))
        share = room / (speeds * lags)
        return float(np.log(speeds * np.minimum(share, np.sqrt(np.maximum(2 * share - 1, 1)))).mean())


class Parking(NamedTuple):
    control: ca.SX
    remote: list[int]  # the states that no fixed control brakes well
    times: Floats  # ahead
    states: list[ca.SX]  # then, in the problem's units; the last few are guessed from the speed that is left
    efforts: list[ca.SX]  # until a step after then
    reserve: Floats  # how far each state may stray from the path, for each unit of effort
    spreads: Floats  # (times, states): the deviation that noise adds


def plan_parking(problem: Problem) -> Parking | None:
    """None unless the plant must tilt to brake for some constraint, and such a feedback exists."""
    equations, symbols = problem.equations, problem.equations.symbols
    margins = ca.vertcat(equations.margins, equations.pair_margins, symbols.swapped(equations.pair_margins))
    watched = np.array(ca.which_depends(margins, symbols.x, 1, False))
    if not watched.any() or any(variable.values is not None for variable in problem.layout.controls.variables):
        return None
    for rest in rests(problem, watched):
        if not _must_tilt(problem, rest, watched):
            continue
        loop = _Loop(problem, rest)
        if tunings := [tuning for pace in _PACES / problem.hold if (tuning := loop.tune(pace))]:
            room = max(float(np.median(around_start(problem, margins / margin_scale(problem, margins)))), 2.0)
            return loop.follow(max(tunings, key=lambda tuning: tuning.fastest(room)))
    return None


def _must_tilt(problem: Problem, rest: Rest, watched: Floats) -> bool:
    """Whether a watched state is three derivatives or more from the controls, and not just by an actuator's lag.

    Behind a lag, a fixed control soon brakes steadily, and counting on that is less cautious than parking.
    """
    dynamics, symbols, depths = problem.equations.dynamics, problem.equations.symbols, rest.depths
    if not (is_far := (depths > 2) & (watched[rest.kept] > 0)).any():
        return False
    rates = dynamics[np.array(rest.kept)[is_far].tolist()]
    # A grip that vanishes at rest, as a thrust's does sideways, would be mistaken for one that can brake.
    is_misleading = ca.depends_on(ca.vertcat(rates, ca.jtimes(rates, symbols.x, dynamics)), symbols.u)
    return bool(is_misleading or depths[is_far].max() > 3 or (rest.a.diagonal()[depths == 1] >= 0).any())


class _Loop:
    """The plant under the feedback."""

    def __init__(self, problem: Problem, rest: Rest) -> None:
        self._problem, self._rest, self._free, self._inverse = problem, rest, rest.free, rest.inverse
        equations, controls, n = problem.equations, problem.layout.controls, len(rest.kept)
        t, x, u, parameters, constants = equations.symbols.own
        self._scale, unit = problem.state_scale[rest.kept], control_scale(problem)
        most = np.maximum(_UNBOUNDED, np.abs(rest.u) / unit)
        self._room = _SHARE * ((np.array([controls.low, controls.high]) - rest.u) / unit).clip(-most, most)
        offset, speeds = ca.SX.sym("offset", n), ca.SX.sym("speeds", n)
        harmonics = rest.harmonics(offset[rest.heading] * self._scale[rest.heading])
        gains = ca.SX.sym("gains", controls.size, n * harmonics.numel())
        state = ca.SX(rest.x)
        state[rest.kept] += offset * self._scale
        scaled = ca.substitute(equations.dynamics[rest.kept] / self._scale, x, state)
        holding = _sparse(rest.holding) @ offset
        rates = ca.substitute(scaled, u, ca.densify(rest.u + unit * holding))
        cruise = _sparse(self._free) @ rates
        wanted = holding + gains @ ca.kron(harmonics, rates - cruise + ca.fmin(ca.fmax(cruise, -speeds), speeds))
        move = ca.fmin(ca.fmax(wanted, self._room[0]), self._room[1])
        effort = ca.sqrt(ca.sumsqr((wanted - holding) / np.abs(self._room).min(axis=0)) + _LEAST_EFFORT**2)
        flow = ca.substitute(scaled, u, rest.u + unit * move)
        arguments, h = [t, offset, gains, speeds, parameters, constants], ca.SX.sym("h")
        self._cruise, self._clipped, self._control, self._margins = (
            ca.Function("part", arguments, [ca.densify(part)])
            for part in (cruise, wanted - move, rest.u + unit * move, ca.substitute(equations.margins, x, state))
        )
        closed = ca.Function("closed", arguments, [flow, effort])
        after = midpoint(lambda at, y: closed(at, y, *arguments[2:]), t, offset, h)
        self._advance = ca.Function("advance", [*arguments, h], list(after))

    def tune(self, pace: float) -> _Tuning | None:
        rest, n = self._rest, len(self._rest.kept)
        try:
            loop, gains = rest.a + rest.b @ rest.gains(pace), rest.on_rates(pace)
        except (np.linalg.LinAlgError, ValueError):
            return None
        poles = np.linalg.eigvals(loop)
        step = 1 / max(max(pace, float(poles.imag.max())) / _STEP_RATE, float(np.abs(poles).max()))
        if _SPAN / pace > _MOST_STEPS * step:
            return None
        tuning = _Tuning(pace, step, loop, gains, np.full(n, np.inf), np.zeros(n), np.zeros(n))
        for k in np.flatnonzero(self._free.diagonal() > ZERO).tolist():
            with np.errstate(all="ignore"):  # the fastest probes may tumble
                if not self._find_speed(tuning, k):
                    return None
        return tuning

    def _find_speed(self, tuning: _Tuning, k: int) -> bool:
        """Write how much of one state's speed to shed at once, by braking from thrice each of a ladder of speeds."""
        n, fixed, steps = len(self._free), self._rest.settings, tuning.steps
        way = self._free[:, k] / self._free[k, k]
        kick = tuning.gains @ np.kron(ca.evalf(self._rest.harmonics(0)).full()[:, 0], way)
        unit = 1 / max(float((np.abs(kick) / np.abs(self._room).min(axis=0)).max()), ZERO)
        speeds = unit * np.concatenate([[1e-4 * _SPEEDS[-1]], np.outer(_SPEEDS[::-1], [1, -1]).ravel()])
        limits = np.where(np.abs(way[:, None]) > ZERO, np.abs(np.outer(way, speeds)), np.inf)
        path, travel = [(np.eye(n) - self._free) @ np.outer(self._inverse[:n] @ way, 3 * speeds)], np.zeros(n)
        for _ in range(steps):
            # As on a treadmill: the model need not hold as far off as the fastest probes would get.
            after = self._advance(0, path[-1], tuning.gains, limits, *fixed, tuning.step)[0].full()
            path.append(after - self._free @ after)
            travel += self._free @ after[:, 0] / speeds[0]
        shapes = np.array(path) / speeds
        peaks = np.abs(shapes[:, :, 0]).max(axis=0)
        moving = peaks > 1e-3 * max(peaks.max(), abs(travel[k]))
        is_good = (np.abs(shapes - shapes[:, :, :1]).max(axis=0)[moving] < _LIKENESS * peaks[moving, None]).all(axis=0)
        # The braking must be one that the bounds can keep up, and must keep any limits on such things as the tilt.
        is_good &= ~self._clipped(0, path[steps // 3], tuning.gains, limits, *fixed).full().any(axis=0)
        margins = np.array([self._margins(0, at, tuning.gains, limits, *fixed).full() for at in path])
        is_good &= (margins >= np.minimum(margins[0], 0.25 * margins[0, :, :1]) - ZERO).all(axis=(0, 1))
        if not (rungs := int(np.cumprod(is_good[1:]).sum()) // 2):
            return False
        tuning.speeds[k] = abs(speeds[2 * rungs])
        # From three times the limit, the way to a stop is five lags long.
        tuning.lags[k] = max(travel[k] / 5, tuning.step)
        tuning.reach[:] = np.maximum(tuning.reach, (peaks + np.abs(travel)) * tuning.speeds[k] / 3)
        return True

    def follow(self, tuning: _Tuning) -> Parking:
        rest, problem = self._rest, self._problem
        t, x, _, parameters, constants = problem.equations.symbols.own
        times = np.linspace(0, tuning.step * tuning.steps, tuning.steps + 1)
        settings = ca.densify(_sparse(tuning.gains)), tuning.speeds, parameters, constants
        path = [(x[rest.kept] - rest.x[rest.kept]) / self._scale]
        efforts = [ca.SX(_FIRST_EFFORT)]
        for ahead in times[:-1]:
            after, effort = self._advance(t + ahead, path[-1], *settings, tuning.step)
            path, efforts = [*path, after], [*efforts, efforts[-1] + effort / tuning.step]
        cruise = self._cruise(t + times[-1], path[-1], *settings)
        excess = ca.fmax(ca.fabs(cruise) - tuning.speeds, 0)
        left = tuning.lags * (cruise + ca.sign(cruise) * excess**2 / (2 * tuning.speeds))
        path += [path[-1] + share * left for share in _TAIL]
        times, efforts = np.pad(times, (0, len(_TAIL)), "edge"), efforts[1:] + (1 + len(_TAIL)) * efforts[-1:]

        states = [ca.SX(x) for _ in path]
        for state, offset in zip(states, path, strict=True):
            state[rest.kept] = rest.x[rest.kept] + offset * self._scale
        noise = np.median(around_start(problem, problem.equations.noise**2), axis=0)[rest.kept, 0] / self._scale**2
        move, variance = scipy.linalg.expm(tuning.loop * tuning.step), np.diag(noise) * problem.hold
        reserve, spreads = np.zeros(x.numel()), np.zeros((len(path), x.numel()))
        reserve[rest.kept] = _RESERVE * tuning.reach * self._scale
        for k in range(len(path)):
            spreads[k, rest.kept] = np.sqrt(variance.diagonal())
            variance = move @ variance @ move.T + np.diag(noise) * tuning.step
        depths = rest.depths
        remote = np.array(rest.kept)[(depths > 2) | ((depths > 1) & np.isfinite(tuning.speeds))].tolist()
        return Parking(
            self._control(t, path[0], *settings), remote, times, states, efforts, reserve, spreads * problem.state_scale
        )


def _sparse(matrix: Floats) -> ca.DM:
    """Without what only rounding left, so that the graphs stay small."""
    return ca.sparsify(ca.DM(matrix), 1e-9 * max(np.abs(matrix).max(), 1))
