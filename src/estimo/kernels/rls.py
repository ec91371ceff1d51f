"""RLS on the factors of P = U diag(1 / information) U^H, which stay positive definite whatever the input.

`information[j]` is the weighted energy of what the earlier regressors leave of regressor j. Forgetting only scales
it, so wind-up shows as one of these numbers fading, and is stopped by holding that one alone.
"""

from math import sqrt
from typing import Any

from estimo.inputs import Array
from estimo.kernels.adaptive import (
    CHANNELS,
    COMMON_NUMBERS,
    COMMON_ROWS,
    ERROR_ENERGY,
    LEVEL,
    OUTPUT_ENERGY,
    PEAK,
    PERIOD,
    PHASE,
    POWER,
    ROW,
    SAMPLE,
    TINY,
    WEIGHTS,
    WIDTH,
    copy,
    end_segment,
    lower_level,
    misfit,
    raise_level,
    row_address,
    segment_end,
    square,
    stage,
)
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.lanes import update_factors
from estimo.kernels.machine import address, like

SQUARES, _GAIN, COLUMNS = range(WEIGHTS + 1, WEIGHTS + 4)
# START is a regressor's first information, or 0 until the default prior has seen it. PRIOR is what is left of that
# prior, as of the start of the period. The last four rows are those that `update_factors` expects.
START, PRIOR, INFORMATION, MEASURED, _PROJECTED, _PROJECTED_IMAGINARY, ROWS = range(COMMON_ROWS, COMMON_ROWS + 7)
FORGETTING, P0, NOISE, UNSEEN, COST, WEIGHT = range(COMMON_NUMBERS, COMMON_NUMBERS + 6)
_FIRST_PRIOR, _LEAST_PRIOR = 1e-2, 1e-3
"""The default prior starts as this share of one sample. Where no data replace it, that share of it stays."""
_FAINT, _FAINTEST, _DRIFT = 1e-4, 1e-10, 1e-3
"""A direction is unexcited when all its data amount to less than _FAINT of one sample, unless there is so little
noise that the weights' relative variance is still under _DRIFT. Under _FAINTEST it always is."""
_WILD, _ONSET = 1e2, 1e3


@helper
def _update(vectors: Array, reals: Array, rows: tuple[int, int], variance: float, keep: float, error: Any) -> Any:
    weights, information = row_address(vectors, WEIGHTS), row_address(reals, INFORMATION)
    return update_factors(weights, information, reals.shape[1], int(reals[0, WIDTH]), rows, variance, keep, error)


@helper
def _set_priors(vectors: Array, reals: Array, row: int, elapsed: float) -> None:
    """Give each regressor that appears for the first time a prior on the scale of its channel."""
    x, width, channels = like(vectors, row), int(reals[0, WIDTH]), int(reals[0, CHANNELS])
    for channel in range(channels):
        peak = 0.0
        for j in range(channel, width, channels):
            peak = max(peak, square(x[j]))
        for j in range(channel, width, channels):
            if not reals[START, j] and square(x[j]) > TINY:
                reals[START, j] = reals[INFORMATION, j] = reals[MEASURED, j] = _FIRST_PRIOR * peak
                reals[PRIOR, j] = reals[START, j] / reals[0, FORGETTING] ** elapsed
                reals[0, UNSEEN] -= 1


@helper
def _is_onset(vectors: Array, reals: Array, row: int) -> bool:
    """Whether one value of this row outweighs all that its regressor has held, so that the past counts for nothing."""
    x, found = like(vectors, row), False
    for j in range(int(reals[0, WIDTH])):
        found |= square(x[j]) > _ONSET * max(reals[INFORMATION, j], reals[LEVEL, j])
    return found


@helper
def _restart(vectors: Array, reals: Array) -> None:
    width = int(reals[0, WIDTH])
    for j in range(width):
        vectors[WEIGHTS, j] = reals[START, j] = reals[PRIOR, j] = 0
        for i in range(j):
            vectors[COLUMNS + j, i] = 0
    reals[0, UNSEEN], reals[0, COST], reals[0, WEIGHT] = width, 0.0, 0.0


