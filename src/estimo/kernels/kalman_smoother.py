"""The smoother's backward pass. It follows the sources of each filtered state, so it inverts no matrix.

The filter left the sources of a state as a known part, plus slopes times the next state's sources, plus a remainder
that no later measurement sees.
"""

from typing import Any

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.kalman_layout import FAULT_INDEX, FAULT_STEP, FULL, LOST, SHRINKAGE, WAS_SINGULAR, scratch
from estimo.kernels.kalman_products import add_products, covariance, decompose, least_share, multiply
from estimo.kernels.kalman_rows import TALL, WIDE, add_multiple, at, copy, mix, padded
from estimo.kernels.kalman_sources import SETTLED, condense, count_calm, has_diffuse, is_lost, mix_diffuse
from estimo.kernels.machine import address, doubles


@helper
def _carry(out: Any, root: Any, spread: Any, stride: int, rows: Any, n: int) -> None:
    """The loadings of the sources in `root`, through packed rows."""
    multiply(out, root, stride, rows, n + 1, stride, n, n, False)
    for j in range(n):
        if spread[j] < 0:
            mix_diffuse(at(out, j * stride), at(root, j * stride), rows, n + 1, n, n)


@kernel
def retrace(n: int, m: int, rows: Array, factors: Array, work: Array, out: Array, slots: Array) -> int:
    """From the filter's rows and factors, fill `out` and `slots` as a filter would."""
    stride, square, width, size = padded(n), n * (n + 1), m + n + 1, m + n * n
    sources = scratch(work)
    root = at(sources, (2 * n + TALL) * stride)
    smoothed, joint = at(root, (n + TALL) * stride), at(root, 2 * (n + TALL) * stride)
    spread = at(joint, (n + TALL) * stride)
    smoothed_spread, shift, change = at(spread, stride), at(spread, 2 * stride), at(spread, 3 * stride)
    weights, anchor, spare = at(spread, 4 * stride), at(spread, 6 * stride), at(spread, (n + 8) * stride)
    steps, later, calm, quiet, pause, used = len(rows), -1, 0, 0, 0, 0
    for t in range(steps - 1, -1, -1):
        row, result = doubles(address(rows) + 8 * t * (width + n)), doubles(address(out) + 8 * t * width)
        index = int(row[m + 2 * n])
        own = doubles(address(factors) + 8 * index * (m + 3 * square))
        loadings, slopes, remainder = at(own, m), at(own, m + square), at(own, m + 2 * square)
        for j in range(n * (later < 0)):
            shift[j], spread[j] = 0.0, loadings[j * (n + 1) + n]
            for i in range(n):
                root[j * stride + i] = i == j
        calm, quiet = (calm, quiet + 1) if index == later else (0, 0)
        later = index
        is_new = calm < SETTLED
        if is_new:
            if (used + 1) * size + WIDE > len(slots):
                return FULL
            slot, used = doubles(address(slots) + 8 * used * size), used + 1
            _carry(smoothed, root, spread, stride, loadings, n)
            copy(smoothed_spread, spread, n)
            copy(slot, own, m)
            is_triangular = True
            for j in range(n):
                is_triangular &= spread[j] >= 0 and loadings[j * (n + 1) + n] >= 0
            covariance(at(slot, m), smoothed, spread, stride, n, is_triangular, spare)
            for j in range(n):
                if slot[m + j * (n + 1)] > 0:
                    work[SHRINKAGE] = max(work[SHRINKAGE], loadings[j * (n + 1) + n] / slot[m + j * (n + 1)])
            _carry(sources, root, spread, stride, slopes, n)
            for j in range(n):
                copy(at(sources, (n + j) * stride), at(remainder, j * (n + 1)), n)
                weights[j], weights[n + j] = spread[j], remainder[j * (n + 1) + n]
            is_done, pause = False, pause - 1
            if pause <= 0 and not has_diffuse(weights, 2 * n):
                add_products(joint, joint, False, sources, weights, stride, 2 * n, n, False, spare)
                is_done = decompose(joint, stride, n, 0, spare, least_share(quiet), root, spread, spare)
                pause = 0 if is_done else SETTLED
            if not is_done:
                condense(sources, weights, stride, 2 * n, 0, n, root, spread, spare)
            calm = count_calm(calm, root, spread, stride, n, anchor, spare)
        mix(change, shift, 1, loadings, n + 1, n, n)
        for i in range(m):
            result[i] = row[i]
        for k in range(n):
            result[m + k] = row[m + k] + change[k]
            # What exact sensors fix only in hindsight is left with a variance of mere rounding.
            if (
                is_new
                and not work[WAS_SINGULAR]
                and is_lost(result[m + k], abs(row[m + k]), at(smoothed, k), smoothed_spread, stride, n)
            ):
                work[FAULT_STEP], work[FAULT_INDEX] = t, m + k
                return LOST
        result[m + n] = used - 1
        mix(change, shift, 1, slopes, n + 1, n, n)
        add_multiple(shift, change, 1.0, at(row, m + n), n)
    return used
