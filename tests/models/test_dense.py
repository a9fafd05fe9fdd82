import numpy as np
import pytest
from scipy.optimize import lsq_linear

from ustar.models.compiled.dense import convexify, minimise_in_box


@pytest.mark.parametrize("seed", range(40))
def test_the_box_minimiser_against_scipy(seed):
    random = np.random.default_rng(seed)
    size = int(random.integers(1, 8))
    root, target = random.normal(size=(size + 1, size)), 3 * random.normal(size=size + 1)
    low, high = -random.random(size) * (random.random(size) < 0.8), random.random(size) + 0.01
    step = np.empty(size)
    assert minimise_in_box(
        (root.T @ root).ravel(), -root.T @ target, low, high, step, np.empty(size**2), np.empty(3 * size), size
    )
    assert step == pytest.approx(lsq_linear(root, target, (low, high), method="bvls", tol=1e-14).x, abs=1e-8)


@pytest.mark.parametrize("seed", range(20))
def test_convexify_mends_only_what_is_not_convex(seed):
    random = np.random.default_rng(seed)
    scale, root = 10.0 ** random.uniform(-3, 3, 5), random.normal(size=(5, 5))
    units = np.outer(scale, scale)
    convex, saddle = (root[:3].T @ root[:3] / units).ravel(), ((root + root.T) / units).ravel()
    kept = convex.copy()
    for matrix in (convex, saddle):
        convexify(matrix, scale, np.empty(30), 5)
    assert convex == pytest.approx(kept, rel=1e-6)
    assert np.linalg.eigvalsh(saddle.reshape(5, 5) * units).min() > -1e-9
