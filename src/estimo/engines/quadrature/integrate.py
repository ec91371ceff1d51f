"""Refining panels until each row's integral is known."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from estimo.engines.quadrature.brinks import Brinks
from estimo.engines.quadrature.density import Density, Fault, Points, flag
from estimo.engines.quadrature.ends import Caps
from estimo.engines.quadrature.layout import Layout, lay_out
from estimo.engines.quadrature.panels import (
    ROUNDING,
    RULE,
    Panels,
    batches,
    ceiling,
    divide,
    is_counted,
    least_width,
    limit_memory,
    nodes_of,
    row_maximum,
    sample,
    window,
    with_halving,
)
from estimo.inputs import Array

TOLERANCE = 2e-10
"""For each panel, relative to its row. The estimate is that of interpolation, which far exceeds that of the sum."""
Weight = Callable[[Points], tuple[Array | None, Array]]
"""Gives the logarithm of a factor that could overflow, if there is one, and the other factor."""

_MOST_ROUNDS = 250
_NOISY = 3e-8
"""An estimated error from rounding, of which up to a tenth reaches a moment."""
_FINE_CUTS = ((np.arange(2047) + 1 + np.sin(np.arange(2047) ** 2) / 3) / 2048)[:, None]
"""Uneven, so that they cannot fall into step with the rounding."""
_FEWEST_SMOOTHED = 2**16
"""Fewer integers than this are summed one by one. Over more, the sum equals the integral to ten digits."""
_FUNCTIONALS = np.vstack(
    [RULE.weights * (RULE.nodes - 0.5) ** power for power in range(3)] + [RULE.to_coefficients[-3:]]
)


@dataclass
class Measured(Panels):
    """Panels with what their nodes show. Heights are in units of exp(top), and places in widths from the middle."""

    top: Array
    moments: Array
    """The mean height times the place to the powers 0, 1 and 2."""
    size: Array
    """The mean absolute height."""
    error: Array
    excess: Array
    """How far above `top` the log density might rise unseen."""
    cuts: Array
    """The fractions at which to divide it. NaN if it is final."""
    undefined: Array
    shape: Array
    """Its column among the heights at the nodes. Column 0 is level."""


@dataclass
class Integrals:
    panels: Measured
    share: Array
    """What a panel's heights are multiplied by, to give masses in units of exp(log_unit)."""
    log_unit: Array
    total: Array
    size: Array
    """The integral of the absolute value."""
    error: Array
    """Relative to the total, each panel's error weighted as it bears on the moments asked for."""
    fault: Array
    heights: list[Array]

    @property
    def log_total(self) -> Array:
        return self.log_unit + np.log(self.total)


def integrate(density: Density, order: int = 0, tolerance: float = TOLERANCE) -> Integrals:
    """Resolve each row, well enough for its moments up to `order`."""
    layout = lay_out(density, order, tolerance)
    result = refine(density, layout, order, tolerance)
    result.fault[(result.fault == Fault.NONE) & ~(result.total > 0)] = Fault.IMPOSSIBLE
    result.log_unit[layout.is_point] = -np.inf
    return result


def without_noise(density: Density, integrals: Integrals, order: int) -> Integrals:
    """The same from so many more nodes, where a vast log density is coarsely rounded, that the errors average out."""
    is_noisy = (integrals.error > _NOISY) & (integrals.fault == Fault.NONE)
    if density.discrete or density.is_costly or not is_noisy.any():
        return integrals
    found, layout = integrals.panels, lay_out(density, order, TOLERANCE)
    is_heavy = is_noisy[found.row] & (integrals.share * found.size > 1e-3 * integrals.size[found.row])
    limit_memory(is_heavy.sum() * len(_FINE_CUTS), density.count)
    is_cap = found.shape == 0
    fine = divide(density, found[is_heavy & ~is_cap], _FINE_CUTS, layout.kinks[:0])
    layout = replace(layout, panels=Panels.join([found[~is_heavy & ~is_cap], fine]), fault=integrals.fault)
    return refine(density, layout, order, np.inf)


def refine(density: Density, layout: Layout, order: int, tolerance: float, weight: Weight | None = None) -> Integrals:
    """Divide panels until they are resolved. With a `weight`, of either sign, it is the product that is integrated."""
    count, fault = density.count, layout.fault.copy()
    heights, brinks = [np.ones((RULE.size, 1))], Brinks(density)
    parts = [_measure_caps(layout.caps, weight)]
    fresh, finished, measured = layout.panels, [], 0
    previous, stalls = np.full(count, np.inf), np.zeros(count, int)
    for round_number in range(_MOST_ROUNDS + 1):
        measured += len(fresh)
        limit_memory(measured, count)
        parts += [
            _measure(density, batch, weight, tolerance, heights, brinks) for batch in batches(fresh) if len(batch)
        ]
        panels = Measured.join(parts)
        row = panels.row
        log_unit, share, size, bearing = _weigh(panels, count, order)
        excess = panels.excess + layout.unseen_rise(panels)
        unseen = np.where(excess > 1, panels.width * np.exp(panels.top + excess - log_unit[row]), 0)
        # No division gets below the rounding of a large logarithm.
        reducible = panels.error > np.minimum(ROUNDING / 2 * np.abs(panels.top), 0.5) * panels.size
        error = np.maximum(share * panels.error * reducible, unseen) * bearing / size[row]
        wanted = (error > tolerance) & ~np.isnan(panels.cuts[0])
        # Rounding noise in the density shows as an error that is small and that dividing does not reduce.
        outstanding = np.bincount(row, np.where(wanted, error, 0), count)
        stalls = np.where((outstanding < 1e-3) & (outstanding > 0.7 * previous), stalls + 1, 0)
        stalls[row[wanted & (panels.error >= panels.size)]] = 0
        previous = outstanding
        exhausted = (outstanding > 0) & (
            (np.bincount(row, minlength=count) > density.most_panels) | (round_number == _MOST_ROUNDS)
        )
        fault = flag(fault, exhausted, Fault.IMPRECISE)
        busy = ((outstanding > 0) & (stalls < 3) & ~exhausted)[row]
        if not busy.any():
            finished.append(panels)
            break
        finished.append(panels[~busy])
        parts, parents = [panels[busy & ~wanted]], panels[busy & wanted]
        fresh = divide(density, parents, parents.cuts, layout.kinks)
    if len(finished) > 1:
        panels = Measured.join(finished)
        log_unit, share, size, bearing = _weigh(panels, count, order)
    row, peak = panels.row, row_maximum(panels.row, panels.top, count)
    # A density that turns undefined while it is still high has lost mass; one that has died away has not.
    fault[row[panels.undefined & ((panels.top >= peak[row] - 20) & (panels.top > -np.inf))]] = Fault.UNDEFINED
    fault[brinks.rows_above(peak - 20)] = Fault.UNDEFINED
    error = np.bincount(row, share * panels.error * bearing, count) / size
    return Integrals(
        panels, share, log_unit, np.bincount(row, share * panels.moments[0], count), size, error, fault, heights
    )


