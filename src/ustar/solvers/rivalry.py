"""What `auto` does when its first choice falls short: other solvers try, and the best policy is kept."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ustar.models.compiled.clock import clock
from ustar.models.errors import InputError
from ustar.models.policy import artifact
from ustar.models.policy.policy import Policy
from ustar.models.problem import Problem
from ustar.solvers import driver
from ustar.solvers.catalogue import rivals
from ustar.solvers.comparison import compare
from ustar.solvers.interface import Options, Progress, Resources, Solver, SolverError
from ustar.solvers.outcomes import run_seconds
from ustar.solvers.verdict.report import GRADES, Verdict

_LEAST_SHARE, _LEAST_SECONDS = 0.3, 5.0  # of a time limit, that another solver needs
_COMPARING = 2.0  # seconds


class _Entry(NamedTuple):
    stored: bytes
    policy: Policy
    verdict: Verdict


def solve(
    problem: Problem,
    first: Solver,
    options: Options,
    resources: Resources,
    report: Callable[[Progress], None],
    began: float,
    longest: float = math.inf,
) -> tuple[bytes, str]:
    """As `driver.solve`. Also says how each solver did, if more than one had a try."""
    common = options.model_dump(include=set(Options.known()), exclude_none=True)
    limit = min(options.time_limit or math.inf, longest)
    best, errors, outcomes = None, list[SolverError](), list[str]()
    # Options of its own bind the job to the first.
    for solver in [first, *(rivals(problem, first) if options == first.options.read(common) else ())]:
        left = began + limit - clock()
        if outcomes and ((best and best.verdict.runs_well) or left < max(_LEAST_SHARE * limit, _LEAST_SECONDS)):
            break

        def told(progress: Progress, prefix: str = f"trying {solver.name}: " if outcomes else "") -> None:
            report(replace(progress, stage=prefix + progress.stage))

        own = options if solver is first else solver.options.read(common)
        try:
            stored = driver.solve(problem, solver, own, resources, told, began, limit - _COMPARING * bool(outcomes))
        except SolverError as error:
            errors.append(error)
            outcomes.append(f"{solver.name} failed")
            continue
        policy, manifest = artifact.load(stored)
        entry = _Entry(stored, policy, Verdict.read(manifest.verdict))
        outcomes.append(f"{solver.name} was graded {entry.verdict.grade}")
        best = entry if best is None or _beats(entry, best, options.seed) else best
    if best is None:
        raise errors[0]
    return best.stored, ", ".join(outcomes) if len(outcomes) > 1 else ""


def _beats(entry: _Entry, best: _Entry, seed: int) -> bool:
    """By its grade and, between equals, by breaches and then by cost on the same starts and shocks."""
    if entry.verdict.grade != best.verdict.grade:
        return GRADES.index(entry.verdict.grade) < GRADES.index(best.verdict.grade)
    policies = best.policy, entry.policy
    runs = min(max(int(_COMPARING / sum(map(run_seconds, policies)) / 3), 4), 64)
    with suppress(InputError):  # too large to compare
        kept, new = (
            (
                one.starts.breaches,
                sum(math.inf if score.cost is None else score.cost for score in (one.starts, one.shocks)),
            )
            for one in compare(policies, runs, seed)
        )
        return new < kept
    return False
