"""What validation learns of data in blocks before it fits anything, and each block's place in the whole."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, read_only
from estimo.learn.labelled import joined_labels
from estimo.learn.validation.data import Data, require_enough, split_off_rows
from estimo.learn.validation.dealing import FEW_LABELS, Lot, Population
from estimo.lstsq.blocks import Block, Blocks
from estimo.lstsq.summing import Missing
from estimo.parts.base import R

_MOST_GROUPS = 10**6
_SAMPLE_ROWS = 64


class Place(NamedTuple):
    """Where a block lies: its first row as given, its first among those that take part, and its labels' numbers."""

    first: int
    start: int
    classes: Array | None
    """All the labels."""
    strata: Array | None
    """For each of those."""
    earlier: Array | None
    groups: Array | None
    """For each group of the block."""
    heaviest: float


class Reader(NamedTuple):
    """From a block to its rows that take part."""

    classify: bool
    missing: Missing

    def data(self, block: Block) -> Data:
        by_row = split_off_rows(dict(block))
        return Data(block["X"], block["y"], by_row, self.classify, self.missing, block.get("groups"), is_part=True)

    def placed(self, place: Place, block: Block) -> tuple[Data, Lot]:
        """With classes and weights as among all the rows."""
        data, strata, groups = self.data(block), None, None
        if place.classes is not None and place.strata is not None:
            data.truth, data.classes = np.searchsorted(place.classes, data.y), place.classes
            strata = place.strata[data.truth]
        if data.weights is not None:
            data.weights *= (data.heaviest / place.heaviest) ** 2
        if place.groups is not None and data.rows:
            groups = place.groups[np.unique(data.groups(block["groups"])[1], return_inverse=True)[1]]
        return data, Lot(place.start, data.rows, strata, place.earlier, groups)


class Overview:
    """It stands in for the `Data` of a judge and a tally. Its `truth` is a sample, with the greatest values."""

    def __init__(self, blocks: Blocks, reader: Reader) -> None:
        self.blocks, self.reader, self.classes = blocks, reader, None
        seen = list(blocks.each(partial(_glance, reader)))
        starts, self.offered = np.cumsum([0, *(each.rows for each in seen)]).tolist(), blocks.starts[-1]
        self.rows, self.truth = require_enough(starts[-1]), np.concatenate([each.truth for each in seen])
        class_sizes, strata, earlier, labels = None, None, [None] * len(seen), None
        if reader.classify:
            self.classes = read_only(joined_labels([each.classes.labels for each in seen if each.classes]))
            class_sizes, strata, owns = _numbered([each.classes for each in seen], self.classes)
            counts = [
                np.bincount(own, each.classes and each.classes.sizes, len(strata))
                for own, each in zip(owns, seen, strict=True)
            ]
            earlier = list((np.cumsum(counts, axis=0) - counts).astype(np.intp))
            if self.rows <= FEW_LABELS:
                labels = strata[np.searchsorted(self.classes, np.concatenate(self._labels()))]
        group_sizes, groups = None, list[Any]([None] * len(seen))
        if found := [each.groups.labels for each in seen if each.groups]:
            if len(names := joined_labels(found, "groups")) > _MOST_GROUPS:
                raise DataError(f"There are {len(names):,} groups; the limit for data in parts is {_MOST_GROUPS:,}.")
            group_sizes, _, groups = _numbered([each.groups for each in seen], names)
        self.population, heaviest = (
            Population(self.rows, class_sizes, labels, group_sizes),
            max(e.heaviest for e in seen),
        )
        self.places = [
            Place(blocks.starts[k], starts[k], self.classes, strata, earlier[k], groups[k], heaviest)
            for k in range(len(seen))
        ]

    def _labels(self) -> list[Array]:
        reader = self.reader
        return [labels for labels in self.blocks.each(lambda block: reader.data(block).y) if len(labels)]

    def each(self, work: Callable[[Data, Lot, Any], R], notes: list[Any] | None = None) -> Iterator[R | None]:
        """`work(data, lot, note)` for each block, or None where no row takes part."""
        pairs = list(zip(self.places, notes or self.places, strict=True))
        return self.blocks.each_with(partial(_work_on, self.reader, work), pairs)

    def only(self, wanted: Callable[[Lot], Array] | None = None) -> Blocks:
        """The rows that take part, or those of them that are marked."""
        return self.blocks.changed(partial(_cut, self.reader, wanted), self.places)


def _work_on(reader: Reader, work: Callable[[Data, Lot, Any], R], note: tuple[Place, Any], block: Block) -> R | None:
    data, lot = reader.placed(note[0], block)
    return work(data, lot, note[1]) if data.rows else None


def _cut(reader: Reader, wanted: Callable[[Lot], Array] | None, place: Place, block: Block) -> Block:
    data, lot = reader.placed(place, block)
    return data.block(np.flatnonzero(wanted(lot)) if wanted and data.rows else np.arange(data.rows))


class _Labels(NamedTuple):
    """Those of a block in ascending order, each with its first row and its count."""

    labels: Array
    firsts: Array
    sizes: Array

    @classmethod
    def of(cls, labels: Array, codes: Array) -> "_Labels":
        present, firsts, sizes = np.unique(codes, return_index=True, return_counts=True)
        return cls(labels[present], firsts, sizes)


class _Glance(NamedTuple):
    rows: int
    truth: Array
    heaviest: float
    classes: _Labels | None
    groups: _Labels | None


def _glance(reader: Reader, block: Block) -> _Glance:
    if not (data := reader.data(block)).rows:
        return _Glance(0, data.truth, 0.0, None, None)
    some = np.r_[0 : data.rows : data.rows // _SAMPLE_ROWS + 1, np.abs(data.truth).argmax(axis=0)]
    classes = None if data.classes is None else _Labels.of(data.classes, data.truth)
    groups = None if block.get("groups") is None else _Labels.of(*data.groups(block["groups"]))
    return _Glance(data.rows, data.truth[some], data.heaviest, classes, groups)


def _numbered(parts: list[_Labels | None], labels: Array) -> tuple[Array, Array, list[Array]]:
    """Number the labels by their first rows. Returns the size at each number, their numbers, and those of each part."""
    numbers, sizes, count, owns = np.full(len(labels), -1), np.zeros(len(labels), np.intp), 0, []
    for part in parts:
        places = np.searchsorted(labels, part.labels) if part else np.zeros(0, np.intp)
        if part:
            new = (by_time := places[np.argsort(part.firsts)])[numbers[by_time] < 0]
            numbers[new], count = count + np.arange(len(new)), count + len(new)
            sizes[numbers[places]] += part.sizes
        owns.append(numbers[places])
    return sizes, numbers, owns
