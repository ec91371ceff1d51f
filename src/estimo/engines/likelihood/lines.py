"""A sum over a record that holds the unknowns only through one line, as a generalised linear model's does."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul

from estimo.engines.likelihood.forms import Piece
from estimo.models.calculus import derivative
from estimo.models.expression import INDEX, ONE, ZERO, Expr, is_complex, nodes, rewrite, substitute, symbol

_LINE = "#line" + INDEX


def through_a_line(term: Expr, names: Sequence[str], complex_symbols: frozenset[str]) -> Callable[..., Expr] | None:
    """The derivative of such a term by the unknowns at one or two places. All share those of an element by the line."""
    factor, summed = term.args if term.op == "mul" and term.args[0].is_number else (ONE, term)
    if summed.op != "sum" or len(own := term.symbols.intersection(names)) < 2 or is_complex(term, complex_symbols):
        return None
    sums = (node for node in nodes(summed.args) if node.op == "add" and node.indexed and node.symbols >= own)
    line = min(sums, key=lambda node: node.size, default=ZERO)
    element = rewrite(summed.args[0], {line: symbol(_LINE)}.get)
    columns = [column for name in names if (column := derivative(line, name)) and column.symbols.isdisjoint(own)]
    if len(columns) < len(names) or not element.symbols.isdisjoint(own):
        return None
    if not ((first := derivative(element, _LINE)) and (second := derivative(first, _LINE))):
        return None
    shared = [substitute(slope, {_LINE: line}) for slope in (first, second)]

    def by(*places: int) -> Expr:
        product = reduce(mul, (columns[place] for place in places), shared[len(places) - 1])
        return factor * Piece(product, summed.value).summed()

    return by
