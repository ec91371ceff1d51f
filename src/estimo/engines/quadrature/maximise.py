"""The highest point of each row, by branch and bound over panels."""

from dataclasses import dataclass

import numpy as np

from estimo.engines.quadrature import chebyshev
from estimo.engines.quadrature.brinks import Brinks
from estimo.engines.quadrature.density import Answer, Density, Fault, Points, flag
from estimo.engines.quadrature.layout import Layout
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
    ordering,
    row_maximum,
    row_minimum,
    sample,
    window,
    with_halving,
)
from estimo.inputs import Array

_MOST_ROUNDS = 80
_NEEDLE = 1e-7
"""In a panel so narrow beside its distance from 0, the heights may show the rounding of the place."""
_END_SLOPES = chebyshev.basis(np.array([0.0, 1.0]), RULE.size - 1).T @ RULE.to_slope


@dataclass
class _Summits(Panels):
    """Candidates. Each is a point, with low = high, or a level stretch."""

    height: Array
    noise: Array
    reach: Array
    """The width of the panel in which it was found."""
    spread: Array
    is_turning: Array
    doubt: Array
    """How far off its place may be."""


def maximise(density: Density, layout: Layout, noise: Array | None = None, unit: Array | None = None) -> Answer:
    """Of equally high points, the middle of the first stretch is taken.

    `noise` bounds each row's own error. With a `unit`, a row is imprecise if its summit is in doubt on that scale.
    """
    count, fault = density.count, layout.fault.copy()
    best, breadth = np.full(count, -np.inf), np.zeros(count)
    spikes = layout.caps[~np.isnan(layout.caps.peak)]
    none = np.zeros(len(spikes))
    found = [_Summits(spikes.row, spikes.peak, spikes.peak, none + 1e308, none, none, none, none > 0, none)]
    best[spikes.row] = 1e308
    panels, broken, brinks = layout.panels, np.full(count, -np.inf), Brinks(density)
    needles = []
    for round_number in range(_MOST_ROUNDS + 1):
        if not len(panels):
            break
        limit_memory(len(panels), count)
        samples = [sample(density, batch, nodes_of(density, batch)) for batch in batches(panels)]
        log, top, undefined = (np.concatenate(part, axis=-1) for part in zip(*samples, strict=True))
        brinks.note(panels, log)
        if (thin := (panels.width < _NEEDLE * np.abs(panels.low)) & (top > -np.inf)).any():
            tips = panels.low[thin] + RULE.nodes[log[:, thin].argmax(axis=0)] * panels.width[thin]
            needles.append((panels.row[thin], tips, top[thin]))
        best = np.maximum(best, row_maximum(panels.row, top, count))
        fuzz = ROUNDING * (1 + np.abs(top)) + (0 if noise is None else noise[panels.row])
        live = (top > -np.inf) & (ceiling(log, top) + layout.unseen_rise(panels) + 8 * fuzz >= best[panels.row])
        if (near := ~live & (top > best[panels.row] - 1e-6)).any():  # beside a sliver of a panel, they set the scale
            np.maximum.at(
                breadth, panels.row[near], panels.width[near] * (RULE.weights @ np.exp(log[:, near] - top[near]))
            )
        panels, log, top, fuzz, undefined = panels[live], log[:, live], top[live], fuzz[live], undefined[live]
        log = log - top
        spread = panels.width * (RULE.weights @ np.exp(log))
        np.maximum.at(breadth, panels.row, np.where(top > best[panels.row] - 1, spread, 0))
        crowded = np.bincount(panels.row, minlength=count) > density.most_panels
        fault = flag(fault, crowded, Fault.IMPRECISE)
        last = crowded[panels.row] | (panels.width < 2 * least_width(density, panels)) | (round_number == _MOST_ROUNDS)
        examine = _examine_integers if density.discrete else _examine
        done, summits = examine(density, panels, log, top, fuzz, last, spread)
        found.append(summits)
        np.maximum.at(broken, panels.row[done & undefined], top[done & undefined])
        start, stop = window(log[:, ~done] == 0, margin=2)
        cuts = with_halving(np.array([start, (start + stop) / 2, stop]), start, stop)
        panels = divide(density, panels[~done], cuts, layout.kinks)
    fault[(fault == Fault.NONE) & (best == -np.inf)] = Fault.IMPOSSIBLE
    fault[broken > best - 1] = fault[brinks.rows_above(best - 1)] = Fault.UNDEFINED
    answer = _choose(density, _Summits.join(found), breadth, fault, unit)
    if needles and noise is None and not density.discrete:
        rows, tips, top = map(np.concatenate, zip(*needles, strict=True))
        is_far = np.abs(tips - answer.value[rows]) > np.maximum(_NEEDLE * np.abs(tips), 3 * breadth[rows])
        if (rivals := np.flatnonzero(is_far & (answer.fault[rows] == Fault.NONE))).size:
            rows, tips, top = rows[rivals], tips[rivals], top[rivals]
            answer.fault[rows[_may_reach(density, rows, tips, top, best[rows])]] = Fault.IMPRECISE
    return answer


