"""Two real observations, or one complex: each slice is cut where the label changes, and the slices are integrated."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from estimo.engines.decision.judges import Design, Goal, Judge, Tally
from estimo.engines.decision.normals import GaussianSource
from estimo.engines.decision.policies import Policy, Steps
from estimo.engines.decision.rivals import Rivals
from estimo.engines.decision.sampling import SampleJudge
from estimo.engines.decision.sources import NO_VALUES, Source, TextSource
from estimo.engines.expectation.charts import circular
from estimo.engines.gaussian.algebra import dense
from estimo.engines.quadrature.density import Density, Equation, Fault
from estimo.engines.quadrature.integrate import integrate
from estimo.engines.quadrature.panels import NODES, RULE, Crowded, Panels, between, row_sums
from estimo.engines.quadrature.zeros import zeros
from estimo.engines.symbolic import SymbolicDensity, plan_for
from estimo.inputs import Array
from estimo.models.distributions import normal_chain
from estimo.models.expression import INDEX, Expr, log_integral, number, rewrite, substitute, symbol, total
from estimo.models.programs import Scope

_ACCURACY, _DEEP, _SHALLOW = 1e-9, 1e-24, 1e-11
_MOST_DECISIONS, _MOST_ROUNDS, _MOST_VALUES, _SLICES_AT_ONCE = 8, 24, 4 * 10**7, 500
_U, _V = symbol("u"), symbol("v")


class _GaveUp(Exception):
    """The quadrature would take too long, or has missed what the draws show."""


def plane_logs(rivals: Rivals) -> list[Expr] | None:
    """The log densities in two real coordinates u and v, if the hypotheses have such."""
    if rivals.width + rivals.is_complex.sum() != 2 or rivals.depth:
        return None
    logs = [log for source in rivals.sources if (log := _in_plane(source))]
    return logs if len(logs) == rivals.count else None


def _in_plane(source: Source) -> Expr | None:
    if not source.is_continuous:
        return None
    if isinstance(source, GaussianSource):
        cov = [[number(entry) for entry in row] for row in dense(source.root) @ dense(source.root).T]
        laws = normal_chain([_U, _V], [number(entry) for entry in source.mean], cov)
        return total(law.log_density(name, True) for law, name in zip(laws, (_U, _V), strict=True))
    if not isinstance(source, TextSource) or circular(source.space.spec):
        return None
    names = source.space.variables
    if not source.space.has_record:
        return substitute(source.expression, dict(zip(names, (_U, _V) if names[1:] else [_U + 1j * _V], strict=True)))
    if names[1:] or source.space.is_complex(names[0]):
        return None

    def written_out(node: Expr) -> Expr | None:
        elements = ({names[0]: value, INDEX: number(k)} for k, value in enumerate((_U, _V)))
        return total(substitute(node.args[0], element) for element in elements) if node.op == "sum" else None

    return rewrite(source.expression, written_out)


class PlaneJudge(SampleJudge):
    """Draws show where each label lies, and check the quadrature. Where that fails, their own figures stand."""

    def __init__(self, rivals: Rivals, logs: Sequence[Expr], trials: int | None, seed: Any) -> None:
        super().__init__(rivals, trials, seed)
        self._slices = _Slices(rivals, logs)

    def _refined(self, policy: Policy, drawn: Tally) -> Tally:
        if len(policy.table) > _MOST_DECISIONS:
            raise _GaveUp
        found = self._slices.tally(policy)
        if (np.abs(found.mass - drawn.mass) > 2 * drawn.error + drawn.unseen + found.error).any():
            raise _GaveUp
        if ((found.error > drawn.error) & (drawn.error < drawn.mass / 2) & (drawn.error < 1e-6)).any():
            is_better = found.error <= np.where(drawn.mass > 0, drawn.error, np.inf)
            found = Tally(np.where(is_better, found.mass, drawn.mass), np.where(is_better, found.error, drawn.error))
        return found

    def _mark(self, policy: Policy) -> None:
        """Let the quadrature know of any label that lies in a narrow range."""
        runs = [(rows[:, 0].real, policy.label(rows, logs)) for rows, logs, _ in self._draws(self._general_tilts)]
        u, labels = map(np.concatenate, zip(*runs, strict=True))
        self._slices.marks = np.concatenate([np.quantile(u[labels == one], [0, 0.5, 1]) for one in np.unique(labels)])

    def tally(self, policy: Policy) -> Tally:
        drawn = super().tally(policy)
        try:
            self._mark(policy)
            return self._refined(policy, drawn)
        except (_GaveUp, Crowded):
            return drawn

    def solve(self, goal: Goal) -> Design:
        drawn = super().solve(goal)
        assert isinstance(drawn.policy, Steps)
        try:
            self._mark(drawn.policy)
            self._slices.start = float(drawn.policy.levels[0])
            found = self._slices.solve(goal)
            assert isinstance(found.policy, Steps)
            mass, table = found.tally.mass, found.policy.table
            if mass[1].max() < 100 * _ACCURACY * mass[[0, 2]].min():  # a tie of rounding alone
                found = found._replace(policy=Steps.threshold(found.policy.levels[0]))
            errors = table.T @ mass
            if abs(goal.excess(errors[1, 0], errors[0, 1])) > 1e-6 or (found.tally.error > 1e-5 * mass + 1e-20).any():
                raise _GaveUp
            return found._replace(tally=self._refined(found.policy, super().tally(found.policy)))
        except (_GaveUp, Crowded):
            return drawn


class _Slices(Judge):
    method = "quadrature"

    def __init__(self, rivals: Rivals, logs: Sequence[Expr]) -> None:
        super().__init__(rivals)
        self._logs, self.marks, self.start, self._spent = logs, np.empty(0), 0.0, 0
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
        return self.start + np.array([-0.02, 0, 0.02]) if np.isfinite(self.start) else np.zeros(1)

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
        (edges, floor), self._spent = self._outline, 0
        edges = np.union1d(edges, self.marks[(self.marks > edges[0]) & (self.marks < edges[-1])])
        low, width = edges[:-1], np.diff(edges)
        mass, error = np.zeros((2, len(policy.table) * self.rivals.count))
        for turn in range(_MOST_ROUNDS + 1):
            u = (low + NODES * width).ravel()
            parts = np.array_split(u, len(u) // _SLICES_AT_ONCE + 1)
            heights = np.hstack([self._across(policy, part) for part in parts]).reshape(len(mass), RULE.size, -1)
            own, doubt = RULE.weights @ heights * width, np.abs(RULE.to_coefficients[-3:] @ heights).sum(axis=1) * width
            limit = _ACCURACY * (mass + own.sum(axis=1)) + floor
            if isinstance(policy, Steps):  # a tie matters only beside its neighbours
                sides = limit.reshape(len(policy.table), -1)
                sides[1::2] = np.maximum(sides[1::2], np.minimum(sides[:-1:2], sides[2::2]))
            is_open = (doubt > limit[:, None]).any(axis=0) & (turn < _MOST_ROUNDS)
            mass, error = mass + own[:, ~is_open].sum(axis=1), error + doubt[:, ~is_open].sum(axis=1)
            if not is_open.any():
                break
            low, width = (low + np.arange(4)[:, None] / 4 * width)[:, is_open].ravel(), np.tile(width[is_open] / 4, 4)
        mass, error = (part.reshape(len(policy.table), -1) for part in (mass, error))
        if not (np.abs(mass.sum(axis=0) - 1) < 1e-7).all():
            raise _GaveUp
        is_unbounded = np.isfinite(
            self.rivals.logs(self._rows(*np.meshgrid(*[edges[[0, -1]] + np.ptp(edges) * np.array([-1, 1])] * 2)))
        ).any(axis=1)
        return Tally(mass, error + _ACCURACY * mass + floor * ((mass > 0) | is_unbounded))

    def _rows(self, u: Array, v: Array) -> Array:
        u, v = (part.ravel() for part in np.broadcast_arrays(u, v))
        return (u + 1j * v)[:, None] if self.rivals.is_complex[0] else np.column_stack([u, v])

    def _across(self, policy: Policy, u: Array) -> Array:
        """The integral over v of each hypothesis's density at each label, with a column for each u."""
        scope, rivals = Scope({"u": u}, np.zeros(len(u), np.intp)), self.rivals
        found = [_edges(SymbolicDensity(plan_for(log, "v", False), scope), self._outline[1]) for log in self._logs]
        grid = between(*map(np.concatenate, zip(*found, strict=True)))
        self._spent += RULE.size * len(grid)
        if self._spent > _MOST_VALUES:
            raise _GaveUp

        def at(rows: Array, v: Array) -> tuple[Array, Array]:
            points = self._rows(u[rows], v)
            return points, rivals.logs(points)

        def border(rows: Array, which: Array, v: Array) -> Array:
            # The ends of a panel may lie on an edge of the support.
            values = policy.borders(*at(rows, v)).reshape(-1, *v.shape)
            return np.clip(np.nan_to_num(values[which, :, np.arange(len(rows))].T), -1e100, 1e100)

        count = len(policy.borders(*at(np.zeros(1, np.intp), np.zeros((1, 1)))))
        rows, cuts = zeros(Equation(border, count), grid) if len(grid) else (grid.row, grid.low)
        cells: Panels = between(np.r_[grid.row, grid.row, rows], np.r_[grid.low, grid.high, cuts])
        logs = at(cells.row, cells.low + NODES * cells.width)[1].reshape(rivals.count, RULE.size, -1)
        masses = RULE.weights @ np.exp(np.where(logs < 1e300, logs, -np.inf)) * cells.width
        held = cells[masses.any(axis=0)]
        labels = policy.label(*at(held.row, held.low + held.width / 2)).astype(np.intp)
        sums = row_sums(labels * len(u) + held.row, masses[:, masses.any(axis=0)], len(policy.table) * len(u))
        return sums.reshape(rivals.count, -1, len(u)).swapaxes(0, 1).reshape(-1, len(u))


def _edges(density: Density, tolerance: float) -> tuple[Array, Array]:
    """Of the panels that resolve each row, with their rows."""
    found = integrate(density, tolerance=tolerance)
    if not np.isin(found.fault, (Fault.NONE, Fault.IMPOSSIBLE)).all():
        raise _GaveUp
    panels = found.panels
    return np.r_[panels.row, panels.row], np.r_[panels.low, panels.high]
