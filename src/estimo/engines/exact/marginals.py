"""Variables integrated or summed out of a function in pieces."""

from collections.abc import Iterator, Sequence
from itertools import islice, permutations

from estimo.engines.exact.algebra import normal
from estimo.engines.exact.basics import UNDEFINED, Sym, is_finite, is_whole, remembered
from estimo.engines.exact.integrals import Span
from estimo.engines.exact.pieces import Piece
from estimo.engines.exact.regions import Region
from estimo.engines.exact.series import series
from estimo.engines.exact.signs import cases, where
from estimo.engines.exact.solving import Cell, cells
from estimo.errors import NoClosedForm

MOST_ORDERS = 6


def over_cell(value: Sym, variable: Sym, cell: Cell) -> list[Piece]:
    """The integral over one cell, in pieces that do not overlap. It is UNDEFINED where it does not converge."""
    if isinstance(found := _over_cell(value, variable, cell), str):
        raise NoClosedForm(found)
    return [*found]


@remembered
def _over_cell(value: Sym, variable: Sym, cell: Cell) -> list[Piece] | str:
    """Or why it is not known. Figures under several costs share most integrals, and a refusal takes longest."""
    span = Span(variable, cell)
    try:
        if is_finite(value):
            value = series(value, span) if variable.is_integer else span.integral(value)
    except NoClosedForm as refusal:
        return str(refusal.args[0])
    if not is_finite(value):
        return [Piece(cell.outer, UNDEFINED)]
    regions, diverging = [cell.outer], []
    for need in dict.fromkeys(span.needs):
        split = [case for region in regions for case in cases(need, region, strict=True)]
        regions = [region for region, holds in split if holds]
        diverging += [Piece(region, UNDEFINED) for region, holds in split if not holds]
    return [Piece(region, normal(value, region)) for region in regions] + diverging


def _wide_cells(region: Region, variable: Sym) -> Iterator[Cell]:
    """Between whole-number ends, a cell may have no width, and then it holds no mass."""
    for cell in cells(region, variable):
        is_doubtful = not variable.is_integer and is_whole(cell.high - cell.low)
        for outer in where(cell.high - cell.low, cell.outer, strict=True) if is_doubtful else [cell.outer]:
            yield cell._replace(outer=outer)


def marginal(pieces: Sequence[Piece], variables: Sequence[Sym]) -> list[Piece]:
    """The order of the variables is tried first, and then others, since an integral may be known in only one."""
    failure = None
    for order in islice(permutations(variables), MOST_ORDERS):
        try:
            found = list(pieces)
            for variable in order:
                spans = [(value, cell) for region, value in found for cell in _wide_cells(region, variable)]
                found = [piece for value, cell in spans for piece in over_cell(value, variable, cell)]
            return found
        except NoClosedForm as error:
            failure = failure or error
    assert failure
    raise failure
