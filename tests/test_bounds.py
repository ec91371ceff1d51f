"""The Fisher information and the bounds, against the textbooks' formulas."""

from math import log, pi

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import estimo as es

K = np.arange(64)
CORRELATED = 0.5 ** np.abs(np.subtract.outer(range(5), range(5)))
CLIPPED = stats.norm.pdf(0.3) ** 2 / stats.norm.sf(0.3) + stats.norm.cdf(0.3) - 0.3 * stats.norm.pdf(0.3)


class close:
    """Equals a matrix to 1e-8 of the roots of its diagonal."""

    __array_ufunc__ = None

    def __init__(self, expected):
        self.expected = np.atleast_2d(expected)

    def __eq__(self, found):
        unit = np.sqrt(np.abs(self.expected.diagonal()))
        return (
            found.shape == self.expected.shape and np.abs((found - self.expected) / unit / unit[:, None]).max() < 1e-8
        )

    def __repr__(self):
        return repr(self.expected)


@pytest.mark.parametrize(
    ("text", "at", "of_one"),
    [
        ("x[k] ~ Normal(m, var=v)", {"m": 1e9, "v": 2}, [[1 / 2, 0], [0, 1 / 8]]),
        ("x[k] ~ Normal(m, var=v)", {"v": 2e-18, "m": 0}, [[1e36 / 8, 0], [0, 1e18 / 2]]),
        ("x[k] ~ Gamma(a, rate=b)", {"a": 2.5, "b": 2}, [[special.polygamma(1, 2.5), -0.5], [-0.5, 2.5 / 4]]),
        ("x[k] ~ Gamma(a, rate=b)", {"a": 0.3, "b": 2}, [[special.polygamma(1, 0.3), -0.5], [-0.5, 0.3 / 4]]),
        ("x[k] ~ Poisson(m)", {"m": 3}, 1 / 3),
        ("x[k] ~ Bernoulli(p)", {"p": 0.2}, 1 / 0.16),
        ("x[k] ~ Cauchy(m, g)", {"m": 3, "g": 2}, np.eye(2) / 8),
        ("x[k] ~ Laplace(m, g)", {"m": 3, "g": 2}, np.eye(2) / 4),
        ("x[k] ~ VonMises(m, 2)", {"m": 3}, 2 * special.i1(2) / special.i0(2)),
        ("x[k] ~ Poisson(exp(b*k))", {"b": 0.1}, np.mean(K[:10] ** 2 * np.exp(0.1 * K[:10]))),
        ("r[k] ~ Normal(0, 1); x[k] = m + r[k] > 0", {"m": 0}, 2 / pi),
        ("r[k] ~ Normal(0, 1); x[k] = max(m + r[k], 0)", {"m": 0.3}, CLIPPED),
        ("u[k] ~ Uniform(0, 1); y[k] = u[k]**r; r > 0", {"r": 2}, 1 / 4),
        ("u[k] ~ Normal(0, 1); x[k] ~ Normal(m + u[k], 1)", {"m": 2}, 1 / 2),
        ("p(x[k] | s) propto exp(-s^2*x[k]) for x[k] > 0, s > 0", {"s": 2}, 1),
        ("p(x[k] | s) = exp(x[k] - s)/2 for x[k] < s; p(x[k] | s) = exp(s - x[k])/2 for x[k] >= s", {"s": 2}, 1),
        ("x[k], y[k] ~ MultivariateNormal([0, 0], [[1, r], [r, 1]])", {"r": 0.5}, 1.25 / 0.75**2),
        ("x[k] ~ Normal(m, 1); y[k] ~ Cauchy(m, 1)", {"m": 0}, 1.5),
        ("s ~ Normal(0, 1); x[k] ~ Normal(s, 2)", {"s": 0.5}, 1 / 4),
        ("P(x[k] | s) = (1 - s)*s^x[k] for x[k] >= 0, 0 < s < 1", {"s": 0.5}, 8),
    ],
)
def test_textbook_information(text, at, of_one):
    model = es.Model(text, list(at))
    assert es.fisher_information(model, at, 10) == close(10 * np.array(of_one))
    assert es.crb(model, at, 10) == close(np.linalg.inv(10 * np.atleast_2d(of_one)))


