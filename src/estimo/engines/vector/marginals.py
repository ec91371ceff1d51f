"""The density of one part of the target, read from a cubature, in the form that the scalar rules take."""

import numpy as np

from estimo.engines.quadrature.density import Density, Landmarks, Points
from estimo.engines.quadrature.layout import by_row
from estimo.engines.vector.cubature import Cubature
from estimo.engines.vector.grids import BEND, Grid, interpolate, log_slabs
from estimo.engines.vector.space import spread_out
from estimo.inputs import Array


def marginal(cubature: Cubature, grid: Grid, accepted: Array, name: str) -> tuple[Array, Density]:
    """The observations whose peaks were accepted on this grid, and their densities of an unknown."""
    peaks = grid.peaks[accepted]
    observations, rows = np.unique(cubature.owner[peaks], return_inverse=True)
    if name in cubature.space.chart.free:
        return observations, Tabulated(cubature, grid, accepted, rows)
    space, listed = cubature.space, cubature.space.chart.listed[name]
    masses = np.zeros((len(listed), len(observations)))
    place = np.searchsorted(listed, space.known(name)[cubature.peaks.piece[peaks]])
    np.add.at(masses, (place, rows), grid.sums[0, accepted])
    values = space.chart.unknowns.values.get(name)
    return observations, _Listed(masses, listed if values is None else values[listed.astype(np.intp)])


class _Listed(Density):
    discrete = True

    def __init__(self, masses: Array, values: Array) -> None:
        self._log, self.values, self.count = np.log(masses), values, masses.shape[1]

    def log(self, points: Points) -> Array:
        place = np.clip(points.values, 0, len(self._log) - 1)
        return np.where(place == points.values, self._log[np.nan_to_num(place).astype(np.intp), points.rows], -np.inf)

    def landmarks(self) -> Landmarks:
        none = np.zeros(self.count)
        return Landmarks(none, none + len(self._log) - 1, none + np.inf, grain=2)


class Tabulated(Density):
    """The sum over each row's peaks of their slabs, whose logarithms are interpolated."""

    def __init__(self, cubature: Cubature, grid: Grid, accepted: Array, rows: Array) -> None:
        peaks, space = cubature.peaks[grid.peaks[accepted]], cubature.space
        self.count, self._rows = int(rows.max()) + 1, rows
        self._table, self._nodes = log_slabs(grid)[:, accepted], grid.nodes[0][:, accepted]
        self._centre, self._width = peaks.centre[:, 0], peaks.frame[:, 0, 0]
        self._low, self._high = space.low[0, peaks.piece], space.high[0, peaks.piece]
        self._members = np.nan_to_num(by_row(rows, np.arange(len(rows)), self.count), nan=-1).astype(np.intp)

    def log(self, points: Points) -> Array:
        rows, anchor, offset = np.broadcast_arrays(points.rows, points.anchor, points.offset)
        total = np.zeros(offset.shape)
        for members in self._members:
            peak = members[rows]
            above, below = anchor - self._low[peak] + offset, self._high[peak] - anchor - offset
            inside = (peak >= 0) & (above > 0) & (below > 0)
            total[inside] += self._density(peak[inside], above[inside], below[inside], anchor[inside], offset[inside])
        return np.log(total)

    def _density(self, peak: Array, above: Array, below: Array, anchor: Array, offset: Array) -> Array:
        has_low, has_high = above < np.inf, below < np.inf
        u = np.where(has_low, np.log(above), 0) + np.where(has_high, np.log(below) * np.where(has_low, -1, 1), 0)
        z = (
            np.where(has_low | has_high, u - self._centre[peak], anchor - self._centre[peak] + offset)
            / self._width[peak]
        )
        slope = np.where(has_low | has_high, 1 / above + 1 / below, 1) / (self._width[peak] * np.hypot(1, z / BEND))
        first, second = self._nodes[:2, peak]
        place = (BEND * np.arcsinh(z / BEND) - first) / (second - first)
        is_covered = (place >= 0) & (place <= len(self._table) - 1)
        return np.where(is_covered, np.exp(interpolate(self._table, place, peak)) * slope, 0)

    def landmarks(self) -> Landmarks:
        t = self._nodes[np.linspace(0, len(self._nodes) - 1, max(4, 24 // len(self._members))).astype(np.intp)]
        places = spread_out(self._centre + self._width * BEND * np.sinh(t / BEND), self._low, self._high).value
        rows = np.broadcast_to(self._rows, places.shape)
        edges = by_row(rows.ravel(), places.ravel(), self.count)
        limits = by_row(np.tile(self._rows, 2), np.r_[self._low, self._high], self.count)
        low, high = np.fmin.reduce(edges), np.fmax.reduce(edges)
        return Landmarks(low, high, np.full(self.count, np.inf), edges=[edges, limits])
