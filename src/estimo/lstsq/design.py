"""How the columns of X become the terms of a fit."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from estimo.inputs import Array
from estimo.lstsq.columns import Columns, Levels, default_names


class Expansion(Protocol):
    """A basis set up for one data set.

    The fit runs on working terms that are well conditioned and span the same functions as the terms that users see.
    """

    names: tuple[str, ...]
    units: Array
    """What the coefficient of each term is multiplied by, after the conversion."""
    rounding: Array
    """The relative precision of each working term."""
    lows: int
    """How many of the first terms are formed in double-double."""
    is_complex: bool
    """Whether the terms are complex even for real X."""

    def terms(self, block: Array) -> tuple[Array, Array]:
        """The working terms for some rows of X, and the low parts of the first `lows`."""

    def conversion(self) -> Iterable[tuple[int, int, complex]]:
        """Steps `b[i] += factor * b[j]` that lead to the users' coefficients. The intercept is b[0]."""


@dataclass(slots=True)
class Design:
    """The shape and the names of a problem."""

    inputs: int
    intercept: bool
    flat_x: bool = False
    flat_y: bool = True
    targets: int = 1
    labels: tuple[str, ...] | None = None
    target_labels: tuple[str, ...] | None = None
    expansion: Expansion | None = None
    levels: Levels | None = None

    @property
    def stop(self) -> int:
        """The Gram column of the first target: the constant and the terms come before it."""
        return 1 + (len(self.expansion.names) if self.expansion else self.inputs)

    @property
    def unknowns(self) -> int:
        return self.stop - (not self.intercept)

    @property
    def names(self) -> list[str]:
        terms = self.expansion.names if self.expansion else self.labels or default_names("x", self.inputs, self.flat_x)
        return ["intercept", *terms] if self.intercept else list(terms)

    @property
    def target_names(self) -> tuple[str, ...]:
        return self.target_labels or default_names("y", self.targets, self.flat_y)

    @property
    def coefficient_labels(self) -> list[str]:
        if self.flat_y:
            return self.names
        return [f"{target}: {name}" for target in self.target_names for name in self.names]

    def read(self, X: Any) -> Columns:
        """Further rows of X, with its columns as they were for the fit."""
        inputs = Columns([X] if type(X) is not np.ndarray and np.isscalar(X) else X, "X", text_allowed=True)
        inputs.match(self.labels, self.inputs, others_allowed=True)
        inputs.encode(self.levels or {})
        return inputs

    def terms(self, block: Array) -> Array:
        return self.expansion.terms(block)[0] if self.expansion else block

    def published(self, working: Array, origin: Array) -> Array:
        """Coefficients of the constant and of the working terms less `origin`, as rows, in the terms that users see."""
        rows = working.astype(np.result_type(working, origin))
        rows[0] -= origin @ rows[1:]
        if self.expansion:
            for term, other, factor in self.expansion.conversion():
                rows[term] += factor * rows[other]
            rows[1:] *= self.expansion.units[:, None]
        return rows[not self.intercept :]