@settings(max_examples=10)
@given(st.floats(0.02, 0.48), st.floats(-3, 3), st.integers(-9, 9))
def test_a_sinusoid_in_real_noise(f, phase, power):
    a, angle = 10.0**power, 2 * pi * f * K + phase
    model = es.Model("w[k] ~ Normal(0, sd); x[k] = a*cos(2*pi*f*k + p) + w[k]", ["a", "f", "p"])
    slopes, unit = 2 * np.array([np.cos(angle), -2 * pi * K * np.sin(angle), -np.sin(angle)]), np.array([a, 1, 1])
    bound = es.crb(model, {"a": a, "f": f, "p": phase, "sd": a / 2}, 64)
    assert bound / unit / unit[:, None] == close(np.linalg.inv(slopes @ slopes.T))


@pytest.mark.parametrize("n", [16, 100_000])
def test_a_frequency_in_complex_noise(n):
    model = es.Model("x[k] ~ ComplexNormal(a*exp(1j*(2*pi*f*k + p)), var=v)", "f")
    expected = close(6 * 0.5 / ((2 * pi) ** 2 * 4 * n * (n * n - 1)))
    assert es.crb(model, {"a": 2, "f": 0.1, "p": 1, "v": 0.5}, n) == expected
    model = es.Model("x[k] ~ ComplexNormal(c*exp(2j*pi*f*k), var=0.5)", "f")
    assert es.crb(model, {"c": 2j, "f": 0.1}, n) == expected


def test_other_parameters_are_unknown_but_constants_are_not():
    text = "x[k] ~ Normal(a + b*k, 1)"
    assert es.crb(es.Model(text, "a"), {"a": 0, "b": 1}, 3) == close(5 / 6)
    assert es.fisher_information(es.Model(text, "b"), {"a": 0, "b": 1}, 3) == close([[5, 3], [3, 3]])
    assert es.crb(es.Model(text, "a", constants={"b": 1}), {"a": 0}, 3) == close(1 / 3)
    assert es.crb(es.Model("x[k] ~ Normal(s, a*b)"), {"s": 0, "a": 1, "b": 2}, 8) == close(0.5)


def test_a_cubic_far_from_the_origin():
    t = np.linspace(1900, 2000, 30)
    model = es.Model("x[k] ~ Normal(a + b*t[k] + c*t[k]^2 + d*t[k]^3, 1)", "d", constants={"t": t})
    centred = np.vander(t - 1950, 4)
    assert es.crb(model, dict.fromkeys("abcd", 0)) == close(np.linalg.inv(centred.T @ centred)[0, 0])


def test_a_joint_density_with_its_target_fixed():
    assert es.crb(es.Model("p(s, x) = exp(-s^2/2 - (x - s)^2/2)/(2*pi)"), {"s": 0.7}) == close(1)


def test_correlated_normal_observations():
    shared = es.Model("b ~ Normal(0, var=v); x[k] ~ Normal(s + b, 1)", ["s", "v"])
    assert es.crb(shared, {"s": 2, "v": 3}, 10) == close(np.diag([3.1, 2 * 3.1**2]))
    coloured = es.Model("x ~ MultivariateNormal([s, s, s, s, s], C)", constants={"C": CORRELATED})
    assert es.crb(coloured, {"s": 0.5}) == close(1 / np.linalg.inv(CORRELATED).sum())
    design = np.array([[1, 0], [1, 1j], [0, 2]])
    assert es.crb(es.Gaussian.linear(design, cov_s=1, cov_noise=2)) == close(
        2 * np.linalg.inv(design.conj().T @ design)
    )