def _may_reach(density: Density, rows: Array, tips: Array, top: Array, best: Array) -> Array:
    """Whether a peak is so narrow that only the spacing of floats may have kept it below the best."""
    beside = density.log(Points.at(rows, tips + np.array([[-4], [4]]) * np.spacing(tips))) + np.zeros((2, 1))
    doubt = np.fmin.reduce(top - beside, axis=0)
    # A peak that falls between two floats can be far higher than it seems.
    return (top + doubt * (1 + doubt) > best) & (doubt > 1e-9 + 64 * ROUNDING * np.abs(top))


def _examine(
    density: Density, panels: Panels, log: Array, top: Array, fuzz: Array, last: Array, spread: Array
) -> tuple[Array, _Summits]:
    """Which panels show their highest point clearly, and those points."""
    depth, tail = -log.min(axis=0), RULE.tail(log)
    # What is nearly resolved may be resolved but for rounding, which a very short panel measures.
    if (doubtful := np.flatnonzero((tail > 1e-12 * depth + 2 * fuzz) & (tail < 1e-6 * depth) & (depth < 1e4))).size:
        near = panels[doubtful]
        start = near.low + 0.9 * near.width * np.clip(RULE.nodes[log[:, doubtful].argmax(axis=0)], 0.01, 1)
        short = Panels(near.row, start, start + np.maximum(1e-5 * near.width, 256 * least_width(density, near)))
        fine, fine_top, _ = sample(density, short, nodes_of(density, short))
        fuzz[doubtful] += 4 * np.nan_to_num(RULE.tail(fine - fine_top), posinf=0.0)
    rise = np.diff(log, axis=0)
    has_valley = ((np.minimum.accumulate(rise, axis=0) < -4 * fuzz) & (rise > 4 * fuzz)).any(axis=0)
    level = depth <= 4 * fuzz
    clear = (tail <= 1e-12 * depth + 2 * fuzz) & (depth < 1e4) & ~has_valley
    done = clear | level | last
    node = log.argmax(axis=0)
    t, gain = RULE.nodes[node].round(12), np.zeros(len(panels))
    slopes, slack = _END_SLOPES @ log, 100 * (tail + fuzz / 4)
    at_end = ((node == 0) & (slopes[0] <= slack)) | ((node == RULE.size - 1) & (slopes[1] >= -slack))
    turning = clear & ~level & ~at_end
    if turning.any():
        values, node = log[:, turning], node[turning]
        low, high = RULE.nodes[np.maximum(node - 1, 0)], RULE.nodes[np.minimum(node + 1, RULE.size - 1)]
        t[turning] = chebyshev.rising_root(-RULE.to_slope @ values, -RULE.to_curvature @ values, low, high, t[turning])
        gain[turning] = chebyshev.evaluate(RULE.to_coefficients @ values, chebyshev.basis(t[turning], RULE.size))
    polynomials = chebyshev.basis(t, RULE.size - 1)
    slope, curvature = (chebyshev.evaluate(matrix @ log, polynomials) for matrix in (RULE.to_slope, RULE.to_curvature))
    doubt = panels.width * 30 * (tail + ROUNDING * (1 + np.abs(top))) / (np.abs(slope) + np.abs(curvature))
    # A level end that curves upwards is a valley, with summits nearer than the next node.
    done &= last | level | ~(at_end & (np.abs(slope) <= slack) & (curvature > 300 * slack))
    point = np.where(t == 1, panels.high, panels.low + t * panels.width)
    low, high = np.where(level, panels.low, point), np.where(level, panels.high, point)
    blur = fuzz + np.where(clear, tail + 2.0**-46 * np.abs(slopes).max(axis=0), 0)
    return done, _Summits(panels.row, low, high, top + gain, blur, panels.width, spread, turning, doubt)[done]


