"""Showing the quadrature where a cost or an estimate jumps, so that no narrow window slips between its nodes."""

from collections.abc import Iterable

import numpy as np

from estimo.costs import Cost
from estimo.engines.rules import expected
from estimo.inputs import Array
from estimo.models.expression import Expr, symbol
from estimo.models.programs import evaluate


def tally(parts: Iterable[Array]) -> Array:
    """It jumps wherever one of the parts does, and is averaged only so that those places are found."""
    return np.asarray(sum(part * np.sqrt(place) for place, part in enumerate(parts, 2)))


class Breaks:
    """The values of a target at which a cost jumps or bends. A function is expected to at the estimate."""

    def __init__(self, cost: Cost) -> None:
        formula = cost.definition
        self._roots = expected.break_points(formula) if isinstance(formula, Expr) else [symbol("est")]
        self._has_window = len(self._roots) > 1 or not isinstance(formula, Expr)

    def at(self, estimates: Array) -> list[Array]:
        """For rows of estimates, an array for each break of each column."""
        return [evaluate(root, est=est) + 0 * est for root in self._roots for est in estimates.real.T]

    def sides(self, s: Array, estimates: Array) -> list[Array]:
        """Whether each column of targets lies below each of its breaks, where those may enclose a window."""
        places = self.at(estimates) if self._has_window else []
        return [s.real[:, number % s.shape[1]] < place for number, place in enumerate(places)]