def test_models_without_a_formula():
    at, from_scipy = {"s": 0.5}, es.Model.from_distributions
    assert es.crb(from_scipy(stats.norm(), lambda s: stats.laplace(s, 2)), at) == close(4)
    counts = from_scipy(stats.gamma(4, scale=0.5), lambda s: stats.poisson(s[..., None]))
    assert es.crb(counts, at, 5) == close(0.1)
    assert es.bayesian_bound(counts, n=5) == close(1 / (2 + 10 / 3))
    function = es.Model.from_logpdf(lambda s, x: -(s**2 + (x - s) ** 2) / 2 - log(2 * pi))
    assert (es.crb(function, at), es.bayesian_bound(function)) == (close(1), close(0.5))
    with pytest.raises(es.NoEstimate, match="applies to s"):
        es.crb(from_scipy(stats.gamma(3), lambda s: stats.uniform(0, s)), at)


@pytest.mark.parametrize(
    ("text", "at", "words"),
    [
        ("p(x[k] | a, d) = a*exp(-a*(x[k] - d)) for x[k] >= d, a > 0", {"a": 1, "d": 3}, "to d: the support"),
        ("x[k] ~ Uniform(0, s)", {"s": 3}, "to s: the support"),
        ("r[k] ~ Uniform(-1, 1); x[k] = s + r[k]", {"s": 3}, "to s: the support"),
        ("x[k] ~ Mixture([0.5, 0.5], [Normal(s, 1), Uniform(s - 1, s + 1)])", {"s": 3}, "to s: a jump"),
        ("p(x[k] | s) propto exp(-sqrt(abs(x[k] - s)))", {"s": 0}, "to s: its Fisher information is infinite"),
        ("x[k] ~ Bernoulli(p)", {"p": 1}, "to p: it is at the end of its range"),
        ("x[k] ~ Binomial(m, 0.5)", {"m": 10}, "to m: it takes only whole values"),
        ("x[k] ~ Normal(a + b, 1)", {"a": 3, "b": 1}, "to a, b: the Fisher information is singular"),
        ("x[k] ~ Normal(s^2, 1)", {"s": 0}, "to s: the Fisher information is singular"),
    ],
)
def test_irregular_models_are_refused(text, at, words):
    with pytest.raises(es.NoEstimate, match=f"No Cramér-Rao bound applies {words}"):
        es.crb(es.Model(text, list(at)), at, 5)


@pytest.mark.parametrize(
    ("text", "target", "at", "information"),
    [
        ("s ~ Normal(0, 1); x[k] ~ Normal(s, 2)", "s", None, 2),
        ("s ~ Normal(0, 1); x[k] ~ Normal(s, g)", "s", {"g": 2}, 2),
        ("s ~ Laplace(0, 1); x[k] ~ Cauchy(s, 1)", "s", None, 3),
        ("s ~ Gamma(4, rate=2); x[k] ~ Poisson(s)", "s", None, 2 + 8 / 3),
        ("s ~ Beta(3, 3); x[k] ~ Bernoulli(s)", "s", None, 60),
        ("a ~ Laplace(0, 1); b ~ Normal(0, 1); x[k] ~ Normal(a + b*k, 1)", ["a", "b"], None, [[5, 6], [6, 15]]),
        ("s ~ Normal(0, 1); x[k] ~ ComplexNormal(exp(1j*s*k), var=2)", "s", None, 15),
    ],
)
def test_the_bayesian_bound(text, target, at, information):
    assert es.bayesian_bound(es.Model(text, target), at, 4) == close(np.linalg.inv(np.atleast_2d(information)))


@pytest.mark.parametrize("prior", ["Uniform(0, 1)", "Exponential(rate=1)", "Beta(2, 2)", "Poisson(1)"])
def test_a_rough_prior_has_no_bayesian_bound(prior):
    with pytest.raises(es.NoEstimate, match="bound applies to s"):
        es.bayesian_bound(es.Model(f"s ~ {prior}; x ~ Normal(s, 1)"))


def test_each_bound_is_for_its_own_kind_of_target():
    with pytest.raises(es.ModelError, match="Pass at="):
        es.crb(es.Model("s ~ Normal(0, 1); x ~ Normal(s, 1)"))
    with pytest.raises(es.ModelError, match="for a random target"):
        es.bayesian_bound(es.Model("x ~ Normal(s, 1)"), {"s": 0})
