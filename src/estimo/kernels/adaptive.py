"""What the kernels of the adaptive filters share: the layout of their state, and following the input's level.

The state is two matrices with rows of one length. `vectors` has the type of the signals and `reals` is float64.
A run is cut into periods, counted from the filter's first sample, and slow safeguards act at the end of each.
"""

from math import inf, nan
from typing import Any

from numba import types
from numba.extending import overload

from estimo.inputs import Array
from estimo.kernels.compiling import helper, lean_kernel
from estimo.kernels.machine import address, doubles, from_bits, magnitude_bits

PADDING = 8
LARGEST = 1e152
"""Sums of squares of larger values would overflow."""
TINY = 1e-307
WILD = 1e2
"""An output is wild if its square is this many times that of every desired sample so far."""
# The rows of `vectors`. LINE is the delay line, newest first. ROW and SAMPLE carry the arguments of one step.
LINE, ROW, SAMPLE, WEIGHTS = range(4)
# The rows of `reals` after the first, which holds the numbers below: the level and the last periods' powers.
LEVEL, POWER, LAST_POWER, EARLIER_POWER, COMMON_ROWS = range(1, 6)
WIDTH, CHANNELS, PERIOD, PHASE, SAMPLES, PEAK, ERROR_ENERGY, DESIRED_ENERGY, COMMON_NUMBERS = range(9)
# The level stays this far above the input at which the output would be no larger than the error.
_HEADROOM = 1e4
_EXPLAINED = 0.25


def square(value: Any) -> float:
    """|value|^2, inside a kernel."""
    raise NotImplementedError


def scaled(value: Any, factor: float) -> Any:
    """value * factor, inside a kernel, without making the factor complex."""
    raise NotImplementedError


@overload(square)
def _square(value):  # type: ignore[no-untyped-def]
    if value == types.complex128:
        return lambda value: value.real * value.real + value.imag * value.imag
    return lambda value: value * value


@overload(scaled)
def _scaled(value, factor):  # type: ignore[no-untyped-def]
    if value == types.complex128:
        return lambda value, factor: complex(value.real * factor, value.imag * factor)
    return lambda value, factor: value * factor


@helper
def row_address(matrix: Array, row: int) -> int:
    return address(matrix) + row * matrix.strides[0]


@helper
def copy(source: int, target: int, size: int) -> None:
    """Copy `size` bytes between addresses that do not overlap."""
    of, to = doubles(source), doubles(target)
    for i in range(size // 8):
        to[i] = of[i]


@helper
def _largest_bits(location: int, size: int) -> int:
    values, largest = doubles(location), 0
    for i in range(size // 8):
        largest = max(largest, magnitude_bits(values[i]))
    return largest


@lean_kernel
def location_of(values: Array) -> int:
    """As `values.ctypes.data`, which takes as long as filtering 200 samples."""
    return address(values)


@lean_kernel
def largest_part(values: Array) -> float:
    """The largest magnitude among the real and imaginary parts in a contiguous array, or NaN if there is one."""
    return from_bits(_largest_bits(address(values), values.size * values.itemsize))


@helper
def stage(vectors: Array, reals: Array, fresh: int, d: Any) -> bool:
    """Complete the regressor of one step from the delay line. False if a value is unusable.

    ROW starts with `fresh` values, one for each channel. If `fresh` is 0, it holds a whole regressor row.
    """
    row, size, fresh = row_address(vectors, ROW), vectors.itemsize, fresh or int(reals[0, WIDTH])
    copy(address(vectors), row + fresh * size, (int(reals[0, WIDTH]) - fresh) * size)
    vectors[SAMPLE, 0], reals[0, CHANNELS] = d, fresh
    largest = max(_largest_bits(row, fresh * size), _largest_bits(row_address(vectors, SAMPLE), size))
    return largest <= magnitude_bits(LARGEST)


@helper
def commit(vectors: Array, fresh: int, done: bool) -> Any:
    """The output of a step that was done, whose regressor becomes the delay line, or else NaN."""
    if done and fresh:
        copy(row_address(vectors, ROW), address(vectors), vectors.strides[0])
    return vectors[SAMPLE, 1] if done else nan


@helper
def segment_end(reals: Array, start: int, stop: int, history: Array) -> int:
    """Where the kernel must next pause, to end a period or to record the weights."""
    return start + 1 if len(history) else min(stop, start + int(reals[0, PERIOD] - reals[0, PHASE]))


@helper
def end_segment(vectors: Array, reals: Array, start: int, stop: int, history: Array) -> bool:
    """Count the samples and record the weights. True if a period has ended."""
    if len(history):
        copy(row_address(vectors, WEIGHTS), row_address(history, start), history.shape[1] * history.itemsize)
    reals[0, SAMPLES] += stop - start
    reals[0, PHASE] += stop - start
    return reals[0, PHASE] == reals[0, PERIOD]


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
def forget_weights(vectors: Array, reals: Array) -> None:
    """Weights that were fitted to noise, under an input too faint to matter, are worse than none."""
    for j in range(vectors.shape[1]):
        vectors[WEIGHTS, j] = 0
    reals[0, ERROR_ENERGY] = inf  # this period explains nothing


@lean_kernel
def follow_level(reals: Array) -> float:
    """End a period of a filter that has one level. Returns the level, or the last periods' power if that is higher."""
    lower_level(reals, 1)
    raise_level(reals, 1)
    return max(reals[LEVEL, 0], max(reals[LAST_POWER, 0], reals[EARLIER_POWER, 0]))
