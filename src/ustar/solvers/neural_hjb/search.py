"""The Hamiltonian's minimiser as one graph with no loop, for training where it has no closed form.

It need only come close: `Hamiltonian.solution` takes the last step, and a served policy searches more carefully.
"""

import casadi as ca
import numpy as np

from ustar.models.policy.hamiltonian import Hamiltonian

_SCAN, _HALVINGS, _NEWTON_STEPS = 16, 6, 3


def search(graphs: Hamiltonian) -> ca.SX:
    u, limits, is_finite = graphs.symbols.u, graphs.limits, graphs.is_finite
    controls, scale, free = graphs.problem.layout.controls, limits[0, 2], np.flatnonzero(~is_finite).tolist()
    objective = ca.Function("objective", [u], [ca.fmin(graphs.objective, ca.inf)], {"allow_free": True})
    best = middle = ca.fmin(ca.fmax(graphs.centre, limits[0, 0]), limits[0, 1])
    least = objective(best)

    def offer(trial: ca.SX) -> None:
        nonlocal best, least
        trial = ca.fmin(ca.fmax(trial, controls.low), controls.high)
        found = objective(trial)
        best, least = ca.if_else(found < least, trial, best), ca.fmin(found, least)

    def choose() -> None:
        kept = best * (1.0 - is_finite)
        for choice in limits[:, 0] if is_finite.any() else []:
            offer(kept + np.where(is_finite, choice, 0))

    def vary(j: int, options: list[ca.SX]) -> None:
        trial = ca.SX(best)
        for option in options:
            trial[j] = option
            offer(trial)

    choose()
    widths = controls.high - controls.low
    for j in free:
        if np.isfinite(widths[j]):
            vary(j, list(np.linspace(controls.low[j], controls.high[j], _SCAN + 1)))
        else:
            vary(j, [middle[j] + scale[j] * place**3 for place in np.linspace(-2, 2, _SCAN + 1)])
    if not free:
        return best
    choose()
    gaps = [widths[j] / _SCAN if np.isfinite(widths[j]) else ca.fabs(best[j] - middle[j]) + scale[j] / 32 for j in free]
    for halving in range(1, _HALVINGS + 1):
        for j, gap in zip(free, gaps, strict=True):
            vary(j, [best[j] + side * gap / 2**halving for side in (-1, 1)])
    can_move = ca.if_else(graphs.gradient > 0, u > controls.low, u < controls.high) * (1.0 - is_finite)
    for _ in range(0 if graphs.is_separable else _NEWTON_STEPS):
        offer(best - ca.substitute(graphs.newton_step(can_move), u, best))
    return best
