"""Function trains: the solver on the examples and against dimension, and cross beside teneva's.

python benchmarks/trains.py examples [NAME ...]
python benchmarks/trains.py dimensions
python benchmarks/trains.py cross        (needs `pip install teneva`)
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from running import serving, train
from scipy.linalg import solve_continuous_are
from scoring import solve

from ustar.models.policy import artifact
from ustar.models.problem import build_problem
from ustar.models.trains.bases import Basis
from ustar.models.trains.cross import cross
from ustar.solvers import scenarios, warm_up

EXAMPLES = ("window", "glider", "springs", "pendulum", "van_der_pol", "minimum_time", "dubins", "merton", "rooms")


def examples(*names):
    with serving() as client:
        for name in names or EXAMPLES:
            began = time.perf_counter()
            train(client, name, solver="ft-dp")
            seconds = time.perf_counter() - began
            manifest = artifact.read_manifest(client.download(f"{name}@1", client.folder / "version.zip").read_bytes())
            verdict, training, starts = manifest.verdict, manifest.training, manifest.verdict["starts"]
            gap = "no reference" if starts["gap"] is None else f"gap {starts['gap']:.1%}"
            print(
                f"{name}: {seconds:.0f} s, {verdict['grade']}, {gap}, value {starts['value_error']:.1%} off, "
                f"rank {training['rank']}, {training['bytes']:.2g} bytes for a grid of {training['grid_bytes']:.2g}, "
                f"{verdict['query_microseconds']} µs a control"
            )


def chain(masses):
    """Noisy masses joined by springs, each with a control. Returns a row of the table."""
    warm_up.serving()
    warm_up.backing_up()
    stiffness, size = np.eye(masses, k=1) + np.eye(masses, k=-1) - 2 * np.eye(masses), 2 * masses
    problem = build_problem(
        {
            "constants": {"K": stiffness.tolist()},
            "states": [{"name": name, "size": masses, "range": [-4, 4]} for name in "qv"],
            "controls": [{"name": "u", "size": masses}],
            "dynamics": {"q": "v", "v": "K @ q + u"},
            "noise": {"v": 0.3},
            "running_cost": "sum(q^2) + sum(v^2) + sum(u^2)",
            "horizon": "infinite",
            "discount": 0.5,
            "start": {"low": -1.5, "high": 1.5},
        }
    )
    policy, seconds = solve(problem, solver="ft-dp")
    drift, push = np.eye(size, k=masses) - np.eye(size) / 4, np.eye(size, masses, -masses)
    drift[masses:, :masses] = stiffness
    exact = solve_continuous_are(drift, push, np.eye(size), np.eye(masses))
    cases = scenarios.starts(policy.plant, np.random.default_rng(0), 500)
    values, controls = (
        ((cases.x @ exact) * cases.x).sum(1) + 0.18 * np.trace(push.T @ exact @ push),
        -cases.x @ exact @ push,
    )
    answers, cores = policy.control(cases, policy.hold), [a for k, a in policy.tensors.items() if "value_core" in k]
    return (
        f"{size} states: {seconds:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB, "
        f"rank {max(map(len, cores))}, {sum(core.nbytes for core in cores):,} bytes, "
        f"value {np.abs(answers.value / values - 1).mean():.2%} off, "
        f"control {np.linalg.norm(answers.u - controls) / np.linalg.norm(controls):.1%} off"
    )


def dimensions():
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for row in fresh.map(chain, (1, 2, 4, 6, 8, 12)):
            print(row, flush=True)


FUNCTIONS = {
    "sin(Σx), 20 axes": (20, lambda x: np.sin(x.sum(1))),
    "1/(1 + Σx), 10 axes": (10, lambda x: 1 / (1 + x.sum(1))),
    "√(1 + Σx²), 30 axes": (30, lambda x: np.sqrt(1 + (x**2).sum(1))),
    "exp(-Σxₖxₖ₊₁), 12 axes": (12, lambda x: np.exp(-(x[:, 1:] * x[:, :-1]).sum(1))),
}


def race(axes, function, tolerance=1e-6):
    """Both go on until the error on 1,000 other points is within the tolerance. Errors are on fresh nodes."""
    import teneva

    basis, random, counted = Basis.even("legendre", 0, 1, 20), np.random.default_rng(0), []
    checked, fresh = random.integers(20, size=(2, 1000, axes))

    def at_nodes(indices):
        counted.append(len(indices))
        return function(basis.nodes[indices])

    def ours():
        found = cross(function, [basis] * axes, tolerance, 30, np.random.default_rng(0))
        return found.train(basis.nodes[fresh]), found.evaluations

    def theirs():
        counted.clear()
        first = teneva.rand([20] * axes, 1, seed=0)
        cores = teneva.cross(at_nodes, first, nswp=30, I_vld=checked, y_vld=at_nodes(checked), e_vld=tolerance)
        return teneva.get_many(cores, fresh), sum(counted)

    for side in (ours, theirs):
        seconds = []
        for _ in range(5):
            began = time.perf_counter()
            values, evaluations = side()
            seconds.append(time.perf_counter() - began)
        truth = function(basis.nodes[fresh])
        error = np.linalg.norm(values - truth) / np.linalg.norm(truth)
        yield f"{side.__name__} {1e3 * min(seconds):.0f} ms, {evaluations:,} values, error {error:.0e}"


def beside_teneva():
    for name, (axes, function) in FUNCTIONS.items():
        print(f"{name}: " + "; ".join(race(axes, function)))


if __name__ == "__main__":
    {"examples": examples, "dimensions": dimensions, "cross": beside_teneva}[sys.argv[1]](*sys.argv[2:])
