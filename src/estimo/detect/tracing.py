"""The ROC of two hypotheses."""

from functools import cached_property
from typing import Any

import numpy as np

from estimo.detect.curves import OperatingPoint, Roc
from estimo.engines.decision.choice import Means, choose_judge
from estimo.engines.decision.judges import Goal, Judge
from estimo.engines.quadrature.panels import ranks
from estimo.errors import ModelError
from estimo.hypotheses import Hypotheses, rivals_of
from estimo.inputs import Array, as_priors, as_probability

_FLATNESS, _RAREST, _FINEST, _MOST_ROUNDS = 1e-8, 1e-18, 1e-11, 80


class ModelRoc(Roc):
    _title = "ROC of the likelihood ratio"

    def __init__(self, hypotheses: Hypotheses, method: str | None, trials: int | None, seed: Any) -> None:
        rivals, self._hypotheses = rivals_of(hypotheses), hypotheses
        if rivals.count != 2:
            raise ModelError(f"An ROC needs two hypotheses, not {rivals.count}.")
        self._means = Means(method, trials, seed).checked()
        judge, listed = self._judges
        self._method = judge.method
        with np.errstate(all="ignore"):
            levels, (_, at, above), error, bulge = _trace(self._judge, listed is not None)
        # A level with a mass is a straight stretch, from the point just above it to its own.
        thresholds = np.column_stack([np.nextafter(levels + judge.origin, np.inf), levels + judge.origin]).ravel()
        points = np.maximum.accumulate(np.stack([above, above + at], axis=1).reshape(-1, 2).clip(0, 1))
        points[-1] = 1
        auc = float(np.trapezoid(points[:, 1], points[:, 0]) + bulge)
        kept = np.column_stack([(at > 1e-9 * above).any(axis=1) & (listed is None), np.ones(len(at), bool)]).ravel()
        if self._method == "montecarlo":
            kept &= np.repeat((error <= (above + at) / 2).all(axis=1) & ((above + at) > 1e-300).all(axis=1), 2)
        kept[[0, -1]] = True
        points, thresholds = points[kept], thresholds[kept]
        fresh = np.r_[True, (np.diff(points, axis=0) > 0).any(axis=1)]
        super().__init__(points[fresh, 0], points[fresh, 1], thresholds[fresh], min(auc, 1.0))
        steps = np.diff(np.r_[np.zeros((1, 2)), above + at], axis=0)
        self._error = max(float((error * steps[:, ::-1]).sum()), 1e-12 if listed else _FLATNESS)

    @cached_property
    def _judges(self) -> tuple[Judge, Judge | None]:
        """The second lists all the values of the statistic, if that can be done."""
        with np.errstate(all="ignore"):
            judge = choose_judge(rivals_of(self._hypotheses), self._means, by_ratio=True, is_repeated=True)
            return judge, judge.listed()

    @property
    def _listed(self) -> Judge | None:
        return self._judges[1]

    @property
    def _judge(self) -> Judge:
        return self._listed or self._judges[0]

    @property
    def method(self) -> str:
        return self._method

    def auc_interval(self, level: float = 0.95) -> tuple[float, float]:
        """Bounds on the error of the computation, at any level."""
        return self.auc - self._error, min(self.auc + self._error, 1.0)

    def _at(self, level: float, with_tie: bool = True) -> OperatingPoint:
        _, at, above = self._judge.split(np.array([level])).mass[:, 0]
        return OperatingPoint(level + self._judge.origin, *(above + at * with_tie).tolist())

    def _within(self, pfa: float) -> OperatingPoint:
        if self._listed or pfa == 0:
            return self._last_within(pfa)
        with np.errstate(all="ignore"):
            found = self._at(level := self._judge.level_for(Goal(1, 0, as_probability(pfa, "pfa", "1e-6"))))
            if found.pfa <= pfa * (1 + 1e-6):
                return found
            return self._at(level, False)._replace(threshold=found.threshold + 1e-12 * (1 + abs(found.threshold)))

    def _cheapest(self, costs: Array, priors: Any) -> OperatingPoint:
        weights = self._hypotheses.priors if priors is None else as_priors(priors, 2)
        false_alarm, miss = (costs[1] - costs[0]) * [1, -1] * weights
        if self._listed or not (false_alarm and miss):
            return self._least_cost(costs, weights)
        with np.errstate(all="ignore"):
            return self._at(float(np.log(false_alarm / miss)) - self._judge.origin)


def _trace(judge: Judge, is_listed: bool) -> tuple[Array, Array, Array, float]:
    """Falling levels, their masses, the error above each, and the area between the curve and its chords.

    The slope at a level is the likelihood ratio. So a stretch lies in the triangle of its chord and two tangents, and
    fills two thirds of that once it is short.
    """
    marks = judge.landmarks()
    if not is_listed:
        marks = marks[np.unique(np.linspace(0, len(marks) - 1, 64).astype(int))]
    levels = np.r_[np.inf, marks[::-1], -np.inf]
    mass, error, _ = judge.split(levels)
    if is_listed:
        return levels, mass, error[2] + error[1], 0.0
    span = max(np.ptp(marks), 1e-300)
    for _ in range(_MOST_ROUNDS):
        start, stop = (mass[2] + mass[1])[:-1], mass[2][1:]
        run, rise = np.where(start < 0.5, stop - start, mass[0][:-1] - (mass[0] + mass[1])[1:]).clip(0).T
        high, low = levels[:-1], levels[1:]
        # The apex of the triangle, from the start of the stretch.
        steep, gentle = np.exp(-(high + judge.origin)), np.exp(low + judge.origin)
        height = (rise - gentle * run) / -np.expm1(low - high)
        triangle = np.fmin(np.nan_to_num(height * (run - steep * rise) / 2, nan=np.inf, neginf=0), run * rise / 2).clip(
            0
        )
        is_coarse = (stop[:, 0] > np.maximum(2 * start[:, 0], _RAREST)) & (stop[:, 1] > 1e-4 * _RAREST)
        middle = np.where(high == np.inf, low + span, np.where(low == -np.inf, high - span, (high + low) / 2))
        wanted = ((triangle > _FLATNESS) | is_coarse) & (high - low > _FINEST * np.abs(middle))
        if not wanted.any():
            break
        is_top = is_coarse & (mass[2, :-1, 0] == 0)
        fresh = _cuts(*(part[wanted] for part in (middle, high - low, triangle, is_top)))
        more, order = judge.split(fresh), np.argsort(-np.r_[levels, fresh])
        mass, error = np.hstack([mass, more.mass])[:, order], np.hstack([error, more.error])[:, order]
        levels, span = np.r_[levels, fresh][order], 2 * span
    return levels, mass, error[2] + error[1], float(triangle[~wanted].sum() * 2 / 3)


def _cuts(middle: Array, width: Array, triangle: Array, is_top: Array) -> Array:
    """New levels in some stretches, as several rounds of halving would give them.

    A triangle shrinks with the cube of its stretch. The ratio's top is approached by halves, one after another.
    """
    width = np.where(np.isfinite(width), width, 0)
    pieces = np.where(is_top, 16, 2 ** np.ceil(np.log2(triangle / _FLATNESS) / 3).clip(1, 3))
    at, place = ranks(np.where(width, pieces - 1, 1).astype(np.intp))
    gap = width[at] * np.where(is_top[at], 0.5 ** (place + 1), (place + 1) / pieces[at])
    return (middle[at] + (width[at] / 2 - gap))[(place == 0) | (2 * gap > _FINEST * np.abs(middle[at]))]
