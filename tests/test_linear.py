"""Linear estimators from moments, samples and models."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import estimo as es
from estimo.engines.gaussian.laws import law_moments, moments_of_factor
from estimo.estimate import lmmse
from estimo.model import problem_of
from tests.truth import exact_fit


def close(value, rel=1e-9, abs=1e-11):
    return pytest.approx(np.asarray(value), rel=rel, abs=abs)


def figures(estimator):
    return [estimator.offset, *estimator.weights, estimator.mse]


def from_moments(mean_s, mean_x, var_s, cov_x, cov_sx):
    weights = np.linalg.solve(np.atleast_2d(cov_x), np.atleast_1d(cov_sx))
    return [mean_s - weights @ (mean_x + 0 * weights), *weights, var_s - weights @ np.atleast_1d(cov_sx)]


def alike(count, mean_s, mean_x, var_s, shared, own, cov_sx):
    """For elements that have the covariance `shared`, and the variance `shared + own`."""
    return from_moments(mean_s, mean_x, var_s, shared + own * np.eye(count), np.full(count, cov_sx))


def test_exercise_1_19():
    moments = es.Moments.from_raw(
        mean_s=1 / 2, mean_x=[1, 0], raw_s=4, raw_x=[[3 / 2, 1 / 2], [1 / 2, 2]], raw_sx=[1, 2]
    )
    estimator = lmmse(moments)
    assert figures(estimator) == close([1 / 2, 0, 1, 7 / 4])
    assert estimator([3, 1]) == close(3 / 2)
    assert (moments.cov_s, *moments.cov_sx, *moments.cov_x.ravel()) == close([15 / 4, 1 / 2, 2, 1 / 2, 1 / 2, 1 / 2, 2])


@pytest.mark.parametrize(
    "known",
    [
        es.Moments.from_raw(mean_s=0, mean_x=1, raw_s=1, raw_x=2, raw_sx=1 / 2),
        es.Moments(mean_s=0, mean_x=1, cov_s=1, cov_x=1, cov_sx=1 / 2),
        es.Model("s, x ~ MultivariateNormal([0, 1], [[1, 1/2], [1/2, 1]])"),
        es.Model("s ~ Uniform(-sqrt(3), sqrt(3)); x ~ Laplace(1 + s/2, sqrt(3/8))"),
    ],
    ids=["raw", "central", "normal", "uniform and Laplace"],
)
def test_problem_1_3(known):
    assert figures(lmmse(known)) == close([-1 / 2, 1 / 2, 3 / 4])
    assert lmmse(known)([[1, 3]]) == close([[0, 1]])


@pytest.mark.parametrize("method", [None, "gaussian", "quadrature"])
def test_example_1_17(method):
    model = es.Model("s ~ Normal(0, var=vs); r ~ Normal(0, var=vr); x = s + r", constants={"vs": 2, "vr": 0.5})
    estimator = lmmse(model, method)
    assert (*estimator([0, -3]), estimator.mse) == close([0, -2.4, 0.4])
    assert estimator.method == (method or "gaussian")


MODELS = [
    ("p(s, x) = 1/x for 0 < s < x < 1", [0, 1 / 2, 1 / 36]),
    ("s ~ Uniform(0, 1); r ~ Uniform(-1/4, 1/4); x = s + r", [0.1, 0.8, 1 / 60]),
    ("s ~ Beta(2, 3); x ~ Binomial(10, s)", [2 / 15, 1 / 15, 1 / 75]),
    ("s ~ Poisson(20); x ~ Binomial(s, 0.25)", [15, 1, 15]),
    ("b ~ Bernoulli(0.5); s = 2*b - 1; x ~ Normal(s, 1)", [0, 1 / 2, 1 / 2]),
    ("s ~ Normal(1, 1); r ~ Normal(0, 1); x = s^2 + r", from_moments(1, 2, 1, 7, 2)),
    ("s ~ Normal(1, 1); h ~ Normal(1, 0.5); r ~ Normal(0, 1); x = h*s + r", from_moments(1, 1, 1, 2.5, 1)),
    ("s ~ Normal(0, 1); r ~ Normal(0, 1); x = sign(s + r)", [0, np.pi**-0.5, 1 - 1 / np.pi]),
    ("z ~ Normal(0, 1); s = exp(z); x ~ Normal(z, 1)", from_moments(np.e**0.5, 0, np.e**2 - np.e, 2, np.e**0.5)),
    ("p(s) = 2*s for 0 < s < 1; p(r) = 1 - abs(r) for -1 < r < 1; x = s + r", [1 / 2, 1 / 4, 1 / 24]),
    ("s ~ Uniform(1, 2); x[k] ~ Uniform(0, s) for k < 3", alike(3, 3 / 2, 3 / 4, 1 / 12, 1 / 48, 7 / 36, 1 / 24)),
    ("s ~ Gamma(3, rate=2); x[k] ~ Poisson(s) for k < 4", [1 / 2, *[1 / 6] * 4, 1 / 4]),
]
RECORDS = [
    ("s ~ Gamma(2.5, rate=1); x[k] ~ Exponential(rate=s) for k < 5", alike(5, 2.5, 2 / 3, 2.5, 8 / 9, 4 / 3, -2 / 3)),
    ("s ~ Gamma(3, rate=1); p(x[k] | s) = s*exp(-s*x[k]) for x[k] > 0, k < 5", alike(5, 3, 0.5, 3, 0.25, 0.5, -0.5)),
    ("s ~ Gamma(3, rate=1); u[k] ~ Gamma(2, scale=s); x[k] ~ Poisson(u[k]) for k < 3", alike(3, 3, 6, 3, 12, 30, 6)),
    ("s ~ Normal(1, 1); h[k] ~ Normal(1, 0.5); x[k] ~ Laplace(h[k]*s, 1) for k < 300", alike(300, 1, 1, 1, 1, 2.5, 1)),
    ("s ~ Laplace(0, 1); r[k] ~ Normal(0, 1); x[k] = s + r[k]^2 for k < 9", alike(9, 0, 1, 2, 2, 2, 2)),
    ("s ~ Normal(1, 1); u[k] ~ Normal(s, 1); x[k] ~ Normal(u[k]^2, 1) for k < 3", alike(3, 1, 3, 1, 6, 11, 2)),
    (
        "s ~ Normal(0, 1); r[k] ~ Normal(0, 1); x[k] = sign(s + r[k]) for k < 4",
        alike(4, 0, 0, 1, 1 / 3, 2 / 3, np.pi**-0.5),
    ),
    ("p(s, x, y) = 6 for s > 0, x > 0, y > 0, s + x + y < 1", [1 / 2, -1 / 2, -1 / 2, 1 / 40]),
    ("s ~ StudentT(2.1, 0, 1); x ~ Normal(s, 1)", [0, 21 / 22, 21 / 22]),
]


@pytest.mark.parametrize(("text", "truth"), MODELS + RECORDS, ids=lambda value: str(value)[:60])
def test_models(text, truth):
    estimator = lmmse(es.Model(text))
    assert figures(estimator) == close(truth)
    assert estimator.method != "montecarlo"


@pytest.mark.parametrize(("text", "truth"), MODELS[1:], ids=lambda value: str(value)[:60])
def test_quadrature_agrees(text, truth):
    assert figures(lmmse(es.Model(text), "quadrature")) == close(truth, 1e-8, 1e-9)


def test_monte_carlo_says_so():
    estimator = lmmse(es.Model("s ~ Normal(1, 1); u[k] ~ Normal(s, 1); x[k] = u[k] + u[k]^2 for k < 3"))
    assert estimator.method == "montecarlo"
    assert figures(estimator) == close(alike(3, 1, 4, 1, 11, 15, 3), 0.05)
    assert figures(lmmse(es.Model(MODELS[1][0]), "montecarlo")) == close(MODELS[1][1], 0.02)


@pytest.mark.parametrize(
    "law",
    [
        *("Normal(1, 2)", "Uniform(1, 4)", "Laplace(1, 2)", "StudentT(5, 1, 2)", "Exponential(rate=2)"),
        *("Gamma(3, scale=2)", "Beta(2, 5)", "Rayleigh(2)", "LogNormal(1, 0.5)", "Weibull(1.5, 2)", "Pareto(5, 2)"),
        *(
            "Poisson(3)",
            "Bernoulli(0.3)",
            "Binomial(7, 0.3)",
            "Geometric(0.3, start=1)",
            "Categorical([0.2, 0.5, 0.3])",
        ),
        "Mixture([0.3, 0.7], [Normal(0, 1), Uniform(2, 3)])",
    ],
)
def test_the_formulas_for_moments_match_the_densities(law):
    (factor,) = problem_of(es.Model(f"s ~ {law}")).spec.factors
    with np.errstate(all="ignore"):
        assert [part.value for part in law_moments(factor.source)] == close(moments_of_factor(factor, {}))


def test_a_record_that_is_not_linear_in_the_target():
    def tone(s):
        return np.r_[s, np.cos(2 * np.pi * s * np.arange(24))]

    mean = integrate.quad_vec(tone, 0.1, 0.3, epsrel=1e-13)[0] / 0.2
    cov = integrate.quad_vec(lambda s: np.outer(tone(s) - mean, tone(s) - mean), 0.1, 0.3, epsrel=1e-13)[0] / 0.2
    truth = from_moments(mean[0], mean[1:], cov[0, 0], cov[1:, 1:] + np.eye(24) / 4, cov[0, 1:])
    assert figures(lmmse(es.Model("s ~ Uniform(0.1, 0.3); x[k] ~ Normal(cos(2*pi*s*k), 0.5)"), n=24)) == close(truth)


def test_a_record_of_any_length():
    model = es.Model("s ~ Gamma(3, rate=2); x[k] ~ Poisson(s)")
    estimator = lmmse(model)
    assert [estimator([4, 0, 2]), estimator([1]), estimator(np.ones(100_000))] == close([1.8, 4 / 3, 100_003 / 100_002])
    assert lmmse(model, n=2).weights == close([1 / 4, 1 / 4])
    assert estimator.to_dict()["weights"] is None
    with pytest.raises(es.DataError, match="Pass n="):
        _ = estimator.weights


def test_parameters_without_a_value_wait_for_the_call():
    estimator = lmmse(es.Model("s ~ Laplace(0, b); x ~ Normal(s, 1)"))
    assert "estimate of s = 2*b**2*x/(2*b**2 + 1)" in repr(estimator)
    with pytest.raises(es.ModelError, match="b has no value"):
        estimator(1)


def test_a_vector_target():
    t, prior = np.array([0, 1, 3.0]), np.diag([1 / 12, 2])
    model = es.Model("a ~ Uniform(0, 1); b ~ Laplace(0, 1); x[k] ~ Laplace(a + b*t[k], 1)", ["a", "b"], None, {"t": t})
    H, estimator = np.c_[np.ones(3), t], lmmse(model)
    weights = prior @ H.T @ np.linalg.inv(H @ prior @ H.T + 2 * np.eye(3))
    assert estimator.weights == close(weights)
    assert estimator.error_cov == close(prior - weights @ H @ prior)
    assert estimator.mse == close(np.trace(estimator.error_cov))
    assert estimator([t, -t]) == close(estimator.offset + [t, -t] @ weights.T)


def test_complex_models():
    estimator = lmmse(es.Model("a ~ Uniform(0, 2*pi); s = exp(1j*a); x ~ ComplexNormal(s*(1 + 1j) + 3, var=1)"))
    assert figures(estimator) == close([-1 + 1j, (1 - 1j) / 3, 1 / 3])
    assert figures(lmmse(es.Moments(1j, 2, cov_s=2, cov_x=4, cov_sx=2j))) == close([0, 0.5j, 1])


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (es.Model.from_distributions(stats.gamma(3, scale=0.5), stats.poisson), [1, 1 / 3, 1 / 2]),
        (es.Model.from_distributions(stats.Normal(), lambda s: stats.Normal(mu=s, sigma=1)), [0, 1 / 2, 1 / 2]),
        (
            es.Model.from_distributions(stats.laplace(), lambda s: stats.norm(s[..., None] * [1, 2], 1)),
            [0, 2 / 11, 4 / 11, 2 / 11],
        ),
        (es.Model.from_logpdf(lambda s, x: stats.norm.logpdf(s, 1) + stats.norm.logpdf(x, s)), [1 / 2, 1 / 2, 1 / 2]),
        (es.Gaussian.linear([1, 2], cov_s=2, cov_noise=1), [0, 2 / 11, 4 / 11, 2 / 11]),
    ],
)
def test_other_ways_to_state_a_model(model, truth):
    assert figures(lmmse(model)) == close(truth)


@pytest.mark.parametrize(
    ("text", "weight", "mse"),
    [
        ("s ~ Laplace(1e9, 1); x ~ Laplace(s, 1e-6)", 1 / (1 + 1e-12), 2e-12 / (1 + 1e-12)),
        ("s ~ Uniform(0, 1e-9); r ~ Normal(0, 1e-18); x = s^2 + r", 1e9 * 15 / 196, 1e-18 * 181 / 2352),
        ("p(s, x) = 5e4 for 0 < x < 1, x - 1e-5 < s < x + 1e-5", 1, 1e-10 / 3),
    ],
)
def test_small_errors_and_odd_units_keep_their_digits(text, weight, mse):
    assert figures(lmmse(es.Model(text)))[1:] == close([weight, mse], abs=0)


@pytest.mark.parametrize(
    "known",
    [
        es.Moments(0.5, [0.5, 1, 7], 1 / 12, [[1 / 6, 1 / 3, 0], [1 / 3, 2 / 3, 0], [0, 0, 0]], [1 / 12, 1 / 6, 0]),
        es.Model("s ~ Uniform(0, 1); r ~ Uniform(-0.5, 0.5); x = s + r; y = 2*s + 2*r; z = 7 + r - r"),
    ],
)
def test_redundant_observations(known):
    estimator = lmmse(known)
    assert (estimator([0.9, 1.8, 7]), estimator.mse) == close([0.7, 1 / 24])
    assert np.abs(estimator.weights).max() < 1


@given(st.integers(0, 10**6), st.booleans(), st.integers(-9, 9), st.sampled_from([0, 1e9]))
def test_samples_give_the_least_squares_fit(seed, is_complex, exponent, offset):
    rng = np.random.default_rng(seed)
    white = rng.standard_normal((40, 4)) + (1j * rng.standard_normal((40, 4)) if is_complex else 0)
    x, s = (white[:, :3] + offset) * 10.0**exponent, white @ [1, -2, 0.5, 0.1] + offset
    params, _, variance = exact_fit(np.c_[np.ones(40), x], s)
    estimator = lmmse(es.Moments.from_samples(s, x))
    assert figures(estimator) == close([*params, variance * 36 / 40], abs=0)


def test_the_moments_of_samples():
    rng = np.random.default_rng(0)
    s, x = rng.standard_normal((50, 2)) + 1j * rng.standard_normal((50, 2)), rng.standard_normal(50)
    moments, cov = es.Moments.from_samples(s, x, ddof=1), np.cov(s, x, rowvar=False)
    assert (*moments.mean_s, moments.mean_x) == close([*s.mean(axis=0), x.mean()])
    assert (*moments.cov_s.ravel(), *moments.cov_sx, moments.cov_x) == close([*cov[:2, :2].ravel(), *cov[:, 2]])
    assert lmmse(moments)(x).shape == (50, 2)


def test_samples_with_redundant_or_nearly_redundant_columns():
    rng = np.random.default_rng(1)
    a, b, noise = rng.standard_normal((3, 200))
    s = a + b + noise
    plain = lmmse(es.Moments.from_samples(s, np.c_[a, b]))
    for x, accuracy in (np.c_[a, b, a - b, 0 * a + 3], 1e-12), (np.c_[a + 1e6, 0.3 * (a + 1e6), b], 1e-8):
        estimator = lmmse(es.Moments.from_samples(s, x))
        assert (estimator.mse, *estimator(x)) == close([plain.mse, *plain(np.c_[a, b])], accuracy, accuracy)
    assert lmmse(es.Moments.from_samples(s, np.c_[a, a + 1e-9 * b])).mse == close(plain.mse, 1e-6)
    assert lmmse(es.Moments.from_samples(s[:3], rng.standard_normal((3, 5)))).mse == close(0)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: lmmse(es.Model("s ~ Normal(0, 1); x[k] ~ Cauchy(s, 1)")), es.NoEstimate, "no finite variance"),
        (lambda: lmmse(es.Model("s ~ StudentT(2, 0, 1); x ~ Normal(s, 1)")), es.NoEstimate, "no finite variance"),
        (lambda: lmmse(es.Model("s ~ Gamma(2, rate=1); x ~ Exponential(rate=s)")), es.NoEstimate, "no finite"),
        (lambda: lmmse(es.Model("p(s) = 2/s^3 for s > 1; x ~ Normal(s, 1)")), es.NoEstimate, "no finite"),
        (lambda: lmmse(es.Model.from_distributions(stats.norm(), stats.cauchy)), es.NoEstimate, "no finite"),
        (lambda: lmmse(es.Model("s ~ Normal(4, 1); r ~ Normal(0, 1); x = log(s) + r")), es.ModelError, "undefined"),
        (lambda: lmmse(es.Model("s ~ Normal(x, 1)")), es.ModelError, "conditional on x"),
        (lambda: lmmse(es.Model("x ~ Normal(s, 1)")), es.ModelError, "needs a prior"),
        (lambda: lmmse(es.Model(MODELS[0][0]), "gaussian"), es.ModelError, "no integration"),
        (lambda: lmmse(es.Model(MODELS[1][0]), n=3), es.DataError, "no record"),
        (lambda: lmmse(es.Model(MODELS[1][0]), "quadratur"), es.ModelError, "Did you mean"),
        (lambda: lmmse(es.Model("s ~ Beta(2, 2); x[k] ~ Normal(sin(s*k), 1)"), n=9999), es.ModelError, "at most"),
        (lambda: lmmse(np.ones(3)), es.ModelError, "from_samples"),
        (lambda: lmmse(es.Moments(0, 0, 1, 2, 1), "montecarlo"), es.ModelError, "not available"),
        (lambda: es.Moments(0, 0, 1, 1, 2), es.ModelError, "too large"),
        (lambda: es.Moments.from_raw(2, 0, 1, 1, 0), es.ModelError, "not the variance"),
        (lambda: es.Moments.from_raw(0, 1e7, 1, 1e14 + 2.1, 1), es.PrecisionError, "lost in the rounding"),
        (lambda: es.Moments.from_raw(0, 1e9, 1, 1e18 + 2, 1), es.PrecisionError, "lost in the rounding"),
        (lambda: es.estimate.constrained(es.Moments(0, 0, 1, 2, 1), "w*x"), es.ModelError, "lmmse alone"),
        (lambda: es.Moments.from_samples([1, 2, 3], [1, 2]), es.DataError, "3 rows"),
        (lambda: es.Moments.from_samples([1], [1]), es.DataError, "Too few"),
        (lambda: es.Moments.from_samples([1, 2, 3], [1, np.nan, 2]), es.DataError, "Row 1"),
    ],
)
def test_refusals(build, error, words):
    with pytest.raises(error, match=words):
        build()


def test_results_print_plot_convert_and_can_be_assessed():
    moments, model = es.Moments(1, 2, cov_s=2, cov_x=4, cov_sx=2), es.Model(MODELS[1][0])
    assert json.loads(json.dumps(moments.to_dict())) == {"mean_s": 1, "mean_x": 2, "cov_s": 2, "cov_x": 4, "cov_sx": 2}
    assert "Moments of scalar s" in repr(moments)
    assert moments.plot().lines[0].get_ydata() == close([0.5**0.5])
    estimator = pickle.loads(pickle.dumps(lmmse(model)))
    assert "mean squared error 0.016666667" in repr(estimator)
    assert json.loads(json.dumps(estimator.to_dict()))["weights"] == close([0.8])
    x, estimates = estimator.plot().lines[0].get_data()
    assert estimates == close(0.1 + 0.8 * x)
    assert es.assess(estimator, model).mse == close(1 / 60, 1e-7)
    assert es.assess(lmmse(moments), moments.gaussian()).mse == close(1, 1e-7)
