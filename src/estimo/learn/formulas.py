"""A basis of the user's own formulas."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from estimo.errors import DataError, ModelError, suggest
from estimo.inputs import Array
from estimo.learn.basis import Basis, Sample, require_few
from estimo.lstsq.expansions import Terms
from estimo.models.expression import Expr, is_complex, number, symbol
from estimo.models.formulas import BUILT_IN, Formula, Value, pick
from estimo.models.programs import Scope, plain_program
from estimo.models.tokens import Token, place_of, statements


@dataclass(frozen=True, init=False)
class Formulas(Basis):
    """A term for each formula of the model language, such as Formulas("x", "exp(-x/2)") or "x; exp(-x/2)".

    The variables are the columns of X: by name for a frame, and else x, or x0, x1, ... `x[j]` is numeric column j.
    """

    texts: tuple[str, ...]

    def __init__(self, *texts: str) -> None:
        texts = tuple(texts[0]) if len(texts) == 1 and isinstance(texts[0], list | tuple) else texts
        if not all(isinstance(text, str) for text in texts):
            raise DataError('Formulas takes text, as in Formulas("x", "sin(x)").')
        object.__setattr__(self, "texts", texts)

    def _read(self, columns: Sequence[str], are_complex: bool = False) -> tuple[list[str], list[Expr]]:
        """The name and the expression of each term. The symbol for a column is its position."""
        variables: list[Value] = [symbol(str(j)) for j in range(len(columns))]

        def lookup(token: Token, index: Expr | None) -> Value:
            name = token.text
            if name in columns:
                value = variables[columns.index(name)]
            elif name == "x" and (index is not None or len(columns) == 1):
                value = variables[0] if index is None else variables
            elif name in BUILT_IN:
                value = number(BUILT_IN[name])
            else:
                raise token.place.error(f"X has no numeric column {name}", suggest(name, columns))
            return value if index is None else pick(value, index, token.place)

        names, terms, complex_symbols = [], [], frozenset(map(str, range(len(columns) * are_complex)))
        for tokens in (tokens for text in self.texts for tokens in statements(text)):
            formula, place = Formula(tokens, lookup, complex_symbols), place_of(tokens)
            terms.append(formula.scalar(formula.tree))
            names.append(place.line[place.start : place.stop])
        if not terms:
            raise ModelError('The basis has no formula. Give some, as in Formulas("x", "sin(x)").')
        return names, terms

    def variables(self, columns: Sequence[str]) -> list[str]:
        """Those of these columns that the formulas use. If one has an index, all must keep their places."""
        if any("[" in text for text in self.texts):
            return list(columns)
        used = {int(name) for term in self._read(columns)[1] for name in term.symbols}
        return [columns[j] for j in sorted(used)]

    def expand(self, sample: Sample) -> Terms:
        inputs = sample.inputs
        return FormulaTerms(self, inputs.names, inputs.is_complex, inputs.rounding.max(initial=0))


class FormulaTerms(Terms):
    def __init__(self, basis: Formulas, columns: Sequence[str], are_complex: bool, rounding: Any) -> None:
        self.basis, self.columns, self.are_complex = basis, columns, are_complex
        names, terms = basis._read(columns, are_complex)
        require_few(basis, len(terms))
        has_phase = any(map(is_complex, terms))
        super().__init__(names, partial(_evaluate, tuple(terms), has_phase), rounding, has_phase)


def _evaluate(terms: tuple[Expr, ...], has_phase: bool, block: Array) -> Array:
    out = np.empty((len(terms), len(block)), complex if has_phase else block.dtype)
    columns = {
        name: np.ascontiguousarray(block[:, int(name)]) for name in set().union(*(term.symbols for term in terms))
    }
    for row, values in zip(out, plain_program(*terms)(Scope(columns, np.empty(0, np.intp))), strict=True):
        row[:] = values
    return out
