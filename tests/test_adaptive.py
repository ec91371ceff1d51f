"""The adaptive filters, against naive loops and weighted least squares."""

import pickle
import re

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import toeplitz
from scipy.signal import butter, lfilter

import estimo as es
from estimo.filters import LMS, NLMS, RLS, FrequencyNLMS
from tests.conftest import reference_folder

FILTERS = {
    "LMS": lambda taps, **more: LMS(taps, 0.05 / taps, **more),
    "NLMS": NLMS,
    "RLS": lambda taps, **more: RLS(taps, 0.99, **more),
    "frequency": lambda taps, **more: FrequencyNLMS(taps, block=min(taps, 6), **more),
}
every_filter = pytest.mark.parametrize("make", FILTERS.values(), ids=FILTERS)
normalised = pytest.mark.parametrize("make", [*FILTERS.values()][1:], ids=[*FILTERS][1:])


def simulate(taps, samples, complex_=False, noise=0.01, seed=0):
    rng = np.random.default_rng(seed)
    x, system, extra = (rng.normal(size=(n, 2)) @ [1, 1j if complex_ else 0] for n in (samples, taps, samples))
    return x, lfilter(system, 1, x) + noise * extra, system


def rows_of(x, taps):
    return toeplitz(x, np.zeros(taps))


def through(x, taps, noise=0.01):
    """The noisy output of a system of norm about 1, and the system."""
    rng = np.random.default_rng(99)
    system = rng.normal(size=taps) / taps**0.5
    return lfilter(system, 1, x) + noise * rng.normal(size=len(x)), system


def weighted_solution(rows, d, forgetting, p0=np.inf):
    weights = np.sqrt(forgetting ** np.arange(len(d))[::-1])
    prior = np.sqrt(forgetting ** len(d) / p0) * np.eye(rows.shape[1])
    return np.linalg.lstsq(np.r_[rows * weights[:, None], prior], np.r_[d * weights, 0 * prior[0]], rcond=1e-15)[0]


@given(st.integers(1, 35), st.booleans(), st.sampled_from([0, 0.5]))
def test_lms_is_the_textbook_loop(taps, complex_, leakage):
    x, d, _ = simulate(taps, 103, complex_)
    weights, errors = np.zeros(taps), []
    for row, desired in zip(rows_of(x, taps), d, strict=True):
        errors.append(desired - row @ weights)
        weights = (1 - 0.01 * leakage) * weights + 0.01 * errors[-1] * row.conj()
    for form in (x, rows_of(x, taps)):
        lms = LMS(taps, 0.01, leakage)
        result = lms.run(form, d)
        assert_allclose([result.error, d - result.output], [errors, errors], atol=1e-12)
        assert_allclose(lms.weights, weights, atol=1e-12)


@given(st.integers(1, 27), st.booleans(), st.sampled_from([0.9, 0.99, 1]), st.sampled_from([None, 0.1, 1e9]))
def test_rls_is_weighted_least_squares(taps, complex_, forgetting, p0):
    x, d, _ = simulate(taps, 400, complex_)
    rls = RLS(taps, forgetting, p0)
    rls.run(x, d)
    assert_allclose(rls.weights, weighted_solution(rows_of(x, taps), d, forgetting, p0 or np.inf), atol=1e-11)


@pytest.mark.parametrize("forgetting", [0.99, 1])
@pytest.mark.parametrize("case", ["coloured", "units", "turned down", "turned up", "sparse"])
def test_rls_stays_exact_on_awkward_inputs(case, forgetting):
    x, _, system = simulate(6, 6000)
    rows = {
        "coloured": rows_of(lfilter([1], np.poly([0.95] * 3), x), 6),
        "units": rows_of(x, 6) * np.logspace(-4, 4, 6),
        "turned down": rows_of(x * np.repeat([1, 1e-6], 3000), 6),
        "turned up": rows_of(x * np.repeat([1e-6, 1], 3000), 6),
        "sparse": rows_of(x * (np.abs(x) > 2.3), 6),
    }[case]
    d = rows @ system * (1 + 1e-5 * x[::-1])
    rls = RLS(6, forgetting)
    rls.run(rows, d)
    assert_allclose(rls.weights, weighted_solution(rows, d, forgetting), rtol=1e-6)


