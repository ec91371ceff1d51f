"""Accumulating a Gram matrix in double-double.

`gram[0]` and `gram[1]` hold the high and low parts of its upper triangle. Column 0 is the constant 1. Each other
column is held as (value - shift) * scale, as `frame` records. The scale is a power of two, and the shift is dropped
as soon as subtracting it would round, so neither costs a digit while both keep units and offsets out of the sums.
"""

from math import sqrt

import numpy as np
from numba import types

from estimo.inputs import Array
from estimo.kernels.compiling import ANY_MATRIX, ANY_VECTOR, compiled_once, helper, kernel
from estimo.kernels.doubledouble import add_multiple, multiply_add
from estimo.kernels.machine import LANES, address, doubles, from_bits, magnitude_bits
from estimo.kernels.tiles import TILE, square_products, transpose, triangle_products

# The rows of a frame. ROUNDING is the relative precision of the values as they were given.
SCALE, ROUNDING, SHIFT = range(3)
DOUBLE_ROUNDING = 2.0**-53
LARGEST = 1e300
_FINEST_SCALE = 2.0**1000
_BLOCK_ROWS = 512


@kernel
def add_column(gram: Array, target: int, source: int, factor: float) -> None:
    """Make `gram` that of the same columns, with `factor` times column `source` added to column `target`."""
    size = gram.shape[1]
    high = doubles(address(gram))
    low = doubles(address(gram) + 8 * size * size)
    # The diagonal entry takes the cross term twice: once before that is updated, and once after.
    for step in range(-1, size + 1):
        i = step if 0 <= step < size else target
        if step != target:
            to = i * size + target if i < target else target * size + i
            of = i * size + source if i < source else source * size + i
            high[to], low[to] = multiply_add(factor, 0.0, high[of], low[of], high[to], low[to])


@helper
def scale_for(reach: float, shift: float) -> float:
    """The power of two that brings distances up to `reach` from `shift` within 1."""
    exponent = magnitude_bits(reach + abs(shift) * DOUBLE_ROUNDING + 1 / _FINEST_SCALE) >> 52
    return from_bits((2045 - exponent) << 52)


@kernel
def reframe(gram: Array, frame: Array, column: int, shift: float, reach: float) -> None:
    """Move a column to a new shift, on a scale that brings distances up to `reach` within 1."""
    size = gram.shape[1]
    move = frame[SHIFT, column] - shift
    scale = scale_for(reach + abs(move), shift)
    ratio = scale / frame[SCALE, column]
    if ratio < 1:
        frame[SCALE, column] = scale
        for part in range(2):
            entries = doubles(address(gram) + 8 * size * size * part)
            for i in range(size):
                entries[i * size + column] *= ratio
                entries[column * size + i] *= ratio
    if move != 0:
        frame[SHIFT, column] = shift
        add_column(gram, column, np.intp(0), move * frame[SCALE, column])


@kernel
def unshift(gram: Array, frame: Array) -> None:
    """Make the sums those of the columns as given, but for their scales."""
    for c in range(len(frame) - SHIFT):
        for j in range(gram.shape[1]):
            if frame[SHIFT + c, j] != 0:
                add_column(gram, j, c, frame[SHIFT + c, j] * frame[SCALE, j])
                frame[SHIFT + c, j] = 0.0


@kernel
def penalise(gram: Array, frame: Array, first: int, stop: int, penalty: float, gain: float) -> None:
    """Add `penalty` to the diagonal of some columns, whose rows were multiplied by `gain`."""
    for j in range(first, stop):
        reframe(gram, frame, j, frame[SHIFT, j], sqrt(penalty) * gain)
        unit = gain * frame[SCALE, j]
        gram[0, j, j], gram[1, j, j] = multiply_add(penalty * unit, 0.0, unit, 0.0, gram[0, j, j], gram[1, j, j])


@helper
def reach_from(values: int, count: int, shift: float) -> float:
    column, bits = doubles(values), 0
    for i in range(count):
        candidate = magnitude_bits(column[i] - shift)
        bits = candidate if candidate > bits else bits
    return from_bits(bits)


@helper
def _pack(columns: Array, start: int, count: int, block: int, pitch: int, upcoming: Array) -> None:
    """Copy `count` rows into a block's columns after the constant, and note where the next rows lie in memory."""
    total, j = len(columns), 0
    while j < total:
        source, stride = columns[j, 0] + start * columns[j, 1], columns[j, 1]
        target, run, copied = block + 8 * pitch * (j + 1), 1, 0
        while j + run < total and columns[j + run, 0] == columns[j, 0] + 8 * run and columns[j + run, 1] == stride:
            run += 1
        if run >= LANES:
            copied = count - count % LANES
            for i in range(0, copied, LANES):
                for step in range(0, run, LANES):
                    first = step if step + LANES < run else run - LANES
                    transpose(source + i * stride + 8 * first, stride, target + 8 * (first * pitch + i), pitch)
        for member in range(run):
            to, of = doubles(target + 8 * pitch * member), source + 8 * member
            upcoming[j + member] = source + count * (stride + 8 * member)
            if stride == 8:
                for i in range(count):
                    to[i] = doubles(of)[i]
            else:
                for i in range(copied, count):
                    to[i] = doubles(of + i * stride)[0]
        j += run


