"""The Kalman filter, against the joint Gaussian in many digits, closed forms, least squares and published values."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, optimize

import estimo as es
from estimo.errors import PrecisionError
from tests.conftest import reference_folder
from tests.kalman_truth import error, random_model, truth

Kalman, nan, I2 = es.filters.Kalman, np.nan, np.eye(2)
KINDS = ["sparse", "complex", "varying", "singular", "diffuse", "inputs", "missing"]
TREND = {"F": [[1, 1], [0, 1]], "H": [1, 0]}


def close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def rotation(angle):
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def level(count, seed=0):
    noise = np.random.default_rng(seed).standard_normal((2, count))
    return noise[0].cumsum() + 2 * noise[1]


def textbook(z, F, H, Q, R, mean, cov):
    """The covariance filter and the Rauch-Tung-Striebel smoother, for models that are well conditioned."""
    filtered, loglik = [], 0
    for row in z:
        seen = ~np.isnan(row)
        S, surprise = (H @ cov @ H.T + R)[np.ix_(seen, seen)], (row - H @ mean)[seen]
        gain = np.linalg.solve(S, H[seen] @ cov).T
        loglik -= (np.linalg.slogdet(2 * np.pi * S)[1] + surprise @ np.linalg.solve(S, surprise)) / 2
        mean, cov = mean + gain @ surprise, cov - gain @ S @ gain.T
        filtered.append((mean, cov := (cov + cov.T) / 2))
        mean, cov = F @ mean, F @ cov @ F.T + Q
    smoothed = filtered[-1:]
    for mean, cov in filtered[-2::-1]:
        gain = np.linalg.solve(ahead := F @ cov @ F.T + Q, F @ cov).T
        smoothed.append((mean + gain @ (smoothed[-1][0] - F @ mean), cov + gain @ (smoothed[-1][1] - ahead) @ gain.T))
    return filtered, smoothed[::-1], loglik


def test_nearly_redundant_sensors():
    e = 1e-9
    H = np.array([[1, 1], [1, 1 + e]])
    kalman = Kalman(F=I2, H=H, Q=0 * I2, R=e**2 * I2, mean=[0, 0], cov=I2)
    for track in (kalman.filter([H @ [1, 2]]), kalman.smooth([H @ [1, 2]])):
        close(track.mean, [[1.4, 1.6]], 1e-7)
        close(track.cov, [[[0.4, -0.4], [-0.4, 0.4]]], 1e-7)


def test_a_missing_component():
    track = Kalman(F=I2, H=I2, Q=I2, R=I2, mean=[0, 0], cov=I2).filter([[4, nan]])
    close(track.mean, [[2, 0]])
    close(track.cov, [np.diag([0.5, 1])])
    close(track.loglik, -5.265512123485)


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3), st.integers(1, 5), st.sets(st.sampled_from(KINDS)))
def test_against_the_joint_gaussian(seed, n, m, steps, kinds):
    model, z, u = random_model(np.random.default_rng(seed), n, m, steps, kinds)
    kalman, expected = Kalman(**model), truth(z, u=u, **model)
    filtered, smoothed = kalman.filter(z, u), kalman.smooth(z, u)
    assert error(filtered, expected.filter) < 1e-8
    assert error(smoothed, expected.smooth) < 1e-8
    is_known = np.isfinite(expected.predicted.cov)
    for track in (filtered, smoothed):
        close(track.predicted_var, expected.predicted.cov, 1e-8)
        close(track.predicted[is_known], expected.predicted.mean[is_known], 1e-8)
        if np.isfinite(expected.smooth.cov).all():
            close(track.loglik, expected.loglik, 1e-8)


@given(st.integers(0, 10**6), st.sets(st.sampled_from(["varying", "singular", "diffuse", "missing"])))
def test_units_do_not_matter(seed, kinds):
    rng = np.random.default_rng(seed)
    model, z, _ = random_model(rng, 3, 2, 6, kinds)
    a, b = 10 ** rng.uniform(-40, 40, 3), 10 ** rng.uniform(-40, 40, 2)
    factors = {"F": np.outer(a, 1 / a), "H": np.outer(b, 1 / a), "R": np.outer(b, b), "mean": a}
    other = Kalman(**{name: part * factors.get(name, np.outer(a, a)) for name, part in model.items()}).smooth(z * b)
    plain = Kalman(**model).smooth(z)
    close(other.var / a**2, plain.var, 1e-7)
    close((other.mean / a)[plain.var < np.inf], plain.mean[plain.var < np.inf], 1e-7)


@pytest.mark.parametrize(("n", "m"), [(1, 1), (4, 2), (3, 11), (19, 6)])
def test_long_records_that_settle_between_gaps(n, m):
    rng = np.random.default_rng(n)
    model = random_model(rng, n, m, 1)[0]
    model["F"] = 0.8 * np.linalg.qr(rng.standard_normal((n, n)))[0]
    z = rng.standard_normal((600, m))
    z[200:205], z[300:500, 0] = nan, nan
    *expected, loglik = textbook(z, **model)
    for track, pairs in zip((Kalman(**model).filter(z), Kalman(**model).smooth(z)), expected, strict=True):
        close(track.mean, [mean for mean, _ in pairs])
        close(track.cov, [cov for _, cov in pairs])
        close(track.loglik, loglik)
        assert np.array_equal(track.cov, track.cov.mT)


def test_a_slowly_shrinking_variance_is_not_taken_for_settled():
    z, count = level(200_000), np.arange(1, 200_001)
    track = Kalman(1, 1, 0, 1).filter(z)
    close(track.var[:, 0] * count, 1)
    close(track.mean[:, 0], z.cumsum() / count)


@pytest.mark.parametrize("variance", [1e20, 1e100, 1e300])
def test_a_vast_prior_is_as_good_as_a_diffuse_one(variance):
    z = np.r_[nan, level(20)]
    vast, diffuse = Kalman(**TREND, Q=1, R=1, cov=variance).smooth(z), Kalman(**TREND, Q=1, R=1).smooth(z)
    close(vast.mean, diffuse.mean)
    close(vast.cov, diffuse.cov)


TIMES = np.linspace(0, 1, 300)


@pytest.mark.parametrize(
    "X",
    [
        np.polynomial.chebyshev.chebvander(2 * TIMES - 1, 7),
        np.exp(-50 * (TIMES[:, None] - np.linspace(0, 1, 5)) ** 2),
        np.column_stack([np.ones(12), np.sin(np.pi / 2 * np.r_[0, 2:13])]),
    ],
    ids=["polynomial", "bumps", "sin(pi)"],
)
def test_a_diffuse_start_that_is_barely_seen_is_least_squares(X):
    y = np.random.default_rng(0).standard_normal(len(X))
    kalman, (params, (rss,), *_) = Kalman(1, X[:, None], 0, 1), np.linalg.lstsq(X, y)
    loglik = -(len(y) * np.log(2 * np.pi) + rss + np.linalg.slogdet(X.T @ X)[1]) / 2
    for track, time in ((kalman.filter(y), -1), (kalman.smooth(y), 0)):
        close(track.mean[time], params, 1e-9)
        close(track.cov[time], np.linalg.inv(X.T @ X), 1e-9)
        close(track.loglik, loglik, 1e-9)


def test_a_quarter_turn_from_cosines():
    z = [1, nan, 2, 3, 4]
    close(*(Kalman(F, [1, 0], 1, 1).smooth(z).mean for F in (rotation(np.pi / 2), [[0, 1], [-1, 0]])))


def test_an_unobservable_state_stays_unknown_and_harms_no_other():
    z = level(3000)
    both, alone = Kalman([1, 2], [1, 0], [1, 0], 4).smooth(z), Kalman(1, 1, 1, 4).smooth(z)
    close(both.mean[:, :1], alone.mean)
    assert (both.var[:, 1] == np.inf).all()
    assert "do not determine" in repr(both)


def test_with_nothing_measured_the_prior_moves_on():
    track = Kalman(2, 1, 1, 1, mean=1, cov=1).smooth([nan] * 3)
    close(np.c_[track.mean, track.var], [[1, 1], [2, 5], [4, 21]])
    assert track.loglik == 0


def test_an_exact_constraint_holds_over_a_long_record():
    rng = np.random.default_rng(0)
    walk = rng.standard_normal(20_000).cumsum()
    z = np.c_[np.full(len(walk), 5.0), walk + rng.standard_normal(len(walk))]
    z[1:][rng.random((len(walk) - 1, 2)) < 0.2] = nan
    track = Kalman(I2, [[0.3, 1], [1, 0]], np.outer([1, -0.3], [1, -0.3]), [0, 1]).smooth(z)
    alone = Kalman(1, 1, 1, 1).smooth(z[:, 1])
    close(track.mean, alone.mean * [1, -0.3] + [0, 5], 1e-9)


@given(st.integers(0, 10**6), st.sets(st.sampled_from(KINDS)), st.lists(st.integers(0, 8), max_size=3))
def test_any_split_of_a_stream_gives_the_same_estimates(seed, kinds, cuts):
    model, z, u = random_model(np.random.default_rng(seed), 3, 2, 8, kinds)
    whole, inputs = Kalman(**model).filter(z, u), [None] * 8 if u is None else u
    blocks, steps, pairs = (Kalman(**model) for _ in range(3))
    spans = [slice(*ends) for ends in zip([0, *sorted(cuts)], [*sorted(cuts), 8], strict=True)]
    close(np.vstack([blocks.run(z[span], u if u is None else u[span]).mean for span in spans]), whole.mean, 1e-8)
    first = {name: part[0] if part.ndim == 3 else part for name, part in model.items()}
    changed = Kalman(**first)
    for t in range(8):
        close(steps.step(z[t], inputs[t]), whole.mean[t], 1e-8)
        close(steps.cov, whole.cov[t], 1e-8)
        is_known = whole.var[t] < np.inf
        close(pairs.update(z[t], inputs[t])[is_known], whole.mean[t][is_known], 1e-8)
        pairs.predict(inputs[t])
        now = {name: part[t] for name, part in model.items() if part.ndim == 3}
        close(changed.step(z[t], inputs[t], **now)[is_known], whole.mean[t][is_known], 1e-8)
    close([kalman.loglik for kalman in (blocks, steps, pairs, changed)], whole.loglik, 1e-8)


def test_a_settled_stream_survives_changes_copies_and_refusals():
    z, R = level(400), np.ones((400, 1, 1))
    R[150], R[300:310] = 9, 4
    expected, kalman = Kalman(**TREND, Q=1, R=R).filter(z).mean, Kalman(**TREND, Q=1, R=1)
    means = [kalman.step(value) for value in z[:150]] + [kalman.step(z[150], R=9), *kalman.run(z[151:250]).mean]
    for refused in (lambda: kalman.step(np.inf), lambda: kalman.run([1, np.inf]), lambda: kalman.step(1.0, R=-1)):
        with pytest.raises(es.EstimoError):
            refused()
    copy.copy(kalman).step(1e6)
    means += [kalman.step(z[t : t + 1]) for t in range(250, 300)]
    kalman = pickle.loads(pickle.dumps(kalman))
    close([*means, *kalman.run(z[300:310], R=4).mean, *kalman.run(z[310:]).mean], expected)
    kalman.reset()
    close(kalman.run(z[:100]).mean, expected[:100])


def test_sensors_may_report_one_at_a_time():
    together, apart = (Kalman(TREND["F"], I2, 1, [2, 3], 0, 1) for _ in range(2))
    apart.update(1.0, H=[1, 0], R=2)
    close(apart.update(5.0, H=[0, 1], R=3), together.update([1, 5]))
    close(apart.predict(), np.dot(TREND["F"], together.mean))
    close(apart.loglik, together.loglik)


def test_a_real_stream_may_turn_complex():
    z = np.r_[level(5), 1j * level(5)]
    kalman = Kalman(**TREND, Q=1, R=1)
    whole = kalman.filter(z)
    close(whole.mean.imag, kalman.filter(z.imag).mean)
    kalman.run(z[:5].real)
    close(kalman.run(z[5:], R=1).forecast(2).cov, whole.forecast(2).cov)
    close(kalman.mean, whole.mean[-1])


def test_forecasts_are_the_filter_with_nothing_measured():
    z, u = level(6), level(9, seed=1)
    kalman = Kalman(**TREND, Q=1, R=2, B=[0.5, 1])
    expected = kalman.filter(np.r_[z, nan, nan, nan], u)
    kalman.run(z[:5], u[:5])
    kalman.update(z[5])
    whole, short = kalman.smooth(z, u[:6]), kalman.filter(z, u[:5])
    for ahead in (whole.forecast(3, u[6:]), short.forecast(3, u[5:8]), kalman.forecast(3, u[5:8])):
        for name in ("mean", "cov", "predicted", "predicted_var"):
            close(getattr(ahead, name), getattr(expected, name)[6:])


def test_single_precision_is_kept_where_it_is_safe():
    z, kalman = level(50).astype(np.float32), Kalman(**TREND, Q=1, R=1)
    track = kalman.smooth(z)
    assert track.mean.dtype == track.cov.dtype == kalman.step(z[0]).dtype == np.float32
    assert np.array_equal(track.mean, kalman.smooth(z.astype(float)).mean.astype(np.float32))
    assert kalman.filter(1j * z).cov.dtype == np.complex64
    assert Kalman(1, 1, 1e-50, 1e-50).filter(z * np.float32(1e-25)).cov.dtype == np.float64
    assert Kalman(1, 1, 1, 1, D=-1e9).filter(z, 1).mean.dtype == np.float64
    root = np.float32([0.1, 0.7])
    close(Kalman(**TREND, Q=np.outer(root, root), R=1).Q, np.outer(root, root), 1e-6)


def test_frames_lists_and_masks():
    z, kalman = np.array([[1, 2], [nan, 3], [4, nan]]), Kalman(I2, 1, 1, 1)
    columns = {"a": [1, None, 4], "b": [2, 3, None]}
    for other in (pl.DataFrame(columns), pd.DataFrame(columns, dtype="Int64"), np.ma.masked_invalid(z), z.tolist()):
        close(kalman.filter(other).mean, kalman.filter(np.asfortranarray(z)).mean)
    assert kalman.smooth(z[:0]).cov.shape == (0, 2, 2)


def test_results_print_plot_and_cannot_change():
    F = np.eye(1)
    kalman = Kalman(F, 1, 1, 1)
    F[0, 0] = 9
    fit = kalman.fit(level(50))
    for result in (kalman.smooth([nan, 1j]), kalman.filter([nan, 1]).forecast(2), fit):
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["loglik"] == result.loglik
        assert "<table>" in result._repr_html_()
        assert result.plot().has_data()
    assert kalman.F == 1
    with pytest.raises(ValueError, match="read-only"):
        kalman.filter([1]).mean[0] = 0
    with pytest.raises(AttributeError):
        kalman.Q = 2


@pytest.mark.parametrize(("scale", "offset", "Q"), [(1, 0, 1), (1e-12, 0, 1), (1, 1e9, 1), (1, 0, 1e-12), (1, 0, 1e12)])
def test_the_nile_gives_its_published_variances(scale, offset, Q):
    flow = es.read(reference_folder("signals") / "nile.csv")["volume"]
    fit = Kalman(F=1, H=1, Q=Q, R=1).fit(flow * float(scale) + offset)
    assert fit.params / scale**2 == pytest.approx([1469.1, 15099], rel=1e-3 if offset else 1e-4)
    close(fit.loglik + 99 * np.log(scale), -633.46456, 1e-7)


def test_the_fit_is_the_peak_that_a_general_search_finds():
    shape = np.array([[1 / 3, 1 / 2], [1 / 2, 1]])
    z = level(80).cumsum()[:, None] + np.random.default_rng(1).standard_normal((80, 2)) * [1, 5]
    z[::7, 0] = nan

    def model(q, r):
        return Kalman(TREND["F"], [[1, 0], [1, 0]], q * shape, [2, r])

    fit = model(1, 1).fit(z, vary=["Q", "R[1,1]"])
    best = optimize.minimize(lambda logs: -model(*np.exp(logs)).filter(z).loglik, [0, 0], method="Powell", tol=1e-10)
    assert fit.names == ["Q[0,0]", "R[1,1]"]
    close(fit.Q, np.exp(best.x[0]) * shape, 1e-4)
    close(fit.R, np.diag([2, np.exp(best.x[1])]), 1e-4)
    close([fit.loglik, fit.kalman.filter(z).loglik], -best.fun)


@pytest.mark.parametrize("unit", [1, 1j])
def test_the_fit_of_white_noise_has_its_closed_form(unit):
    z = unit * np.tile([1.0, -2, 3, -2], 10)
    fit, parts = Kalman(1, 1, 1, 1).fit(z), 1 + (unit == 1j)
    close(fit.params, [0, np.var(z, ddof=1)], 1e-5)
    known = Kalman(0, 1, 0, 1, 0, 0).fit(z)
    close([known.params[0], known.stderr[0]], [4.5, 4.5 * np.sqrt(2 / 40 / parts)], 1e-5)


def test_the_fit_with_slow_harmonics_and_a_diffuse_start():
    F = linalg.block_diag(1, *(rotation(2 * np.pi * k / 365.25) for k in range(1, 5)))
    model = {"F": F, "H": [1, *[1, 0] * 4], "Q": np.eye(9)[0], "R": 1}
    close(Kalman(**model).fit(level(800)).params, Kalman(**model, cov=1e10).fit(level(800)).params, 1e-4)
    with pytest.raises(PrecisionError, match="finite cov"):
        Kalman(**model).run(level(800))


ONE = Kalman(1, 1, 1, 1)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: Kalman(I2, I2, [[1, 2], [2, 1]], 1), es.ModelError, "Q is not positive semidefinite"),
        (lambda: Kalman(I2, I2, 1, [I2, [[1, 0.5], [0, 1]]]), es.ModelError, r"R\[1\] must be symmetric"),
        (lambda: Kalman(I2, I2, 1, 1, cov=[1, -1e-30]), es.ModelError, "component 1. It must not be negative"),
        (lambda: Kalman(1, 1, 1, 1 + 1j), es.ModelError, "must be real"),
        (lambda: Kalman([[nan]], 1, 1, 1), es.ModelError, r"F\[0, 0\] is nan"),
        (lambda: Kalman(I2, np.eye(3), 1, 1), es.ModelError, "H has shape"),
        (lambda: Kalman(I2, I2, 1, 1, mean=[1, 2, 3]), es.ModelError, "mean has shape"),
        (lambda: Kalman(1, 1, np.ones(20), 1), es.ModelError, r"\(samples, 1, 1\)"),
        (lambda: Kalman(I2, I2, 1, 1).filter(np.ones((2, 5))), es.DataError, "Transpose"),
        (lambda: Kalman(1, 1, 1, np.ones((3, 1, 1))).filter([1, 2]), es.DataError, "R has 3 matrices"),
        (lambda: Kalman(1, 1, 1, np.ones((1, 1, 1))).filter([1]).forecast(1), es.DataError, "Pass R="),
        (lambda: Kalman(1, 1, 1, 1, B=1).filter([1, 2]), es.DataError, "u is needed"),
        (lambda: Kalman(1, 1, 1, 1, B=1).filter([1, 2], [1, nan]), es.DataError, r"u\[1, 0\] is nan"),
        (lambda: Kalman(1, 1, 1, 1, B=1).run([1, 2], [1]), es.DataError, "u has 1 rows"),
        (lambda: Kalman(1, 1, 1, 1, B=1).filter(pd.Series([1, 2]), pd.Series([1, 2])[::-1]), es.DataError, "indexes"),
        (lambda: Kalman(1, 1, 0, 0).filter([1, 1, 2]), es.DataError, "sample 2, sensor 0 contradicts"),
        (lambda: Kalman([1, 2], [1, 0], 1, 1, 0, 1).filter(np.ones(600)), PrecisionError, "variance of state 1"),
        (lambda: Kalman(1.1, 1, 1, 1).filter([1, *[nan] * 600, 1]), PrecisionError, "sample 601"),
        (lambda: ONE.filter([1, 2], [1, 2]), es.DataError, "no B or D"),
        (lambda: ONE.filter([1, np.inf]), es.DataError, r"z\[1, 0\] is inf"),
        (lambda: ONE.step([1, 2]), es.DataError, "call run"),
        (lambda: ONE.step(1, G=1), es.ModelError, "no matrix G"),
        (lambda: ONE.update(1, Q=1), es.ModelError, "no use of Q"),
        (lambda: ONE.update([1, 2], H=[[1], [1]]), es.ModelError, "new R"),
        (lambda: ONE.forecast(0), es.DataError, "whole number"),
        (lambda: ONE.fit([1, 2]), es.DataError, "too few"),
        (lambda: ONE.fit([3] * 9), es.NoEstimate, "without limit"),
        (lambda: ONE.fit(level(9), vary="S"), es.ModelError, "vary names S"),
        (lambda: Kalman(I2, [1, 1], 1, 1, 0, 1).fit(level(50)), es.NoEstimate, r"tell apart Q\[0,0\], Q\[1,1\]"),
    ],
)
def test_refusals(call, kind, words):
    with pytest.raises(kind, match=words):
        call()
