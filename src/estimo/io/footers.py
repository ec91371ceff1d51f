"""Telling the totals and remarks under a table from its last rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from estimo.io.columns import MISSING, survey
from estimo.io.lines import COMMENT, is_value, split
from estimo.io.options import Options
from estimo.io.records import Format, Span, cut
from estimo.io.summaries import SUM, SUMMARY, Figures, figures, sums_up, values_of

_MOST_LINES = 50
Above = Callable[[int], Iterable[bytes]]
"""Gives all the rows of a file in blocks, without so many of its last lines."""


def filled_size(data: bytes, separator: str) -> int:
    """The length without the blank rows at the end, of which a spreadsheet may write a million."""
    return len(data.rstrip(b' \t\r\n"' + separator.encode()))


def last_lines(data: bytes, separator: str) -> Iterator[tuple[int, str, list[str]]]:
    """Where each filled line starts, its text and its cells, from the end."""
    end = data.find(b"\n", filled_size(data, separator)) + 1 or len(data)
    while end > 0:
        start = data.rfind(b"\n", 0, end) + 1
        line = data[start:end].decode(errors="replace").strip("\r")
        if any(cells := split(line, separator)):
            yield start, line, cells
        end = start - 1


def cut_footer(data: bytes, separator: str, count: int) -> tuple[bytes, tuple[str, ...]]:
    """The data without their last `count` filled lines, and those lines."""
    lines = list(islice(last_lines(data, separator), count))[::-1]
    return data[: lines[0][0]] if lines else data, tuple(line for _, line, _ in lines)


def count_footer(tail: bytes, form: Format, above: Above, options: Options | None = None) -> int:
    """The lines of totals and remarks at the end of a file. `options` are needed if its columns are not surveyed."""
    count, known = 0, dict[str, Figures]()

    def is_summary(label: str, is_set_apart: bool) -> bool | None:
        """None if the numbers leave it open. They are gone through once for a run of summaries."""
        word = label.encode()
        if any(word in block and re.search(rb"(?<!\w)%b(?!\w)" % re.escape(word), block) for block in above(count + 1)):
            return False  # a label like the others
        if (is_total := _is_total(label)) and is_set_apart:
            return True
        own = form if options is None else _surveyed(tail[:start] + line.encode(), form, options)
        known.update({} if known else figures(above(count + 1), own))
        return sums_up(label, values_of(line.encode(), own), known) or (False if is_total else None)

    for start, line, cells in islice(last_lines(tail, form.separator), _MOST_LINES):
        if not _is_footer(cells, line, form, tail[max(start - 999, 0) : start], is_summary):
            break
        count += 1
        if not any(re.fullmatch(rf"(?i)({SUMMARY})\W*", cell) for cell in cells):
            known.clear()
    return count


def _surveyed(data: bytes, form: Format, options: Options) -> Format:
    names = [column.name for column in form.columns]
    cells = cut(data, form._replace(signal=False), names, Span(int, is_sample=True), as_text=True).columns
    return form._replace(columns=survey(form.columns, list(cells.values()), options, form.separator, str))


def _is_total(cell: str) -> bool:
    return bool(re.fullmatch(rf"(?i)({SUM})\W*", cell))


def _is_footer(
    cells: Sequence[str], line: str, form: Format, before: bytes, is_summary: Callable[[str, bool], bool | None]
) -> bool:
    filled = [(cell, column.kind == "text") for cell, column in zip(cells, form.columns, strict=False) if cell]
    if not filled or all(column.kind == "text" for column in form.columns):
        return False
    is_set_apart = bool(re.search(rb"\n[ \t\r,;]*\n$", before)) and not form.is_double_spaced
    for cell, is_label in filled:
        if re.fullmatch(rf"(?i)({SUMMARY})\W*", cell):
            verdict = is_summary(cell, is_set_apart) if is_label else _is_total(cell) or None
            if verdict is not None:
                return verdict
    label, is_among_labels = filled[0]
    if is_value(label) or label in MISSING or line.count('"') % 2 or re.fullmatch(r"#[A-Z/0]+[!?]", label):
        return False
    if re.match(rf"(?i)({SUMMARY})\b", label):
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
