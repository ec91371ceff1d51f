"""Optimal decisions, against closed forms, mpmath, other routes and simulation."""

import json
import pickle
from itertools import pairwise
from math import erf, exp, inf, log, pi, sqrt

import mpmath
import numpy as np
import polars as pl
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import integrate, optimize, stats

import estimo as es
from estimo import detect
from estimo.engines.chisquare import QuadraticForm
from estimo.engines.decision.roots import root_between
from estimo.errors import PrecisionError

H, gaussian, Q = es.Hypotheses, es.Hypotheses.gaussian, stats.norm.sf
SHIFT = ["x ~ Normal(0, 1)", "x ~ Normal(1, 1)"]
LAPLACES = ["x ~ Laplace(0, 1)", "x ~ Laplace(1, 1)"]
RAMPS = ["p(x) = 2*(1 - x) for 0 <= x <= 1", "p(x) = 2*x for 0 <= x <= 1"]
COUNTS = ["x ~ Poisson(2)", "x ~ Poisson(5)"]
SQUARE = ["p(a, b) = 1 for 0 < a < 1, 0 < b < 1", "p(a, b) = a + b for 0 < a < 1, 0 < b < 1"]
FLAT = np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 2]])


def close(value, relative=1e-9):
    return pytest.approx(value, rel=relative, abs=0)


def assert_regions(detector, expected, relative=1e-10):
    assert [len(own) for own in detector.regions] == [len(own) for own in expected]
    flat = ([end for own in regions for span in own for end in span] for regions in (detector.regions, expected))
    assert next(flat) == pytest.approx(next(flat), rel=relative, abs=0)


# Course problems


def test_a_flat_density_between_two_ramps():
    h = H(["x ~ Uniform(0, 1)", *RAMPS], priors=[0.4, 0.3, 0.3])
    best, likeliest = detect.map(h), detect.ml(h)
    assert best([0.33, 0.34, 0.66, 0.67]).tolist() == [1, 0, 0, 2]
    assert best.risk == close(8 / 15)
    assert best.formulas["risk"] == sp.Rational(8, 15)
    assert likeliest([0.49, 0.51]).tolist() == [1, 2]
    assert_regions(likeliest, [[], [(0, 0.5)], [(0.5, 1)]])
    assert (best.pfa, best.threshold) == (None, None)


def test_costs_and_priors_each_move_the_threshold():
    h = H(["x ~ Exponential(rate=2)", "x ~ Exponential(rate=1)"], priors=[2 / 3, 1 / 3])
    rules = detect.bayes(h, [[0, 3], [1, 0]]), detect.map(h), detect.ml(h)
    for rule, pfa, pm, ratio in zip(rules, (9 / 16, 1 / 16, 1 / 4), (1 / 4, 3 / 4, 1 / 2), (2 / 3, 2, 1), strict=True):
        assert (rule.pfa, rule.pm, exp(rule.threshold)) == close((pfa, pm, ratio))
    assert rules[1].risk == close(7 / 24)
    assert rules[0].formulas["regions"][1] == sp.Interval(sp.log(sp.Rational(4, 3)), sp.oo)
    assert rules[0].statistic(3.0) == close(3 - log(2))


def test_two_ramps_without_priors():
    limited, cautious = detect.neyman_pearson(H(RAMPS), pfa=0.1), detect.minimax(H(RAMPS))
    assert (limited.pfa, limited.pd, limited.randomization) == close((0.1, 1 - (1 - sqrt(0.1)) ** 2, 0))
    assert sp.simplify(limited.formulas["pd"] - (2 / sp.sqrt(10) - sp.Rational(1, 10))) == 0
    assert (cautious.pfa, cautious.pm, *cautious.priors) == close((0.25, 0.25, 0.5, 0.5))


@pytest.mark.parametrize("method", ["gaussian", "quadrature"])
def test_the_narrower_normal_wins_an_interval(method):
    rule, reach = detect.ml(H(["x ~ Normal(0, var=2)", "x ~ Normal(1, 1)"]), method=method), sqrt(2 + log(4))
    assert rule([0.1598, 0.1599, 3.8401, 3.8402]).tolist() == [0, 1, 1, 0]
    assert rule.pfa == close((erf((2 + reach) / 2) - erf((2 - reach) / 2)) / 2)
    assert_regions(rule, [[(-inf, 2 - reach), (2 + reach, inf)], [(2 - reach, 2 + reach)]])


def test_two_waiting_times():
    rule = detect.ml(H([f"x1 ~ Exponential(rate={r}); x2 ~ Exponential(rate={r})" for r in (1, 2)]))
    assert (rule.pfa, rule.pm) == close((1 - (1 + log(4)) / 4, (1 + 2 * log(4)) / 16))
    assert sp.expand(rule.formulas["pm"] - (1 + 2 * sp.log(4)) / 16) == 0
    assert rule({"x2": [0.1, 2], "x1": 0.5}).tolist() == [1, 0]


