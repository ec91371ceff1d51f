"""Finding everyone who has a vote on a query, however many are tied, in memory that does not grow with the queries."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimo.errors import row_error
from estimo.inputs import Array
from estimo.kernels.nearest import share_votes
from estimo.learn.searches import Points
from estimo.parallel import share

_VALUES_AT_ONCE = 2**18
_FEW_TIES = 16
_BLURRED = 1 + 2.0**-44
"""Squared distances within this ratio may have been found in the wrong order."""


class Ballot(NamedTuple):
    """A row of neighbours for each of some queries."""

    squares: Array
    """The squared distances in ascending order, less any amount common to a row's."""
    points: Array
    shares: Array
    """Each row sums to 1."""
    sizes: Array
    """For each query, the size of the coordinates whose rounding its distances may hold."""
    values: Array
    """Those of all the points."""


class Voters:
    """Points with a value each, which is a target or the integer code of a class. One may stand for several rows."""

    def __init__(self, points: Points, values: Array, by_distance: bool, counts: Array | None = None) -> None:
        self.points, self.values, self._by_distance = points, values, by_distance
        self._counts = np.empty(0) if counts is None else counts
        self._classes = int(values.max()) + 1 if values.dtype.kind == "i" else 0

    def _in_runs(
        self,
        queries: Array,
        rows: Array,
        k: int,
        room: int,
        width: int,
        use: Callable[[Array, Array, Array, Array], None],
    ) -> None:
        """Hand `use` runs of queries, with their numbers in `rows` and the `room` nearest points to each."""
        search, height = self.points.search_for(queries, room), max(_VALUES_AT_ONCE // (room + width), 1)

        def work(first: int, last: int) -> None:
            for start in range(first, last, height):
                run = slice(start, min(start + height, last))
                use(queries[run], rows[run], *self.points.nearest(queries[run], room, search, room == k + 1))

        size = self.points.x.shape[1]
        share(work, len(queries), max(2**24 // min(self.points.x.size + 2**10 * room, 2**11 * room * size**2), 12))

    def nearest(self, queries: Array, k: int) -> tuple[Array, Array]:
        found = np.empty((len(queries), k)), np.empty((len(queries), k), np.intp)

        def keep(_: Array, rows: Array, squares: Array, points: Array) -> None:
            _require_in_range(squares[:, -1], rows)
            found[0][rows], found[1][rows] = squares, points

        self._in_runs(queries, np.arange(len(queries)), k, k, 0, keep)
        return found

    def poll(self, queries: Array, ks: Sequence[int], count: Callable[[Ballot], Array], like: Array) -> Array:
        """For each k, what `count` makes of each query's ballot: rows like those of `like`."""
        out = np.empty((len(ks), len(queries), *like.shape[1:]), like.dtype)
        rows = self._round(queries, np.arange(len(queries)), ks, 1, count, out)
        if 0 < len(rows) < len(self.values) // _FEW_TIES:
            rows = self._round(queries[rows], rows, ks, _FEW_TIES, count, out)
        if len(rows):  # ties that are common, or run long, are mostly those of repeated rows and queries
            places = _places(queries[rows])
            distinct = np.empty(places.max() + 1, np.intp)
            distinct[places] = rows
            left, spare = distinct, _FEW_TIES // 2
            while len(left):
                left, spare = self._pooled._round(queries[left], left, ks, spare, count, out), 4 * spare
            out[:, rows] = out[:, distinct[places]]
        return out

    def _round(
        self, queries: Array, rows: Array, ks: Sequence[int], spare: int, count: Callable[[Ballot], Array], out: Array
    ) -> Array:
        """Answer from `spare` more neighbours than are asked for. Returns the rows whose ties may reach further."""
        room, crowded = min(max(ks) + spare, len(self.values)), [rows[:0]]
        width = self._classes or room * self.values.size // len(self.values)

        def use(queries: Array, rows: Array, squares: Array, points: Array) -> None:
            _require_in_range(edges := squares[:, min(max(ks), room) - 1], rows)
            sizes = self.points.rounded_sizes(queries)
            rests, shares, is_crowded = squares, np.empty(squares.shape), np.zeros(len(rows), bool)
            if len(far := self.points.far_outside(squares[:, 0])):
                rests, is_crowded[far] = squares.copy(), squares[far, -1] <= edges[far] * _BLURRED
                rests[far], squares[far], points[far] = self.points.reordered(queries[far], squares[far], points[far])
                sizes[far] = np.where(sizes[far] > 0, np.inf, 0)  # the long way multiplies the points' rounding
            weighing = squares if self._by_distance else squares[:0]
            for answers, k in zip(out, ks, strict=True):
                share_votes(rests, points, self._counts, sizes, k, weighing, shares)
                answers[rows] = count(Ballot(rests, points, shares, sizes, self.values))
                is_crowded |= shares[:, -1] > 0
            if room < len(self.values):
                crowded.append(rows[is_crowded])

        self._in_runs(queries, rows, max(ks), room, width, use)
        return np.concatenate(crowded)

    @cached_property
    def places(self) -> Array:
        return _places(self.points.x)

    @cached_property
    def _pooled(self) -> "Voters":
        """One point for all the rows that coincide, and if they have classes, agree."""
        keys = self.places * self._classes + self.values if self._classes else self.places
        _, firsts, groups, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        values = self.values[firsts]
        if not self._classes:
            np.add.at(values, groups, ((self.values - values[groups]).T / counts[groups]).T)
        return Voters(Points(self.points.x[firsts], self.points.weights), values, self._by_distance, counts * 1.0)


def _places(x: Array) -> Array:
    """The place of each row among the distinct ones, in the order of their coordinates."""
    ordered, places = x[order := np.lexsort(x.T[::-1])], np.empty(len(x), np.intp)
    places[order] = np.r_[0, np.cumsum((ordered[1:] != ordered[:-1]).any(axis=1))]
    return places


def _require_in_range(squares: Array, rows: Array) -> None:
    if not squares[farthest := squares.argmax()] < 1e307:
        raise row_error(
            "Row",
            rows[farthest],
            " of X is over 1e150 times farther from one of its "
            "neighbours than the stored rows are from each other. Look for an outlier, or for a change of units.",
        )
