"""The columns that estimo fit works on: in memory if the input is small, and else a piece at a time."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from estimo.cli.progress import in_parts
from estimo.errors import DataError
from estimo.inputs import Array
from estimo.io.sources import Source
from estimo.io.tables import Passed, Table
from estimo.parallel import threads
from estimo.parts.base import InParts, Parts, R
from estimo.parts.merging import total

Block = dict[str, Any]
_FEW_PIECES, _FEW_BYTES = 2, 2**21
_NEEDED_LATER = ("estimo.learn.regression", "estimo.lstsq.examining", "scipy.special")
_REUSED_BYTES = 2**24
"""Once it has freed so large an array, glibc reuses the memory of smaller ones, which spares page faults."""
_MOST_HELD = 2**27
"""Of values, where all the rows are needed at once."""


class Roles(NamedTuple):
    """Which columns are which arguments of the fit."""

    inputs: list[str]
    targets: list[str]
    categories: list[str]
    instruments: list[str]
    noise: dict[str, str]
    group: str | None
    classify: bool
    drop: bool
    as_words: frozenset[str] = frozenset()
    """The labels that are words, though some pieces hold only numbers."""

    @property
    def columns(self) -> list[str]:
        return [*self.targets, *self.inputs, *self.instruments, *self.noise.values(), *filter(None, [self.group])]

    def arguments(self, table: Table) -> Block:
        block: Block = {"groups": self._labels(table, "groups", self.group)} if self.group else {}
        block["y"] = self._labels(table, "y", self.targets[0]) if self.classify else self._numbers(table)
        block |= {option: table.numbers([name], self.drop).to_series() for option, name in self.noise.items()}
        block["X"] = (
            table.regressors(self.inputs, self.categories, self.drop) if self.inputs else np.empty((table.height, 0))
        )
        if self.instruments:
            block["instruments"] = table.regressors(self.instruments, self.categories, self.drop)
        return block

    def _labels(self, table: Table, role: str, name: str) -> pl.Series:
        return (table.words if role in self.as_words else table.labels)(name, self.drop)

    def _numbers(self, table: Table) -> Any:
        hint = " If it holds the labels of classes, pass --classify."
        targets = table.numbers(self.targets, self.drop, or_else=hint)
        return targets.to_series() if targets.width == 1 else targets


class Loaded(NamedTuple):
    """`start` has the arguments for all the rows, or if there are `parts` for none."""

    start: Block
    parts: Parts[Block] | None
    rows: int
    passed: Passed

    @property
    def arguments(self) -> Block:
        return self.start if self.parts is None else {key: InParts(self.parts, key) for key in self.start}

    def each(self, work: Callable[[Block], R]) -> Iterator[R]:
        return iter([work(self.start)]) if self.parts is None else self.parts.each(lambda _, block: work(block))

    def then(self, change: Callable[[Block], Block]) -> "Loaded":
        return self._replace(start=change(self.start), parts=self.parts and self.parts.then(change))


@contextmanager
def loaded(source: Source, roles: Roles, client: Any, needs_all: bool) -> Iterator[Loaded]:
    pieces = source.of(columns := list(dict.fromkeys(roles.columns)))
    first = list(islice(pieces, _FEW_PIECES + 1))
    if needs_all or (client is None and (len(first) <= _FEW_PIECES or source.size <= _FEW_BYTES)):
        if len(first) > _FEW_PIECES:
            _require_room(first[0].load().height * len(columns) * source.size / max(first[0].size, 1))
        table = Table(first, columns) if len(first) <= _FEW_PIECES else source.load(columns)
        yield Loaded(roles.arguments(table), None, table.height, table.passed)
        return
    del first
    np.empty(_REUSED_BYTES, np.uint8)
    with in_parts(pieces, source.size, client) as tables:
        with _importing():
            found, mixed = _parsed(tables, roles)
        yield _parsed(tables, roles._replace(as_words=mixed))[0] if mixed else found


@contextmanager
def _importing() -> Iterator[None]:
    """Load the code of the fit meanwhile. Parsing needs the interpreter often but briefly, and must not wait for it."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with threads(1) as start:
            start(list, map(import_module, _NEEDED_LATER))
            yield
    finally:
        sys.setswitchinterval(interval)


def _require_room(values: float) -> None:
    if values > _MOST_HELD:
        raise DataError(
            f"--method knn keeps every row in memory, and the input has about {values:.2g} values; the limit is "
            f"{_MOST_HELD:.2g}. Use fewer rows or inputs, or a method that streams: least-squares or gaussian."
        )


def _parsed(tables: Parts[Table], roles: Roles) -> tuple[Loaded, frozenset[str]]:
    """Parse the pieces once and keep their numbers. Also finds the labels that only some pieces hold as words."""

    def glance(index: int, part: tuple[Block, Passed]) -> tuple[Any, ...]:
        columns = {key: value[1] for key, value in part[0].items() if isinstance(value, tuple)}
        are_words = {key: [isinstance(each, pl.Series) and each.dtype == pl.String] for key, each in columns.items()}
        rows = len(columns["y"] if "y" in columns else part[0]["y"][0][1])
        return None if index else _unpacked(part, 0), rows, part[1], are_words

    kept = tables.then(lambda table: (_packed(roles.arguments(table)), table.passed)).kept()
    start, rows, passed, are_words = total(kept.each(glance))
    mixed = frozenset(key for key, found in are_words.items() if any(found) and not all(found))
    return Loaded(start, kept.then(_unpacked), rows, passed), mixed


def as_array(column: pl.Series) -> Array:
    """Polars holds complex numbers as objects."""
    return np.array(column.to_list(), complex) if column.dtype == pl.Object else column.to_numpy()


def _packed(block: Block) -> Block:
    """With numbers as NumPy arrays, which go to a file and back without a copy."""

    def column(series: pl.Series) -> Any:
        return series.name, as_array(series) if series.dtype in (pl.Object, pl.Float64) else series

    def pack(value: Any) -> Any:
        return list(map(column, value)) if isinstance(value, pl.DataFrame) else column(value)

    return {key: value if isinstance(value, np.ndarray) else pack(value) for key, value in block.items()}


def _unpacked(part: tuple[Block, Passed], rows: int | None = None) -> Block:
    def column(name: str, values: Any) -> pl.Series:
        if isinstance(values, np.ndarray) and values.dtype.kind == "c":
            return pl.Series(name, values[:rows].tolist(), pl.Object)
        return pl.Series(name, values[:rows])

    def unpack(value: Any) -> Any:
        return pl.DataFrame([column(*pair) for pair in value]) if isinstance(value, list) else column(*value)

    return {key: value[:rows] if isinstance(value, np.ndarray) else unpack(value) for key, value in part[0].items()}
