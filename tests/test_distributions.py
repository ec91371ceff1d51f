"""Each named distribution against SciPy's: as a prior, as a likelihood and as a sampler."""

import numpy as np
import pytest
from scipy import stats

import estimo as es

CONTINUOUS = {
    "Normal(1.5, 2)": stats.norm(1.5, 2),
    "Normal(-3, var=0.25)": stats.norm(-3, 0.5),
    "Normal(1e9, 1e-2)": stats.norm(1e9, 1e-2),
    "Normal(0, 1e-120)": stats.norm(0, 1e-120),
    "Normal(3e120, 1e120)": stats.norm(3e120, 1e120),
    "Uniform(-1, 4)": stats.uniform(-1, 5),
    "Laplace(2, 0.3)": stats.laplace(2, 0.3),
    "Cauchy(3, 2)": stats.cauchy(3, 2),
    "StudentT(2.5, 1, 3)": stats.t(2.5, 1, 3),
    "StudentT(1.1, 1, 3)": stats.t(1.1, 1, 3),
    "StudentT(200, 1, 3)": stats.t(200, 1, 3),
    "Exponential(rate=4)": stats.expon(scale=0.25),
    "Exponential(scale=4e8)": stats.expon(scale=4e8),
    "Gamma(3, rate=2)": stats.gamma(3, scale=0.5),
    "Gamma(0.3, scale=2)": stats.gamma(0.3, scale=2),
    "Gamma(1.5, scale=1e-9)": stats.gamma(1.5, scale=1e-9),
    "Gamma(1e4, rate=2)": stats.gamma(1e4, scale=0.5),
    "Beta(2, 5)": stats.beta(2, 5),
    "Beta(0.5, 0.5)": stats.beta(0.5, 0.5),
    "Beta(3, 0.2)": stats.beta(3, 0.2),
    "Beta(3000, 1.5)": stats.beta(3000, 1.5),
    "Rayleigh(2)": stats.rayleigh(scale=2),
    "Rice(3, 0.5)": stats.rice(6, scale=0.5),
    "Rice(0, 2)": stats.rayleigh(scale=2),
    "LogNormal(1, 0.5)": stats.lognorm(0.5, scale=np.e),
    "LogNormal(0, 3)": stats.lognorm(3),
    "LogNormal(-30, 1e-2)": stats.lognorm(1e-2, scale=np.exp(-30)),
    "Weibull(1.7, 2)": stats.weibull_min(1.7, scale=2),
    "Weibull(0.4, 2)": stats.weibull_min(0.4, scale=2),
    "Weibull(60, 2)": stats.weibull_min(60, scale=2),
    "Pareto(3, 2)": stats.pareto(3, scale=2),
    "Pareto(1.05, 2)": stats.pareto(1.05, scale=2),
    "Pareto(1, 2)": stats.pareto(1, scale=2),
    "Pareto(2, 2)": stats.pareto(2, scale=2),
    "VonMises(0.5, 3)": stats.vonmises_line(3, 0.5),
}
DISCRETE = {
    "Poisson(3.5)": stats.poisson(3.5),
    "Poisson(1e4)": stats.poisson(1e4),
    "Bernoulli(0.3)": stats.bernoulli(0.3),
    "Binomial(12, 0.35)": stats.binom(12, 0.35),
    "Binomial(5000, 0.01)": stats.binom(5000, 0.01),
    "Geometric(0.2, start=1)": stats.geom(0.2),
    "Geometric(0.001, start=0)": stats.geom(0.001, loc=-1),
    "Categorical([0.2, 0, 0.45, 0.35])": stats.rv_discrete(values=([0, 1, 2, 3], [0.2, 0, 0.45, 0.35]))(),
}
ALL = CONTINUOUS | DISCRETE
BEYOND_ROUNDING = ("Normal(1e9, 1e-2)", "Beta(3, 0.2)")
"""A function that sees s as one float cannot resolve these."""
LEVELS = np.array([0.001, 0.1, 0.5, 0.77, 0.999])


def check_summaries(posterior, truth):
    spread = truth.ppf(0.9) - truth.ppf(0.1)
    assert posterior.quantile(LEVELS) == pytest.approx(truth.ppf(LEVELS), rel=1e-8, abs=1e-8 * spread)
    for ours, theirs, unit in (posterior.mean, truth.mean(), spread), (posterior.var, truth.var(), 0):
        if np.isfinite(theirs):
            assert ours() == pytest.approx(theirs, rel=1e-8, abs=1e-8 * unit)
        else:
            with pytest.raises(es.NoEstimate, match="does not exist"):
                ours()


@pytest.mark.parametrize("text", ALL)
def test_as_a_prior(text):
    posterior, truth = es.Model(f"s ~ {text}").posterior(), ALL[text]
    check_summaries(posterior, truth)
    points = truth.ppf(LEVELS[:-1])
    assert posterior.pdf(points) == pytest.approx(
        (truth.pmf if text in DISCRETE else truth.pdf)(points), rel=1e-8, abs=0
    )
    assert posterior.cdf(points) == pytest.approx(truth.cdf(points), abs=1e-8)
    assert posterior.log_evidence == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("text", [text for text in ALL if text not in BEYOND_ROUNDING])
def test_as_a_scipy_prior(text):
    model = es.Model.from_distributions(ALL[text], lambda s: stats.norm(0 * s, 1))
    check_summaries(model.posterior(0.3), ALL[text])


