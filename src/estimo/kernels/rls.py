"""RLS on the factors of P = U diag(1 / information) U^H, which stay positive definite whatever the input.

`information[j]` is the weighted energy of what the earlier regressors leave of regressor j. Forgetting only scales
it, so wind-up shows as one of these numbers fading, and is stopped by holding that one alone.
"""

from math import sqrt
from typing import Any

from estimo.inputs import Array
from estimo.kernels import bierman
from estimo.kernels.adaptive import (
    CHANNELS,
    COMMON_NUMBERS,
    COMMON_ROWS,
    DESIRED_ENERGY,
    ERROR_ENERGY,
    LAST_POWER,
    LEVEL,
    PEAK,
    PERIOD,
    PHASE,
    POWER,
    ROW,
    SAMPLE,
    TINY,
    WEIGHTS,
    WIDTH,
    WILD,
    commit,
    end_segment,
    forget_weights,
    lower_level,
    misfit,
    raise_level,
    row_address,
    segment_end,
    square,
    stage,
)
from estimo.kernels.bierman import update_factors
from estimo.kernels.compiling import helper, lean_kernel
from estimo.kernels.machine import like

SQUARES, _GAIN, FACTOR = range(WEIGHTS + 1, WEIGHTS + 4)
ZEROS = -1
# START is a regressor's first information, or 0 until the default prior has seen it. PRIOR is what is left of that
# prior, as of the start of the period. The rows from INFORMATION on are those that `update_factors` expects.
START, PRIOR, INFORMATION, MEASURED, _PROJECTED, _PROJECTED_IMAGINARY = range(COMMON_ROWS, COMMON_ROWS + 6)
ROWS = INFORMATION + bierman.ROWS
FORGETTING, P0, NOISE, UNSEEN, COST, WEIGHT, LONGEST_PERIOD = range(COMMON_NUMBERS, COMMON_NUMBERS + 7)
_FIRST_PRIOR = 0.03
"""The default prior starts as this share of one sample."""
_FAINT, _FAINTEST, _DRIFT = 1e-4, 1e-10, 1e-5
"""A direction is unexcited when all its data amount to less than _FAINT of one sample, unless there is so little
noise that the weights' relative variance is still under _DRIFT. Under _FAINTEST it always is."""
_DROWNED = 3e-6
"""An input this far under its level gives an output at least 15 dB under the noise, and excites no direction."""
_ONSET, _UNEXPLAINED = 1e3, 0.05
_entry = helper(bierman.entry)


@helper
def _state(vectors: Array, reals: Array) -> tuple[int, int, int, int]:
    return row_address(vectors, WEIGHTS), row_address(reals, INFORMATION), reals.shape[1], int(reals[0, WIDTH])


@helper
def _update(vectors: Array, reals: Array, following: int, variance: float, error: Any) -> Any:
    """An update that is no sample."""
    rows = row_address(vectors, len(vectors) + ZEROS), following
    return update_factors(_state(vectors, reals), rows, variance, 1.0, error)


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
def _is_onset(vectors: Array, reals: Array, row: int, residual: float) -> bool:
    """Whether the past counts for nothing: it left most of d as its `residual`, and this row outweighs all of it."""
    x, width, now, past = like(vectors, row), int(reals[0, WIDTH]), 0.0, 0.0
    for j in range(width):
        now += square(x[j])
        past += vectors[SQUARES, j].real + vectors[SQUARES, j].imag + max(reals[LEVEL, j], reals[LAST_POWER, j])
    # A prior that the user chose is kept to exactly, at the start and where there is no forgetting.
    if reals[0, P0] and (reals[0, FORGETTING] == 1 or not reals[LEVEL, width]):
        return False
    return now > _ONSET * past / width and residual >= _UNEXPLAINED * reals[LEVEL, width]


@helper
def _restart(vectors: Array, reals: Array) -> None:
    width, factor = int(reals[0, WIDTH]), like(vectors, row_address(vectors, FACTOR))
    for j in range(width):
        if reals[0, P0]:
            reals[INFORMATION, j] = reals[MEASURED, j] = reals[START, j]
        else:
            reals[START, j] = reals[PRIOR, j] = 0.0
        for i in range(j):
            factor[_entry(i, j)] = 0
    reals[0, UNSEEN], reals[0, COST], reals[0, WEIGHT] = 0 if reals[0, P0] else width, 0.0, 0.0
    forget_weights(vectors, reals)


