"""RLS on the factors of P = U diag(1 / information) U^H, which stay positive definite whatever the input.

`information[j]` is the weighted energy of what the earlier regressors leave of regressor j. Forgetting only scales
it, so wind-up shows as one of these numbers fading, and is stopped by holding that one alone.

The weights stay exact wherever there are data, however poor. So a copy of the last well-determined weights is kept,
which gives the output for a few samples where the exact ones would burst.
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
    LEVEL,
    PAUSE,
    PEAK,
    PERIOD,
    PHASE,
    POWER,
    ROW,
    SAMPLE,
    SAMPLES,
    TINY,
    WEIGHTS,
    WIDTH,
    WILD,
    commit,
    copy,
    end_segment,
    row_address,
    segment_end,
    square,
    stage,
)
from estimo.kernels.bierman import update_factors
from estimo.kernels.compiling import helper, lean_kernel
from estimo.kernels.levels import (
    PAUSED,
    WATCHED,
    lower_level,
    misfit,
    output_of,
    raise_level,
    review_pause,
    watch_pause,
)
from estimo.kernels.machine import like

SQUARES, _GAIN, FACTOR = range(WEIGHTS + 1, WEIGHTS + 4)
_TRUSTED, ZEROS, LAST_ROWS = -2, -1, 2
# START is a regressor's first information, or 0 until the default prior has seen it. PRIOR is what is left of that
# prior, as of the start of the period. The rows from INFORMATION on are those that `update_factors` expects.
START, PRIOR, _SPARE, INFORMATION, MEASURED, _PROJECTED, _PROJECTED_IMAGINARY = range(COMMON_ROWS, COMMON_ROWS + 7)
ROWS = INFORMATION + bierman.ROWS
# WARY counts the samples for which the trusted weights still give the output. It is -1 while there are none.
FORGETTING, P0, NOISE, UNSEEN, COST, WEIGHT, LONGEST_PERIOD, WARY = range(COMMON_NUMBERS, COMMON_NUMBERS + 8)
_FIRST_PRIOR, _LAST_PRIOR = 0.03, 1e-10
"""The default prior starts as this share of one sample, and this share of it stays where the data say nothing."""
_FAINT, _FAINTEST, _DRIFT = 1e-11, 1e-20, 1e-2
"""A direction is unexcited when its power is under _FAINT of the input's level, unless there is so little noise that
the weights' relative variance is still under _DRIFT. Under _FAINTEST it always is."""
_DOUBTFUL = 0.03
"""Weights are trusted while their variance is under this share of their square."""
_PULL = 1e-3
"""What the trusted weights count for, in samples, when a direction is first held."""
_NOVEL, _BURST = 10.0, 0.01
"""An output bursts if the variance of its error is _NOVEL times the usual, and its square _BURST of d's largest."""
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
def _measure_weight(vectors: Array, reals: Array, j: int, value: Any, information: float) -> float:
    """Take in that weight j has this value, or take it back if the information is negative. Returns the added cost."""
    factor, root = like(vectors, row_address(vectors, FACTOR)), sqrt(abs(information))
    for k in range(int(reals[0, WIDTH])):
        projected = factor[_entry(j, k)] * root if k >= j else 0.0
        reals[_PROJECTED, k], reals[_PROJECTED_IMAGINARY, k] = projected.real, projected.imag
    error, zeros = root * (value - vectors[WEIGHTS, j]), row_address(vectors, len(vectors) + ZEROS)
    return square(error) / _update(vectors, reals, zeros, 1.0 if information > 0 else -1.0, error)[1]


@helper
def _share(vectors: Array, reals: Array, j: int, information: float) -> float:
    """P[j, j] times some information."""
    factor, share = like(vectors, row_address(vectors, FACTOR)), 0.0
    for k in range(j, int(reals[0, WIDTH])):
        share += square(factor[_entry(j, k)]) * (information / reals[INFORMATION, k])
    return share


@helper
def _withdraw_priors(vectors: Array, reals: Array) -> None:
    """Take back the default prior: at once where the data outweigh it, and elsewhere by steps until it is faint."""
    width, is_changed = int(reals[0, WIDTH]), True
    while is_changed:
        is_changed = False
        for j in range(width):
            prior = reals[PRIOR, j]
            if prior:
                is_needed = not _share(vectors, reals, j, prior) <= 0.5
                if not is_needed or prior > _LAST_PRIOR * reals[START, j]:
                    taken, is_changed = 0.9 * prior if is_needed else prior, True
                    reals[0, COST] += _measure_weight(vectors, reals, j, vectors[ZEROS, 0], -taken)
                    reals[PRIOR, j] -= taken


@helper
def _level(reals: Array, j: int) -> float:
    return reals[LEVEL, j] if reals[LEVEL, j] or reals[POWER, j] else reals[START, j]


@helper
def _trust(vectors: Array, reals: Array) -> None:
    """Keep a copy of the weights, if they are well determined."""
    size, doubt = 0.0, 0.0
    for j in range(int(reals[0, WIDTH])):
        level = max(reals[LEVEL, j], reals[POWER, j])
        size, doubt = size + square(vectors[WEIGHTS, j] * sqrt(level)), doubt + _share(vectors, reals, j, level)
    if doubt * (reals[0, COST] / reals[0, WEIGHT]) < _DOUBTFUL * size:
        copy(row_address(vectors, WEIGHTS), row_address(vectors, len(vectors) + _TRUSTED), vectors.strides[0])
        reals[0, WARY] = max(reals[0, WARY], 0.0)


