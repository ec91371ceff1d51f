"""Difference equations. A polynomial is its coefficients in rising powers of the delay, and a denominator is monic."""

from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import helper, inlined, kernel, lean_kernel
from estimo.kernels.machine import address, doubles, fused

_BLOCK = 1024
_FADED = 1e-16


@helper
def add_scaled(target: int, source: int, factor: float, count: int) -> None:
    to, of = doubles(target), doubles(source)
    for t in range(count):
        to[t] = fused(factor, of[t], to[t])


@helper
def _add_four(target: int, oldest: int, taps: int, count: int) -> None:
    """Four taps share one load and one store of the target."""
    to, of, a, b, c, d = (
        doubles(target),
        doubles(oldest),
        doubles(taps)[0],
        doubles(taps)[1],
        doubles(taps)[2],
        doubles(taps)[3],
    )
    for t in range(count):
        to[t] = fused(d, of[t], fused(c, of[t + 1], fused(b, of[t + 2], fused(a, of[t + 3], to[t]))))


@helper
def convolve(target: int, source: int, count: int, taps: int, length: int) -> None:
    """target[t] = sum_k taps[k] source[t - k], from addresses. The source's history is read from before its start."""
    for start in range(0, count, _BLOCK):
        rows = _BLOCK if start + _BLOCK < count else count - start
        to, of, first = doubles(target + 8 * start), doubles(source + 8 * start), doubles(taps)[0]
        for t in range(rows):
            to[t] = first * of[t]
        for k in range(1, length - 3, 4):
            _add_four(target + 8 * start, source + 8 * (start - k - 3), taps + 8 * k, rows)
        for k in range(length - (length - 1) % 4, length):
            add_scaled(target + 8 * start, source + 8 * (start - k), doubles(taps)[k], rows)


@inlined
def _step(to: Any, t: int, value: float, poles: Any, order: int, near: Any, newest: Any) -> tuple[float, float]:
    """The two newest values stay in registers, so that a step waits for one multiply-add and not for memory."""
    for k in range(order, 2, -1):
        value = fused(-poles[k], to[t - k], value)
    to[t] = value = fused(near[0], newest[0], fused(near[1], newest[1], value))
    return value, newest[0]


@helper
def recur(target: int, source: int, count: int, denominator: int, order: int) -> None:
    """target = source / denominator, which may be in place. The target's history is read from before its start."""
    to, of, poles = doubles(target), doubles(source), doubles(denominator)
    if order == 0:
        for t in range(count if target != source else 0):
            to[t] = of[t]
        return
    near, newest = (-poles[1], -poles[2] if order > 1 else 0.0), (to[-1], to[-2] if order > 1 else 0.0)
    for t in range(count):
        newest = _step(to, t, of[t], poles, order, near, newest)


@helper
def recur_pair(one: tuple[int, int], other: tuple[int, int], count: int, denominator: int, order: int) -> None:
    """`recur` on two targets, each with its source, in the time of one. The order is at least 1."""
    to, of, poles = doubles(one[0]), doubles(one[1]), doubles(denominator)
    also_to, also_of, near = doubles(other[0]), doubles(other[1]), (-poles[1], -poles[2] if order > 1 else 0.0)
    newest, also_newest = (to[-1], to[-2] if order > 1 else 0.0), (also_to[-1], also_to[-2] if order > 1 else 0.0)
    for t in range(count):
        newest = _step(to, t, of[t], poles, order, near, newest)
        also_newest = _step(also_to, t, also_of[t], poles, order, near, also_newest)


@lean_kernel
def convolve_past(source: Array, taps: Array, target: Array) -> None:
    """Fill `target` with the last of the values that `taps` give wholly inside `source`."""
    convolve(address(target), address(source) + 8 * (len(source) - len(target)), len(target), address(taps), len(taps))


@lean_kernel
def filter_from_rest(numerator: Array, denominator: Array, values: Array, out: Array) -> None:
    """`out` has room for the denominator's history, and then gets the filtered values."""
    order, count = len(denominator) - 1, len(values)
    lead, target = len(numerator) - 1 if len(numerator) <= count else count, address(out) + 8 * order
    for t in range(order + lead):
        out[t] = 0.0
    for k in range(lead):
        add_scaled(target + 8 * k, address(values), numerator[k], lead - k)
    recur(target, target, lead, address(denominator), order)
    for start in range(lead, count, _BLOCK):
        rows, at = _BLOCK if start + _BLOCK < count else count - start, target + 8 * start
        convolve(at, address(values) + 8 * start, rows, address(numerator), len(numerator))
        recur(at, at, rows, address(denominator), order)


