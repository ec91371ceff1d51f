"""Panels: stretches of the line that belong to a row. Those of a discrete variable end on half-integers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from estimo.engines.quadrature.chebyshev import Rule
from estimo.engines.quadrature.density import Density, Points
from estimo.inputs import Array

RULE = Rule(25)
NODES = RULE.nodes[:, None]
ROUNDING = 2.0**-50
"""The relative error of a computed log density."""
_MOST_IN_ALL = 300_000
_GAPS = np.diff(NODES, axis=0)
_COUNTING = np.arange(RULE.size)[:, None] + 0.5
_PER_CALL = 2048
T = TypeVar("T")


class Crowded(Exception):
    """A batch needs more panels than should be in memory at once."""


def limit_memory(panels: float, rows: int) -> None:
    if rows > 1 and panels > _MOST_IN_ALL:
        raise Crowded


def in_runs(compute: Callable[[slice], T], first: int, last: int, size: int) -> Iterator[tuple[slice, T]]:
    """The results for consecutive runs of rows, which get shorter if they turn out to be crowded."""
    while first < last:
        run = slice(first, min(first + size, last))
        try:
            result = compute(run)
        except Crowded:
            size = max(1, (run.stop - first) // 8)
            continue
        yield run, result
        first = run.stop


@dataclass
class Panels:
    """Parallel arrays, whose last axis is the panel. Subclasses add more."""

    row: Array
    low: Array
    high: Array

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: Any) -> Self:
        index = which.nonzero()[0] if getattr(which, "dtype", None) == np.bool_ else which
        return type(self)(*[part[..., index] for part in vars(self).values()])

    @classmethod
    def join(cls, parts: list[Any]) -> Self:
        names = cls.__dataclass_fields__
        return cls(*[np.concatenate([getattr(one, name) for one in parts], axis=-1) for name in names])

    @property
    def width(self) -> Array:
        return self.high - self.low


def keys(rows: Array, positions: Array) -> Array:
    """Values that sort and search by row, then by position."""
    combined = np.empty(np.broadcast_shapes(rows.shape, positions.shape), complex)
    combined.real, combined.imag = rows, positions
    return combined


def ordering(rows: Array, positions: Array) -> Array:
    """The same order as that of `keys`, but found several times faster."""
    by_position = np.argsort(positions)
    narrow = rows.astype(np.min_scalar_type(rows.max(initial=0)))
    return by_position[np.argsort(narrow[by_position], kind="stable")]


def row_sums(rows: Array, components: Array, count: int) -> Array:
    return np.array([np.bincount(rows, component, count) for component in components])


def row_maximum(rows: Array, values: Array, count: int) -> Array:
    result = np.full(count, -np.inf)
    np.maximum.at(result, rows, values)
    return result


def row_minimum(rows: Array, values: Array, count: int) -> Array:
    return -row_maximum(rows, -values, count)


def ranks(counts: Array) -> tuple[Array, Array]:
    """For groups of these sizes, the group of each member and its place in it."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


def between(rows: Array, edges: Array) -> Panels:
    """The panels between the edges of each row, in order."""
    order = ordering(rows, edges)
    rows, edges = rows[order], edges[order]
    return Panels(rows[1:], edges[:-1], edges[1:])[(rows[1:] == rows[:-1]) & (edges[1:] > edges[:-1])]


def batches(panels: Panels) -> list[Panels]:
    """Runs of panels whose nodes fit the cache."""
    return [panels[start : start + _PER_CALL] for start in range(0, max(len(panels), 1), _PER_CALL)]


def is_counted(density: Density, panels: Panels) -> Array:
    """Which panels hold so few integers that each is a node."""
    return (panels.width <= RULE.size) & (np.abs(panels.high) < 2.0**52) & density.discrete


def nodes_of(density: Density, panels: Panels) -> Points:
    width = panels.width
    if not density.discrete:
        return Points(panels.row, panels.low, NODES * width, panels.low + width / 2)
    offset = np.where(is_counted(density, panels), np.minimum(_COUNTING, width - 0.5), np.floor(NODES * width) + 0.5)
    return Points.at(panels.row, panels.low + offset)


