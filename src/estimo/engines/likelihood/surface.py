"""What a search needs to know about the function that it maximises, and what it hands back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from estimo.engines.likelihood.tape import Data
from estimo.inputs import Array

EPSILON = float(np.finfo(float).eps)


class Outcome:
    """Plain numbers, since NumPy is slow to compare with an enumeration."""

    FOUND = 0
    NOT_UNIQUE = 1
    """The point lies amid a level stretch, or is one of several."""
    UNSETTLED = 2
    """No climb came to rest at a clear summit."""
    FLAT = 3
    """Some unknowns can move without changing the height."""
    RUNAWAY = 4
    """The height nears its limit only as some unknowns leave every bound."""
    UNBOUNDED = 5
    IMPOSSIBLE = 6


@dataclass
class Summits:
    """The end of each climb, or the optimum for each data set."""

    point: Array
    height: Array
    noise: Array
    """How far rounding may have moved the height."""
    outcome: Array
    blame: Array
    """For each unknown at fault, the direction in which it runs away, or else 1."""
    has_spike: Array
    """Whether a point of infinite height was passed over."""

    @classmethod
    def at(cls, point: Array, outcome: int = Outcome.UNSETTLED) -> Self:
        count = len(point)
        height, outcomes = np.empty(count), np.empty(count, np.int8)
        height[:], outcomes[:] = -np.inf, outcome
        return cls(
            point.copy(), height, np.zeros(count), outcomes, np.zeros(point.shape, np.int8), np.zeros(count, bool)
        )

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, which: Any) -> Self:
        return type(self)(*(array[which] for array in vars(self).values()))

    def __setitem__(self, which: Any, other: Self) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine[which] = theirs

    @property
    def is_found(self) -> Array:
        return self.outcome <= Outcome.NOT_UNIQUE


class Expansion(NamedTuple):
    height: Array
    noise: Array
    slope: Array
    curvature: Array
    """Minus the Hessian."""

    @classmethod
    def of(cls, table: Array, size: int) -> Self:
        return cls(table[:, 0], table[:, 1], table[:, 2 : 2 + size], table[:, 2 + size :].reshape(-1, size, size))


class Surface(ABC):
    """A function of the unknowns for each data set. Point i of a call belongs to data set rows[i]."""

    data: Data
    low: Array
    high: Array
    is_scale: Array
    """The positive unknowns that move by factors."""
    periods: Array
    has_one_peak = False
    is_costly = False
    """Whether each height takes integrals."""

    @abstractmethod
    def heights(self, rows: Array, points: Array) -> Array:
        """Minus infinity where the function is undefined."""

    @abstractmethod
    def expansions(self, rows: Array, points: Array) -> Array:
        """A row for each point, with the parts of an `Expansion` one after another."""

    def expand(self, rows: Array, points: Array) -> Expansion:
        return Expansion.of(self.expansions(rows, points), points.shape[1])

    @property
    def shares_scans(self) -> bool:
        """Whether `scan` is quicker when all data sets try the same points."""
        return False

    def scan(self, rows: Array, pool: Array) -> Array:
        """The heights at many points for each data set. The first axis of the pool is the data set's, or 1."""
        pool = np.broadcast_to(pool, (len(rows), *pool.shape[1:]))
        return self.heights(rows.repeat(pool.shape[1]), pool.reshape(-1, pool.shape[2])).reshape(pool.shape[:2])

    def is_pinpoint(self, rows: Array, points: Array) -> Array:
        """Whether a scale has shrunk until the peak is as narrow as rounding, as it does where the fit is exact."""
        return np.zeros(len(rows), bool)

    def is_limit(self, rows: Array, points: Array, nudged: Array) -> Array:
        """Whether an amplitude has grown so far that a slight nudge to the other unknowns ruins the fit."""
        return np.zeros(len(rows), bool)

    def is_precise(self, rows: Array, points: Array) -> Array:
        """Whether cancellation leaves enough digits to place a summit here."""
        return np.ones(len(rows), bool)
