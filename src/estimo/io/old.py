"""Comma-separated tables with one header line."""

from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from io import BytesIO
from os import PathLike
from pathlib import Path

import polars as pl

from estimo.errors import DataError, suggest
from estimo.results import show

_MISSING = ["NA", "N/A", "#N/A", "null"]
_FILL_OR_DROP = "Fill it in, or pass --missing drop."
_FORMAT = "The file must be comma-separated UTF-8 text, with the column names on its first line."


class TextTable:
    """The cells of a file, each of which can be traced to its line.

    Empty rows are passed over. In a signal they are lost samples, so `keep_empty_rows` keeps those among others.
    A `part` is the header line and some later lines, with `skipped` lines and data rows left out between them.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        keep_empty_rows: bool = False,
        part: bytes | None = None,
        skipped: tuple[int, int] = (0, 0),
    ) -> None:
        self._path, self._first_row = path, skipped[1]
        try:
            with open(path, "rb") if part is None else nullcontext(BytesIO(part)) as file:
                head = file.read(2)
                # Polars takes a first name such as x^2 for the start of a zlib stream, unless a mark comes before it.
                mark = BOM_UTF8 * (head == b"x^")
                in_place = part is None and file.seekable() and not mark
                self._data = Path(path).resolve() if in_place else mark + head + file.read()
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
        header = self._parse(n_rows=1).row(0, named=True)
        try:
            numbers = pl.read_csv(self._data, schema=dict.fromkeys(header, pl.Float64), glob=False)
        except pl.exceptions.PolarsError:  # some cell is not a bare number
            numbers = self._text.select(pl.all().cast(pl.Float64, strict=False))
        # Cells are kept as text only if some are not numbers, since that takes several times as long.
        cells = self._text if any(numbers.null_count().row(0)) else numbers
        names = {
            key: name or f"column {i}" for i, (key, name) in enumerate(header.items(), 1) if name or cells[key].count()
        }
        self._unnamed = [name for key, name in names.items() if not header[key]]
        if len(self._unnamed) == len(names):
            raise DataError(f"The first line of {path} is empty. {_FORMAT}")
        if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
            raise DataError(f"{path} has several columns named {show(repeated[0])}. {_FORMAT}")
        filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        is_double_spaced = keep_empty_rows and not part and filled.sum() > 2 and (filled.arg_true().diff() == 2).all()
        self.empty_lines: list[int] = []
        if keep_empty_rows and filled.any() and not is_double_spaced:
            among = filled.cum_max() & filled.cum_max(reverse=True)
            self.empty_lines, filled = [row + 2 + skipped[0] for row in (among & ~filled).arg_true()], among
        self.lines = filled.arg_true().cast(pl.Int64) + 2 + skipped[0]
        self.length, cells, numbers = len(filled), cells.filter(filled), numbers.filter(filled)
        self._rows, self._keys = filled.arg_true(), {name: key for key, name in names.items()}
        # The series get their names last, because Polars reads some of them as patterns.
        self._columns = {name: (cells[key], numbers[key]) for key, name in names.items()}

    def _parse(self, n_rows: int | None = None) -> pl.DataFrame:
        """The first rows as text, the header among them."""
        try:
            cells = pl.read_csv(self._data, has_header=False, infer_schema=False, n_rows=n_rows, glob=False)
        except pl.exceptions.PolarsError as error:
            cause = str(error).splitlines()[0].rstrip(".").replace("defined in 'Schema'", "the first line has")
            raise DataError(f"Cannot read {self._path}: {cause}. {_FORMAT}") from None
        return cells.select(pl.all().str.strip_chars().replace("", None))

    @cached_property
    def _text(self) -> pl.DataFrame:
        return self._parse()[1:]

    def _first_text(self, name: str) -> int | None:
        text, numbers = self._columns[name]
        if numbers.null_count() == text.null_count():
            return None
        rows = (numbers.is_null() & ~text.is_in(_MISSING)).arg_true()
        return rows[0] if len(rows) else None

    def frame(self) -> pl.DataFrame:
        return pl.DataFrame({name: pair[self._first_text(name) is None] for name, pair in self._columns.items()})

    def others(self, names: Sequence[str]) -> list[str]:
        """The columns that are not among these."""
        rest = [name for name in self._columns if name not in names]
        if unnamed := [name for name in rest if name in self._unnamed]:
            problem = f"In {self._path}, {unnamed[0]} has no name, and may be a row number."
            raise DataError(f"{problem} Name it, or choose the columns with --input.")
        return rest

    def numbers(
        self, names: Sequence[str], missing_allowed: bool, remedy: str = _FILL_OR_DROP, or_else: str = ""
    ) -> pl.DataFrame:
        """Some columns. A cell that is not a finite number is refused by its line."""
        for name in names:
            if name not in self._columns:
                advice = suggest(name, map(show, self._columns))
                raise DataError(f"{self._path} has no column {name}. {advice}" + f" {_FORMAT}" * (advice[-1] != "?"))
            text, values = self._columns[name]
            if (row := self._first_text(name)) is not None:
                advice = f"Correct it, or choose the columns with --input.{or_else}"
                raise DataError(f"{self._cell(row, name)} holds {text[row][:40]!r}, which is not a number. {advice}")
            if len(rows := values.is_infinite().arg_true()):
                raise DataError(f"{self._cell(rows[0], name)} is infinite. Correct or remove that row.")
            if not missing_allowed and len(rows := values.is_nan().fill_null(True).arg_true()):
                raise DataError(f"{self._cell(rows[0], name)} is missing. {remedy}")
        return pl.DataFrame({name: self._columns[name][1] for name in names})

    def regressors(self, names: Sequence[str], categories: Sequence[str], missing_allowed: bool) -> pl.DataFrame:
        """Some columns. Those named as `categories`, or that hold text and no number, are kept as words."""
        columns = {}
        for name in names:
            if name in self._columns and (name in categories or self._is_text(name)):
                text, values = self._columns[name]
                text = self._text[self._keys[name]].gather(self._rows) if text.dtype != pl.String else text
                words = text.replace([*_MISSING, "NaN", "nan"], None)
                if not missing_allowed and len(rows := words.is_null().arg_true()):
                    raise DataError(f"{self._cell(rows[0], name)} is missing. {_FILL_OR_DROP}")
                # Codes that are numbers keep their order as numbers.
                order = words.gather(values.arg_sort()).drop_nulls().unique(maintain_order=True)
                columns[name] = (
                    words.cast(pl.Enum(order if not values.null_count() else order.sort()))
                    if name in categories
                    else words
                )
            else:
                columns[name] = self.numbers(
                    [name], missing_allowed, or_else=" For labels, pass --category."
                ).to_series()
        return pl.DataFrame(columns)

    def _is_text(self, name: str) -> bool:
        return self._first_text(name) is not None and not self._columns[name][1].is_finite().any()

    def _cell(self, row: int, name: str) -> str:
        line, row = self.lines[row], self._first_row + row
        return f"In {self._path}, line {line} (data row {row}, counting from 0), column {show(name)},"
