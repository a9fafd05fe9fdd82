"""Checkpoints, and starting from an earlier policy."""

import numpy as np
import pytest

from tests.helpers import CART, FLEET, SLIDER, faults, last_policy, problem, set_up
from ustar.models.policy.policy import GuardedPlant
from ustar.solvers import scenarios
from ustar.solvers.catalogue import choose
from ustar.solvers.interface import Resources, SolverError

SPRING = CART | {"dynamics": {"q": "v", "v": "f - q^3"}}


def progress(document, resources, **options):
    solver, options, _ = choose(built := problem(document), "neural-hjb", {"batch": 16} | options)
    return solver.solve(GuardedPlant(built), options, resources)


@pytest.mark.parametrize("document", [SPRING, SPRING | {"horizon": "infinite"}])
def test_a_training_goes_on_from_its_checkpoint(document):
    for step in progress(document, Resources(), steps=40):
        if step.candidate and step.metrics.get("step", 0) > 30:
            saved, reached, weights = step.checkpoint(), step.metrics["step"], step.candidate.tensors["own_output"]
            break
    rest = list(progress(document, Resources(checkpoint=saved), steps=40))
    assert [step.metrics["step"] for step in rest if "step" in step.metrics] == list(range(reached, 41))
    assert np.linalg.norm(rest[-1].candidate.tensors["own_output"] - weights) < 0.2 * np.linalg.norm(weights)
    for useless, options in ((saved[:100], {}), (saved, {"width": 5})):
        steps = progress(document, Resources(checkpoint=useless), steps=40, **options)
        assert next(step.metrics["step"] for step in steps if "step" in step.metrics) == 1


@pytest.mark.parametrize("document", [SPRING, FLEET])
def test_a_warm_start_begins_with_the_earlier_controls(document):
    earlier = set_up(problem(document)).policy()
    wider = document | {"shock": {"std": 1}} if document is SPRING else document
    first = next(step.candidate for step in progress(wider, Resources(earlier=earlier)) if step.candidate)
    for name in ("own_first", "own_output", "scaling"):
        assert first.tensors[name] == pytest.approx(earlier.tensors[name], rel=1e-5)
    if document is FLEET:
        begun = scenarios.starts(earlier.plant, np.random.default_rng(0), 5)
        assert first.control(begun, 0.01).u == pytest.approx(earlier.control(begun, 0.01).u, abs=1e-4)


def test_a_warm_start_refuses_a_policy_that_does_not_fit():
    for earlier in (set_up(problem(SLIDER)).policy(), last_policy(problem(CART), "lqr")):
        with pytest.raises(SolverError, match="another shape"):
            list(progress(CART, Resources(earlier=earlier)))
    assert "leave out" in faults(lambda: choose(problem(), "neural-hjb", {"from": "a@1", "width": 8}))[0].detail
