"""What a page keeps of any number of rows."""

from typing import Any, Self
from zlib import crc32

import numpy as np
import polars as pl

from estimo.inputs import Array
from estimo.lstsq.columns import default_names
from estimo.report.signals import Signals

_SAMPLE, _CHUNK = 2000, 2**18
TAIL = 50
"""So many of the least and of the greatest residuals are kept."""


class Rows:
    """Gathers the rows of a fit in bounded space: a random sample, the extremes, and the residuals in order."""

    def __init__(self) -> None:
        self.count, self.targets = 0, list[str]()
        self.X: Any = None
        self.y: Array = np.empty(0)
        self.residuals: Array = np.empty(0)
        self._lots: Array = np.empty(0)
        self.in_order: Signals | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Polars cannot pickle a column of complex numbers, so a frame goes as lists."""
        if isinstance(self.X, pl.DataFrame) and pl.Object in self.X.dtypes:
            return vars(self) | {"X": [(column.name, column.to_list(), column.dtype) for column in self.X]}
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self.X, list):
            self.X = pl.DataFrame([pl.Series(*column) for column in self.X])

    def add(self, X: Any, y: Any, residuals: Any = None) -> None:
        """Take the next rows that were fitted, as frames or arrays, and their residuals if there are any."""
        X, y = as_table(X, len(y)), as_table(y, len(y))
        names = list(getattr(y, "columns", None) or default_names("y", y.shape[1], y.shape[1] == 1))
        for start in range(0, len(y), _CHUNK):
            part, rows = Rows(), slice(start, start + _CHUNK)
            part.X, part.y, part.targets = X[rows], as_array(y[rows]), names
            part.count = count = len(part.y)
            part.residuals = np.empty((count, 0))
            if residuals is not None:
                part.residuals = np.reshape(residuals[rows], (count, -1)).real
                part.in_order = Signals(names, lags=True)
                part.in_order.add(residuals[rows])
            part._lots = np.random.default_rng(crc32(repr(part.y[:64].tolist()).encode())).random(count)
            part._thin()
            self.merge(part)

    def merge(self, later: "Rows") -> Self:
        """Take the rows that another has gathered, which follow these."""
        if later.in_order:
            self.in_order = (self.in_order or Signals(later.targets, lags=True)).merge(later.in_order)
        if later.count:
            parts: list[Rows] = [self, later] if self.count else [later]
            inputs = [part.X for part in parts]
            is_frame = isinstance(later.X, pl.DataFrame)
            self.X = pl.concat(inputs, how="vertical_relaxed") if is_frame else np.concatenate(inputs)
            self.y, self.residuals, self._lots = (
                np.concatenate([getattr(part, name) for part in parts]) for name in ("y", "residuals", "_lots")
            )
            self.count, self.targets = self.count + later.count, later.targets
            self._thin()
        return self

    @property
    def sampled(self) -> Array:
        """The places of the rows that were kept by lot, which are a fair sample."""
        return _least(self._lots, _SAMPLE)

    @property
    def numbers(self) -> dict[str, Array]:
        """The inputs that are numbers, by name."""
        if isinstance(self.X, pl.DataFrame):
            return {
                c.name: as_array(c.to_frame())[:, 0] for c in self.X if c.dtype.is_numeric() or c.dtype == pl.Object
            }
        return dict(zip(default_names("x", self.X.shape[1], self.X.shape[1] == 1), self.X.T, strict=True))

    def _thin(self) -> None:
        kept = [self.sampled, *(_least(sign * column, TAIL) for column in self.residuals.T for sign in (1, -1))]
        numbers = [*self.numbers.values(), *(self.y.T if self.y.dtype.kind in "iufc" else ())]
        kept += [np.array([column.real.argmin(), column.real.argmax()]) for column in numbers]
        rows = np.unique(np.concatenate(kept))
        self.X, self.y, self.residuals, self._lots = self.X[rows], self.y[rows], self.residuals[rows], self._lots[rows]


def as_table(data: Any, rows: int) -> Any:
    """A Polars frame, or else a 2-D array: for data without names or columns, and for complex numbers."""
    if isinstance(data, pl.Series | pl.DataFrame):
        frame = pl.DataFrame(data)
        return frame if frame.width else np.empty((rows, 0))
    if hasattr(data, "to_frame") and data.name is not None:
        data = data.to_frame()
    columns = {str(name): np.asarray(data[name]) for name in getattr(data, "columns", ())}
    if columns and not any(column.dtype.kind == "c" for column in columns.values()):
        return pl.DataFrame({name: c.tolist() if c.dtype == object else c for name, c in columns.items()}, strict=False)
    array = np.asarray(data)
    if array.dtype.kind in "UO" and array.ndim == 1:
        return pl.DataFrame({"label": array.tolist()}, strict=False)
    return array[:, None] if array.ndim == 1 else array


def as_array(table: Any) -> Array:
    """Polars holds complex numbers as objects."""
    return np.asarray(table).astype(complex) if pl.Object in getattr(table, "dtypes", ()) else np.asarray(table)


def _least(values: Array, count: int) -> Array:
    return np.argpartition(values, count)[:count] if len(values) > count else np.arange(len(values))
