"""Records, reduced to a few symbols that stand for their means and extremes."""

from collections.abc import Iterable
from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

import sympy as sp

from estimo.engines.exact.algebra import is_zero, logarithm, normal
from estimo.engines.exact.basics import ONE, ZERO, Sym, in_order, remembered
from estimo.engines.exact.pieces import Piece
from estimo.engines.exact.regions import Condition, Region, condition, joined
from estimo.engines.exact.signs import implies, sign
from estimo.errors import NoClosedForm
from estimo.inputs import Array
from estimo.models.expression import INDEX
from estimo.models.specification import Specification

K = sp.Symbol(INDEX, integer=True)
LENGTH = sp.Symbol("~n", integer=True)
_LONG = 32


class Statistic(NamedTuple):
    kind: Literal["mean", "least", "greatest", "element"]
    body: Sym
    """A function of one element."""
    length: Sym
    place: Sym = ZERO
    """Of a single element."""


@remembered
def is_indexed(expr: Sym) -> bool:
    return any(symbol.name.endswith(INDEX) for symbol in expr.free_symbols)


class Records:
    """The symbols that were made for the records of one model."""

    def __init__(self, spec: Specification) -> None:
        self._spec, lengths = spec, {spec.lengths.get(group, 0) for group in spec.groups.values()}
        self.stated = max(lengths) if len(lengths) == 1 and max(lengths) > _LONG else None
        """The length of long records. It stays a symbol until the end, since numbers to such powers are unwieldy."""
        self.statistics: dict[Sym, Statistic] = {}
        self.raw: dict[Sym, Sym] = {}
        """For each centred moment, the same in moments about zero."""
        self.folds: dict[Sym, list[Piece]] = {}
        """Functions of one element that come in pieces, such as its absolute value."""
        self.tables: dict[Sym, Array] = {}
        self.elementwise: Region = ()
        """What holds for each element."""
        self.truisms: set[Condition] = set()
        """What holds for statistics just because the elements are possible."""

    def absorb(self, other: "Records") -> None:
        self.statistics |= other.statistics
        self.raw |= other.raw
        self.folds |= other.folds
        self.tables |= other.tables

    def length(self, group: str) -> Sym:
        return LENGTH if self.stated or group not in self._spec.lengths else sp.Integer(self._spec.lengths[group])

    def width(self, record: Sym, unstated: int) -> int:
        return self._spec.lengths.get(self._spec.groups.get(record.name, ""), unstated)

    def fold(self, pieces: list[Piece]) -> Sym:
        is_positive = all(sign(value, region) in (0, 1) for region, value in pieces)
        symbol = sp.Symbol(f"~{pieces}{INDEX}", **{"nonnegative" if is_positive else "real": True})
        self.folds[symbol] = pieces
        return symbol

    def statistic(self, found: Statistic) -> Sym:
        if found.kind == "mean" and found.body.free_symbols == {K} and found.body.is_polynomial(K):
            return sp.factor(sp.summation(found.body, (K, 0, found.length - 1)) / found.length)
        symbol = sp.Symbol(f"~{tuple(found)}", real=True)
        self.statistics[symbol] = found
        return symbol

    def mean(self, body: Sym, length: Sym, active: set[Sym], region: Region) -> Sym:
        """The mean over the elements, with the active symbols brought outside the statistics."""
        weights: dict[Sym, Sym] = {}
        for weight, part in separated(body, active, region):
            weights[part] = weights.get(part, ZERO) + weight
        parts = in_order(part for part, weight in weights.items() if part != 1 and not is_zero(weight, region))
        means = {part: self.statistic(Statistic("mean", part, length)) for part in parts}
        # Moments about the mean are what textbooks write, and they keep their digits.
        for a, b in combinations_with_replacement(parts, 2):
            if a * b in means and means[a * b] in self.statistics:
                centred = self.statistic(Statistic("mean", (a - means[a]) * (b - means[b]), length))
                self.raw[centred] = means[a * b] - means[a] * means[b]
                means[a * b] = centred + means[a] * means[b]
        return weights.get(ONE, ZERO) + sp.Add(*(weights[part] * means[part] for part in parts))

    def for_all(self, given: Condition, length: Sym, active: set[Sym], region: Region) -> Condition | None:
        """A condition on every element, as one on an extreme. None if it holds no active symbol."""
        self.elementwise = joined(self.elementwise, [given])
        if not given.margin.has(*active):
            return None
        steady, moving = ZERO, dict[Sym, Sym]()
        for weight, part in separated(given.margin, active, region):
            if part == 1:
                steady += weight
            else:
                scale, weight = weight.as_independent(*active, as_Add=False)
                moving[weight] = moving.get(weight, ZERO) + scale * part
        if len(moving) != 1 or not (side := sign(next(iter(moving)), region)):
            raise NoClosedForm("the support of the record does not rest on one extreme")
        ((weight, body),) = moving.items()
        if body.could_extract_minus_sign():
            weight, body, side = -weight, -body, -side
        extreme = self.statistic(Statistic("least" if side > 0 else "greatest", body, length))
        return condition(steady + weight * extreme, given.strict)

    def support(self, length: Sym, known: set[Sym]) -> Region:
        """The conditions on every element that hold only these symbols, as conditions on extremes."""
        found = []
        for margin, strict in (given for given in self.elementwise if given.margin.free_symbols <= known):
            steady, body = margin.as_independent(*filter(is_indexed, margin.free_symbols), as_Add=True)
            side = -1 if body.could_extract_minus_sign() else 1
            extreme = self.statistic(Statistic("least" if side > 0 else "greatest", side * body, length))
            found.append(condition(steady + side * extreme, strict))
        self.truisms.difference_update(found)
        return tuple(found)

    def facts(self, symbols: Iterable[Sym], region: Region) -> Region:
        """What is known of some statistics, from the bounds on each element and from their order."""
        within = joined(region, self.elementwise)
        present = {symbol: self.statistics[symbol] for symbol in in_order(symbols) if symbol in self.statistics}
        found = [condition(LENGTH - 1)] if LENGTH in symbols else []
        ranks = {"least": 0, "mean": 1, "element": 1, "greatest": 2}
        for symbol, (kind, body, *_) in present.items():
            found += [condition(side * symbol)] if (side := sign(body, within)) else []
            for margin, strict in self.elementwise:
                if not is_indexed(bound := margin.xreplace({body: symbol})) and bound != margin and body.is_Symbol:
                    found += [condition(bound, strict)] if sp.diff(bound, symbol).is_number else []
            if kind == "mean" and LENGTH in symbols:  # the same of the sum, which the elimination takes as unrelated
                found += [condition(LENGTH * c.margin) for c in found if c.margin.free_symbols == {symbol}]
            higher = (s for s, other in present.items() if other.body == body and ranks[other.kind] > ranks[kind])
            found += [condition(other - symbol) for other in higher]
        self.truisms.update(found)
        return joined(region, (given for given in found if not implies(region, given)))