def sample(density: Density, panels: Panels, points: Points) -> tuple[Array, Array, Array]:
    """The log density at the nodes, its greatest value in each panel, and whether it turns undefined while high."""
    log = np.broadcast_to(density.log(points), points.offset.shape)
    if density.discrete:
        log = np.where(is_counted(density, panels) & (panels.width < _COUNTING), -np.inf, log)
    top = log.max(axis=0)
    undefined = ~(top < np.inf)
    if undefined.any():
        log = log.copy()
        if not density.discrete:  # rounding may put an end node just past an edge of the support
            log[[0, -1]] = np.where(log[[0, -1]] < np.inf, log[[0, -1]], log[[1, -2]])
        gap, high = np.isnan(log), log > np.fmax.reduce(log, axis=0) - 20
        beside = (gap[1:] & high[:-1]) | (gap[:-1] & high[1:])
        undefined = beside.any(axis=0) | (density.discrete & (log == np.inf).any(axis=0))
        log[~(log < np.inf)] = np.where(density.discrete & (log[~(log < np.inf)] == np.inf), 1e300, -np.inf)
        top = log.max(axis=0)
    return log, top, undefined


def ceiling(log: Array, top: Array) -> Array:
    """How high the log density might rise between the nodes."""
    # A concave function lies below the continuation of the chords on either side.
    ends, inner = log[[0, -1]], log[[1, -2]]
    continued = inner + (inner - log[[2, -3]]) * (_GAPS[0] / _GAPS[1])
    continued = np.where(ends == -np.inf, 2 * continued - inner, continued)  # it may be only just past an edge
    # An end above that line shows a function that is not concave, and that may rise further still beside the end.
    bound = np.fmax(
        top,
        np.fmax.reduce(np.where(ends > continued, 2 * ends - np.maximum(continued, inner - 1e3), continued), axis=0),
    )
    bound = np.where(bound < np.inf, bound, top)
    turning = np.flatnonzero((log[1:] > log[:-1]).any(axis=0) & (log[1:] < log[:-1]).any(axis=0))
    if turning.size:
        log = log[:, turning]
        slope = (log[1:] - log[:-1]) / _GAPS
        from_left = log[1:-2] + np.maximum(slope[:-2], 0) * _GAPS[1:-1]
        from_right = log[2:-1] - np.minimum(slope[2:], 0) * _GAPS[1:-1]
        inner = np.fmax(bound[turning], np.fmax.reduce(np.fmin(from_left, from_right), axis=0))
        # One that turns, and that the nodes do not resolve, could be doing far more than they show.
        roughness = RULE.tail(log)
        unresolved = (roughness > 1 + 4 * ROUNDING * np.abs(top[turning])) & (roughness < np.inf)
        bound[turning] = inner + np.where(unresolved, 1e3 * roughness, 0)
    return bound


def window(chosen: Array, margin: int) -> tuple[Array, Array]:
    """The part of each panel, as fractions, that holds the chosen nodes and `margin` more on either side."""
    first = np.maximum(chosen.argmax(axis=0) - margin, 0)
    last = np.minimum(RULE.size - 1 - chosen[::-1].argmax(axis=0) + margin, RULE.size - 1)
    return np.where(first > 0, RULE.nodes[first], 0.0), np.where(last < RULE.size - 1, RULE.nodes[last], 1.0)


def with_halving(cuts: Array, start: Array, stop: Array) -> Array:
    """Three cuts about a window. If that is short and at one end, one of them halves the panel instead."""
    first, middle, last = cuts
    left, right = (start == 0) & (stop < 0.25), (stop == 1) & (start > 0.75)
    half = np.full(len(start), 0.5)
    return np.where(left, [middle, last, half], np.where(right, [half, first, middle], cuts))


def least_width(density: Density, panels: Panels) -> Array:
    return np.maximum(np.spacing(np.maximum(np.abs(panels.low), np.abs(panels.high))), float(density.discrete))


def divide(density: Density, panels: Panels, fractions: Array, kinks: Array) -> Panels:
    """Cut each panel at increasing fractions of its width, or at the nearest of the `kinks` inside it."""
    low, high, least = panels.low, panels.high, least_width(density, panels)
    cuts = np.clip(low + fractions * panels.width, low + least, high - least)
    cuts = np.where(fractions == 0, low, np.where(fractions == 1, high, cuts))
    if density.discrete:
        cuts = np.floor(cuts) + 0.5
    elif kinks.size:
        first = np.searchsorted(kinks, keys(panels.row, low), side="right")
        last = np.searchsorted(kinks, keys(panels.row, high)) - 1
        nearest = kinks.imag.take(np.clip(np.searchsorted(kinks, keys(panels.row, cuts)), first, last), mode="clip")
        cuts = np.where((first <= last) & (fractions % 1 != 0), nearest, cuts)
    edges = np.vstack([low, cuts, high])
    children = Panels(np.tile(panels.row, len(edges) - 1), edges[:-1].ravel(), edges[1:].ravel())
    return children[children.high > children.low]
