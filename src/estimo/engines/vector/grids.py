"""Summing over one grid about each of some peaks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from estimo.engines.quadrature.panels import ranks, row_maximum
from estimo.engines.vector.peaks import Peaks
from estimo.engines.vector.space import Space
from estimo.inputs import Array

BEND = 3.0
"""Within this many standard deviations a grid is even, and beyond them it widens geometrically."""
_MOST_SIBLINGS = 32
_PER_CALL = 2**14
Functions: TypeAlias = Callable[[list[Array], Array], Sequence[Array]]
"""Some functions of the parts of the target, whose last axis goes with these observations."""


class Grid(NamedTuple):
    """The sums over some peaks' grids. Masses are in units of each observation's greatest."""

    peaks: Array
    sums: Array
    """By function and peak. The first function is 1."""
    sizes: Array
    """The same of their magnitudes."""
    profiles: list[Array]
    """For each axis, by node and peak: the mass, weighted by how it bears on the functions."""
    slabs: Array
    """The plain mass, by node of the first axis and peak."""
    nodes: list[Array]


class Grids:
    def __init__(self, space: Space, peaks: Peaks) -> None:
        self.space, self.peaks, self.owner = space, peaks, space.owner[peaks.piece]
        self.log_unit = row_maximum(self.owner, peaks.log_mass, len(space.data.rows))
        self._siblings = _siblings(peaks)
        self._inverse = np.linalg.inv(peaks.frame) if self._siblings.shape[1] > 1 else peaks.frame

    def are_tangled(self) -> Array:
        """Peaks too many to separate, or so narrow on the flank of another that its grid would step over the gap."""
        peaks, siblings = self.peaks, self._siblings
        if siblings.shape[1] == 1:
            return np.zeros(len(peaks), bool)
        inverse = self._inverse[siblings]
        distance = np.square(inverse @ (peaks.centre[:, None] - peaks.centre[siblings])[..., None]).sum(axis=(2, 3))
        ratio = np.abs(inverse @ peaks.frame[:, None]).sum(axis=2).min(axis=2)
        tangled = (siblings >= 0) & (distance < 64) & (ratio < 1 / 16)
        return tangled.any(axis=1) | ((siblings >= 0).sum(axis=1) > _MOST_SIBLINGS)

    def sum(self, peaks: Array, reach: Array, steps: Array, functions: Functions, scales: Array | None) -> Grid:
        counts = np.ceil(np.ptp(reach, axis=0).max(axis=1, initial=4) / steps).astype(int) + 1
        nodes = [np.linspace(low, high, count) for low, high, count in zip(*reach, counts, strict=True)]
        log_cell = np.log(np.ptp(reach, axis=0) / (counts[:, None] - 1)).sum(axis=0)
        found = self.peaks[peaks]
        log_cell += found.log_mass - found.height - self.log_unit[self.owner[peaks]]
        # A column is a peak and a node of each axis but the last, which runs down the column.
        shape = (len(peaks), *counts[:-1])
        columns, depth = np.indices(shape).reshape(len(shape), -1), int(counts[-1]) if nodes else 1
        limits = np.zeros((*reach.shape[:2], len(self.peaks)))
        limits[..., peaks] = BEND * np.sinh(reach / BEND)
        blocks, down = [], np.zeros((2, depth, len(peaks)))
        for which, u, log in self._columns(found, nodes, log_cell, columns, max(1, _PER_CALL // depth)):
            values, density = self.space.at(u, found.piece[which])
            if self._siblings.shape[1] > 1:
                density = density + self._log_share(u, peaks[which], limits)
            mass, rows = np.exp(density + log).reshape(depth, -1), self.owner[peaks[which]]
            terms = functions(self.space.chart.unknowns.target(values), rows)
            sums, sizes, bearing = _weigh(mass, terms, None if scales is None else scales[1:, rows])
            blocks.append(np.vstack([sums, sizes, bearing.sum(axis=0)]))
            starts = np.flatnonzero(np.diff(which, prepend=-1))
            down[0][:, which[starts]] += np.add.reduceat(bearing, starts, axis=1)
            if len(nodes) < 2:
                down[1][:, which] = mass
        table, outer = np.hstack(blocks).reshape(-1, *shape), range(1, len(shape))
        profiles = [table[-1].sum(axis=tuple(set(outer) - {axis})).T for axis in outer] + [down[0]][: len(nodes)]
        slabs = table[0].sum(axis=tuple(outer[1:])).T if len(nodes) > 1 else down[1]
        sums, sizes = np.split(table[:-1].reshape(len(table) - 1, len(peaks), -1).sum(axis=2), 2)
        return Grid(peaks, sums, sizes, profiles, slabs, nodes)

    def _columns(
        self, peaks: Peaks, nodes: list[Array], log_cell: Array, columns: Array, run: int
    ) -> Iterator[tuple[Array, list[Array], Array]]:
        """For each run of columns: their peaks, their coordinates, and the log of their nodes' weights."""
        z, log_slope = [BEND * np.sinh(t / BEND) for t in nodes], [np.log(np.cosh(t / BEND)) for t in nodes]
        for start in range(0, columns.shape[1], run):
            which, *places = columns[:, start : start + run]
            which = which[:1] if which[0] == which[-1] else which
            index = [*((place, which) for place in places), (slice(None), which)][: len(nodes)]
            here = [part[at] for part, at in zip(z, index, strict=True)]
            u = [
                sum(
                    (peaks.frame[which, axis, other] * here[other] for other in range(axis + 1)),
                    peaks.centre[which, axis],
                )
                for axis in range(len(nodes))
            ]
            yield which, u, sum((part[at] for part, at in zip(log_slope, index, strict=True)), log_cell[which])

    def _log_share(self, u: list[Array], peaks: Array, limits: Array) -> Array:
        """Peaks of one piece share its density in proportion to heavy-tailed bumps, which vary smoothly.

        A peak has no share beyond the limits of its grid, where it would be lost.
        """
        bumps, own = [], np.zeros(1)
        for sibling in self._siblings[peaks].T:
            gaps = [part - centre for part, centre in zip(u, self.peaks.centre[sibling].T, strict=True)]
            rows = self._inverse[sibling].transpose(1, 2, 0)
            square, is_covered = np.zeros(1), sibling >= 0
            for axis, (low, high) in enumerate(limits[..., sibling].swapaxes(0, 1)):
                z = sum(map(np.multiply, rows[axis, : axis + 1], gaps))
                square, is_covered = square + z * z, is_covered & (z >= low) & (z <= high)
            bump = self.peaks.height[sibling] - 8 * np.log1p(square / 12)
            bumps.append(np.where(is_covered | (sibling == peaks), bump, -np.inf))
            own = np.where(sibling == peaks, bump, own)
        return -np.log(sum(np.exp(bump - own) for bump in bumps))


