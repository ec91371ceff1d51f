"""What is to be averaged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from estimo.clock import monotonic
from estimo.errors import EstimoError
from estimo.inputs import Array

Function: TypeAlias = Callable[[Array, Array], Sequence[Any]]
Statistic: TypeAlias = Callable[[Array], Array]
TOLERANCE = 1e-9
_MOST_RETRIES = 200


class Undefined(Exception):
    """The function is NaN at an observation, which is the argument, and others that have some probability."""


class TooHard(Exception):
    """The quadrature has spent its nodes or its time, or would."""


@dataclass
class Bent:
    """A statistic of one observation, with the values of that at which it is known to jump or bend."""

    function: Statistic
    places: Sequence[float]

    def __call__(self, x: Array) -> Array:
        return self.function(x)


@dataclass
class Integrand:
    function: Function
    statistic: Statistic | None
    kinks: Callable[[Array], Sequence[Array]] | None
    tolerance: float = TOLERANCE
    """For each strip of the quadrature, relative to the mean size of a component."""
    width: int = 0
    """The number of real components: a complex one counts twice."""
    is_complex: bool = False
    deadline: float = np.inf
    """For quadrature, on the monotonic clock."""
    rows_ahead: float = 0
    """About how many more observations the quadrature will ask for."""
    failure: EstimoError | None = None
    """The latest refusal of the statistic."""

    def __post_init__(self) -> None:
        self._longest, self._pace, self._retries = 1, 0.0, 0

    def try_on(self, s: Array, x: Array) -> None:
        """Learn the shape of the function's values."""
        started = monotonic()
        self._example = self.statistic_of(x)
        self._longest, self._pace = len(x), (monotonic() - started) / len(x)
        parts = self.function(s, self._example)
        self.is_complex = any(map(np.iscomplexobj, parts))
        self.width = len(parts) * (1 + self.is_complex)

    def statistic_of(self, x: Array) -> Array:
        return x if self.statistic is None else np.asarray(self.statistic(x)).reshape(len(x), -1)

    def statistic_where(self, x: Array, live: Array) -> Array:
        """The statistic of the observations that can occur, and NaN for the others."""
        if self.statistic is None:
            return x
        rows, start, parts = x if live.all() else x[live], 0, [self._example[:0] * 1.0]
        while start < len(rows):  # runs grow, so that a slow statistic shows itself soon
            brief = min(0.5, (self.deadline - (started := monotonic())) / 8) / (self._pace + 1e-9)
            run = rows[start : start + max(16 * self._longest, int(brief))]
            # Short runs overstate the pace, so they are not trusted far ahead.
            waiting = min(max(len(rows) - start, self.rows_ahead), np.inf if self._longest >= 512 else len(run))
            if started + self._pace * waiting > self.deadline:
                raise TooHard
            parts.append(self._where_defined(run))
            if len(run) >= self._longest:
                self._longest, self._pace = len(run), (monotonic() - started) / len(run)
            start, self.rows_ahead = start + len(run), self.rows_ahead - len(run)
        found = np.concatenate(parts)
        if len(found) == len(x):
            return found
        whole = np.full((len(x), found.shape[1]), np.nan, found.dtype)
        whole[live] = found
        return whole

    def _where_defined(self, x: Array) -> Array:
        """Nodes reach to the very edge of what can occur, where a refusal may have no weight. It becomes NaN."""
        try:
            return self.statistic_of(x)
        except EstimoError as error:
            self.failure, self._retries = error, self._retries + 1
            if self._retries > _MOST_RETRIES or monotonic() > self.deadline:
                raise TooHard from None
            if (untied := _untied(x)) is not None:
                return self._where_defined(untied)
            if len(x) == 1:
                return np.full((1, self._example.shape[1]), np.nan)
            return np.concatenate([self._where_defined(half) for half in np.array_split(x, 2)])

    def kinks_of(self, statistic: Array) -> Array:
        return np.real(np.reshape(self.kinks(statistic) if self.kinks else [], (-1, len(statistic))))

    def values(self, s: Array, statistic: Array, values: Array) -> Array:
        """Fill in `values`, which has a row for each component."""
        parts = list(self.function(s, statistic))
        for row, part in zip(
            values, [*map(np.real, parts), *map(np.imag, parts)] if self.is_complex else parts, strict=True
        ):
            row[:] = part
        return values


def _untied(x: Array) -> Array | None:
    """A grid makes continuous observations equal, as data never does. Part those, or give None if there are none."""
    ordered = np.sort(x.real, axis=1)
    tied = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] % 1 != 0)).any(axis=1)
    if not tied.any() or not np.ptp(ordered):
        return None
    return np.where(tied[:, None], x + 1e-9 * np.arange(x.shape[1]) * (ordered.mean() - x), x)
