"""Many small least-squares problems."""

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import kernel
from estimo.kernels.gram import ROUNDING, accumulate
from estimo.kernels.machine import address, doubles
from estimo.kernels.sweep import WORK_ROWS, fit_columns, start_sums


@kernel
def fit_each(x: Array, y: Array, rounding: float, first: int, out: Array, solved: Array) -> None:
    """Fill the summary of each real problem not yet `solved`, and mark those that have a fit."""
    rows, size = x.shape[1], x.shape[2] + 2
    gram, frame, work = np.empty((2, size, size)), np.empty((3, size)), np.empty((WORK_ROWS, size))
    columns = np.empty((size - 1, 2), np.intp)
    for k in range(len(x)):
        if solved[k]:
            continue
        for i in range(out[k].size):
            doubles(address(out[k]))[i] = 0.0
        matrix, vector = address(x) + k * x.strides[0], address(y) + k * y.strides[0]
        start_sums(gram, frame, columns, matrix, x.strides[1], x.strides[2], vector, y.strides[1])
        for j in range(1, size - 1):
            frame[ROUNDING, j] = rounding
        solved[k] = (
            accumulate(gram, frame, columns, rows) == rows and fit_columns(gram, frame, first, work, out[k]) >= 0
        )
