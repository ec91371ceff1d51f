"""What a basis is, and what it is set up for."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.lstsq.columns import Columns
from estimo.lstsq.design import Expansion
from estimo.lstsq.expansions import MOST_TERMS
from estimo.lstsq.rows import Rows

Total: TypeAlias = Callable[[Callable[[Array], Any]], Any]
"""Merges what a function finds in each block of the numeric columns."""


@dataclass
class Sample:
    """The numeric columns for which a basis is set up."""

    rows: Rows
    inputs: Columns
    has_constant: bool
    """Whether other terms already span the constant."""
    may_centre: bool
    """Centring keeps the span only beside an intercept, and changes the meaning of a penalty."""
    elsewhere: Total | None = None
    """The way to all the rows, if these are only a few."""

    @cached_property
    def _values(self) -> Array:
        if not len(values := self.rows.checked(self.inputs, 0, self.inputs.rows)):
            raise DataError("Too few rows: 0.")
        return values

    def total(self, work: Callable[[Array], Any]) -> Any:
        """What `work` finds in all the rows in use, merged if they come in blocks."""
        return self.elsewhere(work) if self.elsewhere else work(self._values)

    def extent(self, basis: object) -> tuple[int, Array, Array]:
        """The number of rows in use, and the least and the greatest value of each column."""
        self.require_real(basis)
        rows, ends = self.total(lambda x: (len(x), [x.min(axis=0), x.max(axis=0)]))
        return rows, np.min(ends, axis=0), np.max(ends, axis=0)

    def require_real(self, basis: object) -> None:
        if self.inputs.is_complex or not self.inputs.count:
            raise DataError(f"A {type(basis).__name__} basis needs X to have columns of real numbers.")

    def glimpse(self, runs: int = 9, length: int = 128) -> tuple[Array, Array]:
        """Usable rows from all along the data, and the roots of their weights. A few can steer the conditioning."""
        total, roots = self.inputs.rows, self.rows.roots
        starts = [run * (total - length) // (runs - 1) for run in range(runs)]
        spans = [(0, total)] if total <= runs * length else [(start, start + length) for start in starts]
        x, y = (np.concatenate([part.block(*span) for span in spans]) for part in (self.inputs, self.rows.targets))
        weights = np.ones(len(x)) if roots is None else np.concatenate([roots[slice(*span)] for span in spans])
        if roots is None and np.isfinite(x).all() and np.isfinite(y).all():
            return x, weights
        usable = np.isfinite(x).all(axis=1) & np.isfinite(y).all(axis=1) & (weights > 0)
        return x[usable], weights[usable]


class Basis(ABC):
    """Functions of the columns of X, of which a semilinear model is a weighted sum."""

    @property
    def adapts(self) -> bool:
        """Whether the functions that it spans depend on the rows, so that validation must set it up for each fold."""
        return False

    @abstractmethod
    def expand(self, sample: Sample) -> Expansion:
        """Set the basis up for some data."""


def require_few(basis: Basis, terms: int) -> None:
    if terms > MOST_TERMS:
        raise DataError(f"The {type(basis).__name__} basis would have {terms} terms; the limit is {MOST_TERMS}.")
