"""The named distributions. Each is defined here once: its density, support, valid parameters, peak and sampler."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import pi
from typing import Literal, TypeAlias

import numpy as np

from estimo.inputs import Array
from estimo.models.expression import ONE, PI, ZERO, Expr, Table, apply, every, guard, log_sum, number, total

Kind: TypeAlias = Literal["real", "integer", "complex"]
Evaluate: TypeAlias = Callable[[Expr], Array]
"""Gives the value of an expression for every draw."""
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


class Law(ABC):
    """A distribution with its arguments."""

    @property
    def is_angle(self) -> bool:
        """Whether an observation counts modulo 2 pi."""
        return False

    def objection(self) -> tuple[str, str] | None:
        """Why it cannot be observed, and a hint."""
        return None

    @property
    @abstractmethod
    def kind(self) -> Kind: ...

    @abstractmethod
    def arguments(self) -> tuple[Expr, ...]: ...

    @abstractmethod
    def log_density(self, x: Expr, observed: bool) -> Expr:
        """The log density at x, which is minus infinity outside the support."""

    @abstractmethod
    def requirements(self) -> list[Requirement]:
        """What the arguments must satisfy, each in symbols and in words."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, value: Evaluate) -> Array: ...

    @abstractmethod
    def outcomes(self) -> int | None:
        """n, if every value is known to be one of 0, 1, ..., n - 1."""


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
COMPOUNDS = {"Categorical": ("p",), "Mixture": ("weights", "components"), "MultivariateNormal": ("mean", "cov")}


@dataclass(frozen=True)
class Named(Law):
    name: str
    values: tuple[Expr, ...]
    given: tuple[Requirement, ...] = ()
    """Requirements on arguments as the user gave them, before any conversion."""

    @property
    def kind(self) -> Kind:
        return FAMILIES[self.name].kind

    @property
    def is_angle(self) -> bool:
        return FAMILIES[self.name].circular

    def arguments(self) -> tuple[Expr, ...]:
        return self.values

    def log_density(self, x: Expr, observed: bool) -> Expr:
        family = FAMILIES[self.name]
        conditions = [condition for condition, _ in self.requirements()]
        conditions.append(ONE if family.circular and observed else family.support(x, *self.values))
        conditions.append(apply("whole", x) if family.kind == "integer" else ONE)
        return guard(every(conditions)) + family.log_density(x, *self.values)

    def requirements(self) -> list[Requirement]:
        family = FAMILIES[self.name]
        values = dict(zip(family.parameters, self.values, strict=True))
        positive = [(values[name] > 0, f"{name} must be positive") for name in family.positive]
        return [*self.given, *positive, *family.requires(*self.values)]

    def draw(self, rng: np.random.Generator, value: Evaluate) -> Array:
        return FAMILIES[self.name].draw(rng, *map(value, self.values))

    def outcomes(self) -> int | None:
        count = FAMILIES[self.name].outcomes(*self.values)
        return int(count.value) if count is not None and count.is_number else None


def select(index: Expr, choices: Sequence[Expr]) -> Expr:
    """choices[index]."""
    if all(choice.is_number for choice in choices):
        return apply("take", index, value=Table(np.array([choice.value for choice in choices])))
    return apply("choose", index, *choices)


@dataclass(frozen=True)
class Categorical(Law):
    probabilities: tuple[Expr, ...]

    @property
    def kind(self) -> Kind:
        return "integer"

    def arguments(self) -> tuple[Expr, ...]:
        return self.probabilities

    def log_density(self, x: Expr, observed: bool) -> Expr:
        support = apply("whole", x) & (x >= 0) & (x <= len(self.probabilities) - 1)
        return guard(support & self.nonnegative()) + _log(select(x, self.probabilities))

    def nonnegative(self) -> Expr:
        return every(p >= 0 for p in self.probabilities)

    def requirements(self) -> list[Requirement]:
        return [
            (self.nonnegative(), "no probability may be negative"),
            (apply("abs", total(self.probabilities) - 1) <= 1e-9, "the probabilities must sum to 1"),
        ]

    def draw(self, rng: np.random.Generator, value: Evaluate) -> Array:
        cumulative = np.cumsum([value(p) for p in self.probabilities], axis=0)
        return (cumulative[:-1] <= rng.random(cumulative.shape[1:]) * cumulative[-1]).sum(axis=0)

    def outcomes(self) -> int:
        return len(self.probabilities)


