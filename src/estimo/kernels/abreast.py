"""Small least-squares problems side by side, one in each lane of a vector.

The sums and the sweep are those of `gram` and `sweep`, in double-double, but nothing is shifted or scaled. A problem
for which that could cost a digit, or that may have no fit, is left to them. Each entry of a Gram matrix is a vector
of high parts and then one of low parts.
"""

from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.doubledouble import multiply_add
from estimo.kernels.machine import LANES, address, doubles
from estimo.kernels.sweep import ESTIMATES, NOISE_VARIANCE, UNIT_ERROR
from estimo.kernels.tiles import transpose
from estimo.kernels.vectors import BYTES, every, fetch, fma, get, put, root

_ENTRY = 2 * BYTES


@helper
def _interleave(source: int, gap: int, count: int, target: int) -> None:
    """Make a vector of each of `count` consecutive values, from places `gap` bytes apart."""
    whole = count - count % LANES
    for i in range(0, whole, LANES):
        transpose(source + 8 * i, gap, target + BYTES * i, LANES)
    for i in range(whole, count):
        for lane in range(LANES):
            doubles(target)[i * LANES + lane] = doubles(source + lane * gap)[i]


@helper
def _sum_products(pairs: Array, rows: int, ahead: int, last: int) -> None:
    """Three entries at a time, with biased sums as in `tiles`, while fetching memory from `ahead` to `last`.

    A row of `pairs` has the address, the stride and the place of the norm of each of two columns, then the entry.
    """
    zero = every(0.0)
    for top in range(0, len(pairs), 3):
        p, q, r = pairs[top], pairs[top + 1], pairs[top + 2]
        bias_p, bias_q, bias_r = get(p[2]) * get(p[5]), get(q[2]) * get(q[5]), get(r[2]) * get(r[5])
        high_p, high_q, high_r, low_p, low_q, low_r = bias_p, bias_q, bias_r, zero, zero, zero
        for i in range(rows):
            if ahead < last and i & 1:
                fetch(ahead)
                ahead += 64
            high_p, low_p = _add(get(p[0] + i * p[1]), get(p[3] + i * p[4]), high_p, low_p)
            high_q, low_q = _add(get(q[0] + i * q[1]), get(q[3] + i * q[4]), high_q, low_q)
            high_r, low_r = _add(get(r[0] + i * r[1]), get(r[3] + i * r[4]), high_r, low_r)
        _store(p[6], multiply_add(zero, zero, zero, zero, high_p - bias_p, low_p))
        _store(q[6], multiply_add(zero, zero, zero, zero, high_q - bias_q, low_q))
        _store(r[6], multiply_add(zero, zero, zero, zero, high_r - bias_r, low_r))


@helper
def _add(a: Any, b: Any, high: Any, low: Any) -> tuple[Any, Any]:
    after = fma(a, b, high)
    return after, low + fma(a, b, high - after)


@helper
def _store(entry: int, value: tuple[Any, Any]) -> None:
    put(entry, value[0])
    put(entry + BYTES, value[1])


@helper
def _sweep(gram: int, size: int, first: int, k: int, pivots: int, ahead: int, last: int) -> int:
    zero, one = every(0.0), every(1.0)
    for i in range(first, size):
        entry = gram + _ENTRY * (i * size + k if i < k else k * size + i)
        _store(pivots + _ENTRY * i, (get(entry), get(entry + BYTES)))
    pivot = pivots + _ENTRY * k
    inverse = one / get(pivot)
    inverse_low = inverse * multiply_add(zero - inverse, zero, get(pivot), get(pivot + BYTES), one, zero)[0]
    for i in range(first, size):
        of = pivots + _ENTRY * i
        ratio, ratio_low = multiply_add(get(of), get(of + BYTES), inverse, inverse_low, zero, zero)
        for j in range(i, size if i != k else i):
            if ahead < last:
                fetch(ahead)
                fetch(ahead + 64)
                ahead += 128
            to, of = gram + _ENTRY * (i * size + j), pivots + _ENTRY * j
            _store(to, multiply_add(zero - ratio, zero - ratio_low, get(of), get(of + BYTES), get(to), get(to + BYTES)))
        _store(gram + _ENTRY * (i * size + k if i < k else k * size + i), (ratio, ratio_low))
    _store(gram + _ENTRY * (k * size + k), (zero - inverse, zero - inverse_low))
    return ahead


