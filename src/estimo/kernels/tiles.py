"""The register tiles at the heart of the Gram kernel."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from estimo.kernels.machine import (
    DOUBLE,
    INT32,
    LANES,
    REGISTERS,
    call,
    emit_fma,
    intrinsic,
    load,
    pointer_to,
    shuffle,
    splat,
    store,
    times,
)

TILE = 3 if REGISTERS == 32 else 2
ROW_TILE = 6


def _halve(builder: Any, first: Any, second: Any, span: int) -> tuple[Any, Any]:
    """Swap the off-diagonal `span`-wide pieces of two vectors: one step of a transposition."""
    keep = [lane + LANES - span if lane & span else lane for lane in range(LANES)]
    return shuffle(builder, first, second, keep), shuffle(builder, first, second, [lane + span for lane in keep])


def lane_sums(builder: Any, vectors: list[Any]) -> list[Any]:
    """The sum of each vector's lanes, sharing the shuffles among LANES vectors at a time."""
    sums = []
    for start in range(0, len(vectors), LANES):
        group, span = vectors[start : start + LANES], 1
        count = len(group)
        while span < LANES:
            pairs = zip(group[::2], [*group[1::2], group[-1]], strict=False)
            group, span = [builder.fadd(*_halve(builder, *pair, span)) for pair in pairs], 2 * span
        sums += [builder.extract_element(group[0], INT32(lane)) for lane in range(count)]
    return sums


def _products(entries: list[tuple[int, int]]) -> Any:
    @intrinsic
    def products(_: Any, left: Any, right: Any, pitch: Any, steps: Any, out: Any, width: Any, ahead: Any) -> Any:
        """Double-double inner products of the columns at `left` with those at `right`, all values within [-1, 1].

        Columns lie `pitch` values apart and hold `steps` vectors. `out` takes TILE rows of high parts, then TILE of
        low parts, each `width` long. Each step also prefetches one vector, from address `ahead` on.

        Every sum starts from a bias larger than anything added to it. Then the change in the sum is exact, and a
        second fused multiply-add recovers what rounding dropped: four operations a product in place of ten.
        """

        def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
            left, right, pitch, steps, out, width, ahead = args
            left, right, out = (pointer_to(builder, location) for location in (left, right, out))
            bias = splat(builder, builder.sitofp(times(builder, 2 * LANES, steps), DOUBLE))
            highs = [cgutils.alloca_once_value(builder, bias) for _ in entries]
            lows = [cgutils.alloca_once_value(builder, ir.Constant(bias.type, None)) for _ in entries]
            with cgutils.for_range(builder, steps) as loop:
                line = pointer_to(builder, builder.add(ahead, times(builder, 8 * LANES, loop.index)))
                call(builder, "llvm.prefetch.p0", ir.VoidType(), line, INT32(0), INT32(2), INT32(1))
                row = times(builder, LANES, loop.index)
                a, b = (
                    {i: load(builder, side, builder.add(row, times(builder, i, pitch))) for i in sorted(set(used))}
                    for side, used in zip((left, right), zip(*entries, strict=True), strict=True)
                )
                for (i, j), high, low in zip(entries, highs, lows, strict=True):
                    before = builder.load(high)
                    after = emit_fma(builder, a[i], b[j], before)
                    dropped = emit_fma(builder, a[i], b[j], builder.fsub(before, after))
                    builder.store(after, high)
                    builder.store(builder.fadd(builder.load(low), dropped), low)
            vectors = [builder.fsub(builder.load(high), bias) for high in highs] + [builder.load(low) for low in lows]
            places = entries + [(i + TILE, j) for i, j in entries]
            for (i, j), total in zip(places, lane_sums(builder, vectors), strict=True):
                builder.store(total, builder.gep(out, [builder.add(times(builder, i, width), width.type(j))]))

        return types.void(*[types.intp] * 7), emit

    return products


square_products = _products([(i, j) for i in range(TILE) for j in range(TILE)])
triangle_products = _products([(i, j) for i in range(TILE) for j in range(i, TILE)])
row_products = _products([(0, j) for j in range(ROW_TILE)])
half_row_products = _products([(0, j) for j in range(ROW_TILE // 2)])


@intrinsic
def transpose(_: Any, source: Any, stride: Any, target: Any, pitch: Any) -> Any:
    """Copy LANES rows of LANES values, `stride` bytes apart, into columns that lie `pitch` values apart."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
        source, stride, target, pitch = args
        starts = [pointer_to(builder, builder.add(source, times(builder, i, stride))) for i in range(LANES)]
        vectors, span = [load(builder, start, pitch.type(0)) for start in starts], 1
        while span < LANES:
            for i in (i for i in range(LANES) if not i & span):
                vectors[i], vectors[i + span] = _halve(builder, vectors[i], vectors[i + span], span)
            span *= 2
        for i, vector in enumerate(vectors):
            store(builder, vector, pointer_to(builder, target), times(builder, i, pitch))

    return types.void(*[types.intp] * 4), emit
