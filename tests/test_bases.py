"""Semilinear models, each against its terms written out."""

import numpy as np
import pandas as pd
import pytest
from patsy import bs
from scipy.interpolate import make_lsq_spline

import estimo as es
from estimo.learn import Formulas, Fourier, Polynomial, Radial, Spline, least_squares
from tests.test_regression import close

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 9, (120, 2))
T, U = X.T
Y, W = np.sin(T) + U + RNG.normal(0, 0.3, 120), RNG.uniform(1, 4, 120)
ANGLE = 2 * np.pi * T / 7


def bumps(centres, width):
    return [np.exp(-(((X[:, : np.size(centre)] - centre) / width) ** 2).sum(axis=1) / 2) for centre in centres]


CASES = {
    "polynomial": (X, Polynomial(2), [T, U, T * T, T * U, U * U]),
    "fourier": (T, Fourier(2, 7), [np.cos(ANGLE), np.sin(ANGLE), np.cos(2 * ANGLE), np.sin(2 * ANGLE)]),
    "season and trend": (T, [Fourier(1, 7), Polynomial(2)], [np.cos(ANGLE), np.sin(ANGLE), T, T * T]),
    "radial": (X, Radial([[2, 3], [7, 5]], [2, 4]), bumps([[2, 3], [7, 5]], [2, 4])),
    "spread radial": (T, Radial(5), bumps(np.linspace(T.min(), T.max(), 5), np.ptp(T) / 4)),
    "spline": (T, Spline([3, 6]), bs(T, knots=[3, 6]).T),
    "additive splines": (X, Spline(3, 2), [*bs(T, df=5, degree=2).T, *bs(U, df=5, degree=2).T]),
    "formulas": (X, ["log(x0); x0^2*x[1]", "x1 if x0 > 4 else 0"], [np.log(T), T * T * U, U * (T > 4)]),
    "named formulas": (
        pd.DataFrame({"t": T, "E": U}),
        Formulas("exp(-t/2)", "sqrt(E)*pi"),
        [np.exp(-T / 2), U**0.5 * np.pi],
    ),
    "complex formulas": (T, "exp(1j*x); x", [np.exp(1j * T), T]),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("options", [{}, {"weights": W}, {"ridge": 0.3}, {"prior_cov": 2, "noise_sd": 0.3}])
def test_a_basis_is_its_terms(case, options):
    inputs, basis, terms = CASES[case]
    terms = np.column_stack(terms)
    fit, plain = least_squares(inputs, Y, basis=basis, **options), least_squares(terms, Y, **options)
    close(fit.params, plain.params)
    close(fit.cov, plain.cov)
    close(fit.predict_interval(inputs[:7], of="mean"), plain.predict_interval(terms[:7], of="mean"))
    if not options:
        close(fit.diagnose(inputs, Y).hac_stderr, plain.diagnose(terms, Y).hac_stderr)


@pytest.mark.parametrize("basis", [Polynomial(3), Radial(7), Spline(2)])
def test_units_offsets_and_row_order_do_not_matter(basis):
    moved, order = X * [1e-80, 1e3] + [0, 1e9], RNG.permutation(120)
    close(
        least_squares(moved[order], Y[order], basis=basis).predict(moved),
        least_squares(X, Y, basis=basis).predict(X),
        1e-7,
    )


@pytest.mark.parametrize(("degree", "inner"), [(0, [3, 6]), (1, []), (3, [3, 3, 5, 6]), (5, [2, 4, 7])])
def test_splines_at_their_knots_and_beyond_the_data(degree, inner):
    order, new = np.argsort(T), np.r_[-4, 12, T.max(), inner, T.min(), U]
    theirs = make_lsq_spline(
        T[order], Y[order], np.r_[[T.min()] * (degree + 1), inner, [T.max()] * (degree + 1)], degree
    )
    close(least_squares(T, Y, basis=Spline(inner, degree)).predict(new), theirs(new))


def test_a_spline_without_an_intercept_spans_the_constant():
    close(least_squares(X, Y, False, Spline(2)).predict(X), least_squares(X, Y, True, Spline(2)).predict(X))
    assert least_squares(T, T**3, basis=Spline(4)).predict([20]) == pytest.approx(8000)


def test_the_phase_of_a_timestamp_is_exact():
    t = np.arange(120.0)
    late, early = (least_squares(each, Y, basis=Fourier(3, 10)) for each in (t + 1.7e9, t))
    close(late.params, early.params, 1e-13)
    assert late.names[1:4] == ["cos(2*pi*x/10)", "sin(2*pi*x/10)", "cos(4*pi*x/10)"]


@pytest.mark.parametrize(
    ("inputs", "basis", "words"),
    [
        (np.arange(120) / 10, lambda: Fourier(2, 0.4), r"sin\(4\*pi\*x/0.4\) is constant.*fewer terms"),
        (T, lambda: Fourier(1, 0), "positive"),
        (X, lambda: Fourier(1, [1, 2, 3]), "period has 3 values"),
        (T * 1j, lambda: Spline(1), "real numbers"),
        (T, lambda: Spline([20]), "knot 20 is not inside"),
        (T.round(), lambda: Spline(8), "9 distinct values"),
        (T, lambda: Radial(10**6), "whole number"),
        (X, lambda: Radial([1, 2, 3]), "2 columns"),
        (X > 5, lambda: Radial(5), "too few distinct rows"),
        (T, lambda: "sin(z)", "no numeric column z"),
        (T, lambda: "__import__('os')", "no meaning"),
        (np.r_[T[1:], 0], lambda: "x; log(x)", r"log\(x\) is undefined or overflows at row 119"),
        (np.r_[T[1:], np.nan], lambda: "x > 3", "Row 119 .* missing"),
    ],
)
def test_refusals(inputs, basis, words):
    with pytest.raises(es.EstimoError, match=words):
        least_squares(inputs, Y, basis=basis())
