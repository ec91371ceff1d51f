"""Solving least squares from a double-double Gram matrix, by the sweep operator.

Columns run: constants, regressors up to `stop`, targets. A real problem has one constant. A complex one, written as a
real one of twice the size, has two, and its frame has a row of shifts for each. The unknowns start at `first`, which
is 0 with an intercept and lies past the constants without.
"""

from math import sqrt

import numpy as np
from numba import types

from estimo.inputs import Array
from estimo.kernels.compiling import ANY_MATRIX, ANY_VECTOR, compiled_once, helper, kernel
from estimo.kernels.doubledouble import add_multiple, multiply_add
from estimo.kernels.gram import DOUBLE_ROUNDING, ROUNDING, SCALE, SHIFT, accumulate, add_column
from estimo.kernels.machine import address, doubles

# The rows of a summary. Each target has a row of estimates and one of errors from ESTIMATES on. Then come the
# correlations of the unknowns. The last row for each constant has the shifts, and the fitted targets at that point.
# A fit made in one call has the means of its shifted regressors before the noise variance.
NOISE_VARIANCE, UNIT_ERROR, ESTIMATES = range(3)
# Up to this inflation of a variance by collinearity, a summary gives the errors of predictions to 10 digits.
MOST_INFLATION = 1e6
# A column nearer than this to the span of the others, relative to its spread, would leave under 4 correct digits.
_LEAST_INDEPENDENCE = 1e-13
# Residuals smaller than this share of the terms that cancel in them are the rounding of the sums: the fit is exact.
_LEAST_RESIDUAL = 2.0**-50
# The rows of the work array that `eliminate` hands to `summarise`, after two for the pivots.
_UNCERTAINTY, NORM, _ORIGIN, WORK_ROWS = 2, 3, 4, 6


@helper
def sweep(gram: Array, first: int, k: int, pivots: int) -> None:
    size = gram.shape[1]
    gap = 8 * size * size
    high, low = doubles(address(gram)), doubles(address(gram) + gap)
    row, row_low = doubles(pivots), doubles(pivots + 8 * size)
    for i in range(size):
        at = i * size + k if i < k else k * size + i
        row[i], row_low[i] = high[at], low[at]
    inverse = 1 / row[k]
    shortfall = multiply_add(-inverse, 0.0, row[k], row_low[k], 1.0, 0.0)[0]
    inverse_low = inverse * shortfall
    for i in range(first, size):
        ratio, ratio_low = multiply_add(row[i], row_low[i], inverse, inverse_low, 0.0, 0.0)
        if i != k:
            diagonal = address(gram) + 8 * (i * size + i)
            add_multiple(diagonal, gap, pivots + 8 * i, 8 * size, -ratio, -ratio_low, size - i)
        at = i * size + k if i < k else k * size + i
        high[at], low[at] = ratio, ratio_low
    high[k * size + k], low[k * size + k] = -inverse, -inverse_low


@helper
def _take_out(gram: Array, k: int, rank: int, work: Array) -> int:
    """Take column k out of the later ones, or pass it over. Returns the rank that is left."""
    if rank and gram[0, k, k] > work[2, k] * _LEAST_INDEPENDENCE * _LEAST_INDEPENDENCE:
        sweep(gram, k, k, address(work))
        return rank - 1
    gram[0, k, k] = 0.0
    return rank


@helper
def _write_lengths(gram: Array, stop: int, work: Array) -> None:
    for i in range(gram.shape[1]):
        diagonal = gram[0, i, i]
        length = sqrt(abs(diagonal))
        work[0, i] = length if diagonal > 0 else 1 / length if diagonal < 0 and i < stop else 0.0
        for j in range(i):
            gram[0, i, j] = gram[1, i, j] = 0.0


