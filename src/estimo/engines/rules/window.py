"""The most probable window of a given width, which is the optimum of the hit-or-miss cost."""

import numpy as np

from estimo.engines.quadrature.chebyshev import bisect
from estimo.engines.quadrature.density import Answer, Density, Fault, Points, flag
from estimo.engines.quadrature.distribution import ACCURACY, Distribution
from estimo.engines.quadrature.panels import NODES, keys, ordering, row_maximum, row_minimum
from estimo.engines.rules.summaries import mode
from estimo.inputs import Array

_TIE = 1e-11


def best_window(delta: float, density: Density) -> Answer:
    posterior = Distribution(density)
    fault, width = posterior.fault, posterior.core_width
    if density.discrete:
        rows, centre, mass, is_level = _windows_of_atoms(posterior, delta)
        pieces = posterior.pieces
        smoothed = np.bincount(pieces.row, pieces.probability * (pieces.width > 1), density.count) > 1e-6
        fault = flag(fault, smoothed, Fault.IMPRECISE)
    else:
        rows, centre, mass, is_level = _turning_windows(posterior, delta)
    best = np.flatnonzero(mass >= row_maximum(rows, mass, density.count)[rows] * (1 - _TIE))[::-1]
    value = np.full(density.count, np.nan)
    value[rows[best]] = centre[best]
    fault = flag(fault, np.bincount(rows[best], 1 + is_level[best], density.count) > 1, Fault.NOT_UNIQUE)
    if not density.discrete and (narrow := delta < 1e-6 * width).any():
        # The two ends of so narrow a window barely differ in height, but it must hold the mode.
        peak, _, peak_fault = mode(density)
        value = np.where(narrow, np.clip(value, peak - delta, peak + delta), value)
        fault = np.where(narrow, np.maximum(peak_fault, posterior.fault), fault)
    return Answer(value, width, fault)


def _windows_of_atoms(posterior: Distribution, delta: float) -> tuple[Array, Array, Array, Array]:
    """A window that starts at each value of the target, centred on the values that it holds."""
    atoms = posterior.ordered[:-1]
    reach = atoms.origin + 2 * delta + 1e-12 * (np.abs(atoms.origin) + delta)
    last = np.searchsorted(keys(atoms.row, atoms.origin), keys(atoms.row, reach), side="right") - 1
    mass = posterior.below[last] + atoms.probability[last] - posterior.below[:-1]
    is_widest = np.r_[True, last[1:] != last[:-1]][: len(last)]
    centre = (atoms.origin + atoms.origin[last]) / 2
    return atoms.row[is_widest], centre[is_widest], mass[is_widest], np.zeros(is_widest.sum(), bool)


def _turning_windows(posterior: Distribution, delta: float) -> tuple[Array, Array, Array, Array]:
    """The windows that stop gaining mass as they slide right, and whether each can slide on without loss."""
    density, pieces = posterior.density, posterior.pieces
    marks = density.landmarks()
    offset = np.array([[-delta], [delta]])

    def trend(rows: Array, centre: Array) -> Array:
        """1 where the right end is higher than the left, -1 where it is lower, and 0 where they are level."""
        ends = centre + offset
        log = density.log(Points(rows, centre, offset + 0 * centre, ends))
        left, right = np.where((ends >= marks.low[rows]) & (ends <= marks.high[rows]), np.fmax(log, -np.inf), -np.inf)
        rounding = 2.0**-51 * np.nan_to_num(np.minimum(np.abs(left), np.abs(right)), posinf=0.0)
        return (right - left > rounding) * 1 - (left - right > rounding)

    nodes = pieces.low + NODES[::2] * pieces.width
    centre = np.vstack([nodes - delta, nodes + delta])
    rows, centre = np.tile(pieces.row, len(centre)), centre.ravel()
    sign = trend(rows, centre)
    # A window that only touches the mass from the left can only gain, and one from the right only lose.
    present = np.unique(pieces.row)
    first = row_minimum(pieces.row, pieces.low, posterior.count)[present]
    last = row_maximum(pieces.row, pieces.high, posterior.count)[present]
    rows, centre = np.r_[rows, present, present], np.r_[centre, first - 2 * delta, last + 2 * delta]
    sign = np.r_[sign, np.ones(len(present)), -np.ones(len(present))]
    order = ordering(rows, centre)
    order = order[sign[order] != 0]
    turns = np.flatnonzero((sign[order[:-1]] > 0) & (sign[order[1:]] < 0))
    rows, low, high = rows[order[turns]], centre[order[turns]], centre[order[turns + 1]]
    both, level = np.tile(rows, 2), np.repeat([1, 0], len(rows))
    start, stop = bisect(lambda e: trend(both, e) < level, np.tile(low, 2), np.tile(high, 2), steps=64).reshape(2, -1)
    centre = start + (stop - start) / 2
    mass = posterior.cdf(rows, centre + delta) - posterior.cdf(rows, centre - delta)
    return rows, centre, mass, stop - start > np.maximum(1e-4 * posterior.core_width[rows], ACCURACY * np.abs(centre))