@helper
def _withdraw_prior(vectors: Array, reals: Array, j: int, faint: float) -> None:
    """Take back the default prior of one weight, as a measurement of negative variance, until it is gone or faint."""
    width, prior, share = int(reals[0, WIDTH]), reals[PRIOR, j], 0.0
    factor = like(vectors, row_address(vectors, FACTOR))
    for k in range(j, width):
        share += square(factor[_entry(j, k)]) * (prior / reals[INFORMATION, k])
    if share > 0.5 and prior < faint * reals[START, j]:
        return
    taken = 0.9 * prior if share > 0.5 else prior
    for k in range(width):
        projected = factor[_entry(j, k)] * sqrt(taken) if k >= j else 0.0
        reals[_PROJECTED, k], reals[_PROJECTED_IMAGINARY, k] = projected.real, projected.imag
    error, zeros = -sqrt(taken) * vectors[WEIGHTS, j], row_address(vectors, len(vectors) + ZEROS)
    reals[0, COST] += square(error) / _update(vectors, reals, zeros, -1.0, error)[1]
    reals[PRIOR, j] -= taken


@helper
def _end_period(vectors: Array, reals: Array) -> None:
    width, forgetting, period = int(reals[0, WIDTH]), reals[0, FORGETTING], reals[0, PERIOD]
    for j in range(reals.shape[1]):
        reals[POWER, j], vectors[SQUARES, j] = (vectors[SQUARES, j].real + vectors[SQUARES, j].imag) / period, 0
        if not reals[START, j]:
            reals[INFORMATION, j] = reals[MEASURED, j] = 1.0  # not in use, but must not fade to 0
    drowned = 0 < lower_level(reals, width) < _DROWNED
    for j in range(width):  # a pause counts once it has outlasted the memory
        drowned &= reals[MEASURED, j] < reals[LEVEL, j] or not reals[LEVEL, j]
    faint = min(_FAINT, max(_FAINTEST, misfit(reals) / _DRIFT))
    for j in range(width):
        if reals[PRIOR, j]:
            reals[PRIOR, j] *= forgetting**period
            _withdraw_prior(vectors, reals, j, faint)
    for j in range(width if forgetting < 1 else 0):
        level = reals[LEVEL, j] if reals[LEVEL, j] or reals[POWER, j] else reals[START, j]
        if drowned or reals[MEASURED, j] < faint * level:
            reals[INFORMATION, j] = max(reals[INFORMATION, j], level)
    raise_level(reals, width)
    reals[0, PERIOD] = min(2 * period, reals[0, LONGEST_PERIOD])


@helper
def _adapt(vectors: Array, reals: Array, row: int, stride: int, signals: Any, n: int, stop: int) -> int:
    """Adapt up to `stop`, or to a sample at which the filter starts afresh. Returns where it stopped."""
    output, error = signals
    numbers, state = reals[0], _state(vectors, reals)
    forgetting, peak, cost, weight = numbers[FORGETTING], numbers[PEAK], numbers[COST], numbers[WEIGHT]
    errors, desired, first = numbers[ERROR_ENERGY], numbers[DESIRED_ENERGY], n - numbers[PHASE]
    for j in range(reals.shape[1]):  # an update by a row of zeros changes nothing, and leaves U^T row for the first
        reals[_PROJECTED, j] = reals[_PROJECTED_IMAGINARY, j] = 0.0
    y = _update(vectors, reals, row + n * stride, 1.0, vectors[ZEROS, 0])[0]
    while n < stop:
        at, d = row + n * stride, error[n]
        peak = max(peak, square(d))
        if square(y) > WILD * peak and _is_onset(vectors, reals, at, cost / weight):
            break
        if numbers[UNSEEN]:
            _set_priors(vectors, reals, at, n - first)
        e = d - y
        output[n], error[n], errors, desired, n = y, e, errors + square(e), desired + square(d), n + 1
        y, variance = update_factors(state, (at, at + stride * (n < stop)), forgetting, forgetting, e)
        cost, weight = forgetting * (cost + square(e) / variance), forgetting * weight + 1
    numbers[PEAK], numbers[COST], numbers[WEIGHT] = peak, cost, weight
    numbers[ERROR_ENERGY], numbers[DESIRED_ENERGY] = errors, desired
    if n < stop:
        _restart(vectors, reals)
    return n


@lean_kernel
def run(vectors: Array, reals: Array, row: int, stride: int, output: Array, error: Array, history: Array) -> int:
    """As `lms.run`."""
    start = 0
    while start < len(error):
        stop = segment_end(reals, start, len(error), history)
        stop = _adapt(vectors, reals, row, stride, (output, error), start, stop)
        if end_segment(vectors, reals, start, stop, history):
            _end_period(vectors, reals)
            if len(history):
                end_segment(vectors, reals, start, start, history)
        start = stop
    return start


@lean_kernel
def step(vectors: Array, reals: Array, fresh: int, d: Any) -> Any:
    """As `lms.step`."""
    sample = vectors[SAMPLE]
    usable = stage(vectors, reals, fresh, d)
    done = usable and run(vectors, reals, row_address(vectors, ROW), 0, sample[1:2], sample[:1], vectors[:0]) == 1
    return commit(vectors, fresh, done)
