"""Posteriors that defeat plain quadrature, textbook problems, and each way to state a model."""

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import special, stats

import estimo as es
from estimo.estimate import mad, mmse

TONE = np.cos(2 * np.pi * 0.1234 * np.arange(64)) + 0.5 * np.random.default_rng(0).standard_normal(64)
LOG2 = np.log(2)
BOTH_ROUTES = pytest.mark.parametrize("method", ["gaussian", "quadrature"])


def close(value, rel=1e-9, abs=1e-11):
    return pytest.approx(np.asarray(value, float), rel=rel, abs=abs)


@pytest.mark.parametrize("method", [None, "quadrature"])
@pytest.mark.parametrize(
    ("text", "x", "mean"),
    [
        ("s ~ Normal(0, 100); x ~ Normal(s, 0.5)", 250, 249.9937501562461),
        ("s ~ Normal(0, 1); x ~ Normal(s, 1e-6)", 0.3, 0.2999999999997),
        ("s ~ Normal(0, 1); x ~ Normal(s, 1)", 40, 20),
        ("s ~ Normal(0, 1); x[k] ~ Normal(s, 1)", [0, 2] * 500, 1000 / 1001),
        ("s ~ Mixture([0.3, 0.7], [Normal(0, 1), Normal(1000, 0.1)]); x ~ Normal(0, 1)", 0, 700),
        ("s ~ Mixture([0.3, 0.7], [Normal(0, 1), Normal(3, 1e-6)]); x ~ Normal(0, 1)", 0, 2.1),
        ("s ~ Uniform(0, 0.5); x[k] ~ Normal(cos(2*pi*s*k), 0.5) for k < 64", TONE, 0.123816233068413),
        ("s ~ Laplace(0, 1); x ~ Normal(s, 1)", [1, 800], [0.503222564564713, 799]),
        ("p(s | x) = (0.3*exp(-s^2/2) + 0.7e6*exp(-(s - x)^2/2e-12))/sqrt(2*pi)", 3, 2.1),
    ],
)
def test_hard_means(text, x, mean, method):
    model = es.Model(text)
    assert mmse(model, method=method)(x) == close(mean, rel=1e-12)
    assert model.posterior(x, method=method).mean() == close(mean, rel=1e-12)


@BOTH_ROUTES
def test_the_evidence_of_a_long_record_does_not_underflow(method):
    posterior = es.Model("s ~ Normal(0, 1); x[k] ~ Normal(s, 1)").posterior([0, 2] * 500, method)
    assert posterior.log_evidence == close(-1422.8924110938, rel=1e-13)


@pytest.mark.parametrize(
    "model",
    [
        es.Model("s ~ Cauchy(x, 1)"),
        es.Model("p(s | x) = 1/(pi*(1 + (s - x)^2))"),
        es.Model.from_logpdf(lambda s, x: -np.log1p((s - x) ** 2)),
        es.Model.from_distributions(stats.cauchy(3), lambda s: stats.norm(0 * s)),
    ],
)
def test_a_cauchy_posterior_has_a_median_but_no_mean(model):
    with pytest.raises(es.NoEstimate, match="mean does not exist"):
        mmse(model)(3)
    assert mad(model)(3) == close(3)
    assert model.posterior(3).to_dict()["mean"] is None


@pytest.mark.parametrize("rule", [mmse, mad, es.estimate.map, lambda model: model.posterior])
@pytest.mark.parametrize(
    ("model", "x", "words"),
    [
        (es.Model("p(s, x) = 1/x for 0 < s < x < 1"), [0.5, 0.2, 1.5], "1.5 at index 2 is impossible"),
        (es.Model("s ~ Gamma(2, rate=1); x ~ Poisson(s)"), [[1, 2], [2.5, 3]], r"2.5 at index \(1, 0\) is impossible"),
        (es.Model("s ~ Uniform(0, 1); x[k] ~ Uniform(0, s)"), [[0.1, 0.2], [0.3, 1.2]], "index 1 is impossible"),
        (es.Model("s ~ Normal(0, 1); x ~ Normal(s, 1)"), [0, np.nan], "index 1 is missing"),
        (es.Model("s ~ Normal(0, 1); x[k] ~ Normal(s, 1)"), [0, 1, np.inf], "Element 2 .* is infinite"),
        (es.Model("s ~ Normal(0, 1); x ~ Normal(s, 1)"), [1j], "complex"),
        (es.Model("s ~ Normal(0, 1); x ~ Normal(s, 1)"), ["1"], "text"),
        (es.Model("s ~ Normal(0, 1); x[k] ~ Normal(s, 1) for k < 3"), [1, 2], r"2 values .* x \(3\)"),
        (es.Model("s ~ Normal(0, 1); x[k] ~ Normal(s, 1)"), [], "0 values"),
        (es.Model.from_distributions(stats.uniform(), lambda s: stats.uniform(s, 1)), [1, 3], "index 1 is impossible"),
        (es.Model.from_logpdf(lambda s, x: np.log(1.0 * (s < x)), (0, 1)), [1, -3], "index 1 is impossible"),
    ],
)
def test_a_bad_observation_is_refused_by_its_index(rule, model, x, words):
    with pytest.raises(es.DataError, match=words):
        rule(model)(x)