def test_counts_meet_a_false_alarm_rate_only_by_drawing_lots():
    rule = detect.neyman_pearson(H(["x ~ Poisson(2)", "x ~ Poisson(20)"]), pfa=1e-9)
    assert (rule.pfa, rule.pd, rule.randomization) == close((1e-9, 0.8514069379875, 0.153344596941))
    assert rule.probability([14, 15, 16]) == close([0, 0.153344596941, 1])
    assert (rule.regions, rule.randomized_region) == ([[(0, 14)], [(16, inf)]], [(15, 15)])
    assert np.array_equal(rule(np.full(99, 15), seed=1), rule(np.full(99, 15), seed=1))


@pytest.mark.parametrize("method", ["gaussian", "quadrature"])
def test_a_false_alarm_rate_below_the_rounding_of_one(method):
    rule = detect.neyman_pearson(H(["x ~ Normal(0, 1)", "x ~ Normal(10, 1)"]), pfa=1e-18, method=method)
    assert (rule.pfa, rule.pd) == close((1e-18, 0.89301257691844))


@pytest.mark.parametrize(
    ("cov", "pd"),
    [
        (np.eye(8) + 10 * 0.9 ** np.abs(np.subtract.outer(range(8), range(8))), 0.535848353973203),
        (np.diag([0.25, 0.5, 2, 3, 5, 8, 13, 21]), 0.405526371318566),
    ],
)
@pytest.mark.parametrize("unit", [1, 1e-200])
def test_quadratic_detectors(cov, pd, unit):
    rule = detect.neyman_pearson(gaussian(np.zeros((2, 8)), [unit * np.eye(8), unit * cov]), pfa=1e-9)
    assert (rule.pfa, rule.pd) == close((1e-9, pd), 1e-12)


# Further problems


def test_heavy_tails_have_a_bounded_ratio():
    h = H(["x ~ Cauchy(0, 1)", "x ~ Cauchy(1, 1)"])
    assert_regions(detect.ml(h), [[(-inf, 0.5)], [(0.5, inf)]])
    rule = detect.neyman_pearson(h, 1e-7)  # a sliver around the peak of the ratio, at the golden section
    assert (rule.pfa, rule.pd / rule.pfa, rule.randomization) == close((1e-7, (3 + sqrt(5)) / 2, 0), 1e-8)


@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (1e9, 1), (0, 1e-100), (-3e80, 1e78)])
def test_a_flat_ratio_is_randomised_in_any_units(centre, unit):
    h = H([f"x ~ Laplace({centre + step * unit!r}, {unit!r})" for step in (0, 1)])
    rule = detect.neyman_pearson(h, 0.1)
    assert (rule.pfa, rule.pd, rule.threshold, rule.randomization) == close((0.1, 0.1 * exp(1), 1, 0.2 * exp(1)))
    assert rule.probability(centre + unit * np.array([0.9, 1.1, 5000])) == close([0, 0.2 * exp(1), 0.2 * exp(1)])


def test_unequal_supports():
    h = H(["x ~ Uniform(0, 1)", "x ~ Uniform(0.5, 2)"])
    rule = detect.minimax(h)
    assert (rule.pfa, rule.pm, rule.randomization, *rule.priors) == close((0.2, 0.2, 0.4, 0.4, 0.6))
    assert rule.statistic([0.2, 0.7, 1.5]) == close([-inf, log(2 / 3), inf])
    assert detect.roc(h).auc == close(11 / 12)
    assert detect.ml(H(["x ~ Uniform(0, 1)", "x ~ Uniform(2, 3)"])).regions == [[(0, 1)], [(2, 3)]]


def test_a_narrow_spike_is_found():
    rule = detect.ml(H(["x ~ Normal(0, 1)", "x ~ Mixture([0.7, 0.3], [Normal(0, 1), Normal(3, 1e-6)])"]))
    z = sqrt(9 + 2 * log(1e6))
    assert (rule.pfa, rule.pd) == close((2e-6 * z * stats.norm.pdf(3), 0.3 * (1 - 2 * Q(z)) + 0.7 * rule.pfa), 1e-8)


def test_a_random_mean_is_integrated_out():
    h = H(["x ~ Normal(0, 1)", "s ~ Uniform(1, 3); x ~ Normal(s, 1)"])
    rule, edge = detect.neyman_pearson(h, 1e-9), stats.norm.isf(1e-9)
    assert rule.pd == close(integrate.quad(lambda s: Q(edge - s) / 2, 1, 3, epsabs=0)[0])
    x = np.linspace(-30, 30, 2001)
    assert np.array_equal(rule(x), x > edge)


def test_a_clipped_value_has_a_probability_of_its_own():
    rule = detect.neyman_pearson(H([f"r ~ Normal({m}, 1); x = max(r, 0)" for m in (1, 0)]), 0.1)
    assert rule.probability([0, 1e-9]) == close([0.1 / Q(1), 0])
    assert rule.pd == close(0.05 / Q(1))
    assert detect.ml(H(["x ~ Poisson(2)", "x ~ Normal(2, 1)"]))([2, 2.5]).tolist() == [0, 1]


