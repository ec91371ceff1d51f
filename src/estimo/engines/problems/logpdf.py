"""A model that was given as a function for its joint log density."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimo.engines.problems.base import Observations, Problem, real_observations
from estimo.engines.quadrature.density import Density, Landmarks, Points
from estimo.errors import ModelError
from estimo.inputs import Array, as_numbers

_PER_CALL = 2**18
_CONVENTION = (
    "The log density must be vectorised: for s of shape (K,), and x of shape (K,) or (K, m), it returns K values, "
    "each from its own s and x. Reach the elements of a vector as x[..., 0], and sum them with axis=-1."
)


def log_at(function: Callable[[Array, Array], Array], rows: Array, points: Points) -> Array:
    """A function of flat arrays of targets and of rows of observations, at some points, in calls of bounded size."""
    s = points.values
    which, flat = np.broadcast_to(points.rows, s.shape).ravel(), s.ravel()
    run = max(1, _PER_CALL // max(rows.shape[1], 1))
    parts = [function(flat[start : start + run], rows[which[start : start + run]]) for start in range(0, s.size, run)]
    return np.concatenate([np.empty(0), *parts]).reshape(s.shape)


class LogpdfProblem(Problem):
    def __init__(
        self, logpdf: Callable[[Any, Any], Any], support: Any, points: Sequence[float], discrete: bool
    ) -> None:
        if not callable(logpdf):
            raise ModelError(f"from_logpdf takes a function (s, x), not {type(logpdf).__name__}.")
        ends = as_numbers(support, "support")
        if ends.shape != (2,) or ends.dtype.kind == "c" or not ends[0] < ends[1]:
            raise ModelError(f"support must be (low, high) with low < high, such as (0, np.inf), not {support!r}.")
        self.logpdf, self.discrete, self.support = logpdf, discrete, ends.astype(float)
        self.points = as_numbers(points, "points").astype(float).ravel()

    def sample(self, count: int, rng: np.random.Generator, length: int | None) -> dict[str, Array]:
        raise ModelError("A log density does not tell where x lies, so it cannot be sampled. Write the model as text.")

    def arrange(self, x: Any) -> Observations:
        array = real_observations(x)
        if not array.size or not np.isfinite(array).all():
            return Observations.of(array, is_scalar=True)
        as_scalars = self._trial(np.resize(array.flat[:64], 61))
        if as_scalars is not True and array.ndim:
            as_vectors = self._trial(np.resize(array.reshape(-1, array.shape[-1])[:8], (61, array.shape[-1])))
            if as_vectors is True or (as_vectors is False and as_scalars is not False):
                return Observations.of(array, is_scalar=False)
        if isinstance(as_scalars, Exception):
            raise ModelError(f"{_CONVENTION} It gave {type(as_scalars).__name__}: {as_scalars}") from as_scalars
        return Observations.of(array, is_scalar=True)

    def _trial(self, x: Array) -> bool | Exception:
        """How the function takes these observations: as it should, inconclusively, or with an error."""
        low, high = self.support
        near = np.r_[0, np.exp2(np.arange(-15, 15)), -np.exp2(np.arange(-15, 15))]
        if high - low < np.inf:
            s = low + (high - low) * np.linspace(0.01, 0.99, len(x))
        elif np.isinf(low) == np.isinf(high):
            s = near
        else:
            s = low + np.abs(near) if np.isinf(high) else high - np.abs(near)
        s = np.round(s) if self.discrete else s
        try:
            with np.errstate(all="ignore"):
                whole = self._call(s, x)
                some = np.argsort(~np.isfinite(whole), kind="stable")[[3, 1]]
                if not np.allclose(self._call(s[some], x[some]), whole[some], rtol=1e-6, equal_nan=True):
                    raise ModelError("a value that changes with the other observations in the call")
        except (TypeError, ValueError, IndexError) as error:
            return error
        return bool(np.isfinite(whole).any())

    def _call(self, s: Array, x: Array) -> Array:
        values = np.asarray(self.logpdf(s.copy(), x.copy()))
        if values.shape != s.shape or values.dtype.kind not in "biuf":
            raise ModelError(f"{values.dtype} of shape {values.shape} for {len(s)} targets")
        return values.astype(float, copy=False)

    def density(self, rows: Array, is_scalar: bool) -> Density:
        return _LogpdfDensity(self, rows, lambda s, x: self._call(s, x[:, 0] if is_scalar else x))


@dataclass
class _LogpdfDensity(Density):
    problem: LogpdfProblem
    rows: Array
    function: Callable[[Array, Array], Array]

    def __post_init__(self) -> None:
        self.count, self.discrete = len(self.rows), self.problem.discrete

    def log(self, points: Points) -> Array:
        low, high = self.problem.support
        s = points.values
        log = log_at(self.function, self.rows, Points.at(points.rows, np.clip(s, low, high)))
        return np.where((s >= low) & (s <= high), log, -np.inf)

    def landmarks(self) -> Landmarks:
        marks, none = super().landmarks(), np.zeros(self.count)
        marks.low, marks.high = self.problem.support[:, None] + none
        marks.singular = [marks.low, marks.high]
        marks.edges = [none, self.problem.points[:, None] + none]
        # The target is often in the units of the observations, and near them.
        marks.centres = [self.rows.T if self.rows.shape[1] < 3 else np.quantile(self.rows, [0, 0.5, 1], axis=1)]
        marks.centres.append(-marks.centres[0][:1])
        marks.grain = 64 if self.discrete else 1
        return marks
