"""Posterior means of several unknowns. Our time includes reading the model and finding the peak.

The peers are handed a box that holds the mass, which they cannot find for themselves.
"""

from functools import partial

import numpy as np
from scipy import integrate, optimize, special, stats

import estimo as es
from benchmarks.harness import Contest, Workload

RNG = np.random.default_rng(0)
TIMES = np.linspace(0, 1, 30)
RECORDS = 1 + 2 * TIMES + 0.3 * RNG.standard_normal((200, len(TIMES)))
LEVEL = "m ~ Normal(0, 10); s ~ Exponential(rate=1); x[k] ~ Normal(m, s)"
LEVEL_BOX = [0.3, 0.25], [3.7, 2.5]
LINE = "a ~ Normal(0, 10); b ~ Normal(0, 10); s ~ Exponential(rate=1); x[k] ~ StudentT(4, a + b*t[k], s)"
LINE_BOX = [-0.3, -0.2, 0.04], [2.3, 4.2, 1.2]
AGREEMENT = {"tolerance": 3e-8, "unit": 1}


def level_log(x, m, s):
    return -(m**2) / 200 - s - len(x) * (np.log(s) + (x.var() + (x.mean() - m) ** 2) / (2 * s**2))


def line_log(x, a, b, s):
    errors = (x[:, None] - a - b * TIMES[:, None]) / s
    return -(a**2 + b**2) / 200 - s - len(x) * np.log(s) - 2.5 * np.log1p(errors**2 / 4).sum(axis=0)


def cubature_mean(log, box):
    def moments(points):
        return np.exp(log(*points.T))[:, None] * np.column_stack([np.ones(len(points)), points])

    mass, *moment = integrate.cubature(moments, *box, rtol=1e-8).estimate
    return np.array(moment) / mass


def dblquad_mean(x):
    (left, low), (right, high), n, mean, var = *LEVEL_BOX, len(x), x.mean(), x.var()

    def moment(i, j):
        def density(s, m):
            return m**i * s ** (j - n) * np.exp(-m * m / 200 - s - n * (var + (mean - m) ** 2) / (2 * s * s))

        return integrate.dblquad(density, left, right, low, high, epsabs=0, epsrel=1e-8)[0]

    return np.array([moment(1, 0), moment(0, 1)]) / moment(0, 0)


def level(count, peer):
    x = RECORDS[:count]
    return Contest(
        lambda: es.estimate.mmse(es.Model(LEVEL, target=["m", "s"]))(x), lambda: list(map(peer, x)), **AGREEMENT
    )


def line():
    x = RECORDS[0]
    return Contest(
        lambda: es.estimate.mmse(es.Model(LINE, target=["a", "b", "s"], constants={"t": TIMES}))(x),
        lambda: cubature_mean(partial(line_log, x), LINE_BOX),
        **AGREEMENT,
    )


def logistic(size=6, count=100):
    """The peer gets as many points as bring it within 0.02 of the answer. Ours is within 0.003."""
    rng = np.random.default_rng(1)
    design, names = rng.standard_normal((count, size)), [f"b{j}" for j in range(size)]
    y = rng.random(count) < special.expit(design @ np.linspace(-1, 1, size))
    score = " + ".join(f"b{j}*X[k, {j}]" for j in range(size))
    text = ";".join(f"{name} ~ Normal(0, 2)" for name in names) + f"; y[k] ~ Bernoulli(1/(1 + exp(-({score}))))"
    signed = design * (2 * y - 1)[:, None]

    def log(b):
        return special.log_expit(signed @ b).sum(axis=0) - (b**2).sum(axis=0) / 8

    fit = optimize.minimize(lambda b: -log(b), np.zeros(size))
    reach = 4.5 * np.sqrt(np.diag(fit.hess_inv))

    def moment(j):
        def density(b):
            return np.exp(log(b) + fit.fun) * (1 if j is None else b[j])

        sobol = stats.qmc.Sobol(size, seed=0)
        return integrate.qmc_quad(density, fit.x - reach, fit.x + reach, n_points=2**13, qrng=sobol).integral

    return Contest(
        lambda: es.estimate.mmse(es.Model(text, target=names, constants={"X": design}))(y),
        lambda: np.array([moment(j) for j in range(size)]) / moment(None),
        tolerance=0.02,
        unit=1,
    )


def built_level():
    """The same job: the model is stated beforehand, and the peer finds its own box, by Laplace's method."""
    x, estimator = RECORDS[0], es.estimate.mmse(es.Model(LEVEL, target=["m", "s"]))

    def theirs():
        fit = optimize.minimize(lambda u: -level_log(x, u[0], np.exp(u[1])), [0, 0])
        low, high = fit.x + np.outer([-10, 10], np.sqrt(np.diag(fit.hess_inv)))
        return cubature_mean(partial(level_log, x), [(m, np.exp(u)) for m, u in (low, high)])

    return Contest(lambda: estimator(x), theirs, **AGREEMENT)


def _level_by_cubature(x):
    return cubature_mean(partial(level_log, x), LEVEL_BOX)


WORKLOADS = [
    Workload("Mean and spread of a normal", "dblquad", 2, partial(level, 1, dblquad_mean)),
    Workload("Mean and spread of a normal", "cubature", None, partial(level, 1, _level_by_cubature)),
    Workload("Mean and spread of a normal, model built", "minimize and cubature", None, built_level),
    Workload("The same for 200 records", "cubature", 2, partial(level, 200, _level_by_cubature)),
    Workload("A line in Student noise, 3 unknowns", "cubature", 2, line),
    Workload("Logistic regression, 6 unknowns", "qmc_quad", 2, logistic),
]
