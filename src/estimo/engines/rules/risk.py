"""The estimate of least expected cost, for a cost given as a formula or a function."""

from dataclasses import dataclass

import numpy as np

from estimo.costs import Cost
from estimo.engines.quadrature.density import Answer, Density, Fault, Points, flag
from estimo.engines.quadrature.distribution import Distribution
from estimo.engines.quadrature.layout import Layout, by_row, no_caps
from estimo.engines.quadrature.maximise import maximise
from estimo.engines.quadrature.panels import Panels, ordering, ranks, row_maximum, row_minimum
from estimo.engines.rules.expected import FINE, ROUGH, Risk
from estimo.inputs import Array

_LEVELS = np.r_[1e-13, 0.002, np.arange(1, 16) / 16, 0.998, 1 - 1e-13][:, None]
_STEPS = np.exp2(np.r_[0:8, 8:24:2, 24:100:12])[:, None]
_FIXED = np.r_[0, 0.5, np.outer([-1, 1], 10.0 ** np.array([-9, -3, -1, 0, 1, 3, 9])).ravel()][:, None]
"""Trial estimates for costs that are defined only far from the posterior's mass."""
_MOST_PEAKS = 64


def least_risk(cost: Cost, density: Density) -> Answer:
    """Try estimates at every scale roughly, then search finely beside the best."""
    posterior, count = Distribution(density, tolerance=1e-13), density.count
    every = np.broadcast_to(np.arange(count), (len(_LEVELS), count))
    quantiles = posterior.quantile(every.ravel(), (_LEVELS + 0 * every).ravel()).reshape(every.shape)
    quantiles[:, posterior.fault > Fault.NONE] = np.nan
    typical, median = quantiles[1:-1], quantiles[len(quantiles) // 2]
    spread = np.fmax(posterior.core_width, (typical[-5] - typical[4]) / 4)
    marks = density.landmarks()
    hull = density.target(np.array([marks.low, marks.high]))
    rows, trials = _trials(posterior, typical, spread, hull)
    references, usual = _references(cost, typical, rows, trials)
    extent = np.clip(quantiles[[0, -1]], median - 1e3 * spread, median + 1e3 * spread)
    risk = Risk(cost, density, references[1:], usual, extent)
    fault = np.maximum(posterior.fault, risk.fault)
    usable = fault[rows] == Fault.NONE
    rows, trials = rows[usable], trials[usable]
    rough, size = risk(rows, trials, ROUGH)
    diverges = np.bincount(rows, (rough < np.inf) & (trials == references[0, rows]), count) == 0
    promising, allowed, runaway = _promising(rows, trials, rough, size, typical, hull)
    fault = flag(flag(fault, diverges, Fault.NO_MOMENT), runaway, Fault.NO_MINIMUM)
    promising &= fault[rows] == Fault.NONE
    least = row_minimum(rows[promising], rough[promising], count)
    panels = Panels(rows[:-1], trials[:-1], trials[1:])[(promising[:-1] | promising[1:]) & allowed[:-1] & allowed[1:]]
    unit = np.maximum(
        row_minimum(rows[promising], size[promising], count), 1e-6 * np.minimum(usual, np.abs(least) + 1e-300)
    )
    # The cost sees the target rounded to a float, which shows when the posterior is narrow beside its offset.
    noise = 2 * FINE + np.nan_to_num(np.spacing(np.abs(median)) / spread, posinf=0.0) * (not density.discrete)
    layout = Layout.given(panels, no_caps(), fault)
    value, _, found = maximise(_Merit(risk, least, unit, count), layout, noise, spread)
    if density.discrete:
        # A cost such as s != est rewards the target's own values alone, which no smooth search lands on.
        lowest = np.flatnonzero(promising & (rough == least[rows]))[::-1]
        exact, solved = np.full(count, np.nan), np.unique(rows[lowest])
        exact[rows[lowest]] = trials[lowest]
        beside = value + 1e-9 * np.maximum(np.abs(value), spread)
        at_exact, at_value, at_beside = (risk(solved, at[solved], FINE)[0] for at in (exact, value, beside))
        margin = 10 * FINE * unit[solved]
        better = solved[(at_exact < at_beside - margin) & (at_exact <= at_value + margin)]
        value[better], found[better] = exact[better], Fault.NONE
    return Answer(
        value,
        posterior.core_width,
        np.where(fault > Fault.NONE, fault, flag(found, risk.error > 1e3 * noise, Fault.IMPRECISE)),
    )


def _trials(posterior: Distribution, typical: Array, spread: Array, hull: Array) -> tuple[Array, Array]:
    """Estimates to try, by row and in order: across the posterior, at its peaks, then ever further out."""
    discrete, pieces = posterior.density.discrete, posterior.ordered[:-1]
    unit = np.maximum(spread, 1e-3) if discrete else np.where(spread > 0, spread, 1.0)
    unit = np.maximum(unit, 64 * np.spacing(np.abs(typical[0])))
    grid = np.vstack([typical, hull, typical[0] - unit * _STEPS, typical[-1] + unit * _STEPS, _FIXED + 0 * typical[0]])
    height = pieces.probability / pieces.width
    is_peak = (height > np.roll(height, 1) * (np.roll(pieces.row, 1) == pieces.row)) | discrete
    is_peak &= (height >= np.roll(height, -1) * (np.roll(pieces.row, -1) == pieces.row)) | discrete
    is_peak &= height > 1e-3 * row_maximum(pieces.row, height, posterior.count)[pieces.row]
    peaks = pieces[is_peak][_least(pieces.row[is_peak], -height[is_peak], _MOST_PEAKS)]
    rows = np.r_[np.tile(np.arange(posterior.count), len(grid)), peaks.row]
    trials = np.r_[grid.ravel(), peaks.origin + peaks.mean]
    order = ordering(rows, trials)
    order = order[np.isfinite(trials[order])]
    rows, trials = rows[order], trials[order]
    distinct = np.r_[True, (np.diff(rows) > 0) | (np.diff(trials) > 1e-9 * unit[rows[1:]] * (not discrete))]
    return rows[distinct[: len(rows)]], trials[distinct[: len(rows)]]


def _least(rows: Array, values: Array, count: int) -> Array:
    """The indices of the least values in each row, least first."""
    return ordering(rows, values)[ranks(np.bincount(rows))[1] < count]


def _references(cost: Cost, typical: Array, rows: Array, trials: Array) -> tuple[Array, Array]:
    """The three trials nearest each median at which the cost is defined, and the usual size of the cost there."""
    count = typical.shape[1]
    sizes = np.abs(cost(typical[1:-1:2, rows], trials)).mean(axis=0)
    nearest = _least(rows, np.where(np.isfinite(sizes), np.abs(trials - typical[len(typical) // 2, rows]), np.inf), 3)
    usual = np.bincount(rows[nearest], sizes[nearest], count) / 3
    references = np.vstack([by_row(rows[nearest], trials[nearest], count), np.full((3, count), np.nan)])[:3]
    return references, np.where((usual > 0) & (usual < np.inf), usual, 1.0)


def _promising(
    rows: Array, trials: Array, risk: Array, size: Array, typical: Array, hull: Array
) -> tuple[Array, Array, Array]:
    """The trials beside which the minimum may lie, those that it may reach, and the rows that have none."""
    count, (low, high) = typical.shape[1], hull[:, rows]
    inner = np.r_[False, rows[:-2] == rows[2:], False][: len(rows)]
    before, after = (np.where(inner, np.roll(risk, step), risk) for step in (1, -1))
    slack, rise = 10 * ROUGH * size, np.maximum(before, after) - risk
    # A minimum among the values that the target can take is kept, whatever the cost does beyond them.
    within, possible = (trials > low) & (trials < high), (trials >= low) & (trials <= high)
    is_best = within & (risk <= row_minimum(rows[possible], risk[possible], count)[rows])
    allowed = possible | (np.bincount(rows, is_best & (risk <= np.minimum(before, after)), count) == 0)[rows]
    # One amid the posterior's mass is given up only for a clearly better, since a cost may be periodic.
    central = (trials >= typical[0, rows]) & (trials <= typical[-1, rows])
    dips = central & (risk <= np.minimum(before, after)) & (rise > slack) & (rise < np.inf)
    eligible = allowed & (central | (risk < row_minimum(rows[dips], (risk - (rise + slack))[dips], count)[rows]))
    least = row_minimum(rows[eligible], risk[eligible], count)[rows]
    promising = eligible & inner & (risk <= np.minimum(before, after) + slack) & (risk - least <= rise + slack)
    return (
        promising & (risk < np.inf),
        allowed,
        np.bincount(rows, eligible & ~inner & (risk <= least + 1e-9 * size), count) > 0,
    )


@dataclass
class _Merit(Density):
    """The risk turned upside down, so that it can be maximised like a log density."""

    risk: Risk
    least: Array
    unit: Array
    count: int

    def log(self, points: Points) -> Array:
        rows = np.broadcast_to(points.rows, points.offset.shape)
        risk = self.risk(rows.ravel(), points.values.ravel(), FINE)[0].reshape(rows.shape)
        return (self.least[rows] - risk) / self.unit[rows]
