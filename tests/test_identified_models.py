"""Using an identified model, against SciPy, python-control and simulation."""

import gc
import json
import pickle
import weakref

import control
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import signal
from scipy.signal import lfilter

import estimo as es
from benchmarks.plants import FIRST_ORDER, SECOND_ORDER
from estimo import sysid
from estimo.sysid.estimates import Estimate

rng_of = np.random.default_rng
Y, U, _ = SECOND_ORDER["MA"].record(800, rng_of(0))
Y, U = Y + 50, U + 2
MORE = rng_of(1).normal(size=800)
FITS = {
    "arx": lambda: sysid.arx(y=Y, u=U, na=2, nb=2, nk=2, dt=0.1),
    "fir": lambda: sysid.fir(y=Y, u=U, nb=4, nk=0, dt=0.1),
    "iv": lambda: sysid.iv(y=Y, u=U, na=2, nb=2, nk=2, dt=0.1),
    "ararmax": lambda: sysid.armax(y=Y, u=U, na=2, nb=3, nc=1, nd=1, dt=0.1),
    "bj": lambda: sysid.bj(y=Y, u=U, nb=2, nf=2, nc=2, nd=2, nk=2, dt=0.1),
    "two inputs": lambda: sysid.oe(
        y=Y + lfilter([1], [1, 0.5], MORE), u=np.c_[U, MORE], nb=[2, 1], nf=[2, 1], nk=[2, 0], dt=0.1
    ),
    "two outputs": lambda: sysid.arx(
        y=np.c_[Y, np.roll(Y, 1) + np.roll(MORE, 9)], u=np.c_[U, MORE], na=2, nb=2, nk=[1, 0], dt=0.1
    ),
}
SINGLE = list(FITS)[:5]


@pytest.mark.parametrize("name", SINGLE)
def test_simulation_and_prediction_follow_the_equation(name):
    m = FITS[name]()
    level = m.offset / m.A.sum()
    assert m.simulate(U) == pytest.approx(lfilter(m.B, np.convolve(m.A, m.F), U) + level)
    assert m.simulate(np.full(9, 3.0), initial="steady") == pytest.approx(3 * m.B.sum() / m.F.sum() / m.A.sum() + level)
    errors = lfilter(m.D, m.C, lfilter(m.A, 1, Y) - lfilter(m.B, m.F, U) - m.offset)
    for steps in (1, 4):
        weights = lfilter(m.C, np.convolve(m.A, m.D), np.eye(1, steps)[0])
        assert m.predict(y=Y, u=U, steps=steps)[400:] == pytest.approx((Y - lfilter(weights, 1, errors))[400:])
    used = slice(400 if name == "bj" else len(Y) - m.n, None)
    assert (Y - m.predict(y=Y, u=U))[used] == pytest.approx(m.residuals[used], abs=1e-8)
    assert m.fit_percent(y=Y, u=U, steps=3) == pytest.approx(
        100 * (1 - np.linalg.norm(Y - m.predict(y=Y, u=U, steps=3)) / np.linalg.norm(Y - Y.mean()))
    )


@pytest.mark.parametrize("name", FITS)
def test_the_exports_and_the_responses_agree_with_their_libraries(name):
    m = FITS[name]()
    u = (U if name in SINGLE else np.c_[U, MORE])[:200]
    expected = (m.simulate(u) - m.simulate(0 * u)).reshape(200, -1)
    theirs = m.to_control()
    assert (theirs.dt, m.to_scipy().dt) == (0.1, 0.1)
    assert pytest.approx(expected, abs=1e-8) == control.forced_response(theirs, U=u.T, squeeze=False).outputs.T
    assert signal.dlsim(m.to_scipy(), u)[1] == pytest.approx(expected, abs=1e-8)
    step = m.step_response(30)
    assert step.values == pytest.approx(
        control.step_response(theirs, step.times, squeeze=False).outputs.transpose(2, 0, 1).reshape(step.values.shape),
        abs=1e-9,
    )
    hertz = np.array([0.0, 0.3, 5.0])
    values = m.frequency_response(hertz).values
    assert values == pytest.approx(
        theirs(np.exp(0.2j * np.pi * hertz), squeeze=False).transpose(2, 0, 1).reshape(values.shape)
    )
    poles = control.poles(theirs)
    assert np.sort_complex(m.poles) == pytest.approx(np.sort_complex(poles[np.abs(poles) > 1e-4]))
    if name in SINGLE:
        zeros = control.zeros(theirs)
        assert np.sort_complex(m.zeros) == pytest.approx(np.sort_complex(zeros[np.abs(zeros) > 1e-9]))


