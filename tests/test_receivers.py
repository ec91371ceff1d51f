"""ROC curves, the GLRT, detection against SNR, and the command."""

import json
from math import exp, inf, log, sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import stats

import estimo as es
from estimo import detect
from estimo.engines.chisquare import QuadraticForm
from tests.test_detection import COUNTS, LAPLACES, RAMPS, SHIFT, Q, close

LABELS, SCORES = [0, 0, 0, 0, 1, 1, 1, 1], np.array([0, 0, 1, 2, 1, 1, 2, 2])


@pytest.mark.parametrize("unit", [1, 1e-300])
def test_tied_scores_make_straight_stretches(unit):
    curve = detect.roc_from_scores(LABELS, SCORES * unit)
    assert (curve.pfa.tolist(), curve.pd.tolist(), curve.auc) == ([0, 0.25, 0.5, 1], [0, 0.5, 1, 1], 0.75)
    assert curve.thresholds.tolist() == [inf, 2 * unit, unit, 0]
    assert curve.best(pfa=0.3) == (2 * unit, 0.25, 0.5)
    assert curve.best() == curve.best(pfa=0.9) == (unit, 0.5, 1)
    assert curve.best(costs=[[0, 1], [9, 0]]).pfa == 0


@given(st.lists(st.tuples(st.booleans(), st.integers(-3, 3), st.integers(0, 3)), max_size=30))
def test_the_area_counts_weighted_pairs(cases):
    labels, scores, weights = np.transpose([(0, 0, 1), (1, 1, 2), *cases])
    pairs = np.outer(weights * (labels == 1), weights * (labels == 0))
    expected = (pairs * (1 + np.sign(np.subtract.outer(scores, scores)))).sum() / 2 / pairs.sum()
    assert detect.roc_from_scores(labels, scores, weights * 1e-200).auc == close(expected)
    assert detect.roc_from_scores(np.repeat(labels, weights), np.repeat(scores, weights)).auc == close(expected)


@pytest.mark.parametrize("decimals", [12, 3, 0])
def test_many_scores_give_the_same_curve(decimals):
    rng = np.random.default_rng(decimals)
    labels = rng.random(400_000) < 0.2
    scores = np.r_[(rng.standard_normal(len(labels)) + labels).round(decimals)[3:], inf, -inf, -inf]
    merged, ordered = (detect.roc_from_scores(labels, scores, weights) for weights in (None, np.ones(len(labels))))
    assert all(np.array_equal(getattr(merged, name), getattr(ordered, name)) for name in ("pfa", "pd", "thresholds"))
    assert (merged.auc, *merged.auc_interval()) == close((ordered.auc, *ordered.auc_interval()))


def test_the_standard_error_is_delongs():
    wins = (1 + np.sign(np.subtract.outer(SCORES[4:], SCORES[:4]))) / 2
    curve = detect.roc_from_scores(["no"] * 4 + ["yes"] * 4, SCORES, positive="yes")
    assert curve.auc_stderr**2 == close((wins.mean(axis=0).var(ddof=1) + wins.mean(axis=1).var(ddof=1)) / 4)
    assert detect.roc_from_scores(LABELS, range(8)).auc_interval() == close((0.025**0.25, 1))


def test_the_interval_covers():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    curves = [detect.roc_from_scores(labels, rng.standard_normal(60) + labels, rng.random(60)) for _ in range(500)]
    assert 0.92 < np.mean([low < Q(-sqrt(0.5)) < high for low, high in (c.auc_interval() for c in curves)]) < 0.98


def test_curves_of_hypotheses():
    curve = detect.roc(es.Hypotheses(SHIFT))
    assert curve.auc == close(Q(-sqrt(0.5)))
    inner = curve.pfa[1:-1] < 0.99
    assert curve.pd[1:-1][inner] == close(Q(stats.norm.isf(curve.pfa[1:-1][inner]) - 1))
    assert curve.pfa[1] < 1e-17
    assert curve.best(pfa=1e-3) == close((stats.norm.isf(1e-3) - 0.5, 1e-3, Q(stats.norm.isf(1e-3) - 1)))
    assert curve.best(priors=[0.9, 0.1]).threshold == close(log(9))
    assert curve.plot().get_xscale() == "log"
    pyplot.close("all")
    assert detect.roc(es.Hypotheses(RAMPS)).auc == close(5 / 6, 1e-8)
    assert detect.roc(es.Hypotheses(LAPLACES)).auc == close(1 - 0.75 * exp(-1), 1e-8)
    difference = stats.skellam(5, 2)
    assert detect.roc(es.Hypotheses(COUNTS)).auc == close(difference.sf(0) + difference.pmf(0) / 2)
    sampled = detect.roc(es.Hypotheses(SHIFT), method="montecarlo", trials=10_000)
    assert sampled.auc_interval()[0] < curve.auc < sampled.auc_interval()[1] < curve.auc + 0.05


