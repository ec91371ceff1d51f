"""What is to be averaged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from estimo.inputs import Array

Function: TypeAlias = Callable[[Array, Array], Sequence[Any]]
Statistic: TypeAlias = Callable[[Array], Array]


class Undefined(Exception):
    """The function is NaN at an observation, which is the argument, and others that have some probability."""


@dataclass
class Integrand:
    function: Function
    statistic: Statistic | None
    kinks: Callable[[Array], Sequence[Array]] | None
    width: int = 0
    """The number of real components: a complex one counts twice."""
    is_complex: bool = False

    def try_on(self, s: Array, x: Array) -> None:
        """Learn the shape of the function's values."""
        self._example = self.statistic_of(x)
        parts = self.function(s, self._example)
        self.is_complex = any(map(np.iscomplexobj, parts))
        self.width = len(parts) * (1 + self.is_complex)

    def statistic_of(self, x: Array) -> Array:
        return x if self.statistic is None else np.asarray(self.statistic(x)).reshape(len(x), -1)

    def statistic_where(self, x: Array, live: Array) -> Array:
        """The statistic of the observations that can occur, and NaN for the others."""
        if self.statistic is None or live.all():
            return self.statistic_of(x)
        found = self.statistic_of(x[live]) if live.any() else self._example[:0]
        whole = np.full((len(x), found.shape[1]), np.nan, np.result_type(found, float))
        whole[live] = found
        return whole

    def kinks_of(self, statistic: Array) -> Array:
        return np.real(np.reshape(self.kinks(statistic) if self.kinks else [], (-1, len(statistic))))

    def values(self, s: Array, statistic: Array) -> Array:
        """A row for each component."""
        parts = list(self.function(s, statistic))
        values = np.empty((self.width, len(s)))
        for row, part in zip(
            values, [*map(np.real, parts), *map(np.imag, parts)] if self.is_complex else parts, strict=True
        ):
            row[:] = part
        return values
