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
    """Arrays over axes are in the problem's order, and points in the train's."""

    def __init__(self, plant: CompiledPlant, random: np.random.Generator, deadline: float) -> None:
        self.problem = problem = plant.problem
        layout, whole, self.is_timed = problem.layout, as_one(problem), math.isfinite(problem.horizon)
        size, (self.wraps, reflects) = len(problem.x_names), wall_kinds(problem)
        ranges = np.tile([layout.states.low, layout.states.high], layout.agents)
        self._pool = Pool(plant, None, random, deadline, plans=not np.isfinite(ranges).all())
        cases = self._pool.draw(random, _PROBES)
        reached = (
            np.quantile(cases.x, [_TAIL, 1 - _TAIL], axis=0)
            + np.array([[-1], [1]]) * np.tile(problem.state_scale, layout.agents) / 2
        )
        box = np.where(np.isfinite(ranges), ranges, reached)
        box[1] = np.maximum(box[1], box[0] + np.tile(problem.state_scale, layout.agents))
        is_wall = (self.wraps | reflects)[:size] & np.isfinite(ranges)
        for side, k in np.argwhere(~is_wall):
            beyond = cases.x[:64].copy()
            beyond[:, k] = edge = box[side, k] + (2 * side - 1) * _PADDING * np.ptp(
                reached[:, k] if np.isinf(ranges[:, k]).any() else ranges[:, k]
            )
            if plant.allowed(cases.t[:64], beyond, cases.parameters[:64]).any():
                box[side, k] = edge
        others = np.array([[*layout.parameters.low, 0], [*layout.parameters.high, problem.horizon]])
        self.low, self.high = np.hstack([box, others[:, : layout.parameters.size + self.is_timed]])
        self.width = self.high - self.low

        controls = layout.controls
        u = layout.idle_control + control_scale(problem) * random.uniform(
            -1, 1, (_PROBES, layout.agents, controls.size)
        )
        z = ca.vertcat(whole.x, whole.parameters, *[whole.t] * self.is_timed)
        ends = ca.vertcat(whole.terminal_cost * self.is_timed, whole.stop_costs)
        graphs = [
            whole.dynamics,
            whole.noise,
            whole.running_cost,
            ends,
            ca.jacobian(whole.dynamics, ca.vertcat(z, whole.u)),
        ]
        graphs += [ca.hessian(cost, z)[0] for cost in (whole.running_cost, ca.sum1(ends))]
        found = Native.of(whole[:4], graphs, True)(
            cases.t, cases.x, u.clip(controls.low, controls.high), cases.parameters
        )
        drift, noise, running, ends, slopes, *bends = map(finite_or_zero, found)
        # How often a state crosses its box, by drift or by noise.
        crossings = (np.abs(drift) + noise**2 / self.width[:size]) / self.width[:size]
        own = slopes.reshape(_PROBES, size, -1)[:256, :, :size]
        self.rate = _pace(crossings, np.median(-np.einsum("kii->ki", own), axis=0).clip(0)) or 1 / (200 * problem.step)
        self.speed = float(
            np.median(
                np.abs(drift / np.tile(problem.state_scale, layout.agents))[:, _constrained(whole)].max(
                    axis=1, initial=0
                )
            )
        )
        self.span = min(2 / self.rate, problem.horizon, 1 / (problem.discount + 1e-300))
        self.cost = float(np.abs(running).mean() * self.span + np.abs(ends).mean(axis=0).max()) or 1.0
        self.is_positive = bool(running.min() >= 0 and ends.min() >= 0)

        self.fastest = max(float(np.quantile(np.abs(np.linalg.eigvals(own)).max(axis=1), 0.98)), problem.pace.fastest)
        axes, units = len(self.width), np.outer(self.width, self.width)
        slopes = np.abs(slopes).mean(axis=0).reshape(size, -1) / self.width[:size, None] * self.span
        pushes = slopes[:, axes:] * np.tile(control_scale(problem), layout.agents)
        links = np.pad(
            slopes[:, :axes] * self.width + 0.1 * np.sqrt(pushes @ np.pad(pushes, ((0, axes - size), (0, 0))).T),
            ((0, axes - size), (0, 0)),
        )
        links += np.abs(bends[0] * self.span + bends[1]).mean(axis=0).reshape(axes, -1) * units / self.cost
        self.order = arrange(np.sqrt(links + links.T))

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


def arrange(links: Floats) -> tuple[int, ...]:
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
