"""Least squares with standard errors."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import polars_ds

import estimo as es
from benchmarks.harness import Contest, Workload


def simulate(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, 1 + X @ rng.uniform(1, 2, columns) + rng.normal(size=rows)


def with_errors(fit):
    return fit.params, fit.stderr


def against_polars_ds(rows, columns, form=np.asarray):
    X, y = simulate(rows, columns)
    data = form(X)
    frame = pl.DataFrame(np.asarray(data, float), orient="row")
    report = polars_ds.lin_reg_report(*frame.columns, target="y", add_bias=True)
    frame = frame.with_columns(y=y)

    def theirs():
        table = frame.select(report).unnest(pl.all())
        return np.roll(table["beta"], 1), np.roll(table["std_err"], 1)

    return Contest(lambda: with_errors(es.learn.least_squares(data, y)), theirs)


def against_lstsq(rows, columns, complex_=False):
    X, y = simulate(rows, columns)
    X = X + 1j * X[::-1] if complex_ else X
    least_squares = es.learn.least_squares
    return Contest(lambda: least_squares(X, y, intercept=False).params, lambda: np.linalg.lstsq(X, y)[0])


def polynomial(rows, degree):
    x = np.random.default_rng(0).uniform(-1, 1, rows)
    y, basis = np.exp(x) + np.sin(1e6 * x), es.learn.Polynomial(degree)
    return Contest(
        lambda: es.learn.least_squares(x, y, basis=basis).params,
        lambda: np.polynomial.polynomial.polyfit(x, y, degree),
        unit=1,
    )


def batch(count, rows, columns):
    X, y = simulate(count * rows, columns)
    X, y = X.reshape(count, rows, columns), y.reshape(count, rows)

    def theirs():
        transposed = X.swapaxes(1, 2)
        return np.linalg.solve(transposed @ X, transposed @ y[..., None])

    return Contest(lambda: es.learn.least_squares(X, y, intercept=False).params, theirs, unit=1)


def weighted(rows, columns):
    import polars_ols  # noqa: F401

    X, y = simulate(rows, columns)
    weights = np.random.default_rng(1).uniform(0.5, 2, rows)
    frame = pl.DataFrame(X, orient="row")
    report = pl.col("y").least_squares.wls(*frame.columns, sample_weights="w", add_intercept=True, mode="coefficients")
    frame = frame.with_columns(y=y, w=weights)
    return Contest(
        lambda: es.learn.least_squares(X, y, weights=weights).params,
        lambda: np.roll(frame.select(report).unnest(pl.all()).row(0), 1),
    )


def diagnosed(rows, columns):
    import statsmodels.api as sm
    from statsmodels.stats.diagnostic import acorr_breusch_godfrey, het_breuschpagan

    X, y = simulate(rows, columns)

    def ours():
        found = es.learn.least_squares(X, y).diagnose(X, y)
        return found.robust_stderr, found.hac_stderr

    def theirs():
        fit = sm.OLS(y, sm.add_constant(X)).fit()
        acorr_breusch_godfrey(fit, 12, result_object=True), het_breuschpagan(fit.resid, fit.model.exog)
        return fit.HC3_se, fit.get_robustcov_results("HAC", maxlags=None).bse

    return Contest(ours, theirs)


def spline(rows, knots):
    from scipy.interpolate import make_lsq_spline

    x = np.linspace(0, 1, rows)
    y, inner = np.exp(x) + np.sin(1e6 * x), np.linspace(0, 1, knots + 2)[1:-1]
    return Contest(
        lambda: es.learn.least_squares(x, y, intercept=False, basis=es.learn.Spline(inner)).params,
        lambda: make_lsq_spline(x, y, np.r_[[0] * 4, inner, [1] * 4], method="norm-eq").c,
    )


def _frames(name, target, *arguments):
    return Workload(f"Least squares, {name}", "polars-ds", target, partial(against_polars_ds, *arguments))


WORKLOADS = [
    _frames("2,000,000 x 20", 7, 2_000_000, 20),
    _frames("2,000,000 x 20, Polars", 7, 2_000_000, 20, pl.DataFrame),
    _frames("2,000,000 x 20, pandas", 7, 2_000_000, 20, pd.DataFrame),
    _frames("200,000 x 200", 3, 200_000, 200),
    _frames("777,777 x 7, float32", None, 777_777, 7, np.float32),
    _frames("5,003 x 41, Fortran order", None, 5003, 41, np.asfortranarray),
    _frames("300 x 4, Polars", None, 300, 4, pl.DataFrame),
    Workload("Least squares, 100 x 3", "`numpy.linalg.lstsq`", 2, partial(against_lstsq, 100, 3)),
    Workload(
        "Least squares, 300,000 x 9, complex", "`numpy.linalg.lstsq`", None, partial(against_lstsq, 300_000, 9, True)
    ),
    Workload("Least squares, degree 6 on 1,000,000 points", "`polyfit`", None, partial(polynomial, 1_000_000, 6)),
    Workload("Least squares, 20,000 problems of 100 x 5", "NumPy", 4, partial(batch, 20_000, 100, 5)),
    Workload("Least squares, 100,000 problems of 12 x 2", "NumPy", None, partial(batch, 100_000, 12, 2)),
    Workload("Least squares, 300 problems of 1,500 x 17", "NumPy", None, partial(batch, 300, 1500, 17)),
    Workload("Weighted least squares, 1,000,000 x 20", "polars-ols", None, partial(weighted, 1_000_000, 20)),
    Workload("Weighted least squares, 300 x 4", "polars-ols", None, partial(weighted, 300, 4)),
    Workload("Fit and diagnosis, 200,000 x 10", "statsmodels", None, partial(diagnosed, 200_000, 10)),
    Workload("Fit and diagnosis, 300 x 4", "statsmodels", None, partial(diagnosed, 300, 4)),
    Workload("Spline of 12 knots on 500,000 points", "`make_lsq_spline`", None, partial(spline, 500_000, 12)),
]
