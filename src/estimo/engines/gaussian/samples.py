"""The moments of samples, from the least-squares core's one pass over them."""

from typing import Any

import numpy as np

from estimo.engines.gaussian.inputs import Shapes
from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.gram import DOUBLE_ROUNDING, ROUNDING, SCALE, SHIFT
from estimo.kernels.sweep import WORK_ROWS, orthogonalise
from estimo.lstsq.columns import Columns
from estimo.lstsq.design import Design
from estimo.lstsq.gram import Gram
from estimo.lstsq.summing import Missing, sum_rows


def read_roots(s: Any, x: Any, ddof: int, missing: Missing) -> tuple[tuple[Array, ...], Shapes]:
    """The mean and the factor of s, and then those of x."""
    targets, inputs = Columns(s, "s"), Columns(x, "x")
    if targets.rows != inputs.rows:
        raise DataError(f"s has {targets.rows} rows and x has {inputs.rows}. Give each one row for each sample.")
    if inputs.index is not None and targets.index is not None and not inputs.index.equals(targets.index):
        raise DataError("s and x have different indexes. Align them, or pass arrays to pair rows by position.")
    if not (inputs.count and targets.count):
        raise DataError("s and x each need at least one column.")
    if ddof not in (0, 1):
        raise DataError(f"ddof must be 0, to divide by N, or 1, to divide by N - 1, not {ddof!r}.")
    gram = sum_rows(inputs, targets, Design(inputs.count, True, targets=targets.count), missing)
    if gram.rows < 2:
        raise DataError(f"Too few samples: {gram.rows}. A covariance takes at least 2.")
    mean, root = mean_and_root(gram, ddof)
    # What is left of a redundant column is the rounding of its values.
    root[np.abs(root) < (4 * gram.frame[ROUNDING, 1:] * (np.abs(mean) + np.abs(root).sum(axis=1)))[:, None]] = 0
    if inputs.is_complex or targets.is_complex:
        mean, root = mean[::2] + 1j * mean[1::2], root[::2] + 1j * root[1::2]
    size = inputs.count
    shapes = Shapes(() if targets.flat else (targets.count,), () if inputs.flat else (size,))
    return (mean[size:], root[size:], mean[:size], root[:size]), shapes


def triangular(root: Array) -> Array:
    """The lower triangular factor of root @ root.T, for a real matrix."""
    gram = Gram.empty(np.full(len(root), DOUBLE_ROUNDING))
    gram.add_rows([root.T])
    gram.add_rows([-root.T])  # so that the mean is zero
    return mean_and_root(gram)[1] * root.shape[1] ** 0.5


def mean_and_root(gram: Gram, ddof: int = 0) -> tuple[Array, Array]:
    """The mean of the columns, and a lower triangular factor of their covariance. `gram` is used up."""
    count, scale, shift = gram.rows, gram.frame[SCALE], gram.frame[SHIFT]
    # Gram-Schmidt in double-double gives a triangular factor, so that no covariance is ever rounded.
    orthogonalise(gram.sums, gram.size, gram.size, np.zeros((WORK_ROWS, gram.size)))
    swept = gram.sums[0]
    norms = np.where(swept.diagonal() < 0, (-swept.diagonal()) ** -0.5, 0)
    mean = (shift + swept[0] / scale + gram.sums[1, 0] / scale)[1:]
    places = np.arange(gram.size)
    upper = np.where(places[:, None] < places, swept, places[:, None] == places)
    return mean, (upper * norms[:, None] / scale / (count - ddof) ** 0.5)[1:, 1:].T
