"""The receiver operating characteristic."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from estimo.errors import DataError, ModelError
from estimo.inputs import Array, as_numbers, as_probability, read_only
from estimo.results import Result, Table, axes, plain

if TYPE_CHECKING:
    from estimo.hypotheses import Hypotheses

_MOST_DRAWN = 4000


class OperatingPoint(NamedTuple):
    """Decide 1 where the score, or the log-likelihood ratio, reaches the threshold."""

    threshold: float
    pfa: float
    pd: float


class Roc(Result):
    """The points from (0, 0) to (1, 1). Each is that of deciding 1 at its threshold and above."""

    _title: str

    def __init__(self, pfa: Array, pd: Array, thresholds: Array, auc: float) -> None:
        self._pfa, self._pd, self._thresholds, self._auc = read_only(pfa), read_only(pd), read_only(thresholds), auc

    @property
    def pfa(self) -> Array:
        """P(decide 1 | 0) at each of `thresholds`, rising from 0 to 1."""
        return self._pfa

    @property
    def pd(self) -> Array:
        """P(decide 1 | 1) at each of `thresholds`, rising from 0 to 1."""
        return self._pd

    @property
    def thresholds(self) -> Array:
        """In falling order. The first, infinity, stands for never deciding 1."""
        return self._thresholds

    @property
    def auc(self) -> float:
        """The area under the curve: the chance that a score under 1 exceeds one under 0, with a tie counted as half."""
        return float(self._auc)

    @abstractmethod
    def auc_interval(self, level: float = 0.95) -> tuple[float, float]:
        """(low, high) for `auc`: a confidence interval from scores, or bounds on the computation from hypotheses."""

    @abstractmethod
    def _within(self, pfa: float) -> OperatingPoint: ...

    @abstractmethod
    def _cheapest(self, costs: Array, priors: Any) -> OperatingPoint: ...

    def best(self, *, pfa: float | None = None, costs: Any = None, priors: Any = None) -> OperatingPoint:
        """The point that detects most within a limit on `pfa`, or else that of least mean cost.

        costs[decision][hypothesis] default to 1 for each error, and `priors` to those of the hypotheses or classes.
        """
        if pfa is not None:
            if costs is not None or priors is not None:
                raise DataError("Give a limit on pfa, or costs and priors, but not both.")
            return self._within(pfa)
        matrix = as_numbers(1 - np.eye(2) if costs is None else costs, "costs") * 1.0
        if matrix.shape != (2, 2) or matrix.dtype.kind == "c" or not np.isfinite(matrix).all():
            raise ModelError(f"costs must be a 2 by 2 matrix of numbers, costs[decision][hypothesis], not {costs}.")
        if matrix[1, 0] < matrix[0, 0] or matrix[0, 1] < matrix[1, 1]:
            raise ModelError("An error must cost no less than the right decision. It is costs[decision][hypothesis].")
        return self._cheapest(matrix, priors)

    def _point(self, place: int) -> OperatingPoint:
        return OperatingPoint(self._thresholds[place].item(), float(self._pfa[place]), float(self._pd[place]))

    def _last_within(self, pfa: float) -> OperatingPoint:
        """Of the points that detect as much, the one with the fewest false alarms."""
        limit = 0.0 if np.ndim(pfa) == 0 and pfa == 0 else as_probability(pfa, "pfa", "1e-6")
        most = self._pd[np.searchsorted(self._pfa, limit * (1 + 1e-12), "right") - 1]
        return self._point(int(np.searchsorted(self._pd, most)))

    def _least_cost(self, costs: Array, priors: Array) -> OperatingPoint:
        false_alarm, miss = (costs[1] - costs[0]) * [1, -1] * priors
        risks = false_alarm * self._pfa + miss * (1 - self._pd)
        return self._point(int((risks <= risks.min() * (1 + 1e-12)).argmax()))

    def plot(self, ax: Any = None, log: bool = True) -> Any:
        """pd against pfa, which by default is on a logarithmic axis."""
        ax, count = axes(ax, "false-alarm probability", "detection probability"), len(self._pfa)
        shown: Any = slice(None)
        if count > _MOST_DRAWN:
            shown = np.union1d(np.geomspace(1, count, _MOST_DRAWN), np.linspace(1, count, _MOST_DRAWN)).astype(int) - 1
        curve: tuple[Array, ...] = self._pfa[shown], self._pd[shown]
        if log and count <= _MOST_DRAWN:  # on this axis, the straight line between two points is bent
            steps = np.geomspace(1e-3, 1, 24)
            curve = tuple(np.append(p[0], p[:-1, None] + np.diff(p)[:, None] * steps) for p in curve)
        ax.plot(*curve, label=f"AUC {self._auc:.4f}")
        if log:
            ax.set_xscale("log", nonpositive="mask")
            ax.set_xlim(min(max(self._pfa[self._pfa > 0][0], 1e-12), 0.1), 1)
        ax.legend()
        return ax

    def to_dict(self) -> dict[str, Any]:
        curve = {"pfa": self._pfa, "pd": self._pd, "thresholds": self._thresholds}
        return plain({"auc": self.auc, "auc_interval": self.auc_interval()} | curve)

    def _table(self) -> Table:
        points = dict.fromkeys(self._last_within(limit) for limit in (1e-6, 1e-4, 1e-3, 1e-2, 0.1, 0.5))
        note = "AUC: {:.8g}, between {:.8g} and {:.8g}".format(self.auc, *self.auc_interval())
        return Table(f"{self._title}, of {len(self._pfa):,} points", OperatingPoint._fields, list(points), [note])


def roc(hypotheses: "Hypotheses", *, method: str | None = None, trials: int | None = None, seed: Any = 0) -> Roc:
    """The curve of the likelihood-ratio tests of two hypotheses. Randomised tests lie on the lines between points."""
    from estimo.detect.tracing import ModelRoc  # a curve from scores needs none of the engines

    return ModelRoc(hypotheses, method, trials, seed)
