"""Sums of products, and the eigenvectors of a small curvature."""

from math import copysign, isfinite, sqrt
from typing import Any

from estimo.inputs import Array
from estimo.kernels.compiling import helper, inlined
from estimo.kernels.machine import doubles, intrinsic

EPSILON = 2.0**-52
SINGULAR = 1e-13
"""An eigenvalue of a curvature with a unit diagonal that rounding can account for."""
_RUN = 2048
_MOST_SWEEPS = 30


@intrinsic
def add_in_any_order(_: Any, a: Any, b: Any) -> Any:
    """A loop that sums with this can keep a total in each lane."""
    return a(a, b), lambda _context, builder, _sig, args: builder.fadd(*args, flags=("reassoc",))


@intrinsic
def multiply_in_any_order(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda _context, builder, _sig, args: builder.fmul(*args, flags=("reassoc",))


@helper
def dot(first: int, second: int, count: int) -> float:
    """Of the values at two addresses. Short runs are summed apart, so that long records keep their digits."""
    total = 0.0
    for start in range(0, count, _RUN):
        a, b, part = doubles(first + 8 * start), doubles(second + 8 * start), 0.0
        for k in range(min(_RUN, count - start)):
            part = add_in_any_order(part, a[k] * b[k])
        total += part
    return total


@inlined
def _rotate(matrix: Array, i: int, j: int, cosine: float, sine: float) -> None:
    for k in range(matrix.shape[1]):
        a, b = matrix[i, k], matrix[j, k]
        matrix[i, k], matrix[j, k] = cosine * a - sine * b, sine * a + cosine * b


@helper
def spectrum(curvature: Array, unit: Array, free: Array, values: Array, vectors: Array) -> float:
    """The least eigenvalue of a curvature in these units, by Jacobi's method. Each coordinate that is not free adds 1.

    All of them are left on the diagonal of `values`, and the eigenvectors in the rows of `vectors`.
    """
    size = len(unit)
    for i in range(size):
        for j in range(size):
            vectors[i, j] = i == j
            entry = curvature[max(i, j), min(i, j)] / unit[i] / unit[j] if free[i] and free[j] else vectors[i, j]
            values[i, j] = entry if isfinite(entry) else 0.0
    for _ in range(_MOST_SWEEPS):
        is_diagonal = True
        for i in range(size):
            for j in range(i):
                first, second, both = values[i, i], values[j, j], values[i, j]
                if abs(both) > 0.1 * EPSILON * (abs(first) + abs(second)):
                    is_diagonal, ratio = False, (second - first) / (2 * both)
                    tangent = copysign(1.0, ratio) / (abs(ratio) + sqrt(1 + ratio * ratio))
                    cosine = 1 / sqrt(1 + tangent * tangent)
                    _rotate(values, i, j, cosine, cosine * tangent)
                    _rotate(vectors, i, j, cosine, cosine * tangent)
                    for k in range(size):
                        values[k, i], values[k, j] = values[i, k], values[j, k]
                    values[i, i], values[j, j] = first - tangent * both, second + tangent * both
                    values[i, j] = values[j, i] = 0.0
        if is_diagonal:
            break
    least = values[0, 0]
    for i in range(size):
        least = min(least, values[i, i])
    return least
