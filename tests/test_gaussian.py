"""Gaussian models, in numbers and as text: against the textbook's formulas, mpmath and quadrature."""

import json
import pickle
import subprocess
import sys
import tracemalloc

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import estimo as es
from estimo.engines.gaussian.likelihood import generalised_least_squares
from estimo.estimate import bayes, mad, mmse
from estimo.model import problem_of

linear = es.Gaussian.linear


def close(value, rel=1e-9, abs=1e-12):
    return pytest.approx(np.asarray(value), rel=rel, abs=abs)


def exact_posterior(H, cov_s, cov_noise, mean_s, x):
    """The mean, the covariance and the log evidence, for exactly these floats."""
    halves = 1 + any(map(np.iscomplexobj, (H, x)))
    with mpmath.workdps(120):
        H, C, R, m, x = (mpmath.matrix(np.asarray(part).tolist()) for part in (H, cov_s, cov_noise, mean_s, x))
        S, r = H * C * H.H + R, x - H * m
        K = C * H.H * S**-1
        evidence = -halves / 2 * ((r.H * S**-1 * r)[0] + mpmath.log(mpmath.det(2 * mpmath.pi / halves * S)))
        mean, cov = (np.array(part.tolist(), complex) for part in (m + K * r, C - K * H * C))
        return mean[:, 0], cov, float(evidence.real)


def random_parts(rng, count, size, is_complex):
    def normal(*shape):
        return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if is_complex else 0)

    roots = normal(size, size + 2), normal(count, count + 2)
    return normal(count, size), *(root @ root.conj().T for root in roots), normal(size)


def assert_posterior(posterior, mean, cov, evidence, tolerance=1e-9):
    sd = np.sqrt(cov.diagonal().real)
    assert np.all(np.abs(posterior.mean() - mean) <= tolerance * np.maximum(np.abs(mean), sd))
    assert posterior.std() == close(sd, tolerance, 0)
    assert np.all(np.abs(posterior.cov() - cov) <= tolerance * np.outer(sd, sd))
    assert posterior.log_evidence == close(evidence, tolerance, tolerance)


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 6), st.booleans(), st.booleans(), st.integers(-20, 20))
def test_linear_models_of_any_shape_in_any_units(seed, count, size, is_complex, is_diagonal, log_noise):
    rng = np.random.default_rng(seed)
    H, cov_s, cov_noise, mean_s = random_parts(rng, count, size, is_complex)
    if is_diagonal:
        cov_s, cov_noise = np.diag(cov_s.diagonal().real), np.diag(cov_noise.diagonal().real)
    s_unit, x_unit = 10.0 ** rng.integers(-9, 10, size), 10.0 ** rng.integers(-9, 10, count)
    parts = (
        H * x_unit[:, None] / s_unit,
        cov_s * np.outer(s_unit, s_unit),
        cov_noise * np.outer(x_unit, x_unit) * 4.0**log_noise,
        mean_s * s_unit,
    )
    model = linear(*parts)
    x = model.sample(8, seed)["x"]
    assert_posterior(model.posterior(x[0]), *exact_posterior(*parts, x[0]), tolerance=1e-8)
    assert mmse(model)(x)[0] == close(model.posterior(x[0]).mean(), abs=0)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("count", "size"), [(4, 2), (2, 4), (150, 60), (60, 150)])
def test_moments_and_a_linear_map_give_the_same_model(count, size, is_complex):
    """Equations 1.65, 1.66, 1.113 and 1.115 of the notes."""
    H, C, R, m = random_parts(np.random.default_rng(1), count, size, is_complex)
    S, cross, inv = H @ C @ H.conj().T + R, C @ H.conj().T, np.linalg.inv
    models = linear(H, C, R, m), es.Gaussian(mean_s=m, mean_x=H @ m, cov_s=C, cov_x=S, cov_sx=cross)
    x = models[1].sample(200)["x"]
    gain, information = cross @ inv(S), inv(H.conj().T @ inv(R) @ H + inv(C))
    for model in models:
        assert model.posterior(x[0]).mean() == close(m + gain @ (x[0] - H @ m), 1e-7, 1e-7)
        assert mmse(model)(x) == close(m + (x - H @ m) @ (information @ H.conj().T @ inv(R)).T, 1e-7, 1e-7)
        assert model.posterior(x[0]).cov() == close(C - gain @ H @ C, 1e-7, 1e-7)
    assert models[0].posterior(x[:3]).log_evidence == close(models[1].posterior(x[:3]).log_evidence, 1e-8)


