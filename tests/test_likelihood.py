"""Maximum likelihood, against closed forms, mpmath, linear programming, brute force and NIST's certified values."""

import json
import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import estimo as es
from tests import nist_nonlinear

X, K = np.array([3.2, 3.5, 4.1, 5.0, 6.7]), np.arange(64.0)
NOISE = np.random.default_rng(0).standard_normal((4, 64))
LOGISTIC = "x[k] ~ Bernoulli(1/(1 + exp(-(a + b*k))))"
SHIFTED_WEIBULL = "w[k] ~ Weibull(c, b); x[k] = d + w[k]"
PAIR = "x ~ Normal(a, 1); y ~ Normal(b, 1)"
TONE = "x[k] ~ Normal(A*cos(2*pi*f*k + phi), sigma)"
TWO_NORMALS = "x[k] ~ Mixture([w, 1 - w], [Normal(m1, s1), Normal(m2, s2)])"


def ml(text, target="s", **options):
    return es.estimate.ml(es.Model(text, target.split() if " " in target else target, **options))


def close(value, tolerance=1e-8):
    return pytest.approx(np.asarray(value), rel=tolerance, abs=tolerance / 10)


@pytest.mark.parametrize(
    ("text", "target", "x", "truth"),
    [
        ("x[k] ~ Normal(m, var=v)", "v m", X, [X.var(), 4.5]),
        ("x[k] ~ Normal(m, var=s^2)", "s", X, X.std()),
        ("x[k] ~ Normal(A, var=A)", "A", X, np.sqrt(0.25 + np.mean(X**2)) - 0.5),
        ("x[k] ~ Normal(m, s); snr = m/s", "snr", X, 4.5 / X.std()),
        ("x[k] ~ Normal(a + b*k, s); b > 0", "a b", X[::-1], [4.5, 0]),
        ("x[k] ~ LogNormal(m, s)", "m s", X, [np.log(X).mean(), np.log(X).std()]),
        ("x[k] ~ Rayleigh(s)", "s", X, np.sqrt(np.mean(X**2) / 2)),
        ("x[k] ~ Geometric(s, start=1)", "s", [[1, 1, 1], [1, 2, 6]], [1, 1 / 3]),
        ("x[k] ~ Categorical([p, q, 1 - p - q])", "p q", [[0, 1, 2, 2], [0, 1, 1, 1]], [[0.25, 0.25], [0.25, 0.75]]),
        ("x ~ Poisson(s)", "s", [[0, 1], [7, 2]], [[0, 1], [7, 2]]),
        ("x ~ Cauchy(0, s)", "s", [-3, 1e-9], [3, 1e-9]),
        ("x ~ Normal(a + b, 1); y ~ Normal(a - b, 2)", "a b", [3, 1], [2, 1]),
        ("x[k], y[k] ~ MultivariateNormal([a, b], [[v, c], [c, w]])", "c w", [*X, 1, 3, 2, 5, 4], [1.24, 2]),
        # The ends of the support, and kinks
        ("w[k] ~ Exponential(scale=b); x[k] = d + w[k]", "d b", X, [3.2, 1.3]),
        ("x[k] ~ Uniform(a, b)", "a b", X, [3.2, 6.7]),
        ("x[k] ~ Uniform(m - w, m + w)", "m w", X, [4.95, 1.75]),
        ("x[k] ~ Pareto(a, b)", "a b", X, [1 / np.log(X / 3.2).mean(), 3.2]),
        ("x[k] ~ Laplace(m, b)", "m b", X, [4.1, 1]),
        ("x[k] ~ Laplace(s*k, 1)", "s", X, 5 / 3 + 1 / 120),
        ("x[k] ~ Rice(nu, s)", "nu s", [0.1, 0.2, 0.3, 3], [0, np.sqrt(9.14 / 8)]),
        # A prior counts only by its support
        ("s ~ Beta(50, 2); x ~ Normal(s, 1)", "s", [-1, 0.3, 2], [0, 0.3, 1]),
        ("s ~ Mixture([0.9, 0.1], [Uniform(0, 1), Uniform(3, 4)]); x ~ Normal(s, 1)", "s", [1.5, 2.6], [1, 3]),
        ("p(a, b) = 2 for a > 0, b > 0, a + b < 1; x ~ Normal(a, 1); y ~ Normal(b, 1)", "a b", [1, 0.6], [0.7, 0.3]),
        ("p(s, x) = 6/7*(x + s)^2 for 0 <= s <= 1, 0 <= x <= 1", "s", [0.1, 0.8], [1, 0]),
        ("a ~ Uniform(0, 1); b ~ Uniform(0, a); x ~ Normal(a, 1); y ~ Normal(b, 1)", "a b", [0.2, 0.6], [0.4, 0.4]),
        # Constraints that tie unknowns
        (f"{PAIR}; a + b < 1", "a b", [1, 1], [0.5, 0.5]),
        (f"{PAIR}; b > a^2", "a b", [0, -1.1], [0, 0]),
        (f"{PAIR}; a*b > 1; a > 0", "a b", [1.875, 0], [2, 0.5]),
        (f"{PAIR}; a + b > 1; a > b", "a b", [0, 0], [0.5, 0.5]),
        ("x[k] ~ Normal([a, b, c, d][k], 1) for k < 4; a < b < c < d", "a b c d", [4, 1, 3, 3], [2.5, 2.5, 3, 3]),
        # Whole numbers
        ("b ~ Bernoulli(0.99); s = 2*b - 1; x ~ Normal(s, 1)", "s", [-0.1, 3], [-1, 1]),
        ("s ~ Categorical([0.9, 0.05, 0.05]); x[k] ~ Normal([0, 1, 3][s], v)", "s", [2.5, 3.3], 2),
        # Variables that are integrated out
        ("u[k] ~ Normal(m, tau); x[k] ~ Normal(u[k], 1)", "m tau", X, [4.5, np.sqrt(X.var() - 1)]),
        ("u[k] ~ Normal(m, tau); x[k] ~ Normal(u[k], 2)", "m tau", X, [4.5, 0]),
        ("u[k] ~ Exponential(scale=s); x[k] ~ Poisson(u[k])", "s", [0, 4, 1, 2], 1.75),
        ("r[k] ~ Exponential(scale=s); x[k] = min(r[k], 4.5)", "s", np.minimum(X, 4.5), 6.6),
        ("r[k] ~ Normal(s, 1); x[k] = r[k] > 0", "s", [1, 1, 0, 1], special.ndtri(0.75)),
        # Complex numbers
        ("x[k] ~ ComplexNormal(m, var=v)", "m v", [1 + 1j, 2, 3j], [1 + 4j / 3, 20 / 9]),
        ("x[k] ~ ComplexNormal(s, var=v); s > 0", "s", [1 + 1j, 2, 3j], 1),
        ("s ~ ComplexNormal(0, var=1); x ~ ComplexNormal(2j*s, var=1)", "s", [1 + 1j, 2], [0.5 - 0.5j, -1j]),
        ("x[k] ~ ComplexNormal(A*exp(1j*(w*k + p)), var=1)", "A w p", 2 * np.exp(1j * (3 - 2 * K)), [2, -2, 3]),
        ("x[k] ~ Normal(A*cos(w*k + p), 1)", "A w p", 2 * np.cos(0.7 * K), [2, 0.7, 0]),
    ],
)
def test_closed_forms(text, target, x, truth):
    estimates = ml(text, target)(x)
    assert np.shape(estimates) == np.shape(truth)
    assert estimates == close(truth)


