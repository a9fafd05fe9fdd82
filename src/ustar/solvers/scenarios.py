"""Draws of where runs begin. Draws that break a constraint or meet a stop are left out."""

import math
from collections.abc import Callable

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.plant import CompiledPlant
from ustar.models.problem import Problem
from ustar.models.simulation import Cases, Runs
from ustar.solvers.interface import SolverError

LATEST_SHOCK = 0.7  # of a run
_ATTEMPTS = 200


def nominal(problem: Problem) -> Cases:
    return Cases(np.zeros(1), problem.start.centre[None].copy(), problem.default_parameters[None].copy())


def starts(plant: CompiledPlant, random: np.random.Generator, count: int) -> Cases:
    problem = plant.problem
    block = problem.layout.parameters

    def draw() -> Cases:
        parameters = random.uniform(block.low, block.high, (count, block.size))
        return Cases(np.zeros(count), problem.start.draw(random, count), parameters)

    cases = _allowed(plant, draw, count)
    if not len(cases.t):
        raise SolverError(f"all {count * _ATTEMPTS} draws from start break a constraint or meet a stop")
    return cases.take(np.arange(count) % len(cases.t))


def shock_shares(random: np.random.Generator, count: int) -> Floats:
    """When shocks strike, as shares of a run: mostly early, while there is still time to recover."""
    return LATEST_SHOCK * random.random(count) ** 1.3


def along(
    plant: CompiledPlant, begun: Cases, runs: Runs, random: np.random.Generator, count: int, shocked: bool
) -> Cases:
    """Up to `count` points on the runs, displaced by a draw from `shock` if `shocked`."""
    problem = plant.problem

    def draw() -> Cases:
        rows = random.integers(len(begun.t), size=count)
        shares = shock_shares(random, count) if shocked else 0.95 * random.random(count)
        samples = (shares * (runs.samples[rows] - 1)).astype(int)
        x = runs.x[rows, samples] + shocked * problem.shock * random.standard_normal((count, len(problem.shock)))
        t = runs.t[rows, samples] if math.isfinite(problem.horizon) else np.zeros(count)
        return Cases(t, x, begun.parameters[rows])

    return _allowed(plant, draw, count)


def _allowed(plant: CompiledPlant, draw: Callable[[], Cases], count: int) -> Cases:
    kept = []
    for _ in range(_ATTEMPTS):
        cases = draw()
        kept.append(cases.take(plant.allowed(*cases)))
        if sum(len(part.t) for part in kept) >= count:
            break
    return Cases.join(*kept).take(slice(count))
