"""Timestamps and durations written as text, and how evenly a record is sampled."""

import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.io.options import option
from estimo.results import show

_DURATION = r"^(?:(?P<days>\d+) days?,? )?(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<rest>[.,]\d+)?(?: ?(?P<half>[AaPp])[Mm])?$"  # noqa: E501
_DAY, _LONGEST_GAP = 86400, 1000
_MONTH = "[A-Za-z]{3,9}"
_DATES = {
    r"\d{4}([-/.])\d\d?\1\d\d?": ["%Y{0}%m{0}%d"],
    r"\d\d?(\.)\d\d?\.\d{4}": ["%d.%m.%Y"],
    r"\d\d?([-/])\d\d?\1\d{4}": ["%d{0}%m{0}%Y", "%m{0}%d{0}%Y"],
    r"\d\d?(/)\d\d?/\d\d": ["%d/%m/%y", "%m/%d/%y"],
    r"\d\d(\.)\d\d\.\d\d(?= )": ["%d.%m.%y"],
    rf"\d\d?([- ]){_MONTH}\1\d{{4}}": ["%d{0}%B{0}%Y"],
    rf"\d\d?([- ]){_MONTH}\1\d\d": ["%d{0}%B{0}%y"],
    rf"{_MONTH} \d\d?(,?) \d{{4}}": ["%B %d{0} %Y"],
}
_CLOCK = r"(?:(?:T|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?(?: ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?))?)?"
_STAMP = re.compile("|".join(f"(?:{date})".replace(r"\1", "[-/. ]") + _CLOCK for date in _DATES))
_AFTER_DATE = ["", " %H:%M:%S%.f", " %H:%M", " %H:%M:%S%.f%#z", " %H:%M%#z", " %I:%M:%S%.f%p", " %I:%M%p"]


def is_time(cell: str) -> bool:
    return bool(re.match(_DURATION, cell) or _STAMP.fullmatch(cell))


def survey(
    text: pl.Series, given: str | None, name: str, place: Callable[[int], str]
) -> tuple[Literal["time", "duration"], str, str] | None:
    """The kind and format of a column that mostly holds times, and the doubt if two formats fit it."""
    filled = text.drop_nulls()
    if given and len(filled) and 2 * timestamps(filled, given).count() >= len(filled):
        return "time", given, ""
    if (first := next(filter(is_time, filled.head(5)), None)) is None:
        return None
    if re.match(_DURATION, first):
        return ("duration", "", "") if 2 * durations(filled).count() >= len(filled) else None
    match, forms = next((match, forms) for date, forms in _DATES.items() if (match := re.match(date, first)))
    read = {form: timestamps(text, form) for form in (form.format(match[1]) for form in forms)}
    best, *rivals = sorted(read, key=lambda form: read[form].null_count())
    if 2 * read[best].count() < len(filled):
        return None
    if rivals and read[rivals[0]].count() == read[best].count():
        row = text.is_not_null().arg_true()[0]
        return "time", best, (
            f"{place(row)}, column {show(name)}, holds {text[row]!r}, where the day or the month may come first. "
            f"Pass {option('time_format', best)} or {option('time_format', rivals[0])}."
        )  # fmt: skip
    return "time", best, ""


def timestamps(text: pl.Series, form: str) -> pl.Series:
    """Times with a zone are moved to UTC. A format with no hour in it may be followed by any usual time of day."""
    if re.search("%-?[HIkTRXcs]", form):
        return _parsed(text, form)
    first = next(iter(text.drop_nulls().head(1)), "")
    values = _parsed(text, form + ("T%H:%M:%S%.f" if "T" in first else " %H:%M:%S%.f" if ":" in first else ""))
    for step, clock in enumerate(_AFTER_DATE):
        if values.null_count() == text.null_count():
            break
        if step == 0:
            text = text.str.replace(r"(\d)(?:T|,? +)(\d\d?:)", "$1 $2").str.replace(r"(:\d\d),", "$1.")
            text = text.str.replace(r" ?UTC$", "Z").str.replace(r"(:[\d.]+) ([AaPpZ+-])", "$1$2")
        values = values.fill_null(_parsed(text, form + clock))
    return values


def _parsed(text: pl.Series, form: str) -> pl.Series:
    try:
        return text.str.to_datetime(form, time_unit="us", strict=False, cache=False).dt.replace_time_zone(None)
    except pl.exceptions.PolarsError as error:
        raise DataError(f"{option('time_format', form)} cannot be used: {str(error).splitlines()[0]}") from None


