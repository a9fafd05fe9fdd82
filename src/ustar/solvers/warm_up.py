"""Compiles the kernels, or loads them from disk, before a job or a query needs them."""

import math

import numpy as np

from ustar.models.plant import confined
from ustar.models.policy.bellman import Search
from ustar.models.policy.lookahead import Scheme, Terms
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.policy.train_law import train_tensors
from ustar.models.problem import Problem, read_problem
from ustar.models.simulation import Conditions
from ustar.models.trains.bases import Basis
from ustar.models.trains.train import FunctionTrain
from ustar.solvers import scenarios
from ustar.solvers.ft_dp.backups import back_up_all
from ustar.solvers.trajectory.expansion import expand
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.tracking import origin_of


def _smallest_problem() -> Problem:
    return read_problem(
        "{states: [x], controls: [u], dynamics: {x: u}, running_cost: u^2, horizon: 1, start: {mean: 0}}"
    )


def _smallest_train(plant: GuardedPlant) -> Policy:
    train = FunctionTrain.constant([Basis.even("linear", 0, 1, 3)] * 2, 0.0)
    terms, search = Terms(np.zeros(2), *np.ones((5, 2))), Search(np.ones(1), 0, 1, 1.0)
    return Policy(
        plant, "train", train_tensors(train, math.nan, 1.0, terms, Scheme((0, 1), 1, 1, False), search), 1.0, 1.0
    )


def _smallest_policy(plant: GuardedPlant, kind: str) -> Policy:
    shared = {"centres": (2, 1), "bends": (2, 1), "matrices": (2, 1, 2, 2), "defaults": (0,)}
    learned = {"traits": (1, 0), "scaling": (2, 3), "pairing": (2, 1), "neighbours": (1,), "strides": (2,)}
    kinds = {
        "neural": shared | learned | {"hessians": (2, 1, 1), "controls": (2, 1, 1), "floor": (1,), "looks_ahead": (1,)},
        "plan": shared | {"controls": (2, 1), "gains": (2, 1, 2)},
    }
    tensors = {name: np.zeros(shape) for name, shape in kinds[kind].items()}
    return Policy(plant, kind, tensors | {"times": np.arange(2.0)}, 1.0, 1.0)


def _run(policy: Policy) -> None:
    case = scenarios.nominal(policy.problem)
    policy.simulate(case, Conditions(policy.hold, policy.hold, policy.hold))
    policy.control(case, policy.hold)
    confined(policy.plant.plant, case.x)


def serving() -> None:
    plant = GuardedPlant(_smallest_problem())
    plant.allowed(*scenarios.nominal(plant.problem))
    for policy in (_smallest_policy(plant, "neural"), _smallest_policy(plant, "plan"), _smallest_train(plant)):
        _run(policy)


def refining(policy: Policy) -> None:
    """Only what this one needs."""
    _run(policy)
    _run(_smallest_policy(GuardedPlant(_smallest_problem()), "plan"))
    planning()


def backing_up() -> None:
    policy = _smallest_train(GuardedPlant(_smallest_problem()))
    back_up_all(policy.controller.law.bellman, scenarios.nominal(policy.problem))
    FunctionTrain.constant([Basis.even("linear", 0, 1, 3)], 0.0)(np.zeros(1))


def planning() -> None:
    problem = _smallest_problem()
    plan = Planner.of(problem, 1.0, 2).best(origin_of(scenarios.nominal(problem), 0), 1, np.random.default_rng(0))
    assert plan
    expand(plan, plan.transcription)
