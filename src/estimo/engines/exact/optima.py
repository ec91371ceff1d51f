"""Where a function in pieces is highest."""

from collections.abc import Callable, Sequence
from itertools import islice, permutations
from typing import NamedTuple

import sympy as sp

from estimo.engines.exact.algebra import is_zero, logarithm, normal
from estimo.engines.exact.basics import Sym, is_finite
from estimo.engines.exact.limits import limit
from estimo.engines.exact.marginals import MOST_ORDERS
from estimo.engines.exact.pieces import Piece, Stretch, alongside, partition, slices, substituted
from estimo.engines.exact.regions import Region
from estimo.engines.exact.series import MOST_TERMS
from estimo.engines.exact.signs import cases, comparisons, narrowed, sign
from estimo.engines.exact.solving import Cell, cells
from estimo.errors import NoClosedForm

Slope = Callable[[Sym, Sym, Region], Sym]
"""From a value, a variable and a region, something with the sign of the derivative."""


class Peak(NamedTuple):
    region: Region
    place: Sym
    height: Sym


def slope(value: Sym, variable: Sym, region: Region) -> Sym:
    return normal(sp.diff(value, variable), region)


def log_slope(value: Sym, variable: Sym, region: Region) -> Sym:
    """For a positive function. It is free of the factors that do not move."""
    moving = value.as_independent(variable, as_Add=False)[1]
    return slope(logarithm(moving * (sign(moving, region) or 1), region), variable, region)


def peaks(pieces: Sequence[Piece], variable: Sym, rise: Slope = log_slope) -> list[Peak]:
    """The highest point, for each region of the other variables in which there is one."""
    if variable.is_integer:
        return _whole_peaks(pieces, variable)
    marked = []
    for region, value in partition(pieces):
        change = rise(value, variable, region)
        ways = [(region, 0)] if change == 0 else [(case, 1 if up else -1) for case, up in cases(change, region)]
        marked += [Piece(case, sp.Tuple(value, way)) for case, way in ways]
    return [peak for region, row in slices(marked, variable) for peak in _highest(_local_peaks(row, variable, region))]


def _local_peaks(row: list[Stretch], variable: Sym, region: Region) -> list[Peak]:
    def holds(margin: Sym) -> bool:
        if (known := sign(margin, region)) is None:
            raise NoClosedForm("the height at an end is not known")
        return known > 0

    def height(stretch: Stretch, way: int) -> Sym:
        end, within = stretch.high if way > 0 else stretch.low, Cell(region, *stretch[:2]).region(variable)
        return limit(stretch.values[0][0], variable, end, -way, within, holds)

    def runs_on(place: int, way: int) -> bool:
        """Whether the function goes on into the next stretch that way, with no gap or step."""
        if not 0 <= place + way < len(row):
            return False
        first, second = (row[i] for i in sorted([place, place + way]))
        if first.high != second.low:
            return False
        return first.values[0][0] == second.values[0][0] or is_zero(height(first, 1) - height(second, -1), region)

    found, ways = [], [int(stretch.values[0][1]) for stretch in row]
    for place, (stretch, way) in enumerate(zip(row, ways, strict=True)):
        if way == 0:
            if (runs_on(place, -1) and ways[place - 1] <= 0) or (runs_on(place, 1) and ways[place + 1] > 0):
                continue
            last = place
            while runs_on(last, 1) and ways[last + 1] == 0:
                last += 1
            found.append(Peak(region, (stretch.low + row[last].high) / 2, stretch.values[0][0]))
        elif not (runs_on(place, way) and (way < 0 or ways[place + 1] >= 0)):
            end = stretch.high if way > 0 else stretch.low
            found.append(Peak(region, end, height(stretch, way) if is_finite(end) else sp.oo))
    if any(not is_finite(peak.place) for peak in found):
        if len(found) > 1:
            raise NoClosedForm("a peak cannot be compared with the limit far out")
        return []
    return found