@pytest.mark.parametrize("forgetting", [0.95, 0.999, 1])
@pytest.mark.parametrize("case", ["speech", "low-pass", "fade"])
def test_rls_stays_exact_in_noise(case, forgetting):
    x = simulate(1, 9000)[0]
    if case == "speech":
        x = soundfile.read(reference_folder("signals") / "speech_librivox.wav")[0][:27_000]
    else:
        x = lfilter(*butter(4, 0.1), x) if case == "low-pass" else x * np.logspace(0, -4, len(x))
    d, rows = through(x, 12, 0.01 * x.std())[0], rows_of(x, 12)
    history = RLS(12, forgetting).run(x, d, history=True).history
    for n in np.linspace(300, len(x), 8, dtype=int):
        exact = weighted_solution(rows[:n], d[:n], forgetting)
        assert_allclose(history[n - 1], exact, atol=1e-7 * np.abs(exact).max())


@pytest.mark.parametrize("faint", [1e-3, 1e-7, 1e-17, 1e-100])
def test_rls_without_forgetting_equals_the_batch_filter_after_a_faint_start(faint):
    x = simulate(1, 1000)[0] * np.repeat([faint, 1], 500)
    d, _ = through(x, 8)
    plain, bayesian = RLS(8), RLS(8, p0=100)
    assert np.abs(plain.run(x, d).error).max() < 1.5 * np.abs(d).max()
    bayesian.run(x, d)
    assert_allclose(plain.weights, es.filters.fir_ml(x, d, 8).weights, atol=1e-9)
    assert_allclose(bayesian.weights, es.filters.fir_bayes(x, d, 8, 100, 1).weights, atol=1e-12)


@pytest.mark.parametrize(("taps", "forgetting"), [(4, 0.9), (16, 0.9), (16, 0.99)])
@pytest.mark.parametrize("case", ["fade", "deep fade", "low tone first", "16-bit tone"])
def test_rls_does_not_burst_where_its_weights_are_poor(case, taps, forgetting):
    for seed in range(5):
        white, n = simulate(1, 20_000, seed=seed)[0], np.arange(20_000)
        before = {
            "fade": white * 10 ** (-n / 5000),
            "deep fade": white * 10 ** (-n / 2000),
            "low tone first": np.sin(0.002 * n),
            "16-bit tone": np.r_[white[:1000], np.round(3e4 * np.sin(0.3 * n)) / 3e4],
        }[case]
        d, _ = through(x := np.r_[before, white[:1000]], taps)
        error = RLS(taps, forgetting).run(x, d).error
        assert np.abs(error[100:]).max() < (1.5 if case == "low tone first" else 0.5) * np.abs(d).max()
        assert error[-900:].std() < 0.02


@pytest.mark.parametrize("complex_", [False, True])
def test_rls_is_the_bayesian_filter(complex_):
    x, d, _ = simulate(11, 90, complex_, noise=1)
    rls, batch = RLS(11, p0=4, noise_var=0.5), es.filters.fir_bayes(x, d, 11, prior_var=2, noise_var=0.5)
    rls.run(x, d)
    assert_allclose(rls.weights, batch.weights, atol=1e-12)
    assert_allclose([rls.cov, rls.inverse_correlation / 2], [batch.cov, batch.cov], atol=1e-14)
    rls = RLS(11)
    rls.run(x, d)
    assert_allclose(rls.cov, es.filters.fir_ml(x, d, 11).cov, atol=1e-12)


@every_filter
@given(st.integers(1, 20), st.booleans(), st.lists(st.integers(0, 300), max_size=5))
def test_blocks_and_pickling_change_nothing(make, taps, complex_, cuts):
    x, d, _ = simulate(taps, 300, complex_)
    x[100:200] = 0
    whole, adaptive, parts = make(taps).run(x, d), make(taps), []
    for block in zip(np.split(x, sorted(cuts)), np.split(d, sorted(cuts)), strict=True):
        adaptive = pickle.loads(pickle.dumps(adaptive))
        parts.append(adaptive.run(*block).error)
    assert_allclose(np.concatenate(parts), whole.error, atol=1e-11)


