"""Formulas in the symbols that users see."""

from collections.abc import Sequence
from math import comb
from typing import Any

import sympy as sp

from estimo.engines.exact.basics import Reflected, Sym, expanded, factored, is_rational, shortest
from estimo.engines.exact.literals import is_short
from estimo.engines.exact.presenting import assemble
from estimo.engines.exact.records import LENGTH, Records, is_indexed
from estimo.inputs import Array
from estimo.models.expression import INDEX

_MOST_ORDER, _MOST_BITS = 64, 512
"""Of an incomplete beta function that is written as a fraction, and of the denominator that comes of it."""


class Least(sp.Function):  # type: ignore[misc]
    """The least of a term over k = 0, ..., n - 1. It becomes a Min once n is a number and `doit` is called."""

    _word, _of_all = "min", sp.Min

    @property
    def free_symbols(self) -> set[Sym]:
        return sp.Sum(self.args[0], (self.args[1], 0, self.args[2] - 1)).free_symbols

    def doit(self, **hints: Any) -> Sym:
        term, index, length = self.args
        return type(self)._of_all(*(term.subs(index, k) for k in range(length))) if length.is_Integer else self

    def _sympystr(self, printer: Any) -> str:
        return f"{self._word}({printer._print(self.args[0])})"

    def _pretty(self, printer: Any) -> Any:
        return printer._print(sp.Function(self._word)(self.args[0]))

    def _pythoncode(self, printer: Any) -> str:
        term, index, length = map(printer._print, self.args)
        return f"builtins.{self._word}({term} for {index} in range({length}))"

    _numpycode = _mpmathcode = _pythoncode

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = rf"\{self._word}_{{{printer._print(self.args[1])}}} {printer.parenthesize(self.args[0], 50)}"
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"


class Greatest(Least):
    _word, _of_all = "max", sp.Max


def public(formula: Sym, records: Records, taken: set[str]) -> Sym:
    """In plain symbols, which match those that users make, with records indexed and sums written out."""

    def unused(*names: str) -> Sym:
        return sp.Symbol(next(name for name in (*names, *(f"{names[0]}{i}" for i in range(99))) if name not in taken))

    length = sp.Integer(records.stated) if records.stated else unused("n", "N")
    indices = [unused("k", "i"), unused("j", "l"), unused("m", "r")]
    totals = {mean: sp.Dummy() for mean, found in records.statistics.items() if found.kind == "mean"}
    means = {total: mean for mean, total in totals.items()}

    def convert(expr: Sym, depth: int) -> Sym:
        if expr.has(*totals) and is_rational(expr) and not is_indexed(expr):
            # A ratio in sums may be shorter than it is in means.
            summed = expr.xreplace({mean: total / records.statistics[mean].length for mean, total in totals.items()})
            return convert(shortest([summed, factored(summed), expanded(summed)]), depth)
        if expr in records.statistics or expr in means:
            kind, body, n, place = records.statistics[means.get(expr, expr)]
            index = indices[(depth + 1) % len(indices)]
            body, n = convert(body, depth + 1), convert(n, depth)
            if kind == "element":
                return body.xreplace({index: convert(place, depth)})
            if kind == "mean":
                return sp.Sum(body, (index, 0, n - 1))
            return (Least if kind == "least" else Greatest)(body, index, n)
        if expr in records.folds:
            return convert(assemble(records.folds[expr], records, ()), depth)
        if expr.is_Symbol:
            if expr.name.endswith(INDEX):
                name, index = expr.name.removesuffix(INDEX), indices[depth % len(indices)]
                return sp.IndexedBase(name)[index] if name else index
            return length if expr == LENGTH else _named(expr.name)
        if expr.is_number and (expr.has(sp.CRootOf) or not all(map(is_short, expr.atoms(sp.Rational)))):
            return expr.evalf(17)
        args = [convert(arg, depth) for arg in expr.args]
        if expr.func in (Reflected, sp.erfc):
            return sp.erfc(*args, evaluate=False)
        if expr.func is sp.expint and args[0] == 1:  # which lambdify knows
            return -sp.Ei(-args[1])
        if expr.func is sp.exp:
            return _exponential(*args)
        if expr.func in (sp.Max, sp.Min):
            return expr.func(*args, evaluate=False)
        return expr.func(*args) if args else expr

    return _over_one_denominator(_with_fractions(convert(formula, -1)))


def _with_fractions(expr: Sym) -> Sym:
    """Incomplete beta functions of whole orders are fractions. These are exact, so they stay even if not short."""
    fractions = {}
    for node in expr.atoms(sp.betainc):
        a, b, low, high = node.args
        if (
            all(order.is_Integer and 0 < order <= _MOST_ORDER for order in (a, b))
            and low.is_Rational
            and high.is_Rational
        ):
            parts = ((-1) ** j * comb(b - 1, j) * (high ** (a + j) - low ** (a + j)) / (a + j) for j in range(b))
            fractions[node] = sp.Add(*parts)
    found = expr.xreplace(fractions)
    return found if all(number.q.bit_length() <= _MOST_BITS for number in found.atoms(sp.Rational)) else expr


def _exponential(growth: Sym) -> Sym:
    """With each sum of logarithms as a product."""
    terms = (term.as_coeff_Mul() for term in sp.Add.make_args(growth))
    logs = [(times, total) for times, total in terms if total.func is sp.Sum and total.function.func is sp.log]
    products = (sp.Product(total.function.args[0], *total.limits) ** times for times, total in logs)
    return sp.Mul(*products, sp.exp(growth - sp.Add(*(times * total for times, total in logs))))


def _named(variable: str) -> Sym:
    name, _, index = variable.partition("[")
    return sp.IndexedBase(name)[int(index[:-1])] if index else sp.Symbol(name)


def affine(offsets: Array, weights: Array, names: Sequence[str], is_vector: bool) -> Sym:
    """offsets + weights @ names. A coefficient within rounding of a simple fraction is written as that."""

    def coefficient(value: complex, unit: float) -> Sym:
        if value.imag:
            return coefficient(value.real, unit) + sp.I * coefficient(value.imag, unit)
        simple = sp.Rational(value.real).limit_denominator(1000)
        return simple if abs(value.real - float(simple)) <= 1e-13 * unit else sp.Float(value.real, 17)

    rows = [
        sp.Add(
            coefficient(offset, abs(offset)),
            *(coefficient(w, min(1, abs(row).max())) * _named(x) for w, x in zip(row, names, strict=True)),
        )
        for offset, row in zip(offsets, weights, strict=True)
    ]
    return sp.ImmutableMatrix(rows) if is_vector else rows[0]


def _over_one_denominator(expr: Sym) -> Sym:
    """(x + 2)/15, which SymPy would multiply out."""
    if expr.func is sp.Piecewise:
        return sp.Piecewise(*((_over_one_denominator(value), test) for value, test in expr.args))
    below = {getattr(term.as_coeff_Mul()[0], "q", 1) for term in sp.Add.make_args(expr)}
    if expr.is_Add and len(below) == 1 and (common := below.pop()) > 1:
        return sp.Mul(sp.Rational(1, common), common * expr, evaluate=False)
    return expr
