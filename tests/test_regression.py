"""Weights, stated noise, priors, instruments, categories, intervals and batches."""

import json
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from copy import copy
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats
from statsmodels.sandbox.regression.gmm import IV2SLS

import estimo as es
from estimo.learn import Polynomial, least_squares
from estimo.lstsq import Accumulator


def problem(rows=40, columns=3, kind=float, seed=0):
    rng = np.random.default_rng(seed)

    def draw(*shape):
        return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind is complex else 0)

    X = draw(rows, columns) + 3
    return X, 1 + X @ draw(columns) + draw(rows), rng.uniform(0.2, 5, rows)


def with_constant(X, intercept=True):
    return np.c_[np.ones(len(X)), X] if intercept else X


def close(ours, theirs, rel=1e-9):
    np.testing.assert_allclose(ours, theirs, rtol=rel, atol=rel * 1e-3 * np.abs(theirs).max())


X, Y, W = problem()
NEW = problem(5, seed=1)[0]
both_kinds = pytest.mark.parametrize("kind", [float, complex])
either_way = pytest.mark.parametrize("intercept", [True, False])


def test_weights_that_drown_the_residuals_are_refused():
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    errors = []
    for power in range(12, 34):
        with suppress(es.PrecisionError):
            errors.append(least_squares(x, 1000 * x + y, weights=np.where(np.arange(30) < 2, 10.0**power, 1)).stderr)
    assert 0 < len(errors) < 22
    scaled = np.array(errors) * np.sqrt(10.0 ** np.arange(len(errors)))[:, None]
    np.testing.assert_allclose(scaled / scaled[0], 1, rtol=1e-5)


def test_stated_noise_is_tested_and_not_rescaled():
    for fit in (
        least_squares([1, 1], [10, 20], intercept=False, noise_sd=[1, 2]),
        least_squares(np.empty((2, 0)), [10, 20], noise_cov=[[1, 0], [0, 4]]),
    ):
        assert (fit.params[0], fit.cov[0, 0], fit.chi_square, fit.dof) == pytest.approx((12, 0.8, 20, 1), rel=1e-14)
        assert fit.p_value == pytest.approx(stats.chi2.sf(20, 1))
        assert fit.conf_int()[0] == pytest.approx(stats.norm(12, 0.8**0.5).interval(0.95))
        assert "the fit fails" in str(fit)
    assert least_squares([1, 1], [10, 20], False, weights=[1, 0.25]).cov[0, 0] == pytest.approx(16)
    through = least_squares([0, 1], [1, 3], noise_sd=2)
    assert (*through.stderr, through.noise_variance, through.chi_square) == pytest.approx((2, 8**0.5, 4, None))


@both_kinds
@either_way
@pytest.mark.parametrize("noise", ["none", "weights", "noise_sd", "noise_cov"])
@pytest.mark.parametrize("ridge", [0, 2.5])
def test_against_the_normal_equations(kind, intercept, noise, ridge):
    X, y, w = problem(kind=kind)
    A, new = with_constant(X, intercept), with_constant(NEW, intercept)
    cov = np.diag(w**0 if noise == "none" else 1 / w)
    if noise == "noise_cov":
        cov = linalg.toeplitz((0.6j if kind is complex else 0.6) ** np.arange(40)) / np.sqrt(np.outer(w, w))
    options = {} if noise == "none" else {noise: {"weights": w, "noise_sd": w**-0.5, "noise_cov": cov}[noise]}
    fit = least_squares(X, y, intercept, ridge=ridge, **options)
    back = A.conj().T @ np.linalg.inv(cov)
    gain = np.linalg.solve(back @ A + ridge * np.diag([0] * intercept + [1] * 3), back)
    left, residuals = np.eye(40) - A @ gain, y - A @ gain @ y
    squares = (residuals.conj() @ np.linalg.solve(cov, residuals)).real
    expected = gain @ cov @ gain.conj().T * (1 if "noise_" in noise else squares / np.trace(left @ left).real)
    close(fit.params, gain @ y)
    close(fit.cov, expected)
    close(fit.predict_stderr(NEW) ** 2, np.diag(new @ expected @ new.T).real)
    assert fit.chi_square == (pytest.approx(squares) if "noise_" in noise else None)
    close(fit.diagnose(X, y).leverage.sum(), np.trace(A @ gain).real)