@lean_kernel
def innovate_unbroken(outputs: Array, drive: Array, left: Array, right: Array, first: int) -> None:
    """As `innovate` for one output without gaps, whose errors replace the drive. `first` leaves room for `left`."""
    errors, order, count, start = doubles(address(drive)), len(right) - 1, len(drive), 0
    while start < count:
        rows = 1 if start < order or start < first else _BLOCK if start + _BLOCK < count else count - start
        at = address(drive) + 8 * start
        if start < first:
            errors[start] = 0.0
        else:
            for t in range(start, start + rows):
                errors[t] = -errors[t]
            for k in range(len(left)):
                add_scaled(at, address(outputs) + 8 * (start - k), left[k], rows)
            recur(at, at, rows, address(right), order if order < start else start)
        start += rows


@kernel
def on_circle(polynomials: Array, tangents: Array, out: Array) -> None:
    """Each row's values at the delays exp(-i angle), which are given by the tangents of half their angles."""
    work = np.empty((4, 256))
    for start in range(0, len(tangents), 256):
        count, halves = min(256, len(tangents) - start), doubles(address(tangents) + 8 * start)
        sine, cosine, real, imaginary = work[0], work[1], work[2], work[3]
        for t in range(count):
            sine[t] = 2 * halves[t] / (1 + halves[t] * halves[t])
            cosine[t] = 1 - halves[t] * sine[t]
        for row in range(len(polynomials)):
            for t in range(count):
                real[t], imaginary[t] = polynomials[row, -1], 0.0
            for k in range(polynomials.shape[1] - 2, -1, -1):
                term = polynomials[row, k]
                for t in range(count):
                    a, b = real[t], imaginary[t]
                    real[t], imaginary[t] = a * cosine[t] + b * sine[t] + term, b * cosine[t] - a * sine[t]
            for t in range(count):
                out[row, start + t] = complex(real[t], imaginary[t])


@kernel
def recur_rows(rows: Array, denominator: Array) -> None:
    """Filter each row in place. It starts with its history, as long as the denominator's order."""
    order, pitch = len(denominator) - 1, 8 * rows.shape[1]
    for row in range(0, len(rows) if order else 0, 2):
        start, count = address(rows) + row * pitch + 8 * order, rows.shape[1] - order
        if row + 1 < len(rows):
            recur_pair((start, start), (start + pitch, start + pitch), count, address(denominator), order)
        else:
            recur(start, start, count, address(denominator), order)


@kernel
def is_stable(denominator: Array) -> bool:
    """Whether every root lies inside the unit circle, by the Schur-Cohn recursion."""
    now = np.empty(len(denominator))
    for k in range(len(denominator)):
        now[k] = denominator[k]
    for order in range(len(denominator) - 1, 0, -1):
        reflection = now[order]
        if not abs(reflection) < 1:
            return False
        shrink = (1 - reflection) * (1 + reflection)
        for k in range(1, order // 2 + 1):
            low, high = now[k], now[order - k]
            now[k], now[order - k] = fused(-reflection, high, low) / shrink, fused(-reflection, low, high) / shrink
    return True


@kernel
def memory(denominator: Array, longest: int) -> int:
    """After how many samples the impulse response has faded to rounding, or `longest` if that is sooner."""
    order = len(denominator) - 1
    if order == 0:
        return 0
    stride = 32 + order
    values = np.zeros(order + stride)
    values[order], peak, start = 1.0, 0.0, address(values) + 8 * order
    for length in range(stride, longest, stride):
        recur(start, start, stride, address(denominator), order)
        latest = 0.0
        for k in range(order):
            values[k] = values[stride + k]
            latest += abs(values[k])
        for k in range(order, order + stride):
            peak, values[k] = abs(values[k]) if abs(values[k]) > peak else peak, 0.0
        if latest < _FADED * peak:
            return length
    return longest


@kernel
def innovate(outputs: Array, errors: Array, drive: Array, left: Array, right: Array, first: int) -> None:
    """Run left(q) outputs = drive + right(q) errors from sample `first`. `left[k]` is a matrix, and `right` is scalar.

    Where an output is known, this gives its error. Where it is NaN, the error stays 0 and the output is filled in.
    """
    count, width = outputs.shape
    for t in range(first, count):
        for i in range(width):
            expected = drive[t, i]
            for k in range(1, len(right) if len(right) <= t else t + 1):
                expected += right[k] * errors[t - k, i]
            for k in range(len(left) - 1 if len(left) <= t else t, 0, -1):
                for j in range(width):
                    expected -= left[k, i, j] * outputs[t - k, j]
            if outputs[t, i] == outputs[t, i]:
                errors[t, i] = outputs[t, i] - expected
            else:
                outputs[t, i] = expected