@helper
def _solve(gram: int, size: int, first: int, rows: int, norms: int, pivots: int, out: int, ahead: int, end: int) -> Any:
    """Write a summary of vectors. Returns a bound on how much collinearity or an extreme scale magnifies rounding."""
    last, row, doubt = size - 1, BYTES * size, every(0.0)
    for j in range(1, size if not first else 0):
        put(out + row * (ESTIMATES + 2 + last) + BYTES * j, get(gram + _ENTRY * j) / every(rows))
    for k in range(first, size):
        square = get(norms + BYTES * k) * get(norms + BYTES * k)
        inflation = square / get(gram + _ENTRY * (k * size + k)) + square * every(1e-100) + every(1e-100) / square
        doubt += root(inflation)
        if k < last:
            ahead = _sweep(gram, size, first, k, pivots, ahead, end)
    variance = get(gram + _ENTRY * (last * size + last)) / every(rows - (last - first))
    put(out + row * NOISE_VARIANCE + BYTES * last, variance)
    deviation = root(variance)
    for i in range(first, last):
        unit, estimate = root(every(0.0) - get(gram + _ENTRY * (i * size + i))), get(gram + _ENTRY * (i * size + last))
        cancelled = estimate * get(norms + BYTES * i) / deviation
        doubt += unit * get(norms + BYTES * i) + root(cancelled * cancelled / every(rows))
        put(pivots + BYTES * i, every(1.0) / unit)
        put(out + row * UNIT_ERROR + BYTES * i, unit)
        put(out + row * ESTIMATES + BYTES * i, estimate)
        put(out + row * (ESTIMATES + 1) + BYTES * i, unit * deviation)
        for j in range(first, i + 1):
            value = every(0.0) - get(gram + _ENTRY * (j * size + i)) * get(pivots + BYTES * i) * get(pivots + BYTES * j)
            put(out + row * (ESTIMATES + 2 + i) + BYTES * j, value)
            put(out + row * (ESTIMATES + 2 + j) + BYTES * i, value)
    return doubt


def fit_abreast(x: Array, y: Array, first: int, out: Array, doubts: Array) -> None:
    """Fill the summary of each of at least LANES contiguous problems, and the factor by which it magnifies rounding."""
    rows, size = x.shape[1], x.shape[2] + 2
    # Numba frees its own arrays at their last mention, so memory that is reached by address must come from here.
    vectors = 1 + rows * (size - 1) + 2 * size * size + 3 * size + out[0].size
    memory = np.zeros(LANES * vectors + 8)  # with room to align it to 64 bytes
    _fit_groups(x, y, first, out, doubts, memory)


@kernel
def _fit_groups(x: Array, y: Array, first: int, out: Array, doubts: Array, memory: Array) -> None:
    count, rows, inputs = x.shape
    size, cells = inputs + 2, out.shape[1] * out.shape[2]
    ones = (address(memory) + 63) & -64
    matrix = ones + BYTES
    vector = matrix + BYTES * rows * inputs
    norms = vector + BYTES * rows
    pivots = norms + BYTES * size
    gram = pivots + _ENTRY * size
    summary = gram + _ENTRY * size * size
    put(ones, every(1.0))
    columns = np.empty((size, 3), np.intp)
    for j in range(size):
        columns[j, 0] = ones if j == 0 else vector if j == size - 1 else matrix + BYTES * (j - 1)
        columns[j, 1], columns[j, 2] = 0 if j == 0 else BYTES if j == size - 1 else BYTES * inputs, norms + BYTES * j
    pairs, i, j = np.empty((((size - first) * (size - first + 1) // 2 + 2) // 3 * 3, 7), np.intp), first, first
    for pair in range(len(pairs)):  # the last is repeated to fill up
        for part in range(3):
            pairs[pair, part], pairs[pair, 3 + part] = columns[i, part], columns[j, part]
        pairs[pair, 6] = gram + _ENTRY * (i * size + j)
        i, j = (i, j + 1) if j + 1 < size else (i + 1, i + 1) if i + 1 < size else (i, j)
    for start in range(0, count, LANES):
        k = start if start + LANES < count else count - LANES
        matrices, vectors = address(x) + k * x.strides[0], address(y) + k * y.strides[0]
        _interleave(matrices, x.strides[0], rows * inputs, matrix)
        _interleave(vectors, y.strides[0], rows, vector)
        # The next group is fetched a little in every stage, so that memory and arithmetic overlap.
        ahead, last = vectors + BYTES * rows, vectors + 2 * BYTES * rows
        written, end = address(out) + 8 * k * cells, address(out) + 8 * (k + LANES) * cells
        for j in range(first, size):
            even = odd = every(0.0)
            for i in range(0, rows, 2):
                a, b = get(columns[j, 0] + i * columns[j, 1]), get(columns[j, 0] + min(i + 1, rows - 1) * columns[j, 1])
                even, odd = fma(a, a, even), fma(b, b, odd)
                if ahead < last:
                    fetch(ahead)
                    ahead += 64
                elif written < end:
                    fetch(written)
                    written += 64
            put(columns[j, 2], every(2.0) * root(even + odd))  # so that a bias is 4 times any partial sum
        ahead, last = matrices + LANES * x.strides[0], matrices + 2 * LANES * x.strides[0]
        middle = max(ahead, last - 128 * (size - first - 1) * ((size - first) * (size - first) // 2))
        _sum_products(pairs, rows, ahead, middle)
        put(address(doubts) + 8 * k, _solve(gram, size, first, rows, norms, pivots, summary, middle, last))
        for cell in range(0, cells, LANES):
            at = cell if cell + LANES < cells else cells - LANES
            transpose(summary + BYTES * at, BYTES, address(out) + 8 * (k * cells + at), cells)
