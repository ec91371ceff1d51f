"""Finding the table in the first lines of a text: its names, its units, and where its data start."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress, takewhile
from typing import NamedTuple
from unicodedata import normalize

from estimo.errors import DataError, listing
from estimo.io.cells import counted
from estimo.io.columns import MISSING, Column
from estimo.io.lines import LABEL, Line, Shape, is_value, join_quoted, shape, split
from estimo.io.options import Options, option
from estimo.results import show

_MOST_ROWS = 2000
_USUAL_NAMES = {"x", "y", "u", "time", "timestamp"}
_ONE_NUMBER = re.compile(r"-?\d+(,\d+)?\s*")
_SPOILT = re.compile(  # what stands in the place of a number, and is no name
    r"[<>~≈]?\s*[-+]?[.,]?\d.*|#[A-Z/0]+[!?]|[?*.]+|-?∞"
    r"|(?i:err|none|nil|n\.?[ad]\.?|missing|invalid|bad|fail(ed)?|over(load|flow|range)?|no data)"
)
_UNIT = re.compile(
    r"[\[(].*[\])]|-+|[%$€£]|°.*|\w{1,4}[/^·*]\S{1,8}|\w+[²³]"
    r"|[pnuµμmchkMG]?(s|m|g|A|V|W|J|N|K|F|H|C|T|l|L|Hz|Pa|Ω|[Oo]hms?|bar|rad|mol|Wh|Nm)"
    r"|(?i:sec(ond)?s?|min(utes)?|h|hours|deg(rees)? ?[CFK]?|dB\w*|rpm|ppm|psi|volts?|amps?|amperes?|watts?|percent"
    r"|celsius|kelvin|met(re|er)s?|counts?|a\.u\.|pu|units?|usd|eur)"
)


class Layout(NamedTuple):
    separator: str
    columns: list[Column]
    start: int  # the lines above the first row of data
    heads: list[list[str]]  # the names, and the units if there are any
    width: int  # the cells of most rows
    notes: list[str]
    is_double_spaced: bool


def find(text: str, file: str, options: Options) -> Layout:
    skip = options.skip or 0
    lines = text.split("\n", skip + _MOST_ROWS)[: skip + _MOST_ROWS]
    if said := re.fullmatch(r'"?sep=([\t ,;|])"?[\s,;]*', lines[0]):  # Excel's own hint
        skip, options = max(skip, 1), options._replace(separator=options.separator or said[1])
    if options.skip is None and lines[0].startswith("LabVIEW Measurement"):  # its settings look like rows of data
        skip = max([i for i, line in enumerate(lines, 1) if line.startswith("***End_of_Header***")][:2], default=0)
    # A file whose second line is all numbers has no long preamble, and needs only a glance.
    is_plain = len(lines) > skip + 2 and re.fullmatch(r"[-+.\deE]+[,;\t][-+.,;\t\deE]+\s*", lines[skip + 1][:999])
    if not (rows := join_quoted(lines, skip, 40 if is_plain else _MOST_ROWS)):
        after = f" after the lines that {option('skip')} leaves out" * bool(options.skip)
        raise DataError(f"{file} is empty{after}.")
    top = _Top(rows, shape(rows, options), file)
    heads = top.heads(options)
    start = heads[-1].end if heads else top.first.start if options.skip is None else skip
    header = top.names(heads[0]) if heads else []
    units = [unit.strip("[]()") for unit in top.names(heads[1])] if heads[1:] else []
    columns = _columns(header, units, top.bulk.holds_values, file)
    above = heads[0].start if heads else start
    notes = [f"Passed over {counted(above, 'line')} above the table."] * bool(above)
    if units:
        notes.append(f"Took line {heads[1].start + 1} as the units: {listing(map(show, filter(None, units)))}.")
    if heads[2:]:
        notes.append(f"Passed over {counted(len(heads) - 2, 'line')} of words under the units.")
    if not heads:
        notes.append(f"There is no header, so the columns are {listing((column.name for column in columns), 3)}.")
    filled = [index for index, line in enumerate(lines[start:]) if line.strip()]
    is_double_spaced = len(filled) > 2 and filled == list(range(filled[0], filled[-1] + 1, 2))
    repeated = [top.names(row) for row in heads[:2]]
    return Layout(top.bulk.separator, columns, start, repeated, len(top.bulk.holds_values), notes, is_double_spaced)


class _Top:
    """The first rows of a file, measured against the bulk of them."""

    def __init__(self, rows: list[Line], bulk: Shape, file: str) -> None:
        self.bulk, self._rows, self._file = bulk, rows, file
        self._width = len(bulk.holds_values)
        self._plain = [row for row in rows if not row.is_comment or self._is_labelled(row)] or rows[-1:]
        self.first = self._plain[0]

    def _cells(self, row: Line) -> list[str]:
        return split(row.text, self.bulk.separator)

    def _count(self, row: Line) -> tuple[int, int]:
        """The values and the words in the places where the bulk has values."""
        cells = compress(self._cells(row), self.bulk.holds_values)
        flags = [is_value(cell) for cell in cells if cell and cell not in MISSING]
        return sum(flags), flags.count(False)

    def _is_data(self, row: Line) -> bool:
        values, words = self._count(row)
        return not words and values >= min(sum(self.bulk.holds_values), 2) and len(self._cells(row)) >= self._width - 1

    def _is_labelled(self, row: Line) -> bool:
        """Whether what looks like a comment is data with a label such as #1."""
        may_be = any(self.bulk.holds_values) and not self.bulk.holds_values[0] and re.match(LABEL, row.text)
        return bool(may_be) and len(self._cells(row)) == self._width and self._is_data(row)

    def _filled(self, row: Line, holds_values: bool) -> dict[int, str]:
        """The cells in the places of values, or in those of labels."""
        pairs = enumerate(zip(self.names(row), self.bulk.holds_values, strict=False))
        return {index: cell for index, (cell, holds) in pairs if cell and holds == holds_values}

    def _is_spoilt(self, row: Line) -> bool:
        """Whether a row of words is data that went wrong: its numbers are marks of failure, or its labels are usual."""
        cells, labels = self._filled(row, True).values(), self._filled(row, False).items()
        is_one_word = len(cells) > 1 and len(set(cells)) == 1 and not any(map(_UNIT.fullmatch, cells))
        if is_one_word or (cells and all(map(_SPOILT.fullmatch, cells))):
            return True
        own = {(index, _pattern(cell)) for index, cell in labels}
        return any(
            any((index, _pattern(cell)) in own for index, cell in self._filled(line, False).items())
            and self._is_data(line)
            for line in self._plain[:200]
            if own and line.start > row.start
        )

    def _may_name(self, row: Line) -> bool:
        """Whether the row has words enough for a header, of which a first cell may be empty."""
        cells, needed = self.names(row), sum(self.bulk.holds_values) or self._width
        filled = len(cells) - cells.count("")
        return len(cells) >= min(self._width, 2) and filled + (len(cells) == 2 and not cells[0]) >= min(needed, 2)

    def names(self, row: Line) -> list[str]:
        text, separator = row.text, self.bulk.separator
        is_name = re.match(r"[#%][,;|]|# of ", text) or (text[0] == "%" and not row.start and separator != " ")
        if row.is_comment and not is_name:
            text = re.sub(r"^\s*[#%/]+ ?", "", text)
        cells = split(text, separator)
        if separator == " " and len(cells) == self._width + 1 and cells[0].endswith(":"):  # as in Data: y x
            return cells[1:]
        if separator == " " and len(cells) > self._width:  # names with spaces in them
            splits = (re.split(gap, text.strip()) for gap in (r"\s+(?![\s\[(])", r"\s{2,}|\t"))
            return next((parts for parts in splits if len(parts) == self._width), cells)
        is_r_table = len(cells) == self._width - 1 and all(line.text[0] == '"' for line in self._plain)
        return [""] * (is_r_table and separator != ",") + cells  # R gives its row names no header

    def _is_usual(self, row: Line) -> bool:
        return not _USUAL_NAMES.isdisjoint(map(str.lower, self.names(row)))

    def _is_units(self, row: Line, above: Line | None = None) -> bool:
        """Whether the cells are mostly known units, or are any words under what are surely names."""
        cells = list(self._filled(row, True).values())
        unknown = [cell for cell in cells if not _UNIT.fullmatch(cell)]
        if self._is_usual(row) or (set(unknown) != {"1"} and any(re.match(r"[-+(.]?\d", cell) for cell in unknown)):
            return False
        if cells and 2 * len(unknown) <= len(cells):
            return True
        return above is not None and self._is_usual(above) and len(cells) > 1 and not self._is_spoilt(row)

    def _first_data(self) -> int | None:
        """The first row like the bulk, or None in a table of words, where a stray number means nothing."""
        if not any(self.bulk.holds_values):
            return None
        index = next((i for i, row in enumerate(self._plain) if self._is_data(row)), None)
        if index is None:
            index = next((i for i, row in enumerate(self._plain) if self._count(row)[0]), 0)
        if not self.bulk.holds_values[0]:  # a setting such as Rate,10 then looks like data
            index = next(filter(self._follows_new_header, range(index + 2, min(len(self._plain), 30))), index)
        later = [self._count(row) for row in self._plain[index : index + 8] if len(self._cells(row)) == self._width]
        return None if sum(words and not values for values, words in later) > 2 * len(later) / 3 else index

    def _follows_new_header(self, index: int) -> bool:
        before, row = self._plain[index - 2 : index]
        values, words = self._count(row)
        is_new = (
            before.end < row.start
            and row.end == self._plain[index].start
            and all(row.text != earlier.text for earlier in self._plain[: index - 1])
        )
        is_names = is_new and bool(words) and not values and self._may_name(row) and not self._is_spoilt(row)
        return is_names and self._is_data(self._plain[index])

    def heads(self, options: Options) -> list[Line]:
        """The row of the names if there is one, then that of the units, and any other words that follow it."""
        plain, index = self._plain, self._first_data()
        if index is None:
            self.bulk = self.bulk._replace(holds_values=[False] * self._width)
            self.first = next((row for row in plain if len(self._cells(row)) == self._width), plain[0])
            return [] if options.header is False else [self.first]
        names = None if options.header is False else self._row_of_names(index, options)
        if names is None:
            self._require_headless(index, is_told=options.header is False)
            return []
        later = [row for row in self._rows if row.start >= names.end][:3]
        if not (later and self._count(later[0])[1] and self._is_units(later[0], names)):
            return [names]
        return [
            names,
            later[0],
            *takewhile(lambda row: not re.search(r"\d", row.text) and self._count(row)[1], later[1:]),
        ]

    def _row_of_names(self, index: int, options: Options) -> Line | None:
        """Rows with a gap or a bad cell may lie between it and the first whole row, which is at `index`."""
        plain = self._plain
        counts = {row: self._count(row) for row in plain[:index] if self._may_name(row)}
        rows = [row for row, (values, words) in counts.items() if words and not values]
        rows = rows or [row for row, (values, words) in counts.items() if words > values][:1]
        if options.skip is not None and plain[0] in counts and (rows or options.header):
            return plain[0]
        if rows:
            names = next((row for row in reversed(rows) if rows[1:] and not self._is_spoilt(row)), rows[-1])
            if self._width == 1 and not self._is_usual(names):
                names = next(filter(self._is_usual, rows), names)
            for row in reversed(counts):
                if row.end == names.start and (row in rows or self._width > 2) and self._stands_over(row, names):
                    names = row
            return names
        if (comment := self._commented_names(plain[index])) is not None:
            return comment
        if options.header or (index == 0 and (self._is_quoted_alone() or self._is_years())):
            return plain[index - 1] if index and plain[index - 1] in counts else plain[index]
        return None

    def _is_quoted_alone(self) -> bool:
        """Whether the first row is in quotes though the numbers under it are not, which makes even numbers names."""
        first, *later = (row.text.split(self.bulk.separator) for row in self._plain[:2])
        return (
            all(cell.startswith('"') for cell in first)
            and any(is_value(cell.strip()) for row in later for cell in row)
            and not any("," in cell for cell in self._cells(self._plain[0]))
        )

    def _is_years(self) -> bool:
        """Whether the first row is a word and then years, of which those under it have none."""
        first, *later = (
            [bool(re.fullmatch(r"(19|20)\d\d", cell)) for cell in self._filled(row, True).values()]
            for row in self._plain[:6]
        )
        is_labelled = not self.bulk.holds_values[0] and len(first) > 1
        return is_labelled and all(first) and bool(later) and not any(map(any, later))

    def _stands_over(self, row: Line, units: Line) -> bool:
        """Whether two rows are names and their units, and not a title and names."""
        cells, under = self.names(row), self.names(units)
        is_wider = any(cells[max(self._width, len(under)) :])
        is_title = cells[0].endswith((":", "=")) or is_wider or (", " in row.text) > (", " in units.text)
        is_under_units = "" in under and self._is_units(row)
        is_as_full = sum(map(bool, cells)) >= sum(map(bool, under)) - 1
        return not is_title and is_as_full and (is_under_units or self._is_units(units, row))

    def _commented_names(self, first: Line) -> Line | None:
        """NumPy and gnuplot put the names in a comment."""
        comments = [row for row in self._rows if row.start < first.start and row.is_comment][-2:]
        fitting = [row for row in comments if len(self.names(row)) == self._width and re.search(r"[^\W\d]", row.text)]
        fitting = [row for row in fitting if not re.search("[:=]", row.text)]
        return (fitting[0] if self._is_units(fitting[-1]) else fitting[-1]) if fitting else None

    def _numbers_columns(self, row: Line, later: Sequence[Line]) -> bool:
        """Whether the row is 0, 1, 2..., as pandas names the columns of an array."""
        cells = self._cells(row)
        has_index = not cells[0]
        is_counting = cells[has_index:] == [str(i) for i in range(len(cells) - has_index)]
        clock = [self._cells(line)[0] for line in later]  # a record may well start with y = 1 at t = 0
        is_doubtful = len(cells) > 2 or (len(cells) == 2 and clock != sorted(clock))
        return is_counting and is_doubtful and (has_index or all("." in line.text for line in later))

    def _require_headless(self, index: int, is_told: bool) -> None:
        """Find the first row of a table that has no names, and refuse one in which it might be names."""
        plain = self._plain
        while index and (count := self._count(plain[index - 1]))[0] >= count[1]:
            if len(self._cells(plain[index - 1])) < self._width and (count[1] or not index - 1 or not count[0]):
                break
            index -= 1
        self.first = plain[index]
        if is_told:
            return
        where = f"In {self._file}, line {self.first.start + 1}"
        if self._count(self.first)[1] or self._numbers_columns(self.first, plain[index + 1 : index + 6]):
            advice = f"Pass {option('header', True)} or {option('header', False)}."
            raise DataError(f"{where} may be the names of the columns, or data. {advice}")
        if index and self.bulk.separator == "," and all(_ONE_NUMBER.fullmatch(row.text) for row in plain[index:]):
            marks = f"{option('decimal', ',')} or {option('thousands', ',')}"
            advice = f"Pass {marks} if that is one number, or else {option('header', False)}."
            raise DataError(f"{where} holds {self.first.text.strip()!r} under a single name. {advice}")


def _pattern(label: str) -> str:
    """What labels of one series share, such as run7 and run12, or A and B."""
    return re.sub(r"\d+", "0", re.sub(r"^[A-Z]$", "A", label))


def _columns(names: Sequence[str], units: Sequence[str], holds_values: Sequence[bool], file: str) -> list[Column]:
    columns = []
    for index in range(len(names or holds_values)):
        name = normalize("NFC", re.sub(r"^'(?=\s*'*[=+@-])", "", names[index])) if names else ""
        is_text = index < len(holds_values) and not holds_values[index]
        unit = units[index] if index < len(units) else ""
        columns.append(
            Column(name or f"column_{index + 1}", "text" if is_text else "number", unit, bool(name or not names))
        )
    if repeated := [name for name, count in Counter(column.name for column in columns).items() if count > 1]:
        advice = f"Rename one, or pass {option('header', False)}."
        raise DataError(f"{file} has several columns named {show(repeated[0])}. {advice}")
    return columns
