"""Telling the totals and remarks under a table from its last rows."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from estimo.io.columns import MISSING
from estimo.io.lines import COMMENT, is_value, split
from estimo.io.records import Format

_SUM = r"(grand |sub-?)?totals?|sums?|Σ|summe|gesamt\w*|insgesamt|totale|totaal|somme|suma|итого|合计|合計"
_STATISTIC = r"mean|average|avg|mittelwert|moyenne|median|min(imum)?|max(imum)?|st(d|d?\.? ?dev)|count"
_MOST_LINES = 50


def cut_footer(data: bytes, form: Format, given: int | None) -> tuple[bytes, tuple[str, ...]]:
    """The data without the totals and remarks at their end, and those lines. `given` is their number, if known."""
    end, footer, position = len(data), list[str](), len(data)
    while position > 0 and len(footer) < (_MOST_LINES if given is None else given):
        start = data.rfind(b"\n", 0, position) + 1
        line = data[start:position].decode(errors="replace").strip("\r")
        if any(cells := split(line, form.separator)):
            if given is None and not _is_footer(cells, line, form, data, start):
                break
            footer.insert(0, line)
            end = start
        position = start - 1
    return data[:end] if footer else data, tuple(footer)


def _is_footer(cells: Sequence[str], line: str, form: Format, data: bytes, start: int) -> bool:
    filled = [(cell, column.kind == "text") for cell, column in zip(cells, form.columns, strict=False) if cell]
    if not filled or all(column.kind == "text" for column in form.columns):
        return False
    for cell, is_label in filled:
        if re.fullmatch(rf"(?i)({_SUM})\W*", cell):
            return not is_label or data.find(cell.encode(), 0, start) < 0  # else it is a label like the others
    label, is_among_labels = filled[0]
    if is_value(label) or label in MISSING or line.count('"') % 2 or re.fullmatch(r"#[A-Z/0]+[!?]", label):
        return False
    is_set_apart = bool(re.search(rb"\n[ \t\r,;]*\n$", data[max(start - 999, 0) : start])) and not form.is_double_spaced
    if re.match(rf"(?i)({_SUM}|{_STATISTIC})\b", label):
        return not is_among_labels or is_set_apart or (":" in label and len(filled) == 1)
    if re.match(COMMENT, line):
        return not is_among_labels or len(filled) == 1
    if re.fullmatch(r"[-=*_`]{3,}", label) and not any(map(is_value, cells)):
        return True
    if not re.search(r"[^\W\d]{3}", label):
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


def ends_with_sums(columns: Iterable[pl.Series]) -> bool:
    """Whether the last row, which has no label, is the sum of five or more above it in every column that it fills."""
    sums = gaps = 0
    for values in columns:
        if len(values) > 5 and values[-1] is None:
            gaps += bool(values.count())
        elif len(values) > 5 and values.dtype == pl.Float64:
            numbers, last = values.to_numpy()[:-1], values[-1]
            with np.errstate(all="ignore"):
                if not abs(np.nansum(numbers) - last) <= 1e-6 * abs(last) < np.inf or last in numbers:
                    return False
            sums += 1
    return sums > 1 or bool(sums and gaps)
