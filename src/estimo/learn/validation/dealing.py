"""Dealing rows at random, such that a block of them can be dealt without the others."""

from typing import NamedTuple

import numpy as np

from estimo.inputs import Array, whole_number

MOST = 2**32
_PACK = 2**17
"""So many consecutive rows are shuffled together."""
FEW_LABELS = 2**14
"""Up to so many rows, the classes are shuffled in one pack, which takes every row's label."""


class Population(NamedTuple):
    """All the rows that take part. Classes and groups are numbered by their first rows, so names do not matter."""

    rows: int
    class_sizes: Array | None = None
    strata: Array | None = None
    """The class of each row, at least if they are few."""
    group_sizes: Array | None = None


class Lot(NamedTuple):
    """Consecutive rows among those."""

    start: int
    rows: int
    strata: Array | None = None
    earlier: Array | None = None
    """How many rows of each class come before."""
    groups: Array | None = None

    @property
    def places(self) -> Array:
        return np.arange(self.start, self.start + self.rows)


def dealing_order(rows: int, strata: Array | None, seed: int) -> Array:
    """The rows at random, such that any run of them has about the classes' shares."""
    order = np.random.default_rng(whole_number(seed, "seed", 0, MOST)).permutation(rows)
    if strata is None:
        return order
    order, counts = order[np.argsort(strata[order], kind="stable")], np.bincount(strata)
    return order[np.argsort(np.concatenate([(np.arange(count) + 0.5) / count for count in counts]), kind="stable")]


def is_one_pack(whole: Population) -> bool:
    return whole.rows <= (_PACK if whole.class_sizes is None else FEW_LABELS)


def inverse(order: Array) -> Array:
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def shuffled_places(whole: Population, lot: Lot, seed: int) -> Array:
    """Where each row of the lot lands when the rows are sorted by class and shuffled within it."""
    seed = whole_number(seed, "seed", 0, MOST)
    if is_one_pack(whole):
        order = dealing_order(whole.rows, whole.strata, seed)
        order = order if whole.strata is None else order[np.argsort(whole.strata[order], kind="stable")]
        return inverse(order)[lot.start : lot.start + lot.rows]
    if whole.class_sizes is None or lot.strata is None or lot.earlier is None:
        return _in_packs(lot.start, lot.rows, whole.rows, [seed, 0])
    sizes, counts = whole.class_sizes, np.bincount(lot.strata, minlength=len(whole.class_sizes))
    places, starts = np.empty(lot.rows, np.intp), np.cumsum(sizes) - sizes
    places[np.argsort(lot.strata.astype(np.min_scalar_type(len(sizes))), kind="stable")] = np.concatenate(
        [starts[k] + _in_packs(lot.earlier[k], counts[k], sizes[k], [seed, k]) for k in np.flatnonzero(counts).tolist()]
    )
    return places


def _in_packs(start: int, count: int, total: int, key: list[int]) -> Array:
    tops = range(start - start % _PACK, start + count, _PACK)
    packs = [top + np.random.default_rng([*key, top]).permutation(min(_PACK, total - top)) for top in tops]
    return np.concatenate(packs)[start % _PACK :][:count]
