"""Following the level of an adaptive filter's input, and telling a pause from a change of gain."""

from math import inf
from typing import Any

from estimo.inputs import Array
from estimo.kernels.adaptive import (
    ANCHOR,
    DESIRED_ENERGY,
    EARLIER_POWER,
    ERROR_ENERGY,
    LAST_POWER,
    LEVEL,
    PAUSE,
    PERIOD,
    PHASE,
    POWER,
    TINY,
    WEIGHTS,
    WIDTH,
    copy,
    row_address,
)
from estimo.kernels.compiling import helper, lean_kernel
from estimo.kernels.lanes import update_and_look_ahead

# The level stays this far above the input at which the output would be no larger than the error.
_HEADROOM = 1e4
_EXPLAINED = 0.25
PAUSED = 1e-3
"""An input this far under its level hardly moves the weights."""
# The row PAUSE: how long it has been watched, how many spells running were coherent, and what `_compare` keeps.
WATCHED, _STREAK, _SHIFTS, _CROSSED, _ERRORS, _SHIFT, _ERROR = range(7)
_SPELL, _LASTING, _COHERENT, _SETTLING = 384, 4, 0.1, 1 / 64


@helper
def misfit(reals: Array) -> float:
    """The energy of the period's errors over that of its desired samples."""
    return reals[0, ERROR_ENERGY] / reals[0, DESIRED_ENERGY] if reals[0, DESIRED_ENERGY] else inf


@helper
def lower_level(reals: Array, count: int) -> float:
    """Let the levels of `count` regressors, and after them that of d, follow a falling input as far as the error falls.

    So they follow signals that are turned down, and stay where they were through a pause in which noise is left.
    Returns the input's power over its level.
    """
    fall = 0.0
    for j in range(count):
        if reals[LEVEL, j]:
            fall = max(fall, reals[POWER, j] / reals[LEVEL, j])
    noise = reals[0, ERROR_ENERGY] / reals[0, PERIOD] / (reals[LEVEL, count] + TINY)
    if misfit(reals) < _EXPLAINED:
        noise = min(noise, fall * misfit(reals))
    factor = max(fall, _HEADROOM * noise)
    if fall > 0 and factor < 1:
        for j in range(count + 1):
            reals[LEVEL, j] *= factor
        return fall / factor
    return fall


@helper
def raise_level(reals: Array, count: int) -> None:
    """Raise each level to a power that lasted or that explained the desired signal, unlike a click. Start a period."""
    explained, reals[POWER, count] = misfit(reals) < _EXPLAINED, reals[0, DESIRED_ENERGY] / reals[0, PERIOD]
    for j in range(count + 1):
        power, last, earlier = reals[POWER, j], reals[LAST_POWER, j], reals[EARLIER_POWER, j]
        reals[LEVEL, j] = max(reals[LEVEL, j], power if explained else min(power, min(last, earlier)))
        reals[POWER, j], reals[LAST_POWER, j], reals[EARLIER_POWER, j] = 0.0, power, last
    reals[0, PHASE] = reals[0, ERROR_ENERGY] = reals[0, DESIRED_ENERGY] = 0.0


@helper
def output_of(vectors: Array, weights: int, row: int, width: int) -> Any:
    """What another row of `vectors` gives as weights."""
    zero = vectors.dtype.type(0)
    return update_and_look_ahead(row_address(vectors, weights), row, row, 0, width, (zero,), 1.0)[0][0]


@helper
def _compare(sums: Array, shift: Any, error: Any) -> None:
    """Correlate the error with how far the output has shifted, less their offsets, which would always correlate."""
    a, b = shift.real + shift.imag - sums[_SHIFT], error.real + error.imag - sums[_ERROR]
    sums[_SHIFTS], sums[_CROSSED], sums[_ERRORS] = sums[_SHIFTS] + a * a, sums[_CROSSED] + a * b, sums[_ERRORS] + b * b
    sums[_SHIFT], sums[_ERROR] = sums[_SHIFT] + _SETTLING * a, sums[_ERROR] + _SETTLING * b


@lean_kernel
def watch_block(reals: Array, shifts: Array, errors: Array) -> None:
    """Watch a pause, given how far each output lies from that of the anchor's weights."""
    for n in range(len(errors)):
        _compare(reals[PAUSE], shifts[n], errors[n])


@helper
def watch_pause(vectors: Array, reals: Array, row: int, stride: int, signals: Any, start: int, stop: int) -> None:
    """The same, given the regressor rows."""
    output, error = signals
    for n in range(start, stop):
        _compare(reals[PAUSE], output[n] - output_of(vectors, ANCHOR, row + n * stride, int(reals[0, WIDTH])), error[n])


@helper
def review_pause(vectors: Array, reals: Array, count: int, is_paused: bool) -> bool:
    """End a period. True if a pause has proved to be a change of gain, whereupon the levels fall to the input.

    The weights still creep in a pause. If their creep predicts the error, d follows the faint input.
    """
    sums, is_coherent = reals[PAUSE], False
    if is_paused and sums[WATCHED]:
        sums[WATCHED] += reals[0, PERIOD]
        if sums[WATCHED] < max(_SPELL, 4 * reals[0, WIDTH]):
            return False
        crossed = sums[_CROSSED]
        is_coherent = crossed > 0 and crossed / sums[_SHIFTS] * (crossed / sums[_ERRORS]) > _COHERENT
    sums[_STREAK] = sums[_STREAK] + 1 if is_coherent else 0.0
    is_gain = sums[_STREAK] == _LASTING
    sums[WATCHED], sums[_SHIFTS], sums[_CROSSED], sums[_ERRORS] = is_paused and not is_gain, 0.0, 0.0, 0.0
    if is_paused and not is_coherent:
        sums[_SHIFT] = 0.0
        copy(row_address(vectors, WEIGHTS), row_address(vectors, ANCHOR), vectors.strides[0])
    for j in range(count if is_gain else 0):
        reals[LEVEL, j] = reals[POWER, j] or reals[LEVEL, j]
    return is_gain


@lean_kernel
def follow_level(vectors: Array, reals: Array) -> float:
    """End a period of a filter that has one level. Returns the level, or the last periods' power if that is higher."""
    review_pause(vectors, reals, 1, 0 < lower_level(reals, 1) < PAUSED)
    raise_level(reals, 1)
    return max(reals[LEVEL, 0], max(reals[LAST_POWER, 0], reals[EARLIER_POWER, 0]))
