"""Calls on a stated model that the other modules leave out, each on a small and a large input."""

import numpy as np

import estimo as es
from benchmarks.assessment import asked_once
from benchmarks.harness import Contest, normal, surveying

WORKLOADS = []
survey = surveying(WORKLOADS)
POSITIVE = "s ~ Gamma(3, scale=1); x ~ Normal(s, 0.7)"


def joint(s, x):
    return s**2 * np.exp(-s - (x - s) ** 2 / 0.98)


def observations(n):
    return (3 + 1.5 * normal(2 * n))[::2]


def expectations(x, *functions):
    from scipy.integrate import quad_vec

    whole, *parts = quad_vec(lambda s: joint(s, x) * np.array([1, *(f(s) for f in functions)])[:, None], 0, 20)[0]
    return np.array(parts) / whole


@survey("A posterior's `var`, {} observations", "`quad_vec`", 7, 54_321)
def _(n):
    x = observations(n)

    def theirs():
        mean, square = expectations(x, lambda s: s, np.square)
        return square - mean**2

    return Contest(lambda: es.Model(POSITIVE).posterior(x).var(), theirs, 1e-5)


@survey("A posterior's `interval`, {} observations", "`quad` in `brentq`", 7, 5432)
def _(n):
    from scipy.integrate import quad
    from scipy.optimize import brentq

    x = observations(n)

    def limits(one):
        whole = quad(joint, 0, 20, (one,))[0]
        return [brentq(lambda t, q=q: quad(joint, 0, t, (one,))[0] - q * whole, 0, 20) for q in (0.025, 0.975)]

    return Contest(
        lambda: es.Model(POSITIVE).posterior(x).interval(0.95),
        lambda: [*map(limits, x[:7])],
        1e-6,
        fraction=7 / n,
    )


@survey("A posterior's `pdf` at {} points", "`quad`", 101, 1_234_567)
def _(n):
    from scipy.integrate import quad

    model, s = es.Model(POSITIVE), np.linspace(0.01, 8, n)
    return Contest(lambda: model.posterior(2.2).pdf(s), lambda: joint(s, 2.2) / quad(joint, 0, 20, (2.2,))[0], 1e-6)


@survey("`bayes` with a linex cost, {} observations", "`quad_vec`", 7, 54_321)
def _(n):
    x = observations(n)
    return Contest(
        lambda: es.estimate.bayes(es.Model(POSITIVE), es.costs.linex(0.5))(x),
        lambda: -2 * np.log(expectations(x, lambda s: np.exp(-0.5 * s))[0]),
        1e-5,
    )


@survey("`bayes` with a Huber cost, {} observations", "`quad` in `brentq`", 7, 5432)
def _(n):
    from scipy.integrate import quad
    from scipy.optimize import brentq

    x = observations(n)

    def slope(est, one):
        return quad(lambda s: min(max(s - est, -0.5), 0.5) * joint(s, one), 0, 20, points=[est - 0.5, est + 0.5])[0]

    return Contest(
        lambda: es.estimate.bayes(es.Model(POSITIVE), es.costs.huber(0.5))(x),
        lambda: [brentq(slope, 0.1, 12, (one,)) for one in x[:7]],
        1e-6,
        fraction=7 / n,
    )


@survey("The median of {} draws, with its error", "ArviZ", 1001, 1_234_567)
def _(n):
    from arviz_stats.base import array_stats

    draws = np.exp(normal(n))

    def ours():
        found = es.estimate.mad(draws)
        return found.value, found.stderr

    return Contest(ours, lambda: (np.median(draws), array_stats.mcse(draws[None], method="median")), 0.5)


@survey("`fisher_information` of a tone, {} samples", "a Jacobian by hand", 63, 123_457)
def _(n):
    model = es.Model("x[k] ~ Normal(a*cos(2*pi*f*k + p), 0.5)", target=["a", "f", "p"])

    def theirs():
        k = np.arange(n)
        turn = -1.3 * np.sin(angle := 2 * np.pi * 0.11 * k + 0.4)
        slopes = np.array([np.cos(angle), 2 * np.pi * k * turn, turn])
        return slopes @ slopes.T / 0.25

    return asked_once(lambda: es.fisher_information(model, at={"a": 1.3, "f": 0.11, "p": 0.4}, n=n), theirs, 1e-5)


@survey("`bayesian_bound` of a rate, {} counts", "`scipy.stats` `expect`", 11, 12_345)
def _(n):
    from scipy.stats import gamma

    model = es.Model("s ~ Gamma(5, scale=1); x[k] ~ Poisson(s)")
    return asked_once(
        lambda: es.bayesian_bound(model, n=n), lambda: 1 / gamma.expect(lambda s: n / s + (4 / s - 1) ** 2, (5,)), 1e-6
    )


