"""What searches, descents and tests ask of a real Gram matrix. Unlike a fit, they pass over dependent columns."""

from math import log
from typing import NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.kernels import subsets as kernels
from estimo.kernels.gram import SCALE, add_gram, unshift
from estimo.kernels.sweep import orthogonalise, orthogonalise_pivoted
from estimo.lstsq.gram import Gram

_NO_TRIAL = np.zeros((2, 0, 0))


class Regression(NamedTuple):
    slopes: Array
    lengths: Array
    """Those of the regressors."""
    inverse: Array
    """That of the Gram matrix of the regressors at unit length, with zeros for one that was passed over."""
    total: float
    """The target's sum of squares."""
    explained: float


def regress(gram: Gram, intercept: bool, damping: Array | None = None) -> Regression:
    """Fit the last column by the others, whose squared lengths `damping` raises by a share. Infinity leaves one out."""
    count = gram.size - 2
    out = np.empty((count + 2, count))
    sums = kernels.regress(
        gram.sums, gram.frame, int(not intercept), np.zeros(count) if damping is None else damping, out
    )
    return Regression(out[0], out[1], out[2:], *sums)


def nested_losses(gram: Gram, outer: int, targets: int, intercept: bool, trial: Gram | None = None) -> Array:
    """The log of the residual variance (its determinant, with several targets), for every two counts of regressors.

    Entry [i, j] uses the first i of the `outer` columns and the first j of those between them and the targets.
    With `trial`, the fits are judged on its rows. Fits that are exact to rounding get the same loss. `gram` is used up.
    """
    gram, judged = gram.aligned(trial) if trial else (gram, gram)
    if not intercept:
        unshift(gram.sums, gram.frame)
        unshift(judged.sums, judged.frame)
    rows, floor = judged.rows, judged.sums[0].diagonal()[-targets:] * 1e-24 + 1e-300
    out = np.empty((outer + 1, gram.size - outer - targets, targets, targets))
    kernels.nested_losses(gram.sums, judged.sums if trial else _NO_TRIAL, int(not intercept), out)
    units = 2 * sum(map(log, gram.frame[SCALE, -targets:].tolist())) + targets * log(rows)
    if targets == 1:
        return np.log(np.maximum(out[:, :, 0, 0], floor)) - units
    each = np.arange(targets)
    out[:, :, each, each] = np.maximum(out[:, :, each, each], floor) * (1 + 1e-14)
    return np.linalg.slogdet(out)[1] - units


def orthonormaliser(gram: Gram, pivoted: bool = False) -> tuple[Array, Array]:
    """The matrix whose rows combine the columns, as given, into orthonormal ones in turn; and which columns add one.

    If `pivoted`, as many nearly dependent columns must be, the turn is that of the most independent.
    """
    plain = gram.unshifted()
    factor = np.ascontiguousarray(plain.sums[:, 1:, 1:])
    order = np.arange(count := gram.size - 1)
    if pivoted:
        orthogonalise_pivoted(factor, 1, count, count, np.empty((3, count)), order)
    else:
        orthogonalise(factor, count, count, np.empty((3, count)))
    # Rounding alone leaves something of a column that depends on the others.
    inverse_squares = -factor[0].diagonal()
    independent = (inverse_squares > 0) & (inverse_squares * plain.sums[0].diagonal()[1:][order] < 1e22)
    unit = factor[0] * (inverse_squares[:, None] > 0)
    np.fill_diagonal(unit, 1.0)
    matrix = np.linalg.inv(unit).T * np.sqrt(np.abs(inverse_squares[:, None]))
    return (matrix[:, order.argsort()] * gram.frame[SCALE, 1:])[independent], order[independent]


def projected(gram: Gram, instruments: int, intercept: bool) -> tuple[Gram, int]:
    """The Gram matrix of what the first columns, with the constant if `intercept`, explain of the later ones.

    Beside it, the rank of those first columns.
    """
    whole, stop = gram.copy() if intercept else gram.unshifted(), gram.halves * (1 + instruments)
    left = whole.sums.copy()
    if not intercept:
        left[:, : gram.halves] = 0.0
    orthogonalise_pivoted(left, gram.halves, stop, stop, work := np.empty((3, gram.size)), np.arange(stop))
    rank = int(np.count_nonzero(work[0, : stop : gram.halves]))
    left[:, :stop] = 0.0
    add_gram(whole.sums, -left)
    return whole.select([*range(1, gram.halves), *range(stop, gram.size)]), rank


def triangle(system: Gram, stop: int, intercept: bool, rank: int, pivoted: bool = False) -> Array:
    """The R of a QR factorisation of the constant, the regressors before `stop`, and each later column by itself.

    With `intercept` the columns are the shifted ones. Without, the constant takes no part. A regressor that depends
    on earlier ones, or lies beyond the `rank`, has a row of zeros. An embedded system gives a complex factor.

    Regressors that may be dependent must be `pivoted`. Their block is then no triangle, but has the same products.
    """
    halves, factor = system.halves, system.copy() if intercept else system.unshifted()
    if not intercept:
        factor.sums[:, :halves] = 0.0
    swept, end, work = factor.sums[0], halves * stop, np.empty((3, system.size))
    if pivoted:
        orthogonalise_pivoted(factor.sums, halves, end, halves * rank, work, order := np.arange(system.size))
    else:
        orthogonalise(factor.sums, end, halves * rank, work)
    swept[end:] = 0.0
    swept.flat[:: system.size + 1] = 1.0
    swept = swept.take(order.argsort(), axis=1) if pivoted else swept
    real = swept * work[0, :, None] / factor.frame[SCALE] / system.gain
    if halves == 1:
        return real
    kept = np.r_[0:end:2, end : system.size]
    return real[np.ix_(kept, kept)] + 1j * np.pad(real[1:end:2, kept], ((0, system.size - end), (0, 0)))