@every_filter
@pytest.mark.parametrize("channels", [None, 2])
def test_steps_and_history_agree_with_a_run(make, channels):
    x, d, _ = simulate(7, 300)
    x = np.c_[x, x[::-1]] if channels else x
    result, adaptive = make(7, channels=channels).run(x, d, history=True), make(7, channels=channels)
    for n in range(300):
        sample = adaptive.step(x[n], d[n])
        assert (sample.output, sample.error) == pytest.approx((result.output[n], result.error[n]), abs=1e-12)
        assert np.abs(adaptive.weights - result.history[n]).max() < 1e-12


def test_a_step_takes_a_row_a_list_or_a_complex_number():
    lms = LMS(2, 0.5)
    assert lms.step(np.array([1, 2]), 2) == (0, 2)
    assert lms.step([1, 0], 1.0) == (1, 0)
    assert lms.step(1j, 0) == (1j, -1j)
    assert_array_equal(lms.weights, [0.5, 2])


@every_filter
def test_channels_and_types(make):
    x, d, first = simulate(5, 6000, noise=0)
    other, more, second = simulate(5, 6000, noise=0, seed=1)
    adaptive = make(5, channels=2)
    result = adaptive.run(np.array([x, other], np.float32).T, (d + more).astype(np.float32))
    assert result.error.dtype == result.output.dtype == np.float32
    assert_allclose(adaptive.weights, np.c_[first, second], atol=1e-5)
    integers = np.array([1, -1, 1, 1, 0], np.int16)
    assert_array_equal(make(2).run(integers, integers).error, make(2).run(1.0 * integers, 1.0 * integers).error)


@normalised
@pytest.mark.parametrize(("of_x", "of_d"), [(1e150, 1e150), (1e-150, 1e-150), (1e-100, 1e20)])
def test_units_do_not_matter(make, of_x, of_d):
    x, d, _ = simulate(8, 2000)
    x[600:1500] = 0
    assert_allclose(make(8).run(x * of_x, d * of_d).error / of_d, make(8).run(x, d).error, atol=1e-3)


@normalised
def test_silence_at_the_start_while_d_is_large(make):
    d, system = through(x := np.r_[np.zeros(200), 1e4 * simulate(1, 3000)[0]], 8, noise=100)
    (adaptive := make(8)).run(x, d)
    assert_allclose(adaptive.weights, system, atol=0.02)


def test_rls_wakes_after_silence():
    rows, rls = np.tile(np.eye(2), (100, 1)), RLS(2, 0.9)
    rls.run(np.r_[rows, np.zeros((7000, 2)), rows], np.r_[rows @ [1, -2], np.zeros(7000), rows @ [3, 4]])
    assert_allclose(rls.weights, [3, 4], atol=1e-9)


def test_one_complex_tap():
    x, lms, rls = np.tile([1, 1j, -1, -1j], 25), LMS(1, 0.5), RLS(1, p0=1000)
    lms.run(x, (1 + 2j) * x), rls.run(x, (1 + 2j) * x)
    assert_allclose([lms.weights[0], rls.weights[0]], [1 + 2j, (1 + 2j) * 100 / 100.001], rtol=1e-14)


@pytest.mark.parametrize("unit", [1, 1e-4])
def test_nlms_at_any_level(unit):
    x, nlms = np.array([0, 0, 1, 1, 1, 1]) * unit, NLMS(1, 0.5)
    nlms.run(x, 2 * x)
    assert nlms.weights == pytest.approx([2 - 2 * (1 - 0.5 / 1.001) ** 4])


def test_nlms_keeps_its_weights_in_a_pause():
    nlms = NLMS(1)
    nlms.run(np.repeat([1, 1e-6], [60, 5000]), np.repeat([2, 0.01], [60, 5000]))
    assert nlms.weights == pytest.approx([2], abs=0.1)


