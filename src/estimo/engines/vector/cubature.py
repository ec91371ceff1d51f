"""The trapezoid rule about each peak, in coordinates that make the peak round and its tails short.

On a smooth function of the whole line its error falls geometrically with the step. So a result is accepted when two
unrelated grids agree and nothing lies at their borders. Anything else is declined, and left to slower methods.
"""

from dataclasses import dataclass

import numpy as np

from estimo.engines.quadrature.panels import row_sums
from estimo.engines.vector.grids import Functions, Grid, Grids, interpolate, log_slabs
from estimo.engines.vector.peaks import Peaks, find_peaks
from estimo.engines.vector.space import Space
from estimo.inputs import Array

TOLERANCE = 2e-9
"""Of the difference between two grids. The finer is returned, whose error is far less."""
_STEPS = 1.3, *(0.72 * 0.76 ** np.arange(12))
_FURTHEST = 160
_MOST_NODES = (1, 2**14, 2**19, 2**23)
"""For one peak, by the number of free unknowns."""


@dataclass
class Integrals:
    """For each observation. Those that are not `resolved` were declined."""

    resolved: Array
    log_mass: Array
    means: Array
    """By function and observation."""
    grids: list[tuple[Grid, Array]]
    """Each accepted grid, with flags for the peaks that it was accepted for."""


class Cubature:
    def __init__(self, space: Space) -> None:
        self.space, self.count = space, len(space.data.rows)
        peaks, empty, unfinished = find_peaks(space)
        self._grids = grids = Grids(space, peaks)
        self.peaks, self.owner, self.log_unit = peaks, grids.owner, grids.log_unit
        self.usable = np.isfinite(self.log_unit) & (not any(step.is_discrete for step in space.chart.steps))
        self.usable[self.owner[grids.are_tangled()]] = False
        self.usable[space.owner[unfinished]] = False
        if empty.size and space.chart.has_slanted_edges:  # the search may have missed a sliver of support
            self.usable[space.owner[empty[~space.side[:, empty].any(axis=0)]]] = False
        top = np.flatnonzero(peaks.log_mass == self.log_unit[self.owner])
        values = space.at(peaks.centre[top].T, peaks.piece[top])[0]
        self.centre = np.zeros((len(space.chart.unknowns.parts), self.count))
        """The parts of the target at each observation's greatest peak."""
        self.centre[:, self.owner[top]] = np.broadcast_arrays(*space.chart.unknowns.target(values), top)[:-1]
        self.noise = np.zeros(self.count)
        """The relative error that rounding leaves in the density there."""
        self.noise[self.owner[top]] = self._rounding(peaks[top])

    def _rounding(self, peaks: Peaks) -> Array:
        shifts = peaks.frame.transpose(1, 2, 0)
        values = self.space.at(peaks.centre.T[:, None] + np.concatenate([shifts, -shifts], axis=1), peaks.piece)[0]
        noise = 2.0**-52 * np.abs(peaks.height)
        for name in self.space.chart.free:
            noise = noise + np.fmin(np.spacing(np.abs(values[name]).max(axis=0)) / np.ptp(values[name], axis=0), 1)
        return np.minimum(2 * noise, 1e-6)

    def integrate(
        self,
        functions: Functions,
        guides: int = 0,
        tolerance: float = TOLERANCE,
        tabulate: bool = False,
        patience: int = 5,
        wanted: Array | bool = True,
    ) -> Integrals:
        """The last `guides` functions only say how far the grids must reach.

        To `tabulate` is to resolve the first unknown's own density as well, between the nodes of the first axis.
        """
        size, owner, count = self.space.size, self.owner, self.count
        reach = np.full((2, size, len(owner)), 7.0) * np.array([-1, 1])[:, None, None]
        result = Integrals(np.zeros(count, bool), np.full(count, np.nan), np.empty(0), [])
        live, scales, level = self.usable & wanted, None, 0
        before: tuple[Grid, Array] | None = None
        gaps, allowed = np.full(count, np.inf), np.maximum(tolerance, self.noise)
        for _ in range(3 * len(_STEPS)):
            nodes = np.prod(np.ptp(reach, axis=0) / _STEPS[level], axis=0)
            live[owner[(nodes > _MOST_NODES[size]) | ~(np.abs(reach) <= _FURTHEST).all(axis=(0, 1))]] = False
            if not (peaks := np.flatnonzero(live[owner])).size:
                break
            steps = _STEPS[level] / np.where(np.arange(size) == 0, 1 + 1.5 * (tabulate and level > 0), 1)
            grid = self._grids.sum(peaks, reach[..., peaks], steps, functions, scales)
            sums, sizes = (row_sums(owner[peaks], part, count) for part in grid[1:3])
            live &= np.isfinite(sizes).all(axis=0) & (sums[0] > 0)
            scales = np.where(sizes > 0, sizes[0] / sizes, 0)
            reach[..., peaks], is_short = _fit(grid, sums[0, owner[peaks]] * tolerance / 200, reach[..., peaks])
            is_short = np.bincount(owner[peaks], is_short, count) > 0
            if before:
                gap = np.fmax.reduce((np.abs(sums - before[1]) / sizes)[: len(sums) - guides])
                if tabulate and size:
                    gap = np.maximum(gap, np.bincount(owner[peaks], _mismatch(grid, before[0]), count) / sums[0])
                done = live & ~is_short & (gap <= allowed) & (level > 1 or not size)
                result.means = np.where(done, sums[1:] / sums[0], result.means if result.grids else np.nan)
                result.log_mass[done], result.resolved[done] = (np.log(sums[0]) + self.log_unit)[done], True
                result.grids.append((grid, done[owner[peaks]]))
                # What gains so little from a finer grid has a kink, and would not finish.
                live &= ~done & ~((level > patience) & (gap > np.maximum(gaps / 2, 1e3 * allowed)) & ~is_short)
                gaps = gap
            if level == 0 or not is_short[live].all():  # else the same step again, which would agree for no reason
                before, level = (grid, sums), level + 1
            if level == len(_STEPS):
                break
        return result


