"""What a served policy computes, once: wrap the state, apply the law, bound, project, and judge the trust.

`answer` and every kernel below it keep to counted loops, arithmetic and arrays that the caller supplies, so
that `models/export` can translate the same source to C.
"""

import math
from typing import Any, NamedTuple

from ustar.models.arrays import Floats, Integers
from ustar.models.compiled.kernel import copy, entry, implements, inlined, kernel
from ustar.models.plant import TOLERANCE, Plant, confine, events
from ustar.models.policy.guard import KEPT, LOST, Guard, project
from ustar.models.policy.laws import appraise, decide
from ustar.models.policy.trust import Trust, distance, residual
from ustar.models.simulation import steer

STATUSES = ("trusted", "refined", "untrusted", "infeasible")
TRUSTED, REFINED, UNTRUSTED, INFEASIBLE = range(4)
_LARGEST = 1e300


class Controller(NamedTuple):
    plant: Plant
    law: Any
    guard: Guard
    bounds: Floats  # (3, controls): low, high, and the control to give where the law's is not a number
    scratch: int


@kernel
def _bound(controller: Controller, u: Floats) -> bool:
    plant, bounds, sound = controller.plant, controller.bounds, True
    for i in range(plant.agents):
        for j in range(plant.controls):
            wanted = u[i * plant.controls + j]
            if math.isnan(wanted):
                wanted, sound = bounds[2, j], False
            u[i * plant.controls + j] = min(max(wanted, bounds[0, j], -_LARGEST), bounds[1, j], _LARGEST)
    return sound


@implements(steer, Controller)
def _control(
    controller: Controller, t: float, x: Floats, parameters: Floats, hold: float, u: Floats, work: Floats
) -> tuple[float, int]:
    plant, guard = controller.plant, controller.guard
    value = decide(controller.law, plant, t, x, parameters, hold, u, work)
    sound, standing = _bound(controller, u), KEPT
    if guard.advance:
        standing = project(guard, plant, controller.bounds, t, x, parameters, hold, u, work)
        sound = _bound(controller, u) and sound
    return value if sound else math.nan, standing


@inlined
def answer(
    controller: Controller,
    trust: Trust,
    t: float,
    state: Floats,
    parameters: Floats,
    hold: float,
    u: Floats,
    doubts: Floats,
    work: Floats,
) -> tuple[float, int]:
    """Write the control, and the distance and residual that trust rests on; return the value and the status.

    The control and the value are always finite.
    """
    plant = controller.plant
    x, work = work, work[len(state) :]
    copy(state, x, len(state))
    confine(plant, x)
    value, standing = steer(controller, t, x, parameters, hold, u, work)
    status, doubts[0], doubts[1] = UNTRUSTED, distance(trust, plant, t, x, parameters, work), math.inf
    if standing == LOST or events(plant, t, x, u, parameters, work)[0] > TOLERANCE:
        status = INFEASIBLE
    elif standing == KEPT and doubts[0] < trust.limits[0]:
        doubts[1] = residual(trust, controller.law, plant, t, x, parameters, hold, u, value, work)
        if doubts[1] <= trust.limits[1]:
            status = TRUSTED
    value = appraise(controller.law, plant, t, x, parameters, value, work)
    return _LARGEST if math.isnan(value) else min(max(value, -_LARGEST), _LARGEST), status


@entry
def answer_rows(
    controller: Controller,
    trust: Trust,
    t: Floats,
    x: Floats,
    parameters: Floats,
    hold: float,
    u: Floats,
    value: Floats,
    status: Integers,
    doubts: Floats,
    work: Floats,
) -> None:
    for row in range(len(x)):
        value[row], status[row] = answer(
            controller, trust, t[row], x[row], parameters[row], hold, u[row], doubts[row], work
        )
