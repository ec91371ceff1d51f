"""Minimising the loss of a block: least squares, or least absolute residuals in one unknown."""

from functools import cached_property, partial

import numpy as np

from estimo.engines.likelihood.diagnosis import diagnose
from estimo.engines.likelihood.jobs import Job
from estimo.engines.likelihood.proposals import Proposals
from estimo.engines.likelihood.region import Region
from estimo.engines.likelihood.search import Search
from estimo.engines.likelihood.separation import Block
from estimo.engines.likelihood.spread import inverted
from estimo.engines.likelihood.squares import Residuals, Squares
from estimo.engines.likelihood.surface import EPSILON, Outcome, Summits
from estimo.engines.likelihood.symmetry import choose_copy, unwrapped
from estimo.engines.likelihood.tape import Data, Tape, in_group, in_parts
from estimo.inputs import Array
from estimo.models.calculus import coefficients

_CANCELLING = 1e6
"""Terms so much larger than what they fit are on their way to merging, with infinite coefficients."""
_VAST = 1e150
"""The square of such an amplitude's column underflows, and only that has stopped the climb."""


class LeastSquares:
    """Points and bounds cover all of the region's unknowns. Bounds on the linear unknowns are not enforced."""

    def __init__(self, block: Block, region: Region, held: list[str], complex_symbols: frozenset[str]) -> None:
        self.residuals = Residuals(block.residuals, block.names, held, complex_symbols)
        self._pieces, self._region = block.residuals, region
        self._all = np.array([region.unknowns.index(name) for name in self.residuals.names])
        self._linear, self._curved = self._all[: len(self.residuals.linear)], self._all[len(self.residuals.linear) :]

    @cached_property
    def _search(self) -> tuple[Proposals, Search]:
        proposals = Proposals(self._pieces, self.residuals.nonlinear, ignored=self.residuals.linear)
        return proposals, Search(self._pieces, self.residuals.nonlinear, proposals, self.residuals)

    def _surface(self, data: Data, low: Array, high: Array) -> Squares:
        region, curved = self._region, self._curved
        low, high = unwrapped(low[:, curved], high[:, curved], region.periods[curved])
        return Squares(self.residuals, data, low, high, region.is_scale[curved], region.periods[curved])

    def solve(self, job: Job) -> Summits:
        """The height that comes back is the loss."""
        data, low, high, start, search = job
        surface, rows = self._surface(data, low, high), np.arange(data.count)
        result, curved = Summits.at(start, Outcome.FOUND), self._curved
        if curved.size:
            proposals, searcher = self._search
            given = start[:, curved]
            starts = [given, *([given * np.nan] if search and not np.isnan(given).all() else [])]
            firsts = np.array([proposals.guess(surface, rows, start) for start in starts]).swapaxes(0, 1)
            ends = searcher.run(surface, rows, given, firsts, partial(diagnose, surface), search)
            result.point[:, curved], result.blame[:, curved] = ends.point, ends.blame
            result.outcome, result.noise, result.has_spike = ends.outcome, ends.noise, ends.has_spike

        def complete(rows: Array, points: Array) -> list[Array]:
            local, _, found = (
                surface.local(rows, points) if curved.size else (None, None, surface.project(rows, points))
            )
            rounding = local.noise if local else EPSILON * found.size.sum(axis=1)
            return [found.linear, found.loss, found.size, found.dependent, rounding]

        linear, loss, sizes, dependent, rounding = in_parts(complete, surface.length, rows, result.point[:, curved])
        result.point[:, self._linear] = linear
        result.height = np.where(loss <= rounding**2, 0, loss)
        merging = (sizes[:, 1:] > _CANCELLING * sizes[:, :1]) | (np.abs(linear) > _VAST)
        merging &= np.array(self.residuals.bends_with, bool)
        if result.outcome.any() or merging.any() or dependent.any():
            self._blame_linear(result, merging, dependent)
            self._blame_followers(surface, result)
        if curved.size:
            places, floor = self._all, (4 * rounding) ** 2
            limits = low[:, places], high[:, places], self._region.periods[places]
            result.point[:, places] = choose_copy(
                lambda rows, points: surface.height_of(surface.losses(rows, points) + floor[rows]),
                result.point[:, places],
                result.noise,
                start[:, places],
                *limits,
                order=[*range(len(self._linear), len(places)), *range(len(self._linear))],
            )
        return result

    def _blame_linear(self, result: Summits, merging: Array, dependent: Array) -> None:
        merging[(result.outcome == Outcome.RUNAWAY) & ~result.blame.any(axis=1)] = self.residuals.bends_with
        leaving = merging * np.sign(result.point[:, self._linear])
        for blame, outcome in ((leaving, Outcome.RUNAWAY), (dependent, Outcome.FLAT)):
            if (faulty := np.flatnonzero(blame.any(axis=1) & (result.outcome <= outcome))).size:
                result.blame[faulty[result.outcome[faulty] < outcome]] = 0
                result.outcome[faulty], result.blame[faulty[:, None], self._linear] = outcome, blame[faulty]

    def _blame_followers(self, surface: Squares, result: Summits) -> None:
        """Linear unknowns that move with one that is not identified are not identified either."""
        if (rows := np.flatnonzero(result.outcome == Outcome.FLAT)).size and self._linear.size and self._curved.size:
            point = result.point[rows][:, self._curved]
            step = (
                result.blame[rows][:, self._curved] * np.abs(point + (point == 0)) * np.linspace(1, 2, point.shape[1])
            )
            (follow,) = in_parts(lambda *part: surface.local(*part)[1:2], surface.length, rows, point)
            moves = np.abs(follow @ step[..., None])[..., 0]
            result.blame[rows[:, None], self._linear] |= moves > 1e-6 * np.abs(result.point[rows][:, self._linear])

    def covariance(self, job: Job) -> tuple[Array, Array, Array, Array]:
        """The inverse Hessian of half the loss, the places of its unknowns, the loss, and which minima are smooth."""
        data, low, high, point, _ = job
        surface, rows, curved = self._surface(data, low, high), np.arange(data.count), point[:, self._curved]

        def invert(rows: Array, curved: Array) -> list[Array]:
            first, size = len(self._linear), len(self._all)
            cov, is_smooth = np.zeros((len(rows), size, size)), np.ones(len(rows), bool)
            if first == size:
                found = surface.project(rows, curved)
            else:
                (loss, rounding, pull, newton), follow, found = surface.local(rows, curved)
                cov[:, first:, first:] = own = inverted(newton, np.ones(curved.shape, bool))
                cov[:, :first, first:] = across = -follow @ own
                cov[:, first:, :first], cov[:, :first, :first] = across.swapaxes(1, 2), -across @ follow.swapaxes(1, 2)
                excess = np.vecdot(pull, np.vecdot(own, pull[:, None]))
                is_smooth = excess <= 1e-8 * loss / surface.length + (10 * rounding) ** 2
            cov[:, :first, :first] += found.inverse @ found.inverse.swapaxes(1, 2)
            return [cov, found.loss, is_smooth]

        cov, loss, is_smooth = in_parts(invert, surface.length, rows, curved)
        # A constraint may have kept the linear unknowns from their best.
        if self._region.margins:
            is_smooth &= surface.losses(rows, point[:, self._all]) <= loss * (1 + 1e-8)
        is_smooth &= ((point > low) & (point < high))[:, self._all].all(axis=1)
        return cov, self._all, loss, is_smooth


