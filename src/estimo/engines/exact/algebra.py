"""A normal form, in which equal expressions mostly look alike.

The normal form is a sum of terms. Each is a ratio of polynomials times a kernel: one exponential, powers that are not
whole, and functions. Roots and logarithms of products are split where the region shows the factors' signs.
"""

from functools import reduce
from math import comb
from typing import NamedTuple, TypeAlias

import sympy as sp

from estimo.engines.exact.basics import (
    ONE,
    ZERO,
    Sym,
    expanded,
    factored,
    is_finite,
    is_rational,
    power,
    remembered,
    size,
)
from estimo.engines.exact.regions import Region
from estimo.engines.exact.signs import sign

_MOST_SHIFT = 12
"""Gamma functions whose arguments differ by up to this are written in terms of one."""
_MOST_ORDER = 32
"""Of an incomplete beta function that is written as a fraction."""
MOST_TO_FACTOR = 400


class Kernel(NamedTuple):
    growth: Sym = ZERO
    """The argument of the exponential."""
    powers: frozenset[tuple[Sym, Sym]] = frozenset()

    def value(self) -> Sym:
        return sp.Mul(sp.exp(self.growth), *(base**exponent for base, exponent in self.powers))


Terms: TypeAlias = dict[Kernel, Sym]
_Product: TypeAlias = tuple[Sym, Sym, list[tuple[Sym, Sym]]]
"""A coefficient, a growth and powers, not yet merged."""


def terms(expr: Sym, region: Region) -> Terms:
    """Each kernel with its coefficient, in factors."""
    found = {kernel: factored(value) for kernel, value in _terms(with_gammas_aligned(expr), region).items()}
    return {kernel: value for kernel, value in found.items() if value != 0}


@remembered
def normal(expr: Sym, region: Region) -> Sym:
    if not is_finite(expr):
        return expr
    return factored(expr) if is_rational(expr) else _total(terms(expr, region))


def is_zero(expr: Sym, region: Region) -> bool:
    found = normal(expr, region)
    return found == 0 or (found.is_Add and size(found) < MOST_TO_FACTOR and factored(found) == 0)


def _total(found: Terms) -> Sym:
    return sp.Add(*(value * kernel.value() for kernel, value in found.items()))


def with_gammas_aligned(expr: Sym) -> Sym:
    lowest: dict[tuple[Sym, Sym], Sym] = {}
    changes = {}
    split = {node: expanded(node.args[0]).as_coeff_Add() for node in expr.atoms(sp.gamma)}
    for node, (constant, rest) in sorted(split.items(), key=lambda item: item[1][0]):
        family = rest, constant % 1
        if family not in lowest or constant - lowest[family] > _MOST_SHIFT:
            lowest[family] = constant
        start = rest + lowest[family]
        changes[node] = sp.gamma(start) * sp.Mul(*(start + step for step in range(constant - lowest[family])))
    for node in expr.atoms(sp.polygamma):
        if abs(node.args[1].as_coeff_Add()[0]) <= _MOST_SHIFT:
            changes[node] = sp.expand_func(node)
    return expr.xreplace(changes)


@remembered
def _terms(expr: Sym, region: Region) -> Terms:
    if is_rational(expr):
        return {Kernel(): expr}
    if expr.is_Add:
        return _merged([product for arg in expr.args for product in _products(_terms(arg, region))], region)
    if expr.is_Mul:
        return _merged(reduce(_times, (_products(_terms(arg, region)) for arg in expr.args)), region)
    base, exponent = expr.as_base_exp()
    if base is sp.E:
        return _merged([(ONE, exponent, [])], region)
    if exponent.is_Integer and expr.is_Pow:
        return _merged(_whole_power(base, exponent, region), region)
    if expr.is_Pow:
        powers = [(factor, times * expr.exp) for factor, times in positive_factors(expr.base, region)]
        growth = sp.Add(*(times for factor, times in powers if factor is sp.E))
        return _merged([(ONE, growth, [pair for pair in powers if pair[0] is not sp.E])], region)
    if expr.func is sp.log:
        logs = [(sp.log(factor), times) for factor, times in positive_factors(expr.args[0], region)]
        products = (_times(_products(_terms(times, region)), [_alone(log)]) for log, times in logs)
        return _merged([product for some in products for product in some], region)
    if expr.func is sp.Abs and (side := sign(expr.args[0], region)):
        return _terms(side * expr.args[0], region)
    if expr.func is sp.erfinv and expr.args[0].is_negative:
        return _terms(-sp.erfinv(-expr.args[0]), region)
    if expr.func is sp.betainc and all(order.is_Integer and 0 < order <= _MOST_ORDER for order in expr.args[:2]):
        a, b, low, high = expr.args
        if low.is_Rational and high.is_Rational:
            parts = ((-1) ** j * comb(b - 1, j) * (high ** (a + j) - low ** (a + j)) / (a + j) for j in range(b))
            return {Kernel(): sp.Add(*parts)}
    rebuilt = expr.func(*(normal(arg, region) for arg in expr.args)) if expr.is_Function else expr
    return _merged([_alone(rebuilt)], region) if rebuilt.func is expr.func else _terms(rebuilt, region)


