"""What fitting a Kalman filter's noise returns."""

from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from estimo.filters.kalman.fitting import Variances
from estimo.inputs import Array, read_only
from estimo.results import Result, Table, axes, plain, show

if TYPE_CHECKING:
    from estimo.filters.kalman.filter import Kalman


class KalmanFit(Result):
    """Noise variances of greatest likelihood, and the filter that has them."""

    __slots__ = ("_found", "_kalman")

    def __init__(self, kalman: "Kalman", found: Variances) -> None:
        self._kalman, self._found = kalman, found

    @property
    def kalman(self) -> "Kalman":
        """A new filter with the fitted noise."""
        return copy(self._kalman)

    @property
    def Q(self) -> Array:
        """The fitted covariance of the process noise, or a stack of them if it varies."""
        return self._found.system.matrix("Q")

    @property
    def R(self) -> Array:
        """The fitted covariance of the sensors' noise, or a stack of them if it varies."""
        return self._found.system.matrix("R")

    @property
    def names(self) -> list[str]:
        """The variances fitted. Correlated ones go by the first of them."""
        return list(self._found.names)

    @property
    def params(self) -> Array:
        """Their values. For a matrix that varies, these are averages over time."""
        return read_only(self._found.params)

    @property
    def stderr(self) -> Array:
        """From the Fisher information. For a variance at or near 0, it shows only how large one might go unseen."""
        return read_only(self._found.stderr)

    @property
    def loglik(self) -> float:
        """The log density of the record under the fitted model."""
        return self._found.loglik

    def to_dict(self) -> dict[str, Any]:
        return {name: plain(getattr(self, name)) for name in ("names", "params", "stderr", "Q", "R", "loglik")}

    def _table(self) -> Table:
        rows = list(zip(self.names, self.params, self.stderr, strict=True))
        header, note = ("variance", "estimate", "stderr"), f"Log-likelihood {show(self.loglik)}"
        return Table("Noise variances by maximum likelihood", header, rows, [note])

    def plot(self, ax: Any = None) -> Any:
        """The variances, with bars of two standard errors."""
        ax, reach = axes(ax, "", "variance"), 2 * self.stderr
        ax.errorbar(self.names, self.params, [np.minimum(reach, self.params), reach], fmt="o", capsize=3)
        return ax
