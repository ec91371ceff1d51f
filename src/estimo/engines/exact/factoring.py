"""Ratios of polynomials in factors, as `sympy.factor` writes them.

That builds many expressions on the way, and takes seconds to find that a sum of many variables has no factors.
"""

from collections import Counter
from fractions import Fraction
from functools import cache, lru_cache
from math import lcm, prod
from typing import Any, TypeAlias

import sympy as sp

_Factors: TypeAlias = tuple[Fraction, dict[Any, int]]
"""A number, and the power of each polynomial. Those have no factors, and their first coefficient is positive."""


def factor(ratio: Any) -> Any:
    if not all(atom.is_Rational or atom.is_Symbol or atom is sp.pi for atom in ratio.atoms()):
        return sp.factor(ratio)
    number, powers = _factors(ratio)
    scale, product = sp.Rational(number), sp.Mul(*(base**times for base, times in powers.items()))
    return sp.Mul(scale, product, evaluate=False) if product.is_Add and abs(number) != 1 else scale * product


@lru_cache(maxsize=8192)
def _factors(ratio: Any) -> _Factors:
    if ratio.is_Atom:
        return (Fraction(ratio.p, ratio.q), {}) if ratio.is_Rational else (Fraction(1), {ratio: 1})
    if ratio.is_Pow:
        (number, powers), exponent = _factors(ratio.base), int(ratio.exp)
        return number**exponent, {base: times * exponent for base, times in powers.items()}
    parts = [*map(_factors, ratio.args)]
    return _product(parts) if ratio.is_Mul else _sum([part for part in parts if part[0]])


def _product(parts: list[_Factors]) -> _Factors:
    number, powers = prod((number for number, _ in parts), start=Fraction(1)), Counter[Any]()
    for _, more in parts:
        powers.update(more)
    return number, {base: times for base, times in powers.items() if times and number}


def _sum(parts: list[_Factors]) -> _Factors:
    """What the terms share stays outside, and the rest is multiplied out and factored anew."""
    bases = {base for _, powers in parts for base in powers}
    if not bases:
        return sum((number for number, _ in parts), Fraction()), {}
    shared = {base: min(powers.get(base, 0) for _, powers in parts) for base in bases}
    variables = _in_sympys_order(frozenset(atom for base in bases for atom in base.atoms() if not atom.is_Rational))
    ring, bottom = _ring(len(variables)), lcm(*(number.denominator for number, _ in parts))
    own = dict(zip(variables, ring.gens, strict=True))
    polynomials, total = {base: _polynomial(base, own) for base in bases}, ring.zero
    for number, powers in parts:
        left = ((base, powers.get(base, 0) - least) for base, least in shared.items())
        total += prod((polynomials[base] ** times for base, times in left if times), start=ring(int(number * bottom)))
    content, found = _irreducible(total)
    written = ({each.as_expr(*variables): times} for each, times in found if times)
    return _product([(Fraction(int(content), bottom), shared), *((Fraction(1), each) for each in written)])


@lru_cache(maxsize=1024)
def _in_sympys_order(variables: frozenset[Any]) -> tuple[Any, ...]:
    """It decides the signs of the factors."""
    return tuple(sp.Poly(sp.Add(*variables)).gens)


@cache
def _ring(variables: int) -> Any:
    return sp.ring(sp.symbols(f"v:{variables}"), sp.ZZ)[0]


def _polynomial(expr: Any, variables: dict[Any, Any]) -> Any:
    if expr.is_Atom:
        return expr.p if expr.is_Rational else variables[expr]
    parts = [_polynomial(arg, variables) for arg in expr.args]
    return pow(*parts) if expr.is_Pow else sum(parts) if expr.is_Add else prod(parts)


def _irreducible(polynomial: Any) -> tuple[int, list[tuple[Any, int]]]:
    if polynomial.is_ground:
        return polynomial.LC, []
    ring, content = polynomial.ring, polynomial.content() * (1 if polynomial.LC > 0 else -1)
    least = tuple(map(min, zip(*polynomial, strict=True)))
    rest, found = polynomial.quo_term((least, content)), [*zip(ring.gens, least, strict=True)]
    if rest.is_ground:
        return content, found
    # A factor of a v + b that is free of v divides both a and b.
    lines = [v for v, degree in zip(ring.gens, rest.degrees(), strict=True) if degree == 1]
    ends = [(slope := rest.diff(v), rest - slope * v) for v in lines]
    if any(len(part) == 1 for pair in ends for part in pair):
        return content, [*found, (rest, 1)]
    if ends:
        common = ends[0][0].gcd(ends[0][1])
        sign, inner = _irreducible(common)
        return content, [*found, *inner, (rest.exquo(common) * sign, 1)]
    return content, found + rest.factor_list()[1]
