"""One real observation: the line is cut where the label changes, and each cell is integrated."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from estimo.engines.decision.atoms import AtomJudge, Atoms, TooMany
from estimo.engines.decision.cells import merged, shared_out
from estimo.engines.decision.cutting import IMPOSSIBLE, Labeller, Survey
from estimo.engines.decision.judges import Cells, Design, Goal, Judge, Tally
from estimo.engines.decision.policies import Policy, Steps, Written, side
from estimo.engines.decision.rivals import Rivals, rounding
from estimo.engines.decision.text import distinct
from estimo.engines.quadrature.density import Points
from estimo.engines.quadrature.masses import Masses
from estimo.engines.quadrature.panels import ranks, row_sums
from estimo.errors import NoEstimate, PrecisionError
from estimo.inputs import Array
from estimo.models.expression import Expr

_MOST_LISTED, _MOST_FLATS, _LEVELS_AT_ONCE = 2**21, 64, 128


class LineJudge(Judge):
    """The hypotheses' densities share the line, or their probabilities the integers. Other values are `points`."""

    method = "quadrature"

    def __init__(self, rivals: Rivals) -> None:
        super().__init__(rivals)
        found, listed = [source.masses for source in rivals.sources], [source.atoms() for source in rivals.sources]
        self.discrete = all(masses and masses.discrete for masses in found)
        self._masses = [
            masses if masses and masses.discrete == self.discrete and masses.total else None for masses in found
        ]
        listed += [_integers(masses) for masses in found if masses and masses.discrete != self.discrete]
        self.points = distinct(np.concatenate(listed))
        self._point_logs = rivals.logs(self.points[:, None])
        totals = np.exp(self._point_logs).sum(axis=1) + [masses.total if masses else 0 for masses in self._masses]
        for place in np.flatnonzero(~(np.abs(totals - 1) < 1e-5)):
            raise PrecisionError(
                f"The probabilities of hypothesis {place} could not all be found: they add up to {totals[place]:.6g}. "
                'Try method="montecarlo".'
            )
        self._shortfall = np.abs(totals - 1)
        self._survey = Survey(self._masses, self.discrete)
        # In very large or small units a log density near 0 is the difference of terms as large as its peak.
        self.slack = float(rounding(self._survey.logs.max(axis=1, initial=-np.inf)[:, None])[0]) / 4

    @cached_property
    def _ratio_survey(self) -> Survey:
        return self._survey.with_turns(lambda rows, logs: logs[1] - logs[0])

    def _survey_for(self, policy: Policy) -> Survey:
        if isinstance(policy, Steps):
            return self._ratio_survey
        survey = self._survey.with_features(policy.formulas)
        return survey.with_turns(policy.margin)

    def cells(self, policy: Policy, negligible: float = 1e-6) -> Cells:
        """A tie that grows with the rounding allowed is not real. If `negligible`, it goes to its neighbours."""
        survey = self._survey_for(policy)
        levels = policy.levels if isinstance(policy, Steps) and len(policy.levels) == 1 else None
        policy = replace(policy, slack=self.slack) if isinstance(policy, Steps) else policy

        def cut(widening: float) -> Cells:
            return survey.cut(lambda _, x, logs: policy.label(x[:, None], logs, widening), 1, levels)[1]

        cells = cut(1)
        if self.discrete or isinstance(policy, Written) or len(cells.low) < 2:
            return cells
        if not ((own := self._heaviest(cells)) <= negligible).any():
            return merged(cells)
        grown = self._heaviest(wide := cut(16))
        around = np.maximum(np.searchsorted(wide.low, cells.low, "right") - 1, 0)
        is_inside = (wide.label[around] == cells.label) & (wide.high[around] >= cells.high)
        is_wider = (wide.low[around] < cells.low) | (wide.high[around] > cells.high)
        is_false = (own <= negligible) & is_inside & is_wider & (grown[around] >= 1.5 * own)
        low, high, label = (part.copy() for part in cells)
        for place in np.flatnonzero(is_false):
            left, right = (0 <= at < len(low) and label[at] != IMPOSSIBLE for at in (place - 1, place + 1))
            if left or right:
                meeting = (low[place] + high[place]) / 2 if left and right else high[place] if left else low[place]
                high[place - left : place + 1] = low[place : place + 1 + right] = meeting
        return merged(Cells(low, high, label))

    def covers(self, x: Array) -> Array:
        """Which values the cells speak for."""
        inside = (x >= self._survey.x[0]) & (x <= self._survey.x[-1]) & (x % 1 == 0 if self.discrete else True)
        for source in self.rivals.sources if len(self.points) else ():
            if np.any(is_exact := source.exact_parts(x[:, None]) > 0):
                inside &= ~(is_exact & (source.log(x[:, None]) > -np.inf))
        return inside

    def point_labels(self, policy: Policy) -> Array:
        return policy.label(self.points[:, None], self._point_logs) if len(self.points) else np.empty(0, np.intp)

    def _weigh(self, cells: Cells, groups: Array, count: int) -> Array:
        """The mass and the error of each group of cells, under each hypothesis."""
        kept, found = cells.label != IMPOSSIBLE, np.zeros((2, count, self.rivals.count))
        for place, masses in enumerate(self._masses):
            if masses:
                parts = np.array(masses.between(cells.low[kept], cells.high[kept]))
                found[..., place] = row_sums(groups[kept], parts, count)
        return found

    def _heaviest(self, cells: Cells) -> Array:
        """The greatest mass of each cell under any hypothesis."""
        return np.asarray(self._weigh(cells, np.arange(len(cells.low)), len(cells.low))[0].max(axis=1))

    def _completed(self, found: Array, groups: Array, which: Array) -> Tally:
        """With the points added. `which` lists them, each as often as it is in `groups`."""
        found[0] += row_sums(groups, np.exp(self._point_logs)[:, which], found.shape[1]).T
        return Tally(found[0], found[1] + found[0] * np.maximum(self._shortfall, 1e-13))

    def tally(self, policy: Policy, cells: Cells | None = None) -> Tally:
        cells = self.cells(policy) if cells is None else cells
        found = self._weigh(cells, cells.label, len(policy.table))
        return self._completed(found, self.point_labels(policy), np.arange(len(self.points)))

    def _sides(self, levels: Array, widening: float = 1.0) -> Labeller:
        return lambda rows, _, logs: side(logs[1] - logs[0], levels[rows], widening * (rounding(logs) + self.slack))

    def split(self, levels: Array, widening: float = 1.0) -> Tally:
        if (count := len(levels)) > max(_LEVELS_AT_ONCE, 2**18 // (len(self._survey.x) + len(self.points))):
            halves = self.split(levels[: count // 2]), self.split(levels[count // 2 :])
            return Tally(np.hstack([half.mass for half in halves]), np.hstack([half.error for half in halves]))
        rows, cells = self._ratio_survey.cut(sides := self._sides(levels, widening), count, levels)
        found = self._weigh(cells, cells.label * count + rows, 3 * count)
        rows, which = ranks(np.full(count, len(self.points)))
        labels = sides(rows, self.points[which], self._point_logs[:, which]).astype(np.intp)
        mass, error, _ = self._completed(found, labels * count + rows, which)
        return Tally(mass.reshape(3, count, 2), error.reshape(3, count, 2))

    def landmarks(self) -> Array:
        logs = np.hstack([self._ratio_survey.logs, self._point_logs])
        ratios = (logs[1] - logs[0])[logs.max(axis=0) > -1500]
        return np.unique(ratios[np.isfinite(ratios)]) if np.isfinite(ratios).any() else np.zeros(1)

    def likely_places(self, goal: Goal, marks: Array) -> tuple[int, int]:
        """By the trapezoidal rule on the survey."""
        x, logs = self._ratio_survey.x, self._ratio_survey.logs
        if len(x) < 2:
            return super().likely_places(goal, marks)
        places = np.minimum(np.searchsorted(marks, logs[1] - logs[0]), len(marks) - 1)
        first, second = row_sums(places, np.exp(np.minimum(logs + np.log(np.gradient(x)), 0)), len(marks))
        pfa, pm = first[::-1].cumsum()[::-1], second.cumsum()
        place = bisect_left(range(len(marks)), True, key=lambda at: goal.excess(pfa[at], pm[at]) <= 0)
        low, high = max(place - 2, 0), min(place + 1, len(marks) - 1)
        self._split_at(*marks[low : high + 1].tolist())  # a few levels take hardly longer than one
        return low, high

    def level_for(self, goal: Goal) -> float:
        """A flat stretch is met at its own level, and not at the rim of its rounding."""
        level, logs = super().level_for(goal), np.hstack([self._ratio_survey.logs, self._point_logs])
        near = logs[:, side(logs[1] - logs[0], level, 64 * (rounding(logs) + self.slack)) == 1]
        if not near.size:
            return level
        first, second = near[:, near.max(axis=0).argmax()]
        return float(second - first) if self.excess(goal, second - first) == 0 else level

    def solve(self, goal: Goal) -> Design:
        # Rounding blurs the rim of a tie, so the chance must come from the very cells that it shares out.
        cells = self.cells(plain := Steps.threshold(level := self.level_for(goal)), negligible=0)
        chance = goal.chance((tally := self.tally(plain, cells)).mass)
        policy = Steps.threshold(level, chance, self.slack)
        if self.discrete or (self.point_labels(policy) == 1).any() or self._is_flat(level, tally):
            return Design(policy, tally, cells)
        # The ratio is not flat, and only its rounding made a tie. That is shared out by place, not by chance.
        cells = shared_out(cells, chance, goal, self._masses, self._survey.x[[0, -1]])
        return Design(plain, _unrounded(self.tally(plain, cells), tally, chance), cells)

    def _is_flat(self, level: float, tally: Tally) -> bool:
        """Whether the tie at a level matters, and stays as it is when more rounding is allowed."""
        if tally.ties_within(1e-10):
            return False
        return bool(self.split(np.array([level]), 64).mass[1].sum() < 1.01 * tally.mass[1].sum())

    def mean_cost(
        self, policy: Policy, costs: Callable[[Array], Array], priors: Array, formulas: Sequence[Expr]
    ) -> tuple[float, float]:
        cells, value, size = self.cells(policy), 0.0, 0.0
        cuts = np.union1d(cells.low, self._survey.features(formulas))

        def expected(x: Array, labels: Array) -> Array:
            """For each hypothesis."""
            odds = np.where(labels[:, None] == IMPOSSIBLE, 0, policy.table[labels]).T[:, None]
            return np.where(odds > 0, odds * costs(x[:, None]), 0).sum(axis=0)

        for place, masses in enumerate(self._masses):

            def weight(points: Points, place: int = place) -> tuple[None, Array]:
                x, inside = np.broadcast_arrays(points.values, points.inside)
                labels = cells.label[np.maximum(np.searchsorted(cells.low, inside.ravel(), "right") - 1, 0)]
                return None, expected(x.ravel(), labels)[place].reshape(x.shape)

            if masses and priors[place]:
                mean, far_out = masses.average(weight, cuts)
                if not abs(far_out) <= 1e-9 * abs(mean) < np.inf:
                    raise NoEstimate(f"The expected cost under hypothesis {place} is infinite, or too nearly so.")
                value, size = value + priors[place] * mean, size + priors[place] * abs(mean)
        if len(self.points):
            value += priors @ (expected(self.points, self.point_labels(policy)) * np.exp(self._point_logs)).sum(axis=1)
        return float(value), 1e-9 * float(max(size, abs(value)))

    def listed(self) -> Judge | None:
        with suppress(TooMany):
            return AtomJudge(self.rivals, self.atoms())
        return None

    def atoms(self) -> Atoms:
        """The law of the log-likelihood ratio. Raises TooMany unless it takes few enough values to list."""
        if self.discrete or not any(self._masses):
            points = np.unique(np.concatenate([self.points, *(_integers(one) for one in self._masses if one)]))
            logs = self.rivals.logs(points[:, None])
            logs = logs[:, logs.max(axis=0) > -750]
            ratios = logs[1] - logs[0]
            # Large counts have log probabilities that are small differences of large terms.
            size = np.abs(points).max() * np.log(2 + np.abs(points).max())
            return Atoms.of(ratios, np.exp(logs), float(rounding(logs).max() + 2.0**-48 * size))
        marks, slack = (
            self.landmarks(),
            float(rounding(self._survey.logs[:, self._survey.logs.max(axis=0) > -1500]).max()),
        )
        levels = np.r_[-np.inf, marks[np.r_[True, np.diff(marks) > 2 * slack]], np.inf]
        if len(levels) > _MOST_FLATS or np.abs((mass := self.split(levels, 4).mass[1].T).sum(axis=1) - 1).max() > 1e-10:
            raise TooMany
        return Atoms.of(levels, mass, slack)


def _unrounded(placed: Tally, tied: Tally, chance: float) -> Tally:
    """The ends of a region are floats, which shows in the mass of a narrow one. That is put down to its error."""
    shares = np.array([[1, 1 - chance, 0], [0, 0, 0], [0, chance, 1]])
    gap = np.abs((mass := shares @ tied.mass) - placed.mass)
    is_near = gap <= 1e-3 * mass
    return Tally(np.where(is_near, mass, placed.mass), placed.error + is_near * gap)


def _integers(masses: Masses) -> Array:
    """All that hold any probability."""
    panels = masses.panels[masses.panels.top > masses.panels.top.max() - 750]
    if not masses.is_complete or panels.width.sum() > _MOST_LISTED:
        raise TooMany
    panel, place = ranks(panels.width.astype(np.intp))
    return panels.low[panel] + 0.5 + place
