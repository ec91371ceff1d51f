"""The ROC of labelled scores."""

from functools import cached_property
from typing import Any

import numpy as np

from estimo.detect.curves import OperatingPoint, Roc
from estimo.errors import DataError, listing
from estimo.inputs import Array, as_numbers, as_priors, as_probability
from estimo.lazy import special
from estimo.parallel import share

_LARGE = 2**15
"""From this many scores on, the kernels pay."""
_SAMPLE, _SLOTS = 2048, 2**14
Curve = tuple[Array, Array, Array, float]
"""pfa, pd, the thresholds and the area."""


class ScoreRoc(Roc):
    """`sizes` are the classes' total weights, and `squares` their squared weights at each step, unless all are 1."""

    _title = "ROC of the scores"

    def __init__(self, curve: Curve, sizes: Array, squares: Array | None = None) -> None:
        super().__init__(*curve)
        self._sizes, self._squares = sizes, squares

    @cached_property
    def _variance(self) -> tuple[float, float]:
        """DeLong's, of the AUC, and the effective size of the smaller class."""
        variance, counts = 0.0, []
        for place, (own, other) in enumerate([(self._pfa, self._pd), (self._pd, 1 - self._pfa)]):
            size = self._sizes[place]
            squares = np.diff(own) / size if self._squares is None else self._squares[place] / size**2
            counts.append(1 / squares.sum())
            spread = squares @ ((other[1:] + other[:-1]) / 2 - self._auc) ** 2
            variance += spread / (1 - squares.sum()) if counts[-1] > 1 + 1e-9 else np.inf
        return variance, min(counts)

    @property
    def auc_stderr(self) -> float:
        """DeLong's standard error. It is infinite if a class has one score only."""
        return float(self._variance[0] ** 0.5)

    def auc_interval(self, level: float = 0.95) -> tuple[float, float]:
        """DeLong's, on the scale of log odds, which keeps it within 0 and 1."""
        tail, auc = (1 - as_probability(level, "level")) / 2, self.auc
        if not 0 < self.auc_stderr < np.inf or auc in (0, 1):
            # No variation was seen. Were more pairs than this to differ, so many would rarely all agree.
            reach = 1 - tail ** (1 / self._variance[1])
            return float(auc * (1 - reach)), float(auc + reach * (1 - auc))
        reach = -special.ndtri(tail) * self.auc_stderr / (auc * (1 - auc))
        return float(special.expit(special.logit(auc) - reach)), float(special.expit(special.logit(auc) + reach))

    def _within(self, pfa: float) -> OperatingPoint:
        return self._last_within(pfa)

    def _cheapest(self, costs: Array, priors: Any) -> OperatingPoint:
        return self._least_cost(costs, self._sizes if priors is None else as_priors(priors, 2))


def roc_from_scores(labels: Any, scores: Any, weights: Any = None, *, positive: Any = None) -> ScoreRoc:
    """The curve of a score that tends to be higher under hypothesis 1. Equal scores make one straight stretch.

    Labels are 0 and 1, -1 and 1, or booleans. With any others, `positive` names that of hypothesis 1. `weights` are
    relative, so their unit changes nothing.
    """
    values, is_one = _column(as_numbers(scores, "scores"), "scores"), _is_positive(labels, positive)
    if len(values) != len(is_one):
        raise DataError(f"There are {len(is_one):,} labels and {len(values):,} scores. Give one label for each score.")
    if values.dtype.kind == "c":
        raise DataError("The scores are complex. Take their real part or their magnitude.")
    if weights is not None:
        weights = _weights(weights, len(values))
        if not weights.all():
            values, is_one, weights = values[weights > 0], is_one[weights > 0], weights[weights > 0]
    if not len(values):
        raise DataError(f"There are no scores{'' if weights is None else ' with any weight'}.")
    if (ones := int(np.count_nonzero(is_one))) in (0, len(values)):
        found = f"The scores{'' if weights is None else ' that have weight'} are of one class only, {int(ones > 0)}."
        raise DataError(f"{found} An ROC needs scores of both classes.")
    is_exact = values.dtype.kind in "bf" or max(-int(values.min()), int(values.max())) < 2**53
    if weights is None and is_exact and len(values) >= _LARGE:
        values, is_one = np.ascontiguousarray(values, float), np.ascontiguousarray(is_one)
        curve = _by_counting(values, is_one) or _by_merging(values, is_one, ones)
        found_roc = ScoreRoc(curve, np.array([len(values) - ones, ones])) if curve else None
    else:
        found_roc = _by_ordering(values, is_one, weights)
    if found_roc is None:
        row = np.isnan(as_numbers(scores, "scores")).argmax()
        raise DataError(f"The score in row {row} is missing (NaN). Correct it or leave it out.")
    return found_roc


def _column(array: Array, name: str) -> Array:
    if array.ndim not in (1, 2) or array.shape[1:] not in ((), (1,)):
        raise DataError(f"{name} must hold one value for each case, but has shape {array.shape}.")
    return array.ravel()


