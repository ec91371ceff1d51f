"""The Gram matrix of each class. They hold all that a Gaussian classifier needs, and merge across parts of the data."""

from functools import reduce

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.classes import add_by_class
from estimo.learn.labelled import Features, check_rows
from estimo.lstsq.columns import Columns, spans
from estimo.lstsq.gram import Gram
from estimo.lstsq.summing import MOST_COLUMNS, least_rows
from estimo.parallel import share

_MOST_SUMS, _TRAY_ROWS = 2**27, 512


def class_grams(inputs: Columns, features: Features, codes: Array, count: int) -> list[Gram]:
    """`codes` holds the class of each row, from 0 up to `count`."""
    empty = Gram.empty(np.repeat(inputs.rounding[:MOST_COLUMNS], 1 + features.is_complex))
    size = empty.size - 1
    if empty.size > MOST_COLUMNS or count * size**2 > _MOST_SUMS:
        raise DataError(
            f"{count:,} classes in {inputs.count:,} columns are too many. The limits are {MOST_COLUMNS - 1:,} real "
            f"columns, and {_MOST_SUMS:,} for the classes times the square of the columns."
        )

    def add_part(first: int, last: int) -> list[Gram]:
        sums, frames = np.zeros((count, *empty.sums.shape)), np.tile(empty.frame, (count, 1, 1))
        trays, filled = np.empty((count, min(_TRAY_ROWS, (last - first) // count + 8), size)), np.zeros(count, np.intp)
        columns = np.full((count, size, 2), 8 * size, np.intp)
        columns[..., 0] = trays.ctypes.data + trays.strides[0] * np.arange(count)[:, None] + 8 * np.arange(size)
        for start, stop in [*spans(first, last, size, 2**18), (last, last)]:
            rows, own = features.rows(inputs, start, stop).view(float), codes[start:stop]
            if not add_by_class(*map(_frozen, (rows, own)), sums, frames, trays, filled, columns):
                for top, bottom in spans(first, last, size):
                    check_rows(inputs, features.rows(inputs, top, bottom), top)
        return list(map(Gram, sums, frames))

    parts = share(add_part, inputs.rows, least_rows(size) + _TRAY_ROWS * count)
    return [reduce(Gram.merged, own) for own in zip(*parts, strict=True)]


def _frozen(array: Array) -> Array:
    """A contiguous view that cannot be written to, so that one compiled kernel serves all arrays."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view
