"""Quadratic forms of many vectors."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from estimo.inputs import Array
from estimo.kernels.compiling import kernel
from estimo.kernels.machine import (
    LANES,
    POINTER,
    REGISTERS,
    VECTOR,
    address,
    call,
    doubles,
    intrinsic,
    load,
    prefetch,
    splat,
    store,
    times,
)
from estimo.kernels.tiles import transpose

GROUP = 4
"""Terms that are computed together."""
_VECTORS = REGISTERS // 8
_ROWS = _VECTORS * LANES


@intrinsic
def _add_group(_: Any, tile: Any, group: Any, columns: Any, sums: Any) -> Any:
    """Add a group's terms to the sums of a tile, which holds _ROWS values of each column in turn."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
        tile, group, columns, sums = args
        whole = columns.type

        def entry(place: Any) -> Any:
            return splat(builder, builder.load(builder.gep(group, [place])))

        def multiply_add(a: Any, b: Any, c: Any) -> Any:
            return call(builder, f"llvm.fmuladd.v{LANES}f64", VECTOR, a, b, c)

        y = [[cgutils.alloca_once_value(builder, entry(whole(j))) for _ in range(_VECTORS)] for j in range(GROUP)]
        with cgutils.for_range(builder, columns) as loop:
            start = times(builder, _ROWS, loop.index)
            x = [load(builder, tile, builder.add(start, whole(v * LANES))) for v in range(_VECTORS)]
            for j, own in enumerate(y):
                factor = entry(builder.add(times(builder, GROUP, loop.index), whole(3 * GROUP + j)))
                for slot, values in zip(own, x, strict=True):
                    builder.store(multiply_add(factor, values, builder.load(slot)), slot)
        for v in range(_VECTORS):
            total = load(builder, sums, whole(v * LANES))
            for j, own in enumerate(y):
                value = builder.load(own[v])
                total = multiply_add(
                    multiply_add(entry(whole(GROUP + j)), value, entry(whole(2 * GROUP + j))), value, total
                )
            store(builder, total, sums, whole(v * LANES))

    return types.void(POINTER, POINTER, types.intp, POINTER), emit


@intrinsic
def _subtract(_: Any, column: Any, centre: Any) -> Any:
    """From _ROWS values. Numba would unroll a loop of that fixed length, and not vectorise it."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
        for first in map(cgutils.intp_t, range(0, _ROWS, LANES)):
            store(builder, builder.fsub(load(builder, args[0], first), splat(builder, args[1])), args[0], first)

    return types.void(POINTER, types.float64), emit


@kernel
def forms(x: Array, mean: Array, groups: Array, columns: Array, constants: Array, out: Array) -> None:
    """out[f, row] = constants[f] + the sum of (weight * y + slope) * y, where y = offset + factors @ (x[row] - mean).

    groups[f, g] has rows of offsets, weights and slopes, and then of factors, of which `columns[f, g]` count.
    """
    count, size = x.shape
    space = np.zeros((size + 1) * _ROWS + 8)
    aligned = (address(space) + 63) & -64
    tile, sums = doubles(aligned), doubles(aligned + 8 * size * _ROWS)
    for first in range(0, count, _ROWS):
        rows, source = min(_ROWS, count - first), doubles(address(x) + 8 * first * size)
        turned = rows - rows % LANES if size >= LANES else 0
        for row in range(0, turned, LANES):
            start = address(x) + 8 * (first + row) * size
            for line in range(0, 8 * size * LANES, 64):
                prefetch(start + 8 * size * _ROWS + line)
            for step in range(0, size, LANES):
                i = step if step + LANES < size else size - LANES
                transpose(start + 8 * i, 8 * size, aligned + 8 * (i * _ROWS + row), _ROWS)
        for row in range(turned, rows):
            for i in range(size):
                tile[i * _ROWS + row] = source[row * size + i]
        for i in range(size):
            _subtract(doubles(aligned + 8 * i * _ROWS), mean[i])
        for f in range(len(constants)):
            for row in range(_ROWS):
                sums[row] = constants[f]
            for g in range(groups.shape[1]):
                place = 8 * (f * groups.shape[1] + g) * (size + 3) * GROUP
                _add_group(tile, doubles(address(groups) + place), columns[f, g], sums)
            target = doubles(address(out) + 8 * (f * count + first))
            for row in range(rows):
                target[row] = sums[row]
    space[0] = 0  # it must live until here
