"""Fits for several penalties from one Gram matrix, judged on another. The layout is that of `estimo.kernels.sweep`."""

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.doubledouble import add_multiple, multiply_add
from estimo.kernels.gram import SCALE, SHIFT
from estimo.kernels.machine import address, doubles
from estimo.kernels.sweep import MOST_INFLATION, NORM, eliminate, sweep


@helper
def _residual_weights(swept: Array, frame: Array, stop: int, target: int, weights: Array) -> None:
    """What the shifted columns are multiplied by to sum to a target's residual, as high and low parts."""
    constants = len(frame) - SHIFT
    for j in range(swept.shape[1]):
        weights[0, j] = -swept[0, j, target] if j < stop else 1.0 * (j == target)
        weights[1, j] = -swept[1, j, target] if j < stop else 0.0
    for c in range(constants):
        for j in range(constants, swept.shape[1]):
            shift = frame[SHIFT + c, j] * frame[SCALE, j]
            weights[0, c], weights[1, c] = multiply_add(
                shift, 0.0, weights[0, j], weights[1, j], weights[0, c], weights[1, c]
            )


@helper
def _substitute(reduced: Array, first: int, stop: int, target: int, weights: Array) -> None:
    """The same, by back substitution, where each column was taken out of the later ones only."""
    for k in range(reduced.shape[1] - 1, -1, -1):
        high, low = 1.0 * (k == target), 0.0
        for j in range(k + 1, reduced.shape[1] if first <= k < stop else 0):
            high, low = multiply_add(-reduced[0, k, j], -reduced[1, k, j], weights[0, j], weights[1, j], high, low)
        weights[0, k], weights[1, k] = high, low


@helper
def _quadratic(gram: Array, weights: Array, above: Array) -> float:
    """The sum of squares of that combination of the columns."""
    size, high, low = gram.shape[1], 0.0, 0.0
    for j in range(size):
        above[0, j] = above[1, j] = 0.0
    for i in range(size):
        w, w_low = weights[0, i], weights[1, i]
        term, term_low = multiply_add(w, w_low, gram[0, i, i], gram[1, i, i], 2 * above[0, i], 2 * above[1, i])
        high, low = multiply_add(w, w_low, term, term_low, high, low)
        row = address(gram) + 8 * (i * size + i + 1)
        add_multiple(address(above) + 8 * (i + 1), 8 * size, row, 8 * size * size, w, w_low, size - i - 1)
    return high if high > 0 else 0.0


@kernel
def ridge_path(
    train: Array,
    frame: Array,
    held: Array,
    first: int,
    stop: int,
    penalties: Array,
    swept: Array,
    work: Array,
    out: Array,
) -> None:
    """For each penalty and target, `out` gets the coefficients of the shifted and scaled columns before `stop`, the sum
    of squared residuals in `held` unless that is empty, and the largest inflation of a variance (NaN if no fit),
    which where it is small may be that under a lesser penalty.

    `held` shares the frame, which has no shifts unless `first` is 0. `swept` and `work` are for scratch.
    """
    size, constants = train.shape[1], len(frame) - SHIFT
    source, copy = doubles(address(train)), doubles(address(swept))
    inflation, measured = np.nan, np.inf
    for p in range(len(penalties)):
        for i in range(train.size):
            copy[i] = source[i]
        for j in range(constants, stop):
            swept[0, j, j], swept[1, j, j] = multiply_add(
                penalties[p] * frame[SCALE, j], 0.0, frame[SCALE, j], 0.0, swept[0, j, j], swept[1, j, j]
            )
        # More penalty keeps independent columns so. Their inflation need not be measured, which is most of the work.
        is_safe = penalties[p] >= measured and inflation <= MOST_INFLATION
        if is_safe:
            for k in range(first, stop):
                sweep(swept, k, k, address(work))
        else:
            inflation, measured = 0.0 if eliminate(swept, frame, first, stop, work) < 0 else np.nan, penalties[p]
            for j in range(constants, stop):
                each = -swept[0, j, j] * work[NORM, j] * work[NORM, j]
                inflation = each if each > inflation else inflation
        for target in range(stop, size):
            if is_safe:
                _substitute(swept, first, stop, target, work)
            else:
                _residual_weights(swept, frame, stop, target, work)
            for j in range(stop):
                work[0, j], work[1, j] = work[0, j] * (j >= first), work[1, j] * (j >= first)
                out[p, target - stop, j] = -work[0, j]
            out[p, target - stop, stop] = _quadratic(held, work, work[2:]) if held.size else 0.0
            out[p, target - stop, stop + 1] = inflation
