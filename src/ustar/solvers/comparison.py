"""Several policies on the same starts, shocks and noise."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field

from ustar.models.arrays import finite
from ustar.models.errors import InputError, pointer
from ustar.models.plant import TOLERANCE
from ustar.models.policy.policy import Policy
from ustar.models.requests.simulate import check_size
from ustar.models.simulation import simulate
from ustar.solvers import scenarios
from ustar.solvers.outcomes import draw_cases, fine_conditions, unfinished


class Score(BaseModel):
    runs: int
    cost: float | None = Field(description="The mean; null if a run diverged or never finished.")
    gap: float | None = Field(description="To the lowest mean cost among those compared.")
    wins: int = Field(description="Runs in which no other policy was cheaper.")
    breaches: int


class Standing(BaseModel):
    starts: Score
    shocks: Score


@np.errstate(invalid="ignore", divide="ignore")
def compare(policies: Sequence[Policy], runs: int, seed: int) -> list[Standing]:
    """The first policy's problem is the plant, and shocks strike its runs. Each policy keeps its own hold."""
    first = policies[0]
    problem, span = first.problem, max(policy.span for policy in policies)
    shared = replace(
        fine_conditions(first, seed), duration=span, step=min(problem.step, *(p.hold for p in policies)) / 2
    )
    for k, policy in enumerate(policies):
        if policy.problem.names != problem.names or policy.problem.horizon != problem.horizon:
            raise InputError.at(
                pointer("policies", k), "its x, u, parameters or horizon differ from the first policy's"
            )
        sized = scenarios.nominal(problem).take(np.zeros(runs, int))
        check_size(first.plant, sized, replace(shared, hold=policy.hold), policy.operations, "/runs")
    scores = []
    for cases in draw_cases(first, np.random.default_rng([seed, 4]), runs, runs)[:2]:
        costs, breaches = np.empty((len(policies), len(cases.t))), []
        for k, policy in enumerate(policies):
            found = simulate(first.plant, policy.controller, cases, replace(shared, hold=policy.hold))
            costs[k] = np.where(unfinished(problem, found), math.inf, found.cost)
            breaches.append(int((found.breach > TOLERANCE).sum()))
        means = costs.sum(axis=1) / len(cases.t)
        gaps, wins = (
            (means - means.min()) / abs(means.min()),
            ((costs <= costs.min(axis=0)) & np.isfinite(costs)).sum(axis=1),
        )
        scores.append(
            [
                Score(runs=len(cases.t), cost=finite(mean), gap=finite(gap), wins=int(won), breaches=broke)
                for mean, gap, won, broke in zip(means, gaps, wins, breaches, strict=True)
            ]
        )
    return [Standing(starts=starts, shocks=shocks) for starts, shocks in zip(*scores, strict=True)]
