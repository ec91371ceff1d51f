"""Exact searches for the points nearest to some queries, and the choice between them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from estimo.inputs import Array
from estimo.kernels import kdtree, sieve
from estimo.kernels.nearest import LAST_BITS, rounded_sizes

Search: TypeAlias = Callable[[Array, Array, Array, bool], int]
"""From queries, it fills their heaps of squared distances and of points, and returns how many points it measured."""

_ALWAYS_TREE, _TRIAL_QUERIES = 4, 24
# What it costs to measure a point in a tree, and one that passed the sieve, in points sifted.
_TREE_COST, _PASSED_COST = 20, 150
_FAR = 2.0**10
"""In squared widths of the data."""


class Points:
    """Rows of real coordinates. A distance is that of their differences, each times the weight of its column."""

    def __init__(self, x: Array, weights: Array) -> None:
        self.x, self.weights = x, weights

    def __reduce__(self) -> tuple[Any, ...]:
        """The searches are laid out for this machine's vectors, and another would misread them."""
        return Points, (self.x, self.weights)

    def rounded_sizes(self, queries: Array) -> Array:
        """For each query, the size of the coordinates whose rounding its distances may hold."""
        rounded_sizes(queries, self.weights, self._last_bits, sizes := np.empty(len(queries)))
        return sizes

    @cached_property
    def _last_bits(self) -> Array:
        bits = self.x.view(np.int64)
        found = np.bitwise_or.reduce(bits[:16]) & LAST_BITS
        if found.all():
            return found
        whole = len(bits) // 64 * 64  # NumPy is slow on short rows
        folded = np.bitwise_or.reduce(bits[:whole].reshape(-1, 64, bits.shape[1]))
        return np.bitwise_or.reduce(np.concatenate([folded, bits[whole:]])) & LAST_BITS

    def nearest(self, queries: Array, count: int, search: Search, has_spare: bool) -> tuple[Array, Array]:
        """For each query, the least `count` squared distances in ascending order, and the points that have them.

        With `has_spare`, the last is sure to be right only if it is tied with the one before.
        """
        squares, points = np.empty((len(queries), count)), np.zeros((len(queries), count), np.intp)
        squares.fill(np.inf)
        search(queries, squares, points, has_spare)
        return squares, points

    def far_outside(self, nearest: Array) -> Array:
        """The queries from which all the points are nearly as far, given the least squared distance of each."""
        if not nearest[nearest.argmax()] > _FAR:
            return np.empty(0, np.intp)
        with np.errstate(over="ignore"):
            return np.flatnonzero(nearest > _FAR * max(((np.diff(self._box, axis=0) * self.weights) ** 2).sum(), 1))

    def reordered(self, queries: Array, squares: Array, points: Array) -> list[Array]:
        """The squares less that to the bounding box, whose rounding hides their gaps, then both in that order."""
        rests = np.where(squares < np.inf, 0.0, np.inf)
        for query, corner, x, weight in zip(
            queries.T, np.clip(queries, *self._box).T, self.x.T, self.weights, strict=True
        ):
            inside = (corner[:, None] - x[points]) * weight
            rests += inside * (inside + 2 * weight * (query - corner)[:, None])  # no term is negative
        order = rests.argsort(axis=1)
        return [np.take_along_axis(part, order, axis=1) for part in (rests, squares, points)]

    @cached_property
    def _box(self) -> Array:
        return np.array([self.x.min(axis=0), self.x.max(axis=0)])

    def search_for(self, queries: Array, count: int) -> Search:
        """The quicker search. A tree pays where the data has few true dimensions, which only a trial shows."""
        rows, size = self.x.shape
        if size <= _ALWAYS_TREE:
            return self._tree
        if len(queries) < 16 * _TRIAL_QUERIES:
            return self._sieve
        trial = np.array(queries[:: len(queries) // _TRIAL_QUERIES][:_TRIAL_QUERIES])

        def measured(search: Search) -> float:
            shape = len(trial), count
            return search(trial, np.full(shape, np.inf), np.zeros(shape, np.intp), False) / len(trial)

        sifting = rows + _PASSED_COST * measured(self._sieve)
        # In many dimensions a tree is worth building only if the sieve is clogged, as by clusters far apart.
        is_hopeful = size < 20 or sifting > 2 * rows + _PASSED_COST * 16 * count
        return self._tree if is_hopeful and _TREE_COST * measured(self._tree) < sifting else self._sieve

    @cached_property
    def _tree(self) -> Search:
        return _Tree(self.x, self.weights)

    @cached_property
    def _sieve(self) -> Search:
        return _Sieve(self.x, self.weights)


class _Tree:
    def __init__(self, x: Array, weights: Array) -> None:
        rows, size = x.shape
        order, nodes, cuts = np.arange(rows), np.empty((2 * rows, kdtree.LINKS), np.intp), np.empty(2 * rows)
        count = kdtree.split(x, weights, order, nodes, cuts, np.empty(kdtree.SAMPLE))
        nodes, boxes, columns = nodes[:count].copy(), np.empty((count, size, 2)), np.zeros((size, rows + kdtree.LEAF))
        kdtree.enclose(x, order, nodes, columns, boxes)
        self._parts, self._weights = (nodes, cuts[:count].copy(), boxes, columns, order), weights

    def __call__(self, queries: Array, squares: Array, points: Array, has_spare: bool) -> int:
        nodes, cuts, places = self._parts[0], self._parts[1], np.zeros((3, len(queries) + 1), np.intp)
        homes, starts, turns = places[0], places[1], places[2]
        kdtree.by_leaf(nodes, cuts, queries, homes, starts, turns)
        work = np.empty(kdtree.LEAF + len(nodes) + 3)
        return kdtree.search(self._parts, self._weights, (queries, homes, turns[:-1], has_spare), squares, points, work)


class _Sieve:
    def __init__(self, x: Array, weights: Array) -> None:
        self._centre, self._weights = middle(x), weights
        tiles, _ = self._packed(x, 1.0, sieve.TILE_POINTS)
        # In sorted data each point would be nearer than the last, and all would have to be measured.
        self._parts = x, tiles, np.random.default_rng(0).permutation(len(tiles))

    def _packed(self, x: Array, factor: float, height: int) -> tuple[Array, Array]:
        tiles, lengths = np.zeros((-(-len(x) // height), x.shape[1] + 1, height), np.float32), np.empty(len(x))
        sieve.pack(x, self._centre, self._weights, factor, tiles, lengths)
        return tiles, lengths

    def __call__(self, queries: Array, squares: Array, points: Array, has_spare: bool) -> int:
        groups, lengths = self._packed(queries, -2.0, sieve.TILE_QUERIES)
        limits = np.full(len(groups) * sieve.TILE_QUERIES, np.inf, np.float32)
        limits[len(queries) :] = -np.inf
        asked, passed = (queries, groups, lengths, limits, has_spare), np.empty(sieve.TILE_QUERIES, np.int64)
        return sieve.search(self._parts, self._weights, asked, squares, points, passed)


def middle(x: Array) -> Array:
    """About the median of each column."""
    sample = np.sort(x[:: len(x) // 256 + 1], axis=0)
    return sample[len(sample) // 2].copy()


def plain_weights(x: Array) -> Array:
    """One power of two for all columns, which brings a usual distance near 1, so that its square stays in range."""
    centre = middle(x)
    for rows in (x[:: len(x) // 256 + 1], x):
        reach = np.abs(rows - centre).max(axis=1)
        if reach.any():
            return np.full(x.shape[1], 2.0 ** -np.clip(np.frexp(middle(reach[reach > 0, None]))[1][0], -1000, 1000))
    return np.full(x.shape[1], 2.0 ** -np.clip(np.frexp(np.abs(centre).max())[1], -1000, 1000))


def standard_weights(x: Array, is_complex: bool) -> Array:
    """One over the standard deviation of each column, and 0 for a constant. Complex columns come as pairs."""
    columns = np.array(x.T, order="C")
    columns.sort()  # so that not even the rounding, which decides ties, depends on the order of the rows
    columns -= columns[:, [len(x) // 2]]
    reach = np.maximum(np.maximum(-columns[:, 0], columns[:, -1]), 1e-290)
    columns /= reach[:, None]
    sd = np.hypot.reduce((columns.std(axis=1) * reach).reshape(-1, 1 + is_complex), axis=1)
    return np.repeat(1 / np.where(sd > 0, np.maximum(sd, 1e-305), np.inf), 1 + is_complex)