def test_counts_too_many_to_list():
    rule = detect.neyman_pearson(H([stats.geom(1e-7), "x ~ Geometric(3e-8, start=1)"]), 1e-9)
    assert rule.pd == close(exp(log(1e-9) * np.log1p(-3e-8) / np.log1p(-1e-7)), 1e-8)


def test_declining_to_decide():
    rule, edge = detect.bayes(H(SHIFT), [[0, 1], [1, 0], [0.3, 0.3]]), log(7 / 3)
    assert_regions(rule, [[(-inf, 0.5 - edge)], [(0.5 + edge, inf)], [(0.5 - edge, 0.5 + edge)]])
    assert rule.risk == close(Q(0.5 + edge) + 0.3 * (Q(0.5 - edge) - Q(0.5 + edge)))


@pytest.mark.parametrize("costs", [[[0, "1 - x"], ["x", 0]], [[0, lambda x: 1 - x], [lambda x: x, 0]]])
def test_costs_that_depend_on_the_observation(costs):
    rule = detect.bayes(H(["x ~ Uniform(0, 1)", RAMPS[1]]), costs)
    assert_regions(rule, [[(0.5, 1)], [(0, 0.5)]])
    assert rule.risk == close(7 / 48)


def test_minimax_with_costs():
    rule = detect.minimax(H(SHIFT), [[0, 4], [1, 0]])
    edge = optimize.brentq(lambda x: Q(x) - 4 * Q(1 - x), -5, 5, xtol=1e-14)
    assert (rule.risk, rule.priors[0] / rule.priors[1]) == close((Q(edge), 4 * exp(edge - 0.5)))
    assert detect.minimax(H(SHIFT), [[0, 5], [1, 2]]).priors.tolist() == [0, 1]


def test_minimax_among_three():
    smooth = detect.minimax(H([*SHIFT, "x ~ Normal(30, 1)"]))
    assert smooth.priors == pytest.approx([0.5, 0.5, 0], abs=1e-6)
    assert smooth([0.49, 0.51, 30]).tolist() == [0, 1, 2]
    nested = detect.minimax(H([f"x ~ Uniform(0, {top})" for top in (1, 2, 3)]))
    assert (*nested.confusion.diagonal(), *nested.priors) == close((0.5, 0.5, 0.5, 1 / 6, 2 / 6, 3 / 6))


def test_identical_hypotheses_and_zero_priors():
    for text in (SHIFT[0], LAPLACES[0], COUNTS[0], "x[k] ~ Gamma(2, rate=1) for k < 3"):
        assert detect.neyman_pearson(H([text, text]), 0.3, trials=1000).pd == close(0.3)
    assert detect.roc(H([LAPLACES[0]] * 2)).auc == close(0.5)
    certain = detect.map(H(LAPLACES, priors=[0, 1]))
    assert (certain.regions, certain.risk, certain.posterior(-9.0).tolist()) == ([[], [(-inf, inf)]], 0, [0, 1])


@pytest.mark.parametrize(
    ("laws", "n", "totals"),
    [
        (("Poisson(2)", "Poisson(2.5)"), 50, (stats.poisson(100), stats.poisson(125))),
        (("Bernoulli(0.5)", "Bernoulli(0.51)"), 10**5, (stats.binom(10**5, 0.5), stats.binom(10**5, 0.51))),
        (("Geometric(0.3, start=0)", "Geometric(0.1, start=0)"), 30, (stats.nbinom(30, 0.3), stats.nbinom(30, 0.1))),
    ],
)
def test_records_of_counts(laws, n, totals):
    rule, edge = detect.neyman_pearson(H([f"x[k] ~ {law}" for law in laws], n=n), 1e-9), totals[0].isf(1e-9)
    chance = (1e-9 - totals[0].sf(edge)) / totals[0].pmf(edge)
    assert (rule.method, rule.pd) == ("exact", close(totals[1].sf(edge) + chance * totals[1].pmf(edge), 1e-8))
    x = np.bincount(np.arange(int(edge)) % n, minlength=n)
    assert rule.probability(x) == close(chance, 1e-6)


def test_records_of_other_laws():
    energy = detect.neyman_pearson(H(["x[k] ~ Rayleigh(1)", "x[k] ~ Rayleigh(2)"], n=5), 1e-20)
    assert energy.pd == close(stats.chi2.sf(stats.chi2.isf(1e-20, 10) / 4, 10))
    assert detect.ml(H(["x[k] ~ Uniform(0, 1)", "x[k] ~ Uniform(0, 1.2)"], n=5)).pm == close(1.2**-5)


def test_densities_of_two_variables():
    rule = detect.ml(H(SQUARE))
    assert (rule.method, rule.pfa, rule.pd) == ("quadrature", close(1 / 2), close(2 / 3))
    side = sqrt(0.2)
    assert detect.neyman_pearson(H(SQUARE), 0.1).pd == close(0.1 * (2 - 2 * side / 3), 1e-8)
    assert detect.evaluate(H(SQUARE), "a^2 + b^2 < 1").pfa == close(pi / 4, 1e-8)


