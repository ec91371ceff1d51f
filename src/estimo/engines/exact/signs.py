"""The sign of an expression within a region, and the cases into which an inequality cuts a region."""

from math import lcm

import sympy as sp

from estimo.engines.exact.basics import (
    HALF,
    ONE,
    Reflected,
    Sym,
    coefficients,
    expanded,
    factored,
    in_order,
    is_rational,
    is_whole,
    number_and_rest,
    remembered,
)
from estimo.engines.exact.regions import Condition, Region, condition, contradicts, joined, parts_of

_POSITIVE = (
    sp.exp,
    sp.erfc,
    Reflected,
    sp.Abs,
    sp.cosh,
    sp.gamma,
    sp.uppergamma,
    sp.lowergamma,
    sp.betainc,
    sp.besseli,
)
_ODD = (sp.erf, sp.erfinv, sp.atan, sp.asin, sp.sinh, sp.tanh, sp.asinh, sp.atanh)
_WITHIN_ONE = (sp.sin, sp.cos, sp.erf, sp.tanh)


@remembered
def is_empty(region: Region) -> bool:
    """True only if it certainly is."""
    if contradicts(region):
        return True
    curved = dict.fromkeys(part for given in region for part in parts_of(given) if not part.is_Symbol)
    straight = tuple(given for given in region if all(part.is_Symbol for part in parts_of(given)))
    facts = []
    for part in curved:
        if part.func in _WITHIN_ONE:
            facts += [condition(1 - part), condition(1 + part)]
        if part.is_Mul or part.is_Pow or part.func in (*_POSITIVE, *_ODD, sp.log):
            facts += [condition(known * part)] if (known := sign(part, straight)) else []
    return bool(facts) and contradicts(joined(region, facts))


def implies(region: Region, given: Condition) -> bool:
    return given in region or is_empty((*region, given.negated()))


def sign(expr: Sym, region: Region) -> int | None:
    """1 if it is nowhere negative, -1 if nowhere positive, 0 if it is plainly zero, and None if that is not known."""
    known, undecided = signed_factors(expr, region)
    return None if undecided and known else known


@remembered
def signed_factors(expr: Sym, region: Region) -> tuple[int, tuple[Sym, ...]]:
    """A sign and some simple expressions, whose product has the sign of `expr`."""
    if expr.is_number:
        value = expr if expr.is_Number else expr.evalf(30, maxn=200)
        return int(sp.sign(value)) if value.is_comparable else 0, ()
    if expr.is_Mul:
        known, undecided = 1, list[Sym]()
        for part, rest in (signed_factors(arg, region) for arg in expr.args):
            known, undecided = known * part, [*undecided, *rest]
        return known, tuple(factor for factor in dict.fromkeys(undecided) if undecided.count(factor) % 2)
    if expr.is_Pow:
        return signed_factors(expr.base, region) if expr.exp.is_Integer and expr.exp % 2 else (1, ())
    if expr.func in _POSITIVE:
        return 1, ()
    if expr.func is sp.log or expr.func in _ODD:
        return signed_factors(expr.args[0] - int(expr.func is sp.log), region)
    if expr.func in (sp.sin, sp.cos):
        angle = expr.args[0] + (sp.pi / 2 if expr.func is sp.cos else 0)
        for turn in range(-1, 3):  # within a half turn of one of its zeros
            if all(sign(sp.pi + way * (angle - turn * sp.pi), region) == 1 for way in (1, -1)):
                return signed_factors((-1) ** (turn % 2) * (angle - turn * sp.pi), region)
    for side in (1, -1):
        if implies(region, condition(side * expr)):
            return (side, ()) if expanded(expr) != 0 else (0, ())
    if expr.is_Add and (simpler := _of_same_sign(expr, region)) is not None:
        return signed_factors(simpler, region)
    return 1, (expr,)


def _of_same_sign(total: Sym, region: Region) -> Sym | None:
    signs = [sign(term, region) for term in total.args]
    if signs[0] and len(set(signs)) == 1:
        return sp.Integer(signs[0])
    product = factored(total)
    if not product.as_coeff_Mul()[1].is_Add:
        return product
    total = expanded(total)
    for route in (_by_roots, _by_monotony, _by_squaring):
        if total.is_Add and (found := route(total, region)) is not None:
            return found
    return None


def _by_roots(total: Sym, region: Region) -> Sym | None:
    for variable in in_order(total.free_symbols):
        terms = coefficients(total, variable) or ()
        if len(terms) > 2 and all(term.is_Rational for term in terms):
            return terms[-1] * sp.Mul(*(variable - root for root in sp.Poly(terms[::-1], variable).real_roots()))
        if len(terms) == 3:
            c, b, a = terms
            if sign(discriminant := b**2 - 4 * a * c, region) == -1:
                return a
            if all(term.is_number for term in terms):
                return a * sp.Mul(*(variable + (b + side * sp.sqrt(discriminant)) / (2 * a) for side in (1, -1)))
    return None


