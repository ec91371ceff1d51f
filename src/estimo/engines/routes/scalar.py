"""The route by quadrature, for a target that is one real number."""

from functools import partial

import numpy as np

from estimo.engines.batches import apply_rule, each_run, settle
from estimo.engines.problems.base import Observations
from estimo.engines.quadrature.distribution import Distribution
from estimo.engines.quadrature.integrate import TOLERANCE
from estimo.engines.routes.base import Query, Route, pair_with_rows
from estimo.engines.rules import Rule
from estimo.engines.rules.summaries import tolerance_for
from estimo.inputs import Array


class ScalarRoute(Route):
    method = "quadrature"

    def apply(self, data: Observations, rule: Rule) -> Array:
        return apply_rule(self.problem, data, rule)

    def query(self, data: Observations, what: Query, argument: Array) -> Array:
        resolve = partial(Distribution, tolerance=tolerance_for(argument) if what == "quantile" else TOLERANCE)
        rows, argument = pair_with_rows(data, argument, "q" if what == "quantile" else "s")
        order = np.argsort(rows, axis=None, kind="stable")
        ordered, out = rows.ravel()[order], np.empty(rows.size)
        with np.errstate(all="ignore"):
            for run, posterior in each_run(self.problem, data, resolve, range(len(data.rows))):
                settle(posterior.fault, data, "posterior", run.start)
                first, last = np.searchsorted(ordered, [run.start, run.stop])
                for start in range(first, last, 2**15):
                    part = order[start : min(start + 2**15, last)]
                    out[part] = getattr(posterior, what)(rows.flat[part] - run.start, argument.flat[part])
        return out.reshape(rows.shape)[()]
