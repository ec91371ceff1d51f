"""Vector arithmetic written once for real and for complex numbers, and the loop of LMS in it.

Complex numbers lie in a vector as they do in memory, real and imaginary parts in turn. Loops read whole vectors, so
every row is followed by at least PADDING finite values.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations_with_replacement
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from estimo.kernels.machine import (
    DOUBLE,
    LANES,
    VECTOR,
    emit_fused,
    intrinsic,
    keep_rolled,
    lane_numbers,
    load,
    pointer_to,
    shuffle,
    splat,
    store,
    times,
)
from estimo.kernels.tiles import lane_sums


@contextmanager
def loop(builder: Any, stop: Any, step: int) -> Iterator[Any]:
    """A loop from 0 that LLVM leaves rolled. These loops are short, and unrolled they run a third slower."""
    with cgutils.for_range_slice(builder, stop.type(0), stop, stop.type(step)) as (index, _):
        keep_rolled(builder)
        yield index


class Arithmetic:
    """Emits vector arithmetic on one type of number. A number is the list of its parts: one, or two if complex."""

    def __init__(self, builder: Any, kind: Any) -> None:
        self.builder, self.parts = builder, 1 + (kind == types.complex128)
        self.alternating = ir.Constant(VECTOR, [1.0, -1.0] * (LANES // 2))

    def pointers(self, *locations: Any) -> list[Any]:
        return [pointer_to(self.builder, location) for location in locations]

    def split(self, number: Any) -> list[Any]:
        return cgutils.unpack_tuple(self.builder, number, 2) if self.parts == 2 else [number]

    def join(self, parts: list[Any]) -> Any:
        return cgutils.make_anonymous_struct(self.builder, parts) if self.parts == 2 else parts[0]

    def forms(self, vector: Any) -> list[Any]:
        """The vector, and for complex numbers also the vector with their parts exchanged."""
        return [vector, shuffle(self.builder, vector, vector, [lane ^ 1 for lane in range(LANES)])][: self.parts]

    def factor(self, number: list[Any], conjugating: bool = False) -> list[Any]:
        """What the forms of a vector are weighted by, to multiply it (or its conjugate) by a number."""
        real, *imaginary = (splat(self.builder, part) for part in number)
        if not imaginary:
            return [real]
        if conjugating:
            return [self.builder.fmul(real, self.alternating), imaginary[0]]
        return [real, self.builder.fmul(imaginary[0], self.builder.fneg(self.alternating))]

    def add_multiple(self, total: Any, factor: list[Any], forms: list[Any]) -> Any:
        for weight, form in zip(factor, forms, strict=True):
            total = emit_fused(self.builder, weight, form, total)
        return total

    def add_soon(self, total: Any, factor: list[Any], forms: list[Any]) -> Any:
        """As `add_multiple`, with only an addition waiting for `total`."""
        return self.builder.fadd(
            total, self.add_multiple(self.builder.fmul(factor[0], forms[0]), factor[1:], forms[1:])
        )

    def sums(self, parts: int | None = None) -> list[Any]:
        """Where an inner product is accumulated."""
        return [cgutils.alloca_once_value(self.builder, ir.Constant(VECTOR, None)) for _ in range(parts or self.parts)]

    def accumulate(self, sums: list[Any], vector: Any, forms: list[Any]) -> None:
        for total, form in zip(sums, forms, strict=False):
            self.builder.store(self.add_multiple(self.builder.load(total), [vector], [form]), total)

    def totals(self, products: list[tuple[list[Any], bool]]) -> list[list[Any]]:
        """The value of each inner product, given with whether its first vector is to be conjugated."""
        vectors = []
        for sums, conjugating in products:
            vectors += [self.builder.load(total) for total in sums]
            if len(sums) == 2:
                vectors[conjugating - 2] = self.builder.fmul(vectors[conjugating - 2], self.alternating)
        values = iter(lane_sums(self.builder, vectors))
        return [[next(values) for _ in sums] for sums, _ in products]


@intrinsic
def update_and_look_ahead(
    _: Any, weights: Any, old: Any, new: Any, stride: Any, size: Any, gains: Any, keep: Any
) -> Any:
    """weights = keep * weights + sum(gains[i] * conj(row i from `old`)), and inner products of the rows from `new`.

    Rows hold `size` numbers and lie `stride` bytes apart. Returns the product of each new row with the new weights,
    and the products conj(row i) . row j, at i * len(gains) + j for i <= j.
    """
    count, kind = gains.count, gains.dtype
    result = types.Tuple([gains, types.UniTuple(kind, count * count)])

    def emit(context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        weights, old, new, stride, size, gains, keep = args
        do = Arithmetic(builder, kind)
        (weights,) = do.pointers(weights)
        old, new = (
            do.pointers(*(builder.add(at, times(builder, i, stride)) for i in range(count))) for at in (old, new)
        )
        factors = [do.factor(do.split(gain), conjugating=True) for gain in cgutils.unpack_tuple(builder, gains)]
        outputs = [do.sums() for _ in range(count)]
        pairs = {(i, j): do.sums(1 if i == j else None) for i, j in combinations_with_replacement(range(count), 2)}
        zero = ir.Constant(VECTOR, None)

        def visit(offset: Any, inside: Any = None) -> None:
            def read(row: Any) -> list[Any]:
                vector = load(builder, row, offset)
                return do.forms(vector if inside is None else builder.select(inside, vector, zero))

            updated = builder.fmul(load(builder, weights, offset), splat(builder, keep))
            for factor, row in zip(factors, old, strict=True):
                updated = do.add_multiple(updated, factor, read(row))
            rows = [read(row) for row in new]
            store(builder, updated, weights, offset)
            for sums, row in zip(outputs, rows, strict=True):
                do.accumulate(sums, updated, row)
            for (i, j), sums in pairs.items():
                do.accumulate(sums, rows[i][0], rows[j])

        length = times(builder, do.parts, size)
        left = builder.urem(length, size.type(LANES))
        with loop(builder, whole := builder.sub(length, left), LANES) as offset:
            visit(offset)
        with builder.if_then(builder.icmp_signed(">", left, size.type(0))):
            inside = builder.fcmp_ordered("<", lane_numbers(), splat(builder, builder.sitofp(left, DOUBLE)))
            visit(whole, inside)
        # Summed apart, so that the rows' products do not wait for the weights.
        totals = do.totals([(sums, False) for sums in outputs]) + do.totals([(sums, True) for sums in pairs.values()])
        values = [do.join([*parts, DOUBLE(0.0)][: do.parts]) for parts in totals]
        products = dict(zip(pairs, values[count:], strict=True))
        square = [products[min(i, j), max(i, j)] for i in range(count) for j in range(count)]
        halves = [cgutils.pack_array(builder, half) for half in (values[:count], square)]
        return context.make_tuple(builder, result, halves)

    return result(*[types.intp] * 5, gains, types.float64), emit