@survey("`sweep` of a median over 5 lengths up to {}", "NumPy simulation", 15, 255)
def _(n):
    model, lengths, rng = es.Model("x[k] ~ Laplace(s, 1)"), np.linspace(5, n, 5, dtype=int), np.random.default_rng(0)
    return asked_once(
        lambda: es.sweep("median(x)", model, "n", lengths, at={"s": 0}, trials=20_000).mse["median(x)"],
        lambda: [np.mean(np.median(rng.laplace(size=(20_000, k)), axis=1) ** 2) for k in lengths],
        0.1,
    )


SKEWED = ["x ~ Rayleigh(1)", "x ~ Rice(2, 1)"]


@survey("`minimax` detector, deciding {} values", "`scipy.stats` in `brentq`", 101, 1_234_567)
def _(n):
    from scipy.optimize import brentq
    from scipy.stats import rayleigh, rice

    x = np.abs(2 * normal(n))
    return Contest(
        lambda: es.detect.minimax(es.Hypotheses(SKEWED))(x),
        lambda: 1 * (x > brentq(lambda t: rayleigh.sf(t) - rice.cdf(t, 2), 0.1, 9)),
    )


@survey("`bayes` detector among 3 densities, deciding {} values", "`scipy.stats`", 101, 1_234_567)
def _(n):
    from scipy.stats import laplace, norm, t

    x, costs = 3 * normal(n), np.array([[0, 1, 4], [2, 0, 1], [3, 1, 0]])
    texts = ["x ~ Normal(0, 1)", "x ~ Laplace(2, 1)", "x ~ StudentT(4, -2, 1)"]
    return Contest(
        lambda: es.detect.bayes(es.Hypotheses(texts), costs)(x),
        lambda: (costs @ [norm.pdf(x), laplace.pdf(x, 2), t.pdf(x, 4, -2)]).argmin(0),
    )


@survey("`roc` of two densities, its area", "`scipy.stats` in `quad`", 1)
def _(n):
    from scipy.integrate import quad
    from scipy.stats import rayleigh, rice

    return Contest(
        lambda: es.detect.roc(es.Hypotheses(SKEWED)).auc,
        lambda: quad(lambda x: rayleigh.cdf(x) * rice.pdf(x, 2), 0, 20)[0],
        1e-7,
    )


@survey("`evaluate` a rule on records of {}", "100,000 trials", 7, 101)
def _(n):
    texts, rng = ["x[k] ~ Laplace(0, 1)", "x[k] ~ Laplace(0.2, 1)"], np.random.default_rng(0)
    return Contest(
        lambda: es.detect.evaluate(es.Hypotheses(texts, n=n), "median(x) > 0.1", trials=100_000).confusion[1],
        lambda: [np.mean(np.median(rng.laplace(m, size=(100_000, n)), axis=1) > 0.1) for m in (0, 0.2)],
        0.05,
    )


@survey("`detection_probability` at {} levels", "`scipy.stats`", 1, 12_345)
def _(n):
    from scipy.stats import chi2, ncx2

    snr = np.linspace(-3, 9, n)
    return Contest(
        lambda: es.detect.detection_probability(snr, pfa=1e-6, n=7, detector="square_law", signal="complex"),
        lambda: ncx2.sf(chi2.isf(1e-6, 14), 14, 14 * 10 ** (snr / 10)),
    )


@survey("`required_snr` for {} values of pd", "`scipy.stats` in `brentq`", 1, 51)
def _(n):
    from scipy.optimize import brentq
    from scipy.stats import chi2, ncx2

    def theirs(pd):
        level = chi2.isf(1e-6, 14)
        return brentq(lambda snr: ncx2.sf(level, 14, 14 * 10 ** (snr / 10)) - pd, -20, 30)

    wanted = np.linspace(0.5, 0.99, n)
    return Contest(
        lambda: es.detect.required_snr(pd=wanted, pfa=1e-6, n=7, detector="square_law", signal="complex"),
        lambda: [*map(theirs, wanted)],
    )


@survey("`glrt` on {} records of 61", "QR and `scipy.stats`", 11, 123_456)
def _(n):
    from scipy.stats import f

    H, x = normal(61, 3), normal(n, 61, seed=1)

    def theirs():
        inside = np.square(x @ np.linalg.qr(H).Q).sum(1)
        return 1 * (inside / 3 / ((np.einsum("ij,ij->i", x, x) - inside) / 58) > f.isf(0.01, 3, 58))

    return Contest(lambda: es.detect.glrt(H, pfa=0.01)(x), theirs)


@survey("`sample`, {} draws", "`scipy.stats`", 101, 1_234_567)
def _(n):
    from scipy.stats import laplace, norm

    model, rng = es.Model("s ~ Laplace(0, 1); x ~ Normal(s, 1)"), np.random.default_rng(0)
    return Contest(
        lambda: model.sample(n)["x"][:999].std(),
        lambda: norm.rvs(laplace.rvs(size=n, random_state=rng), random_state=rng)[:999].std(),
        0.5,
    )