@dataclass(frozen=True)
class Mixture(Law):
    choice: Categorical
    components: tuple[Law, ...]

    @property
    def kind(self) -> Kind:
        return self.components[0].kind

    def arguments(self) -> tuple[Expr, ...]:
        return tuple(argument for law in (self.choice, *self.components) for argument in law.arguments())

    def log_density(self, x: Expr, observed: bool) -> Expr:
        logs = (
            _on_circle(x, law) if observed and self.is_angle and not law.is_angle else law.log_density(x, observed)
            for law in self.components
        )
        pairs = zip(self.choice.probabilities, logs, strict=True)
        return guard(self.choice.nonnegative()) + log_sum(_log(p) + log for p, log in pairs)

    @property
    def is_angle(self) -> bool:
        return any(law.is_angle for law in self.components)

    def objection(self) -> tuple[str, str] | None:
        for law in self.components if self.is_angle else ():
            if law.objection() or not (law.is_angle or _is_arc(law)):
                problem = "VonMises makes this observation an angle, but another part of the mixture is not one"
                return problem, "Mix it with VonMises, or with a Uniform between numbers at most 2*pi apart."
        return None

    def requirements(self) -> list[Requirement]:
        return [requirement for law in (self.choice, *self.components) for requirement in law.requirements()]

    def draw(self, rng: np.random.Generator, value: Evaluate) -> Array:
        draws = np.array([law.draw(rng, value) for law in self.components])
        return np.take_along_axis(draws, self.choice.draw(rng, value)[None], axis=0)[0]

    def outcomes(self) -> int | None:
        counts = [law.outcomes() for law in self.components]
        return max(count or 0 for count in counts) if all(counts) else None


def _is_arc(law: Law) -> bool:
    is_fixed = isinstance(law, Named) and law.name == "Uniform" and all(end.is_number for end in law.values)
    return is_fixed and law.arguments()[1].value - law.arguments()[0].value < 2 * pi + 1e-9


def _on_circle(x: Expr, arc: Law) -> Expr:
    """The log density of a uniform angle."""
    low, high = arc.arguments()
    beyond = x - low - 2 * pi * apply("floor", (x - low) / (2 * pi))
    return guard(ONE if (high - low).value > 2 * pi - 1e-9 else beyond <= high - low) - _log(high - low)


def normal_chain(variables: Sequence[Expr], mean: Sequence[Expr], cov: Sequence[Sequence[Expr]]) -> list[Law]:
    """A multivariate normal as the normal law of each component given those before it."""
    size = len(mean)
    symmetric = every(apply("close", cov[i][j], cov[j][i]) for i in range(size) for j in range(i))
    # Row i holds the regression of component i on the earlier ones, then its remaining covariance with the later.
    rows = [list(row) for row in cov]
    laws: list[Law] = []
    for i, pivot in enumerate(rows):
        centre = mean[i] + total(pivot[j] * (variables[j] - mean[j]) for j in range(i))
        definite = (pivot[i] > 1e-14 * cov[i][i], "cov must be positive definite")
        given = ((symmetric, "cov must be symmetric"), definite)
        laws.append(Named("Normal", (centre, apply("sqrt", pivot[i])), given))
        for row in rows[i + 1 :]:
            gain = row[i] / pivot[i]
            row[:] = [gain if j == i else row[j] - gain * pivot[j] for j in range(size)]
    return laws
