"""The Gram matrix of delayed copies of a few signals, in the layout of `estimo.kernels.gram`.

Only the newest copy of each signal is multiplied with every column. Any other entry is its neighbour up the diagonal,
plus the product that enters at the start of each run of rows and minus the one that leaves at its end.
"""

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.doubledouble import add_multiple, multiply_add
from estimo.kernels.gram import LARGEST, SCALE, SHIFT, gather, reach_from, scale_for
from estimo.kernels.machine import LANES, address, doubles
from estimo.kernels.tiles import ROW_TILE, TILE, half_row_products, row_products

# A row of the table of signals: where its float64 values start, its least lag, how many lags, and its first column.
_ADDRESS, _LAG, _COUNT, _COLUMN = range(4)
_BLOCK_ROWS = 1024
# What the subtractions at the ends of a run may leave of a column that is all zeros, on the scale of the frame.
_LEAST_SQUARE = 2.0**-86


@helper
def _set_frame(frame: Array, signals: Array, s: int, runs: Array) -> bool:
    lags = signals[s, _COUNT] - 1
    oldest = signals[s, _ADDRESS] - 8 * (signals[s, _LAG] + lags)
    shift, reach, run = doubles(oldest)[runs[0, 0]], 0.0, 0
    while run < len(runs):
        distance = reach_from(oldest + 8 * runs[run, 0], runs[run, 1] - runs[run, 0] + lags, shift)
        if not distance + abs(shift) <= LARGEST:
            return False
        reach, run = distance if distance > reach else reach, run + 1
        if shift != 0 and reach > abs(shift) / 2:
            # Subtracting the shift would round. Without it, the values so far are within this much of zero.
            shift, reach = 0.0, reach + abs(shift)
    for j in range(signals[s, _COLUMN], signals[s, _COLUMN] + lags + 1):
        frame[SHIFT, j], frame[SCALE, j] = shift, scale_for(reach, shift)
    return True


@helper
def _add_tile(
    to: int, gap: int, left: int, right: int, pitch: int, wanted: int, steps: int, tile: int, ahead: int
) -> None:
    """Add the products of one column with the next few of `wanted` others."""
    if wanted > ROW_TILE // 2:
        row_products(left, right, pitch, steps, tile, ROW_TILE, ahead)
    else:
        half_row_products(left, right, pitch, steps, tile, ROW_TILE, ahead)
    add_multiple(to, gap, tile, 8 * TILE * ROW_TILE, 1.0, 0.0, wanted if wanted < ROW_TILE else ROW_TILE)


@helper
def _add_block(frame: Array, signals: Array, start: int, rows: int, block: int, pitch: int, sums: Array) -> None:
    """Add a block's products to `sums`, which has a row for each signal and a last one for the constant."""
    count, width = len(signals), sums.shape[2]
    steps, tile, gap = (rows + LANES - 1) // LANES, block + 8 * pitch * (count + ROW_TILE), 8 * (count + 1) * width
    for s in range(count):
        shift, scale = frame[SHIFT, signals[s, _COLUMN]], frame[SCALE, signals[s, _COLUMN]]
        lags = signals[s, _COUNT] - 1
        source = doubles(signals[s, _ADDRESS] + 8 * (start - signals[s, _LAG] - lags))
        target = doubles(block + 8 * (pitch * s - lags))
        for i in range(rows + lags):
            target[i] = (source[i] - shift) * scale
        for i in range(rows + lags, steps * LANES + lags):
            target[i] = 0.0
    for s in range(count):
        ahead = signals[s, _ADDRESS] + 8 * (start + rows)
        for other in range(count):
            for lag in range(0, signals[other, _COUNT], ROW_TILE):
                left, right = block + 8 * pitch * s, block + 8 * (pitch * other - lag)
                to = address(sums) + 8 * (s * width + signals[other, _COLUMN] + lag)
                _add_tile(to, gap, left, right, np.intp(-1), signals[other, _COUNT] - lag, steps, tile, ahead)
        if s % ROW_TILE == 0:
            to = address(sums) + 8 * (count * width + s)
            _add_tile(to, gap, block + 8 * pitch * count, block + 8 * pitch * s, pitch, count - s, steps, tile, ahead)


