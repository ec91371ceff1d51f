"""The named distributions. Each is defined here once: its density, support, valid parameters, peak and sampler."""

from collections.abc import Callable
from dataclasses import dataclass
from math import pi
from typing import Literal, TypeAlias

import numpy as np

from estimo.inputs import Array
from estimo.models.expression import ONE, PI, ZERO, Expr, apply, number, total

Kind: TypeAlias = Literal["real", "integer", "complex"]
Requirement: TypeAlias = tuple[Expr, str]


def _log(u: Expr) -> Expr:
    return apply("log", u)


def _xlogy(a: Expr, b: Expr) -> Expr:
    return apply("xlogy", a, b)


def _gammaln(u: Expr) -> Expr:
    return apply("gammaln", u)


def _peak(standardised: Expr) -> Expr:
    return apply("peak", standardised)


def _bell(z: Expr) -> Expr:
    return -0.5 * z**2 + _peak(z)


@dataclass(frozen=True)
class Family:
    """A named distribution. The functions take x, or a generator, and then the parameters in order."""

    parameters: tuple[str, ...]
    log_density: Callable[..., Expr]
    draw: Callable[..., Array]
    support: Callable[..., Expr] = lambda *_: ONE
    positive: tuple[str, ...] = ()
    requires: Callable[..., list[Requirement]] = lambda *_: []
    kind: Kind = "real"
    keyword_only: tuple[str, ...] = ()
    """Parameters that textbooks define in different ways, so that the user must name the one meant."""
    alternative: tuple[str, str, Callable[[Expr], Expr]] | None = None
    """A keyword, the parameter that it stands in for, and the conversion."""
    outcomes: Callable[..., Expr | None] = lambda *_: None
    circular: bool = False
    """Whether an observation counts modulo 2 pi, and so lies in the support whatever its value."""


def _probability(p: Expr) -> list[Requirement]:
    return [((p >= 0) & (p <= 1), "p must lie between 0 and 1")]


def _nonnegative(x: Expr, *_: Expr) -> Expr:
    return x >= 0


def _laplace(x: Expr, loc: Expr, scale: Expr) -> Expr:
    z = (x - loc) / scale
    return -apply("abs", z) - _log(2 * scale) + _peak(z)


def _student(x: Expr, df: Expr, loc: Expr, scale: Expr) -> Expr:
    z = (x - loc) / scale
    constant = -_log(PI) if df is ONE else -apply("betaln", df / 2, 0.5) - 0.5 * _log(df)
    return -0.5 * (df + 1) * apply("log1p", z**2 / df) - _log(scale) + constant + _peak(z)


def _gamma(x: Expr, shape: Expr, rate: Expr) -> Expr:
    constant = ZERO if shape is ONE else _gammaln(shape)
    peak = _peak((x * rate - shape) / apply("sqrt", shape))
    return shape * _log(rate) + _xlogy(shape - 1, x) - rate * x - constant + peak


def _beta(x: Expr, a: Expr, b: Expr) -> Expr:
    peak = _peak((x - a / (a + b)) / apply("sqrt", a * b / (a + b + 1)) * (a + b))
    return _xlogy(a - 1, x) + _xlogy(b - 1, 1 - x) - apply("betaln", a, b) + peak


def _binomial(x: Expr, n: Expr, p: Expr) -> Expr:
    ways = ZERO if n is ONE else -_log(n + 1) - apply("betaln", x + 1, n - x + 1)
    peak = ZERO if n is ONE else _peak((x - n * p) / apply("sqrt", x * (n - x) / n + 1))
    return ways + _xlogy(x, p) + apply("xlog1py", n - x, -p) + peak


def _complex_normal(x: Expr, mean: Expr, var: Expr) -> Expr:
    parts = (apply(part, x - mean) / apply("sqrt", var / 2) for part in ("re", "im"))
    return total(map(_bell, parts)) - _log(pi * var)


def _von_mises(x: Expr, loc: Expr, kappa: Expr) -> Expr:
    # This is kappa (cos(x - loc) - 1), without the cancellation.
    half_chord = apply("sin", (x - loc) / 2)
    return _bell(2 * apply("sqrt", kappa) * half_chord) - _log(2 * pi * apply("i0e", kappa))


def _circular_noise(rng: np.random.Generator, like: Array) -> Array:
    return rng.standard_normal(like.shape) + 1j * rng.standard_normal(like.shape)


