"""The short way to write an expression."""

import sympy as sp

from estimo.engines.exact.algebra import MOST_TO_FACTOR, normal, terms
from estimo.engines.exact.basics import (
    ONE,
    ZERO,
    Sym,
    coefficients,
    expanded,
    factored,
    in_order,
    is_finite,
    is_rational,
    remembered,
    shortest,
    size,
)
from estimo.engines.exact.regions import Region
from estimo.engines.exact.signs import sign


@remembered
def tidy(expr: Sym, region: Region) -> Sym:
    """The shortest of a few ways to write an expression."""
    if expr.is_Atom or not is_finite(expr):
        return expr
    plain = normal(expr, region)
    forms = [plain, sp.factor_terms(plain)]
    if size(plain) < MOST_TO_FACTOR:
        product = factored(plain)
        forms = [product, *forms, *_divided(product, region)]
    return shortest(_polished(form, region) for form in forms)


def _divided(product: Sym, region: Region) -> list[Sym]:
    """A ratio as a simple part plus a remainder, as in x + (pdf - pdf) / (cdf - cdf)."""
    top, bottom = sp.fraction(product)
    if size(top) > MOST_TO_FACTOR // 4 or not (top.has(sp.Add) and bottom.has(sp.Add)):
        return [expanded(product)] if size(top) < 30 and not bottom.has(sp.Add) else []
    above, below = terms(top, region), terms(bottom, region)
    wholes = {factored(above[kernel] / below[kernel]) for kernel in below if kernel in above and len(below) > 1}
    return [whole + factored(normal(top - whole * bottom, region) / bottom) for whole in in_order(wholes)]


def _has_mild_logs(total: Sym) -> bool:
    """Merging logarithms raises their arguments to their factors, which for a long fraction would never end."""
    factors = (node.as_coeff_Mul(rational=True)[0] for node in total.atoms(sp.Mul) if node.has(sp.log))
    return total.has(sp.log) and all(max(abs(factor.p), factor.q) <= 1000 for factor in factors)


def _polished(expr: Sym, region: Region) -> Sym:
    """With powers of one base merged, factors turned positive, and sums and arguments in their short forms."""
    if expr.is_Atom or isinstance(expr, sp.CRootOf):
        return expr
    if expr.is_Function:
        return expr.func(*(tidy(arg, region) for arg in expr.args))
    if expr.is_Add:
        total = sp.Add(*(_polished(arg, region) for arg in expr.args))
        if not is_rational(total):
            return shortest([total, sp.logcombine(total, force=True)]) if _has_mild_logs(total) else total
        symbols = in_order(total.free_symbols)[:6]
        grouped = (form for symbol in symbols[: 6 * (len(symbols) > 1)] for form in _regrouped(total, symbol))
        return shortest([total, *grouped]) if len(total.args) > 2 else total
    scale, exponents = ONE, dict[Sym, Sym]()
    for factor in sp.Mul.make_args(expr):
        base, exponent = factor.as_base_exp()
        if factor.is_Rational:
            scale *= factor
            continue
        if base.is_Add and exponent.is_Integer and _reads_backwards(base, exponent, region):
            base, scale = -base, scale * (-1) ** exponent
        exponents[base] = exponents.get(base, ZERO) + exponent
    if scale < 0 and (odd := [base for base, times in exponents.items() if base.is_Add and times == 1]):
        turned = min(odd, key=lambda base: (sign(base, region) is not None, size(-base) - size(base)))
        if -turned not in exponents and any(term.could_extract_minus_sign() for term in turned.args):
            scale, exponents[-turned] = -scale, exponents.pop(turned)
    factors = (_polished(base, region) ** tidy(exponent, region) for base, exponent in exponents.items())
    product = sp.Mul(scale, *factors)
    if not _has_twins(exponents):
        return product
    merged = sp.powsimp(product, combine="base", force=True)
    roots = (node for node in sp.Mul.make_args(merged) if node.is_Pow and is_rational(node.base))
    return shortest([product, merged, merged.xreplace({node: expanded(node.base) ** node.exp for node in roots})])


def _reads_backwards(base: Sym, exponent: Sym, region: Region) -> bool:
    if (known := sign(base, region)) is None and exponent % 2 == 0:
        return bool(base.as_ordered_terms()[0].could_extract_minus_sign())
    return known == -1


def _regrouped(total: Sym, symbol: Sym) -> list[Sym]:
    """A polynomial by the powers of one symbol, and if it is a parabola with its square completed."""
    forms = [sp.collect(total, symbol, factored)]
    if len(found := coefficients(total, symbol) or ()) == 3:
        c, b, a = found
        forms.append(a * (symbol + factored(b / (2 * a))) ** 2 + factored(c - b**2 / (4 * a)))
    return forms


def _has_twins(exponents: dict[Sym, Sym]) -> bool:
    """Whether powers that are not whole, and so have positive bases, share an exponent."""
    free = [exponent for exponent in exponents.values() if not exponent.is_Integer]
    return len(set(free)) < len(free)
