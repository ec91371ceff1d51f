"""Text columns as categories, each with a term that is 1 in its rows."""

import re
from collections import Counter, defaultdict
from functools import partial
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.gram import DOUBLE_ROUNDING
from estimo.lazy import narwhals
from estimo.lstsq.columns import Columns, Levels, as_words
from estimo.lstsq.design import Expansion
from estimo.lstsq.expansions import MOST_TERMS, Joined, Terms, as_given

# A number with a decimal comma, a currency, a bound or a unit; a date; a time. A range such as 18-25 is a label.
_QUANTITY = re.compile(
    r"\W{0,3}\d[\d.,':/\s]*(?:[eEdD][-+]?\d+)?(?P<unit>[^\d\s.,':/][^\d]{0,7})?"
    r"|\d{4}-\d\d(?:-\d\d.*)?|\d\d?-\d\d?-\d{4}|\(?[-+]?[\d.]+[-+][\d.]+[ij]\)?"
)


class Census(NamedTuple):
    """The words of a column in the rows in use, with their counts."""

    name: str
    counts: Counter[str]
    declared: tuple[str, ...] | None
    """The order of the categories, which may be empty. None for plain text."""

    def merged(self, later: "Census") -> "Census":
        declared = self.declared
        if declared is not None and later.declared is not None and declared != later.declared:
            words = {*declared, *later.declared}  # each part declares those that it holds
            declared = tuple(sorted(words, key=lambda word: (float(word), word))) if all(map(_is_number, words)) else ()
        return Census(self.name, self.counts + later.counts, declared).within_limit()

    def within_limit(self) -> "Census":
        if len(self.counts) > MOST_TERMS:
            raise DataError(
                f"Column {self.name} is text with at least {len(self.counts)} distinct values; the limit for "
                f"categories is {MOST_TERMS}. Convert it to numbers or leave it out."
            )
        return self

    def levels(self) -> tuple[str, ...]:
        """The categories: in their declared order if they have one, and else sorted."""
        name, counts, declared = self
        if declared is None:
            advice = "Convert it to numbers, leave it out, or declare it categorical (--category on the command line)."
            if disguise := _numbers_among(counts):
                raise DataError(f"Column {name} is text, but {disguise}. {advice}")
            if len(counts) > max(0.5 * counts.total(), 5):
                raise DataError(
                    f"Column {name} is text with {len(counts)} distinct values in {counts.total()} rows, "
                    f"too many for categories. {advice}"
                )
        if len(counts) < 2:
            held = "only one category" if counts else "no values"
            raise DataError(f"Column {name} has {held}, so it explains nothing. Leave it out.")
        order = {word: place for place, word in enumerate(declared or ())}
        return tuple(sorted(counts, key=lambda word: (order.get(word, 0), word)))


def take_census(columns: Columns, used: Array) -> dict[int, Census]:
    kinds = narwhals.String, narwhals.Categorical, narwhals.Enum
    return {j: _census(series, columns.names[j], used) for j, series in columns.text.items() if series.dtype in kinds}


def levels_of(words: dict[int, Census]) -> Levels:
    return {j: words[j].levels() for j in sorted(words)}


def _census(series: Any, name: str, used: Array) -> Census:
    words = as_words((series if used.all() else series[np.flatnonzero(used)]).drop_nulls())
    counts = Counter(dict(words.alias("word").value_counts(name="count").iter_rows()))
    if series.dtype == narwhals.String:
        declared = None
    elif series.dtype == narwhals.Enum:
        declared = tuple(map(str, series.dtype.categories))
    else:
        declared = (
            tuple(map(str, series.to_native().dtype.categories)) if series.implementation.is_pandas_like() else ()
        )
    return Census(name, counts, declared).within_limit()


def _numbers_among(counts: dict[str, int]) -> str:
    """Why some words, with their counts, are more likely to be measurements than labels. Empty if they are not."""
    half, words = sum(counts.values()) / 2, sorted(counts)
    if numbers := [word for word in words if _is_number(word)]:
        share = "most" if sum(map(counts.__getitem__, numbers)) > half else "some"
        others = [f", unlike {word!r}" for word in words if not _is_number(word)]
        return f"{share} of its values are numbers{''.join(others[:1])}"
    by_unit = defaultdict[str, list[str]](list)
    for word in words:
        if found := _QUANTITY.fullmatch(word.strip()):
            by_unit[found["unit"] or ""].append(word)
    for alike in by_unit.values():
        if len(alike) > 1 and sum(map(counts.__getitem__, alike)) > half:
            return f"its values look like numbers or dates, such as {alike[0]!r}"
    return ""


def _is_number(word: str) -> bool:
    try:
        return isfinite(float(word))
    except ValueError:
        return False


def indicators(
    columns: Columns, levels: Levels, intercept: bool, penalised: bool = False
) -> list[tuple[list[int], Expansion]]:
    """The first level is the reference, unless nothing else is the constant, or a penalty would favour it."""
    parts: list[tuple[list[int], Expansion]] = []
    for j, known in levels.items():
        first = int((intercept or bool(parts)) and not penalised)
        names = [f"{columns.names[j]}[{word}]" for word in known[first:]]
        parts.append(([j], Terms(names, partial(_marks, np.arange(first, len(known))), DOUBLE_ROUNDING)))
    return parts


def _marks(codes: Array, block: Array) -> Array:
    return np.where(np.isnan(block.T), np.nan, codes[:, None] == block.T)


def with_indicators(columns: Columns, levels: Levels, used: Array, intercept: bool) -> Columns:
    columns.encode(levels, used)
    numeric = [j for j in range(columns.count) if j not in levels]
    whole = Joined([(numeric, as_given(columns.taken(numeric))), *indicators(columns, levels, intercept)])
    return Columns(whole.terms(columns.block(0, columns.rows))[0], columns.name)
