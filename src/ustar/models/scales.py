"""The natural sizes of a problem's controls and margins, so that no method depends on its units."""

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats, finite_or_zero
from ustar.models.problem import Problem

_PROBES = 15


def around_start(problem: Problem, graph: ca.SX) -> Floats:
    """A graph's values at a few fixed states around the start, shaped (probe, row, column)."""
    layout, random = problem.layout, np.random.default_rng(0)
    centres = problem.start.centre.reshape(layout.agents, -1)
    own, other = np.arange(_PROBES) % layout.agents, np.arange(1, _PROBES + 1) % layout.agents
    x, other_x = (centres[k] + problem.state_scale * random.standard_normal(centres[k].shape) for k in (own, other))
    constants = layout.constant_rows
    function = ca.Function("probe", list(problem.equations.symbols), [graph])
    t = min(problem.horizon, 200 * problem.step) / 2
    rows = zip(x, constants[own], other_x, constants[other], strict=True)
    found = [function(t, a, layout.idle_control, problem.default_parameters, *rest).full() for a, *rest in rows]
    return finite_or_zero(np.array(found))


def control_scale(problem: Problem) -> Floats:
    """For each control, half its bounds' width, or else what moves some state by its scale in good time."""
    equations, controls = problem.equations, problem.layout.controls
    symbols, size = equations.symbols, problem.layout.states.size
    slopes = around_start(problem, ca.jacobian(equations.dynamics, ca.vertcat(symbols.x, symbols.u)))
    slopes = np.median(np.abs(slopes), axis=0) * 200 * problem.step
    direct = slopes[:, size:] / problem.state_scale[:, None]
    onward = (slopes[:, :size] @ slopes[:, size:]) / (2 * problem.state_scale[:, None])
    effect = np.where(direct.any(axis=0), direct.max(axis=0), onward.max(axis=0))
    half_width = controls.high / 2 - controls.low / 2
    return np.where(np.isfinite(half_width), half_width, 1 / np.where(effect > 0, effect, 1))


def margin_scale(problem: Problem, margins: ca.SX) -> Floats:
    """How much each margin changes when the states move by their scale."""
    symbols = problem.equations.symbols
    slopes = around_start(problem, ca.jacobian(margins, ca.vertcat(symbols.x, symbols.other_x)))
    sizes = np.linalg.norm(slopes * np.tile(problem.state_scale, 2), axis=2)
    return np.array([np.median(size[size > 0]) if size.any() else 1.0 for size in sizes.T])