@pytest.mark.parametrize(
    ("model", "x", "centre"),
    [
        (es.Model("s ~ Uniform(0, 1); x ~ Uniform(s - 1/4, s + 1/4)"), 0.9, 0.825),
        (es.Model("p(s, x) = 1/x for 0 < s < x < 1"), 0.6, 0.3),
        (es.Model("s ~ Uniform(-9, 9); x[k] ~ Laplace(s, 1)"), [-2, 0.1, 1.3, 7], 0.7),
        (es.Model("s ~ Normal(0, 1); x ~ Normal(s^2, 1)"), 4.5, -2),
        (es.Model("s ~ Normal(0, 1); x ~ Normal(s^2, 1)"), 0.500004, -0.002),
        (
            es.Model("s ~ Uniform(-1, 1); x ~ Exponential(scale=1 + abs(s))"),
            np.linspace(1.001, 1.01, 100),
            -np.linspace(0.001, 0.01, 100),
        ),
        (es.Model.from_logpdf(lambda s, x: 0 * s, (1, 4)), 0, 2.5),
        (es.Model.from_distributions(stats.uniform(), lambda s: stats.uniform(s - 0.25, 0.5)), 0.9, 0.825),
    ],
)
def test_a_mode_that_is_not_unique_says_so(model, x, centre):
    with pytest.warns(es.NotUniqueWarning, match="not unique"):
        assert es.estimate.map(model)(x) == close(centre, abs=1e-9)


def log_mean(a, b):
    return (b - a) / np.log(b / a)


def test_a_median_in_a_gap_is_its_middle_and_says_so():
    with pytest.warns(es.NotUniqueWarning):
        assert es.Model("s ~ Mixture([0.5, 0.5], [Uniform(0, 1), Uniform(3, 9)])").posterior().median() == close(
            2, rel=1e-8
        )


def share(x, variance, other):
    """The probability of the first of two equally likely zero-mean normals."""
    return special.expit(stats.norm.logpdf(x, 0, variance**0.5) - stats.norm.logpdf(x, 0, other**0.5))


def truncated_mean(centre, sd, low, high):
    return stats.truncnorm((low - centre) / sd, (high - centre) / sd, centre, sd).mean()


