"""The zeros of an equation that no formula solves."""

from collections.abc import Callable

import numpy as np

from estimo.engines.quadrature.chebyshev import bisect
from estimo.engines.quadrature.density import Equation
from estimo.engines.quadrature.panels import NODES, Panels, limit_memory
from estimo.inputs import Array

_PANELS_AT_ONCE = 1024


def zeros(equation: Equation, grid: Panels) -> tuple[Array, Array]:
    """The rows and places of the zeros, on panels that adjoin and are in order."""
    if not len(grid):
        return grid.row, grid.low
    limit_memory(len(grid), grid.row[-1] - grid.row[0] + 1)
    rows, points, values_of = _scanner(equation, grid)
    crossings, dips = [], []
    for element in range(equation.elements):
        values = values_of(element)
        is_positive, size = values > 0, np.abs(values)
        at = np.flatnonzero(is_positive[1:] != is_positive[:-1])
        at = at[(rows[at] == rows[at + 1]) & ~np.isnan(values[at] * values[at + 1])]
        crossings.append((rows[at], np.full(len(at), element), points[at], points[at + 1], is_positive[at + 1]))
        # Two zeros can hide between nodes where the function turns close to zero.
        at = np.flatnonzero((size[1:-1] < size[:-2]) & (size[1:-1] <= size[2:]))
        is_quiet = (is_positive[at] == is_positive[at + 1]) & (is_positive[at] == is_positive[at + 2])
        at = at[is_quiet & (rows[at] == rows[at + 2]) & (2 * size[at + 1] < np.maximum(size[at], size[at + 2]))]
        dips.append((rows[at], np.full(len(at), element), points[at], points[at + 2], is_positive[at]))
    found = [*crossings, *_straddle(equation, *map(np.concatenate, zip(*dips, strict=True)))]
    rows, elements, low, high, rising = map(np.concatenate, zip(*found, strict=True))
    if not rows.size:
        return rows, low
    return rows, bisect(lambda s: (equation.function(rows, elements, s[None]) > 0).reshape(-1) == rising, low, high)


def _scanner(equation: Equation, grid: Panels) -> tuple[Array, Array, Callable[[int], Array]]:
    """The row and place of every node, in order, and an element's values there. A shared end counts once."""
    points = grid.low[:, None] + NODES.T.round(12) * grid.width[:, None]
    kept = np.ones(points.shape, bool)
    kept[:-1, -1] = grid.row[1:] != grid.row[:-1]

    def values_of(element: int) -> Array:
        values = np.empty(points.shape)
        for run in (slice(start, start + _PANELS_AT_ONCE) for start in range(0, len(grid), _PANELS_AT_ONCE)):
            rows = grid.row[run]
            values[run].T[:] = equation.function(rows, np.full(len(rows), element), points[run].T)
        return values[kept]

    return grid.row.repeat(kept.sum(axis=1)), points[kept], values_of


def _straddle(
    equation: Equation, rows: Array, elements: Array, low: Array, high: Array, positive: Array
) -> list[tuple[Array, ...]]:
    """Brackets on both sides of each dip that turns out to pass zero."""
    start, stop, shares, column = low, high, np.linspace(0, 1, 17)[:, None], np.arange(len(rows))
    if not rows.size:
        return []
    for _ in range(10):
        points = start + shares * (stop - start)
        heights = np.nan_to_num(equation.function(rows, elements, points) * np.where(positive, 1, -1), nan=np.inf)
        best = heights.argmin(axis=0)
        start, stop = points[np.maximum(best - 1, 0), column], points[np.minimum(best + 1, len(shares) - 1), column]
    bottom, passes = points[best, column], heights[best, column] < 0
    sides = (low, bottom, ~positive), (bottom, high, positive)
    return [tuple(part[passes] for part in (rows, elements, *side)) for side in sides]
