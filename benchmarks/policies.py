"""Trains examples with default options, and checks each policy and its trust on fresh starts and shocks.

python benchmarks/policies.py [EXAMPLE ...]
"""

import sys
import time

import numpy as np
from running import serving, train

from ustar.models.policy import artifact
from ustar.models.policy.controller import TRUSTED
from ustar.solvers.outcomes import draw_cases, fine_conditions
from ustar.solvers.verdict.references import Optimum

RUNS = 300


def check(policy, verdict):
    random, optimum = np.random.default_rng(2024), Optimum(policy, budget=3600)
    for group, cases in zip(("starts", "shocks"), draw_cases(policy, random, RUNS, RUNS), strict=False):
        runs = policy.simulate(cases, fine_conditions(policy, 0))
        best = np.array([optimum.cost(cases, runs, row, random, np.inf) for row in range(len(cases.t))])
        best = np.minimum(best, runs.cost)
        trusted = policy.control(cases, policy.hold).status == TRUSTED
        close = (runs.cost <= 1.1 * best)[trusted]
        print(
            f"  {group}: gap {runs.cost.mean() / best.mean() - 1:.1%}"
            f" (verdict {verdict[group]['gap']:.1%} ± {verdict[group]['gap_error']:.1%}),"
            f" {(runs.breach > 0).sum()} breaches, {trusted.mean():.0%} trusted,"
            f" of which {close.sum()} of {len(close)} within 10%"
        )


def main():
    with serving() as client:
        for name in sys.argv[1:] or ("corridor", "quadcopter", "docking", "swap2"):
            began = time.perf_counter()
            verdict = train(client, name)["verdict"]
            print(f"{name}: {time.perf_counter() - began:.0f} s (verdict {verdict['seconds']} s), {verdict['grade']}")
            check(artifact.load(client.get(f"/v1/policies/{name}@1/artifact").content)[0], verdict)


if __name__ == "__main__":
    main()
