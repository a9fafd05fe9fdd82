"""The plant, its costs and the Hamiltonian's minimiser as torch operations, with one row for each agent of each run."""

from typing import NamedTuple

import casadi as ca
import numpy as np
import torch
from torch import Tensor

from ustar.models.arrays import Floats
from ustar.models.compiled.native import Code
from ustar.models.integrators import runge_kutta
from ustar.models.policy.hamiltonian import Hamiltonian, Point, minimise_rows
from ustar.models.problem import Problem
from ustar.models.scales import margin_scale
from ustar.models.smoothing import smoothed
from ustar.solvers.neural_hjb.graphs import Graph

_CLEARANCE = 0.02  # from a constraint, in state scales, at which its penalty begins
_PENALTY = 200.0  # for one state scale of breach over the whole horizon, in spreads
_LONGEST_GRADIENT = 3.0  # in spreads per state scale; a run that tumbles would otherwise drown the rest
_KINK = 0.2  # the softness of the Hamiltonian; a control stuck on a sharp kink would teach nothing
_ESCAPE = 100.0  # state scales from the base's path at which a run is held, so that it stays finite


class Context(NamedTuple):
    """What stays the same through a batch."""

    parameters: Tensor
    constants: Tensor
    softness: Tensor


class Damping(NamedTuple):
    """As in `Hamiltonian.damped`."""

    hessian: Tensor
    centre: Tensor
    hold: Tensor
    lead: Tensor


class Physics:
    def __init__(self, problem: Problem, spread: float, path: Floats, floor: Floats, device: torch.device) -> None:
        """`spread` is the scale of the cost, `path` holds states that runs stay near, and `floor` is the damping's."""
        self.problem, self.device = problem, device
        softness = ca.SX.sym("softness")
        equations, exact, scale = smoothed(problem, softness), problem.equations, problem.state_scale
        t, x, u, parameters, constants, other_x, other_constants = equations.symbols
        context = [parameters, constants, softness]

        def penalty(margins: ca.SX) -> ca.SX:
            breach = ca.fmin(margins / margin_scale(problem, margins) - _CLEARANCE, 0) if margins.numel() else 0
            return _PENALTY * spread / problem.horizon * ca.sumsqr(breach)

        running = equations.running_cost + penalty(exact.margins)
        self.rates = Graph([x, u], [t, *context], [equations.dynamics, running])
        self.terminal = Graph([x], [t, *context], [equations.terminal_cost, ca.gradient(equations.terminal_cost, x)])
        pair = equations.pair_cost + equations.symbols.swapped(equations.pair_cost)
        pair = (pair + penalty(exact.pair_margins) + penalty(equations.symbols.swapped(exact.pair_margins))) / 2
        self._pair = Graph([x, other_x], [t, *context, other_constants], [pair])
        paired = 0 if pair.is_zero() else problem.layout.agents
        self._pairs = torch.triu_indices(paired, paired, 1, device=device)

        h, lead = ca.SX.sym("h"), ca.SX.sym("lead")
        field = ca.Function("rates", [t, x, u, *context], [equations.dynamics, running])

        def rates(at: ca.SX, state: ca.SX) -> tuple[ca.SX, ca.SX]:
            drift, cost = field(at, state, u, *context)
            return drift, cost * ca.exp(-problem.discount * at)

        def held(state: ca.SX) -> ca.SX:
            return ca.fmin(ca.fmax(state, path.min(axis=0) - _ESCAPE * scale), path.max(axis=0) + _ESCAPE * scale)

        def temper(seeds: list[ca.SX]) -> list[ca.SX]:
            sound = [ca.if_else(ca.fabs(seed) < ca.inf, seed, 0) for seed in seeds]
            length = ca.norm_2((sound[0] + sound[1]) * scale)
            shrink = ca.fmin(1, _LONGEST_GRADIENT / (length + 1e-300))
            return [shrink * sound[0], shrink * sound[1], sound[2]]

        after, cost = runge_kutta(rates, t, x, h)
        ahead = after + lead * rates(t + h, after)[0]
        self.step = Graph([x, u], [t, h, lead, *context], [held(after), held(ahead), cost], temper)
        served = Hamiltonian(problem, exact)
        self._compile_law(
            served if served.has_closed_form else Hamiltonian(problem, smoothed(problem, ca.SX(_KINK))), floor, lead
        )

    def _compile_law(self, graphs: Hamiltonian, floor: Floats, lead: ca.SX) -> None:
        t, x, u, parameters, constants = graphs.symbols.own
        hessian, hold = ca.SX.sym("hessian", x.numel() ** 2), ca.SX.sym("hold")
        centre, previous = ca.SX.sym("centre", u.numel()), ca.SX.sym("previous", u.numel())
        blend = ca.substitute(graphs.damped(hessian, previous, hold, lead, floor), [u], [centre])
        solution = ca.substitute([graphs.solution()], [graphs.damping, graphs.centre], blend)
        variables, fixed = [x, graphs.costate, previous], [t, parameters, constants, hessian, centre, hold, lead]
        self._law = Graph(variables, [*fixed, u], solution)
        self._search = None
        if not graphs.has_closed_form:
            self._code = Code()
            self._search = Graph(variables, fixed, blend), graphs.compile(self._code)

    def context(self, parameters: Tensor, softness: float) -> Context:
        layout = self.problem.layout
        constants = self.tensor(layout.constant_rows).repeat(len(parameters), 1)
        return Context(parameters.repeat_interleave(layout.agents, 0), constants, self.tensor([[softness]]))

    def tensor(self, numbers: object) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(numbers, float), device=self.device)

    def control(
        self, t: Tensor, x: Tensor, costate: Tensor, previous: Tensor, context: Context, damping: Damping
    ) -> Tensor:
        arguments = (x, costate, previous, t, context.parameters, context.constants, *damping)
        if not self._search:
            return self._law(*arguments, damping.centre)[0]
        blend, minimiser = self._search
        with torch.no_grad():
            known = (x, context.parameters, context.constants, costate, *blend(*arguments))
            best = minimise_rows(
                minimiser, Point(float(t), *(part.detach().cpu().contiguous().numpy() for part in known))
            )
        return self._law(*arguments, self.tensor(best))[0]

    def pair_cost(self, t: Tensor, x: Tensor, context: Context) -> Tensor:
        """The sum over pairs, (times, runs), for x shaped (times, runs, agents, states)."""
        (times, runs, agents, _), (ours, theirs) = x.shape, self._pairs
        if not len(ours):
            return x.new_zeros(times, runs)

        def rows(part: Tensor) -> Tensor:
            return part.expand(times, runs, len(ours), -1).flatten(0, 2)

        constants = context.constants[:agents]
        parameters = rows(context.parameters[::agents, None])
        fixed = (
            rows(t.view(-1, 1, 1, 1)),
            parameters,
            rows(constants[ours]),
            context.softness,
            rows(constants[theirs]),
        )
        costs = self._pair(rows(x.index_select(2, ours)), rows(x.index_select(2, theirs)), *fixed)[0]
        return costs.view(times, runs, -1).sum(2)