# Each model, its observations, and its estimators in closed form.
TEXTBOOK = [
    ("s ~ Normal(0, 1); x ~ Normal(s, 1)", [4e7], {"mmse": lambda x: x / 2}),
    (
        "s ~ Gamma(2, rate=1); t[k] ~ Exponential(rate=s); x[k] = min(t[k], [3, 2, 1][k])",
        [[1, 2, 0.5]],
        {"mmse": lambda x: 4 / (1 + x.sum(1))},
    ),
    (
        "s ~ Gamma(2, rate=1); t ~ Exponential(rate=s); c ~ Exponential(rate=1); x = min(t, c); d = t < c",
        [[1, 1], [3, 0]],
        {"mmse": lambda x: (2 + x[:, 1]) / (1 + x[:, 0])},
    ),
    (
        "s ~ Pareto(16, 0.665); x[k] ~ Uniform(0, 2 + tanh((s - 0.694)/0.0481))",
        [[2.36, 2.18, 2.08, 2.52, 2.27]],
        {"map": lambda x: 0.694 + 0.0481 * np.arctanh(x.max(1) - 2)},
    ),
    ("p(s, x, y) = 6 for s > 0, x > 0, y > 0, s + x + y < 1", [[0.1, 0.2]], {"mmse": lambda x: (1 - x.sum(1)) / 2}),
    ("s ~ Bernoulli(0.5); w ~ Normal(0, 1); h ~ Normal(0, 2); x = s*h + w", [1, 4], {"mmse": lambda x: share(x, 5, 1)}),
    (
        "s ~ Bernoulli(0.5); a ~ Normal(0, 1); b ~ Normal(0, 2); x = s*b + (1 - s)*a",
        [1, 4],
        {"mmse": lambda x: share(x, 4, 1)},
    ),
    (
        "s ~ Normal(0, 1); b ~ Bernoulli(0.5); w ~ Normal(0, 1); r ~ Normal(0, 3); x = s + w + b*r",
        [1, 9],
        {"mmse": lambda x: x / 2 + share(x, 11, 2) * (x / 11 - x / 2)},
    ),
    (
        "s ~ Normal(0, 1); w[k] ~ Normal(0, 1); h[k] ~ Normal(0, 1); x[k] = s + w[k] + k*h[k]",
        [[1, 3]],
        {"mmse": lambda x: x @ [0.4, 0.2]},
    ),
    ("s ~ Normal(0, 1); r[k] ~ Normal(0, 1); x[k] = s + (k + 1)*r[k]", [[1, 3]], {"mmse": lambda x: x @ [4, 1] / 9}),
    (
        "s ~ Gamma(2, rate=1); a ~ Exponential(rate=s); b ~ Exponential(rate=3); x = min(a, b)",
        [0.2, 5],
        {"mmse": lambda x: (12 + 6 * x) / (1 + x) / (5 + 3 * x)},
    ),
    (
        "s ~ Gamma(2, rate=1); t ~ Exponential(rate=s); x = min(t, 3)",
        [1, 3],
        {"mmse": lambda x: (2 + (x < 3)) / (1 + x)},
    ),
    (
        "s ~ Normal(0, 1); r ~ Normal(0, 1); x = max(s + r, 0)",
        [0, 3],
        {"mmse": lambda x: np.where(x > 0, x / 2, -(np.pi**-0.5))},
    ),
    (
        "s ~ Bernoulli(0.5); h ~ ComplexNormal(0, var=1); x ~ ComplexNormal(s*h, var=1)",
        [1],
        {"mmse": lambda x: special.expit(x**2 / 2 - LOG2)},
    ),
    ("s ~ Uniform(-3, 2); x ~ Normal(s^2, 1)", [0, -1e-9], {"map": lambda x: 0 * x}),
    ("s ~ Uniform(0, 3); x ~ Normal(sin(s), 0.1)", [1, 1.2], {"map": lambda x: np.pi / 2 + 0 * x}),
    ("p(s | x) propto exp(-(s - x)^8)", [1], {"map": lambda x: x}),
    (
        "s ~ LogNormal(0, 3); x ~ Exponential(scale=s)",
        [1e-7, 1e-5, 3],
        {"map": lambda x: 9 * x / special.lambertw(9 * x * np.exp(18)).real},
    ),
    ("s ~ Uniform(0, 100); x = sin(s) > 0.999", [1], {"mmse": lambda x: 15.5 * np.pi * x}),
    ("s ~ Uniform(0, 1000); x ~ Normal(s - floor(s), 0.01)", [0.3], {"mmse": lambda x: 499.5 + x}),
    (
        "s ~ Normal(0, 1); x ~ Normal(round(4*s), 1e-3)",
        [0, 9],
        {"mmse": lambda x: truncated_mean(0, 1, x / 4 - 1 / 8, x / 4 + 1 / 8)},
    ),
    ("s ~ Uniform(0, 1e6); x ~ Normal(floor(s), 1)", [777], {"mmse": lambda x: x + 0.5}),
    ("P(s) = 1e-6 for 0 <= s < 1e6; x = s % 1000", [377], {"mmse": lambda x: 499_500 + x}),
    ("P(s) = 1e-6 for 0 <= s < 1e6; x ~ Normal((-1)^s, 0.1)", [-1], {"mmse": lambda x: 500_000 + 0 * x}),
    (
        "s ~ Poisson(1000); x = s % 32",
        [7],
        {
            "mmse": lambda x: (
                0 * x + np.average(np.arange(7, 2000, 32), weights=stats.poisson.pmf(np.arange(7, 2000, 32), 1000))
            )
        },
    ),
    ("p(s, x) = 1/x for 0 < s < x < 1", [0.2, 0.9], {"mmse": lambda x: x / 2, "mad": lambda x: x / 2}),
    (
        "p(s | x) = s*exp(-s/x)/x**2 for s >= 0, x > 0",
        [1e-9, 0.5, 3, 1e9],
        {"map": lambda x: x, "mmse": lambda x: 2 * x, "mad": lambda x: x * stats.gamma(2).median()},
    ),
    (
        "s ~ Normal(0, var=2); r ~ Normal(0, var=0.5); x = s + r",
        [0, -3],
        dict.fromkeys(["mmse", "mad", "map"], lambda x: 0.8 * x),
    ),
    (
        "p(s | x) = x**2*exp(-x**2*s) for s >= 0",
        [-2, 0.5],
        {"mmse": lambda x: x**-2, "mad": lambda x: LOG2 / x**2, "map": lambda x: 0 * x},
    ),
    ("p(x, s) = 2 for 0 < x < 1, 0 < s < x", [0.3, 0.7], {"mmse": lambda x: x / 2}),
    (
        "s ~ Uniform(0, 1); r ~ Uniform(-1/4, 1/4); x = s + r",
        [-0.25, -0.1, 0.5, 1.2, 1.25],
        {"mmse": lambda x: (np.maximum(x - 0.25, 0) + np.minimum(x + 0.25, 1)) / 2},
    ),
    (
        "s ~ Gamma(3, rate=2); x ~ Poisson(s)",
        [0, 7, 1e9],
        {"mmse": lambda x: (3 + x) / 3, "map": lambda x: (2 + x) / 3},
    ),
    ("s ~ Laplace(0, 1); x ~ Normal(s, 1)", [-3, 0.5, 1, 800], {"map": lambda x: x - np.clip(x, -1, 1)}),
    (
        "p(s, x1, x2) propto s + x1 + x2 for s > 0, x1 > 0, x2 > 0, s + x1 + x2 < 1",
        [[0.1, 0.2], [0.5, 0.3]],
        {"mmse": lambda x: (1 - x.sum(1)) * (2 + x.sum(1)) / (3 + 3 * x.sum(1))},
    ),
    (
        "p(s, x) = 6/7*(x + s)**2 for 0 <= s <= 1, 0 <= x <= 1",
        [0.1, 0.8],
        {"mmse": lambda x: (x**2 / 2 + 2 * x / 3 + 1 / 4) / (x**2 + x + 1 / 3), "map": lambda x: 1 + 0 * x},
    ),
    (
        "s ~ Exponential(rate=1); x ~ Exponential(rate=s)",
        [0, 0.5, 6e9],
        {"map": lambda x: 1 / (x + 1), "mmse": lambda x: 2 / (x + 1)},
    ),
    ("p(s, x) propto 1 for -1 < x < 1, 0 < s < abs(x)", [-0.6, 0.3], {"mmse": lambda x: abs(x) / 2}),
    ("p(s, x) = 10*s for 0 < x < 1, 0 < s < x**2", [0.4, 0.9], {"mmse": lambda x: 2 * x**2 / 3}),
    ("s ~ Uniform(1, 2); p(x | s) propto exp(-s^2*x) for x > 0", [0.3, 0.5], {"map": lambda x: x**-0.5}),
    ("p(s, x) propto 1 for s^2 + x^2 < 1, s > 0", [-0.3, 0.999], {"mmse": lambda x: np.sqrt(1 - x**2) / 2}),
    (
        "p(s, x) propto 1 for s + exp(s) < x, s > 0, x < 9",
        [1.5, 8],
        {"mmse": lambda x: (x - special.lambertw(np.exp(x)).real) / 2},
    ),
    (
        "p(s) = s for 0 < s < 1\np(s) = 2 - s for 1 <= s < 2\nx ~ Uniform(s, s + 1)",
        [0.6, 2.7],
        {"mmse": lambda x: np.where(x < 1, 2 * x / 3, 2 - 2 * (3 - x) / 3)},
    ),
    (
        "s ~ Beta(2, 3); x ~ Binomial(10, s)",
        [0, 4, 10],
        {"mmse": lambda x: (2 + x) / 15, "map": lambda x: (1 + x) / 13},
    ),
    ("s ~ Beta(0.5, 0.5); x[k] ~ Bernoulli(s)", [[1, 1, 1], [0, 1, 0]], {"mmse": lambda x: (0.5 + x.sum(1)) / 4}),
    ("s ~ Uniform(0, 1); P(x | s) = s*(1 - s)^x for x >= 0", [0, 9], {"mmse": lambda x: 2 / (x + 3)}),
    ("s ~ Gamma(2, rate=1); P(x | s) = exp(-s)*s^x/factorial(x) for x >= 0", [0, 500], {"mmse": lambda x: (2 + x) / 2}),
    (
        "s ~ Pareto(3, 1); x[k] ~ Uniform(0, s)",
        [[0.5, 0.2], [4, 9]],
        {"mmse": lambda x: 1.25 * np.maximum(x.max(1), 1)},
    ),
    (
        "s ~ Gamma(2, rate=1); x[k] ~ Normal(0, var=1/s)",
        [[1, -2, 3, 1e3]],
        {"mmse": lambda x: 4 / (1 + (x**2).sum(1) / 2)},
    ),
    (
        "s ~ Gamma(2, rate=1); u[k] ~ Uniform(0, 1); y[k] = u[k]^(1/s)",
        [[0.5, 0.25]],
        {"mmse": lambda x: 4 / (1 - np.log(x).sum(1))},
    ),
    ("s ~ Uniform(1, 2); r ~ Uniform(0, 1); x = s*r", [0.5, 1.5], {"mmse": lambda x: log_mean(np.maximum(x, 1), 2)}),
    ("s ~ Exponential(rate=1); r ~ Exponential(rate=1); x = s + r", [1e-7, 3, 1e4], {"mmse": lambda x: x / 2}),
    ("s ~ Normal(0, 1); r ~ Normal(0, 1); x = exp(s + r)", [1e-5, 3], {"mmse": lambda x: np.log(x) / 2}),
    ("s ~ Gamma(2, rate=1); r ~ Normal(0, 1); x = r^2/s", [0.3, 8], {"mmse": lambda x: 2.5 / (1 + x / 2)}),
    (
        "z ~ Normal(0, 1); s = exp(z); x ~ Normal(z, 1)",
        [-2, 3],
        {"mmse": lambda x: np.exp(x / 2 + 0.25), "map": lambda x: np.exp(x / 2 - 0.5)},
    ),
    ("z ~ Normal(0, 1); s = z^2; x ~ Normal(z, 1)", [0, 3], {"mmse": lambda x: x**2 / 4 + 0.5}),
    ("z ~ Normal(0, 1); s = z > 0; x ~ Normal(z, 1)", [-1, 3], {"mmse": lambda x: stats.norm.cdf(x / np.sqrt(2))}),
    ("s ~ Normal(0, 1); x = floor(s)", [-1, 5], {"mmse": lambda x: truncated_mean(0, 1, x, x + 1)}),
    ("s ~ Normal(0, 1); r ~ Normal(0, 1); x = sign(s + r)", [-1, 1], {"mmse": lambda x: x / np.sqrt(np.pi)}),
    (
        "s ~ Uniform(0, 1); x ~ Normal(s, 0.1)",
        [-3, 0.4, 1.1],
        {"mmse": lambda x: truncated_mean(x, 0.1, 0, 1), "map": lambda x: np.clip(x, 0, 1)},
    ),
    (
        "m ~ Normal(0, 1); s ~ Normal(m, 1); x ~ Normal(s, 1)",
        [1, 30],
        dict.fromkeys(["mmse", "map"], lambda x: 2 * x / 3),
    ),
    ("s ~ Normal(0, 1); a ~ Normal(0, 1); b ~ Normal(0, 1); x = s + a + b", [1, 12], {"mmse": lambda x: x / 3}),
    ("s ~ Normal(0, 1); b ~ Normal(0, 1); x[k] ~ Normal(s + b, 1)", [[1, 2, 4]], {"mmse": lambda x: x.sum(1) / 7}),
    ("s ~ Normal(0, 1); u[k] ~ Normal(s, 1); x[k] ~ Normal(u[k], 1)", [[1, 2, 4]], {"mmse": lambda x: x.sum(1) / 5}),
    ("s ~ Normal(0, 1); x ~ Normal(s, 1); y ~ Normal(2*s, 1)", [[1, 3]], {"mmse": lambda x: x @ [1, 2] / 6}),
    ("s ~ Normal(0, 1); x[k] ~ Normal(s*k, 1)", [[9, 1, 3]], {"mmse": lambda x: x @ [0, 1, 2] / 6}),
    (
        "s ~ Bernoulli(0.2); x ~ Normal(s, 1)",
        [-30, 1, 2],
        {"mmse": lambda x: special.expit(x - 0.5 - 2 * LOG2), "map": lambda x: x > 0.5 + 2 * LOG2},
    ),
    ("b ~ Bernoulli(0.5); s = 2*b - 1; x ~ Normal(s, 1)", [-1, 0.3], {"mmse": np.tanh, "map": np.sign, "mad": np.sign}),
    ("b ~ Categorical([0.5, 0.5]); s = [0.1, 0.7][b]; x ~ Bernoulli(s)", [0, 1], {"mmse": lambda x: 0.25 + 0.375 * x}),
    ("s ~ Poisson(20); x ~ Binomial(s, 0.25)", [0, 9, 400], {"mmse": lambda x: x + 15}),
    ("s ~ Poisson(2); r ~ Poisson(6); x = s + r", [0, 9, 4000], {"mmse": lambda x: x / 4}),
    ("s ~ Poisson(1e8); x ~ Binomial(s, 0.5)", [5e7], {"mmse": lambda x: x + 5e7}),
    ("s ~ Poisson(4); x ~ Normal(s, 1e-3)", [0.2, 7.4, 300], {"mmse": np.round, "map": np.round}),
    ("P(s) propto 1/s^4 for s >= 1; x ~ Normal(0, 1)", [0], {"mmse": lambda x: special.zeta(3) / special.zeta(4) + x}),
    (
        "P(s) = 1/100 for 1 <= s <= 100; P(x | s) = 1/s for 1 <= x <= s",
        [100, 99],
        {"mmse": lambda x: (101 - x) / (special.digamma(101) - special.digamma(x))},
    ),
]


