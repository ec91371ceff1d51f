"""Maximising in two stages: a block's loss is minimised, and then the other unknowns are fitted to that loss."""

from functools import cached_property

import numpy as np

from estimo.engines.likelihood.jobs import Job, Solver
from estimo.engines.likelihood.region import Region
from estimo.engines.likelihood.regression import LeastSquares, WeightedMedian
from estimo.engines.likelihood.separation import LOSS, Block
from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.engines.likelihood.tape import Tape
from estimo.inputs import Array


class Stages:
    def __init__(self, block: Block, region: Region, rest: Solver, complex_symbols: frozenset[str]) -> None:
        self._block, self._region, self._rest, self._complex = block, region, rest, complex_symbols
        self._others = np.flatnonzero([name not in block.names for name in region.unknowns])
        self._checks = Tape([block.weight, region.constraints], region.unknowns)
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
        if (left := np.flatnonzero(result.outcome == Outcome.UNSETTLED)).size and self._bounded:
            result[left] = self._solve(self._bounded, job.part(left))
        return result

    def _solve(self, fitter: LeastSquares | WeightedMedian, job: Job) -> Summits:
        result, others = fitter.solve(job), self._others
        scope = job.data.given(slice(None), [LOSS.value], result.height[:, None])
        rest = self._rest.solve(scope, None if self._rest.is_tame else job.start[:, others], job.search)
        result.point[:, others], result.height, result.noise = rest.point, rest.height, rest.noise + result.noise
        if (graver := np.flatnonzero(rest.outcome > result.outcome)).size:
            result.blame[graver], result.outcome[graver] = 0, rest.outcome[graver]
            result.blame[graver[:, None], others] = rest.blame[graver]
        weight, confines = self._checks.table(job.data, np.arange(job.data.count), result.point).T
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
        cov[:, places[:, None], places] = own / (2 * self._checks.table(job.data, rows, job.start)[:, :1, None])
        scope = job.data.given(rows, [LOSS.value], loss[:, None])
        cov[:, others[:, None], others] = self._rest.covariance(scope, job.start[:, others])
        return cov, rows[~is_smooth]
