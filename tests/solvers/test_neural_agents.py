import numpy as np
import pytest
import torch

from tests.helpers import FLEET, last_policy, problem, set_up
from ustar.models.simulation import Conditions
from ustar.solvers import scenarios
from ustar.solvers.neural_hjb.physics import Physics, Setting
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.tracking import origin_of


def fleet(count, **changes):
    agents = {"count": count, "constants": {"goal": list(range(count))}}
    return problem(FLEET, agents=agents, start={"mean": [[0, k, 0] for k in range(count)], "std": 0.1}, **changes)


def test_the_networks_do_not_grow_with_the_agents_and_their_work_grows_linearly():
    few, many = (set_up(fleet(count)).policy() for count in (6, 48))
    assert all(few.tensors[name].shape == many.tensors[name].shape for name in ("own_first", "pair_first"))
    assert many.operations < 9 * few.operations


def test_the_sampled_pair_cost_of_a_crowd_has_no_bias():
    built = fleet(20, pair_cost="(y - other.y)^2 + goal*other.goal")
    x = built.start.draw(np.random.default_rng(0), 1).reshape(20, 3)
    physics = Physics(built, Setting(0.0, x[:2], np.zeros(2), 0.0, 0.0, tempered=False), torch.device("cpu"))
    context, t = physics.context(physics.tensor([[1.0]]), physics.tensor(0.0)), physics.tensor([0.0])
    found = [
        physics.pairs.cost(t, physics.tensor(x)[None, None], context, torch.tensor(turn)).item() for turn in range(19)
    ]
    assert np.mean(found) == pytest.approx(sum((x[i, 1] - x[j, 1]) ** 2 + i * j for i in range(20) for j in range(i)))


def test_shared_weights_come_close_to_the_joint_optimum():
    built, random = problem(FLEET), np.random.default_rng(5)
    policy = last_policy(built, "neural-hjb", steps=100, batch=12, width=32)
    begun, planner = scenarios.starts(policy.plant, random, 4), Planner.of(built, built.horizon, 50)
    optimum = np.mean([planner.best(origin_of(begun, row), 4, random).cost for row in range(4)])
    assert policy.simulate(begun, Conditions(policy.hold, built.step)).cost.mean() == pytest.approx(optimum, rel=0.06)