@kernel
def orthogonalise(gram: Array, stop: int, rank: int, work: Array) -> None:
    """Gram-Schmidt in place, on up to `rank` columns before `stop`, passing over those that depend on earlier ones.

    For what is left of column k, over its squared length, row k then holds the products with the later columns and
    minus that with itself. A column passed over has 0 on the diagonal. The targets are left with their residuals.
    Zeros are left below the diagonal, and in the first row of `work` the length of what is left of each column.
    """
    for k in range(stop):
        work[2, k] = gram[0, k, k]
    for k in range(stop):
        rank = _take_out(gram, k, rank, work)
    _write_lengths(gram, stop, work)


@helper
def _exchange(gram: Array, a: int, b: int) -> None:
    """Let column a and the later column b change places."""
    size = gram.shape[1]
    for part in range(2):
        entries = doubles(address(gram) + 8 * size * size * part)
        for i in range(size):
            if i != b:
                one = i * size + a if i <= a else a * size + i
                other = b * size + b if i == a else i * size + b if i < b else b * size + i
                entries[one], entries[other] = entries[other], entries[one]


@kernel
def orthogonalise_pivoted(gram: Array, halves: int, stop: int, rank: int, work: Array, order: Array) -> None:
    """The same, but after the constants it moves up the column with most of itself left, and `order` moves alike.

    Taken in turn, many nearly dependent columns amplify the rounding of the sums until it swamps the later ones.
    """
    for k in range(stop):
        work[2, k] = gram[0, k, k]
    for first in range(0, stop, halves):
        best, most = first, 0.0
        for j in range(first, stop if first else 0, halves):
            if gram[0, j, j] > most * work[2, j]:
                best, most = j, gram[0, j, j] / work[2, j]
        for k in range(first, first + halves):
            j = best + k - first
            if j > k:
                _exchange(gram, k, j)
                work[2, k], work[2, j], order[k], order[j] = work[2, j], work[2, k], order[j], order[k]
            rank = _take_out(gram, k, rank, work)
    _write_lengths(gram, stop, work)


@helper
def _shift_solution(gram: Array, frame: Array, stop: int) -> None:
    """Turn the swept intercept from that of the shifted columns into that of the columns as given."""
    constants = len(frame) - SHIFT
    for c in range(constants):
        for j in range(constants, gram.shape[1]):
            shift = frame[SHIFT + c, j] * frame[SCALE, j]
            if j >= stop:
                gram[0, c, j], gram[1, c, j] = multiply_add(shift, 0.0, 1.0, 0.0, gram[0, c, j], gram[1, c, j])
            elif shift != 0:
                add_column(gram, c, j, -shift)


@kernel
def eliminate(gram: Array, frame: Array, first: int, stop: int, work: Array) -> int:
    """Sweep out the unknowns in place. Returns the first column that depends on earlier ones, or -1."""
    size, constants = gram.shape[1], len(frame) - SHIFT
    uncertainty = doubles(address(work) + 8 * size * _UNCERTAINTY)
    for j in range(constants, size):
        offset = 0.0
        for c in range(constants):
            shift = frame[SHIFT + c, j] * frame[SCALE, j]
            if first and shift != 0:
                add_column(gram, j, c, shift)
            work[_ORIGIN + c, j] = 0.0 if first else frame[SHIFT + c, j]
            offset += abs(work[_ORIGIN + c, j] * frame[SCALE, j])
        norm = work[NORM, j] = sqrt(abs(gram[0, j, j]))
        uncertainty[j] = _LEAST_INDEPENDENCE * norm + 2 * frame[ROUNDING, j] * (norm + offset * sqrt(gram[0, 0, 0]))
    for k in range(first, stop):
        if k >= constants:
            # A column is dependent when what the others leave of it could be the rounding of the data.
            noise = uncertainty[k]
            for i in range(constants, k):
                noise += abs(gram[0, i, k]) * uncertainty[i]
            if not gram[0, k, k] > noise * noise:
                return k
        sweep(gram, first, k, address(work))
    for j in range(stop, size):
        terms = work[NORM, j]
        for i in range(constants, stop):
            terms += abs(gram[0, i, j]) * work[NORM, i]
        if gram[0, j, j] < _LEAST_RESIDUAL * _LEAST_RESIDUAL * terms * terms:
            gram[0, j, j] = 0.0
    if not first:
        for c in range(constants):
            for j in range(stop, size):
                work[_ORIGIN + c, j] += gram[0, c, j] / frame[SCALE, j]
        _shift_solution(gram, frame, stop)
    return -1


