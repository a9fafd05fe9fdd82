"""Decorators and primitives for numba kernels.

Kernels are compiled once for all problems and cached on disk. A problem reaches them as the addresses of
its `Native` functions. They run without numba's allocator: callers hand them every array that they write.
"""

import fcntl
import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.caching import UserWideCacheLocator
from numba.extending import intrinsic, overload, register_jitable

from ustar.models.arrays import Floats

Function = TypeVar("Function", bound=Callable[..., Any])

# NaN and infinity keep their meaning; sums may be reordered so that they vectorise.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
_SOURCES = (
    "models/*",
    "models/compiled/*",
    "models/policy/*",
    "models/trains/*",
    "solvers/trajectory/*",
    "solvers/*/backups",
)
BODIES: dict[tuple[Callable[..., Any], type], Callable[..., Any]] = {}  # by the stub and the kind of `implements`


def cache_home() -> Path:
    return Path(numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ustar")


@cache
def _cache_folder() -> str:
    """A folder for this version of the kernels and what they import."""
    digest = hashlib.sha256()
    package = Path(__file__).parents[2]
    for path in sorted(path for pattern in _SOURCES for path in package.glob(f"{pattern}.py")):
        digest.update(path.read_bytes())
    return str(cache_home() / digest.hexdigest()[:16])


class ByContent(UserWideCacheLocator):  # type: ignore[misc]
    """Numba's own cache watches only the entry's file, and is of no use to the same code in another place."""

    def get_cache_path(self) -> str:
        return _cache_folder()


def kernel(function: Function) -> Function:
    """A kernel that only other kernels call."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A kernel with large callees. Numba compiles those again for each kernel above them, unless it is inlined."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


def entry(function: Function) -> Function:
    """A kernel that Python calls. It releases the GIL."""
    theirs, numba.config.CACHE_LOCATOR_CLASSES = numba.config.CACHE_LOCATOR_CLASSES, f"{__name__}.ByContent"
    try:
        dispatcher = numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = theirs
    compile_now = dispatcher.compile

    def compile_in_turn(signature: Any) -> Any:
        """One process at a time: the others then find the result on disk, and no two write one index."""
        with open(os.path.join(dispatcher.stats.cache_path, f"{function.__name__}.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return compile_now(signature)

    dispatcher.compile = compile_in_turn
    return cast(Function, dispatcher)


def specialised(function: Function, *arguments: Any) -> Function:
    """An `entry` for arguments of these types alone. Working out their types can take longer than the kernel does.

    Nothing checks later arguments, so arrays must be contiguous and of the same kind.
    """
    return cast(Function, cast(Any, function).compile(tuple(map(numba.typeof, arguments))))


def implements(stub: Callable[..., Any], kind: type) -> Callable[[Function], Function]:
    """Make a kernel the body of `stub` wherever its first argument is the named tuple `kind`."""

    def register(function: Function) -> Function:
        @overload(stub, jit_options=_OPTIONS, strict=False)  # type: ignore[untyped-decorator]
        def choose(first: Any, *_: Any) -> Function | None:
            return function if getattr(first, "instance_class", None) is kind else None

        BODIES[stub, kind] = function
        return function

    return register


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, arguments: Any) -> Any:
    if not all(kind == types.float64 or getattr(kind, "layout", "") == "C" for kind in arguments):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = [
            cgutils.alloca_once_value(builder, value)
            if kind == types.float64
            else context.make_array(kind)(context, builder, value).data
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True)
        ]
        shape = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(values[0], shape.as_pointer()), pointers)

    return types.void(address, arguments), generate


# call(address, (inputs..., outputs...)) runs a `Native` function on floats and contiguous arrays.
call = cast(Callable[[int, tuple[Floats | float, ...]], None], _call)


@kernel
def copy(source: Floats, target: Floats, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@kernel
def fill(target: Floats, value: float, count: int) -> None:
    for i in range(count):
        target[i] = value


@kernel
def dot(a: Floats, b: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@kernel
def multiply_rows(rows: Floats, stride: int, vector: Floats, length: int, out: Floats, count: int) -> None:
    """out = matrix @ vector, for rows `stride` apart. Four at a time, since a short loop is slow to enter."""
    for i in range(0, count - 3, 4):
        first, second, third, fourth = (
            rows[i * stride :],
            rows[(i + 1) * stride :],
            rows[(i + 2) * stride :],
            rows[(i + 3) * stride :],
        )
        a = b = c = d = 0.0
        for j in range(length):
            a, b, c, d = (
                a + first[j] * vector[j],
                b + second[j] * vector[j],
                c + third[j] * vector[j],
                d + fourth[j] * vector[j],
            )
        out[i], out[i + 1], out[i + 2], out[i + 3] = a, b, c, d
    for i in range(count - count % 4, count):
        out[i] = dot(rows[i * stride :], vector, length)


@kernel
def add_rows(factors: Floats, count: int, rows: Floats, stride: int, out: Floats, length: int) -> None:
    """out += factors @ matrix, in the same way."""
    for i in range(0, count - 3, 4):
        first, second, third, fourth = (
            rows[i * stride :],
            rows[(i + 1) * stride :],
            rows[(i + 2) * stride :],
            rows[(i + 3) * stride :],
        )
        a, b, c, d = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for j in range(length):
            out[j] += a * first[j] + b * second[j] + c * third[j] + d * fourth[j]
    for i in range(count - count % 4, count):
        add_scaled(factors[i], rows[i * stride :], out, length)


@kernel
def add_scaled(factor: float, source: Floats, target: Floats, count: int) -> None:
    for i in range(count):
        target[i] += factor * source[i]
