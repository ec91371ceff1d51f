"""A log density taken apart and rearranged for maximising, and what its form tells about each unknown."""

from collections.abc import Callable, Collection, Iterable, Iterator
from math import pi
from typing import NamedTuple

from estimo.models.calculus import derivative
from estimo.models.expression import (
    ONE,
    ZERO,
    Expr,
    apply,
    is_complex,
    nodes,
    rewrite,
    substitute,
    symbol,
    terms_of,
    total,
)
from estimo.models.leibniz import opened
from estimo.models.operations import STEPS, TRUTHS


class Piece(NamedTuple):
    """An expression, which is one for each element of a group of records if it has a group."""

    expr: Expr
    group: str | None

    def summed(self) -> Expr:
        return apply("sum", self.expr, value=self.group) if self.group and self.expr is not ZERO else self.expr

    def mean(self) -> Expr:
        return self.summed() / Piece(ONE, self.group).summed()


def pieces_of(log: Expr) -> Iterator[Piece]:
    """The terms of a log density, with sums over records opened."""
    for term in terms_of(log):
        if term.op == "sum":
            yield from (Piece(part, term.value) for part in terms_of(term.args[0]))
        else:
            yield Piece(term, None)


def joined(pieces: Iterable[Piece]) -> Expr:
    groups: dict[str | None, list[Expr]] = {}
    for expr, group in pieces:
        groups.setdefault(group, []).append(expr)
    return total(Piece(total(terms), group).summed() for group, terms in groups.items())


def parts_of(pieces: Iterable[Piece], unknowns: Collection[str]) -> Iterator[Piece]:
    """Every node that holds an unknown, with the group of the records in it."""
    for expr, group in pieces:
        for node in nodes([expr], lambda node: node.op != "sum"):
            if not node.symbols.isdisjoint(unknowns):
                yield Piece(node, group if node.indexed else None)
                if node.op == "sum":
                    yield from parts_of([Piece(node.args[0], node.value)], unknowns)


def log_odds(p: Expr) -> Expr | None:
    """u, if the expression is the logistic function of u."""
    match p:
        case Expr(op="div", args=(top, Expr(op="add", args=(a, b)))) if ONE in (a, b):
            power = b if a is ONE else a
            if power.op == "exp" and top in (ONE, power):
                return -power.args[0] if top is ONE else power.args[0]
    return None


def steadied(expr: Expr) -> Expr:
    """The same value without its peaks, in forms whose derivatives stay finite and which split over a record."""

    def change(node: Expr) -> Expr | None:
        match node.op, node.args:
            case "peak", _:
                return ZERO
            case "xlogy", (a, p) if odds := log_odds(p):
                return -a * apply("softplus", -odds)
            case "xlog1py", (a, Expr(op="mul", args=(Expr(value=-1), p))) if odds := log_odds(p):
                return -a * apply("softplus", odds)
            case "xlogy", (a, Expr(op="exp", args=(u,))):
                return a * u
            case "log", (Expr(op="exp", args=(u,)),) if not is_complex(u):
                return u
            case "logsum", pairs if set(pairs[1::2]) == {ONE}:
                return apply("logsum", *(part for log in pairs[::2] for part in _weighted(steadied(log))))
        return None

    return rewrite(expr, change)


def with_log1p(log: Expr) -> Expr:
    """A power of a positive 1 + u keeps its digits as u nears 0, as (1 + c*x)^(-1/c) must."""
    tests = (node.args[0] for node in nodes([log]) if node.op == "guard")
    sums = {test.args[1] for test in tests if test.op in ("lt", "le") and test.args[0] is ZERO}
    rests = {base: total(term for term in base.args if term is not ONE) for base in sums if base.op == "add"}
    rests = {form: u for base, u in rests.items() if base.args.count(ONE) == 1 for form in (base, apply("abs", base))}

    def change(node: Expr) -> Expr | None:
        match node.op, node.args:
            case "xlogy", (power, base) if base in rests:
                return apply("xlog1py", power, rests[base])
            case "pow", (base, power) if base in rests and not power.is_number:
                return apply("exp", apply("xlog1py", power, rests[base]))
        return None

    return rewrite(log, change)