def stationary(log_density, x, start):
    """The point where the log likelihood is level, its value, and minus the inverse of its Hessian, in 40 digits."""
    with mpmath.workdps(40):

        def log(*point):
            return mpmath.fsum(log_density(k, mpmath.mpf(float(value)), *point) for k, value in enumerate(x))

        orders = np.eye(len(start), dtype=int)
        point = mpmath.findroot(lambda *at: [mpmath.diff(log, at, order.tolist()) for order in orders], list(start))
        hessian = [[mpmath.diff(log, list(point), (i + j).tolist()) for i in orders] for j in orders]
        return np.array(list(point), float), float(log(*point)), np.linalg.inv(-np.array(hessian, float))


def gamma_log(x, a, scale):
    return (a - 1) * mpmath.log(x) - x / scale - a * mpmath.log(scale) - mpmath.loggamma(a)


def rice_log(x, nu, s):
    return mpmath.log(x / s**2 * mpmath.besseli(0, x * nu / s**2)) - (x**2 + nu**2) / (2 * s**2)


@pytest.mark.parametrize(
    ("law", "x", "log_density"),
    [
        ("Gamma(a, scale=b)", X, lambda k, x, a, b: gamma_log(x, a, b)),
        ("Gamma(b, rate=a)", X, lambda k, x, a, b: gamma_log(x, b, 1 / a)),
        ("Gamma(a, scale=b/a)", X, lambda k, x, a, b: gamma_log(x, a, b / a)),
        ("Weibull(a, b)", X, lambda k, x, a, b: mpmath.log(a / b * (x / b) ** (a - 1)) - (x / b) ** a),
        ("Beta(a, b)", X / 7, lambda k, x, a, b: mpmath.log(x ** (a - 1) * (1 - x) ** (b - 1) / mpmath.beta(a, b))),
        ("Cauchy(a, b)", X, lambda k, x, a, b: mpmath.log(b / mpmath.pi / (b**2 + (x - a) ** 2))),
        (
            "StudentT(3, a, b)",
            X,
            lambda k, x, a, b: mpmath.log(108**0.5 / mpmath.pi / b / (3 + ((x - a) / b) ** 2) ** 2),
        ),
        ("Rice(a, b)", X, lambda k, x, a, b: rice_log(x, a, b)),
        ("Normal(a*exp(b*k), 0.3)", X, lambda k, x, a, b: mpmath.log(mpmath.npdf(x, a * mpmath.exp(b * k), 0.3))),
        (
            "Bernoulli(1/(1 + exp(-(a + b*k))))",
            [0, 0, 1, 0, 1, 1],
            lambda k, x, a, b: x * (a + b * k) - mpmath.log(1 + mpmath.exp(a + b * k)),
        ),
    ],
)
def test_fits_match_a_root_of_the_score_in_high_precision(law, x, log_density):
    fit = ml(f"x[k] ~ {law}", "a b").fit(x)
    point, loglik, cov = stationary(log_density, x, fit.params * 1.001)
    assert fit.params == close(point)
    assert fit.loglik == close(loglik)
    assert fit.cov == close(cov, 1e-7)
    assert fit.stderr == close(np.sqrt(np.diag(cov)), 1e-7)


