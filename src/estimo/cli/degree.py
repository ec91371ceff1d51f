"""estimo fit --degree auto."""

from math import comb
from typing import Any

import numpy as np
import polars as pl

from estimo.cli.learning import Checks
from estimo.errors import DataError
from estimo.inputs import Array
from estimo.learn import least_squares, select
from estimo.learn.validation.data import Data, split_off_rows
from estimo.learn.validation.degrees import polynomial

_MOST_DEGREE, _MOST_TERMS = 10, 300


def fit_best_degree(X: Any, y: Any, checks: Checks, **options: Any) -> tuple[Any, Any]:
    """The fit to all the rows, and the selection of the lowest degree that is about as good as any."""
    if not isinstance(X, pl.DataFrame):
        raise DataError("--degree auto needs an input, and the file has no column for one.")
    rows = _comparable_rows(X, Data(X, y, split_off_rows(dict(options)), False, options["missing"]).kept)
    powers = {column.name: _highest_power(column) for column in X[rows] if column.dtype.is_numeric()}

    def fit(degree: int) -> Any:
        terms: dict[str, Any] = {"basis": [polynomial(degree, [*powers.values()]), *options["basis"]]}
        return least_squares(X, y, **options | terms)

    # What rules out a straight line is a fault of the data, and no evidence for a constant.
    line = fit(1)
    curved = [most for most in powers.values() if most > 1]
    degrees = [0] * bool(options["intercept"] and curved) + [1]
    for degree in range(2, min(_MOST_DEGREE, max(curved, default=1)) + 1):
        degrees += [degree] * (comb(len(curved) + degree, degree) <= min(_MOST_TERMS, len(rows) - 1))
    chosen = _select(X, y, rows, powers, degrees, checks, options)
    if reason := chosen.refused.get("degree=1"):
        raise DataError(f"The degrees cannot be compared. {reason} Give --degree a number, or use other --folds.")
    return line if chosen.best["degree"] == 1 else fit(chosen.best["degree"]), chosen


def _comparable_rows(X: pl.DataFrame, rows: Array) -> Array:
    """A row alone in its category cannot be predicted from the others, and is fitted as well by every degree."""
    discrete = [column for column in X if not column.dtype.is_numeric() or column[rows].n_unique() == 2]
    while discrete and (alone := np.any([column[rows].is_unique().to_numpy() for column in discrete], axis=0)).any():
        rows = rows[~alone]
    return rows


def _highest_power(column: pl.Series) -> int:
    """That which its values determine, whichever row is held out."""
    return max(column.n_unique() - 1 - column.is_unique().any(), 1)


def _select(
    X: pl.DataFrame, y: Any, rows: Array, powers: dict[str, int], degrees: list[int], checks: Checks, options: Any
) -> Any:
    # Leave-one-out draws nothing at random, but is quick only where nothing must be refitted.
    is_quick = options.keys().isdisjoint(["prior_cov", "instruments"]) and not any(b.adapts for b in options["basis"])
    options = options | checks.options("loo" if is_quick else None)
    if options.keys().isdisjoint(["weights", "noise_sd", "prior_cov"]):
        options["noise_sd"] = 1.0  # so that no fold needs a spare row to measure the noise with
    inputs: Any = X
    if len(rows) < len(X):
        left_out = np.isin(np.arange(len(X)), rows, invert=True)
        y = np.where(left_out[:, None] if y.to_numpy().ndim > 1 else left_out, np.nan, y.to_numpy())
        varied = [column for column in X if column[rows].n_unique() > 1]
        inputs = pl.DataFrame(varied) if varied else np.empty((len(X), 0))
        # A column that is left with one value stands for the constant, unless that value is zero.
        options["intercept"] |= any(c[rows].n_unique() == 1 and c[int(rows[0])] != 0 for c in X)
        options["missing"] = "drop"
        powers = {column.name: powers[column.name] for column in varied if column.name in powers}
    return select(least_squares, inputs, y, degree=degrees, max_powers=[*powers.values()], rule="paired", **options)