def test_the_snr_that_a_detector_needs():
    assert detect.required_snr(0.9, 1e-6, detector="square_law", signal="complex") == close(13.18349006)
    real, circular = (detect.required_snr(0.5, Q(4), 8, detector="coherent", signal=s) for s in ("real", "complex"))
    assert (real, circular) == pytest.approx((10 * np.log10(2), 0), abs=1e-12)
    found = detect.detection_probability([-inf, -20, 3, 200], 1e-12, 10, detector="square_law", signal="real")
    assert found == close([1e-12, *stats.ncx2.sf(stats.chi2.isf(1e-12, 10), 10, [0.1, 10**1.3]), 1])


@given(st.floats(0.01, 0.999999), st.floats(3, 30), st.integers(1, 10**7), st.sampled_from(["real", "complex"]))
def test_the_snr_gives_back_its_probability(pd, digits, n, signal):
    for detector in ("coherent", "square_law"):
        snr = detect.required_snr(pd, 10**-digits, n, detector=detector, signal=signal)
        assert detect.detection_probability(snr, 10**-digits, n, detector=detector, signal=signal) == close(pd, 1e-8)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("is_known", [False, True])
def test_the_glrt_against_simulation(is_complex, is_known):
    rng, k, trials = np.random.default_rng(0), np.arange(12), 40_000
    H, shape = np.column_stack([np.cos(k), np.sin(k)]), 0.5 ** np.abs(np.subtract.outer(k, k))
    noise = {"noise_var": 4 * shape} if is_known else {"noise_shape": shape}
    test = detect.glrt(H, 0.05, interference=np.ones(12), signal="complex" if is_complex else "real", **noise)
    white = rng.standard_normal((trials, 12, 2)) @ ([sqrt(0.5), 1j * sqrt(0.5)] if is_complex else [1, 0])
    x = 1e6 + 2 * white @ np.linalg.cholesky(shape).T
    pd = test.pd([2, -1], None if is_known else 4)
    assert (test(x).mean(), test(x + H @ [2, -1]).mean()) == pytest.approx((0.05, pd), abs=2 / sqrt(trials))


