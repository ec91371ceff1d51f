"""What the kernels of the adaptive filters share: the layout of their state, and the staging of one step.

The state is two matrices with rows of one length. `vectors` has the type of the signals and `reals` is float64.
A run is cut into periods, counted from the filter's first sample, and slow safeguards act at the end of each.
"""

from math import nan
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
# ANCHOR holds the weights from earlier in a pause.
LINE, ROW, SAMPLE, ANCHOR, WEIGHTS = range(5)
# The rows of `reals` after the first, which holds the numbers below: levels, the last periods' powers, and a pause.
LEVEL, POWER, LAST_POWER, EARLIER_POWER, PAUSE, COMMON_ROWS = range(1, 7)
WIDTH, CHANNELS, PERIOD, PHASE, SAMPLES, PEAK, ERROR_ENERGY, DESIRED_ENERGY, COMMON_NUMBERS = range(9)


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
def _stage(vectors: Array, reals: Array, fresh: int, d: Any) -> bool:
    """Complete the regressor of one step from the delay line. False if a value is unusable.

    ROW starts with `fresh` values, one for each channel. If `fresh` is 0, it holds a whole regressor row.
    """
    row, size, fresh = row_address(vectors, ROW), vectors.itemsize, fresh or int(reals[0, WIDTH])
    copy(address(vectors), row + fresh * size, (int(reals[0, WIDTH]) - fresh) * size)
    vectors[SAMPLE, 0], reals[0, CHANNELS] = d, fresh
    largest = max(_largest_bits(row, fresh * size), _largest_bits(row_address(vectors, SAMPLE), size))
    return largest <= magnitude_bits(LARGEST)


def stepper(run: Any) -> Any:
    """The kernel for one sample of the filter that has this `run`."""

    def step(vectors: Array, reals: Array, fresh: int, d: Any) -> Any:
        """Returns the output, or NaN if `run` must say what is wrong. The regressor then becomes the delay line."""
        sample, row = vectors[SAMPLE], row_address(vectors, ROW)
        if not (_stage(vectors, reals, fresh, d) and run(vectors, reals, row, 0, sample[1:2], sample[:1], vectors[:0])):
            return nan
        if fresh:
            copy(row, address(vectors), vectors.strides[0])
        return sample[1]

    # The name of its file in the cache.
    step.__qualname__ = f"step_{run.__module__.rpartition('.')[2]}"
    return lean_kernel(step)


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
