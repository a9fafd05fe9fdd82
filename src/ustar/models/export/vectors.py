"""States at which to check an exported policy: on its own runs, after shocks, and far away."""

import math
from typing import NamedTuple

import numpy as np

from ustar.models.arrays import Floats, finite_or_zero
from ustar.models.policy.policy import Answers, Policy
from ustar.models.simulation import Cases, Conditions

TOLERANCE = 1e-5
_COUNT, _RUNS, _SAMPLES = 96, 6, 200
_NUDGE, _NUDGES = 1e-11, 6


class Vectors(NamedTuple):
    rows: Floats  # t, x, parameters, u, value, status
    usual: Floats  # the size of each control, and of the value


def _outputs(answers: Answers) -> Floats:
    return np.column_stack([answers.u, answers.value, answers.status])


def draw_cases(policy: Policy, random: np.random.Generator, count: int) -> Cases:
    problem, block = policy.problem, policy.problem.layout.parameters
    parameters = random.uniform(block.low, block.high, (_RUNS, block.size))
    hold = max(policy.hold, policy.span / _SAMPLES)
    starts = Cases(np.zeros(_RUNS), problem.start.draw(random, _RUNS), parameters)
    runs = policy.simulate(starts, Conditions(hold, max(problem.step, hold / 4), policy.span))
    rows = np.arange(count) % _RUNS
    samples = (random.random(count) * runs.samples[rows]).astype(int)
    shocks = random.choice([0, 0, 1, 5], (count, 1)) * problem.shock * random.standard_normal((count, runs.x.shape[2]))
    t = runs.t[rows, samples].clip(0, problem.horizon) * math.isfinite(problem.horizon)
    return Cases(t, finite_or_zero(runs.x[rows, samples] + shocks), parameters[rows])


def draw_vectors(policy: Policy) -> Vectors:
    """Where rounding decides between two answers, as on a switching line, a state is left out."""
    random = np.random.default_rng(0)
    cases = draw_cases(policy, random, _COUNT)
    expected = _outputs(policy.control(cases, policy.hold))
    sizes = np.abs(expected[:, :-1])
    usual = np.append(np.quantile(sizes[:, :-1], 0.9, axis=0), np.median(sizes[:, -1])) + 1e-9
    allowed = np.pad(TOLERANCE / 10 * np.maximum(sizes, usual), ((0, 0), (0, 1)))
    scale, is_steady = np.tile(policy.problem.state_scale, policy.problem.layout.agents), np.ones(_COUNT, bool)
    for _ in range(_NUDGES):
        nudged = cases._replace(x=cases.x + _NUDGE * scale * random.standard_normal(cases.x.shape))
        is_steady &= (np.abs(_outputs(policy.control(nudged, policy.hold)) - expected) <= allowed).all(axis=1)
    return Vectors(np.column_stack([*cases, expected])[is_steady], usual)
