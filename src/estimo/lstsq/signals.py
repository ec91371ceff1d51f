"""Signals along the rows in use, gone through in stretches that come with their recent past."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.parallel import share, thread_count
from estimo.parts.base import R
from estimo.parts.merging import merged, total

Tables: TypeAlias = Callable[[Any, int], Iterator[tuple[Array, Array]]]
"""For each span of a part: an array with a row for each signal, and the numbers within the part of the rows in use.

The array starts with room for so many earlier values.
"""
_LONG_PAST, _MOST_PAST = 1024, 2**24


class Stretch(NamedTuple):
    """Time is the last axis. `padded` starts with earlier values, which are zero before time 0."""

    padded: Array
    start: int
    rows: Array
    """The number of each row, as the user would count it."""

    @property
    def stop(self) -> int:
        return self.start + len(self.rows)

    @property
    def depth(self) -> int:
        return self.padded.shape[-1] - len(self.rows)

    @property
    def values(self) -> Array:
        return self.padded[..., -len(self.rows) :]

    @property
    def times(self) -> Array:
        """Those of `padded`."""
        return np.arange(self.start - self.depth, self.stop, dtype=float)

    def changed(self, change: "Callable[[Stretch], Array]") -> "Stretch":
        return Stretch(change(self), self.start, self.rows)


class Source(Protocol):
    starts: list[int]

    def each(self, work: Callable[[Any], R]) -> Iterator[R]: ...

    def each_with(self, work: Callable[[Any, Any], R], notes: Sequence[Any]) -> Iterator[R]: ...


class Ranges:
    """Rows in memory as a `Source`: a range of at least `least` of them for each thread."""

    def __init__(self, rows: int, least: int) -> None:
        count = min(thread_count(), rows // least) if rows >= 2 * least else 1
        self._ranges, self.starts = list(pairwise(rows * k // count for k in range(count + 1))), [0] * count

    def each(self, work: Callable[[Any], R]) -> Iterator[R]:
        if len(self._ranges) == 1:
            return map(work, self._ranges)
        return self.each_with(lambda _, part: work(part), self.starts)

    def each_with(self, work: Callable[[Any, Any], R], notes: Sequence[Any]) -> Iterator[R]:
        pairs = list(zip(notes, self._ranges, strict=True))
        return chain(*share(lambda first, last: [work(*pair) for pair in pairs[first:last]], len(pairs), 1))


@dataclass(frozen=True)
class Signals:
    count: int
    _source: Source
    _tables: Tables
    _notes: list[tuple[Array, int, int]]
    """For each part: the values before it, its first time and its first row."""
    _changes: tuple[Callable[[Stretch], Array], ...] = ()
    _only: Stretch | None = None
    """A short record is held whole."""

    def then(self, change: Callable[[Stretch], Array]) -> "Signals":
        """The signals whose `padded` values are what `change` makes of a stretch of these."""
        if self._only:
            return replace(self, _only=self._only.changed(change))
        return replace(self, _changes=(*self._changes, change))

    def mixed(self, mix: Callable[[Array], Array], tables: Tables) -> "Signals":
        """Other signals, which `tables` gives directly, and which at each time are the `mix` of these."""
        if self._only:
            return self.then(lambda stretch: mix(stretch.padded))
        return replace(self, _tables=tables, _notes=[(mix(past), time, row) for past, time, row in self._notes])

    def total(self, work: Callable[[Stretch], R]) -> R:
        """What `work` finds in every stretch, merged in order. The stretches are the same in each pass."""
        if self._only:
            return work(self._only)
        return total(self._source.each_with(partial(_go_through, self._tables, self._changes, work), self._notes))


def survey(
    source: Source, tables: Tables, depth: int, measure: Callable[[Array], R], describe: Callable[[Any], Any]
) -> tuple[Signals, R, Any]:
    """The signals with a past of `depth` values, the total `measure` of their tables, and a part's description."""
    is_held = isinstance(source, Ranges)

    def look(part: Any) -> tuple[Any, ...]:
        count, tail, found, only = 0, None, None, None
        for table, rows in tables(part, 0):
            tail, only = _latest(tail, table, depth), (table, rows) if is_held and not count else None
            count, found = count + len(rows), merged(found, measure(table))
        return count, tail, found, only, describe(part)

    tails, times, measured = list[Any]([None]), [0], cast(R, None)
    for count, tail, found, only, description in source.each(look):  # noqa: B007
        tails.append(tails[-1] if tail is None else _latest(tails[-1], tail, depth))
        times.append(times[-1] + count)
        measured = merged(measured, found)
        if depth > _LONG_PAST and not is_held and len(tails) * np.size(tails[-1]) > _MOST_PAST:
            raise DataError(f"So many lags would fill the memory for data in parts. Use fewer than {_LONG_PAST}.")
    zeros = np.zeros((0 if tails[-1] is None else len(tails[-1]), depth))
    notes = [
        (_latest(zeros, tail, depth), time, row)
        for tail, time, row in zip(tails[:-1], times, source.starts, strict=False)
    ]
    whole = Stretch(np.concatenate([zeros, only[0]], axis=1), 0, only[1]) if only and len(notes) == 1 else None
    return Signals(times[-1], source, tables, notes, (), whole), measured, description


def _latest(earlier: Array | None, later: Array | None, depth: int) -> Any:
    both = [part[:, -depth:] for part in (earlier, later) if part is not None]
    return np.concatenate(both, axis=1)[:, -depth:]


def _go_through(tables: Tables, changes: Any, work: Callable[[Stretch], R], note: Any, part: Any) -> R | None:
    (past, start, first), found = note, None
    for padded, rows in tables(part, past.shape[1]):
        padded[:, : -len(rows)] = past
        stretch = Stretch(padded, start, rows + first)
        past, start = padded[:, len(rows) :].copy(), stretch.stop
        for change in changes:
            stretch = stretch.changed(change)
        found = merged(found, work(stretch))
    return found
