"""Finding everyone who has a vote on a query, however many are tied, in memory that does not grow with the queries."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.nearest import share_votes
from estimo.learn.searches import Points
from estimo.parallel import share

_VALUES_AT_ONCE = 2**18
_FEW_TIES = 16


class Ballot(NamedTuple):
    """A row of neighbours for each of some queries."""

    squares: Array
    points: Array
    shares: Array
    """Each row sums to 1."""
    sizes: Array
    """The length of each query, which says how much rounding its distances hold."""
    values: Array
    """Those of all the points."""


class Voters:
    """Points with a value each, which is a target or the integer code of a class. One may stand for several rows."""

    def __init__(self, points: Points, values: Array, by_distance: bool, counts: Array | None = None) -> None:
        self.points, self.values, self._by_distance = points, values, by_distance
        self._is_pooled, self._counts = counts is not None, np.ones(len(values)) if counts is None else counts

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
        voters, rows, spare = self, np.arange(len(queries)), 1
        while len(rows):
            rows = voters._round(queries if spare == 1 else queries[rows], rows, ks, spare, count, out)
            # Ties that run long are mostly those of repeated rows.
            if len(rows) and spare >= _FEW_TIES and not voters._is_pooled:
                voters = self._pooled
            else:
                spare *= _FEW_TIES if spare == 1 else 4
        return out

    def _round(
        self, queries: Array, rows: Array, ks: Sequence[int], spare: int, count: Callable[[Ballot], Array], out: Array
    ) -> Array:
        """Answer from `spare` more neighbours than are asked for. Returns the rows whose ties may reach further."""
        room, crowded = min(max(ks) + spare, len(self.values)), [rows[:0]]
        is_classes = self.values.dtype.kind == "i"

        def use(queries: Array, rows: Array, squares: Array, points: Array) -> None:
            _require_in_range(squares[:, min(max(ks), room) - 1], rows)
            sizes = np.einsum("qj,j->q", np.abs(queries), self.points.weights)  # BLAS would wake threads of its own
            shares, is_crowded = np.empty_like(squares), np.zeros(len(rows), bool)
            for answers, k in zip(out, ks, strict=True):
                share_votes(squares, points, self._counts, sizes, k, self._by_distance, shares)
                answers[rows] = count(Ballot(squares, points, shares, sizes, self.values))
                is_crowded |= shares[:, -1] > 0
            crowded.append(rows[is_crowded & (room < len(self.values))])

        self._in_runs(
            queries, rows, max(ks), room, int(self.values.max()) if is_classes else room * self.values[0].size, use
        )
        return np.concatenate(crowded)

    @cached_property
    def places(self) -> Array:
        """The place of each point among the distinct ones, in the order of their coordinates."""
        x = self.points.x
        ordered, places = x[order := np.lexsort(x.T[::-1])], np.empty(len(x), np.intp)
        places[order] = np.r_[0, np.cumsum((ordered[1:] != ordered[:-1]).any(axis=1))]
        return places

    @cached_property
    def _pooled(self) -> "Voters":
        """One point for all the rows that coincide, and if they have classes, agree."""
        is_classes = self.values.dtype.kind == "i"
        keys = self.places * (self.values.max() + 1) + self.values if is_classes else self.places
        _, firsts, groups, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        values = self.values[firsts]
        if not is_classes:
            np.add.at(values, groups, ((self.values - values[groups]).T / counts[groups]).T)
        return Voters(Points(self.points.x[firsts], self.points.weights), values, self._by_distance, counts * 1.0)


def _require_in_range(squares: Array, rows: Array) -> None:
    if not squares.max(initial=0) < 1e307:
        raise DataError(
            f"Row {rows[squares.argmax()]} (counting from 0) of X is over 1e150 times farther from one of its "
            "neighbours than the stored rows are from each other. Look for an outlier, or for a change of units."
        )
