"""The linear estimator of least mean squared error."""

from typing import Any

import numpy as np

from estimo.costs import squared
from estimo.engines.gaussian.conditional import Conditional
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.problems.base import Observations
from estimo.engines.routes.base import check_method
from estimo.engines.routes.gaussian import in_range
from estimo.errors import ModelError
from estimo.estimate.fitted import FittedEstimator
from estimo.gaussian import Moments
from estimo.inputs import Array
from estimo.model import Model
from estimo.results import Table, plain


class LinearEstimator(FittedEstimator[Conditional]):
    """The estimate is offset + weights @ x."""

    def __init__(
        self, model: Model, method: str | None, n: int | None, solved: tuple[Conditional, str] | None = None
    ) -> None:
        super().__init__(model, "lmmse", squared, method, n, solved)

    def _solve(self, n: int | None, method: str | None) -> tuple[Conditional, str]:
        if isinstance(self._problem, GaussianProblem) and method in (None, "gaussian"):
            return self._problem.model.conditional, "gaussian"
        from estimo.engines.gaussian.moments import second_moments  # given moments need none of its quadrature

        system, used = second_moments(self._problem, n, method)
        return system.conditional(), used

    def _estimate(self, data: Observations) -> Any:
        with np.errstate(all="ignore"):
            values = in_range(self._solution(data).mean(data.rows), data, "estimate")
        return data.shaped(values, self._problem.is_vector)

    def _by_target(self, values: Array) -> Any:
        return values.copy() if self._problem.is_vector else values[0].copy()

    @property
    def weights(self) -> Array:
        """One for each observed value, and for a vector target a row of them for each component."""
        with np.errstate(all="ignore"):
            return self._by_target(self._solution().weights)

    @property
    def offset(self) -> Any:
        """The estimate at x = 0: a number, or one for each component of a vector target."""
        found = self._solution()
        with np.errstate(all="ignore"):
            return self._by_target(found.mean_s - found.weights @ found.mean_x)

    @property
    def mse(self) -> float:
        """E|s - estimate|², summed over the components of a vector."""
        with np.errstate(all="ignore"):
            return float((np.abs(self._solution().sd) ** 2).sum())

    @property
    def error_cov(self) -> Array:
        """The covariance matrix of s - estimate."""
        with np.errstate(all="ignore"):
            return self._solution().cov.copy()

    def to_dict(self) -> dict[str, Any]:
        names = ("offset", "weights", "mse", "error_cov")
        return super().to_dict() | plain({name: getattr(self, name) if self._is_settled else None for name in names})

    def _table(self) -> Table:
        if not self._is_settled:
            return super()._table()
        found, labels = self._solution(), self._problem.labels[:6]
        names, count = self._problem.observed, len(found.mean_x)
        if len(names) != count:
            names = tuple(f"{names[0]}[{i}]" if len(names) == 1 else f"value {i}" for i in range(min(count, 10)))
        rows = [["offset", *np.atleast_1d(self.offset)[:6]]]
        rows += [[name, *column] for name, column in zip(names[:10], found.weights[:6].T, strict=False)]
        notes = [f"and {count - 10:,} more weights"] * (count > 10) + [f"mean squared error {self.mse:.8g}"]
        return Table(self._title(), ["", *labels], rows, notes)


def lmmse(model: Model | Moments, method: str | None = None, *, n: int | None = None) -> LinearEstimator:
    """The best estimator of the form offset + weights @ x, from a model or from its moments alone.

    `n` is the length of a record that states none. Without it the estimator serves any length, but has no one set of
    weights. Raises NoEstimate if the target or an observation has no finite variance.
    """
    if isinstance(model, Moments):
        check_method(method, ("exact", "gaussian"), "moments, which need no averaging")
        model = model.gaussian()
    elif not isinstance(model, Model | str):
        raise ModelError(
            f"lmmse takes an es.Model or es.Moments, not {type(model).__name__}. For data, use "
            "es.Moments.from_samples(s, x)."
        )
    return LinearEstimator(model, method, n)
