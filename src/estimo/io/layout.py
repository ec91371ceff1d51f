"""Finding the table in the first lines of a text: its separator, its header, and what stands above and under it."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from unicodedata import normalize

from estimo.errors import DataError, listing
from estimo.io.columns import MISSING, Column
from estimo.io.options import Options
from estimo.io.tables import counted
from estimo.io.times import is_time
from estimo.results import show

COMMENT = re.compile(r"\s*(#|%|//)")
_ROWS = 40
_REAL = r"(?:[.,]?\d(?:[\d.,]|['\u2019\u00a0\u202f]\d)*(?:[eEdD][-+\u2212]?\d+)?|inf|Inf|nan|NaN)"
_NUMBER = re.compile(rf"\(?[-+\u2212]?{_REAL}(?:\*?[ij]| ?[-+] ?-?{_REAL}?\*?[ij]{_REAL}?)?\)?")
_SPACED = re.compile(r"[-+]?\d{1,3}(?: \d{3})+(?:[.,]\d+)?")
_UNIT = re.compile(
    r"[\[(].*[\])]|-+|%|.*[°/^²³·*].*|(?:[pnuµμmckMG]?(?:s|m|g|A|V|W|J|N|K|F|H|C|T|l|L|Hz|Pa|Ω|[Oo]hms?|bar|rad|mol|Wh|Nm))"
    r"|(?i:sec(?:ond)?s?|min|h|deg ?[CFK]?|dB\w*|rpm|ppm|psi|volts?|amps?|counts?|a\.u\.|pu|units?)"
)


class Layout(NamedTuple):
    separator: str
    columns: list[Column]
    start: int  # the lines above the first row of data
    header: list[str]
    notes: list[str]


class _Row(NamedTuple):
    line: int
    end: int
    cells: list[str]
    values: int
    is_comment: bool

    @property
    def reach(self) -> int:
        return max((index for index, cell in enumerate(self.cells, 1) if cell), default=0)

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _SPACED.fullmatch(cell) or is_time(cell))


def split(line: str, separator: str) -> list[str]:
    return _rows([line], separator, 0, 1)[0].cells if line.strip() else []


def _rows(lines: Sequence[str], separator: str, skip: int, most: int) -> list[_Row]:
    """The rows that are not blank, up to the `most`-th that holds a value."""
    rows, index = list[_Row](), skip
    while index < len(lines) and most > 0 and len(rows) < 2000:
        is_comment, end = bool(COMMENT.match(lines[index])) and not lines[index].startswith("#N/A"), index + 1
        if (
            lines[index].count('"') % 2
            and not is_comment
            and re.search(rf'(^|{re.escape(separator)}) *"', lines[index])
        ):
            end = next((i + 1 for i in range(end, min(end + 200, len(lines))) if lines[i].count('"') % 2), end)
        text = " ".join(lines[index:end]).replace("\r", "")
        text = text.replace("\t", " ").strip() if separator == " " else text
        try:
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:  # a cell too long for it
            cells = text.split(separator)
        if any(cells := [cell.strip() for cell in cells]):
            rows.append(_Row(index, end, cells, sum(map(is_value, cells)), is_comment))
            most -= bool(rows[-1].values) and not is_comment
        index = end
    return rows


def _separator(lines: Sequence[str], skip: int, options: Options) -> str:
    """The one that cuts the last of these lines into values most cleanly, and into as many each time."""
    sample = [line for line in lines[max(skip, min(len(lines), 400) - 12) : skip + 400] if line.strip()][:12]
    sample = [line for line in sample if not COMMENT.match(line)] or [line for line in lines[skip:] if line.strip()][
        :12
    ]
    text, scores = "\n".join(sample), {}
    marks = [mark for mark in "\t;,| " if mark in text or (mark == " " and "\t" in text)]
    if (
        "," in (options.decimal, options.thousands)
        and '"' not in text
        and (marks != [","] or _is_one_column(lines[skip:]))
    ):
        marks = [mark for mark in marks if mark != ","] or [";"]
    if len(marks) < 2 and marks != [" "]:
        return marks[0] if marks else ","
    for mark in marks:
        rows = _rows(sample, mark, 0, len(sample))
        rows = [row for row in rows if row.values] or rows
        width, alike = Counter(len(row.cells) for row in rows).most_common(1)[0] if rows else (0, 0)
        share = sum(row.values for row in rows) / max(sum(row.filled for row in rows), 1)
        if width > 1 and (mark != " " or share):
            is_regular = 2 * alike > len(rows)
            is_plain = (
                mark in "\t;|"
                and share > 0
                and not (mark == "\t" and any("" in row.cells for row in rows) and alike < len(rows))
            )
            scores[mark] = (share > 0, is_regular and is_plain, share * alike / len(rows), is_regular)
    best = max(scores, key=scores.__getitem__, default=",")
    is_whole = all(is_value(line.strip()) for line in sample[1:]) and any(is_time(line.strip()) for line in sample)
    return "," if best == " " and is_whole else best


def _is_one_column(lines: Sequence[str]) -> bool:
    return all(line.count(",") < 2 or is_value(line.strip()) for line in lines[:_ROWS]) and not any(
        "," in line and not is_value(line.strip()) and not COMMENT.match(line) for line in lines[:_ROWS]
    )


def find(lines: Sequence[str], name: str, options: Options) -> Layout:
    skip, separator = options.skip or 0, options.separator
    if lines and (said := re.fullmatch(r'"?sep=([^\w"])"?\s*', lines[0])):  # Excel's own hint
        skip, separator = max(skip, 1), separator or said[1]
    separator = separator or _separator(lines, skip, options)
    rows = _rows(
        lines,
        separator,
        skip,
        400 if len(lines) < 100 or options.skip is None and _has_preamble(lines, separator) else _ROWS,
    )
    if not rows:
        raise DataError(f"{name} is empty{' after the lines that --skip leaves out' * bool(options.skip)}.")
    plain = [row for row in rows if not row.is_comment] or rows[-1:]
    data = [row for row in plain if row.values] or plain
    width = Counter(len(row.cells) for row in reversed(data)).most_common(1)[0][0]
    first = _first_data(plain, data, width)
    above = [row for row in rows if first is None or row.line < first.line]
    if options.header is False:
        heads, first = [], plain[0] if options.skip is not None else first or plain[0]
    elif options.header and (options.skip is not None or not _heads(above, width, first, separator)):
        heads = [_uncommented(rows[0], separator) if options.skip is not None else plain[0]]
        heads += [row for row in above if row.line >= heads[0].end and _is_units(row)][:1]
    else:
        heads = _heads(above, width, first, separator, options.skip is not None)
    if not heads and options.header is None:
        _require_no_data(above, first, name)
    start, top = (heads[-1].end, heads[0].line) if heads else ((first or plain[0]).line,) * 2
    if options.skip is None and heads:
        _require_one_table([row for row in plain if row.line < top], heads[0], name)
    names, body = heads[0].cells if heads else [], [row for row in plain if row.line >= start]
    if (
        heads
        and body
        and len(names) == width - 1
        and all(row.reach == width for row in body[:_ROWS])
        and _has_row_names(body)
    ):
        names = ["", *names]  # as R writes row names
    count = (
        max(heads[0].reach, len(names)) if heads else max(row.reach for row in body or plain if len(row.cells) <= width)
    )
    units = [unit.strip("[]()") for unit in heads[1].cells] if heads[1:] else []
    columns = _columns([*names, *[""] * count][:count], units, bool(heads), name)
    notes = [f"Passed over {counted(top, 'line')} above the table."] if top else []
    notes += (
        [f"Took line {heads[1].line + 1} as the units: {listing(map(show, filter(None, units)))}."] if units else []
    )
    notes += [] if heads else [f"There is no header, so the columns are {listing((c.name for c in columns), 3)}."]
    return Layout(separator, columns, start, names, notes)


def _has_row_names(body: Sequence[_Row]) -> bool:
    return all(row.cells[0] == str(i) for i, row in enumerate(body, 1)) and len(body) > 2 and len(body[0].cells) > 2


def _has_preamble(lines: Sequence[str], separator: str) -> bool:
    return not all(map(is_value, split(lines[1], separator)))


def _first_data(plain: Sequence[_Row], data: Sequence[_Row], width: int) -> _Row | None:
    """The first row like the bulk of them, or of those right above it that hold a value where the bulk does."""
    if not data[0].values:
        return plain[1] if plain[1:] else None
    bulk = [row for row in data if len(row.cells) == width][-_ROWS:]
    numeric = [i for i in range(width) if 2 * sum(is_value(row.cells[i]) for row in bulk) > len(bulk)]

    def count(row: _Row) -> tuple[int, int]:
        cells = [row.cells[i] for i in numeric if i < len(row.cells) and row.cells[i] not in ("", *MISSING)]
        values = sum(map(is_value, cells))
        return values, len(cells) - values

    index = next(
        (
            i
            for i, row in enumerate(plain)
            if len(row.cells) >= width and count(row) == (len(numeric), 0) and row.values
        ),
        None,
    )
    index = plain.index(data[0]) if index is None else index
    # Rows with a gap or a bad cell are data too, if a header stands above them.
    for start in range(index, -1, -1):
        values, words = count(plain[start - 1]) if start else (0, 0)
        if start and words and not values:
            return (
                plain[start]
                if plain[start - 1].filled > 1 or width == 1 or start == index
                else _first_whole(plain, start, index, count)
            )
    return _first_whole(plain, 0, index, count)


def _first_whole(plain: Sequence[_Row], start: int, index: int, count: "object") -> _Row:
    while index > start and not count(plain[index - 1])[1]:  # type: ignore[operator]
        index -= 1
    return plain[index]


def _uncommented(row: _Row, separator: str) -> _Row:
    if not row.is_comment or (row.cells[0] in "#%" and separator != " "):
        return row
    first = row.cells[0].lstrip("#%/ ")
    return row._replace(cells=[first] * bool(first) + row.cells[1:])


def _is_units(row: _Row) -> bool:
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in row.cells) >= row.filled


def _heads(above: Sequence[_Row], width: int, first: _Row | None, separator: str, at_top: bool = False) -> list[_Row]:
    """The row of names, and that of the units if there is one."""
    reach = first.reach if first else width
    rows = [row for row in above if not row.is_comment]
    full = [row for row in rows if row.reach >= min(reach, 2) and row.filled >= min(reach - 1, 2)]
    if not full:  # NumPy writes the names as a comment
        comments = [_uncommented(row, separator) for row in above[-2:] if row.is_comment]
        full = [row for row in comments if row.reach == reach and row.values < row.filled]
        if not full:
            return (
                rows[-1:]
                if rows
                and first
                and rows[-1].end == first.line
                and rows[-1].filled == 1 == reach - 1
                and rows[-1] is above[0]
                and " " not in rows[-1].cells[0]
                else []
            )
        rows = full
    if len(full) == 1 or at_top:
        later = [row for row in rows if row.line > full[0].line]
        return [full[0], *(row for row in later[:1] if _is_units(row))]
    names, last = full[-2:]
    is_as_wide = names.reach >= last.reach and names.filled >= last.filled - 1 and not names.values
    if is_as_wide and (_is_units(last) or (reach > 1 and names.end == last.line and names.filled >= reach > 2)):
        return [names, last]
    return [last, *(row for row in rows if row.line > last.line and _is_units(row))][:2]


def _require_no_data(above: Sequence[_Row], first: _Row | None, name: str) -> None:
    for row in above:
        if row.values and not row.is_comment and first and len(row.cells) == len(first.cells):
            raise DataError(
                f"In {name}, line {row.line + 1} may be names or data. Pass --header, or --no-header and --skip {row.line}."
            )


def _require_one_table(above: Sequence[_Row], head: _Row, name: str) -> None:
    for row in above:
        if row.values == row.filled >= head.filled:
            problem = f"In {name}, line {row.line + 1} holds numbers, but line {head.line + 1} looks like the header."
            raise DataError(f"{problem} If it is, pass --skip {head.line}. If not, correct it.")


def _columns(names: Sequence[str], units: Sequence[str], has_header: bool, file: str) -> list[Column]:
    names = [normalize("NFC", re.sub(r"^'(?='*[=+@-])", "", name)) for name in names]
    columns = [
        Column(name or f"column_{i}", unit=unit, is_named=bool(name) or not has_header)
        for i, (name, unit) in enumerate(zip(names, [*units, *[""] * len(names)], strict=False), 1)
    ]
    if repeated := [name for name, count in Counter(column.name for column in columns).items() if count > 1]:
        raise DataError(
            f"{file} has several columns named {show(repeated[0])}. Rename one, or pass --no-header and --skip."
        )
    return columns