_BY_SCALE = ("scale", "rate", lambda scale: 1 / scale)
FAMILIES = {
    "Normal": Family(
        ("mean", "sd"),
        lambda x, mean, sd: _bell((x - mean) / sd) - _log(sd) - 0.5 * _log(2 * PI),
        lambda rng, mean, sd: rng.normal(mean, sd),
        positive=("sd",),
        alternative=("var", "sd", lambda var: apply("sqrt", var)),
    ),
    "ComplexNormal": Family(
        ("mean", "var"),
        _complex_normal,
        lambda rng, mean, var: mean + np.sqrt(var / 2) * _circular_noise(rng, var),
        positive=("var",),
        kind="complex",
        keyword_only=("var",),
    ),
    "Uniform": Family(
        ("low", "high"),
        lambda x, low, high: -_log(high - low),
        lambda rng, low, high: rng.uniform(low, high),
        support=lambda x, low, high: (low <= x) & (x <= high),
        requires=lambda low, high: [(low < high, "low must be less than high")],
    ),
    "Laplace": Family(("loc", "scale"), _laplace, lambda rng, loc, scale: rng.laplace(loc, scale), positive=("scale",)),
    "Cauchy": Family(
        ("loc", "scale"),
        lambda x, loc, scale: _student(x, ONE, loc, scale),
        lambda rng, loc, scale: loc + scale * rng.standard_cauchy(loc.shape),
        positive=("scale",),
    ),
    "StudentT": Family(
        ("df", "loc", "scale"),
        _student,
        lambda rng, df, loc, scale: loc + scale * rng.standard_t(df),
        positive=("df", "scale"),
    ),
    "Exponential": Family(
        ("rate",),
        lambda x, rate: _gamma(x, ONE, rate),
        lambda rng, rate: rng.exponential(1 / rate),
        support=_nonnegative,
        positive=("rate",),
        keyword_only=("rate",),
        alternative=_BY_SCALE,
    ),
    "Gamma": Family(
        ("shape", "rate"),
        _gamma,
        lambda rng, shape, rate: rng.gamma(shape, 1 / rate),
        support=_nonnegative,
        positive=("shape", "rate"),
        keyword_only=("rate",),
        alternative=_BY_SCALE,
    ),
    "Beta": Family(
        ("a", "b"),
        _beta,
        lambda rng, a, b: rng.beta(a, b),
        support=lambda x, a, b: (x >= 0) & (x <= 1),
        positive=("a", "b"),
    ),
    "Rayleigh": Family(
        ("scale",),
        lambda x, scale: _log(x) - 2 * _log(scale) - 0.5 * (x / scale) ** 2 + _peak(x / scale - 1),
        lambda rng, scale: rng.rayleigh(scale),
        support=_nonnegative,
        positive=("scale",),
    ),
    "Rice": Family(
        ("nu", "scale"),
        lambda x, nu, scale: (
            _log(x) - 2 * _log(scale) + _bell((x - nu) / scale) + _log(apply("i0e", (x / scale) * (nu / scale)))
        ),
        lambda rng, nu, scale: np.abs(nu + scale * _circular_noise(rng, nu)),
        support=_nonnegative,
        positive=("scale",),
        requires=lambda nu, scale: [(nu >= 0, "nu must not be negative")],
    ),
    "LogNormal": Family(
        ("mu", "sigma"),
        lambda x, mu, sigma: _bell((_log(x) - mu) / sigma) - _log(x) - _log(sigma) - 0.5 * _log(2 * PI),
        lambda rng, mu, sigma: rng.lognormal(mu, sigma),
        support=lambda x, mu, sigma: x > 0,
        positive=("sigma",),
    ),
    "Weibull": Family(
        ("shape", "scale"),
        lambda x, shape, scale: (
            _log(shape / scale) + _xlogy(shape - 1, x / scale) - (x / scale) ** shape + _peak((x / scale - 1) * shape)
        ),
        lambda rng, shape, scale: scale * rng.weibull(shape),
        support=_nonnegative,
        positive=("shape", "scale"),
    ),
    "Pareto": Family(
        ("shape", "scale"),
        lambda x, shape, scale: _log(shape / scale) - (shape + 1) * _log(x / scale) + _peak((x / scale - 1) * shape),
        lambda rng, shape, scale: scale * (1 + rng.pareto(shape)),
        support=lambda x, shape, scale: x >= scale,
        positive=("shape", "scale"),
    ),
    "VonMises": Family(
        ("loc", "kappa"),
        _von_mises,
        lambda rng, loc, kappa: loc + rng.vonmises(0, kappa),
        support=lambda x, loc, kappa: (loc - pi <= x) & (x <= loc + pi),
        requires=lambda loc, kappa: [(kappa >= 0, "kappa must not be negative")],
        circular=True,
    ),
    "Poisson": Family(
        ("mean",),
        lambda x, mean: _xlogy(x, mean) - mean - _gammaln(x + 1) + _peak((x - mean) / apply("sqrt", x + 1)),
        lambda rng, mean: rng.poisson(mean),
        support=_nonnegative,
        requires=lambda mean: [(mean >= 0, "the mean must not be negative")],
        kind="integer",
    ),
    "Bernoulli": Family(
        ("p",),
        lambda x, p: _binomial(x, ONE, p),
        lambda rng, p: rng.binomial(1, p),
        support=lambda x, p: (x >= 0) & (x <= 1),
        requires=_probability,
        kind="integer",
        outcomes=lambda p: number(2),
    ),
    "Binomial": Family(
        ("n", "p"),
        _binomial,
        lambda rng, n, p: rng.binomial(n.astype(np.int64), p),
        support=lambda x, n, p: (x >= 0) & (x <= n),
        requires=lambda n, p: [((n >= 0) & apply("whole", n), "n must be a whole number, 0 or more"), *_probability(p)],
        kind="integer",
        outcomes=lambda n, p: n + 1,
    ),
    "Geometric": Family(
        ("p", "start"),
        lambda x, p, start: _log(p) + apply("xlog1py", x - start, -p) + _peak((x - start + 1) * p - 1),
        lambda rng, p, start: rng.geometric(p) - 1 + start.astype(np.int64),
        support=lambda x, p, start: x >= start,
        positive=("p",),
        requires=lambda p, start: [*_probability(p), (apply("eq", start * (start - 1), 0), "start must be 0 or 1")],
        kind="integer",
        keyword_only=("start",),
    ),
}
# Those that take lists, with their parameters.
