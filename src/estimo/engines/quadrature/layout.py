"""The first panels of each row, laid so that every landmark is an edge."""

from dataclasses import dataclass

import numpy as np

from estimo.engines.quadrature.density import Density, Fault, Landmarks, flag
from estimo.engines.quadrature.ends import Caps, Ends, approaches, tails
from estimo.engines.quadrature.panels import NODES, RULE, Panels, between, keys, limit_memory, ranks
from estimo.engines.quadrature.zeros import zeros
from estimo.inputs import Array

_SURVEY = np.exp2(np.arange(-20, 30, 2.0))
_SURVEY_SHARES = np.linspace(0, 1, 33)[:, None]
_WIDEST_GAP = np.diff(RULE.nodes).max()
_STRIDE = 36
"""In octaves. A panel's end nodes lie a little inside it, so one much wider than this many would miss a peak there."""


@dataclass
class Layout:
    panels: Panels
    caps: Caps
    kinks: Array
    """Sorted keys of the edges that wait to be used."""
    fault: Array
    is_point: Array
    """Rows whose support is a single point."""
    marks: Landmarks | None = None

    @classmethod
    def given(cls, panels: Panels, caps: Caps, fault: Array) -> "Layout":
        """Panels that were chosen without landmarks."""
        return cls(panels, caps, np.empty(0, complex), fault, np.zeros(len(fault), bool))

    def unseen_rise(self, panels: Panels) -> Array | float:
        """What the peaks among the kinks could add to the log density between the nodes."""
        if not (self.marks and self.marks.kink_power and self.kinks.size):
            return 0.0
        first = np.searchsorted(self.kinks, keys(panels.row, panels.low), side="right")
        inside = np.maximum(np.searchsorted(self.kinks, keys(panels.row, panels.high)) - first, 0)
        gaps = _WIDEST_GAP * panels.width / np.broadcast_to(self.marks.kink_width, self.fault.shape)[panels.row]
        return self.marks.kink_power * inside * np.log(np.clip(gaps, 1, 1e300))


def no_caps() -> Caps:
    return Caps(np.empty(0, np.intp), *np.empty((5, 0)))


def lay_out(density: Density, order: int, tolerance: float) -> Layout:
    """Panels that cover all but `tolerance` of each row's mass, and of its moments up to `order`."""
    plan = _Plan(density, density.landmarks())
    depth = 5 - np.log(tolerance)
    if plan.marks.equations:
        plan.find_roots(depth)
    plan.settle_breaks()
    ends = [*plan.reach_out(order, depth, plan.fault), *plan.close_in(depth)]
    found = [_flat(plan.breaks), *((end.rows, end.edges) for end in ends)]
    rows, edges = map(np.concatenate, zip(*found, strict=True))
    if plan.marks.opaque or plan.marks.angular_rate:
        span = np.full((2, density.count), np.nan)
        np.fmin.at(span[0], rows, edges)
        np.fmax.at(span[1], rows, edges)
        extra = [plan.cycles(*span), *([_flat(plan.survey())] if plan.marks.opaque else [])]
        rows, edges = map(np.concatenate, zip((rows, edges), *extra, strict=True))
    rows, edges = plan.bridged(rows, edges)
    usable = (plan.fault[rows] == Fault.NONE) & np.isfinite(edges)
    rows, edges = rows[usable], edges[usable]
    if density.discrete:
        edges = np.where(edges <= plan.low[rows], edges - 0.5, np.floor(edges) + 0.5)
        rows, edges = np.r_[rows, rows[edges < plan.low[rows]]], np.r_[edges, edges[edges < plan.low[rows]] + 1]
    panels, caps = between(rows, edges), Caps.join([no_caps(), *(end.caps for end in ends)])
    if len(caps):
        caps = caps[np.argsort(keys(caps.row, caps.low))]
        cap = np.maximum(np.searchsorted(keys(caps.row, caps.low), keys(panels.row, panels.low), side="right") - 1, 0)
        panels = panels[(caps.row[cap] != panels.row) | (panels.low < caps.low[cap]) | (panels.high > caps.high[cap])]
    if plan.marks.grain > 1:
        panels = plan.count_out(panels)
    kinks = np.sort(keys(*_flat(plan.within(plan.marks.kinks)))) if plan.marks.kinks else np.empty(0, complex)
    return Layout(panels, caps, kinks, plan.fault, plan.is_point, plan.marks)