@pytest.mark.parametrize("method", ["gaussian", "quadrature"])
@pytest.mark.parametrize(("mean_s", "mean_x"), [(0, 0), (1.5, -2)], ids=["equation 1.57", "exercise 1.16"])
def test_two_scalars(mean_s, mean_x, method):
    x, text = np.array([[0.3, -4], [9, 1]]), "s, x ~ MultivariateNormal([a, b], [[2, 0.6], [0.6, 3]])"
    for model in (
        es.Gaussian(mean_s=mean_s, mean_x=mean_x, cov_s=2, cov_x=3, cov_sx=0.6),
        es.Model(text, constants={"a": mean_s, "b": mean_x}),
    ):
        posterior = model.posterior(x, method)
        assert posterior.method == method
        for centre in (posterior.mean(), posterior.median(), posterior.mode()):
            assert centre == close(mean_s + 0.2 * (x - mean_x))
        assert posterior.var() == close(np.full((2, 2), (6 - 0.36) / 3))
        assert posterior.log_evidence == close(stats.norm(mean_x, 3**0.5).logpdf(x))
        assert model.posterior(method=method).std() == close(2**0.5)


@pytest.mark.parametrize("cov", ["[[2, 0.6], [0.6, 3]]", "[[v, c], [c, w]]"], ids=["known", "unknown"])
def test_exercise_1_15(cov):
    model = es.Model(f"x[k], y[k] ~ MultivariateNormal([a, b], {cov})", ["a", "b"])
    sample = np.random.default_rng(0).normal([[1], [-2]], 1, (2, 9))
    assert es.estimate.ml(model)(sample.ravel()) == close(sample.mean(axis=1), 1e-8)


def test_the_special_cases_of_section_1_8_1():
    signal, noise, x = np.array([1, 2, 3.0]), np.array([0.5, 4, 1]), np.array([1, -2, 5.0])
    for identity in (1, np.eye(3)):
        assert mmse(linear(identity, cov_s=signal, cov_noise=noise))(x) == close(signal / (signal + noise) * x)
    repeated = (x / noise).sum() / ((1 / noise).sum() + 1 / 2)
    text = es.Model("s ~ Normal(0, var=2); x[k] ~ Normal(s, var=v[k])", constants={"v": noise})
    for model in (linear(np.ones(3), cov_s=2, cov_noise=noise), text):
        assert [mmse(model, method)(x) for method in ("gaussian", "quadrature")] == close([repeated] * 2)


@pytest.mark.parametrize("method", ["gaussian", "quadrature"])
@pytest.mark.parametrize(
    ("model", "x", "mean"),
    [
        (linear(1, cov_s=1e4, cov_noise=0.25), 250, 249.9937501562461),
        (linear(1, cov_s=1, cov_noise=1e-12), 0.3, 0.2999999999997),
        (linear(1, cov_s=1, cov_noise=1), 40, 20),
        (linear(np.ones(1000), cov_s=1, cov_noise=1), [0, 2] * 500, 1000 / 1001),
        (linear(1, cov_s=1, cov_noise=1, mean_s=1e9), 1e9 + 1, 1e9 + 0.5),
        (linear(1, cov_s=1e24, cov_noise=1, mean_s=1e12), 0.3, 0.3 + 1e-12),
    ],
)
def test_hard_means(model, x, mean, method):
    assert mmse(model, method)(x) == close(mean, rel=1e-12, abs=0)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("count", "size"), [(90, 60), (60, 90)])
