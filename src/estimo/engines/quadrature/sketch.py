"""A density whose values are integrals, as polynomials through a few of them."""

import numpy as np

from estimo.engines.quadrature import chebyshev
from estimo.engines.quadrature.density import Density, Points
from estimo.engines.quadrature.panels import ROUNDING, RULE, Panels, divide, nodes_of
from estimo.inputs import Array

_ACCURACY, _STEEPEST, _MOST_ROUNDS, _MOST_PIECES = 1e-12, 200, 8, 160
_QUARTERS = np.array([[0.25], [0.5], [0.75]])


class Sketch(Density):
    """Of one row. A piece follows the logarithm, or else the density itself. Elsewhere the integral is taken."""

    count = 1

    def __init__(self, density: Density, panels: Panels, floor: float) -> None:
        self._density, self.most_panels, found, highest = density, density.most_panels, [], -np.inf
        for _ in range(_MOST_ROUNDS):
            points = nodes_of(density, panels)
            log = np.broadcast_to(density.log(points), points.offset.shape)
            top, size = log.max(axis=0), np.abs(log).max(axis=0)
            highest, heights = np.fmax.reduce(top, initial=highest), np.exp(log - top)
            is_faint, limit = top < highest + np.log(floor), _ACCURACY + ROUNDING * size
            is_log = (RULE.tail(log - top) < limit) & (is_faint | (np.ptp(log, axis=0) < _STEEPEST))
            least = np.where(is_log, -np.inf, np.maximum(RULE.tail(heights) / (10 * _ACCURACY), 1e-4))
            coefficients = RULE.to_coefficients @ np.where(is_log, log - top, heights)
            # A density may fall to 0 at an end of a piece, but most of the piece must be of use.
            is_done = is_log | (least < np.sort(heights, axis=0)[3])
            found.append(np.vstack([panels.low, panels.high, top, least, coefficients])[:, is_done])
            rest = panels[~(is_done | is_faint) & np.isfinite(top)]
            if not 0 < 4 * len(rest) <= _MOST_PIECES:
                break
            panels = divide(density, rest, _QUARTERS, np.empty(0))
        pieces = np.hstack(found)
        self._pieces = pieces[:, np.argsort(pieces[0])]

    def log(self, points: Points) -> Array:
        x = points.values
        log = np.full(x.shape, np.nan)
        if self._pieces.size:
            pieces = self._pieces[:, np.maximum(np.searchsorted(self._pieces[0], x.ravel(), "right") - 1, 0)]
            low, high, top, least = pieces[:4]
            t = ((points.anchor - low.reshape(x.shape)) + points.offset).ravel() / (high - low)
            value = chebyshev.evaluate(pieces[4:], chebyshev.basis(np.clip(t, 0, 1), RULE.size))
            is_sure = (t >= 0) & (t <= 1) & (value > least)
            log = np.where(is_sure, top + np.where(least > 0, np.log(value), value), np.nan).reshape(x.shape)
        if (left := np.isnan(log)).any():
            anchor, offset, inside = (np.broadcast_to(part, x.shape)[left][None] for part in points[1:])
            log[left] = (
                self._density.log(Points(np.zeros(anchor.size, np.intp), anchor, offset, inside)) + 0 * offset
            )[0]
        return log