@helper
def _add_edge(gram: Array, frame: Array, signals: Array, time: int, sign: float, row: int) -> None:
    """Add or subtract the products of one row, among the columns that are not the newest of their signal."""
    size, values = gram.shape[1], doubles(row)
    values[0] = 1.0
    for s in range(len(signals)):
        first, source = signals[s, _COLUMN], doubles(signals[s, _ADDRESS] + 8 * (time - signals[s, _LAG]))
        for lag in range(1, signals[s, _COUNT]):
            values[first + lag] = (source[-lag] - frame[SHIFT, first]) * frame[SCALE, first]
    for i in range(size):
        diagonal = address(gram) + 8 * (i * size + i)
        add_multiple(diagonal, 8 * size * size, row + 8 * i, 8 * size, sign * values[i], 0.0, size - i)


@helper
def _complete(gram: Array, signals: Array, sums: Array) -> None:
    size, count = gram.shape[1], len(signals)
    for s in range(count):
        first = signals[s, _COLUMN]
        for part in range(2):
            gram[part, 0, first] = sums[part, count, s]
            for j in range(1, size):
                gram[part, first if first < j else j, j if first < j else first] = sums[part, s, j]
    for s in range(count):
        for j in range(signals[s, _COLUMN] + 1, signals[s, _COLUMN] + signals[s, _COUNT]):
            for other in range(-1, s + 1):
                first = signals[other, _COLUMN] + 1 if other >= 0 else 0
                for i in range(first, j + 1 if other == s else signals[other + 1, _COLUMN]):
                    above = i - 1 if i else 0
                    gram[0, i, j], gram[1, i, j] = multiply_add(
                        1.0, 0.0, gram[0, above, j - 1], gram[1, above, j - 1], gram[0, i, j], gram[1, i, j]
                    )
    for j in range(1, size):
        if gram[0, j, j] < _LEAST_SQUARE:
            gram[0, j, j] = gram[1, j, j] = 0.0


@kernel
def correlate(out: Array, out_frame: Array, signals: Array, runs: Array, columns: Array) -> bool:
    """Fill a Gram matrix of zeros, and its scales and shifts, with these columns over the rows of `runs`.

    Each run is a start and a stop, and is not empty. False if a value that those rows use is NaN or beyond LARGEST.
    """
    size, count, history, height = signals[-1, _COLUMN] + signals[-1, _COUNT], len(signals), 0, 0
    gram, frame = np.zeros((2, size, size)), np.zeros((3, size))
    frame[SCALE, 0] = 1.0
    for s in range(count):
        if not _set_frame(frame, signals, s, runs):
            return False
        history = signals[s, _COUNT] if signals[s, _COUNT] > history else history
    for run in range(len(runs)):
        height = runs[run, 1] - runs[run, 0] if runs[run, 1] - runs[run, 0] > height else height
    height = _BLOCK_ROWS if height > _BLOCK_ROWS else (height + 7) & -8
    history = (history + ROW_TILE + 7) & -8
    pitch = height + history
    # The signals' columns, one of ones, what a tile may read beyond those, a tile, and a row with its low parts.
    work = np.zeros(pitch * (count + ROW_TILE + 1) + 2 * TILE * ROW_TILE + 8 + 2 * size)
    sums = np.zeros((2, count + 1, size + ROW_TILE))
    _accumulate(gram, frame, signals, runs, work, history, height, sums)
    gather(gram, columns, out)
    for j in range(len(columns)):
        out_frame[SCALE, j], out_frame[SHIFT, j] = frame[SCALE, columns[j]], frame[SHIFT, columns[j]]
    return True


@helper
def _accumulate(
    gram: Array, frame: Array, signals: Array, runs: Array, work: Array, history: int, height: int, sums: Array
) -> None:
    pitch, row = height + history, address(work) + 8 * (len(work) - 2 * gram.shape[1])
    block = (address(work) + 8 * history + 63) & -64
    for i in range(height):
        doubles(block)[pitch * len(signals) + i] = 1.0
    for run in range(len(runs)):
        first, stop = runs[run, 0], runs[run, 1]
        for start in range(first, stop, height):
            _add_block(frame, signals, start, height if start + height < stop else stop - start, block, pitch, sums)
        _add_edge(gram, frame, signals, first, 1.0, row)
        _add_edge(gram, frame, signals, stop, -1.0, row)
        gram[0, 0, 0] += stop - first
    _complete(gram, signals, sums)
