"""What every kind of feedback law provides.

A law is a named tuple of arrays, kernels that implement these functions, and a reader in `policy.LAWS` that
builds the tuple from stored tensors. Kernels check no index, so readers check every shape.
"""

from typing import Any

from ustar.models.arrays import Floats
from ustar.models.plant import Plant


def decide(
    law: Any, plant: Plant, t: float, x: Floats, parameters: Floats, hold: float, u: Floats, work: Floats
) -> float:
    """Write the control and return the value that it came from. `work` holds `law.scratch` numbers."""
    raise TypeError("decide is called from kernels only")


def worth(
    law: Any, plant: Plant, t: float, x: Floats, parameters: Floats, hold: float, spare: Floats, work: Floats
) -> float:
    """That value alone. `spare` is room for a control."""
    raise TypeError("worth is called from kernels only")


def appraise(law: Any, plant: Plant, t: float, x: Floats, parameters: Floats, value: float, work: Floats) -> float:
    """The cost to go, given that value."""
    raise TypeError("appraise is called from kernels only")
