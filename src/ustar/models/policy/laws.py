"""The kinds of feedback law: each turns a state into a control and a cost to go.

A law is a named tuple of arrays, a kernel that implements `decide`, and a function in `LAWS` that
builds the tuple from stored tensors. Kernels check no index, so those functions check every shape.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import add_scaled, call, copy, dot, implements
from ustar.models.compiled.native import Code
from ustar.models.errors import InputError
from ustar.models.plant import Plant, rates
from ustar.models.policy import hamiltonian
from ustar.models.policy.hamiltonian import Hamiltonian, Minimiser, Point, minimise
from ustar.models.policy.network import Network, evaluate_network
from ustar.models.policy.quadratic import Quadratic, evaluate_quadratic, locate, shortest
from ustar.models.policy.tensors import Tensors
from ustar.models.problem import Problem


def decide(
    law: Any, plant: Plant, t: float, x: Floats, parameters: Floats, hold: float, u: Floats, work: Floats
) -> float:
    """Write the control and return the value. `work` holds `law.scratch` numbers."""
    raise TypeError("decide is called from kernels only")


class NeuralLaw(NamedTuple):
    """Φ is a quadratic plus a network, and the control minimises the Hamiltonian at ∇Φ.

    If it `looks_ahead`, that control only predicts the middle of the hold, where the Hamiltonian is minimised again.
    """

    base: Quadratic
    network: Network
    minimiser: Minimiser
    damping: int  # `Hamiltonian.damped`, after (t, x, u, parameters, constants, costate)
    hessians: Floats  # (knots, agents, states²), of each agent's value
    controls: Floats  # (knots, agents, controls), the centre of the damping
    floor: Floats
    looks_ahead: bool
    scratch: int
    operations: int  # about how many one control takes


@implements(decide, NeuralLaw)
def _decide_neural(
    law: NeuralLaw, plant: Plant, t: float, x: Floats, parameters: Floats, hold: float, u: Floats, work: Floats
) -> float:
    n, m, size = plant.states, plant.controls, plant.agents * plant.states
    y, costate, work = work, work[size:], work[2 * size :]
    damping, centre, base, hessian, work = work, work[m:], work[2 * m :], work[3 * m :], work[3 * m + n * n :]
    copy(x, y, size)
    value = lead = 0.0
    for again in range(2 if law.looks_ahead else 1):
        if again:
            lead = min(hold, plant.horizon - t) / 2
            rates(plant, t, x, u, parameters, costate, work)
            add_scaled(lead, costate, y, size)
        k, share = locate(law.base.times, t + lead)
        phi = evaluate_quadratic(law.base, plant, k, share, y, parameters, costate, work)
        phi += evaluate_network(law.network, plant.horizon, t + lead, y, parameters, costate, work)
        value = value if again else phi
        for i in range(plant.agents):
            for a in range(n * n):
                hessian[a] = (1 - share) * law.hessians[k, i, a] + share * law.hessians[k + 1, i, a]
            for j in range(m):
                base[j] = (1 - share) * law.controls[k, i, j] + share * law.controls[k + 1, i, j]
            at = Point(t + lead, y[i * n :], parameters, plant.constants[i], costate[i * n :], damping, centre)
            previous = u[i * m :] if again else base
            own = (at.t, at.x, base, parameters, at.constants, at.costate)
            call(law.damping, own + (hessian, previous, hold, lead, law.floor, damping, centre))  # noqa: RUF005
            minimise(law.minimiser, at, u[i * m :], work)
    return value


def _neural(problem: Problem, tensors: Tensors, code: Code) -> NeuralLaw:
    layout = problem.layout
    agents, n, m = layout.agents, layout.states.size, layout.controls.size
    if math.isinf(problem.horizon):
        raise InputError.at("/kind", "a neural policy needs a finite horizon")
    base = _quadratic(problem, tensors)
    first = tensors.take("first", agents * n + layout.parameters.size + 2, None)
    inputs, width = first.shape
    hidden = tensors.take("hidden", None, width, width)
    biases, output = tensors.take("biases", len(hidden) + 1, width), tensors.take("output", width)
    graphs = Hamiltonian(problem, problem.equations)
    extras = [
        ca.SX.sym("hessian", n * n),
        ca.SX.sym("previous", m),
        ca.SX.sym("hold"),
        ca.SX.sym("lead"),
        ca.SX.sym("floor", m),
    ]
    minimiser = graphs.compile(code)
    damping = code.add([*graphs.symbols.own, graphs.costate, *extras], graphs.damped(*extras), True)
    return NeuralLaw(
        base,
        Network(first, hidden, biases, output, bool(tensors.take("log_cosh", 1)[0])),
        minimiser,
        damping,
        tensors.take("hessians", len(base.times), agents, n * n),
        tensors.take("controls", len(base.times), agents, m),
        tensors.take("floor", m),
        bool(tensors.take("looks_ahead", 1)[0]),
        3 * inputs + (len(hidden) + 2) * width + 3 * m + n * n + hamiltonian.scratch(m),
        2 * (first.size + hidden.size + base.matrices[0].size)
        + agents * code.operations(damping, minimiser.solution, *[minimiser.slopes] * 50 * m),
    )


class PlanLaw(NamedTuple):
    """u = the plan's control + gains · δ, with δ as in the quadratic value.

    With no horizon there is no clock to follow, so the knot is the one nearest to the state.
    """

    value: Quadratic
    controls: Floats  # (knots, controls), each held until the next knot
    gains: Floats  # (knots, controls, d)
    weights: Floats  # (states,), of the distance to a knot
    scratch: int
    operations: int


@implements(decide, PlanLaw)
def _decide_plan(
    law: PlanLaw, plant: Plant, t: float, x: Floats, parameters: Floats, hold: float, u: Floats, work: Floats
) -> float:
    table, d = law.value, law.gains.shape[2]
    k, share = locate(table.times, t)
    held = locate(table.times, t + min(hold, table.times[k + 1] - table.times[k]) / 2)[0]
    if math.isinf(plant.horizon):
        least, k, share = math.inf, 0, 0.0
        for knot in range(len(table.times) - 1):
            distance = 0.0
            for i in range(len(law.weights)):
                distance += (law.weights[i] * shortest(plant, i, x[i] - table.centres[knot, i])) ** 2
            if distance < least:
                least, k = distance, knot
        held = k
    value = evaluate_quadratic(table, plant, k, share, x, parameters, work[d:], work)
    for j in range(law.controls.shape[1]):
        feedback = (1 - share) * dot(law.gains[k, j], work, d) + share * dot(law.gains[k + 1, j], work, d)
        u[j] = law.controls[held, j] + feedback
    return value


def plan_law(problem: Problem, value: Quadratic, controls: Floats, gains: Floats) -> PlanLaw:
    weights = np.tile(1 / problem.state_scale, problem.layout.agents)
    search = 4 * value.centres.size if math.isinf(problem.horizon) else 0
    operations = search + 2 * (value.matrices[0].size + gains[0].size)
    return PlanLaw(value, controls, gains, weights, 2 * gains.shape[2], operations)


def _plan(problem: Problem, tensors: Tensors, _: Code) -> PlanLaw:
    value = _quadratic(problem, tensors)
    knots, size = len(value.times), len(problem.u_names)
    d = len(problem.x_names) + len(value.defaults) + 1
    tensors.take("matrices", knots, 1, d, d)
    return plan_law(problem, value, tensors.take("controls", knots, size), tensors.take("gains", knots, size, d))


def _quadratic(problem: Problem, tensors: Tensors) -> Quadratic:
    times, size = tensors.take("times", None), len(problem.x_names)
    if len(times) < 2 or (np.diff(times) <= 0).any():
        raise InputError.at("/tensors/times", "expected at least two times, increasing")
    blocks = 1 if tensors.take("matrices", None, None, None, None).shape[1] == 1 else problem.layout.agents
    d = size // blocks + problem.layout.parameters.size + 1
    centres, bends = tensors.take("centres", len(times), size), tensors.take("bends", len(times), size)
    return Quadratic(
        times,
        centres,
        bends,
        tensors.take("matrices", len(times), blocks, d, d),
        tensors.take("defaults", problem.layout.parameters.size),
    )


LAWS: Mapping[str, Callable[[Problem, Tensors, Code], NeuralLaw | PlanLaw]] = {"neural": _neural, "plan": _plan}
