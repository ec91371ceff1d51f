"""Rules of decision. Each gives an observation a label, and a table gives the odds of each decision at each label."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, log

import numpy as np

from estimo.engines.decision.rivals import rounding
from estimo.inputs import Array
from estimo.models.expression import Expr


class Policy(ABC):
    table: Array
    formulas: Sequence[Expr] = ()
    """Those in the observation whose edges and peaks may bound a region."""
    reads_rows = True
    """Whether it needs the observations themselves, besides their log densities."""

    @abstractmethod
    def label(self, rows: Array, logs: Array, widening: float = 1.0) -> Array:
        """From observations and their log densities. `widening` multiplies the rounding that makes a tie."""

    def margin(self, rows: Array, logs: Array) -> Array | None:
        """A continuous function that falls towards 0 where the label is about to change, if one is known."""
        return None

    @abstractmethod
    def borders(self, rows: Array, logs: Array) -> Array:
        """Some functions, a row each, of which one changes sign wherever the label changes."""


@dataclass
class Steps(Policy):
    """A rule in the log-likelihood ratio, less a judge's origin. Label 2i lies below level i, and 2i + 1 at it."""

    levels: Array
    table: Array
    slack: float = 0.0
    """Of a tie, beyond the rounding of the log densities."""
    reads_rows = False

    @classmethod
    def threshold(cls, level: float, chance: float = 0.0, slack: float = 0.0) -> "Steps":
        return cls(np.array([level]), np.array([[1, 0], [1 - chance, chance], [0, 1]], float), slack)

    def label(self, rows: Array, logs: Array, widening: float = 1.0) -> Array:
        return self.place(logs[1] - logs[0], widening * (rounding(logs) + self.slack) - self.slack)

    def borders(self, rows: Array, logs: Array) -> Array:
        gaps, slack = logs[1] - logs[0] - self.levels[:, None], rounding(logs) + self.slack
        borders = np.empty((2, *gaps.shape))
        np.subtract(gaps, slack, out=borders[0])
        np.add(gaps, slack, out=borders[1])
        return borders.reshape(2 * len(gaps), -1)

    def place(self, statistic: Array, slack: Array | float) -> Array:
        first, *others = [side(statistic, level, slack + self.slack) for level in self.levels.tolist()]
        return sum(others, first.astype(np.intp)) if others else first


def side(statistic: Array, level: Array | float, slack: Array | float) -> Array:
    """0 below the level, 1 at it and 2 above it."""
    return (statistic >= level - slack).view(np.int8) + (statistic > level + slack).view(np.int8)


def lower_envelope(weights: Array) -> tuple[Array, Array]:
    """The levels and the table of the steps that minimise weights[d] @ [1, ratio]. Ties go to the first."""
    rows, levels = weights.tolist(), []
    chosen = [current := rows.index(min(rows))]
    while steeper := [
        (_meeting(rows[current], row), row[1], d) for d, row in enumerate(rows) if row[1] < rows[current][1]
    ]:
        level, _, following = min(steeper)
        levels.append(level)
        chosen += [min(current, following), current := following]
    if not levels:  # one decision is always best, which is a threshold at infinity
        levels, chosen = [-np.inf if current else np.inf], [current] * 3
    return np.array(levels), np.eye(len(weights))[chosen]


def _meeting(line: list[float], steeper: list[float]) -> float:
    """The logarithm of the ratio at which two lines cross."""
    return log(steeper[0] - line[0]) - log(line[1] - steeper[1]) if steeper[0] > line[0] else -inf


def _first_good(is_worse: Array) -> Array:
    """For each column, the first row that is not worse. This is several times faster than argmin along that axis."""
    labels, is_past = np.zeros(is_worse.shape[1], np.int32), True
    for own in is_worse[:-1]:
        labels += (is_past := is_past & own)
    return labels


@dataclass
class Weighing(Policy):
    """The decision of least expected cost. `costs` gives costs[decision, hypothesis], with a last axis for the rows."""

    costs: Callable[[Array], Array]
    priors: Array
    table: Array
    formulas: Sequence[Expr] = ()

    def _risks(self, rows: Array, logs: Array) -> Array:
        """In units of the greatest term, less what every decision would cost."""
        costs = self.costs(rows)
        excess = costs - costs.min(axis=0)
        logs = logs + np.log(self.priors[:, None] * (excess.max(axis=0) > 0))
        odds = np.exp(logs - np.maximum(logs.max(axis=0), -1e308))
        return excess[..., 0] @ odds if excess.shape[2] == 1 else np.einsum("dhn,hn->dn", excess, odds)

    def label(self, rows: Array, logs: Array, widening: float = 1.0) -> Array:
        risks = self._risks(rows, logs)
        return _first_good(risks > risks.min(axis=0) * (1 + 2 * widening * rounding(logs.max(axis=0)[None])))

    def borders(self, rows: Array, logs: Array) -> Array:
        risks, (first, second) = self._risks(rows, logs), np.triu_indices(len(self.table), 1)
        return np.log(risks[first] / risks[second]) - 2 * rounding(logs.max(axis=0)[None])

    def margin(self, rows: Array, logs: Array) -> Array | None:
        if len(self.table) < 2:
            return None
        best, next_best = np.sort(self._risks(rows, logs), axis=0)[:2]
        return (next_best - best) / (next_best + best)


class Likeliest(Weighing):
    """The same where every error costs alike, which needs no exponentials."""

    reads_rows = False

    def label(self, rows: Array, logs: Array, widening: float = 1.0) -> Array:
        logs = logs + np.log(self.priors)[:, None]
        top = logs.max(axis=0)
        return _first_good(logs < top - 2 * widening * rounding(top[None]))

    def borders(self, rows: Array, logs: Array) -> Array:
        logs, (first, second) = logs + np.log(self.priors)[:, None], np.triu_indices(len(logs), 1)
        return logs[second] - logs[first] - 2 * rounding(logs.max(axis=0)[None])


@dataclass
class Written(Policy):
    """A user's rule."""

    decide: Callable[[Array], Array]
    table: Array
    formulas: Sequence[Expr] = ()
    comparisons: Callable[[Array], Array] | None = None
    """Its borders, if it is made of comparisons."""

    def label(self, rows: Array, logs: Array, widening: float = 1.0) -> Array:
        return self.decide(rows)

    def borders(self, rows: Array, logs: Array) -> Array:
        assert self.comparisons
        return self.comparisons(rows)
