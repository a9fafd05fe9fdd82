"""Machine code: numba kernels written once, and each problem's functions that they call."""