@pytest.mark.parametrize(("text", "at", "answers"), TEXTBOOK, ids=[case[0] for case in TEXTBOOK])
def test_textbook_problems(text, at, answers):
    model, x = es.Model(text), np.array(at, float)
    for rule, answer in answers.items():
        truth = close(answer(x), abs=1e-11 if np.any(answer(x) == 0) else 0)
        chosen = getattr(es.estimate, rule)(model)
        assert chosen(x) == truth, rule
        if chosen.method != "quadrature":
            assert getattr(es.estimate, rule)(model, method="quadrature")(x) == truth, rule


@pytest.mark.parametrize(
    ("text", "x", "density", "points"),
    [
        (
            "s ~ Cauchy(0, 1); x ~ Cauchy(s, 1e-4)",
            50,
            lambda s: 1 / (1 + s**2) / (1e-8 + (s - 50) ** 2),
            [0, 49, 49.99, 50, 50.01, 51],
        ),
        (
            "s ~ Normal(0, 3); x ~ Normal(s^3 - 4*s, 0.01)",
            0,
            lambda s: mpmath.npdf(s, 0, 3) * mpmath.npdf(s**3 - 4 * s, 0, 0.01),
            [-2.03, -2, -1.97, -0.03, 0, 0.03, 1.97, 2, 2.03],
        ),
        (
            "s ~ Laplace(1, 2); x[k] ~ StudentT(3, s, 0.05)",
            [-20, -20.1, 7, 7.2],
            lambda s: (
                mpmath.exp(-abs(s - 1) / 2)
                / mpmath.fprod((1 + 400 * (s - x) ** 2 / 3) ** 2 for x in (-20, -20.1, 7, 7.2))
            ),
            [-25, -21, -20.3, -20.1, -20, -19.8, -19, -15, 1, 6, 6.8, 7, 7.1, 7.2, 7.4, 8, 12],
        ),
        (
            "s ~ Normal(0, 5); x[k] ~ Mixture([0.9, 0.1], [Normal(s, 0.01), Normal(0, 10)])",
            [1, 1.01, -8],
            lambda s: (
                mpmath.npdf(s, 0, 5)
                * mpmath.fprod(9 * mpmath.npdf(x, s, 0.01) + mpmath.npdf(x, 0, 10) for x in (1, 1.01, -8))
            ),
            [-8.1, -8, -7.9, 0.9, 1, 1.1],
        ),
        (
            "s ~ Rayleigh(2); x ~ Rice(s, 0.5)",
            3,
            lambda s: (s > 0) * s * mpmath.exp(-(s**2) * 17 / 8) * mpmath.besseli(0, 12 * s),
            [0, 3, 9],
        ),
    ],
)
def test_against_mpmath(text, x, density, points):
    def moment(power, stop=mpmath.inf):
        return mpmath.quad(
            lambda s: s**power * density(s) / peak, [-mpmath.inf, *(p for p in points if p < stop), stop]
        )

    posterior, peak = es.Model(text).posterior(x), max(map(density, points))  # mpmath's tolerance is absolute
    with mpmath.workdps(25):
        total = moment(0)
        mean, square, below = (
            float(part / total) for part in (moment(1), moment(2), moment(0, posterior.quantile(0.4)))
        )
    assert (posterior.mean(), posterior.var(), below) == close((mean, square - mean**2, 0.4), rel=1e-8)


