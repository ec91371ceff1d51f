"""The value that an expression approaches at an end of an interval."""

from collections.abc import Callable, Sequence

import sympy as sp

from estimo.engines.exact.algebra import is_zero, normal, terms
from estimo.engines.exact.basics import (
    ONE,
    UNDEFINED,
    ZERO,
    Sym,
    coefficients,
    expanded,
    factored,
    in_order,
    is_finite,
    is_whole,
)
from estimo.engines.exact.regions import Region, condition, joined
from estimo.engines.exact.signs import is_empty, narrowed, sign, signed_factors
from estimo.errors import NoClosedForm

_FAR = sp.Symbol("~far", real=True)
_LOG_FAR = sp.Symbol("~log far", real=True)
_REST = sp.Symbol("~rest", real=True)
_LEFT_OUT = _REST / _FAR ** sp.Rational(1, 12)
"""What the leading behaviour of a function leaves out. It matters only beside a factor that grows."""
_MOST_DERIVATIVES = 5
_VANISHING = (sp.erfc, sp.uppergamma, sp.expint)


def limit(expr: Sym, variable: Sym, end: Sym, inward: int, region: Region, holds: Callable[[Sym], bool]) -> Sym:
    """`inward` is 1 at a lower end, -1 at an upper. `holds` tells if a margin is positive. Any infinity is oo."""
    if not end.is_infinite and not _is_singular(expr, variable, end, region):
        return expr.xreplace({variable: end})
    near = -inward * _FAR if end.is_infinite else end + inward / _FAR
    region = joined(tuple(given for given in region if not given.margin.has(variable)), [condition(_FAR - 1)])
    total, is_infinite = ZERO, False
    for kernel, value in terms(_settled(expr.xreplace({variable: near}), region), region).items():
        if any(base.func in _VANISHING and base.has(_FAR) and times > 0 for base, times in kernel.powers):
            continue
        scale, order = _leading(value * kernel._replace(growth=ZERO).value(), region)
        growth = kernel.growth + sp.Add(*(e * sp.log(base) for base, e in kernel.powers if e.has(_FAR)))
        rate, speed = _leading(growth, region)
        if (way := sign(speed, region)) is None:
            raise _unknown()
        if way > 0:
            is_bounded = holds(-rate)
        elif is_zero(order, region):
            is_bounded = True
            total += scale * sp.exp(rate if way == 0 else 0)
        else:
            is_bounded = holds(-order)
        if not is_bounded:
            if value.has(_REST):
                raise _unknown()
            is_infinite = True
    total = normal(total, region)
    return sp.oo if is_infinite or total.has(_LOG_FAR) else total


def _unknown() -> NoClosedForm:
    return NoClosedForm("a limit is not known")


def _is_singular(expr: Sym, variable: Sym, end: Sym, region: Region) -> bool:
    for node in expr.atoms(sp.Pow, sp.log):
        if node.has(variable) and not (node.is_Pow and node.exp.is_Rational and node.exp > 0):
            there = node.args[0].xreplace({variable: end})
            if not is_finite(there) or is_zero(there, region):
                return True
    return False


def _settled(expr: Sym, region: Region) -> Sym:
    """With each function replaced by how it behaves far out."""
    if not expr.has(_FAR) or expr.is_Atom:
        return expr
    expr = expr.func(*(_settled(arg, region) for arg in expr.args))
    if not expr.is_Function or expr.func is sp.exp:
        return expr
    scale, order = _leading(expr.args[-1], region)
    if expr.func is sp.log:
        return sp.log(scale) + order * _LOG_FAR + (_LEFT_OUT if expr.args[0].has(sp.Add) else 0)
    if (way := sign(order, region)) is None:
        raise _unknown()
    if way <= 0:
        return expr.func(*expr.args[:-1], scale if way == 0 else ZERO) + _LEFT_OUT
    if expr.func in (sp.sin, sp.cos) or not (side := sign(scale, region)):
        raise _unknown()
    if expr.func in (sp.erf, sp.erfc):
        rising = side * (1 - sp.erfc(side * expr.args[0]))
        return rising if expr.func is sp.erf else 1 - rising
    return expr if expr.func in _VANISHING else expr.func(*expr.args[:-1], side * sp.oo) + _LEFT_OUT


