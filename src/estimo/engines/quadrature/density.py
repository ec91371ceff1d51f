"""What the quadrature needs to know about a batch of densities, and what can go wrong with one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from estimo.inputs import Array


class Fault(IntEnum):
    """What is wrong with a row. Of two, the greater is reported."""

    NONE = 0
    NOT_UNIQUE = 1
    """Only a remark: the row has an answer."""
    IMPRECISE = 2
    NO_MINIMUM = 3
    NO_MOMENT = 4
    OUT_OF_RANGE = 5
    """The target takes values for which the cost is not defined."""
    IMPROPER = 6
    UNDEFINED = 7
    IMPOSSIBLE = 8


def flag(fault: Array, where: Array, new: Fault) -> Array:
    """The faults, with a new one in these rows unless they have a graver."""
    return np.where(where, np.maximum(fault, new), fault)


class Answer(NamedTuple):
    """A number for each row."""

    value: Array
    spread: Array
    """No more than the spread of the posterior; it sets the accuracy where the value is near zero."""
    fault: Array

    def faults(self) -> Array:
        """Those that were reported, and imprecision where a value is missing for no reported cause."""
        return np.where(np.isnan(self.value) & (self.fault <= Fault.NOT_UNIQUE), Fault.IMPRECISE, self.fault)


class Points(NamedTuple):
    """Trial values anchor + offset, with a column for each panel. Apart, the two resolve finer than their sum."""

    rows: Array
    anchor: Array
    offset: Array
    inside: Array
    """A point of the same panel that is safely away from its ends, or else the points themselves."""

    @classmethod
    def at(cls, rows: Array, values: Array) -> "Points":
        return cls(rows, values, np.broadcast_to(0.0, values.shape), values)

    @property
    def values(self) -> Array:
        return self.anchor + self.offset


class Equation(NamedTuple):
    """A function of (rows, elements, trial values) whose zeros are break points that no formula gives."""

    function: Callable[[Array, Array, Array], Array]
    elements: int = 1
    singular: bool = False


@dataclass
class Landmarks:
    """What is known of each row beforehand. Lists hold arrays whose last axis is the row; NaN means no point."""

    low: Array
    high: Array
    scale: Array
    """The width of the narrowest peak, or infinity if none is known."""
    edges: list[Array] = field(default_factory=list)
    centres: list[Array] = field(default_factory=list)
    singular: list[Array] = field(default_factory=list)
    kinks: list[Array] = field(default_factory=list)
    """Edges so many that they are used only where a panel needs dividing."""
    kink_width: Array | float = np.inf
    kink_power: float = 0.0
    """Each of them may be a peak so narrow, whose flanks fall as this power of the distance."""
    equations: Sequence[Equation] = ()
    angular_rate: Callable[[Array], Array] | None = None
    """From some points of each row, the fastest that any angle turns there."""
    is_staircase: bool = False
    """Whether those angles only count steps, so that they need not all be resolved."""
    opaque: bool = False
    """Whether there may be peaks that are not listed, so that the whole line must be searched."""
    grain: int = 1
    """Above 1, no integer tells anything of the next, and it takes this many in a row to be typical."""


class Density(ABC):
    """Densities of one variable, up to a constant for each row."""

    count: int
    discrete: bool = False
    is_costly: bool = False
    """Whether each value is an integral of its own."""
    may_overflow: bool = False
    """Whether a part of its formula can leave the range of floats at a moderate value of the variable."""
    most_panels: int = 50_000
    """For one row."""
    values: Array | None = None
    """If the variable is a place in a list of the target's values, that list."""

    @abstractmethod
    def log(self, points: Points) -> Array:
        """The log densities, in an array that broadcasts to the offsets."""

    def landmarks(self) -> Landmarks:
        """What is known of each row beforehand. By default that is nothing."""
        return Landmarks(
            np.full(self.count, -np.inf), np.full(self.count, np.inf), np.full(self.count, np.inf), opaque=True
        )

    def slope(self, rows: Array, values: Array) -> Array:
        """The derivative of the log density, or NaN if that is not known."""
        return np.full(len(rows), np.nan)

    def log_constant(self) -> Array:
        """The part of each log density that `log` leaves out."""
        return np.zeros(self.count)

    def target(self, points: Array) -> Array:
        """The values of the target at these values of the variable."""
        if self.values is None:
            return points
        return np.where(np.isnan(points), np.nan, self.values.take(np.nan_to_num(points).astype(np.intp), mode="clip"))


@dataclass
class Tilted(Density):
    """A density times a positive function, which may have edges and singular points of its own."""

    base: Density
    log_factor: Callable[[Points], Array]
    edges: Sequence[Array] = ()
    singular: Sequence[Array] = ()

    def __post_init__(self) -> None:
        self.count, self.discrete, self.values = self.base.count, self.base.discrete, self.base.values
        self.most_panels = self.base.most_panels  # but not is_costly: a tilt can revive a tail that has died away
        self.may_overflow = self.base.may_overflow

    def log(self, points: Points) -> Array:
        log = self.base.log(points)
        return np.where(log == -np.inf, log, log + self.log_factor(points))

    def landmarks(self) -> Landmarks:
        marks = self.base.landmarks()
        if self.values is None:
            marks.edges = [*marks.edges, *self.edges]
            marks.singular = [*marks.singular, *self.singular]
        return marks


@dataclass
class Repeated(Density):
    """Rows of another density, each as often as it is listed. Its panels come from that density's."""

    base: Density
    rows: Array

    def __post_init__(self) -> None:
        self.count, self.discrete, self.values = len(self.rows), self.base.discrete, self.base.values

    def log(self, points: Points) -> Array:
        return self.base.log(points._replace(rows=self.rows[points.rows]))