def _highest(candidates: list[Peak]) -> list[Peak]:
    """Of peaks in one region. A tie goes to the first."""
    best = candidates[:1]
    for other in candidates[1:]:
        found = []
        for peak in best:
            if is_finite(gap := peak.height - other.height):
                outcomes = comparisons(normal(gap, peak.region), peak.region)
            else:
                outcomes = [(peak.region, not is_finite(peak.height))]
            found += [(peak if stays else other)._replace(region=case) for case, stays in outcomes]
        best = found
    return best


def outcomes(pieces: Sequence[Piece], variable: Sym) -> list[tuple[Region, dict[Sym, Sym]]] | None:
    """The value at each whole number, if they are few."""
    ends = [end for region, _ in pieces for cell in cells(region, variable) for end in cell[1:]]
    known = [end for end in ends if end.is_number]
    if not known or not all(map(is_finite, known)) or max(known) - min(known) >= MOST_TERMS:
        return None
    places = [sp.Integer(place) for place in range(min(known), max(known) + 1)]
    if any(sign(end - places[0], ()) is None for end in ends) and not _is_within(pieces, variable, places):
        return None
    found = alongside(*(substituted(pieces, {variable: place}) for place in places))
    return [(region, dict(zip(places, values, strict=True))) for region, values in found]


def _is_within(pieces: Sequence[Piece], variable: Sym, places: list[Sym]) -> bool:
    margins = variable - places[0], places[-1] - variable
    return all(sign(margin, region) == 1 for region, _ in pieces for margin in margins)


def _whole_peaks(pieces: Sequence[Piece], variable: Sym) -> list[Peak]:
    if (listed := outcomes(pieces, variable)) is not None:
        rows = ([Peak(region, *item) for item in values.items() if item[1] != 0] for region, values in listed)
        return [peak for row in rows for peak in _highest(row)]
    if len(pieces) != 1:
        raise NoClosedForm("the peak of a discrete function in pieces is not known")
    # The peak is the last place at which the function has not fallen.
    real = sp.Symbol("~place", real=True)

    def step(value: Sym, _: Sym, region: Region) -> Sym:
        return normal(value / value.xreplace({real: real - 1}) - 1, region)

    found = peaks(substituted(pieces, {variable: real}), real, step)
    return [Peak(region, sp.floor(at), pieces[0].value.xreplace({variable: sp.floor(at)})) for region, at, _ in found]


def joint_peaks(
    pieces: Sequence[Piece], variables: Sequence[Sym], bounded: bool, rise: Slope = log_slope
) -> list[Piece]:
    """The places of several variables, as tuples. If `bounded`, a peak of infinite height is none."""
    failure = NoClosedForm("there is no maximum")
    for order in islice(permutations(variables), MOST_ORDERS):
        try:
            if found := _profiled(pieces, order, bounded, rise):
                return [Piece(region, sp.Tuple(*(places[name] for name in variables))) for region, places in found]
        except NoClosedForm as error:
            failure = error
    raise failure


def _profiled(
    pieces: Sequence[Piece], order: Sequence[Sym], bounded: bool, rise: Slope
) -> list[tuple[Region, dict[Sym, Sym]]]:
    first, *rest = order
    inner = [peak for peak in peaks(pieces, first, rise) if is_finite(peak.height) or not (bounded or rest)]
    if not rest:
        return [(peak.region, {first: peak.place}) for peak in inner]
    found = []
    for outer, places in _profiled([Piece(region, height) for region, _, height in inner], rest, bounded, rise):
        # The outer peak may lie on the edge of an inner region, so these are taken with their edges.
        closed = [Piece(tuple(given._replace(strict=False) for given in region), at) for region, at, _ in inner]
        options = [(narrowed(outer, *region), at) for region, at in substituted(closed, places)]
        found += [(region, places | {first: normal(at, region)}) for region, at in options if region is not None]
    return found