@given(st.integers(-120, 120), st.integers(-120, 120), st.sampled_from([0, 1.7e9]))
def test_weighted_fits_ignore_units_and_offsets(weight_power, y_power, offset):
    x, unit = np.arange(40.0), 10.0**y_power
    plain, fit = least_squares(x, Y, weights=W), least_squares(x + offset, Y * unit, weights=W * 10.0**weight_power)
    close([fit.params[1], fit.stderr[1]], unit * np.array([plain.params[1], plain.stderr[1]]), 1e-12)
    close(fit.predict_interval(x + offset, of="mean"), unit * plain.predict_interval(x, of="mean"), 1e-11)


def test_weights_that_span_many_decades():
    x = np.logspace(0, 12, 40)
    y = (3 + 2 * x) * (1 + 0.001 * Y)
    fit = least_squares(x, y, noise_sd=x)
    close(fit.params, np.linalg.lstsq(np.c_[1 / x, x / x], y / x)[0], 1e-12)


def test_rows_without_weight_or_with_gaps_take_no_part():
    w, y, cov = W.copy(), Y.copy(), linalg.toeplitz(0.5 ** np.arange(40))
    w[0], w[1], y[0], y[2] = 0, np.nan, np.inf, np.nan
    fit = least_squares(X, y, missing="drop", weights=w)
    assert (fit.n, fit.dropped, fit.diagnose(X, y).rows[0]) == (37, 2, 3)
    close(fit.cov, least_squares(X[3:], Y[3:], weights=W[3:]).cov)
    y[:2] = np.nan
    close(
        least_squares(X, y, missing="drop", noise_cov=cov).params,
        sm.GLS(Y[3:], with_constant(X[3:]), cov[3:, 3:]).fit().params,
    )


def test_weights_in_parts_and_on_threads(monkeypatch):
    monkeypatch.setenv("ESTIMO_THREADS", "2")
    X, y, w = problem(300_000)
    w[:100] = 1
    w[200_000:] *= 64
    parts = Accumulator().update(X[:100], y[:100]).update(X[100:200_000], y[100:200_000], w[100:200_000])
    parts.merge(Accumulator().update(X[200_000:], y[200_000:], w[200_000:]))
    peer = sm.WLS(y, with_constant(X), w).fit()
    for fit in (parts.solve(), least_squares(X, y, weights=w)):
        close([*fit.params, *fit.stderr, fit.noise_variance, fit.n], [*peer.params, *peer.bse, peer.scale, 300_000])


@both_kinds
@either_way
@pytest.mark.parametrize("rows", [2, 40])
def test_a_prior_against_gaussian_conditioning(kind, intercept, rows):
    X, y, w = problem(rows, kind=kind)
    A, halves = with_constant(X, intercept), 2 if kind is complex else 1
    mean, cov = np.arange(A.shape[1]), linalg.toeplitz(0.5 ** np.arange(A.shape[1]))
    fit = least_squares(X, y, intercept, prior_mean=mean, prior_cov=cov, noise_sd=w)
    marginal, news = A @ cov @ A.conj().T + np.diag(w**2), y - A @ mean
    gain, misfit = cov @ A.conj().T @ np.linalg.inv(marginal), (news.conj() @ np.linalg.solve(marginal, news)).real
    close(fit.params, mean + gain @ news)
    close(fit.cov, cov - gain @ A @ cov)
    close(fit.predict(X), A @ fit.params)
    close(fit.predict_stderr(X) ** 2, np.diag(A @ fit.cov @ A.conj().T).real)
    close(
        [fit.chi_square, fit.log_evidence],
        [misfit, -halves / 2 * (np.linalg.slogdet(2 * np.pi / halves * marginal)[1] + misfit)],
    )


def test_a_short_prior_leaves_the_intercept_free():
    fit, vague = (least_squares(X, Y, prior_cov=cov, noise_sd=2) for cov in (0.5, [1e14, 0.5, 0.5, 0.5]))
    close(fit.params, least_squares(X, Y, ridge=8).params)
    close(fit.cov, vague.cov)
    close(fit.log_evidence, vague.log_evidence + np.log(2 * np.pi * 1e14) / 2)
    close(least_squares(X, Y + 1e6, prior_cov=0.5, noise_sd=2).log_evidence, fit.log_evidence)


