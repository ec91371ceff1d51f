"""Moments, probabilities and quantiles from resolved panels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimo.engines.quadrature import chebyshev
from estimo.engines.quadrature.density import Density, Fault, Landmarks, Points
from estimo.engines.quadrature.integrate import TOLERANCE, Integrals, integrate, without_noise
from estimo.engines.quadrature.panels import NODES, RULE, Panels, is_counted, keys, ordering, ranks, row_maximum
from estimo.inputs import Array
from estimo.models.operations import OPERATIONS

ACCURACY = 1e-8
"""Of an estimate, relative to the larger of its size and the posterior's spread."""
_CUMULATIVE = chebyshev.basis(RULE.nodes, RULE.size + 1).T @ RULE.to_integral


@dataclass
class Pieces(Panels):
    """Panels that hold probability. An integer with a probability of its own is a level panel of width 1."""

    probability: Array
    mean: Array
    """The distance of its mean from `origin`, which is its middle in the units of the target."""
    origin: Array
    sd: Array
    shape: Array


class Distribution:
    """The rows of a density, normalised. Queries take an array of rows beside their arguments."""

    def __init__(self, density: Density, order: int = 0, tolerance: float = TOLERANCE, averaged: bool = False) -> None:
        self.density, self.count = density, density.count
        self.integrals = integrate(density, order, tolerance)
        if averaged:
            self.integrals = without_noise(density, self.integrals, order)
        self.pieces = pieces = _pieces(density, self.integrals)
        # Measuring from a point among the mass keeps a large offset out of the sums.
        self._origin = self._expect(pieces.origin)
        place = pieces.origin - self._origin[pieces.row] + pieces.mean
        self._shift = self._expect(place)
        self._deviation = place - self._shift[pieces.row]
        self.mean = self._origin + self._shift
        self.spread = self._expect(np.hypot(self._deviation, pieces.sd))
        self.fault = self.integrals.fault
        vague = np.minimum(self.integrals.error, 1) * self.spread > ACCURACY * np.maximum(
            np.abs(self.mean), self.spread
        )
        self.fault[vague & (self.fault == Fault.NONE)] = Fault.IMPRECISE

    def _expect(self, values: Array) -> Array:
        return np.bincount(self.pieces.row, self.pieces.probability * values, self.count)

    @property
    def sd(self) -> Array:
        pieces = self.pieces
        parts = np.sqrt(pieces.probability) * np.hypot(self._deviation, pieces.sd)
        unit = np.maximum(row_maximum(pieces.row, parts, self.count), 1e-308)  # it keeps the squares in range
        return unit * np.sqrt(np.bincount(pieces.row, (parts / unit[pieces.row]) ** 2, self.count))

    @property
    def core_width(self) -> Array:
        """A width that heavy tails do not inflate: that of a box as high as the peak, which holds the same mass."""
        pieces = self.pieces
        return np.minimum(self.spread, 1 / row_maximum(pieces.row, pieces.probability / pieces.width, self.count))

    @cached_property
    def _heights(self) -> Array:
        return np.hstack(self.integrals.heights)

    @cached_property
    def ordered(self) -> Pieces:
        """The pieces by row and position, ending with one that no row owns, so that a search always lands."""
        pieces = self.pieces[ordering(self.pieces.row, self.pieces.low)]
        one, none = np.ones(1), np.zeros(1)
        return Pieces.join([pieces, Pieces(np.array([self.count]), none, one, one, none, none, none, np.array([0]))])

    def _running(self, amounts: Array, downward: bool = False) -> Array:
        """For each ordered piece, the sum over the earlier ones of its row, or else over it and the later ones."""
        row, place = ranks(np.bincount(self.ordered.row))
        table = np.zeros((self.count + 1, place.max() + 2))
        table[row, place + 1] = amounts
        return np.cumsum(table[:, ::-1], axis=1)[row, -place - 2] if downward else np.cumsum(table, axis=1)[row, place]

    @cached_property
    def below(self) -> Array:
        return self._running(self.ordered.probability)

    def _locate(self, rows: Array, values: Array, marks: Array) -> Array:
        """The last piece of each row whose mark does not exceed the value, or else its first."""
        found = np.searchsorted(keys(self.ordered.row, marks), keys(rows, values), side="right") - 1
        return np.maximum(found, np.searchsorted(self.ordered.row, rows))

    def quantile(self, rows: Array, q: Array) -> Array:
        """The least value with probability q at or below it. Where a gap makes that a stretch, the middle of it."""
        return self.quantile_and_gap(rows, q)[0]

    def quantile_and_gap(self, rows: Array, q: Array) -> tuple[Array, Array]:
        in_gap = np.zeros(len(rows), bool)
        if self.density.discrete:
            return self.density.target(np.ceil(self._invert(rows, q * (1 - 1e-12))[0] - 0.5)), in_gap
        value, height = self._invert(rows, q)
        tail = np.minimum(q, 1 - q)
        if (thin := np.flatnonzero(height * self.spread[rows] < 1e-3 * tail)).size:
            # In a gap the answer leaps when q barely moves. In a tail it moves in step.
            steps = (-1e-6, -1e-9, 1e-9, 1e-6)
            far, before, after, beyond = (self._invert(rows[thin], (q + step * tail)[thin])[0] for step in steps)
            in_gap[thin] = after - before > np.maximum(0.1 * (beyond - far), 1e-6 * self.core_width[rows[thin]])
            value[thin] = np.where(in_gap[thin], (before + after) / 2, value[thin])
        return value, in_gap

    def sampler(self, row: int) -> Callable[[Array], Array]:
        """A quick stand-in for the quantiles of one row, which is linear on 1/512 of each piece."""
        pieces = self.ordered[self.ordered.row == row]
        steps = np.array([0.0, 1.0]) if self.density.discrete else np.linspace(0, 1, 513)
        within = chebyshev.basis(steps, RULE.size + 1).T @ RULE.to_integral @ self._heights[:, pieces.shape]
        shares = np.maximum.accumulate(np.clip(within / within[-1], 0, 1)) * pieces.probability
        levels = (np.cumsum(pieces.probability) - pieces.probability + shares).T.ravel()
        places = (pieces.low + steps[:, None] * pieces.width).T.ravel()
        return lambda q: (np.round if self.density.discrete else np.asarray)(np.interp(q, levels, places))

    def _invert(self, rows: Array, q: Array) -> tuple[Array, Array]:
        """Where the cumulative probability reaches q, and the density there."""
        index = self._locate(rows, q, self.below)
        short = q - self.below[index]
        if (upper := q > 1 - 1e-5).any():  # a sum that is nearly 1 has no digits for the upper tail
            from_top = -self._running(self.ordered.probability, downward=True)
            index = np.where(upper, self._locate(rows, q - 1, from_top), index)
            short = np.where(upper, q - 1 - from_top[index], short)
        piece = self.ordered[index]
        heights = self._heights[:, piece.shape]
        cumulative = _CUMULATIVE @ heights
        goal = np.clip(short / piece.probability, 0, 1) * cumulative[-1]
        node, column = np.clip((cumulative < goal).sum(axis=0), 1, RULE.size - 1), np.arange(len(q))
        (low, high), (before, after) = RULE.nodes[[node - 1, node]], cumulative[[node - 1, node], column]
        start = low + (high - low) * np.clip(np.nan_to_num((goal - before) / (after - before)), 0, 1)
        integral, coefficients = RULE.to_integral @ heights, RULE.to_coefficients @ heights
        integral[0] -= goal
        t = chebyshev.rising_root(integral, coefficients, low, high, start)
        height = np.maximum(heights[node - 1, column], heights[node, column]) / cumulative[-1]
        height = np.where(np.abs(t - 0.5) < 0.5 - 1e-10, height, 0)  # a gap may begin where a piece ends
        return piece.low + t * piece.width, height * piece.probability / piece.width

    def _partial(self, rows: Array, values: Array) -> tuple[Array, Pieces, Array]:
        """The index of the piece that each value falls in, that piece, and the fraction of it below the value."""
        if self.density.values is not None:
            values = np.searchsorted(self.density.values, values, side="right") - 0.5
        elif self.density.discrete:
            values = np.floor(values) + 0.5
        index = self._locate(rows, values, self.ordered.low)
        piece = self.ordered[index]
        return index, piece, np.clip((values - piece.low) / piece.width, 0, 1)

    def _integral_to(self, heights: Array, t: Array) -> Array:
        return (t > 0) * chebyshev.evaluate(RULE.to_integral @ heights, chebyshev.basis(t, RULE.size + 1))

    def pdf(self, rows: Array, values: Array) -> Array:
        return normalised(self.density, self.density.landmarks(), self.integrals.log_total, rows, values)

    def cdf(self, rows: Array, values: Array) -> Array:
        index, piece, t = self._partial(rows, values)
        heights = self._heights[:, piece.shape]
        return self.below[index] + piece.probability * self._integral_to(heights, t) / (RULE.weights @ heights)

    def moment_between(self, rows: Array, low: Array, high: Array, about: Array) -> Array:
        """E[target - about], counting only where low < target <= high. There is one query for each row."""
        pieces = self.ordered[:-1]
        ends = [self._partial(rows, end) for end in (low, high)]
        place, query = np.arange(len(pieces)), pieces.row
        whole = (place >= ends[0][0][query]) & (place < ends[1][0][query])
        moments = pieces.probability * (pieces.origin - about[query] + pieces.mean)
        result = np.bincount(query, np.where(whole, moments, 0), self.count)
        for sign, (_, piece, t) in zip((-1, 1), ends, strict=True):
            heights = self._heights[:, piece.shape]
            lever = piece.origin - about + (NODES - 0.5) * piece.width * (piece.sd > 0)
            result += sign * piece.probability * self._integral_to(heights * lever, t) / (RULE.weights @ heights)
        return result


