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
]