def test_the_evidence_chooses_what_is_not_given():
    best = least_squares(X, Y, prior_cov="auto")
    spread, sd = best.prior_variance, best.noise_variance**0.5
    around = [
        least_squares(X, Y, prior_cov=spread * a, noise_sd=sd * b).log_evidence
        for a in (0.99, 1, 1.01)
        for b in (0.99, 1, 1.01)
    ]
    assert (np.argmax(around), around[4]) == (4, pytest.approx(best.log_evidence))
    close(least_squares(X, Y, prior_cov=spread).params, best.params, 1e-5)
    close(least_squares(X, Y, prior_cov="auto", noise_sd=sd).prior_variance, spread, 1e-5)


@both_kinds
@either_way
def test_instruments(kind, intercept):
    Z, noise, w = problem(200, 4, kind)
    X = np.c_[Z[:, 0], Z[:, 1] + Z[:, 2] + problem(200, 1, kind, 1)[1]]
    y = X.sum(axis=1) + problem(200, 1, kind, 1)[1] + 0.1 * noise
    fit = least_squares(X, y, intercept, instruments=Z, weights=w)
    A, B = (with_constant(each, intercept) * w[:, None] ** 0.5 for each in (X, Z))
    explained = B @ np.linalg.lstsq(B, A)[0]
    gain = np.linalg.pinv(explained)
    residuals = y * w**0.5 - A @ gain @ (y * w**0.5)
    close(fit.params, gain @ (y * w**0.5))
    close(fit.cov, gain @ gain.conj().T * np.linalg.norm(residuals) ** 2 / fit.dof)
    close(fit.diagnose(X, y, instruments=Z).errors["HC0"] ** 2, np.abs(gain) ** 2 @ np.abs(residuals) ** 2)
    if kind is float:
        first = sm.OLS(A[:, -1], B).fit().compare_f_test(sm.OLS(A[:, -1], A[:, :-1]).fit())[0]
        sargan = stats.chi2.sf(200 * (1 - sm.OLS(residuals, B).fit().ssr / (residuals @ residuals)), 2)
        close([fit.first_stage_f, fit.sargan_p_value], [first, sargan])


def test_instruments_on_real_data():
    data = sm.datasets.macrodata.load_pandas().data
    X, y, Z = data[["realdpi", "tbilrate"]], data["realcons"], data[["realgovt", "m1", "tbilrate"]]
    fit, peer = least_squares(X, y, instruments=Z), IV2SLS(y, sm.add_constant(X), sm.add_constant(Z)).fit()
    close([fit.params, fit.stderr], [peer.params, peer.bse], 1e-8)
    assert "weak" in str(least_squares(X["realdpi"], y, instruments=np.cos(np.arange(len(y)))))


def test_prediction_intervals():
    for options, peer in [({}, sm.OLS(Y, with_constant(X))), ({"weights": W}, sm.WLS(Y, with_constant(X), W))]:
        fit, new = least_squares(X, Y, **options), {"weights": W[:5]} if options else {}
        band = peer.fit().get_prediction(with_constant(NEW), **new)
        close(fit.predict_interval(NEW, 0.9, **new), band.conf_int(obs=True, alpha=0.1))
        close(fit.predict_interval(NEW, of="mean"), band.conf_int())
    with pytest.raises(es.DataError, match="Give weights="):
        fit.predict_interval(NEW)
    both = least_squares(X, np.c_[Y, 2 * Y]).predict_interval(NEW)
    close(both[:, 1], 2 * least_squares(X, Y).predict_interval(NEW))


def test_the_errors_of_predictions_survive_collinearity():
    near = np.c_[X[:, 0], X[:, 0] + 1e-9 * X[:, 1]]
    close(least_squares(near, Y).predict_stderr(near), least_squares(X[:, :2], Y).predict_stderr(X[:, :2]), 1e-5)


CITIES = {
    "x": X[:, 0],
    "city": np.resize(["Rome", "Oslo", "Lima"], 40).tolist(),
    "lot": np.resize(["b", "a"], 40).tolist(),
}
FRAMES = {
    "pandas": pd.DataFrame(CITIES),
    "pandas objects": pd.DataFrame(CITIES).astype({"city": object, "lot": "category"}),
    "polars": pl.DataFrame(CITIES),
    "polars categories": pl.DataFrame(CITIES).cast({"city": pl.Categorical, "lot": pl.Enum(["a", "unused", "b"])}),
}