def test_scipy_gets_a_tiny_gain_whole():
    m = sysid.arx(y=1e-20 * Y, u=U, na=2, nb=2, nk=2)
    assert signal.dstep(m.to_scipy(), n=9)[1][0][:, 0] == pytest.approx(m.step_response(9).values, rel=1e-9, abs=0)


@pytest.mark.parametrize("name", FITS)
def test_the_fit_of_a_simulation_finds_the_initial_state(name):
    m = FITS[name]()
    u = U if name in SINGLE else np.c_[U, MORE]
    assert m.fit_percent(y=m.simulate(u)[300:], u=u[300:]) == pytest.approx(100)


@pytest.mark.parametrize("fit", [{"na": 1, "nb": 1, "nc": 1}, {"na": 1, "nb": 1}])
@pytest.mark.parametrize("steps", [1, 5, None])
def test_prediction_intervals_cover(fit, steps):
    (y, u, _), (later, inputs, _) = (FIRST_ORDER["MA"].record(20_000, rng_of(seed)) for seed in (2, 3))
    model = (sysid.armax if "nc" in fit else sysid.iv)(y=y, u=u, **fit)
    low, high = model.predict_interval(y=later, u=inputs, steps=steps, level=0.9).T
    assert np.mean((low < later) & (later < high)) == pytest.approx(0.9, abs=0.02)


def test_nan_at_the_end_gives_a_forecast():
    model = sysid.ar(y=Y, na=1)
    future = np.r_[Y, np.full(40, np.nan)]
    pole, mean = -model.A[1], model.offset / model.A.sum()
    assert model.predict(y=future)[800:] == pytest.approx(mean + (Y[-1] - mean) * pole ** np.arange(1, 41))
    reach = np.ptp(model.predict_interval(y=future)[800:], axis=1) / 2
    assert reach == pytest.approx(
        1.96 * np.sqrt(model.noise_variance * np.cumsum(pole ** np.arange(0, 80, 2))), rel=0.03
    )


def test_bands_cover():
    plant, hits = FIRST_ORDER["MA"], []
    truth = signal.freqz(plant.B, plant.A, [0.05], fs=1)[1][0]
    for y, u, _ in (plant.record(1000, rng_of(run)) for run in range(200)):
        model = sysid.armax(y=y, u=u, na=1, nb=1, nc=1)
        step, wave = model.step_response(4), model.frequency_response(0.05)
        hits.append(
            [
                step.low[3] < 2.44 < step.high[3],
                wave.low[0] < abs(truth) < wave.high[0],
                wave.phase_low[0] < np.angle(truth, True) < wave.phase_high[0],
            ]
        )
    assert np.mean(hits, axis=0) == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("noise", [False, True])
def test_frequency_bands_agree_with_differences(name, noise):
    m = FITS[name]()
    wave = m.frequency_response([0.0, 0.3, 2.0], noise=noise)

    def parts(system):
        values = m._path(system, noise).frequency_response(wave.frequencies * m.dt).reshape(wave.values.shape)
        turned = values * np.exp(-1j * np.angle(wave.values))
        return np.array([turned.real, turned.imag])

    along, across = m._reach(0.95) * m._deviation(parts, parts(m._system))
    assert wave.high - wave.magnitude == pytest.approx(along, rel=1e-3, abs=1e-9)
    turn = np.minimum(across / wave.magnitude, np.pi)
    assert np.radians(wave.phase_high - wave.phase) == pytest.approx(turn, rel=1e-3, abs=1e-9)
    assert not wave.low.flags.writeable


def test_convergence_is_the_fit_on_each_start_of_the_record():
    path = FITS["arx"]().convergence(5)
    for samples, values, low in zip(path.samples, path.values, path.low, strict=True):
        model = sysid.arx(y=Y[:samples], u=U[:samples], na=2, nb=2, nk=2)
        assert (values, low) == (pytest.approx(model.params), pytest.approx(model.conf_int()[:, 0]))


