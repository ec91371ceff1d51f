"""Detection. Our time includes stating the hypotheses and designing the detector."""

from functools import partial
from math import exp, pi, sqrt

import numpy as np
import polars as pl
from scipy import integrate, optimize, stats

import estimo as es
from benchmarks.harness import Contest, Workload


def area(count, decimals=None):
    """Ours is the whole curve with its area, and the peer's the area alone."""
    import polars_ds

    rng = np.random.default_rng(0)
    labels = (rng.random(count) < 0.3).astype(np.uint32)
    scores = rng.standard_normal(count) + labels
    scores = scores if decimals is None else scores.round(decimals)
    frame = pl.DataFrame({"label": labels, "score": scores})
    return Contest(
        lambda: es.detect.roc_from_scores(labels, scores).auc,
        lambda: frame.select(polars_ds.query_roc_auc("label", "score")).item(),
    )


def weighted_curve(count):
    from sklearn.metrics import roc_curve

    rng = np.random.default_rng(0)
    labels, weights = rng.random(count) < 0.3, rng.random(count)
    scores = rng.standard_normal(count) + labels
    return Contest(
        lambda: es.detect.roc_from_scores(labels, scores, weights).pd,
        lambda: roc_curve(labels, scores, sample_weight=weights, drop_intermediate=False)[1],
    )


def gaussians(size, count, shared):
    rng = np.random.default_rng(0)
    roots = rng.standard_normal((1 if shared else count, size, 2 * size))
    covs = list(roots @ roots.transpose(0, 2, 1) / (2 * size))
    return list(rng.standard_normal((count, size)) / 2), covs * (count if shared else 1)


def decisions(rows, size, count=2, shared=False):
    means, covs = gaussians(size, count, shared)
    x = np.random.default_rng(1).standard_normal((rows, size))

    def theirs():
        logs = [stats.multivariate_normal.logpdf(x, mean, cov) for mean, cov in zip(means, covs, strict=True)]
        return logs[1] > logs[0] if count == 2 else np.argmax(logs, axis=0)

    return Contest(lambda: es.detect.ml(es.Hypotheses.gaussian(means, covs))(x), theirs)


def few_decisions(rows, size):
    """Both sides are set up beforehand."""
    means, covs = gaussians(size, 2, False)
    x, detector = (
        np.random.default_rng(1).standard_normal((rows, size)),
        es.detect.ml(es.Hypotheses.gaussian(means, covs)),
    )
    first, second = map(stats.multivariate_normal, means, covs)
    return Contest(lambda: detector(x), lambda: second.logpdf(x) > first.logpdf(x))


def quadratic_design(size):
    """The trials cannot resolve 1e-9. They find pd at our threshold, to their own accuracy."""
    cov = np.eye(size) + 80 / size * 0.9 ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))

    def design():
        return es.detect.neyman_pearson(es.Hypotheses.gaussian(0, [np.eye(size), cov]), 1e-9)

    threshold = design().threshold

    def theirs():
        gains = np.linalg.eigvalsh(cov)
        z = np.random.default_rng(0).standard_normal((100_000, size))
        return np.mean(z**2 @ (gains - 1) - np.log(gains).sum() > 2 * threshold)

    return Contest(lambda: design().pd, theirs, tolerance=0.01, unit=1)


def scalar_design():
    """A Rayleigh envelope against a Rice mixture, for which the peer is told that the rule is one threshold."""
    texts = ["x ~ Rayleigh(1)", "a ~ Uniform(2, 6); x ~ Rice(a, 1)"]

    def theirs():
        def tail(density, start):
            return integrate.quad(density, start, 40, epsabs=0, epsrel=1e-9)[0]

        edge = optimize.brentq(lambda x: np.log(tail(stats.rayleigh.pdf, x) / 1e-6), 1, 9)
        return tail(lambda x: integrate.fixed_quad(lambda a: stats.rice.pdf(x, a) / 4, 2, 6, n=30)[0], edge)

    return Contest(lambda: es.detect.neyman_pearson(es.Hypotheses(texts), 1e-6).pd, theirs)


def two_observations():
    """The peer integrates the lesser density, and is asked for 6 digits only."""
    texts = ["x ~ Gamma(2, rate=1); y ~ Normal(0, 1)", "x ~ Gamma(3, rate=1); y ~ Laplace(1, 1)"]

    def lesser(y, x):
        return x * exp(-x) * min(exp(-y * y / 2) / sqrt(2 * pi), x * exp(-abs(y - 1)) / 4) / 2

    return Contest(
        lambda: es.detect.ml(es.Hypotheses(texts)).risk,
        lambda: integrate.dblquad(lesser, 0, 40, -9, 9, epsabs=1e-8, epsrel=1e-6)[0],
        tolerance=1e-5,
    )


def phase_keying(count, snr):
    """The peer is told of the symmetry, and simulates 1,000,000 symbols. Ours is the whole confusion matrix."""

    def theirs():
        noise = np.random.default_rng(0).standard_normal(2_000_000).view(complex) / np.sqrt(2 * snr)
        return np.mean(np.abs(np.angle(1 + noise)) > np.pi / count)

    points = np.exp(2j * np.pi * np.arange(count) / count)
    return Contest(lambda: es.detect.ml(es.Hypotheses.gaussian(points, 1 / snr)).risk, theirs, tolerance=0.05)


def _deciding(name, target, *arguments):
    return Workload(f"Deciding {name}", "`multivariate_normal.logpdf`", target, partial(decisions, *arguments))


WORKLOADS = [
    Workload("ROC and AUC, 10,000,000 scores", "polars-ds, AUC alone", 8, partial(area, 10_000_000)),
    Workload("ROC and AUC, 1,000,000 scores with ties", "polars-ds, AUC alone", None, partial(area, 1_000_000, 2)),
    Workload("ROC and AUC, 1,000 scores", "polars-ds, AUC alone", None, partial(area, 1000)),
    Workload("ROC, 1,000,000 weighted scores", "scikit-learn", None, partial(weighted_curve, 1_000_000)),
    _deciding("1,000,000 Gaussian vectors of 8", 5, 1_000_000, 8),
    _deciding("1,000,000 Gaussian vectors of 2", 5, 1_000_000, 2),
    _deciding("1,000,000 Gaussian vectors of 32", 5, 1_000_000, 32),
    _deciding("1,000,000 Gaussian vectors of 8, equal covariances", 5, 1_000_000, 8, 2, True),
    _deciding("1,000,000 Gaussian vectors of 8, among 4 hypotheses", 5, 1_000_000, 8, 4),
    _deciding("100 Gaussian vectors of 8", None, 100, 8),
    Workload(
        "Deciding 100 Gaussian vectors of 8, once set up", "frozen `logpdf`", None, partial(few_decisions, 100, 8)
    ),
    Workload("Quadratic detector at pfa 1e-9, 8 dimensions", "100,000 trials", 1, partial(quadratic_design, 8)),
    Workload("Quadratic detector at pfa 1e-9, 256 dimensions", "100,000 trials", 1, partial(quadratic_design, 256)),
    Workload("Neyman-Pearson detector, random amplitude", "`quad` in `brentq`", None, scalar_design),
    Workload("Error rate from two observations", "`dblquad`", None, two_observations),
    Workload("Error rate of 8-PSK", "1,000,000 trials", None, partial(phase_keying, 8, 30)),
]
