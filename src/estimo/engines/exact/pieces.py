"""Functions in pieces. Where the pieces of a list overlap they add up, and outside them all it is zero."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import sympy as sp

from estimo.engines.exact.algebra import is_zero
from estimo.engines.exact.basics import Sym
from estimo.engines.exact.regions import Region, symbols_of
from estimo.engines.exact.signs import comparisons, narrowed, reduced, where, without
from estimo.engines.exact.solving import Cell, cells


class Piece(NamedTuple):
    region: Region
    value: Sym


class Stretch(NamedTuple):
    low: Sym
    high: Sym
    values: list[Sym]
    """Those of the pieces that cover it."""


def symbols_in(pieces: Iterable[Piece]) -> set[Sym]:
    return {symbol for region, value in pieces for symbol in symbols_of(region) | value.free_symbols}


def combined(operation: Callable[..., Sym], *functions: Sequence[Piece]) -> list[Piece]:
    """An operation on the values of some functions, wherever each has a piece."""
    found: list[tuple[Region, tuple[Sym, ...]]] = [((), ())]
    for pieces in functions:
        found = [
            (both, (*values, piece.value))
            for region, values in found
            for piece in pieces
            if (both := narrowed(region, *piece.region) if region else piece.region) is not None
        ]
    return [Piece(region, operation(*values)) for region, values in found]


def _overlay(regions: Iterable[Region]) -> list[tuple[Region, list[int]]]:
    """Regions that do not overlap, each with the places of the given ones that cover it."""
    parts: list[tuple[Region, list[int]]] = []
    for place, region in enumerate(regions):
        cut, uncovered = [], [region]
        for part, members in parts:
            both = narrowed(part, *region)
            if both is None:
                cut.append((part, members))
            else:
                cut += [(both, [*members, place]), *((left, members) for left in without(part, region))]
                uncovered = [left for rest in uncovered for left in without(rest, part)]
        parts = cut + [(rest, [place]) for rest in uncovered]
    return [(reduced(part), members) for part, members in parts]


def partition(pieces: Sequence[Piece]) -> list[Piece]:
    """The same function, in pieces that do not overlap."""
    parts = _overlay(piece.region for piece in pieces)
    return [Piece(part, sp.Add(*(pieces[place].value for place in members))) for part, members in parts]


def alongside(*functions: Sequence[Piece]) -> list[tuple[Region, list[Sym]]]:
    """The values of several functions, in regions that do not overlap and where some function has a piece."""
    owned = [(owner, piece) for owner, pieces in enumerate(functions) for piece in pieces]
    found = []
    for part, members in _overlay(piece.region for _, piece in owned):
        present = [owned[place] for place in members]
        found.append((part, [sp.Add(*(p.value for who, p in present if who == i)) for i in range(len(functions))]))
    return found


def substituted(pieces: Iterable[Piece], values: dict[Sym, Sym]) -> list[Piece]:
    found = []
    for region, value in pieces:
        parts = [tuple(given for given in region if not given.margin.has(*values))]
        for margin, strict in (given for given in region if given.margin.has(*values)):
            parts = [smaller for part in parts for smaller in where(margin.xreplace(values), part, strict)]
        found += [Piece(part, value.xreplace(values)) for part in parts]
    return found


def slices(pieces: Sequence[Piece], variable: Sym) -> list[tuple[Region, list[Stretch]]]:
    """Regions of the other variables, in each of which the function is one row of stretches, from low to high."""
    spans: list[tuple[Cell, Sym]] = [(cell, value) for region, value in pieces for cell in cells(region, variable)]
    found = []
    for outer, members in _overlay(cell.outer for cell, _ in spans):
        present = [spans[place] for place in members]
        same: dict[Sym, Sym] = {-sp.oo: -sp.oo, sp.oo: sp.oo}
        for end in (end for cell, _ in present for end in (cell.low, cell.high) if end not in same):
            same[end] = next((known for known in list(same.values())[2:] if is_zero(known - end, outer)), end)
        for region, ends in _ordered(list(dict.fromkeys(same.values()))[2:], outer):
            ends = [-sp.oo, *ends, sp.oo]
            covers = [(ends.index(same[cell.low]), ends.index(same[cell.high]), value) for cell, value in present]
            row = [
                Stretch(ends[i], ends[i + 1], [value for first, last, value in covers if first <= i < last])
                for i in range(len(ends) - 1)
            ]
            found.append((region, [stretch for stretch in row if stretch.values]))
    return found


def _ordered(values: list[Sym], region: Region) -> list[tuple[Region, list[Sym]]]:
    """The values in rising order, in each part of a region."""

    def inserted(value: Sym, row: list[Sym], part: Region) -> list[tuple[Region, list[Sym]]]:
        if not row:
            return [(part, [value])]
        found = []
        for case, is_last in comparisons(value - row[-1], part):
            if is_last:
                found.append((case, [*row, value]))
            else:
                found += [(inner, [*start, row[-1]]) for inner, start in inserted(value, row[:-1], case)]
        return found

    rows: list[tuple[Region, list[Sym]]] = [(region, [])]
    for value in values:
        rows = [found for part, row in rows for found in inserted(value, row, part)]
    return rows
