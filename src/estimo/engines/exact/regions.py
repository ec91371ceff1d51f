"""Regions cut out by inequalities, and whether they are empty, by Fourier-Motzkin elimination.

A product or a function counts as one more variable, so a region may be empty without being found so. Regions of no
volume count as empty, except where only whole numbers are concerned.
"""

from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import sympy as sp

from estimo.engines.exact.basics import ONE, Sym, expanded, is_whole, number_and_rest, remembered


class Condition(NamedTuple):
    """margin > 0 if it is strict, else margin >= 0."""

    margin: Sym
    strict: bool

    def negated(self) -> "Condition":
        return condition(-self.margin, not self.strict)


Region: TypeAlias = tuple[Condition, ...]


class _Row(NamedTuple):
    """A condition as a sum of multiples of parts. The constant multiplies the part 1."""

    multiples: dict[Sym, Fraction]
    strict: bool


@remembered
def condition(margin: Sym, strict: bool = False) -> Condition:
    margin = expanded(margin)
    if margin.is_number:
        return Condition(margin, strict)
    constant, rest = number_and_rest(margin, sp.Add)
    content, rest = rest.primitive()
    if is_whole(rest):
        return Condition(rest + (sp.ceiling(constant / content) - 1 if strict else sp.floor(constant / content)), False)
    return Condition(rest + constant / content, strict)


@remembered
def _row(given: Condition) -> _Row:
    sums: dict[Sym, Sym] = {}
    for term in sp.Add.make_args(given.margin):
        multiple, part = number_and_rest(term, sp.Mul)
        sums[part] = sums.get(part, 0) + multiple
    multiples = {
        part: Fraction(value.p, value.q) if value.is_Rational else Fraction(float(value.evalf(30)))
        for part, value in sums.items()
    }
    return _Row(multiples, given.strict or not all(map(is_whole, multiples)))


def parts_of(given: Condition) -> list[Sym]:
    return [part for part in _row(given).multiples if part is not ONE]


def _combined(low: _Row, high: _Row, part: Sym) -> _Row:
    up, down = low.multiples[part], -high.multiples[part]
    sums = {
        other: low.multiples.get(other, 0) / up + high.multiples.get(other, 0) / down
        for other in low.multiples | high.multiples
    }
    return _Row({other: value for other, value in sums.items() if value}, low.strict or high.strict)


@remembered
def contradicts(region: Region) -> bool:
    rows = list(map(_row, region))
    while True:
        sides: dict[Sym, list[int]] = {}
        for multiples, strict in rows:
            constant = multiples.get(ONE, 0)
            if len(multiples) == (ONE in multiples) and (constant < 0 or (strict and constant == 0)):
                return True
            for part, value in multiples.items():
                sides.setdefault(part, [0, 0])[value > 0] += 1
        sides.pop(ONE, None)
        if not sides:
            return False
        part = min(sides, key=lambda part: sides[part][0] * sides[part][1])
        lows = [row for row in rows if row.multiples.get(part, 0) > 0]
        highs = [row for row in rows if row.multiples.get(part, 0) < 0]
        rows = [row for row in rows if part not in row.multiples]
        rows += [_combined(low, high, part) for low in lows for high in highs]


def joined(region: Region, more: Iterable[Condition]) -> Region:
    return tuple(dict.fromkeys((*region, *more)))


def symbols_of(region: Region) -> set[Sym]:
    return {symbol for given in region for symbol in given.margin.free_symbols}


def shared(regions: Iterable[Region]) -> Region:
    """The conditions that they all have."""
    first, *others = regions
    return tuple(given for given in first if all(given in other for other in others))
