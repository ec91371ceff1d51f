"""The estimate of least expected cost, for a cost given as a formula or a function."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from estimo.costs import Cost
from estimo.engines.quadrature.density import Answer, Density, Fault, Points, Repeated, Tilted
from estimo.engines.quadrature.distribution import Distribution
from estimo.engines.quadrature.integrate import TOLERANCE, refine
from estimo.engines.quadrature.layout import Layout, lay_out, no_caps
from estimo.engines.quadrature.maximise import maximise
from estimo.engines.quadrature.panels import Panels, in_runs, ordering, ranks, row_maximum
from estimo.engines.rules.summaries import flag
from estimo.inputs import Array
from estimo.models.calculus import solve
from estimo.models.expression import Expr, symbol
from estimo.models.features import EXACT, features
from estimo.models.programs import evaluate

_LEVELS = np.r_[0.002, np.arange(1, 16) / 16, 0.998][:, None]
_STEPS = np.exp2(np.r_[0:8, 8:24:2, 24:100:12])[:, None]
_FIXED = np.r_[0, 0.5, np.outer([-1, 1], 10.0 ** np.array([-9, -3, -1, 0, 1, 3, 9])).ravel()][:, None]
"""Trial estimates for costs that are defined only far from the posterior's mass."""
_ROUGH, _FINE = 1e-4, 1e-12
_PAIRS_AT_ONCE = 2048
P = TypeVar("P", bound=Panels)


