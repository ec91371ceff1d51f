"""Where the knots and the centres of a basis go, found in passes over the rows and in bounded memory."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.learn.basis import Sample

_MOST_HELD, _MARK = 2**21, 256
_TIE = 1e-9
"""Standardised columns, and the values of a grid, tie but for rounding."""


class _Cell(NamedTuple):
    """The rows from `box[0]` up to `box[1]`."""

    box: Array
    rows: int
    mean: Array
    scatter: Array


def cell_means(sample: Sample, low: Array, spread: Array, mean: Array, count: int) -> Array:
    """Split the most scattered cell of (x - low) / spread across its widest column, until there are so many."""

    def measured(boxes: Array, near: Array) -> list[_Cell]:
        def work(x: Array) -> tuple[tuple[int, Array, Array], ...]:
            x = (x - low) / spread
            cells = (x[((x >= box[0]) & (x < box[1])).all(axis=1)] - near for box in boxes)
            return tuple((len(cell), cell.sum(axis=0), (cell**2).sum(axis=0)) for cell in cells)

        return [
            _Cell(box, rows, near + sums / rows, np.maximum(squares - sums**2 / rows, 0))
            for box, (rows, sums, squares) in zip(boxes, sample.total(work), strict=True)
            if rows
        ]

    cells = measured(np.full((1, 2, len(low)), [[-np.inf], [np.inf]]), mean)
    while len(cells) < count:
        cell = cells.pop(_first_greatest(np.array([cell.scatter.sum() for cell in cells])))
        column, boxes = _first_greatest(cell.scatter), np.array([cell.box, cell.box])
        boxes[0, 1, column] = boxes[1, 0, column] = cell.mean[column] - _TIE * (cell.scatter[column] / cell.rows) ** 0.5
        if len(halves := measured(boxes, cell.mean)) < 2:
            raise DataError(f"X has too few distinct rows for {count} centres. Use at most {len(cells) + 1}.")
        cells += halves
    return np.array([cell.mean for cell in cells])


def _first_greatest(values: Array) -> int:
    return int(np.argmax(values >= (1 - _TIE) * values.max()))


def distinct_quantiles(sample: Sample, column: int, rows: int, count: int) -> tuple[int, Array]:
    """How many distinct values the `rows` hold, and `count` equally spaced quantiles of those, the ends included.

    Where they cannot all be held, a pass counts each range of values and leaves marks, and a last one looks between.
    """

    def within(edges: Array) -> Array:
        """The distinct values from each even edge up to the next."""

        def work(x: Array) -> list[Array]:
            return [np.unique(x[np.searchsorted(edges, x[:, column], "right") % 2 == 1, column])]

        return np.unique(np.concatenate(sample.total(work)))

    if rows <= max(_MOST_HELD, sample.inputs.rows):
        found = sample.total(lambda x: [np.unique(x[:, column])])
        values = np.unique(np.concatenate(found)) if found[1:] else found[0]
        return len(values), np.interp(np.linspace(0, len(values) - 1, count), np.arange(len(values)), values)
    seen = sample.inputs.block(0, sample.inputs.rows)[:, column]
    cuts = np.unique(np.nanquantile(seen, np.linspace(0, 1, rows // _MOST_HELD + 2)[1:-1]))
    marks, ranks, size = list[float](), list[int](), 0
    for edges in pairwise([-np.inf, *cuts, np.inf]):
        values = within(np.array(edges))
        marks += values[::_MARK].tolist()
        ranks += range(size, size + len(values), _MARK)
        size += len(values)
    places = np.linspace(0, size - 1, count)
    wanted = np.unique(np.searchsorted(ranks, np.r_[np.floor(places), np.ceil(places)], "right") - 1)
    marks, ranks = [*marks, np.inf], [*ranks, size]
    values = within(np.take(marks, np.c_[wanted, wanted + 1].ravel()))
    return size, np.interp(places, np.concatenate([np.arange(ranks[k], ranks[k + 1]) for k in wanted]), values)