class WeightedMedian:
    def __init__(self, block: Block, region: Region) -> None:
        ((residual, group),), (name,) = block.residuals, block.names
        line = coefficients(residual, name, 1)
        assert line  # the block was checked
        self._line = Tape([in_group(part, group) for part in line], ())
        self._place = region.unknowns.index(name)

    def solve(self, job: Job) -> Summits:
        data, low, high, start, _ = job
        rows, result = np.arange(data.count), Summits.at(start, Outcome.FOUND)
        offset, slope = self._line.constants(data)
        roots = np.broadcast_to(np.nan_to_num(-offset / slope), (data.count, np.broadcast(offset, slope).shape[1]))
        if np.shape(slope)[1:] in ((), (1,)):
            middle = [(roots.shape[1] - 1) // 2, roots.shape[1] // 2]
            ends = np.sort(roots, axis=1)[:, middle]
        else:
            order = np.argsort(roots, axis=1)
            weight = np.take_along_axis(np.broadcast_to(np.abs(slope), roots.shape), order, axis=1).cumsum(axis=1)
            places = [(weight < weight[:, -1:] * (0.5 + side * 1e-14)).sum(axis=1) for side in (-1, 1)]
            ends = roots[rows[:, None], order[rows[:, None], np.column_stack(places)]]
        ends = np.clip(ends, low[:, self._place, None], high[:, self._place, None])
        result.point[:, self._place] = centre = ends[:, 0] + (ends[:, 1] - ends[:, 0]) / 2
        result.height = np.abs(offset + slope * centre[:, None]).sum(axis=1)
        result.height[result.height <= 2 * EPSILON * np.abs(offset + 0 * roots).sum(axis=1)] = 0
        result.outcome[ends[:, 0] < ends[:, 1]] = Outcome.NOT_UNIQUE
        is_flat = ~np.any(slope + 0 * roots, axis=1)
        result.outcome[is_flat], result.blame[is_flat, self._place] = Outcome.FLAT, 1
        return result