@pytest.mark.parametrize("name", ["bj", "two outputs"])
def test_results_print_convert_and_plot(name):
    m = FITS[name]()
    results = [m, m.consistency, m.step_response(), m.frequency_response(), m.convergence(3), sysid.search(y=Y, u=U)]
    for result in results:
        assert "<table>" in result._repr_html_()
        assert json.dumps(result.to_dict(), allow_nan=False)
    for drawn in [*(result.plot() for result in results), m.plot_residuals(), m.plot_poles()]:
        assert all(ax.lines for ax in np.ravel(drawn))
    pyplot.close("all")


def test_what_a_model_cannot_do_is_refused():
    model, unstable = FITS["arx"](), sysid.arx(y=lfilter([0, 1], [1, -1.5], U[:30]), u=U[:30], na=1, nb=1)
    for call, message in [
        (lambda: model.predict(y=Y), "give u"),
        (lambda: model.predict(y=Y, u=U, steps=0), "steps"),
        (lambda: model.simulate(np.c_[U, U]), "2 columns"),
        (lambda: model.simulate([1, np.nan]), "Sample 1"),
        (lambda: model.frequency_response(6), "up to 5"),
        (lambda: model.fit_percent(y=np.ones(9), u=U[:9]), "constant"),
        (lambda: unstable.simulate(np.ones(3000)), "unstable"),
        (lambda: sysid.ar(y=Y, na=1).simulate(U), "no input"),
    ]:
        with pytest.raises(es.EstimoError, match=message):
            call()


def test_samples_that_only_set_the_state_do_not_flatter_a_fit():
    model = sysid.arx(y=Y, u=np.roll(U, -58), na=2, nb=2, nk=60)
    assert max(model.fit_percent(y=50 + 100 * MORE[:150], u=U[:150], steps=steps) for steps in (None, 1)) < 3


@pytest.mark.parametrize("kind", ["step_response", "frequency_response"])
def test_a_response_does_not_carry_its_record(kind):
    model = FITS["arx"]()
    response, alive = getattr(model, kind)(3), weakref.ref(model)
    del model
    copy = pickle.loads(pickled := pickle.dumps(response))
    gc.collect()
    assert len(pickled) < Y.nbytes / 4
    assert alive() is None
    assert copy.to_dict() == response.to_dict()
    assert not any(values.flags.writeable for values in (copy.values, copy.low))


def test_a_band_that_overflows_is_infinite_and_can_be_saved(tmp_path):
    model = sysid.arx(y=1.02 ** np.arange(30) + MORE[:30] / 100, u=U[:30], na=1, nb=1)
    response = model.impulse_response(int(709.7 / np.log(-model.A[1])), noise=True)
    assert np.isfinite(response.values).all()
    assert (response.low[-1], response.high[-1]) == (-np.inf, np.inf)
    es.save(response, tmp_path / "response.json")
    assert es.load(tmp_path / "response.json").high[-1] == np.inf


@pytest.mark.parametrize("smoothing", [0.0, 0.9999])
def test_a_long_record_is_tested_lag_by_lag_as_it_is_by_columns(smoothing, monkeypatch):
    u, noise = lfilter([1], [1, -smoothing], rng_of(2).normal(size=21_000)), rng_of(3).normal(size=21_000)
    y = lfilter([1], [1, -1.5, 0.7], np.roll(u, 1) + noise)
    y[[4, 9000]], y[15_000] = np.nan, y[15_000] + 200
    data = {"y": np.split(y, [7, 5000]), "u": np.split(u, [7, 5000])}
    by_lags = (model := sysid.arx(**data, na=2, nb=2)).consistency
    assert model._figures.estimate.suits_lags(37)
    monkeypatch.setattr(Estimate, "suits_lags", lambda *_: False)
    by_columns = sysid.arx(**data, na=2, nb=2).consistency
    assert by_lags.reasons == by_columns.reasons
    assert dict(by_lags.p_values) == pytest.approx(dict(by_columns.p_values), rel=1e-6, abs=0)


def test_whiteness_does_not_depend_on_rounding_when_c_is_near_zero():
    y = lfilter([1], [1, -1.5, 0.7], np.roll(U, 1) + rng_of(12).normal(size=800))
    models = [sysid.armax(y=y * unit, u=U, na=2, nb=2, nc=1) for unit in (1, 3, 7)]
    first, *others = (model.consistency.p_values["whiteness"] for model in models)
    assert abs(models[0].C[1]) < 0.03
    assert others == pytest.approx([first] * 2, rel=1e-3)
