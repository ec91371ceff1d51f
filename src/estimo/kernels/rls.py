"""The loop of RLS."""

from typing import Any

from estimo.inputs import Array
from estimo.kernels.adaptive import (
    DESIRED_ENERGY,
    ERROR_ENERGY,
    PAUSE,
    PEAK,
    PERIOD,
    PHASE,
    POWER,
    SAMPLES,
    WIDTH,
    WILD,
    end_segment,
    segment_end,
    square,
    stepper,
)
from estimo.kernels.bierman import update_factors
from estimo.kernels.compiling import helper, lean_kernel
from estimo.kernels.levels import (
    PAUSED,
    WATCHED,
    lower_level,
    raise_level,
    review_pause,
    watch_pause,
)
from estimo.kernels.rls_factors import (
    COST,
    FORGETTING,
    INFORMATION,
    LONGEST_PERIOD,
    MEASURED,
    PRIOR,
    SQUARES,
    START,
    UNSEEN,
    WARY,
    WEIGHT,
    addresses,
    look_ahead,
    restart_if_dwarfed,
    set_priors,
    withdraw_priors,
)
from estimo.kernels.rls_guards import NOVEL, hold, release, safe_output, trust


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
        trust(vectors, reals)
    withdraw_priors(vectors, reals)
    if forgetting < 1 and review_pause(vectors, reals, width, hold(vectors, reals) and 0 < fall < PAUSED):
        release(reals)
    raise_level(reals, width)
    if reals[0, UNSEEN] < width:  # the first periods of a signal are short, so that the prior soon goes
        reals[0, PERIOD] = min(2 * period, reals[0, LONGEST_PERIOD])


@helper
def _adapt(vectors: Array, reals: Array, row: int, stride: int, signals: Any, start: int, stop: int) -> None:
    output, error = signals
    numbers, state = reals[0], addresses(vectors, reals)
    forgetting, peak, cost, weight = numbers[FORGETTING], numbers[PEAK], numbers[COST], numbers[WEIGHT]
    errors, desired, first = numbers[ERROR_ENERGY], numbers[DESIRED_ENERGY], start - numbers[PHASE]
    novel = NOVEL * (1 + numbers[WIDTH] * (1 - forgetting))
    y, n = look_ahead(vectors, reals, row + start * stride), start
    while n < stop:
        at, peak = row + n * stride, max(peak, square(error[n]))
        if square(y) > WILD * peak and restart_if_dwarfed(vectors, reals, at):
            y = look_ahead(vectors, reals, at)
        if numbers[UNSEEN]:
            set_priors(vectors, reals, at, n - first)
        last = n + 1 if numbers[UNSEEN] or numbers[WARY] > 0 else stop
        while True:  # ordinary samples. With no calls here, more stays in registers.
            at, d = row + n * stride, error[n]
            output[n], error[n], e, n = y, d - y, d - y, n + 1
            peak, errors, desired = max(peak, square(d)), errors + square(e), desired + square(d)
            y, variance = update_factors(state, (at, at + stride * (n < stop)), forgetting, forgetting, e)
            cost, weight = forgetting * (cost + square(e) / variance), forgetting * weight + 1
            if n == last or variance > novel or square(y) > WILD * peak:
                break
        if variance > novel or numbers[WARY] > 0:
            output[n - 1] = safe_output(vectors, reals, at, output[n - 1], d, peak)
            error[n - 1] = d - output[n - 1]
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


step = stepper(run)