@pytest.mark.parametrize("form", FRAMES)
@either_way
def test_text_columns_are_categories(form, intercept):
    frame, formula = FRAMES[form], "y ~ city + lot + x + I(x**2)" + " - 1" * (not intercept)
    fit, peer = (
        least_squares(frame, Y, intercept, Polynomial(2)),
        smf.ols(formula, pd.DataFrame(CITIES | {"y": Y})).fit(),
    )
    assert fit.names == ["intercept"] * intercept + ["x", "x^2"] + ["city[Lima]"] * (not intercept) + [
        "city[Oslo]",
        "city[Rome]",
        "lot[b]",
    ]
    order = [0] * intercept + [-2, -1, *range(intercept, 4)]
    close([fit.params, fit.stderr], [peer.params.to_numpy()[order], peer.bse.to_numpy()[order]])
    close(fit.diagnose(frame, Y).robust_stderr, np.asarray(peer.HC3_se)[order])
    close(fit.predict(frame[["lot", "city", "x"]][:1]), peer.fittedvalues[:1])
    with pytest.raises(es.DataError, match=r"'Roma', which the fit has not seen. Did you mean Rome"):
        fit.predict(pl.DataFrame({"x": [1.0], "city": ["Roma"], "lot": ["a"], "note": ["other"]}))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_categories_with_gaps(make):
    frame, y = make(CITIES | {"city": [None, "Bern", *CITIES["city"][2:]]}), np.r_[1, np.nan, Y[2:]]
    fit = least_squares(frame, y, missing="drop")
    close(fit.params, least_squares(make(CITIES)[2:], Y[2:]).params)
    assert (fit.dropped, len(fit.diagnose(frame, y).residuals)) == (2, 38)
    with pytest.raises(es.DataError, match=r"Row 0 .* city, is missing"):
        least_squares(frame, Y)


@pytest.mark.parametrize("words", ["1st|2nd|3rd|4th", "18-25|26-35|36-50|over 50", "A1|A2|B1|B2", "4wd|fwd|rwd|awd"])
def test_labels_may_hold_digits(words):
    assert len(least_squares(words.split("|") * 10, Y).names) == 4


def test_a_list_of_words_may_have_gaps():
    fit = least_squares(["a", None, "b", np.nan] * 10, Y, missing="drop")
    close(fit.predict(["a", "b"]), [Y[::4].mean(), Y[2::4].mean()])


def test_truth_values_are_found_among_their_categories():
    fit = least_squares(pd.DataFrame({"on": pd.Categorical([True, False] * 20)}), Y)
    close(fit.predict(pd.DataFrame({"on": [False, True]})), [Y[1::2].mean(), Y[::2].mean()])


def test_a_batch_touches_no_freed_memory():
    code = """if True:
        import numpy as np, estimo as es
        for shape in (16, 20, 2), (2000, 100, 5), (500, 200, 9), (9, 400, 8):
            X, y = np.random.default_rng(0).normal(size=shape), np.random.default_rng(1).normal(size=shape[:2])
            expected = (np.linalg.pinv(X) @ y[..., None])[..., 0]
            np.testing.assert_allclose(es.learn.least_squares(X, y, False).params, expected, atol=1e-12)
    """
    # With this setting, glibc gives a freed block back at once, so that touching it is fatal.
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"MALLOC_MMAP_THRESHOLD_": "4096"}, check=True)


def test_a_batch_gives_intervals_and_diagnoses():
    xs, ys, weights = map(np.array, zip(*(problem(seed=seed) for seed in range(3)), strict=True))
    fits, last = least_squares(xs, ys, weights=weights), least_squares(xs[2], ys[2], weights=weights[2])
    close(fits.predict_stderr(NEW)[2], last.predict_stderr(NEW))
    close(fits.predict_interval(xs, 0.9, weights=weights)[2], last.predict_interval(xs[2], 0.9, weights=weights[2]))
    close(fits.diagnose(xs, ys, 5)[2].hac_stderr, last.diagnose(xs[2], ys[2], 5).hac_stderr)


def test_a_declared_order_sets_the_reference():
    levels = (
        pd.Series(pd.Categorical([10, 2] * 20, [10, 2, 7]), name="gain"),
        pl.Series("gain", ["10", "2"] * 20, pl.Enum(["2", "10"])),
    )
    assert [least_squares(each, Y).names[1:] for each in levels] == [["gain[2]"], ["gain[10]"]]
    close(least_squares(levels[0], Y).predict([2, 10]), [Y[1::2].mean(), Y[::2].mean()])
    close(least_squares(CITIES["lot"], Y).predict("a"), Y[1::2].mean())


