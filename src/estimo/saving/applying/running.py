"""Taking a task through the pieces of a table, and counting what it gives."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.io.columns import as_series
from estimo.io.sources import Source
from estimo.io.tables import Passed, Piece, Table
from estimo.results import show
from estimo.saving.applying.tasks import Block, Task


class Prepared(NamedTuple):
    work: Any
    kept: dict[str, pl.Series]
    rows: int
    passed: Passed
    file: int


@dataclass(frozen=True)
class Preparing:
    """A piece whose loading does all that needs no other piece. `copy` reads a column that is kept."""

    piece: Piece
    task: Task
    columns: Sequence[str]
    kept: Mapping[str, Callable[[Table, str], pl.Series]]

    @property
    def size(self) -> int:
        return self.piece.size

    def load(self) -> Prepared:
        table = self.piece.load([*self.columns, *self.kept])
        kept = {name: copy(table, name) for name, copy in self.kept.items()}
        return Prepared(self.task.prepare(table, self.columns), kept, table.height, table.passed, self.piece.file)


def _as_words(table: Table, name: str) -> pl.Series:
    """Unlike `words`, it keeps NA, which may be a name."""
    return table._text(name).replace("", None)


def _as_numbers(table: Table, name: str) -> pl.Series:
    return table.numbers([name], True).to_series()


def _codes(table: Table, name: str) -> pl.Series:
    """The rows that a number would change: ids such as 007, and those too long for a double."""
    return _as_words(table, name).str.contains(r"^-?(0\d+|\d{16,})$").arg_true()


def _as_written(table: Table, name: str) -> pl.Series:
    try:
        labels = table.labels(name, True)
    except DataError:  # an infinity
        return _as_words(table, name)
    return _as_words(table, name) if labels.dtype.is_integer() and len(_codes(table, name)) else labels


def _as_doubles(table: Table, name: str) -> pl.Series:
    if table.labels(name, True).dtype != pl.Float64 and len(rows := _codes(table, name)):
        raise DataError(
            f"{table.place(rows[0])}, column {show(name)}, holds a code among numbers, which a number would change. "
            "Write to a .csv file, which keeps both."
        )
    return _as_numbers(table, name)


def copier(source: Source, name: str, is_text: bool) -> Callable[[Table, str], pl.Series]:
    """How to read a column that is kept. An output that is not text needs one type throughout."""
    if source.kinds[name] != "number":
        return _as_numbers if source.kinds[name] == "complex" else _as_words
    if is_text:
        return _as_written
    return _as_words if len(_codes(next(source.pieces(2**18)).load([name]), name)) else _as_doubles


def _cells(values: Array, known: Array | None) -> pl.Series:
    """Null for NaN, and for the rows that were left out."""
    series = as_series(values)
    if known is None and not (values.dtype.kind in "fc" and np.isnan(values).any()):
        return series
    known = np.ones(len(values), bool) if known is None else known.copy()
    places = pl.Series(np.cumsum(known) - 1)
    if values.dtype.kind in "fc":
        known[known] = ~np.isnan(values)
    return series.gather(places.scatter(np.flatnonzero(~known), None).cast(pl.UInt32))


@dataclass
class Tally:
    """`watch` is shown the outputs that are numbers."""

    task: Task
    restarts: bool
    watch: Callable[[dict[str, Array]], None] | None = None
    rows: int = 0
    incomplete: int = 0
    gaps: int = 0
    file: int = 0
    columns: list[str] = field(default_factory=list)
    counts: Counter[Any] = field(default_factory=Counter)
    passed: Passed = field(default_factory=Passed)

    def finish(self, prepared: Prepared) -> dict[str, pl.Series]:
        """The columns to write for the next piece."""
        if self.restarts and prepared.file != self.file:
            self.task.restart()
        block = self.task.finish(prepared.work)
        if clash := sorted(prepared.kept.keys() & block.outputs.keys()):
            raise DataError(f"--keep names {show(clash[0])}, which is also an output. Rename that column.")
        self.file, self.columns = prepared.file, [*prepared.kept, *block.outputs]
        self.rows, self.incomplete = self.rows + prepared.rows, self.incomplete + block.incomplete
        self.passed += prepared.passed
        self.gaps += block.gaps
        if self.task.counted:
            labels, counts = np.unique(block.outputs[self.task.counted], return_counts=True)
            self.counts.update(dict(zip(labels.tolist(), counts.tolist(), strict=True)))
        if self.watch:
            self.watch(self._numbers(block, prepared.rows))
        return prepared.kept | {name: _cells(values, block.known) for name, values in block.outputs.items()}

    def _numbers(self, block: Block, rows: int) -> dict[str, Array]:
        found = {}
        for name, values in block.outputs.items():
            if name != self.task.counted:
                found[name] = np.full(rows, np.nan, values.dtype)
                found[name][slice(None) if block.known is None else block.known] = values
        return found
