"""The coordinates in which two Gaussians both have independent parts."""

import numpy as np

from estimo.engines.decision.normals import GaussianSource
from estimo.engines.gaussian.algebra import EPSILON, dense, times
from estimo.inputs import Array

_NEAR_VERTEX = 100
"""In standard deviations."""


def share_support(first: GaussianSource, second: GaussianSource) -> bool:
    """If two Gaussians do not, one observation tells them apart for certain."""
    if first.cov.rank != second.cov.rank or first.is_continuous:
        return first.cov.rank == second.cov.rank
    offsets = np.column_stack([second.mean - first.mean, second.root])
    sizes = np.column_stack([np.abs(second.mean) + np.abs(first.mean), np.abs(second.root)])
    return bool(first.holds(offsets, sizes).all())


class Modes:
    """Coordinates y in which the first of two is standard, and the second has mean `shift` and spread `sd`."""

    def __init__(self, first: GaussianSource, second: GaussianSource) -> None:
        self._first, cov, self._turn = first, first.cov, None
        self.shift = cov.split((second.mean - first.mean)[:, None])[: cov.rank, 0]
        if first.root is second.root or np.array_equal(first.root, second.root):
            self.sd = np.ones(cov.rank)
        elif first.root.ndim == second.root.ndim == 1:
            self.sd = second.root / first.root
        else:
            self._turn, self.sd, _ = np.linalg.svd(cov.split(dense(second.root))[: cov.rank])
            self.shift = self.shift @ self._turn
            self.sd[np.abs(self.sd - 1) < 32 * EPSILON * self.sd[0]] = 1

    def weights(self, combinations: Array) -> Array:
        """Rows of weights on y, as weights on the observation less the first mean."""
        rows = combinations if self._turn is None else combinations @ self._turn.T
        return self._first.cov.before_noisy(rows)

    def projection(self, chosen: Array) -> Array:
        """A matrix with a column of weights for each chosen coordinate, or its diagonal if it has nothing else."""
        if self._turn is None and self._first.root.ndim == 1:
            return chosen / self._first.root
        return np.ascontiguousarray(self.weights(np.eye(len(chosen))[chosen]).T)

    def observations(self, y: Array) -> Array:
        white = y if self._turn is None else self._turn @ y
        return self._first.observed(times(self._first.root, white).T + self._first.mean)


class NormalTerms:
    """The log-likelihood ratio of independent normal y, as origin + the sum of weight * (y - vertex)^2 + slope * y.

    Each y is standard under the first hypothesis, and has a vertex or a slope. `laws` holds, for each hypothesis, the
    four arrays of a QuadraticForm, and `constants` its constant.
    """

    def __init__(self, shift: Array, sd: Array) -> None:
        gain = (sd - 1) * (sd + 1)
        self.weight = (sd - 1) / sd * ((sd + 1) / sd) / 2
        vertex = -shift / np.where(gain, gain, 1)
        # A form that is bounded keeps the digits of its tail only when it is measured from its vertex.
        is_centred = (gain != 0) & ((np.abs(vertex) < _NEAR_VERTEX) | (np.abs(gain) > 0.5))
        self.vertex, loose, one = vertex * is_centred, shift * ~is_centred, np.ones(len(sd))
        self.slope = loose / sd / sd
        self.laws = np.array(
            [[self.weight, one, self.vertex**2, self.slope], [gain / 2, one, (self.vertex * sd) ** 2, loose * sd]]
        )
        self.constants = 0.0, float(loose @ (loose * self.weight + self.slope))
        self.origin = float((self.vertex @ shift - loose @ self.slope) / 2 - np.log(sd).sum())
