"""The costs and the rules that users write: numbers, formulas in the observation, or functions of it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from estimo.engines.decision.rivals import Rivals
from estimo.engines.symbolic import program
from estimo.errors import EstimoError, ModelError
from estimo.inputs import Array, as_numbers, read_only
from estimo.models.estimators import formula_text, read_estimators, require_elements
from estimo.models.expression import Expr, nodes, number, substitute, symbol
from estimo.models.operations import STEPS


class Function:
    """A real function of the observation. `role` names it in messages."""

    def __init__(self, given: Any, rivals: Rivals, role: str) -> None:
        self._space, self._given, self._role = rivals.space, given, role
        self.formula: Expr | None = None
        text = formula_text(given.item() if isinstance(given, np.generic) else given)
        if isinstance(given, int | float | np.integer | np.floating | np.bool_):
            self.formula = number(given)
        elif text is not None:
            self.formula, *more = read_estimators(text, self._space.spec, self._space.observed)
            if more:
                raise ModelError(f"{role} must be one formula, not a list.")
            require_elements(self.formula, self._space.spec.lengths)
        elif not callable(given):
            raise ModelError(f"{role} must be a number, a formula or a function, not {type(given).__name__}.")
        self._program = None if self.formula is None or self.formula.is_number else program(self.formula)

    @property
    def in_x(self) -> list[Expr]:
        """Its formula in the symbol x, if it has one and the observation is one number."""
        if self.formula is None or not self._space.is_scalar:
            return []
        return [substitute(self.formula, {self._space.variables[0]: symbol("x")})]

    @property
    def comparisons(self) -> Callable[[Array], Array] | None:
        """The differences between what it compares, a row each, if it jumps in no other way."""
        parts = [] if self.formula is None else list(nodes([self.formula]))
        tests = [node for node in parts if node.op in ("lt", "le")]
        if not tests or any(node.op in STEPS or (node in tests and node.indexed) for node in parts):
            return None
        return partial(self._gaps, program(*(test.args[0] - test.args[1] for test in tests)))

    def _gaps(self, compute: Callable[..., Any], rows: Array) -> Array:
        return np.array([gap + np.zeros(len(rows)) for gap in compute(self._space.scope(rows))]).real

    def __call__(self, rows: Array) -> Array:
        if self.formula is not None:
            values = np.asarray(self._program(self._space.scope(rows))[0] if self._program else self.formula.value)
        else:
            try:
                values = as_numbers(
                    self._given(read_only((rows[:, 0] if self._space.is_scalar else rows).view())), self._role
                )
            except (ValueError, TypeError) as error:
                if isinstance(error, EstimoError):
                    raise
                hint = "It is called with an array of observations, so use NumPy's operations, such as np.where."
                raise ModelError(f"{self._role} failed with {type(error).__name__}: {error}. {hint}") from error
        is_alone = self.formula is None and not values.ndim and not self._space.is_scalar
        if values.shape not in ((), (len(rows),)) or is_alone or (values.dtype.kind == "c" and values.imag.any()):
            raise ModelError(
                f"{self._role} must give one real number for each of {len(rows)} observations, but gave an array of "
                f"shape {values.shape} and type {values.dtype}. An observation lies along the last axis."
            )
        return values.real + np.zeros(len(rows))


class Costs:
    """costs[decision][hypothesis]. By default each wrong decision costs 1."""

    def __init__(self, given: Any, rivals: Rivals) -> None:
        count = rivals.count
        self.decisions, self.entries, self.formulas = count, list[list[Function]](), list[Expr]()
        self.matrix: Array | None = read_only(1 - np.eye(count))
        self.counts_errors = True
        if given is not None:
            self._read(given.tolist() if hasattr(given, "tolist") else given, rivals)

    def _read(self, given: Any, rivals: Rivals) -> None:
        count = rivals.count
        is_table = isinstance(given, list | tuple | np.ndarray) and len(given) > 0
        widths = {len(row) if isinstance(row, list | tuple | np.ndarray) else 0 for row in given} if is_table else {0}
        if widths != {count}:
            found = "is not a matrix" if 0 in widths else f"has {' or '.join(map(str, sorted(widths)))} columns"
            raise ModelError(
                f"costs {found}, but must have a row for each decision and {count} columns, one for each hypothesis: "
                "costs[decision][hypothesis]." + " Transpose it." * (len(widths - {0}) == 1 and len(given) == count)
            )
        self.decisions, self.matrix = len(given), _numbers(given)
        if self.matrix is None:
            self.entries = [
                [Function(entry, rivals, f"costs[{d}][{h}]") for h, entry in enumerate(row)]
                for d, row in enumerate(given)
            ]
            if all(entry.formula is not None and entry.formula.is_number for row in self.entries for entry in row):
                self.matrix = self(np.zeros((1, rivals.width)))[..., 0]
        if self.matrix is not None:
            _require_finite(read_only(self.matrix)[..., None], None)
        self.counts_errors = self.matrix is not None and np.array_equal(self.matrix, 1 - np.eye(count))
        self.formulas = [formula for row in self.entries for entry in row for formula in entry.in_x]

    def __call__(self, rows: Array) -> Array:
        """With a last axis for the rows, or of length 1 if no cost depends on them."""
        if self.matrix is not None:
            return self.matrix[..., None]
        values = np.array([[entry(rows) for entry in row] for row in self.entries])
        _require_finite(np.clip(values, -1e300, 1e300, out=values), rows)  # a cost may overflow where nothing is likely
        return values


def _numbers(given: Any) -> Array | None:
    is_plain = all(isinstance(entry, int | float | np.integer | np.floating) for row in given for entry in row)
    return np.array(given, float) if is_plain else None


def _require_finite(values: Array, rows: Array | None) -> None:
    for d, h, row in np.argwhere(~np.isfinite(values))[:1]:
        at = "" if rows is None else f" at the observation {rows[row].squeeze()}"
        raise ModelError(f"costs[{d}][{h}] is {values[d, h, row]}{at}, but must be a finite number.")
