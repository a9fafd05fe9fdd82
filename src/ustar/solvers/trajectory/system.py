"""A problem as an open-loop optimiser sees it: smooth, discounted, and over a share s of time from 0 to 1."""

from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.problem import Problem
from ustar.models.problem.equations import Symbols, column
from ustar.models.scales import control_scale, margin_scale
from ustar.models.smoothing import smoothed

# Settings that change between and during solves: time is ORIGIN + s * DURATION.
ORIGIN, DURATION, SOFTNESS, PENALTY = range(4)
# How far inside a stop a plan ends, and outside the others it stays, in state scales.
_CLEARANCE = 0.003


@dataclass(frozen=True)
class Ending:
    """How a plan ends: in one piece of one stop, at a time that the optimiser chooses."""

    stop: int
    piece: int


@dataclass(frozen=True)
class System:
    """`symbols.t` stands for s, and rates are per unit of s. Margins are in state scales."""

    symbols: Symbols
    knobs: ca.SX
    dynamics: ca.SX
    running_cost: ca.SX
    terminal_cost: ca.SX
    pair_cost: ca.SX
    margins: ca.SX
    pair_margins: ca.SX
    end_margins: ca.SX
    constants: Floats  # one row for each agent
    state_scale: Floats
    control_scale: Floats
    low: Floats
    high: Floats
    free_duration: bool = False  # then the duration is the last state

    @classmethod
    def of(cls, problem: Problem, ending: Ending | None = None) -> "System":
        """With no `ending`, a plan keeps out of every stop and runs for the DURATION."""
        knobs, share = ca.SX.sym("knobs", 4), ca.SX.sym("s")
        exact, smooth, layout = problem.equations, smoothed(problem, knobs[SOFTNESS]), problem.layout
        symbols = exact.symbols
        duration = ca.SX.sym("duration") if ending else knobs[DURATION]
        decay = ca.exp(-problem.discount * share * duration)
        old = ca.vertcat(symbols.t, symbols.x, symbols.other_x)
        now = knobs[ORIGIN] + share * duration
        new = ca.vertcat(now, problem.wrapped(symbols.x), problem.wrapped(symbols.other_x))

        def timed(graph: ca.SX) -> ca.SX:
            return ca.substitute(graph, old, new)

        def scaled(margins: ca.SX) -> ca.SX:
            return timed(margins / margin_scale(problem, margins)) if margins.numel() else margins

        margins, end_margins = [scaled(exact.margins)], column([])
        end_cost = smooth.terminal_cost if np.isfinite(problem.horizon) else ca.SX(0)
        for k, stop in enumerate(exact.stops):
            assert stop.region is not None
            if ending and k == ending.stop:
                end_margins = scaled(column(list(stop.region.pieces[ending.piece]))) - _CLEARANCE
                end_cost = smooth.stops[k].cost
                margins.append(2 * _CLEARANCE - scaled(stop.region.depth))
            else:
                margins.append(-_CLEARANCE - scaled(stop.region.depth))
        many = layout.agents > 1
        system = cls(
            symbols._replace(t=share),
            knobs,
            duration * timed(smooth.dynamics),
            duration * decay * timed(smooth.running_cost),
            decay * timed(end_cost),
            duration * decay * timed(smooth.pair_cost) if many else ca.SX(0),
            column(margins),
            scaled(exact.pair_margins) if many else column([]),
            end_margins,
            np.ascontiguousarray(layout.constant_rows),
            problem.state_scale,
            control_scale(problem),
            layout.controls.low,
            layout.controls.high,
        )
        if ending:
            return replace(system._with_fixed_states(duration, np.array([200 * problem.step])), free_duration=True)
        return system

    def alone(self) -> "System":
        """One agent with no other in its way."""
        return replace(self, pair_cost=ca.SX(0), pair_margins=column([]), constants=self.constants[:1])

    def with_parameters_as_states(self, problem: Problem) -> "System":
        """Each agent's state is followed by the parameters, so that gains and values cover them too."""
        block = problem.layout.parameters
        system = self._with_fixed_states(self.symbols.parameters, (block.high - block.low) / 2)
        symbols = system.symbols._replace(parameters=ca.SX.sym("unused", block.size))
        return replace(system, symbols=symbols, free_duration=False)

    def _with_fixed_states(self, extra: ca.SX, scale: Floats) -> "System":
        symbols, count = self.symbols, extra.numel()
        x, other_x = ca.vertcat(symbols.x, extra), ca.vertcat(symbols.other_x, ca.SX.sym("theirs", count))
        return replace(
            self,
            symbols=symbols._replace(x=x, other_x=other_x),
            dynamics=ca.vertcat(self.dynamics, ca.SX.zeros(count)),
            state_scale=np.concatenate([self.state_scale, scale]),
        )
