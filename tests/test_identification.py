"""Fitting given structures: against known answers, naive computations and simulation."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares
from scipy.signal import lfilter

import estimo as es
from benchmarks.plants import FIRST_ORDER, SECOND_ORDER, Plant
from estimo import sysid
from tests.conftest import reference_folder

rng_of = np.random.default_rng
FITS = {
    "fir": {"nb": 3},
    "arx": {"na": 2, "nb": 2},
    "iv": {"na": 2, "nb": 2},
    "armax": {"na": 2, "nb": 2, "nc": 2},
    "oe": {"nb": 2, "nf": 2},
    "bj": {"nb": 2, "nf": 2, "nc": 1, "nd": 2},
}


def fit(structure, y, u, **more):
    return getattr(sysid, structure)(y=y, u=u, nk=2, **FITS[structure], **more)


def measured(name):
    table = es.read(reference_folder("sysid") / f"{name}.csv")
    return table["y"].to_numpy(), table["u"].to_numpy()


def regressors(y, u, na, nb, nk):
    """The rows of an ARX model with several outputs and inputs, by a loop, without those that hold NaN."""
    rows = [
        [1.0]
        + [-y[t - k, j] for j in range(y.shape[1]) for k in range(1, na + 1)]
        + [u[t - k, i] for i in range(u.shape[1]) for k in range(nk[i], nk[i] + nb[i])]
        + list(y[t])
        for t in range(max(na, *(k + b - 1 for k, b in zip(nk, nb, strict=True))), len(y))
    ]
    return np.array([row for row in rows if not np.isnan(row).any()])


def test_a_direct_term_from_rest():
    u = [0, 1, 0, 0, -1, 1, 1, 0, -1, 0, 1, -1]
    y = lfilter([2], [1, -0.5], u)
    for model in (sysid.arx(y=y, u=u, na=1, nb=1, nk=0), sysid.identify(y=y, u=u, na=1, nb=1, nk=0)):
        assert (*model.A, *model.B, model.offset) == pytest.approx((1, -0.5, 2, 0), abs=1e-14)
        assert model.consistency.verdict == "no evidence against"


def test_an_unstable_estimate_is_reported_as_it_is():
    model = sysid.ar(y=[1, 1, 2, 2, 3], na=1, offset=False)
    assert (model.poles, model.stable, model.bias) == (pytest.approx([1.3]), False, None)
    assert model.consistency.verdict == "undetermined"
    assert "unstable" in str(model)


def test_the_hair_dryer():
    y, u = (signal[:300] - signal[:300].mean() for signal in measured("hair_dryer"))
    model = sysid.arx(y=y, u=u, na=2, nb=2, nk=3, offset=False)
    assert (*model.A, *model.B) == pytest.approx((1, -1.27374, 0.39355, 0, 0, 0, 0.06662, 0.04448), abs=5e-6)
    assert sysid.search(y=y, u=u, na=2, nb=2, nk=range(1, 11)).nk[0] == 3


def test_the_gas_furnace():
    y, u = (signal - signal.mean() for signal in measured("gas_furnace"))
    model = sysid.bj(y=y, u=u, nb=3, nc=0, nd=2, nf=1, nk=3, offset=False)
    # The reference starts from rest, and we fit the initial state.
    expected = (-0.52965, -0.37989, -0.51893, -0.54905, -1.53219, 0.63312)
    assert (model.n, tuple(model.params)) == (289, pytest.approx(expected, abs=5e-4))
    assert np.nanmean(model.residuals**2) == pytest.approx(0.05743, abs=5e-5)
    assert sysid.identify(y=y, u=u).orders == model.orders


@given(
    st.integers(0, 3),
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 5)), min_size=1, max_size=3),
    st.integers(1, 3),
    st.lists(st.integers(60, 150), min_size=1, max_size=3),
    st.booleans(),
)
def test_arx_with_several_signals_experiments_and_gaps_is_least_squares(na, inputs, outputs, lengths, gaps):
    rng, (nb, nk) = rng_of(sum(lengths)), zip(*inputs, strict=True)
    y, u = ([rng.normal(5, 2, (length, count)) for length in lengths] for count in (outputs, len(inputs)))
    for signal in (y[0], u[-1]) if gaps else ():
        signal[rng.integers(len(signal)), 0] = np.nan
    rows = np.vstack([regressors(*pair, na, nb, nk) for pair in zip(y, u, strict=True)])
    X, targets = rows[:, :-outputs], rows[:, -outputs:]
    expected = np.linalg.lstsq(X, targets)[0]
    errors = targets - X @ expected
    noise = errors.T @ errors / (len(X) - X.shape[1])
    model = sysid.arx(y=y, u=u, na=na, nb=nb, nk=nk)
    assert model.n == len(X)
    assert model.n + model.dropped == sum(lengths) - len(lengths) * max(na, *(sum(pair) - 1 for pair in inputs))
    assert model.params == pytest.approx(expected.T.ravel(), rel=1e-8, abs=1e-11)
    assert model.noise_cov == pytest.approx(noise)
    if na:
        assert model.cov == pytest.approx(np.kron(noise, np.linalg.inv(X.T @ X)), rel=1e-7, abs=1e-12)


def test_arx_keeps_its_digits_on_a_large_level():
    u = rng_of(0).integers(-8, 8, 200).astype(float)
    y = lfilter([0, 1], [1, 1], u)
    model = sysid.arx(y=y + 2.0**45, u=u - 2.0**40, na=1, nb=1)
    assert (*model.A, *model.B, model.offset) == pytest.approx((1, 1, 0, 1, 2.0**46 + 2.0**40), rel=1e-15)


def test_the_lemma_of_least_squares():
    """With fixed regressors and white noise: no bias, the covariance s2 inv(X'X), and an unbiased noise variance."""
    rng, runs, truth = rng_of(1), 4000, np.array([1.0, -0.5, 0.25])
    u = lfilter([1], [1, -0.7], rng.normal(size=14))
    X = np.column_stack([u[2:], u[1:-1], u[:-2]])
    outputs = np.vstack([np.zeros((2, runs)), (X @ truth)[:, None] + 0.5 * rng.normal(size=(12, runs))])
    models = [sysid.fir(y=y, u=u, nb=3, nk=0, offset=False) for y in outputs.T]
    estimates, cov = np.array([model.B for model in models]), 0.25 * np.linalg.inv(X.T @ X)
    assert np.all(np.abs(estimates.mean(axis=0) - truth) < 3.5 * np.sqrt(cov.diagonal() / runs))
    assert np.cov(estimates.T) == pytest.approx(cov, abs=0.07 * cov.max())
    assert np.mean([model.noise_variance for model in models]) == pytest.approx(0.25, rel=0.025)
    assert np.mean([model.cov for model in models[:300]], axis=0) == pytest.approx(cov, abs=0.2 * cov.max())


@pytest.mark.parametrize(
    ("structure", "slow"), [("armax", 0.5), ("armax", 0.99), ("oe", 0.5), ("bj", 0.5), ("bj", 0.99)]
)
def test_the_minimum_and_its_covariance_agree_with_scipy(structure, slow):
    rng = rng_of(2)
    u = [rng.normal(3, 1, (length, 2)) for length in (700, 400)]
    noise = {"armax": ([1, slow], [1, -0.6]), "oe": ([1], [1]), "bj": ([1, 0.4], [1, -0.7])}[structure]
    poles = (0.6, 0.6) if structure == "armax" else (slow, -0.3)
    y = [lfilter([0, 1, 0.5], [1, -poles[0]], x[:, 0]) + lfilter([2], [1, -poles[1]], x[:, 1]) for x in u]
    y = [(clean + 7 + 0.3 * lfilter(*noise, rng.normal(size=len(clean))))[100:] for clean in y]
    u = [x[100:] for x in u]
    orders = {"armax": {"na": 1, "nc": 1, "nd": 1}, "oe": {"nf": 1}, "bj": {"nf": 1, "nc": 1, "nd": 1}}[structure]
    model = getattr(sysid, structure)(y=y, u=u, nb=[2, 1], nk=[1, 0], **orders)
    size = len(model.names)

    def errors(vector):
        p, parts = dict(zip(model.names, vector, strict=False)), []
        for k, (out, x) in enumerate(zip(y, u, strict=True)):
            first, second = (p["b1 u0"] * x[1:-1, 0] + p["b2 u0"] * x[:-2, 0]), p["b0 u1"] * x[2:, 1]
            if "nf" in orders:
                first = lfilter([1], [1, p["f1 u0"]], first, zi=[vector[size + 2 * k]])[0]
                second = lfilter([1], [1, p["f1 u1"]], second, zi=[vector[size + 2 * k + 1]])[0]
            v = out[2:] + p.get("a1", 0) * out[1:-1] - first - second - p["offset"]
            parts.append(lfilter([1], [1, p["c1"]], v[1:] + p["d1"] * v[:-1]) if "nc" in orders else v)
        return np.concatenate(parts)

    found = least_squares(
        errors, np.r_[model.params, np.zeros(4 * ("nf" in orders))], method="lm", xtol=1e-13, ftol=1e-13
    )
    variance = 2 * found.cost / (len(found.fun) - len(found.x))
    deviations = np.sqrt(variance * np.linalg.inv(found.jac.T @ found.jac).diagonal()[:size])
    assert np.abs((model.params - found.x[:size]) / deviations).max() < 0.02
    assert model.noise_variance == pytest.approx(variance, rel=1e-4)
    assert np.sqrt(model.cov.diagonal()) == pytest.approx(deviations, rel=0.2 if structure == "oe" else 0.02)


@pytest.mark.parametrize("structure", ["arx", "iv", "oe"])
def test_data_without_noise_give_the_plant_from_any_start(structure):
    y, u, _ = SECOND_ORDER["white"].record(300, rng_of(3), noise=0)
    model = fit(structure, y + 4, u)
    assert (*np.convolve(model.A, model.F), *model.B) == pytest.approx((1, -1.5, 0.7, 0, 0, 1, 0.5), abs=1e-11)
    assert model.fit_percent(y=y + 4, u=u) == pytest.approx(100)
    assert model.consistency.verdict == "no evidence against"


@pytest.mark.parametrize("structure", FITS)
@pytest.mark.parametrize(("scale", "level"), [(1e-90, 0.0), (1e70, 1e6)])
def test_units_and_levels_change_nothing(structure, scale, level):
    y, u, _ = SECOND_ORDER["MA"].record(500, rng_of(4))
    plain, moved = fit(structure, y, u), fit(structure, (y + level) * scale, (u - level) / scale**0.5)
    for name, unit in {"A": 1, "B": scale**1.5, "C": 1, "D": 1, "F": 1}.items():
        assert getattr(moved, name) / unit == pytest.approx(getattr(plain, name), abs=2e-4)
        assert moved.stderr[name] / unit == pytest.approx(plain.stderr[name], rel=2e-3)
    assert dict(moved.consistency.p_values) == pytest.approx(dict(plain.consistency.p_values), rel=0.02, abs=1e-6)
    assert moved.consistency.verdict == plain.consistency.verdict


def test_the_predictor_stays_stable_where_the_truth_is_not():
    u, e = rng_of(5).normal(size=(2, 600))
    differenced = sysid.armax(y=lfilter([0, 1], [1, -0.5], u) + lfilter([1, -1], [1, -0.5], e), u=u, na=1, nb=1, nc=1)
    assert -1 < differenced.C[1] < -0.9
    growing = sysid.oe(y=lfilter([0, 1], [1, -1.004], u) + e, u=u, nb=1, nf=1)
    assert growing.stable
    assert any("unit circle" in reason for reason in growing.consistency.reasons)


def coverage(fitter, plant, truth, runs=200, closed=False, samples=1500, colour=0.0):
    hits = []
    for run in range(runs):
        y, u, r = plant.record(samples, rng_of(run), closed)
        y, u = (lfilter([1], [1, -colour], signal)[50:] for signal in (y, u))
        low, high = fitter(y, u, r[50:]).conf_int()[1:].T
        hits.append((low < truth) & (truth < high))
    return np.mean(hits)


@pytest.mark.parametrize(
    ("fitter", "plant", "truth"),
    [
        (lambda y, u, _: sysid.fir(y=y, u=u, nb=1), Plant([1], [0, 1], [1], [1], 0), [1]),
        (lambda y, u, _: sysid.oe(y=y, u=u, nb=1, nf=1), FIRST_ORDER["output"], [1, -0.8]),
        (lambda y, u, _: sysid.iv(y=y, u=u, na=1, nb=1), FIRST_ORDER["output"], [-0.8, 1]),
    ],
)
def test_intervals_cover_under_coloured_noise(fitter, plant, truth):
    assert coverage(fitter, plant, truth, colour=0.9) == pytest.approx(0.95, abs=0.04)


def test_in_closed_loop_only_the_reference_gives_instruments():
    plant = FIRST_ORDER["AR"]
    assert (
        0.91 < coverage(lambda y, u, r: sysid.iv(y=y, u=u, na=1, nb=1, reference=r), plant, [-0.8, 1], 150, True) < 0.98
    )
    y, u, r = plant.record(4000, rng_of(6), closed=True)
    for wrong in (sysid.iv(y=y, u=u, na=1, nb=1), sysid.iv(y=y, u=u, na=1, nb=1, instruments=u)):
        assert wrong.consistency.verdict == "inconsistent"
    for right in (sysid.iv(y=y, u=u, na=1, nb=1, instruments=r), sysid.armax(y=y, u=u, na=1, nb=1, nc=0, nd=1)):
        assert right.A[1] == pytest.approx(-0.8, abs=3 * right.stderr["A"][1])
        assert right.consistency.verdict == "no evidence against"
    unrelated = sysid.iv(y=y, u=u, na=1, nb=1, reference=rng_of(7).normal(size=4000))
    assert any("weak" in reason for reason in unrelated.consistency.reasons)


@pytest.mark.parametrize("count", [2, 4])
def test_own_instruments_are_two_stage_least_squares(count):
    y, u, _ = FIRST_ORDER["MA"].record(500, rng_of(8))
    Z = np.column_stack([np.roll(u, lag + 1) for lag in range(count)])
    X, known = np.column_stack([np.ones(499), -y[:-1], u[:-1]]), np.column_stack([np.ones(499), Z[1:]])
    expected = np.linalg.lstsq(known @ np.linalg.lstsq(known, X)[0], y[1:])[0]
    assert sysid.iv(y=y, u=u, na=1, nb=1, instruments=Z).params == pytest.approx(expected)


def test_the_bias_of_an_autoregression_is_kendalls():
    y = lfilter([1], [1, -0.6], rng_of(9).normal(size=20_000))
    for offset in (False, True):
        model = sysid.ar(y=y, na=1, offset=offset)
        pole = -model.A[1]
        assert model.bias["A"] * 20_000 == pytest.approx([0, 2 * pole + offset * (1 + pole)], rel=0.03)


@pytest.mark.parametrize("closed", [False, True])
def test_the_bias_of_arx_agrees_with_simulation(closed):
    plant, rng = Plant([1, -0.9], [0, 0.3], [1], [1, -0.9], 0.5), rng_of(10)
    errors = [
        sysid.arx(y=y, u=u, na=1, nb=1).params[1:] - (-0.9, 0.3)
        for y, u, _ in (plant.record(100, rng, closed) for _ in range(2500))
    ]
    y, u, _ = plant.record(20_000, rng, closed)
    bias = sysid.arx(y=y, u=u, na=1, nb=1).bias
    assert 200 * bias["A"][1] == pytest.approx(np.mean(errors, axis=0)[0], rel=0.15)
    assert 200 * bias["B"][1] == pytest.approx(np.mean(errors, axis=0)[1], abs=0.006)


def test_frames_give_names_and_are_matched_by_them():
    y, u, r = FIRST_ORDER["white"].record(300, rng_of(11))
    inputs = {"valve": u, "wind": r**2}
    model = sysid.arx(y=pl.Series("level", y), u=pd.DataFrame(inputs), na=1, nb=1)
    assert model.names == ["offset", "a1", "b1 valve", "b1 wind"]
    assert f"level(t) = {-model.A[1]:.6g} level(t-1) + {model.B[0, 1]:.6g} valve(t-1)" in str(model)
    shuffled = pl.DataFrame({"time": np.arange(300), "wind": r**2, "valve": u})
    assert model.simulate(shuffled) == pytest.approx(model.simulate(np.column_stack([u, r**2])))


@pytest.mark.parametrize("structure", FITS)
def test_a_result_is_kept_apart_from_its_data(structure):
    y, u, _ = SECOND_ORDER["MA"].record(300, rng_of(12))
    expected, model = fit(structure, y, u).to_dict(), fit(structure, y, u)
    y[:], u[:] = 0, 0
    assert json.dumps(pickle.loads(pickle.dumps(model)).to_dict(), allow_nan=False) == json.dumps(expected)
    assert pickle.loads(pickle.dumps(model)).cov == pytest.approx(model.cov)
    with pytest.raises(ValueError, match="read-only"):
        model.B[0] = 1
    with pytest.raises(AttributeError):
        model.A = [1]


Y, U, _ = SECOND_ORDER["MA"].record(200, rng_of(13))


@pytest.mark.parametrize("structure", FITS)
@pytest.mark.parametrize(
    ("y", "u", "message"),
    [
        (Y, U[:-1], "200 samples and u has 199"),
        (Y, np.full(200, 3.0), "input u is constant"),
        (np.zeros(200), U, "output y is constant"),
        (Y[:7], U[:7], "too short"),
        (Y, -0.5 * Y, "pure feedback"),
        (Y, np.round(3 - lfilter([0.5, -0.2], [1, -0.4], Y), 6), "pure feedback"),
        (Y, lfilter([0, -0.5], [1], Y), "pure feedback"),
        (Y, np.c_[U, 2 * U], "not exciting|not identifiable"),
        (Y, (-1.0) ** np.arange(200), "exciting of order 1"),
        (np.where(np.arange(200) == 17, np.inf, Y), U, "Row 17.*infinite"),
        (Y + 1j, U, "complex"),
        (Y, [U, U], "experiments"),
        (Y[None], U[None], "transpose"),
    ],
)
def test_bad_data_are_refused_with_the_cause(structure, y, u, message):
    with pytest.raises(es.DataError, match=message):
        fit(structure, y, u)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sysid.arx(y=Y, u=U, na=-1, nb=1), "na must be a whole number"),
        (lambda: sysid.arx(y=Y, u=U, na=1, nb=1.5), "nb must be a whole number from 1"),
        (lambda: sysid.arx(y=Y, u=U, na=1, nb=[1, 2]), "nb has 2 entries"),
        (lambda: sysid.arx(y=Y, u=U, na=10**9, nb=1), "limit"),
        (lambda: sysid.arx(y=Y, u=U, na=1, nb=1, nk=10**9), "too short"),
        (lambda: sysid.arx(y=Y, u=None, na=1, nb=1), "needs an input"),
        (lambda: sysid.arx(y=Y, u=U, na=1, nb=1, dt=0), "dt"),
        (lambda: sysid.oe(y=np.r_[Y[:50], np.nan, Y[51:]], u=U, nb=1, nf=1), "Sample 50 .* missing"),
        (lambda: sysid.oe(y=np.c_[Y, Y**2], u=U, nb=1, nf=1), "one output"),
        (lambda: sysid.arx(y=lfilter([0, 1], [1, -0.5], U), u=U, na=2, nb=2), "free of noise"),
        (lambda: sysid.identify(y=Y, u=-0.5 * Y), "pure feedback"),
        (lambda: sysid.identify(y=Y[:5], u=U[:5]), "too short"),
        (lambda: sysid.identify(y=Y, u=U, structure="amrax"), "Did you mean"),
        (lambda: sysid.identify(y=Y, u=U, na=1, nf=1), "not both"),
        (lambda: sysid.search(y=Y, u=-0.5 * Y), "pure feedback"),
        (lambda: sysid.search(y=Y[:20], u=U[:20]), "too short"),
        (lambda: sysid.search(y=Y, u=U, na=range(10**12)), "limit"),
    ],
)
def test_bad_requests_are_refused_with_the_cause(call, message):
    with pytest.raises(es.DataError, match=message):
        call()
