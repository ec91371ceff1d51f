"""Which rows are fitted and which are held out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, as_probability, whole_number
from estimo.learn.validation.data import Data, by_first_rows
from estimo.learn.validation.dealing import MOST, Lot, Population, dealing_order, inverse, is_one_pack, shuffled_places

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


class Deal(NamedTuple):
    """The folds of rows that may come in blocks. Without `trains`, a fold is fitted to all the other rows."""

    label: str
    count: int  # type: ignore[assignment]
    held: Callable[[Lot], Array]
    """The fold that holds out each row, or -1."""
    trains: list[range] | None = None

    def members(self, lot: Lot) -> dict[int, Array]:
        """The rows of each fold that has any in the lot."""
        codes = (self.held(lot) + 1).astype(np.min_scalar_type(self.count))
        parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return {fold: rows for fold, rows in enumerate(parts, -1) if len(rows)}

    def fits(self, fold: int, lot: Lot) -> Array:
        if self.trains is None:
            return self.held(lot) != fold
        return (lot.places >= self.trains[fold].start) & (lot.places < self.trains[fold].stop)


class Split(ABC):
    """A way to divide rows into folds."""

    @abstractmethod
    def deal(self, whole: Population) -> Deal: ...

    def folds(self, data: Data) -> Folds:
        strata, groups = data.strata, self._groups(data)
        sizes = [None if codes is None else np.bincount(codes) for codes in (strata, groups)]
        deal = self.deal(Population(data.rows, sizes[0], strata, sizes[1]))
        members = deal.members(Lot(0, data.rows, strata, None if sizes[0] is None else 0 * sizes[0], groups))
        trains = [np.arange(rows.start, rows.stop) for rows in deal.trains] if deal.trains else None
        return Folds(deal.label, data.rows, [members[fold] for fold in range(deal.count)], trains)

    def _groups(self, data: Data) -> Array | None:
        return None


def _fold_count(k: Any, least: int, most: int, things: str) -> int:
    if (count := whole_number(k, "The number of folds", least, MOST)) > most:
        raise DataError(f"{count} folds are too many for {things}. Use fewer folds, or add data.")
    return count


@dataclass(frozen=True)
class KFold(Split):
    """Each of k parts is held out in turn. They are drawn at random, class by class, or else are runs of rows."""

    k: int = 10
    shuffle: bool = True
    seed: int = 0

    def deal(self, whole: Population) -> Deal:
        k, seed = _fold_count(self.k, 2, whole.rows, f"{whole.rows} rows"), self.seed
        if self.shuffle:
            return Deal(f"{k} folds", k, lambda lot: shuffled_places(whole, lot, seed) % k)
        ends = np.cumsum(whole.rows // k + (np.arange(k) < whole.rows % k))
        return Deal(f"{k} consecutive folds", k, lambda lot: np.searchsorted(ends, lot.places, "right"))


@dataclass(frozen=True)
class LeaveOneOut(Split):
    """Each row is held out in turn."""

    label: ClassVar[str] = "leave-one-out"

    def deal(self, whole: Population) -> Deal:
        return Deal(self.label, whole.rows, lambda lot: lot.places)

    def folds(self, data: Data) -> Folds:
        return Folds(self.label, data.rows, np.arange(data.rows)[:, None])


@dataclass(frozen=True)
class HoldOut(Split):
    """A share of the rows is held out once. They are drawn at random, class by class, or else are the last."""

    fraction: float = 0.25
    shuffle: bool = True
    seed: int = 0

    def deal(self, whole: Population) -> Deal:
        rows = whole.rows
        count = int(np.clip(round(as_probability(self.fraction, "fraction") * rows), 1, rows - 1))

        def is_held(lot: Lot) -> Array:
            if not self.shuffle:
                return lot.places >= rows - count
            if is_one_pack(whole):
                return inverse(dealing_order(rows, whole.strata, self.seed))[lot.places] >= rows - count
            return shuffled_places(whole, lot, self.seed) * count % rows < count  # evenly spaced places

        return Deal("hold-out", 1, lambda lot: is_held(lot) - 1)


@dataclass(frozen=True, eq=False)
class Grouped(Split):
    """Rows with the same label in `groups` are held out together: in k folds, or by default a fold for each group."""

    groups: Any
    k: int | None = None

    def _groups(self, data: Data) -> Array:
        return by_first_rows(data.groups(self.groups)[1])

    def _count(self, groups: int) -> int:
        return groups if self.k is None else _fold_count(self.k, 2, groups, f"{groups} groups")

    def deal(self, whole: Population) -> Deal:
        if (sizes := whole.group_sizes) is None or len(sizes) < 2:
            raise DataError("All rows are in one group, so none can be held out. Give at least two groups.")
        # The largest group left goes to the smallest fold.
        places, totals = np.arange(len(sizes)), np.zeros(k := self._count(len(sizes)))
        for group in np.argsort(-sizes, kind="stable").tolist() if k < len(sizes) else ():
            places[group] = totals.argmin()
            totals[places[group]] += sizes[group]
        return Deal(f"{k} folds of {len(sizes)} groups", k, lambda lot: places[lot.groups])


class _UsualGroups(Grouped):
    def _count(self, groups: int) -> int:
        return min(groups, 10)


@dataclass(frozen=True)
class TimeOrdered(Split):
    """The last k of k + 1 equal runs of rows are each predicted from earlier rows alone.

    `gap` rows before each run are left out, and `window` limits the fit to so many of the latest.
    """

    k: int = 5
    gap: int = 0
    window: int | None = None

    def deal(self, whole: Population) -> Deal:
        rows = whole.rows
        k = _fold_count(self.k, 1, rows - 1, f"{rows} rows in order of time")
        gap, length = whole_number(self.gap, "gap", 0, MOST), rows // (k + 1)
        window = rows if self.window is None else whole_number(self.window, "window", 1, MOST)
        starts = range(rows - k * length, rows, length)
        if starts[0] <= gap:
            raise DataError(f"A gap of {gap} leaves none of the first {starts[0]} rows to fit. Use fewer folds.")
        trains = [range(start - gap)[-window:] for start in starts]
        return Deal(
            f"{k} folds in order of time", k, lambda lot: np.maximum((lot.places - starts[0]) // length, -1), trains
        )


def groups_of(folds: Any, groups: Any) -> Any:
    return folds.groups if isinstance(folds, Grouped) else groups


def is_listed(folds: Any) -> bool:
    """Whether the folds come as lists of rows, from a splitter or as they are."""
    return not (
        isinstance(folds, int | float | np.number | Split | None) or (isinstance(folds, str) and folds == "loo")
    )


def as_split(folds: Any, groups: Any, seed: int, rows: int) -> Split:
    """What the arguments `folds`, `groups` and `seed` stand for, unless the folds are listed."""
    if groups is not None and not isinstance(folds, Split):
        return _UsualGroups(groups) if folds is None else Grouped(groups, None if isinstance(folds, str) else folds)
    _refuse_groups(folds, groups)
    if isinstance(folds, KFold | HoldOut) and not folds.seed:
        return replace(folds, seed=seed)
    if isinstance(folds, Split | str):
        return folds if isinstance(folds, Split) else LeaveOneOut()
    return KFold(min(10, rows) if folds is None else folds, seed=seed)


def as_folds(folds: Any, groups: Any, seed: int, data: Data) -> Folds:
    if not is_listed(folds):
        return as_split(folds, groups, seed, data.rows).folds(data)
    if isinstance(folds, str) or not hasattr(folds, "split"):
        _refuse_groups(folds, groups)
        return _listed(folds, data)
    try:
        pairs = list(folds.split(*data.given, **{} if groups is None else {"groups": groups}))
    except (TypeError, ValueError) as error:
        raise DataError(f"The splitter {folds!r:.60} cannot divide these rows: {error}") from error
    return _listed(pairs, data)


def _refuse_groups(folds: Any, groups: Any) -> None:
    if groups is not None:
        raise DataError(f'groups cannot be used with folds={folds!r:.60}. Give folds as a number, or as "loo".')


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
