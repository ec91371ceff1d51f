"""What all results share: they cannot be changed, print as a table and convert to plain data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from estimo.lazy import pyplot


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
