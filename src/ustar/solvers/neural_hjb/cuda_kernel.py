"""One CUDA kernel that interprets any `Program`: a thread for each row, and a warp for each place in a bundle.

Compiling each program would take a millisecond for each instruction, and minutes for a dense plant with 100 states.
NVRTC compiles the interpreter. It comes with torch's CUDA builds, and needs no C compiler.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import casadi as ca
import torch

from ustar.models.compiled.program import Program
from ustar.models.export.graphs import DERIVATIVE_TEMPLATES
from ustar.solvers.neural_hjb.bundles import WIDTH, bundle

ROWS = 32  # that a block takes at a time
_MOST_BLOCKS, _MOST_PARTS = 256, 32
_SHARED_BYTES = 48 * 1024  # that every GPU gives a block; more slots than fit there go to its main memory
_CASES = "".join(
    f"case {code}: slot = {text.format(a='a', b='b')}; break;\n" for code, text in DERIVATIVE_TEMPLATES.items()
)
SOURCE = f"""
struct alignas(16) Instruction {{ int operation, slot; union {{ int reads[2]; double constant; }}; }};
struct Launch {{
    long long count, bundles, slots;
    const Instruction *table;
    double *spilled;
    struct {{ char *at; long long stride; }} parts[{_MOST_PARTS}];
}};
extern __shared__ double shared[];

extern "C" __global__ void __launch_bounds__({ROWS * WIDTH}) interpret(const Launch launch) {{
    double *slots = (launch.spilled ? launch.spilled + blockIdx.x * launch.slots * {ROWS} : shared) + threadIdx.x;
    for (long long first = blockIdx.x * {ROWS}; first < launch.count; first += gridDim.x * {ROWS}) {{
        long long row = first + threadIdx.x;
        Instruction next = launch.table[threadIdx.y];
        for (int k = 1; k <= launch.bundles; k++) {{
            Instruction now = next;
            if (k < launch.bundles) next = launch.table[k * {WIDTH} + threadIdx.y];
            if (now.operation >= 0 && row < launch.count) {{
                double &slot = slots[now.slot * {ROWS}];
                if (now.operation == {ca.OP_CONST}) slot = now.constant;
                else if (now.operation == {ca.OP_INPUT} || now.operation == {ca.OP_OUTPUT}) {{
                    char *at = launch.parts[now.reads[0]].at + row * launch.parts[now.reads[0]].stride;
                    if (now.operation == {ca.OP_INPUT}) slot = ((double *)at)[now.reads[1]];
                    else ((double *)at)[now.reads[1]] = slot;
                }} else {{
                    double a = slots[now.reads[0] * {ROWS}], b = slots[now.reads[1] * {ROWS}];
                    switch (now.operation) {{ {_CASES} }}
                }}
            }}
            __syncthreads();
        }}
    }}
}}"""


class CudaKernel:
    """As `Native` for a derivative, with addresses on `device` and in the order of torch's current stream."""

    def __init__(self, program: Program, device: torch.device) -> None:
        table, self._slots = bundle(program)
        self._table = torch.as_tensor(table, device=device)

    def run(self, count: int, places: Sequence[int]) -> None:
        table, blocks, size = self._table, min(math.ceil(count / ROWS), _MOST_BLOCKS), 8 * ROWS * self._slots
        shared = size if size <= _SHARED_BYTES else 0
        spilled = table.new_empty(blocks * (size - shared), dtype=torch.uint8)
        numbers = count, len(table), self._slots, table.data_ptr(), spilled.data_ptr(), *places
        if count:
            _launcher(table.device)(blocks, shared, (ctypes.c_longlong * (5 + 2 * _MOST_PARTS))(*numbers))


@cache
def _launcher(device: torch.device) -> Callable[[int, int, Any], None]:
    """It takes the count of blocks, the bytes that each shares, and a `Launch`."""
    from cuda.bindings import driver, nvrtc  # CPU builds of torch come without them

    options = [b"--gpu-architecture=sm_%d%d" % torch.cuda.get_device_capability(device)]
    unit = _call(nvrtc.nvrtcCreateProgram, SOURCE.encode(), b"interpret.cu", 0, [], [])
    _call(nvrtc.nvrtcCompileProgram, unit, len(options), options)
    code = bytearray(_call(nvrtc.nvrtcGetCUBINSize, unit))
    _call(nvrtc.nvrtcGetCUBIN, unit, code)
    _call(nvrtc.nvrtcDestroyProgram, unit)
    context = _call(driver.cuDevicePrimaryCtxRetain, _call(driver.cuDeviceGet, device.index))
    _call(driver.cuCtxSetCurrent, context)
    function = _call(driver.cuModuleGetFunction, _call(driver.cuModuleLoadData, bytes(code)), b"interpret")

    def launch(blocks: int, shared: int, argument: Any) -> None:
        shape, stream = (blocks, 1, 1, ROWS, WIDTH, 1), torch.cuda.current_stream(device).cuda_stream
        addresses = ctypes.c_void_p(ctypes.addressof(argument))
        _call(driver.cuCtxSetCurrent, context)  # autograd's thread has none until it is given one
        _call(driver.cuLaunchKernel, function, *shape, shared, stream, ctypes.addressof(addresses), 0)

    return launch


def _call(function: Callable[..., Sequence[Any]], *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status.value:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None
