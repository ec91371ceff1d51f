"""Matrix products of a few long rows, which lie anywhere in memory and are given by their addresses."""

from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from estimo.inputs import Array
from estimo.kernels.compiling import kernel
from estimo.kernels.machine import (
    LANES,
    REGISTERS,
    VECTOR,
    address,
    doubles,
    emit_fused,
    intrinsic,
    load,
    pointer_to,
    splat,
    store,
    times,
)
from estimo.kernels.tiles import lane_sums

_SIDE = 4 if REGISTERS == 32 else 3
_RUN = _SIDE * LANES
_BLOCK = 512


def _tile_rows(builder: Any, top: Any, count: Any) -> list[Any]:
    """The rows of a tile. Past the last row, that one is repeated."""
    rows, last = [builder.add(top, top.type(i)) for i in range(_SIDE)], builder.sub(count, count.type(1))
    return [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]


def _row(builder: Any, table: Any, index: Any) -> Any:
    return pointer_to(builder, builder.load(builder.gep(builder.inttoptr(table, index.type.as_pointer()), [index])))


def _zeros(builder: Any) -> dict[tuple[int, ...], Any]:
    zero = ir.Constant(VECTOR, None)
    return {place: cgutils.alloca_once_value(builder, zero) for place in product(range(_SIDE), repeat=2)}


def _add_outer(builder: Any, sums: dict[tuple[int, ...], Any], left: list[Any], right: list[Any]) -> None:
    for (i, j), total in sums.items():
        builder.store(emit_fused(builder, left[i], right[j], builder.load(total)), total)


@intrinsic
def _combine_tile(
    _: Any, matrix: Any, origin: Any, sources: Any, width: Any, targets: Any, height: Any, top: Any, start: Any
) -> Any:
    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
        matrix, origin, sources, width, targets, height, top, start = args
        matrix, origin = pointer_to(builder, matrix), pointer_to(builder, origin)
        rows, sums = _tile_rows(builder, top, height), _zeros(builder)
        places = [builder.add(start, start.type(k * LANES)) for k in range(_SIDE)]

        def spread(values: Any, index: Any) -> Any:
            return splat(builder, builder.load(builder.gep(values, [index])))

        with cgutils.for_range(builder, width) as loop:
            source, level = _row(builder, sources, loop.index), spread(origin, loop.index)
            values = [builder.fsub(load(builder, source, place), level) for place in places]
            factors = [spread(matrix, builder.add(builder.mul(row, width), loop.index)) for row in rows]
            _add_outer(builder, sums, factors, values)
        outs = [_row(builder, targets, row) for row in rows]
        for (i, k), total in sums.items():
            store(builder, builder.load(total), outs[i], places[k])

    return types.void(*[types.intp] * 8), emit


@kernel
def combine(matrix: Array, origin: Array, sources: Array, targets: Array, length: int) -> None:
    """targets = matrix @ (sources - origin), for rows of at least 32 values that do not overlap."""
    for start in range(0, length, _RUN):
        at = start if start + _RUN < length else length - _RUN
        for top in range(0, len(targets), _SIDE):
            _combine_tile(
                address(matrix),
                address(origin),
                address(sources),
                len(sources),
                address(targets),
                len(targets),
                top,
                at,
            )


@intrinsic
def _cross_tile(_: Any, first: Any, second: Any, weights: Any, start: Any, steps: Any, out: Any) -> Any:
    """Each side is the address of its table, its number of rows and the first row of the tile."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
        weights, start, steps, out = args[2:]
        left, right = (
            [_row(builder, table, row) for row in _tile_rows(builder, top, count)]
            for table, count, top in (cgutils.unpack_tuple(builder, side) for side in args[:2])
        )
        sums = _zeros(builder)
        with cgutils.for_range(builder, steps) as loop:
            place = builder.add(start, times(builder, LANES, loop.index))
            weight = load(builder, pointer_to(builder, weights), place)
            weighted = [builder.fmul(load(builder, row, place), weight) for row in left]
            _add_outer(builder, sums, weighted, [load(builder, row, place) for row in right])
        for k, total in enumerate(lane_sums(builder, list(map(builder.load, sums.values())))):
            builder.store(total, builder.gep(pointer_to(builder, out), [out.type(k)]))

    return types.void(first, second, *[types.intp] * 4), emit


@kernel
def cross(first: Array, second: Array, weights: Array, is_symmetric: bool, out: Array) -> None:
    """out += (first * weights) @ second.T."""
    tile, whole = np.empty(_SIDE * _SIDE), len(weights) // LANES * LANES
    for start in range(0, whole, _BLOCK):
        steps = (_BLOCK if start + _BLOCK < whole else whole - start) // LANES
        for top in range(0, len(first), _SIDE):
            for left in range(top * is_symmetric, len(second), _SIDE):
                one, other = (address(first), len(first), top), (address(second), len(second), left)
                _cross_tile(one, other, address(weights), start, steps, address(tile))
                for k in range(_SIDE * _SIDE):
                    i, j = top + k // _SIDE, left + k % _SIDE
                    if i < len(first) and j < len(second):
                        out[i, j] += tile[k]
    for i in range(len(first)):
        for j in range(len(second)):
            if is_symmetric and j < i:
                out[i, j] = out[j, i]
            else:
                for t in range(whole, len(weights)):
                    out[i, j] += doubles(first[i])[t] * weights[t] * doubles(second[j])[t]