def test_one_large_well_conditioned_solve(count, size, is_complex):
    H = random_parts(np.random.default_rng(2), count, size, is_complex)[0]
    x, cov_x = H[:, 0] + 1, H @ H.conj().T + np.eye(count)
    white, halves = np.linalg.solve(cov_x, x), 1 + is_complex
    evidence = -halves / 2 * ((x.conj() @ white).real + np.linalg.slogdet(2 * np.pi / halves * cov_x)[1])
    assert mmse(linear(H, 1, 1))(x) == close(H.conj().T @ white)
    assert linear(H, 1, 1).posterior(x).log_evidence == close(evidence)


def test_columns_rows_and_sparse_matrices():
    H, truth = [[1, 0], [1, 1], [0, 2]], close([0.75, 0.75])
    assert mmse(linear(H, [[1]], [[1], [1], [4]], mean_s=[[0], [0]]))([1, 2, 2]) == truth
    assert mmse(linear(sparse.csr_array(H), [[1, 1]], sparse.diags_array([1.0, 1, 4])))([1, 2, 2]) == truth
    assert mmse(es.Gaussian(0, [[0], [0]], 1, [[2, 1], [1, 2]], cov_sx=[[1], [1]]))([3, 3]) == close(2)
    for diagonal in (1, [1, 1]):
        assert mmse(es.Gaussian(cov_s=[1, 1], cov_x=[2, 4], cov_sx=diagonal))([1.5, 3]) == truth


@pytest.mark.parametrize("unit", [1, 1j])
@pytest.mark.parametrize("seed", range(8))
def test_singular_noise_of_widely_spread_sizes(seed, unit):
    rng = np.random.default_rng(seed)
    H = rng.standard_normal((6, 5)) * unit
    root = (rng.integers(1, 9, (6, 2)) + unit * rng.integers(1, 9, (6, 2))) * 2.0 ** rng.integers(-20, 21, (6, 1))
    parts, x = (H, np.eye(5), root @ root.conj().T, np.zeros(5)), H @ rng.standard_normal(5) + root @ [1, -0.5]
    mean = exact_posterior(*parts, x)[0]
    assert linear(*parts).posterior(x).mean() == close(mean, 0, 1e-8 * np.abs(mean).max())


def test_nearly_dependent_precise_observations():
    H = np.array([[1, 1], [1, 1 + 1e-9]])
    assert mmse(linear(H, cov_s=1, cov_noise=1e-18))(H @ [1, 2]) == close([1.4, 1.6], 1e-6)
    with pytest.raises(es.PrecisionError, match="nearly dependent"):
        linear(np.outer([0.1, 0.7, 1.3], [1, 0.3]), cov_s=1e30, cov_noise=1).posterior([1, 2, 3])


@pytest.mark.parametrize(
    ("model", "x_shape", "s_shape"),
    [
        (linear(2, cov_s=1, cov_noise=1), (), ()),
        (linear([1, 2, 3], cov_s=1, cov_noise=1), (3,), ()),
        (linear([1, 2, 3], cov_s=[1, 1, 1], cov_noise=1), (), (3,)),
        (linear([[1], [2], [3]], cov_s=1, cov_noise=1), (3,), (1,)),
        (es.Gaussian(cov_s=1, cov_x=[2, 2], cov_sx=[1, 0.5]), (2,), ()),
        (es.Gaussian(cov_s=1, cov_x=2, cov_sx=[[1, 0.5]]), (2,), ()),
        (es.Gaussian(cov_s=np.eye(2), cov_x=2, cov_sx=[1, 0.5]), (), (2,)),
        (es.Gaussian(cov_s=[[1]], cov_x=[[2]], cov_sx=[[1]]), (1,), (1,)),
    ],
)
def test_shapes(model, x_shape, s_shape):
    draws = model.sample(5)
    assert (draws["x"].shape, draws["s"].shape) == ((5, *x_shape), (5, *s_shape))
    assert mmse(model)(draws).shape == (5, *s_shape)
    for batch in ((), (0,), (4, 2)):
        posterior = model.posterior(np.ones(batch + x_shape))
        assert posterior.mean().shape == posterior.var().shape == posterior.quantile(0.1).shape == batch + s_shape
        assert posterior.log_evidence.shape == posterior.pdf(np.zeros(s_shape)).shape == batch
    assert "by gaussian" in repr(posterior)
    assert json.dumps(posterior.to_dict())
    assert pickle.loads(pickle.dumps(mmse(model)))(draws) == close(mmse(model)(draws))


