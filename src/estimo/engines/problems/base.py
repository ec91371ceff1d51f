"""What every kind of model offers to the engines."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from estimo.engines.quadrature.density import Density
from estimo.errors import DataError
from estimo.inputs import Array, as_double, as_numbers, is_finite

if TYPE_CHECKING:
    from estimo.engines.tapes import Tape


class Observations(NamedTuple):
    rows: Array
    """One observation in each row."""
    shape: tuple[int, ...]
    """The shape of the batch."""
    is_scalar: bool

    @classmethod
    def of(cls, array: Array, is_scalar: bool) -> "Observations":
        shape = array.shape if is_scalar else array.shape[:-1]
        return cls(array.reshape(prod(shape), 1 if is_scalar else array.shape[-1]), shape, is_scalar)

    def value(self, row: int) -> str:
        words = [format(value, ".15g" if self.is_scalar else ".8g") for value in self.rows[row, :4]] + ["..."] * (
            self.rows.shape[1] > 4
        )
        return words[0] if self.is_scalar else "prior" if not words else f"[{', '.join(words)}]"

    def describe(self, row: int) -> str:
        """One observation as a message names it."""
        index = tuple(map(int, np.unravel_index(row, self.shape)))
        return f"observation {self.value(row)}" + (
            f" at index {index[0] if len(index) == 1 else index}" if index else ""
        )

    def shaped(self, values: Array, is_vector: bool) -> Any:
        """A row of components for each observation, in the shape of the batch."""
        return values.reshape(self.shape + values.shape[1:] * is_vector)[()]

    def require_finite(self) -> None:
        if not is_finite(self.rows):
            row, column = np.argwhere(~np.isfinite(self.rows))[0]
            part = "The" if self.is_scalar else f"Element {column} of the"
            problem = "missing (NaN)" if np.isnan(self.rows[row, column]) else "infinite"
            raise DataError(f"{part} {self.describe(row)} is {problem}. Correct it or leave it out.")


class Problem(ABC):
    """A model with its target and its observed variables chosen."""

    target: str = "s"
    observed: tuple[str, ...] = ("x",)
    is_transparent: bool = False
    """Whether its formula is known. A user's function may hide features, and may not be safe on several threads."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each component of the target."""
        return (self.target,)

    @property
    def is_vector(self) -> bool:
        """Whether estimates have a last axis for those components."""
        return False

    @property
    def has_complex_target(self) -> bool:
        return False

    @abstractmethod
    def arrange(self, x: Any) -> Observations:
        """The user's observations as rows."""

    @abstractmethod
    def density(self, rows: Array, is_scalar: bool) -> Density:
        """The joint density, as a function of a real scalar target, for each row."""

    def tape(self, rows: Array) -> "Tape | None":
        """The same density for the kernel, if there is one. That never depends on earlier calls, so answers repeat."""
        return None

    @abstractmethod
    def sample(self, count: int, rng: np.random.Generator, length: int | None) -> dict[str, Array]: ...

    def breaks(self) -> Array | None:
        """Where an estimate may jump, bend or change fast as a scalar observation moves. None if that is discrete.

        The first row holds the places, and the second the least width of what happens there, or infinity.
        """
        return np.empty((2, 0))

    def require_posterior(self) -> None:  # noqa: B027
        """Refuse if the model gives its target no posterior that can be computed."""

    def require_evidence(self) -> None:  # noqa: B027
        """Refuse if the model does not give the density of the observations."""

    def prior(self) -> "Problem":
        """The same model with nothing observed."""
        raise DataError("This model needs an observation x.")


def real_observations(x: Any) -> Array:
    array = as_double(as_numbers(x["x"] if isinstance(x, Mapping) and "x" in x else x, "The observation"))
    if array.dtype.kind == "c":
        raise DataError("The observation is complex, but the model is for real values.")
    return array
