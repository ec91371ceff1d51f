"""Two hypotheses whose log-likelihood ratio is a generalised chi-square, as that of two Gaussians is."""

from functools import cached_property

import numpy as np

from estimo.engines.chisquare import ACCURACY, QuadraticForm
from estimo.engines.decision.bulk import FEWEST_ROWS, MOST_COLUMNS, Forms
from estimo.engines.decision.judges import Cells, Goal, Judge, Tally
from estimo.engines.decision.modes import Modes, NormalTerms
from estimo.engines.decision.policies import Policy, Steps
from estimo.engines.decision.rivals import Rivals
from estimo.engines.gaussian.algebra import after, times
from estimo.engines.problems.base import Observations
from estimo.errors import PrecisionError
from estimo.inputs import Array, is_finite


class FormJudge(Judge):
    method = "exact"

    def __init__(self, rivals: Rivals, terms: NormalTerms, more: Array | None = None, offset: float = 0.0) -> None:
        """`more` are further terms, as in `terms.laws`, and `offset` is what they add to the origin."""
        super().__init__(rivals)
        self._terms, self._more, self.origin = terms, more, terms.origin + offset

    @cached_property
    def forms(self) -> list[QuadraticForm]:
        """The law of the statistic under each hypothesis."""
        laws = self._terms.laws if self._more is None else np.concatenate([self._terms.laws, self._more], axis=2)
        return [QuadraticForm(a, b, c, d, last) for (a, b, c, d), last in zip(laws, self._terms.constants, strict=True)]

    def split(self, levels: Array) -> Tally:
        below, above = np.array([[form.tails(level) for form in self.forms] for level in levels.tolist()]).T
        mass = np.array([below.T, (1 - below - above).T * [not form.sd for form in self.forms], above.T])
        return Tally(mass, mass * ACCURACY)

    def landmarks(self) -> Array:
        return np.unique([form.mean + step * form.sd for form in self.forms for step in (-4, 0, 4)])

    def level_for(self, goal: Goal) -> float:
        if goal.miss or not self.forms[0].sd or not 0 < goal.offset < goal.false_alarm:
            return super().level_for(goal)
        return self.forms[0].level_exceeded(goal.offset / goal.false_alarm)


class GaussianJudge(FormJudge):
    method = "gaussian"

    def __init__(self, rivals: Rivals) -> None:
        self._first, self.modes = rivals.gaussians[0], Modes(*rivals.gaussians)
        terms = NormalTerms(self.modes.shift, self.modes.sd)
        if not (np.isfinite(terms.laws).all() and np.isfinite(terms.origin)):
            raise PrecisionError("The hypotheses lie so far apart, beside their spreads, that the ratio overflows.")
        super().__init__(rivals, terms)
        self._weight, self._vertex, self._slope = terms.weight, terms.vertex, terms.slope
        self.is_linear, self._is_sloped = not terms.weight.any(), bool(terms.slope.any())

    @cached_property
    def filter(self) -> Array:
        """The weights of the statistic's linear part, on the real coordinates less the first mean."""
        return self.modes.weights(self._slope[None])[0] if self._is_sloped else np.zeros(len(self._first.mean))

    @cached_property
    def _squares(self) -> tuple[Array, Array, Array]:
        projection = self.modes.projection(curved := self._weight != 0)
        chosen = slice(None) if projection.ndim == 1 else curved
        return projection, self._vertex[chosen], self._weight[chosen]

    def coefficients(self) -> tuple[Array, Array, float]:
        """A, w and c, such that the log-likelihood ratio is x A x + w x + c in the real coordinates."""
        (projection, vertex, weight), mean = self._squares, self._first.mean
        centre = after(mean[None], projection)[0] + vertex
        matrix = projection**2 * weight if projection.ndim == 1 else (projection * weight) @ projection.T
        linear = self.filter - 2 * times(projection, (weight * centre)[:, None])[:, 0]
        return matrix, linear, float(self.origin + weight @ centre**2 - self.filter @ mean)

    @cached_property
    def _bulk(self) -> Forms:
        curved = self._weight != 0
        squares = np.vstack(
            [
                -self._vertex[curved],
                self._weight[curved],
                0 * self._weight[curved],
                self.modes.weights(np.eye(len(curved))[curved]).T,
            ]
        )
        line = [np.r_[0, 0, 1, self.filter][:, None]] * (self.is_linear or self._is_sloped)
        return Forms(self._first, np.hstack([squares, *line])[None], np.zeros(1))

    def statistic(self, data: Observations, run: slice) -> tuple[Array, Array | float]:
        is_bulk = len(data.rows) >= FEWEST_ROWS and len(self._first.mean) <= MOST_COLUMNS
        value = self._bulk(data.rows[run])[0] if is_bulk else self._by_products(data.rows[run])
        if not (self._first.is_continuous and is_finite(value)):
            logs = self.rivals.checked_logs(data, run)
            value = np.where(np.isnan(value), logs[1] - logs[0] - self.origin, value)
        return value, 0.0

    def _by_products(self, rows: Array) -> Array:
        offsets = self._first.real(rows) - self._first.mean
        if self.is_linear:
            return offsets @ self.filter
        projection, vertex, weight = self._squares
        y = after(offsets, projection)
        y -= vertex
        value = np.square(y, out=y).dot(weight)
        return value + offsets @ self.filter if self._is_sloped else value

    def cells(self, policy: Policy) -> Cells | None:
        if not (isinstance(policy, Steps) and self._first.cov.rank):
            return None
        a, vertex, b, levels = self._weight[0], self._vertex[0], self._slope[0], policy.levels
        if not b:
            roots = vertex + np.outer([-1, 1], np.sqrt(levels / a))
        else:
            half = -(b + np.sign(b) * np.sqrt(b * b + 4 * a * levels)) / 2
            roots = np.array([half / a, -levels / half])
        y = np.unique(roots[np.isfinite(roots)])
        reach = 1 + np.abs(y).max(initial=0)
        inside = np.r_[y[:1] - reach, (y[1:] + y[:-1]) / 2, y[-1:] + reach] if len(y) else np.array([vertex + 1])
        edges = np.r_[-np.inf, self.modes.observations(y[None])[:, 0], np.inf]
        return Cells(edges[:-1], edges[1:], policy.place(a * (inside - vertex) ** 2 + b * inside, 0.0))
