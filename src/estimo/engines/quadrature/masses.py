"""The probabilities of intervals under one density, each with a small error relative to itself."""

from dataclasses import dataclass, replace

import numpy as np

from estimo.engines.quadrature import chebyshev
from estimo.engines.quadrature.density import Density, Fault, Landmarks, Points, Repeated
from estimo.engines.quadrature.integrate import TOLERANCE, Integrals, Weight, integrate, refine
from estimo.engines.quadrature.layout import Layout, lay_out, no_caps
from estimo.engines.quadrature.panels import RULE, Panels, between, in_runs
from estimo.errors import PrecisionError
from estimo.inputs import Array

DEEPEST = 1e-300
_ACCURACY = 1e-11


class Masses(Density):
    """A density of one row, with its constant, resolved once. Where each value is an integral, it then interpolates."""

    count = 1

    def __init__(self, density: Density) -> None:
        self._density, self.discrete, self._constant = density, density.discrete, float(density.log_constant()[0])
        self.is_costly = density.is_costly
        for self._floor in (DEEPEST, TOLERANCE)[not _can_go_deep(density) :]:
            found = integrate(density, tolerance=self._floor)
            if found.fault[0] in (Fault.NONE, Fault.IMPOSSIBLE):
                break
        else:
            raise PrecisionError("A density could not be integrated: it is too rough, or undefined where it has mass.")
        order = np.argsort(found.panels.low)
        self.panels, self._heights = found.panels[order], np.hstack(found.heights)
        self._mass = np.r_[self._each(found)[order], 0.0]
        self.total, self._accuracy = float(self._mass.sum()), max(float(found.error[0]), _ACCURACY)
        """It falls short of 1 by what single values hold."""
        self.edges = np.union1d(self.panels.low, self.panels.high)
        self._caps, marks = self.panels[self.panels.shape == 0], density.landmarks()
        self.support, self.is_complete = (float(marks.low[0]), float(marks.high[0])), self._floor == DEEPEST

    def _each(self, found: Integrals) -> Array:
        return found.share * found.panels.moments[0] * np.exp(found.log_unit[found.panels.row] + self._constant)

    def log(self, points: Points) -> Array:
        return self.at(points.values) if self.is_costly else self._density.log(points) + self._constant

    def at(self, x: Array) -> Array:
        flat, log = x.ravel(), np.full(x.size, np.nan)
        if self.is_costly and not self.discrete and len(self.panels):
            panels = self.panels[np.maximum(np.searchsorted(self.panels.low, flat, "right") - 1, 0)]
            t = (flat - panels.low) / panels.width
            polynomials = chebyshev.basis(np.clip(t, 0, 1), RULE.size)
            height = chebyshev.evaluate(RULE.to_coefficients @ self._heights[:, panels.shape], polynomials)
            is_sure = (t > 0) & (t < 1) & (panels.shape > 0) & (height > np.maximum(1e11 * panels.error, 1e-4))
            log[is_sure] = (np.log(height) + panels.top)[is_sure]
        if (left := np.flatnonzero(np.isnan(log))).size:
            log[left] = (self._density.log(Points.at(0 * left, flat[left][None])) + np.zeros((1, len(left))))[0]
        return log.reshape(x.shape) + self._constant

    def between(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The probability of each interval, and a bound on its error. Those of integers end on half-integers."""
        panels = self.panels
        if not (len(panels) and len(low)):
            return np.zeros(len(low)), np.zeros(len(low))
        first, last = np.searchsorted(panels.low, low), np.searchsorted(panels.high, high, "right")
        mass = np.where(first < last, np.add.reduceat(self._mass, np.column_stack([first, last]).ravel())[::2], 0)
        # Each end may cut a panel, and both may cut the same one.
        row, place = np.tile(np.arange(len(low)), 2), np.r_[first - 1, np.where(last < first, -1, last)]
        row, place = (part[(place >= 0) & (place < len(panels))] for part in (row, place))
        parts = Panels(row, np.maximum(panels.low[place], low[row]), np.minimum(panels.high[place], high[row]))
        parts, place = parts[parts.width > 0], place[parts.width > 0]
        is_cap = panels.shape[place] == 0
        guessed = np.bincount(parts.row, is_cap * self._mass[place] * parts.width / panels.width[place], len(low))
        mass += guessed + self._over(parts[~is_cap], len(low))
        error = self._accuracy * mass + np.bincount(parts.row, is_cap * self._mass[place], len(low))
        if not self.is_complete and (faint := np.flatnonzero(mass < 1e-3)).size:
            for run, found in in_runs(
                lambda run: integrate(_Windows(self._density, low[faint[run]], high[faint[run]])), 0, len(faint), 256
            ):
                rows, is_known = faint[run], np.isin(found.fault, (Fault.NONE, Fault.IMPOSSIBLE))
                mass[rows] = np.where(is_known, np.exp(found.log_total + self._constant), mass[rows])
                error[rows] = np.where(is_known, mass[rows] * np.fmax(found.error, _ACCURACY), self._floor)
        return mass, error

    def _over(self, panels: Panels, count: int, weight: Weight | None = None) -> Array:
        def compute(run: slice) -> Array:
            own, size = panels[(panels.row >= run.start) & (panels.row < run.stop)], run.stop - run.start
            layout = Layout.given(replace(own, row=own.row - run.start), no_caps(), np.zeros(size, np.int8))
            found = refine(Repeated(self, np.zeros(size, np.intp)), layout, 0, TOLERANCE, weight)
            if found.fault.any():
                raise PrecisionError("A probability or a cost could not be integrated. Check it for infinite values.")
            return found.total * np.exp(found.log_unit)

        return np.hstack([part for _, part in in_runs(compute, 0, count, count)]) if len(panels) else np.zeros(count)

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


def _can_go_deep(density: Density) -> bool:
    """Heavy tails are left alone where values are slow to compute or have to be counted."""
    if not (density.is_costly or density.discrete):
        return True
    deep, usual = (lay_out(density, 0, tolerance).panels.width.sum() for tolerance in (DEEPEST, TOLERANCE))
    return bool(deep < (2**19 if density.discrete else 2**10 * usual))


@dataclass
class _Windows(Density):
    """A density of one row, confined to each of some intervals."""

    base: Density
    low: Array
    high: Array

    def __post_init__(self) -> None:
        self.count, self.discrete, self.most_panels = len(self.low), self.base.discrete, self.base.most_panels

    def log(self, points: Points) -> Array:
        return self.base.log(points._replace(rows=0 * points.rows))

    def landmarks(self) -> Landmarks:
        marks, none = self.base.landmarks(), np.zeros(self.count)
        lists = (marks.edges, marks.centres, marks.singular, marks.kinks)
        low, high = np.maximum(marks.low, self.low), np.minimum(marks.high, self.high)
        return Landmarks(low, high, marks.scale + none, *([part + none for part in own] for own in lists))  # type: ignore[arg-type]
