"""The route by Gaussian algebra."""

from typing import Any

import numpy as np

from estimo.engines.batches import apply_rule
from estimo.engines.gaussian.algebra import EPSILON
from estimo.engines.gaussian.conditional import Normal
from estimo.engines.gaussian.costs import best_estimates
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.gaussian.text import LinearText, linear_text
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.problems.text import TextProblem
from estimo.engines.routes.base import Query, Route, pair_points, pair_with_rows
from estimo.engines.rules import MEAN, Rule
from estimo.errors import DataError, PrecisionError
from estimo.inputs import Array, is_finite
from estimo.lazy import special


def gaussian_route(problem: Problem) -> Route | None:
    """None if the problem is not a linear Gaussian one."""
    if isinstance(problem, GaussianProblem):
        return GaussianRoute(problem, None)
    text = linear_text(problem) if isinstance(problem, TextProblem) else None
    return GaussianRoute(problem, text) if text else None


class GaussianRoute(Route):
    method = "gaussian"

    def __init__(self, problem: Problem, text: LinearText | None) -> None:
        super().__init__(problem)
        self._text = text

    def _posterior(self, data: Observations) -> Normal:
        problem: Any = self.problem
        if self._text:
            posterior = self._text.posterior({} if data.is_scalar else problem.scope(data.rows[:0]).lengths)
        else:
            posterior = problem.model.conditional
        for row in posterior.impossible(data.rows)[:1]:
            raise DataError(
                f"The {data.describe(row)} is impossible under the model, in which some of its values are fixed by "
                "the others or have no noise. Check it, or add noise to the model."
            )
        return posterior

    def _mean(self, posterior: Normal, data: Observations) -> Array:
        mean = in_range(posterior.mean(data.rows), data, "posterior mean")
        # An estimate is its prior mean plus a correction, and the two may cancel.
        if not posterior.has_prior_mean:
            return mean
        rounding = 1e8 * EPSILON * np.abs(posterior.mean_s)
        if len(mean) == 1 and (np.abs(mean) >= rounding).all():
            return mean
        doubtful = (rounding > np.abs(posterior.sd)) & (posterior.sd != 0)
        for row in np.flatnonzero((np.abs(mean[:, doubtful]) < rounding[doubtful]).any(axis=1))[:1]:
            if self.problem.is_vector or self.problem.has_complex_target:
                raise PrecisionError(
                    f"The posterior mean could not be computed to 1e-8 for the {data.describe(row)}: the prior "
                    "mean is too large beside it. Centre the prior nearer to the data."
                )
            return np.reshape(apply_rule(self.problem, data, MEAN), (-1, 1))
        return mean

    def apply(self, data: Observations, rule: Rule) -> Array:
        with np.errstate(all="ignore"):
            posterior = self._posterior(data)
            match rule.kind:
                case "log_mass":
                    return np.zeros(data.shape)
                case "log_evidence":
                    return in_range(posterior.log_evidence(data.rows), data, "evidence").reshape(data.shape)[()]
                case "sd":
                    return data.shaped(np.tile(np.abs(posterior.sd), (len(data.rows), 1)), self.problem.is_vector)
            values = self._mean(posterior, data)
            if rule.kind == "quantile" and rule.level != 0.5:
                values += posterior.sd * special.ndtri(rule.level)
            elif rule.kind == "cost":
                values = best_estimates(values, posterior.sd, data, rule)
            return data.shaped(values, self.problem.is_vector)

    def query(self, data: Observations, what: Query, argument: Array) -> Array:
        with np.errstate(all="ignore"):
            posterior, is_vector = self._posterior(data), self.problem.is_vector
            mean = self._mean(posterior, data)
            if what == "quantile":
                rows, levels = pair_with_rows(data, argument, "q")
                values = mean[rows] + posterior.sd * special.ndtri(levels)[..., None]
                return values if is_vector else values[..., 0][()]
            rows, points = pair_points(data, argument, is_vector)
            deviations = points - mean[rows]
            if what == "cdf":
                values = np.where(posterior.sd > 0, special.ndtr(deviations / posterior.sd), deviations >= 0)
                return values if is_vector else values[..., 0][()]
            # An infinite deviation can leave NaN.
            log = np.fmax(posterior.log_pdf(deviations.reshape(-1, mean.shape[1])), -np.inf)
            return np.exp(log).reshape(rows.shape)[()]

    def covariance(self, data: Observations) -> Array:
        if not self.problem.is_vector:
            return super().covariance(data)
        with np.errstate(all="ignore"):
            cov = self._posterior(data).cov
        return np.broadcast_to(cov, data.shape + cov.shape)


def in_range(values: Array, data: Observations, quantity: str) -> Array:
    if not is_finite(values):
        row = np.argwhere(~np.isfinite(values))[0, 0]
        raise DataError(f"The {data.describe(row)} is so far out that the {quantity} overflows. Check it, or rescale.")
    return values
