"""The vector loop of RLS."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from estimo.kernels.adaptive import TINY
from estimo.kernels.lanes import Arithmetic, loop
from estimo.kernels.machine import DOUBLE, INT32, LANES, VECTOR, intrinsic, load, shuffle, store, times

# The rows of `reals`: the information, and the part of it that came from data. The others come in pairs, for real and
# imaginary parts: U^T row, the multiple of the gain that each column is to add, and the multiple of each column that
# the gain is to add.
INFORMATION, MEASURED = range(2)
PROJECTED, _OF_GAIN, _OF_COLUMN, ROWS = range(2, 9, 2)
_SIDE = 8


def entry(i: Any, j: Any) -> Any:
    """Where U[i, j] is, for i <= j. Square tiles lie in the order of the sweep, so that it needs just one address."""
    panel = j // _SIDE
    return ((panel * (panel + 1) // 2 + i // _SIDE) * _SIDE + j % _SIDE) * _SIDE + i % _SIDE


def _vector_of(builder: Any, values: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(DOUBLE, len(values)), None)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, INT32(lane))
    return vector


def _sums_before(builder: Any, vector: Any, carry: Any) -> Any:
    """For each lane, the number at `carry` plus the earlier lanes. That number then gains them all."""
    count, span = vector.type.count, 1
    while span < count:
        lanes = [lane - span if lane >= span else count for lane in range(count)]
        vector, span = builder.fadd(vector, shuffle(builder, vector, ir.Constant(vector.type, None), lanes)), 2 * span
    start = _vector_of(builder, [builder.load(carry)] * count)
    after = builder.fadd(start, vector)
    builder.store(builder.extract_element(after, INT32(count - 1)), carry)
    return shuffle(builder, after, start, [count, *range(count - 1)])


def _inner(builder: Any, a: list[Any], b: list[Any]) -> Any:
    """The real part of conj(a) * b, for numbers given as their parts."""
    return reduce(builder.fadd, map(builder.fmul, a, b))


class _Update:
    """Emits the stages of `update_factors`. Each goes through the columns in blocks of a vector's worth of numbers."""

    def __init__(self, do: Arithmetic, vectors: Any, reals: Any, pitch: Any, size: Any) -> None:
        self.do, self.builder, self.pitch, self.size, self.number = do, do.builder, pitch, size, size.type
        builder, self.span = do.builder, LANES // do.parts
        self.gap, (vectors, self.reals) = times(builder, do.parts, pitch), do.pointers(vectors, reals)
        rows = (builder.gep(vectors, [times(builder, i, self.gap)]) for i in range(4))
        self.weights, self.squares, self.gain, self.columns = rows

    def blocks(self, stop: Any = None) -> Any:
        """A loop over the first column of each block."""
        return loop(self.builder, stop or self.size, self.span)

    def offset(self, row: int, first: Any) -> Any:
        return self.builder.add(first, times(self.builder, row, self.pitch))

    def read(self, row: int, first: Any, kind: Any = None) -> list[Any]:
        kind = kind or ir.VectorType(DOUBLE, self.span)
        return [load(self.builder, self.reals, self.offset(row + part, first), kind) for part in range(self.do.parts)]

    def write(self, row: int, first: Any, parts: Iterable[Any]) -> None:
        for index, part in enumerate(parts, row):
            store(self.builder, part, self.reals, self.offset(index, first))

    def entry(self, i: Any, j: Any) -> Any:
        """The address of U[i, j], as the function `entry` places it."""
        builder, side = self.builder, self.number(_SIDE)
        panel = builder.udiv(j, side)
        earlier = builder.udiv(builder.mul(panel, builder.add(panel, self.number(1))), self.number(2))
        column = builder.add(builder.mul(builder.add(earlier, builder.udiv(i, side)), side), builder.urem(j, side))
        index = builder.add(builder.mul(column, side), builder.urem(i, side))
        return builder.gep(self.columns, [times(builder, self.do.parts, index)])

    def measure(self, variance: Any, keep: Any) -> Any:
        """Update the information and find the multiples. Returns the variance of the error."""
        builder, running = self.builder, cgutils.alloca_once_value(self.builder, variance)
        with self.blocks() as first:
            projected = self.read(PROJECTED, first)
            known = [self.read(row, first)[0] for row in (INFORMATION, MEASURED)]
            # The inverse is ready long before `projected`. TINY keeps it finite.
            one, tiny = (ir.Constant(known[0].type, [value] * self.span) for value in (1.0, TINY))
            inverse = builder.fdiv(one, builder.select(builder.fcmp_ordered(">", known[0], tiny), known[0], tiny))
            scaled = [builder.fmul(part, inverse) for part in projected]
            before = _sums_before(builder, _inner(builder, scaled, projected), running)
            of_gain = [builder.fdiv(builder.fneg(part), before) for part in projected]
            self.write(_OF_COLUMN, first, [scaled[0], *map(builder.fneg, scaled[1:])])
            self.write(_OF_GAIN, first, of_gain)
            loss, kept = _inner(builder, of_gain, projected), _vector_of(builder, [keep] * self.span)
            self.write(INFORMATION, first, [builder.fmul(builder.fsub(old, loss), kept) for old in known])
        return builder.load(running)

    def sweep(self, following: Any) -> None:
        """Update U, leaving the gain and U^T following."""
        builder, do = self.builder, self.do
        with self.blocks() as first:
            indices = [builder.add(first, self.number(j)) for j in range(self.span)]
            of_gain, of_column = (
                [do.factor(self.read(row, j, DOUBLE)) for j in indices] for row in (_OF_GAIN, _OF_COLUMN)
            )
            products = [do.sums() for _ in indices]

            def visit(i: Any, total: Any = None) -> None:
                offset, tile = times(builder, do.parts, i), self.entry(i, first)
                total, ahead = total or load(builder, self.gain, offset), do.forms(load(builder, following, offset))
                for j in range(self.span):
                    column = load(builder, tile, place := self.number(j * _SIDE * do.parts))
                    updated = do.add_multiple(column, of_gain[j], do.forms(total))
                    total = do.add_soon(total, of_column[j], do.forms(column))
                    store(builder, updated, tile, place)
                    do.accumulate(products[j], updated, ahead)
                store(builder, total, self.gain, offset)

            visit(first, ir.Constant(VECTOR, None))
            with self.blocks(first) as i:
                visit(i)
            totals = do.totals([(sums, False) for sums in products])
            self.write(PROJECTED, first, [_vector_of(builder, list(parts)) for parts in zip(*totals, strict=True)])

    def adapt(self, row: Any, following: Any, step: list[Any]) -> list[Any]:
        """Add `step` times the gain to the weights, and sum the row's squares. Returns the following output."""
        builder, do = self.builder, self.do
        output, factor = do.sums(), do.factor(step)
        with self.blocks() as first:
            offset = times(builder, do.parts, first)
            weights, gain, squares, values = (
                load(builder, at, offset) for at in (self.weights, self.gain, self.squares, row)
            )
            weights = do.add_multiple(weights, factor, do.forms(gain))
            do.accumulate(output, weights, do.forms(load(builder, following, offset)))
            store(builder, weights, self.weights, offset)
            store(builder, do.add_multiple(squares, [values], [values]), self.squares, offset)
        return do.totals([(output, False)])[0]


@intrinsic
def update_factors(_: Any, state: Any, rows: Any, variance: Any, keep: Any, error: Any) -> Any:
    """Bierman's update of the weights and of P = U diag(1 / information) U^H, for one measurement of this variance.

    `state` holds the addresses of the weights and of the information, the length of a row, and the number of weights.
    After the weights come a row for each regressor's sum of squares, a row for the gain, and U.
    `rows` holds the addresses of this regressor row and the next. The information is multiplied by `keep`.
    Returns the next output, and the variance of this error.
    """
    result = types.Tuple([error, types.float64])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        state, rows, variance, keep, error = args
        do = Arithmetic(builder, signature.args[-1])
        update = _Update(do, *cgutils.unpack_tuple(builder, state))
        row, following = do.pointers(*cgutils.unpack_tuple(builder, rows))
        variance = update.measure(variance, keep)
        update.sweep(following)
        output = update.adapt(row, following, [builder.fdiv(part, variance) for part in do.split(error)])
        return context.make_tuple(builder, result, [do.join(output), variance])

    return result(types.UniTuple(types.intp, 4), types.UniTuple(types.intp, 2), *[types.float64] * 2, error), emit
