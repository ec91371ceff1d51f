"""A few lines of text as rows of cells, and the separator that they use."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from estimo.io.options import Options
from estimo.io.times import is_time

COMMENT = r"^\s*(#($|[^A-Z]|[A-Z][^A-Z/])|%|//|#[A-Z]+($|[\s:=]))"  # but not a spreadsheet's #N/A or #DIV/0!
LABEL = r"^\s*(#\S|# \d|%|//)"  # how a label may start as a comment does
_REAL = r"(?:[.,]?\d++(?:[.,'\u2019\u00a0\u202f]\d++)*\.?(?:[eEdD][-+\u2212]?\d+)?|(?i:inf(?:inity)?|nan))"
_NUMBER = re.compile(rf"\(?[-+\u2212]?{_REAL}(?: ?%|\*?[ij]| ?[-+] ?-?(?:{_REAL}\*?(?:im?|[jIJ])|[ij]\*?{_REAL}?))?\)?")
_SPACED = re.compile(r"[-+]?\d{1,3}(?: \d{3})+(?:[.,]\d+)?")


class Line(NamedTuple):
    """A row that is not blank, on the lines from `start` to before `end`, counted from 0."""

    start: int
    end: int
    text: str
    is_comment: bool


def is_value(cell: str) -> bool:
    return len(cell) < 400 and bool(_NUMBER.fullmatch(cell) or _SPACED.fullmatch(cell) or is_time(cell))


def split(text: str, separator: str) -> list[str]:
    text = " ".join(text.split()) if separator == " " else text.replace("\r", "")
    if '"' in text and len(text) < csv.field_size_limit():
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    else:
        cells = text.split(separator)
    return list(map(str.strip, cells))


def join_quoted(lines: Sequence[str], start: int, most: int) -> list[Line]:
    """The rows of up to `most` lines. A quoted cell may go on over several."""
    rows, end = list[Line](), start
    for index, text in enumerate(lines[start : start + most], start):
        if index < end or not (bare := text.strip(' \t\r,;|"')):
            continue
        end, is_comment = index + 1, bare[0] in "#%/" and bool(re.match(COMMENT, text))
        if '"' in text and text.count('"') % 2 and not is_comment and re.search(r'(^|[,;|\s])"', text):
            end = next((i + 1 for i in range(end, min(end + 200, len(lines))) if lines[i].count('"') % 2), end)
            text = " ".join(lines[index:end])
        rows.append(Line(index, end, text, is_comment))
    return rows


class Shape(NamedTuple):
    """What most rows of data look like when they are cut at a separator."""

    separator: str
    holds_values: list[bool]  # for each cell
    rows: int
    purity: float  # the shares of the cells that are values, summed over those rows


def shape(rows: Sequence[Line], options: Options) -> Shape:
    """The shape with the separator that gives values most cleanly. Titles are few, or else above the last rows."""
    sample = {*rows[:: len(rows) // 7 + 1], *rows[-6:]}
    texts = [row.text for row in sorted(sample, reverse=True) if not row.is_comment] or [rows[-1].text]
    marks = [mark for mark in "\t;|, " if mark == "," or any(mark in text.strip(" ") for text in texts)]
    if "," in (options.decimal, options.thousands) and all(
        is_value(text.strip()) for text in texts[: len(texts) // 2 or 1]
    ):
        marks = [";"]  # a single column
    marks += [" "] * ("\t" in marks and " " not in marks)
    shapes = [_shape(texts, mark) for mark in ([options.separator] if options.separator else marks)]
    first = rows[0].text
    if re.search(r",\S", first) and all(text.count(",") == first.count(",") for text in texts):
        # Under a header with commas, a mark that it lacks is a part of the labels.
        shapes = [found for found in shapes if found.separator in first or all(found.holds_values)] or shapes
    # Unlike commas and spaces, these are seldom anything but separators.
    most = max(found.rows for found in shapes if found.purity or found is shapes[0])
    plain = [
        found for found in shapes if found.separator in "\t;|" and 2 * found.rows > most and found.holds_values[1:]
    ]
    if plain and (plain[0].purity or not any(found.purity for found in shapes)):
        return plain[0]
    wide = [found for found in shapes if found.holds_values[1:] or found.separator == ","] or shapes
    return max(wide, key=lambda found: (found.purity, found.separator == ","))


def _shape(texts: Sequence[str], separator: str) -> Shape:
    rows = [split(text, separator) for text in texts]
    # Alone on a line, 100 200 is two numbers.
    flags = [[is_value(cell) and not (len(row) == 1 and _SPACED.fullmatch(cell)) for cell in row] for row in rows]
    purities = [sum(flag) / max(len(row) - row.count(""), 1) for row, flag in zip(rows, flags, strict=True)]
    votes = defaultdict[int, float](float)
    for flag, purity in zip(flags, purities, strict=True):
        votes[len(flag)] += purity * sum(flag) + 1e-3
    width = max(votes, key=votes.__getitem__)
    bulk = [index for index, row in enumerate(rows) if len(row) == width and (purities[index] or not any(purities))]
    weights = {index: purities[index] ** 3 + 1e-9 for index in bulk}  # settings above a table hold fewer values
    holds_values = [
        2 * sum(weight for index, weight in weights.items() if flags[index][i])
        >= max(sum(weight for index, weight in weights.items() if rows[index][i]), 1e-12)
        for i in range(width)
    ]
    return Shape(separator, holds_values, len(bulk), sum(purities[index] for index in bulk))
