"""Panels for integrands with several components, which may have jumps, poles and tails that the density has not."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy import polynomial

from estimo.engines.quadrature.density import Density, Landmarks, Points
from estimo.engines.quadrature.layout import lay_out
from estimo.engines.quadrature.panels import RULE, Panels, between, divide, ranks, row_maximum, row_minimum
from estimo.inputs import Array

# The end nodes lie far enough inside that an estimator need not be defined on the very edge of the support.
_NODES = np.clip(RULE.nodes, 2.0**-34, 1 - 2.0**-34)[:, None]
_TO_COEFFICIENTS = np.linalg.inv(polynomial.chebyshev.chebvander(2 * _NODES[:, 0] - 1, RULE.size - 1))
WEIGHTS = RULE.weights @ np.linalg.inv(RULE.to_coefficients) @ _TO_COEFFICIENTS
FUNCTIONALS = np.vstack([WEIGHTS, _TO_COEFFICIENTS[-3:]])
"""From heights to their mean, and to the last coefficients, which tell its error."""
_GAPS = np.diff(_NODES, axis=0)
_COUNTING = np.arange(RULE.size)[:, None] + 0.5
_MIDDLE = RULE.size // 2
_REACH = np.array([[4.5], [12]])
_GRADING = np.array([0, 0.1, 0.3, 0.6, 1])[:, None]


@dataclass
class Strips(Panels):
    """Panels that run from anchor + low to anchor + high, in either direction."""

    anchor: Array
    geometric: Array
    """Whether the nodes are spread over the logarithm of the distance from the anchor."""
    horizon: Array
    """NaN, unless it also stands for all beyond `high`. Then the distance past which a trend is taken to go on."""

    @classmethod
    def plain(cls, row: Array, low: Array, high: Array) -> "Strips":
        return cls(row, 0 * low, high - low, low, np.zeros(len(row), bool), np.full(len(row), np.nan))

    @property
    def outward(self) -> Array:
        return np.abs(self.high) > np.abs(self.low)

    def at(self, fractions: Array) -> Array:
        """The offsets at some fractions of each strip."""
        offset = self.low + fractions * self.width
        if (which := np.flatnonzero(self.geometric)).size:
            powers = np.broadcast_to(fractions, offset.shape)[..., which]
            offset[..., which] = self.low[which] * (self.high[which] / self.low[which]) ** powers
        return offset

    def counted(self, discrete: bool) -> Array:
        """Which hold so few integers that each is a node."""
        return (np.abs(self.width) <= RULE.size) & discrete

    def nodes(self, discrete: bool) -> tuple[Points, Array]:
        """The nodes, and what a density is multiplied by to give heights whose weighted sum is its integral."""
        offset, width = self.at(_NODES), np.abs(self.width)
        if not discrete:
            stretch = width[None]
            if self.geometric.any():
                stretch = np.where(self.geometric, np.abs(offset * np.log(np.abs(self.high / self.low))), width)
            return Points(self.row, self.anchor, offset, self.anchor + offset[_MIDDLE]), stretch
        counted = self.counted(True)
        each = self.low + np.sign(self.width) * np.minimum(_COUNTING, width - 0.5)
        values = np.round(self.anchor + np.where(counted, each, offset))
        return Points.at(self.row, values), np.where(counted, (width > _COUNTING) / WEIGHTS[:, None], width)


@dataclass
class _Surveyed(Density):
    """A density whose landmarks are found once."""

    base: Density
    marks: Landmarks

    def __post_init__(self) -> None:
        self.count, self.discrete, self.is_costly = self.base.count, self.base.discrete, self.base.is_costly

    def log(self, points: Points) -> Array:
        return self.base.log(points)

    def landmarks(self) -> Landmarks:
        return self.marks


class Ground(NamedTuple):
    """Where the mass of each row of a density lies."""

    density: Density
    panels: Panels
    poles: Strips
    endless: Array
    """Whether each row goes on for ever to the left, and to the right."""
    constant: Array
    """What the log density leaves out."""

    @classmethod
    def of(cls, density: Density, constant: Array, is_marginal: bool) -> "Ground":
        marks = density.landmarks()
        endless = np.isinf([marks.low, marks.high])
        if is_marginal and not (density.discrete or marks.opaque or marks.equations or marks.angular_rate):
            return cls(
                density, _skeleton(marks), Strips.plain(np.empty(0, np.intp), *np.empty((2, 0))), endless, constant
            )
        layout = lay_out(_Surveyed(density, marks), 0, 1e-7)
        caps = layout.caps[np.isfinite(layout.caps.peak)]
        reach = np.where(caps.peak == caps.low, caps.width, -caps.width)
        poles = Strips(caps.row, reach, reach / 16, caps.peak, np.ones(len(caps), bool), np.abs(reach) / 16)
        panels = layout.panels[~layout.is_point[layout.panels.row]]
        return cls(density, panels, poles, endless, constant)

    def strips(self, cuts: Array) -> Strips:
        """The first strips, with an edge at each of the `cuts`, which have a column for each row."""
        panels, count = self.panels, self.density.count
        for cut in () if self.density.discrete else cuts:
            fraction = np.nan_to_num((cut[panels.row] - panels.low) / panels.width)
            fraction = np.where((fraction > 1e-10) & (fraction < 1 - 1e-10), fraction, 0)
            panels = divide(self.density, panels, fraction[None], np.empty(0))
        row, strips = panels.row, Strips.plain(panels.row, panels.low, panels.high)
        first, last = row_minimum(row, panels.low, count)[row], row_maximum(row, panels.high, count)[row]
        left, right = (panels.low == first) & self.endless[0, row], (panels.high == last) & self.endless[1, row]
        # Tails are measured from where the panels are finest.
        least = row_minimum(self.panels.row, self.panels.width, count)
        finest = self.panels[self.panels.width == least[self.panels.row]]
        centre = row_minimum(finest.row, finest.low + finest.width / 2, count)[row]
        tails = []
        for end, near, far, sign in ((left, panels.high, panels.low, -1), (right, panels.low, panels.high, 1)):
            anchor = np.where(sign * (near - centre) > 0, centre, near - sign * panels.width)
            tail = replace(strips, low=near - anchor, high=far - anchor, anchor=anchor, horizon=2.0**28 * least[row])
            tails.append(tail[end & ~(left & right & (sign < 0))])
        return Strips.join([strips[~(left | right)], *tails, self.poles])


def _skeleton(marks: Landmarks) -> Panels:
    """Panels between the landmarks and a little past them, for a density that is too costly to probe."""
    points = np.vstack([marks.low, marks.high, *marks.edges, *marks.singular, *marks.centres])
    points = np.where((points >= marks.low) & (points <= marks.high) & np.isfinite(points), points, np.nan)
    points[0, np.isnan(points).all(axis=0) & (marks.low < marks.high)] = 0
    first, last = np.fmin.reduce(points), np.fmax.reduce(points)
    unit = np.where(last > first, last - first, np.where(first, np.abs(first), 1))
    reach = _REACH * np.maximum(np.where(marks.scale < np.inf, marks.scale, unit), nearest(first))
    outer = np.where(np.isinf(marks.low), first - reach, np.nan), np.where(np.isinf(marks.high), last + reach, np.nan)
    points = np.vstack([points, *outer])
    return between(np.nonzero(~np.isnan(points))[1], points[~np.isnan(points)])


def beyond(strips: Strips, distance: Array, mass: Array) -> tuple[Array, Array, Array]:
    """What lies past some open strips by a power law, its error, and whether it diverges.

    `mass` is the integrand times the distance from the anchor, by component, node and strip.
    """
    size, ends = np.abs(mass), [0, _MIDDLE, -1]
    decays = -np.diff(np.log(size[:, ends]), axis=1) / np.abs(np.diff(np.log(distance[ends]), axis=0))
    decay, drift = decays[:, 1], decays[:, 1] - decays[:, 0]
    clean = (decay > 1e-4) & (np.abs(drift) < 0.1 * decay) & (np.abs(np.sign(mass).sum(axis=1)) == RULE.size)
    rest = np.where(clean, mass[:, -1] / decay, 0)
    error = np.where(clean, np.abs(rest * drift / decay) * (4 + 1 / decay), 4 * size[:, -4:].max(axis=1))
    far = (np.abs(strips.high) >= strips.horizon) == strips.outward
    level = size[:, _MIDDLE + 1 :].max(axis=1) > (1 - 1e-4) * size[:, :_MIDDLE].max(axis=1)
    # The mass itself is finite, so until it falls the tail has not begun.
    return rest, error, (far | (np.abs(strips.high) == strips.horizon)) & level & ~level[0] & ~(drift > 0.01)


def extend(strips: Strips, discrete: bool) -> Strips:
    """The next strip past each of some open ones."""
    factor = np.where(strips.outward, 4.0 if discrete else np.where(strips.geometric, 256.0, 4.0), 2.0**-14)
    high = strips.high * factor
    high = np.floor(strips.anchor + high) + 0.5 - strips.anchor if discrete else high
    high = np.sign(high) * np.maximum(np.abs(high), nearest(strips.anchor))
    return replace(strips, low=strips.high, high=high, geometric=np.full(len(strips), not discrete))


def nearest(anchor: Array) -> Array:
    """How near to a point the nodes can go."""
    return np.maximum(64 * np.spacing(np.abs(anchor)), 1e-280)


def subdivide(strips: Strips, heights: Array, discrete: bool) -> Strips:
    """Cut each strip around its jump or kink, grade it towards an end that is sharp, or else halve it."""
    if discrete:
        parts = np.minimum(np.ceil(np.abs(strips.width) / RULE.size), 8).astype(np.intp)
        parent, place = ranks(parts)
        whole = strips[parent]
        low, high = (whole.low + np.round(whole.width * (place + step) / parts[parent]) for step in (0, 1))
        return replace(whole, low=low, high=high, horizon=np.where(high == whole.high, whole.horizon, np.nan))
    slopes, column = np.diff(heights, axis=0) / _GAPS, np.arange(len(strips))
    bends = np.abs(np.diff(slopes, axis=0, prepend=slopes[:1], append=slopes[-1:]))
    # A smooth background bends alike at neighbouring nodes, and drops out of their differences.
    curvature = np.diff(slopes, axis=0) / (_GAPS[1:] + _GAPS[:-1])
    jolts = np.abs(np.diff(curvature, axis=0, prepend=curvature[:1], append=curvature[-1:]))
    gap = (bends[:-1] + bends[1:]).argmax(axis=0)
    gap = np.where((gap == 1) & (bends[1] > 8 * bends[2]), 0, gap)
    gap = np.where((gap == len(_GAPS) - 2) & (bends[-2] > 8 * bends[-3]), gap + 1, gap)
    around = np.clip(gap + np.arange(-1, 2)[:, None], 0, len(_GAPS) - 1)
    near = np.abs(np.arange(len(_GAPS))[:, None] - gap) <= 1
    sharp = (jolts * near).sum(axis=0) > 0.8 * jolts.sum(axis=0)
    before, across, after = slopes[around, column]
    meeting = (across - after) / (before - after)
    start, stop = _NODES[gap, 0], _NODES[gap + 1, 0]
    kink = start + (stop - start) * np.where((meeting > 0.01) & (meeting < 0.99), meeting, 0.5)
    at_end = (gap == 0) | (gap == len(_GAPS) - 1)
    wide = np.abs(strips.width) > 256 * nearest(strips.anchor + strips.high)
    graded = sharp & at_end & wide & ~strips.geometric & np.isnan(strips.horizon)
    cuts = np.where(sharp & ~at_end, [start, kink, stop], np.where(sharp, [[0.06], [0.5], [0.94]], 0.5))
    edges = np.vstack([strips.low, strips.at(cuts), strips.high])
    return Strips.join([_between(strips[~graded], edges[:, ~graded]), _graded(strips[graded], gap[graded] == 0)])


def _between(strips: Strips, edges: Array) -> Strips:
    whole = strips[np.tile(np.arange(len(strips)), len(edges) - 1)]
    low, high = edges[:-1].ravel(), edges[1:].ravel()
    parts = replace(whole, low=low, high=high, horizon=np.where(high == whole.high, whole.horizon, np.nan))
    return parts[low != high]


def _graded(strips: Strips, to_low: Array) -> Strips:
    """Strips that close in on one end of each."""
    anchor = strips.anchor + np.where(to_low, strips.low, strips.high)
    reach = strips.anchor - anchor + np.where(to_low, strips.high, strips.low)
    depth = np.clip(2**14 * nearest(anchor) / np.abs(reach), 2.0**-34, 2.0**-8)
    horizon = np.maximum(np.abs(reach) * 2.0**-60, np.minimum(2**14 * nearest(anchor), np.abs(reach) * depth))
    whole = Strips(strips.row, reach, reach * depth, anchor, np.ones(len(strips), bool), horizon)
    return _between(whole, reach * depth**_GRADING)
