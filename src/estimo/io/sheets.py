"""Workbooks. A sheet is put as comma-separated text, so that its titles, units and totals are found the same way."""

from functools import cache
from typing import Any

import fastexcel
import polars as pl

from estimo.errors import DataError, listing, suggest
from estimo.io.content import Content
from estimo.io.options import Options, option
from estimo.io.stores import reading_as
from estimo.io.text import TextFile
from estimo.parallel import each


def open_workbook(content: Content, options: Options, signal: bool) -> TextFile:
    with reading_as("a workbook", content.name), content.opened() as file:
        book = fastexcel.read_excel(data := file.read())
        name = _choose(book, options.sheet, content.name)
        text = _as_text(book, data, name, options, b"opendocument" in content.magic)
    sheet = TextFile(content, options._replace(separator=",", encoding=None), signal, text)
    sheet.notes = [f"Read the sheet {name!r}."] * (len(book.sheet_names) > 1) + list(sheet.notes)
    return sheet


def _load(book: Any, name: str, dtype: str, rows: int | None = None) -> Any:
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype, n_rows=rows)


def _choose(book: Any, wanted: str | None, file: str) -> str:
    """The sheet that is named or numbered from 1, or else the only one with a table of numbers."""
    names = book.sheet_names
    if wanted is not None:
        known = {str(i): name for i, name in enumerate(names, 1)} | {name.casefold(): name for name in names}
        if str(wanted).casefold() not in known:
            raise DataError(f"{file} has no sheet {wanted}. {suggest(str(wanted), names)}")
        return known[str(wanted).casefold()]
    tables = []
    for name in names if names[1:] else ():
        sheet = _load(book, name, "float", 200)
        if sheet.visible == "visible" and any(column.count() > 1 for column in sheet.to_polars()):
            tables.append(name)
    if tables[1:]:
        raise DataError(f"{file} has tables on several sheets: {listing(tables)}. Choose one with {option('sheet')}.")
    return (tables or names)[0]


def _as_clock(durations: pl.Series) -> pl.Series:
    rest = (pl.first() + pl.datetime(2000, 1, 1)).dt.to_string("%H:%M:%S%.f")
    return durations.to_frame().select(pl.format("{} days {}", pl.first().dt.total_days(), rest)).to_series()


def _as_text(book: Any, data: bytes, name: str, options: Options, is_ods: bool) -> bytes:
    def loaded(dtype: str) -> pl.DataFrame:  # a reader serves one thread
        return _load(fastexcel.read_excel(data) if dtype == "float" else book, name, dtype).to_polars()

    def cells(text: pl.Series, number: pl.Series) -> pl.Expr:
        # A time of day comes as one on the eve of Excel's first day, and from an .ods file as nothing.
        if text.str.starts_with("1899-12-31 ").any() or (is_ods and text.null_count()):
            is_clock = text.str.contains(r"^(1899|190\d)-\d\d-\d\d ").fill_null(True)
            text = _as_clock(durations()[text.name]).zip_with(is_clock, text).alias(text.name)
        # As text, the library rounds numbers. But 007 is a label, and so is a code too long for a double.
        word, value = pl.lit(text), pl.lit(number)
        exact = value.cast(pl.String).str.strip_suffix(".0").str.replace(".", options.decimal or ".", literal=True)
        is_number = (word.cast(pl.Float64, strict=False) - value).abs() < 1e-6 * (1 + value.abs())
        is_number &= ~word.str.contains(r"^(0\d+|\d{16,24})$")
        return pl.when(is_number).then(exact).otherwise(word.str.replace_all(r"[\r\n]+", " ")).alias(text.name)

    (texts, numbers), durations = each(loaded, ["string", "float"]), cache(lambda: loaded("duration"))
    columns = list(map(cells, texts, numbers))
    return pl.select(columns).write_csv(include_header=False).encode() if columns else b""
