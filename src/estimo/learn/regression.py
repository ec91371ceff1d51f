"""Linear regression."""

from functools import partial
from math import log
from typing import Any, cast

import numpy as np

from estimo.errors import DataError, PrecisionError
from estimo.inputs import as_numbers
from estimo.kernels.gram import SCALE
from estimo.kernels.sweep import ESTIMATES, matrix_fitter
from estimo.learn.terms import set_up_terms
from estimo.lstsq.blocks import Blocks, is_in_parts
from estimo.lstsq.columns import Columns
from estimo.lstsq.design import Design
from estimo.lstsq.fit import Fit
from estimo.lstsq.noise import Noise, from_deviations, from_weights
from estimo.lstsq.rows import Rows, Totals
from estimo.lstsq.solving import check_ridge, require_rows, solve
from estimo.lstsq.summing import Missing, check_missing, describe

_DOUBLE = np.dtype(np.float64)
_NO_RIDGE = 0.0


def least_squares(
    X: Any,
    y: Any,
    intercept: bool = True,
    basis: Any = None,
    missing: Missing = "raise",
    *,
    ridge: float = _NO_RIDGE,
    weights: Any = None,
    noise_sd: Any = None,
    noise_cov: Any = None,
    prior_mean: Any = None,
    prior_cov: Any = None,
    instruments: Any = None,
    client: Any = None,
) -> Fit:
    """Fit y to the columns of X, or to a basis of functions of them, by least squares.

    X is an array, a list or a data frame with one row for each sample. y is 1-D, or has a column for each target.
    Either may be complex, and a frame's text columns are categories. X of shape (batch, N, p) with y of shape
    (batch, N) gives the `Fits` of independent problems.

    `basis` is a Polynomial, Fourier, Radial or Spline, formulas as text, or a list of those.
    `missing="drop"` leaves out the rows that hold NaN, and counts them.
    `weights` are relative inverse variances. `noise_sd` or `noise_cov` state the noise, which is then tested and not
    estimated.
    `ridge` adds that multiple of the squared coefficients, the intercept apart, to the sum of squares.
    `prior_mean` and `prior_cov` give a Gaussian prior; with `prior_cov="auto"` the evidence chooses its variance.
    `instruments` are columns free of the noise, those of X that are so included, for two-stage least squares.
    Dask arrays and frames are fitted a partition at a time, and a Dask `client` shares out any data among its workers.

    Raises DataError, naming the row or the columns, for values that are not finite, dependent columns,
    unequal lengths and too few rows.
    """
    if (
        type(X) is type(y) is np.ndarray
        and X.dtype is y.dtype is _DOUBLE
        and basis is weights is noise_sd is noise_cov is prior_mean is prior_cov is instruments is client is None
        and missing == "raise"
        and ridge is _NO_RIDGE
        and (fit := _fit_small(X, y, intercept))
    ):
        return fit
    check_missing(missing)
    ridge, has_prior = check_ridge(ridge), prior_mean is not None or prior_cov is not None
    _require_one(ridge=ridge or None, prior_cov=has_prior or None, instruments=instruments)
    penalised, by_row = bool(ridge) or has_prior, {"weights": weights, "noise_sd": noise_sd, "instruments": instruments}
    if is_in_parts(client, X, y, weights, noise_sd, instruments):
        from estimo.learn.streamed import sum_blocks

        totals = sum_blocks(regression_blocks(X, y, client, noise_cov, **by_row), intercept, basis, missing, penalised)
    elif _is_batch(X):
        from estimo.learn.batches import fit_batch

        settings = {"basis": basis, "ridge": ridge or None, "prior_mean": prior_mean, "prior_cov": prior_cov}
        alone = partial(least_squares, intercept=intercept, missing=missing)
        return cast(Fit, fit_batch(X, y, bool(intercept), alone, settings, by_row | {"noise_cov": noise_cov}))
    else:
        rows = read_rows(X, y, intercept, basis, missing, penalised, noise_cov=noise_cov, **by_row)
        if not has_prior:
            require_rows(rows.inputs.rows, rows.design, ridge, 0, bool(rows.noise and rows.noise.sd))
        totals = rows.totals(has_prior, whole=True)
    return fit_totals(totals, ridge, prior_mean, prior_cov)


