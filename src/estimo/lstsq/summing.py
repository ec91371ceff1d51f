"""The one pass over the rows."""

from functools import reduce
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np

from estimo.errors import DataError, row_error
from estimo.inputs import Array
from estimo.kernels.gram import LARGEST
from estimo.lstsq.columns import Columns, spans
from estimo.lstsq.design import Design, Expansion
from estimo.lstsq.gram import Gram
from estimo.parallel import share

Missing: TypeAlias = Literal["raise", "drop"]
MOST_COLUMNS = 4096
DROP_ADVICE = 'Fill it in, or leave such rows out with missing="drop" (--missing drop on the command line).'


def describe(X: Any, y: Any, intercept: bool, text_allowed: bool = False) -> tuple[Columns, Columns, Design]:
    """The user's data as columns, checked against each other."""
    inputs, targets = Columns(X, "X", text_allowed), Columns(y, "y")
    require_paired(inputs, targets)
    if not targets.count:
        raise DataError("y has no columns.")
    design = Design(inputs.count, bool(intercept), inputs.flat, targets.flat, targets.count)
    design.labels, design.target_labels = inputs.labels, targets.labels
    return inputs, targets, design


def require_paired(inputs: Columns, other: Columns) -> None:
    name = other.name
    if inputs.rows != other.rows:
        hint = " X needs one row for each sample: transpose it." if inputs.count == other.rows > 1 else ""
        raise DataError(f"X has {inputs.rows} rows and {name} has {other.rows}; the lengths must be equal.{hint}")
    if inputs.index is not None and other.index is not None and not inputs.index.equals(other.index):
        advice = f"Align them, or pass {name}.to_numpy() to pair rows by position."
        raise DataError(f"X and {name} have different indexes. {advice}")


def check_missing(missing: Missing) -> None:
    if missing not in ("raise", "drop"):
        raise DataError(f'missing must be "raise" or "drop", not {missing!r}.')


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise DataError(f"The fit has {columns} columns in all; the limit is {MOST_COLUMNS}.")


def refuse_terms(design: Design, terms: Array, rows: Array) -> NoReturn:
    """Name the first working term that cannot be used. `rows` are the numbers of the rows of X."""
    unusable = ~(np.abs(terms) <= LARGEST)
    row, term = np.argwhere(unusable)[0] if unusable.any() else np.unravel_index(np.abs(terms).argmax(), terms.shape)
    name = design.names[design.intercept + term]
    raise row_error(
        f"The term {name} is undefined or overflows at row", rows[row], " of X. Correct or remove that row."
    )


def sum_rows(inputs: Columns, targets: Columns, design: Design, missing: Missing) -> Gram:
    """The Gram matrix of the terms and the targets, complex if either is."""
    check_missing(missing)
    check_width(design.stop + design.targets)
    expansion, lows = design.expansion, design.expansion.lows if design.expansion else 0
    is_complex = inputs.is_complex or targets.is_complex or (expansion and expansion.is_complex)
    halves, dtype = (2, np.complex128) if is_complex else (1, np.float64)
    # The low parts of an expansion follow the targets as columns of their own.
    roundings = (
        [expansion.rounding, targets.rounding, np.zeros(lows)] if expansion else [inputs.rounding, targets.rounding]
    )
    rounding = np.concatenate(roundings).repeat(halves)
    in_place = inputs.is_double and targets.is_double and not expansion

    def add_checked(gram: Gram, start: int, stop: int) -> None:
        x, y = inputs.block(start, stop), targets.block(start, stop)
        dropped = np.isnan(x).any(axis=1) | np.isnan(y).any(axis=1) if missing == "drop" else np.zeros(len(x), bool)
        inputs.check(x, start, DROP_ADVICE, dropped)
        targets.check(y, start, DROP_ADVICE, dropped)
        x, y = x[~dropped], y[~dropped]
        if gram.add_rows(_arrange(expansion, [x], [y], dtype)) < len(x):
            refuse_terms(design, design.terms(x), start + np.flatnonzero(~dropped))

    def add_part(first: int, last: int) -> Gram:
        gram = Gram.empty(rounding)
        for start, stop in spans(first, last, len(rounding), 2**24 if in_place else 2**17):
            x = [inputs.block(start, stop)] if expansion else inputs.parts(start, stop, dtype)
            may_hide_gaps = expansion and not np.isfinite(x[0]).all()
            added = (
                0 if may_hide_gaps else gram.add_rows(_arrange(expansion, x, targets.parts(start, stop, dtype), dtype))
            )
            for span in spans(start + added, stop, len(rounding)):
                add_checked(gram, *span)
        return gram

    gram = reduce(Gram.merged, share(add_part, inputs.rows, least_rows(len(rounding))))
    return gram.folded(lows * halves)


def least_rows(columns: int) -> int:
    """How many are worth a thread."""
    return 2**24 // (columns + 8) ** 2 + 512


def _arrange(expansion: Expansion | None, x: list[Array], y: list[Array], dtype: Any) -> list[Array]:
    if expansion:
        high, low = expansion.terms(x[0])
        x, y = [high], [*y, low] if expansion.lows else y
    return [part.astype(dtype, copy=False) for part in x + y]