def without_gaussian_integrals(expr: Expr) -> Expr:
    """The integral of a Gaussian bell is its height times its width."""

    def change(node: Expr) -> Expr | None:
        if node.op == "add" and any(term.op == "integral" for term in node.args):
            terms = terms_of(total(map(without_gaussian_integrals, node.args)))
            for term in [term for term in terms if term.op == "log"]:
                if -term in terms:
                    terms.remove(term)
                    terms.remove(-term)
            return total(terms)
        if node.op != "integral" or node.value.discrete:
            return None
        body, inner = opened(node)
        body = _standardised(without_gaussian_integrals(body), inner)
        slope = None if inner in stepping(body) else derivative(body, inner)
        bend = slope and derivative(slope, inner)
        if slope is None or bend is None or bend is ZERO or inner in bend.symbols:
            return None
        return substitute(body, {inner: -substitute(slope, {inner: ZERO}) / bend}) + 0.5 * apply("log", -2 * pi / bend)

    return rewrite(expr, change)


def _standardised(body: Expr, inner: str) -> Expr:
    """An integrand over a variable in units of its own spread, so that this may shrink to 0."""
    for term in terms_of(body):
        match term.op, term.args:
            case "peak", (Expr(op="div", args=(gap, spread)) as z,) if derivative(gap, inner) is ONE:
                if inner not in spread.symbols:
                    value = spread * symbol(inner) - substitute(gap, {inner: ZERO})
                    return rewrite(body, {z: symbol(inner), symbol(inner): value}.get) + apply("log", spread)
    return body


def _weighted(log: Expr) -> tuple[Expr, Expr]:
    """A mixture's component and its weight. Outside the logarithm, a weight of 0 has a slope."""
    terms = terms_of(log)
    first = next((term for term in terms if term.op != "guard"), ZERO)
    if first.op == "log" and (first.args[0].op == "symbol" or ONE in first.args[0].args) and not first.indexed:
        terms.remove(first)
        return total(terms), first.args[0]
    return log, ONE


def kinks(expr: Expr, unknowns: Collection[str], complex_symbols: frozenset[str]) -> list[Piece]:
    """The places where the slope jumps, as abs, min and max nodes."""
    parts = list(parts_of([Piece(expr, None)], unknowns))
    rounded = {
        node.args[-1 if node.op == "xlogy" else 0]
        for node, _ in parts
        if node.op in ("log", "xlogy") or (node.op == "pow" and node.args[1].value in (2, 4))
    }
    return [
        part
        for part in dict.fromkeys(parts)
        if part.expr.op in ("abs", "min", "max")
        and not (part.expr.op == "abs" and (part.expr in rounded or is_complex(part.expr.args[0], complex_symbols)))
    ]


def stepping(expr: Expr) -> frozenset[str]:
    """The symbols with which an expression can jump."""
    found = [node.symbols for node in nodes([expr]) if node.op in STEPS | TRUTHS]
    return frozenset().union(*found)


def angle_of(node: Expr) -> Expr | None:
    if node.op in ("sin", "cos", "tan"):
        return node.args[0]
    return apply("im", node.args[0]) if node.op == "exp" and is_complex(node.args[0]) else None


def is_even(expr: Expr, name: str, is_odd: Callable[[Expr], bool]) -> bool:
    """Whether the value stays as it is when each part that `is_odd` changes sign. Those hold all uses of `name`."""
    sign: dict[Expr, int] = {}
    for node in nodes([expr], lambda node: name in node.symbols and not is_odd(node) and node.op != "peak"):
        if name not in node.symbols or node.op == "peak" or is_odd(node):
            sign[node] = -1 if name in node.symbols and node.op != "peak" else 1
            continue
        signs = [sign[arg] for arg in node.args]
        if node.op in ("mul", "div"):
            sign[node] = signs[0] * signs[1]
        elif node.op == "abs" or (node.op == "pow" and node.args[1].value in (2, 4, -2)):
            sign[node] = abs(signs[0])
        else:
            sign[node] = int(set(signs) == {1})
    return sign[expr] == 1


def period_of(expr: Expr, name: str) -> float:
    """The period in an unknown that is a phase, and 0 for any other."""
    rates = set()
    for node in nodes([expr], lambda node: name in node.symbols and not angle_of(node)):
        if name in node.symbols and (node.op == "symbol" or angle_of(node)):
            slope = derivative(node.args[0], name) if node.args else None
            if slope is None or not slope.is_number or (node.op == "exp" and slope.value.real):
                return 0.0
            rates.add(abs(slope.value))
    if not rates or any(rate % min(rates) for rate in rates if min(rates)) or not min(rates):
        return 0.0
    halved = len(rates) == 1 and is_even(expr, name, lambda node: node.op in ("sin", "cos"))
    return (pi if halved else 2 * pi) / min(rates)
