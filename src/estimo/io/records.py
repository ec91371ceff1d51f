"""Cutting lines of text into cells: with Polars' reader where they are regular, and with patterns elsewhere."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.io.cells import Cells, Passed, counted
from estimo.io.columns import MISSING, Column
from estimo.io.content import decoded
from estimo.io.lines import COMMENT, LABEL
from estimo.io.options import option
from estimo.io.plain import bare_numbers

_QUOTED = r'"(?:[^"]|"")*"'
_LF, _CR, _SPACE = b"\n\r "


class Format(NamedTuple):
    """All that is decided once about a text file."""

    name: str
    separator: str
    columns: list[Column]  # one for each cell of a row; those without a name and a value have the name ""
    heads: list[list[str]]  # the names and the units, which may come again
    width: int  # the cells of most rows, which may leave out the last columns, such as one for remarks
    signal: bool = False
    is_double_spaced: bool = False


class Span(NamedTuple):
    """Where some lines lie. A sample may be ragged."""

    lines_before: Callable[[], int]
    is_first: bool = True
    is_last: bool = True
    is_sample: bool = False


class _Flags(NamedTuple):
    """What each row is. A blank one may have separators, but an empty one has nothing."""

    lines: Array
    is_data: Array
    is_blank: Array
    is_empty: Array


def cut(data: bytes, form: Format, names: Sequence[str], span: Span, as_text: bool = False) -> Cells:
    """The named columns, as numbers where Polars can parse them and else as text."""
    if form.separator == " " and b'"' not in data:
        data = _squeezed(data)
    if not as_text and (numbers := bare_numbers(data, form.separator, form.columns, names)):
        return Cells(numbers, lambda row: span.lines_before() + row + 1)
    return (data and _regular(data, form, names, span, as_text)) or _irregular(data, form, names, span)


def _squeezed(data: bytes) -> bytes:
    """Aligned columns with one space between them."""
    parts, start = [], 0
    while start < len(data):  # in blocks that stay in the cache
        end = data.find(b"\n", start + 2**18) + 1 or len(data)
        codes = np.frombuffer(data[start:end].replace(b"\t", b" "), np.uint8)
        kept = codes != _SPACE
        kept[1:] |= codes[:-1] > _SPACE
        codes = codes if kept.all() else codes[kept]
        is_last = codes == _SPACE
        is_last[:-1] &= codes[1:] < _SPACE
        parts.append(codes[~is_last] if is_last.any() else codes)
        start = end
    return b"".join(part.data for part in parts)


def _parsed(data: bytes, form: Format, names: Sequence[str], as_text: bool) -> pl.DataFrame | None:
    numbers = [column for column in form.columns if column.kind == "number" and column.name and not as_text]
    marks = {column.decimal for column in numbers if column.name in names}
    is_comma = marks == {","}
    # With decimal commas Polars also takes points, which would hide a contradiction.
    is_sound = "," not in marks or (is_comma and form.separator != "," and b"." not in data)
    keys = [f"column_{i}" for i in range(1, len(form.columns) + 1)]
    chosen = {column.name for column in numbers}.intersection(names)
    typed = {key: pl.Float64 for key, column in zip(keys, form.columns, strict=True) if column.name in chosen}
    for floats, missing in _attempts(data, typed if is_sound else {}):
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            return pl.read_csv(
                data,
                has_header=False,
                separator=form.separator,
                schema=dict.fromkeys(keys, pl.String) | floats,
                decimal_comma=is_comma and bool(floats),
                null_values=missing,
            )
    return None


def _attempts(data: bytes, floats: dict[str, Any]) -> Iterator[tuple[dict[str, Any], dict[str, str] | None]]:
    """The columns to parse as numbers and their mark of a missing value, from the fastest way to the surest."""
    if floats:
        near = data.find(b"N")  # most marks hold one, and a single byte is found fifty times as fast as two
        yield floats, (first := _missing(data[max(near - 1, 0) : near + 4], floats))
        if (missing := _missing(data, floats)) not in (None, first):
            yield floats, missing
    yield {}, None


def _missing(data: bytes, names: Iterable[str]) -> dict[str, str] | None:
    marks = (mark for mark in MISSING if mark[0].encode() in data and mark.encode() in data)
    return next((dict.fromkeys(names, mark) for mark in marks), None)


def _regular(data: bytes, form: Format, names: Sequence[str], span: Span, as_text: bool) -> Cells | None:
    """The cells, if each line is a whole row or is empty."""
    codes, has_quotes = np.frombuffer(data, np.uint8), b'"' in data
    # Polars panics at a quote that is never closed, and misreads one after a space.
    if has_quotes and (len(quotes := np.flatnonzero(codes == ord('"'))) % 2 or (codes[quotes - 1] == _SPACE).any()):
        return None
    if (frame := _parsed(data, form, names, as_text)) is None:
        return None
    if has_quotes and frame.height != np.count_nonzero(codes[:-1] == _LF) + 1:
        return None
    pairs = list(zip(form.columns, frame.get_columns(), strict=True))
    if any(cells.count() for column, cells in pairs if not column.name) or (form.separator == " " and has_quotes):
        return None
    if (first := pairs[0][1]).dtype == pl.String:
        first = first.str.strip_chars()
        may_repeat = any(head[0] and first.str.ends_with(head[0]).any() for head in form.heads[:1])
        if may_repeat or first.str.contains(COMMENT + "|^$").any():
            return None
    found = {column.name: cells for column, cells in pairs if column.name in names}
    if texts := [name for name in found if found[name].dtype == pl.String]:
        found |= zip(texts, _stripped([found[name] for name in texts]), strict=True)
    found = {name: found[name] for name in names}
    last = pairs[-1][1]
    if last.dtype == pl.String and first.null_count() and not last.null_count():
        last = _stripped([last.filter(first.is_null())])[0]
    if not last.null_count():
        return Cells(found, lambda row: span.lines_before() + row + 1)
    # Polars fills a short line with nulls, so the separators must be counted.
    is_mark = codes == ord(form.separator)
    if has_quotes:
        is_mark &= ~np.logical_xor.accumulate(codes == ord('"'))
    ends = np.append(np.flatnonzero(codes[:-1] == _LF), len(codes) - (codes[-1] == _LF))
    lengths = np.diff(ends, prepend=-1) - 1 - (codes[ends - 1] == _CR)
    is_empty = lengths <= 0
    if len(ends) != frame.height or np.count_nonzero(is_mark) != np.count_nonzero(~is_empty) * (frame.width - 1):
        return None
    is_blank, starts = is_empty | (lengths == frame.width - 1), np.append(0, ends[:-1] + 1)
    if first.null_count() > np.count_nonzero(is_blank) and (b" " in data or b"\t" in data):  # spaces are nothing too
        is_blank = ~np.logical_or.reduceat((codes > _SPACE) & ~is_mark, starts)
        is_empty = is_blank if frame.width == 1 else is_empty
    if has_quotes and (frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy() > is_blank).any():
        return None
    return _sifted(found, _Flags(np.arange(frame.height), ~is_blank, is_blank, is_empty), form, span)


def _sifted(columns: dict[str, pl.Series], flags: _Flags, form: Format, span: Span) -> Cells:
    """The rows of data, and in a signal the blank ones among them."""
    lines, is_data, is_blank, is_empty = flags
    is_lost = is_blank & form.signal & ~(is_empty & form.is_double_spaced)
    if span.is_first:
        is_lost &= np.logical_or.accumulate(is_data)
    if span.is_last:
        is_lost &= np.logical_or.accumulate(is_data[::-1])[::-1]
    if not (is_kept := is_data | is_lost).all():
        mask, lines = pl.Series(is_kept), lines[is_kept]
        columns = {name: cells.filter(mask) for name, cells in columns.items()}
    passed = Passed(blank=int(is_blank.sum() - is_lost.sum()), lost=int(is_lost.sum()))
    lost = np.flatnonzero(is_lost[is_kept]).tolist()
    return Cells(columns, lambda row: span.lines_before() + int(lines[row]) + 1, passed, lost)


def _stripped(columns: Sequence[pl.Series]) -> list[pl.Series]:
    """All in one query, since each costs as much as stripping thousands of cells."""
    frame = pl.DataFrame(columns).select(pl.all().str.strip_chars())
    if any(frame.select((pl.all().str.starts_with("'") | (pl.all() == "")).any()).row(0)):
        # An apostrophe keeps a spreadsheet from taking text as a formula.
        frame = frame.select(pl.all().str.replace(r"^'(\s*'*[=+@-])", "$1").replace("", None))
    return frame.get_columns()


def _records(text: str, separator: str) -> pl.DataFrame:
    """Each row as a list of cells, with its text and the number of its line from 0."""
    whole, mark = pl.Series("text", [text.removesuffix("\n") + "\n"]), f"\\x{ord(separator):02x}"
    row, gap = pl.col("text"), " " if separator == "\t" else r" \t"
    if '"' not in text:
        rows = whole.str.strip_suffix("\n").str.split("\n")[0].to_frame("text").with_row_index("line")
        return rows.with_columns(cells=row.str.split(separator))
    if separator == " ":
        record, cells = rf"(?:[ \t]*(?:{_QUOTED}|[^ \t\n]+))*[ \t]*\n", row.str.extract_all(rf"{_QUOTED}|[^ \t\r\n]+")
    else:
        # A quote counts only at the start of a cell, so that 5" is inches.
        cell = rf"(?:[{gap}]*{_QUOTED}[{gap}\r]*|[^{mark}\n]*)"
        record = rf"{cell}(?:{mark}{cell})*\n"
        cells = (row.str.strip_suffix("\n") + separator).str.extract_all(cell + mark)
        cells = cells.list.eval(pl.element().str.strip_suffix(separator))
    rows = whole.str.extract_all(rf"(?:#|%|//) [^\n]*\n|{record}")[0].to_frame("text")
    breaks = row.str.count_matches("\n", literal=True)
    return rows.with_columns(line=breaks.cum_sum() - breaks, cells=cells)


def _irregular(data: bytes, form: Format, names: Sequence[str], span: Span) -> Cells:
    """The cells as text, of lines among which may be comments, repeated headers and line breaks within quotes."""
    text, width = decoded(data, form.name, span.lines_before), len(form.columns)
    rows = _records(text, form.separator).head(len(text))
    has, lengths = rows["text"].str.contains, rows["cells"].list.len()

    def cell(index: int) -> pl.Series:
        cells = rows["cells"].list.get(index, null_on_oob=True)
        if '"' in text:
            bare = pl.first().str.strip_chars()
            inside = bare.str.slice(1).str.strip_suffix('"').str.replace_all('""', '"', literal=True)
            cells = cells.to_frame().select(pl.when(bare.str.contains(f"^{_QUOTED}$")).then(inside).otherwise(bare))[
                :, 0
            ]
        return _stripped([cells])[0]

    # In a single column, two quotes are a missing value.
    nothing = rf"\s\x{ord(form.separator):02x}" + '"' * (width > 1)
    is_blank, is_comment = ~has(f"[^{nothing}]"), has(COMMENT)
    if form.columns[0].kind == "text":
        is_remark = has(r"^\s*(%|//) ") & ~has(rf"\x{ord(form.separator):02x}\s*[-+.]?\d")
        is_comment &= (lengths < width) | ~has(LABEL) | is_remark
    is_header = is_blank & False
    for head in form.heads:
        is_same = ~is_blank & ~is_comment
        for index, name in enumerate(head):
            if is_same.any():
                is_same &= cell(index).str.strip_prefix("\ufeff").fill_null("") == name
        is_header |= is_same
    is_data = ~(is_blank | is_comment | is_header)
    needed = max((i for i, column in enumerate(form.columns, 1) if column.name), default=0)
    is_ragged = lengths < (needed if form.separator == " " else min(needed, form.width))
    if (lengths > needed).any():
        is_ragged |= rows["cells"].list.slice(needed).list.join("").str.contains(r'[^\s"]')
    for index in (index for index, column in enumerate(form.columns[:needed]) if not column.name):
        if len(filled := (is_data & cell(index).is_not_null()).arg_true()):
            line = span.lines_before() + rows["line"][filled[0]] + 1
            raise DataError(
                f"In {form.name}, line {line} has a value in column {index + 1}, which has no name. Name it."
            )
    if not span.is_sample and len(wrong := (is_data & is_ragged).arg_true()):
        raise _ragged(form, span.lines_before() + rows["line"][wrong[0]] + 1, lengths[wrong[0]], needed)
    indices = {column.name: index for index, column in enumerate(form.columns)}
    flags = _Flags(*(series.to_numpy() for series in (rows["line"], is_data, is_blank, has(r"^\s*$"))))
    cells = _sifted({name: cell(indices[name]) for name in names}, flags, form, span)
    return cells._replace(passed=cells.passed + Passed(comments=int(is_comment.sum()), headers=int(is_header.sum())))


def _ragged(form: Format, line: int, found: int, needed: int) -> DataError:
    problem = f"In {form.name}, line {line} has {'more' if found > needed else 'fewer'} fields than the table:"
    advice = (
        f"Correct it, or say how to read the file with {option('separator')}, {option('skip')} or {option('footer')}."
    )
    if found > needed and form.separator == ",":
        advice += f" Commas within numbers need quotes around them, or in a single column {option('decimal', ',')}."
    return DataError(f"{problem} {found}, for {counted(needed, 'column')}. {advice}")