WAYS = {
    "text": es.Model("s ~ Laplace(0, 1); x ~ Normal(s, 0.01)"),
    "scipy": es.Model.from_distributions(stats.laplace(), lambda s: stats.norm(s, 0.01)),
    "new scipy": es.Model.from_distributions(stats.laplace, lambda s: stats.Normal(mu=s, sigma=0.01)),
    "logpdf": es.Model.from_logpdf(lambda s, x: -np.abs(s) - LOG2 + stats.norm.logpdf(x, s, 0.01)),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_state_a_model_agrees(way):
    x = np.array([[-900, -0.02], [0.003, 41]])
    ours, reference = WAYS[way].posterior(x), WAYS["text"].posterior(x)
    for summary in ("mean", "median", "mode", "var", "interval"):
        assert getattr(ours, summary)() == close(getattr(reference, summary)(), rel=1e-8), summary
    assert ours.log_evidence == close(reference.log_evidence)
    assert ours.mean().shape == (2, 2)


@pytest.mark.parametrize(
    "model",
    [
        es.Model.from_distributions(stats.norm(), lambda s: stats.norm(s[..., None], 1)),
        es.Model.from_distributions(stats.norm(), lambda s: stats.norm(s[..., None] * np.ones(3), 1)),
        es.Model.from_logpdf(lambda s, x: -(s**2) / 2 - ((x - s[..., None]) ** 2).sum(axis=-1) / 2),
        es.Model.from_logpdf(lambda s, x: -2 * s**2 + s * (x[..., 0] + x[..., 1] + x[..., 2])),
    ],
)
def test_functions_of_a_vector_observation(model):
    x = np.array([[1, 2, 3], [0, 0, 0], [-500, -500, -400]])
    assert mmse(model)(x) == close(x.sum(axis=1) / 4)
    assert mmse(model)(x[0]) == close(1.5)


@pytest.mark.parametrize(
    ("prior", "likelihood", "x", "mean"),
    [
        (stats.gamma(3, scale=0.5), stats.poisson, [0, 7, 5000], [1, 10 / 3, 5003 / 3]),
        (stats.expon(), lambda s: stats.ncx2(2, 0 * s + 1), 30, 1),
        (stats.vonmises(4, loc=1), lambda s: stats.norm(0 * s), 0, 1),
        (stats.bernoulli(0.5), lambda s: stats.norm(np.array([-1, 1])[s]), 1, special.expit(2)),
        (stats.bernoulli(0.5), lambda s: stats.norm(2**-s), 0.75, 0.5),
        (
            stats.rv_histogram((np.r_[100, np.zeros(700), 1], np.arange(703.0)), density=False),
            lambda s: stats.norm(0 * s),
            0,
            0.5 + 701 / 101,
        ),
        (stats.beta(2, 3), lambda s: stats.binom(10, s), [0, 10], [2 / 15, 12 / 15]),
        (stats.poisson(20), lambda s: stats.binom(s, 0.25), [0, 90], [15, 105]),
        (stats.pareto(3), lambda s: stats.uniform(0, s), [0.5, 30], [4 / 3, 40]),
        (stats.norm(), lambda s: stats.norm(s, 1e-6), 0.3, 0.2999999999997),
        (stats.norm(0, 100), lambda s: stats.uniform(s**3 - 1e-9, 2e-9), 8, 2),
        (stats.expon(), lambda s: stats.expon(scale=1 / s), 1e6, 2 / (1 + 1e6)),
        (stats.rv_discrete(values=([-0.5, 0.5], [0.5, 0.5])), lambda s: stats.norm(s), 1, np.tanh(0.5) / 2),
        (
            stats.Mixture([stats.Normal(), stats.Normal(mu=3, sigma=1e-6)], weights=[0.3, 0.7]),
            lambda s: stats.norm(),
            0,
            2.1,
        ),
    ],
)
def test_scipy_models(prior, likelihood, x, mean):
    model = es.Model.from_distributions(prior, likelihood)
    assert mmse(model)(x) == close(mean)
    assert [draws.shape for draws in model.sample(5).values()] == [(5,), (5,)]


def test_mass_where_scipy_underflows_is_refused():
    estimator = mmse(es.Model.from_distributions(stats.hypsecant(), lambda s: stats.norm(s)))
    assert estimator(100) == close(99)
    with pytest.raises(es.ModelError, match="underflow"):
        estimator(800)


def test_a_deep_rough_valley_is_crossed():
    model = es.Model.from_distributions(
        stats.norm(-0.147, 0.00921), lambda s: stats.rayleigh(scale=0.1 + (s / 0.0124) ** 2)
    )
    s = np.linspace(-0.3, -0.05, 20_001)
    weights = stats.norm.pdf(s, -0.147, 0.00921) * stats.rayleigh.pdf(620, scale=0.1 + (s / 0.0124) ** 2)
    assert mmse(model)(620) == close(np.average(s, weights=weights))


def test_log_densities():
    from_logpdf = es.Model.from_logpdf
    assert mmse(from_logpdf(lambda s, x: (2 + x) * np.log(s) - 3 * s, (0, np.inf)))([0, 900]) == close([1, 301])
    assert mmse(from_logpdf(lambda s, x: -((s - x) ** 2) * 1e12 - s**2))(0.3) == close(0.3)
    assert mmse(from_logpdf(lambda s, x: -((s - 1e5 * x) ** 2) * 1e4))(3) == close(3e5)
    assert mmse(from_logpdf(lambda s, x: -x * s, (0, np.inf), discrete=True))(LOG2) == close(1)

    def two_peaks(centre, sd):
        return lambda s, x: np.logaddexp(
            np.log(0.3) + stats.norm.logpdf(s), np.log(0.7) + stats.norm.logpdf(s, centre, sd)
        )

    assert mmse(from_logpdf(two_peaks(1000, 0.1)))(0) == close(700)
    assert mmse(from_logpdf(two_peaks(3, 1e-6), points=[3]))(0) == close(2.1)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: es.Model.from_logpdf(lambda s, x: -np.sum((x - s) ** 2)), es.ModelError, "vectorised"),
        (lambda: es.Model.from_logpdf(lambda s, x: -((s - x.mean()) ** 2)), es.ModelError, "vectorised"),
        (lambda: es.Model.from_logpdf(lambda s, x: 0 * s), es.NoEstimate, "no posterior"),
        (lambda: es.Model.from_logpdf(lambda s, x: -np.log(s) - s, (0, np.inf)), es.NoEstimate, "no posterior"),
        (lambda: es.Model.from_logpdf(lambda s, x: np.sqrt(s + 0.3) - s**2), es.ModelError, "undefined"),
        (lambda: es.Model.from_logpdf(lambda s, x: -s, (1, 0)), es.ModelError, "low < high"),
        (lambda: es.Model.from_distributions("normal", stats.norm), es.ModelError, "prior must be"),
        (lambda: es.Model.from_distributions(stats.norm(0, -1), stats.norm), es.ModelError, "not valid"),
        (lambda: es.Model.from_distributions(stats.norm(), stats.norm()), es.ModelError, "likelihood must"),
        (
            lambda: es.Model.from_distributions(stats.norm(), lambda s: stats.norm(0, s)),
            es.ModelError,
            "invalid parameters",
        ),
    ],
)
def test_bad_functions_are_refused(build, error, words):
    with pytest.raises(error, match=words):
        mmse(build())([[1.0, 2.0], [4, 9], [0, 1]])


