"""One monotonic clock for Python and for kernels, so that a kernel can keep a deadline without the GIL."""

import time
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, overload


def clock() -> float:
    """Seconds, comparable between the processes of one machine."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


@intrinsic  # type: ignore[untyped-decorator]
def _clock_gettime(_: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, _values: Any) -> Any:
        word, integer, double = ir.IntType(64), ir.IntType(32), ir.DoubleType()
        timespec = cgutils.alloca_once(builder, word, size=2)
        shape = ir.FunctionType(integer, [integer, timespec.type])
        function = cgutils.get_or_insert_function(builder.module, shape, "clock_gettime")
        builder.call(function, [integer(time.CLOCK_MONOTONIC), timespec])
        seconds, nanoseconds = (builder.sitofp(builder.load(builder.gep(timespec, [word(k)])), double) for k in (0, 1))
        return builder.fadd(seconds, builder.fmul(nanoseconds, double(1e-9)))

    return types.float64(), generate


@overload(clock)  # type: ignore[untyped-decorator]
def _clock_in_kernels() -> Any:
    return lambda: _clock_gettime()
