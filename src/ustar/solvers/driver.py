"""One loop for all solvers: it keeps the time limit and the best policy, then takes the verdict."""

import math
from collections.abc import Callable
from dataclasses import replace

from ustar.models.compiled.clock import clock
from ustar.models.policy import artifact
from ustar.models.policy.policy import GuardedPlant
from ustar.models.problem import Problem
from ustar.solvers.interface import Options, Progress, Resources, Solver, SolverError
from ustar.solvers.selection import Best
from ustar.solvers.verdict.judge import judge

_SOLVING = 0.9  # of the progress bar
_VERDICT_SHARE = 0.12  # of a time limit
_OVERHEAD = 1.0  # seconds for compiling the verdict's functions and for publishing
_ANY_DEVICE = Resources("auto")


def solve(
    problem: Problem,
    solver: Solver,
    options: Options,
    resources: Resources = _ANY_DEVICE,
    report: Callable[[Progress], None] = lambda progress: None,
    began: float | None = None,
    longest: float = math.inf,
) -> bytes:
    """The artifact of the best policy found, with its verdict.

    `began` is when the job did, on the `clock`. `longest` caps the options' time limit.
    """
    began = clock() if began is None else began
    if options.earlier and not resources.earlier:
        raise SolverError(f"the policy {options.earlier} to start from was not supplied")
    limit = min(options.time_limit or math.inf, longest)
    checking = min(solver.verdict_seconds(problem), _VERDICT_SHARE * limit)
    resources = replace(resources, deadline=began + max(0.98 * limit - checking - _OVERHEAD, limit / 2))
    best, metrics = Best(options.seed), dict[str, float]()
    for progress in solver.solve(GuardedPlant(problem), options, resources):
        finite = {name: value for name, value in progress.metrics.items() if math.isfinite(value)}
        metrics |= finite
        report(Progress(progress.stage, _SOLVING * progress.fraction, finite, checkpoint=progress.checkpoint))
        if progress.candidate:
            best.consider(progress.candidate)
        if progress.finish and best.policy:
            report(Progress("fitting the value", _SOLVING))
            best.policy = progress.finish(best.policy)
    if best.policy is None:
        raise SolverError("the solver ended without a policy")
    metrics["seconds"] = round(clock() - began, 2)
    given = options.model_dump(exclude_none=True)
    origin = artifact.Origin(solver=solver.name, options=given, seed=options.seed, training=dict(metrics))
    policy, _ = artifact.load(artifact.save(best.policy, origin))
    verdict, trusting = judge(
        policy,
        options.seed,
        checking,
        lambda fraction: report(Progress("taking the verdict", _SOLVING + (1 - _SOLVING) * fraction)),
        deadline=began + limit - min(0.5, limit / 10),
    )
    if verdict.starts.diverged == verdict.starts.runs:
        raise SolverError("the policy diverged: no run from start stayed finite")
    return artifact.save(trusting, origin.model_copy(update={"verdict": verdict.model_dump()}))
