"""Quantiles of a density in pieces, which need not be normalised."""

from collections.abc import Sequence
from itertools import accumulate

import sympy as sp

from estimo.engines.exact.algebra import is_zero, normal
from estimo.engines.exact.basics import HALF, Sym, coefficients, factored, is_finite
from estimo.engines.exact.marginals import over_cell
from estimo.engines.exact.optima import outcomes
from estimo.engines.exact.pieces import Piece, Stretch, combined, slices
from estimo.engines.exact.regions import Region
from estimo.engines.exact.signs import comparisons
from estimo.engines.exact.solving import Cell, crossing
from estimo.errors import NoClosedForm

_T = sp.Symbol("~quantile", real=True)


def quantile(pieces: Sequence[Piece], variable: Sym, level: Sym) -> list[Piece]:
    if variable.is_integer:
        if (listed := outcomes(pieces, variable)) is None:
            raise NoClosedForm("the quantile of a long discrete distribution is not known")
        return [
            Piece(case, list(masses)[place])
            for region, masses in listed
            for case, place, _ in _reached(list(masses.values()), level, region)
        ]
    found = []
    for outer, row in slices(pieces, variable):
        if level == HALF and (middle := centre(row, variable, outer)) is not None:
            found.append(Piece(outer, middle))
            continue
        masses = [over_cell(sp.Add(*values), variable, Cell(outer, low, high)) for low, high, values in row]
        for region, values in combined(sp.Tuple, *masses):
            for case, place, lacking in _reached(list(values), level, region) if is_finite(values) else ():
                found.append(Piece(case, _within(row[place], variable, lacking, case)))
    return found


def _reached(masses: list[Sym], level: Sym, region: Region) -> list[tuple[Region, int, Sym]]:
    """The place at which the running total reaches its share, and how much it lacks before that place."""
    goal, found, left = level * sp.Add(*masses), [], [region]
    for place, total in enumerate(accumulate(masses)):
        is_last = place == len(masses) - 1
        split = [c for r in left for c in ([(r, True)] if is_last else comparisons(normal(total - goal, r), r))]
        found += [(case, place, goal - total + masses[place]) for case, holds in split if holds]
        left = [case for case, holds in split if not holds]
    return found


def _within(stretch: Stretch, variable: Sym, mass: Sym, region: Region) -> Sym:
    inside = Cell(region, stretch.low, stretch.high).region(_T)
    partial = over_cell(sp.Add(*stretch.values), variable, Cell(inside, stretch.low, _T))
    if len(partial) != 1:
        raise NoClosedForm("the distribution function comes in pieces")
    return crossing(partial[0].value - mass, _T, inside)


def centre(row: list[Stretch], variable: Sym, region: Region) -> Sym | None:
    """The point about which a function is symmetric, if one is found."""
    if is_finite(ends := row[0].low + row[-1].high):
        middle = ends / 2
    elif row[0].low.is_infinite and row[-1].high.is_infinite:
        marks = {row[0].high, row[-1].low} if row[1:] else _marks(normal(sp.Add(*row[0].values), region), variable)
        middle = sp.Add(*marks) / max(len(marks), 1)
    else:
        return None
    for left, right in zip(row, reversed(row), strict=True):
        mirrored = sp.Add(*right.values).xreplace({variable: 2 * middle - variable})
        within = Cell(region, left.low, left.high).region(variable)
        if not (left.high.is_infinite or is_zero(left.high + right.low - 2 * middle, region)):
            return None
        if not is_zero(sp.Add(*left.values) - mirrored, within):
            return None
    return middle


def _marks(expr: Sym, variable: Sym) -> set[Sym]:
    """The zeros of the lines and the tips of the parabolas from which an expression is built."""
    found = coefficients(expr, variable)
    if found is None or len(found) > 3:
        return {mark for arg in expr.args for mark in _marks(arg, variable)}
    return {factored(-found[-2] / found[-1] / (len(found) - 1))} if len(found) > 1 else set()
