"""The maximum-likelihood estimator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from estimo.engines.batches import LARGE, apply_rule, observe
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.likelihood import scalar
from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.engines.likelihood.tasks import task_for
from estimo.engines.problems.base import Observations
from estimo.engines.routes.base import check_method
from estimo.engines.rules import Rule
from estimo.errors import DataError, EstimoError, NoEstimate, PrecisionError, listing, suggest, warn_of_tie
from estimo.estimate.estimator import Estimator
from estimo.estimate.likelihood_fit import LikelihoodFit
from estimo.inputs import Array, as_double, as_numbers
from estimo.model import Model, problem_of

_PEAK = Rule("mode", "likelihood", scalar.peak)
_LARGEST = 1e60
_OVERFLOWING = 1e90
"""Over the least scale, such a value has no square, and the search may take that wall for a summit."""


class MaximumLikelihood(Estimator):
    """The values under which the observations are most probable. `fit` adds how far to trust them."""

    def __init__(self, model: Model, method: str | None) -> None:
        route = "gaussian" if isinstance(problem_of(model), GaussianProblem) else "quadrature"
        check_method(method, ("exact", route), "maximum likelihood")
        with np.errstate(all="ignore"):
            self._task = task_for(problem_of(model))
        self._count = len(problem_of(model).labels)
        self._has_complex_target = any(len(places) > 1 for places in self._task.places[: self._count])
        super().__init__(model, "ml", None, method or route)

    def _estimate(self, data: Observations) -> Any:
        if self._task.line and data.is_scalar and len(data.rows) >= LARGE:
            try:
                estimates = apply_rule(self._task.line, data, _PEAK)
                return estimates[..., None] if self._problem.is_vector else estimates
            except EstimoError:  # the search below takes on more, and names the cause in terms of the likelihood
                pass
        values = self._task.values(self._maximise(data, None, True).point)[:, : self._count]
        return data.shaped(values if self._has_complex_target else values.real, self._problem.is_vector)

    def fit(
        self, x: Any, start: Sequence[complex] | Mapping[str, Any] | Array | None = None, *, search: bool = True
    ) -> LikelihoodFit:
        """The estimates with their standard errors and profile intervals, for one data set or a batch.

        `start` lists values in target order, or maps names to values; the rest are guessed. Its own optimum is kept
        unless another is strictly better, and with `search=False` no other is sought.

        Raises NoEstimate if there is no maximum or the unknowns are not identifiable.
        """
        data = observe(self._problem, x)
        found = self._maximise(data, None if start is None else self._start(start, data), search)
        return LikelihoodFit(self._task, data._replace(rows=data.rows.copy()), found, self._model)

    def _maximise(self, data: Observations, start: Array | None, search: bool) -> Summits:
        with np.errstate(all="ignore"):
            found = self._task.solve(data.rows, start, search)
            has_faults = np.count_nonzero(found.outcome)
            is_vast = np.abs(data.rows).max(initial=0) > _OVERFLOWING
            if has_faults or is_vast or np.count_nonzero(np.abs(found.point) > _LARGEST):
                _check_sizes(data)
        if has_faults:
            for row in np.flatnonzero(~found.is_found)[:1]:
                if found.outcome[row] == Outcome.UNSETTLED and data.rows[row, 1:].size and not np.ptp(data.rows[row]):
                    found.outcome[row], found.blame[row] = Outcome.UNBOUNDED, 0  # equal values outrun the precision
                raise self._error(found[row], data.describe(row))
            message = "The maximum of the likelihood is not unique. A point amid one best stretch is returned."
            warn_of_tie(message)
        return found

    def _start(self, start: Any, data: Observations) -> Array:
        names, labels = self._task.names, self._problem.labels
        if not isinstance(start, Mapping):
            listed = np.atleast_1d(as_numbers(start, "start"))
            if listed.shape[-1] not in (len(labels), len(names)):
                raise DataError(
                    f"start has {listed.shape[-1]} values, but needs one for each of {listing(labels)}. "
                    "To give only some, map their names to values."
                )
            start = dict(zip(names, (listed[..., place] for place in range(listed.shape[-1])), strict=False))
        point = np.full((*data.shape, len(self._task.coordinates)), np.nan)
        for name, value in start.items():
            if name not in names:
                raise DataError(
                    f"start names {name}, which is not an unknown of the model. {suggest(str(name), names)}"
                )
            value, places = as_double(as_numbers(value, f"The start of {name}")), self._task.places[names.index(name)]
            if np.count_nonzero(~np.isfinite(value)) or (len(places) == 1 and np.count_nonzero(value.imag)):
                raise DataError(f"The start of {name} must be finite{' and real' * (len(places) == 1)}.")
            try:
                for place, part in zip(places, (value.real, value.imag), strict=False):
                    point[..., place] = part
            except ValueError:
                raise DataError(f"The start of {name} has shape {value.shape}, but the batch {data.shape}.") from None
        return point.reshape(-1, point.shape[-1])

    def _error(self, found: Summits, observation: str) -> EstimoError:
        names = self._task.coordinates
        blamed = [place for place in range(len(names)) if found.blame[place]]
        limits = " and ".join(f"{names[place]} {'rises' if found.blame[place] > 0 else 'falls'}" for place in blamed)
        match found.outcome:
            case Outcome.IMPOSSIBLE:
                return DataError(
                    f"The {observation} is impossible under the model for any {listing(names)}: it lies outside the "
                    "support, or its likelihood is undefined or overflows. Check it, or widen the model."
                )
            case Outcome.UNBOUNDED:
                return NoEstimate(
                    f"There is no maximum for the {observation}: the likelihood is unbounded"
                    f"{f', and grows without limit as {limits}' * bool(limits)}. This happens when the data can be "
                    "fitted exactly, or a density is infinite at an end of its support. Bound or fix a parameter."
                )
            case Outcome.RUNAWAY:
                return NoEstimate(
                    f"There is no maximum for the {observation}: the likelihood never turns down as {limits}, as "
                    "with separable data, data that suit a limiting form of the model, or unknowns that are not "
                    "identifiable. Bound or fix a parameter, or give it a prior and use map."
                )
            case Outcome.FLAT:
                return NoEstimate(
                    f"{listing(names[place] for place in blamed)} {'are' if blamed[1:] else 'is'} not identifiable "
                    f"from the {observation}: other values are as likely. Fix one in constants, or merge them."
                )
        return PrecisionError(
            f"The maximum of the likelihood could not be found to 1e-8 for the {observation}. There may be none, or "
            "rounding may hide it. Give start= to fit, or centre and rescale the variables."
        )

    def _title(self) -> str:
        return super()._title().replace("by quadrature", "by numerical search")


def _check_sizes(data: Observations) -> None:
    """Beyond these sizes the powers in a curvature overflow, so that no verdict can be trusted."""
    sizes = np.abs(data.rows).max(axis=1)
    for row in np.flatnonzero((sizes > _LARGEST) | ((sizes > 0) & (sizes < 1 / _LARGEST)))[:1]:
        raise DataError(f"The {data.describe(row)} is not between 1e-60 and 1e60 in size. Change its units.")


def ml(model: Model, method: str | None = None) -> MaximumLikelihood:
    """The maximum-likelihood estimator. Parameters without a value are unknown too, and are maximised over.

    A random target keeps to its prior's support, but the prior's density is ignored.
    """
    return MaximumLikelihood(model, method)
