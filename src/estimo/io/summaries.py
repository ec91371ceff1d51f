"""Whether the numbers of a last row sum up those above it, in a file of any length and in bounded memory."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from estimo.inputs import Array
from estimo.io.columns import Column
from estimo.io.records import Format, Span, cut

SUM = r"(grand |sub-?)?totals?|sums?|Σ|summe|gesamt\w*|insgesamt|totale|totaal|somme|suma|итого|合计|合計"
_WORDS = {
    "total": SUM,
    "mean": "mean|average|avg|mittelwert|moyenne",
    "median": "median",
    "least": "min(imum)?",
    "most": "max(imum)?",
    "sd": r"st(d|d?\.? ?dev)",
    "filled": "count",
}
SUMMARY = "|".join(_WORDS.values())
_RANKS = 1024
"""The values of a block from which the median of several is found."""


class Figures(NamedTuple):
    """Of a column of numbers."""

    rows: int
    filled: int = 0
    total: float = 0
    mean: float = 0
    median: float = 0
    least: float = 0
    most: float = 0
    sd: float = 0


def values_of(block: bytes, form: Format) -> pl.DataFrame:
    """The columns of some rows, with null for what is no number in those of numbers."""
    columns = [column for column in form.columns if column.name]
    cells = cut(block, form._replace(signal=False), [c.name for c in columns], Span(int, is_sample=True)).columns
    pairs = ((column, cells[column.name]) for column in columns)
    values = (_numbers(c, own) if c.kind == "number" and own.dtype == pl.String else own for c, own in pairs)
    return pl.DataFrame({str(place): own for place, own in enumerate(values)})


def _numbers(column: Column, text: pl.Series) -> pl.Series:
    """Under whole numbers, a mean may be the first to show the decimal mark."""
    other = column._replace(decimal="," if column.decimal == "." else ".", thousands="")
    return values.fill_null(other.convert(text)) if (values := column.convert(text)).null_count() else values


def figures(blocks: Iterable[bytes], form: Format) -> dict[str, Figures]:
    """For each column of numbers, over the rows that are not summaries themselves."""
    is_summary = pl.any_horizontal(False, pl.col(pl.String).str.contains(rf"(?i)^({SUMMARY})\W*$")).fill_null(False)
    rows, parts = 0, dict[str, list[Array]]()
    with np.errstate(all="ignore"):
        for block in blocks:
            frame = values_of(block, form).filter(~is_summary)
            rows += frame.height
            for values in frame.select(pl.col(pl.Float64)):
                own = np.sort(values.drop_nulls().drop_nans().to_numpy())
                parts.setdefault(values.name, []).extend([_digest(own)] if len(own) else [])
        return {name: _merged(rows, own) if own else Figures(rows) for name, own in parts.items()}


def _digest(ordered: Array) -> Array:
    """The count, mean, variance and extremes, and then some values at evenly spaced ranks."""
    ranks = np.linspace(0, len(ordered), 2 * min(_RANKS, len(ordered)) + 1)[1::2].astype(int)
    return np.r_[len(ordered), ordered.mean(), ordered.var(), ordered[0], ordered[-1], ordered[ranks]]


def _merged(rows: int, digests: Sequence[Array]) -> Figures:
    counts, means, variances, least, most = np.transpose([digest[:5] for digest in digests])
    count, total, sizes = counts.sum(), counts @ means, [len(digest) - 5 for digest in digests]
    sd = np.sqrt(counts @ (variances + (means - total / count) ** 2) / (count - 1))
    ranked, weights = np.concatenate([digest[5:] for digest in digests]), (counts / sizes).repeat(sizes)
    middle = np.quantile(ranked, [0.5 - 1e-9, 0.5 + 1e-9], method="inverted_cdf", weights=weights)
    return Figures(rows, int(count), *map(float, (total, total / count, middle.mean(), least.min(), most.max(), sd)))


def sums_up(label: str, row: pl.DataFrame, above: dict[str, Figures]) -> bool:
    """Whether the numbers of the row are what its label calls them, for "total" may be a label like any other."""
    figure, agreed = next(name for name, words in _WORDS.items() if re.match(f"(?i){words}", label)), []
    for name, own in above.items():
        last = row[name].last()
        if last is None and figure == "total" and own.filled == own.rows > 0:  # a column that makes no sense to add
            return True
        if isinstance(last, float) and own.filled > 1:
            expected, largest = getattr(own, figure), max(-own.least, own.most)
            is_close = abs(last - expected) <= 0.01 * abs(expected) + 0.001 * largest
            agreed.append(is_close or (figure == "total" and abs(last) > 2 * largest))
    return (any(agreed) or not agreed) if figure == "total" else 2 * sum(agreed) > len(agreed)


def ends_with_sums(columns: Iterable[pl.Series]) -> bool:
    """Whether the last row, which has no label, is the sum of five or more above it in every column that it fills."""
    return _are_sums((values[-1], _tally(values, values[-1])) for values in columns if len(values))


def blocks_end_with_sums(blocks: Iterable[bytes], last_block: bytes, form: Format) -> bool:
    """The same for rows that come in blocks."""
    if not (end := values_of(last_block, form)).height:
        return False
    row = end.row(-1)
    with np.errstate(all="ignore"):
        tallies = np.sum([list(map(_tally, values_of(block, form), row)) for block in blocks], axis=0)
    return _are_sums(zip(row, tallies, strict=True))


def _tally(values: pl.Series, last: Any) -> Array:
    """The rows, those that are filled, their sum, and those that equal the last. Each adds up over blocks."""
    numbers = values.to_numpy() if values.dtype == pl.Float64 and last is not None else np.empty(0)
    with np.errstate(all="ignore"):
        return np.array([len(values), values.count(), np.nansum(numbers), np.count_nonzero(numbers == last)])


def _are_sums(columns: Iterable[tuple[Any, Array]]) -> bool:
    sums = gaps = 0
    for last, tally in columns:
        rows, filled, total, equals = tally.tolist()
        if last is None:
            gaps += bool(filled)
        elif isinstance(last, float):
            if rows <= 5 or equals > 1 or not abs(total - 2 * last) < 1e-6 * abs(last) < np.inf:
                return False
            sums += 1
    return sums > 1 or bool(sums and gaps)


def stands_out(rows: Iterable[Sequence[str]], form: Format) -> bool:
    """Whether the numbers of the first row mostly dwarf those of the others, as the sums of a long file do."""

    def sizes(cells: Sequence[str]) -> Iterator[tuple[int, float]]:
        for place, (cell, column) in enumerate(zip(cells, form.columns, strict=False)):
            with suppress(ValueError):
                yield place, abs(float(cell.replace(column.thousands or " ", "").replace(column.decimal, ".")))

    large = set(last := dict(sizes(next(rows := iter(rows), ()))))
    for cells in rows:
        large -= {place for place, size in sizes(cells) if last.get(place, 0) <= 2 * size}
        if 2 * len(large) < len(last):
            return False
    return bool(large)
