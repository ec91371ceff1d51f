"""The expected cost of given estimates, for a cost given as a formula or a function."""

from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

import numpy as np

from estimo.costs import Cost
from estimo.engines.quadrature.density import Density, Fault, Points, Repeated, Tilted
from estimo.engines.quadrature.integrate import TOLERANCE, refine
from estimo.engines.quadrature.layout import Layout, lay_out
from estimo.engines.quadrature.panels import Panels, in_runs, ordering, ranks
from estimo.inputs import Array
from estimo.models.calculus import can_overflow, signed_log, solve
from estimo.models.expression import Expr, apply, rewrite, symbol, terms_of, total
from estimo.models.features import EXACT, features
from estimo.models.programs import evaluate

ROUGH, FINE = 1e-4, 1e-12
_PAIRS_AT_ONCE = 2048
P = TypeVar("P", bound=Panels)


class Risk:
    """Integrates a cost against the rows of a density.

    `references` are estimates at which the cost is defined, and `usual` its size there. They show how fast it
    grows, and so how far the panels must reach beyond the `extent` of the density itself.
    """

    def __init__(self, cost: Cost, density: Density, references: Array, usual: Array, extent: Array) -> None:
        self._cost, self._density = cost, density
        self._roots = break_points(cost.definition) if isinstance(cost.definition, Expr) else []

        def log_envelope(points: Points) -> Array:
            sizes = []
            for reference in references:
                log, factor = factors(cost, density.target(points.values), reference[points.rows])
                sizes.append(np.log(np.minimum(np.abs(factor), 1e300)) + (0 if log is None else log))
            return np.logaddexp(0, np.fmax(np.fmax.reduce(sizes) - np.log(usual[points.rows]), -np.inf))

        singular = [np.full(density.count, at) for at in (0, *(root.value for root in self._roots if root.is_number))]
        layout = lay_out(Tilted(density, log_envelope, [extent], singular), 0, FINE)
        if len(caps := layout.caps):
            middles = Points.at(caps.row, (caps.low + caps.width / 2)[None])
            layout.caps = replace(caps, log_height=caps.log_height - log_envelope(middles)[0])
        integrals = refine(density, layout, 0, TOLERANCE)
        self.fault = np.where(layout.fault == Fault.IMPROPER, Fault.NO_MOMENT, integrals.fault)
        self.error = np.zeros(density.count)
        """The greatest relative error of each row's fine integrals so far."""
        self._log_total, self._caps = integrals.log_total, layout.caps
        mesh = integrals.panels[integrals.panels.shape > 0]
        self._mesh = Panels(mesh.row, mesh.low, mesh.high)[ordering(mesh.row, mesh.low)]

    def __call__(self, rows: Array, estimates: Array, tolerance: float) -> Array:
        """The risks, which are infinite where the cost is not defined, and the expected magnitudes of the cost."""
        runs = in_runs(lambda run: self._integrate(rows[run], estimates[run], tolerance), 0, len(rows), _PAIRS_AT_ONCE)
        return np.hstack([np.empty((2, 0)), *(risks for _, risks in runs)])

    def _integrate(self, rows: Array, estimates: Array, tolerance: float) -> Array:
        density = Repeated(self._density, rows)
        panels, caps = _copies(self._mesh, rows), _copies(self._caps, rows)
        if not density.discrete:
            spare = 200 if tolerance == ROUGH else 2000
            density.most_panels = 2 * int(np.bincount(panels.row).max(initial=0)) + spare
            for root in self._roots or [symbol("est")]:
                panels = _cut(panels, evaluate(root, est=estimates) + 0 * estimates)

        def weight(points: Points) -> tuple[Array | None, Array]:
            return factors(self._cost, density.target(points.values), estimates[points.rows])

        layout = Layout.given(panels, caps, np.zeros(len(rows), np.int8))
        integrals = refine(density, layout, 0, tolerance, weight)
        if tolerance == FINE:
            np.fmax.at(self.error, rows, integrals.error * (integrals.fault == Fault.IMPRECISE))
        unit = np.exp(integrals.log_unit - self._log_total[rows])
        risk, size = integrals.total * unit, integrals.size * unit
        return np.array([np.where(np.isfinite(risk), risk, np.inf), np.where(np.isfinite(risk), size, 0)])


def factors(cost: Cost, s: Array, est: Array) -> tuple[Array | None, Array]:
    """The cost as a weight: exp(log) * factor, or the factor alone."""
    if not isinstance(cost.definition, Expr):
        return None, cost(s, est)
    log, factor = _factored(cost.definition)
    zero = np.zeros(np.broadcast_shapes(s.shape, est.shape))
    return None if log is None else evaluate(log, s=s, est=est) + zero, evaluate(factor, s=s, est=est) + zero


@lru_cache(maxsize=64)
def _factored(cost: Expr) -> tuple[Expr | None, Expr]:
    def safe_logarithm(node: Expr) -> Expr | None:
        if node.op != "log" or not can_overflow(node):
            return None
        log, sign = signed_log(node.args[0])
        return log + apply("log", sign)

    # A constant moves no minimum, and would cost digits.
    tamed = rewrite(total(term for term in terms_of(cost) if not term.is_number), safe_logarithm)
    return signed_log(tamed) if can_overflow(tamed) else (None, tamed)


def break_points(cost: Expr) -> list[Expr]:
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