def _by_monotony(total: Sym, region: Region) -> Sym | None:
    """For a difference of two things, the difference of their logarithms, powers or arguments."""
    constant, rest = number_and_rest(total, sp.Add)
    terms = [*sp.Add.make_args(rest), *[constant] * (constant != 0)]
    if len(terms) == 2:
        (a, first), (b, second) = (number_and_rest(term, sp.Mul) for term in terms)
        if first.func is sp.log and constant != 0:
            return a * (first.args[0] - sp.exp(-constant / a))
        if first.func is second.func and a == -b and first.func in (sp.log, sp.erfc, *_ODD):
            return (b if first.func is sp.erfc else a) * (first.args[0] - second.args[0])
    else:
        weights: dict[Sym, Sym] = {}
        for term in terms:
            curved = sp.Mul(*(part for part in sp.Mul.make_args(term) if not (part.is_number or is_rational(part))))
            weights[curved] = weights.get(curved, 0) + term / curved
        terms = [factored(weight) * curved for curved, weight in weights.items()]
    if len(terms) != 2:
        return None
    side = sign(terms[0], region)
    if not side or sign(terms[1], region) != -side:
        return None
    ratio = sp.powsimp(-terms[0] / terms[1], combine="exp")
    if ratio.is_number:
        return side * (ratio - 1)
    scale, moving = number_and_rest(ratio, sp.Mul)
    powers = [factor.as_base_exp() for factor in sp.Mul.make_args(moving)]
    signs = [sign(base, region) if exponent.is_Integer else 1 for base, exponent in powers]
    if all(exponent.is_Integer for _, exponent in powers) or not all(signs):
        return None
    if all(exponent.is_Rational for _, exponent in powers):
        return side * (ratio ** lcm(*(exponent.q for _, exponent in powers)) - 1)
    logs = (exponent * sp.log(way * base) for way, (base, exponent) in zip(signs, powers, strict=True))
    return side * sp.Add(sp.log(abs(scale)), *logs)


def _by_squaring(total: Sym, region: Region) -> Sym | None:
    """a + b sqrt(d) has the sign of a if that is also b's, and else of a (a² - b² d)."""
    roots = [node for node in total.atoms(sp.Pow) if node.exp == HALF and not node.is_number]
    if len(roots) != 1 or len(terms := coefficients(total.xreplace({roots[0]: _ROOT}), _ROOT) or ()) != 2:
        return None
    a, b = terms
    if not (first := sign(a, region)) or not (second := sign(b, region)):
        return None
    return first * (ONE if first == second else a**2 - b**2 * roots[0].base)


_ROOT = sp.Symbol("~root", positive=True)


def narrowed(region: Region, *more: Condition) -> Region | None:
    """The part of a region where further conditions hold, or None."""
    for given in more:
        if not implies(region, given):
            region = (*region, given)
            if is_empty(region):
                return None
    return region


def cases(margin: Sym, region: Region, strict: bool = False) -> list[tuple[Region, bool]]:
    """The parts of a region, each with whether margin >= 0, or margin > 0, holds there."""
    known, undecided = signed_factors(margin, region)
    if not known:
        return [(region, not strict)]
    if not undecided and is_whole(margin) and margin.free_symbols:  # whole numbers can be 0 with some probability
        known, undecided = 1, (margin,)
    found = [(region, known > 0)]
    for place, factor in enumerate(undecided):
        split = []
        for part, holds in found:
            given = condition(factor if holds else -factor, strict and place == len(undecided) - 1)
            for side, outcome in ((given, True), (given.negated(), False)):
                if (smaller := narrowed(part, side)) is not None:
                    split.append((smaller, outcome))
        found = split
    return found


def comparisons(margin: Sym, region: Region) -> list[tuple[Region, bool]]:
    """As `cases`, for a choice in which a tie may go either way and so needs no case of its own."""
    known = sign(margin, region)
    return cases(margin, region) if known is None else [(region, known >= 0)]


def where(margin: Sym, region: Region, strict: bool = False) -> list[Region]:
    return [part for part, holds in cases(margin, region, strict) if holds]


def without(region: Region, other: Region) -> list[Region]:
    """What is left of a region when another is taken out."""
    if narrowed(region, *other) is None:
        return [region]
    left = []
    for given in other:
        if not implies(region, given):
            left.append((*region, given.negated()))
            region = (*region, given)
    return left


def reduced(region: Region) -> Region:
    """The same region, without the conditions that follow from the others."""
    for given in sorted(region, key=lambda given: all(part.is_Symbol for part in parts_of(given))):
        others = tuple(other for other in region if other != given)
        if implies(others, given):
            region = others
    return region
