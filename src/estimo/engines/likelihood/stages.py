"""Maximising in two stages: a block's loss is minimised, and then the other unknowns are fitted to that loss."""

from functools import cached_property
from math import inf

import numpy as np

from estimo.engines.likelihood.forms import Piece, joined
from estimo.engines.likelihood.jobs import Job, Solver
from estimo.engines.likelihood.landscape import Landscape
from estimo.engines.likelihood.region import Region
from estimo.engines.likelihood.regression import LeastSquares, WeightedMedian
from estimo.engines.likelihood.separation import LOSS, Block
from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.engines.likelihood.tape import Tape
from estimo.inputs import Array
from estimo.models.calculus import solve
from estimo.models.expression import ZERO, apply, guard, nodes, substitute


class Stages:
    def __init__(
        self, block: Block, region: Region, rest: Solver, remainder: Region, complex_symbols: frozenset[str]
    ) -> None:
        self._block, self._region, self._rest, self._complex = block, region, rest, complex_symbols
        self._others = np.flatnonzero([name not in block.names for name in region.unknowns])
        self._checks = Tape([block.weight, region.constraints], region.unknowns)
        self._formula = (
            _level_formula(block, region, remainder, complex_symbols) if rest.is_tame or not self._others.size else None
        )
        self._fitter = (
            LeastSquares(block, region, [], complex_symbols) if block.is_squared else WeightedMedian(block, region)
        )
        self.is_direct = not (isinstance(self._fitter, LeastSquares) and self._fitter.residuals.nonlinear)
        """Whether the loss is minimised without a search."""

    @cached_property
    def _bounded(self) -> LeastSquares | None:
        """Least squares that keep to the bounds of the linear unknowns too, if those have any."""
        linear = self._fitter.residuals.linear if isinstance(self._fitter, LeastSquares) else []
        held = [name for place, _ in self._region.bounds if (name := self._region.unknowns[place]) in linear]
        return LeastSquares(self._block, self._region, held, self._complex) if held else None

    def solve(self, job: Job) -> Summits:
        """An optimum that breaks a constraint comes back unsettled."""
        result = self._solve(self._fitter, job)
        if (left := (result.outcome == Outcome.UNSETTLED).nonzero()[0]).size and self._bounded:
            result[left] = self._solve(self._bounded, job.part(left))
        return result

    def _solve(self, fitter: LeastSquares | WeightedMedian, job: Job) -> Summits:
        result, others = fitter.solve(job), self._others
        if (table := self._by_formula(job, result.point, result.height)) is not None:
            result.point[:, others], result.height = table[:, 2 : 2 + len(others)], table[:, 3]
            result.noise += table[:, 4]
        else:
            scope = job.data.given(slice(None), [LOSS.value], result.height[:, None])
            rest = self._rest.solve(scope, None if self._rest.is_tame else job.start[:, others], job.search)
            result.point[:, others], result.height, result.noise = rest.point, rest.height, rest.noise + result.noise
            if (graver := np.flatnonzero(rest.outcome > result.outcome)).size:
                result.blame[graver], result.outcome[graver] = 0, rest.outcome[graver]
                result.blame[graver[:, None], others] = rest.blame[graver]
            table = self._checks.table(job.data, np.arange(job.data.count), result.point)
        weight, confines = table[:, 0], table[:, 1]
        is_outside = ((result.point < job.low) | (result.point > job.high)).any(axis=1) | (weight <= 0)
        result.outcome[is_outside | ((confines < 0) & result.is_found)] = Outcome.UNSETTLED
        return result

    def covariance(self, job: Job) -> tuple[Array, Array]:
        """The covariance at `job.start`, and the data sets for which it does not hold, as the minimum is not smooth."""
        (count, size), others = job.start.shape, self._others
        cov, rows = np.zeros((count, size, size)), np.arange(count)
        if not isinstance(self._fitter, LeastSquares):
            return cov, rows
        own, places, loss, is_smooth = self._fitter.covariance(job)
        if (table := self._by_formula(job, job.start, loss)) is not None:
            cov[:, others, others] = 1 / table[:, 5:]
        else:
            table, scope = (
                self._checks.table(job.data, rows, job.start),
                job.data.given(rows, [LOSS.value], loss[:, None]),
            )
            cov[:, others[:, None], others] = self._rest.covariance(scope, job.start[:, others])
        cov[:, places[:, None], places] = own / (2 * table[:, :1, None])
        return cov, rows[~is_smooth]

    def _by_formula(self, job: Job, point: Array, loss: Array) -> Array | None:
        """The outputs of `_level_formula`, if it gives a maximum within the bounds for every data set."""
        if not self._formula:
            return None
        table = self._formula.table(job.data, np.arange(len(loss)), np.concatenate([point, loss[:, None]], axis=1))
        return table if np.isfinite(table[:, 3]).all() else None


def _level_formula(block: Block, region: Region, remainder: Region, complex_symbols: frozenset[str]) -> Tape | None:
    """The best value of a lone noise level is the root of the block's hint. The unknowns are followed by the loss.

    The outputs are the weight, the constraints, that level, the height, its rounding, and any curvature. The height is
    minus infinity unless the root proves to be a summit.
    """
    names = remainder.unknowns
    roots = [root.value for name in names for root in solve(block.hint, name).roots][:2]
    if len(names) > bool(roots) or remainder.others or any(node.op == "integral" for node in nodes([remainder.body])):
        return None
    height, rounding, *local = Landscape(remainder.body, ZERO, names, complex_symbols).expanded()
    level = apply("max", roots[0], roots[-1]) if roots else ZERO
    if names:
        (slope, bend), margins = local, [*(piece for _, piece in remainder.bounds), *remainder.margins]
        height += guard((slope**2 < 1e-20 * bend) & (bend < inf)) + joined(Piece(guard(m > 0), g) for m, g in margins)
    outputs = [block.weight, region.constraints, level, height, rounding, *local[1:]]
    at_root = [substitute(output, dict.fromkeys(names, level)) for output in outputs]
    return Tape(at_root, (*region.unknowns, LOSS.value), is_hot=block.is_squared and bool(names))
