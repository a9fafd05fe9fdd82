"""The law that tracks a plan, or an equilibrium, with linear feedback."""

import math
from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import dot, implements
from ustar.models.compiled.native import Code
from ustar.models.plant import Plant
from ustar.models.policy.laws import appraise, decide, worth
from ustar.models.policy.quadratic import Quadratic, evaluate_quadratic, locate, read_quadratic, shortest
from ustar.models.policy.tensors import Tensors
from ustar.models.problem import Problem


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
@implements(worth, PlanLaw)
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


@implements(appraise, PlanLaw)
def _appraise_plan(
    law: PlanLaw, plant: Plant, t: float, x: Floats, parameters: Floats, value: float, work: Floats
) -> float:
    return value


def plan_law(problem: Problem, value: Quadratic, controls: Floats, gains: Floats) -> PlanLaw:
    weights = np.tile(1 / problem.state_scale, problem.layout.agents)
    search = 4 * value.centres.size if math.isinf(problem.horizon) else 0
    operations = search + 2 * (value.matrices[0].size + gains[0].size)
    return PlanLaw(value, controls, gains, weights, 2 * gains.shape[2], operations)


def read_plan(problem: Problem, tensors: Tensors, _: Code) -> PlanLaw:
    value = read_quadratic(problem, tensors)
    knots, size = len(value.times), len(problem.u_names)
    d = len(problem.x_names) + len(value.defaults) + 1
    tensors.take("matrices", knots, 1, d, d)
    return plan_law(problem, value, tensors.take("controls", knots, size), tensors.take("gains", knots, size, d))
