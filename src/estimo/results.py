"""What all results share: they cannot be changed, print as a table and convert to plain data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.lazy import pyplot

_STRETCHES, _MOST_DRAWN, _CELLS, _AT_ONCE = 1000, 4000, 200, 2**16


class Table(NamedTuple):
    """A titled table for a terminal or a notebook."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    notes: Sequence[str] = ()

    def text(self) -> str:
        cells = [[show(cell) for cell in row] for row in (self.header, *self.rows)] if self.rows else []
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in cells]
        return "\n".join([self.title, *lines, *self.notes])

    def html(self) -> str:
        def line(tag: str, row: Sequence[Any]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(show(cell))}</{tag}>" for cell in row) + "</tr>"

        body = line("th", self.header) + "".join(line("td", row) for row in self.rows)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<table><caption>{escape(self.title)}</caption>{body}</table>{notes}"


def show(value: Any, spread: float = 0.0) -> str:
    """A table cell: numbers to 8 digits, or as many as resolve `spread`, and text with control characters spelt out."""
    if isinstance(value, float | complex | np.inexact):
        if np.isnan(value):
            return "none"
        needed = np.log10(np.abs(value)) - np.log10(spread) + 4 if value and 0 < spread < np.inf else 0
        return format(value + 0.0, f".{int(np.clip(needed, 8, 15))}g")
    text = str(value)
    return text if text.isprintable() else repr(text)[1:-1]


def plain(value: Any) -> Any:
    """`value` in the types of JSON. A complex number becomes {"real": ..., "imag": ...}, and an overflow None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, complex):
        return {"real": plain(value.real), "imag": plain(value.imag)}
    return None if isinstance(value, float) and not isfinite(value) else value


class Result(ABC):
    """The base of fits, posteriors and estimators. Their public attributes are read-only properties."""

    __slots__ = ()

    @abstractmethod
    def _table(self) -> Table: ...

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The result as plain data that `json.dumps` accepts."""

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def axes(ax: Any, xlabel: str, ylabel: str) -> Any:
    """`ax`, or new Matplotlib axes, with its labels set."""
    ax = pyplot.subplots(layout="constrained")[1] if ax is None else ax
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    return ax


def literal_legend(ax: Any, *entries: Any) -> None:
    """Draw a legend whose labels stay text, since users' names may hold dollar signs."""
    for text in ax.legend(*entries).get_texts():
        text.set_parse_math(False)


def trace(ax: Any, x: Any, y: Array, style: str = "-", **look: Any) -> list[Any]:
    """`ax.plot` for any number of points. A long line keeps the ends of each stretch, and dots keep every outlier.

    x is None for the row numbers. y may have a column for each line.
    """
    lines = []
    for values in y.T if y.ndim > 1 else [y]:
        kept = np.arange(min(len(values), _MOST_DRAWN))
        if len(values) > _MOST_DRAWN:
            is_line = any(mark in style for mark in "-:")
            kept = _extremes(values) if is_line else _apart(np.arange(len(values)) if x is None else x, values)
        lines += ax.plot(kept if x is None else x[kept], values[kept], style, **look)
    return lines


def band(ax: Any, x: Any, low: Array, high: Array, **look: Any) -> Any:
    """`ax.fill_between` for any number of points. A long band is as wide as it gets in each stretch."""
    places = np.arange(min(len(low), _MOST_DRAWN))
    if len(low) > _MOST_DRAWN:
        starts = np.arange(0, len(low), len(low) // _STRETCHES)
        places = np.column_stack([starts, np.append(starts[1:], len(low)) - 1]).ravel()
        low, high = np.fmin.reduceat(low, starts).repeat(2), np.fmax.reduceat(high, starts).repeat(2)
    return ax.fill_between(places if x is None else x[places], low, high, **{"alpha": 0.2, "linewidth": 0} | look)


def _extremes(values: Array) -> Array:
    """The places of the least and the greatest finite value in each stretch, or of a gap that fills it."""
    kept, width = [0, len(values) - 1], len(values) // _STRETCHES
    for start in range(0, len(values), width):
        part = values[start : start + width]
        ends = np.array([part.argmin(), part.argmax()])
        if not np.isfinite(part[ends]).all() and (known := np.flatnonzero(np.isfinite(part))).size:
            ends = known[[part[known].argmin(), part[known].argmax()]]
        kept += list(start + ends)
    return np.unique(kept)


def _apart(x: Array, y: Array) -> Array:
    """The places of the extremes of y, and of one point in each cell of a grid that is finer than a dot."""
    kept, owners = _extremes(y), np.full((_CELLS + 1) ** 2, -1)
    finite = [part[ends][np.isfinite(part[ends])] for part, ends in ((x, _extremes(x)), (y, kept))]
    spans = [(ends.min() / 2, np.ptp(ends / 2) or 1) if ends.size else (0, 1) for ends in finite]
    for start in range(0, len(y), _AT_ONCE):
        pairs = zip((x, y), spans, strict=True)
        across, up = (
            np.floor((part[start : start + _AT_ONCE] / 2 - low) / span * _CELLS) for part, (low, span) in pairs
        )
        known = np.flatnonzero(np.isfinite(across) & np.isfinite(up))
        owners[(across[known] * (_CELLS + 1) + up[known]).astype(np.intp)] = start + known
    return np.union1d(kept, owners[owners >= 0])
