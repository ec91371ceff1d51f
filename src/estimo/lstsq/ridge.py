"""The scatter of a ridge fit.

Its covariance and its residuals are small differences of what the sweep gives. To have them without cancellation, an
orthogonal basis of the regressors is fitted beside the targets: noise along each basis vector is independent.
"""

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.gram import SCALE
from estimo.kernels.sweep import ESTIMATES, NOISE_VARIANCE, UNIT_ERROR, orthogonalise
from estimo.lstsq.gram import Gram


class Ridge:
    """A penalised `system` to be swept in place of the plain one, whose regressors end at column `stop`."""

    def __init__(self, plain: Gram, stop: int, penalty: float) -> None:
        self._halves, self._stop, self._size = plain.halves, stop, plain.size
        factor = plain.sums.copy()
        orthogonalise(factor, stop, self._halves * plain.rows, np.empty((3, plain.size)))
        diagonal = factor[0].diagonal()
        kept = np.flatnonzero(diagonal[:stop] < 0)
        self._lengths, self._unspanned = np.sqrt(-diagonal[kept]), self._halves * plain.rows - len(kept)
        self._unexplained = np.maximum(diagonal[stop:], 0) * (self._unspanned > 0)
        self.system = Gram(
            np.pad(plain.sums, ((0, 0), (0, len(kept)), (0, len(kept)))),
            np.pad(plain.frame, ((0, 0), (0, len(kept)))),
            gain=plain.gain,
        )
        basis = plain.size + np.arange(len(kept))
        self.system.frame[SCALE, basis] = 1.0
        self.system.sums[:, : plain.size, basis] = np.triu(factor, 1)[:, kept].swapaxes(1, 2)
        self.system.sums[0, kept, basis], self.system.sums[:, basis, basis] = 1.0, -factor[:, kept, kept]
        self.system.penalise(range(self._halves, stop), penalty)

    def fitted(self) -> Gram:
        """The swept system without the basis."""
        size = self._size
        return Gram(self.system.sums[:, :size, :size].copy(), self.system.frame[:, :size].copy())

    def correct(self, summary: Array, first: int) -> float:
        """Put the errors into the summary of the swept system. Returns the degrees of freedom that the fit leaves."""
        stop, size, scale = self._stop, self._size, self.system.frame[SCALE]
        swept = self.system.sums[0, :, size:] / self._lengths
        # The residuals are (I - H) y for the hat matrix H, so their degrees of freedom are trace((I - H)^2).
        left = np.triu(swept[size:] / self._lengths[:, None])
        freedom = (self._unspanned + 2 * np.sum(left**2) - np.sum(left.diagonal() ** 2)) / self._halves
        if not freedom > 1e-30:
            raise DataError("Too few rows: with this ridge the fit passes through all of them. Raise the penalty.")
        noise = np.sqrt((self._unexplained + np.sum(swept[stop:size] ** 2, axis=1)) / freedom) / scale[stop:size]
        unit = np.hypot.reduce(swept[first:stop], axis=1)
        directions = np.nan_to_num(swept[first:stop] / unit[:, None])
        top = ESTIMATES + 2 * (size - stop)
        summary[NOISE_VARIANCE, stop:], summary[UNIT_ERROR, first:stop] = noise**2, unit * scale[first:stop]
        summary[ESTIMATES + 1 : top : 2, first:stop] = np.outer(noise, unit * scale[first:stop])
        summary[top + first : top + stop, first:stop] = directions @ directions.T
        return float(freedom)