def test_four_phases():
    rule, p = detect.map(gaussian(1j ** np.arange(4), 0.5)), Q(sqrt(2))
    assert rule.confusion[:, 0] == close([(1 - p) ** 2, p * (1 - p), p * p, p * (1 - p)])


# Gaussians


@pytest.mark.parametrize(
    ("form", "level"),
    [
        (([1.0, 0.3], 2, [0, 0]), 140.0),
        (([1.0, -0.7], 1, [3, 5]), 170.0),
        (([1.0, -0.7], [1, 3], [3, 50]), -270.0),
        (([-2.0, -1e-3], [4, 2], [1, 0]), -1e-11),
    ],
)
def test_generalised_chi_square_tails_against_mpmath(form, level):
    """One part is integrated against the other's Poisson series."""
    (a, b), (m, n), (first, second) = (np.broadcast_to(part, 2).tolist() for part in form)
    is_upper = level > QuadraticForm(*form).mean

    def density(x, dof, shift):
        series = mpmath.hyp0f1(dof / 2, shift * x / 4) / mpmath.gamma(dof / 2)
        return mpmath.exp(-(x + shift) / 2) * (x / 2) ** (dof / 2 - 1) * series / 2

    def integrand(root):
        edge = float((level - b * root**2) / a)
        tail = (stats.ncx2.sf if is_upper == (a > 0) else stats.ncx2.cdf)(edge, m, first or 1e-300)
        return float(2 * root * density(mpmath.mpf(root) ** 2, n, second)) * tail

    corner = sqrt(max(level / b, 0))
    ends = [0, corner] if a < 0 else sorted({0, corner, corner + 5, 40})
    expected = sum(integrate.quad(integrand, *span, epsabs=0, epsrel=1e-11)[0] for span in pairwise(ends))
    assert expected < 1e-25 or level == -270
    assert QuadraticForm(*form).tails(level)[is_upper] == close(expected)


@given(st.integers(0, 2**32), st.floats(0.1, 30))
def test_a_level_has_the_tail_that_was_asked_for(seed, digits):
    rng = np.random.default_rng(seed)
    form = QuadraticForm(rng.standard_normal(4) * 10 ** rng.uniform(-4, 4, 4), 1, rng.exponential(9, 4))
    assert form.tails(form.level_exceeded(10**-digits))[1] == close(10**-digits)


@settings(max_examples=15)
@given(st.floats(-4, 4), st.floats(-2, 2), st.floats(-12, -0.1), st.floats(-50, 50))
def test_algebra_and_quadrature_agree(shift, spread, digits, unit):
    h = gaussian([0, shift * 10**unit], [100**unit, 100**unit * 4**spread])
    by_algebra, by_quadrature = (detect.neyman_pearson(h, 10**digits, method=m) for m in ("gaussian", "quadrature"))
    assert by_algebra.pd / by_algebra.pfa == close(by_quadrature.pd / by_quadrature.pfa, 1e-7)


@pytest.mark.parametrize("is_complex", [False, True])
def test_the_matched_filter(is_complex):
    rng = np.random.default_rng(0)
    root, signal = (rng.standard_normal((*shape, 2)) @ [1, 1j if is_complex else 0] for shape in ((4, 6), (4,)))
    cov, parts = root @ root.conj().T, 1 + is_complex
    rule, weights = detect.neyman_pearson(gaussian([0 * signal, signal], cov), 1e-6), np.linalg.solve(cov, signal)
    assert rule.pd == close(Q(stats.norm.isf(1e-6) - sqrt(parts * np.vdot(signal, weights).real)))
    assert rule.discriminant.linear == close(parts * weights)
    assert not rule.discriminant.quadratic.any()


@pytest.mark.parametrize(("size", "count"), [(1, 2), (7, 2), (5, 3)])
def test_large_batches_against_scipy(size, count):
    rng = np.random.default_rng(size)
    means, roots = rng.standard_normal((count, size)), rng.standard_normal((count, size, 2 * size))
    covs, x = roots @ roots.transpose(0, 2, 1), 3 * rng.standard_normal((140_001, size))
    logs = np.array([stats.multivariate_normal.logpdf(x, *law) for law in zip(means, covs, strict=True)]).T
    rule = detect.ml(gaussian(means, covs))
    assert np.array_equal(rule(x), logs.argmax(axis=1))
    assert np.allclose(rule.hypotheses.loglik(x), logs, 1e-11, 0)
    if count == 2:
        quadratic, linear, constant = rule.discriminant
        quadratic = np.diag(quadratic) if quadratic.ndim == 1 else quadratic
        assert np.allclose(((x @ quadratic) * x).sum(axis=1) + x @ linear + constant, logs[:, 1] - logs[:, 0], 0, 1e-9)
    x[139_000, -1] = np.inf
    with pytest.raises(es.DataError, match="index 139000 is infinite"):
        rule(x)