@pytest.mark.parametrize(
    "law",
    [
        "Normal(b, var=a)",
        "LogNormal(a, b)",
        "Gamma(b, scale=a)",
        "Weibull(a, b)",
        "Beta(b, a)",
        "Cauchy(a, 1/b)",
        "Exponential(scale=a)",
    ],
)
def test_plain_samples_match_the_general_search(law):
    x = np.random.default_rng(7).beta(np.geomspace(0.2, 50, 20)[:, None], 2, (20, 7))
    names = "a b" if "b" in law else "a"
    direct, general = (ml(f"x[k] ~ {law}{bound}", names) for bound in ("", "; a < 1e9"))
    fit, truth = direct.fit(x), general.fit(x)
    assert (fit.params, fit.loglik, fit.cov) == (close(truth.params), close(truth.loglik), close(truth.cov, 1e-6))
    assert direct.fit(x[3]).params == close(truth.params[3])


def test_a_narrow_gamma_sample_keeps_its_digits():
    fit = ml("x[k] ~ Gamma(a, scale=b)", "a b").fit(2.0**30 + np.array([-1, 0, 1]))
    assert fit.params[0] == close(1.5 * 2.0**60)
    assert fit.loglik == close(stats.norm.logpdf([-1, 0, 1], 0, np.sqrt(2 / 3)).sum())
    assert fit.stderr[0] == close(fit.params[0] * np.sqrt(2 / 3))


@pytest.mark.parametrize("name", sorted(nist_nonlinear.CURVES))
def test_certified_curves_from_both_starts(nist_nonlinear_folder, name):
    case = nist_nonlinear.read(nist_nonlinear_folder, name)
    fit = es.estimate.ml(es.Model(case.text, case.target, constants=case.constants)).fit([case.y] * 2, case.starts)
    assert fit.params == pytest.approx(np.array([case.params] * 2), rel=1e-9, abs=0)
    # NIST leaves out the residuals' curvature, and divides by N - p.
    freedom = 1 - len(case.params) / len(case.y)
    assert fit.stderr[0] == pytest.approx(case.stderr * np.sqrt(freedom), rel=0.25, abs=0)