@helper
def _withdraw_prior(vectors: Array, reals: Array, j: int) -> None:
    """Take back the default prior of one weight, as a measurement of negative variance, as far as data replace it."""
    width, prior, share = int(reals[0, WIDTH]), reals[PRIOR, j], 0.0
    for k in range(j, width):
        share += square(vectors[COLUMNS + k, j]) * (prior / reals[INFORMATION, k])
    if share > 0.1 and prior < 2 * _LEAST_PRIOR * reals[START, j]:
        return
    taken = 0.9 * prior if share > 0.1 else prior
    for k in range(width):
        projected = vectors[COLUMNS + k, j] * sqrt(taken)
        reals[_PROJECTED, k], reals[_PROJECTED_IMAGINARY, k] = projected.real, projected.imag
    error, zeros = -sqrt(taken) * vectors[WEIGHTS, j], row_address(vectors, len(vectors) - 1)
    reals[0, COST] += square(error) / _update(vectors, reals, (zeros, zeros), -1.0, 1.0, error)[1]
    reals[PRIOR, j] -= taken


@helper
def _end_period(vectors: Array, reals: Array) -> None:
    width, forgetting, period = int(reals[0, WIDTH]), reals[0, FORGETTING], reals[0, PERIOD]
    for j in range(reals.shape[1]):
        reals[POWER, j], vectors[SQUARES, j] = (vectors[SQUARES, j].real + vectors[SQUARES, j].imag) / period, 0
        if not reals[START, j]:
            reals[INFORMATION, j] = reals[MEASURED, j] = 1.0  # not in use, but must not fade to 0
    lower_level(reals, width)
    faint = min(_FAINT, max(_FAINTEST, misfit(reals) / _DRIFT))
    for j in range(width):
        if reals[PRIOR, j]:
            reals[PRIOR, j] *= forgetting**period
            _withdraw_prior(vectors, reals, j)
    for j in range(width if forgetting < 1 else 0):
        level = reals[LEVEL, j] if reals[LEVEL, j] or reals[POWER, j] else reals[START, j]
        if reals[MEASURED, j] < faint * level:
            reals[INFORMATION, j] = max(reals[INFORMATION, j], level)
    raise_level(reals, width)


@helper
def _adapt(vectors: Array, reals: Array, row: int, stride: int, signals: Any, start: int, stop: int) -> None:
    output, error = signals
    numbers, zeros = reals[0], row_address(vectors, len(vectors) - 1)
    forgetting, n, y = numbers[FORGETTING], start, vectors[-1, 0]
    primed = False
    while n < stop:
        at, d = row + n * stride, error[n]
        if not primed:
            for j in range(reals.shape[1]):
                reals[_PROJECTED, j] = reals[_PROJECTED_IMAGINARY, j] = 0.0
            y, primed = _update(vectors, reals, (zeros, at), 1.0, 1.0, vectors[-1, 0])[0], True
        numbers[PEAK] = max(numbers[PEAK], square(d))
        if square(y) > _WILD * numbers[PEAK] and not numbers[P0] and _is_onset(vectors, reals, at):
            _restart(vectors, reals)
            primed = False
            continue
        if numbers[UNSEEN]:
            _set_priors(vectors, reals, at, numbers[PHASE] + n - start)
        e = d - y
        output[n], error[n], n = y, e, n + 1
        numbers[ERROR_ENERGY] += square(e)
        numbers[OUTPUT_ENERGY] += square(y)
        y, variance = _update(vectors, reals, (at, at + stride * (n < stop)), forgetting, forgetting, e)
        numbers[COST] = forgetting * (numbers[COST] + square(e) / variance)
        numbers[WEIGHT] = forgetting * numbers[WEIGHT] + 1


@kernel
def run(vectors: Array, reals: Array, row: int, stride: int, output: Array, error: Array, history: Array) -> int:
    """As `lms.run`."""
    start = 0
    while start < len(error):
        stop = segment_end(reals, start, len(error), history)
        _adapt(vectors, reals, row, stride, (output, error), start, stop)
        if end_segment(vectors, reals, start, stop, history):
            _end_period(vectors, reals)
            if len(history):
                end_segment(vectors, reals, start, start, history)
        start = stop
    return start


@kernel
def step(vectors: Array, reals: Array, fresh: int, shifts: bool, d: Any) -> Any:
    """As `lms.step`."""
    row, sample = row_address(vectors, ROW), vectors[SAMPLE]
    if not (stage(vectors, reals, fresh, d) and run(vectors, reals, row, 0, sample[1:2], sample[:1], vectors[:0])):
        return float("nan")
    copy(row, address(vectors), shifts * vectors.strides[0])
    return sample[1]