def _fit(grid: Grid, least: Array, reach: Array) -> tuple[Array, Array]:
    """How far the next grids should reach, and whether these fell short."""
    reach, is_short, peak = reach.copy(), np.zeros(len(least), bool), np.arange(len(least))
    for axis, (profile, nodes) in enumerate(zip(grid.profiles, grid.nodes, strict=True)):
        for side, (masses, t) in enumerate([(profile, nodes), (profile[::-1], nodes[::-1])]):
            log = np.log(np.maximum(masses, 1e-300) / (least / 8))
            first = np.where((log > 0).any(axis=0), (log > 0).argmax(axis=0), len(t) // 2 - 1)
            inner, outer = np.maximum(first, 1), np.maximum(first, 1) - 1
            # Continue the log of the mass in a line, from the outermost two nodes that count, until it is negligible.
            fall = np.maximum(log[inner, peak] - log[outer, peak], 1e-9)
            nodes_on = np.where(first > 0, np.maximum(log[outer, peak] / fall / 2, -0.5), 1.1 * log[0] / fall + 0.5)
            further = np.minimum(nodes_on * np.abs(t[1] - t[0]), np.maximum(np.abs(t[0]), 3))
            reach[side, axis] = t[outer, peak] + (2 * side - 1) * further
            is_short |= masses[0] > least
    return reach, is_short


def _mismatch(grid: Grid, before: Grid) -> Array:
    """For each peak, the mass by which the earlier grid, interpolated, misses the slabs of the later one."""
    column, t = np.searchsorted(before.peaks, grid.peaks), grid.nodes[0]
    earlier = before.nodes[0][:, column]
    place = (t - earlier[0]) / (earlier[1] - earlier[0])
    guess = interpolate(log_slabs(before), np.clip(place, 0, len(earlier) - 1), column)
    is_covered = (place >= 0) & (place <= len(earlier) - 1)
    error = np.abs(np.where(is_covered, np.exp(guess) * (t[1] - t[0]), 0) - grid.slabs)
    return np.where(grid.slabs > 0, error * np.minimum(grid.profiles[0] / grid.slabs, 1e3), error).sum(axis=0) / 4