def _examine_integers(
    density: Density, panels: Panels, log: Array, top: Array, fuzz: Array, last: Array, spread: Array
) -> tuple[Array, _Summits]:
    counted = is_counted(density, panels)
    level = ~counted & (last | ((log.min(axis=0) >= -4 * fuzz) & (panels.width > 2**16)))
    node, which = np.nonzero((log >= -4 * fuzz) & counted)
    index = np.r_[which, np.flatnonzero(level)]
    low = panels.low[index] + np.r_[node, np.zeros(level.sum())]
    high, none = np.where(level[index], panels.high[index], low + 1), np.zeros(len(index))
    return counted | level, _Summits(panels.row[index], low, high, top[index], fuzz[index], none, none, none > 0, none)


def _choose(density: Density, summits: _Summits, breadth: Array, fault: Array, unit: Array | None) -> Answer:
    count, row = density.count, summits.row
    surely = row_maximum(row, summits.height - 2 * summits.noise, count)
    summits = summits[summits.height + 2 * summits.noise >= surely[row]]
    summits = summits[ordering(summits.row, summits.low)]
    row = summits.row
    # Neighbouring panels report the same summit. Only the first group of neighbours in a row is kept.
    gap = summits.low[1:] - summits.high[:-1]
    apart = gap > 0.01 * (summits.reach[1:] + summits.reach[:-1])
    near = np.flatnonzero(~apart & (gap > 0) & (row[1:] == row[:-1]))
    if near.size and not density.discrete:
        middle = (summits.high[near] + summits.low[near + 1])[None] / 2
        floor = np.minimum(*((summits.height - 4 * summits.noise)[at] for at in (near, near + 1)))
        apart[near] = (density.log(Points.at(row[near], middle)) + 0 * middle)[0] < floor  # a valley lies between
    apart &= gap > 1e-10 * np.abs(summits.low[1:])
    group = np.cumsum(np.r_[False, apart][: len(row)])
    is_first = group == group[np.searchsorted(row, row)]
    several = np.bincount(row[~is_first], minlength=count) > 0
    summits, row = summits[is_first], row[is_first]
    low, high = row_minimum(row, summits.low, count), row_maximum(row, summits.high, count)
    level = np.bincount(row, summits.width, count)
    if density.discrete:
        value, is_level = density.target(np.ceil((low + high) / 2 - 0.5)), level > 1
    else:
        value, is_level = low + (high - low) / 2, (level > 1e-3 * breadth) & (level > 1e-10 * np.abs(high))
        # A turning point is known far better than the heights can tell it from its neighbour's end.
        exact = np.flatnonzero(summits.is_turning & ~is_level[row])
        value[row[exact]] = summits.low[exact]
    fault[(several | is_level) & (fault == Fault.NONE)] = Fault.NOT_UNIQUE
    flat = summits[(summits.doubt > 1e-9 * np.maximum(np.abs(value), breadth)[row]) & ~is_level[row]]
    if unit is not None:  # the doubt is about ten times the error
        vague = flat.row[flat.is_turning & (flat.doubt > 1e-7 * np.maximum(np.abs(value), unit)[flat.row])]
        fault[vague] = np.maximum(fault[vague], Fault.IMPRECISE)
    elif len(flat):
        value[flat.row] = _polish(density, flat.row, value[flat.row], flat.reach / 20)
    return Answer(value, np.bincount(row, summits.spread, count) / 3, fault)


def _polish(density: Density, rows: Array, start: Array, reach: Array) -> Array:
    """The heights barely show where a summit without curvature lies, but the sign of the slope does."""
    marks = density.landmarks()
    low, high = np.maximum(start - reach, marks.low[rows]), np.minimum(start + reach, marks.high[rows])
    bracketed = (density.slope(rows, low) > 0) & (density.slope(rows, high) < 0)
    first = chebyshev.bisect(lambda s: density.slope(rows, s) <= 0, low, high)
    last = chebyshev.bisect(lambda s: density.slope(rows, s) < 0, low, high)
    return np.where(bracketed, (first + last) / 2, start)