def separated(expr: Sym, active: set[Sym], region: Region) -> list[tuple[Sym, Sym]]:
    """An expression as a sum of products, each of a weight that no element enters and a part without active symbols."""
    if not is_indexed(expr):
        return [(expr, ONE)]
    if expr.is_Add:
        return [pair for arg in expr.args for pair in separated(arg, active, region)]
    is_free = not expr.has(*active)
    if expr.is_Mul or (expr.is_Pow and expr.exp.is_Integer and 0 < expr.exp <= 8 and not is_free):
        found = [(ONE, ONE)]
        for factor in expr.args if expr.is_Mul else [expr.base] * int(expr.exp):
            found = [(a * c, b * d) for a, b in found for c, d in separated(factor, active, region)]
        return found
    if expr.func is sp.log and (split := logarithm(expr.args[0], region)) != expr:
        return separated(split, active, region)
    if is_free:
        return [(ONE, expr)]
    if expr.func in (sp.sin, sp.cos) and (split := sp.expand_trig(expr)) != expr:
        return separated(split, active, region)
    for form in (sp.expand(expr, mul=False, multinomial=False), normal(expr, region)):
        if form.is_Mul or form.is_Add:
            return separated(form, active, region)
    raise NoClosedForm("the record has no sufficient statistics")
