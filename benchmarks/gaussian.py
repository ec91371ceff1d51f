"""Gaussian posteriors and linear estimators, beside the quickest NumPy and SciPy that one would write by hand.

Our time includes building and checking the model. The peers check nothing, and fail on singular problems.
"""

from functools import partial
from math import exp, pi, sqrt

import numpy as np
from scipy import integrate, linalg, optimize, stats

import estimo as es
from benchmarks.harness import Contest, Workload
from benchmarks.posteriors import SPARSE

UNCHECKED = {"check_finite": False}


def parts(count, size):
    rng = np.random.default_rng(0)
    H, prior, noise = rng.standard_normal((count, size)), rng.uniform(1, 2, size), rng.uniform(1, 2, count)
    return H, prior, noise, H @ rng.standard_normal(size) + rng.standard_normal(count)


def solve(matrix, right):
    return linalg.cho_solve(linalg.cho_factor(matrix, **UNCHECKED), right, **UNCHECKED)


def by_information(H, prior, noise, x):
    white = H / np.sqrt(noise)[:, None]
    return solve(white.T @ white + np.diag(1 / prior), H.T @ (x / noise))


def by_covariance(H, prior, noise, x):
    scaled = H * np.sqrt(prior)
    return prior * (H.T @ solve(scaled @ scaled.T + np.diag(noise), x))


def by_textbook(H, prior, noise, x):
    return prior * (H.T @ solve((H * prior) @ H.T + np.diag(noise), x))


def one_mean(count, size, peer):
    H, prior, noise, x = parts(count, size)
    return Contest(
        lambda: es.estimate.mmse(es.Gaussian.linear(H, cov_s=prior, cov_noise=noise))(x),
        lambda: peer(H, prior, noise, x),
        unit=1,
    )


def built_model(count, size):
    H, prior, noise, x = parts(count, size)
    estimator = es.estimate.mmse(es.Gaussian.linear(H, cov_s=prior, cov_noise=noise))
    white = H / np.sqrt(noise)[:, None]
    factor = linalg.cho_factor(white.T @ white + np.diag(1 / prior))
    return Contest(lambda: estimator(x), lambda: linalg.cho_solve(factor, H.T @ (x / noise), **UNCHECKED), unit=1)


def many_means(batch, count, size):
    H, prior, noise, _ = parts(count, size)
    mean_s = np.ones(size)
    x = es.Gaussian.linear(H, prior, noise, mean_s).sample(batch)["x"]

    def theirs():
        gain = solve((H * prior) @ H.T + np.diag(noise), H * prior)
        return mean_s + (x - H @ mean_s) @ gain

    return Contest(lambda: es.estimate.mmse(es.Gaussian.linear(H, prior, noise, mean_s))(x), theirs, unit=1)


def evidence(count, size):
    H, prior, noise, x = parts(count, size)
    return Contest(
        lambda: es.Gaussian.linear(H, prior, noise).posterior(x).log_evidence,
        lambda: stats.multivariate_normal(
            cov=stats.Covariance.from_cholesky(np.linalg.cholesky((H * prior) @ H.T + np.diag(noise))), mean=0 * x
        ).logpdf(x),
    )


def from_samples(count, size):
    x, *_, s = parts(count, size)

    def theirs():
        cov = np.cov(x, s, rowvar=False)
        return solve(cov[:-1, :-1], cov[:-1, -1])

    return Contest(lambda: es.estimate.lmmse(es.Moments.from_samples(s, x)).weights, theirs, unit=1)


def from_model():
    """The peer integrates each moment over the joint density."""

    def theirs():
        def moment(i, j):
            def integrand(x, s):
                return s**i * x**j * exp(-abs(s) - (x - s) ** 2 / 2) / sqrt(8 * pi)

            halves = ((-40, 0), (0, 40))
            return sum(integrate.dblquad(integrand, *half, lambda s: s - 9, lambda s: s + 9)[0] for half in halves)

        return moment(1, 1) / moment(0, 2)

    return Contest(lambda: es.estimate.lmmse(es.Model(SPARSE)).weights, theirs)


def best_threshold():
    def theirs():
        def risk(t):
            def integrand(s, x):
                return (s - max(x - t, 0)) ** 2 * exp(-abs(s) - (x - s) ** 2 / 2)

            cells = [(low, high, *ends) for low, high in ((0, t), (t, 30)) for ends in ((-9, 0), (0, lambda x: x + 9))]
            return sum(integrate.dblquad(integrand, *cell)[0] for cell in cells)

        return optimize.minimize_scalar(risk, bounds=(0, 3), options={"xatol": 1e-7}).x

    form = "sign(x)*max(abs(x) - t, 0)"
    return Contest(lambda: es.estimate.constrained(es.Model(SPARSE), form).params["t"], theirs, tolerance=1e-6)


def _mean(name, peer, prepare, *arguments):
    return Workload(f"Gaussian mean, {name}", peer, None, partial(prepare, *arguments))


SMALLER = "`cho_solve` in the smaller dimension"
WORKLOADS = [
    _mean("8 observations of 3", SMALLER, one_mean, 8, 3, by_information),
    _mean("8 observations of 3, model built", "`cho_solve`, factor kept", built_model, 8, 3),
    _mean("100,000 observations of 20", SMALLER, one_mean, 100_000, 20, by_information),
    _mean("2,000 observations of 1,000", SMALLER, one_mean, 2000, 1000, by_information),
    _mean("100 observations of 20,000", SMALLER, one_mean, 100, 20_000, by_covariance),
    _mean("2,000 observations of 20", "`cho_solve` on the covariance of x", one_mean, 2000, 20, by_textbook),
    _mean("1,000,000 vectors of 8", "a gain from `cho_solve`", many_means, 1_000_000, 8, 3),
    Workload("Gaussian evidence, 2,000 observations of 20", "`multivariate_normal`", None, partial(evidence, 2000, 20)),
    Workload("Linear MMSE from 1,000,000 samples of 10", "`np.cov`", None, partial(from_samples, 1_000_000, 10)),
    Workload("Linear MMSE from a model", "`dblquad`", None, from_model),
    Workload("Best soft threshold for a model", "`dblquad` in `minimize_scalar`", None, best_threshold),
]
