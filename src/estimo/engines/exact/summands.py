"""An integrand as a sum of terms, each taken apart by how it depends on one variable."""

from collections.abc import Iterator
from typing import NamedTuple

import sympy as sp

from estimo.engines.exact.algebra import terms
from estimo.engines.exact.basics import ONE, ZERO, Sym, degree, in_order
from estimo.engines.exact.regions import Region
from estimo.engines.exact.signs import sign


class Term(NamedTuple):
    """constant * polynomial * the powers * exp(growth) * the functions."""

    constant: Sym
    polynomial: Sym
    powers: dict[Sym, Sym]
    growth: Sym
    functions: dict[Sym, Sym]

    def without_functions(self) -> Sym:
        return sp.Mul(self.polynomial, sp.exp(self.growth), *(base**times for base, times in self.powers.items()))

    def moving(self) -> Sym:
        return self.without_functions() * sp.Mul(*(base**times for base, times in self.functions.items()))


def terms_in(expr: Sym, variable: Sym, region: Region) -> Iterator[Term]:
    for kernel, value in terms(expr, region).items():
        constant, growth, exponents = ONE, kernel.growth, dict[Sym, Sym]()
        for base, times in (*in_order(kernel.powers), *(factor.as_base_exp() for factor in sp.Mul.make_args(value))):
            if not base.has(variable):
                steady, moving = sp.expand_mul(times).as_independent(variable, as_Add=True)
                constant, growth = constant * base**steady, growth + moving * sp.log(base)
                continue
            if times.is_Integer and not base.is_Function and (-base in exponents or sign(base, region) == -1):
                base, constant = -base, constant * (-1) ** times
            exponents[base] = exponents.get(base, ZERO) + times
        if not growth.has(variable):
            constant, growth = constant * sp.exp(growth), ZERO
        functions = {base: times for base, times in exponents.items() if base.is_Function and times != 0}
        whole = {b: e for b, e in exponents.items() if e.is_Integer and e >= 0 and degree(b, variable) is not None}
        powers = {base: times for base, times in exponents.items() if not (base.is_Function or base in whole)}
        yield Term(constant, sp.Mul(*(base**times for base, times in whole.items())), powers, growth, functions)
