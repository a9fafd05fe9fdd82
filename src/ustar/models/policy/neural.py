"""The neural law: Φ is a quadratic plus networks, and the control minimises the Hamiltonian at Φ's slopes."""

import math
from typing import NamedTuple

import casadi as ca
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import add_scaled, call, copy, implements, kernel
from ustar.models.compiled.native import Code
from ustar.models.plant import Plant, rates
from ustar.models.policy import hamiltonian
from ustar.models.policy.hamiltonian import Hamiltonian, Minimiser, Point, minimise
from ustar.models.policy.laws import appraise, decide, worth
from ustar.models.policy.learned import Learned, evaluate_learned, read_learned
from ustar.models.policy.quadratic import Quadratic, evaluate_quadratic, locate, read_quadratic, shortest
from ustar.models.policy.set_point import SetPoint, find_set_point, read_set_point
from ustar.models.policy.tensors import Tensors
from ustar.models.problem import Problem

_MOST_LEAD_STEPS = 256
_PINNED = 0.5  # state scales around a set-point, within which the control is corrected


class NeuralLaw(NamedTuple):
    """If it `looks_ahead`, the first control only predicts the middle of the hold, where H is minimised again."""

    base: Quadratic
    learned: Learned
    critic: Learned  # what the cost to go exceeds Φ by, over √(|Φ| + small_cost)
    small_cost: float
    minimiser: Minimiser
    set_point: SetPoint
    damping: int  # `Hamiltonian.damped`, after (t, x, u, parameters, constants, costate)
    hessians: Floats  # (knots, agents, states²), of each agent's value
    controls: Floats  # (knots, agents, controls), the centre of the damping
    floor: Floats
    strides: Floats  # (knots,): the shortest hold that the damping allows for
    nudges: Floats  # `Hamiltonian.nudges`
    looks_ahead: bool
    step: float
    scratch: int
    operations: int  # about how many one control takes


def read_neural(problem: Problem, tensors: Tensors, code: Code) -> NeuralLaw:
    layout = problem.layout
    agents, n, m = layout.agents, layout.states.size, layout.controls.size
    base, learned = read_quadratic(problem, tensors), read_learned(problem, tensors, "own", paired=True)
    critic, set_point = read_learned(problem, tensors, "critic", paired=False), read_set_point(problem, tensors, code)
    graphs = Hamiltonian(problem, problem.equations)
    sizes = {"hessian": n * n, "previous": m, "hold": 1, "lead": 1, "floor": m}
    extras = [ca.SX.sym(name, size) for name, size in sizes.items()]
    minimiser = graphs.compile(code)
    damping = code.add([*graphs.symbols.own, graphs.costate, *extras], graphs.damped(*extras), True)
    inner = max(learned.scratch, critic.scratch, base.matrices.shape[2], hamiltonian.scratch(m), set_point.scratch)
    evaluations = 1 + 2 * agents * int(np.count_nonzero(graphs.nudges))
    searches = len(minimiser.limits) * 50 * m
    return NeuralLaw(
        base,
        learned,
        critic,
        float(tensors.take("small_cost", 1)[0]) if len(critic.own.output) else 0.0,
        minimiser,
        set_point,
        damping,
        tensors.take("hessians", len(base.times), agents, n * n),
        tensors.take("controls", len(base.times), agents, m),
        tensors.take("floor", m),
        tensors.take("strides", len(base.times)),
        graphs.nudges,
        bool(tensors.take("looks_ahead", 1)[0]),
        problem.step,
        agents * (4 * n + 2 * m) + 3 * m + n * (n + 2) + inner,
        evaluations * (learned.operations + 2 * base.matrices[0].size)
        + agents * (code.operations(damping, minimiser.solution) + searches * code.operations(minimiser.slopes)),
    )


@kernel
def _evaluate(
    law: NeuralLaw,
    plant: Plant,
    t: float,
    x: Floats,
    parameters: Floats,
    gradient: Floats,
    with_gradient: bool,
    work: Floats,
) -> float:
    k, share = locate(law.base.times, t)
    value = evaluate_quadratic(law.base, plant, k, share, x, parameters, gradient, work)
    return value + evaluate_learned(law.learned, plant, t, x, parameters, gradient, with_gradient, work)


