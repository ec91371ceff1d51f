"""A Gamma sample with both parameters free, whose likelihood equations come down to one: log a - digamma(a) = gap."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.inputs import Array
from estimo.lazy import special
from estimo.models.distributions import Named
from estimo.models.expression import symbol
from estimo.models.specification import Specification

_NARROW = 1e-3
"""Below this gap the difference of two logarithms has too few digits."""
_ASYMPTOTIC = 1e-5
"""Below this gap the first guess is right to 1e-11, and digamma has too few digits to better it."""


class GammaSample(NamedTuple):
    shape_place: int
    by_scale: bool

    @classmethod
    def of(cls, spec: Specification, unknowns: Sequence[str], observed: Sequence[str]) -> "GammaSample | None":
        (factor, *others), symbols = spec.factors, [symbol(name) for name in unknowns]
        is_sample = not others and factor.variables == tuple(observed) and observed[0] in spec.groups
        if not (is_sample and isinstance(law := factor.source, Named) and law.name == "Gamma" and len(symbols) == 2):
            return None
        if law.values[0] not in symbols or not {rule for rule, _ in spec.assumptions} <= {s > 0 for s in symbols}:
            return None
        other = symbols[1 - (place := symbols.index(law.values[0]))]
        return cls(place, law.values[1] is not other) if law.values[1] in (other, 1 / other) else None

    def solve(self, rows: Array) -> Summits | None:
        """None unless every sample is positive and has some spread."""
        count, length = rows.shape
        x = rows[0] if count == 1 else rows  # NumPy's scalars are several times quicker than its arrays
        mean, mean_log = np.add.reduce(x, axis=-1) / length, _mean_log(x)
        gap = np.log(mean) - mean_log
        if not (is_wide := _every(gap > _NARROW)):
            d = (x - np.expand_dims(mean, -1)) / np.expand_dims(mean, -1)
            terms = np.where(np.abs(d) < 1e-4, d**2 * (1 / 2 - d / 3 + d**2 / 4), d - np.log1p(d))
            gap = np.where(gap > _NARROW, gap, terms.mean(axis=-1))
        if not _every((gap > 1e-28) & (gap < np.inf) & (mean > 0)):
            return None
        shape = first = (3 - gap + ((gap - 3) ** 2 + 24 * gap) ** 0.5) / (12 * gap)
        for _ in range(3):  # Newton's method in 1/shape, in which the equation is nearly a line
            miss, slope = np.log(shape) - special.digamma(shape) - gap, 1 - shape * special.zeta(2, shape)
            shape = shape / (1 + miss / slope)
        level = shape * (np.log(shape) - 1) - special.gammaln(shape)
        if not is_wide:
            shape = np.where(gap > _ASYMPTOTIC, shape, first)
            level = np.where(gap > _ASYMPTOTIC, level, 0.5 * np.log(shape / (2 * np.pi)) - 1 / (12 * shape))
        point = np.empty((count, 2))
        point[:, self.shape_place] = shape
        point[:, 1 - self.shape_place] = mean / shape if self.by_scale else shape / mean
        found = Summits.at(point, Outcome.FOUND)
        found.height[:] = length * (level - shape * gap - mean_log)
        return found

    def covariance(self, length: int, point: Array) -> Array:
        shape, other = point[:, self.shape_place], point[:, 1 - self.shape_place]
        excess = np.where(shape < 1e5, shape * special.zeta(2, shape) - 1, 1 / (2 * shape) + 1 / (6 * shape**2))
        # The logarithms of the shape and of the mean are uncorrelated, and the other parameter is their ratio.
        relative = np.where(np.arange(2) == self.shape_place, 1, -1 if self.by_scale else 1) * point
        cov = relative[:, :, None] * relative[:, None] / (length * shape * excess)[:, None, None]
        cov[:, 1 - self.shape_place, 1 - self.shape_place] += other**2 / (length * shape)
        return cov


def _every(truths: Any) -> bool:
    return bool(truths.all() if truths.ndim else truths)


def _mean_log(x: Array) -> Any:
    """In runs that stay in the cache."""
    if x.size <= 2**16 or x.ndim == 1:
        return np.add.reduce(np.log(x), axis=-1) / x.shape[-1]
    run = max(1, 2**16 // x.shape[1])
    return np.concatenate([np.log(x[first : first + run]).mean(axis=1) for first in range(0, len(x), run)])
