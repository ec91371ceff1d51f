"""Levinson's recursion for Hermitian Toeplitz systems."""

from estimo.inputs import Array
from estimo.kernels.adaptive import scaled, square
from estimo.kernels.compiling import kernel
from estimo.kernels.machine import address, like


@kernel
def levinson(column: Array, right: Array, work: Array, least: float) -> int:
    """Solve the system with this first column, whose first entry is 1. Returns the order reached.

    It stops where the power of the prediction error falls to `least`. The rows of `work`, zero at first, are left
    with the solution, the prediction error filter and the reflection coefficients.
    """
    r, solution, forward = like(column, address(column)), like(work, address(work)), like(work, address(work[1]))
    power, forward[0], solution[0] = 1.0, 1, right[0]
    for m in range(1, len(column)):
        leak, miss = r[m] - r[m], right[m]
        for j in range(m):
            leak, miss = leak + r[m - j] * forward[j], miss - r[m - j] * solution[j]
        reflection = work[2, m] = scaled(leak, -1 / power)
        power *= 1 - square(reflection)
        if not power > least:
            return m
        for j in range(m // 2 + 1):
            low, high = forward[j], forward[m - j]
            forward[j], forward[m - j] = low + reflection * high.conjugate(), high + reflection * low.conjugate()
        gain = scaled(miss, 1 / power)
        for j in range(m + 1):
            solution[j] += gain * forward[m - j].conjugate()
    return len(column)