@pytest.mark.parametrize("law", ["Laplace(a + b*k, s)", "Uniform(a + b*k - s, a + b*k + s)"])
def test_lines_under_kinks_and_constraints_match_linear_programming(law):
    y, design = 1 + 0.5 * K + NOISE[0], np.c_[np.ones(64), K]
    slack = np.eye(64) if law.startswith("Laplace") else np.ones((64, 1))
    sides = np.block([[design, -slack], [-design, -slack]])
    best = optimize.linprog(np.r_[0, 0, np.ones(slack.shape[1])], sides, np.r_[y, -y], bounds=(None, None)).x
    assert ml(f"y[k] ~ {law}", "a b s")(y) == close([*best[:2], best[2:].mean()])


def tone_by_brute_force(x):
    def misfit(f):
        return np.linalg.lstsq(np.c_[np.cos(2 * np.pi * f * K), np.sin(2 * np.pi * f * K)], x)[1][0]

    f = min(np.linspace(0.001, 0.499, 500), key=misfit)
    return optimize.minimize_scalar(misfit, bounds=(f - 1e-3, f + 1e-3), options={"xatol": 1e-12}).x


def test_a_weak_tone_is_found_alone_and_in_a_large_batch():
    rng, estimator = np.random.default_rng(1), ml(TONE, "A f phi")
    x = 0.7 * np.cos(2 * np.pi * rng.uniform(0.05, 0.45, (300, 1)) * K + 1) + rng.standard_normal((300, 64))
    together, truth = estimator(x), [tone_by_brute_force(row) for row in x[1:9]]
    assert together[1:9, 1] == close(truth, 1e-6)
    assert estimator(x[1:9]) == close(together[1:9])
    assert (together[:, 0] > 0).all()
    assert (np.abs(together[:, 2]) <= np.pi).all()


def test_a_tone_in_a_long_record():
    k = np.arange(5000)
    x = 0.2 * np.cos(2 * np.pi * 0.3217 * k - 2) + np.random.default_rng(2).standard_normal(5000)
    fit = ml(TONE, "A f phi").fit(x)
    assert (np.abs(fit.params - [0.2, 0.3217, -2]) < 4 * fit.stderr).all()


@pytest.mark.parametrize(
    ("law", "truth", "x"),
    [
        (
            "Normal(a*exp(-((k - b)/c)^2), s); c > 0",
            [3, 41.3, 1.5],
            3 * np.exp(-(((K - 41.3) / 1.5) ** 2)) + NOISE[0] / 4,
        ),
        ("Normal(a + b*max(k - c, 0), s)", [1, 0.5, 30.4], 1 + 0.5 * np.maximum(K - 30.4, 0) + NOISE[1]),
        ("Cauchy(a*cos(b*k + c), s)", [1, 2.2, 1], np.cos(2.2 * K + 1) + 0.3 * NOISE[2] / NOISE[3]),
        ("Mixture([a, 1 - a], [Normal(b, s), Normal(c, s)])", [0.25, 0, 6], NOISE[0] + 6 * (K >= 16)),
    ],
)
def test_the_search_finds_the_peak_beside_the_truth(law, truth, x):
    estimator = ml(f"x[k] ~ {law}", "a b c")
    assert estimator(x) == close(estimator.fit(x, truth, search=False).params, 1e-7)


def test_the_highest_of_a_cauchy_likelihoods_peaks():
    x, grid = np.array([-5, 0, 0.05, 7, 7.5]), np.linspace(-6, 8, 140_001)
    best = grid[stats.cauchy.logpdf(x[:, None], grid, 0.1).sum(axis=0).argmax()]
    assert ml("x[k] ~ Cauchy(s, 0.1)").fit(x, start=[7.4]).params == pytest.approx([best], abs=1e-4)


def test_a_start_keeps_its_own_copy_of_the_optimum():
    x = np.r_[NOISE[0], 6 + NOISE[1, :20] / 2]
    estimator = ml(TWO_NORMALS, "m1 m2")
    assert estimator(x)[0] < estimator(x)[1]
    assert estimator.fit(x, {"m1": 5, "m2": 1}).params == close(estimator(x)[::-1])
    x, estimator = 2 * np.cos(2 * np.pi * 0.11 * K + 1) + NOISE[2] / 4, ml(TONE, "A f phi")
    amplitude, f, phi = estimator(x)
    assert estimator.fit(x, [-2, 0.89, 2]).params == close([-amplitude, 1 - f, np.pi - phi])
    assert estimator.fit(x, [2, 0.3, 0]).params == close([amplitude, f, phi])
    assert abs(estimator.fit(x, [2, 0.3, 0], search=False).params[1] - 0.3) < 0.03


