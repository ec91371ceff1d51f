"""Bayes estimates. Our time includes reading the model and, where there is one, building the table."""

import itertools
from functools import partial
from math import exp, log

import numpy as np
from scipy import integrate, optimize, stats
from scipy.optimize import elementwise

import estimo as es
from benchmarks.harness import Contest, Workload

SPARSE = "s ~ Laplace(0, 1); x ~ Normal(s, 1)"
HEAVY = "s ~ StudentT(3, 0, 1); x ~ Normal(s, 1)"
# The peers are asked for 1e-8 too, and do not always reach it.
AGREEMENT = {"tolerance": 3e-8, "unit": 1}


def quad_vec_mean(log_weight, centre, reach):
    """`log_weight` is near 0 at its peak, for every observation, so that one tolerance serves them all."""

    def moments(s):
        weight = np.exp(log_weight(s))
        return np.stack([weight, s * weight])

    limits = centre.min() - reach, centre.max() + reach
    mass, moment = integrate.quad_vec(moments, *limits, epsrel=1e-8, norm="max", points=[0])[0]
    return moment / mass


def sparse_density(s, x):
    return exp(abs(x) - abs(s) - (x - s) ** 2 / 2)


def quad(function, x, stop):
    low, high = x - 10, min(x + 10, stop)
    return integrate.quad(function, low, high, (x,), epsabs=1e-9, epsrel=1e-8, points=[0] if low < 0 < high else None)[
        0
    ]


def means(count, state=lambda: es.Model(SPARSE)):
    x = es.Model(SPARSE).sample(count)["x"]
    size = np.abs(x)
    return Contest(
        lambda: es.estimate.mmse(state())(x),
        lambda: quad_vec_mean(lambda s: size - abs(s) - (x - s) ** 2 / 2, x, 8),
        **AGREEMENT,
    )


def one_mean():
    estimator = es.estimate.mmse(es.Model(SPARSE))
    return Contest(
        lambda: estimator(1.3),
        lambda: quad(lambda s, x: s * sparse_density(s, x), 1.3, np.inf) / quad(sparse_density, 1.3, np.inf),
    )


def first_mean():
    """The model is read for each call, with a scale that it never had before, so that none of its plans is at hand."""
    scales = (1 + step * 2.0**-50 for step in itertools.count())
    return Contest(
        lambda: es.estimate.mmse(es.Model(f"s ~ Laplace(0, {next(scales)}); x ~ Normal(s, 1)"))(1.3), one_mean().theirs
    )


def one_mode():
    estimator = es.estimate.map(es.Model(HEAVY))
    return Contest(
        lambda: estimator(1.3),
        lambda: optimize.minimize_scalar(lambda s: 2 * log(3 + s * s) + (1.3 - s) ** 2 / 2, (0, 1), tol=1e-9).x,
        **AGREEMENT,
    )


def one_posterior(length):
    """The mean from one record, in float32, for a model that is already read."""
    model = es.Model("s ~ Normal(0, 3); x[k] ~ Cauchy(s, 1)")
    x = model.sample(1, length=length)["x"][0].astype(np.float32)

    def theirs():
        values, reach = x.astype(float), 15 / length**0.5
        centre = np.median(values)
        peak = np.log1p((values - centre) ** 2).sum()

        def moment(s, power):
            return (s - centre) ** power * exp(peak - np.log1p((values - s) ** 2).sum() - s * s / 18)

        mass, shift = (integrate.quad(moment, centre - reach, centre + reach, (power,))[0] for power in (0, 1))
        return centre + shift / mass

    return Contest(lambda: model.posterior(x).mean(), theirs, tolerance=1e-6, unit=1)


def rates(count):
    """Whole counts in Fortran order, under a prior that is not conjugate."""
    text = "s ~ LogNormal(1, 0.5); x[k] ~ Poisson(s*(k + 1)) for k < 7"
    x = np.asfortranarray(es.Model(text).sample(count)["x"])

    def theirs():
        total = x.sum(axis=1)
        guess = (total + 1) / 28

        def moments(s):
            weight = np.exp(total * np.log(s / guess) - 28 * (s - guess) - 2 * (log(s) - 1) ** 2) / s
            return np.stack([weight, s * weight])

        mass, moment = integrate.quad_vec(moments, 0, 2 * guess.max(), epsrel=1e-9, norm="max")[0]
        return moment / mass

    return Contest(lambda: es.estimate.mmse(es.Model(text))(x), theirs, **AGREEMENT)


