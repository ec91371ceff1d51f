"""The batch filters, against dense algebra on the regressor matrix."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import solve_toeplitz
from scipy.signal import lfilter

import estimo as es
from estimo.filters import fir_bayes, fir_ml, linear_prediction, wiener, wiener_from_correlation
from tests.test_adaptive import rows_of, simulate

FITS = [fir_ml, fir_bayes, wiener]


def log_evidence(rows, d, prior, noise):
    share, covariance = 1 if np.iscomplexobj(d) else 0.5, prior * rows @ rows.conj().T + noise * np.eye(len(d))
    return -share * (np.linalg.slogdet(np.pi / share * covariance)[1] + np.vdot(d, np.linalg.solve(covariance, d)).real)


@given(st.integers(1, 12), st.booleans(), st.booleans())
def test_ml_is_least_squares(taps, complex_, from_rest):
    x, d, _ = simulate(taps, 60, complex_, noise=1)
    fit, first = fir_ml(x, d, taps, from_rest=from_rest), 0 if from_rest else taps - 1
    rows = rows_of(x, taps)[first:]
    weights, (residual,), *_ = np.linalg.lstsq(rows, d[first:])
    assert_allclose(fit.weights, weights, atol=1e-12)
    assert_allclose(fit.cov, residual / (len(rows) - taps) * np.linalg.inv(rows.conj().T @ rows), atol=1e-13)
    assert_allclose(fir_ml(rows, d[first:], taps).weights, weights, atol=1e-12)
    assert_allclose(fit.predict(x), lfilter(weights, 1, x), atol=1e-11)


@given(st.integers(1, 12), st.integers(1, 30), st.booleans(), st.booleans())
def test_the_posterior(taps, samples, complex_, as_rows):
    x, d, _ = simulate(taps, samples, complex_, noise=1)
    rows = rows_of(x := x + 3, taps)
    fit = fir_bayes(rows if as_rows else x, d, taps, prior_var=2, noise_var=0.5)
    cov = np.linalg.inv(rows.conj().T @ rows / 0.5 + np.eye(taps) / 2)
    assert_allclose(fit.cov, cov, atol=1e-11)
    assert_allclose(fit.weights, cov @ rows.conj().T @ d / 0.5, atol=1e-10)
    assert fit.log_evidence == pytest.approx(log_evidence(rows, d, 2, 0.5))
    assert_allclose(fit.predictive_variance(x), 0.5 + np.diag(rows @ cov @ rows.conj().T).real)


@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.parametrize("known", [{}, {"prior_var": 5.0}, {"noise_var": 3.0}])
def test_the_evidence_chooses_what_is_not_given(complex_, known):
    x, d, _ = simulate(9, 50, complex_, noise=1)
    fit, rows = fir_bayes(x, d, 9, **known), rows_of(x, 9)
    chosen = {"prior_var": fit.prior_variance, "noise_var": fit.noise_variance}
    assert known.items() <= chosen.items()
    for name in chosen.keys() - known:
        for factor in (0.9999, 1.0001):
            assert log_evidence(rows, d, *(chosen | {name: chosen[name] * factor}).values()) < fit.log_evidence


@given(st.integers(1, 300), st.integers(2, 5000), st.booleans())
def test_wiener_solves_the_toeplitz_equations(taps, samples, complex_):
    x, d, _ = simulate(4, samples, complex_, noise=1)
    auto, cross = (np.array([np.vdot(x[: max(samples - k, 0)], s[k:]) for k in range(taps)]) / samples for s in (x, d))
    fit = wiener(x, d, taps)
    assert_allclose(fit.weights, solve_toeplitz(auto, cross), atol=1e-6)
    assert_allclose(wiener_from_correlation(fit.correlation, cross).weights, fit.weights, atol=1e-6)
    assert fit.mse == pytest.approx(np.mean(np.abs(d - lfilter(fit.weights, 1, x)) ** 2), abs=1e-7)


@pytest.mark.parametrize(("taps", "complex_"), [(5, False), (5, True), (20, False)])
def test_wiener_on_a_record_long_enough_for_blocks_and_threads(taps, complex_):
    x, d, _ = simulate(3, 2**18 + 1, complex_)
    auto, cross = ([np.vdot(x[: len(x) - k], s[k:]) for k in range(taps)] for s in (x, d))
    assert_allclose(wiener(x, d, taps).weights, solve_toeplitz(auto, cross), atol=1e-13)


@pytest.mark.parametrize("case", ["offset", "resonant", "complex", "channels"])
def test_wiener_is_not_spoilt_by_the_end_of_the_record(case):
    white, _, system = simulate(12, 4000, case == "complex")
    x = 1000 + white if case == "offset" else lfilter([1], [1, -1.96, 0.965], white)
    d, channels = lfilter(system, 1, x) + 0.1 * white[::-1], 2 if case == "channels" else None
    x = np.c_[x, np.roll(x, 1000)] if channels else x
    fit, exact = (method(x, d, 12, channels=channels) for method in (wiener, fir_ml))
    assert_allclose(fit.weights, exact.weights, atol=1e-6)
    assert fit.mse == pytest.approx(np.mean(np.abs(d - exact.predict(x)) ** 2), rel=1e-4)


def test_wiener_from_known_correlations():
    fit = wiener_from_correlation([2, 1, 0.5], [1, 0], power=1)
    assert (*fit.weights, fit.mse) == pytest.approx((2 / 3, -1 / 3, 1 / 3))
    assert wiener_from_correlation([2], [1]).mse is None


@pytest.mark.parametrize(("pole", "steps"), [(0.8, 1), (0.8j, 1), (0.8, 3)])
def test_prediction_of_a_first_order_process(pole, steps):
    x = lfilter([1], [1, -pole], simulate(1, 100_000, np.iscomplex(pole))[0])
    fit = linear_prediction(x, 3, steps)
    assert_allclose([fit.weights, fit.reflection], [[pole**steps, 0, 0], [-pole, 0, 0]], atol=0.015)
    assert fit.mse / x.var() == pytest.approx(1 - abs(pole) ** (2 * steps), rel=0.02)
    assert_allclose(x - fit.predict(x), lfilter(fit.polynomial, 1, x), atol=1e-12)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("complex_", [False, True])
def test_channels(fit, complex_):
    (x, d, first), (other, more, second) = (simulate(4, 20_000, complex_, seed=seed) for seed in (0, 1))
    inputs = np.c_[x, other + np.r_[0, x[:-1]]]
    result = fit(inputs, d + more + lfilter(np.r_[0, second], 1, x), 4, channels=2)
    assert_allclose(result.weights, np.c_[first, second], atol=5e-3)
    assert_allclose(
        result.predict(inputs), sum(lfilter(w, 1, u) for w, u in zip(result.weights.T, inputs.T, strict=True))
    )


@pytest.mark.parametrize("fit", FITS)
def test_units_and_types_do_not_matter(fit):
    x, d = (np.round(2000 * part).astype(np.int16) for part in simulate(5, 500)[:2])
    reference = fit(1.0 * x, 1.0 * d, 5)
    assert_allclose(fit(x, d, 5).weights, reference.weights)
    for of_x, of_d in [(1e146, 1e146), (1e-153, 1e-153), (1e-70, 1e70)]:
        assert_allclose(fit(x * of_x, d * of_d, 5).weights * of_x / of_d, reference.weights, rtol=1e-8)
    assert reference.predict(x.astype(np.float32)).dtype == np.float32
    assert reference.predict([]).shape == (0,)


@pytest.mark.parametrize("fit", FITS)
def test_results_show_themselves(fit):
    result = fit(*simulate(20, 200)[:2], 20)
    assert "and 4 more" in repr(result)
    assert json.loads(json.dumps(result.to_dict()))["weights"] == result.weights.tolist()
    axes = result.plot()
    assert_allclose(axes.lines[0].get_ydata(), result.weights)
    es.lazy.pyplot.close(axes.figure)


TONE = np.sin(0.3 * np.arange(100))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fir_ml(TONE, TONE, 4, from_rest=False), r"w\[2\] is a combination.*fir_bayes"),
        (lambda: fir_ml(TONE[:3], TONE[:3], 4), "Too few samples"),
        (lambda: fir_ml([1, np.nan, 2], [1, 2, 3], 1), r"x\[1\] is NaN"),
        (lambda: fir_bayes(TONE, 0 * TONE, 2), "d is all zeros"),
        (lambda: fir_bayes(TONE, TONE, 2, prior_var=-1), "prior_var"),
        (lambda: wiener(0 * TONE, TONE, 2), "no power"),
        (lambda: wiener(np.c_[TONE, TONE], TONE, 2, channels=2), "depend on the others"),
        (lambda: wiener_from_correlation([1, 2], [1, 1]), "not positive definite"),
        (lambda: wiener_from_correlation([[1, 0.5], [0, 1]], [1, 1]), "symmetric"),
        (lambda: wiener_from_correlation([1], [1, 1]), "as many lags"),
        (lambda: wiener_from_correlation([1], [2], power=1), "at least 4"),
        (lambda: linear_prediction([1], 2), "more than 1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(es.DataError, match=message):
        call()


@pytest.mark.parametrize("turn", [0, 1j])
@pytest.mark.parametrize(("length", "taps"), [(5, 9), (311, 38), (300_001, 19), (300_001, 700), (1500, 3000)])
def test_every_route_to_the_output_is_the_convolution(length, taps, turn):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=length), rng.normal(size=taps) + turn * rng.normal(size=taps)
    fixed = es.filters.wiener_from_correlation(np.eye(1, taps)[0], weights)
    assert np.abs(fixed.predict(x) - np.convolve(x, weights)[:length]).max() < 1e-11
