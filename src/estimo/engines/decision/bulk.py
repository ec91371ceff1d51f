"""The statistics of Gaussian hypotheses for large batches, by a kernel."""

from collections.abc import Sequence

import numpy as np

from estimo.engines.decision.normals import GaussianSource
from estimo.inputs import Array

FEWEST_ROWS, MOST_COLUMNS = 2**16, 128
"""Of a batch for which the kernel pays. It is not even loaded for others."""
_FARTHEST = 1e3
"""In standard deviations. Hypotheses whose means lie further apart would lose digits to one shared origin."""


class Forms:
    """Each form is its constant and a matrix with a column for each term: offset, weight, slope, then the factors."""

    def __init__(self, first: GaussianSource, terms: Array, constants: Array) -> None:
        from estimo.kernels import quadratic

        self._first, self._constants, self._kernel, size = first, constants, quadratic.forms, quadratic.GROUP
        padded = np.concatenate([terms, np.zeros((*terms.shape[:2], -terms.shape[2] % size))], axis=2)
        self._groups = np.ascontiguousarray(padded.reshape(*padded.shape[:2], -1, size).swapaxes(1, 2))
        # A triangle's zeros are skipped. Each form still meets every value, so that one that is not finite shows.
        self._columns = (self._groups[:, :, 3:].any(axis=3) * np.arange(1, len(first.mean) + 1)).max(axis=2)
        self._columns[:, -1] = len(first.mean)

    def __call__(self, rows: Array) -> Array:
        x, out = np.ascontiguousarray(self._first.real(rows)), np.empty((len(self._constants), len(rows)))
        self._kernel(x, self._first.mean.copy(), self._groups, self._columns, self._constants, out)
        return out


def log_densities(sources: Sequence[GaussianSource]) -> Forms | None:
    size = len(origin := sources[0].mean)
    if size > MOST_COLUMNS or not all(source.is_continuous for source in sources):
        return None
    terms, columns = np.empty((len(sources), size + 3, size)), np.eye(size, size + 3, 3)
    for own, source in zip(terms, sources, strict=True):
        columns[:, 0] = origin - source.mean
        own[:] = source.cov.split(columns).T
    terms[:, 1] = -0.5
    constants = -np.array([source.cov.log_det for source in sources]) - size * np.log(2 * np.pi) / 2
    return Forms(sources[0], terms, constants) if np.abs(terms[:, 0]).max() < _FARTHEST else None
