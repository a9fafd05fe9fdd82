"""A `System` in discrete steps, with its derivatives, as machine code."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.native import Code, Native
from ustar.models.integrators import runge_kutta
from ustar.models.problem.equations import column
from ustar.solvers.trajectory.system import PENALTY, SOFTNESS, System


class Term(NamedTuple):
    """A cost at one knot, with the augmented Lagrangian of its margins. `value` is 0 where there is none.

    Both functions take (s, weight, x, parameters, constants, other x, other constants, knobs, multipliers).
    """

    value: int  # (cost, penalty, deepest breach), the next multipliers
    slopes: int  # gradient and Hessian of cost plus penalty, over x and for a pair the other's x
    margins: int


class Model(NamedTuple):
    """Sizes are for one agent, and z is its (x, u). Steps take (s, h, x, u, parameters, constants, knobs)."""

    agents: int
    states: int
    controls: int
    free_duration: bool
    step: int  # the next state, the cost
    slopes: int  # given also a costate: d(next)/dz, d(cost)/dz, the Hessian of cost + costateᵀ next
    path: Term
    pair: Term
    end: Term
    constants: Floats
    bounds: Floats  # (2, all controls)
    scale: Floats  # of z, then of a pair's two states


class Transcription:
    """Owns the machine code that `model` points to."""

    def __init__(self, system: System, substeps: int = 1, method: Callable[..., Any] = runge_kutta) -> None:
        self.system, self._scheme = system, (substeps, method)
        self._code = Code()
        s, x, u, parameters, constants, *_ = system.symbols
        rates = ca.Function("rates", [*system.symbols.own, system.knobs], [system.dynamics, system.running_cost])
        h, costate = ca.SX.sym("h"), ca.SX.sym("costate", x.numel())
        after, cost = x, 0
        for k in range(substeps):
            after, part = method(
                lambda at, state: rates(at, state, u, parameters, constants, system.knobs),
                s + k * h / substeps,
                after,
                h / substeps,
            )
            cost += part
        z, arguments = ca.vertcat(x, u), [s, h, x, u, parameters, constants, system.knobs]
        slopes = [ca.jacobian(after, z), ca.gradient(cost, z), ca.hessian(cost + ca.dot(costate, after), z)[0]]
        agents = len(system.constants)
        self.slopes = Native.of([*arguments, costate], slopes, is_derivative=True)
        self.model = Model(
            agents,
            x.numel(),
            u.numel(),
            system.free_duration,
            self._code.add(arguments, [after, cost]),
            self.slopes.address,
            self._term(ca.SX(0), system.margins, x),
            self._pair_term(),
            self._term(system.terminal_cost, system.end_margins, x),
            system.constants,
            np.tile([system.low, system.high], agents),
            np.concatenate([system.state_scale, system.control_scale, system.state_scale, system.state_scale]),
        )
        self.is_smoothed = bool(
            ca.depends_on(
                column([system.dynamics, system.running_cost, system.terminal_cost, system.pair_cost]),
                system.knobs[SOFTNESS],
            )
        )

    def of_system(self, system: System) -> "Transcription":
        """Another system in the same kind of steps."""
        return Transcription(system, *self._scheme)

    def with_constants(self, constants: Floats) -> "Transcription":
        twin = copy.copy(self)
        twin.model = self.model._replace(constants=constants)
        return twin

    def _pair_term(self) -> Term:
        """Both orders of a pair in one term."""
        system, symbols = self.system, self.system.symbols
        cost, margins = symbols.swapped(system.pair_cost), symbols.swapped(system.pair_margins)
        both = ca.vertcat(symbols.x, symbols.other_x)
        return self._term((system.pair_cost + cost) / 2, column([system.pair_margins, margins]), both)

    def _term(self, cost: ca.SX, margins: ca.SX, over: ca.SX) -> Term:
        if cost.is_zero() and not margins.numel():
            return Term(0, 0, 0)
        s, x, _, parameters, constants, other_x, other_constants = self.system.symbols
        knobs, weight = self.system.knobs, ca.SX.sym("weight")
        multipliers = ca.SX.sym("multipliers", margins.numel())
        pushed = ca.fmax(0, multipliers - knobs[PENALTY] * margins)
        penalty = weight * (ca.sumsqr(pushed) - ca.sumsqr(multipliers)) / (2 * knobs[PENALTY])
        arguments = [s, weight, x, parameters, constants, other_x, other_constants, knobs, multipliers]
        summary = ca.vertcat(weight * cost, penalty, ca.mmax(column([0, -margins])))
        hessian, gradient = ca.hessian(weight * cost + penalty, over)
        return Term(
            self._code.add(arguments, [summary, pushed]),
            self._code.add(arguments, [gradient, hessian], is_derivative=True),
            margins.numel(),
        )
