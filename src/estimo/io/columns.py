"""What each column holds, decided once from its first cells, and the conversion of text to that."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple
from unicodedata import normalize

import numpy as np
import polars as pl

from estimo.errors import DataError, listing, suggest
from estimo.io import times
from estimo.io.options import Options, option
from estimo.results import show

Kind = Literal["number", "complex", "text", "time", "duration"]
MISSING = ["#N/A", "<NA>", "NA", "N/A", "n/a", "null", "NULL"]
COMPLEX = pl.Struct({"real": pl.Float64, "imag": pl.Float64})

_REAL = r"(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|inf|Inf|nan|NaN)"
_PARTS = rf"^(?:(?P<real>[+-]?{_REAL})(?P<sign>[+-])|(?P<alone>[+-]?))(?:(?P<imag>{_REAL})\*?)?(?:[ijIJ]|im)$"
_GAPS = " '’\u00a0\u202f\u2009"  # noqa: RUF001
_MINUS = "\u2212"


class Column(NamedTuple):
    name: str
    kind: Kind = "number"
    unit: str = ""
    is_named: bool = True
    decimal: str = "."
    thousands: str = ""
    time_format: str = ""
    doubt: str = ""  # why the column cannot be read without an option; raised only if it is used

    def convert(self, text: pl.Series) -> pl.Series:
        """The values of stripped cells, with null where there is none."""
        if self.kind == "time":
            return times.timestamps(text, self.time_format)
        if self.kind == "duration":
            return times.durations(text)
        if self.decimal == "." and not self.thousands and self.kind != "complex":
            values = text.cast(pl.Float64, strict=False)
            if values.null_count() == text.null_count():
                return values
        cell = self._as_python_writes(pl.first())
        return text.to_frame("cell").select(_complex(cell) if self.kind == "complex" else _real(cell)).to_series()

    def _as_python_writes(self, cell: pl.Expr) -> pl.Expr:
        cell = cell.str.replace_all(_MINUS, "-", literal=True)
        marks = f"[{_GAPS}{self.thousands}]"
        is_grouped = cell.str.contains(rf"^[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{self.decimal}]\d*)?$")
        cell = pl.when(is_grouped).then(cell.str.replace_all(marks, "")).otherwise(cell)
        # The marks change places, so that a point among decimal commas is no number.
        return cell if self.decimal == "." else cell.str.replace_many([",", "."], [".", ","])


def as_series(values: Any) -> pl.Series:
    """An array or a series of any kind, with labels as text and complex numbers as pairs."""
    if isinstance(values, pl.Series) and values.dtype != pl.Object:
        return values.cast(pl.String) if values.dtype in (pl.Enum, pl.Categorical) else values
    array = np.asarray(values)
    array = (
        np.asarray(array.tolist()) if array.dtype == object and len(array) and isinstance(array[0], complex) else array
    )
    if array.dtype.kind == "c":
        return pl.DataFrame({"real": array.real, "imag": array.imag}).cast(pl.Float64).to_struct()
    return pl.Series(array.tolist() if array.dtype == object else array)


def _real(cell: pl.Expr) -> pl.Expr:
    """Also a percentage, and an exponent as Fortran writes it."""
    return cell.str.replace_many(["D+", "D-", "d+", "d-", " %", "\u00a0%", "%"], ["e+", "e-"] * 2 + ["e-2"] * 3).cast(
        pl.Float64, strict=False
    )


def _complex(cell: pl.Expr) -> pl.Expr:
    cell = cell.str.replace(r"^\((.*)\)$", "$1").str.strip_chars().str.replace_all(r"\s*([+-])\s*", "$1")
    cell = cell.str.replace("+-", "-", literal=True).str.replace(rf"(^|[+-])[ij]\*?({_REAL})$", "${1}${2}j")
    parts, alone = cell.str.extract_groups(_PARTS).struct, cell.cast(pl.Float64, strict=False)
    sign = pl.coalesce(parts.field("sign"), parts.field("alone"))
    imag = (sign + parts.field("imag").fill_null("1")).cast(pl.Float64, strict=False)
    real = pl.coalesce(alone, parts.field("real").cast(pl.Float64, strict=False), 0.0)
    pair = pl.struct(real.alias("real"), imag.fill_null(0.0).alias("imag"))
    return pl.when(alone.is_not_null() | imag.is_not_null()).then(pair)


def survey(
    columns: Sequence[Column], cells: Sequence[pl.Series], options: Options, separator: str, place: Callable[[int], str]
) -> list[Column]:
    """The columns with their kinds and marks, from a sample of their text. Those that are numbers already stay so."""
    counts, found = _count_forms(cells), list(columns)
    shown = {
        mark for count in counts.values() for mark in ".," if count[mark] and 2 * count["numeric"] >= count["filled"]
    }
    for index, count in counts.items():
        column, text = columns[index]._replace(kind="number"), cells[index]
        may_be_times = count["numeric"] < count["filled"] or options.time_format
        if may_be_times and (timed := times.survey(text, options.time_format, column.name, place)):
            found[index] = column._replace(kind=timed[0], time_format=timed[1], doubt=timed[2])
            continue
        own = max(".,", key=count.__getitem__) if count["."] or count[","] else None
        decimal = options.decimal or own or (min(shown) if len(shown) == 1 else "," if separator == ";" else ".")
        other = "," if decimal == "." else "."
        thousands = options.thousands or other * bool(count[f"grouped{other}"] or options.decimal)
        column = column._replace(decimal=decimal, thousands=thousands)
        is_settled = options.decimal or own or decimal in shown or (decimal == "." and separator != ";")
        doubted = [mark for mark in ".," if count[f"either{mark}"] and not (is_settled and mark in decimal + thousands)]
        if count["imaginary"] and 2 * _filled(column._replace(kind="complex").convert(text)) >= count["filled"]:
            found[index] = column._replace(kind="complex")
        elif 2 * count["numeric"] < count["filled"]:
            found[index] = column._replace(kind="text")
        else:
            found[index] = column._replace(doubt=_doubt(column.name, text, doubted[0], place) if doubted else "")
    return found


def _filled(values: pl.Series) -> int:
    return len(values) - values.null_count()


def _either(mark: str) -> str:
    return rf"^[+{_MINUS}-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"


def _count_forms(cells: Sequence[pl.Series]) -> dict[int, dict[str, int]]:
    """For each column of text, how many of its cells show each way to write a number."""
    texts = {index: text for index, text in enumerate(cells) if text.dtype == pl.String}
    if not texts:
        return {}
    stacked = pl.DataFrame({"cell": pl.concat(list(texts.values()))}).select(**_forms()).fill_null(False).to_numpy()
    totals = stacked.reshape(len(texts), len(stacked) // len(texts), len(_forms())).sum(axis=1)
    return {index: dict(zip(_forms(), row, strict=True)) for index, row in zip(texts, totals.tolist(), strict=True)}


@cache
def _forms() -> dict[str, pl.Expr]:
    """Under a mark is the test that it must be the decimal one. Numbers with a unit are numeric, and so not labels."""
    cell, sign = pl.col("cell"), f"^[+{_MINUS}-]?"
    has, digits = cell.str.contains, f"[.,]?[0-9]([0-9.,]|[{_GAPS}][0-9]{{3}})*"
    number = rf"[$€£(]? ?{digits}([eE][+{_MINUS}-]?[0-9]+|[dD][+-][0-9]+)?( ?[-)%$€£]| ?°[CF]?| [a-zA-Zµ]{{1,3}})?"
    forms = {
        "filled": cell.is_not_null() & ~cell.is_in(MISSING),
        "numeric": has(rf"{sign}({number}|(?i-u:nan|inf|infinity))$") & ~has(r"^[0-9]+\.[0-9][0-9]?\.[0-9]+$"),
        "imaginary": has(r"[0-9]\*?([ij]|im)\)?$|[0-9.] *[+-] *([0-9.,eE+-]+\*?[IJ]|[ij]\*?[0-9.,]*)\)?$"),
    }
    for mark, other in (".,", ",."):
        groups = rf"{sign}[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})"
        forms[f"either{mark}"] = has(_either(mark))
        forms[f"grouped{mark}"] = has(rf"{groups}{{2,}}$|{groups}+[{other}][0-9]+$")
        fraction = rf"[{mark}][0-9]+([eEdD].?[0-9]+)?"
        is_decimal = has(rf"{sign}[0-9{other}{_GAPS}]*{fraction}( ?%)?$|{fraction}\*?[ij]\)?$")
        forms[mark] = is_decimal & ~has(_either(mark)) | has(rf"{sign}[1-9][0-9]{{0,2}}([{other}][0-9]{{3}}){{2,}}$")
    return forms


def _doubt(name: str, text: pl.Series, mark: str, place: Callable[[int], str]) -> str:
    row = text.str.contains(_either(mark)).arg_true()[0]
    cell = text[row]
    small, large = cell.replace(",", "."), cell.replace(mark, "")
    return (
        f"{place(row)}, column {show(name)}, holds {cell!r}, which may be {small} or {large}. "
        f"Pass {option('decimal', mark)} for the first, or {option('thousands', mark)} for the second."
    )


def _folded(name: str) -> str:
    return " ".join(normalize("NFKC", name).casefold().split())


def _bare(name: str) -> str:
    """Without the mark of a comment, which may or may not be a part of the first name, and with spaces for _."""
    return _folded(name.lstrip("#%").replace("_", " "))


def _without_unit(name: str) -> str:
    return _bare(re.sub(r"\s*(\(.*\)|\[.*\])$", "", name))


def resolve(name: str, columns: Iterable[Column], file: str) -> str:
    """The column that is called so: exactly, or else in another letter case, or else but for its unit in brackets."""
    known = {column.name: column for column in columns}
    if name in known:
        return name
    for wanted, spell in ((_folded(name), _folded), (_bare(name), _bare), (_bare(name), _without_unit)):
        if matches := [candidate for candidate in known if spell(candidate) == wanted]:
            if matches[1:]:
                raise DataError(f"In {file}, {show(name)} may be any of {listing(map(show, matches))}. Say which.")
            return matches[0]
    if list(known) == list(map(str, range(len(known)))):
        raise DataError(f"{file} has no channel {show(name)}. It has {len(known)}, numbered from 0.")
    advice = suggest(name, map(show, known))
    if "column_1" in known and known["column_1"].is_named:
        advice = f"It has no header, so its columns are {listing(known)}. If it has one, pass {option('header', True)}."
    raise DataError(f"{file} has no column {show(name)}. {advice}")


def others(taken: Iterable[str], columns: Sequence[Column], file: str) -> list[str]:
    """The columns that are not taken. Timestamps only label the rows, unless there is nothing else."""
    names = {resolve(name, columns, file) for name in taken}
    rest = [column for column in columns if column.name not in names]
    if unnamed := [column.name for column in rest if not column.is_named]:
        problem = f"In {file}, {unnamed[0]} has no name, and may be a row number."
        raise DataError(f"{problem} Name it, or choose the columns with --input.")
    return [column.name for column in [column for column in rest if column.kind not in ("time", "duration")] or rest]
