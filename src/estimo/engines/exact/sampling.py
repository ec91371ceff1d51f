"""Expectations over a record of independent elements, given everything else."""

from collections.abc import Sequence
from functools import cache
from math import factorial
from operator import mul

import sympy as sp

from estimo.engines.exact.algebra import logarithm, normal
from estimo.engines.exact.basics import ONE, ZERO, Sym, coefficients, expanded, gamma, in_order, is_finite
from estimo.engines.exact.marginals import marginal
from estimo.engines.exact.optima import slope
from estimo.engines.exact.pieces import Piece, combined, partition, substituted, symbols_in
from estimo.engines.exact.records import K, Records, is_indexed
from estimo.engines.exact.regions import Region, condition, symbols_of
from estimo.engines.exact.signs import sign, where
from estimo.errors import NoClosedForm

_MOST_ORDER = 6
_T = sp.Symbol("~tilt", real=True)


class Sample:
    """`density` is that of one element, whose observed parts are `variables`."""

    def __init__(self, density: list[Piece], variables: Sequence[Sym], length: Sym, records: Records) -> None:
        self.density, self._variables, self._length, self._records = density, variables, length, records
        self.of_element, self.cumulant = cache(self._of_element), cache(self._cumulant)

    def is_alike(self) -> bool:
        """Whether all elements have one distribution."""
        present = symbols_in(self.density)
        return not any(map(is_indexed, present - {*self._variables}))

    def _is_random(self, symbol: Sym) -> bool:
        records = self._records
        if symbol in records.folds:
            return any(map(self._is_random, symbols_in(records.folds[symbol])))
        if symbol in records.statistics:
            return any(map(self._is_random, records.statistics[symbol].body.free_symbols))
        return symbol in self._variables

    def _of_element(self, function: Sym) -> list[Piece]:
        pieces = [Piece((), function)]
        for fold in in_order(function.free_symbols & self._records.folds.keys()):
            pieces = combined(
                lambda whole, part, fold=fold: whole.xreplace({fold: part}), pieces, self._records.folds[fold]
            )
        return self.weighed(pieces)

    def weighed(self, function: Sequence[Piece]) -> list[Piece]:
        """The expectation of a function of one element."""
        return partition(marginal(combined(mul, self.density, function), self._variables))

    def averaged(self, pieces: Sequence[Piece], active: Sequence[Sym] = ()) -> list[Piece]:
        """The mean over the elements of what may differ from one to the next. Conditions on them are taken as met."""
        found = []
        for region, value in pieces:
            outer = tuple(given for given in region if not is_indexed(given.margin))
            plain = expanded(normal(value, region)) if is_indexed(value) else value
            found.append(Piece(outer, self._records.mean(plain, self._length, set(active), region)))
        if len(partition(found)) != len(found):
            raise NoClosedForm("the elements' expectations come in pieces")
        return found

    def expectation(self, function: Sequence[Piece]) -> tuple[list[Piece], list[Sym]]:
        """That of a function of statistics, with those of them that are still to be integrated out."""
        raw = [Piece(region, value.xreplace(self._records.raw)) for region, value in function]
        if not any(self._is_random(symbol) for region, _ in function for symbol in symbols_of(region)):
            randoms = [in_order(filter(self._is_random, value.free_symbols)) for _, value in raw]
            kinds = {self._records.statistics[symbol].kind for symbols in randoms for symbol in symbols}
            if kinds <= {"mean", "element"} and all(
                p.value.is_polynomial(*s) for p, s in zip(raw, randoms, strict=True) if s
            ):
                return [
                    found
                    for piece, symbols in zip(raw, randoms, strict=True)
                    for found in self._polynomial(piece, symbols)
                ], []
        present = symbols_in(function)
        statistics = in_order(filter(self._is_random, present))
        return combined(mul, self._law(statistics), function), statistics

    def _polynomial(self, piece: Piece, statistics: list[Sym]) -> list[Piece]:
        if not statistics:
            return [piece]
        terms = []
        for orders, weight in sp.Poly(piece.value, *statistics, domain="EX").terms():
            factors = [symbol for symbol, order in zip(statistics, orders, strict=True) for _ in range(order)]
            if len(factors) > _MOST_ORDER:
                raise NoClosedForm(f"it needs moments above order {_MOST_ORDER}")
            # A moment is the sum, over the ways to group its factors, of the products of the groups' cumulants.
            for groups in _groupings(factors):
                terms.append(combined(sp.Mul, [Piece(piece.region, weight)], *map(self.cumulant, groups)))
        return combined(sp.Add, *terms)

    def _cumulant(self, statistics: tuple[Sym, ...]) -> list[Piece]:
        """Independent elements add their cumulants."""
        parts = [self._records.statistics[symbol] for symbol in statistics]
        terms = []
        for groups in _groupings([part.body for part in parts]):
            weight = [Piece((), sp.Integer((-1) ** (len(groups) - 1) * factorial(len(groups) - 1)))]
            terms.append(combined(sp.Mul, weight, *(self.of_element(sp.Mul(*group)) for group in groups)))
        each, places = combined(sp.Add, *terms), {part.place for part in parts if part.kind == "element"}
        shares = self._length ** -sum(part.kind == "mean" for part in parts)
        if not places:
            return [Piece(region, value * shares * self._length) for region, value in self.averaged(each)]
        if any(is_indexed(value.xreplace({K: ZERO})) for _, value in each):
            raise NoClosedForm("it needs single entries of a list")
        first, *others = in_order(places)
        found = [Piece(region, value * shares) for region, value in substituted(each, {K: first})]
        for other in others:  # only one and the same element is dependent
            apart = [Piece(region, ZERO) for gap in (first - other, other - first) for region in where(gap, (), True)]
            same = [Piece(case, ONE) for region in where(first - other, ()) for case in where(other - first, region)]
            found = combined(mul, found, same + apart)
        return found

    def _law(self, statistics: list[Sym]) -> list[Piece]:
        """The density of some statistics, where it is of a known kind."""
        parts = [self._records.statistics[symbol] for symbol in statistics]
        if all(part.kind in ("least", "greatest") and [part.body] == self._variables for part in parts):
            return self._extremes({part.kind: symbol for part, symbol in zip(parts, statistics, strict=True)})
        if [part.kind for part in parts] == ["mean"]:
            return self._of_mean(statistics[0], parts[0].body)
        raise NoClosedForm("the estimator's distribution is of no known kind")

    def _extremes(self, symbols: dict[str, Sym]) -> list[Piece]:
        (x,), n = self._variables, self._length
        if x.is_integer or not self.is_alike():
            raise NoClosedForm("the distribution of an extreme is known only for continuous elements that are alike")
        sides = {"least": 1, "greatest": -1}
        between = self.weighed([Piece(tuple(condition(sides[kind] * (x - end)) for kind, end in symbols.items()), ONE)])
        ends = [substituted(self.density, {x: end}) for end in symbols.values()]
        return combined(lambda rest, *own: sp.ff(n, len(own)) * sp.Mul(*own) * rest ** (n - len(own)), between, *ends)

    def _of_mean(self, mean: Sym, body: Sym) -> list[Piece]:
        """Normal or gamma, as its cumulant generating function shows."""
        n, count = self._length, self._length
        if mean in self._records.raw:
            # For normal elements that are alike, the spread about their own mean has one degree of freedom less.
            root, order = body.as_base_exp()
            centres = [symbol for symbol in root.free_symbols if symbol in self._records.statistics]
            is_square = order == 2 and len(centres) == 1 and self.is_alike()
            line = coefficients(self._shape(root + centres[0], ONE).value, _T) or () if is_square else ()
            if len(line) != 2:
                raise NoClosedForm("the distribution of a sample variance is known only for normal elements")
            body, count = body.xreplace({centres[0]: line[0]}), n - 1
        region, first = self._shape(body, n, count)
        second = slope(first, _T, region)
        if not second.has(_T):
            gap = mean - first.xreplace({_T: ZERO})
            return [Piece(region, sp.exp(-(gap**2) / (2 * second)) / sp.sqrt(2 * sp.pi * second))]
        rate = normal(2 * second / slope(second, _T, region) + _T, region)
        shape = normal(second * (rate - _T) ** 2, region)
        shift = normal(first - shape / (rate - _T), region)
        if sp.Tuple(rate, shape, shift).has(_T) or not (side := sign(rate, region)):
            raise NoClosedForm("the distribution of a mean is of no known kind")
        rate, size = side * rate, side * (mean - shift)
        return [
            Piece((*region, condition(size)), rate**shape * size ** (shape - 1) * sp.exp(-rate * size) / gamma(shape))
        ]

    def _shape(self, body: Sym, divisor: Sym, count: Sym = ONE) -> Piece:
        """The derivative of the cumulant generating function of a sum of `count` terms body / divisor."""
        near = [Piece(r, v) for r, v in self.of_element(sp.exp(_T * body)) if is_finite(v) and _holds_at_zero(r)]
        if not near:
            raise NoClosedForm("the distribution of a mean is of no known kind")
        region, value = near[0]
        first = slope(logarithm(normal(value, region), region), _T, region).xreplace({_T: _T / divisor})
        untilted = tuple(given for given in region if not given.margin.has(_T))
        return self.averaged([Piece(untilted, first * count / divisor)], [_T])[0]


def _holds_at_zero(region: Region) -> bool:
    return bool(substituted([Piece(region, ONE)], {_T: ZERO}))


def _groupings(items: list[Sym]) -> list[list[tuple[Sym, ...]]]:
    ways: list[list[tuple[Sym, ...]]] = [[]]
    for item in items:  # it joins one of the groups, or starts another
        ways = [[*way[:i], (*group, item), *way[i + 1 :]] for way in ways for i, group in enumerate([*way, ()])]
    return ways
