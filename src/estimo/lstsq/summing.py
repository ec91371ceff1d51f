"""The one pass over the rows."""

from functools import reduce
from typing import Any, Literal, TypeAlias

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.lstsq.columns import Columns, spans
from estimo.lstsq.design import Design, Expansion
from estimo.lstsq.gram import Gram
from estimo.parallel import share

Missing: TypeAlias = Literal["raise", "drop"]
MOST_COLUMNS = 4096
_DROP_ADVICE = 'Fill it in, or leave such rows out with missing="drop" (--missing drop on the command line).'


def describe(X: Any, y: Any, intercept: bool) -> tuple[Columns, Columns, Design]:
    """The user's data as columns, checked against each other."""
    inputs, targets = Columns(X, "X"), Columns(y, "y")
    if inputs.rows != targets.rows:
        hint = " X needs one row for each sample: transpose it." if inputs.count == targets.rows > 1 else ""
        raise DataError(f"X has {inputs.rows} rows and y has {targets.rows}; the lengths must be equal.{hint}")
    if inputs.index is not None and targets.index is not None and not inputs.index.equals(targets.index):
        raise DataError("X and y have different indexes. Align them, or pass y.to_numpy() to pair rows by position.")
    if not targets.count:
        raise DataError("y has no columns.")
    design = Design(inputs.count, bool(intercept), inputs.flat, targets.flat, targets.count)
    design.labels, design.target_labels = inputs.labels, targets.labels
    return inputs, targets, design


def sum_rows(inputs: Columns, targets: Columns, design: Design, missing: Missing) -> Gram:
    """The Gram matrix of the terms and the targets, complex if either is."""
    if missing not in ("raise", "drop"):
        raise DataError(f'missing must be "raise" or "drop", not {missing!r}.')
    if design.stop + design.targets > MOST_COLUMNS:
        raise DataError(f"The fit has {design.stop + design.targets} columns in all; the limit is {MOST_COLUMNS}.")
    expansion, terms = design.expansion, design.stop - 1
    halves, dtype = (2, np.complex128) if inputs.is_complex or targets.is_complex else (1, np.float64)
    # The low parts of an expansion follow the targets as columns of their own.
    roundings = (
        [expansion.rounding, targets.rounding, np.zeros(terms)] if expansion else [inputs.rounding, targets.rounding]
    )
    rounding = np.repeat(np.concatenate(roundings), halves)
    in_place = inputs.is_double and targets.is_double and not expansion

    def add_checked(gram: Gram, start: int, stop: int) -> None:
        x, y = inputs.block(start, stop), targets.block(start, stop)
        dropped = np.isnan(x).any(axis=1) | np.isnan(y).any(axis=1) if missing == "drop" else np.zeros(len(x), bool)
        inputs.check(x, start, _DROP_ADVICE, dropped)
        targets.check(y, start, _DROP_ADVICE, dropped)
        x, y = x[~dropped], y[~dropped]
        if gram.add_rows(_arrange(expansion, [x], [y], dtype)) < len(x):
            raise DataError(f"The basis overflows between rows {start} and {stop - 1} of X. Look there for an outlier.")

    def add_part(first: int, last: int) -> Gram:
        gram = Gram.empty(rounding)
        for start, stop in spans(first, last, len(rounding), 2**24 if in_place else 2**17):
            x = [inputs.block(start, stop)] if expansion else inputs.parts(start, stop, dtype)
            added = gram.add_rows(_arrange(expansion, x, targets.parts(start, stop, dtype), dtype))
            for span in spans(start + added, stop, len(rounding)):
                add_checked(gram, *span)
        return gram

    least_rows = 2**24 // (len(rounding) + 8) ** 2 + 512
    gram = reduce(Gram.merged, share(add_part, inputs.rows, least_rows))
    return gram.folded(terms * halves) if expansion else gram


def _arrange(expansion: Expansion | None, x: list[Array], y: list[Array], dtype: Any) -> list[Array]:
    if expansion:
        high, low = expansion.terms(x[0])
        x, y = [high], [*y, low]
    return [part.astype(dtype, copy=False) for part in x + y]
