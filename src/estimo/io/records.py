"""Cutting lines of text into cells: at the speed of Polars' reader where they are regular, and with care elsewhere."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from estimo.errors import DataError
from estimo.io.columns import Column
from estimo.io.content import decoded
from estimo.io.lines import COMMENT
from estimo.io.tables import Cells, Passed, counted

_QUOTED = r'"(?:[^"]|"")*"'


class Format(NamedTuple):
    """All that is decided once about a text file."""

    name: str
    separator: str
    columns: list[Column]  # one for each cell of a row; those without a name and a value have the name ""
    header: list[str]
    signal: bool = False
    is_double_spaced: bool = False


def _count(data: bytes, mark: str) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(mark)))


def regular(data: bytes, form: Format, names: Sequence[str], as_text: bool = False) -> dict[str, pl.Series] | None:
    """The cells, if each line is a whole row with nothing unusual in it."""
    if not data:
        return None
    comma = any(column.decimal == "," for column in form.columns if column.kind == "number")
    keys = {column.name: f"column_{i}" for i, column in enumerate(form.columns, 1)}
    # With decimal commas Polars also takes points, which would hide a contradiction.
    may_parse = not as_text and not (comma and (form.separator == "," or b"." in data))
    schema = {
        f"column_{i}": pl.Float64 if may_parse and column.kind == "number" and column.name in names else pl.String
        for i, column in enumerate(form.columns, 1)
    }
    if comma and any(column.decimal == "." for column in form.columns if column.kind == "number"):
        schema = dict.fromkeys(schema, pl.String)
    try:
        frame = pl.read_csv(
            data, has_header=False, separator=form.separator, schema=schema, decimal_comma=comma and may_parse
        )
    except (pl.exceptions.PolarsError, OSError):  # the careful route finds the cause
        return None
    series, has_quotes = frame.get_columns(), b'"' in data
    if has_quotes and frame.height != _count(data, "\n") + (not data.endswith(b"\n")):
        return None
    if series[-1].null_count() and (has_quotes or _count(data, form.separator) != frame.height * (frame.width - 1)):
        return None  # some line is short
    used = [cells for cells, column in zip(series, form.columns, strict=True) if column.name]
    if any(cells.count() for cells, column in zip(series, form.columns, strict=True) if not column.name):
        return None
    if form.separator == " " and (b"\t" in data or any(cells.null_count() for cells in used)):
        return None
    if all(cells.null_count() for cells in used) and frame.select(pl.all_horizontal(pl.all().is_null()).any()).item():
        return None
    if series[0].dtype == pl.String:
        first = series[0].str.strip_chars()
        if first.str.contains(r"^(#|%|//|$)").any() or (form.header and (first == form.header[0]).any()):
            return None
    found = {name: frame[keys[name]] for name in names}
    if has_quotes and any(cells.str.contains(r'^\s+"').any() for cells in found.values() if cells.dtype == pl.String):
        return None
    return {name: _stripped(cells) if cells.dtype == pl.String else cells for name, cells in found.items()}


def _stripped(cells: pl.Series) -> pl.Series:
    cells = cells.str.strip_chars()
    if cells.str.starts_with("'").any():  # which keeps a spreadsheet from taking text as a formula
        cells = cells.str.replace(r"^'('*[=+@-])", "$1")
    return cells.replace("", None) if (cells == "").any() else cells


def _records(text: str, separator: str) -> pl.DataFrame:
    """Each row as a list of cells, with its text and the number of its line from 0."""
    whole, mark = pl.Series("text", [text.removesuffix("\n") + "\n"]), f"\\x{ord(separator):02x}"
    row, gap = pl.col("text"), " " if separator == "\t" else r" \t"
    if '"' not in text:
        rows = whole.str.strip_suffix("\n").str.split("\n")[0].to_frame("text").with_row_index("line")
        cells = row.str.extract_all(r"[^ \t\r]+") if separator == " " else row.str.split(separator)
        return rows.with_columns(cells=cells)
    if separator == " ":
        record, cells = rf"(?:[ \t]*(?:{_QUOTED}|[^ \t\n]+))*[ \t]*\n", row.str.extract_all(rf"{_QUOTED}|[^ \t\r\n]+")
    else:
        cell = rf"(?:[{gap}]*{_QUOTED}[{gap}\r]*|[^{mark}\n]*)"
        record = rf"{cell}(?:{mark}{cell})*\n"
        cells = (row.str.strip_suffix("\n") + separator).str.extract_all(cell + mark)
        cells = cells.list.eval(pl.element().str.strip_suffix(separator))
    rows = whole.str.extract_all(rf"[ \t]*(?:#[^N]|%|//)[^\n\"]*\"[^\n{mark}]*\n|{record}")[0].to_frame("text")
    breaks = row.str.count_matches("\n", literal=True)
    return rows.with_columns(line=breaks.cum_sum() - breaks, cells=cells)


def careful(
    data: bytes, form: Format, names: Sequence[str], before: Callable[[], int], ends: tuple[bool, bool] | None
) -> Cells:
    """The cells as text. `before` counts the lines above, and `ends` says whether the table starts and ends here.

    Without `ends` the lines are only a sample, and may be ragged.
    """
    text, width = decoded(data, form.name, before), len(form.columns)
    rows = _records(text, form.separator).head(len(text))

    def cell(index: int) -> pl.Series:
        cells = rows["cells"].list.get(index, null_on_oob=True)
        if '"' in text:
            bare = pl.first().str.strip_chars()
            inside = bare.str.slice(1).str.strip_suffix('"').str.replace_all('""', '"', literal=True)
            cells = cells.to_frame().select(pl.when(bare.str.contains(f"^{_QUOTED}$")).then(inside).otherwise(bare))[
                :, 0
            ]
        return _stripped(cells)

    lengths, mark = rows["cells"].list.len(), f"\\x{ord(form.separator):02x}"
    is_blank = ~rows["text"].str.contains(rf'[^\s"\x1a{mark}]')
    is_comment = rows["text"].str.contains(COMMENT)
    if form.columns[0].kind == "text" and width > 1:  # a label may start as a comment does
        is_comment &= lengths < width
    is_header = ~is_blank & ~is_comment & bool(form.header)
    for index, name in enumerate(form.header):
        if is_header.any():
            is_header &= cell(index).str.strip_prefix("\ufeff").fill_null("") == name
    is_data = ~(is_blank | is_comment | is_header)
    is_lost = is_blank & form.signal & (~rows["text"].str.contains(r"^\s*$") | (not form.is_double_spaced))
    for is_end, reverse in zip(ends or (), (False, True), strict=False):
        is_lost &= is_data.cum_max(reverse=reverse) | (not is_end)
    needed = max((i for i, column in enumerate(form.columns, 1) if column.name), default=0)
    is_long = (
        rows["cells"].list.slice(needed).list.join("").str.contains(r'[^\s"]') if (lengths > needed).any() else False
    )
    if ends and len(wrong := (is_data & ((lengths < needed) | is_long)).arg_true()):
        raise _ragged(form, before() + rows["line"][wrong[0]] + 1, lengths[wrong[0]], needed)
    passed = Passed(*(int(flags.sum()) for flags in (is_blank & ~is_lost, is_comment, is_header, is_lost)))
    rows, lost = rows.filter(is_data | is_lost), is_lost.filter(is_data | is_lost).arg_true().to_list()
    lines, indices = rows["line"], {column.name: index for index, column in enumerate(form.columns)}
    return Cells({name: cell(indices[name]) for name in names}, lambda row: before() + lines[row] + 1, passed, lost)


def _ragged(form: Format, line: int, found: int, needed: int) -> DataError:
    problem = f"In {form.name}, line {line} has {'more' if found > needed else 'fewer'} fields than the table:"
    advice = "Correct it, or say how to read the file with --separator, --skip or --footer."
    if found > needed and form.separator == ",":
        advice += " Commas within numbers need quotes around them, or in a single column --decimal ','."
    return DataError(f"{problem} {found}, for {counted(needed, 'column')}. {advice}")