@pytest.mark.parametrize("is_complex", [False, True])
def test_samples_have_the_moments(is_complex):
    H, C, R, m = random_parts(np.random.default_rng(2), 3, 2, is_complex)
    draws = linear(H, C, R, m).sample(100_000)
    noise = draws["x"] - draws["s"] @ H.T
    assert draws["s"].mean(axis=0) == close(m, abs=0.05)
    assert np.cov(draws["s"].T) == close(C, abs=0.02 * np.abs(C).max())
    assert np.cov(noise.T) == close(R, abs=0.02 * np.abs(R).max())


def test_queries_on_a_vector():
    H, C, R, m = random_parts(np.random.default_rng(3), 2, 3, False)
    posterior, points = linear(H, C, R, m).posterior([1, 2]), np.array([[0, 1, 2], [1, 1, -1.0]])
    mean, cov, _ = exact_posterior(H, C, R, m, [1, 2])
    marginals = stats.norm(mean.real, np.sqrt(cov.real.diagonal()))
    assert posterior.pdf(points) == close(stats.multivariate_normal(mean.real, cov.real).pdf(points), abs=0)
    assert posterior.pdf([np.inf, 0, 0]) == 0
    assert posterior.cdf(points) == close(marginals.cdf(points))
    assert posterior.quantile([0.1, 0.7]) == close(marginals.ppf([[0.1], [0.7]]))
    assert len(posterior.plot().lines) == 3


def test_a_complex_scalar_in_numbers_and_as_text():
    h, x = 1 + 2j, 0.5 - 1j
    variance = 1 / (1 / 2 + abs(h) ** 2 / 3)
    mean = variance * h.conjugate() * x / 3
    text = es.Model("s ~ ComplexNormal(0, var=2); x ~ ComplexNormal(h*s, var=3)", constants={"h": h})
    for posterior in (linear(h, cov_s=2, cov_noise=3).posterior(x), text.posterior(x)):
        assert [posterior.mean(), posterior.median(), posterior.var()] == close([mean, mean, variance])
        assert posterior.pdf(1j) == close(np.exp(-(abs(1j - mean) ** 2) / variance) / np.pi / variance)
        assert posterior.log_evidence == close(-(abs(x) ** 2) / 13 - np.log(13 * np.pi))
        assert posterior.quantile(0.9) == close(mean + (1 + 1j) * stats.norm.ppf(0.9) * np.sqrt(variance / 2))


@pytest.mark.parametrize("noise", [[0, 1, 2, 0.5, 1], [0, 0, 2, 0.5, 1], [0, 0, 1]])
def test_observations_without_noise(noise):
    H, C, _, m = random_parts(np.random.default_rng(4), len(noise), 3, False)
    x = np.arange(len(noise)) * 1.0
    assert_posterior(linear(H, C, noise, m).posterior(x), *exact_posterior(H, C, np.diag(noise), m, x))


def test_a_singular_prior_and_singular_noise():
    H, x = np.array([[1, 0, 2], [0, 1, 1], [1, 1, 0], [3, 0, 1.0]]), [1, 2, 3, 4]
    root, shared = np.array([[1, 0], [1, 1], [2, -1.0]]), np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0.0]])
    parts = H, root @ root.T, shared @ shared.T, [1, 0, -1]
    posterior = linear(*parts).posterior(x)
    assert_posterior(posterior, *exact_posterior(*parts, x))
    with pytest.raises(es.ModelError, match="no density"):
        posterior.pdf([0, 0, 0])


@pytest.mark.parametrize(
    "model",
    [
        es.Gaussian(cov_s=1, cov_x=[[2, 6], [6, 18]], cov_sx=[1, 3]),
        linear([1, 3], cov_s=1, cov_noise=[[1, 3], [3, 9]]),
        es.Model("s ~ Normal(0, 1); r ~ Normal(0, 1); x = s + r; y = 3*s + 3*r"),
    ],
)
def test_redundant_observations(model):
    posterior = model.posterior([[0.1, 0.3], [-7e8, -21e8]])
    assert (*posterior.mean(), *posterior.var()) == close([0.05, -3.5e8, 0.5, 0.5])
    with pytest.raises(es.ModelError, match="fixed by the others"):
        _ = posterior.log_evidence
    with pytest.raises(es.DataError, match="at index 1 is impossible"):
        mmse(model)([[1, 3], [1, 3.01]])