def test_a_record_takes_its_length_from_a_rival():
    h = H(["x[k] ~ Normal(0, 2)", "x[k] ~ Normal(s[k], 2)"], constants={"s": [1, 2, 2]})
    assert detect.ml(h).risk == close(Q(3 / 4))


def test_a_fluctuating_complex_target():
    noise = "x[k] ~ ComplexNormal({}, var=1) for k < 4"
    h = H([noise.format(0), "a ~ ComplexNormal(0, var=2); " + noise.format("a*exp(1j*k)")])
    assert (detect.neyman_pearson(h, 1e-9).pd, detect.roc(h).auc) == close((0.1, 0.9), 1e-8)


def test_a_bounded_ratio_keeps_its_digits():
    assert detect.neyman_pearson(gaussian(0, [2 * np.eye(2), np.eye(2)]), 1e-30).pd == close(2e-30)


def test_singular_covariances():
    flat = detect.ml(gaussian([[0, 0, 0], [1, 1, 0]], [FLAT, 2 * FLAT]))
    assert flat.confusion == close(detect.ml(gaussian([[0, 0], [1, 0]], [np.diag([1, 2]), np.diag([2, 4])])).confusion)
    with pytest.raises(es.DataError, match="impossible under all"):
        flat([1, 2, 3])
    apart = detect.ml(gaussian(0, [np.eye(3), FLAT]))
    assert (apart.risk, apart([[1, 1, 3], [1, 1.01, 3]]).tolist()) == (0, [1, 0])


# Rules of one's own, and sampling


def test_written_rules():
    h, record = H(LAPLACES), H(["x[k] ~ Normal(0, 1)", "x[k] ~ Normal(0, 2)"], n=10)
    assert detect.evaluate(h, "2 < x < 2.000001").pfa == close(exp(-2) * -np.expm1(-1e-6) / 2, 1e-8)
    assert detect.evaluate(h, lambda x: np.abs(x) > 50).pfa == close(exp(-50))
    assert detect.evaluate(h, detect.ml(H(SHIFT))).pm == close(exp(-0.5) / 2)
    assert detect.evaluate(record, "sum(x^2) > 100").pfa == close(stats.chi2.sf(100, 10))
    assert detect.evaluate(record, "abs(mean(x)) > 2").pd == close(2 * Q(sqrt(10)))


@pytest.mark.parametrize("laws", [("Normal(0, 1)", "Normal(1, 1.5)"), ("Gamma(2, rate=1)", "Gamma(2, rate=0.4)")])
def test_importance_sampling_covers_the_exact_answer(laws):
    h = H([f"x[k] ~ {law}" for law in laws], n=60)
    exact, sampled = (detect.map(h, method=method, trials=20_000) for method in ("exact", "montecarlo"))
    assert exact.pfa < 1e-3
    assert (np.abs(sampled.confusion - exact.confusion) <= sampled.error.confusion).all()
    assert sampled.error.pfa < 0.15 * exact.pfa
    rare = detect.neyman_pearson(h, 1e-15, method="montecarlo", trials=20_000)
    assert rare.pd == close(detect.neyman_pearson(h, 1e-15).pd, 0.08)


def test_what_sampling_cannot_resolve_is_not_reported():
    h = H([stats.multivariate_normal(np.zeros(3)), stats.multivariate_t(np.full(3, 30.0), df=50)])
    rule = detect.ml(h, trials=2000)
    with pytest.raises(PrecisionError, match=r"pm cannot be resolved.*below 0\.0035"):
        _ = rule.pm
    assert rule.confusion.mask.tolist() == [[False, True], [True, False]]
    assert (rule.to_dict()["pm"], rule.pd, rule.error.pd) == (None, 1, close(0.0035, 0.01))
    with pytest.raises(PrecisionError, match="threshold"):
        detect.neyman_pearson(H([stats.t(5, [0, 0, 0]), stats.t(5, [0.1, 0, 0])]), 1e-9, trials=2000)