def test_signs_are_as_a_person_would_write_them():
    with pytest.warns(es.NotUniqueWarning):
        assert ml("x[k] ~ Normal(s^2, 1)")(X) == close(4.5**0.5)
    x, y = NOISE[0], NOISE[1] - NOISE[0]
    pair = ml("x[k], y[k] ~ MultivariateNormal([a, b], [[s^2, r*s*u], [r*s*u, u^2]])", "r s u")
    assert pair(np.r_[x, y]) == close([np.corrcoef(x, y)[0, 1], x.std(), y.std()])
    x = stats.genpareto.rvs(-0.2, size=80, random_state=1)
    tail = ml("p(x[k] | c, s) = (1 + c*x[k]/s)^(-1/c - 1)/s for x[k] > 0, 1 + c*x[k]/s > 0; s > 0", "c s")
    fit = tail.fit(x)
    assert fit.params == close(stats.genpareto.fit(x, floc=0)[::2], 1e-3)
    low = fit.conf_int()[1, 0]  # on the way there, c passes 0
    fall = fit.loglik - stats.genpareto.logpdf(x, *stats.genpareto.fit(x, floc=0, fscale=low)).sum()
    assert 2 * fall == close(stats.chi2.ppf(0.95, 1), 1e-4)


def test_a_curve_that_a_curved_constraint_stops():
    x = np.array([5, 6, 6, 5, 5, 2, 2, 1, 0, 0, 0, 0, 2, 0, 2, 3, 2, 2, 2, 2, 2, 6, 6, 2])

    def dip(m):
        """The mean touches 0 at k = 9."""
        shape = 1 - np.exp(((9 - m) ** 2 - (K[:24] - m) ** 2) / 8)
        return -stats.poisson.logpmf(x, shape * x.sum() / shape.sum()).sum()

    best = optimize.minimize_scalar(dip, bounds=(8.5, 9.5), options={"xatol": 1e-12})
    assert ml("x[k] ~ Poisson(a*exp(-(k - m)^2/8) + b)", "a m b").fit(x).loglik == close(-best.fun, 1e-7)


def test_a_large_batch_with_rival_peaks_matches_small_ones():
    x, estimator = np.random.default_rng(8).standard_cauchy((400, 10)), ml("x[k] ~ Cauchy(a + b*k, 1)", "a b")
    assert estimator(x) == close(np.vstack([estimator(x[:200]), estimator(x[200:])]))


def test_whole_numbers_and_change_points_match_a_loop():
    x = np.random.default_rng(3).binomial(20, 0.6, 200)
    n = max(range(x.max(), 300), key=lambda n: stats.binom.logpmf(x, n, x.mean() / n).sum())
    assert ml("x[k] ~ Binomial(n, p)", "n p")(x) == close([n, x.mean() / n])
    x = NOISE[0] + 1.5 * (K >= 23)
    cut = min(range(1, 64), key=lambda cut: cut * x[:cut].var() + (64 - cut) * x[cut:].var())
    with pytest.warns(es.NotUniqueWarning):
        assert ml("x[k] ~ Normal(a if k < t else b, s)", "t b")(x) == close([cut - 0.5, x[cut:].mean()])


@pytest.mark.parametrize(("text", "truth"), [("x[k] ~ Uniform(s - 3, s + 3)", 4.1), ("x[k] ~ Laplace(s, b)", 3.8)])
def test_a_level_top_gives_its_centre(text, truth):
    with pytest.warns(es.NotUniqueWarning):
        assert ml(text)(X[:4]) == close(truth)


