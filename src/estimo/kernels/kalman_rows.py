"""Short rows of doubles, handled eight at a time.

A row is read and written up to the next multiple of WIDE, so every buffer ends in that much slack, and packed rows
are written in rising order. What lies in the spare lanes never reaches the others.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from estimo.kernels.compiling import helper, inlined
from estimo.kernels.machine import (
    DOUBLE,
    LANES,
    POINTER,
    call,
    emit_fused,
    intrinsic,
    keep_rolled,
    lane_numbers,
    load,
    splat,
    store,
)

WIDE = 8
"""On every machine: LLVM splits a vector that is too wide."""
TALL = 4
"""The rows of a tile. Matrices that are made in tiles end in so many rows of slack."""
BROAD = 2 * WIDE if LANES == WIDE else WIDE
"""The lanes of a tile: enough for eight registers of sums, so that no multiply-add waits for another."""
_VECTOR = ir.VectorType(DOUBLE, WIDE)


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_LANES = _Lanes("kalman_lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _lanewise(operation: Callable[..., Any], *kinds: Any) -> Any:
    """The signature and code of an operation on vectors, for which a number stands for equal lanes."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        return operation(builder, *(arg if arg.type == _VECTOR else splat(builder, arg, _VECTOR) for arg in args))

    return _LANES(*kinds), emit


@intrinsic
def at(_: Any, pointer: Any, offset: Any) -> Any:
    return POINTER(POINTER, types.intp), lambda _context, builder, _sig, args: builder.gep(args[0], [args[1]])


@intrinsic
def get(_: Any, pointer: Any, offset: Any) -> Any:
    return _LANES(POINTER, types.intp), lambda _c, builder, _s, args: load(builder, args[0], args[1], _VECTOR)


@intrinsic
def put(_: Any, pointer: Any, offset: Any, value: Any) -> Any:
    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
        store(builder, args[2], *args[:2])

    return types.void(POINTER, types.intp, _LANES), emit


@intrinsic
def zeros(_: Any) -> Any:
    return _lanewise(lambda _builder: ir.Constant(_VECTOR, None))


@intrinsic
def plus(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(lambda builder, *args: builder.fadd(*args), a, b)


@intrinsic
def times(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(lambda builder, *args: builder.fmul(*args), a, b)


@intrinsic
def over(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(lambda builder, *args: builder.fdiv(*args), a, b)


@intrinsic
def times_plus(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _lanewise(emit_fused, a, b, c)


@intrinsic
def from_lane(_: Any, value: Any, first: Any) -> Any:
    """The vector with zeros before one lane."""

    def keep(builder: Any, lanes: Any, start: Any) -> Any:
        is_kept = builder.fcmp_ordered(">=", lane_numbers(_VECTOR), start)
        return builder.select(is_kept, lanes, ir.Constant(_VECTOR, None))

    return _lanewise(keep, value, types.float64)


@intrinsic
def unless_rounding(_: Any, difference: Any, term: Any) -> Any:
    """The difference, or 0 where it is the rounding of its terms. Times a vast weight, that would swamp the rest."""

    def keep(builder: Any, left: Any, whole: Any) -> Any:
        size, noise = (call(builder, f"llvm.fabs.v{WIDE}f64", _VECTOR, value) for value in (left, whole))
        is_noise = builder.fcmp_ordered("<", size, builder.fmul(noise, ir.Constant(_VECTOR, [2.0**-49] * WIDE)))
        return builder.select(is_noise, ir.Constant(_VECTOR, None), left)

    return _lanewise(keep, difference, term)


@intrinsic
def one_by_one(_: Any) -> Any:
    """`keep_rolled`, for a loop that is written in Python."""
    return types.void(), lambda _context, builder, _sig, _args: keep_rolled(builder)


@helper
def padded(length: int) -> int:
    return (length + WIDE - 1) & -WIDE


@inlined
def copy(out: Any, row: Any, length: int) -> None:
    lane = 0
    while lane < length:
        put(out, lane, get(row, lane))
        lane += WIDE
        one_by_one()


@inlined
def weighted_sum(factors: Any, gap: int, rows: Any, stride: int, count: int) -> Any:
    """One vector of the sum of `count` rows, each times its factor. The factors lie `gap` apart."""
    even, odd, j = zeros(), zeros(), 1
    while j < count:
        even = times_plus(factors[(j - 1) * gap], get(rows, (j - 1) * stride), even)
        odd = times_plus(factors[j * gap], get(rows, j * stride), odd)
        j += 2
        one_by_one()
    if j == count:
        even = times_plus(factors[(j - 1) * gap], get(rows, (j - 1) * stride), even)
    return plus(even, odd)


@inlined
def mix(out: Any, factors: Any, gap: int, rows: Any, stride: int, count: int, length: int) -> None:
    """The whole of that sum."""
    lane = 0
    while lane < length:
        put(out, lane, weighted_sum(factors, gap, at(rows, lane), stride, count))
        lane += WIDE
        one_by_one()


@inlined
def add_multiple(out: Any, base: Any, factor: float, row: Any, length: int) -> None:
    lane = 0
    while lane < length:
        put(out, lane, times_plus(factor, get(row, lane), get(base, lane)))
        lane += WIDE
        one_by_one()


@inlined
def _get_tall(base: Any, stride: int, keep: bool) -> Any:
    if keep:
        return get(base, 0), get(base, stride), get(base, 2 * stride), get(base, 3 * stride)
    return zeros(), zeros(), zeros(), zeros()


@inlined
def _add_tall(sums: Any, factors: Any, down: int, row: Any) -> Any:
    a, b = times_plus(factors[0], row, sums[0]), times_plus(factors[down], row, sums[1])
    return a, b, times_plus(factors[2 * down], row, sums[2]), times_plus(factors[3 * down], row, sums[3])


@inlined
def _put_tall(out: Any, stride: int, sums: Any) -> None:
    put(out, 0, sums[0])
    put(out, stride, sums[1])
    put(out, 2 * stride, sums[2])
    put(out, 3 * stride, sums[3])


@inlined
def tile(
    out: Any,
    base: Any,
    keep: bool,
    stride: int,
    factors: Any,
    down: int,
    gap: int,
    rows: Any,
    apart: int,
    count: int,
    length: int,
) -> None:
    """The first BROAD of `length` lanes of TALL such sums, whose factors start `down` apart, plus `base` if `keep`."""
    left = _get_tall(base, stride, keep)
    if BROAD > WIDE and length > WIDE:
        right = _get_tall(at(base, WIDE), stride, keep)
        for j in range(count):
            left = _add_tall(left, at(factors, j * gap), down, get(rows, j * apart))
            right = _add_tall(right, at(factors, j * gap), down, get(rows, j * apart + WIDE))
            one_by_one()
        _put_tall(at(out, WIDE), stride, right)
    else:
        for j in range(count):
            left = _add_tall(left, at(factors, j * gap), down, get(rows, j * apart))
            one_by_one()
    _put_tall(out, stride, left)
