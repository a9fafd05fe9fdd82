"""Every solver by name, and the choice between them."""

from typing import Any

import numpy as np

from ustar.models.errors import Fault, InputError, unknown, within
from ustar.models.problem import Problem
from ustar.solvers.baselines.options import DIRECT, ILQR, LQR
from ustar.solvers.features import is_linear_quadratic
from ustar.solvers.interface import Options, Solver
from ustar.solvers.neural_hjb.options import NEURAL_HJB

SOLVERS = {solver.name: solver for solver in (NEURAL_HJB, ILQR, LQR, DIRECT)}

_PREFERENCE = (
    (NEURAL_HJB, "the problem is deterministic with a finite horizon, so one network can cover its starts and shocks"),
    (ILQR, "the problem is deterministic, so plans can be optimised and optimised again online"),
    (LQR, "only a linearisation about an equilibrium applies"),
)


def choose(problem: Problem, name: str, options: dict[str, Any]) -> tuple[Solver, Options, str | None]:
    """The solver, its options and, for `auto`, why it was chosen. Faults point into a job request."""
    if name == "auto":
        solver, reason = _automatic(problem, options)
    elif name not in SOLVERS:
        raise InputError.at("/solver", unknown("solver", name, ["auto", *SOLVERS]))
    else:
        solver, reason = SOLVERS[name], None
        with within("/problem"):
            if faults := solver.check(problem):
                raise InputError(*faults)
    with within("/options"):
        return solver, solver.options.read(options), reason


def _is_exact_for_riccati(problem: Problem) -> bool:
    controls, states = problem.layout.controls, problem.layout.states
    is_free = np.isinf([controls.low, controls.high]).all() and not problem.has_constraints
    return bool(is_free and not states.each("reflect").any() and is_linear_quadratic(problem))


def _automatic(problem: Problem, options: dict[str, Any]) -> tuple[Solver, str]:
    exact = [(LQR, "the problem is linear-quadratic with no bounds or constraints, so Riccati's equation is exact")]
    refused: list[Fault] = []
    able = []
    for solver, reason in [*exact * _is_exact_for_riccati(problem), *_PREFERENCE]:
        if faults := solver.check(problem):
            refused += faults
        else:
            able.append((solver, "; ".join([reason, *(fault.detail for fault in refused)])))
            if set(options) <= set(solver.options.model_fields):
                return able[-1]
    if able:
        return able[0]
    with within("/problem"):
        raise InputError(*dict.fromkeys(refused))
