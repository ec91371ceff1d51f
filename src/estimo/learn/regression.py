"""Linear regression."""

from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.kernels.sweep import ESTIMATES, matrix_fitter
from estimo.learn.polynomial import Polynomial
from estimo.lstsq.design import Design
from estimo.lstsq.fit import Fit
from estimo.lstsq.solving import check_ridge, require_rows, solve
from estimo.lstsq.summing import Missing, describe, sum_rows

_DOUBLE = np.dtype(np.float64)
_NO_RIDGE = 0.0


def least_squares(
    X: Any,
    y: Any,
    intercept: bool = True,
    basis: Polynomial | None = None,
    missing: Missing = "raise",
    *,
    ridge: float = _NO_RIDGE,
) -> Fit:
    """Fit y to the columns of X, or to a basis of functions of them, by least squares.

    X is an array, a list or a data frame with one row for each sample. y is 1-D, or has a column for each target.
    Either may be complex. `missing="drop"` leaves out the rows that hold NaN, and counts them.
    `ridge` adds that multiple of the squared coefficients, the intercept apart, to the sum of squares.

    Raises DataError, naming the row or the columns, for values that are not finite, dependent columns,
    unequal lengths and too few rows.
    """
    plain_arrays = type(X) is type(y) is np.ndarray and X.dtype is y.dtype is _DOUBLE
    if (
        plain_arrays
        and basis is None
        and missing == "raise"
        and ridge is _NO_RIDGE
        and (fit := _fit_small(X, y, intercept))
    ):
        return fit
    ridge = check_ridge(ridge)
    inputs, targets, design = describe(X, y, intercept)
    if basis is not None:
        if not isinstance(basis, Polynomial):
            raise DataError(f"basis must be a basis such as es.learn.Polynomial(3), not {basis!r}.")
        design.expansion = basis.expand(inputs, targets, centred=design.intercept and not ridge)
    require_rows(inputs.rows, design, ridge)
    gram = sum_rows(inputs, targets, design, missing)
    return solve(gram, design, ridge, inputs.rows - gram.rows)


def _fit_small(X: Any, y: Any, intercept: bool) -> Fit | None:
    """The fit of a problem too small for threads, in one compiled call. None leaves it to the general route."""
    flat = X.ndim == 1
    if flat:
        X = X[:, None]
    if X.ndim != 2:
        return None
    rows, count = X.shape
    first = 0 if intercept else 1
    freedom = rows - count - 1 + first
    if y.shape != (rows,) or freedom < 1 or not count or rows * (count + 9) ** 2 > 2**25:
        return None
    summary = np.zeros((ESTIMATES + count + 4, count + 2))
    if not matrix_fitter()(X, y, first, summary):
        return None
    return Fit(summary, summary, Design(count, not first, flat), rows, freedom, 0)
