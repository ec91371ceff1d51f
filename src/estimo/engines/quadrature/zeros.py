"""The zeros of an equation that no formula solves."""

import numpy as np

from estimo.engines.quadrature.chebyshev import bisect
from estimo.engines.quadrature.density import Equation
from estimo.engines.quadrature.panels import NODES, Panels, batches, limit_memory
from estimo.inputs import Array


def zeros(equation: Equation, grid: Panels) -> tuple[Array, Array]:
    """The rows and places of the zeros, on panels that adjoin and are in order."""
    if not len(grid):
        return grid.row, grid.low
    limit_memory(len(grid), grid.row[-1] - grid.row[0] + 1)
    crossings, dips = [], []
    for element in range(equation.elements):
        rows, points, values = _scan(equation, grid, element)
        joined = (rows[1:] == rows[:-1]) & ~np.isnan(values[1:] * values[:-1])
        crosses = (values[1:] > 0) != (values[:-1] > 0)
        at = np.flatnonzero(joined & crosses)
        crossings.append((rows[at], np.full(len(at), element), points[at], points[at + 1], values[at + 1] > 0))
        # Two zeros can hide between nodes where the function turns close to zero.
        size, quiet = np.abs(values), joined & ~crosses
        turns = (size[1:-1] < size[:-2]) & (size[1:-1] <= size[2:]) & (2 * size[1:-1] < np.maximum(size[:-2], size[2:]))
        at = np.flatnonzero(quiet[:-1] & quiet[1:] & turns)
        dips.append((rows[at], np.full(len(at), element), points[at], points[at + 2], values[at] > 0))
    found = [*crossings, *_straddle(equation, *map(np.concatenate, zip(*dips, strict=True)))]
    rows, elements, low, high, rising = map(np.concatenate, zip(*found, strict=True))
    if not rows.size:
        return rows, low
    return rows, bisect(lambda s: (equation.function(rows, elements, s[None]) > 0).reshape(-1) == rising, low, high)


def _scan(equation: Equation, grid: Panels, element: int) -> tuple[Array, Array, Array]:
    """The row, place and value at every node, in order. A shared end counts once."""
    points, values = [], []
    for panels in batches(grid):
        points.append(panels.low + NODES.round(12) * panels.width)
        values.append(equation.function(panels.row, np.full(len(panels), element), points[-1]) + 0 * points[-1])
    kept = np.ones((len(grid), len(NODES)), bool)
    kept[:-1, -1] = grid.row[1:] != grid.row[:-1]
    return grid.row[np.nonzero(kept)[0]], np.hstack(points).T[kept], np.hstack(values).T[kept]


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