@pytest.mark.parametrize(
    ("text", "target", "x", "message"),
    [
        (SHIFTED_WEIBULL, "c b d", X, "unbounded.* as d rises"),
        ("x[k] ~ Normal(m, s)", "m", [0.1] * 7, "unbounded.* as s falls"),
        ("x[k] ~ Gamma(a, rate=b)", "a b", [2, 2, 2], "unbounded"),
        ("x[k] ~ Gamma(a, rate=b)", "a b", [0, 1, 2], "unbounded"),
        ("x[k] ~ Laplace(a + b*k, s)", "a b", 0.1 + 0.3 * K, "unbounded"),
        (LOGISTIC, "a b", [[0, 1, 0, 1], [0, 0, 1, 1]], "index 1: .* as a falls and b rises"),
        ("x[k] ~ Bernoulli(1/(1 + exp(-s)))", "s", [1, 1], "as s rises"),
        ("x[k] ~ StudentT(n, m, s)", "n", np.linspace(0, 1, 30), "as n rises"),
        ("x[k] ~ Binomial(n, p)", "n", [0, 1, 9, 2, 14], "as n rises"),
        ("x[k] ~ Normal(a + b + c*k, s)", "a b c", X, "^a, b are not identifiable"),
        ("x[k] ~ Normal(a*b, s)", "a b", X, "^a, b are not identifiable"),
        ("x[k] ~ Normal(m, sqrt(a^2 + b^2))", "m a b", 1e9 * X, "b .* not identifiable"),
        ("x[k] ~ Poisson(a*b)", "a b", [1, 3, 4], "^a, b are not identifiable"),
        ("x[k] ~ VonMises(a, b)", "a b", 2 * np.pi * K[:3] / 3, "^a is not identifiable"),
        ("x[k] ~ Cauchy(a, b)", "a b", [[1, 2, 3, 5], [1, 1, 1, 2]], "index 1: .* unbounded"),
        ("x[k] ~ Normal(a + b*k, c + d*k)", "a b", 1 + K / 3 + NOISE[0] * (0.1 + K / 20), "unbounded"),
        ("s ~ Normal(0, 1); x ~ Normal(0, 1)", "s", 1, "^s is not identifiable"),
    ],
)
def test_no_maximum_is_refused_with_its_cause(text, target, x, message):
    with pytest.raises(es.NoEstimate, match=message):
        ml(text, target)(x)


def test_a_proper_maximum_is_preferred_to_an_infinite_peak():
    x = 5 + 2 * np.random.default_rng(4).weibull(3, 200)
    fit = ml(SHIFTED_WEIBULL, "c d b").fit(x)
    assert fit.params == close(stats.weibull_min.fit(x), 1e-3)
    assert fit.loglik == close(stats.weibull_min.logpdf(x, *fit.params).sum())


@settings(max_examples=12)
@given(
    st.sampled_from(
        [
            "x[k] ~ Cauchy(m, s)",
            "x[k] ~ Laplace(m + b*k, s)",
            "x[k] ~ Normal(m + a*cos(w*k + p), s)",
            "r[k] ~ Gamma(a, scale=s); x[k] = m + r[k]",
        ]
    ),
    st.sampled_from([(1e-9, 0), (1e9, 0), (1, 1e9), (37.5, -1e3)]),
)
def test_units_do_not_matter(text, units):
    (scale, shift), x = units, np.round(np.random.default_rng(5).gamma(4, size=200) * 2**20) / 2**20
    plain, moved = (ml(text, "m s").fit(data) for data in (x, scale * x + shift))
    assert (moved.params - [shift, 0]) / scale == close(plain.params, 1e-5 if shift > 1e6 else 1e-8)
    assert moved.stderr[1] / scale == close(plain.stderr[1], 1e-5)


@pytest.mark.parametrize("law", ["Poisson(exp(a + b*t[k]))", "Normal(a + b*t[k], s)"])
def test_time_stamps_serve_as_a_regressor(law):
    near, far = (ml(f"x[k] ~ {law}", "b", constants={"t": t0 + K[:5]}).fit([3, 5, 7, 8, 11]) for t0 in (0, 1.7e9))
    assert (far.params, far.stderr) == (close(near.params), close(near.stderr, 1e-6))
    assert far.others["a"] == close(near.others["a"] - 1.7e9 * near.params[0])


