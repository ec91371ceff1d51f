"""Two real observations, or one complex: each slice is cut where the label changes, and the slices are integrated."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from estimo.engines.decision.judges import Design, Goal, Judge, Tally
from estimo.engines.decision.normals import GaussianSource
from estimo.engines.decision.policies import Policy, Steps, Written
from estimo.engines.decision.rivals import Rivals
from estimo.engines.decision.sampling import SampleJudge
from estimo.engines.decision.sources import Source
from estimo.engines.decision.spaces import NO_VALUES
from estimo.engines.decision.text import Formula, TextSource
from estimo.engines.gaussian.algebra import dense
from estimo.engines.quadrature.density import Density, Equation, Fault
from estimo.engines.quadrature.integrate import integrate
from estimo.engines.quadrature.panels import NODES, RULE, Crowded, Panels, batches, between, keys, row_sums
from estimo.engines.quadrature.zeros import zeros
from estimo.engines.symbolic import SymbolicDensity, plan_for
from estimo.inputs import Array
from estimo.models.distributions import normal_chain
from estimo.models.expression import INDEX, Expr, log_integral, number, rewrite, substitute, symbol, terms_of, total
from estimo.models.programs import Scope

_ACCURACY, _DEEP, _SHALLOW = 1e-9, 1e-24, 1e-11
_MOST_LABELS, _MOST_ROUNDS, _MOST_VALUES, _SLICES_AT_ONCE = 5, 24, 2 * 10**7, 500
_PILOT = 6000
_COST_OF_SLICE = 500
"""Beyond its values, in the time of one."""
_GAUSS, _WEIGHTS = np.polynomial.legendre.leggauss(15)
"""Unlike the usual nodes, none is so near an end that it rounds past an edge of the support."""
_U, _V = symbol("u"), symbol("v")


class _GaveUp(Exception):
    """The quadrature would take too long, or has missed what the draws show."""


def plane_logs(rivals: Rivals) -> list[Expr] | None:
    """The log densities in two real coordinates u and v, if the hypotheses have such."""
    if rivals.width + rivals.is_complex.sum() != 2 or rivals.depth > 1:
        return None
    logs = [log for source in rivals.sources if (log := _in_plane(source))]
    return logs if len(logs) == rivals.count else None


def plane_rows(rivals: Rivals, u: Array, v: Array) -> Array:
    """The observations at these coordinates."""
    u, v = (part.ravel() for part in np.broadcast_arrays(u, v))
    return (u + 1j * v)[:, None] if rivals.is_complex[0] else np.column_stack([u, v])


def _in_plane(source: Source) -> Expr | None:
    if not source.is_continuous:
        return None
    if isinstance(source, GaussianSource):
        cov = [[number(entry) for entry in row] for row in dense(source.root) @ dense(source.root).T]
        laws = normal_chain([_U, _V], [number(entry) for entry in source.mean], cov)
        return total(law.log_density(name, True) for law, name in zip(laws, (_U, _V), strict=True))
    if not isinstance(source, TextSource) or source.space.spec.angles:
        return None
    names = source.space.variables
    if not source.space.has_record:
        return substitute(source.expression, dict(zip(names, (_U, _V) if names[1:] else [_U + 1j * _V], strict=True)))
    if names[1:] or source.space.is_complex(names[0]) or source.depth:
        return None

    def written_out(node: Expr) -> Expr | None:
        elements = ({names[0]: value, INDEX: number(k)} for k, value in enumerate((_U, _V)))
        return total(substitute(node.args[0], element) for element in elements) if node.op == "sum" else None

    return rewrite(source.expression, written_out)


class PlaneJudge(SampleJudge):
    """A few draws show where each label lies, and check the quadrature. Where that fails, sampling takes over."""

    def __init__(self, rivals: Rivals, logs: Sequence[Expr], trials: int | None, seed: Any) -> None:
        super().__init__(rivals, trials, seed)
        self._slices, self._pilot = _Slices(rivals, logs), SampleJudge(rivals, _PILOT, seed)

    def _mark(self, policy: Policy) -> None:
        """Let the quadrature know of any label that lies in a narrow range."""
        runs = [(rows[:, 0].real, policy.label(rows, logs)) for rows, logs, _ in self._pilot.draws_near(policy)]
        u, labels = map(np.concatenate, zip(*runs, strict=True))
        self._slices.marks = np.concatenate([np.quantile(u[labels == one], [0, 0.5, 1]) for one in np.unique(labels)])

    def _checked(self, policy: Policy) -> Tally:
        found, drawn = self._slices.tally(policy), self._pilot.tally(policy)
        if (np.abs(found.mass - drawn.mass) > 2 * drawn.error + found.error + 20 / _PILOT * (drawn.mass == 0)).any():
            raise _GaveUp
        if ((drawn.mass > 0) & (found.error > drawn.mass / 100)).any():  # beyond the tails that it follows
            drawn = super().tally(policy)
            is_drawn = (drawn.mass > 0) & (drawn.error < found.error)
            found = Tally(np.where(is_drawn, drawn.mass, found.mass), np.where(is_drawn, drawn.error, found.error))
        return found

    def tally(self, policy: Policy) -> Tally:
        if len(policy.table) <= _MOST_LABELS and not (isinstance(policy, Written) and not policy.comparisons):
            with suppress(_GaveUp, Crowded):
                self._mark(policy)
                return self._checked(policy)
        return super().tally(policy)

    def solve(self, goal: Goal) -> Design:
        with suppress(_GaveUp, Crowded):
            guess = self._pilot.solve(goal).policy
            assert isinstance(guess, Steps)
            self._mark(guess)
            self._slices.start = float(guess.levels[0])
            policy, (mass, error, _), _ = self._slices.solve(goal).untied(100 * _ACCURACY)
            confusion, error = policy.table.T @ mass, policy.table.T @ error
            if abs(goal.excess(confusion[1, 0], confusion[0, 1])) < 1e-6 and error[1, 0] <= 1e-3 * confusion[1, 0]:
                return Design(policy, self._checked(policy))
        return super().solve(goal)


class _Slices(Judge):
    method = "quadrature"

    def __init__(self, rivals: Rivals, logs: Sequence[Expr]) -> None:
        super().__init__(rivals)
        self._logs, self.marks, self.start, self._spent = logs, np.empty(0), 0.0, 0
        self._formulas = [Formula(log) for log in logs]
        self._known: dict[bytes, Tally] = {}

    @cached_property
    def _outline(self) -> tuple[Array, float]:
        """Edges that resolve the marginal densities of u, and how far tails are followed."""
        marginals = [
            SymbolicDensity(plan_for(log_integral(log, "v", False), "u", False), NO_VALUES) for log in self._logs
        ]
        edges = np.unique(np.concatenate([_edges(one, _SHALLOW)[1] for one in marginals]))
        if len(edges) > 16 * len(marginals):
            return edges, _SHALLOW
        return np.unique(np.concatenate([_edges(one, _DEEP)[1] for one in marginals])), _DEEP

    def landmarks(self) -> Array:
        return self.start + np.array([-0.1, 0, 0.1]) if np.isfinite(self.start) else np.zeros(1)

    def excess(self, goal: Goal, level: float) -> float:
        return 0.0 if abs(found := super().excess(goal, level)) < _ACCURACY else found

    def split(self, levels: Array) -> Tally:
        tallies = [self.tally(Steps.threshold(level)) for level in levels]
        return Tally(np.stack([one.mass for one in tallies], 1), np.stack([one.error for one in tallies], 1))

    def tally(self, policy: Policy) -> Tally:
        if not isinstance(policy, Steps):
            return self._integrated(policy)
        if (key := policy.levels.tobytes()) not in self._known:
            self._known[key] = self._integrated(policy)
        return self._known[key]

    def _integrated(self, policy: Policy) -> Tally:
        edges, floor = self._outline
        edges = np.union1d(edges, self.marks[(self.marks > edges[0]) & (self.marks < edges[-1])])
        low, width, reach, neglected = edges[:-1], np.diff(edges), floor, floor
        mass, error = np.zeros((2, len(policy.table) * self.rivals.count))
        for turn in range(_MOST_ROUNDS + 1):
            margin = 2.0**-48 * (np.abs(low) + width)
            u = (low + np.clip(NODES * width, margin, width - margin)).ravel()
            parts = np.array_split(u, len(u) // _SLICES_AT_ONCE + 1)
            heights = np.hstack([self._across(policy, part, reach) for part in parts]).reshape(len(mass), RULE.size, -1)
            own, doubt = RULE.weights @ heights * width, np.abs(RULE.to_coefficients[-3:] @ heights).sum(axis=1) * width
            limit = _ACCURACY * (mass + own.sum(axis=1)) + floor
            if isinstance(policy, Steps):  # a tie matters only beside its neighbours
                sides = limit.reshape(len(policy.table), -1)
                sides[1::2] = np.maximum(sides[1::2], np.minimum(sides[:-1:2], sides[2::2]))
            is_open = (doubt > limit[:, None]).any(axis=0) & (turn < _MOST_ROUNDS)
            mass, error = mass + own[:, ~is_open].sum(axis=1), error + doubt[:, ~is_open].sum(axis=1)
            if not is_open.any():
                break
            # Now that the sizes of the masses are known, tails need be followed only as far as the least requires.
            reach = max(floor, 1e-3 * limit.min())
            neglected = max(neglected, reach)
            low, width = (low + np.arange(4)[:, None] / 4 * width)[:, is_open].ravel(), np.tile(width[is_open] / 4, 4)
        mass, error = (part.reshape(len(policy.table), -1) for part in (mass, error))
        if not (np.abs(mass.sum(axis=0) - 1) < 1e-7).all():
            raise _GaveUp
        outside = edges[[0, -1]] + np.ptp(edges) * np.array([-1, 1])
        is_unbounded = np.isfinite(self._logs_at(*np.meshgrid(outside, np.r_[outside, edges]))).any(axis=1)
        return Tally(mass, error + _ACCURACY * mass + neglected * ((mass > 0) | is_unbounded))

    def _seen_by(self, policy: Policy, u: Array, v: Array) -> tuple[Array, Array]:
        """The observations, if the policy reads them, and their log densities."""
        return plane_rows(self.rivals, u, v) if policy.reads_rows else u[:0], self._logs_at(u, v)

    def _logs_at(self, u: Array, v: Array) -> Array:
        """u has the shape of v, or of its last axis. What depends on u alone is computed once for each u."""
        scope, logs = Scope({"u": u, "v": v}, NO_VALUES.origin), np.empty((len(self._formulas), *v.shape))
        for log, formula in zip(logs, self._formulas, strict=True):
            np.minimum(formula(scope), 1e300, out=log)
        return logs.reshape(len(logs), -1)

    def _across(self, policy: Policy, u: Array, reach: float) -> Array:
        """The integral over v of each hypothesis's density at each label, with a column for each u."""
        count, found = self.rivals.count, [_slice_edges(log, u, reach) for log in self._logs]
        grid = between(*map(np.concatenate, zip(*found, strict=True)))
        grid = grid[grid.width > 2.0**-46 * np.abs(grid.low)]
        self._spent += RULE.size * len(grid) + _COST_OF_SLICE * len(u)
        if self._spent > _MOST_VALUES:
            raise _GaveUp
        if not len(grid):
            return np.zeros((len(policy.table) * count, len(u)))
        rows, cuts = self._cuts(policy, u, grid)
        cells = between(np.r_[grid.row, grid.row, rows], np.r_[grid.low, grid.high, cuts])
        masses = np.hstack([self._masses(u[part.row], part) for part in batches(cells)])
        held = cells[masses.any(axis=0)]
        labels = policy.label(*self._seen_by(policy, u[held.row], held.low + held.width / 2)).astype(np.intp)
        sums = row_sums(labels * len(u) + held.row, masses[:, masses.any(axis=0)], len(policy.table) * len(u))
        return sums.reshape(count, -1, len(u)).swapaxes(0, 1).reshape(-1, len(u))

    def _masses(self, u: Array, cells: Panels) -> Array:
        """Those of each cell, with a row for each hypothesis."""
        logs = self._logs_at(u, cells.low + (1 + _GAUSS[:, None]) / 2 * cells.width)
        logs = logs.reshape(len(logs), len(_GAUSS), -1)
        is_held = (logs[:, len(_GAUSS) // 2] > -np.inf) & (cells.width > 2.0**-50 * np.abs(cells.low))
        logs[~(logs < 1e300)] = -np.inf
        return _WEIGHTS / 2 @ np.exp(logs, out=logs) * cells.width * is_held

    def _cuts(self, policy: Policy, u: Array, grid: Panels) -> tuple[Array, Array]:
        """Where the label may change within the panels of each slice."""

        known: dict[tuple[bytes, bytes, int], Array] = {}

        def border(rows: Array, which: Array, v: Array) -> Array:
            """Each is sought on the same nodes, so all are computed once."""
            if (key := (rows.tobytes(), v[[0, -1]].tobytes(), len(v))) not in known:
                found = policy.borders(*self._seen_by(policy, u[rows], np.ascontiguousarray(v))).reshape(-1, *v.shape)
                if not -1e100 < found.min() <= found.max() < 1e100:
                    found = np.where(np.isnan(found), 0, found).clip(-1e100, 1e100)
                known[key] = found
            is_alike = (which == which[0]).all()
            return known[key][which[0]] if is_alike else known[key][which, :, np.arange(len(rows))].T

        # Where a density jumps, the value at the edge says nothing of those beside it.
        rows, ends = np.tile(grid.row, 2), np.r_[grid.low, grid.high]
        inward = np.maximum(1e-13 * np.tile(grid.width, 2), 2.0**-48 * np.abs(ends)) * np.repeat([1, -1], len(grid))
        outside, inside = (self._logs_at(u[rows], ends + step * inward) for step in (-1, 1))
        jumps = ~np.isclose(outside, inside, 1e-8, 1e-8).all(axis=0)
        finer = between(np.r_[rows, rows[jumps]], np.r_[ends, (ends + inward)[jumps]])
        if not (count := len(policy.borders(*self._seen_by(policy, u[:1], grid.low[:1])))):
            return rows[:0], ends[:0]
        rows, cuts = zeros(Equation(border, count), finer)
        place = np.maximum(np.searchsorted(keys(grid.row, grid.low), keys(rows, cuts), "right") - 1, 0)
        is_inside = (cuts > (ends + 2 * inward)[place]) & (cuts < (ends + 2 * inward)[place + len(grid)])
        return rows[is_inside], cuts[is_inside]


def _slice_edges(log: Expr, u: Array, tolerance: float) -> tuple[Array, Array]:
    """Those of the slice at each u. Where v is independent of u, one slice stands for all."""
    if "u" in (own := total(term for term in terms_of(log) if "v" in term.symbols)).symbols:
        return _edges(SymbolicDensity(plan_for(log, "v", False), Scope({"u": u}, np.zeros(len(u), np.intp))), tolerance)
    edges = np.unique(_edges(SymbolicDensity(plan_for(own, "v", False), NO_VALUES), tolerance)[1])
    return np.arange(len(u)).repeat(len(edges)), np.tile(edges, len(u))


def _edges(density: Density, tolerance: float) -> tuple[Array, Array]:
    """Of the panels that resolve each row, with their rows."""
    found = integrate(density, tolerance=tolerance)
    if not np.isin(found.fault, (Fault.NONE, Fault.IMPOSSIBLE)).all():
        raise _GaveUp
    panels = found.panels
    return np.r_[panels.row, panels.row], np.r_[panels.low, panels.high]
