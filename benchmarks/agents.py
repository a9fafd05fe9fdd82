"""How the neural solver scales with the number of agents.

python benchmarks/agents.py smallest    the smallest network within 5% of the optimum, for 2 to 6 swapping pairs
python benchmarks/agents.py crowds      the time and memory of a training step and a query, up to 500 agents
python benchmarks/agents.py whole       one whole job for 500 agents
"""

import math
import resource
import sys
import time
from itertools import islice

import numpy as np
import torch
from scoring import Exam, problem_text, solve

from ustar.models.policy.policy import GuardedPlant
from ustar.models.problem import build_problem, read_problem
from ustar.models.simulation import Conditions
from ustar.solvers import scenarios
from ustar.solvers.interface import Resources
from ustar.solvers.neural_hjb.descent import descend
from ustar.solvers.neural_hjb.options import NeuralOptions
from ustar.solvers.neural_hjb.training import Training

SWAP = read_problem(problem_text("swap12"))


def swapping(starts, goals, **changes):
    agents = {"count": len(starts), "constants": {"gx": goals[:, 0].tolist(), "gy": goals[:, 1].tolist()}}
    return build_problem(SWAP.document | {"agents": agents, "start": {"mean": starts.tolist(), "std": 1}} | changes)


def crowd(count):
    """Pairs on a square grid, each swapping over the same distance."""
    side = math.ceil((count / 2) ** 0.5)
    centres = 6.0 * np.array([divmod(k, side) for k in range(count // 2)]).repeat(2, axis=0)
    angles = np.random.default_rng(0).uniform(0, np.pi, count // 2).repeat(2) + np.pi * (np.arange(count) % 2)
    arms = 1.8 * np.column_stack([np.cos(angles), np.sin(angles)])
    start = {"mean": (centres + arms).tolist(), "std": 0.15}
    return swapping(centres + arms, centres - arms, start=start, shock={"std": 0.3})


def smallest():
    for pairs in range(2, 7):
        problem, exam = (
            swapping(SWAP.start.centre.reshape(-1, 2)[: 2 * pairs], SWAP.layout.constant_rows[: 2 * pairs]),
            None,
        )
        for width in (4, 8, 16, 32, 64):
            policy, _ = solve(problem, width=width, layers=1, steps=300)
            exam = exam or Exam(policy, 8)
            weights = sum(t.size for name, t in policy.tensors.items() if name.startswith(("own_", "pair_"))) - 2
            print(f"{pairs} pairs, width {width}, {weights} weights: {exam.report(policy)}", flush=True)
            if exam.gaps(policy)[0] <= 0.05:
                break


def crowds():
    for count in (10, 50, 100, 250, 500):
        training = Training(GuardedPlant(crowd(count)), NeuralOptions(batch=4), Resources())
        steps = descend(training.method, 1000, math.inf)
        next(steps)
        began = time.perf_counter()
        taken = len(list(islice(steps, 4)))
        step = (time.perf_counter() - began) / taken
        policy, cases, times = training.policy(), scenarios.starts(training.plant, training.random, 20), []
        for row in range(20):
            began = time.perf_counter()
            policy.control(cases.take([row]), policy.hold)
            times.append(time.perf_counter() - began)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{count} agents: step {1e3 * step:.0f} ms, query {1e3 * np.median(times):.2f} ms, peak {peak:.0f} MB",
            flush=True,
        )


def whole():
    policy, seconds = solve(crowd(500), time_limit=240)
    cases = scenarios.starts(policy.plant, np.random.default_rng(1), 2)
    runs = policy.simulate(cases, Conditions(policy.hold, policy.problem.step))
    # Alone, an agent pays 150/301 of its squared distance to go.
    alone = 150 / 301 * ((cases.x - policy.problem.layout.constant_rows.ravel()) ** 2).sum(axis=1)
    gap = runs.cost.mean() / alone.mean() - 1
    print(f"{seconds:.0f} s; {gap:.1%} above agents that pass through one another; breach {runs.breach.max()}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    {"smallest": smallest, "crowds": crowds, "whole": whole}[sys.argv[1]]()
