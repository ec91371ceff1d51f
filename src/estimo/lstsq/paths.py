"""Fits for several penalties at once, and what they would be without some of the rows."""

from typing import NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.kernels.folds import ridge_path
from estimo.kernels.gram import SCALE, SHIFT, add_gram
from estimo.kernels.sweep import WORK_ROWS
from estimo.lazy import linalg
from estimo.lstsq.design import Design
from estimo.lstsq.gram import Gram
from estimo.lstsq.products import combined
from estimo.lstsq.scatter import origin_of
from estimo.lstsq.solving import real_system
from estimo.lstsq.subsets import triangle
from estimo.parallel import share

# Where the rows left hold less than this of a column's squared length, subtraction would cost it digits.
_LEAST_SHARE = 2.0**-10
# Leverages lose the root of the ratio between the penalties that share a factorisation.
_WIDEST_BAND = 1e8
_NO_ROWS = np.zeros((2, 0, 0))


class Path(NamedTuple):
    """A fit for each penalty, along the first axis."""

    origin: Array
    levels: Array
    """The fitted targets at that point of the working terms."""
    slopes: Array
    """With an axis for the targets and then one for the terms."""
    held_lengths: Array
    """The weighted length of each target's residuals on the rows that were taken out."""
    inflation: Array
    """The most that collinearity inflates a variance by, about, and NaN where the columns are dependent."""

    def chosen(self, penalties: Array) -> "Path":
        return Path(self.origin, *(part[penalties] for part in self[1:]))

    def offsets(self, terms: Array) -> Array:
        return terms - self.origin if self.origin.any() else terms

    def predict(self, offsets: Array) -> Array:
        """With axes for the penalties, the rows and the targets."""
        slopes = self.slopes.reshape(self.levels.size, offsets.shape[1])
        found = combined(slopes, offsets.T) if len(slopes) > 1 else np.einsum("ij,j", offsets, slopes[0])[None]
        found += self.levels.reshape(-1, 1)
        return found.reshape(*self.levels.shape, -1).swapaxes(1, 2)


def downdated(total: Gram, held: Gram) -> tuple[Gram, Gram] | None:
    """The sums of the other rows, and `held` in the same frame. None if they must be summed afresh."""
    rest, held = total.aligned(held)
    before = rest.sums[0].diagonal().copy()
    add_gram(rest.sums, -held.sums)
    rest.count = total.rows - held.rows
    return (rest, held) if (rest.sums[0].diagonal() >= _LEAST_SHARE * before).all() else None


def _system(gram: Gram, design: Design, penalty: float) -> Gram:
    """A real system whose scales leave room for the penalty."""
    system = real_system(gram, design)
    system = system if design.intercept else system.unshifted()
    reach, halves = penalty**0.5 * system.gain, system.halves
    too_fine = system.frame[SCALE, halves : halves * design.stop] * 1e-100 * reach > 1
    for j in (np.flatnonzero(too_fine) + halves).tolist():
        system.reframe(j, system.frame[SHIFT, j], reach)
    return system


def solve_path(gram: Gram, design: Design, penalties: Array, held: Gram | None = None) -> Path:
    """`held` has other rows, in the same frame."""
    with np.errstate(all="ignore"):
        system = _system(gram, design, penalties.max())
        halves, scale, stop = system.halves, system.frame[SCALE], system.halves * design.stop
        judged = _system(held, design, penalties.max()).sums if held else _NO_ROWS
        out, first = np.empty((len(penalties), design.targets, stop + 2)), 0 if design.intercept else halves

        def work(start: int, end: int) -> None:
            scratch = np.empty_like(system.sums), np.empty((WORK_ROWS, system.size))
            added = penalties[start:end] * system.gain * system.gain
            ridge_path(system.sums, system.frame, judged, first, stop, added, *scratch, out[start:end])

        share(work, len(penalties), 2**22 // system.size**3 + 1)
        params = out[..., :stop] * (scale[:stop] / scale[stop:, None])
        params, origin = params.view(float if halves == 1 else complex), origin_of(system, design)
        inflation = np.where(np.isfinite(params).all(axis=(1, 2)), out[:, 0, -1], np.nan)
        lengths = np.sqrt(out[..., stop]) / scale[stop:] / system.gain
        terms = design.stop - 1
        return Path(origin[:terms], params[..., 0] + origin[terms:], params[..., 1:].copy(), lengths, inflation)


class Leverages:
    """How much of its own target is in each row's fitted value, under each penalty.

    The terms are whitened under the least penalty of a band, and turned so that the rest of it is diagonal too.
    """

    def __init__(self, gram: Gram, design: Design, penalties: Array) -> None:
        self._bands, self._count, left = [], len(penalties), np.argsort(penalties)
        stop, self._constant = design.stop, design.intercept * gram.gain**2 / gram.sums[0, 0, 0]
        while len(left):
            system, least = real_system(gram, design), penalties[left[0]]
            if least:
                system.penalise(range(system.halves, system.halves * stop), least)
            factor = triangle(system, stop, design.intercept, stop)[:stop, :stop]
            whitener = np.linalg.inv(factor[1:, 1:])
            # NumPy's driver wakes the threads of BLAS, which then spin through the whole pass over the rows.
            stays_serial = 25 < stop < 90 and gram.rows * stop > 2**20
            _, values, turn = linalg.svd(whitener, lapack_driver="gesvd") if stays_serial else np.linalg.svd(whitener)
            extra = (np.sqrt(penalties[left] - least)[:, None] * values) ** 2
            count = np.count_nonzero(extra.max(axis=1, initial=0) <= _WIDEST_BAND)
            self._bands.append((left[:count], turn.conj() @ whitener.T, 1 / (1 + extra[:count])))
            self._means, left = factor[0, 1:] / (factor[0, 0] or 1), left[count:]

    def __call__(self, offsets: Array) -> Array:
        """For rows of unit weight, measured from the path's origin. The first axis is for the penalties."""
        out = np.empty((self._count, len(offsets)))
        for places, axes, shares in self._bands:
            white = combined(axes, offsets.T, origin=self._means)
            squares = np.square(white, out=white) if white.dtype.kind == "f" else np.abs(white) ** 2
            out[places] = combined(shares, squares)
        out += self._constant
        return out