def _siblings(peaks: Peaks) -> Array:
    """For each peak, those of its piece, padded with -1."""
    piece, rank = ranks(np.bincount(peaks.piece))
    table = np.full((len(peaks) and piece[-1] + 1, rank.max(initial=0) + 1), -1)
    table[piece, rank] = np.arange(len(peaks))
    return table[peaks.piece]


def _weigh(mass: Array, terms: Sequence[Array], scales: Array | None) -> tuple[Array, Array, Array]:
    """Each column's sums and sums of magnitudes, and how much each node bears on them."""
    total = mass.sum(axis=0)
    sums, sizes = [total], [total]
    across: Any = 1.0
    bearing: Any = 0.0
    for place, term in enumerate(terms):
        is_level = np.ndim(term) < 2
        product = term * (total if is_level else mass)
        if not np.isfinite(product.sum()):  # a function may overflow where there is no mass
            product = np.where((total if is_level else mass) > 0, product, 0)
        size = np.abs(product)
        sums.append(product if is_level else product.sum(axis=0))
        sizes.append(size if is_level else size.sum(axis=0))
        if scales is not None and is_level:
            across = across + np.where(total > 0, np.abs(term), 0) * scales[place]
        elif scales is not None:
            bearing = bearing + size * scales[place]
    return np.array(sums), np.array(sizes), bearing + across * mass


def interpolate(table: Array, place: Array, column: Array, order: int = 12) -> Array:
    """Between the rows of a table, by the polynomial through those nearest each place."""
    order = min(order, len(table))
    first = np.clip(np.floor(np.nan_to_num(place)) - (order // 2 - 1), 0, len(table) - order).astype(np.intp)
    numerator = denominator = np.zeros(place.shape)
    weight, place = 1.0, place - first
    for node in range(order):
        term = weight / np.where(place == node, 1e-200, place - node)
        numerator, denominator = numerator + term * table[first + node, column], denominator + term
        weight *= (node + 1 - order) / (node + 1)
    # Far out, where a table is ragged, a polynomial could swing to any height.
    before = np.clip(first + np.nan_to_num(place).astype(np.intp), 0, len(table) - 2)
    return np.minimum(numerator / denominator, np.maximum(table[before, column], table[before + 1, column]) + 0.5)


def log_slabs(grid: Grid) -> Array:
    """The log of the mass for each unit of the first axis."""
    return np.log(np.maximum(grid.slabs, 1e-300) / (grid.nodes[0][1] - grid.nodes[0][0]))