def _leading(expr: Sym, region: Region) -> tuple[Sym, Sym]:
    """(a, p) such that the expression is near a * far**p. Powers with far in the exponent count as 1."""
    if not expr.has(_FAR):
        return expr, ZERO
    if found := coefficients(expr, _FAR):
        return found[-1], sp.Integer(len(found) - 1)
    if expr.is_Pow:
        scale, order = (ONE, ZERO) if expr.exp.has(_FAR) else _leading(expr.base, region)
        if expr.exp.has(_FAR) and expr.base.has(_FAR):
            raise _unknown()
        return scale**expr.exp, expanded(order * expr.exp)
    if expr.is_Mul:
        parts = [_leading(arg, region) for arg in expr.args]
        return sp.Mul(*(scale for scale, _ in parts)), sp.Add(*(order for _, order in parts))
    if expr.is_Add:
        if not (product := factored(expr)).as_coeff_Mul()[1].is_Add:
            return _leading(product, region)
        parts = [_leading(arg, region) for arg in expr.args]
        for _, top in parts:
            if all(sign(top - order, region) in (0, 1) for _, order in parts):
                scale = sp.Add(*(scale for scale, order in parts if order == top))
                if not is_zero(scale, region):
                    return scale, top
    raise _unknown()


def removable(groups: Sequence[tuple[Sym, Sequence[Region]]]) -> list[tuple[Sym, Region, Sym]]:
    """Where a piece is 0/0 inside the range of the whole, as at a = b if it divides by a - b.

    Each comes as the limit, the other conditions of that piece, and the equation of the place.
    """
    everywhere, found = [region for _, regions in groups for region in regions], []
    for value, regions in groups:
        divisors = in_order(node.base for node in value.atoms(sp.Pow) if node.exp.is_negative)
        for factor in dict.fromkeys(part for divisor in divisors for part in signed_factors(divisor, ())[1]):
            lines = ((symbol, coefficients(factor, symbol) or ()) for symbol in in_order(factor.free_symbols))
            places = [(symbol, -line[0] / line[1]) for symbol, line in lines if len(line) == 2 and line[1].is_number]
            if not places or not _is_reached(factor, regions if is_whole(factor) else everywhere):
                continue
            symbol, place = places[0]
            for region in regions:
                rest = tuple(condition(c.margin.xreplace({symbol: place})) for c in region)
                rest = tuple(given for given in rest if not given.margin.is_number or given.margin < 0)
                if not is_empty(rest) and is_finite(there := _by_derivatives(value, symbol, place, rest)):
                    found.append((there, rest, sp.Eq(symbol, place)))
    return found


def _is_reached(factor: Sym, regions: Sequence[Region]) -> bool:
    if is_whole(factor):
        return any(narrowed(region, condition(factor), condition(-factor)) is not None for region in regions)
    return all(any(sign(side * factor, region) != -1 for region in regions) for side in (1, -1))


def _by_derivatives(value: Sym, symbol: Sym, place: Sym, region: Region) -> Sym:
    """The limit by l'Hôpital's rule, or UNDEFINED."""
    if value.is_Pow and not is_finite(value.exp.xreplace({symbol: place})):
        return sp.exp(_by_derivatives(value.exp * sp.log(value.base), symbol, place, region))
    parts = sp.fraction(sp.together(value))
    for _ in range(_MOST_DERIVATIVES):
        top, bottom = (part.xreplace({symbol: place}) for part in parts)
        if not is_finite(top + bottom):
            break
        if not is_zero(bottom, region):
            return top / bottom
        if not is_zero(top, region):
            break
        parts = [sp.diff(part, symbol) for part in parts]
    return UNDEFINED
