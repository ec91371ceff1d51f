"""Sums over a whole-number variable: term by term, or as exponential, binomial and geometric series."""

import sympy as sp

from estimo.engines.exact.algebra import is_zero, normal
from estimo.engines.exact.basics import ONE, UNDEFINED, ZERO, Sym, coefficients, is_finite
from estimo.engines.exact.integrals import Span
from estimo.engines.exact.summands import Term, terms_in
from estimo.errors import NoClosedForm

MOST_TERMS = 64
_Z = sp.Symbol("~z", real=True)


def series(expr: Sym, span: Span) -> Sym:
    k, (_, low, high) = span.variable, span.cell
    count = high - low + 1
    if not (count.is_Integer and count <= 4):
        try:
            found = terms_in(expr.replace(sp.gamma, _lowered), k, span.region)
            return sp.Add(*(term.constant * _term(term, span) for term in found))
        except NoClosedForm:
            if not (count.is_Integer and count <= MOST_TERMS):
                raise
    return sp.Add(*(expr.xreplace({k: low + step}) for step in range(count)))


def _lowered(argument: Sym) -> Sym:
    """gamma(k + 2) as (k + 1) k!, which lets the factor k + 1 cancel."""
    return (
        (argument - 1) * sp.gamma(argument - 1)
        if argument.as_coeff_Add()[0] == 2 and not argument.is_number
        else sp.gamma(argument)
    )


def _term(term: Term, span: Span) -> Sym:
    k, (outer, low, high) = span.variable, span.cell
    growth, unknown = (*(coefficients(term.growth, k) or ()), ZERO), NoClosedForm("a sum is of no known kind")
    if term.powers or len(growth) not in (2, 3) or low.is_infinite:
        raise unknown
    if not term.functions and term.growth == 0:
        return UNDEFINED if high.is_infinite else sp.summation(sp.expand(term.polynomial), (k, low, high))
    # Gamma functions of offset + j, or of offset - j, for j counted from the low end.
    above, below, mirrored = list[Sym](), list[Sym](), list[Sym]()
    for function, times in term.functions.items():
        line = coefficients(function.args[0], k) or ()
        if function.func is not sp.gamma or len(line) != 2 or (line[1], times) not in ((1, 1), (1, -1), (-1, -1)):
            raise unknown
        (mirrored if line[1] < 0 else above if times > 0 else below).append(line[0] + line[1] * low)
    if len(above + mirrored) > 1 or len(below) > 1 or (above + mirrored and not below):
        raise unknown
    shift = below[0] - 1 if below else ZERO
    if not shift.is_Integer or (below and not mirrored and not high.is_infinite):
        raise unknown
    # With i = j + shift, the sum of z**i times the gamma functions, from i = 0.
    ratio = normal(sp.exp(growth[1]), outer)
    if mirrored:
        order = mirrored[0] + shift - 1
        if not (high.is_infinite or is_zero(high - low + shift - order, outer)):
            raise unknown
        whole = (1 + _Z) ** order / sp.gamma(order + 1)
    elif below and not above:
        whole = sp.exp(_Z)
    elif high.is_infinite and not span.holds(1 - ratio):
        return UNDEFINED
    elif above:
        whole = sp.gamma(above[0] - shift) * (1 - _Z) ** (shift - above[0])
    else:
        whole = (ONE if high.is_infinite else 1 - _Z ** (high - low + 1)) / (1 - _Z)
    total, start = ZERO, low - shift
    for weight in coefficients(term.polynomial.xreplace({k: k + start}), k) or ():
        total, whole = total + weight * whole.xreplace({_Z: ratio}), _Z * sp.diff(whole, _Z)
    total *= sp.exp(growth[0]) * ratio**start
    total -= sp.Add(*(term.moving().xreplace({k: start + step}) for step in range(shift)))
    if not is_finite(total):
        raise unknown
    return total
