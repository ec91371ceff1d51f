"""The Gram matrix of each class. They hold all that a Gaussian classifier needs, and merge across parts of the data."""

from functools import reduce
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from estimo.engines.gaussian.algebra import lengths
from estimo.engines.gaussian.samples import mean_and_root
from estimo.errors import DataError
from estimo.inputs import Array, read_only
from estimo.kernels.classes import add_by_class
from estimo.kernels.gram import ROUNDING
from estimo.learn.classifier import require_classes
from estimo.learn.labelled import Features, check_rows, joined_labels, read_labels
from estimo.lstsq.columns import Columns, spans
from estimo.lstsq.gram import Gram
from estimo.lstsq.summing import MOST_COLUMNS, least_rows
from estimo.parallel import share

_MOST_SUMS, _TRAY_ROWS, _BAND = 2**27, 512, 32


class ClassMoments(NamedTuple):
    counts: Array
    means: Array
    roots: Array
    """For each class, a factor of its covariance, or a single column of standard deviations."""
    rounding: Array
    """The relative precision of each column."""


class ClassSums(NamedTuple):
    """For each band of columns, the Gram matrix of each class. Independent columns need no products across bands."""

    bands: list[list[Gram]]
    is_complex: bool
    diagonal: bool

    def merged(self, other: "ClassSums") -> "ClassSums":
        """Those of the rows of both, which have the same columns and classes. A class may be empty in either."""
        pairs = zip(self.bands, other.bands, strict=True)
        return self._replace(bands=[list(map(Gram.merged, ours, theirs)) for ours, theirs in pairs])

    def moments(self) -> ClassMoments:
        means, roots = [], []
        for band in self.bands:
            mean, root = map(np.array, zip(*(mean_and_root(gram.copy()) for gram in band), strict=True))
            if self.is_complex:
                mean, root = mean.view(complex), root[:, ::2] + 1j * root[:, 1::2]
            means.append(mean)
            roots.append(np.array([lengths(own)[:, None] for own in root]) if self.diagonal else root)
        rounding = np.concatenate([band[0].frame[ROUNDING, 1 :: 1 + self.is_complex] for band in self.bands])
        return ClassMoments(
            np.array([gram.rows for gram in self.bands[0]]), np.hstack(means), np.hstack(roots), rounding
        )


class LabelledSums(NamedTuple):
    """Those of the classes that some rows hold."""

    features: Features
    classes: Array
    sums: ClassSums

    def merged(self, later: "LabelledSums") -> "LabelledSums":
        if self.features != later.features:
            raise DataError("The parts of X have different columns, or only some are complex. Give each the same.")
        classes = read_only(require_classes(joined_labels([self.classes, later.classes]), 1))
        return LabelledSums(self.features, classes, self._among(classes).merged(later._among(classes)))

    def _among(self, classes: Array) -> ClassSums:
        places, bands = np.searchsorted(classes, self.classes).tolist(), []
        for band in self.sums.bands:
            grams, empty = dict(zip(places, band, strict=True)), Gram.empty(band[0].frame[ROUNDING, 1:])
            bands.append([grams.get(place, empty) for place in range(len(classes))])
        return self.sums._replace(bands=bands)


class _Trays:
    """The Gram matrix of each class in one band, and the rows that wait to be added to it."""

    def __init__(self, rounding: Array, count: int, rows: int) -> None:
        empty, size = Gram.empty(rounding), len(rounding)
        self._sums, self._frames = np.zeros((count, *empty.sums.shape)), np.tile(empty.frame, (count, 1, 1))
        self._trays, self._filled = (
            np.empty((count, min(_TRAY_ROWS, rows // count + 8), size)),
            np.zeros(count, np.intp),
        )
        self._columns = np.full((count, size, 2), 8 * size, np.intp)
        starts = self._trays.ctypes.data + self._trays.strides[0] * np.arange(count)
        self._columns[..., 0] = starts[:, None] + 8 * np.arange(size)

    def add(self, rows: Array, codes: Array) -> bool:
        """No rows empty the trays. False if a value is unusable."""
        held = self._sums, self._frames, self._trays, self._filled, self._columns
        return add_by_class(_frozen(rows), _frozen(codes), *held)

    def grams(self) -> list[Gram]:
        return list(map(Gram, self._sums, self._frames))


def sum_classes(inputs: Columns, features: Features, codes: Array, count: int, diagonal: bool) -> ClassSums:
    """`codes` holds the class of each row, from 0 up to `count`."""
    size = len(rounding := np.repeat(inputs.rounding, 1 + features.is_complex))
    width = min(size, _BAND) if diagonal else size
    if width >= MOST_COLUMNS or count * size * width > _MOST_SUMS:
        most = _MOST_SUMS // (count * width) if diagonal else min(MOST_COLUMNS - 1, isqrt(_MOST_SUMS // count))
        raise DataError(
            f"X has {size:,} real columns, and the limit for {count:,} classes is {most:,}. "
            f"Use fewer{', or pass diagonal=True' * (not diagonal)}."
        )
    bands = [slice(start, start + width) for start in range(0, size, width)]

    def add_part(first: int, last: int) -> ClassSums:
        trays = [_Trays(rounding[band], count, last - first) for band in bands]
        for start, stop in [*spans(first, last, size, 2**19), (last, last)]:
            rows = features.rows(inputs, start, stop).view(float)
            if not all(own.add(rows[:, band], codes[start:stop]) for own, band in zip(trays, bands, strict=True)):
                for top, bottom in spans(first, last, size):
                    check_rows(inputs, features.rows(inputs, top, bottom), top)
        return ClassSums([own.grams() for own in trays], features.is_complex, diagonal)

    return reduce(ClassSums.merged, share(add_part, inputs.rows, least_rows(width) + _TRAY_ROWS * count))


def sum_labelled(block: dict[str, Any], diagonal: bool) -> LabelledSums | None:
    """The sums of X by the labels y. None if there are no rows."""
    inputs = Columns(block["X"], "X")
    classes, codes = read_labels(block["y"], inputs)
    if not inputs.rows:
        return None
    features, count = Features.of(inputs), len(require_classes(classes, 1))
    with np.errstate(all="ignore"):
        return LabelledSums(features, classes, sum_classes(inputs, features, codes, count, diagonal))


def _frozen(array: Array) -> Array:
    """A contiguous view that cannot be written to, so that one compiled kernel serves all arrays."""
    return read_only(np.ascontiguousarray(array).view())
