"""Problems by name, training with no server, and gaps on fresh cases."""

import time
from pathlib import Path

import numpy as np

from ustar.models.examples import examples
from ustar.models.policy import artifact
from ustar.solvers import catalogue, driver
from ustar.solvers.interface import Resources
from ustar.solvers.outcomes import draw_cases, fine_conditions, outcome
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.plans import Origin
from ustar.solvers.trajectory.system import System
from ustar.solvers.verdict.references import Optimum

MOST_JOINT = 16  # agents that iLQR plans for together


def problem_text(name):
    """An example, or a file in problems/."""
    return examples().get(name) or (Path(__file__).parent / "problems" / f"{name}.yaml").read_text()


def solve(problem, device="cpu", solver="neural-hjb", **options):
    """The policy, and the seconds that it took with its verdict."""
    solver, options, _ = catalogue.choose(problem, solver, options)
    began = time.perf_counter()
    stored = driver.solve(problem, solver, options, Resources(device))
    return artifact.load(stored)[0], time.perf_counter() - began


class Exam:
    """Starts, and shocks on one policy's runs from them, with the best known cost from each."""

    def __init__(self, policy, count):
        self._random = np.random.default_rng(2024)
        self.groups = draw_cases(policy, self._random, count, count)[:2]
        find = self._jointly if policy.problem.layout.agents <= MOST_JOINT else self._alone
        self.best = [
            np.minimum(find(policy, cases), costs) for cases, costs in zip(self.groups, self.costs(policy), strict=True)
        ]

    def _jointly(self, policy, cases):
        optimum, runs = Optimum(policy, budget=3600), policy.simulate(cases, fine_conditions(policy, 0))
        return [optimum.cost(cases, runs, row, self._random, np.inf) for row in range(len(cases.t))]

    def _alone(self, policy, cases):
        """Each agent as if the others were not there, which can only be cheaper."""
        problem, costs = policy.problem, []
        lone = Planner.of(problem, problem.horizon, 50, [System.of(problem).alone()])
        for t, x, parameters in zip(*cases, strict=True):
            origins = enumerate(Origin(t, own, parameters) for own in x.reshape(problem.layout.agents, -1))
            costs.append(sum(lone.for_agent(k, 0.2).screen(origin, 16, self._random).cost for k, origin in origins))
        return costs

    def costs(self, policy):
        """A run that breaks a constraint costs infinity."""
        return [outcome(policy.problem, policy.simulate(cases, fine_conditions(policy, 0))) for cases in self.groups]

    def gaps(self, policy):
        return [costs.mean() / best.mean() - 1 for costs, best in zip(self.costs(policy), self.best, strict=True)]

    def report(self, policy):
        return "starts {:.1%}, shocks {:.1%}".format(*self.gaps(policy))
