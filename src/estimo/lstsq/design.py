"""How the columns of X become the terms of a fit."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from estimo.inputs import Array
from estimo.lstsq.columns import default_names


class Expansion(Protocol):
    """A basis set up for one data set.

    The fit runs on working terms that are well conditioned and span the same functions as the terms that users see.
    """

    names: tuple[str, ...]
    units: Array
    """What the coefficient of each term is multiplied by, after the conversion."""
    rounding: Array
    """The relative precision of each working term."""

    def terms(self, block: Array) -> tuple[Array, Array]:
        """The high and low parts of the working terms for some rows of X."""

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
