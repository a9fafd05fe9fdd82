"""`lqr`: Riccati's equation, in the notation of `linearisation`, for V = ½ wᵀ P w.

With no `hold` in the problem it is the continuous-time equation. With one, it is exact for controls held that
long. Both are written in rates, so that the first is the second with h = 0.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.integrate import solve_ivp

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.problem import Problem
from ustar.models.problem.start import round_down
from ustar.solvers.baselines.linearisation import Linearisation
from ustar.solvers.interface import Options, Progress, Resources, SolverError

_KNOTS = 200
_MOST_NUMBERS = 20_000_000  # in a table with a knot for every hold
_SETTLING = 8.0  # time constants of the slowest decay of the cost
_LONGEST_SPAN = 20_000  # holds


class Stage(NamedTuple):
    """Mean rates over a step of h. The discount is folded in as a decay of z."""

    h: float
    slopes: Floats
    cost: Floats
    variances: Floats

    @classmethod
    def of(cls, model: Linearisation, t: float, h: float, discount: float) -> "Stage":
        slopes, cost, _, variances = model.at(t + h / 2)
        d, wide = slopes.shape
        whole = np.vstack([slopes, np.zeros((wide - d, wide))]) - discount / 2 * np.eye(wide)
        if not h:
            return cls(0.0, whole[:d], cost, variances)
        # Van Loan's block exponential over a short step, doubled up so that a stiff plant cannot overflow it.
        doublings = max(math.ceil(math.log2(h * np.abs(np.linalg.eigvals(whole)).max() + 1e-300)), 0)
        size = np.abs(cost).max() or 1.0
        blocks = scipy.linalg.expm(np.block([[-whole.T, cost / size], [0 * cost, whole]]) * h / 2**doublings)
        move = blocks[wide:, wide:]
        total = move.T @ blocks[:wide, wide:] * size
        for _ in range(doublings):
            total, move = total + move.T @ total @ move, move @ move
        return cls(h, (move - np.eye(wide))[:d] / h, (total + total.T) / (2 * h), variances)

    def riccati(self, value: Floats) -> tuple[Floats, Floats]:
        """-dP/dt, and the gains."""
        d, n = len(value), len(self.variances)
        q = self.cost + self.h * self.slopes.T @ value @ self.slopes
        q[:d] += value @ self.slopes
        q[:, :d] += self.slopes.T @ value
        q[d - 1, d - 1] += self.variances @ np.diag(value + self.h / 2 * self.cost[:d, :d])[:n]
        gains = -scipy.linalg.cho_solve(scipy.linalg.cho_factor(q[d:, d:]), q[d:, :d])
        rate = q[:d, :d] + q[:d, d:] @ gains
        return (rate + rate.T) / 2, gains

    def closed_loop(self, gains: Floats) -> Floats:
        d = gains.shape[1]
        return np.asarray(self.slopes[:, :d] + self.slopes[:, d:] @ gains)


def solve(plant: GuardedPlant, options: Options, resources: Resources) -> Iterator[Progress]:
    yield Progress("solving", 0.0)
    yield Progress("solving", 1.0, candidate=lqr_policy(plant, options.seed, math.inf))


def lqr_policy(plant: GuardedPlant, seed: int, deadline: float) -> Policy:
    """Raises `SolverError` at the deadline, since half a solution is no policy."""
    problem = plant.problem
    model = Linearisation(problem, np.random.default_rng(seed))
    try:
        times, values, gains, hold, span = (
            _finite(problem, model, deadline) if math.isfinite(problem.horizon) else _stationary(problem, model)
        )
    except (np.linalg.LinAlgError, ValueError) as error:
        raise SolverError(
            "Riccati's equation has no solution: the linearised plant cannot be stabilised, "
            "or its cost is not positive in the controls"
        ) from error
    centres = np.tile(model.x, (len(times), 1))
    tensors = {"times": times, "centres": centres, "bends": 0 * centres, "matrices": values[:, None], "gains": gains}
    tensors |= {"controls": np.tile(model.u, (len(times), 1)), "defaults": problem.default_parameters}
    return Policy(plant, "plan", tensors, hold, span)


def _hold(problem: Problem, poles: np.ndarray) -> float:
    """The user's, or one that is short beside the closed loop's fastest time constant."""
    if problem.file.hold is not None:
        return problem.hold
    return min(problem.hold, round_down(0.2 / (float(np.abs(poles).max()) + 1e-300)))


def _stationary(problem: Problem, model: Linearisation) -> tuple[Floats, Floats, Floats, float, float]:
    h = 0.0 if problem.file.hold is None else problem.hold
    stage, n, d = Stage.of(model, 0.0, h, problem.discount), len(model.x), model.size
    a, b, cost = stage.slopes[:n, :n], stage.slopes[:n, d:], stage.cost
    weights = cost[:n, :n], cost[d:, d:], None, cost[:n, d:]
    value = np.zeros((d, d))
    if h:
        value[:n, :n] = h * scipy.linalg.solve_discrete_are(np.eye(n) + h * a, h * b, *weights)
    else:
        value[:n, :n] = scipy.linalg.solve_continuous_are(a, b, *weights)
    # The parameters and the constant never move, so their rows of P follow from linear equations.
    rate, gains = stage.riccati(value)
    loop, decay = stage.closed_loop(gains)[:n, :n], stage.slopes[-1, d - 1]
    value[:n, n:] = -np.linalg.lstsq(loop.T * (1 + h * decay) + decay * np.eye(n), rate[:n, n:], rcond=1e-14)[0]
    value[n:, :n] = value[:n, n:].T
    rate, gains = stage.riccati(value)
    poles = np.linalg.eigvals(loop)
    hold = _hold(problem, poles)
    slowest = -np.log(np.abs(1 + h * poles).max() + 1e-300) / h if h else -poles.real.max()
    fading = min(2 * slowest, problem.discount or math.inf)
    span = hold * math.ceil(min(_SETTLING / max(fading, 1e-300) / hold, _LONGEST_SPAN))
    if problem.discount:
        value[n:, n:] = -rate[n:, n:] / (2 * decay + h * decay**2)
    else:
        # Whatever cost never dies out is counted over the span.
        rest = np.vstack([-np.linalg.lstsq(loop, stage.closed_loop(gains)[:n, n:], rcond=1e-14)[0], np.eye(d - n)])
        value[n:, n:] = span * rate[n:, n:] - rest.T @ value @ rest
    return np.arange(2.0), np.array([value, value]), np.array([gains, gains]), hold, span


def _finite(problem: Problem, model: Linearisation, deadline: float) -> tuple[Floats, Floats, Floats, float, float]:
    horizon, d, n = problem.horizon, model.size, len(model.x)
    cached = lru_cache(4)(lambda t, h: Stage.of(model, t, h, problem.discount))

    def stage(t: float, h: float = 0.0) -> Stage:
        if clock() > deadline:
            raise SolverError("there was no time to solve Riccati's equation")
        return cached(t if model.varies else 0.0, float(f"{h:.9e}"))

    last, holds = model.at(horizon)[2], math.ceil(horizon / problem.hold - 1e-6)
    if problem.file.hold is not None and holds * d * (d + len(model.u)) <= _MOST_NUMBERS and holds <= _LONGEST_SPAN:
        times, values, gains = np.append(problem.hold * np.arange(holds), horizon), [last], []
        for t, h in zip(times[-2::-1], np.diff(times)[::-1], strict=True):
            rate, gain = stage(t, h).riccati(values[-1])
            values.append(values[-1] + h * rate)
            gains.append(gain)
        return times, np.array(values[::-1]), np.array([*gains[::-1], gains[0]]), problem.hold, horizon

    # P changes fastest just before the end, so knots crowd there.
    left = np.concatenate([[0], np.geomspace(1e-4, 0.05, 60, endpoint=False), np.linspace(0.05, 1, _KNOTS)]) * horizon
    solution = solve_ivp(
        lambda s, flat: stage(horizon - s).riccati(flat.reshape(d, d))[0].ravel(),
        (0, horizon),
        last.ravel(),
        "LSODA" if d <= 16 else "RK45",
        left,
        rtol=1e-8,
        atol=1e-12 * (np.abs(last).max() + horizon * np.abs(stage(0.0).cost).max()),
    )
    if not solution.success:
        raise ValueError(solution.message)
    times, table = horizon - left[::-1], solution.y.T[::-1].reshape(-1, d, d)
    gains = [stage(t).riccati(value)[1] for t, value in zip(times, table, strict=True)]
    poles = [
        np.abs(np.linalg.eigvals(stage(t).closed_loop(gain)[:n, :n])).max()
        for t, gain in zip(times, gains, strict=True)
    ]
    hold = _hold(problem, np.array(poles[: _KNOTS // 2]))
    for k in np.flatnonzero(np.array(poles) * hold > 0.5):
        # A gain this stiff would overshoot within a hold: take the best held control instead.
        later = table[min(np.searchsorted(times, times[k] + hold), len(times) - 1)]
        gains[k] = stage(min(times[k], horizon - hold), hold).riccati(later)[1]
    return times, table, np.array(gains), hold, horizon
