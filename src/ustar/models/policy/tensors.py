"""A policy's stored numbers, handed out only in the shapes that its kernels will index."""

from collections.abc import Mapping

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.errors import InputError, pointer

_LINE = 64  # bytes


def _aligned(array: Floats) -> Floats:
    """A copy that begins on a cache line. A network whose rows straddle lines takes a quarter longer."""
    room = np.empty(array.size + _LINE // 8)
    copy = room[-room.ctypes.data % _LINE // 8 :][: array.size].reshape(array.shape)
    copy[...] = array
    return copy


class Tensors:
    def __init__(self, arrays: Mapping[str, Floats]) -> None:
        self.arrays = {name: _aligned(np.asarray(array)) for name, array in arrays.items()}

    def take(self, name: str, *shape: int | None) -> Floats:
        """The tensor `name`. None in the shape stands for any length."""
        place = pointer("tensors", name)
        if name not in self.arrays:
            raise InputError.at(place, "this tensor is missing")
        array = self.arrays[name]
        if array.ndim != len(shape) or any(b not in (a, None) for a, b in zip(array.shape, shape, strict=True)):
            raise InputError.at(place, f"found the shape {array.shape}; expected {shape}")
        if not np.isfinite(array).all():
            raise InputError.at(place, "found a number that is not finite")
        return array