def medians(count, given=1000):
    x = es.Model(SPARSE).sample(count)["x"]

    def median(x):
        half = quad(sparse_density, x, np.inf) / 2
        return optimize.brentq(lambda m: quad(sparse_density, x, m) - half, x - 2, x + 2, xtol=1e-9)

    return Contest(
        lambda: es.estimate.mad(es.Model(SPARSE))(x),
        lambda: [median(value) for value in x[:given].tolist()],
        **AGREEMENT,
        fraction=given / count,
    )


def modes(text, slope_of_prior):
    x = es.Model(text).sample(1_000_000)["x"]

    def theirs():
        bracket, tolerances = (x - 1.5, x + 1.5), {"xatol": 1e-8, "xrtol": 1e-8}
        return elementwise.find_root(
            lambda s, x: slope_of_prior(s) + x - s, bracket, args=(x,), tolerances=tolerances
        ).x

    return Contest(lambda: es.estimate.map(es.Model(text))(x), theirs, **AGREEMENT)


def vector_means(noise, log_likelihood):
    text = f"s ~ Laplace(0, 1); x[k] ~ {noise} for k < 10"
    x = es.Model(text).sample(10_000)["x"]
    centre = np.median(x, axis=1)

    def theirs():
        peak = log_likelihood(x - centre[:, None]).sum(axis=1) - np.abs(centre)
        return quad_vec_mean(lambda s: log_likelihood(x - s).sum(axis=1) - abs(s) - peak, centre, 6)

    return Contest(lambda: es.estimate.mmse(es.Model(text))(x), theirs, **AGREEMENT)


def from_scipy():
    return es.Model.from_distributions(stats.laplace(), lambda s: stats.norm(s, 1))


def from_logpdf():
    return es.Model.from_logpdf(lambda s, x: -np.abs(s) - (x - s) ** 2 / 2)


def _mean(name, target, prepare, *arguments):
    return Workload(f"Posterior mean, {name}", "`quad_vec`", target, partial(prepare, *arguments))


def _mode(name, *arguments):
    return Workload(f"Posterior mode, 1,000,000 observations, {name}", "`find_root`", 100, partial(modes, *arguments))


WORKLOADS = [
    _mean("1,000,000 observations", 200, means, 1_000_000),
    _mean("100,000 observations, from SciPy distributions", None, means, 100_000, from_scipy),
    _mean("100,000 observations, from a log density", None, means, 100_000, from_logpdf),
    _mean("77 observations", None, means, 77),
    _mean("2,000 observations", None, means, 2000),
    Workload("Posterior mean, one observation", "`quad`", None, one_mean),
    Workload("Posterior mean, one observation, new model", "`quad`", None, first_mean),
    Workload("Posterior mode, one observation", "`minimize_scalar`", None, one_mode),
    Workload("Posterior mean, one record of 13", "`quad`", None, partial(one_posterior, 13)),
    Workload("Posterior mean, one record of 5,003", "`quad`", None, partial(one_posterior, 5003)),
    _mean("777 records of 7 counts", None, rates, 777),
    Workload("Posterior median, 1,000,000 observations", "`quad` in `brentq`", 10_000, partial(medians, 1_000_000)),
    _mode("Laplace prior", SPARSE, lambda s: -np.sign(s)),
    _mode("Student prior", HEAVY, lambda s: -4 * s / (3 + s * s)),
    _mean("10,000 vectors of 10, Normal noise", 5, vector_means, "Normal(s, 1)", lambda e: -e * e / 2),
    _mean(
        "10,000 vectors of 10, Student noise",
        5,
        vector_means,
        "StudentT(4, s, 1)",
        lambda e: -2.5 * np.log1p(e * e / 4),
    ),
]