@pytest.mark.parametrize("text", ALL)
def test_as_a_likelihood(text):
    truth = ALL[text]
    x = truth.ppf(LEVELS[:-1])
    evidence = es.Model(f"s ~ Bernoulli(0.5); x ~ {text}").posterior(x).log_evidence
    assert evidence == pytest.approx((truth.logpmf if text in DISCRETE else truth.logpdf)(x), abs=1e-9)


@pytest.mark.parametrize("text", ALL)
def test_as_a_sampler(text):
    truth, draws = ALL[text], es.Model(f"s ~ {text}").sample(20_000, seed=1)["s"]
    points = truth.ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    assert (draws[:, None] <= points).mean(axis=0) == pytest.approx(truth.cdf(points), abs=0.015)


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("Normal(1e9, 1e-2)", 1e9),
        ("Laplace(2, 0.3)", 2),
        ("Cauchy(3, 2)", 3),
        ("Exponential(rate=4)", 0),
        ("Gamma(0.3, scale=2)", 0),
        ("Gamma(1.001, scale=2)", 0.002),
        ("Gamma(1e4, rate=2)", 4999.5),
        ("Beta(2, 5)", 0.2),
        ("Beta(3, 0.2)", 1),
        ("Rayleigh(2)", 2),
        ("LogNormal(0, 3)", np.exp(-9)),
        ("Weibull(60, 2)", 2 * (59 / 60) ** (1 / 60)),
        ("Pareto(3, 2)", 2),
        ("VonMises(0.5, 3)", 0.5),
        ("Poisson(3.5)", 3),
        ("Poisson(1000000.5)", 1e6),
        ("Binomial(12, 0.35)", 4),
        ("Categorical([0.2, 0, 0.45, 0.35])", 2),
        ("Mixture([0.999, 0.001], [Normal(0, 1), Normal(3, 1e-6)])", 3),
    ],
)
def test_modes(text, mode):
    assert es.Model(f"s ~ {text}").posterior().mode() == pytest.approx(mode, rel=1e-8, abs=1e-12)


def test_multivariate_normal_agrees_with_gaussian_conditioning():
    cov, mean, x = (
        np.array([[2, 0.6, -0.4], [0.6, 1, 0.3], [-0.4, 0.3, 1.5]]),
        np.array([1, -1, 0.5]),
        np.array([0.2, 2]),
    )
    model = es.Model("a, s, b ~ MultivariateNormal(m, C)", constants={"m": mean, "C": cov})
    others = np.ix_([0, 2], [0, 2])
    gain = np.linalg.solve(cov[others], cov[1, [0, 2]])
    posterior = model.posterior(x)
    assert model.observed == ("a", "b")
    assert posterior.mean() == pytest.approx(mean[1] + gain @ (x - mean[[0, 2]]), rel=1e-10)
    assert posterior.log_evidence == pytest.approx(stats.multivariate_normal(mean[[0, 2]], cov[others]).logpdf(x))
    assert np.cov(list(model.sample(50_000).values())) == pytest.approx(cov, abs=0.05)


def test_a_vector_observation_with_correlated_noise():
    cov, h, x = np.array([[1, 0.5], [0.5, 2]]), np.array([1, 2]), np.array([[0.3, 1.0], [-4, 7]])
    model = es.Model("s ~ Normal(0, 1); x ~ MultivariateNormal([s, 2*s], [[1, 0.5], [0.5, 2]])")
    weights = np.linalg.solve(cov + np.outer(h, h), h)
    assert es.estimate.mmse(model)(x) == pytest.approx(x @ weights, rel=1e-10)
    assert model.sample(7)["x"].shape == (7, 2)


def test_complex_normal_observations():
    x = np.array([1 + 2j, -0.5j, 3])
    model = es.Model("s ~ Normal(0, 1); x ~ ComplexNormal(s*(1 + 1j), var=2)")
    assert es.estimate.mmse(model)(x) == pytest.approx((x.real + x.imag) / 3, rel=1e-10)
    parts = stats.multivariate_normal([0, 0], [[2, 1], [1, 2]])
    assert model.posterior(x).log_evidence == pytest.approx(parts.logpdf(np.c_[x.real, x.imag]))
    assert np.var(model.sample(50_000)["x"]) == pytest.approx(4, rel=0.03)


def test_the_phase_of_a_complex_tone_has_a_von_mises_posterior():
    model = es.Model("s ~ Uniform(-pi, pi); x[k] ~ ComplexNormal(exp(1j*(0.3*k + s)), var=0.5)")
    x = model.sample(5, length=40)["x"]
    assert es.estimate.map(model)(x) == pytest.approx(np.angle(x @ np.exp(-0.3j * np.arange(40))), abs=1e-9)


def test_an_observed_angle_counts_modulo_a_turn():
    estimator = es.estimate.mmse(es.Model("s ~ Uniform(0, 1); x ~ VonMises(s, 2)"))
    assert estimator(0.4 + 2 * np.pi) == pytest.approx(estimator(0.4), rel=1e-12)


def test_laplace_draws_are_those_of_numpy():
    draws = es.Model("s ~ Laplace(0, 3)").sample(20_001, seed=5)["s"]
    assert np.array_equal(draws, np.random.default_rng(5).laplace(0, 3, 20_001))
