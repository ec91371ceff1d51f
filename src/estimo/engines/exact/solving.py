"""Inequalities and equations solved for one variable."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import NamedTuple

import sympy as sp

from estimo.engines.exact.algebra import normal
from estimo.engines.exact.basics import ONE, ZERO, Sym, coefficients, degree, expanded, factored, is_whole, remembered
from estimo.engines.exact.regions import Condition, Region, condition, joined
from estimo.engines.exact.signs import cases, comparisons, narrowed, reduced, sign, where
from estimo.errors import NoClosedForm

# Rising functions, each with its inverse and its range.
_RISING: dict[Sym, tuple[Callable[[Sym], Sym], Sym, Sym]] = {
    sp.exp: (sp.log, ZERO, sp.oo),
    sp.log: (sp.exp, -sp.oo, sp.oo),
    sp.sinh: (sp.asinh, -sp.oo, sp.oo),
    sp.tanh: (sp.atanh, -ONE, ONE),
    sp.erf: (sp.erfinv, -ONE, ONE),
    sp.atan: (sp.tan, -sp.pi / 2, sp.pi / 2),
    sp.asin: (sp.sin, -sp.pi / 2, sp.pi / 2),
}
_PART = sp.Symbol("~part", real=True)


class Cell(NamedTuple):
    """low <= variable <= high, wherever the other variables lie in `outer`."""

    outer: Region
    low: Sym
    high: Sym

    def region(self, variable: Sym) -> Region:
        ends = [(self.low, variable - self.low), (self.high, self.high - variable)]
        return joined(self.outer, (condition(margin) for end, margin in ends if not end.is_infinite))


def _unsolved() -> NoClosedForm:
    return NoClosedForm("an equation has no solution in known functions")


def _isolated(expr: Sym, variable: Sym) -> tuple[Sym, tuple[Sym, ...]] | None:
    """The one part through which the variable enters, and the expression as a polynomial in that part."""
    parts = []

    def mask(node: Sym) -> Sym:
        if not node.has(variable):
            return node
        if node.is_Add or node.is_Mul:
            return node.func(*map(mask, node.args))
        if node.func is sp.erfc:
            return 1 - mask(sp.erf(node.args[0]))
        parts.append(node)
        return _PART

    found = coefficients(mask(expr), _PART)
    return (parts[0], found) if len(set(parts)) == 1 and found else None


def _as_polynomial(expr: Sym, variable: Sym, region: Region) -> tuple[Sym, tuple[Sym, ...]]:
    """A part that holds the variable, and the coefficients of a polynomial in it of degree 1 or 2."""
    found = coefficients(expr, variable)
    if found and len(found) <= 3:
        return variable, found
    if found:  # a power of (variable + shift) plus a constant
        shift, order = factored(found[-2] / found[-1] / (len(found) - 1)), len(found) - 1
        centred = [factored(term) for term in coefficients(expr.xreplace({variable: _PART - shift}), _PART) or ()]
        for step in (order, order // 2):
            if order <= 2 * step and not any(term != 0 for place, term in enumerate(centred) if place % step):
                return (variable + shift) ** step, tuple(centred[::step])
    for form in (expr, sp.powsimp(normal(expr, region), combine="exp")):
        if (isolated := _isolated(form, variable)) and 2 <= len(isolated[1]) <= 3:
            return isolated
    raise _unsolved()


def _unwrapped(given: Condition, variable: Sym, region: Region) -> Iterator[Region | None]:
    """The region with a condition added to it, in cases, each with the variable one step nearer to standing alone."""
    part, found = _as_polynomial(given.margin, variable, region)
    for case, rises in cases(found[-1], region):
        side = 1 if rises else -1
        if len(found) == 2:
            yield from _beyond(part, factored(-found[0] / found[1]), side, given.strict, variable, case)
            continue
        c, b, a = found
        for inner, is_real in cases(discriminant := factored(b**2 - 4 * a * c), case):
            if not is_real:
                yield inner if rises else None
                continue
            low, high = (normal((-b + way * side * sp.sqrt(discriminant)) / (2 * a), inner) for way in (-1, 1))
            below, above = condition(low - part, given.strict), condition(part - high, given.strict)
            if rises:
                yield from (narrowed(inner, below), narrowed(inner, above))
            else:
                yield narrowed(inner, condition(part - low, given.strict), condition(high - part, given.strict))


def _beyond(part: Sym, level: Sym, side: int, strict: bool, variable: Sym, region: Region) -> Iterator[Region | None]:
    """Where side * (part - level) >= 0."""
    if part.is_Pow and not part.base.has(variable):
        part = sp.exp(part.exp * sp.log(part.base), evaluate=False)
    if part.is_Pow and not part.exp.has(variable):
        base, exponent = part.args
        for half, is_positive in cases(base, region) if exponent.is_Integer else [(region, True)]:
            flip = 1 if is_positive or exponent % 2 == 0 else -1
            for case, is_reached in cases(flip * level, half, strict=True):
                if not is_reached:
                    yield case if flip * side > 0 else None
                    continue
                margin = (base if is_positive else -base) - normal((flip * level) ** (1 / exponent), case)
                for inner, rises in cases(exponent, case):
                    yield narrowed(inner, condition(flip * side * (margin if rises else -margin), strict))
    elif part.func in _RISING:
        inverse, least, most = _RISING[part.func]
        for half, is_above in [(region, True)] if least.is_infinite else cases(level - least, region, strict=True):
            for case, is_below in [(half, True)] if most.is_infinite else cases(most - level, half, strict=True):
                if is_above and is_below:
                    yield narrowed(case, condition(side * (part.args[0] - normal(inverse(level), case)), strict))
                else:
                    yield case if is_below == (side > 0) else None
    else:
        raise _unsolved()


def _straightened(region: Region, variable: Sym) -> Iterator[Region]:
    """The region in parts, in each of which the conditions are linear in the variable."""
    for given in region:
        if given.margin.has(variable) and len(coefficients(given.margin, variable) or ()) not in (1, 2):
            for part in _unwrapped(given, variable, tuple(other for other in region if other != given)):
                yield from () if part is None else _straightened(part, variable)
            return
    yield region


def extreme(values: list[Sym], region: Region, side: int) -> list[tuple[Region, Sym]]:
    """The greatest of some values, or for side -1 the least, in each part of a region."""
    found = [(region, values[0] if values else -side * sp.oo)]
    for value in values[1:]:
        found = [
            (case, best if holds else value)
            for part, best in found
            for case, holds in comparisons(side * (best - value), part)
        ]
    return found


@remembered
def cells(region: Region, variable: Sym) -> list[Cell]:
    found = []
    for straight in _straightened(reduced(region), variable):
        lines = [(given, coefficients(given.margin, variable) or ()) for given in reduced(straight)]
        options: list[tuple[Region, list[Sym], list[Sym]]]
        # Two ends with a whole number between them, of which one is left out, are at least 1 apart.
        gaps = (a.margin + b.margin for (a, _), (b, _) in combinations(lines, 2) if a.strict or b.strict)
        apart = [condition(gap, True) for gap in gaps if is_whole(gap) and not gap.is_number]
        options = [(joined((), (given for given in (*straight, *apart) if not given.margin.has(variable))), [], [])]
        for given, (constant, slope) in (line for line in lines if len(line[1]) == 2):
            end = factored(-constant / slope)
            known = sign(slope, straight)
            options = [
                (case, [*lows, _whole(end, 1, given, variable)], highs)
                if rises
                else (case, lows, [*highs, _whole(end, -1, given, variable)])
                for outer, lows, highs in options
                for case, rises in cases(slope, outer)
                if known is None or rises == (known > 0)
            ]
        for outer, lows, highs in options:
            for part, low in extreme(lows, outer, 1):
                for case, high in extreme(highs, part, -1):
                    is_open = low.is_infinite or high.is_infinite
                    spans = [case] if is_open else where(high - low, case, not is_whole(high - low))
                    if variable.is_integer or is_open or expanded(high - low) != 0:
                        found += [Cell(reduced(span), low, high) for span in spans]
    return found


def _whole(end: Sym, side: int, given: Condition, variable: Sym) -> Sym:
    """The nearest value inside an end, for a variable that is a whole number."""
    if not variable.is_integer:
        return end
    return side * (sp.floor(side * end) + 1 if given.strict else sp.ceiling(side * end))


def crossing(rising: Sym, variable: Sym, region: Region, side: int = 1) -> Sym:
    """The one zero that an expression is known to have as it rises with the variable, or for side -1 falls."""
    top, bottom = sp.fraction(factored(rising))
    if degree(top, variable) in (1, 2) and (below := sign(bottom, region)):
        rising = below * top
    part, found = _as_polynomial(rising, variable, region)
    if len(found) == 2:
        level = -found[0] / found[1]
    else:
        c, b, a = found
        if not (way := sign(sp.diff(part, variable), region)):
            raise _unsolved()
        level = (-b + side * way * sp.sqrt(factored(b**2 - 4 * a * c))) / (2 * a)
    if part == variable:
        return level
    level = normal(level, region)
    if part.is_Pow and not part.base.has(variable):
        inner, level = part.exp, sp.log(level) / sp.log(part.base)
    elif part.is_Pow and not part.exp.has(variable):
        way = sign(part.base, region) if part.exp.is_Integer else 1
        if level != 0 and not way:
            raise _unsolved()
        inner, level = part.base, level and way * (way**part.exp * level) ** (1 / part.exp)
    elif part.func in _RISING:
        inner, level = part.args[0], _RISING[part.func][0](level)
    else:
        raise _unsolved()
    way = 1 if len(coefficients(inner, variable) or ()) == 2 else sign(sp.diff(inner, variable), region)
    if not way:
        raise _unsolved()
    return crossing(inner - level, variable, region, way)