def is_penalised(ridge: float, prior_mean: Any, prior_cov: Any) -> bool:
    return bool(ridge) or prior_mean is not None or prior_cov is not None


def fit_totals(totals: Totals, ridge: float, prior_mean: Any, prior_cov: Any) -> Fit:
    if prior_mean is not None or prior_cov is not None:
        from estimo.learn.knowledge import read_prior
        from estimo.lstsq.priors import solve_with_prior

        return solve_with_prior(totals, read_prior(prior_mean, prior_cov, totals.design))
    if totals.instruments is not None:
        from estimo.lstsq.instruments import solve_with_instruments

        fit = solve_with_instruments(totals)
    else:
        fit = solve(totals.gram, totals.design, ridge, totals.dropped, totals.noise)
    if totals.is_weighted and fit.dof and not ridge:
        _require_residuals(fit, totals)
    return fit


def _require_residuals(fit: Fit, totals: Totals) -> None:
    """Beside far heavier rows, the residuals of the others are lost in the rounding of the sums."""
    spread = -2 * (totals.light / fit.n + log(totals.gram.gain)) / log(10)
    if spread < 10:
        return
    gram, design = totals.gram if totals.design.intercept else totals.gram.unshifted(), totals.design
    lengths = np.sqrt(gram.sums[0].diagonal()[1:]) / gram.frame[SCALE, 1:] / gram.gain
    lengths = np.hypot.reduce(lengths.reshape(-1, 1 + np.iscomplexobj(fit.params)), axis=1)
    lengths = lengths[1 - design.stop - design.targets :]
    cancelled = lengths[-design.targets :] + lengths[: -design.targets] @ np.abs(fit._line[1])
    left = fit._noise_sd * np.sqrt(fit.dof if fit.chi_square is None else fit.chi_square)
    # No residual at all may be an exact fit, unless the weights alone would explain it.
    are_few_heavy = gram.sums[0, 0, 0] <= design.unknowns
    if np.any((left < 1e-13 * cancelled) & ((left > 0) | (spread > (17 if are_few_heavy else 20)))):
        raise PrecisionError(
            f"Some weights are about 1e{spread:.0f} times the usual one, which leaves too few digits to measure the "
            "noise with. Bring them closer: 1e8 times the others already holds the fit to those rows."
        )


def regression_blocks(X: Any, y: Any, client: Any, noise_cov: Any = None, **by_row: Any) -> Blocks:
    _require_one(weights=by_row.get("weights"), noise_sd=by_row.get("noise_sd"))
    if noise_cov is not None:
        raise DataError("noise_cov needs all the rows in one place. Give noise_sd, or data in memory and no client.")
    if _is_batch(X):
        raise DataError("A batch of problems is fitted in memory. Give NumPy arrays and no client.")
    return Blocks.of({"X": X, "y": y, **by_row}, client)


def _is_batch(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and not isinstance(X[0], str) and as_numbers(X[0], "X").ndim == 2
    return getattr(X, "ndim", 0) == 3


def read_rows(
    X: Any,
    y: Any,
    intercept: bool,
    basis: Any,
    missing: Missing,
    penalised: bool,
    *,
    instruments: Any = None,
    **noise: Any,
) -> Rows:
    """The arguments of `least_squares` as a problem whose terms are set up."""
    inputs, targets, design = describe(X, y, intercept, text_allowed=True)
    rows = Rows(inputs, targets, design, missing, read_noise(inputs, missing, **noise))
    rows.add_instruments(instruments)
    rows.code_instruments()
    set_up_terms(rows, basis, penalised)
    return rows


def read_noise(
    inputs: Columns, missing: Missing, weights: Any = None, noise_sd: Any = None, noise_cov: Any = None
) -> Noise | None:
    _require_one(weights=weights, noise_sd=noise_sd, noise_cov=noise_cov)
    if noise_cov is not None:
        from estimo.learn.knowledge import from_covariance

        return from_covariance(noise_cov, inputs)
    if noise_sd is not None:
        return from_deviations(noise_sd, inputs, missing)
    return None if weights is None else from_weights(weights, inputs, missing)


def _require_one(**options: Any) -> None:
    if len(given := [name for name, value in options.items() if value is not None]) > 1:
        raise DataError(f"{given[0]} and {given[1]} cannot be used together. Give one of them.")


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
