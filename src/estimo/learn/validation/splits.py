"""Which rows are fitted and which are held out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, as_probability, whole_number
from estimo.learn.labelled import read_labels
from estimo.learn.validation.data import Data
from estimo.lstsq.columns import Columns

_MOST = 2**32
_KINDS = (
    'a number, "loo", es.learn.KFold, HoldOut, Grouped or TimeOrdered, a scikit-learn splitter, '
    "or a list of pairs (training rows, held-out rows)"
)


@dataclass(frozen=True)
class Folds:
    """The held-out rows of each fold. Without `trains`, a fold is fitted to all the others."""

    label: str
    rows: int
    tests: Sequence[Array] | Array
    trains: Sequence[Array] | None = None

    def __len__(self) -> int:
        return len(self.tests)

    def train(self, fold: int) -> Array:
        return np.delete(np.arange(self.rows), self.tests[fold]) if self.trains is None else self.trains[fold]

    @property
    def leaves_one_out(self) -> bool:
        """Whether fold i is row i."""
        return isinstance(self.tests, np.ndarray)


class Split(ABC):
    """A way to divide rows into folds."""

    @abstractmethod
    def folds(self, data: Data) -> Folds: ...


def dealing_order(data: Data, seed: int) -> Array:
    """The rows at random, such that any run of them has about the classes' shares."""
    order = np.random.default_rng(whole_number(seed, "seed", 0, _MOST)).permutation(data.rows)
    if data.strata is None:
        return order
    order, counts = order[np.argsort(data.strata[order], kind="stable")], np.bincount(data.strata)
    return order[np.argsort(np.concatenate([(np.arange(count) + 0.5) / count for count in counts]), kind="stable")]


def _members(fold_of_row: Array, count: int) -> list[Array]:
    order = np.argsort(fold_of_row.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(fold_of_row, minlength=count))[:-1])


def _fold_count(k: Any, least: int, most: int, things: str) -> int:
    if (count := whole_number(k, "The number of folds", least, _MOST)) > most:
        raise DataError(f"{count} folds are too many for {things}. Use fewer folds, or add data.")
    return count


@dataclass(frozen=True)
class KFold(Split):
    """Each of k parts is held out in turn. They are drawn at random, class by class, or else are runs of rows."""

    k: int = 10
    shuffle: bool = True
    seed: int = 0

    def folds(self, data: Data) -> Folds:
        k = _fold_count(self.k, 2, data.rows, f"{data.rows} rows")
        if not self.shuffle:
            return Folds(f"{k} consecutive folds", data.rows, np.array_split(np.arange(data.rows), k))
        order, fold_of_row = dealing_order(data, self.seed), np.empty(data.rows, np.intp)
        if data.strata is not None:
            order = order[np.argsort(data.strata[order], kind="stable")]
        fold_of_row[order] = np.arange(data.rows) % k
        return Folds(f"{k} folds", data.rows, _members(fold_of_row, k))


@dataclass(frozen=True)
class LeaveOneOut(Split):
    """Each row is held out in turn."""

    def folds(self, data: Data) -> Folds:
        return Folds("leave-one-out", data.rows, np.arange(data.rows)[:, None])


@dataclass(frozen=True)
class HoldOut(Split):
    """A share of the rows is held out once. They are drawn at random, class by class, or else are the last."""

    fraction: float = 0.25
    shuffle: bool = True
    seed: int = 0

    def folds(self, data: Data) -> Folds:
        count = int(np.clip(round(as_probability(self.fraction, "fraction") * data.rows), 1, data.rows - 1))
        rows = dealing_order(data, self.seed) if self.shuffle else np.arange(data.rows)
        return Folds("hold-out", data.rows, [np.sort(rows[-count:])])


@dataclass(frozen=True, eq=False)
class Grouped(Split):
    """Rows with the same label in `groups` are held out together: in k folds, or by default a fold for each group."""

    groups: Any
    k: int | None = None

    def folds(self, data: Data) -> Folds:
        codes = read_labels(self.groups, Columns(data.given[0], "X", text_allowed=True), "groups")[1][data.kept]
        _, firsts, codes, sizes = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            raise DataError("All rows are in one group, so none can be held out. Give at least two groups.")
        k = len(sizes) if self.k is None else _fold_count(self.k, 2, len(sizes), f"{len(sizes)} groups")
        # The largest group left goes to the smallest fold.
        places, totals = np.argsort(np.argsort(firsts)), np.zeros(k)
        for group in np.lexsort((firsts, -sizes)).tolist() if k < len(sizes) else ():
            places[group] = totals.argmin()
            totals[places[group]] += sizes[group]
        return Folds(f"{k} folds of {len(sizes)} groups", data.rows, _members(places[codes], k))


