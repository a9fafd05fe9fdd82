"""Default training without each of the HJB penalties: the gaps, and how well Φ alone foretells the cost.

python benchmarks/ablation.py [NAME]
"""

import sys

import numpy as np
import torch
from scoring import Exam, problem_text, solve

from ustar.models.policy.policy import Policy
from ustar.models.problem import read_problem

WEIGHTS = ("residual_weight", "terminal_value_weight", "terminal_gradient_weight")


def main():
    torch.set_num_threads(1)
    problem, exam = read_problem(problem_text(sys.argv[1] if sys.argv[1:] else "quadcopter")), None
    for left_out in ((), *((weight,) for weight in WEIGHTS), WEIGHTS):
        policy, _ = solve(problem, steps=400, **dict.fromkeys(left_out, 0))
        exam = exam or Exam(policy, 100)
        tensors = {name: tensor for name, tensor in policy.tensors.items() if not name.startswith("critic")}
        phi = (
            Policy(policy.plant, policy.kind, tensors, policy.hold, policy.span)
            .control(exam.groups[1], policy.hold)
            .value
        )
        error = np.median(np.abs(phi / exam.costs(policy)[1] - 1))
        print(f"without {', '.join(left_out) or 'nothing'}: {exam.report(policy)}, Φ off by {error:.1%}", flush=True)


if __name__ == "__main__":
    main()