def durations(text: pl.Series) -> pl.Series:
    """Cells such as 1:02:03.5 or 2:03 PM. Two parts are hours and minutes, unless a fraction makes them seconds."""
    days, first, second, third = (
        pl.col(name).cast(pl.Float64, strict=False) for name in ("days", "first", "second", "third")
    )
    rest, half = pl.col("rest").str.replace(",", ".").cast(pl.Float64, strict=False), pl.col("half").str.to_uppercase()
    hours = pl.when(half.is_null()).then(first).otherwise(first % 12 + 12 * (half == "P"))
    unit = pl.when(third.is_null().all() & rest.is_not_null().any()).then(1).otherwise(60)
    total = 86400 * days.fill_null(0) + unit * (60 * hours + second) + third.fill_null(0) + rest.fill_null(0)
    ticks = (total * 1e9).round().cast(pl.Int64, strict=False).cast(pl.Duration("ns"))
    return text.str.extract_groups(_DURATION).struct.unnest().select(ticks).to_series()


def seconds(values: pl.Series, origin: int = 0) -> pl.Series:
    """A duration, or the time since 1970, less `origin` of its own ticks."""
    ticks = {"ms": 1e3, "us": 1e6, "ns": 1e9}[values.dtype.time_unit]  # type: ignore[attr-defined]
    return pl.Series((values.to_physical() - origin).to_numpy() / ticks, nan_to_null=True)


def steps_of(times: Array) -> Array:
    """The differences, in which a time of day may pass midnight."""
    with np.errstate(all="ignore"):
        steps = np.diff(times)
        return np.where((steps < -_DAY / 2) & (times[:-1] < _DAY) & (times[:-1] > 0.95 * _DAY), steps + _DAY, steps)


def usual_step(times: Array) -> float | None:
    """The step that most rows keep to, if there is one. It is negative if time runs backward."""
    steps = steps_of(times)
    if not len(steps := steps[np.isfinite(steps)]):
        return None
    middle = np.quantile(steps, 0.5, method="lower")
    usual = steps[abs(steps - middle) < 0.6 * abs(middle)]
    # The mean undoes the rounding of the times.
    return float(f"{usual.mean():.12g}") if len(usual) >= 0.6 * len(steps) else None


def needless(times: Array, empty: Sequence[int]) -> Array:
    """Those of the empty rows whose neighbours are only one usual step apart."""
    rows = np.delete(np.arange(len(times)), empty)
    step = usual_step(times[rows]) or np.nan
    across = np.r_[np.nan, steps_of(times[rows]), np.nan][np.searchsorted(rows, empty)]
    return np.asarray(empty)[abs(across - step) < step / 2]


def places(times: Array) -> Array | None:
    """The place of each row among evenly spaced samples, if a few steps are gaps and none is short."""
    if not (step := usual_step(times)):
        return None
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(steps_of(times) / step, nan=1)
    if not 0 < (steps > 1.6).mean() < 0.15 or steps.min() < 0.5:
        return None
    return np.r_[0, np.where(steps > 1.6, np.minimum(steps.round(), _LONGEST_GAP), 1).astype(int).cumsum()]


class Spacing(NamedTuple):
    """The steps of a time column. Those of consecutive pieces add up."""

    name: str
    file: str
    first: float
    last: float
    rows: int
    shortest: float
    longest: float

    @classmethod
    def of(cls, name: str, file: str, times: Array) -> "Spacing | None":
        rows = np.flatnonzero(np.isfinite(times))
        if not len(rows):
            return None
        steps = steps_of(times[rows]) / np.diff(rows)
        ends = float(times[0]), float(times[-1])
        return cls(name, file, *ends, len(times), float(steps.min(initial=np.inf)), float(steps.max(initial=-np.inf)))

    def then(self, later: "Spacing") -> "Spacing":
        joint = steps_of(np.array([self.last, later.first])).tolist() if later.file == self.file else []
        shortest, longest = min(self.shortest, later.shortest, *joint), max(self.longest, later.longest, *joint)
        return later._replace(first=self.first, rows=self.rows + later.rows, shortest=shortest, longest=longest)

    @property
    def is_even(self) -> bool:
        """Whether the steps differ by no more than rounding or jitter would explain."""
        return self.shortest > 0 and self.longest < 1.6 * self.shortest
