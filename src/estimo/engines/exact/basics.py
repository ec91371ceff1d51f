"""Small operations on SymPy expressions, which take bounded time where SymPy's general ones do not."""

from collections.abc import Iterable
from functools import lru_cache, reduce
from math import gcd, lcm
from typing import Any, TypeAlias

import mpmath
import sympy as sp

from estimo.engines.exact.factoring import factor
from estimo.errors import NoClosedForm

Sym: TypeAlias = Any
"""A SymPy expression."""
ZERO, ONE, HALF = sp.S.Zero, sp.S.One, sp.S.Half
UNDEFINED = sp.nan
"""The value of what does not exist, such as an integral that diverges."""
MOST_EXPONENT = 2000
"""Arithmetic on huge whole numbers cannot be interrupted, so it is never begun."""
_NOT_FINITE = {sp.nan, sp.zoo, sp.oo, -sp.oo}
remembered = lru_cache(maxsize=8192)


class Reflected(sp.Function):  # type: ignore[misc]
    """erfc of what looks negative. SymPy would turn erfc(-z) into 2 - erfc(z), and so lose its digits."""

    def _eval_mpmath(self) -> tuple[Any, Any]:
        return mpmath.erfc, self.args


@remembered
def size(expr: Sym) -> int:
    """How long an expression is to read."""
    if expr.is_Rational:
        return 1 + (expr.q > 1) + (expr.p.bit_length() + expr.q.bit_length()) // 16
    return 1 + sum(map(size, expr.args))


def shortest(forms: Iterable[Sym]) -> Sym:
    return min(forms, key=size)


def in_order(items: Iterable[Sym]) -> list[Sym]:
    """Sets come in an order that changes from run to run. Formulas must not."""
    return sorted(items, key=sp.default_sort_key)


@remembered
def is_whole(expr: Sym) -> bool:
    """Whether it is known to be a whole number. SymPy searches long before it gives up on a real variable."""
    may_be = all(symbol.is_integer for symbol in expr.free_symbols) or expr.has(sp.floor, sp.ceiling)
    return may_be and bool(expr.is_integer)


@remembered
def is_rational(expr: Sym) -> bool:
    """Whether it is a ratio of polynomials, with pi counted as a variable."""
    if expr.is_Atom:
        return expr is not sp.E
    if expr.is_Pow:
        return bool(expr.exp.is_Integer) and is_rational(expr.base)
    return (expr.is_Add or expr.is_Mul) and all(map(is_rational, expr.args))


def masked(expr: Sym) -> tuple[Sym, dict[Sym, Sym]]:
    """The expression as a ratio of polynomials in stand-ins for its other parts, and what each stands for."""
    if is_rational(expr):
        return expr, {}
    families: dict[tuple[Sym, Sym], dict[Sym, Sym]] = {}
    pending, splits = [expr], dict[Sym, list[Sym]]()
    for part in pending:
        if part.is_Add or part.is_Mul or (part.is_Pow and part.exp.is_Integer):
            pending += part.args
        elif part.func is sp.exp and part.args[0].is_Add and (shift := part.args[0].as_coeff_Add())[0]:
            pending += splits.setdefault(part, [*map(sp.exp, shift)])
        elif not is_rational(part):
            base, exponent = part.as_base_exp()
            times, rest = exponent.as_content_primitive()
            times, rest = (-times, -rest) if rest.could_extract_minus_sign() else (times, rest)
            families.setdefault((base, rest), {})[part] = times
    # exp(2 x) is the square of exp(x), and x that of sqrt(x).
    changes, parts = dict[Sym, Sym](), dict[Sym, Sym]()
    for (base, rest), members in families.items():
        members |= {base: ONE} if base.is_Symbol and rest == 1 else {}
        unit, stand_in = _common_measure(members.values()), sp.Symbol(f"~{len(parts)}")
        if max(map(abs, members.values())) > 12 * abs(unit):
            parts |= {sp.Symbol(f"~{len(parts) + i}"): part for i, part in enumerate(members)}
            continue
        parts[stand_in] = base ** (unit * rest)
        changes |= {part: stand_in ** (times / unit) for part, times in members.items()}
    changes = {part: stand_in for stand_in, part in parts.items()} | changes

    def mask(part: Sym) -> Sym:
        if part in splits:
            return sp.Mul(*map(mask, splits[part]))
        return changes[part] if part in changes else part.func(*map(mask, part.args)) if part.args else part

    return mask(expr), parts


