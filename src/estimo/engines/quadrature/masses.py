"""The probabilities of intervals under one density, each with a small error relative to itself."""

from dataclasses import dataclass, replace

import numpy as np

from estimo.engines.quadrature.density import Density, Fault, Points, Repeated
from estimo.engines.quadrature.integrate import TOLERANCE, Measured, Weight, refine
from estimo.engines.quadrature.layout import Layout, lay_out, no_caps
from estimo.engines.quadrature.panels import RULE, Panels, between, divide, in_runs, nodes_of, sample
from estimo.engines.quadrature.sketch import Sketch
from estimo.errors import PrecisionError
from estimo.inputs import Array

_DEEPEST, _SHALLOW = 1e-300, 1e-32
"""How far tails are followed: the second, for heavy ones whose values are slow to compute or have to be counted."""
_ACCURACY, _LEVEL_SLOPE, _MOST_COSTLY = 1e-11, 1e-4, 300


class Masses(Density):
    """A density of one row with its constant, resolved once. Where each value is an integral, it then interpolates."""

    count = 1

    def __init__(self, density: Density) -> None:
        self._density, self.discrete, self._constant = density, density.discrete, float(density.log_constant()[0])
        self.is_costly, marks = density.is_costly, density.landmarks()
        self.support = float(marks.low[0]), float(marks.high[0])
        self._floor, layout, self._smoothed = _planned(density)
        self.is_complete = self._floor == _DEEPEST
        if self.is_costly and not self.discrete and len(layout.panels):
            self._density = density = Sketch(density, layout.panels, self._floor)
        found = [refine(density, layout, 0, self._floor)]
        if len(self._smoothed):
            rest = Layout.given(self._smoothed, no_caps(), np.zeros(1, np.int8))
            found.append(refine(_Smoothed(density), rest, 0, self._floor))
        panels = Measured.join([part.panels for part in found])
        self.panels = panels[np.argsort(panels.low)]
        unit = np.exp(self.panels.top + np.log(self.panels.width) + self._constant)
        self._mass, self._error = (np.r_[unit * part, 0] for part in (self.panels.moments[0], self.panels.error))
        self.total = float(self._mass.sum())
        """It falls short of 1 by what single values hold."""
        if max(part.fault[0] for part in found) not in (Fault.NONE, Fault.IMPRECISE, Fault.IMPOSSIBLE) or not (
            self._error.sum() < 1e-5
        ):
            raise PrecisionError("A density could not be integrated: it is too rough, or undefined where it has mass.")
        self.edges, self._caps = np.union1d(self.panels.low, self.panels.high), self.panels[self.panels.shape == 0]

    def log(self, points: Points) -> Array:
        return self._density.log(points) + self._constant

    def at(self, x: Array) -> Array:
        if not x.size:
            return np.empty(x.shape)
        log = self.log(Points.at(np.zeros(x.size, np.intp), x.reshape(1, -1))) + np.zeros((1, x.size))
        return np.where((x >= self.support[0]) & (x <= self.support[1]), log.reshape(x.shape), -np.inf)

    def between(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The probability of each interval, and a bound on its error. Those of integers end on half-integers."""
        panels = self.panels
        if not (len(panels) and len(low)):
            return np.zeros(len(low)), np.zeros(len(low))
        first, last = np.searchsorted(panels.low, low), np.searchsorted(panels.high, high, "right")
        runs = np.column_stack([first, last]).ravel()
        mass, error = (np.add.reduceat(part, runs)[::2] * (first < last) for part in (self._mass, self._error))
        # Each end may cut a panel, and both may cut the same one.
        row, place = np.tile(np.arange(len(low)), 2), np.r_[first - 1, np.where(last < first, -1, last)]
        row, place = (part[(place >= 0) & (place < len(panels))] for part in (row, place))
        parts = Panels(row, np.maximum(panels.low[place], low[row]), np.minimum(panels.high[place], high[row]))
        parts, place = parts[parts.width > 0], place[parts.width > 0]
        is_cap = panels.shape[place] == 0
        guessed = np.bincount(parts.row, is_cap * self._mass[place] * parts.width / panels.width[place], len(low))
        mass += guessed + self._over(parts[~is_cap], len(low))
        error += _ACCURACY * mass + np.bincount(parts.row, is_cap * self._mass[place], len(low))
        is_open = ((low < self.edges[0]) & (self.support[0] < self.edges[0])) | (
            (high > self.edges[-1]) & (self.support[1] > self.edges[-1])
        )
        return mass, error + self._floor * (is_open & (not self.is_complete))

    def _over(self, panels: Panels, count: int, weight: Weight | None = None) -> Array:
        """The integral for each row, over parts of the resolved panels."""
        smoothed = self._smoothed
        is_smoothed = np.searchsorted(smoothed.low, panels.low, "right") > np.searchsorted(
            smoothed.high, panels.low, "right"
        )
        kinds = (self, ~is_smoothed), (_Smoothed(self), is_smoothed)
        return sum(
            (_refined(density, panels[own], count, weight) for density, own in kinds if own.any()), np.zeros(count)
        )

    def average(self, weight: Weight, cuts: Array) -> tuple[float, float]:
        """The integral of a function, which is smooth between `cuts`, and what the caps add to that."""
        edges = np.union1d(self.edges, cuts[(cuts > self.edges[0]) & (cuts < self.edges[-1])])
        panels, caps = between(np.zeros(len(edges), np.intp), edges), self._caps
        is_capped = ((panels.low[:, None] >= caps.low) & (panels.high[:, None] <= caps.high)).any(axis=1)
        ends = 0.0
        if len(caps):
            factor = weight(Points.at(caps.row, (caps.low + caps.width / 2)[None]))[1][0]
            ends = float(self._mass[:-1][self.panels.shape == 0] @ factor)
        return float(self._over(panels[~is_capped], 1, weight)[0]) + ends, ends


def _refined(density: Density, panels: Panels, count: int, weight: Weight | None) -> Array:
    def compute(run: slice) -> Array:
        own, size = panels[(panels.row >= run.start) & (panels.row < run.stop)], run.stop - run.start
        layout = Layout.given(replace(own, row=own.row - run.start), no_caps(), np.zeros(size, np.int8))
        found = refine(Repeated(density, np.zeros(size, np.intp)), layout, 0, TOLERANCE, weight)
        if found.fault.any():
            raise PrecisionError("A probability or a cost could not be integrated. Check it for infinite values.")
        return found.total * np.exp(found.log_unit)

    return np.hstack([part for _, part in in_runs(compute, 0, count, count)])


@dataclass
class _Smoothed(Density):
    """Probabilities of integers that change slowly, as a density whose integral is their sum."""

    base: Density
    count = 1
    most_panels = 4000

    def log(self, points: Points) -> Array:
        below = np.floor(x := points.values)
        first, second = (self.base.log(Points.at(points.rows, below + step)) for step in (0, 1))
        slope = np.nan_to_num(second - first, posinf=0, neginf=0)
        return np.fmax(first, second) + (x - below - (slope > 0)) * slope - slope**2 / 24


def _planned(density: Density) -> tuple[float, Layout, Panels]:
    """How far the tails are followed, the first panels, and those of integers that are integrated and not counted."""
    for floor in (_DEEPEST, _SHALLOW):
        layout = lay_out(density, 0, floor)
        if density.discrete:
            if parted := _counted_and_smooth(density, layout.panels, floor):
                return floor, replace(layout, panels=parted[0]), parted[1]
        elif floor == _SHALLOW:
            density.most_panels = _MOST_COSTLY
            return floor, layout, layout.panels[:0]
        elif (
            not density.is_costly
            or layout.panels.width.sum() <= 2**10 * lay_out(density, 0, TOLERANCE).panels.width.sum()
        ):
            return floor, layout, layout.panels[:0]
    raise PrecisionError("A distribution spreads over too many integers, too unevenly, to be summed.")


def _counted_and_smooth(density: Density, panels: Panels, floor: float) -> tuple[Panels, Panels] | None:
    """Stretches of integers that must be counted, and in order those that can be integrated. None if too many."""
    counted, smooth, highest, cost = [panels[:0]], [panels[:0]], -np.inf, 0.0
    while len(panels):
        log, top, _ = sample(density, panels, points := nodes_of(density, panels))
        highest = max(highest, (size := top + np.log(panels.width)).max())
        slopes = np.abs(np.diff(log, axis=0)) / np.maximum(np.diff(points.values, axis=0), 1)
        is_faint = size < highest + np.log(floor) - 50
        is_short = (panels.width <= 2**12) | is_faint
        is_smooth = ~is_short & ((slopes.max(axis=0) < _LEVEL_SLOPE) | (np.abs(panels.low) > 2.0**51))
        cost += panels.width[is_short & ~is_faint].sum()
        if cost + len(panels) * RULE.size > RULE.size * density.most_panels:
            return None
        counted.append(panels[is_short])
        smooth.append(panels[is_smooth])
        panels = divide(density, panels[~(is_short | is_smooth)], np.array([[0.25], [0.5], [0.75]]), np.empty(0))
    joined = Panels.join(smooth)
    return Panels.join(counted), joined[np.argsort(joined.low)]