def _weigh(panels: Measured, count: int, order: int) -> tuple[Array, Array, Array, Array | float]:
    """Each row's unit, each panel's share of it, each row's size, and how much a panel's error counts."""
    row, width = panels.row, panels.width
    log_box = panels.top + np.log(width)
    log_unit = np.maximum(row_maximum(row, log_box, count), -1e308)
    share = np.exp(log_box - log_unit[row])
    mass = share * panels.size
    size = np.maximum(np.bincount(row, mass, count), 1e-300)
    if not order:
        return log_unit, share, size, 1.0
    middle = panels.low + width / 2
    distance = np.abs(middle - (np.bincount(row, mass * middle, count) / size)[row]) + width / 4
    spread = np.bincount(row, mass * distance, count) / size
    return log_unit, share, size, np.fmin(1 + distance / spread[row], 1e100) ** order


def _measure_caps(caps: Caps, weight: Weight | None) -> Measured:
    none = np.zeros(len(caps))
    level, top = none + 1, caps.log_height
    if weight and len(caps):
        log, factor = weight(Points.at(caps.row, (caps.low + caps.width / 2)[None]))
        level, top = factor[0], top if log is None else top + log[0]
    sums = np.outer([1, 0, 1 / 12], level), np.abs(level), caps.doubt * np.abs(level)
    final = np.full((3, len(caps)), np.nan)
    return Measured(caps.row, caps.low, caps.high, top, *sums, none, final, none > 0, none.astype(np.intp))


def _measure(
    density: Density, panels: Panels, weight: Weight | None, tolerance: float, store: list[Array], brinks: Brinks
) -> Measured:
    points = nodes_of(density, panels)
    log, top, undefined = sample(density, panels, points)
    if not weight:
        brinks.note(panels, log)
    log_factor, factor = weight(points) if weight else (None, None)
    if log_factor is not None:
        log = np.where(log > -np.inf, log + log_factor, log)
        top = log.max(axis=0)
    height = log - np.maximum(top, -1e308)
    np.exp(height, out=height)
    if weight:
        height = np.where(height == 0, 0, height * factor)
    sums = _FUNCTIONALS @ height
    size = RULE.weights @ np.abs(height) if weight else sums[0].copy()
    error = np.abs(sums[3:]).sum(axis=0)
    if tolerance < 1e-12:  # right at every node is right for any part of the row, however small
        error[error < 1e-12 * np.abs(height).min(axis=0) * (not weight)] = 0
    # What barely falls short is halved. The rest is quartered, after cutting away the parts that hold nothing.
    cuts, excess = np.full((3, len(panels)), 0.5), np.zeros(len(panels))
    rough = np.flatnonzero(error > 1e-6 * size)
    if rough.size and weight:
        cuts[:, rough] = [[0.25], [0.5], [0.75]]
    elif rough.size:
        log = log[:, rough]
        excess[rough] = ceiling(log, top[rough]) - top[rough]
        start, stop = window(log > top[rough] - 30, margin=1)
        first = np.where((start > 0) & (stop - start < 0.6), start, start + (stop - start) / 4)
        last = np.where((stop < 1) & (stop - start < 0.6), stop, stop - (stop - start) / 4)
        around = np.array([first, (start + stop) / 2, last])
        cuts[:, rough] = np.where(excess[rough] > 30, with_halving(around, start, stop), around)
        cuts[:, rough[top[rough] - log.min(axis=0) < 32 * ROUNDING * np.abs(top[rough])]] = np.nan  # all rounding
    final = panels.width < 2 * least_width(density, panels)
    if density.discrete:
        counted = is_counted(density, panels)
        sums[0, counted], size[counted] = (
            part[:, counted].sum(axis=0) / panels.width[counted] for part in (height, np.abs(height))
        )
        error = np.where(counted, 0, np.where(panels.width < _FEWEST_SMOOTHED, np.maximum(size, error), error))
        final, excess[counted] = final | counted, 0
    cuts[:, final] = np.nan
    shape = sum(block.shape[1] for block in store) + np.arange(len(panels))
    store.append(height)
    return Measured(panels.row, panels.low, panels.high, top, sums[:3], size, error, excess, cuts, undefined, shape)