def test_profile_intervals():
    reach = X.std() * np.sqrt(np.expm1(stats.chi2.ppf(0.9, 1) / 5))
    limits = ml("x[k] ~ Normal(m, s)", "m s").fit([X, 2 * X]).conf_int(0.9)
    assert limits[:, 0] == close(np.outer([1, 2], [4.5 - reach, 4.5 + reach]))
    ratio = (X.std() / limits[0, 1]) ** 2
    assert 5 * (ratio - 1 - np.log(ratio)) == close([stats.chi2.ppf(0.9, 1)] * 2)
    # At an end of the support the interval is the exact one.
    assert ml("x[k] ~ Uniform(0, s)").fit(X).conf_int() == close([[6.7, 6.7 / 0.05**0.2]])
    assert ml("x[k] ~ Bernoulli(s)").fit([1, 1, 1]).conf_int() == close([[np.exp(-stats.chi2.ppf(0.95, 1) / 6), 1]])
    n = np.arange(7, 99)
    loglik = stats.binom.logpmf([[4], [7], [5]], n, 0.3).sum(axis=0)
    within = n[2 * (loglik.max() - loglik) < stats.chi2.ppf(0.95, 1)]
    assert ml("x[k] ~ Binomial(s, 0.3)").fit([4, 7, 5]).conf_int().tolist() == [[within[0], within[-1]]]


def test_profile_intervals_around_a_summit_without_curvature():
    fall = stats.chi2.ppf(0.95, 1) / 2
    sides = np.array([[-1, 1]])
    assert ml("x[k] ~ Normal(s^3, 1)").fit([-1, 1]).conf_int() == close(sides * fall ** (1 / 6))
    assert ml("x[k] ~ Cauchy(s, 1)").fit([-1, 1]).conf_int() == close(sides * (4 * np.expm1(fall)) ** 0.25)


def test_a_profile_interval_does_not_leap_a_pole():
    t = K[1:33]
    y = t / (1 + t / 8000) + 0.1 * NOISE[1, :32]
    fit = ml("y[k] ~ Normal(a*t[k]/(b + t[k]), 0.1)", "b", constants={"t": t}).fit(y)
    low, high = fit.conf_int(0.9999)[0]
    misfit = [np.linalg.lstsq((t / (b + t))[:, None], y)[1][0] / 0.01 for b in (low, fit.params[0])]
    assert (low > 0, high, misfit[0] - misfit[1]) == (True, np.inf, close(stats.chi2.ppf(0.9999, 1), 1e-6))


def test_no_standard_error_where_regularity_fails():
    fit = ml("w[k] ~ Exponential(scale=b); x[k] = d + w[k]", "d b").fit(X)
    assert np.isnan(fit.stderr[0])
    assert fit.stderr[1] == close(1.3 / np.sqrt(5))
    assert "No classical standard error applies to d:" in repr(fit)
    assert np.isnan(ml("x[k] ~ Normal(a + b*k, s); a < b", "a b").fit(X).stderr).all()


def test_the_result():
    fit = ml("x[k] ~ Normal(m, var=v)", "m").fit(X)
    assert (fit.names, dict(fit.others)) == (["m"], {"v": close(X.var())})
    assert json.loads(json.dumps(fit.to_dict()))["stderr"] == close([X.std() / np.sqrt(5)])
    assert pickle.loads(pickle.dumps(fit)).cov == close([[X.var() / 5]])
    assert fit.plot(name="v").lines[0].get_ydata().max() == close(fit.loglik)
    with pytest.raises(ValueError, match="read-only"):
        fit.params[0] = 0
    with pytest.raises(AttributeError):
        fit.loglik = 0
    many = ml("x[k] ~ Normal(m, var=v)", "m v").fit(NOISE.reshape(2, 8, 16))
    assert (many.params.shape, many.cov.shape, many.loglik.shape) == ((2, 8, 2), (2, 8, 2, 2), (2, 8))
    assert "16 data sets" in repr(many)


@pytest.mark.parametrize(
    ("text", "shape", "truth"),
    [
        ("p(x | s) = 2*x/(1 - s)^2 for 0 < x < 1 - s, 0 < s < 1", (3000,), lambda x: 1 - x),
        ("u[k] ~ Uniform(0, 1); y[k] = u[k]^s; s > 0", (3000, 4), lambda x: -np.log(x).mean(axis=-1)),
        ("x[k] ~ Exponential(rate=s)", (40_000, 3), lambda x: 1 / x.mean(axis=-1)),
    ],
)
def test_large_batches(text, shape, truth):
    x = np.random.default_rng(6).random(shape)
    np.testing.assert_allclose(ml(text)(x), truth(x), rtol=1e-8)