@kernel
def _minimising(
    law: NeuralLaw, plant: Plant, t: float, x: Floats, parameters: Floats, hold: float, u: Floats, work: Floats
) -> float:
    n, m, size = plant.states, plant.controls, plant.agents * plant.states
    y, gradient, spare, costate, work = work, work[size:], work[2 * size :], work[3 * size :], work[3 * size + 2 * n :]
    damping, centre, base, hessian, work = work, work[m:], work[2 * m :], work[3 * m :], work[3 * m + n * n :]
    copy(x, y, size)
    value = lead = 0.0
    for again in range(2 if law.looks_ahead else 1):
        if again:
            lead = min(hold, plant.horizon - t) / 2
            steps = math.ceil(min(lead / law.step, _MOST_LEAD_STEPS))
            for step in range(steps):
                rates(plant, t + lead * step / steps, y, u, parameters, spare, work)
                add_scaled(lead / steps, spare, y, size)
        k, share = locate(law.base.times, t + lead)
        phi = _evaluate(law, plant, t + lead, y, parameters, gradient, True, work)
        value, stride = value if again else phi, max(hold, (1 - share) * law.strides[k] + share * law.strides[k + 1])
        for i in range(plant.agents):
            copy(gradient[i * n :], costate, n)
            place = n
            for a in range(n):
                if law.nudges[a]:
                    costate[place], here = 0.0, y[i * n + a]
                    for side in range(-1, 2, 2):
                        y[i * n + a] = here + side * law.nudges[a]
                        _evaluate(law, plant, t + lead, y, parameters, spare, True, work)
                        costate[place] += side * spare[i * n + a] / (2 * law.nudges[a])
                    y[i * n + a], place = here, place + 1
            for a in range(n * n):
                hessian[a] = (1 - share) * law.hessians[k, i, a] + share * law.hessians[k + 1, i, a]
            for j in range(m):
                base[j] = (1 - share) * law.controls[k, i, j] + share * law.controls[k + 1, i, j]
            at = Point(t + lead, y[i * n :], parameters, plant.constants[i], costate, damping, centre)
            previous = u[i * m :] if again else base
            own = (at.t, at.x, base, parameters, at.constants, at.costate)
            call(law.damping, own + (hessian, previous, stride, lead, law.floor, damping, centre))  # noqa: RUF005
            minimise(law.minimiser, at, u[i * m :], work)
    return value


@implements(decide, NeuralLaw)
def _decide_neural(
    law: NeuralLaw, plant: Plant, t: float, x: Floats, parameters: Floats, hold: float, u: Floats, work: Floats
) -> float:
    """Near a set-point, the control is less its own error there, so that the plant comes to rest exactly on it."""
    size, count = plant.agents * plant.states, plant.agents * plant.controls
    rest, resting, given, work = work, work[size:], work[size + count :], work[size + 2 * count :]
    value = _minimising(law, plant, t, x, parameters, hold, u, work)
    if law.set_point.equations and find_set_point(law.set_point, plant, parameters, rest, resting, work):
        room = 1.0
        for i in range(size):
            room -= (shortest(plant, i, x[i] - rest[i]) / (_PINNED * law.set_point.scale[i % plant.states])) ** 2
        if room > 0:
            _minimising(law, plant, t, rest, parameters, hold, given, work)
            for j in range(count):
                u[j] += room * room * (resting[j] - given[j])
    return value


@implements(worth, NeuralLaw)
def _worth_neural(
    law: NeuralLaw, plant: Plant, t: float, x: Floats, parameters: Floats, hold: float, spare: Floats, work: Floats
) -> float:
    return _evaluate(law, plant, t, x, parameters, work, False, work[plant.agents * plant.states :])


@implements(appraise, NeuralLaw)
def _appraise_neural(
    law: NeuralLaw, plant: Plant, t: float, x: Floats, parameters: Floats, value: float, work: Floats
) -> float:
    excess = evaluate_learned(law.critic, plant, t, x, parameters, work, False, work[plant.agents * plant.states :])
    return value + excess * math.sqrt(abs(value) + law.small_cost)
