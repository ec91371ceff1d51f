"""A plain sample of a family with its parameters free, where the likelihood equations are solved directly."""

from collections.abc import Callable, Sequence
from math import log, pi
from typing import Any, NamedTuple

import numpy as np

from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.inputs import Array
from estimo.lazy import LazyModule, special
from estimo.models.distributions import Named
from estimo.models.expression import apply, symbol
from estimo.models.specification import Specification

_kernels = LazyModule("estimo.kernels.student")
_VALUES_AT_ONCE = 2**15
_MOST_STEPS = 12
_LAST_STEP = 1e-6
"""Newton's method leaves about the square of it."""
_NARROW = 1e-3
"""Below this gap the difference of two logarithms has too few digits."""
_ASYMPTOTIC = 1e-5
"""Below this gap the first guess is right to 1e-11, and digamma has too few digits to better it."""

Root = tuple[tuple[Any, ...], Any, Any]
"""The family's arguments, the mean log density, and whether they can be trusted."""


class Sample(NamedTuple):
    family: str
    unknowns: list[tuple[int, float]]
    """For each unknown, the place of its argument and the power of that argument that it is."""
    known: tuple[float, ...] = ()
    """Student's degrees of freedom, if the model gives them."""

    @classmethod
    def of(cls, spec: Specification, unknowns: Sequence[str], observed: Sequence[str]) -> "Sample | None":
        (factor, *others), symbols = spec.factors, [symbol(name) for name in unknowns]
        is_sample = not others and factor.variables == tuple(observed) and observed[0] in spec.groups
        if not (is_sample and isinstance(law := factor.source, Named) and law.name in _SOLVERS):
            return None
        found = {
            unknown: (place, power)
            for unknown in symbols
            for place, value in enumerate(law.values)
            for form, power in ((unknown, 1.0), (1 / unknown, -1.0), (apply("sqrt", unknown), 2.0))
            if value is form and (power == 1 or place == len(law.values) - 1)
        }
        known = tuple(
            df.value for df in law.values[:1] if law.name == "StudentT" and df.is_number and 1 < df.value < 1e3
        )
        signs = {unknown > 0 for unknown, (place, _) in found.items() if place != _LOCATIONS.get(law.name)}
        is_free = len(found) == len(symbols) == len(law.values) - len(known)
        is_free &= {rule for rule, _ in spec.assumptions} <= signs
        return cls(law.name, list(found.values()), known) if is_free else None

    def solve(self, rows: Array) -> Summits:
        """A sample that is degenerate, or in any doubt, comes back unsettled."""
        count, length = rows.shape
        found, run = Summits.at(np.empty((count, len(self.unknowns)))), max(1, _VALUES_AT_ONCE // length)
        for first in range(0, count, run):
            part = slice(first, first + run) if min(count, run) > 1 else first  # NumPy's scalars beat its arrays
            arguments, level, is_sure = _SOLVERS[self.family](rows[part], *self.known)
            for column, (place, power) in enumerate(self.unknowns):
                found.point[part, column] = arguments[place] ** power
            found.height[part] = length * level
            found.outcome[part] = _unless(is_sure & (abs(level) < np.inf), Outcome.UNSETTLED)
        return found

    def gamma_covariance(self, length: int, point: Array) -> Array:
        """That of a narrow sample is lost to rounding in the general formula."""
        is_shape = np.array([place == 0 for place, _ in self.unknowns])
        shape, other = point[:, is_shape][:, 0], is_shape.argmin()
        excess = np.where(shape < 1e5, shape * special.zeta(2, shape) - 1, 1 / (2 * shape) + 1 / (6 * shape**2))
        # The logarithms of the shape and of the mean are uncorrelated, and the rate is their ratio.
        relative = point * [power for _, power in self.unknowns]
        cov = relative[:, :, None] * relative[:, None] / (length * shape * excess)[:, None, None]
        cov[:, other, other] += relative[:, other] ** 2 / (length * shape)
        return cov


def _mean(x: Array) -> Any:
    return np.add.reduce(x, axis=-1) / x.shape[-1]


def _beside(values: Any) -> Any:
    """One value for each sample, shaped to combine with its elements."""
    return values[:, None] if values.ndim else values


def _any(truths: Any) -> bool:
    return bool(truths.any() if truths.ndim else truths)


def _unless(truths: Any, value: int) -> Any:
    return value * ~truths if truths.ndim else 0 if truths else value


def _centred(x: Array) -> tuple[Any, Array, Any]:
    """The mean, the deviations from it, and the standard deviation."""
    mean = _mean(x)
    deviations = x - _beside(mean)
    return mean, deviations, (np.vecdot(deviations, deviations) / x.shape[-1]) ** 0.5


def _normal(x: Array) -> Root:
    mean, _, sd = _centred(x)
    return (mean, sd), -np.log(sd) - 0.5 * log(2 * pi) - 0.5, sd > 1e-10 * abs(mean) + 1e-100


def _log_normal(x: Array) -> Root:
    (mean, sd), level, _ = _normal(np.log(x))
    return (mean, sd), level - mean, sd > 1e-6 * abs(mean)


def _exponential(x: Array) -> Root:
    mean = _mean(x)
    return (1 / mean,), -np.log(mean) - 1, x.min(axis=-1) >= 0


def _gamma(x: Array) -> Root:
    """The equations come down to log(shape) - digamma(shape) = gap."""
    mean, mean_log = _mean(x), _mean(np.log(x))
    gap = np.log(mean) - mean_log
    if is_narrow := _any(gap <= _NARROW):
        d = (x - _beside(mean)) / _beside(mean)
        terms = np.where(np.abs(d) < 1e-4, d**2 * (1 / 2 - d / 3 + d**2 / 4), d - np.log1p(d))
        gap = np.where(gap > _NARROW, gap, _mean(terms))
    shape = first = (3 - gap + ((gap - 3) ** 2 + 24 * gap) ** 0.5) / (12 * gap)
    for _ in range(3):  # Newton's method in 1/shape, in which the equation is nearly a line
        miss, slope = np.log(shape) - special.digamma(shape) - gap, 1 - shape * special.zeta(2, shape)
        shape = shape / (1 + miss / slope)
    level = shape * (np.log(shape) - 1) - special.gammaln(shape)
    if is_narrow:
        shape = np.where(gap > _ASYMPTOTIC, shape, first)
        level = np.where(gap > _ASYMPTOTIC, level, 0.5 * np.log(shape / (2 * pi)) - 1 / (12 * shape))
    return (shape, shape / mean), level - shape * gap - mean_log, gap > 1e-28


def _weibull(x: Array) -> Root:
    """With u the centred logarithms, the mean of u under the weights exp(shape u) is 1/shape."""
    mean_log, u, sd = _centred(np.log(x))
    shape, top = 1.28 / sd, u.max(axis=-1)
    below = u - _beside(top)
    for _ in range(_MOST_STEPS):
        weights = np.exp(_beside(shape) * below)
        mass, moments = np.add.reduce(weights, axis=-1), weights * u
        first, second = np.add.reduce(moments, axis=-1) / mass, np.vecdot(moments, u) / mass
        step = (1 - shape * first) / (1 + shape**2 * (second - first**2))
        before, shape = shape, shape * np.exp(step)
        if not _any(abs(step) > _LAST_STEP):
            break
    lift = np.log(mass / x.shape[-1]) + before * top + (shape - before) * first
    is_sure = (abs(step) <= _LAST_STEP) & (sd > 1e-5 * abs(mean_log))
    return (shape, np.exp(mean_log + lift / shape)), np.log(shape) - lift - mean_log - 1, is_sure


def _beta(x: Array) -> Root:
    (mean, _, sd), log_a, log_b = _centred(x), _mean(np.log(x)), _mean(np.log1p(-x))
    weight = mean * (1 - mean) / sd**2 - 1
    a, b = mean * weight, (1 - mean) * weight
    for _ in range(_MOST_STEPS):
        first, second = special.digamma(each := np.array((a, b, a + b))), special.zeta(2.0, each)
        slope_a, slope_b, shared = log_a + first[2] - first[0], log_b + first[2] - first[1], second[2]
        bend_a, bend_b = second[0] - shared, second[1] - shared
        determinant = bend_a * bend_b - shared**2
        step_a = (bend_b * slope_a + shared * slope_b) / determinant / a
        step_b = (bend_a * slope_b + shared * slope_a) / determinant / b
        a, b, step = a * np.exp(step_a), b * np.exp(step_b), abs(step_a) + abs(step_b)
        if not _any(step > _LAST_STEP):
            break
    is_sure = (step <= _LAST_STEP) & (a + b < 1e5) & (a + b < 1e5 * a) & (a + b < 1e5 * b)
    return (a, b), (a - 1) * log_a + (b - 1) * log_b - special.betaln(a, b), is_sure


def _cauchy(x: Array) -> Root:
    (_, *arguments), level, is_sure = _student(x, 1.0)
    return tuple(arguments), level, is_sure


def _student(x: Array, df: float = 0.0) -> Root:
    ordered = np.array(x, ndmin=2, order="C")
    ordered.sort()
    _kernels.fit(ordered, df, found := np.empty((4, len(ordered))))
    *arguments, level = found if x.ndim > 1 else found[:, 0]
    return tuple(arguments), level, True


_SOLVERS: dict[str, Callable[..., Root]] = {
    "Normal": _normal,
    "LogNormal": _log_normal,
    "Exponential": _exponential,
    "Gamma": _gamma,
    "Weibull": _weibull,
    "Beta": _beta,
    "Cauchy": _cauchy,
    "StudentT": _student,
}
_LOCATIONS = {"Normal": 0, "LogNormal": 0, "Cauchy": 0, "StudentT": 1}
"""The place of an argument that may be negative."""