@kernel
def summarise(gram: Array, frame: Array, first: int, stop: int, freedom: float, work: Array, out: Array) -> bool:
    """Write the summary of a swept matrix, in the units of the data. False if that leaves the range of float64."""
    size, constants = gram.shape[1], len(frame) - SHIFT
    correlations = ESTIMATES + 2 * (size - stop)
    unit, zero = doubles(address(work)), 0.0
    for i in range(first, stop):
        unit[i] = sqrt(-gram[0, i, i])
        out[UNIT_ERROR, i] = unit[i] * frame[SCALE, i]
        zero += out[UNIT_ERROR, i] / out[UNIT_ERROR, i] - 1
        for j in range(first, i + 1):
            out[correlations + i, j] = out[correlations + j, i] = -gram[0, j, i] / (unit[i] * unit[j])
    for target in range(stop, size):
        variance = gram[0, target, target] / freedom
        out[NOISE_VARIANCE, target] = variance / frame[SCALE, target] / frame[SCALE, target]
        row = ESTIMATES + 2 * (target - stop)
        for i in range(first, stop):
            ratio = frame[SCALE, i] / frame[SCALE, target]
            out[row, i] = gram[0, i, target] * ratio
            out[row + 1, i] = unit[i] * sqrt(variance) * ratio
            zero += 0 * out[row, i] + 0 * out[row + 1, i]
    for c in range(constants):
        for j in range(constants, size):
            out[correlations + stop + c, j] = work[_ORIGIN + c, j]
    return zero == 0


@helper
def fit_columns(gram: Array, frame: Array, first: int, work: Array, out: Array) -> float:
    """Summarise the sums of a real problem. Returns the largest inflation of a variance, or NaN if it has no fit."""
    last, rows = gram.shape[1] - 1, gram[0, 0, 0]
    for j in range(1, last):
        out[NOISE_VARIANCE, j] = gram[0, 0, j] / (rows * frame[SCALE, j])
    if eliminate(gram, frame, first, last, work) >= 0:
        return np.nan
    is_in_range, inflation = summarise(gram, frame, first, last, rows - (last - first), work, out), 0.0
    for i in range(1, last):
        each = -gram[0, i, i] * work[NORM, i] * work[NORM, i]
        inflation = each if each > inflation else inflation
    return inflation if is_in_range else np.nan


@helper
def start_sums(gram: Array, frame: Array, columns: Array, x: int, down: int, across: int, y: int, step: int) -> None:
    """Empty the sums, and point the columns at the matrix at address `x` and the vector at `y`."""
    size = gram.shape[1]
    for i in range(gram.size):
        doubles(address(gram))[i] = 0.0
    for j in range(size):
        frame[SCALE, j], frame[ROUNDING, j], frame[SHIFT, j] = 1.0, DOUBLE_ROUNDING, 0.0
    for j in range(size - 2):
        columns[j, 0], columns[j, 1] = x + j * across, down
    columns[size - 2, 0], columns[size - 2, 1] = y, step


def _fit_matrix(x: Array, y: Array, first: int, out: Array) -> bool:
    rows, size = len(y), x.shape[1] + 2
    gram, frame, work = np.empty((2, size, size)), np.empty((3, size)), np.empty((WORK_ROWS, size))
    columns = np.empty((size - 1, 2), np.intp)
    start_sums(gram, frame, columns, address(x), x.strides[0], x.strides[1], address(y), y.strides[0])
    return (
        accumulate(gram, frame, columns, rows) == rows and fit_columns(gram, frame, first, work, out) <= MOST_INFLATION
    )


matrix_fitter = compiled_once(_fit_matrix, ANY_MATRIX, ANY_VECTOR, types.intp, types.float64[:, ::1])
"""The whole of a real fit in one call, for problems so small that the calls would be most of the time.

It takes X, y, `first` and the summary to fill. False leaves the problem to the general route.
"""
