"""The Hamiltonian's minimiser as one graph with no loop, for training where it has no closed form.

It need only come close: `Hamiltonian.solution` takes the last step, and a served policy searches more carefully.
"""

import casadi as ca
import numpy as np

from ustar.models.policy.hamiltonian import Hamiltonian, control_limits

_SCAN, _HALVINGS, _NEWTON_STEPS = 16, 6, 3
_Point = tuple[ca.SX, ca.SX]  # a control and its Hamiltonian


def search(graphs: Hamiltonian) -> ca.SX:
    u, limits, is_finite = graphs.symbols.u, control_limits(graphs.problem), graphs.is_finite
    controls, scale, free = graphs.problem.layout.controls, limits[0, 2], np.flatnonzero(~is_finite).tolist()
    objective = ca.Function("objective", [u], [ca.fmin(graphs.objective, ca.inf)], {"allow_free": True})
    middle = ca.fmin(ca.fmax(graphs.centre, limits[0, 0]), limits[0, 1])
    winner = middle, ca.SX(ca.inf)

    def better(ours: _Point, theirs: _Point) -> _Point:
        return ca.if_else(theirs[1] < ours[1], theirs[0], ours[0]), ca.fmin(theirs[1], ours[1])

    def offer(point: _Point, trial: ca.SX) -> _Point:
        trial = ca.fmin(ca.fmax(trial, controls.low), controls.high)
        return better(point, (trial, objective(trial)))

    def vary(point: _Point, j: int, options: list[ca.SX]) -> _Point:
        trial = ca.SX(point[0])
        for option in options:
            trial[j] = option
            point = offer(point, trial)
        return point

    widths = controls.high - controls.low
    for choice in limits[:, 0]:
        found = middle * (1.0 - is_finite) + np.where(is_finite, choice, 0)
        point = found, objective(found)
        for j in free:
            places = np.linspace(-2, 2, _SCAN + 1)
            if np.isfinite(widths[j]):
                point = vary(point, j, list(controls.low[j] + widths[j] * (places + 2) / 4))
            else:
                point = vary(point, j, [middle[j] + scale[j] * place**3 for place in places])
        winner = better(winner, point)
    best = winner[0]
    gaps = [widths[j] / _SCAN if np.isfinite(widths[j]) else ca.fabs(best[j] - middle[j]) + scale[j] / 32 for j in free]
    for halving in range(1, _HALVINGS + 1):
        for j, gap in zip(free, gaps, strict=True):
            winner = vary(winner, j, [winner[0][j] + side * gap / 2**halving for side in (-1, 1)])
    can_move = ca.if_else(graphs.gradient > 0, u > controls.low, u < controls.high) * (1.0 - is_finite)
    for _ in range(0 if graphs.is_separable else _NEWTON_STEPS):
        winner = offer(winner, winner[0] - ca.substitute(graphs.newton_step(can_move), u, winner[0]))
    return winner[0]