@BOTH_ROUTES
@given(st.integers(-100, 100), st.floats(-6, 6), st.floats(-1e6, 1e6), st.floats(-60, 60))
def test_gaussian_models_in_any_units(method, exponent, log_ratio, offset, z):
    prior_sd = 10.0**exponent
    noise_sd, mean = prior_sd * 10**log_ratio, offset * prior_sd
    x = mean + z * np.hypot(prior_sd, noise_sd)
    gain = 1 / (1 + 100**log_ratio)
    centre, sd = mean + gain * (x - mean), noise_sd * np.sqrt(gain)
    constants = {"m": mean, "a": prior_sd, "b": noise_sd}
    posterior = es.Model("s ~ Normal(m, a); x ~ Normal(s, b)", constants=constants).posterior(x, method)
    size = max(abs(centre), sd, 1e-6 * abs(mean))
    assert [posterior.mean(), posterior.median(), posterior.mode()] == close([centre] * 3, rel=0, abs=1e-8 * size)
    assert posterior.var() == close(sd**2, rel=1e-7, abs=0)


@given(st.floats(0.05, 300), st.floats(-20, 20), st.lists(st.integers(0, 2000), min_size=1, max_size=30))
def test_gamma_poisson_models(shape, log_rate, counts):
    model = es.Model("s ~ Gamma(a, rate=b); x[k] ~ Poisson(s)", constants={"a": shape, "b": np.exp(log_rate)})
    truth, posterior = (
        stats.gamma(shape + sum(counts), scale=1 / (np.exp(log_rate) + len(counts))),
        model.posterior(counts),
    )
    assert posterior.mean() == close(truth.mean(), rel=1e-8, abs=0)
    assert posterior.interval(0.9) == close(truth.interval(0.9), rel=1e-8, abs=1e-8 * truth.std())


