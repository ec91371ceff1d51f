"""Assessments beside what one writes by hand. Our time includes reading the model, and finding bounds on the errors.

A user asks each of these once, so every call starts with our caches and SymPy's empty.
"""

import sys
from functools import cache, partial
from math import exp, pi, sqrt

import numpy as np
from scipy import integrate, stats
from sympy.core.cache import clear_cache

import estimo as es
from benchmarks.harness import Contest, Workload

TRIALS = 200_000
_CACHE = type(cache(abs))
SPARSE = "s ~ Laplace(0, 1); x ~ Normal(s, 1)"


def asked_once(ours, theirs, *limits, **accuracy):
    ours()  # which loads the modules
    modules = [module for name, module in sys.modules.items() if name.startswith("estimo.")]
    caches = {item for module in modules for item in vars(module).values() if isinstance(item, _CACHE)}

    def afresh():
        clear_cache()
        for each in caches:
            if each.cache_info().maxsize:  # the others hold fixed tables and kernels
                each.cache_clear()
        return ours()

    return Contest(afresh, theirs, *limits, **accuracy)


def simulation(text, formula, at, n, draw, by_hand, method):
    """Two simulations agree only to their own errors."""

    def ours():
        return es.assess(formula, es.Model(text), at=at, n=n, trials=TRIALS, method=method).mse

    def theirs():
        error = by_hand(draw(np.random.default_rng(0), (TRIALS, n))) - at["s"]
        return error.mean() ** 2 + error.var()

    return asked_once(ours, theirs, tolerance=0.03)


def sample_variance(n, method):
    return simulation(
        "x[k] ~ Normal(m, var=s)",
        "sum((x[k] - mean(x))^2)/(n - 1)",
        {"m": 1, "s": 4},
        n,
        lambda rng, shape: rng.normal(1, 2, shape),
        lambda x: x.var(axis=1, ddof=1),
        method,
    )


def greatest(n, method):
    def draw(rng, shape):
        return rng.uniform(0, 2, shape)

    return simulation("x[k] ~ Uniform(0, s)", "max(x)", {"s": 2}, n, draw, lambda x: x.max(axis=1), method)


def sample_mean(n, method):
    def draw(rng, shape):
        return rng.normal(1, 2, shape)

    return simulation("x[k] ~ Normal(s, 2)", "mean(x)", {"s": 1}, n, draw, lambda x: x.mean(axis=1), method)


def soft_threshold():
    """Bias, variance and mean squared error. The peer is told of the kinks, and of where the mass lies."""

    def estimate(x):
        return x - 1 if x > 1 else x + 1 if x < -1 else 0

    def mean(function):
        def weighted(s, x):
            return function(s, estimate(x)) * exp(-abs(s) - (x - s) ** 2 / 2) / sqrt(8 * pi)

        sides = (lambda x: min(x - 9, 0), lambda x: min(x + 9, 0)), (lambda x: max(x - 9, 0), lambda x: max(x + 9, 0))
        pieces = [(*across, *side) for across in [(-40, -1), (-1, 1), (1, 40)] for side in sides]
        return sum(integrate.dblquad(weighted, *piece, epsabs=1e-9, epsrel=1e-8)[0] for piece in pieces)

    def ours():
        found = es.assess("sign(x)*max(abs(x) - 1, 0)", es.Model(SPARSE))
        return found.bias, found.variance, found.mse

    def theirs():
        return mean(lambda s, est: est - s), mean(lambda s, est: est**2), mean(lambda s, est: (est - s) ** 2)

    return asked_once(ours, theirs, tolerance=3e-8, unit=1)


def least_error():
    """The peer has the estimate at each x as a ratio of two integrals."""

    def moment(power, x):
        def weighted(s):
            return s**power * exp(-abs(s) - (x - s) ** 2 / 2) / (2 * sqrt(2 * pi))

        return integrate.quad(weighted, x - 10, x + 10, epsabs=0, points=[0] if x < 10 else None)[0]

    def ours():
        model = es.Model(SPARSE)
        return es.assess(es.estimate.mmse(model), model).mse

    def theirs():
        return 2 * integrate.quad(lambda x: moment(2, x) - moment(1, x) ** 2 / moment(0, x), 0, 40)[0]

    return asked_once(ours, theirs, tolerance=3e-8)


def cauchy_bound():
    def theirs():
        information = stats.cauchy.expect(lambda z: (2 * z / (1 + z * z)) ** 2)
        return 1 / (10 * information)

    return asked_once(lambda: es.crb(es.Model("x[k] ~ Cauchy(s, 1)"), {"s": 0}, 10), theirs)


STATISTICS = [
    ("variance", sample_variance, 10, None),
    ("variance", sample_variance, 200, None),
    ("maximum", greatest, 20, None),
    ("mean", sample_mean, 100, 2),
]
WORKLOADS = [
    *(
        Workload(f"MSE of a sample {name}, n = {n}{how}", "NumPy simulation", goal, partial(prepare, n, method))
        for name, prepare, n, target in STATISTICS
        for how, method, goal in [("", None, target), (", simulated", "montecarlo", None)]
    ),
    Workload("Figures of a soft threshold", "dblquad", 2, soft_threshold),
    Workload("MSE of a posterior mean", "nested quad", None, least_error),
    Workload("Cramér-Rao bound of a Cauchy location", "scipy.stats expect", None, cauchy_bound),
]