@helper
def _normalise(gram: Array, frame: Array, block: int, pitch: int, count: int, padded: int) -> bool:
    """Shift and scale a block in place, adapting the frame to it. False if a value is not finite or too large."""
    for j in range(gram.shape[1]):
        values = block + 8 * pitch * j
        column = doubles(values)
        if j == 0:
            for i in range(count):
                column[i] = 1.0
        else:
            if gram[0, 0, 0] == 0:
                frame[SHIFT, j], frame[SCALE, j] = column[0], _FINEST_SCALE
            shift = frame[SHIFT, j]
            reach = reach_from(values, count, shift)
            if shift != 0 and not reach <= abs(shift) / 2:
                shift = 0.0
                reach = reach_from(values, count, shift)
            if not reach + abs(shift) <= LARGEST:
                return False
            reframe(gram, frame, j, shift, reach)
            scale = frame[SCALE, j]
            for i in range(count):
                column[i] = (column[i] - shift) * scale
        for i in range(count, padded):
            column[i] = 0.0
    return True


@helper
def _add_products(gram: Array, block: int, pitch: int, steps: int, strip: int, upcoming: Array) -> None:
    size = gram.shape[1]
    width, last, fetched = size + TILE, size - 2, 0
    for top in range(0, size, TILE):
        left = block + 8 * pitch * top
        for j in range(top, size, TILE):
            ahead = upcoming[fetched if fetched < last else last]
            fetched += 1
            if j == top:
                triangle_products(left, left, pitch, steps, strip + 8 * j, width, ahead)
            else:
                square_products(left, block + 8 * pitch * j, pitch, steps, strip + 8 * j, width, ahead)
        for i in range(top, top + TILE if top + TILE < size else size):
            diagonal, sums = address(gram) + 8 * (i * size + i), strip + 8 * ((i - top) * width + i)
            add_multiple(diagonal, 8 * size * size, sums, 8 * TILE * width, 1.0, 0.0, size - i)


@helper
def _accumulate(gram: Array, frame: Array, columns: Array, rows: int, height: int, work: Array, upcoming: Array) -> int:
    size, pitch = gram.shape[1], height + 8
    strip = address(work)
    block = (strip + 16 * TILE * (size + TILE) + 63) & -64
    for i in range(pitch * size, pitch * (size + TILE)):
        doubles(block)[i] = 0.0
    for start in range(0, rows, height):
        count = height if start + height < rows else rows - start
        steps = (count + LANES - 1) // LANES
        _pack(columns, start, count, block, pitch, upcoming)
        if not _normalise(gram, frame, block, pitch, count, steps * LANES):
            return start
        _add_products(gram, block, pitch, steps, strip, upcoming)
    return rows


def _locate(part: Array, halves: int, columns: Array, at: int) -> int:
    for j in range(part.shape[1] * halves):
        columns[at + j, 0] = address(part) + (j >> (halves - 1)) * part.strides[1] + 8 * (j & (halves - 1))
        columns[at + j, 1] = part.strides[0]
    return at + part.shape[1] * halves


locator = compiled_once(_locate, ANY_MATRIX, types.intp, types.intp[:, ::1], types.intp)
"""Points `columns`, from row `at` on, at those of an array: with 2 `halves`, at a complex one whose real part it is."""


@kernel
def accumulate(gram: Array, frame: Array, columns: Array, rows: int) -> int:
    """Add rows to `gram`. Each row of `columns` is the address of a float64 column and its stride in bytes.

    Returns the number of rows added, which falls short if the next block holds NaN or a value beyond LARGEST.
    """
    size = gram.shape[1]
    height = _BLOCK_ROWS if rows > _BLOCK_ROWS else (rows + 8) & -8
    work = np.empty((height + 8 + 2 * TILE) * (size + TILE) + 8)
    return _accumulate(gram, frame, columns, rows, height, work, np.empty(size, np.intp))


def _stash(x: Array, y: Array, rows: Array, at: int) -> bool:
    is_usable = True
    for i in range(len(y)):
        for j in range(rows.shape[1]):
            rows[at + i, j] = value = x[i, j] if j < x.shape[1] else y[i]
            is_usable &= abs(value) <= LARGEST / 4
    return is_usable


stasher = compiled_once(_stash, ANY_MATRIX, ANY_VECTOR, types.float64[:, ::1], types.intp)
"""Copies x beside y into `rows`, from row `at` on. False if `accumulate` might refuse a value."""


@kernel
def add_gram(gram: Array, other: Array) -> None:
    """gram += other, for two that share a frame."""
    entries = gram.size // 2
    add_multiple(address(gram), 8 * entries, address(other), 8 * entries, 1.0, 0.0, entries)


@kernel
def gather(gram: Array, columns: Array, out: Array) -> None:
    """Write the Gram matrix of some of the columns, in the order given."""
    for i in range(len(columns)):
        for j in range(i, len(columns)):
            row, column = (columns[i], columns[j]) if columns[i] < columns[j] else (columns[j], columns[i])
            out[0, i, j], out[1, i, j] = gram[0, row, column], gram[1, row, column]
