"""M-ary signals and carriers of unknown phase, against textbook formulas, mpmath and simulation."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import estimo as es
from estimo import detect

gaussian, Q = es.Hypotheses.gaussian, stats.norm.sf


def close(value):
    return pytest.approx(value, rel=1e-9, abs=0)


@pytest.mark.parametrize(("count", "snr"), [(3, 0.01), (4, 100), (8, 30), (8, 3000), (64, 1000)])
@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_psk_follows_craigs_formula(count, snr, unit):
    def height(angle):
        return np.exp(-snr * (np.sin(np.pi / count) / np.sin(angle)) ** 2) / np.pi

    rule = detect.ml(gaussian(unit * (5 + np.exp(2j * np.pi * np.arange(count) / count)), unit**2 / snr))
    expected = integrate.quad(height, 0, np.pi - np.pi / count, epsabs=0, epsrel=1e-12, points=[np.pi / 2])[0]
    assert (rule.method, rule.risk) == ("gaussian", close(expected))


@pytest.mark.parametrize("sd", [5, 0.5, 0.25])
def test_qam_is_two_pams_in_every_entry_and_in_any_waveform(sd):
    levels, edges = np.array([-3, -1, 1, 3]), np.array([-np.inf, -2, 0, 2, np.inf])
    low, high = ((ends[:, None] - levels) / sd for ends in (edges[:-1], edges[1:]))
    pam = np.where(low > 0, Q(low) - Q(high), Q(-high) - Q(-low))
    carriers = np.linalg.qr(np.random.default_rng(0).standard_normal((12, 2))).Q
    signals = [carriers @ [a, b] for a in levels for b in levels]
    assert detect.ml(gaussian(signals, sd**2)).confusion == close(np.kron(pam, pam))
    assert detect.ml(gaussian(levels, sd**2)).confusion == close(pam)


@pytest.mark.parametrize(("count", "amplitude"), [(4, 0.5), (8, 6), (64, 20)])
def test_orthogonal_signals(count, amplitude):
    with mpmath.workdps(60):
        right = mpmath.quad(
            lambda y: mpmath.npdf(y - amplitude) * (1 - mpmath.ncdf(y) ** (count - 1)),
            np.linspace(-9, amplitude + 9, 12).tolist(),
            method="gauss-legendre",
            maxdegree=4,
        )
    assert detect.ml(gaussian(amplitude * np.eye(count), 1)).risk == close(float(right))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(-2, 2), st.integers(-2, 2), st.integers(0, 9)), min_size=3, max_size=7))
def test_any_constellation_with_any_priors_agrees_with_simulation(drawn):
    """Signals may coincide, lie on a line, or never be decided."""
    means, weights, trials = np.array(drawn)[:, :2], np.array(drawn)[:, 2] + (np.arange(len(drawn)) == 1), 4000
    h = gaussian(means, [[2, 0.7], [0.7, 0.5]], weights / weights.sum())
    rule = detect.map(h)
    stated = rule.confusion
    seen = [np.bincount(rule(h.sample(trials, truth)), minlength=len(h)) / trials for truth in range(len(h))]
    assert stated.sum(axis=0) == close(np.ones(len(h)))
    assert (np.abs(np.transpose(seen) - stated) <= 5 * np.sqrt(stated * (1 - stated) / trials) + 1e-3).all()


def test_minimax_evens_the_errors_of_unlike_signals():
    rule = detect.minimax(gaussian([0, 2, 2j, -2, -2j], 0.5), method="gaussian")
    assert rule.confusion.diagonal() == pytest.approx(np.full(5, 1 - rule.risk), rel=1e-8)
    assert rule.priors.argmax() == 0


@pytest.mark.parametrize(("amplitude", "unit", "pfa"), [(4, 1, 1e-6), (8, 1e-9, 1e-30), (0.01, 1e9, 0.1)])
def test_a_carrier_of_unknown_phase_follows_marcums_q(amplitude, unit, pfa):
    carrier = f"t ~ Uniform(-pi, pi); x ~ ComplexNormal({amplitude}*s*exp(1j*t), var=s^2)"
    rule = detect.neyman_pearson(es.Hypotheses(["x ~ ComplexNormal(0, var=s^2)", carrier], constants={"s": unit}), pfa)
    assert rule.pd == close(stats.ncx2.sf(-2 * np.log(pfa), 2, 2 * amplitude**2))
    assert rule(1j * unit * np.sqrt(-np.log(pfa)) * np.array([0.999, 1.001])).tolist() == [0, 1]


@pytest.mark.parametrize(("frequency", "end"), [(np.pi / 4, 2 * np.pi), (0.1, 2 * np.pi), (np.pi / 4, np.pi)])
def test_a_phase_is_integrated_out_with_or_without_a_closed_form(frequency, end):
    """Only whole cycles over a whole turn have one."""
    signal = f"t ~ Uniform(0, {end!r}); x[k] ~ Normal(cos({frequency!r}*k + t), 1)"
    h, k = es.Hypotheses(["x[k] ~ Normal(0, 1)", signal], n=8), np.arange(8)
    density = integrate.quad(lambda t: stats.norm.pdf(k / 4 - np.cos(frequency * k + t)).prod(), 0, end, epsabs=0)[0]
    assert h.loglik(k / 4)[1] == close(np.log(density / end))