def test_exact_observations_of_a_smooth_curve():
    t = np.linspace(0, 1, 90)
    model = linear(np.eye(90)[::3], cov_s=np.exp(-((t[:, None] - t) ** 2) / 0.1), cov_noise=0)
    assert mmse(model)(np.sin(t[::3])) == close(np.sin(t), abs=1e-5)


def test_a_target_that_is_known_exactly():
    H = np.random.default_rng(5).standard_normal((20_000, 3))
    posterior = linear(H, cov_s=1, cov_noise=0).posterior(H @ [1, 2, 3])
    assert posterior.mean() == close([1, 2, 3])
    assert posterior.var() == close([0, 0, 0], abs=1e-28)
    scalar = es.Model("s ~ Normal(0, 1); x = 2*s").posterior(3)
    assert (scalar.mean(), scalar.var(), *scalar.interval(), *scalar.cdf([1, 2])) == (1.5, 0, 1.5, 1.5, 0, 1)


@pytest.mark.parametrize("shape", [(100_000, 5), (5, 100_000)])
def test_diagonal_covariances_stay_diagonal(shape):
    rng = np.random.default_rng(6)
    H, x, noise = rng.standard_normal(shape), rng.standard_normal(shape[0]), rng.uniform(1, 2, shape[0])
    tracemalloc.start()
    posterior = linear(H, cov_s=2, cov_noise=noise).posterior(x)
    mean, variance, _ = posterior.mean(), posterior.var(), posterior.log_evidence
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * H.nbytes
    assert H.T @ ((x - H @ mean) / noise) == close(mean / 2, abs=1e-9)
    assert np.all((variance > 0) & (variance < 2))


def test_a_model_keeps_its_own_copy():
    H, cov = np.eye(2), np.array([[2, 1], [1, 2.0]])
    model = linear(H, cov_s=cov, cov_noise=cov)
    H[:], cov[:] = 7, 0
    assert mmse(model)([2, 4]) == close([1, 2])


@pytest.mark.parametrize(
    "cost",
    [
        *("absolute", "pinball(0.2)", "linex(3)", "huber(0.1)", "hit_or_miss(1)"),
        *("exp(s)*(s - est)^2", "(s^2 - est)^2", lambda s, est: np.maximum(s - est, 4 * (est - s))),
    ],
)
def test_costs_agree_between_the_routes(cost):
    model, x = linear([1, 2], cov_s=2, cov_noise=[[1, 0.3], [0.3, 2]], mean_s=1), [[0, 1], [5, -2]]
    assert bayes(model, cost, "gaussian")(x) == close(bayes(model, cost, "quadrature")(x), 1e-8, 1e-8)


