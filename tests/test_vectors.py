"""Posteriors of several unknowns, by cubature and by Monte Carlo, against closed forms and plain sums."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import special, stats

import estimo as es

METHODS = ["quadrature", "montecarlo"]
SCHOOLS, SCHOOL_SD = np.array([28, 8, -3, 7, -1, 1, 18, 12.0]), np.array([15, 10, 16, 11, 9, 11, 10, 18.0])
FOUR = "a ~ Normal(0, 1); b ~ Normal(0, 1); c ~ Normal(0, 1); d ~ Normal(0, 1);"
HYPERPRIOR = "mu ~ Normal(0, 5); p(tau) propto 1/(25 + tau^2) for tau > 0;"
COUNTS = es.Model("a ~ Gamma(3, rate=1); b ~ Gamma(2, rate=2); x ~ Poisson(a); y ~ Poisson(b)", target=["a", "b"])
"""Given [4, 3], a is Gamma(7, rate=2) and b is Gamma(5, rate=3)."""
COUNTS_TRUTH = stats.gamma([7, 5], scale=[1 / 2, 1 / 3])


def close(truth):
    return pytest.approx(np.asarray(truth), rel=1e-8, abs=1e-8)


def assert_right(posterior, **truths):
    """To 1e-8 by quadrature, and by Monte Carlo within an error that is itself small."""
    for name, truth in truths.items():
        found, error = (
            posterior.log_evidence if name == "log_evidence" else getattr(posterior, name)(),
            posterior.error(name),
        )
        if posterior.method == "montecarlo":
            assert np.all(np.abs(found - truth) <= error), name
            assert np.all(error < 0.15 * np.maximum(1, np.abs(truth))), name
        else:
            assert error is None
            assert found == close(truth), name


def weighted(log, *axes):
    """The evidence, means and covariance from Gauss-Legendre panels between the edges given for each axis."""
    nodes, weights = np.polynomial.legendre.leggauss(24)
    rules = [
        [
            (np.diff(e)[:, None] * part / 2 + shift * np.array(e)[:-1, None]).ravel()
            for part, shift in ((nodes + 1, 1), (weights, 0))
        ]
        for e in axes
    ]
    points = np.array(np.meshgrid(*(rule[0] for rule in rules), indexing="ij")).reshape(len(axes), -1)
    mass = np.prod(np.meshgrid(*(rule[1] for rule in rules), indexing="ij"), axis=0).ravel() * np.exp(log(*points))
    return np.log(mass.sum()), points @ mass / mass.sum(), np.cov(points, aweights=mass, ddof=0)


def normal_gamma(x, shape=3.0, rate=2.0, prior_count=0.25):
    """The marginals of the mean and the precision, the evidence and the joint mode."""
    n, count = len(x), prior_count + len(x)
    centre, a = x.sum() / count, shape + n / 2
    b = rate + (np.square(x - x.mean()).sum() + prior_count * n / count * x.mean() ** 2) / 2
    evidence = special.gammaln(a) - special.gammaln(shape) + shape * np.log(rate) - a * np.log(b)
    evidence += np.log(prior_count / count) / 2 - n / 2 * np.log(2 * np.pi)
    return (
        (stats.t(2 * a, centre, np.sqrt(b / a / count)), stats.gamma(a, scale=1 / b)),
        evidence,
        [centre, (a - 0.5) / b],
    )


NORMAL_GAMMA = es.Model("w ~ Gamma(3, rate=2); m ~ Normal(0, var=4/w); x[k] ~ Normal(m, var=1/w)", target=["m", "w"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("length", [1, 12, 5000])
def test_normal_with_unknown_mean_and_variance(length, method):
    x = np.random.default_rng(length).normal(1.5, 0.7, length)
    laws, evidence, mode = normal_gamma(x)
    posterior = NORMAL_GAMMA.posterior(x, method=method)
    summaries = {name: [getattr(law, name)() for law in laws] for name in ("mean", "std", "median")}
    assert_right(posterior, log_evidence=evidence, mode=mode, **summaries)
    tolerance = 1e-8 if method == "quadrature" else 0.02
    assert posterior.interval(0.9) == pytest.approx(
        np.array([law.interval(0.9) for law in laws]), rel=tolerance, abs=tolerance
    )
    assert posterior.cdf(mode) == pytest.approx(
        [law.cdf(at) for law, at in zip(laws, mode, strict=True)], abs=tolerance
    )
    density = laws[1].pdf(mode[1]) * np.sqrt(mode[1] * (length + 0.25) / (2 * np.pi))
    assert posterior.pdf(mode) == pytest.approx(density, rel=tolerance)


@given(st.integers(0, 10**6), st.integers(2, 40))
@settings(max_examples=8)
def test_a_batch_gives_each_its_own_answer(seed, length):
    x = np.random.default_rng(seed).normal([[0], [30], [-2]], [[1], [9], [0.01]], (3, length))
    truth = [[law.mean() for law in normal_gamma(row)[0]] for row in x]
    assert es.estimate.mmse(NORMAL_GAMMA)(x) == close(truth)


@pytest.mark.parametrize(
    ("powers", "method"),
    [([0.5, 2, -0.5], "quadrature"), ([1, 2, 0, 1], "quadrature"), ([1, 0, 2, 0, 1, 3], "montecarlo")],
)
def test_a_simplex(powers, method):
    names = list("abcde"[: len(powers) - 1])
    shares = [*names, f"(1 - {' - '.join(names)})"]
    prior = "*".join(f"{share}^({power})" for share, power in zip(shares, powers, strict=True))
    text = f"p({', '.join(names)}) propto {prior} for {', '.join(f'{share} > 0' for share in shares)}"
    x = [0, 1, 1, 0, len(names) - 1]
    posterior = es.Model(f"{text}; x[k] ~ Categorical([{', '.join(shares)}])", target=names).posterior(x)
    before = np.add(powers, 1)
    alpha = before + np.bincount(x, minlength=len(powers))
    marginals = stats.beta(alpha[:-1], alpha.sum() - alpha[:-1])
    assert posterior.method == method
    assert_right(posterior, mean=marginals.mean(), std=marginals.std())
    if method == "quadrature":
        log_beta = [special.gammaln(a).sum() - special.gammaln(a.sum()) for a in (alpha, before)]
        assert posterior.log_evidence == close(log_beta[0] - log_beta[1])
        assert posterior.cov() == close(stats.dirichlet(alpha).cov()[:-1, :-1])
    else:
        with pytest.raises(es.ModelError, match="propto leaves out"):
            _ = posterior.log_evidence


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", [3, 4])
def test_regression_with_laplace_priors(seed, method):
    rng = np.random.default_rng(seed)
    design = rng.standard_normal((10, 2)) @ [[1, 0.8], [0, 0.6]]
    y = design @ [1, 0] + rng.standard_normal(10)
    text = "a ~ Laplace(0, 0.2); b ~ Laplace(0, 0.2); y[k] ~ Normal(a*X[k, 0] + b*X[k, 1], 1)"
    posterior = es.Model(text, target=["a", "b"], constants={"X": design}).posterior(y, method=method)

    def log(*s):
        return stats.laplace.logpdf(s, 0, 0.2).sum(axis=0) + stats.norm.logpdf(y[:, None] - design @ s).sum(axis=0)

    evidence, mean, cov = weighted(log, *[np.arange(-4, 5)] * 2)
    lasso = np.zeros(2)
    for j in [0, 1] * 200:
        pull = design[:, j] @ (y - design[:, 1 - j] * lasso[1 - j])
        lasso[j] = np.sign(pull) * max(abs(pull) - 5, 0) / (design[:, j] @ design[:, j])
    assert_right(posterior, log_evidence=evidence, mean=mean)
    assert posterior.mode() == close(lasso)
    assert posterior.cov() == pytest.approx(cov, abs=1e-9 if method == "quadrature" else 1e-3)


def _triangle(t, b):
    return np.log(2 * b) + stats.norm.logpdf(1.2, t * b + b, 0.3)


@pytest.mark.parametrize(
    ("text", "x", "log", "edges"),
    [
        pytest.param(
            "a ~ Normal(0.3, 2); b ~ Normal(0, 2); x ~ Normal(a^2, 0.3); y ~ Normal(a*b, 0.5)",
            [4, 1],
            lambda a, b: stats.norm.logpdf([a - 0.3, b, a * a - 4, a * b - 1], 0, [[2], [2], [0.3], [0.5]]).sum(axis=0),
            [np.linspace(-3, 3, 19), np.linspace(-4, 4, 11)],
            id="two peaks",
        ),
        pytest.param(
            "b ~ Gamma(4, rate=2); a ~ Normal(b, 2); x ~ Normal(a^2 - b, 0.12)",
            2.16,
            lambda a, b: (
                stats.gamma.logpdf(b, 4, scale=0.5)
                + stats.norm.logpdf([a - b, a * a - b - 2.16], 0, [[2], [0.12]]).sum(axis=0)
            ),
            [np.linspace(-4.5, 4.5, 61), np.linspace(0, 16, 33)],
            id="two curved ridges",
        ),
        pytest.param(
            "a ~ Uniform(0, 1); b ~ Uniform(0, 2); x ~ Normal(a - b, 0.2)",
            0.9,
            lambda a, b: stats.norm.logpdf(0.9, a - b, 0.2) - np.log(2),
            [[0, 0.5, 1], [0, 0.5, 1, 2]],
            id="in a corner",
        ),
    ],
)
@pytest.mark.parametrize("method", METHODS)
def test_shapes_against_a_plain_sum(text, x, log, edges, method):
    evidence, mean, cov = weighted(log, *edges)
    posterior = es.Model(text, target=["a", "b"]).posterior(x, method=method)
    assert_right(posterior, log_evidence=evidence, mean=mean, std=np.sqrt(np.diag(cov)))


def test_a_triangle():
    evidence, mean, _ = weighted(_triangle, [0, 1], [0, 0.5, 1])
    tilted = weighted(lambda t, b: _triangle(t, b) + np.log(t * b), [0, 1], [0, 0.5, 1])[0]
    posterior = es.Model("p(a, b) = 2 for 0 < a < b < 1; x ~ Normal(a + b, 0.3)", target=["a", "b"]).posterior(1.2)
    assert_right(posterior, log_evidence=evidence, mean=[np.exp(tilted - evidence), mean[1]])
    assert posterior.pdf([[0.7, 0.5], [0.5, 0.7]]) == close([0, 2 * stats.norm.pdf(0, 0, 0.3) / np.exp(evidence)])


@pytest.mark.parametrize("nested", [False, True])
def test_a_slanted_kink(nested, monkeypatch):
    if nested:
        monkeypatch.setattr("estimo.engines.vector.cubature._MOST_NODES", (0, 0, 0))

    def log(a, gap):
        return stats.gamma.logpdf(a, 3) + stats.laplace.logpdf(gap) + stats.norm.logpdf(4, 2 * a + gap)

    evidence, mean, cov = weighted(log, np.linspace(0, 16, 17), np.linspace(-28, 12, 21))
    posterior, mix = (
        es.Model("a ~ Gamma(3, rate=1); b ~ Laplace(a, 1); x ~ Normal(a + b, 1)", target=["a", "b"]).posterior(4),
        np.tril(np.ones(2)),
    )
    assert_right(posterior, log_evidence=evidence, mean=mix @ mean)
    assert posterior.cov() == close(mix @ cov @ mix.T)


@pytest.mark.parametrize("prior", ["Uniform(0, 4)", "Rayleigh(1)"])
def test_a_tone_with_a_peak_of_noise_at_every_turn(prior):
    k = np.arange(12)
    y = 1.5 * np.cos(2 * np.pi * 0.21 * k + 1) + np.random.default_rng(3).normal(size=len(k))

    def log(a, f, phase):
        tones, which = np.unique(f + 1j * phase, return_inverse=True)
        wave = np.cos(2 * np.pi * tones.real[:, None] * k + tones.imag[:, None])
        misfit = y @ y - 2 * a * (wave @ y)[which] + a**2 * np.square(wave).sum(axis=1)[which]
        law = stats.rayleigh if prior == "Rayleigh(1)" else stats.uniform(0, 4)
        return law.logpdf(a) - misfit / 2 - np.log(np.pi) - len(k) / 2 * np.log(2 * np.pi)

    evidence, mean, cov = weighted(log, [0, 2, 4, 8], np.linspace(0, 0.5, 15), np.linspace(-np.pi, np.pi, 5))
    text = f"a ~ {prior}; f ~ Uniform(0, 0.5); w ~ Uniform(-pi, pi); y[k] ~ Normal(a*cos(2*pi*f*k + w), 1)"
    posterior = es.Model(text, target=["a", "f", "w"]).posterior(y)
    assert_right(posterior, log_evidence=evidence, mean=mean, var=np.diag(cov))
    assert posterior.cov() == close(cov)


@pytest.mark.parametrize("names", ["ab", "abc", "abcd"])
def test_a_mode_on_the_slanted_face_of_a_simplex(names):
    text = f"p({', '.join(names)}) propto {'*'.join(names)} for {' > 0, '.join(names)} > 0, {' + '.join(names)} < 1"
    powers = np.array([7, 1, 1, 1])[: len(names)]
    assert es.Model(f"{text}; x ~ Binomial(6, a)", target=list(names)).posterior(6).mode() == close(
        powers / sum(powers)
    )


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("s ~ Gamma(3, rate=1); r ~ Laplace(0.1*s, 1); x ~ Laplace(3*r - 0.3*s, 1)", stats.gamma(3)),
        ("s ~ Laplace(1, 1); x ~ Laplace(1e-100*s, 1)", stats.laplace(1)),
        ("s ~ Uniform(-1e30, 1e30); x ~ Laplace(s, 1)", stats.laplace(1)),
        ("s ~ Uniform(0, 1e20); x ~ Poisson(s)", stats.gamma(2)),
    ],
)
def test_a_remote_landmark_hides_no_mass(text, truth):
    assert_right(es.Model(text).posterior(1), mean=truth.mean(), std=truth.std(), median=truth.median())


def test_monte_carlo_refuses_an_improper_posterior():
    model = es.Model("p(a, b, c, d | x) propto exp(-(x - a)^2 - b^2 - c^2)/(1 + abs(d))", target=list("abcd"))
    with pytest.raises(es.PrecisionError, match="cannot be trusted"):
        model.posterior(1).median()


@pytest.mark.filterwarnings("error")
def test_the_one_mode_of_a_ring_is_no_tie():
    model = es.Model("a ~ Normal(0.3, 1); b ~ Normal(0, 1); x ~ Normal(sqrt(a^2 + b^2), 0.05)", target=["a", "b"])
    assert model.posterior(2).mode() == close([(0.3 + 400 * 2) / 401, 0])


def test_a_disc_goes_by_nested_quadrature():
    posterior = es.Model("p(a, b) = 1/pi for a^2 + b^2 < 1", target=["a", "b"]).posterior()
    assert posterior.cov() == close(np.eye(2) / 4)
    assert posterior.quantile(0.9) == close([stats.semicircular.ppf(0.9)] * 2)


@pytest.mark.parametrize("method", METHODS)
def test_a_spike_in_a_mixture(method):
    text = "a ~ Mixture([0.3, 0.7], [Normal(0, 1), Normal(3, 1e-6)]); b ~ Normal(a, 1)"
    assert_right(es.Model(text, target=["a", "b"]).posterior(method=method), mean=[2.1, 2.1], mode=[3, 3])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("design", "x", "mean_s"),
    [
        ([[1e4, 1e4], [1, -1]], [2.5e6, 3], [0, 0]),
        ([[1, 2, 0], [0, 1, 1]], [1, 2], [1, 2, 3]),
        ([[1 + 1j], [2]], [1, 2j], [1j]),
    ],
)
def test_gaussian_models_agree_with_gaussian_algebra(design, x, mean_s, method):
    model = es.Gaussian.linear(design, cov_s=1e4, cov_noise=0.5, mean_s=mean_s)
    exact, posterior = model.posterior(x), model.posterior(x, method=method)
    assert (exact.method, posterior.method) == ("gaussian", method)
    assert_right(posterior, mean=exact.mean(), std=exact.std(), median=exact.median(), log_evidence=exact.log_evidence)
    assert posterior.cov() == pytest.approx(exact.cov(), rel=1e-8 if method == "quadrature" else 0.02)


@pytest.mark.parametrize("method", METHODS)
def test_a_complex_target_with_unknown_noise(method):
    model = es.Model("w ~ Gamma(3, rate=2); s ~ ComplexNormal(0, var=1/w); x ~ ComplexNormal(s, var=1/w)")
    posterior, rate = model.posterior(1 + 2j, method=method), 2 + 5 / 2
    assert_right(posterior, mean=0.5 + 1j, median=0.5 + 1j, std=np.sqrt(rate / 3 / 2))
    assert es.estimate.bayes(model, "abs(s - est)^2", method=method)(1 + 2j) == pytest.approx(0.5 + 1j, abs=2e-3)
    with pytest.raises(es.ModelError, match="no cdf"):
        posterior.cdf(0)


@pytest.mark.parametrize("method", METHODS)
def test_a_change_point_and_two_rates(method):
    x, c = np.array([1, 0, 2, 1, 1, 5, 4, 6, 3, 4]), np.arange(11)
    text = "c ~ Binomial(10, 0.5); a ~ Gamma(2, rate=1); b ~ Gamma(2, rate=1); x[k] ~ Poisson(a if k < c else b)"
    shapes, rates = 2 + np.array([early := np.r_[0, x.cumsum()], x.sum() - early]), 1 + np.array([c, 10 - c])
    odds = stats.binom.pmf(c, 10, 0.5) * np.exp(special.gammaln(shapes) - shapes * np.log(rates)).prod(axis=0)
    posterior = es.Model(text, target=["c", "a", "b"]).posterior(x, method=method)
    assert_right(posterior, mean=np.vstack([c, shapes / rates]) @ odds / odds.sum(), mode=[5, 1, 23 / 6])
    assert posterior.median()[0] == 5


@pytest.mark.parametrize("method", METHODS)
def test_an_unbounded_count(method):
    posterior = es.Model("n ~ Poisson(20); p ~ Beta(2, 3); x ~ Binomial(n, p)", target=["n", "p"]).posterior(7, method)
    evidence, (p,), _ = weighted(lambda p: stats.beta.logpdf(p, 2, 3) + stats.poisson.logpmf(7, 20 * p), [0, 0.5, 1])
    assert_right(posterior, log_evidence=evidence, mean=[7 + 20 * (1 - p), p])


def _schools(mu, tau):
    likelihood = stats.norm.logpdf(SCHOOLS[:, None], mu, np.hypot(tau, SCHOOL_SD[:, None])).sum(axis=0)
    return stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, 0, 5) + likelihood


@pytest.mark.parametrize(
    ("text", "method"),
    [
        ("theta[k] ~ Normal(mu, tau); y[k] ~ Normal(theta[k], sd[k])", "quadrature"),
        (";".join(f"t{j} ~ Normal(mu, tau); y{j} ~ Normal(t{j}, sd[{j}])" for j in range(8)), "montecarlo"),
    ],
    ids=["as a record", "one by one"],
)
def test_eight_schools(text, method):
    evidence, mean, _ = weighted(_schools, np.linspace(-35, 35, 8), [0, 3, 10, 30, 100, 400, 2000])
    posterior = es.Model(HYPERPRIOR + text, target=["mu", "tau"], constants={"sd": SCHOOL_SD}).posterior(SCHOOLS)
    pooled = (SCHOOLS / SCHOOL_SD**2).sum() / ((SCHOOL_SD**-2).sum() + 1 / 25)
    assert posterior.method == method
    assert_right(posterior, log_evidence=evidence, mean=mean, mode=[pooled, 0])


def test_many_nuisance_variables_under_a_scalar_target():
    counts = np.array([5, 1, 9, 3])
    text = "s ~ Gamma(3, rate=2);" + ";".join(f"r{j} ~ Gamma(2, rate=s); x{j} ~ Poisson(r{j})" for j in range(4))
    truth = es.Model("s ~ Gamma(3, rate=2); P(x[k] | s) = (x[k] + 1)*s^2/(1 + s)^(x[k] + 2) for x[k] >= 0").posterior(
        counts
    )
    posterior = es.Model(text).posterior(counts)
    assert (posterior.method, np.shape(posterior.mean())) == ("montecarlo", ())
    assert_right(
        posterior, mean=truth.mean(), median=truth.median(), mode=truth.mode(), log_evidence=truth.log_evidence
    )
    assert posterior.pdf(0.6) == pytest.approx(truth.pdf(0.6), rel=0.01)


@pytest.mark.parametrize("size", [6, 10])
def test_logistic_regression(size):
    """Each coefficient of a rotation has observations of its own, so that the posterior is known by quadrature."""
    turn, trials = stats.ortho_group.rvs(size, random_state=size), 6
    y = np.random.default_rng(0).random((size, trials)) < np.linspace(0.2, 0.9, size)[:, None]
    names, design = [f"b{j}" for j in range(size)], turn.repeat(trials, axis=0)
    score = " + ".join(f"b{j}*X[k, {j}]" for j in range(size))
    text = ";".join(f"{name} ~ Normal(0, 2)" for name in names) + f"; y[k] ~ Bernoulli(1/(1 + exp(-({score}))))"
    posterior = es.Model(text, target=names, constants={"X": design}).posterior(y.ravel())
    alone = es.Model("s ~ Normal(0, 2); y[k] ~ Bernoulli(1/(1 + exp(-s)))").posterior(y)
    assert_right(
        posterior, mean=alone.mean() @ turn, std=np.sqrt(alone.var() @ turn**2), log_evidence=alone.log_evidence.sum()
    )
    assert posterior.mode() == close(alone.mode() @ turn)


@pytest.mark.parametrize(("terms", "method"), [("a + b + c", "quadrature"), ("a + b + c + d", "montecarlo")])
def test_a_hard_slanted_edge(terms, method):
    posterior = es.Model(f"{FOUR} x = ({terms} > 1)", target=["a", "b"], observed="x").posterior(1)
    sd = np.sqrt(terms.count("+") + 1)
    assert posterior.method == method
    assert_right(posterior, mean=[stats.truncnorm.mean(1 / sd, np.inf) / sd] * 2, log_evidence=stats.norm.logsf(1 / sd))


def test_every_one_of_sixteen_peaks_is_found():
    x, names = [1, 2, 1, 3], list("abcd")
    model = es.Model(";".join(f"{s} ~ Normal(0.3, 1); x{s} ~ Normal({s}^2, 0.1)" for s in names), target=names)
    assert_right(model.posterior(x), mean=es.Model("s ~ Normal(0.3, 1); x ~ Normal(s^2, 0.1)").posterior(x).mean())


def test_the_stated_error_covers_the_truth_and_is_not_loose():
    shapes, names = np.array([0.5, 1, 2, 4, 9]), list("abcde")
    text = ";".join(
        f"{s} ~ Gamma({shape}, rate=1); x{s} ~ Poisson({s})" for s, shape in zip(names, shapes, strict=True)
    )
    model = es.Model(text, target=names)
    x = np.random.default_rng(0).poisson(shapes, (6, 5))
    estimator = es.estimate.mmse(model)
    ratios = np.abs(estimator(x) - (shapes + x) / 2) / estimator.error(x)
    assert ratios.max() < 1
    assert np.median(ratios) > 0.05
    assert (es.estimate.mmse(es.Model(text, target=names))(x[0]) == estimator(x)[0]).all()


@pytest.mark.parametrize(
    "model",
    [
        es.Model("s ~ Laplace(0, 1); x ~ Normal(s, 0.5)"),
        es.Model.from_distributions(stats.laplace(), lambda s: stats.norm(s, 0.5)),
        es.Model.from_distributions(stats.poisson(4), lambda s: stats.norm(s, 1)),
        es.Model.from_logpdf(lambda s, x: (2 + x) * np.log(s) - 3 * s, support=(0, np.inf)),
        es.Gaussian(mean_s=0, mean_x=0, cov_s=1, cov_x=2, cov_sx=1),
    ],
)
def test_monte_carlo_on_scalar_targets(model):
    truth, posterior = model.posterior([1, 2.5]), model.posterior([1, 2.5], method="montecarlo")
    assert_right(posterior, mean=truth.mean(), std=truth.std(), median=truth.median(), log_evidence=truth.log_evidence)
    assert posterior.pdf(2) == pytest.approx(truth.pdf(2), rel=0.01)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("unit", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
def test_units_do_not_matter(unit, shift, method):
    def summaries(unit, shift):
        text = f"a ~ StudentT(4, {shift}, {3 * unit}); s ~ Gamma(2, scale={unit}); x[k] ~ Normal(a, s)"
        posterior = es.Model(text, target=["a", "s"]).posterior(shift + unit * np.arange(-3, 5) / 4, method)
        return np.r_[posterior.mean() - [shift, 0], posterior.std(), posterior.median() - [shift, 0]] / unit

    assert summaries(unit, shift) == pytest.approx(summaries(1, 0), abs=1e-6 if method == "quadrature" else 5e-3)


@pytest.mark.parametrize("method", METHODS)
def test_a_moment_that_does_not_exist_is_refused(method):
    heavy = es.Model("a ~ StudentT(2, 3, 1); b ~ Normal(0, 1)", target=["a", "b"]).posterior(method=method)
    assert_right(heavy, mean=[3, 0], median=[3, 0])
    trace = "a ~ Mixture([1 - 1e-12, 1e-12], [Normal(0, 1), Cauchy(0, 1)]); b ~ Normal(a, 1)"
    for summary in (heavy.cov, heavy.std, es.Model(trace, target=["a", "b"]).posterior(method=method).mean):
        with pytest.raises(es.NoEstimate, match="does not exist"):
            summary()
    assert "none" in repr(heavy)
    with pytest.raises(es.NoEstimate):
        es.estimate.bayes(COUNTS, es.costs.linex(-2.5), method=method)([4, 3])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("cost", "truth"),
    [
        (es.costs.pinball(0.8), COUNTS_TRUTH.ppf(0.8)),
        (es.costs.relative, [5 / 2, 1]),
        (es.costs.linex(1), [7 * np.log(1.5), 5 * np.log(4 / 3)]),
        (es.costs.hit_or_miss(0.5), 0.5 / np.tanh(0.5 * np.array([2 / 6, 3 / 4]))),
        ("s*(s - est)^2", [4, 2]),
        (lambda s, est: np.abs(s - est).sum(axis=-1), COUNTS_TRUTH.median()),
        (lambda s, est: np.square(s - est).sum(axis=-1) + np.square((s - est).sum(axis=-1)), [3.5, 5 / 3]),
        ("b*(a - est_a)^2 + (s[1] - est[1] + est[0])^2", [3.5, 3.5 + 5 / 3]),
    ],
)
def test_costs(cost, truth, method):
    estimator = es.estimate.bayes(COUNTS, cost, method=method)
    error = estimator.error([4, 3]) if method == "montecarlo" else 1e-8 * np.array(truth)
    assert np.all(np.abs(estimator([4, 3]) - truth) <= error)
    assert np.all(error < 0.2)


def test_the_geometric_median():
    def distance(s, est):
        return np.linalg.norm(s - est, axis=-1)

    est = es.estimate.bayes(COUNTS, distance)([4, 3])

    def pull(r, angle):
        return np.log(r) + COUNTS_TRUTH.logpdf(est + (r * [np.cos(angle), np.sin(angle)]).T).sum(axis=1)

    r, angle = (np.arange(1500) + 0.5) / 100, np.arange(200)[:, None] * np.pi / 100
    mass = np.exp(pull(*(part.ravel() for part in np.broadcast_arrays(r, angle)))).reshape(200, -1).sum(axis=1)
    assert abs(mass @ np.exp(1j * angle[:, 0])) / mass.sum() < 1e-7
    gaussian = es.estimate.bayes(es.Gaussian.linear(np.eye(2), cov_s=1, cov_noise=1), distance)
    assert gaussian([2, 4]) == close([1, 2])


def test_a_flat_top_gives_its_centre():
    model = es.Model("a ~ Uniform(0, 1); b ~ Uniform(2, 5); x ~ Uniform(a - 5, a + 5)", target=["a", "b"])
    with pytest.warns(es.NotUniqueWarning):
        assert es.estimate.map(model)(1) == close([0.5, 3.5])


@pytest.mark.parametrize("method", METHODS)
def test_shapes_tables_and_plots(method):
    posterior = COUNTS.posterior([[[4, 3], [0, 1], [2, 2]]], method=method)
    shapes = [part.shape for part in (posterior.mean(), posterior.cov(), posterior.interval(), posterior.pdf([1, 1]))]
    assert shapes == [(1, 3, 2), (1, 3, 2, 2), (1, 3, 2, 2), (1, 3)]
    assert COUNTS.posterior(np.empty((0, 2)), method=method).median().shape == (0, 2)
    one = COUNTS.posterior([4, 3], method=method)
    saved = json.loads(json.dumps(one.to_dict()))
    assert (saved["components"], "error" in saved, "±" in repr(one)) == (["a", "b"], *[method == "montecarlo"] * 2)
    for line, shape, rate in zip(one.plot().lines, (7, 5), (2, 3), strict=True):
        assert line.get_ydata() == pytest.approx(stats.gamma.pdf(line.get_xdata(), shape, scale=1 / rate), abs=0.02)
    pyplot.close("all")
    assert pickle.loads(pickle.dumps(es.estimate.mmse(COUNTS, method)))([4, 3]) == pytest.approx(one.mean())


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: COUNTS.posterior([[4, 3], [-1, 3]]), es.DataError, "index 1 is impossible"),
        (lambda: COUNTS.posterior([4, 0.5], method="montecarlo"), es.DataError, "impossible"),
        (lambda: COUNTS.posterior([4, 3]).pdf([1, 2, 3]), es.DataError, "last axis must hold a, b"),
        (lambda: COUNTS.posterior([4, 3]).error("men"), es.DataError, "Did you mean mean"),
        (lambda: COUNTS.posterior([4, 3], method="montecarlo").quantile(1e-30), es.PrecisionError, "too far out"),
        (lambda: es.estimate.bayes(COUNTS, "(a - est)^2"), es.ModelError, "pick the estimates"),
        (lambda: es.estimate.bayes(COUNTS, "(a - est_a)^2"), es.ModelError, "estimate of b"),
        (lambda: es.estimate.bayes(COUNTS, lambda s, est: (s[0] - est[0]) ** 2)([4, 3]), es.ModelError, "last axis"),
        (
            lambda: es.estimate.bayes(COUNTS, lambda s, est: np.hypot(*(s - est).T) > 1)([4, 3]),
            es.PrecisionError,
            "montecarlo",
        ),
        (lambda: es.estimate.mmse(es.Model(FOUR, target=list("abcd")), "quadrature"), es.ModelError, "at most 3"),
        (
            lambda: es.Model(FOUR + "x ~ Normal(a^2 + b^2 + c^2 + d^2, 1e-3)", target="a").posterior(4),
            es.PrecisionError,
            "cannot be trusted",
        ),
        (
            lambda: es.Model("v ~ Gamma(0.001, rate=0.001)", target="v").posterior(method="montecarlo"),
            es.PrecisionError,
            "cannot be trusted",
        ),
        (
            lambda: es.Model("a ~ Exponential(rate=1); b ~ Normal(0, a)", target=["a", "b"]).posterior().mode(),
            es.NoEstimate,
            "no joint mode",
        ),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()
