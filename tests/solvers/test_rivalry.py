from dataclasses import replace

import pytest

from tests.helpers import SLIDER, problem
from ustar.models.compiled.clock import clock
from ustar.models.policy import artifact
from ustar.solvers import rivalry
from ustar.solvers.baselines.options import DIRECT, ILQR, LQR
from ustar.solvers.catalogue import rivals
from ustar.solvers.interface import Resources, SolverError

BOUNDED = SLIDER | {"controls": [{"name": "u", "bounds": [-50, 50]}]}


def gives_up(*_):
    raise SolverError("no luck")


def outcome(document, first, **options):
    stages = []
    arguments = first.options.read(options), Resources(), lambda progress: stages.append(progress.stage), clock()
    stored, tries = rivalry.solve(problem(document), first, *arguments)
    manifest = artifact.load(stored)[1]
    return manifest.solver, manifest.verdict["grade"], tries, stages


def test_a_first_choice_that_runs_well_is_the_only_one():
    assert outcome(BOUNDED, LQR)[:3] == ("lqr", "good", "")


def test_the_next_takes_over_from_one_that_falls_short():
    # At rest the control has no effect, so a linearisation sees nothing to do.
    solver, grade, tries, stages = outcome(BOUNDED | {"dynamics": {"x": "u*x"}, "start": {"mean": 1, "std": 0.05}}, LQR)
    assert (solver, grade, tries) == ("ilqr", "good", "lqr was graded poor, ilqr was graded good")
    assert stages[-1].startswith("trying ilqr: ")


def test_a_failure_is_the_jobs_only_if_no_other_may_try():
    broken = replace(DIRECT, generator=f"{__name__}:gives_up")
    assert outcome(BOUNDED, broken)[:3] == ("lqr", "good", "direct failed, lqr was graded good")
    for options in ({"steps": 7}, {"time_limit": 1}):
        with pytest.raises(SolverError, match="no luck"):
            outcome(BOUNDED, broken, **options)


def test_an_exact_answer_has_no_rivals():
    assert not list(rivals(problem(SLIDER), LQR))
    assert [solver.name for solver in rivals(problem(BOUNDED), ILQR)] == ["lqr", "ft-dp", "neural-hjb"]