def test_models_from_scipy():
    fit = es.estimate.ml(es.Model.from_distributions(stats.expon(), lambda s: stats.expon(scale=s))).fit([3, 900])
    assert fit.params == close([[3], [900]])
    assert fit.stderr == close([[3], [900]], 1e-6)
    fit = es.estimate.ml(es.Model.from_distributions(stats.expon(), lambda s: stats.norm(s, 1))).fit(-1)
    assert fit.conf_int() == close([[0, np.sqrt(1 + stats.chi2.ppf(0.95, 1)) - 1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ml("x[k] ~ Gamma(a, rate=b)", "a b")([[1, 2], [1, -2]]), "at index 1 is impossible"),
        (lambda: ml("x[k] ~ Normal(m, s)", "m s").fit(X, [1]), "one for each of m, s"),
        (lambda: ml("x[k] ~ Normal(m, s)", "m s").fit(X, {"q": 1}), "q, which is not an unknown"),
        (lambda: ml("x[k] ~ Normal(m, s)", "m s").fit(X, [np.nan, 1]), "m must be finite"),
        (lambda: ml("x[k] ~ Cauchy(m, s)", "m s")(1e170 * X), "Change its units"),
        (lambda: ml("x[k] ~ Normal(s*t[k], 1)"), "the list t has no values"),
        (lambda: ml("x[k] ~ Categorical([p, q])", "p q"), "need not sum to 1"),
        (lambda: ml("p(s | x) = x*exp(-x*s) for s > 0, x > 0"), "no likelihood of x"),
        (lambda: es.estimate.ml(es.Model.from_logpdf(lambda s, x: -((s - x) ** 2))), "es.estimate.map"),
        (lambda: es.estimate.ml(es.Model("x ~ Normal(s, 1)"), method="montecarlo"), "not available"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(es.EstimoError, match=message):
        call()


def test_a_tone_that_turns_into_a_ramp():
    estimator, ramp = ml(TONE, "A f phi"), (K - 31.5) / 18.5
    with pytest.raises(es.NoEstimate, match="never turns down as A"):
        estimator(np.sinh(ramp) + NOISE[0] / 100)
    fit = estimator.fit(0.63 * np.sinh(ramp) + 0.3 * ramp + np.sqrt(2) * np.cos(2 * K) + NOISE[0] / 100)
    assert fit.params[1] == pytest.approx(1 / np.pi, abs=1e-3)
    assert "best proper maximum" in repr(fit)


@pytest.mark.parametrize("unit", [1, 1 + 2j])
def test_a_gaussian_model_gives_generalised_least_squares(unit):
    rng = np.random.default_rng(0)
    H, noise = rng.normal(size=(6, 2)) + unit * rng.normal(size=(6, 2)), rng.uniform(1, 3, 6)
    x = unit * rng.normal(size=(3, 6))
    est = es.estimate.ml(es.Gaussian.linear(H, cov_s=1, cov_noise=noise, mean_s=5))
    cov = np.linalg.inv(H.conj().T / noise @ H)
    fit = est.fit(x)
    assert est(x) == pytest.approx(x @ (cov @ H.conj().T / noise).T)
    assert fit.cov[1] == pytest.approx(cov)
    reach = 1.959963984540054 * np.sqrt(cov.diagonal().real / (2 if unit.imag else 1))
    assert fit.conf_int()[0, :, 1].real == pytest.approx(fit.params[0].real + reach)
    values = {symbol: x[0, symbol.indices[0]] for symbol in est.formula.free_symbols if hasattr(symbol, "indices")}
    assert np.array(est.formula.subs(values).evalf(), complex).ravel() == pytest.approx(fit.params[0])


def test_a_corner_of_a_simplex_is_no_tie():
    assert ml("x[k] ~ Categorical([a, b, c, 1 - a - b - c])", "a b c")([0, 0, 0]) == close([1, 0, 0])


def test_an_outlier_whose_square_overflows_is_refused():
    x = np.r_[np.random.default_rng(0).standard_t(4, 99), 1e160]
    with pytest.raises(es.DataError, match="1e60"):
        es.estimate.ml(es.Model("x[k] ~ StudentT(4, 0, b)", target="b"))(x)
