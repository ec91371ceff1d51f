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


def sample(law, peer, size=100):
    family, truth, held, cost = FAMILIES[law]
    x = family.rvs(**truth, size=size, random_state=0)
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


def curves(count, size, search, given=200, layout=np.asarray):
    """Two decays, from a start that is off by up to a factor of two."""
    t, start = np.linspace(0, 10, size), [3, 0.5, 5, 2]
    y = layout(decay(t, 5, 0.3, 3, 3) + 0.02 * np.random.default_rng(0).standard_normal((count, size)))
    estimator = _estimator("y[k] ~ Normal(a*exp(-b*t[k]) + c*exp(-d*t[k]), sigma)", "abcd", t=t)

    def theirs():
        return [optimize.least_squares(lambda b, row=row: decay(t, *b) - row, start).x for row in y[:given]]

    return Contest(lambda: estimator.fit(y, start, search=search).params, theirs, 1e-5, fraction=min(1, given / count))


def _estimator(text, names, **constants):
    return es.estimate.ml(es.Model(text, [*names], constants=constants))


def _with_errors(fit):
    return np.r_[fit.params, fit.stderr]


def bump(t, a, m, w, c):
    return a * np.exp(-((t - m) ** 2) / (2 * w**2)) + c


def a_bump(size, search):
    """From a start, both sides give errors too. Without one, the peer is handed a box and polishes its best point."""
    t, start = np.linspace(0, 10, size), [1, 3.5, 1, 0]
    y = bump(t, 2, 4, 0.7, 1) + 0.05 * np.random.default_rng(0).standard_normal(size)
    estimator = _estimator("y[k] ~ Normal(a*exp(-(t[k] - m)^2/(2*w^2)) + c, sigma)", "amwc", t=t)

    def locally():
        params, cov = optimize.curve_fit(bump, t, y, start)
        return np.r_[params, np.sqrt(np.diag(cov))]

    def losses(params):
        return np.square(bump(t, *params[..., None]) - y).sum(axis=-1)

    def globally():
        box = [(0, 5), (0, 10), (0.05, 5), (-5, 5)]
        return optimize.differential_evolution(losses, box, rng=0, vectorized=True, updating="deferred").x

    if search:
        return Contest(lambda: estimator(y), globally, 1e-4)
    return Contest(lambda: _with_errors(estimator.fit(y, start, search=False)), locally, 0.03)


def tone(size):
    """The peer trusts the highest line of a padded FFT. We try every frequency and phase."""
    k = np.arange(size)
    y = np.cos(0.77 * k + 1) + 0.5 * np.random.default_rng(0).standard_normal(size)
    estimator = _estimator("y[k] ~ Normal(a*cos(w*k + p), sigma)", "awp")

    def theirs():
        lines = np.fft.rfft(y, 8 * size)
        top = np.abs(lines).argmax()
        start = 2 * abs(lines[top]) / size, np.pi * top / (4 * size), np.angle(lines[top])
        return optimize.curve_fit(lambda k, a, w, p: a * np.cos(w * k + p), k, y, start)[0]

    return Contest(lambda: estimator(y), theirs, 1e-4)


def logistic(size):
    from statsmodels.discrete.discrete_model import Logit

    rng = np.random.default_rng(0)
    u, v = rng.standard_normal((2, size))
    y, design = 1.0 * (rng.random(size) < special.expit(u - v + 0.3)), np.column_stack([np.ones(size), u, v])
    estimator = _estimator("y[k] ~ Bernoulli(1/(1 + exp(-(a + b*u[k] + c*v[k]))))", "abc", u=u, v=v)

    def theirs():
        found = Logit(y, design).fit(disp=0)
        return np.r_[found.params, found.bse]

    return Contest(lambda: _with_errors(estimator.fit(y)), theirs, 1e-6)


def gumbel(size):
    """A written density, which gets the global search."""
    x = np.random.default_rng(0).gumbel(1, 3, size)
    estimator = _estimator("p(x[k] | a, b) = exp(-(x[k] - a)/b - exp(-(x[k] - a)/b))/b; b > 0", "ab")

    def cost(a, b):
        return np.sum((x - a) / b + np.exp((a - x) / b)) + size * np.log(b)

    return Contest(lambda: estimator(x), lambda: migrad(cost, [1, 3], [ANY, POSITIVE]), **LOOSE)


LEAST_SQUARES, LOOP = "scipy least_squares", "a loop over it"
AWKWARD = partial(np.asfortranarray, dtype=np.float32)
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
    Workload(
        "ML of a StudentT sample of 77,777", "iminuit", 2, partial(sample, "StudentT(a, b, c)", "iminuit", 77_777)
    ),
    Workload("ML of a written Gumbel density, 301 values", "iminuit", None, partial(gumbel, 301)),
    Workload("ML of a logistic regression with errors, 999 x 3", "statsmodels", None, partial(logistic, 999)),
    Workload("ML of a logistic regression with errors, 300,001 x 3", "statsmodels", 2, partial(logistic, 300_001)),
    Workload("A curve through 200 points, from a start", LEAST_SQUARES, 2, partial(curves, 1, 200, False)),
    Workload("A curve through 200 points, global search", LEAST_SQUARES, None, partial(curves, 1, 200, True)),
    Workload("5,000 such curves, with the global search", LOOP, 2, partial(curves, 5000, 200, True)),
    Workload("777 curves of 53, float32, Fortran order", LOOP, 2, partial(curves, 777, 53, False, layout=AWKWARD)),
    Workload("A curve through 200,001 points, from a start", LEAST_SQUARES, 2, partial(curves, 1, 200_001, False)),
    Workload("A bump curve of 333 points with errors, from a start", "curve_fit", None, partial(a_bump, 333, False)),
    Workload("A bump curve of 333 points, global search", "differential_evolution", 2, partial(a_bump, 333, True)),
    Workload("The curve of a tone, 333 samples", "FFT and curve_fit", None, partial(tone, 333)),
    Workload("The curve of a tone, 33,333 samples", "FFT and curve_fit", None, partial(tone, 33_333)),
]