@BOTH_ROUTES
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_spread_whose_square_is_out_of_range(unit, method):
    posterior = es.Model(f"s ~ Normal(0, {unit}); x ~ Normal(s, {unit})").posterior(unit, method)
    assert (posterior.mean(), posterior.std()) == close([unit / 2, unit / 2**0.5], abs=0)


@BOTH_ROUTES
def test_queries_broadcast_against_the_batch(method):
    x = np.array([0.0, 2, 4])
    posterior = es.Model("s ~ Normal(0, 1); x ~ Normal(s, 1)").posterior(x, method)
    truth = stats.norm(x / 2, np.sqrt(0.5))
    column = np.array([[0.1], [0.8]])
    assert posterior.pdf(column) == close(truth.pdf(column))
    assert posterior.cdf(column) == close(truth.cdf(column))
    assert posterior.quantile(column) == close(truth.ppf(column))
    x[:] = 9
    assert posterior.interval() == close(np.transpose(truth.interval(0.95)))
    with pytest.raises(es.DataError, match="broadcast"):
        posterior.pdf([1, 2])
    with pytest.raises(es.DataError, match="between 0 and 1"):
        posterior.quantile([0.5, 95, 0.1])


def test_results_print_plot_and_convert():
    model = es.Model("s ~ Gamma(3, rate=2); x ~ Poisson(s)")
    posterior, estimator = model.posterior([0, 6]), mmse(model)
    assert "Posterior of s" in repr(posterior)
    assert "<td>3</td>" in posterior._repr_html_()
    assert posterior.to_dict()["mean"] == close([1, 3])
    assert estimator.to_dict()["method"] == estimator.method == "quadrature"
    assert repr(estimator) == "MMSE estimator of s from x, by quadrature\nestimate of s = x/3 + 1"
    assert len(posterior.plot().lines) == 2
    x, estimates = estimator.plot().lines[0].get_data()
    assert estimates == close(1 + x / 3)
    with pytest.raises(es.ModelError, match="Did you mean quadrature"):
        mmse(model, method="quadratur")


def test_the_conjugate_of_complex_noise():
    text = "s ~ Normal(1, 1); r ~ ComplexNormal(1j, var=2); x = s*(1 + 1j) + conj(r); y ~ Normal(s, 1)"
    assert es.estimate.mmse(es.Model(text), "quadrature")([1j, 2]) == pytest.approx(1.25)
    with pytest.raises(es.ModelError, match="cannot always be solved"):
        es.estimate.mmse(es.Model(text.replace("conj(r)", "r + conj(r)/2")), "quadrature")([1j, 2])


def test_a_density_lost_in_rounding_is_refused_and_still_drawn():
    posterior = es.Model("s ~ Gamma(2, rate=1); x ~ Poisson(s)").posterior(1e12)
    with pytest.raises(es.PrecisionError, match="under 6 digits"):
        posterior.pdf(5e11)
    ax = posterior.plot(Figure().subplots())
    assert ax.lines[0].get_ydata().max() == pytest.approx(1 / (5e5 * np.sqrt(2 * np.pi)), rel=0.02)