@dataclass(frozen=True)
class TimeOrdered(Split):
    """The last k of k + 1 equal runs of rows are each predicted from earlier rows alone.

    `gap` rows before each run are left out, and `window` limits the fit to so many of the latest.
    """

    k: int = 5
    gap: int = 0
    window: int | None = None

    def folds(self, data: Data) -> Folds:
        k, rows = _fold_count(self.k, 1, data.rows - 1, f"{data.rows} rows in order of time"), np.arange(data.rows)
        gap, length = whole_number(self.gap, "gap", 0, _MOST), data.rows // (k + 1)
        window = data.rows if self.window is None else whole_number(self.window, "window", 1, _MOST)
        starts = range(data.rows - k * length, data.rows, length)
        if starts[0] <= gap:
            raise DataError(f"A gap of {gap} leaves none of the first {starts[0]} rows to fit. Use fewer folds.")
        trains = [rows[: start - gap][-window:] for start in starts]
        return Folds(f"{k} folds in order of time", data.rows, [rows[at : at + length] for at in starts], trains)


def as_folds(folds: Any, groups: Any, seed: int, data: Data) -> Folds:
    """What the arguments `folds`, `groups` and `seed` stand for."""
    is_number = isinstance(folds, int | float | np.number)
    is_loo = isinstance(folds, str) and folds == "loo"
    if groups is not None and (is_number or is_loo or folds is None):
        each = Grouped(groups, folds if is_number else None).folds(data)
        return Grouped(groups, 10).folds(data) if folds is None and len(each) > 10 else each
    if not isinstance(folds, str) and hasattr(folds, "split"):
        try:
            pairs = list(folds.split(*data.given, **{} if groups is None else {"groups": groups}))
        except (TypeError, ValueError) as error:
            raise DataError(f"The splitter {folds!r:.60} cannot divide these rows: {error}") from error
        return _listed(pairs, data)
    if groups is not None:
        raise DataError(f'groups cannot be used with folds={folds!r:.60}. Give folds as a number, or as "loo".')
    if is_number or folds is None:
        return KFold(folds if is_number else min(10, data.rows), seed=seed).folds(data)
    if isinstance(folds, KFold | HoldOut) and not folds.seed:
        folds = replace(folds, seed=seed)
    if is_loo or isinstance(folds, Split):
        return (LeaveOneOut() if is_loo else folds).folds(data)
    return _listed(folds, data)


def _listed(given: Any, data: Data) -> Folds:
    try:
        pairs = [(np.asarray(train), np.asarray(test)) for train, test in given]
    except (TypeError, ValueError):
        raise DataError(f"folds must be {_KINDS}, not {given!r:.60}.") from None
    if not pairs:
        raise DataError(f"folds is empty. Give {_KINDS}.")
    places = np.full(data.offered, -1)
    places[data.kept] = np.arange(data.rows)
    trains, tests, complements = [], [], True
    for fold, pair in enumerate(pairs):
        train, test = (_row_list(rows, fold, places) for rows in pair)
        is_held = np.zeros(data.rows, bool)
        is_held[test] = True
        if is_held[train].any():
            row = data.kept[train[is_held[train].argmax()]]
            raise DataError(f"Fold {fold} both fits row {row} and holds it out (counting from 0). Keep the two apart.")
        complements &= is_held.sum() == len(test) and np.array_equal(train, np.flatnonzero(~is_held))
        trains.append(train)
        tests.append(test)
    return Folds(f"{len(tests)} given fold{'s' * (len(tests) > 1)}", data.rows, tests, None if complements else trains)


def _row_list(rows: Array, fold: int, places: Array) -> Array:
    rows = np.flatnonzero(rows) if rows.dtype == bool and rows.shape == places.shape else rows
    if rows.size and (rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= len(places)):
        raise DataError(f"Fold {fold} (counting from 0) must list rows by their numbers, from 0 to {len(places) - 1}.")
    found = places[rows.astype(np.intp)]
    if not (found >= 0).any():
        raise DataError(f"Fold {fold} (counting from 0) has no rows to fit, or none to hold out.")
    return found[found >= 0]
