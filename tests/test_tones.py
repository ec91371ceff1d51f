"""The scan of a frequency by FFT, against direct sums and least squares at every frequency."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import estimo as es
from estimo.engines.likelihood.spectra import Band
from estimo.engines.likelihood.squares import Squares

RNG = np.random.default_rng(0)
ABSCISSAE = {
    "even": 3 + np.arange(40.0),
    "gaps and repeats": RNG.permutation(np.r_[0:30, 5:9, 41:47]) * 1.0,
    "uneven": RNG.uniform(-9, 31, 40),
}


def fit(text, names, y, **constants):
    return es.estimate.ml(es.Model(text, [*names], constants=constants)).fit(y)


@settings(max_examples=40)
@given(
    st.sampled_from(list(ABSCISSAE)),
    st.floats(-9, 9),
    st.floats(0.01, 15),
    st.sampled_from([1, 1j, 1 + 2j]),
    st.sampled_from([1e-150, 1, 1e150]),
)
def test_fourier_sums_match_direct_ones(kind, start, width, factor, unit):
    t, signals = ABSCISSAE[kind] * unit, factor * np.random.default_rng(0).normal(size=(2, 40))
    band = Band(t, unit, start / unit, (start + width) / unit, max(int(50 * width), 32))
    rates = band.rates(np.arange(band.count))
    assert start < rates[0] * unit < rates[-1] * unit < start + width
    for harmonic in 1, 2:
        direct = signals @ np.exp(-1j * harmonic * np.outer(t - t.min(), rates))
        np.testing.assert_allclose(band.sums(signals, harmonic), direct, atol=1e-8)


@pytest.mark.parametrize("kind", ABSCISSAE)
@pytest.mark.parametrize(
    "wave", ["a*sin(w*(t[k] - 2) - b)", "a*cos(w*t[k]) + b*sin(w*t[k])", "a*cos(w*t[k] + b)*exp(-k/99)"]
)
def test_a_faint_tone_on_a_trend_is_the_best_of_all_frequencies(kind, wave, monkeypatch):
    monkeypatch.setattr(Squares, "scan", None)  # no frequency is tried directly
    t, sd = ABSCISSAE[kind], 1 + np.arange(40) / 40
    y = 0.7 * np.cos(0.9 * t) + t + sd * np.random.default_rng(1).normal(size=(3, 40))
    found = fit(f"y[k] ~ Normal(c + d*t[k] + {wave}, sd[k]); w > 0.2; w < 3", "w", y, t=t, sd=sd)
    angles, envelope = np.linspace(0.2, 3, 2000)[:, None] * t, np.exp(-np.arange(40) / 99 * ("exp" in wave))
    columns = np.broadcast_arrays(envelope * np.cos(angles), envelope * np.sin(angles), 1, t)
    basis = np.linalg.qr(np.stack(columns, axis=-1) / sd[:, None]).Q
    loss = ((y / sd) ** 2).sum(axis=1) - ((y / sd @ basis) ** 2).sum(axis=2).max(axis=0)
    assert found.loglik == pytest.approx(-loss / 2 - np.log(sd * np.sqrt(2 * np.pi)).sum(), abs=2e-3)


@pytest.mark.parametrize("wave", ["a*exp(1j*(w*k + b))", "(a + 1j*b)*exp(1j*w*k)"])
def test_a_complex_tone_is_at_the_top_of_its_periodogram(wave):
    y = 0.5 * np.exp(-2j * np.arange(50)) + np.random.default_rng(2).normal(size=(50, 2)) @ [1, 1j]
    top = 2 * np.pi * np.fft.fftfreq(2**15)[np.abs(np.fft.fft(y, 2**15)).argmax()]
    assert fit(f"y[k] ~ ComplexNormal({wave}, var=v)", "w", y).params == pytest.approx([top], abs=2e-4)


def test_the_origin_of_time_does_not_hide_a_second_tone():
    t, text = np.arange(101) / 2, "y[k] ~ Normal(a*cos(w*t[k] + p) + b*cos(v*t[k] + q), s)"
    y = 5 * np.cos(1.96 * t) + np.cos(4.87 * t + 1) + np.random.default_rng(3).normal(size=(3, 101))
    near, far = (fit(text, "wv", y, t=t + origin) for origin in (0, 1e4))
    assert far.loglik == pytest.approx(near.loglik, abs=1e-6)
    assert far.params == pytest.approx(np.tile([1.96, 4.87], (3, 1)), abs=0.03)


def test_a_frequency_that_its_bounds_fix():
    y = 2 * np.cos(np.arange(30) + 0.5)
    assert fit("y[k] ~ Normal(a*cos(w*k + p), 1); w >= 1; w <= 1", "awp", y).params == pytest.approx([2, 1, 0.5])


def test_a_period_from_time_stamps():
    t, text = np.arange(101.0), "y[k] ~ Normal(a*cos(2*pi*t[k]/T + p) + c, s); T > 0"
    y = np.cos(2 * np.pi * t / 7.3) + np.random.default_rng(4).normal(size=(3, 101))
    near, far = (fit(text, "aTp", y, t=t + origin) for origin in (0, 1e8))
    assert far.params[:, :2] == pytest.approx(near.params[:, :2], rel=1e-9)
    assert far.stderr[:, :2] == pytest.approx(near.stderr[:, :2], rel=1e-5)
    a, period, phase = far.params.T[..., None]
    residuals = y - a * np.cos(2 * np.pi * (t + 1e8) / period + phase)
    assert residuals.std(axis=1) == pytest.approx(near.others["s"], rel=1e-6)
    assert (np.abs(phase) <= np.pi).all()


@pytest.mark.parametrize(
    "law",
    [
        "Normal(a*cos(w*(t[k] - origin) + p), s)",
        "Normal(a*cos(w*t[k] - w*origin + p) + c + d*t[k], s); p > 0; p < 2*pi",
        "Normal(a*cos(w*(k + origin) + p), s)",
        "Normal(a*sin(w*t[k]) - b*cos(w*t[k]), s)",
        "ComplexNormal((a + 1j*b)*exp(1j*w*t[k]), var=v)",
        "ComplexNormal(a*exp(1j*w*t[k] + 1j*p), var=v)",
    ],
)
def test_the_origin_of_time_changes_neither_a_frequency_nor_its_error(law):
    t = np.arange(40.0)
    y = np.exp(0.9j * t) + np.random.default_rng(5).normal(0, 0.5, (40, 2)) @ [1, 1j]
    y, timed = y if "1j" in law else y.real, "t[k]" in law
    near, far = (
        fit(f"y[k] ~ {law.replace('origin', str(origin))}", "w", y, **{"t": t + origin} if timed else {})
        for origin in (0, 1.7e9)
    )
    assert [*far.params, *far.stderr, far.loglik] == pytest.approx([*near.params, *near.stderr, near.loglik], rel=1e-6)


def test_two_amplitudes_and_their_errors_belong_to_the_origin_as_written():
    t = 3000 + np.arange(40.0)
    y = np.cos(0.9 * t) + np.random.default_rng(6).normal(0, 1e-6, 40)
    found = fit("y[k] ~ Normal(a*cos(w*t[k]) + b*sin(w*t[k]), 1)", "abw", y, t=t)
    slopes = np.column_stack([np.cos(0.9 * t), np.sin(0.9 * t), -t * np.sin(0.9 * t)])
    assert found.params == pytest.approx([1, 0, 0.9], abs=1e-3)
    assert found.stderr[1:] == pytest.approx(np.linalg.norm(np.linalg.pinv(slopes), axis=1)[1:], rel=1e-4)


def test_a_far_origin_that_nothing_makes_up_for_is_refused():
    t = 2459000.5 + np.arange(20.0)
    with pytest.raises(es.PrecisionError, match="centre"):
        fit("y[k] ~ Normal(a*cos(w*t[k] + p), 1); p > 0; p < 1", "w", np.cos(t) + np.sin(t * t) / 3, t=t)


@pytest.mark.parametrize(("phase", "bounds"), [("0.5", ""), ("p", "; p > 0; p < 1")])
def test_the_highest_fringe_is_found_where_no_phase_makes_up_for_the_origin(phase, bounds):
    t, rng = np.arange(1990.0, 2021), np.random.default_rng(8)
    noise = rng.normal(0, 0.1, (6, 31))
    y = 2 * np.cos(rng.uniform(0.6, 2, (6, 1)) * t + 0.5) + noise
    found = fit(f"y[k] ~ Normal(a*cos(w*t[k] + {phase}), s); w > 0{bounds}", "w", y, t=t)
    assert (found.others["s"] ** 2 <= (noise**2).mean(axis=1)).all()


def test_a_ramp_is_noted_only_where_it_fits_better():
    k, estimator = np.arange(20), es.estimate.ml(es.Model("y[k] ~ Normal(a*cos(w*k + p), 1)", "w"))
    ramps, noted = np.linalg.qr([np.c_[k**0, k] * sign ** k[:, None] for sign in (1, -1)]).Q, []
    for y in np.random.default_rng(7).normal(size=(30, 20)):
        found, limit = estimator.fit(y), (((y @ ramps) ** 2).sum(axis=1).max() - y @ y) / 2 - 10 * np.log(2 * np.pi)
        noted.append("degenerate" in str(found.notes))
        assert noted[-1] == (limit > found.loglik)
    assert any(noted)


def test_the_coarser_scan_of_a_long_record_finds_the_highest_peak_of_noise():
    y = np.random.default_rng(8).normal(size=(8, 2500, 2)) @ [1, 1j]
    found = fit("y[k] ~ ComplexNormal(a*exp(1j*(w*k + p)), var=1)", "a", y)
    assert found.params[:, 0] == pytest.approx(np.abs(np.fft.fft(y, 2**17)).max(axis=1) / 2500, rel=3e-4)