def _flat(points: Array) -> tuple[Array, Array]:
    """The rows and the values of the entries that are not NaN."""
    present = ~np.isnan(points)
    return np.nonzero(present)[1], points[present]


def by_row(rows: Array, values: Array, count: int) -> Array:
    """The values in a column for each row, padded with NaN."""
    order = np.argsort(rows, kind="stable")
    row, place = ranks(np.bincount(rows, minlength=count))
    points = np.full((place.max(initial=-1) + 1, count), np.nan)
    points[place, row] = values[order]
    return points


class _Plan:
    def __init__(self, density: Density, marks: Landmarks) -> None:
        self.density, self.marks = density, marks
        self.low, self.high = marks.low, marks.high
        if density.discrete:
            self.low, self.high = np.ceil(marks.low - 1e-9), np.floor(marks.high + 1e-9)
        self.fault = np.where(self.low <= self.high, Fault.NONE, Fault.IMPOSSIBLE).astype(np.int8)
        self.is_point = (self.low == self.high) & (not density.discrete)
        if self.is_point.any():  # on the very boundary of what can be observed, the posterior is its limit from inside
            self.high = np.where(
                self.is_point, self.high + np.maximum(np.spacing(np.abs(self.high)), 1e-300), self.high
            )
        self.breaks = self.scale = np.empty(0)

    def within(self, points: list[Array]) -> Array:
        """The points as one matrix, with NaN for those outside the support."""
        stacked = np.vstack([np.empty((0, self.density.count)), *points])
        return np.where((stacked >= self.low) & (stacked <= self.high) & np.isfinite(stacked), stacked, np.nan)

    def settle_breaks(self) -> None:
        """Sort the landmarks, choose a scale, and drop the centres that lie too near another point to add anything."""
        exact = self.within([self.low, self.high, *self.marks.edges, *self.marks.singular])
        points = np.vstack([exact, self.within(self.marks.centres)])
        points[-1, np.isnan(points).all(axis=0)] = 0.0
        order = np.argsort(points, axis=0)
        points, is_exact = np.take_along_axis(points, order, axis=0), order < len(exact)
        size = np.fmax.reduce(np.abs(points), axis=0)
        extent = np.fmax.reduce(points, axis=0) - points[0]
        guess = np.where(extent > 0, extent, np.where(size > 0, size, 1.0))
        scale = np.where(self.marks.scale < np.inf, self.marks.scale, guess)
        self.scale = np.maximum(scale, np.maximum(4 * np.spacing(size), max(self.density.discrete, 1e-300)))
        if not self.marks.opaque:
            crowded = points[1:] - points[:-1] < 1e-3 * scale * (self.marks.scale < np.inf)
            points[1:][crowded & ~is_exact[1:]] = np.nan
            points[:-1][crowded & ~is_exact[:-1] & is_exact[1:]] = np.nan
        self.breaks = points

    def reach_out(self, order: int, depth: float, fault: Array) -> list[Ends]:
        side, rows = np.nonzero(np.isinf([self.low, self.high]) & (self.fault == Fault.NONE))
        if not rows.size:
            return []
        outermost = np.array([np.fmin.reduce(self.breaks, axis=0), np.fmax.reduce(self.breaks, axis=0)])
        unit = (2 * side - 1) * self.scale[rows]
        return [tails(self.density, rows, outermost[side, rows], unit, order, depth, self.marks.grain, fault)]

    def close_in(self, depth: float) -> list[Ends]:
        if self.density.discrete or not self.marks.singular:
            return []
        singular = np.unique(keys(*_flat(self.within(self.marks.singular))))
        rows, point = singular.real.astype(np.intp), singular.imag
        breaks = np.unique(keys(*_flat(self.breaks)))
        place = np.searchsorted(breaks, singular)
        room = []
        for step, limit in ((-1, self.low[rows]), (1, self.high[rows])):
            neighbour = np.r_[breaks, -1][place + step]
            open_room = np.where(np.isinf(limit), step * self.scale[rows], 0)
            room.append(np.where(neighbour.real == rows, neighbour.imag - point, open_room))
        rows, point, rooms = np.tile(rows, 2), np.tile(point, 2), np.concatenate(room)
        wide = (np.abs(rooms) > np.maximum(64 * np.spacing(np.abs(point)), 1e-290)) & (self.fault[rows] == Fault.NONE)
        return [approaches(self.density, rows[wide], point[wide], rooms[wide], depth, self.fault)] if wide.any() else []

    def bridged(self, rows: Array, edges: Array) -> tuple[Array, Array]:
        """The same edges, with more that grow apart from both sides of any vast gap.

        One lies before a limit that stands for none, or where two kinks meet that are parallel but for rounding.
        """
        unit = self.marks.scale
        is_vast = np.fmax.reduce(self.breaks) - np.fmin.reduce(self.breaks) > 2.0**_STRIDE * unit
        if not is_vast.any():
            return rows, edges
        own = is_vast[rows] & np.isfinite(edges)
        gaps = between(rows[own], edges[own])
        octaves = np.nan_to_num(np.log2(gaps.width) - np.log2(unit[gaps.row]), posinf=1024)
        gap, step = ranks((np.maximum(octaves - 1, 0) // _STRIDE).astype(np.intp))
        gaps, distance = gaps[gap], np.ldexp(unit[gaps.row[gap]], _STRIDE * (step + 1))
        return np.r_[rows, gaps.row, gaps.row], np.r_[edges, gaps.low + distance, gaps.high - distance]

    def survey(self) -> Array:
        """Edges at every scale around each break, and evenly between the outermost."""
        steps = (np.r_[-_SURVEY, _SURVEY][:, None, None] * self.scale + self.breaks).reshape(-1, self.density.count)
        first, last = np.fmin.reduce(self.breaks, axis=0), np.fmax.reduce(self.breaks, axis=0)
        return self.within([self.breaks, steps, first + _SURVEY_SHARES * (last - first)])

    def cycles(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Edges that leave at most one turn of any angle in a panel."""
        rate = self.marks.angular_rate(low + NODES[::3] * (high - low)) if self.marks.angular_rate else 0.0
        turns = np.nan_to_num(np.ceil((high - low) * rate / (2 * np.pi)), posinf=0.0).clip(0)
        too_many = turns > self.density.most_panels / (10 if self.marks.is_staircase else 1)
        if not self.marks.is_staircase:
            self.fault = flag(self.fault, too_many, Fault.IMPRECISE)
        turns = np.where(too_many, 0, turns).astype(np.intp)
        limit_memory(turns.sum(), len(turns))
        rows, step = ranks(turns)
        return rows, low[rows] + (high - low)[rows] * step / turns[rows]

    def count_out(self, panels: Panels) -> Panels:
        """The same integers in panels so short that each is a node."""
        parts = np.ceil(panels.width / RULE.size)
        too_many = np.bincount(panels.row, parts, self.density.count) > self.density.most_panels
        if not self.marks.opaque:  # a mere function is not known to be erratic
            self.fault = flag(self.fault, too_many, Fault.IMPRECISE)
        parts[too_many[panels.row]] = 1
        limit_memory(parts.sum(), self.density.count)
        parent, place = ranks(parts.astype(np.intp))
        low = panels.low[parent] + RULE.size * place
        return Panels(
            panels.row[parent], low, np.where(place + 1 < parts[parent], low + RULE.size, panels.high[parent])
        )

    def find_roots(self, depth: float) -> None:
        """Add the zeros of the equations to the landmarks."""
        self.settle_breaks()
        first, last = np.fmin.reduce(self.breaks, axis=0), np.fmax.reduce(self.breaks, axis=0)
        low, high = np.maximum(first - 12 * self.scale, self.low), np.minimum(last + 12 * self.scale, self.high)
        edges = self.survey()
        if self.marks.angular_rate:  # the zeros have no end, so they are sought only where there is mass
            for end in self.reach_out(0, depth, self.fault.copy()):
                np.minimum.at(low, end.rows, end.edges)
                np.maximum.at(high, end.rows, end.edges)
            edges = np.clip(edges, low, high)
        grid = between(*map(np.concatenate, zip(_flat(edges), self.cycles(low, high), strict=True)))
        for equation in self.marks.equations:
            roots = by_row(*zeros(equation, grid), self.density.count)
            (self.marks.singular if equation.singular else self.marks.edges).append(roots)