def test_a_cost_on_a_vector_and_a_large_batch():
    model = linear([[1, 0], [1, 2], [0, 1]], cov_s=1, cov_noise=1)
    x = model.sample(3000)["x"]
    posterior = model.posterior(x)
    assert bayes(model, "exp(s)*(s - est)^2")(x) == close(posterior.mean() + posterior.var(), 1e-8, 1e-8)
    with pytest.raises(es.NoEstimate, match=r"observation \[1, 2, 3\] at index 0"):
        bayes(model, "relative")([[1, 2, 3]])


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("s ~ Normal(1, 2); r ~ Normal(-1, var=3); x = (2*s - r)/4 + 1", [0, 3]),
        ("m ~ Normal(1, 2); s ~ Normal(m/2, 1); u ~ Normal(s + m, 3); x ~ Normal(u, 1)", [2]),
        ("a ~ Normal(0, 1); b ~ Normal(1, 2); s = a - b; x ~ Normal(a, 1); y ~ Normal(b, 1)", [[1, 2]]),
        ("s ~ Normal(0, 1); b ~ Normal(0, 2); x ~ Normal(s + b, 1); y ~ Normal(b, 0.1)", [[1, 2]]),
        ("s ~ Normal(0, 1); b ~ Normal(0, 2); x[k] ~ Normal(s*cos(k) + b, 1 + k)", [[1, 2, 0, -1]]),
        ("s ~ Normal(0, 1); x[k] ~ Normal(s if k < 2 else 1 - 2*s, 1); y ~ Normal(s, 2)", [[1, 2, 0, -1]]),
        ("s ~ Normal(0, 1); x[k] ~ Normal(s, 1); y[k] ~ Normal(k*x[k] + s, 2); z[k] = 2*x[k]", [[1, 2, 0, -1]]),
        ("s ~ Normal(0, 1); x[k], y[k] ~ MultivariateNormal([s, -s*k], [[1, 0.5], [0.5, 2]])", [[1, 2, 0, -1]]),
        ("s ~ Normal(0, 1); x[k] ~ Normal(s, 1) for k < 2; y[j] ~ Normal(j*s, 2)", [[1, 2, 0, -1, 4]]),
        ("s ~ Normal(0, 1); x ~ MultivariateNormal([s, 2*s], [[1, 0.5], [0.5, 2]])", [[1, 2]]),
        ("s ~ Normal(1, 1); x[k] ~ ComplexNormal(s*exp(1j*k), var=2)", [[1 + 1j, 2, -1j]]),
        ("s ~ Normal(1, 1); r ~ ComplexNormal(1j, var=2); x = s*(1 + 1j) - 2j*r; y ~ Normal(s, 1)", [[1j, 2]]),
        ("p(s) = exp(-s^2/2)/sqrt(2*pi); p(x | s) propto exp(-3*(x - 2*s - 1)^2)", [0.5]),
        ("p(s, x) propto exp(-(s^2 + 2*x^2 - s*x) + x)", [0.5, -3]),
        ("s ~ Normal(0, 1); x ~ Normal(s, 1); junk ~ Cauchy(s, 1); more ~ Normal(junk, 1)", [0.5]),
    ],
)
def test_text_agrees_between_the_routes(text, x):
    model = es.Model(text, observed="x" if "junk" in text else None)
    ours, theirs = model.posterior(x), model.posterior(x, "quadrature")
    assert ours.method == "gaussian"
    for summary in (lambda p: p.mean(), lambda p: p.var(), lambda p: p.log_evidence, lambda p: p.pdf(0.3)):
        assert summary(ours) == close(summary(theirs), 1e-8)


def test_a_complex_variable_that_is_not_circular():
    model = es.Model("s ~ ComplexNormal(1j, var=2); x ~ Normal(im(conj(s)), 1)")
    assert (model.posterior(3).mean(), model.posterior(3).var()) == close([-1j, 1.5])


def test_a_posterior_alone_is_recognised():
    posterior = es.Model("s ~ Normal(2*x + 1, 3)").posterior([1, 1e9])
    assert (posterior.method, *posterior.mean(), *posterior.std()) == ("gaussian", 3, 2e9 + 1, 3, 3)
    assert posterior.to_dict()["log_evidence"] is None


def test_text_with_a_vector_target_and_many_nuisance_variables():
    t = np.linspace(0, 1, 7)
    text = "; ".join(f"c{i} ~ Normal({i}, {i + 1})" for i in range(6))
    text += "; x[k] ~ Normal(" + " + ".join(f"c{i}*t[k]^{i}" for i in range(6)) + ", 0.5)"
    posterior, chosen = es.Model(text, ["c3", "c0"], constants={"t": t}).posterior(np.sin(t)), [3, 0]
    H, cov_s = t[:, None] ** np.arange(6), np.diag(np.arange(1, 7.0) ** 2)
    mean, cov, evidence = exact_posterior(H, cov_s, np.eye(7) / 4, np.arange(6), np.sin(t))
    assert_posterior(posterior, mean[chosen], cov[np.ix_(chosen, chosen)], evidence)


