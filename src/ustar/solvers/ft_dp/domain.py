"""What the problem says about its grid: the box, the order of the axes, and the scales of time and cost."""

import math

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats, finite_or_zero
from ustar.models.compiled.native import Native
from ustar.models.compiled.program import degree
from ustar.models.plant import CompiledPlant
from ustar.models.policy.lookahead import wall_kinds
from ustar.models.problem.equations import column
from ustar.models.scales import control_scale
from ustar.models.simulation import Cases
from ustar.models.whole import Whole, as_one
from ustar.solvers.pool import Pool

_PROBES = 2048
_PADDING = 0.12  # of a range, on each side: the box's edge spoils the value near it
_TAIL, _LAG = 0.002, 40.0


class Domain:
    """Arrays over axes are in the problem's order, and points in the train's.

    `rate` is how often a state crosses its box, `span` the natural time, and `cost` what is usually paid in that time.
    `speed` is that of the states near obstacles, in their scales, and `fastest` the plant's stiffness.
    """

    def __init__(self, plant: CompiledPlant, random: np.random.Generator, deadline: float) -> None:
        self.problem = problem = plant.problem
        layout, whole, self.is_timed = problem.layout, as_one(problem), math.isfinite(problem.horizon)
        size, self.wraps, controls = len(problem.x_names), wall_kinds(problem)[0], layout.controls
        self._pool = Pool(plant, None, random, deadline, not np.isfinite(layout.states.high - layout.states.low).all())
        cases = self._pool.draw(random, _PROBES)
        others = np.array([[*layout.parameters.low, 0], [*layout.parameters.high, problem.horizon]])
        self.low, self.high = np.hstack([_box(plant, cases), others[:, : layout.parameters.size + self.is_timed]])
        self.width = self.high - self.low

        shares = random.uniform(-1, 1, (_PROBES, layout.agents, controls.size))
        u = (layout.idle_control + control_scale(problem) * shares).clip(controls.low, controls.high)
        z = ca.vertcat(whole.x, whole.parameters, *[whole.t] * self.is_timed)
        ends = ca.vertcat(whole.terminal_cost * self.is_timed, whole.stop_costs)
        graphs = [whole.dynamics, whole.noise, whole.running_cost, ends]
        graphs += [ca.jacobian(whole.dynamics, ca.vertcat(z, whole.u))]
        graphs += [ca.hessian(cost, z)[0] for cost in (whole.running_cost, ca.sum1(ends))]
        found = Native.of(whole[:4], graphs, True)(cases.t, cases.x, u, cases.parameters)
        drift, noise, running, ends, slopes, *bends = map(finite_or_zero, found)

        crossings = (np.abs(drift) + noise**2 / self.width[:size]) / self.width[:size]
        own = slopes.reshape(_PROBES, size, -1)[:256, :, :size]
        self.rate = _pace(crossings, np.median(-np.einsum("kii->ki", own), axis=0).clip(0)) or 1 / (200 * problem.step)
        self.fastest = max(float(np.quantile(np.abs(np.linalg.eigvals(own)).max(axis=1), 0.98)), problem.pace.fastest)
        speeds = np.abs(drift / np.tile(problem.state_scale, layout.agents))[:, _constrained(whole)]
        self.speed = float(np.median(speeds.max(axis=1, initial=0)))
        self.span = min(2 / self.rate, problem.horizon, 1 / (problem.discount + 1e-300))
        self.cost = float(np.abs(running).mean() * self.span + np.abs(ends).mean(axis=0).max()) or 1.0
        self.is_positive = bool(running.min() >= 0 and ends.min() >= 0)
        self.order = _arranged(self._links(slopes, bends[0] * self.span + bends[1]))

    def _links(self, slopes: Floats, bends: Floats) -> Floats:
        """How strongly two axes are coupled: by the dynamics, by a control that drives both, or by the costs."""
        problem, axes, size = self.problem, len(self.width), len(self.problem.x_names)
        slopes = np.abs(slopes).mean(axis=0).reshape(size, -1) / self.width[:size, None] * self.span
        slopes = np.pad(slopes, ((0, axes - size), (0, 0)))
        pushes = slopes[:, axes:] * np.tile(control_scale(problem), problem.layout.agents)
        links = slopes[:, :axes] * self.width + 0.1 * np.sqrt(pushes @ pushes.T)
        links += np.abs(bends).mean(axis=0).reshape(axes, -1) * np.outer(self.width, self.width) / self.cost
        return np.asarray(np.sqrt(links + links.T))

    def anywhere(self, random: np.random.Generator) -> Floats:
        """Points that matter, before any policy is known."""
        return self.inside(self.points(self._pool.draw(random, _PROBES // 2)))

    def inside(self, points: Floats) -> Floats:
        return points.clip(self.low[list(self.order)], self.high[list(self.order)])

    def points(self, cases: Cases) -> Floats:
        return np.column_stack([cases.x, cases.parameters, *[cases.t] * self.is_timed])[:, self.order]

    def cases(self, points: Floats) -> Cases:
        plain, size = points[:, np.argsort(self.order)], len(self.problem.x_names)
        t = plain[:, -1] if self.is_timed else np.zeros(len(plain))
        return Cases(t, plain[:, :size], plain[:, size : plain.shape[1] - self.is_timed]).take(slice(None))


def _box(plant: CompiledPlant, cases: Cases) -> Floats:
    """The low and high ends of the states: their ranges or else how far the cases reach, padded where runs can go."""
    problem, layout = plant.problem, plant.problem.layout
    ranges, scale = (
        np.tile([layout.states.low, layout.states.high], layout.agents),
        np.tile(problem.state_scale, layout.agents),
    )
    reached = np.quantile(cases.x, [_TAIL, 1 - _TAIL], axis=0) + np.array([-scale, scale]) / 2
    box = np.where(np.isfinite(ranges), ranges, reached)
    box[1] = np.where(box[1] > box[0], box[1], box[0] + scale)
    is_wall = np.logical_or(*wall_kinds(problem))[: len(scale)] & np.isfinite(ranges)
    padding, few = _PADDING * (box[1] - box[0]), cases.take(slice(64))
    for side, k in np.argwhere(~is_wall):
        beyond = few.x.copy()
        beyond[:, k] = edge = box[side, k] + (2 * side - 1) * padding[k]
        if plant.allowed(few.t, beyond, few.parameters).any():
            box[side, k] = edge
    return box


def _pace(crossings: Floats, decays: Floats) -> float:
    """The rate of the states that matter. One that dies out far sooner than the others move, a lag, does not."""
    rate = float(np.median(crossings.max(axis=1)))
    for k in np.argsort(-decays)[:-1]:
        slower = float(np.median(crossings[:, decays < decays[k]].max(axis=1, initial=0)))
        if 0 < _LAG * slower < decays[k]:
            rate = slower
    return rate


def _constrained(whole: Whole) -> list[bool]:
    """The states that obstacles are in. A constraint that is linear cannot be stepped over."""
    curved = column([margin for margin in ca.vertsplit(whole.margins) if degree(margin, whole.x) > 1])
    return [ca.depends_on(curved, x) for x in ca.vertsplit(whole.x)]


def _arranged(links: Floats) -> tuple[int, ...]:
    """An order in which axes with strong links are close: the Laplacian's, then bettered by moving one at a time."""
    count = len(links)
    links = links / (links.max() + 1e-300) + 1e-6 * np.eye(count, k=1) + 1e-6 * np.eye(count, k=-1)
    order = np.argsort(
        np.linalg.eigh(np.diag(links.sum(axis=1)) - links)[1][:, min(1, count - 1)], kind="stable"
    ).tolist()
    apart = np.abs(np.subtract.outer(np.arange(count), np.arange(count)))

    def length(trial: list[int]) -> float:
        return float((links[np.ix_(trial, trial)] * apart).sum())

    for axis in 3 * list(order):
        rest = [k for k in order if k != axis]
        order = min([order, *([*rest[:k], axis, *rest[k:]] for k in range(count))], key=length)
    return tuple(order)