def test_the_glrt_is_the_f_test():
    test, x = detect.glrt(np.ones(8), 1e-9), np.arange(8.0)
    assert test.pd([0, 20], noise_var=1) == close([1e-9, stats.ncf.sf(stats.f.isf(1e-9, 1, 7), 1, 7, 3200)], 1e-6)
    assert test.statistic([x, 1e-200 * x, 0 * x]) == close([4 * log(x @ x / 8 / x.var())] * 2 + [0])
    assert test.to_dict()["noise"] == "unknown"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: detect.roc_from_scores([1, 1], [1, 2]), "one class only"),
        (lambda: detect.roc_from_scores([0, 1], [1, 2], [0, 1]), "one class only"),
        (lambda: detect.roc_from_scores([0, 1], [1, np.nan]), "row 1 is missing"),
        (lambda: detect.roc_from_scores([0, None, 1], [1, 2, 3]), "label in row 1"),
        (lambda: detect.roc_from_scores([1, 2], [1, 2]), "positive="),
        (lambda: detect.roc_from_scores([0, 1], [1, 2, 3]), "2 labels and 3 scores"),
        (lambda: detect.roc_from_scores([0, 1], [1, 2], [1, -1]), "weight in row 1"),
        (lambda: detect.required_snr(0.1, 0.2, detector="coherent", signal="real"), "must exceed"),
        (lambda: detect.required_snr(0.9, 0.2, detector="coherent", signal="iq"), "3 dB"),
        (lambda: detect.glrt(np.ones((5, 2)), 0.1), "Column 1 of H"),
        (lambda: detect.glrt(np.eye(2), 0.1), "too few"),
        (lambda: detect.glrt(np.ones(2), 0.1)([1j, 1]), "complex"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(es.EstimoError, match=message):
        call()


def test_the_command_says_the_rule_in_words(run):
    status, out, _ = run("detect", *RAMPS, "--pfa", "0.25", "--at", "0.75", "--formulas")
    assert status == 0
    assert all(line in out for line in ("Decide 1 if 0.5 < x < 1.", "Detection, pd: 0.75", "pd = 3/4"))


@pytest.mark.parametrize("costs", ["0,3;1,0", "[[0, 3], [1, 0]]", "0, max(3, 0*x); 1, 0"])
def test_the_command_takes_priors_and_costs(run, costs):
    laws = "x ~ Exponential(rate=2)", "x ~ Exponential(rate=1)"
    found = json.loads(run("detect", *laws, "--priors", "2/3,1/3", "--costs", costs, "--at", "0.2", "--json")[1])
    assert (found["pfa"], found["pm"], found["decisions"]) == (close(9 / 16), close(1 / 4), [0])


@pytest.mark.parametrize(
    ("words", "message"), [(["--priors", "0.5,0.6"], "sum to 1.1"), (["--pfa", "0.1", "--costs", "0,1;1,0"], "--costs")]
)
def test_the_command_refuses_with_status_two(run, words, message):
    status, out, error = run("detect", *SHIFT, *words)
    assert (status, out) == (2, "")
    assert message in error


@pytest.mark.parametrize("is_spoilt", [False, True])
def test_many_tied_scores_are_counted(is_spoilt):
    """If most scores are tied but the others are very many, counting gives way to sorting."""
    rng = np.random.default_rng(0)
    labels = rng.random(600_000) < 0.3
    scores = (rng.standard_normal(len(labels)) + labels).round(1)
    scores[:2] = np.inf, -np.inf
    scores[2::9] += is_spoilt * rng.random(len(scores[2::9]))
    found, ordered = (es.detect.roc_from_scores(labels, scores, weights) for weights in (None, np.ones(len(labels))))
    assert np.array_equal([found.pfa, found.pd, found.thresholds], [ordered.pfa, ordered.pd, ordered.thresholds])
    assert found.auc_interval() == pytest.approx(ordered.auc_interval(), rel=1e-12)
    scores[7] = np.nan
    with pytest.raises(es.EstimoError, match="row 7 is missing"):
        es.detect.roc_from_scores(labels, scores)


@pytest.mark.parametrize(("n", "pfa", "snr_db"), [(1, 1e-200, 5), (3, 0.3, -9), (4000, 1e-40, -12), (10**6, 1e-9, -22)])
def test_the_square_law_series_against_the_saddlepoint_integral(n, pfa, snr_db):
    expected = QuadraticForm(1.0, 2 * n, 2 * n * 10 ** (snr_db / 10)).tails(stats.chi2.isf(pfa, 2 * n))[1]
    options = {"pfa": pfa, "n": n, "detector": "square_law", "signal": "complex"}
    assert detect.detection_probability(snr_db, **options) == close(expected, 1e-9)
    assert detect.required_snr(expected, **options) == pytest.approx(snr_db, abs=1e-8)


def test_an_energy_detector_states_its_threshold_in_energy():
    fading = es.Hypotheses(["x[k] ~ ComplexNormal(0, var=2)", "x[k] ~ ComplexNormal(0, var=7)"], n=10)
    assert f"|x|^2 is {stats.chi2.isf(1e-6, 20):.8g}." in repr(detect.neyman_pearson(fading, 1e-6))


@pytest.mark.parametrize("unit", [1, 1e-170, 1e160])
def test_the_glrt_keeps_its_digits_at_any_strength_and_in_any_units(unit):
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((9, 2))).Q
    ratios = np.geomspace(1e-4, 1e6, 8000)
    x = (np.outer(ratios, basis[:, 0]) + basis[:, 1]) * unit
    rule = detect.glrt(basis[:, 0], 0.01)
    np.testing.assert_allclose(rule.statistic(x), 4.5 * np.log1p(ratios**2), 1e-10)
    x[7900, 3] = np.nan
    with pytest.raises(es.DataError, match=r"Element 3 .* index 7900"):
        rule(x)


def test_many_levels_give_what_each_does_alone(monkeypatch):
    monkeypatch.setenv("ESTIMO_THREADS", "2")
    snr, how = np.linspace(-5, 8, 4101), {"detector": "square_law", "signal": "complex"}
    pd = detect.detection_probability(snr, 1e-6, 7, **how)
    np.testing.assert_allclose(pd, stats.ncx2.sf(stats.chi2.isf(1e-6, 14), 14, 14 * 10 ** (snr / 10)), 1e-11)
    np.testing.assert_allclose(detect.required_snr(pd, 1e-6, 7, **how), snr, atol=1e-8)
