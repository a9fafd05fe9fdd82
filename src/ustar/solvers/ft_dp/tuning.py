"""A quicker search for the served control, once the value function is known."""

from itertools import combinations_with_replacement, product

import numpy as np

from ustar.models.policy.bellman import Bellman, Search, definite
from ustar.models.simulation import Cases
from ustar.solvers.ft_dp.backups import back_up_all

_NUDGE, _PRECISION = 0.1, 0.04  # in control scales


def quick_search(bellman: Bellman, cases: Cases) -> Search:
    """It begins with Q's usual curvature at the best controls, of which the running cost's is only a part."""
    best, scale = back_up_all(bellman, cases).controls, bellman.limits[0, 2]
    moves, bends = np.diag(_NUDGE * scale), np.zeros((len(scale), len(scale)))
    for i, j in combinations_with_replacement(range(len(scale)), 2):
        corners = (
            a * b * back_up_all(bellman, cases, best + a * moves[i] + b * moves[j]).values.clip(-1e100, 1e100)
            for a, b in product((-1, 1), repeat=2)
        )
        bends[i, j] = bends[j, i] = np.median(sum(corners)) / (4 * moves[i, i] * moves[j, j] * bellman.step)
    return Search(definite(bends, scale).ravel(), bellman.search.scan, 2 + len(scale) // 2, _PRECISION)