@pytest.mark.parametrize(
    ("hypotheses", "design"),
    [
        (["x ~ Normal(0, 1)", "x ~ Normal(1, 2)", stats.laplace(3)], detect.minimax),
        ([*COUNTS, "x ~ Poisson(9)"], detect.minimax),
        (["x ~ Rayleigh(1)", "x ~ Rice(2, 1)"], lambda h: detect.bayes(h, [[0, "x^2"], [2, 0], [0.7, 0.7]])),
        (["x ~ VonMises(0, 2)", "x ~ VonMises(2, 1)"], detect.ml),
        (["x ~ Uniform(0, 2*pi)", "x ~ VonMises(6, 2)"], detect.ml),
        ([stats.uniform(-pi, 2 * pi), stats.vonmises(2, loc=3)], detect.ml),
        (["x[k] ~ Uniform(0, 2*pi) for k < 3", "x[k] ~ VonMises(0, 1)"], lambda h: detect.ml(h, trials=1e4)),
        ([stats.poisson(2), "s ~ Gamma(2, rate=0.5); x ~ Poisson(s)"], lambda h: detect.neyman_pearson(h, 0.1)),
        (["n ~ Poisson(2); x = n/2", "n ~ Poisson(4); x = n/2"], detect.minimax),
        ([stats.logistic(), stats.t(3, 1)], lambda h: detect.neyman_pearson(h, 0.05)),
        (["x ~ ComplexNormal(0, var=1)", "x ~ ComplexNormal(1 + 1j, var=2)"], detect.minimax),
        (["x[k] ~ Poisson(2) for k < 3", "x[k] ~ Poisson(2 + k) for k < 3"], lambda h: detect.neyman_pearson(h, 0.2)),
        (["a ~ Normal(0, 1); b ~ Exponential(rate=1)", "b ~ Exponential(rate=2); a ~ Normal(1, 2)"], detect.map),
        (["x[k] ~ Laplace(0, 1) for k < 6", "x[k] ~ Laplace(cos(k), 1) for k < 6"], lambda h: detect.ml(h, trials=1e4)),
        (["x[k] ~ Normal(0, 1) for k < 3"] * 2, lambda h: detect.evaluate(h, "max(x) > 1", trials=1e4)),
    ],
)
def test_simulation_agrees_with_the_stated_rates(hypotheses, design):
    h, trials = H(hypotheses), 20_000
    rule = design(h)
    decided = [rule(h.sample(trials, truth, seed=truth), seed=7) for truth in range(len(h))]
    seen, stated = (
        np.transpose([np.bincount(own, minlength=len(rule.confusion)) / trials for own in decided]),
        rule.confusion,
    )
    assert (np.abs(seen - stated) <= 4 * np.sqrt(stated * (1 - stated) / trials) + rule.error.confusion + 1e-4).all()
    assert json.loads(json.dumps(rule.to_dict()))["risk"] == rule.risk


def test_opposite_angles_from_scipy_are_confused_on_both_sides():
    rule = detect.ml(H([stats.vonmises(2), stats.vonmises(2, loc=pi)]))
    assert (rule.pfa, rule.pm) == close((2 * stats.vonmises.sf(pi / 2, 2),) * 2)
    assert rule([3, 3 + 2 * pi, -2 * pi]).tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("means", "covs", "each_mean", "each_cov"),
    [
        ([[0, 0], [1, 1]], [[2, 1], [1, 2]], [[0, 0], [1, 1]], [[[2, 1], [1, 2]]] * 2),
        ([[0, 0], [1, 1]], [[1, 2], [3, 4]], [[0, 0], [1, 1]], [[1, 2], [3, 4]]),
        (pl.DataFrame({"a": [0, 1], "b": [2, 3]}), 1, [[0, 2], [1, 3]], [1, 1]),
        ([0, 1, 2], np.eye(3), [[0] * 3, [1] * 3, [2] * 3], [1] * 3),
        ([1, 2, 3], [np.eye(3), 2 * np.eye(3)], [[1, 2, 3]] * 2, [1, 2]),
        ([[0, 0, 0], [1, 1, 1]], [1, 2, 3], [[0] * 3, [1] * 3], [[1, 2, 3]] * 2),
    ],
)
def test_a_mean_or_a_covariance_may_be_shared(means, covs, each_mean, each_cov):
    x = np.arange(len(each_mean[0])) / 3
    expected = [stats.multivariate_normal.logpdf(x, mean, cov) for mean, cov in zip(each_mean, each_cov, strict=True)]
    assert gaussian(means, covs).loglik(x) == close(expected)


def test_formulas_with_a_long_decimal_are_found():
    rule = detect.ml(H(["x ~ Normal(0, 1.4142135623731)", "x ~ Normal(1, 1)"]))
    assert float(rule.formulas["pfa"]) == close(rule.pfa)


def test_formulas_do_not_depend_on_numbers_met_before():
    earlier = H([f"x ~ Normal(0, {sqrt(11)!r})", "x ~ Normal(0, 1)"])
    later = detect.ml(H(["x ~ Normal(0, var=11)", "x ~ Normal(0, 1)"])).formulas["statistic"]
    assert later.has(sp.log(11))
    assert len(earlier) == 2


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_an_integrated_density_keeps_its_digits_far_out(scale):
    h = H(["x ~ Rayleigh(s)", "a ~ Rayleigh(s/2); x ~ Rice(a, s)"], constants={"s": scale})
    assert detect.neyman_pearson(h, 1e-100).pd == close(1e-80)


# Results and refusals


