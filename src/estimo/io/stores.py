"""Files whose columns have types, and whose rows can be read by number: Parquet and WAV."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from threading import Lock
from typing import Self

import polars as pl

from estimo.errors import DataError, EstimoError
from estimo.io import times
from estimo.io.cells import Cells
from estimo.io.columns import COMPLEX, Column
from estimo.io.content import Content
from estimo.io.options import Options
from estimo.io.tables import File, Piece
from estimo.lazy import LazyModule

_soundfile = LazyModule("soundfile")
# Polars holds a whole row group to give a part of it. So reads take turns, and in a large file take few columns.
_ONE_READ, _LARGE = Lock(), 2**26


@contextmanager
def reading_as(kind: str, name: str) -> Iterator[None]:
    """The libraries meet a damaged file with errors of any class."""
    try:
        yield
    except (EstimoError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # each library in Rust has its own class for a panic, which is no Exception
        cause = (getattr(error, "error_string", None) or str(error) or type(error).__name__).splitlines()[0]
        raise DataError(f"Cannot read {name} as {kind}: {cause[:200].rstrip('.')}.") from None


class Store(File, Piece):
    """A range of rows, which at first is the whole file."""

    kind: str
    row_noun, first_row = "row", 1

    def __init__(self, content: Content, options: Options) -> None:
        self.name, self._path, self.size, self.is_first = content.name, content.path, content.size, True
        with reading_as(self.kind, self.name):
            self.rows = self._open(options)
        self._rows = range(self.rows)
        if not self.columns:
            raise DataError(f"{self.name} has no columns.")

    @abstractmethod
    def _open(self, options: Options) -> int:
        """Find the columns, and return the number of rows."""

    @abstractmethod
    def _read(self, names: Sequence[str]) -> Sequence[pl.Series]: ...

    def _part(self, rows: range) -> Self:
        part, total = copy(self), max(len(self._rows), 1)
        part._rows, part.is_first = rows, not rows.start
        part.size = self.size * rows.stop // total - self.size * rows.start // total
        return part

    def pieces(self, size: int) -> Iterator[Piece]:
        step = max(size // (8 * len(self.columns)), 1)
        return (self._part(self._rows[start : start + step]) for start in range(0, len(self._rows) or 1, step))

    def cells(self, names: Sequence[str], as_text: bool = False) -> Cells:
        with reading_as(self.kind, self.name):
            columns = [_as_words(values) if as_text else _as_values(values) for values in self._read(names)]
        if any(len(values) != len(self._rows) for values in columns):
            raise DataError(f"{self.name} holds fewer rows than it says. It may have been cut short.")
        return Cells(dict(zip(names, columns, strict=True)), lambda row: self._rows.start + row + self.first_row)

    def _column(self, name: str, sample: pl.Series, options: Options) -> Column:
        """What a column holds, from the type of its first values."""
        dtype = _as_values(sample).dtype
        if dtype == pl.String:
            timed = times.survey(
                _as_values(sample), options.time_format, name, lambda row: f"In {self.name}, row {row + 1}"
            )
            return Column(name, timed[0], time_format=timed[1], doubt=timed[2]) if timed else Column(name, "text")
        if dtype.is_temporal():
            return Column(name, "time" if dtype == pl.Datetime else "duration")
        if dtype in (pl.Float64, COMPLEX):
            return Column(name, "number" if dtype == pl.Float64 else "complex")
        return Column(name, doubt=f"In {self.name}, the cells of {name} are of type {dtype}. Choose other columns.")


def _as_values(values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return values.cast(pl.Float64)
    if dtype in (pl.Date, pl.Datetime):
        return values.cast(pl.Datetime("us"))
    if dtype in (pl.Time, pl.Duration):
        return values.cast(pl.Duration("ns"))
    if isinstance(dtype, pl.Struct) and [field.name for field in dtype.fields] == ["real", "imag"]:
        return values.cast(COMPLEX)
    return values.cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else values


def _as_words(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():  # whole codes read as they would in a text file
        return values.cast(pl.String).str.strip_suffix(".0")
    return values.dt.to_string("polars") if values.dtype == pl.Duration else values.cast(pl.String)


class Parquet(Store):
    kind = "Parquet"

    def _open(self, options: Options) -> int:
        schema, self._rows = self._scan().collect_schema(), range(1000)
        self._is_large = self.size > _LARGE
        self._order = {name: index for index, name in enumerate(schema)}
        words = [name for name, dtype in schema.items() if dtype == pl.String]
        samples = {name: pl.Series(dtype=dtype) for name, dtype in schema.items()}
        samples |= zip(words, self._read(words) if words else (), strict=True)
        self.columns = [self._column(name, sample, options) for name, sample in samples.items()]
        self.columns = [column._replace(is_named=column.name != "__index_level_0__") for column in self.columns]
        return self._scan().select(pl.len()).collect().item()

    def pieces(self, size: int) -> Iterator[Piece]:
        return super().pieces(2 * size)  # the row group at a border is decoded twice, so borders should be few

    def _scan(self) -> pl.LazyFrame:
        return pl.scan_parquet(self._path, glob=False, hive_partitioning=False)

    def _read(self, names: Sequence[str]) -> Sequence[pl.Series]:
        places = [self._order[name] for name in names]  # Polars reads some names as patterns
        rows = self._scan().slice(self._rows.start, len(self._rows))
        step = max(len(places) // 4 + 1, 4) if self._is_large else len(places)
        with _ONE_READ:
            parts = [rows.select(pl.nth(places[i : i + step])).collect() for i in range(0, len(places), step)]
        return [values for part in parts for values in part]


class Wav(Store):
    """The channels are numbered from 0, and full scale is 1."""

    kind, row_noun, first_row = "WAV", "sample", 0

    def _open(self, options: Options) -> int:
        with _soundfile.SoundFile(self._path) as sound:
            self.rate, self.columns = sound.samplerate, [Column(str(index)) for index in range(sound.channels)]
            return sound.frames

    def _read(self, names: Sequence[str]) -> Sequence[pl.Series]:
        samples = _soundfile.read(self._path, start=self._rows.start, stop=self._rows.stop, always_2d=True)[0]
        return [pl.Series(samples[:, int(name)]) for name in names]
