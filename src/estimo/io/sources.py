"""Opening data files of any format as one table."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from glob import glob
from warnings import warn

import polars as pl

from estimo.errors import DataError, listing
from estimo.forks import require_polars_threads
from estimo.io import arrays
from estimo.io.columns import Kind, others, resolve
from estimo.io.content import Content
from estimo.io.options import IN_PYTHON, Options
from estimo.io.stores import Parquet, Wav
from estimo.io.tables import File, Passed, Piece, Table
from estimo.io.text import TextFile
from estimo.io.times import usual_step
from estimo.io.writing import AnyPath
from estimo.results import show

PIECE = 2**23
_TIME = re.compile(
    r"(t|(?i:time|timestamp|zeit|temps|tiempo|seconds|elapsed))([ _]?(\(.*\)|\[.*\])|[ _/](m?s|sec|min))?"
)


def read(
    path: AnyPath | Sequence[AnyPath],
    *,
    columns: Sequence[str] | None = None,
    text: Collection[str] = (),
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    footer: int | None = None,
    sheet: str | None = None,
    variable: str | None = None,
    encoding: str | None = None,
    time_format: str | None = None,
) -> pl.DataFrame:
    """A data file, or all that match a pattern, as a Polars frame.

    It reads text tables (also gzipped, or "-" for standard input), Excel, Parquet, NumPy, MATLAB and WAV files.
    Numbers are float64, with null for an empty cell. A column that is mostly numbers may hold nothing else, unless it
    is named in `text`. The other keywords settle what a file leaves open, as the commands' options of those names do.
    """
    options = Options(separator, decimal, thousands, header, skip, footer, sheet, variable, encoding, time_format)
    token = IN_PYTHON.set(True)
    try:
        table = open_table(path, options).load([columns] if isinstance(columns, str) else columns)
        frame = table.frame([text] if isinstance(text, str) else text)
        for note in Passed(footer=table.passed.footer).notes() if footer is None else ():
            warn(note, stacklevel=2)
    finally:
        IN_PYTHON.reset(token)
    return frame


def open_table(paths: AnyPath | Sequence[AnyPath], options: Options | None = None, signal: bool = False) -> "Source":
    """Files, patterns or "-". In a `signal` an empty row is a lost sample, and is kept."""
    require_polars_threads()
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    matched = [path for pattern in given for path in _matches(os.fspath(pattern))]
    if not matched or matched.count("-") > 1:
        raise DataError("Name at least one file, and standard input at most once.")
    options = (options or Options()).checked()
    return Source(matched, [Content(path) for path in matched], options, signal)


def _matches(pattern: str) -> list[str]:
    if os.path.lexists(pattern) or not re.search(r"[*?[]", pattern):
        return [pattern]
    if not (paths := [path for path in glob(pattern, recursive=True) if not os.path.isdir(path)]):
        raise DataError(f"No file matches {pattern}.")
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(30), path), path))


def _open(content: Content, options: Options, signal: bool) -> File:
    """The file in the format that its first bytes show, or else its suffix."""
    magic, suffix = content.magic, os.path.splitext(content.name)[1].lower()
    if magic.startswith(b"PAR1") or suffix == ".parquet":
        return Parquet(content, options)
    if magic[8:12] == b"WAVE" or suffix == ".wav":
        return Wav(content, options)
    if magic.startswith(b"\x93NUMPY") or suffix == ".npy":
        return arrays.Npy(content, options)
    if magic.startswith(b"MATLAB 7.3") or (magic.startswith(b"\x89HDF") and suffix == ".mat"):
        return arrays.Mat73(content, options)
    if magic.startswith(b"\x89HDF"):  # read as MATLAB's, its matrices would be transposed
        raise DataError(f"{content.name} is HDF5 but not a MAT file. Save its arrays as .npz or Parquet.")
    if magic.startswith(b"MATLAB 5.0") or (suffix == ".mat" and b"\0" in magic):
        return arrays.Mat(content, options)
    if magic.startswith(b"PK\3\4") and (suffix == ".npz" or b".npy" in magic):
        return arrays.Npz(content, options)
    if magic.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        from estimo.io.sheets import open_workbook

        return open_workbook(content, options, signal)
    return TextFile(content, options, signal)


class Source:
    """Files with the same columns, one after another. The first decides what each column holds."""

    def __init__(self, paths: list[str], contents: list[Content], options: Options, signal: bool) -> None:
        self.paths, self._contents, self._options, self._signal = paths, contents, options, signal
        self._first, self._name = _open(contents[0], options, signal), contents[0].name
        self._columns, self.rate = self._first.columns, self._first.rate
        self.size = sum(content.size for content in contents)
        self.rows = None if paths[1:] else self._first.rows
        self.names = [column.name for column in self._columns]
        self.units = {column.name: column.unit for column in self._columns if column.unit}
        self.kinds: dict[str, Kind] = {column.name: column.kind for column in self._columns}
        self._notes = {0: self._first.notes}

    @property
    def notes(self) -> list[str]:
        """What was assumed of the files that have been opened."""
        files: dict[str, list[str]] = {}
        for index, notes in self._notes.items():
            for note in notes:
                files.setdefault(note, []).append(self._contents[index].name)
        return [f"{listing(names, 3)}: {note}" if self.paths[1:] else note for note, names in files.items()]

    def resolve(self, name: str) -> str:
        return resolve(name, self._columns, self._name)

    def others(self, taken: Sequence[str]) -> list[str]:
        return others(taken, self._columns, self._name)

    def as_signal(self) -> "Source":
        """The same files, with their empty rows kept."""
        return Source(self.paths, self._contents, self._options, True)

    @cached_property
    def _clock(self) -> tuple[str | None, float | None]:
        usable = [column for column in self._columns if not column.doubt]
        timed = [column.name for column in usable if column.kind in ("time", "duration")]
        named = [column.name for column in usable if column.kind == "number" and _TIME.fullmatch(column.name)]
        if not timed + named:
            return None, None
        start = next(self._first.pieces(2**18)).load(timed + named)
        steps = ((name, usual_step(start.elapsed(name))) for name in timed + named)
        return next(((name, step) for name, step in steps if step), (timed[-1] if timed else None, None))

    @property
    def time(self) -> str | None:
        """The column that times the rows: one of timestamps or durations, or of numbers and named as a time."""
        return self._clock[0]

    @property
    def step(self) -> float | None:
        """The usual time between rows at the start: in seconds, or in the unit of a column of numbers."""
        return 1 / self.rate if self.rate else self._clock[1]

    def pieces(self, size: int | None = None, columns: Sequence[str] | None = None) -> Iterator[Piece]:
        """Consecutive pieces of about `size` bytes, which by default load these `columns`."""
        time = self.time if self._signal else None
        if time and (self.step or 0) < 0:
            raise DataError(f"In {self._name}, {show(time)} runs backward. Put the oldest row first.")
        for index in range(len(self.paths)):
            file = self._later(index) if index else self._first
            own = {column.name: column for column in file.columns}
            # Each file has its own marks and order of columns.
            agreed = [own[name]._replace(kind=kind) for name, kind in self.kinds.items()]
            for piece in file.pieces(size or PIECE):
                piece.file, piece.columns, piece.time, piece.wanted = index, agreed, time, columns
                yield piece

    def of(self, columns: Sequence[str]) -> Iterable[Piece]:
        """The pieces that load these columns, to be gone through any number of times."""
        return _Pieces(self, columns)

    def _later(self, index: int) -> File:
        name = self._contents[index].name
        file = _open(self._contents[index], self._options, self._signal)
        self._notes[index], kinds = file.notes, {column.name: column.kind for column in file.columns}
        if odd := sorted(kinds.keys() ^ self.kinds.keys()):
            raise DataError(f"{self._name} and {name} must have the same columns, but only one has {show(odd[0])}.")
        for key, kind in kinds.items():
            is_other = kind != self.kinds[key] and {kind, self.kinds[key]} != {"text", "number"}
            if is_other and next(file.pieces(2**18)).load([key]).height:
                raise DataError(f"{show(key)} is a {self.kinds[key]} column in {self._name}, but not in {name}.")
        if file.rate != self.rate:
            raise DataError(f"{self._name} and {name} have different sample rates.")
        return file

    def load(self, columns: Sequence[str] | None = None) -> Table:
        return Table(self.pieces(), columns)


@dataclass
class _Pieces:
    source: Source
    columns: Sequence[str]

    def __iter__(self) -> Iterator[Piece]:
        return self.source.pieces(columns=self.columns)
