"""Maximum likelihood. Both sides state the model once, and are timed on fitting it."""

from functools import partial

import numpy as np
from scipy import optimize, special, stats

import estimo as es
from benchmarks.harness import Contest, Workload

GAMMA = "x[k] ~ Gamma(shape, scale=scale)"
# The peers stop about 1% of a standard error short of the optimum.
LOOSE = {"tolerance": 1e-2}
POSITIVE, ANY = (0, None), (None, None)


def gamma_sample(*shape):
    return np.random.default_rng(0).gamma(3.0, 2.0, shape)


def migrad(cost, start, limits):
    """With the density written out in NumPy and a good start, which is iminuit's quickest use."""
    from iminuit import Minuit

    minuit = Minuit(cost, *start)
    minuit.errordef, minuit.strategy, minuit.limits = Minuit.LIKELIHOOD, 0, limits
    return np.array(minuit.migrad().values)


def by_minuit(x):
    def cost(shape, scale):
        return -np.sum((shape - 1) * np.log(x) - x / scale) + len(x) * (shape * np.log(scale) + special.gammaln(shape))

    return migrad(cost, [x.mean() ** 2 / x.var(), x.var() / x.mean()], [POSITIVE] * 2)


def by_scipy(x):
    return np.array(stats.fit(stats.gamma, x, {"a": (0.01, 100), "scale": (0.01, 100)}).params)[[0, 2]]


def gamma(size, peer):
    x, estimator = gamma_sample(size), es.estimate.ml(es.Model(GAMMA, target=["shape", "scale"]))
    return Contest(lambda: estimator(x), lambda: peer(x), **LOOSE)


def many_gammas(count=10_000, given=500):
    x, estimator = gamma_sample(count, 100), es.estimate.ml(es.Model(GAMMA, target=["shape", "scale"]))
    return Contest(lambda: estimator(x), lambda: [by_minuit(row) for row in x[:given]], **LOOSE, fraction=given / count)


def student_cost(x, df, loc, scale):
    level = np.log(scale * np.sqrt(df)) + special.betaln(0.5, df / 2)
    return (df + 1) / 2 * np.sum(np.log1p(((x - loc) / scale) ** 2 / df)) + len(x) * level


def weibull_cost(x, a, b):
    return np.sum((x / b) ** a - (a - 1) * np.log(x / b)) - len(x) * np.log(a / b)


def beta_cost(x, a, b):
    return len(x) * special.betaln(a, b) - np.sum((a - 1) * np.log(x) + (b - 1) * np.log1p(-x))


def normal_cost(x, a, b):
    return np.sum((x - a) ** 2) / (2 * b**2) + len(x) * np.log(b)


# SciPy's family, the true values, which are also iminuit's start, what SciPy is to hold, and minus the log likelihood.
FAMILIES = {
    "Normal(a, b)": (stats.norm, {"loc": 3, "scale": 2}, {}, normal_cost),
    "Weibull(a, b)": (stats.weibull_min, {"c": 2, "scale": 3}, {"floc": 0}, weibull_cost),
    "Beta(a, b)": (stats.beta, {"a": 2, "b": 5}, {"floc": 0, "fscale": 1}, beta_cost),
    "Cauchy(a, b)": (stats.cauchy, {"loc": 3, "scale": 2}, {}, lambda x, a, b: student_cost(x, 1, a, b)),
    "StudentT(a, b, c)": (stats.t, {"df": 3, "loc": 3, "scale": 2}, {}, student_cost),
}


def sample(law, peer):
    family, truth, held, cost = FAMILIES[law]
    x = family.rvs(**truth, size=100, random_state=0)
    estimator = es.estimate.ml(es.Model(f"x[k] ~ {law}", [*"abc"[: len(truth)]]))
    limits = [ANY if name == "loc" else POSITIVE for name in truth]
    free = [0, 2] if held.keys() == {"floc"} else range(len(truth))
    peers = {
        "iminuit": lambda: migrad(lambda *values: cost(x, *values), truth.values(), limits),
        "SciPy's own fit": lambda: np.take(family.fit(x, **held), free),
    }
    return Contest(lambda: estimator(x), peers[peer], **LOOSE)


def decay(t, a, b, c, d):
    return a * np.exp(-b * t) + c * np.exp(-d * t)


def curves(count, size, search, given=200):
    """Two decays, from a start that is off by up to a factor of two."""
    t, start = np.linspace(0, 10, size), [3, 0.5, 5, 2]
    y = decay(t, 5, 0.3, 3, 3) + 0.02 * np.random.default_rng(0).standard_normal((count, size))
    model = es.Model("y[k] ~ Normal(a*exp(-b*t[k]) + c*exp(-d*t[k]), sigma)", [*"abcd"], constants={"t": t})
    estimator = es.estimate.ml(model)

    def theirs():
        return [optimize.least_squares(lambda b, row=row: decay(t, *b) - row, start).x for row in y[:given]]

    return Contest(lambda: estimator.fit(y, start, search=search).params, theirs, 1e-5, fraction=min(1, given / count))


LEAST_SQUARES = "scipy least_squares"
WORKLOADS = [
    Workload("ML of a Gamma sample of 100", "iminuit", 2, partial(gamma, 100, by_minuit)),
    Workload("ML of a Gamma sample of 100", "scipy.stats.fit", 2, partial(gamma, 100, by_scipy)),
    Workload("ML of a Gamma sample of 100,000", "iminuit", 2, partial(gamma, 100_000, by_minuit)),
    Workload("ML of 10,000 Gamma samples of 100", "a loop over iminuit", 20, many_gammas),
    *(
        Workload(f"ML of a {law.partition('(')[0]} sample of 100", peer, None, partial(sample, law, peer))
        for law in FAMILIES
        for peer in ("iminuit", "SciPy's own fit")
    ),
    Workload("A curve through 200 points, from a start", LEAST_SQUARES, None, partial(curves, 1, 200, False)),
    Workload("The same, with the global search", LEAST_SQUARES, None, partial(curves, 1, 200, True)),
    Workload("5,000 such curves, with the global search", "a loop over it", None, partial(curves, 5000, 200, True)),
]