@either_way
@pytest.mark.parametrize("case", ["plain", "strided", "float32", "complex", "gaps", "weights", "noise_sd", "basis"])
def test_a_batch_is_its_problems(intercept, case):
    X, y, w = map(
        np.array,
        zip(*(problem(21, 2, complex if case == "complex" else float, seed) for seed in range(11)), strict=True),
    )
    X = {"strided": np.asfortranarray(X), "float32": np.float32(X.real)}.get(case, X)
    y[3, 4] = np.nan if case == "gaps" else 0
    shared = {"gaps": {"missing": "drop"}, "noise_sd": {"noise_sd": w[0]}, "basis": {"basis": Polynomial(2)}}.get(
        case, {}
    )
    fits = least_squares(X, y, intercept, **shared, weights=w if case == "weights" else None)
    alone = [
        least_squares(X[k], y[k], intercept, **shared, weights=w[k] if case == "weights" else None) for k in range(11)
    ]
    for name in ("params", "stderr", "cov", "noise_variance", "n", "dof"):
        close(getattr(fits, name), [getattr(fit, name) for fit in alone], 1e-13)
    close(fits.conf_int(), [fit.conf_int() for fit in alone])
    close(fits.predict(X), [fit.predict(x) for fit, x in zip(alone, X, strict=True)])
    close(fits[-1].predict_stderr(X[0]), alone[-1].predict_stderr(X[0]))
    assert (len(fits), fits.names) == (11, alone[0].names)


def test_a_batch_keeps_its_digits_on_threads(monkeypatch):
    monkeypatch.setenv("ESTIMO_THREADS", "2")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5003, 13, 3)) * 10.0 ** rng.integers(-100, 100, (5003, 1, 3))
    X[::3, :, 0] = 1.7e9 + np.arange(13)
    X[::5, :, 2] = X[::5, :, 1] * (1 + 1e-7 * rng.normal(size=13))
    y = rng.normal(size=(5003, 13))
    y[::7] = 2 * X[::7, :, 0]
    fits, some = least_squares(X, y), range(0, 5003, 41)
    for k in some:
        fit = least_squares(X[k], y[k])
        if k % 7:
            np.testing.assert_allclose([fits.params[k], fits.stderr[k]], [fit.params, fit.stderr], rtol=1e-12)
        else:
            assert (fits.params[k, 1], fits.noise_variance[k]) == (pytest.approx(2, rel=1e-13), 0)


def test_results_print_plot_convert_and_pickle():
    frame, fit = FRAMES["polars"], least_squares(X, Y, noise_sd=W)
    results = [
        fit,
        fit.diagnose(X, Y),
        least_squares(np.array([X, X]), [Y, W]),
        least_squares(frame, Y, basis="sin(x)", prior_cov="auto"),
    ]
    for result in results:
        assert pickle.loads(pickle.dumps(result)).to_dict() == json.loads(json.dumps(result.to_dict()))
        assert "intercept" in result._repr_html_()
        assert result.plot().has_data()
        assert not result.stderr.flags.writeable


