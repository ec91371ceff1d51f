"""What each column holds, decided once from its first cells, and the conversion of text to that."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple
from unicodedata import normalize

import polars as pl

from estimo.errors import DataError, listing, suggest
from estimo.io import times
from estimo.io.options import Options
from estimo.results import show

Kind = Literal["number", "complex", "text", "time", "duration"]
MISSING = ["NA", "N/A", "n/a", "#N/A", "null", "NULL", "<NA>"]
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


def _real(cell: pl.Expr) -> pl.Expr:
    return cell.str.replace(r"(\d|\.)[dD]([+-]\d+)$", "${1}e${2}").cast(pl.Float64, strict=False)  # as Fortran writes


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
    """The columns with their kinds and marks, from a sample of their text."""
    counts = [_count_forms(text) for text in cells]
    shown = {mark for count in counts for mark in ".," if count[mark] and 2 * count["numeric"] >= count["filled"]}
    found = []
    for column, text, count in zip(columns, cells, counts, strict=True):
        if count["numeric"] < count["filled"] or options.time_format:
            timed = times.survey(text.replace(MISSING, None), options.time_format, column.name, place)
            if timed:
                found.append(column._replace(kind=timed[0], time_format=timed[1], doubt=timed[2]))
                continue
        usual = min(shown) if len(shown) == 1 else "," if separator == ";" else "."
        own = max(".,", key=count.__getitem__) if count["."] or count[","] else None
        decimal = options.decimal or own or usual
        other = "," if decimal == "." else "."
        thousands = options.thousands or other * bool(count[f"grouped{other}"] or options.decimal)
        column = column._replace(decimal=decimal, thousands=thousands)
        is_settled = options.decimal or own or decimal in shown or (decimal == "." and separator != ";")
        if doubted := [
            mark for mark in ".," if count[f"either{mark}"] and not (is_settled and mark in decimal + thousands)
        ]:
            column = column._replace(doubt=_doubt(column.name, text, doubted[0], place))
        if count["imaginary"] and 2 * _filled(column._replace(kind="complex").convert(text)) >= count["filled"]:
            column = column._replace(kind="complex")
        elif 2 * count["numeric"] < count["filled"]:
            column = column._replace(kind="text", doubt="")
        found.append(column)
    return found


def _filled(values: pl.Series) -> int:
    return len(values) - values.null_count()


def _either(mark: str) -> str:
    return rf"^[+{_MINUS}-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"


def _count_forms(text: pl.Series) -> dict[str, int]:
    """How many cells show each way to write a number. Under a mark are those in which it must be the decimal one."""
    cell, sign = pl.first(), f"^[+{_MINUS}-]?"
    has = cell.str.contains
    forms = {
        "filled": cell.is_not_null() & ~cell.is_in(MISSING),
        "numeric": has(rf"(?i){sign}([.,]?\d([\d.,]|[{_GAPS}]\d{{3}})*(e[+{_MINUS}-]?\d+|d[+-]\d+)?|nan|inf(inity)?)$")
        & ~has(r"^\d+\.\d\d?\.\d+$"),
        "imaginary": has(r"\d\*?([ijIJ]|im)\)?$|[\d.]\s*[+-]\s*[ij]\*?[\d.,]*\)?$"),
    }
    for mark, other in (".,", ",."):
        groups = rf"{sign}[1-9]\d{{0,2}}([{mark}]\d{{3}})"
        forms[f"either{mark}"] = has(_either(mark))
        forms[f"grouped{mark}"] = has(rf"{groups}{{2,}}$|{groups}+[{other}]\d+$")
        is_decimal = has(rf"{sign}[\d{other}{_GAPS}]*[{mark}]\d+([eEdD].?\d+)?$|[{mark}]\d+([eE].?\d+)?\*?[ij]\)?$")
        forms[mark] = is_decimal & ~has(_either(mark)) | has(rf"{sign}[1-9]\d{{0,2}}([{other}]\d{{3}}){{2,}}$")
    return text.to_frame("cell").select(**{name: form.sum() for name, form in forms.items()}).row(0, named=True)


def _doubt(name: str, text: pl.Series, mark: str, place: Callable[[int], str]) -> str:
    row = text.str.contains(_either(mark)).arg_true()[0]
    cell = text[row]
    small, large = cell.replace(",", "."), cell.replace(mark, "")
    return (
        f"{place(row)}, column {show(name)}, holds {cell!r}, which may be {small} or {large}. "
        f"Pass --decimal '{mark}' for the first, or --thousands '{mark}' for the second."
    )


def _folded(name: str) -> str:
    return " ".join(normalize("NFKC", name).casefold().split())


def resolve(name: str, columns: Iterable[Column], file: str) -> str:
    """The column that is called so: exactly, or else in another letter case, or else but for its unit in brackets."""
    known = {column.name: column for column in columns}
    if name in known:
        return name
    wanted = _folded(name)
    for spell in (_folded, lambda full: _folded(re.sub(r"\s*(\(.*\)|\[.*\])$", "", full))):
        if matches := [candidate for candidate in known if spell(candidate) == wanted]:
            if matches[1:]:
                raise DataError(f"In {file}, {show(name)} may be any of {listing(map(show, matches))}. Say which.")
            return matches[0]
    advice = suggest(name, map(show, known))
    if "column_1" in known and known["column_1"].is_named:
        advice = f"It has no header, so its columns are {listing(known)}. If it has one, pass --header."
    raise DataError(f"{file} has no column {show(name)}. {advice}")


def others(taken: Iterable[str], columns: Sequence[Column], file: str) -> list[str]:
    """The columns that are not taken. Timestamps only label the rows, unless there is nothing else."""
    names = {resolve(name, columns, file) for name in taken}
    rest = [column for column in columns if column.name not in names]
    if unnamed := [column.name for column in rest if not column.is_named]:
        problem = f"In {file}, {unnamed[0]} has no name, and may be a row number."
        raise DataError(f"{problem} Name it, or choose the columns with --input.")
    return [column.name for column in [column for column in rest if column.kind not in ("time", "duration")] or rest]
