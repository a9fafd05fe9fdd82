"""Small dense linear algebra for kernels. Matrices are flat and row-major."""

import math

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import add_scaled, copy, dot, kernel

_BOX_ROUNDS = 12


@kernel
def factorise(matrix: Floats, free: Floats, factor: Floats, size: int) -> bool:
    """Cholesky's factor of the rows and columns where `free` is 1; False if they are not positive definite.

    The diagonal holds reciprocals, and 0 for the rest, so that solving leaves those entries at 0.
    """
    for i in range(size):
        row = factor[i * size :]
        for j in range(i):
            row[j] = free[i] * (matrix[i * size + j] - dot(row, factor[j * size :], j)) * factor[j * size + j]
        row[i] = 0.0
        if free[i] > 0:
            pivot = matrix[i * size + i] - dot(row, row, i)
            if not pivot > 1e-13 * abs(matrix[i * size + i]):
                return False
            row[i] = 1 / math.sqrt(pivot)
    return True


@kernel
def substitute(factor: Floats, sides: Floats, size: int, columns: int) -> None:
    """Overwrite `sides`, of `size` rows, with the solution."""
    for i in range(size):
        row = sides[i * columns :]
        for j in range(i):
            add_scaled(-factor[i * size + j], sides[j * columns :], row, columns)
        for c in range(columns):
            row[c] *= factor[i * size + i]
    for i in range(size - 1, -1, -1):
        row = sides[i * columns :]
        for j in range(i + 1, size):
            add_scaled(-factor[j * size + i], sides[j * columns :], row, columns)
        for c in range(columns):
            row[c] *= factor[i * size + i]


@kernel
def minimise_in_box(
    hessian: Floats, slope: Floats, low: Floats, high: Floats, step: Floats, factor: Floats, work: Floats, size: int
) -> bool:
    """Minimise slopeᵀs + ½ sᵀ hessian s over low <= s <= high, which holds 0, by an active-set method.

    Leaves the minimiser in `step` and the factor of the free block in `factor`. False if that block is not
    positive definite. `work` holds 3 * size numbers.
    """
    free, gradient, move = work, work[size:], work[2 * size :]
    copy(slope, gradient, size)
    for i in range(size):
        step[i] = 0.0
        free[i] = 0.0 if (low[i] >= 0 and slope[i] > 0) or (high[i] <= 0 and slope[i] < 0) else 1.0
    for _ in range(_BOX_ROUNDS + 2 * size):
        if not factorise(hessian, free, factor, size):
            return False
        for i in range(size):
            move[i] = -gradient[i]
        substitute(factor, move, size, 1)
        length, blocked = 1.0, -1
        for i in range(size):
            room = (high[i] if move[i] > 0 else low[i]) - step[i]
            if abs(room) < length * abs(move[i]):
                length, blocked = abs(room / move[i]), i
        add_scaled(length, move, step, size)
        if blocked >= 0:
            step[blocked] = high[blocked] if move[blocked] > 0 else low[blocked]
            free[blocked] = 0.0
        settled = blocked < 0
        for i in range(size):
            gradient[i] = slope[i] + dot(hessian[i * size :], step, size)
            if settled and free[i] == 0 and (gradient[i] < 0 if step[i] <= low[i] else gradient[i] > 0):
                free[i], settled = 1.0, False
        if settled:
            break
    return True


@kernel
def convexify(matrix: Floats, scale: Floats, work: Floats, size: int) -> None:
    """Raise the diagonal of a symmetric matrix until it is positive semi-definite; one that is stays as it is.

    This is the modified Cholesky method of Gill, Murray and Wright, with bounds that follow the variables'
    `scale`. `work` holds size * (size + 1) numbers.
    """
    bounds, rest = work, work[size:]
    for i in range(size):
        bounds[i] = 0.0
        for j in range(size):
            if not math.isfinite(matrix[i * size + j]):
                matrix[i * size + j] = 0.0
            bounds[i] = max(bounds[i], abs(matrix[i * size + j]) * scale[j] / scale[i])
    copy(matrix, rest, size * size)
    for j in range(size):
        row = rest[j * size :]
        pivot = max(abs(row[j]), 1e-12 * bounds[j])
        for i in range(j + 1, size):
            if bounds[i] > 0:
                pivot = max(pivot, row[i] * row[i] / bounds[i])
        matrix[j * size + j] += pivot - row[j]
        for i in range(j + 1, size):
            if row[i] != 0 and pivot > 0:
                add_scaled(-row[i] / pivot, row[i:], rest[i * size + i :], size - i)
