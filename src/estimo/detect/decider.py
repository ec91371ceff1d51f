"""One policy put to work: its labels for observations, and how often each occurs."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from estimo.engines.decision.cells import merged
from estimo.engines.decision.choice import Means, choose_judge, gaussian_judge
from estimo.engines.decision.cutting import IMPOSSIBLE
from estimo.engines.decision.judges import Cells, Design, Judge, Tally
from estimo.engines.decision.line import LineJudge
from estimo.engines.decision.plane import PlaneJudge
from estimo.engines.decision.policies import Likeliest, Policy, Steps, Written
from estimo.engines.decision.rivals import Rivals, rounding
from estimo.engines.decision.signals import likeliest_tally
from estimo.engines.decision.written import quadratic_tally
from estimo.engines.problems.base import Observations
from estimo.inputs import Array
from estimo.models.expression import Expr

_MANY = 1024
"""From this many observations on, cells are quicker than densities that are integrals."""
_FEW_CELLS = 6
"""Comparing with each of so many edges is quicker than a binary search."""


class Decider:
    """The levels of steps leave out `origin`. `formula` is that of a user's rule."""

    def __init__(
        self, rivals: Rivals, policy: Policy, means: Means, judge: Judge | None = None, formula: Expr | None = None
    ) -> None:
        self.rivals, self.policy, self.means, self.written = rivals, policy, means, formula
        self._judge = judge
        self._defining: Cells | None = None
        self.origin = judge.origin if judge else 0.0

    @classmethod
    def of(cls, design: Design, judge: Judge, means: Means) -> "Decider":
        found = cls(judge.rivals, design.policy, means, judge)
        found._defining, found.tally = design.cells, design.tally
        return found

    @cached_property
    def judge(self) -> Judge:
        with np.errstate(all="ignore"):
            return self._judge or choose_judge(self.rivals, self.means, isinstance(self.policy, Steps))

    @cached_property
    def known_law(self) -> Tally | None:
        """The tally, where Gaussian algebra gives it without a judge."""
        if self.means.method not in (None, "gaussian", "exact"):
            return None
        with np.errstate(all="ignore"):
            if isinstance(self.policy, Likeliest):
                return likeliest_tally(self.rivals, self.policy.priors)
            return quadratic_tally(self.rivals, self.written) if self.written and len(self.policy.table) == 2 else None

    @property
    def method(self) -> str:
        if self.known_law:
            return "gaussian"
        return "quadrature" if isinstance(self.judge, PlaneJudge) and not self.tally.is_drawn else self.judge.method

    def scaled_for(self, judge: Judge) -> Policy:
        """The policy on the scale of a judge's statistic."""
        if not isinstance(self.policy, Steps):
            return self.policy
        levels = self.policy.levels + (self.origin - judge.origin)
        return Steps(levels, self.policy.table, self.policy.slack)

    @cached_property
    def tally(self) -> Tally:
        with np.errstate(all="ignore"):
            return self.known_law or self.judge.tally(self.scaled_for(self.judge))

    @cached_property
    def line(self) -> LineJudge:
        with np.errstate(all="ignore"):
            return self.judge if not self.known_law and isinstance(self.judge, LineJudge) else LineJudge(self.rivals)

    @cached_property
    def cells(self) -> Cells:
        """For one real observation."""
        with np.errstate(all="ignore"):
            found = self._defining or (self.gaussian and self.gaussian.cells(self.scaled_for(self.gaussian)))
            return merged(found or self.line.cells(self.scaled_for(self.line)))

    @cached_property
    def spread(self) -> float:
        """About the width of the narrowest hypothesis on the line."""
        with np.errstate(all="ignore"):
            drawn = [source.draw(16, np.random.default_rng(0)).real for source in self.rivals.sources]
        return float(min(np.ptp(values) or np.inf for values in drawn))

    @cached_property
    def point_labels(self) -> tuple[Array, Array]:
        """The values outside the cells that have a probability, and their labels."""
        if all(source.is_continuous for source in self.rivals.sources):
            return np.empty(0), np.empty(0, np.intp)
        with np.errstate(all="ignore"):
            return self.line.points, self.line.point_labels(self.scaled_for(self.line))

    @cached_property
    def gaussian(self) -> Judge | None:
        """The judge that has the statistic without the densities, if there is one."""
        if not isinstance(self.policy, Steps):
            return None
        with np.errstate(all="ignore"):
            found = self._judge if self._judge and self._judge.method == "gaussian" else gaussian_judge(self.rivals)
        return found if found and found.method == "gaussian" else None

    def statistic(self, data: Observations, run: slice) -> Array:
        if self.gaussian:
            return self.gaussian.statistic(data, run)[0] + self.gaussian.origin
        logs = self.rivals.checked_logs(data, run)
        return logs[1] - logs[0] if len(logs) == 2 else (logs - logs[0]).T

    def labels(self, data: Observations) -> Array:
        if isinstance(self.policy, Written):
            data.require_finite()
            with np.errstate(all="ignore"):
                return self.policy.decide(data.rows)
        rivals = self.rivals
        if self._defining or (rivals.is_line and len(data.rows) >= _MANY and rivals.depth):
            return rivals.over(data, partial(self._by_cells, self.cells, data))
        # A user's cost function may not be safe on several threads.
        return rivals.over(data, partial(self._directly, data), isinstance(self.policy, Steps | Likeliest))

    @cached_property
    def _gaussian_steps(self) -> Steps:
        steps = self.gaussian and self.scaled_for(self.gaussian)
        assert isinstance(steps, Steps)
        return steps

    def _directly(self, data: Observations, run: slice) -> Array:
        if self.gaussian:
            return self._gaussian_steps.place(*self.gaussian.statistic(data, run))
        logs = self.rivals.checked_logs(data, run)
        if isinstance(self.policy, Steps):
            return self.policy.place(logs[1] - logs[0] - self.origin, rounding(logs))
        return self.policy.label(data.rows[run], logs)

    def _by_cells(self, cells: Cells, data: Observations, run: slice) -> Array:
        """Edges, single values and whatever lies beyond the survey are left to the densities."""
        x, line = data.rows[run, 0].real, self.line
        if not len(cells.low):
            return self._directly(data, run)
        starts = cells.low[1:]
        place = np.searchsorted(starts, x) if len(starts) > _FEW_CELLS else (x > starts[:, None]).sum(axis=0)
        labels = cells.label[place]
        is_sure = (x > cells.low[place]) & (x < cells.high[place]) & (labels != IMPOSSIBLE) & line.covers(x)
        if (left := np.flatnonzero(~is_sure)).size:
            logs = self.rivals.checked_logs(data, run, left)
            labels[left] = self.policy.label(data.rows[run][left], logs)
        return labels


def blended(deciders: Sequence[tuple[float, Decider]], part: Callable[[Decider], Any]) -> Any:
    """The mean of something over deciders that are drawn with some chances."""
    return sum(chance * part(decider) for chance, decider in deciders)