def _is_positive(labels: Any, positive: Any) -> Array:
    if np.ma.is_masked(labels):
        raise DataError(f"The label in row {labels.mask.argmax()} is missing. Correct it or leave it out.")
    array = _column(np.asarray(labels), "labels")
    if array.dtype.kind == "b" and positive is None:
        return array
    if array.dtype.kind in "iu" and positive is None and len(array) and array.min() == 0 and array.max() == 1:
        return array.astype(bool)
    if array.dtype.kind == "O":
        array = np.array(
            [label if isinstance(label, str | int | float | np.generic) else np.nan for label in array], object
        )
    for row in np.flatnonzero(array != array)[:1]:
        raise DataError(f"The label in row {row} is missing. Correct it or leave it out.")
    is_one = array == (1 if positive is None else positive)
    others = array[~is_one]
    if positive is None and len(others) and not ((others == others[0]).all() and others[0] in (0, -1)):
        raise DataError(
            f"The labels are {listing(map(repr, dict.fromkeys(array.tolist())))}, but must be 0 and 1, or -1 and 1. "
            "Name the label of hypothesis 1 with positive=."
        )
    return is_one


def _weights(weights: Any, count: int) -> Array:
    array = _column(as_numbers(weights, "weights"), "weights")
    if len(array) != count or array.dtype.kind == "c":
        raise DataError(f"weights must be {count:,} real numbers, one for each score.")
    for row in np.flatnonzero(~((array >= 0) & (array < np.inf)))[:1]:
        raise DataError(f"The weight in row {row} is {array[row]}, but must be finite and not negative.")
    return array.astype(float) / (float(array.max(initial=0)) or 1)


def _by_ordering(values: Array, is_one: Array, weights: Array | None) -> ScoreRoc | None:
    order = np.argsort(values)[::-1]
    values, is_one = values[order], is_one[order]
    if np.isnan(values[0]):
        return None
    starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
    amounts = np.array([~is_one, is_one]) * (1.0 if weights is None else weights[order])

    def by_step(each: Array) -> Array:
        return each if len(starts) == len(values) else np.add.reduceat(each, starts, axis=1)

    steps, sums = by_step(amounts), np.zeros((2, len(starts) + 1))
    sizes = np.cumsum(steps, axis=1, out=sums[:, 1:])[:, -1].copy()
    auc = steps[0] @ (sums[1, 1:] + sums[1, :-1]) / (2 * sizes[0] * sizes[1])
    sums /= sizes[:, None]
    curve = sums[0], sums[1], np.concatenate([[np.inf], values[starts]]), min(auc, 1.0)
    return ScoreRoc(curve, sizes, None if weights is None else by_step(amounts**2))


def _by_counting(values: Array, is_one: Array) -> Curve | None:
    """Scores that take few values need no sorting. None if they take many, or if one is missing."""
    from estimo.kernels.ranks import count_ties

    if len(np.unique(sample := values[:: len(values) // _SAMPLE])) > 0.8 * len(sample):
        return None

    def count(start: int, stop: int) -> Array | None:
        table = np.zeros((_SLOTS, 4), np.uint64)
        is_whole = count_ties(values[start:stop].view(np.uint64), is_one[start:stop], table)
        return table[table[:, 1] > 0] if is_whole else None

    parts = share(count, len(values), 8 * _LARGE)
    if len(tables := [table for table in parts if table is not None]) < len(parts):
        return None
    rows = np.vstack(tables)
    found = _by_ordering(
        np.repeat(rows[:, 0], 2).view(float), np.tile([False, True], len(rows)), rows[:, 2:].ravel() * 1.0
    )
    return (found.pfa, found.pd, found.thresholds, found.auc) if found else None


def _by_merging(values: Array, is_one: Array, ones: int) -> Curve | None:
    """Each class is sorted by itself, which needs no permutation, and the two are merged in runs."""
    from estimo.kernels.ranks import merge, separate  # it loads Numba, which small jobs never need

    count, least = len(values), 4 * _LARGE
    both = np.empty(count)
    classes = both[: count - ones], both[count - ones :]

    def deal(start: int, stop: int) -> None:
        before = np.count_nonzero(is_one[:start])
        separate(values[start:stop], is_one[start:stop], both, start - before, count - ones + before)

    def sort(start: int, stop: int) -> None:
        for own in classes[start:stop]:
            own.sort()

    share(deal, count, least)
    share(sort, 2, 1 if count >= least else 2)
    if np.isnan(classes[0][-1]) or np.isnan(classes[1][-1]):
        return None
    larger, curve = max(classes, key=len), np.empty((3, count + 1))
    curve[:, 0] = 0, 0, np.inf

    def run(start: int, stop: int) -> tuple[int, int, float]:
        """The scores between two of the larger class's, so that no tie is parted."""
        (low0, low1), (high0, high1) = (
            [int(np.searchsorted(own, larger[at])) if 0 < at < len(larger) else len(own) * (at > 0) for own in classes]
            for at in (start, stop)
        )
        first = count + 1 - high0 - high1
        points, area = merge(*classes, low0, high0, low1, high1, *curve[:, first:])
        return first, points, area

    filled, pairs = 1, 0.0
    for first, points, area in share(run, len(larger), least)[::-1]:
        if first > filled:  # ties left a gap
            curve[:, filled : filled + points] = curve[:, first : first + points]
        filled, pairs = filled + points, pairs + area
    pfa, pd, thresholds = curve[:, :filled] if 2 * filled > count else curve[:, :filled].copy()
    return pfa, pd, thresholds, pairs / (2.0 * ones * (count - ones))
