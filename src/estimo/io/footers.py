"""Telling the totals and remarks under a table from its last rows."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from estimo.io.columns import MISSING, survey
from estimo.io.lines import COMMENT, is_value, split
from estimo.io.options import Options
from estimo.io.records import Format, Span, cut

_SUM = r"(grand |sub-?)?totals?|sums?|Σ|summe|gesamt\w*|insgesamt|totale|totaal|somme|suma|итого|合计|合計"
_SUMMARIES = {
    _SUM: pl.Series.sum,
    "mean|average|avg|mittelwert|moyenne": pl.Series.mean,
    "median": pl.Series.median,
    "min(imum)?": pl.Series.min,
    "max(imum)?": pl.Series.max,
    r"st(d|d?\.? ?dev)": pl.Series.std,
    "count": pl.Series.count,
}
_SUMMARY = "|".join(_SUMMARIES)
_MOST_LINES = 50


def cut_footer(data: bytes, form: Format, given: int | None, is_whole: bool) -> tuple[bytes, tuple[str, ...]]:
    """The data without the totals and remarks at their end, and those lines. `given` is their number, if known."""
    end, footer, position = len(data), list[str](), len(data)
    while position > 0 and len(footer) < (_MOST_LINES if given is None else given):
        start = data.rfind(b"\n", 0, position) + 1
        line = data[start:position].decode(errors="replace").strip("\r")
        if any(cells := split(line, form.separator)):
            if given is None and not _is_footer(cells, line, form, data[:start], is_whole):
                break
            footer.insert(0, line)
            end = start
        position = start - 1
    return data[:end] if footer else data, tuple(footer)


def _is_footer(cells: Sequence[str], line: str, form: Format, above: bytes, is_whole: bool) -> bool:
    filled = [(cell, column.kind == "text") for cell, column in zip(cells, form.columns, strict=False) if cell]
    if not filled or all(column.kind == "text" for column in form.columns):
        return False
    is_set_apart = bool(re.search(rb"\n[ \t\r,;]*\n$", above[-999:])) and not form.is_double_spaced
    for cell, is_label in filled:
        is_total = bool(re.fullmatch(rf"(?i)({_SUM})\W*", cell))
        if is_total and not is_label:
            return True
        if is_label and re.fullmatch(rf"(?i)({_SUMMARY})\W*", cell):
            if re.search(rb"(?<!\w)%b(?!\w)" % re.escape(cell.encode()), above[-(2**18) :]):
                return False  # a label like the others
            if is_total and (is_set_apart or not is_whole):
                return True
            if is_whole and _sums_up(cell, above + line.encode(), form):
                return True
            if is_total:
                return False
    label, is_among_labels = filled[0]
    if is_value(label) or label in MISSING or line.count('"') % 2 or re.fullmatch(r"#[A-Z/0]+[!?]", label):
        return False
    if re.match(rf"(?i)({_SUMMARY})\b", label):
        return not is_among_labels or is_set_apart or (":" in label and len(filled) == 1)
    if re.match(COMMENT, line):
        return not is_among_labels or len(filled) == 1
    if re.fullmatch(r"[-=*_`]{3,}", label) and not any(map(is_value, cells)):
        return True
    if not re.search(r"[^\W\d]{3}", label) or not (cells[0] or " " in label or is_set_apart):
        return False
    is_alone, is_sentence = len(filled) == 1, " " in label or ":" in label or not label[0].isalnum()
    if len(form.columns) == 1:
        return is_set_apart or is_sentence
    if is_among_labels:
        return is_alone and (is_set_apart or (len(cells) == 1 and is_sentence))
    if is_alone or label.endswith(":") or (form.separator == " " and len(cells) != len(form.columns)):
        return True
    # A row of the usual width with values in it is data with a bad cell.
    has_values, is_other_width = any(map(is_value, cells)), len(cells) != len(form.columns)
    return is_set_apart + is_other_width + (not has_values) > 1


def _sums_up(label: str, data: bytes, form: Format) -> bool:
    """Whether the numbers of the last row are what its label calls them, for "total" may be a label like any other."""
    names = [column.name for column in form.columns if column.name]
    cells = cut(data, form._replace(signal=False), names, Span(int, is_sample=True), as_text=True).columns
    columns = survey([c for c in form.columns if c.name], list(cells.values()), Options(), form.separator, str)
    is_summary = pl.any_horizontal(pl.all().str.contains(rf"(?i)^({_SUMMARY})\W*$")).fill_null(False)
    is_data = ~pl.DataFrame({str(i): text for i, text in enumerate(cells.values())}).select(is_summary).to_series()
    words = next(words for words in _SUMMARIES if re.match(f"(?i){words}", label))
    agreed = []
    for values in (column.convert(cells[column.name]) for column in columns if column.kind == "number"):
        rows, last = values.filter(is_data).fill_nan(None), values[-1]
        if last is None and words == _SUM and rows.count() == len(rows) > 0:  # a column that makes no sense to add
            return True
        if last is not None and rows.count() > 1:
            expected, largest = np.array([_SUMMARIES[words](rows), rows.abs().max()], float).tolist()
            is_close = abs(last - expected) <= 0.01 * abs(expected) + 0.001 * largest
            agreed.append(is_close or (words == _SUM and abs(last) > 2 * largest))
    return (any(agreed) or not agreed) if words == _SUM else 2 * sum(agreed) > len(agreed)


def ends_with_sums(columns: Iterable[pl.Series]) -> bool:
    """Whether the last row, which has no label, is the sum of five or more above it in every column that it fills."""
    sums = gaps = 0
    for values in columns:
        if len(values) > 5 and values[-1] is None:
            gaps += bool(values.count())
        elif len(values) > 5 and values.dtype == pl.Float64:
            numbers, last = values.to_numpy()[:-1], values[-1]
            with np.errstate(all="ignore"):
                if not abs(np.nansum(numbers) - last) < 1e-6 * abs(last) < np.inf or last in numbers:
                    return False
            sums += 1
    return sums > 1 or bool(sums and gaps)
