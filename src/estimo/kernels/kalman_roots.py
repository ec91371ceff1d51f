"""Checking the user's covariances and factorising them, by Cholesky's method with pivots chosen in any units."""

from math import sqrt

from estimo.inputs import Array
from estimo.kernels.compiling import kernel
from estimo.kernels.kalman_rows import at, one_by_one
from estimo.kernels.kalman_sources import LEAST, MOST
from estimo.kernels.machine import address, doubles

_SLACK = 1e-9
"""How far the rounding of the user's own arithmetic may put a correlation out."""


@kernel
def factorise(matrices: Array, n: int, rounding: float, roots: Array) -> int:
    """Sources for each covariance: row i of a root has the loadings, then the weight, of the one led by variable i.

    The arrays are flat, and `rounding` is that of the entries. Returns the first matrix that is not in range,
    symmetric and positive semidefinite, or -1.
    """
    row, slack = n + 1, max(_SLACK, 4 * (n + 4) * rounding)
    for t in range(len(matrices) // (n * n)):
        given, root = doubles(address(matrices) + 8 * t * n * n), doubles(address(roots) + 8 * t * n * row)
        # Until its turn, a row holds what is left of the matrix, and minus its standard deviation for a weight.
        is_diagonal = True
        for i in range(n):
            if not (LEAST <= given[i * row] <= MOST or given[i * row] == 0):
                return t
            root[i * row + n] = -sqrt(given[i * row])
            for k in range(i + 1):
                below, above = given[i * n + k], given[k * n + i]
                if not abs(below - above) <= 1e-6 * root[i * row + n] * root[k * row + n]:
                    return t
                root[i * row + k] = root[k * row + i] = below + 0.5 * (above - below)
                is_diagonal &= k == i or below == 0
        for i in range(n):
            if is_diagonal:
                root[i * row + i], root[i * row + n] = 1.0, given[i * row]
                continue
            top, lead = rounding * (n + 4), -1
            for k in range(n):
                if root[k * row + n] < 0 and root[k * row + k] > top * given[k * row]:
                    top, lead = root[k * row + k] / given[k * row], k
            if lead < 0:
                break
            source = at(root, lead * row)
            weight = source[n] = source[lead]
            for k in range(n):
                source[k] /= weight
                one_by_one()
            for j in range(n):
                if root[j * row + n] < 0:
                    shared = root[j * row + lead]
                    for k in range(n):
                        root[j * row + k] -= shared * source[k]
                        one_by_one()
        for i in range(n):
            if root[i * row + n] <= 0 and not is_diagonal:
                for k in range(n):
                    if not abs(root[i * row + k]) <= slack * sqrt(given[i * row]) * sqrt(given[k * row]):
                        return t
                    root[i * row + k] = 0.0
                root[i * row + n] = 0.0
    return -1
