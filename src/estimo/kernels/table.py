"""Evaluating a piecewise polynomial."""

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import kernel
from estimo.kernels.machine import address, doubles, fma

DEGREE = 16
LOW, HIGH, MIDDLE, SCALE, LEAST, MOST, POWERS = range(7)
"""The columns of a piece: its ends, the map from it to [-1, 1], the bounds on its value, then its coefficients."""
WIDTH = POWERS + DEGREE + 1


@kernel
def look_up(starts: Array, pieces: Array, x: Array, out: Array) -> int:
    """Fill `out`, with NaN where x is not strictly inside a piece that has a polynomial. Returns the number of those.

    `starts` holds the low end of each piece, padded with infinity to a power of two.
    """
    edges, table, inputs, outputs = (
        doubles(address(starts)),
        doubles(address(pieces)),
        doubles(address(x)),
        doubles(address(out)),
    )
    missing = 0
    for i in range(len(x)):
        value, piece, step = inputs[i], 0, len(starts) >> 1
        while step:
            piece += step * (edges[piece + step] <= value)
            step >>= 1
        at = piece * WIDTH
        t = (value - table[at + MIDDLE]) * table[at + SCALE]
        square = t * t
        even, odd = table[at + POWERS + DEGREE], table[at + POWERS + DEGREE - 1]
        for power in range(DEGREE - 2, 0, -2):
            even, odd = fma(even, square, table[at + POWERS + power]), fma(odd, square, table[at + POWERS + power - 1])
        result = fma(fma(even, t, odd), t, table[at + POWERS])
        is_known = (value > table[at + LOW]) & (value < table[at + HIGH]) & (result == result)
        outputs[i] = min(max(result, table[at + LEAST]), table[at + MOST]) if is_known else np.nan
        missing += not is_known
    return missing