def test_complex_text_with_a_vector_target():
    text = "a ~ ComplexNormal(1j, var=1); b ~ ComplexNormal(0, var=2); x[k] ~ ComplexNormal(a + b*exp(1j*k), var=3)"
    x, H = np.array([1, 2j, 1 - 1j]), np.c_[np.ones(3), np.exp(1j * np.arange(3))]
    truth = exact_posterior(H, np.diag([1, 2]), 3 * np.eye(3), [1j, 0], x)
    assert_posterior(es.Model(text, ["a", "b"]).posterior(x), *truth)


@pytest.mark.parametrize(
    "text",
    [
        "s ~ Normal(0, 1); x ~ Normal(s*s, 1)",
        "s ~ Normal(0, 1); x ~ Normal(s, exp(s))",
        "s ~ Normal(0, 1); h ~ Normal(1, 1); x ~ Normal(h*s, 1)",
        "s ~ Normal(0, 1); x ~ Normal(s if s > 0 else 0, 1)",
        "s ~ Normal(0, 1); x ~ Normal(1/s, 1)",
        "s ~ Normal(0, 1); x ~ Laplace(s, 1)",
        "p(s) propto exp(-s^2) for s > 0; x ~ Normal(s, 1)",
        "p(s) propto s^2*exp(-s^2); x ~ Normal(s, 1)",
        "s ~ Normal(x^2, 1)",
    ],
)
def test_other_text_is_not_taken_for_gaussian(text):
    assert mmse(es.Model(text)).method == "quadrature"
    with pytest.raises(es.ModelError, match="needs a linear Gaussian model"):
        mmse(es.Model(text), "gaussian")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("s ~ Normal(0, var=v); x[k] ~ Normal(s, 1)", "v has no value"),
        ("s ~ Normal(0, 1); x[k] ~ Normal(s, 10 - k)", "spread must be positive"),
        ("s ~ Normal(0, 1); x[k] ~ Normal(s/(k - 10), 1)", "undefined"),
    ],
)
def test_faults_in_the_numbers_wait_for_the_call(text, words):
    estimator = mad(es.Model(text))
    assert estimator.method == "gaussian"
    with pytest.raises(es.ModelError, match=words):
        estimator(np.ones(12))


