"""A log density taken apart, and what its form tells about each unknown."""

from collections.abc import Callable, Collection, Iterable, Iterator
from math import pi
from typing import NamedTuple

from estimo.models.calculus import derivative, is_linear
from estimo.models.expression import (
    ONE,
    ZERO,
    Expr,
    apply,
    is_complex,
    nodes,
    rewrite,
    symbol,
    terms_of,
    total,
)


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


def angle_of(node: Expr) -> Expr | None:
    if node.op in ("sin", "cos", "tan"):
        return node.args[0]
    return apply("im", node.args[0]) if node.op == "exp" and is_complex(node.args[0]) else None


def turning(wave: Expr) -> Expr:
    """What has the angle of a sine, a cosine or a complex exponential as its real part."""
    return -1j * wave.args[0] if wave.op == "exp" else wave.args[0]


def is_multiple(expr: Expr, waves: Collection[Expr], hidden: set[str]) -> bool:
    """Whether it is a sum of multiples of the waves, which hold all uses of the `hidden` unknowns."""
    named = rewrite(expr, dict.fromkeys(waves, symbol("#wave")).get)
    is_whole = rewrite(expr, dict.fromkeys(waves, ZERO).get) is ZERO
    return is_whole and named.symbols.isdisjoint(hidden) and is_linear(named, ["#wave"])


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
