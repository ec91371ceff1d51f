"""Evaluating a piecewise polynomial."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from estimo.inputs import Array
from estimo.kernels.compiling import kernel
from estimo.kernels.machine import DOUBLE, INT32, POINTER, address, doubles, emit_fused, intrinsic, shuffle

DEGREE = 15
LOW, HIGH, MIDDLE, SCALE, LEAST, MOST, POWERS = 0, 1, 2, 3, 4, 5, 8
"""The columns of a piece: its ends, the map from it to [-1, 1], the bounds on its value, then its coefficients."""
WIDTH = POWERS + DEGREE + 1


@intrinsic
def _polynomial(_: Any, coefficients: Any, t: Any) -> Any:
    """The value at t. The upper half of the coefficients is folded onto the lower until one is left."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        size, powers = DEGREE + 1, [args[1]]
        terms = builder.load(builder.bitcast(args[0], ir.VectorType(DOUBLE, size).as_pointer()), align=8)
        while 2 ** len(powers) < size:
            powers.append(builder.fmul(powers[-1], powers[-1]))
        for power in reversed(powers):
            size //= 2
            lower, upper = (shuffle(builder, terms, terms, list(range(first, first + size))) for first in (0, size))
            seed = builder.insert_element(ir.Constant(lower.type, None), power, INT32(0))
            factor = shuffle(builder, seed, seed, [0] * size)
            terms = emit_fused(builder, upper, factor, lower)
        return builder.extract_element(terms, INT32(0))

    return types.float64(POINTER, types.float64), emit


@kernel
def look_up(pieces: Array, guesses: Array, origin: float, scale: float, x: Array, out: Array) -> int:
    """Fill `out`, with NaN where x is not strictly inside one of the sorted pieces. Returns the number of those.

    `guesses` holds the likely piece for each cell of an even grid, the cell of x being (x - origin) * scale.
    """
    table = doubles(address(pieces))
    last_cell, missing, cells = len(guesses) - 1.0, 0, np.empty(512, np.int32)
    for first in range(0, len(x), len(cells)):
        count = min(len(cells), len(x) - first)
        inputs, outputs = doubles(address(x) + 8 * first), doubles(address(out) + 8 * first)
        for i in range(count):
            cell = (inputs[i] - origin) * scale
            cell = cell if cell > 0 else 0.0
            cells[i] = np.int32(cell if cell < last_cell else last_cell)
        for i in range(count):
            value = inputs[i]
            at = WIDTH * guesses[np.uint32(cells[i])]
            if not (value > table[at + LOW] and value < table[at + HIGH]):
                low, high = 0, len(pieces)
                while high - low > 1:
                    middle = (low + high) >> 1
                    low, high = (middle, high) if table[WIDTH * middle + LOW] <= value else (low, middle)
                at = WIDTH * low
                if not (value > table[at + LOW] and value < table[at + HIGH]):
                    outputs[i] = np.nan
                    missing += 1
                    continue
            t = (value - table[at + MIDDLE]) * table[at + SCALE]
            result = _polynomial(doubles(address(pieces) + 8 * (at + POWERS)), t)
            result = result if result > table[at + LEAST] else table[at + LEAST]
            outputs[i] = result if result < table[at + MOST] else table[at + MOST]
    return missing
