"""The cells of a file or of a piece of one, each of which can be traced to its place."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain
from math import isfinite

import numpy as np
import polars as pl

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.io import times
from estimo.io.cells import Cells, Passed, counted
from estimo.io.columns import COMPLEX, MISSING, Column, as_series, others, resolve
from estimo.io.options import option
from estimo.parallel import each
from estimo.results import show

__all__ = ["File", "Passed", "Piece", "Table", "counted"]
_FILL_OR_DROP = "Fill it in, or pass --missing drop."
_NOUNS = {"time": "a time like those above it", "duration": "a duration like those above it"}


class Piece(ABC):
    """Consecutive rows of a file. It can be pickled, and loaded on any thread or in another process."""

    name: str
    columns: Sequence[Column]
    size: int
    is_first: bool
    row_noun: str = "line"
    file: int = 0
    time: str | None = None
    wanted: Sequence[str] | None = None

    @abstractmethod
    def cells(self, names: Sequence[str], as_text: bool = False) -> Cells: ...

    def load(self, columns: Sequence[str] | None = None) -> "Table":
        return Table([self], self.wanted if columns is None else columns)


class File(ABC):
    """One file, opened far enough to know its columns."""

    columns: Sequence[Column]
    notes: Sequence[str] = ()
    rate: float | None = None
    rows: int | None = None

    @abstractmethod
    def pieces(self, size: int) -> Iterator[Piece]:
        """At least one piece, each of about `size` bytes."""


class Table:
    """Consecutive pieces, loaded."""

    def __init__(self, pieces: Iterable[Piece], names: Sequence[str] | None = None) -> None:
        first = next(pieces := iter(pieces))
        self._path, self._time = first.name, first.time
        self._columns = {column.name: column for column in first.columns}
        self.names = list(self._columns if names is None else dict.fromkeys(map(self.resolve, names)))
        loaded = self.names or list(self._columns)[:1]
        pairs = each(lambda piece: (piece, self._load(piece, loaded)), chain([first], pieces))
        self._pieces, self._cells = [piece for piece, _ in pairs], [cells for _, cells in pairs]
        *self._starts, self.height = accumulate((len(cells.columns[loaded[0]]) for cells in self._cells), initial=0)
        self._converted: dict[str, tuple[pl.Series, Array]] = {}

    def _load(self, piece: Piece, names: Sequence[str], as_text: bool = False) -> Cells:
        """An empty row is no lost sample if the time column shows that none is lost."""
        cells = piece.cells(list(dict.fromkeys([*names, *filter(None, [self._time])])), as_text)
        if not (self._time and cells.lost):
            return cells
        clock, column = cells.columns[self._time], next(c for c in piece.columns if c.name == self._time)
        clock = _as_numbers(column.convert(clock) if clock.dtype == pl.String else clock)
        return cells.without(times.needless(clock.to_numpy(), cells.lost))

    def resolve(self, name: str) -> str:
        return name if name in self._columns else resolve(name, self._columns.values(), self._path)

    def others(self, names: Sequence[str]) -> list[str]:
        """The columns that are not among these."""
        return others(names, list(self._columns.values()), self._path)

    @cached_property
    def passed(self) -> Passed:
        total = sum((cells.passed for cells in self._cells), Passed())
        if self._time:
            clock, ends = _as_numbers(self._values(self._time)[0]).to_numpy(), [*self._starts[1:], self.height]
            for piece, start, end in zip(self._pieces, self._starts, ends, strict=True):
                total += Passed(spacing=times.Spacing.of(self._time, piece.name, clock[start:end]))
        return total

    @property
    def empty_lines(self) -> list[int]:
        """The lines of a signal that were taken as lost samples."""
        return [cells.line(row) for cells in self._cells for row in cells.lost]

    def elapsed(self, name: str) -> Array:
        """A time column with NaN for any bad cell. Timestamps count from the first, which keeps all their digits."""
        values = self._values(name)[0]
        if values.dtype == pl.Datetime and values.count():
            return times.seconds(values, values.drop_nulls().to_physical()[0]).to_numpy()
        numbers = _as_numbers(values).to_numpy()
        return np.where(np.abs(numbers) < 1e300, numbers, np.nan)

    def place(self, row: int) -> str:
        index = bisect_right(self._starts, row) - 1
        piece = self._pieces[index]
        return f"In {piece.name}, {piece.row_noun} {self._cells[index].line(row - self._starts[index])}"

    def _cell(self, row: int, name: str) -> str:
        is_counted = self._pieces[0].is_first and not self._pieces[0].file and self._pieces[0].row_noun == "line"
        return f"{self.place(row)}{f' (data row {row}, counting from 0)' * is_counted}, column {show(name)},"

    def _parts(self, name: str, as_text: bool = False) -> list[pl.Series]:
        return [
            cells.columns[name]
            if name in cells.columns and (cells.columns[name].dtype == pl.String or not as_text)
            else self._load(piece, [name], as_text).columns[name]
            for piece, cells in zip(self._pieces, self._cells, strict=True)
        ]

    def _values(self, name: str) -> tuple[pl.Series, Array]:
        """The values of a column, and the rows whose text is none."""
        if name not in self._converted:
            columns = [next(column for column in piece.columns if column.name == name) for piece in self._pieces]
            if doubt := next((column.doubt for column in columns if column.doubt), None):
                raise DataError(doubt)
            parts, bad = self._parts(name), [np.empty(0, int)]
            texts = {index: part for index, part in enumerate(parts) if part.dtype == pl.String}
            for index, values in each(lambda index: (index, columns[index].convert(texts[index])), texts):
                parts[index] = values
                if values.null_count() > texts[index].null_count():
                    rows = (values.is_null() & ~texts[index].is_in(MISSING)).arg_true()
                    bad.append(rows.to_numpy().astype(int) + self._starts[index])
            self._converted[name] = _joined(parts, name), np.concatenate(bad)
        return self._converted[name]

    def _text(self, name: str) -> pl.Series:
        return _joined([part.cast(pl.String) for part in self._parts(name, as_text=True)], name)

    def _refuse_text(self, name: str, advice: str) -> None:
        if len(bad := self._values(name)[1]):
            cell, column = self._text(name)[row := int(bad[0])], self._columns[name]
            for mark in ".,":
                if column.kind == "number" and column._replace(decimal=mark).convert(pl.Series([cell])).count():
                    advice = (
                        f"Correct it, or if its mark is the decimal one throughout, pass {option('decimal', mark)}."
                    )
                    advice += f" If it marks thousands, pass {option('thousands', mark)}." * (cell[-4:-3] == mark)
            if row >= self.height - 1 > 0 and self._pieces[-1].row_noun == "line":
                advice += f" If the row is no part of the table, pass {option('footer', 1)}."
            noun = _NOUNS.get(column.kind, "a number")
            raise DataError(f"{self._cell(row, name)} holds {cell[:40]!r}, which is not {noun}. {advice}")

    def frame(self, text: Collection[str] = ()) -> pl.DataFrame:
        """Every column as what it mostly holds, but those named as `text`."""
        columns, text = {}, set(map(self.resolve, text))
        for name in self.names:
            if name in text or self._columns[name].kind == "text" or self._is_mostly_text(name):
                columns[name] = self._text(name)
            else:
                self._refuse_text(name, f"Correct it, or keep the column as it is with text=[{name!r}].")
                columns[name] = _for_users(self._values(name)[0])
        return pl.DataFrame(columns)

    def _is_mostly_text(self, name: str) -> bool:
        values, bad = self._values(name)
        return len(bad) > 0 and len(bad) > values.count()

    def _checked(self, name: str, missing_allowed: bool, remedy: str, or_else: str = "") -> pl.Series:
        self._refuse_text(name, f"Correct it, or choose the columns with --input.{or_else}")
        values = _as_numbers(self._values(name)[0])
        parts = values.struct.unnest().get_columns() if values.dtype == COMPLEX else [values]
        for part in parts:
            if part.null_count() or not isfinite(part.sum()):
                if len(rows := part.is_infinite().arg_true()):
                    raise DataError(f"{self._cell(rows[0], name)} is infinite. Correct or remove that row.")
                if not missing_allowed and len(rows := part.is_nan().fill_null(True).arg_true()):
                    raise DataError(f"{self._cell(rows[0], name)} is missing. {remedy}")
        return values

    def numbers(
        self, names: Sequence[str], missing_allowed: bool, remedy: str = _FILL_OR_DROP, or_else: str = ""
    ) -> pl.DataFrame:
        """Some columns, with times as seconds. A cell that is not a finite number is refused by its line."""
        real_names = map(self.resolve, names)
        return pl.DataFrame({n: _for_users(self._checked(n, missing_allowed, remedy, or_else)) for n in real_names})

    def array(self, names: Sequence[str], missing_allowed: bool, remedy: str = _FILL_OR_DROP) -> Array:
        """The same as the columns of a real or complex array, with NaN for what is missing."""
        columns = [self._checked(name, missing_allowed, remedy) for name in map(self.resolve, names)]
        kind = complex if any(values.dtype == COMPLEX for values in columns) else float
        array = np.empty((self.height, len(columns)), kind, order="F")
        for target, values in zip(array.T, columns, strict=True):
            np.concatenate([_as_array(chunk) for chunk in values.get_chunks()] or [np.empty(0)], out=target)
        return array

    def samples(self, names: Sequence[str]) -> pl.DataFrame:
        """The numbers of a signal, with empty rows where its time column shows that samples were lost."""
        frame = self.numbers(names, True)
        places = times.places(self.elapsed(self._time)) if self._time else None
        if places is None:
            return frame
        array = np.full((places[-1] + 1, frame.width), np.nan, (values := self.array(frame.columns, True)).dtype)
        array[places] = values
        return pl.DataFrame(
            {name: _for_users(as_series(column)) for name, column in zip(frame.columns, array.T, strict=True)}
        )

    def words(self, name: str, missing_allowed: bool) -> pl.Series:
        """A column as it is written."""
        words = self._text(name := self.resolve(name)).replace([*MISSING, "NaN", "nan"], None)
        if words.str.contains(r"\p{M}").any():  # an accent may be a character of its own, as on a Mac
            words = words.str.normalize("NFC")
        if not missing_allowed and words.null_count():
            raise DataError(f"{self._cell(words.is_null().arg_true()[0], name)} is missing. {_FILL_OR_DROP}")
        return words

    def labels(self, name: str, missing_allowed: bool) -> pl.Series:
        """A column of whole numbers, of other numbers, or else of words."""
        if self._columns[name := self.resolve(name)].kind != "number" or len(self._values(name)[1]):
            return self.words(name, missing_allowed)
        labels = self._checked(name, missing_allowed, _FILL_OR_DROP).fill_nan(None)
        if (labels.abs() >= 2**53).any():  # as doubles, long codes would run together
            return self.words(name, missing_allowed)
        return labels.cast(pl.Int64) if (labels == labels.round()).all() else labels

    def regressors(self, names: Sequence[str], categories: Sequence[str], missing_allowed: bool) -> pl.DataFrame:
        """Some columns. Those named as `categories`, or that hold text and no number, are kept as words."""
        columns, categories, or_else = {}, list(map(self.resolve, categories)), " For labels, pass --category."
        for name in map(self.resolve, names):
            if name in categories:
                words = self.words(name, missing_allowed)
                order = words.drop_nulls().unique().sort()
                codes = self._columns[name].convert(order)  # those that are numbers keep their order as numbers
                columns[name] = words.cast(pl.Enum(order if codes.null_count() else order.gather(codes.arg_sort())))
            elif self._columns[name].kind != "text":
                columns[name] = _for_users(self._checked(name, missing_allowed, _FILL_OR_DROP, or_else))
            elif len(rows := self._values(name)[0].is_finite().arg_true()):
                self._refuse_text(name, f"Correct it, or choose the columns with --input.{or_else}")
                raise DataError(f"{self._cell(rows[0], name)} holds a number among words.{or_else}")
            else:
                columns[name] = self.words(name, missing_allowed)
        return pl.DataFrame(columns)


def _joined(parts: Sequence[pl.Series], name: str) -> pl.Series:
    parts = [part for part in parts if len(part)] or parts[:1]
    if any(part.dtype != parts[0].dtype for part in parts[1:]):  # from files of several formats
        parts = [_as_numbers(part) for part in parts]
    return (pl.concat(parts, rechunk=False) if parts[1:] else parts[0]).alias(name)


def _as_numbers(values: pl.Series) -> pl.Series:
    return times.seconds(values).alias(values.name) if values.dtype.is_temporal() else values


def _as_array(values: pl.Series) -> Array:
    return (
        values.struct.unnest().to_numpy(order="c").view(complex)[:, 0] if values.dtype == COMPLEX else values.to_numpy()
    )


def _for_users(values: pl.Series) -> pl.Series:
    """Polars has no complex type, so such a column holds Python's numbers."""
    return pl.Series(values.name, _as_array(values).tolist(), pl.Object) if values.dtype == COMPLEX else values