def _common_measure(numbers: Iterable[Sym]) -> Sym:
    """One number alone keeps its sign, so that exp(-x) stays as it is written."""
    return reduce(lambda a, b: sp.Rational(gcd(a.p, b.p), lcm(a.q, b.q)), numbers)


@remembered
def factored(expr: Sym) -> Sym:
    if expr.is_Atom:
        return expr
    plain, parts = masked(expr)
    return factor(plain).xreplace(parts)


@remembered
def expanded(expr: Sym) -> Sym:
    """Multiplied out, with exponents and the arguments of functions left alone."""
    plain, parts = masked(expr)
    factors = (factor for term in sp.Add.make_args(plain) for factor in sp.Mul.make_args(term))
    if not all((factor.base if factor.is_Pow else factor).is_Atom for factor in factors):
        plain = sp.expand(plain, power_base=False, power_exp=False, log=False, basic=False)
    return plain.xreplace(parts)


def number_and_rest(expr: Sym, operation: Any) -> tuple[Sym, Sym]:
    """A sum or a product as the part that holds no symbol, and the other."""
    parts = operation.make_args(expr)
    return operation(*(p for p in parts if p.is_number)), operation(*(p for p in parts if not p.is_number))


@remembered
def coefficients(expr: Sym, variable: Sym) -> tuple[Sym, ...] | None:
    """Those of a polynomial in the variable, from the constant up. None if it is no polynomial."""
    if not expr.has(variable):
        return (expr,)
    if expr == variable:
        return ZERO, ONE
    is_power = expr.is_Pow and expr.exp.is_Integer and 0 < expr.exp <= MOST_EXPONENT
    if not (is_power or expr.is_Add or expr.is_Mul):
        return None
    total = [ZERO if expr.is_Add else ONE]
    for arg in [expr.base] * int(expr.exp) if is_power else expr.args:
        if (part := coefficients(arg, variable)) is None:
            return None
        if expr.is_Add:
            total += [ZERO] * (len(part) - len(total))
            total[: len(part)] = [a + b for a, b in zip(total, part, strict=False)]
        else:
            terms: list[list[Sym]] = [[] for _ in range(len(total) + len(part) - 1)]
            for i, a in enumerate(total):
                for j, b in enumerate(part):
                    terms[i + j].append(a * b)
            total = [sp.Add(*same) for same in terms]
    while len(total) > 1 and factored(total[-1]) == 0:
        total.pop()
    return tuple(total)


def degree(expr: Sym, variable: Sym) -> int | None:
    found = coefficients(expr, variable)
    return None if found is None else len(found) - 1


def _require_modest(number: Sym) -> None:
    if abs(number.as_coeff_Add()[0]) > MOST_EXPONENT:
        raise NoClosedForm(f"it would hold a power or a factorial above {MOST_EXPONENT}")


def power(base: Sym, exponent: Sym) -> Sym:
    _require_modest(exponent)
    return base**exponent


def gamma(argument: Sym) -> Sym:
    _require_modest(argument)
    return sp.gamma(argument)


def beta(a: Sym, b: Sym) -> Sym:
    return gamma(a) * gamma(b) / gamma(a + b)


def exponential(log: Sym) -> Sym:
    """exp(log), with each multiple of a logarithm as a power."""
    factors, rest = [], []
    for term in sp.Add.make_args(log):
        parts = sp.Mul.make_args(term)
        inner = [part for part in parts if part.has(sp.log)]
        if len(inner) == 1 and (inner[0].is_Add or inner[0].func is sp.log):
            multiple = sp.Mul(*(part for part in parts if part is not inner[0]))
            if inner[0].is_Add:
                factors += [exponential(multiple * part) for part in inner[0].args]
            else:
                factors.append(power(inner[0].args[0], multiple))
        else:
            rest.append(term)
    return sp.Mul(*factors, sp.exp(sp.Add(*rest)))


@remembered
def is_finite(expr: Sym) -> bool:
    return all(map(is_finite, expr.args)) if expr.args else expr not in _NOT_FINITE
