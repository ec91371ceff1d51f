"""What a page keeps of any number of rows."""

from typing import Any, Self
from zlib import crc32

import numpy as np
import polars as pl

from estimo.inputs import Array
from estimo.report.signals import Signals

_SAMPLE, _CHUNK = 2000, 2**18
TAIL = 50
"""So many of the least and of the greatest residuals are kept."""


class Rows:
    """Gathers the rows of a fit in bounded space: a random sample, the extremes, and the residuals in order."""

    def __init__(self) -> None:
        self.count, self.X, self.targets = 0, pl.DataFrame(), list[str]()
        self.y = self.residuals = self._lots = np.empty(0)
        self.in_order: Signals | None = None

    def add(self, X: Any, y: Any, residuals: Any = None) -> None:
        """Take the next rows that were fitted: Polars inputs and targets, and the residuals if there are any."""
        X, y = X if isinstance(X, pl.DataFrame) else pl.DataFrame(), pl.DataFrame(y)
        for start in range(0, len(y), _CHUNK):
            part, rows = Rows(), slice(start, start + _CHUNK)
            part.X, part.y, part.targets = X[rows], y[rows].to_numpy(), y.columns
            part.count = count = len(part.y)
            part.residuals = np.empty((count, 0))
            if residuals is not None:
                part.residuals = np.reshape(residuals[rows], (count, -1)).real
                part.in_order = Signals(y.columns, lags=True)
                part.in_order.add(residuals[rows])
            part._lots = np.random.default_rng(crc32(repr(part.y[:8].tolist()).encode())).random(count)
            part._thin()
            self.merge(part)

    def merge(self, later: "Rows") -> Self:
        """Take the rows that another has gathered, which follow these."""
        if later.in_order:
            self.in_order = (self.in_order or Signals(later.targets, lags=True)).merge(later.in_order)
        if later.count:
            parts = [self, later] if self.count else [later]
            self.X, self.targets = pl.concat([part.X for part in parts], how="vertical_relaxed"), later.targets
            self.y, self.residuals, self._lots = (
                np.concatenate([getattr(part, name) for part in parts]) for name in ("y", "residuals", "_lots")
            )
            self.count += later.count
            self._thin()
        return self

    @property
    def sampled(self) -> Array:
        """The places of the rows that were kept by lot, which are a fair sample."""
        return _least(self._lots, _SAMPLE)

    def _thin(self) -> None:
        kept = [self.sampled, *(_least(sign * column, TAIL) for column in self.residuals.T for sign in (1, -1))]
        numbers = [column.to_numpy() for column in self.X if column.dtype.is_numeric()]
        if self.y.dtype.kind in "fc":
            numbers += list(self.y.real.T)
        kept += [np.array([column.argmin(), column.argmax()]) for column in numbers]
        rows = np.unique(np.concatenate(kept))
        self.X = self.X[rows] if self.X.width else self.X
        self.y, self.residuals, self._lots = self.y[rows], self.residuals[rows], self._lots[rows]


def _least(values: Array, count: int) -> Array:
    return np.argpartition(values, count)[:count] if len(values) > count else np.arange(len(values))
