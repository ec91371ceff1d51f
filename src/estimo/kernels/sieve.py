"""Neighbours in many dimensions: a sieve of inner products in float32, and the true distance of whatever passes it.

A tile holds TILE_POINTS points, centred and weighted, a row for each axis and then one of squared lengths. Those
lengths, and those of the queries, are understated by more than float32 can err, so that no neighbour is ever lost.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.machine import (
    LANES,
    REGISTERS,
    address,
    call,
    doubles,
    intrinsic,
    lanes_where,
    lowest_bit,
    splat,
    times,
)
from estimo.kernels.nearest import bound_of, heap_of, replace_farthest, sort_heap

_WIDTH = 2 * LANES
_SINGLES = ir.VectorType(ir.FloatType(), _WIDTH)
TILE_POINTS, TILE_QUERIES = 2 * _WIDTH, 12 if REGISTERS == 32 else 6
_QUERIES_AT_ONCE = 16 * TILE_QUERIES
# Outside these squared lengths float32 may underflow or overflow.
_TINY, _HUGE = 1e-30, 1e30


@intrinsic
def _sift(_: Any, tile: Any, group: Any, size: Any, limits: Any, passed: Any) -> Any:
    """For each query of a group, write a bit for each point of a tile within its limit. Returns their union."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        size, whole = args[2], args[2].type
        tile, group, limits = (builder.inttoptr(args[i], _SINGLES.element.as_pointer()) for i in (0, 1, 3))
        passed = builder.inttoptr(args[4], ir.IntType(64).as_pointer())

        def halves(row: Any) -> list[Any]:
            first = builder.bitcast(builder.gep(tile, [times(builder, TILE_POINTS, row)]), _SINGLES.as_pointer())
            return [builder.load(builder.gep(first, [whole(half)]), align=4) for half in range(2)]

        def entry(values: Any, place: int) -> Any:
            return splat(builder, builder.load(builder.gep(values, [whole(place)])), _SINGLES)

        lengths = halves(size)
        sums = [[cgutils.alloca_once_value(builder, half) for half in lengths] for _ in range(TILE_QUERIES)]
        with cgutils.for_range(builder, size) as loop:
            x, factors = halves(loop.index), builder.gep(group, [times(builder, TILE_QUERIES, loop.index)])
            for query, own in enumerate(sums):
                factor = entry(factors, query)
                for slot, half in zip(own, x, strict=True):
                    total = call(builder, f"llvm.fmuladd.v{_WIDTH}f32", _SINGLES, factor, half, builder.load(slot))
                    builder.store(total, slot)
        union = ir.IntType(64)(0)
        for query, own in enumerate(sums):
            limit = entry(limits, query)
            low, high = (lanes_where(builder, builder.fcmp_unordered("<=", builder.load(s), limit)) for s in own)
            bits = builder.or_(low, builder.shl(high, high.type(_WIDTH)))
            builder.store(bits, builder.gep(passed, [whole(query)]))
            union = builder.or_(union, bits)
        return union

    return types.int64(*[types.intp] * 5), emit


@kernel
def pack(x: Array, centre: Array, weights: Array, factor: float, tiles: Array, lengths: Array) -> None:
    """Lay rows out in tiles, times `factor`, and write their understated squared lengths."""
    size, height = x.shape[1], tiles.shape[2]
    for row in range(len(x)):
        tile, lane, total = row // height, row % height, 0.0
        for j in range(size):
            value = (x[row, j] - centre[j]) * weights[j]
            tiles[tile, j, lane] = factor * value
            total += value * value
        tiles[tile, size, lane] = lengths[row] = total * (1 - (3 * size + 16) * 2.0**-24)


@helper
def _square(x: Array, point: int, queries: Array, row: int, weights: Array) -> float:
    size, total = len(weights), 0.0
    first, second = doubles(address(x) + 8 * size * point), doubles(address(queries) + 8 * size * row)
    for j in range(size):
        gap = (first[j] - second[j]) * weights[j]
        total += gap * gap
    return total


@kernel
def search(
    sieve: tuple[Array, ...], weights: Array, asked: tuple[Any, ...], squares: Array, points: Array, passed: Array
) -> int:
    """Fill the heaps and sort them. Returns how many points were measured."""
    (x, tiles, turns), (queries, groups, lengths, limits, has_spare) = sieve, asked
    count, size, measured = len(queries), len(weights), 0
    for first in range(0, count, _QUERIES_AT_ONCE):
        last = first + _QUERIES_AT_ONCE if first + _QUERIES_AT_ONCE < count else count
        for tile in turns:
            for top in range(first, last, TILE_QUERIES):
                here, group = address(tiles) + tile * tiles.strides[0], address(groups) + 4 * top * (size + 1)
                if not _sift(here, group, size, address(limits) + 4 * top, address(passed)):
                    continue
                for row in range(top, top + TILE_QUERIES if top + TILE_QUERIES < count else count):
                    bits, (heap, members) = passed[row - top], heap_of(squares, points, row)
                    while bits:
                        point = tile * TILE_POINTS + lowest_bit(bits)
                        bits &= bits - 1
                        measured += 1
                        square = _square(x, point, queries, row, weights) if point < len(x) else np.inf
                        if square < heap[0]:
                            replace_farthest(heap, members, squares.shape[1], square, point)
                            bound = bound_of(heap, squares.shape[1], has_spare)
                            if bound + lengths[row] < _HUGE:
                                limits[row] = bound * (1 + 2.0**-22) - lengths[row] + _TINY
    for row in range(count):
        heap, members = heap_of(squares, points, row)
        sort_heap(heap, members, squares.shape[1])
    return measured
