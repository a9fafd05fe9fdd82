"""Where runs begin, and what the plant looks like there."""

import math
from dataclasses import dataclass

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats, finite_or_zero
from ustar.models.compiled.program import operations
from ustar.models.errors import InputError, pointer
from ustar.models.problem.equations import Equations
from ustar.models.problem.layout import Layout

_STEPS_IN_SPAN = 200
_STEP_WITHOUT_TIME_SCALE = 0.01
_PROBES, _LINKS = 9, 4
_PROBE_OPERATIONS = 100_000_000


@dataclass(frozen=True)
class Start:
    """Independent draws for each component of x: normal, or uniform over centre ± spread."""

    centre: Floats
    spread: Floats
    uniform: bool

    @property
    def std(self) -> Floats:
        return self.spread / 3**0.5 if self.uniform else self.spread

    def draw(self, random: np.random.Generator, count: int) -> Floats:
        shape = (count, len(self.centre))
        unit = random.uniform(-1, 1, shape) if self.uniform else random.standard_normal(shape)
        return self.centre + self.spread * unit


@dataclass(frozen=True)
class Pace:
    """How fast the plant moves around `start`, as rates."""

    fastest: float  # the spectral radius of the dynamics' Jacobian
    crossing: float  # the speed of the state, over how far it ranges

    def step(self, horizon: float, discount: float) -> float:
        """A round step that resolves both the plant and the time that matters."""
        span = horizon
        if math.isinf(horizon):
            rate = max(discount, self.crossing / 4)
            span = 1 / rate if rate > 1e-100 else _STEPS_IN_SPAN * _STEP_WITHOUT_TIME_SCALE
        return round_down(min(span / _STEPS_IN_SPAN, 0.2 / max(self.fastest, 1e-300)))


def round_down(number: float) -> float:
    """The largest of 1, 2 or 5 times a power of ten that is at most `number`."""
    mantissa, exponent = f"{number:.6e}".split("e")
    return float(f"{max(m for m in (1, 2, 5) if m <= float(mantissa))}e{exponent}")


def natural_spread(equations: Equations, layout: Layout, start: Start, horizon: float) -> Floats:
    """The deviation of the start; for a component with none, a tenth of its range or else of its size.

    One that has none of these takes its scale from the states that it drives or is driven by. Where noise would
    spread a component further within the horizon, that is its scale.
    """
    width = np.tile(layout.states.high / 10 - layout.states.low / 10, layout.agents)
    spread = np.where(start.std > 0, start.std, np.where(np.isfinite(width), width, np.abs(start.centre) / 10))
    spread, symbols = spread.reshape(layout.agents, -1), equations.symbols
    at = 0, start.centre[: layout.states.size], layout.idle_control, layout.parameters.each("default")

    def at_centre(graph: ca.SX) -> Floats:
        found = ca.Function("centre", symbols.own, [graph])(*at, layout.constant_rows[0]).full()
        return np.abs(finite_or_zero(found))

    if math.isfinite(horizon):
        spread = np.maximum(spread, at_centre(equations.noise).T * horizon**0.5)
    scale = spread.max(axis=0)
    if scale.any() and not scale.all() and operations(equations.dynamics) * len(scale) < _PROBE_OPERATIONS / 100:
        pull = at_centre(ca.jacobian(equations.dynamics, symbols.x)) * (horizon if math.isfinite(horizon) else 1)
        for _ in range(_LINKS):
            with np.errstate(divide="ignore", invalid="ignore"):
                driving = np.where(pull * scale[:, None] > 0, scale[:, None] / pull, np.inf).min(axis=0)
            scale = np.where(scale > 0, scale, np.where(np.isfinite(driving), driving, (pull * scale).max(axis=1)))
    return np.where(spread > 0, spread, np.where(scale > 0, scale, 0.1)).ravel()


def probe_start(equations: Equations, layout: Layout, start: Start, scale: Floats) -> Pace:
    """Check that the rates are finite at the centre of `start`, and measure the first agent's pace."""
    outputs = [equations.dynamics, equations.noise, equations.running_cost]
    rates = ca.Function("rates", equations.symbols.own, outputs)
    parameters, constants = layout.parameters.each("default"), layout.constant_rows.T
    centres = start.centre.reshape(layout.agents, -1).T
    # A cost such as -log(u) is undefined at the idle control alone, so one just inside the bounds gets a try.
    idle, controls = layout.idle_control, layout.controls
    inside = (np.maximum(controls.low, idle - 1) + 2 * np.minimum(controls.high, idle + 1)) / 3
    for u in (idle, inside):
        found = [output.full() for output in rates(0, centres, u, parameters, constants)]
        if all(np.isfinite(output).all() for output in found):
            break
    else:
        raise _not_finite(found, layout)

    size = layout.states.size
    count = np.clip(_PROBE_OPERATIONS // (2 * size * rates.n_instructions()), 1, _PROBES)
    nudges = 1e-5 * np.hstack([np.zeros((size, 1)), np.diag(scale), -np.diag(scale)])
    width = layout.states.high / 4 - layout.states.low / 4
    share = scale / np.where(np.isfinite(width), np.maximum(width, scale), scale)
    radii, speeds = [], []
    with np.errstate(all="ignore"):
        for x in [centres[:, 0], *start.draw(np.random.default_rng(0), int(count) - 1)[:, :size]]:
            drift = rates(0, x[:, None] + nudges, u, parameters, constants[:, :1])[0].full() / scale[:, None]
            here, above, below = np.split(drift, [1, 1 + size], axis=1)
            slope = (above - below) / 2e-5
            # At a jump or a root's edge the two sides disagree, and neither is a rate.
            slope[~np.isclose(above - here, here - below, rtol=0.1, atol=0) | ~np.isfinite(slope)] = 0
            radii.append(np.abs(np.linalg.eigvals(slope.clip(-1e100, 1e100))).max())
            speeds.append(np.abs(np.nan_to_num(here[:, 0] * share)).max().clip(0, 1e100))
    return Pace(float(max(radii[0], np.quantile(radii, 0.75))), float(np.median(speeds)))


def _not_finite(found: list[Floats], layout: Layout) -> InputError:
    owners = [state.name for state in layout.states.variables for _ in range(state.size)]
    key, numbers = next(
        (key, numbers)
        for key, numbers in zip(("dynamics", "noise", "running_cost"), found, strict=True)
        if not np.isfinite(numbers).all()
    )
    row, agent = np.argwhere(~np.isfinite(numbers))[0]
    place = pointer(key) if key == "running_cost" else pointer(key, owners[row])
    whose = f" for agent {agent}" if layout.agents > 1 else ""
    return InputError.at(
        place, f"not finite at the centre of start{whose}: found {numbers[row, agent]}; expected a finite number"
    )
