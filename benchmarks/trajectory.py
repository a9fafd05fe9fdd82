"""One quadcopter plan of 100 intervals, from one first guess: our iLQR beside CasADi's IPOPT and Fatrop.

All three minimise the same Runge-Kutta transcription from the same guess, with exact Hessians, and are timed warm.

    python benchmarks/trajectory.py
"""

import time

import casadi as ca
import numpy as np

from ustar.models.examples import examples
from ustar.models.integrators import runge_kutta
from ustar.models.problem import read_problem
from ustar.solvers.trajectory.ilqr import Effort
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.plans import Origin

STEPS = 100


def ours(problem):
    planner = Planner.of(problem, problem.horizon, STEPS)
    origin = Origin(0.0, problem.start.centre, problem.default_parameters)
    return lambda: planner.improve(planner.transcriptions[0], origin, planner.resting(origin, STEPS), Effort()).cost


def peer(problem, name, options):
    equations, start = problem.equations, problem.start.centre
    x, u = equations.symbols.x, equations.symbols.u
    rates = ca.Function("rates", [x, u], [equations.dynamics, equations.running_cost])
    step = ca.Function("step", [x, u], runge_kutta(lambda _, state: rates(state, u), 0, x, problem.horizon / STEPS))
    states = [ca.SX.sym("x", x.numel()) for _ in range(STEPS + 1)]
    variables, gaps, guess, cost = [], [], [], ca.substitute(equations.terminal_cost, x, states[-1])
    for k in range(STEPS):
        control = ca.SX.sym("u", u.numel())
        after, paid = step(states[k], control)
        variables += [states[k], control]
        gaps += [states[k + 1] - after] + ([] if k else [states[0] - start])
        guess += [*start, *np.zeros(u.numel())]
        cost += paid
    programme = {"x": ca.vcat([*variables, states[-1]]), "f": cost, "g": ca.vcat(gaps)}
    if name == "fatrop":
        options = options | {"structure_detection": "auto", "equality": [True] * programme["g"].numel()}
    solver = ca.nlpsol(name, name, programme, {"print_time": False} | options)
    return lambda: float(solver(x0=[*guess, *start], lbg=0, ubg=0)["f"])


def main():
    problem = read_problem(examples()["quadcopter"])
    solvers = {
        "ustar ilqr": ours(problem),
        "IPOPT": peer(problem, "ipopt", {"ipopt": {"print_level": 0, "sb": "yes", "tol": 1e-6}}),
        "Fatrop": peer(problem, "fatrop", {"fatrop": {"print_level": 0, "tol": 1e-6}}),
    }
    costs, times = {name: solve() for name, solve in solvers.items()}, {name: [] for name in solvers}
    for _ in range(15):
        for name, solve in solvers.items():
            began = time.perf_counter()
            solve()
            times[name].append(time.perf_counter() - began)
    for name in solvers:
        median = np.median(times[name])
        print(
            f"{name:11} cost {costs[name]:8.2f} {1e3 * median:7.1f} ms {median / np.median(times['ustar ilqr']):5.1f}x"
        )


if __name__ == "__main__":
    main()