@pytest.mark.parametrize("make", [FILTERS["NLMS"], FILTERS["RLS"]])
@pytest.mark.parametrize("pause", ["silence", "dither", "tone", "constant"])
def test_no_burst_after_a_pause(make, pause):
    rng, n = np.random.default_rng(0), np.arange(100_000)
    middle = {"silence": 0 * n, "dither": 1e-5 * rng.normal(size=len(n)), "tone": np.sin(0.3 * n), "constant": n**0}
    x = np.r_[rng.normal(size=2000), middle[pause], rng.normal(size=2000)]
    d = lfilter(rng.normal(size=16) / 4, 1, x) + 0.01 * rng.normal(size=len(x))
    d[-1000:] *= -1
    error = make(16).run(x, d).error
    assert np.abs(error[1500:-1000]).max() < 0.15
    assert error[-200:].std() < 0.015


@normalised
@pytest.mark.parametrize("upset", ["faint start", "click", "turned down"])
def test_recovery(make, upset):
    x, d, system = simulate(8, 9000)
    level = 1.0
    if upset == "faint start":
        d -= lfilter(system, 1, x) - lfilter(system, 1, x := x * np.repeat([1e-7, 1], [2000, 7000]))
    elif upset == "click":
        x[2000] = 1e6
    else:  # and the system changes
        level = 1e-6
        x[2000:], d[2000:] = level * x[2000:], -level * d[2000:]
    error = make(8).run(x, d).error
    assert error[-500:].std() < 0.015 * level
    assert upset == "click" or np.abs(error).max() < 10 * np.abs(d).max()


@normalised
@pytest.mark.parametrize("gain", [1e-3, 1e-8])
@pytest.mark.parametrize("complex_", [False, True])
def test_a_lasting_change_of_gain_is_followed_and_a_pause_is_not(make, gain, complex_):
    x, d, system = simulate(8, 9000, complex_)
    faint = x * np.repeat([1, gain], [1000, 8000])
    whole, split = make(8), make(8)
    error = whole.run(faint, d).error
    assert_allclose(whole.weights * gain, system, atol=0.02)
    parts = [split.run(*block).error for block in zip(np.split(faint, 40), np.split(d, 40), strict=True)]
    assert_allclose(np.concatenate(parts), error, atol=1e-6)
    if gain < 1e-6:
        talk = lfilter([0.1], [1, -0.9], x[::-1]) * np.repeat([0.01, 1], [1500, 7500])
        (paused := make(8)).run(faint, lfilter(system, 1, faint) + talk)
        assert_allclose(paused.weights, system, atol=0.05)


@pytest.mark.parametrize("frequency", [0.01, 0.3])
def test_the_frequency_domain_filter_does_not_drift_under_a_tone(frequency):
    d, system = through(x := np.r_[simulate(1, 3000)[0], np.sin(frequency * np.arange(100_000))], 64)
    (adaptive := FrequencyNLMS(64)).run(x, d)
    assert np.linalg.norm(adaptive.weights - system) < 0.02


@pytest.mark.parametrize("kind", ["tone", "sweep"])
def test_the_frequency_domain_filter_is_stable_on_narrow_bands(kind):
    n = np.arange(12_000)
    x = np.sin(0.3 * n if kind == "tone" else 2e-5 * n * n)
    d = lfilter(np.random.default_rng(0).normal(size=256), 1, x)
    assert FrequencyNLMS(256, 1).run(x, d).error[6000:].std() < 0.5 * d.std()


def test_divergence_names_the_sample_and_a_stable_step():
    x, d, system = simulate(8, 2000)
    lms = LMS(8, 0.5)
    with pytest.raises(es.DataError, match=r"diverges at sample \d+") as refusal:
        lms.run(x, d)
    assert (lms.samples, lms.weights.any()) == (0, False)
    sample, step = re.search(r"sample (\d+).* A step of (\S+) would", str(refusal.value)).groups()
    lms.run(x[: int(sample)], d[: int(sample)])
    with pytest.raises(es.DataError, match=f"sample {sample} "):
        lms.step(x[int(sample)], d[int(sample)])
    (stable := LMS(8, float(step))).run(x, d)
    assert_allclose(stable.weights, system, atol=0.01)


