"""What every way to error probabilities offers, and the search for a threshold that they share."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from math import inf, isinf, log
from typing import NamedTuple

import numpy as np

from estimo.engines.decision.policies import Policy, Steps
from estimo.engines.decision.rivals import Rivals, rounding
from estimo.engines.decision.roots import root_between
from estimo.engines.problems.base import Observations
from estimo.inputs import Array
from estimo.models.expression import Expr


class Cells(NamedTuple):
    """Intervals of one real observation, in order, each with the label that a policy gives all of it."""

    low: Array
    high: Array
    label: Array


class Tally(NamedTuple):
    """The probability of each label under each hypothesis, and a bound on its error."""

    mass: Array
    error: Array
    is_drawn: bool = False

    def ties_within(self, share: float) -> bool:
        """For one threshold, whether the tie at it holds at most this share of either side."""
        below, at, above = self.mass
        return bool((at <= share * np.minimum(below, above)).all())


class Goal(NamedTuple):
    """The operating point at which false_alarm * pfa - miss * pm = offset."""

    false_alarm: float
    miss: float
    offset: float

    def excess(self, pfa: float, pm: float) -> float:
        """On a scale of logarithms. It falls as the threshold rises."""
        over, under = self.false_alarm * pfa + max(-self.offset, 0), self.miss * pm + max(self.offset, 0)
        return log(over + 1e-320) - log(under + 1e-320)

    def chance(self, mass: Array) -> float:
        """Of deciding 1 at a tie, from the masses below, at and above the threshold."""
        room = self.false_alarm * mass[1, 0] + self.miss * mass[1, 1]
        short = self.offset + self.miss * (mass[0, 1] + mass[1, 1]) - self.false_alarm * mass[2, 0]
        return float(np.clip(short / room, 0, 1)) if room else 0.0


class Design(NamedTuple):
    policy: Policy
    tally: Tally
    cells: Cells | None = None
    """If the rule is finer than the ratio can tell, the cells that define it."""

    def untied(self, share: float) -> "Design":
        """Without lots, if the tie at the threshold holds so small a share of either side that rounding made it."""
        if isinstance(self.policy, Steps) and self.tally.ties_within(share):
            return self._replace(policy=Steps.threshold(self.policy.levels[0], 0.0, self.policy.slack))
        return self


class Judge(ABC):
    method: str
    origin = 0.0
    """What its statistic, and the levels that it is given, leave out of the log-likelihood ratio."""
    slack = 0.0

    def __init__(self, rivals: Rivals) -> None:
        self.rivals, self._tried = rivals, dict[float, Tally]()

    @abstractmethod
    def split(self, levels: Array) -> Tally:
        """For two hypotheses, the masses below, at and above each level, as [side, level, hypothesis]."""

    @abstractmethod
    def landmarks(self) -> Array:
        """Finite levels, in order, that span the likely values of the statistic and include any with a mass."""

    def statistic(self, data: Observations, run: slice) -> tuple[Array, Array | float]:
        """For a run of observations, with how far rounding may have moved it."""
        logs = self.rivals.checked_logs(data, run)
        return logs[1] - logs[0] - self.origin, rounding(logs)

    def cells(self, policy: Policy) -> Cells | None:
        """For one real observation, if this judge knows them."""
        return None

    def tally(self, policy: Policy) -> Tally:
        assert isinstance(policy, Steps)
        (below, at, above), errors, is_drawn = self.split(policy.levels)
        mass, error = np.empty((2, 2 * len(at) + 1, 2))
        mass[[0, -1]], mass[1::2] = (below[0], above[-1]), at
        error[[0, -1]], error[1::2] = (errors[0, 0], errors[2, -1]), errors[1]
        is_low = below[1:] < above[:-1]  # the difference of the smaller tails keeps more digits
        mass[2:-1:2] = np.where(is_low, below[1:] - below[:-1] - at[:-1], above[:-1] - above[1:] - at[1:]).clip(0)
        error[2:-1:2] = 2 * np.where(is_low, errors[0, 1:], errors[2, :-1])
        return Tally(mass, error, is_drawn)

    def mean_cost(
        self, policy: Policy, costs: Callable[[Array], Array], priors: Array, formulas: Sequence[Expr]
    ) -> tuple[float, float]:
        """With a bound on its error, for costs that may depend on the observation."""
        raise NotImplementedError("Only a judge that sees the observations is chosen for such costs.")

    def _split_at(self, level: float, *others: float) -> Tally:
        """A search comes back to its levels, so this and any `others` are kept until the next one starts."""
        if level not in (known := self._tried):
            mass, error, is_drawn = self.split(np.array(levels := (level, *others)))
            known |= {own: Tally(mass[:, at], error[:, at], is_drawn) for at, own in enumerate(levels)}
        return known[level]

    def excess(self, goal: Goal, level: float) -> float:
        """It falls as the level rises, and is 0 wherever some share of the tie meets the goal."""
        below, at, above = self._split_at(level).mass
        least, most = goal.excess(above[0], below[1] + at[1]), goal.excess(above[0] + at[0], below[1])
        return least if least > 0 else min(most, 0.0)

    def likely_places(self, goal: Goal, marks: Array) -> tuple[int, int]:
        """The landmarks between which a goal is probably met. A poor guess costs only time."""
        return 0, len(marks) - 1

    def level_for(self, goal: Goal) -> float:
        excess, self._tried = partial(self.excess, goal), {}
        # Symmetric problems, and those whose errors all underflow, are met where the two errors cost alike.
        if goal.miss and not excess(even := log(goal.false_alarm / goal.miss) - self.origin):
            return even
        marks = self.landmarks()
        ladder = np.exp2(np.arange(0, 1000, 8.0)) * max(np.ptp(marks), 2.0**-40 * np.abs(marks).max(), 1e-300)
        levels = np.r_[-inf, (marks[0] - ladder)[::-1], marks, marks[-1] + ladder, inf].tolist()
        # The likely levels are tried before the others.
        first, last = (len(ladder) + 1 + place for place in self.likely_places(goal, marks))
        span = (0, first) if excess(levels[first]) <= 0 else (first, last) if excess(levels[last]) <= 0 else (last, -1)
        place = bisect_left(levels, True, span[0], span[1] % len(levels), key=lambda level: excess(level) <= 0)
        if not place or not excess(levels[place]) or isinf(levels[place] - levels[place - 1]):
            return levels[place]
        return root_between(excess, levels[place - 1], levels[place])

    def solve(self, goal: Goal) -> Design:
        """The threshold test that meets a goal."""
        tally = self._split_at(level := self.level_for(goal))
        return Design(Steps.threshold(level, goal.chance(tally.mass), self.slack), tally)

    def listed(self) -> "Judge | None":
        """A judge whose landmarks are all the finite values of the statistic, if they can be listed."""
        return None