def least_risk(cost: Cost, density: Density) -> Answer:
    posterior, count = Distribution(density), density.count
    every = np.broadcast_to(np.arange(count), (len(_LEVELS), count))
    typical = posterior.quantile(every.ravel(), (_LEVELS + 0 * every).ravel()).reshape(every.shape)
    typical[:, posterior.fault > Fault.NONE] = np.nan
    spread = np.fmax(posterior.core_width, (typical[-5] - typical[4]) / 4)
    rows, trials = _trials(posterior, typical, spread)
    risk = _Risk(cost, density, typical, rows, trials)
    fault = np.maximum(posterior.fault, risk.fault)
    usable = fault[rows] == Fault.NONE
    rows, trials = rows[usable], trials[usable]
    rough, size = risk(rows, trials, _ROUGH)
    least = -row_maximum(rows, -rough, count)
    diverges = (rough == np.inf) & (trials == risk.references[0, rows])
    fault = flag(fault, (least == np.inf) | (np.bincount(rows, diverges, count) > 0), Fault.NO_MOMENT)
    # The minimum lies beside a trial that its neighbours do not clearly beat.
    inner = np.r_[False, (rows[:-2] == rows[2:]), False][: len(rows)]
    before, after, slack = np.roll(rough, 1), np.roll(rough, -1), 10 * _ROUGH * size
    rise = np.maximum(before, after) - rough
    promising = (rough <= np.minimum(before, after) + slack) & (rough - least[rows] <= rise + slack) & (rough < np.inf)
    runaway = ~inner & (rough <= least[rows] + 1e-9 * size)
    fault = flag(fault, np.bincount(rows, runaway, count) > 0, Fault.NO_MINIMUM)
    promising &= inner & (fault[rows] == Fault.NONE)
    panels = Panels(rows[:-1], trials[:-1], trials[1:])[promising[:-1] | promising[1:]]
    unit = np.maximum(-row_maximum(rows[promising], -size[promising], count), 1e-6 * risk.typical_cost)
    # The cost sees the target rounded to a float, which shows when the posterior is narrow beside its offset.
    noise = 2 * _FINE + np.nan_to_num(np.spacing(np.abs(typical[len(_LEVELS) // 2])) / spread, posinf=0.0) * (
        not density.discrete
    )
    layout = Layout(panels, no_caps(), np.empty(0, complex), fault, np.zeros(count, bool))
    value, _, found = maximise(_Merit(risk, least, unit, count), layout, noise)
    if density.discrete:
        # A cost such as s != est rewards the target's own values alone, which no smooth search lands on.
        lowest = np.flatnonzero(promising & (rough == least[rows]))[::-1]
        exact, solved = np.full(count, np.nan), np.unique(rows[lowest])
        exact[rows[lowest]] = trials[lowest]
        beside = (value + 1e-9 * np.maximum(np.abs(value), spread))[solved]
        gain = risk(solved, beside, _FINE)[0] - risk(solved, exact[solved], _FINE)[0]
        better = solved[gain > 10 * _FINE * unit[solved]]
        value[better], found[better] = exact[better], Fault.NONE
    return Answer(value, posterior.core_width, np.where(fault > Fault.NONE, fault, found))


def _trials(posterior: Distribution, typical: Array, spread: Array) -> tuple[Array, Array]:
    """Estimates to try, by row and in order: across the posterior, then ever further out."""
    unit = np.where(spread > 0, spread, 1.0) if not posterior.density.discrete else np.maximum(spread, 1e-3)
    unit = np.maximum(unit, 64 * np.spacing(np.abs(typical[0])))
    grid = np.vstack([typical, typical[0] - unit * _STEPS, typical[-1] + unit * _STEPS, _FIXED + 0 * typical[0]])
    rows, trials = np.tile(np.arange(posterior.count), len(grid)), grid.ravel()
    if posterior.density.discrete:
        atoms = posterior.pieces[posterior.pieces.probability > 2e-3]
        rows, trials = np.r_[rows, atoms.row], np.r_[trials, atoms.origin]
    order = ordering(rows, trials)
    order = order[np.isfinite(trials[order])]
    rows, trials = rows[order], trials[order]
    distinct = np.r_[
        True, (np.diff(rows) > 0) | (np.diff(trials) > 1e-9 * unit[rows[1:]] * (not posterior.density.discrete))
    ][: len(rows)]
    return rows[distinct], trials[distinct]


class _Risk:
    """The expected cost of any estimate for any row."""

    def __init__(self, cost: Cost, density: Density, typical: Array, rows: Array, trials: Array) -> None:
        self._cost, self._density = cost, density
        # Two estimates at which the cost is defined show how fast it grows, and so how far the panels must reach.
        sizes = np.abs(cost(typical[1:-1:2, rows], trials)).mean(axis=0)
        distance = np.where(np.isfinite(sizes), np.abs(trials - typical[len(typical) // 2, rows]), np.inf)
        nearest = ordering(rows, distance)
        nearest = nearest[ranks(np.bincount(rows, minlength=density.count))[1] < 3]
        self.references = references = np.full((3, density.count), np.nan)
        references[ranks(np.bincount(rows[nearest], minlength=density.count))[::-1]] = trials[nearest]
        self.typical_cost = np.nan_to_num(np.bincount(rows[nearest], sizes[nearest], density.count) / 3, posinf=0.0)
        floor = np.where(self.typical_cost > 0, self.typical_cost, 1.0)

        def log_envelope(points: Points) -> Array:
            s = density.target(points.values)
            low, high = (np.abs(cost(s, reference[points.rows])) for reference in references[1:])
            return np.log1p(np.nan_to_num(np.fmax(low, high), posinf=1e300) / floor[points.rows])

        self._roots = _break_points(cost.definition) if isinstance(cost.definition, Expr) else []
        fixed = [np.full(density.count, root.value) for root in self._roots if root.is_number]
        singular = [np.zeros(density.count), *fixed] if density.values is None else []
        layout = lay_out(Tilted(density, log_envelope, singular=singular), 0, _FINE)
        caps = layout.caps
        if len(caps):
            log_height = caps.log_height - log_envelope(Points.at(caps.row, (caps.low + caps.width / 2)[None]))[0]
            layout.caps = caps = replace(caps, log_height=log_height)
        integrals = refine(density, layout, 0, TOLERANCE)
        self.fault = np.where(layout.fault == Fault.IMPROPER, Fault.NO_MOMENT, integrals.fault)
        self._log_total, self._caps = integrals.log_total, caps
        mesh = integrals.panels[integrals.panels.shape > 0]
        self._mesh = Panels(mesh.row, mesh.low, mesh.high)[ordering(mesh.row, mesh.low)]

    def __call__(self, rows: Array, estimates: Array, tolerance: float) -> Array:
        """The risks, which are infinite where the cost is not defined, and the expected magnitudes of the cost."""
        runs = in_runs(lambda run: self._integrate(rows[run], estimates[run], tolerance), 0, len(rows), _PAIRS_AT_ONCE)
        return np.hstack([np.empty((2, 0)), *(risks for _, risks in runs)])

    def _integrate(self, rows: Array, estimates: Array, tolerance: float) -> Array:
        density = Repeated(self._density, rows)
        panels, caps = _copies(self._mesh, rows), _copies(self._caps, rows)
        for root in () if density.discrete else self._roots or [symbol("est")]:
            panels = _cut(panels, evaluate(root, est=estimates) + 0 * estimates)

        def weight(points: Points) -> Array:
            return self._cost(density.target(points.values), estimates[points.rows])

        layout = Layout(panels, caps, np.empty(0, complex), np.zeros(len(rows), np.int8), np.zeros(len(rows), bool))
        integrals = refine(density, layout, 0, tolerance, weight)
        unit = np.exp(integrals.log_unit - self._log_total[rows])
        risk, size = integrals.total * unit, integrals.size * unit
        return np.array([np.where(np.isfinite(risk), risk, np.inf), np.where(np.isfinite(risk), size, 0)])


@dataclass
class _Merit(Density):
    """The risk turned upside down, so that it can be maximised like a log density."""

    risk: _Risk
    least: Array
    unit: Array
    count: int

    def log(self, points: Points) -> Array:
        rows = np.broadcast_to(points.rows, points.offset.shape)
        risk = self.risk(rows.ravel(), points.values.ravel(), _FINE)[0].reshape(rows.shape)
        return (self.least[rows] - risk) / self.unit[rows]


def _break_points(cost: Expr) -> list[Expr]:
    """The values of s at which a formula jumps or bends, in terms of the estimate."""
    sharp = (feature.expr for feature in features(cost, "s") if feature.traits & EXACT)
    return list(dict.fromkeys(root.value for expr in sharp for root in solve(expr, "s").roots))


def _copies(panels: P, rows: Array) -> P:
    """For each of these rows a copy of its panels, which are sorted by row, under the row's place in the list."""
    first, stop = np.searchsorted(panels.row, rows), np.searchsorted(panels.row, rows, side="right")
    copy, place = ranks(stop - first)
    return replace(panels[first[copy] + place], row=copy)


def _cut(panels: Panels, at: Array) -> Panels:
    """The panels with one more edge in each row."""
    point = at[panels.row]
    inside = (point > panels.low) & (point < panels.high)
    right = Panels(panels.row, point, panels.high)[inside]
    return Panels.join([Panels(panels.row, panels.low, np.where(inside, point, panels.high)), right])
