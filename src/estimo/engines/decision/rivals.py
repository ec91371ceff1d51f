"""Several hypotheses about one observation."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from estimo.engines.decision.angles import agree_on_turn
from estimo.engines.decision.bulk import FEWEST_ROWS, MOST_COLUMNS, Forms, log_densities
from estimo.engines.decision.frozen import ScipySource
from estimo.engines.decision.normals import GaussianSource
from estimo.engines.decision.sources import Source
from estimo.engines.decision.spaces import complex_columns
from estimo.engines.problems.base import Observations
from estimo.engines.problems.text import TextProblem
from estimo.errors import DataError, ModelError, PrecisionError, listing
from estimo.inputs import Array
from estimo.parallel import share

_ROUNDING, _FAR_OUT = 2.0**-46, -1e11
_VALUES_AT_ONCE = 2**16


class Rivals:
    """`stated` are the hypotheses as they were given, and `sources` the same with Gaussian ones recognised."""

    def __init__(
        self, sources: Sequence[Source], stated: Sequence[Source] | None = None, space: TextProblem | None = None
    ) -> None:
        self.sources, self.stated, self.count = sources, stated or sources, len(sources)
        self.space, self.is_complex = space or sources[0].space, complex_columns(sources[0].space)
        for place, source in enumerate(sources):
            if (kinds := complex_columns(source.space)) is not self.is_complex and not np.array_equal(
                kinds, self.is_complex
            ):
                raise ModelError(
                    f"The hypotheses are over different variables: hypothesis 0 observes {_described(sources[0])}, "
                    f"and hypothesis {place} observes {_described(source)}. All must describe the same observation."
                )
        self.width = len(self.is_complex)
        self.is_line = self.width == 1 and not self.is_complex[0]
        self.gaussians = [source for source in sources if isinstance(source, GaussianSource)]
        self.is_gaussian = len(self.gaussians) == self.count
        if not self.is_gaussian:
            agree_on_turn(sources)
        self.rows_at_once = max(_VALUES_AT_ONCE // self.width, 64)

    @cached_property
    def depth(self) -> int:
        return max(source.depth for source in self.sources)

    def observe(self, x: object) -> Observations:
        """`checked_logs` refuses values that are not finite, while it has them in the cache."""
        if type(x) is np.ndarray and x.dtype == np.float64 and x.shape[1:] == (self.width,) and self.width > 1:
            return Observations(x, x.shape[:1], False)
        return self.space.arrange(x)

    @cached_property
    def _bulk(self) -> Forms | None:
        return log_densities(self.gaussians) if self.is_gaussian else None

    def logs(self, rows: Array) -> Array:
        """A row of log densities for each hypothesis, all on the same measure."""
        logs = np.array([source.log(rows) for source in self.sources])
        if not all(source.is_continuous for source in self.sources):
            exact = np.array([source.exact_parts(rows) + np.zeros(len(rows)) for source in self.sources])
            logs[exact < np.where(logs > -np.inf, exact, 0).max(axis=0)] = -np.inf
        return np.minimum(logs, 1e300, out=logs)

    def over(self, data: Observations, compute: Callable[[slice], Array], is_shared: bool = True) -> Array:
        """The results for runs of observations that fit the cache, joined. SciPy's laws stay on one thread."""
        is_bulk = self.is_gaussian and self.width <= MOST_COLUMNS
        size, count = _VALUES_AT_ONCE * 2 // self.count if is_bulk else self.rows_at_once, len(data.rows)

        def work(first: int, last: int) -> list[Array]:
            return [compute(slice(start, min(start + size, last))) for start in range(first, last, size)]

        with np.errstate(all="ignore"):
            if count <= size:
                return compute(slice(0, count))
            is_shared &= not any(isinstance(source, ScipySource) for source in self.sources)
            runs = share(work, count, 2 * size if is_shared else count + 1)
        return np.concatenate([result for run in runs for result in run])

    def posterior(self, data: Observations, priors: Array) -> Array:
        def compute(run: slice) -> Array:
            logs = self.checked_logs(data, run) + np.log(priors)[:, None]
            if (lost := logs.max(axis=0) == -np.inf).any():
                where = data.describe(run.start + int(lost.argmax()))
                raise DataError(f"The {where} is possible only under hypotheses whose prior is 0.")
            odds = np.exp(logs - logs.max(axis=0))
            return (odds / odds.sum(axis=0)).T

        return data.shaped(self.over(data, compute), True)

    def checked_logs(self, data: Observations, run: slice, which: Array | None = None) -> Array:
        """Those of a run of observations, or of some in it. One whose densities cannot be compared is refused."""

        def named(row: Any) -> str:
            return data.describe(run.start + int(row if which is None else which[row]))

        rows = data.rows[run] if which is None else data.rows[run][which]
        if len(data.rows) >= FEWEST_ROWS and self._bulk and _are_plain(logs := self._bulk(rows)):
            return logs
        if not np.isfinite(rows).all():
            data.require_finite()
        for source in (source for source in self.sources if source.is_confined):
            for row in np.flatnonzero(source.is_off_turn(rows))[:1]:
                span = "-pi to pi" if source.turn else "0 to 2*pi"
                raise DataError(f"The {named(row)} is not within {span}, where the hypotheses put an angle. Wrap it.")
        if _are_plain(logs := self.logs(rows)):
            return logs
        second, top = np.sort(logs, axis=0)[-2:]
        is_blurred = (top < _FAR_OUT) & ~(top - second > 1e3 * rounding(top[None]))
        for row in np.flatnonzero(np.isnan(top) | is_blurred)[:1]:
            if np.isnan(top[row]):
                raise PrecisionError(f"The density of the {named(row)} could not be computed.")
            if top[row] > -np.inf:
                raise PrecisionError(
                    f"The {named(row)} lies so far out that rounding hides which hypothesis is likelier."
                )
            raise DataError(
                f"The {named(row)} is impossible under all the hypotheses: it lies outside their supports, or so far "
                "out that its log density overflows. Check it, or widen a hypothesis."
            )
        return logs


def _are_plain(logs: Array) -> bool:
    return bool(logs.max(axis=0).min(initial=0) >= _FAR_OUT)


def rounding(logs: Array) -> Array:
    """How far apart two of the log densities of an observation may lie, and yet be equal."""
    sizes = np.abs(logs, order="C")
    if not sizes.max(initial=0) < 1e300:
        sizes[~(sizes < 1e300)] = 0
    return _ROUNDING * sizes.sum(axis=0, initial=1)


def _described(source: Source) -> str:
    kinds = complex_columns(source.space)
    kind = "complex" if kinds.any() else "real"
    return f"{listing(source.space.observed)} ({len(kinds)} {kind} value{'s' * (len(kinds) > 1)})"
