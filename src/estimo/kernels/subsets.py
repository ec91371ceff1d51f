"""Least squares for searches and descents, which pass over a dependent column where a fit would refuse it.

The matrices are those of `estimo.kernels.gram`. `first` is 0 with an intercept, and 1 without.
"""

from math import sqrt

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.gram import SCALE, add_column, unshift
from estimo.kernels.machine import address
from estimo.kernels.sweep import sweep

# A column of which the others leave less than this share of its squared length is taken to depend on them.
_LEAST_SHARE = 1e-24


@helper
def _copy_corner(source: Array, target: Array) -> None:
    size = target.shape[1]
    skipped = source.shape[1] - size
    for part in range(2):
        for i in range(size):
            for j in range(i, size):
                target[part, i, j] = source[part, skipped + i, skipped + j]


@kernel
def regress(gram: Array, frame: Array, first: int, damping: Array, out: Array) -> tuple[float, float]:
    """Fit the last column. Returns its sum of squares and how much of that the fit explains, in the data's units.

    Each regressor's squared length is raised by its share `damping`, and an infinite share leaves it out. `out` gets
    the coefficients, then the regressors' lengths, then the inverse of their Gram matrix at unit lengths.
    """
    size = gram.shape[1]
    swept, work, last = np.empty((2, size, size)), np.zeros((3, size)), size - 1
    if first:
        unshift(gram, frame)
    _copy_corner(gram, swept)
    if not first:
        sweep(swept, np.intp(0), np.intp(0), address(work))
    total, explained = swept[0, last, last], 0.0
    for k in range(1, last):
        work[2, k] = sqrt(abs(swept[0, k, k]))
        out[1, k - 1] = work[2, k] / frame[SCALE, k]
        swept[0, k, k] += damping[k - 1] * swept[0, k, k]
    for k in range(1, last):
        if _LEAST_SHARE * work[2, k] * work[2, k] < swept[0, k, k] < np.inf:
            explained += swept[0, k, last] * swept[0, k, last] / swept[0, k, k]
            sweep(swept, np.intp(1), k, address(work))
        else:
            work[2, k] = swept[0, k, k] = 0.0
    for k in range(1, last):
        out[0, k - 1] = swept[0, k, last] * frame[SCALE, k] / frame[SCALE, last] if work[2, k] else 0.0
        for j in range(1, k + 1):
            out[1 + k, j - 1] = out[1 + j, k - 1] = -swept[0, j, k] * work[2, j] * work[2, k]
    unit = frame[SCALE, last] * frame[SCALE, last]
    return total / unit, explained / unit


@helper
def _take_out(gram: Array, trial: Array, k: int, least: float, pivots: int) -> None:
    """Take column k out of the later ones, and the same multiples of it in `trial`, unless that is empty."""
    if gram[0, k, k] > least:
        sweep(gram, k, k, pivots)
        for j in range(k + 1, trial.shape[1]):
            add_column(trial, j, k, -gram[0, k, j])


@kernel
def nested_losses(gram: Array, trial: Array, first: int, out: Array) -> None:
    """The residual sums of products of the targets, for each count of outer regressors and each of inner ones.

    The columns are the constant, the outer regressors, the inner ones and the targets. `gram` is used up. If `trial` is
    not empty, it holds other rows in the same frame, and the residuals are theirs.
    """
    size, outer, inner, targets = gram.shape[1], len(out) - 1, out.shape[1] - 1, out.shape[2]
    work, rest = np.empty((3, size)), inner + targets
    corner = np.empty((2, rest, rest))
    trial_corner = np.empty((2, rest if trial.size else 0, rest if trial.size else 0))
    judged = trial_corner if trial.size else corner
    for k in range(size):
        work[2, k] = gram[0, k, k] * _LEAST_SHARE
    for i in range(outer + 1):
        if i >= first:
            _take_out(gram, trial, i, work[2, i], address(work))
        _copy_corner(gram, corner)
        _copy_corner(trial, trial_corner)
        for j in range(inner + 1):
            if j:
                _take_out(corner, trial_corner, j - 1, work[2, outer + j], address(work))
            for a in range(targets):
                for b in range(a, targets):
                    out[i, j, a, b] = out[i, j, b, a] = judged[0, inner + a, inner + b]
