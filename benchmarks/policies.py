"""Trains problems through a server with default options, and checks each policy, its trust and its value.

python benchmarks/policies.py [NAME ...]
"""

import sys
import time

import numpy as np
from running import serving, train
from scoring import Exam

from ustar.models.policy import artifact
from ustar.models.policy.controller import TRUSTED
from ustar.solvers.outcomes import NEGLIGIBLE

EXAMPLES = ("corridor", "swap2", "swap12", "quadcopter", "swarm50", "docking", "pendulum", "van_der_pol")
OTHERS = ("reactor", "attitude", "swing_up", "wall", "wheeled", "two_wells", "ball_and_beam", "drone")


def check(policy):
    problem = policy.problem
    exam = Exam(policy, 20 if problem.layout.agents > 2 else 200 if np.isfinite(problem.horizon) else 40)
    negligible = NEGLIGIBLE * np.median(exam.best[0])
    for group, cases, costs, best in zip(
        ("starts", "shocks"), exam.groups, exam.costs(policy), exam.best, strict=False
    ):
        answers, is_kept = policy.control(cases, policy.hold), np.isfinite(costs)
        trusted, unit = answers.status == TRUSTED, np.maximum(best, negligible)
        with np.errstate(invalid="ignore"):
            close, foretold = (
                (costs - best <= 0.1 * unit)[trusted],
                (abs(answers.value - costs) <= 0.05 * unit)[trusted],
            )
        print(
            f"  {group}: gap {costs[is_kept].mean() / best[is_kept].mean() - 1:.1%}, {(~is_kept).sum()} breaches, "
            f"{trusted.sum()} of {len(costs)} trusted; of those, {close.sum()} cost within 10% of the best "
            f"and {foretold.sum()} have a value within 5%"
        )


def main():
    with serving() as client:
        for name in sys.argv[1:] or EXAMPLES + OTHERS:
            began = time.perf_counter()
            verdict = train(client, name, "neural-hjb").verdict
            print(f"{name}: {time.perf_counter() - began:.0f} s (verdict {verdict['seconds']} s), {verdict['grade']}")
            check(artifact.load(client.download(f"{name}@1", client.folder / "version.zip").read_bytes())[0])


if __name__ == "__main__":
    main()
