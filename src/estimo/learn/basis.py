"""What a basis is, and how several are set side by side."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.lstsq.columns import Columns
from estimo.lstsq.design import Expansion
from estimo.lstsq.rows import Rows

MOST_TERMS = 1000


@dataclass
class Sample:
    """The numeric columns for which a basis is set up."""

    rows: Rows
    inputs: Columns
    has_constant: bool
    """Whether other terms already span the constant."""
    may_centre: bool
    """Centring keeps the span only beside an intercept, and changes the meaning of a penalty."""

    def values(self, basis: object) -> Array:
        """All the rows in use."""
        self.require_real(basis)
        if not len(values := self.rows.checked(self.inputs, 0, self.inputs.rows)):
            raise DataError("Too few rows: 0.")
        return values

    def require_real(self, basis: object) -> None:
        if self.inputs.is_complex or not self.inputs.count:
            raise DataError(f"A {type(basis).__name__} basis needs X to have columns of real numbers.")

    def glimpse(self, runs: int = 9, length: int = 128) -> tuple[Array, Array]:
        """Usable rows from all along the data, and the roots of their weights. A few can steer the conditioning."""
        total, roots = self.inputs.rows, self.rows.roots
        starts = np.linspace(0, total - length, runs).astype(int).tolist()
        spans = [(0, total)] if total <= runs * length else [(start, start + length) for start in starts]
        x, y = (np.vstack([part.block(*span) for span in spans]) for part in (self.inputs, self.rows.targets))
        weights = np.ones(len(x)) if roots is None else np.concatenate([roots[slice(*span)] for span in spans])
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


class Terms:
    """An expansion whose working terms are those that users see. `function` gives them as rows."""

    lows = 0

    def __init__(
        self, names: Sequence[str], function: Callable[[Array], Array], rounding: Any, is_complex: bool = False
    ) -> None:
        self.names, self._function, self.is_complex = tuple(names), function, is_complex
        self.units, self.rounding = np.ones(len(names)), np.zeros(len(names)) + rounding

    def terms(self, block: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            return self._function(block).T, block[:, :0]

    def conversion(self) -> Iterator[tuple[int, int, complex]]:
        return iter(())


class Joined:
    """Expansions side by side, each of the columns at some positions."""

    def __init__(self, parts: Sequence[tuple[Sequence[int], Expansion]]) -> None:
        self._parts, expansions = parts, [part for _, part in parts]
        self.names = tuple(name for part in expansions for name in part.names)
        self.units = np.concatenate([part.units for part in expansions])
        self.rounding = np.concatenate([part.rounding for part in expansions])
        self.lows, self.is_complex = expansions[0].lows, any(part.is_complex for part in expansions)

    def terms(self, block: Array) -> tuple[Array, Array]:
        found = [part.terms(block[:, positions]) for positions, part in self._parts]
        return np.concatenate([high.T for high, _ in found]).T, found[0][1]

    def conversion(self) -> Iterator[tuple[int, int, complex]]:
        before = 0
        for _, part in self._parts:
            yield from ((term and term + before, other + before, factor) for term, other, factor in part.conversion())
            before += len(part.names)


def require_few(basis: Basis, terms: int) -> None:
    if terms > MOST_TERMS:
        raise DataError(f"The {type(basis).__name__} basis would have {terms} terms; the limit is {MOST_TERMS}.")
