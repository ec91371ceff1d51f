"""The vector loops of the adaptive filters, each written once for real and for complex numbers.

Complex numbers lie in a vector as they do in memory, real and imaginary parts in turn. Loops read whole vectors, so
every row is followed by at least PADDING finite values.
"""

from itertools import combinations_with_replacement
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from estimo.kernels.machine import DOUBLE, INT32, LANES, VECTOR, call, intrinsic, load, shuffle, splat, store, times
from estimo.kernels.tiles import lane_sums


class _Arithmetic:
    """Emits vector arithmetic on one type of number. A number is the list of its parts: one, or two if complex."""

    def __init__(self, builder: Any, kind: Any) -> None:
        self.builder, self.parts = builder, 1 + (kind == types.complex128)
        self.alternating = ir.Constant(VECTOR, [1.0, -1.0] * (LANES // 2))

    def pointers(self, *locations: Any) -> list[Any]:
        return [self.builder.inttoptr(location, DOUBLE.as_pointer()) for location in locations]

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
            total = call(self.builder, f"llvm.fmuladd.v{LANES}f64", VECTOR, weight, form, total)
        return total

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
def update_and_look_ahead(_: Any, weights: Any, old: Any, new: Any, stride: Any, size: Any, gains: Any, keep: Any) -> Any:
    """weights = keep * weights + sum(gains[i] * conj(row i from `old`)), and inner products of the rows from `new`.

    Rows hold `size` numbers and lie `stride` bytes apart. Returns the product of each new row with the new weights,
    and the products conj(row i) . row j, at i * len(gains) + j for i <= j.
    """
    count, kind = gains.count, gains.dtype
    result = types.Tuple([gains, types.UniTuple(kind, count * count)])

    def emit(context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        weights, old, new, stride, size, gains, keep = args
        do = _Arithmetic(builder, kind)
        (weights,) = do.pointers(weights)
        old, new = (do.pointers(*(builder.add(at, times(builder, i, stride)) for i in range(count))) for at in (old, new))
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
            store(builder, updated, weights, offset)
            rows = [read(row) for row in new]
            for sums, row in zip(outputs, rows, strict=True):
                do.accumulate(sums, updated, row)
            for (i, j), sums in pairs.items():
                do.accumulate(sums, rows[i][0], rows[j])

        length = times(builder, do.parts, size)
        whole = builder.udiv(length, size.type(LANES))
        with cgutils.for_range(builder, whole) as loop:
            visit(times(builder, LANES, loop.index))
        left = builder.urem(length, size.type(LANES))
        with builder.if_then(builder.icmp_signed(">", left, size.type(0))):
            lanes = ir.Constant(VECTOR, [float(lane) for lane in range(LANES)])
            inside = builder.fcmp_ordered("<", lanes, splat(builder, builder.sitofp(left, DOUBLE)))
            visit(times(builder, LANES, whole), inside)
        totals = do.totals([(sums, False) for sums in outputs] + [(sums, True) for sums in pairs.values()])
        values = [do.join([*parts, DOUBLE(0.0)][: do.parts]) for parts in totals]
        products = dict(zip(pairs, values[count:], strict=True))
        square = [products[min(i, j), max(i, j)] for i in range(count) for j in range(count)]
        halves = [cgutils.pack_array(builder, half) for half in (values[:count], square)]
        return context.make_tuple(builder, result, halves)

    return result(*[types.intp] * 5, gains, types.float64), emit


def _vector_of(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(DOUBLE, len(values)), None)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, INT32(lane))
    return vector


def _running_sums(builder: Any, vector: Any) -> Any:
    count, span = vector.type.count, 1
    while span < count:
        lanes = [lane - span if lane >= span else count for lane in range(count)]
        vector, span = builder.fadd(vector, shuffle(builder, vector, ir.Constant(vector.type, None), lanes)), 2 * span
    return vector


@intrinsic
def update_factors(
    _: Any, vectors: Any, reals: Any, pitch: Any, size: Any, rows: Any, variance: Any, keep: Any, error: Any
) -> Any:
    """Bierman's update of the weights and of P = U diag(1 / information) U^H, for one measurement of this variance.

    `vectors` has rows of `pitch` numbers: the weights, the sum of each regressor's squares, room for the gain, and
    the columns of U. `reals` has the information, the part of it that came from data, and the parts of U^T row.
    `rows` holds the addresses of this row, whose squares are summed, and of the next, for which U^T row is left.
    The information is multiplied by `keep`. Returns the next output, and the variance of this error.
    """
    result = types.Tuple([error, types.float64])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors, reals, pitch, size, rows, variance, keep, error = args
        do = _Arithmetic(builder, signature.args[-1])
        span, number = LANES // do.parts, size.type
        row, following = do.pointers(*cgutils.unpack_tuple(builder, rows))
        gap = times(builder, do.parts, pitch)
        vectors, reals = do.pointers(vectors, reals)
        weights, squares, gain, columns = (builder.gep(vectors, [times(builder, i, gap)]) for i in range(4))
        blocks = builder.udiv(builder.add(size, number(span - 1)), number(span))
        running = cgutils.alloca_once_value(builder, variance)

        def coefficients(first: Any) -> tuple[list[Any], list[list[Any]], list[list[Any]]]:
            """For `span` columns: where U^T row is, and the multiples of the gain and of the column that each adds."""
            information, measured, *places = (
                builder.bitcast(
                    builder.gep(reals, [builder.add(first, times(builder, i, pitch))]),
                    ir.VectorType(DOUBLE, span).as_pointer(),
                )
                for i in range(2 + do.parts)
            )
            projected = [builder.load(place, align=8) for place in places]
            scaled = [builder.fdiv(part, builder.load(information, align=8)) for part in projected]

            def times_projected(parts: list[Any]) -> Any:
                real, *imaginary = map(builder.fmul, parts, projected)
                return builder.fadd(real, *imaginary) if imaginary else real

            start = _vector_of(builder, [builder.load(running)] * span)
            after = builder.fadd(start, _running_sums(builder, times_projected(scaled)))
            builder.store(builder.extract_element(after, INT32(span - 1)), running)
            before = shuffle(builder, after, start, [span, *range(span - 1)])
            shares = [builder.fdiv(part, before) for part in projected]
            for place in (information, measured):
                total = builder.fadd(builder.load(place, align=8), times_projected(shares))
                builder.store(builder.fmul(total, _vector_of(builder, [keep] * span)), place, align=8)
            of_gain, of_column = (
                [do.factor([builder.extract_element(part, INT32(lane)) for part in parts]) for lane in range(span)]
                for parts in (list(map(builder.fneg, shares)), [scaled[0], *map(builder.fneg, scaled[1:])])
            )
            return places, of_gain, of_column

        with cgutils.for_range(builder, blocks) as block:
            first = times(builder, span, block.index)
            places, of_gain, of_column = coefficients(first)
            starts = [builder.gep(columns, [builder.mul(builder.add(first, number(j)), gap)]) for j in range(span)]
            products = [do.sums() for _ in starts]
            store(builder, ir.Constant(VECTOR, None), gain, times(builder, LANES, block.index))
            with cgutils.for_range(builder, builder.add(block.index, number(1))) as loop:
                offset = times(builder, LANES, loop.index)
                total, ahead = load(builder, gain, offset), do.forms(load(builder, following, offset))
                for j, start in enumerate(starts):
                    column = load(builder, start, offset)
                    updated = do.add_multiple(column, of_gain[j], do.forms(total))
                    total = do.add_multiple(total, of_column[j], do.forms(column))
                    store(builder, updated, start, offset)
                    do.accumulate(products[j], updated, ahead)
                store(builder, total, gain, offset)
            totals = do.totals([(sums, False) for sums in products])
            for part, place in enumerate(places):
                builder.store(_vector_of(builder, [parts[part] for parts in totals]), place, align=8)

        variance, output = builder.load(running), do.sums()
        step = do.factor([builder.fdiv(part, variance) for part in do.split(error)])
        with cgutils.for_range(builder, blocks) as loop:
            offset = times(builder, LANES, loop.index)
            updated = do.add_multiple(load(builder, weights, offset), step, do.forms(load(builder, gain, offset)))
            store(builder, updated, weights, offset)
            do.accumulate(output, updated, do.forms(load(builder, following, offset)))
            values = [load(builder, row, offset)]
            store(builder, do.add_multiple(load(builder, squares, offset), values, values), squares, offset)
        return context.make_tuple(builder, result, [do.join(do.totals([(output, False)])[0]), variance])

    return result(*[types.intp] * 4, types.UniTuple(types.intp, 2), types.float64, types.float64, error), emit
