"""The gap that each preset reaches within a time limit, with no server.

python benchmarks/time_to_gap.py [--device cuda] [--factor 20] [NAME ...]

`preset: paper` gets `factor` times as long.
"""

import argparse

import torch
from scoring import Exam, problem_text, solve

from ustar.models.problem import read_problem
from ustar.solvers import warm_up

SECONDS = {"corridor": 20, "swap2": 25, "swap12": 60, "quadcopter": 30, "swarm50": 180}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(SECONDS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--factor", type=float, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warm_up.serving()
    warm_up.planning()
    for name in arguments.names:
        problem, limit, exam = read_problem(problem_text(name)), SECONDS.get(name, 60), None
        for preset, factor in (("default", 1), ("paper", arguments.factor)):
            policy, seconds = solve(problem, arguments.device, preset=preset, time_limit=limit * factor)
            exam = exam or Exam(policy, 100 if problem.layout.agents <= 2 else 8)
            print(f"{name}, {preset}: {seconds:.0f} s, {exam.report(policy)}", flush=True)


if __name__ == "__main__":
    main()
