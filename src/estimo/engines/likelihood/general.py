"""The maximum of a log density of no special form."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from estimo.engines.likelihood.climb import climb
from estimo.engines.likelihood.diagnosis import diagnose
from estimo.engines.likelihood.forms import Piece, joined
from estimo.engines.likelihood.jobs import Job
from estimo.engines.likelihood.landscape import Landscape, Terrain
from estimo.engines.likelihood.proposals import Proposals
from estimo.engines.likelihood.region import Region
from estimo.engines.likelihood.search import Search
from estimo.engines.likelihood.smoothing import Smoothing
from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.engines.likelihood.symmetry import choose_copy, unwrapped
from estimo.engines.likelihood.tape import Tape, in_parts
from estimo.inputs import Array
from estimo.models.expression import Expr, apply, nodes, total

_FACTORS = np.r_[16.0 ** np.arange(-16, -1), 2.0 ** np.arange(-6, 7), 16.0 ** np.arange(2, 17)]
_SWEEPS = 4
_REPULSION = 0.1
"""About the height that a start gives up to keep clear of each constraint."""


class General:
    def __init__(self, region: Region, hints: Sequence[Expr], complex_symbols: frozenset[str], is_tame: bool) -> None:
        self._region, self._complex, self._is_tame = region, complex_symbols, is_tame
        self.landscape = Landscape(region.body, region.constraints, region.unknowns, complex_symbols)
        self.proposals = Proposals(region.terms, region.unknowns, hints, edges=region.edges)

    @cached_property
    def smoothing(self) -> Smoothing:
        return Smoothing(self._region, self._complex)

    @cached_property
    def _search(self) -> Search:
        return Search(self._region.terms, self._region.unknowns, self.proposals)

    @cached_property
    def _violation(self) -> Tape:
        squares = (Piece(apply("min", margin, 0) ** 2, group) for margin, group in self._region.margins)
        touching = (Piece(margin <= 0, group) for margin, group in self._region.margins)
        logs = (Piece(apply("log", m), g).mean() for m, g in self._region.margins)
        return Tape([joined(squares), joined(touching), total(logs)], self._region.unknowns)

    def _scores(self, terrain: Terrain, rows: Array, points: Array) -> tuple[Array, Array, Array]:
        """The heights strictly inside the constraints, lowered beside them; how many fail, and by how much."""
        heights = terrain.heights(rows, points)
        if not self._region.margins:
            return heights, np.zeros(len(rows)), np.zeros(len(rows))
        excess, touching, barrier = in_parts(
            lambda *part: list(self._violation.table(terrain.data, *part).T), terrain.data.longest, rows, points
        )
        return np.where(touching == 0, heights + _REPULSION * barrier, -np.inf), touching, excess

    def terrain(self, job: Job) -> Terrain:
        periods = self._region.periods
        return Terrain(self.landscape, job.data, *unwrapped(job.low, job.high, periods), self._region.is_scale, periods)

    def evaluate(self, job: Job) -> Summits:
        """For a problem that has no unknowns left."""
        result = Summits.at(job.start, Outcome.FOUND)
        result.height = self.terrain(job).heights(np.arange(job.data.count), job.start)
        result.outcome[result.height == -np.inf] = Outcome.IMPOSSIBLE
        return result

    def direct(self, job: Job) -> Summits:
        """One climb from a guess, which settles most likelihoods that have a single peak."""
        terrain, rows = self.terrain(job), np.arange(job.data.count)
        first = self.proposals.guess(terrain, rows, job.start)
        if self.smoothing.has_kinks:
            return self.smoothing.follow(terrain, rows, self._inside(terrain, rows, first))
        terrain.has_one_peak = self._is_tame
        return climb(terrain, rows, first, 60)

    def thorough(self, job: Job, starts: Sequence[Array]) -> Summits:
        """Climbs from each of these starts, in which NaN is to be guessed, and from what a search finds."""
        terrain, rows = self.terrain(job), np.arange(job.data.count)
        firsts = [self._inside(terrain, rows, self.proposals.guess(terrain, rows, start)) for start in starts]
        finish = partial(self._finish, terrain)
        found = self._search.run(terrain, rows, job.start, np.stack(firsts, axis=1), finish, job.search)
        return self.as_written(terrain, job, found)

    def as_written(self, terrain: Terrain, job: Job, found: Summits) -> Summits:
        """The same optima, with the signs and turns that a person would write."""
        limits = job.low, job.high, self._region.periods
        found.point = choose_copy(terrain.heights, found.point, found.noise, job.start, *limits, self._sign_order)
        return found

    @cached_property
    def _sign_order(self) -> list[int]:
        """An unknown that is squared, as a spread is, has the first claim to be positive."""
        squared = {
            node.args[0].value for node in nodes([self._region.body]) if node.op == "pow" and not node.args[0].args
        }
        names = self._region.unknowns
        return sorted(range(len(names)), key=lambda place: names[place] not in squared)

    def _finish(self, terrain: Terrain, rows: Array, ends: Summits) -> Summits:
        """Climbs that have stalled at a kink or against a constraint go on by smoothing, and the rest are diagnosed."""
        if not self.smoothing.is_needed:
            return diagnose(terrain, rows, ends)
        tied = frozenset().union(*(margin.symbols for margin, _ in self._region.margins))
        is_tied = np.array([name in tied for name in self._region.unknowns])
        inner = self._inside(terrain, rows, self.proposals.guess(terrain, rows, np.where(is_tied, np.nan, ends.point)))
        inward = (inner - ends.point) * is_tied
        beside, beyond = (terrain.heights(rows, ends.point + share * inward) for share in (1e-9, -1e-3))
        ends.outcome[(beyond == -np.inf) & (beside < ends.height - 1) & (beside > -np.inf)] = Outcome.UNBOUNDED
        # A curved constraint need not lie on that line.
        nudged = ends.point[:, None] * (1 + 1e-6 * np.vstack([np.diag(is_tied), -1 * np.diag(is_tied)]))
        around = terrain.scan(rows, np.clip(nudged, terrain.low[rows, None], terrain.high[rows, None]))
        is_walled = np.minimum(beyond, around.min(axis=1)) == -np.inf
        is_stalled = (is_walled | self.smoothing.has_kinks) & (ends.outcome == Outcome.UNSETTLED)
        if (stalled := np.flatnonzero(is_stalled)).size:
            back = self._inside(terrain, rows[stalled], (ends.point + 0.01 * inward)[stalled])
            found = self.smoothing.follow(terrain, rows[stalled], back)
            is_lower = found.is_found & (found.height < (ends.height - 1e-7 - 30 * ends.noise)[stalled])
            is_kept = ~is_lower & (found.outcome != Outcome.IMPOSSIBLE)
            ends[stalled[is_kept]] = found[is_kept]
        return diagnose(terrain, rows, ends)

    def _inside(self, terrain: Terrain, rows: Array, points: Array) -> Array:
        """The points, with those where the density is zero or undefined moved to where it is not."""
        outside = np.flatnonzero(~np.isfinite(self._scores(terrain, rows, points)[0]))
        if outside.size:
            (points[outside],) = in_parts(partial(self._sweep, terrain), 16, rows[outside], points[outside])
        return points

    def _sweep(self, terrain: Terrain, rows: Array, points: Array) -> list[Array]:
        """Each unknown in turn tries steps of every size. Outside the constraints, less violation is better."""
        size, each = points.shape[1], np.arange(len(rows))
        for turn, place in enumerate([*range(size)] * _SWEEPS):
            now, low, high = points[:, place, None], terrain.low[rows, place, None], terrain.high[rows, place, None]
            step = np.abs(now + (now == 0)) * _FACTORS
            values = np.hstack([now, now + step, now - step, now * _FACTORS])
            values = np.where((values > low) & (values < high), values, now)
            pool = np.where(np.arange(size) == place, values[..., None], points[:, None])
            scores = self._scores(terrain, rows.repeat(pool.shape[1]), pool.reshape(-1, size))
            heights, failures, excess = (part.reshape(values.shape) for part in scores)
            # Lessening a violation may lead to a dead end, so at first a move must mend one altogether.
            excess = failures if turn < size else excess
            is_inside, excess = np.isfinite(heights), np.where(heights == np.inf, -1, excess)
            score = np.where(is_inside.any(axis=1, keepdims=True), np.where(is_inside, heights, -np.inf), -excess)
            points = pool[each, np.nan_to_num(score, nan=-np.inf).argmax(axis=1)]
        return [points]
