"""The scatter of a ridge fit.

Its covariance and its residuals are small differences of what the sweep gives. To have them without cancellation, an
orthogonal basis of the regressors is fitted beside the targets: noise along each basis vector is independent.
"""

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.gram import SCALE
from estimo.kernels.sweep import ESTIMATES, NOISE_VARIANCE, UNIT_ERROR, orthogonalise_pivoted
from estimo.lstsq.gram import Gram
from estimo.lstsq.scatter import norms


class Ridge:
    """A penalised `system` to be swept in place of the plain one, whose regressors end at column `stop`."""

    def __init__(self, plain: Gram, stop: int, penalty: float) -> None:
        self._halves, self._stop, self._size = plain.halves, stop, plain.size
        factor, work, order = plain.sums.copy(), np.empty((3, plain.size)), np.arange(plain.size)
        orthogonalise_pivoted(factor, self._halves, stop, self._halves * plain.rows, work, order)
        kept = work[0, :stop].nonzero()[0]
        self._lengths, self._unspanned = 1 / work[0, kept], self._halves * plain.rows - len(kept)
        self._unexplained = work[0, stop:] ** 2 * (self._unspanned > 0)
        size, whole = plain.size, plain.size + len(kept)
        sums, frame = np.zeros((2, whole, whole)), np.zeros((len(plain.frame), whole))
        sums[:, :size, :size], frame[:, :size], frame[SCALE, size:] = plain.sums, plain.frame, 1.0
        sums.reshape(2, -1)[:, size * (whole + 1) :: whole + 1] = -factor.diagonal(0, 1, 2)[:, kept]
        factor.reshape(2, -1)[:, :: size + 1] = [[1.0], [0.0]]
        sums[:, order, size:] = factor.take(kept, axis=1).swapaxes(1, 2)
        self.system = Gram(sums, frame, gain=plain.gain)
        self.system.penalise(range(self._halves, stop), penalty)

    def fitted(self) -> Gram:
        """The swept system without the basis."""
        size = self._size
        return Gram(self.system.sums[:, :size, :size].copy(), self.system.frame[:, :size].copy())

    @np.errstate(all="ignore")
    def correct(self, summary: Array, first: int) -> float:
        """Put the errors into the summary of the swept system. Returns the degrees of freedom that the fit leaves."""
        stop, size, scale = self._stop, self._size, self.system.frame[SCALE]
        swept = self.system.sums[0, :, size:] / self._lengths
        # The residuals are (I - H) y for the hat matrix H, so their degrees of freedom are trace((I - H)^2).
        left = np.square(swept[size:] / self._lengths[:, None])  # an upper triangle
        freedom = (self._unspanned + 2 * left.sum() - left.trace()) / self._halves
        if not freedom > 1e-30:
            raise DataError("Too few rows: with this ridge the fit passes through all of them. Raise the penalty.")
        noise = np.sqrt((self._unexplained + np.square(swept[stop:size]).sum(axis=1)) / freedom) / scale[stop:size]
        unit = norms(swept[first:stop])
        directions = swept[first:stop] / np.where(unit > 0, unit, 1.0)[:, None]
        top = ESTIMATES + 2 * (size - stop)
        summary[NOISE_VARIANCE, stop:], summary[UNIT_ERROR, first:stop] = noise**2, unit * scale[first:stop]
        summary[ESTIMATES + 1 : top : 2, first:stop] = noise[:, None] * summary[UNIT_ERROR, first:stop]
        summary[top + first : top + stop, first:stop] = directions @ directions.T
        return float(freedom)
