"""Any log density as a surface, with exact derivatives."""

from collections.abc import Sequence
from functools import cached_property
from math import inf

import numpy as np

from estimo.engines.likelihood.lines import through_a_line
from estimo.engines.likelihood.surface import EPSILON, Surface
from estimo.engines.likelihood.tape import Data, Tape, in_parts
from estimo.errors import ModelError
from estimo.inputs import Array
from estimo.models.expression import Expr, apply, nodes, symbol, terms_of, total
from estimo.models.leibniz import full_derivative
from estimo.models.records import separate_sums

_INTEGRAL_NOISE = 1e-13


def slope_of(expr: Expr, name: str, complex_symbols: frozenset[str]) -> Expr:
    if (slope := full_derivative(expr, name, complex_symbols)) is None:
        raise ModelError(
            f"The likelihood has no derivative by {name}: a variable is integrated out across jumps that move with it "
            "and cannot be solved for. Give the other unknowns values, or write the density of the observations."
        )
    return slope


class Landscape:
    """A function of some unknowns, compiled. `confines` is minus infinity where they break a constraint."""

    def __init__(self, body: Expr, confines: Expr, unknowns: Sequence[str], complex_symbols: frozenset[str]) -> None:
        self.unknowns, self._complex = tuple(unknowns), complex_symbols
        self._body = separate_sums(body, unknowns)
        self._size = total(apply("abs", t) for t in terms_of(self._body) if not t.symbols.isdisjoint(unknowns))
        self._height = apply("where", apply("eq", confines, 0) & (self._body >= -inf), self._body, -inf)
        self.heights = Tape([self._height, self._size], unknowns, is_hot=len(unknowns) > 1)
        moving = [node for node in nodes([self._body, confines]) if not node.symbols.isdisjoint(unknowns)]
        self.reads_elements = any(node.op == "sum" for node in moving)
        self.has_integrals = any(node.op == "integral" for node in moving)
        self.has_logs = any(node.op == "log" for node in moving)

    @cached_property
    def expansion(self) -> Tape:
        return Tape(self.expanded(), self.unknowns, is_hot=True)

    def expanded(self) -> list[Expr]:
        """The parts of an `Expansion`."""
        names = self.unknowns
        found = [(term, through_a_line(term, names, self._complex)) for term in terms_of(self._body)]
        rest, lines = total(term for term, line in found if not line), [line for _, line in found if line]
        slopes = [slope_of(rest, name, self._complex) for name in names]
        bends = {
            (i, j): -total([slope_of(slopes[i], names[j], self._complex), *(line(i, j) for line in lines)])
            for i in range(len(names))
            for j in range(i, len(names))
        }
        slopes = [total([slope, *(line(i) for line in lines)]) for i, slope in enumerate(slopes)]
        matrix = [bends[min(i, j), max(i, j)] for i in range(len(names)) for j in range(len(names))]
        # The terms are rounded, and so is whatever an unknown is added to.
        reaches = (apply("sqrt", apply("abs", bends[i, i])) * apply("abs", symbol(n)) for i, n in enumerate(names))
        rounding = 2 * EPSILON * (self._size + total(apply("where", reach < 1e13, reach, 1e13) for reach in reaches))
        return [self._height, rounding, *slopes, *matrix]


class Terrain(Surface):
    """A landscape for a batch of data sets."""

    def __init__(
        self, landscape: Landscape, data: Data, low: Array, high: Array, is_scale: Array, periods: Array
    ) -> None:
        self._landscape, self.data, self.low, self.high = landscape, data, low, high
        self.is_scale, self.periods, self.is_costly = is_scale, periods, landscape.has_integrals
        self._width = data.longest if landscape.reads_elements else 1

    def _table(self, tape: Tape, rows: Array, points: Array) -> Array:
        if len(rows) == 1:
            return tape.table(self.data, rows, points)
        # A kernel needs no array of the elements, so its parts are there only to be shared among threads.
        width = self._width // 4 if tape.is_compiled(self.data) else self._width
        return in_parts(lambda *part: [tape.table(self.data, *part)], width, rows, points)[0]

    def heights(self, rows: Array, points: Array) -> Array:
        return self._table(self._landscape.heights, rows, points)[:, 0]

    def expansions(self, rows: Array, points: Array) -> Array:
        table = self._table(self._landscape.expansion, rows, points)
        if self.is_costly:
            table[:, 1] += _INTEGRAL_NOISE * self.data.longest
        return table

    def is_pinpoint(self, rows: Array, points: Array) -> Array:
        if self.is_costly or not (self.is_scale.any() or self._landscape.has_logs):
            return super().is_pinpoint(rows, points)
        drop = self.heights(rows, points) - self.heights(rows, points * (1 + 16 * EPSILON))
        return (drop > self.data.longest) & (drop < np.inf)

    def is_precise(self, rows: Array, points: Array) -> Array:
        return ~(EPSILON * self._table(self._landscape.heights, rows, points)[:, 1] > 1e-7 * self.data.longest)