GAPPED = np.array([Y, np.r_[Y[:7], np.nan, Y[8:]]])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weights": -W}, "Row 0 .* of weights .* negative"),
        ({"weights": W[1:]}, "weights has 39"),
        ({"weights": GAPPED[1] ** 2}, "Row 7 .* of weights is missing"),
        ({"weights": 0 * W}, "Too few rows: 0"),
        ({"weights": W, "noise_sd": 1}, "cannot be used together"),
        ({"weights": W, "y": GAPPED[1]}, "Row 7 .* of y is missing"),
        ({"weights": W, "X": np.c_[X, np.full(40, 1e9)]}, "x3 is constant"),
        ({"weights": W, "X": np.c_[X, X @ [0.1, 0.2, 0.7]]}, "x3 is a combination"),
        ({"noise_sd": 0}, "positive"),
        ({"noise_sd": np.r_[W[1:], 0]}, "row 39 .* no noise"),
        ({"noise_cov": np.ones((40, 40))}, "not positive definite"),
        ({"noise_cov": np.tril(np.ones((40, 40)))}, "symmetric"),
        ({"noise_cov": np.eye(3)}, "y has 40 rows"),
        ({"prior_mean": 1}, "needs prior_cov"),
        ({"prior_cov": [1, 2]}, "3 terms beside the intercept"),
        ({"prior_cov": 1, "ridge": 1}, "cannot be used together"),
        ({"instruments": X[:, :2]}, "2 instruments for 3 terms"),
        ({"instruments": X[:, [0, 1, 1]]}, "do not determine"),
        ({"X": pd.DataFrame({"volts": [*map(str, Y[1:]), "oops"]})}, "volts is text, but most .* 'oops'"),
        *(
            ({"X": pl.DataFrame({"dose": words.split("|") * 10})}, "dose is text, but .* numbers")
            for words in (
                "1,5|2,5|3,5|3,5",
                "10%|20%|35%|35%",
                "1 V|2.5 V|10 V|off",
                "$1|$2|$1,000|$4",
                "1|2|n.d.|n.d.",
                "<0.1|<0.1|<0.1|0.4",
                "2020-01-01|2020-01-02|2020-02-01|2021-01-01",
                "1+2j|2-1j|0+1j|1+1j",
            )
        ),
        ({"X": pl.DataFrame({"id": [f"n{k}" for k in range(40)]})}, "too many for categories"),
        ({"X": pd.DataFrame({"day": pd.date_range("2020", periods=40)})}, "day has type Datetime"),
        ({"X": np.array([X, X]), "y": GAPPED}, "problem 1 .* Row 7"),
        ({"X": np.array([X, X * [1, 1, 0]]), "y": [Y, Y]}, "problem 1 .* x2 is constant"),
        ({"X": np.array([X, X])}, r"y of shape \(2, 40\)"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(es.EstimoError, match=words):
        least_squares(**{"X": X, "y": Y} | options)


@pytest.mark.parametrize("unit", [1e-120, 1e120])
def test_the_evidence_finds_a_variance_far_from_the_one_that_is_given(unit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 2))
    y = (x @ [1.0, -2.0] + rng.normal(size=60)) * unit
    # Beside y, a prior of variance 1 either says nothing or holds the slopes at zero.
    expected = least_squares(x, y).noise_variance if unit < 1 else y.var(ddof=1)
    assert least_squares(x, y, prior_cov=1.0).noise_variance / expected == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("dtype", [float, np.float32, "Float64"])
def test_small_and_large_pandas_frames_are_read_alike(dtype):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40_000, 3)), columns=["a", "b", "y"]).astype(dtype)
    fit = least_squares(frame[["a", "b"]][:50], frame["y"][:50])
    assert (fit.names, "for y" in repr(fit)) == (["intercept", "a", "b"], True)
    close(fit.predict(frame[["b", "a"]][:9]), fit.predict(frame[["b", "a"]])[:9])
    with pytest.raises(es.DataError, match="different indexes"):
        least_squares(frame[["a", "b"]][:50], frame["y"][1:51])


def test_a_refusal_carries_its_row_whatever_the_columns_are_called():
    name, x = "row 3 (counting from 0)", np.arange(40.0)
    frame = pd.DataFrame({name: np.where(x == 31, np.inf, x)})
    with pytest.raises(es.DataError) as refusal:
        es.learn.cross_validate(least_squares, frame, x, folds=es.learn.KFold(4, shuffle=False))
    error = pickle.loads(pickle.dumps(refusal.value))
    assert error.row == 31
    assert str(error).startswith(f"Row 31 (counting from 0) of X, column {name}, is infinite.")


@given(st.lists(st.sampled_from([0, 1, 13, 300, 600]), min_size=1, max_size=6), st.sampled_from([1.0, 2e299]))
def test_an_accumulator_loses_no_waiting_row(sizes, unit):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(2, 3, (9 + sum(sizes), 2)) * unit, rng.normal(size=9 + sum(sizes))
    sums, edges = es.lstsq.Accumulator().update(x[:9], y[:9]), np.cumsum([9, *sizes])
    for start, stop in pairwise(edges):
        with pytest.raises(es.DataError, match="Row 1"):
            sums.update(np.array([[1.0, 2.0], [3.0, np.nan]]), y[:2])
        sums.update(part := x[start:stop].copy(), y[start:stop])
        part[:] = 0.0
        copy(sums).update(x[:2], y[:2])
        assert sums.n == stop
    for same in (sums, pickle.loads(pickle.dumps(sums)), es.lstsq.Accumulator().merge(sums)):
        np.testing.assert_allclose(same.solve().params, least_squares(x, y).params, 1e-10)
