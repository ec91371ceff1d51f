"""From our expressions to functions in pieces of SymPy's."""

from collections.abc import Iterable
from itertools import count

import sympy as sp

from estimo.engines.exact.algebra import logarithm, normal, with_gammas_aligned
from estimo.engines.exact.basics import ONE, UNDEFINED, ZERO, Sym, exponential, is_finite, power
from estimo.engines.exact.literals import SMOOTH, exact_number
from estimo.engines.exact.marginals import marginal
from estimo.engines.exact.pieces import Piece, partition
from estimo.engines.exact.records import K, Records, Statistic, is_indexed
from estimo.engines.exact.regions import Region, joined, symbols_of
from estimo.engines.exact.series import MOST_TERMS
from estimo.engines.exact.signs import cases, comparisons, narrowed, signed_factors, where
from estimo.errors import NoClosedForm
from estimo.models.expression import (
    INDEX,
    NEVER,
    Expr,
    Table,
    apply,
    nodes,
    number,
    substitute,
    symbol,
    terms_of,
    total,
)
from estimo.models.operations import STEPS, TRUTHS
from estimo.models.specification import Specification

_LOGS = ("guard", "logsum", "integral")
_Rows = list[tuple[Region, tuple[Sym, ...]]]


class Translation:
    """`active` names the variables that are to be integrated or maximised, and so stay outside sums over records."""

    def __init__(self, spec: Specification, active: Iterable[str], integers: Iterable[str] = ()) -> None:
        if spec.complex_symbols:
            raise NoClosedForm("the model is complex")
        self.records, self._fresh, self.symbols = Records(spec), count(), set[Sym]()
        tests = (node for factor in spec.factors for node in nodes([factor.unnormalised]) if node.op == "whole")
        self._integers = {INDEX, *integers, *(node.args[0].value for node in tests if node.args[0].op == "symbol")}
        self._integers |= {name for name, kind in spec.kinds.items() if kind == "integer"}
        self._tables = {value: name for name, value in spec.constants.items() if isinstance(value, Table)}
        for name, definition in spec.definitions.items():
            if definition.symbols <= self._integers or any(node.op in STEPS | TRUTHS for node in nodes([definition])):
                self.active = set(map(self.symbol, definition.symbols))
                self._integers |= {name} if all(v.is_integer for _, v in self.values(definition)) else set()
        self.symbols.clear()
        self.active = set(map(self.symbol, active))

    def symbol(self, name: str) -> Sym:
        self.symbols.add(found := sp.Symbol(name, **{"integer" if name in self._integers else "real": True}))
        return found

    def density(self, log: Expr, region: Region = ()) -> list[Piece]:
        """exp(log), in pieces that add up."""
        found = [Piece(region, ONE)]
        for term in sorted(terms_of(log), key=lambda term: (term.op != "guard", term.op in (*_LOGS, "sum"))):
            found = [Piece(part, value * more) for outer, value in found for part, more in self._factor(term, outer)]
        return found

    def _factor(self, term: Expr, region: Region) -> list[Piece]:
        match term.op, term.args:
            case "peak", _:
                return [Piece(region, ONE)]
            case "number", _ if term is NEVER:
                return []
            case "guard", (test,) if test.op == "lt" and test.args[0] is NEVER:
                return [Piece(part, ONE) for part, _ in partition(self.density(test.args[1], region))]
            case "guard", (test,):
                return [Piece(part, ONE) for part, holds in self._truth(test, region) if holds]
            case "where", (test, first, second):
                found = self._truth(test, region)
                return [piece for part, holds in found for piece in self.density(first if holds else second, part)]
            case "logsum", args:
                return [
                    Piece(inner, value * side)
                    for log, sign in zip(args[::2], args[1::2], strict=True)
                    for part, value in self.density(log, region)
                    for inner, side in self.values(sign, part)
                ]
            case "integral", _:
                return self._integral(term, region)
            case "sum", (body,):
                return self._record(body, term.value, region)
            case "log", (size,):
                sizes = self.values(size, region)
                return [Piece(inner, value) for part, value in sizes for inner in _positive(value, part)]
            case "xlogy" | "xlog1py", (times, base):
                rows = self._rows([times, base + 1 if term.op == "xlog1py" else base], region)
                return [Piece(part, power(b, a)) for part, (a, b) in rows]
        return [Piece(part, exponential(value)) for part, value in self.values(term, region)]

    def _integral(self, node: Expr, region: Region) -> list[Piece]:
        """Those inside it are taken along, so that they can be done in any order."""
        terms, variables = [node], list[Sym]()
        for inner in (term for term in terms if term.op == "integral"):
            name, integrand = f"~i{next(self._fresh)}", inner.value
            self._integers |= {name} if integrand.discrete else set()
            variables.insert(0, self.symbol(name))
            given = dict(zip(integrand.parameters, inner.args, strict=True)) | {integrand.variable: symbol(name)}
            terms += terms_of(substitute(integrand.body, given))
        self.active.update(variables)
        found = marginal(self.density(total(term for term in terms if term.op != "integral"), region), variables)
        restored = ((narrowed(part, *region), value) for part, value in found if value is not UNDEFINED)
        return [Piece(part, value) for part, value in restored if part is not None]

    def _record(self, body: Expr, group: str, region: Region) -> list[Piece]:
        """The product of the densities of the elements."""
        records, length = self.records, self.records.length(group)
        found: list[Piece] = []
        for part, value in self.density(body, region):
            outer = tuple(given for given in part if not is_indexed(given.margin))
            if any(narrowed(outer, *other) is not None for other, _ in found):
                raise NoClosedForm("the density of an element comes in pieces")
            bounds = [records.for_all(given, length, self.active, outer) for given in part if given not in outer]
            mean = records.mean(logarithm(with_gammas_aligned(value), part), length, self.active, part)
            outer = joined(outer, filter(None, bounds))
            outer = records.facts({*(mean * length).free_symbols, *symbols_of(outer)}, outer)
            found.append(Piece(outer, exponential(sp.Add(*(length * term for term in sp.Add.make_args(mean))))))
        return found

    def _rows(self, args: Iterable[Expr], region: Region) -> _Rows:
        rows: _Rows = [(region, ())]
        for arg in args:
            rows = [(part, (*values, value)) for outer, values in rows for part, value in self.values(arg, outer)]
        return rows

    def values(self, expr: Expr, region: Region = ()) -> list[Piece]:
        """An expression in pieces that do not overlap. Where it is undefined there is no piece."""
        found = self._values(expr, region)
        changing = {s for part, value in found for s in symbols_of(part[len(region) :]) | value.free_symbols}
        if len(found) > 1 and is_indexed(sp.Tuple(*changing)) and changing.isdisjoint(self.active):
            return [Piece(region, self.records.fold(found))]
        return found

    def _values(self, expr: Expr, region: Region) -> list[Piece]:
        match expr.op, expr.args:
            case "number", _:
                return [Piece(region, exact_number(expr))] if expr.value == expr.value else []
            case "symbol", _:
                return [Piece(region, self.symbol(expr.value))]
            case "peak", _:
                return [Piece(region, ZERO)]
            case "re" | "conj", (inner,):
                return self.values(inner, region)
            case "abs", (inner,) if inner.op in ("mul", "div"):
                return self.values(apply(inner.op, *(apply("abs", arg) for arg in inner.args)), region)
            case "abs" | "sign", (inner,):
                return [
                    Piece(case, (value if expr.op == "abs" else ONE) * (1 if holds else -1))
                    for part, value in self.values(inner, region)
                    for case, holds in comparisons(value, part)
                ]
            case "min" | "max", args:
                return [
                    Piece(case, a if holds == (expr.op == "max") else b)
                    for part, (a, b) in self._rows(args, region)
                    for case, holds in comparisons(a - b, part)
                ]
            case "where", (test, first, second):
                found = self._truth(test, region)
                return [piece for part, holds in found for piece in self.values(first if holds else second, part)]
            case "take", (index,) if index is symbol(INDEX) and expr.value in self._tables:
                return [Piece(region, self._table(expr.value))]
            case "take", (index,) if len(expr.value.entries) <= MOST_TERMS:
                return self._chosen(index, [number(entry) for entry in expr.value.entries], region)
            case "choose", (index, *choices):
                return self._chosen(index, choices, region)
            case op, _ if op in TRUTHS:
                return [Piece(part, sp.Integer(holds)) for part, holds in self._truth(expr, region)]
            case op, _ if op in _LOGS or (op == "sum" and any(node.op == "guard" for node in nodes([expr]))):
                return [Piece(part, sp.log(normal(v, part))) for part, v in partition(self._factor(expr, region))]
            case "sum" | "least" | "greatest", _:
                return [Piece(region, self._statistic(expr, region))]
            case op, args if op in SMOOTH:
                return [Piece(part, SMOOTH[op](*values)) for part, values in self._rows(args, region)]
        raise NoClosedForm(f"no rule covers the operation {expr.op}")

    def _table(self, table: Table) -> Sym:
        if table.entries.dtype.kind == "c":
            raise NoClosedForm("the model is complex")
        found = sp.Symbol(self._tables[table] + INDEX, **{"positive" if table.entries.min() > 0 else "real": True})
        self.records.tables[found] = table.entries
        return found

    def _chosen(self, index: Expr, choices: list[Expr], region: Region) -> list[Piece]:
        return [
            piece
            for part, value in self.values(index, region)
            for place, choice in enumerate(choices)
            for case in _equal(value, sp.Integer(place), part)
            for piece in self.values(choice, case)
        ]

    def _statistic(self, expr: Expr, region: Region) -> Sym:
        """A sum or an extreme in the formula of an estimator."""
        (body,), records, length = expr.args, self.records, self.records.length(expr.value)
        if expr.op == "sum" and body.op == "where" and body.args[0].op == "eq" and body.args[2].value == 0:
            index, place = (self._single(arg, region) for arg in body.args[0].args)
            if index == K and not is_indexed(place):
                return records.statistic(Statistic("element", self._single(body.args[1], region), length, place))
        value = self._single(body, region)
        if expr.op == "sum":
            return length * records.mean(value, length, set(records.statistics), region)
        return records.statistic(Statistic("least" if expr.op == "least" else "greatest", value, length))

    def _single(self, expr: Expr, region: Region) -> Sym:
        found = self.values(expr, region)
        if len(found) != 1:
            raise NoClosedForm("a sum over the record comes in pieces")
        return found[0].value

    def _truth(self, test: Expr, region: Region) -> list[tuple[Region, bool]]:
        match test.op, test.args:
            case "number", _:
                return [(region, bool(test.value))]
            case "not", (inner,):
                return [(part, not holds) for part, holds in self._truth(inner, region)]
            case "and" | "or", (first, second):
                return [
                    case
                    for part, holds in self._truth(first, region)
                    for case in (self._truth(second, part) if holds == (test.op == "and") else [(part, holds)])
                ]
            case "lt" | "le", args:
                return [
                    case
                    for part, (a, b) in self._rows(args, region)
                    for case in (cases(b - a, part, test.op == "lt") if is_finite(b - a) else [(part, b - a > 0)])
                ]
            case "whole", (inner,) if all(value.is_integer for _, value in self.values(inner, region)):
                return [(region, True)]
            case "eq" | "close", args:
                rows = self._rows(args, region)
                unequal = [case for part, (a, b) in rows for gap in (a - b, b - a) for case in where(gap, part, True)]
                equal = [case for part, (a, b) in rows for case in _equal(a, b, part)]
                return [(case, True) for case in equal] + [(case, False) for case in unequal]
        raise NoClosedForm("a condition is of no known kind")


def _equal(a: Sym, b: Sym, region: Region) -> list[Region]:
    if not all(symbol.is_integer for symbol in (a - b).free_symbols):
        raise NoClosedForm("a value has a probability of its own")
    return [case for part in where(a - b, region) for case in where(b - a, part)]


def _positive(value: Sym, region: Region) -> list[Region]:
    """Where a written density is positive. That is taken for granted unless a simple factor says otherwise."""
    known, undecided = signed_factors(value, region)
    if all(factor.is_polynomial() and sp.total_degree(factor) <= 2 for factor in undecided):
        return where(value, region) if known else []
    return [region]