def normalised(density: Density, marks: Landmarks, log_totals: Array, rows: Array, values: Array) -> Array:
    """The normalised density at values of the target. It is not evaluated outside its support."""
    if density.values is not None:
        matches = OPERATIONS["close"](values, density.values[:, None])
        values = np.where(matches.any(axis=0), matches.argmax(axis=0), np.nan)
    rows = rows[:1] if density.count == 1 else rows
    inside = (values >= marks.low[rows]) & (values <= marks.high[rows]) & np.isfinite(values)
    if density.discrete:
        inside &= values % 1 == 0
    out, chosen = np.zeros(len(values)), slice(None) if inside.all() else inside
    if len(values := values[chosen]):
        rows, values = (rows, values[:, None]) if density.count == 1 else (rows[chosen], values[None])
        log = density.log(Points.at(rows, values)) - log_totals[rows]
        out[chosen] = np.exp(np.fmax(log, -np.inf)).ravel()
    return out


def _pieces(density: Density, integrals: Integrals) -> Pieces:
    probability = integrals.share * integrals.panels.moments[0] / integrals.total[integrals.panels.row]
    held = probability > 0
    panels, probability = integrals.panels[held], probability[held]
    width, (mean, square) = panels.width, panels.moments[1:] / panels.moments[0]
    sd = np.sqrt(np.maximum(square - mean**2, 0)) * width
    middle = panels.low + width / 2
    mean = mean * width + (panels.low - middle + width / 2)
    pieces = Pieces(panels.row, panels.low, panels.high, probability, mean, middle, sd, panels.shape)
    if not density.discrete:
        return pieces
    counted = is_counted(density, pieces) & (pieces.shape > 0)
    short = pieces[counted]
    heights = np.hstack(integrals.heights)[:, short.shape]
    node, which = np.nonzero(heights)
    low, none = short.low[which] + node, np.zeros(len(node))
    probability = (heights * (short.probability / heights.sum(axis=0)))[node, which]
    atoms = Pieces(short.row[which], low, low + 1, probability, none, density.target(low + 0.5), none, 0 * node)
    return Pieces.join([pieces[~counted], atoms[probability > 0]])
