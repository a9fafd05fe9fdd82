"""Names for the array types in signatures, and what is done to arrays everywhere."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def finite_or_zero(numbers: Floats) -> Floats:
    return np.where(np.isfinite(numbers), numbers, 0.0)


def finite(number: float) -> float | None:
    return float(number) if np.isfinite(number) else None


def convex_part(matrices: Floats, scale: Floats) -> Floats:
    """Symmetric matrices less their negative curvature, measured in variables of this scale."""
    units = np.outer(scale, scale)
    sizes, directions = np.linalg.eigh(matrices * units)
    return np.asarray((directions * sizes.clip(0)[..., None, :]) @ directions.mT / units)
