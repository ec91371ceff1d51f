"""LMS and NLMS, several samples at a time.

The outputs of the next few samples follow exactly from the present weights and the inner products of their rows. So
one pass over the weights serves them all, and no sample waits for the last one's update.
"""

from math import inf
from typing import Any

from numba import types
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import overload

from estimo.inputs import Array
from estimo.kernels.adaptive import (
    COMMON_NUMBERS,
    DESIRED_ENERGY,
    ERROR_ENERGY,
    PAUSE,
    PEAK,
    PERIOD,
    POWER,
    TINY,
    WEIGHTS,
    WIDTH,
    WILD,
    end_segment,
    largest_part,
    row_address,
    scaled,
    segment_end,
    square,
    stepper,
)
from estimo.kernels.compiling import helper, lean_kernel
from estimo.kernels.lanes import update_and_look_ahead
from estimo.kernels.levels import WATCHED, follow_level, watch_pause
from estimo.kernels.machine import fused

STEP, LEAKAGE, NORMALISED, REFERENCE = range(COMMON_NUMBERS, COMMON_NUMBERS + 4)
REGULARISER = 1e-3
"""Relative to the level of the input."""
_DIVERGED = 1e4
"""What WILD is to NLMS. It is larger, since LMS near its largest step has bursts that it recovers from."""


def _zeros(signal: Array) -> Any:
    """Tuples of zeros: one for each sample that a pass serves, and one alone."""
    raise NotImplementedError


@overload(_zeros)
def _zeros_by_type(signal):  # type: ignore[no-untyped-def]
    if signal.dtype == types.complex128:
        return lambda signal: ((0j, 0j), (0j,))
    return lambda signal: ((0.0, 0.0, 0.0, 0.0), (0.0,))


@helper
def _passes(gains: Any, weights: int, reals: Array, row: int, stride: int, signals: Any, n: int, stop: int) -> int:
    """Adapt in passes of len(gains) samples. Returns where it stopped: near `stop`, or before a wild output."""
    output, error = signals
    count, width, numbers = len(gains), int(reals[0, WIDTH]), reals[0]
    step, keep, normalised = numbers[STEP], 1 - numbers[STEP] * numbers[LEAKAGE], numbers[NORMALISED] != 0
    wild, share = WILD if normalised else _DIVERGED, 1 / numbers[PERIOD]
    old, kept, pending = row + n * stride, 1.0, False
    totals = numbers[PEAK], numbers[REFERENCE], reals[POWER, 0], numbers[ERROR_ENERGY], numbers[DESIRED_ENERGY]
    while n + count <= stop:
        outputs, products = update_and_look_ahead(weights, old, row + n * stride, stride, width, gains, kept)
        peak, reference, power, errors, desired = totals
        old, kept, pending = row + n * stride, 1.0, True
        for i in range(count):
            d, y, energy = error[n + i], outputs[i], products[i * count + i].real
            peak, rate = max(peak, square(d)), step
            if normalised:
                reference = max(reference, energy)
                rate = (step if energy > TINY else 0.0) / (energy + (REGULARISER * reference + TINY))
                power, errors, desired = power + share * energy, errors + square(d - y), desired + square(d)
            if not square(y) <= wild * peak and (normalised or not step * energy <= 1 + keep):
                pending = False
            for j in range(count):  # all but the error is known early, so the next sample waits for one operation
                if j > i:
                    effect = scaled(products[i * count + j], rate)
                    outputs = tuple_setitem(outputs, j, fused(d - y, effect, scaled(outputs[j], keep)))
                else:
                    gains = tuple_setitem(gains, j, scaled(d - y, rate) if j == i else scaled(gains[j], keep))
            kept *= keep
        if not pending:
            break
        for i in range(count):
            output[n + i], error[n + i] = outputs[i], error[n + i] - outputs[i]
        totals, n = (peak, reference, power, errors, desired), n + count
    if pending:
        update_and_look_ahead(weights, old, old, stride, width, gains, kept)
    numbers[PEAK], numbers[REFERENCE], reals[POWER, 0], numbers[ERROR_ENERGY], numbers[DESIRED_ENERGY] = totals
    return n


@helper
def _forget_weights(vectors: Array, reals: Array) -> None:
    """Weights that were fitted to noise, under an input too faint to matter, are worse than none."""
    for j in range(vectors.shape[1]):
        vectors[WEIGHTS, j] = 0
    reals[0, ERROR_ENERGY] = inf  # this period explains nothing


@lean_kernel
def run(vectors: Array, reals: Array, row: int, stride: int, output: Array, error: Array, history: Array) -> int:
    """Adapt on the rows that start at address `row`. `error` holds d at first. Returns the number of samples done."""
    weights, (several, one), start = row_address(vectors, WEIGHTS), _zeros(error), 0
    while start < len(error):
        n, stop = start, segment_end(reals, start, len(error), history)
        while n < stop:
            if n + len(several) <= stop:
                n = _passes(several, weights, reals, row, stride, (output, error), n, stop)
            last = min(stop, n + len(several))
            n = _passes(one, weights, reals, row, stride, (output, error), n, last) if n < last else n
            if n < last:
                if not (reals[0, NORMALISED] and largest_part(vectors[WEIGHTS]) < inf):
                    return n
                _forget_weights(vectors, reals)
        if reals[PAUSE, WATCHED]:
            watch_pause(vectors, reals, row, stride, (output, error), start, stop)
        if end_segment(vectors, reals, start, stop, history):
            reals[0, REFERENCE] = follow_level(vectors, reals)
        start = stop
    return start


step = stepper(run)
