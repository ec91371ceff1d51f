"""Unknowns that enter only through one sum of squared or absolute residuals, and so can be found before the rest."""

from typing import NamedTuple

from estimo.engines.likelihood.forms import Piece, joined, pieces_of
from estimo.engines.likelihood.rearranging import steadied
from estimo.engines.likelihood.region import Region
from estimo.models.calculus import coefficients
from estimo.models.expression import ONE, Expr, apply, is_complex, symbol, total
from estimo.models.records import linear_terms, separate

LOSS = symbol("#loss")


class Block(NamedTuple):
    """The log density is rest - weight * loss, where only the loss holds the unknowns `names`."""

    names: tuple[str, ...]
    residuals: list[Piece]
    is_squared: bool
    weight: Expr
    remainder: Expr
    """The log density of the other unknowns, given the symbol `LOSS`."""
    hint: Expr
    """It is 0 where a scale in the weight matches the loss."""


def separate_block(region: Region, complex_symbols: frozenset[str]) -> Block | None:
    losses: list[tuple[Expr, Piece, bool]] = []
    others: list[Piece] = []
    for expr, group in pieces_of(region.body):
        for term in linear_terms(expr) if group else [expr]:
            common, own = separate(term)
            if own.op == "abs":
                factor, inner = separate(own.args[0])
                common, own = (
                    common * (factor if region.is_positive(factor) else apply("abs", factor)),
                    apply("abs", inner),
                )
            is_squared = own.op == "pow" and own.args[1].value == 2
            if (is_squared or own.op == "abs") and not own.symbols.isdisjoint(region.unknowns):
                losses += [(-common, Piece(part, group), is_squared) for part in _parts(own, complex_symbols)]
            else:
                others.append(Piece(term, group))
    names = tuple(name for name in region.unknowns if any(name in piece.expr.symbols for _, piece, _ in losses))
    weights = {weight for weight, _, _ in losses}
    if not losses or any(not expr.symbols.isdisjoint(names) for expr in [*weights, *(piece.expr for piece in others)]):
        return None
    is_squared = all(is_squared for _, _, is_squared in losses)
    residuals, weight = [piece for _, piece, _ in losses], losses[0][0]
    if len(weights) > 1:
        if not all(part.symbols.isdisjoint(region.unknowns) for part in weights):
            return None
        residuals, weight = [Piece(apply("sqrt", w) * piece.expr, piece.group) for w, piece, _ in losses], ONE
    if not is_squared:
        residual = residuals[0].expr
        if len(losses) + len(names) > 2 or is_complex(residual, complex_symbols):
            return None
        if not coefficients(residual, names[0], 1):
            return None
    count = total(Piece(ONE, group).summed() for _, group in residuals)
    confines = region.guards([name for name in region.unknowns if name not in names])
    remainder = steadied(joined(others)) - weight * LOSS + confines
    return Block(names, residuals, is_squared, weight, remainder, weight - count / ((1 + is_squared) * LOSS))


def _parts(loss: Expr, complex_symbols: frozenset[str]) -> list[Expr]:
    """The real residuals in one square or absolute value."""
    inner = loss.args[0]
    if loss.op == "pow" and inner.op == "abs":
        inner = inner.args[0]
        return [apply("re", inner), apply("im", inner)] if is_complex(inner, complex_symbols) else [inner]
    return [inner]