def test_results_show_themselves():
    h = H(COUNTS, priors=[0.9, 0.1])
    rule = detect.neyman_pearson(h, 0.1)
    assert "Decide 1 if x >= 5." in repr(rule)
    assert "Poisson(5)" in h._repr_html_()
    assert h.posterior(np.zeros((2, 3)))[1, 2] == close(np.array([9, exp(-3)]) / (9 + exp(-3)))
    assert [patch.get_label() for patch in rule.plot().patches] == ["decide 0", "drawn", "decide 1"]
    assert detect.ml(gaussian([[0, 0], [1, 1]], 1)).plot().lines[0].get_xdata()[0] == 0
    pyplot.close("all")
    with pytest.raises(ValueError, match="read-only"):
        rule.confusion[0, 0] = 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: H(SHIFT, priors=[0.5, 0.6]), "sum to 1.1"),
        (lambda: H(SHIFT, priors=[1.5, -0.5]), r"priors\[1\]"),
        (lambda: H(SHIFT, priors=[1]), "2 real numbers"),
        (lambda: H(SHIFT[:1]), "from 2"),
        (lambda: H([SHIFT[0], "y ~ Normal(0, 1)"]), "different variables.*observes x.*observes y"),
        (lambda: H([SHIFT[0], stats.multivariate_normal([0, 0])]), "different variables.*2 real values"),
        (lambda: H([SHIFT[0], "x ~ Normal(m, 1)"]), "hypothesis 1: .*m has no value"),
        (lambda: H(SHIFT, constants={"m": 1}), "no hypothesis uses"),
        (lambda: H([SHIFT[0], 3]), "not int"),
        (lambda: H(["x[k] ~ Normal(0, 1)"] * 2), "no length"),
        (lambda: gaussian(0, [np.eye(2), [[1, 2], [2, 1]]]), r"covs\[1\] is not positive"),
        (lambda: gaussian([[0, 0], [1, 1]], [[1, 2], [2, 1]]), "shared covariance is not positive"),
        (lambda: H(["x ~ Normal(0, 3)", "x ~ VonMises(1, 2)"]), "an angle, but under another"),
        (lambda: detect.ml(H(["x ~ Uniform(0, 2*pi)", "x ~ VonMises(4, 2)"]))(-1), "not within 0 to 2"),
        (lambda: H([stats.poisson(2, loc=0.5), stats.poisson(3)]), "loc must be a whole number"),
        (lambda: detect.roc_from_scores(["0", "1"], [1, 2]), "labels are '0', '1'"),
        (lambda: detect.bayes(H(SHIFT), [[0, 1, 1], [1, 0, 1]]), "has 3 columns.*Transpose"),
        (lambda: detect.bayes(H(SHIFT), [[0, inf], [1, 0]]), r"costs\[0\]\[1\] is inf"),
        (lambda: detect.bayes(H(["x ~ Cauchy(0, 1)"] * 2), [["x^2", "x^2"]]).risk, "infinite"),
        (lambda: detect.ml(H(RAMPS))([0.5, 3]), "3 at index 1 is impossible under all"),
        (lambda: detect.neyman_pearson(H(COUNTS), 0.1)([1, 2.5]), "2.5 at index 1 is impossible"),
        (lambda: detect.ml(H(SHIFT))([1, np.nan]), "index 1 is missing"),
        (lambda: detect.neyman_pearson(H(SHIFT), 1.5), "pfa must be"),
        (lambda: detect.neyman_pearson(H(SHIFT * 2), 0.1), "two hypotheses"),
        (lambda: detect.ml(H(LAPLACES), method="gaussian"), "not available"),
        (lambda: detect.evaluate(H(LAPLACES), "x").pfa, "whole number"),
        (lambda: detect.ml(H(LAPLACES))([1, 1e17]), "index 1 lies so far out"),
        (lambda: H(["z ~ ComplexNormal(0, var=1); x = abs(z)"] * 2), "hypothesis 0: .*density is unknown"),
        (lambda: H(SHIFT, n=3), "no hypothesis has a record"),
        (lambda: detect.map(SHIFT), "Wrap the list"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(es.EstimoError, match=message):
        call()


@pytest.mark.parametrize("arc", ["-pi, pi", "0, 2*pi", "2, 5"])
def test_a_uniform_part_of_an_angle_is_periodic_too(arc):
    texts = [f"x ~ Mixture([0.5, 0.5], [VonMises(3, 2), Uniform({arc})])", "x ~ VonMises(-2.5, 4)"]
    hypotheses, width = es.Hypotheses(texts), 3 if arc == "2, 5" else 2 * np.pi
    densities = np.exp(hypotheses.loglik(-3 + 2 * np.pi * np.arange(-1, 2))[:, 0])
    assert densities == pytest.approx((stats.vonmises.pdf(-3, 2, loc=3) + 1 / width) / 2)
    assert es.detect.ml(hypotheses).confusion.sum(axis=0) == pytest.approx(1)
    with pytest.raises(es.ModelError, match="makes this observation an angle"):
        es.Hypotheses([texts[0].replace("Uniform", "Normal"), texts[1]])


@pytest.mark.parametrize("rival", ["x ~ Normal(1, 1)", "x ~ Normal(0, 1.5)"])
def test_thresholds_far_in_the_tail_are_in_the_plot(rival):
    detector = es.detect.neyman_pearson(es.Hypotheses(["x ~ Normal(0, 1)", rival]), pfa=1e-12)
    ax, edges = detector.plot(Figure().subplots()), np.ravel(detector.regions[1])
    (left, right), edges = ax.get_xlim(), edges[np.isfinite(edges)]
    assert left < edges.min() <= edges.max() < right == ax.lines[0].get_xdata().max()


def test_a_threshold_that_would_flatten_the_plot_is_in_its_legend():
    detector = es.detect.evaluate(es.Hypotheses(["x ~ Cauchy(0, 1)", "x ~ Cauchy(1, 1)"]), "x > 1e6")
    ax = detector.plot(Figure().subplots())
    assert ax.get_xlim()[1] < 1e3
    assert "threshold at 1e+06" in ax.get_legend_handles_labels()[1]


@pytest.mark.parametrize(
    ("texts", "unit"),
    [
        (("Normal(1e308, 1e306)", "Normal(1.1e308, 1e306)"), 1e308),
        (("Uniform(0, 1.7e308)", "Uniform(1e308, 1.79e308)"), 1e308),
        (("Normal(0, 1e-300)", "Normal(1e-300, 1e-300)"), 1e-300),
    ],
)
def test_values_at_the_ends_of_the_floats_are_plotted_in_a_unit(texts, unit):
    ax = detect.ml(H([f"x ~ {text}" for text in texts])).plot(Figure().subplots())
    assert ax.get_xlabel() == f"x, in units of {unit:g}"
    assert len(ax.get_xticks()) > 2
    x, density = ax.lines[0].get_data()
    assert np.trapezoid(np.ravel(density), np.ravel(x)) == close(1, 0.02)


def test_a_ratio_near_the_end_of_the_floats_is_plotted_in_a_unit():
    ax = gaussian([[1e154, 0], [0, 0]], 1).plot(Figure().subplots())
    assert ax.get_xlabel().endswith("in units of 1e+307")
    assert ax.patches[0].get_data().edges[[0, -1]] == close([-5, 5])


def test_a_region_that_lies_within_the_rounding_of_a_peak_has_its_size():
    h = gaussian([0, 1], [1, 1 / 16])
    assert detect.neyman_pearson(h, 1e-9, method="quadrature").pd == close(detect.neyman_pearson(h, 1e-9).pd, 1e-6)


def test_a_detector_that_has_sampled_can_be_pickled():
    rule = detect.evaluate(H(["x[k] ~ Laplace(0, 1)", "x[k] ~ Laplace(1, 1)"], n=3), "median(x) > 0.5", trials=4000)
    tail = exp(-0.5) / 2
    assert abs(rule.pfa - (3 * tail**2 - 2 * tail**3)) < rule.error.pfa
    assert pickle.loads(pickle.dumps(rule)).pfa == rule.pfa


@given(
    st.floats(-1, 1), st.floats(-100, 100), st.sampled_from([np.sign, np.cbrt, np.tanh, np.expm1, lambda gap: gap**3])
)
def test_a_root_is_found_to_its_last_digits(place, digits, shape):
    unit = 10**digits
    found = root_between(lambda x: float(shape(x / unit - place)), -1.5 * unit, 2 * unit)
    assert found / unit == pytest.approx(place, rel=2e-15, abs=1e-90)


def test_a_root_is_found_beside_infinite_and_erratic_values():
    assert root_between(lambda x: inf if x > 2 else x - 1, 3, 0) == close(1, 1e-15)
    assert root_between(lambda x: -1e-200 if x < 0.1 else 1e100 if x < 0.9 else 1e-200, 0, 1) == close(0.1, 2e-15)


@pytest.mark.parametrize("function", [lambda x: x + 1, lambda x: 1.0, lambda x: np.nan if 0 < x < 1 else x - 0.5])
def test_a_root_is_not_made_up(function):
    with pytest.raises(PrecisionError, match="could not be found"):
        root_between(function, 0, 1)


@pytest.mark.parametrize(
    ("texts", "greatest_ratio"),
    [
        (["x ~ Cauchy(0, 1)", "x ~ Cauchy(2, 1)"], (1 + sqrt(2)) ** 2),
        (["x ~ Normal(0, 2)", "x ~ Normal(1, 1)"], 2 * exp(1 / 6)),
        (["x ~ Uniform(0, 1)", "x ~ Beta(2, 1)"], 2),
    ],
)
def test_a_region_of_few_floats_keeps_its_digits(texts, greatest_ratio):
    rule = detect.neyman_pearson(H(texts), 1e-12, method="quadrature")
    assert (rule.pfa, rule.pd, rule.randomization) == (close(1e-12), close(1e-12 * greatest_ratio), 0)
    ((low, high),) = rule.regions[1]
    rounded = (high - low) * exp(H(texts).loglik((low + high) / 2)[0])
    assert abs(rounded - rule.pfa) <= rule.error.pfa < 1e-15


def test_an_roc_is_traced_up_to_a_peak_of_the_ratio():
    curve = detect.roc(H(["x ~ Normal(0, 2)", "x ~ Normal(0, 1)"]), method="quadrature")
    assert curve.auc == pytest.approx(2 / pi * np.arctan(2), abs=1e-8)
    rare = curve.pfa[(curve.pfa > 1e-5) & (curve.pfa < 0.1)]
    assert rare[0] < 3e-5
    assert (rare[1:] <= 2 * rare[:-1]).all()
