"""The law of the observation under one hypothesis."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimo.engines.decision.spaces import complex_columns
from estimo.engines.problems.text import TextProblem
from estimo.engines.quadrature.density import Density
from estimo.engines.quadrature.masses import Masses
from estimo.inputs import Array
from estimo.models.distributions import Named
from estimo.models.expression import Expr


class Part(NamedTuple):
    """An observed variable that is independent of the others, or a record of independent elements."""

    log: Expr
    """The log density of one element, in x and its index k."""
    size: int
    discrete: bool
    law: Named | None


class Source(ABC):
    space: TextProblem
    depth = 0
    """How many integrals, one inside the other, each value of its density takes."""
    is_slow_to_draw = False
    is_continuous = True
    """Whether no value of any component has a probability of its own."""
    turn, is_confined = -np.pi, False
    """Where the turn starts in which its angles lie, and whether one that is observed outside it is impossible."""

    @cached_property
    def angles(self) -> Array:
        """Which values of an observation have a periodic density."""
        return np.zeros(len(complex_columns(self.space)), bool)

    def confine(self, turn: float) -> None:
        self.turn, self.is_confined = turn, True

    def wrapped(self, rows: Array) -> Array:
        """With the angles in their turn."""
        return (
            np.where(self.angles, (rows.real - self.turn) % (2 * np.pi) + self.turn, rows)
            if self.angles.any()
            else rows
        )

    def is_off_turn(self, rows: Array) -> Array:
        angles = rows[:, self.angles].real
        return np.asarray(((angles < self.turn) | (angles > self.turn + 2 * np.pi)).any(axis=1))

    def confined(self, rows: Array, log: Array) -> Array:
        return np.where(self.is_off_turn(rows), -np.inf, log) if self.is_confined else log

    @abstractmethod
    def log(self, rows: Array) -> Array:
        """The log density of each row: minus infinity where it is impossible, and NaN where it is not known."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Array: ...

    def exact_parts(self, rows: Array) -> Any:
        """How many coordinates of each row have a probability, not a density. Any probability outweighs a density."""
        return 0

    def parts(self) -> list[Part] | None:
        """None unless the observation is known to consist of independent real elements."""
        return None

    def density(self) -> Density | None:
        """For one real observation, the density or the probabilities of the integers, if it has either."""
        return None

    def atoms(self) -> Array:
        """For one real observation, the values outside `density` that have a probability."""
        return np.empty(0)

    @cached_property
    def masses(self) -> Masses | None:
        return None if (density := self.density()) is None else Masses(density)
