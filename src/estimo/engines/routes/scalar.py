"""The route by quadrature, for a target that is one real number."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from estimo.engines.batches import apply_rule, directly, each_run, settle
from estimo.engines.problems.base import Observations
from estimo.engines.quadrature.density import Answer, Density
from estimo.engines.quadrature.distribution import Distribution, normalised
from estimo.engines.quadrature.integrate import TOLERANCE
from estimo.engines.routes.base import Query, Route, pair_with_rows
from estimo.engines.rules import LOG_MASS, Rule
from estimo.engines.rules.summaries import tolerance_for
from estimo.errors import PrecisionError
from estimo.inputs import Array

_AT_ONCE = 2**15
_VAST_LOG = 4e9
"""A logarithm of this size is rounded by 1e-6. An integral averages that away, but one density cannot."""


def _log_total(density: Density) -> Answer:
    posterior = Distribution(density)
    return Answer(posterior.integrals.log_total, posterior.spread, posterior.fault)


_NORMALISER = LOG_MASS._replace(compute=_log_total)
"""It also refuses a mass that is too vague to divide by."""


class ScalarRoute(Route):
    method = "quadrature"

    def apply(self, data: Observations, rule: Rule) -> Array:
        return apply_rule(self.problem, data, rule)

    def query(self, data: Observations, what: Query, argument: Array) -> Array:
        rows, argument = pair_with_rows(data, argument, "q" if what == "quantile" else "s")
        order = np.argsort(rows, axis=None, kind="stable") if len(data.rows) > 1 else None
        ordered = rows.reshape(-1) if order is None else rows.ravel()[order]
        arguments, out = argument.reshape(-1), np.empty(rows.size)
        with np.errstate(all="ignore"):
            for run, answer in self._functions(data, what, argument):
                first, last = (0, rows.size) if order is None else np.searchsorted(ordered, [run.start, run.stop])
                for start in range(first, last, _AT_ONCE):
                    part = slice(start, min(start + _AT_ONCE, last))
                    places = part if order is None else order[part]
                    out[places] = answer(ordered[part] - run.start, arguments[places])
        return out.reshape(rows.shape)[()]

    def _functions(
        self, data: Observations, what: Query, argument: Array
    ) -> Iterator[tuple[slice, Callable[[Array, Array], Array]]]:
        """For each run of observations, the function of its rows and of arguments."""
        every = range(len(data.rows))
        if what == "pdf":
            log_totals, _, fault = directly(self.problem, data, _NORMALISER)
            settle(fault, data, "posterior")
            for row in np.flatnonzero(np.abs(log_totals) > _VAST_LOG)[:1]:
                raise PrecisionError(
                    f"Rounding leaves under 6 digits of the density for the {data.describe(row)}, as the logarithm of "
                    "its likelihood is vast. Use quantile or interval."
                )
            for run, density in each_run(self.problem, data, lambda density: density, every):
                yield run, partial(normalised, density, density.landmarks(), log_totals[run])
            return
        resolve = partial(Distribution, tolerance=tolerance_for(argument) if what == "quantile" else TOLERANCE)
        for run, posterior in each_run(self.problem, data, resolve, every):
            settle(posterior.fault, data, "posterior", run.start)
            yield run, getattr(posterior, what)