def test_a_plain_mean_loads_numpy_alone():
    code = "import estimo as es, sys; es.Model('s ~ Normal(0, 1); x[k] ~ Normal(s, 1)').posterior([1, 2]).mean(); "
    code += (
        "es.estimate.mmse(es.Gaussian.linear([[1, 2]], cov_s=[[2, 1], [1, 2]], cov_noise=1))([1]); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"scipy", "numba"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: es.Gaussian(cov_s=1, cov_x=1, cov_sx=1.01), "cov_sx is too large"),
        (lambda: es.Gaussian(cov_s=1e-18, cov_x=1e18, cov_sx=1.01), "cov_sx is too large"),
        (lambda: es.Gaussian(cov_s=1, cov_x=[1, 1], cov_sx=[0.8, 0.8]), "cov_sx is too large"),
        (lambda: es.Gaussian(cov_s=1, cov_x=np.ones((2, 2)), cov_sx=[0.5, 0.4]), "cov_sx is too large"),
        (lambda: es.Gaussian(cov_s=1, cov_x=0, cov_sx=1e-30), "cov_sx is too large"),
        (lambda: es.Gaussian(cov_s=0, cov_x=1, cov_sx=1e-30), "cov_sx is too large"),
        (lambda: es.Gaussian(cov_s=1, cov_x=1), "cov_sx is needed"),
        (lambda: es.Gaussian(cov_s=np.eye(2), cov_x=np.eye(3), cov_sx=np.zeros((3, 2))), "2 by 3.*Transpose"),
        (lambda: es.Gaussian(mean_x=[0, 0, 0], cov_s=1, cov_x=np.eye(2), cov_sx=[0, 0]), "mean_x has 3 entries"),
        (lambda: linear(np.eye(2), cov_s=[[1, 2], [2, 1]], cov_noise=1), "cov_s is not positive semidefinite"),
        (lambda: linear(np.eye(2), cov_s=[[1e-20, 2], [2, 1e20]], cov_noise=1), "not positive semidefinite"),
        (lambda: linear(np.eye(2), cov_s=[[0, 1e-20], [1e-20, 1]], cov_noise=1), "not positive semidefinite"),
        (lambda: linear(np.eye(2), cov_s=1, cov_noise=[[1, 0.5], [0, 1]]), r"symmetric, but \[0, 1\] is 0.5"),
        (lambda: linear(np.eye(2), cov_s=[[2, 1j], [1j, 2]], cov_noise=1), "Hermitian"),
        (lambda: linear(np.eye(2), cov_s=1, cov_noise=[1, -1]), "variance -1 for component 1"),
        (lambda: linear(np.ones((3, 2)), cov_s=1, cov_noise=np.eye(2)), "but H is 3 by 2"),
        (lambda: linear([[1, np.nan]], cov_s=1, cov_noise=1), r"H\[0, 1\] is nan"),
        (lambda: linear(1, cov_s=np.inf, cov_noise=1), "vague prior"),
        (lambda: linear(np.ones((2, 2, 2)), cov_s=1, cov_noise=1), "a vector or a matrix"),
        (lambda: linear("H", cov_s=1, cov_noise=1), "text"),
        (lambda: linear(np.ones((3, 2)), cov_s=1, cov_noise=1).posterior(np.ones((3, 5))), "must have 3. Transpose"),
        (lambda: linear(1, cov_s=1, cov_noise=1).posterior(1j), "the model is real"),
        (lambda: linear(1, cov_s=1, cov_noise=1).posterior([0, np.nan]), "index 1 is missing"),
        (lambda: linear(1e-9, cov_s=1e30, cov_noise=1).posterior(1e305).mean(), "overflows"),
        (lambda: linear(1, cov_s=1, cov_noise=0).posterior(1, "quadrature"), "needs a density"),
    ],
)
def test_mistakes(build, words):
    with pytest.raises(es.EstimoError, match=words):
        build()


@pytest.mark.parametrize("is_complex", [False, True])
def test_the_likelihood_ignores_the_prior(is_complex):
    H, C, R, m = random_parts(np.random.default_rng(7), 5, 2, is_complex)
    x, weighted = np.arange(5.0)[None], H.conj().T @ np.linalg.inv(R)
    joint = es.Gaussian(m, H @ m, C, H @ C @ H.conj().T + R, C @ H.conj().T)
    for model in (problem_of(model).model.linear for model in (linear(H, C, R, m), joint)):
        found = generalised_least_squares(model, x)
        assert found.params[0] == close(np.linalg.solve(weighted @ H, weighted @ x[0]))
        assert found.cov == close(np.linalg.inv(weighted @ H))
        assert found.loglik[0] == close(exact_posterior(H, 0 * C, R, found.params[0], x[0])[2])
    with pytest.raises(es.NoEstimate, match="not identifiable"):
        generalised_least_squares(problem_of(linear(np.ones((5, 2)), 1, 1)).model, x)


@pytest.mark.parametrize(("count", "size"), [(1, 1), (7, 3), (5, 11)])
def test_a_large_batch_is_weighted_as_its_rows_are(count, size):
    rng = np.random.default_rng(0)
    estimator = es.estimate.mmse(es.Gaussian.linear(rng.standard_normal((count, size)), 1, 1, np.arange(size)))
    x = rng.standard_normal((2**19 // count + 3, count))
    assert np.abs(estimator(x) - estimator(np.repeat(x, 2, axis=0)[::2])).max() < 1e-12


def test_a_very_wide_model_matches_the_textbook():
    rng = np.random.default_rng(0)
    H, prior, x = rng.standard_normal((3, 9001, 2)) @ [1, 1j], rng.uniform(0.1, 9, 9001), np.array([1, 2j, -3])
    gain = (H * prior).conj().T @ np.linalg.inv((H * prior) @ H.conj().T + 2 * np.eye(3))
    posterior = linear(H, prior, 2).posterior(x)
    assert posterior.mean() == close(gain @ x)
    assert posterior.var() == close(prior * (1 - (gain * H.T).sum(axis=1).real))