@helper
def _hold(vectors: Array, reals: Array) -> bool:
    """Stop the information fading in unexcited directions. True if there are any."""
    width, memory, is_held, has_drifted = int(reals[0, WIDTH]), reals[0, WEIGHT], False, False
    faint = min(_FAINT * memory, max(_FAINTEST * memory, misfit(reals) / _DRIFT))
    for j in range(width):
        reals[_SPARE, j], level = reals[MEASURED, j], _level(reals, j)
        is_new = reals[MEASURED, j] < faint * level and reals[INFORMATION, j] < _PULL * level
        has_drifted |= is_new and reals[POWER, j] > 0
    for j in range(width if has_drifted else 0):  # on the way down, the weights were fitted to noise
        if reals[START, j]:
            _measure_weight(vectors, reals, j, vectors[_TRUSTED, j], max(_PULL * _level(reals, j), TINY))
    for j in range(width):
        reals[MEASURED, j] = reals[_SPARE, j]
        if reals[MEASURED, j] < faint * _level(reals, j):
            reals[INFORMATION, j], is_held = max(reals[INFORMATION, j], _level(reals, j)), True
    return is_held


@helper
def _end_period(vectors: Array, reals: Array) -> None:
    width, forgetting, period = int(reals[0, WIDTH]), reals[0, FORGETTING], reals[0, PERIOD]
    for j in range(reals.shape[1]):
        reals[POWER, j], vectors[SQUARES, j] = (vectors[SQUARES, j].real + vectors[SQUARES, j].imag) / period, 0
        if not reals[START, j]:
            reals[INFORMATION, j] = reals[MEASURED, j] = 1.0  # not in use, but must not fade to 0
        elif reals[PRIOR, j]:
            reals[PRIOR, j] *= forgetting**period
    fall = lower_level(reals, width)
    if reals[0, WARY] < 0 or period * (1 - forgetting) > 0.5 or reals[0, SAMPLES] // period % 4 == 0:  # it takes time
        _trust(vectors, reals)
    _withdraw_priors(vectors, reals)
    if forgetting < 1 and review_pause(vectors, reals, width, _hold(vectors, reals) and 0 < fall < PAUSED):
        for j in range(width):
            reals[INFORMATION, j] = max(reals[MEASURED, j], _PULL * _level(reals, j))
    raise_level(reals, width)
    reals[0, PERIOD] = min(2 * period, reals[0, LONGEST_PERIOD])


@helper
def _safe_output(vectors: Array, reals: Array, row: int, y: Any, d: Any, peak: float) -> Any:
    """The output for a row unlike all that the filter remembers, where the exact weights give y."""
    width, wary, missed = int(reals[0, WIDTH]), reals[0, WARY], square(d - y)
    if wary < 0:  # a prior that the user chose is kept to, and a start is always rough
        is_wild = not reals[0, P0] and missed > peak * (
            2.0 if reals[0, SAMPLES] - reals[0, PHASE] >= 2 * width else WILD
        )
        return vectors[ZEROS, 0] if is_wild else y
    other = output_of(vectors, len(vectors) + _TRUSTED, row, width)
    if square(d - other) > 2 * peak:
        other = vectors[ZEROS, 0]
    if missed > max(_BURST * peak, 4 * square(d - other)) or missed > 2 * peak:
        reals[0, WARY] = 2 * width
        return other
    reals[0, WARY] = 0.0 if square(d - other) > max(_BURST * peak, missed) else max(wary - 1, 0.0)
    return other if reals[0, WARY] else y


@helper
def _adapt(vectors: Array, reals: Array, row: int, stride: int, signals: Any, start: int, stop: int) -> None:
    output, error = signals
    numbers, state = reals[0], _state(vectors, reals)
    forgetting, peak, cost, weight = numbers[FORGETTING], numbers[PEAK], numbers[COST], numbers[WEIGHT]
    errors, desired, first = numbers[ERROR_ENERGY], numbers[DESIRED_ENERGY], start - numbers[PHASE]
    novel = _NOVEL * (1 + numbers[WIDTH] * (1 - forgetting))
    for j in range(reals.shape[1]):  # an update by a row of zeros changes nothing, and leaves U^T row for the first
        reals[_PROJECTED, j] = reals[_PROJECTED_IMAGINARY, j] = 0.0
    ahead = _update(vectors, reals, row + start * stride, 1.0, vectors[ZEROS, 0])[0]
    for n in range(start, stop):
        at, y, d = row + n * stride, ahead, error[n]
        if numbers[UNSEEN]:
            _set_priors(vectors, reals, at, n - first)
        e = d - y
        peak, errors, desired = max(peak, square(d)), errors + square(e), desired + square(d)
        ahead, variance = update_factors(state, (at, at + stride * (n + 1 < stop)), forgetting, forgetting, e)
        cost, weight = forgetting * (cost + square(e) / variance), forgetting * weight + 1
        if variance > novel or numbers[WARY] > 0:
            y = _safe_output(vectors, reals, at, y, d, peak)
        output[n], error[n] = y, d - y
    numbers[PEAK], numbers[COST], numbers[WEIGHT] = peak, cost, weight
    numbers[ERROR_ENERGY], numbers[DESIRED_ENERGY] = errors, desired


@lean_kernel
def run(vectors: Array, reals: Array, row: int, stride: int, output: Array, error: Array, history: Array) -> int:
    """As `lms.run`."""
    start = 0
    while start < len(error):
        stop = segment_end(reals, start, len(error), history)
        _adapt(vectors, reals, row, stride, (output, error), start, stop)
        if reals[PAUSE, WATCHED]:
            watch_pause(vectors, reals, row, stride, (output, error), start, stop)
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
