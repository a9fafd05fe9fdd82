"""Where a plant rests near its start, and the linear feedback that brings it to rest there or anywhere else.

Matrices are in the scales of the states and controls.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import casadi as ca
import numpy as np
import scipy.linalg

from ustar.models.arrays import Floats
from ustar.models.problem import Problem
from ustar.models.scales import control_scale

ZERO = 1e-7
_THIRD = 2 * math.pi / 3
_MOST_STATES, _MOST_OPERATIONS = 20, 600  # a barrier repeats the dynamics a hundred times


class Rest(NamedTuple):
    """An equilibrium near the start, and the linearisation there of the states that are `kept`."""

    x: Floats
    u: Floats
    settings: tuple[Floats, Floats]  # the parameters and an agent's constants
    kept: list[int]
    a: Floats
    b: Floats
    heading: int = 0  # among those states: an angle that is free at rest, and turns the linearisation with it
    turned: tuple["Rest", ...] = ()  # by one and two thirds of a circle, if there is such an angle

    @property
    def inverse(self) -> Floats:
        """From rates to the offset of (x, u) from the nearest equilibrium."""
        return np.linalg.pinv(np.hstack([self.a, self.b]), ZERO)

    @property
    def family(self) -> list[Floats]:
        """The directions of x, and of u, in which there are more equilibria."""
        return np.split(scipy.linalg.null_space(np.hstack([self.a, self.b]), ZERO), [len(self.a)])

    @property
    def free(self) -> Floats:
        """The projector on those directions of x."""
        along = scipy.linalg.orth(self.family[0], ZERO)
        return np.asarray(along @ along.T)

    @property
    def holding(self) -> Floats:
        """How the control that holds the plant still changes along them."""
        along, controls = self.family
        return np.asarray(controls @ np.linalg.pinv(along, ZERO))

    @property
    def depths(self) -> Floats:
        """The derivative of each state in which a control first appears; 0 unless the controls can steer them all."""
        reached = [scipy.linalg.orth(self.b, ZERO)]
        for _ in self.kept:
            onward = self.a @ reached[-1]
            reached.append(
                scipy.linalg.orth(np.hstack([reached[-1], onward / (np.abs(onward).max(initial=0) or 1)]), ZERO)
            )
        late = sum(np.linalg.norm(basis, axis=1) < ZERO for basis in reached)
        return np.asarray((1.0 + late) * (reached[-1].shape[1] == len(self.kept)))

    def harmonics(self, angle: Any) -> ca.SX:
        return ca.SX(ca.vertcat(1, ca.cos(angle), ca.sin(angle)) if self.turned else 1)

    def on_rates(self, pace: float) -> Floats:
        """The gains as they act on the rates, side by side for each harmonic of the heading."""
        each = [np.hstack([rest.gains(pace), -np.eye(len(self.u))]) @ rest.inverse for rest in (self, *self.turned)]
        basis = [ca.evalf(self.harmonics(k * _THIRD)).full()[:, 0] for k in range(len(each))]
        return np.hstack(list(np.tensordot(np.linalg.inv(basis), each, 1)))

    def gains(self, pace: float) -> Floats:
        """The least feedback under which all motion dies out at this rate (Zhou, Duan and Lin 2008)."""
        still, across = self.holding, scipy.linalg.null_space(self.family[0].T, ZERO)
        a, b = across.T @ (self.a + self.b @ still) @ across / pace, across.T @ self.b / pace
        value = scipy.linalg.solve_continuous_are(a + np.eye(len(a)) / 2, b, 0 * a, np.eye(b.shape[1]), balanced=False)
        return np.asarray(still - b.T @ value @ across.T)


def rests(problem: Problem, watched: Floats) -> Iterator[Rest]:
    """Of the whole plant, and then of the `watched` states and those that drive them: a car need only straighten."""
    links = ca.DM(ca.jacobian_sparsity(problem.equations.dynamics, problem.equations.symbols.x), 1).full()
    needed = watched > 0
    for _ in range(_MOST_STATES):
        needed = needed | (needed @ links > 0)
    for kept in [needed] if needed.all() else [np.ones_like(needed), needed]:
        if rest := _rest_of(problem, np.flatnonzero(kept).tolist()):
            yield rest


def _rest_of(problem: Problem, kept: list[int]) -> Rest | None:
    layout, n = problem.layout, problem.layout.states.size
    t, x, u, parameters, constants = problem.equations.symbols.own
    moved = [*kept, *range(n, n + layout.controls.size)]
    scale, z = np.concatenate([problem.state_scale, control_scale(problem)])[moved], ca.vertcat(x, u)
    rates = problem.equations.dynamics[kept] / problem.state_scale[kept]
    if len(kept) > _MOST_STATES or ca.n_nodes(rates) > _MOST_OPERATIONS:
        return None
    settings = problem.default_parameters, layout.constant_rows[0]
    expand = ca.Function("expand", [t, z, parameters, constants], [rates, ca.jacobian(rates, z[moved])])
    point = np.concatenate([problem.start.centre[:n], layout.idle_control])

    def turned(k: int, thirds: int) -> Rest:
        slopes = expand(0, point + thirds * _THIRD * (np.arange(len(point)) == kept[k]), *settings)[1].full()
        a, b = np.hsplit(slopes * scale, [len(kept)])
        return Rest(point[:n], point[n:], settings, kept, a, b)

    def with_heading() -> Rest:
        rest = turned(0, 0)
        for k in np.flatnonzero(~rest.a.round(9).any(axis=0)).tolist():
            if np.allclose(turned(k, 3).a, rest.a) and not np.allclose(turned(k, 1).a, rest.a):
                return rest._replace(heading=k, turned=(turned(k, 1), turned(k, 2)))
        return rest

    for _ in range(30):
        drift, slopes = (part.full() for part in expand(0, point, *settings))
        if not np.isfinite(np.hstack([drift, slopes])).all():
            break
        if np.abs(drift).max() * problem.step < 1e-14:
            is_inside = ((layout.controls.low < point[n:]) & (point[n:] < layout.controls.high)).all()
            return with_heading() if is_inside else None
        point[moved] -= scale * np.linalg.lstsq(slopes * scale, drift[:, 0])[0]
    return None