def _alone(part: Sym) -> _Product:
    return (part, ZERO, []) if is_rational(part) else (ONE, ZERO, [(part, ONE)])


def _products(found: Terms) -> list[_Product]:
    return [(value, kernel.growth, list(kernel.powers)) for kernel, value in found.items()]


def _times(first: list[_Product], second: list[_Product]) -> list[_Product]:
    return [(a * b, g + h, p + q) for a, g, p in first for b, h, q in second]


def _raised(product: _Product, exponent: Sym) -> _Product:
    value, growth, powers = product
    return power(value, exponent), growth * exponent, [(base, times * exponent) for base, times in powers]


def _whole_power(base: Sym, exponent: Sym, region: Region) -> list[_Product]:
    products = _products(terms(base, region))
    if len(products) <= 1:
        return [_raised(products[0] if products else (ZERO, ZERO, []), exponent)]
    if 0 < exponent <= _MOST_SHIFT:
        return reduce(lambda a, b: _products(_merged(_times(a, b), region)), [products] * int(exponent))
    # What a sum shares is taken out of it, so that it can cancel against the same outside.
    shared = set.intersection(*(set(powers) for _, _, powers in products))
    choices = []
    for _, growth, powers in products:
        unit = ONE, growth, [pair for pair in powers if pair in shared or is_rational(pair[0])]
        rest = _merged(_times(products, [_raised(unit, -ONE)]), region)
        content, total = sp.factor_terms(_total({k: factored(v) for k, v in rest.items()})).as_independent(
            *(base for kernel in rest for base, _ in kernel.powers if not is_rational(base)), sp.exp, as_Add=False
        )
        content, total = (content, total) if is_rational(content) and total.is_Add else (ONE, content * total)
        choices.append((total, _raised((content, *unit[1:]), exponent)))
    total, outside = min(choices, key=lambda choice: (size(choice[0]), sp.default_sort_key(choice[0])))
    return _times([outside], [(ONE, ZERO, [(total, exponent)])])


def _merged(products: list[_Product], region: Region) -> Terms:
    found: Terms = {}
    for value, growth, powers in products:
        growth, more = _growth(growth, region)
        exponents: dict[Sym, Sym] = {}
        for base, exponent in (*powers, *more):
            exponents[base] = exponents.get(base, ZERO) + exponent
        kept = []
        for base, exponent in exponents.items():
            exponent = expanded(normal(exponent, region))
            if is_rational(base):
                whole = sp.floor(exponent.as_coeff_Add()[0])
                value, exponent = value * power(base, whole), exponent - whole
            kept += [(base, exponent)] if exponent != 0 else []
        kernel = Kernel(growth, frozenset(kept))
        found[kernel] = found.get(kernel, ZERO) + value
    return found


@remembered
def _growth(growth: Sym, region: Region) -> tuple[Sym, tuple[tuple[Sym, Sym], ...]]:
    """An exponent in normal form, and the powers that its multiples of logarithms make."""
    if not growth.has(sp.log):
        return normal(growth, region), ()
    rest, powers = {}, []
    for kernel, value in terms(growth, region).items():
        logs = [pair for pair in kernel.powers if pair[0].func is sp.log and not (pair[0].is_number and pair[1] != 1)]
        if sum(times for _, times in logs) > 1:
            return normal(growth, region), ()
        if len(logs) == 1 and logs[0][1] == 1:
            powers.append((logs[0][0].args[0], value * kernel._replace(powers=kernel.powers - {logs[0]}).value()))
        else:
            rest[kernel] = value
    return _total(rest), tuple(powers)


@remembered
def positive_factors(expr: Sym, region: Region) -> tuple[tuple[Sym, Sym], ...]:
    """A positive expression as powers of positive factors. Those of unknown sign stay together."""
    found, rest = [], ONE
    for factor in sp.Mul.make_args(factored(normal(expr, region))):
        base, exponent = factor.as_base_exp()
        if base.is_Rational:
            primes = sp.factorrat(abs(base), limit=1000).items()
            found += [(sp.Integer(prime), times * exponent) for prime, times in primes]
            rest *= sp.sign(base) ** exponent
        elif side := (sign(base, region) if exponent.is_Integer else 1):
            found.append((side * base, exponent))
            rest *= sp.Integer(side) ** exponent
        elif exponent % 2 == 0:
            found.append((sp.Abs(base), exponent))
        else:
            rest *= factor
    return (*found, (rest, ONE)) if rest != 1 else tuple(found)


def logarithm(expr: Sym, region: Region) -> Sym:
    """The logarithm of a positive product, as a sum, with exponents left as they are written."""
    if expr.is_Mul and all(sign(arg, region) == 1 for arg in expr.args):
        return sp.Add(*(logarithm(arg, region) for arg in expr.args))
    base, exponent = expr.as_base_exp()
    if base is sp.E:
        return exponent
    if expr.is_Pow and (not exponent.is_Integer or sign(expr.base, region) == 1):
        return expr.exp * logarithm(expr.base, region)
    return sp.Add(*(times * sp.log(factor) for factor, times in positive_factors(expr, region)))