@every_filter
def test_a_refusal_leaves_the_state_as_it_was(make):
    x, d, _ = simulate(4, 50)
    adaptive = make(4)
    adaptive.run(x, d)
    untouched, late = pickle.loads(pickle.dumps(adaptive)), np.r_[np.zeros(33_000), np.nan]
    for call, message in [
        (lambda: adaptive.run(late, np.ones(len(late))), r"x\[33000\] is NaN"),
        (lambda: adaptive.run([1j, 1], [1, np.inf]), r"d\[1\] is infinite"),
        (lambda: adaptive.step(np.nan, 1.0), "NaN"),
        (lambda: adaptive.step(1.0, 1e200), "beyond the limit"),
    ]:
        with pytest.raises(es.DataError, match=message):
            call()
    assert_array_equal(adaptive.run(x, d).error, untouched.run(x, d).error, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LMS(0, 0.1), "taps must be a whole number"),
        (lambda: LMS(2, 0.1, leakage=10), "leakage"),
        (lambda: NLMS(2, 2), "between 0 and 2"),
        (lambda: RLS(2, 1.01), "forgetting"),
        (lambda: RLS(10**6), "4,096"),
        (lambda: RLS(2).cov, "Nothing is known"),
        (lambda: NLMS(3).run(np.ones((5, 2)), np.ones(5)), "channels=2"),
        (lambda: NLMS(3).run([1, 2], [1]), "equally long"),
        (lambda: NLMS(3).run(np.full(9, 1e-200), np.ones(9)), "too small"),
        (lambda: NLMS(3).step(10**400, 1), "numbers"),
        (lambda: FrequencyNLMS(2).run(np.eye(2), [1, 2]), "needs a signal"),
        (lambda: NLMS(2).theory(np.arange(9)).learning_curve(5), "Pass d"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(es.EstimoError, match=message):
        call()


@pytest.mark.parametrize(("unit", "expected"), [(1, 2 / (8 + 2)), (1j, 2 / (8 + 1))])
def test_the_largest_step_for_white_input(unit, expected):
    matrix = np.eye(8) + 1e-9 * (unit * np.eye(8, k=1) + np.conj(unit) * np.eye(8, k=-1))
    theory = LMS(8, 0.3).theory(es.filters.wiener_from_correlation(matrix, np.ones(8)))
    assert (theory.max_step, theory.misadjustment) == (pytest.approx(expected), np.inf)


@pytest.mark.parametrize(
    ("make", "slack"),
    [
        (lambda: LMS(16, 0.005), 0.15),
        (lambda: LMS(16, 0.005, 0.2), 0.15),
        (lambda: NLMS(16, 0.1), 0.2),
        (lambda: RLS(16, 0.98), 0.15),
    ],
)
def test_theory_predicts_the_learning_curve(make, slack):
    rng, covariance = np.random.default_rng(0), toeplitz(0.5 ** np.arange(16))
    system, rows = rng.normal(size=16) / 4, rng.multivariate_normal(np.zeros(16), covariance, (100, 3000))
    errors = np.mean([make().run(X, X @ system + 0.1 * rng.normal(size=3000)).error ** 2 for X in rows], axis=0)
    best = es.filters.wiener_from_correlation(covariance, covariance @ system, system @ covariance @ system + 0.01)
    theory = make().theory(best)
    curve = theory.learning_curve(3000)
    assert_allclose(*(part[50:].reshape(-1, 50).mean(axis=1) for part in (errors, curve)), rtol=slack)
    assert theory.steady_mse == pytest.approx(errors[2000:].mean(), rel=0.03)


def test_results_show_themselves():
    x, d, _ = simulate(32, 8000)
    adaptive = FrequencyNLMS(32)
    result, theory = adaptive.run(x, d), adaptive.theory(x, d)
    assert theory.steady_mse == pytest.approx(result.error[4000:].var(), rel=0.15)
    assert "last quarter" in repr(result)
    assert "misadjustment" in repr(theory)
    assert result.to_dict()["error"] == result.error.tolist()
    axes = theory.plot(result.plot())
    assert len(axes.lines) == 2
    es.lazy.pyplot.close(axes.figure)
    with pytest.raises(ValueError, match="read-only"):
        result.error[0] = 0


def test_hum_and_echo_in_real_recordings():
    from benchmarks.signals import echo, hum

    folder = reference_folder("signals")
    assert (hum(RLS(2, 0.995), folder) > 20).all()
    assert echo(FrequencyNLMS(8192), folder)[-1] > 25
