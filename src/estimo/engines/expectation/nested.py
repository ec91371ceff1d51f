"""Adaptive quadrature in a few variables, one inside the other, of a function with several components."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from estimo.clock import monotonic
from estimo.engines.expectation.charts import Chart
from estimo.engines.expectation.integrand import Bent, Integrand, TooHard, Undefined
from estimo.engines.expectation.strips import FUNCTIONALS, WEIGHTS, Ground, Strips, beyond, extend, nearest, subdivide
from estimo.engines.quadrature.density import Points
from estimo.engines.quadrature.panels import RULE, in_runs, row_sums
from estimo.inputs import Array

_MOST_NODES = 4e7
_MOST_ROUNDS = 80
_ROWS_AT_ONCE, _STRIPS_AT_ONCE = 2048, 1024
_NEGLIGIBLE = 1e-13


class Sums(NamedTuple):
    """By component and row. Component 0 is the mass. Where one diverges its size and its error are infinite."""

    value: Array
    size: Array
    """The integral of the absolute value."""
    error: Array


@dataclass
class _Rows:
    """Values of the outer variables."""

    coordinates: list[Array]
    weight: Array
    """Of the outer rules."""
    statistic: Array | None = None

    def __getitem__(self, which: Array | slice) -> "_Rows":
        statistic = None if self.statistic is None else self.statistic[which]
        return _Rows([values[which] for values in self.coordinates], self.weight[which], statistic)


@dataclass
class _Measured(Strips):
    value: Array
    size: Array
    roughness: Array
    """The error that dividing it can reduce."""
    remainder: Array
    """The error that extending it can reduce."""
    error: Array
    diverges: Array
    """The sign of the infinity that a component runs off to, if its error matters. NaN is for both."""
    final: Array
    """Whether it is too narrow to divide."""
    heights: Array
    """Those of its roughest component."""

    def bare(self) -> Strips:
        return Strips(self.row, self.low, self.high, self.anchor, self.geometric, self.horizon)


class Nested:
    def __init__(self, chart: Chart, integrand: Integrand) -> None:
        self._chart, self._integrand = chart, integrand
        self._spent, self._scale, self._given = 0.0, np.zeros((1, 1)), 0

    def total(self) -> Sums:
        self._integrand.rows_ahead = self._chart.observed_points / 4
        return Sums(*(part[:, 0] for part in self._integrate(_Rows([], np.ones(1)))))

    def each(self, outer: list[Array]) -> Sums:
        """The integral over the other variables, for each of some values of the outermost."""
        self._given = len(outer)
        return self._integrate(_Rows(outer, np.ones(len(outer[0]))))

    def nodes(self, rows: _Rows | None = None) -> Iterator[tuple[list[Array], Array]]:
        """The coordinates and the weights of a rule that suits this integrand."""
        rows = rows or _Rows([], np.ones(1))

        def resolve(run: slice) -> tuple[_Rows, Array]:
            ground, part = self._survey(rows[run])
            strips = self._resolve(ground, part)[0].bare()
            points, stretch = strips.nodes(ground.density.discrete)
            inner = self._descend(part, points, stretch)
            if len(inner.coordinates) == self._chart.depth:
                inner.weight = inner.weight * _heights(ground, points).ravel()
            return inner, inner.weight > 0

        for _, (inner, live) in in_runs(resolve, 0, len(rows.weight), _ROWS_AT_ONCE):
            if len(inner.coordinates) == self._chart.depth:
                yield inner[live].coordinates, inner.weight[live]
            else:
                yield from self.nodes(inner[live])

    def _survey(self, rows: _Rows) -> tuple[Ground, _Rows]:
        """Where the next variable lies, and the statistic as soon as the observations are fixed."""
        ground = self._chart.ground(rows.coordinates) if rows.coordinates else self._chart.outermost
        if len(rows.coordinates) == self._chart.observed_depth:
            live = np.bincount(ground.panels.row, minlength=len(rows.weight)) > 0
            x = self._chart.observations(rows.coordinates, len(live))
            rows = replace(rows, statistic=self._integrand.statistic_where(x, live))
        return ground, rows

    def _integrate(self, rows: _Rows) -> Sums:
        runs = in_runs(lambda run: self._resolve(*self._survey(rows[run]))[1], 0, len(rows.weight), _ROWS_AT_ONCE)
        return Sums(*map(np.hstack, zip(*(sums for _, sums in runs), strict=True)))

    def _resolve(self, ground: Ground, rows: _Rows) -> tuple[_Measured, Sums]:
        count, level, discrete = len(rows.weight), len(rows.coordinates), ground.density.discrete
        cuts = np.zeros((int(level < self._chart.observed_depth), count))  # many estimators are singular at 0
        if not level and self._chart.leads_with_observation and isinstance(bent := self._integrand.statistic, Bent):
            cuts = np.unique([0, *bent.places])[:, None]
        if level == self._chart.target_level and rows.statistic is not None:
            cuts = self._integrand.kinks_of(rows.statistic)
        fresh, parts, tolerance = ground.strips(cuts), [], self._integrand.tolerance
        previous, stalls = np.full(count, np.inf), np.zeros(count, int)
        for round_number in range(_MOST_ROUNDS + 1):
            runs = range(0, max(len(fresh), 1), _STRIPS_AT_ONCE)
            parts += [self._measure(ground, rows, fresh[start : start + _STRIPS_AT_ONCE]) for start in runs]
            strips = _Measured.join(parts)
            row = strips.row
            size = row_sums(row, strips.size, count)
            # A row that weighs little in the whole is allowed a share of the whole's error.
            nesting = level - self._given
            scale = np.maximum(self._scale, _typical_total(size * rows.weight)) if nesting else np.zeros((1, 1))
            allowed = tolerance * (size + scale * 0.005**nesting / rows.weight)
            limits = _limits(strips, allowed, tolerance)
            allowed = np.where(limits == 0, np.maximum(allowed, 1e-305), np.inf)[:, row]
            rough, short = (strips.roughness / allowed).max(axis=0), (strips.remainder / allowed).max(axis=0) > 1
            # Rounding noise shows as an error that is small and that dividing does not reduce.
            outstanding = np.bincount(row, np.where(rough > 1, rough, 0), count)
            stalls = np.where((outstanding < 1e4) & (outstanding > 0.7 * previous) & (not discrete), stalls + 1, 0)
            previous, rough = outstanding, (rough > 1) & (stalls < 2)[row]
            stalls[stalls > 1], short = 2, short & (~rough | (strips.remainder > strips.roughness).any(axis=0))
            if round_number == _MOST_ROUNDS or not (rough | short).any():
                break
            closed = _close(strips, short)
            divided = subdivide(closed[rough].bare(), strips.heights[:, rough], discrete)
            fresh, parts = Strips.join([divided, extend(strips[short].bare(), discrete)]), [closed[~rough]]
        self._scale = np.maximum(self._scale, scale)
        value, error = (row_sums(row, part, count) for part in (strips.value[0] + strips.value[1], strips.error))
        finite = limits == 0
        return strips, Sums(np.where(finite, value, limits), *(np.where(finite, p, np.inf) for p in (size, error)))

    def _descend(self, rows: _Rows, points: Points, stretch: Array) -> _Rows:
        """A row for each node."""
        values = points.values
        outer = rows[np.broadcast_to(points.rows, values.shape).ravel()]
        weight = outer.weight * np.broadcast_to(WEIGHTS[:, None] * stretch, values.shape).ravel()
        return _Rows([*outer.coordinates, values.ravel()], weight, outer.statistic)

    def _sample(self, ground: Ground, rows: _Rows, points: Points, stretch: Array) -> Sums:
        """The integrand at the nodes, by component, node and strip."""
        shape = points.offset.shape
        if len(rows.coordinates) + 1 < self._chart.depth:
            inner = self._descend(rows, points, stretch)
            sums = np.zeros((3, self._integrand.width + 1, inner.weight.size))
            if (live := inner.weight > 0).any():
                sums[:, :, live] = self._integrate(inner[live])
            return Sums(*(sums.reshape(*sums.shape[:2], *shape) * stretch))
        self._spent += points.offset.size * self._chart.effort
        if self._spent > _MOST_NODES or monotonic() > self._integrand.deadline:
            raise TooHard
        mass, outer = _heights(ground, points) * stretch, rows[points.rows]
        coordinates = [*outer.coordinates, points.values]
        heights = np.empty((self._integrand.width + 1, *shape))
        heights[0] = mass
        values = heights[1:]
        self._evaluate(coordinates, outer.statistic, mass > 0, values.reshape(len(values), mass.size))
        if not np.isfinite(values.sum()):
            self._mend(values, mass * outer.weight, coordinates, ground.density.discrete)
        values *= mass
        return Sums(heights, np.abs(heights), np.zeros((1, 1, 1)))

    def _evaluate(self, coordinates: list[Array], statistic: Array | None, live: Array, out: Array) -> None:
        flat = [np.broadcast_to(values, live.shape).ravel() for values in coordinates]
        if statistic is None:
            statistic = self._integrand.statistic_where(self._chart.observations(flat, live.size), live.ravel())
        else:
            statistic = np.tile(statistic, (len(live), 1))
        self._integrand.values(self._chart.targets(flat, live.size), statistic, out)

    def _mend(self, values: Array, mass: Array, coordinates: list[Array], discrete: bool) -> None:
        """Replace what is not finite at one point of a continuum, or where there is no mass to speak of."""
        bad = ~np.isfinite(values) & (mass > 0)
        if not discrete:
            beside = np.r_[1, np.arange(RULE.size - 1)]
            alone = bad & ~bad[:, beside] & ~bad[:, np.r_[np.arange(1, RULE.size), RULE.size - 2]]
            values[alone] = 2 * values[:, beside][alone]  # unlike its neighbours, so that it is looked at more closely
        undefined = np.isnan(values).any(axis=0) * mass * WEIGHTS[:, None]
        if undefined.sum() > _NEGLIGIBLE * 1e3:
            node = np.unravel_index(undefined.argmax(), mass.shape)
            place = [np.broadcast_to(part, mass.shape)[node][None] for part in coordinates]
            raise Undefined(self._chart.observations(place, 1)[0])
        values[np.isnan(values) | (mass < 1e-318)] = 0

    def _measure(self, ground: Ground, rows: _Rows, strips: Strips) -> _Measured:
        discrete = ground.density.discrete
        points, stretch = strips.nodes(discrete)
        heights, sizes, errors = self._sample(ground, rows, points, stretch)
        size = WEIGHTS @ sizes
        diverges, unbounded = np.zeros_like(size), ~np.isfinite(size)
        if unbounded.any():
            infinite = ~np.isfinite(sizes)
            unbounded = infinite.sum(axis=1) > (not discrete)  # one point of a continuum does not count
            diverges = np.where(unbounded, np.sign(np.where(infinite, heights, 0).sum(axis=1)), 0)
            heights, sizes, errors = (np.where(infinite, 0, part) for part in (heights, sizes, errors))
            size = WEIGHTS @ sizes
        sums, inherited = FUNCTIONALS @ heights, WEIGHTS @ errors if errors.size > 1 else np.zeros_like(size)
        own = np.abs(sums[:, 1:]).sum(axis=1) * ~strips.counted(discrete)
        final = (np.abs(strips.width) < nearest(strips.anchor + strips.high)) & (not discrete)
        rest, remainder = np.zeros((2, *size.shape))
        if (open_ := np.flatnonzero(~np.isnan(strips.horizon))).size:
            ends = strips[open_]
            distance = np.abs(points.offset[:, open_] + (points.anchor[..., open_] - ends.anchor))
            lever = distance / np.broadcast_to(stretch, points.offset.shape)[:, open_]
            mass = heights[..., open_] * lever
            if discrete:  # the last integer of a short strip is repeated, with no weight
                mass = np.where(np.isfinite(lever), mass, 0)
                mass = np.where(ends.counted(True), np.abs(mass).max(axis=1, keepdims=True), mass)
            rest[:, open_], remainder[:, open_], endless = beyond(ends, distance, mass)
            diverges[:, open_] = np.where(endless, np.sign(mass[:, -1]), diverges[:, open_])
        error = np.where(unbounded, np.inf, own + inherited + remainder)
        at_limit = np.where(strips.outward, np.abs(strips.high) > 1e140, np.abs(strips.high) <= nearest(strips.anchor))
        roughness = np.where(final | (own < 2 * inherited), 0, own)
        worst = (roughness / np.maximum(size.sum(axis=1, keepdims=True), 1e-300)).argmax(axis=0)
        shown = heights[worst, :, np.arange(len(strips))].T
        figures = np.array([sums[:, 0], rest]), size + np.abs(rest), roughness, remainder * ~at_limit, error
        return _Measured(*vars(strips).values(), *figures, diverges, final, shown)  # type: ignore[call-arg]


def _heights(ground: Ground, points: Points) -> Array:
    log = ground.density.log(points) + ground.constant[points.rows]
    return np.broadcast_to(np.exp(np.where(log < np.inf, log, -np.inf)), points.offset.shape)


def _limits(strips: _Measured, allowed: Array, tolerance: float) -> Array:
    """By component and row: 0, or the infinity that the integral runs off to, or NaN for both."""
    if not (strips.diverges.any() or strips.final.any()):
        return np.zeros_like(allowed)
    row, count = strips.row, allowed.shape[1]
    signs = np.where(strips.error > allowed[:, row], strips.diverges, 0)
    # A strip at the resolution of floating point that has no mass, and yet much of the integral, holds a pole.
    share = strips.size * tolerance / allowed[:, row]
    signs = np.where(strips.final & (share > 1e-3) & (share[0] < 1e-7) & (signs == 0), np.sign(strips.value[0]), signs)
    # What is unresolved and of the other sign may diverge too.
    against = (strips.value[0] * row_sums(row, signs, count)[:, row] < 0) & (strips.error > 0.1 * strips.size)
    signs[against & (share > 1e-6)] = np.nan
    return row_sums(row, np.where(signs == 0, 0, signs * np.inf), count)


def _close(strips: _Measured, which: Array) -> _Measured:
    """The same strips, of which some no longer stand for what lies beyond them."""
    if not which.any():
        return strips
    value, kept = strips.value.copy(), ~which
    value[1] *= kept
    return replace(
        strips,
        horizon=np.where(which, np.nan, strips.horizon),
        value=value,
        size=strips.size - np.abs(strips.value[1]) * which,
        remainder=strips.remainder * kept,
        error=np.maximum(strips.error - strips.remainder * which, strips.roughness),
        diverges=strips.diverges * kept,
    )


def _typical_total(parts: Array) -> Array:
    """The sum over the rows with the few greatest cut down, since a node beside a pole overstates its part."""
    cap = np.partition(parts, rank := parts.shape[1] * 7 // 8 - (parts.shape[1] > 1), axis=1)[:, rank, None]
    return np.minimum(parts, cap).sum(axis=1, keepdims=True)
