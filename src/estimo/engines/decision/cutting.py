"""Finding where a label changes along the line, from nodes that resolve every hypothesis."""

from collections.abc import Callable, Sequence
from copy import copy

import numpy as np

from estimo.engines.decision.judges import Cells
from estimo.engines.decision.rivals import rounding
from estimo.engines.decision.spaces import NO_VALUES
from estimo.engines.quadrature.masses import Masses
from estimo.engines.quadrature.panels import RULE, ordering
from estimo.engines.symbolic import plan_for
from estimo.errors import PrecisionError
from estimo.inputs import Array
from estimo.models.expression import Expr

IMPOSSIBLE = -1
"""The label of values that no hypothesis gives."""
Labeller = Callable[[Array, Array, Array], Array]
"""From the rows of some rules, which broadcast with values of the observation, and the log densities of those."""
_SHARES = np.linspace(0, 1, 33)[:, None]
_MOST_COUNTED, _MOST_CHANGES, _SECANTS = 2**14, 200_000, 6
_SECTIONS = 2048
"""Over all brackets. So many values cost about as much as the calls of one round."""


def _ordinal(x: Array) -> Array:
    """Floats as consecutive integers, or the reverse."""
    bits = x.view(np.int64)
    flipped = np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
    return flipped if x.dtype.kind == "f" else flipped.view(float)


class Survey:
    """Values `x` in order, with their log densities. None lies on an edge, where a density may be anything."""

    def __init__(self, masses: Sequence[Masses | None], discrete: bool) -> None:
        self._masses, self._discrete = masses, discrete
        present = [one for one in masses if one]
        self._edges = edges = np.unique(np.concatenate([np.empty(0), *(one.edges for one in present)]))
        self.x, self.logs = np.empty(0), np.empty((len(masses), 0))
        if not present:
            return
        self._ends = min(one.support[0] for one in present), max(one.support[1] for one in present)
        span = edges[-1] - edges[0]
        if discrete and span <= _MOST_COUNTED:
            self._add(np.arange(edges[0] + 0.5, edges[-1]))
        else:
            self._add(edges[:-1] + RULE.nodes[2:-2:2, None] * np.diff(edges), edges)
        if not any(one.is_costly for one in present):  # far out, only as long as rounding leaves the order plain
            steps = span * np.exp2(np.arange(0, 200, 2.0))
            far = self._usable(np.r_[edges[0] - steps, edges[-1] + steps])
            logs = self.logs_at(far)
            self._add(far[np.isfinite(logs).all(axis=0) & (np.ptp(logs, axis=0) > 1e4 * rounding(logs))])

    def logs_at(self, x: Array) -> Array:
        logs = np.array([one.at(x) if one else np.full(x.shape, -np.inf) for one in self._masses])
        return np.minimum(np.fmax(logs, -np.inf), 1e300)

    def _usable(self, x: Array) -> Array:
        x = np.round(x[np.abs(x) < 2.0**52]) if self._discrete else x[np.isfinite(x) & ~np.isin(x, self._edges)]
        return x[(x >= self._ends[0]) & (x <= self._ends[1])]

    def _add(self, x: Array, edges: Array | None = None) -> None:
        """Add nodes, and others just beside some edges."""
        if edges is not None and len(edges):
            self._edges = np.union1d(self._edges, edges)
            nearest = 0.5 if self._discrete else np.maximum(np.spacing(np.abs(edges)), 1e-300)
            x = np.r_[x.ravel(), edges - nearest, edges + nearest]
        fresh = np.setdiff1d(self._usable(x.ravel()), self.x)
        order = np.argsort(np.r_[self.x, fresh])
        x, logs = np.r_[self.x, fresh][order], np.hstack([self.logs, self.logs_at(fresh)])[:, order]
        # A node beside an edge, at which every density has underflowed or been lost to rounding, shows nothing.
        is_void, crossed = logs.max(axis=0) == -np.inf, np.diff(np.searchsorted(self._edges, x)) > 0
        alone = (np.r_[True, crossed] & ~np.r_[crossed | is_void[1:], True]) | (
            np.r_[crossed, True] & ~np.r_[True, crossed | is_void[:-1]]
        )
        kept = ~(is_void & alone) | self._discrete
        self.x, self.logs = x[kept], np.ascontiguousarray(logs[:, kept])

    def features(self, formulas: Sequence[Expr]) -> Array:
        """Where some formulas in x jump, bend or peak."""
        places = np.hstack([np.empty(0), *(plan_for(formula, "x", False).places(NO_VALUES)[0] for formula in formulas)])
        places = places[np.isfinite(places)]
        return np.r_[np.floor(places) + 0.5, np.ceil(places) - 0.5] if self._discrete else places

    def with_features(self, formulas: Sequence[Expr]) -> "Survey":
        if not (formulas and len(self.x)):
            return self
        other, places = copy(self), np.unique(self.features(formulas))
        other._add((places[1:] + places[:-1]) / 2, places)
        return other

    def with_turns(self, function: Callable[[Array, Array], Array | None]) -> "Survey":
        """With a node at each peak and valley of a function, where a narrow cell may lie."""
        if len(self.x) < 3 or (values := function(self.x[:, None], self.logs)) is None:
            return self
        rise, noise = np.diff(values), rounding(self.logs)[1:]
        # The nodes on both sides of an edge are as one, so a turn is sought between the nearest clear slopes.
        clear = np.flatnonzero(np.abs(rise) > noise)
        turns = np.flatnonzero((rise[clear[1:]] * rise[clear[:-1]] < 0) & (np.diff(clear) < 4))
        low, high, sign = self.x[clear[turns]], self.x[clear[turns + 1] + 1], np.sign(rise[clear[turns]])
        other, column = copy(self), np.arange(len(low))
        for _ in range(9 if len(low) else 0):
            x = low + _SHARES * (high - low)
            x = np.round(x) if self._discrete else x
            heights = np.reshape(function(x.reshape(-1, 1), self.logs_at(x.ravel())), x.shape) * sign  # type: ignore[arg-type]
            best = np.fmax(heights, -np.inf).argmax(axis=0)
            low, high = x[np.maximum(best - 1, 0), column], x[np.minimum(best + 1, len(x) - 1), column]
        other._add(x[best, column] if len(low) else low)
        return other

    def cut(self, labeller: Labeller, count: int, levels: Array | None = None) -> tuple[Array, Cells]:
        """The cells of several rules, each with its rule's row. If each is a threshold, `levels` speed the search."""
        if not (size := len(self.x)):
            return np.empty(0, np.intp), Cells(self.x, self.x, np.empty(0, np.intp))

        def label(rows: Array, x: Array, logs: Array) -> Array:
            is_possible = logs.max(axis=0) > -np.inf
            if is_possible.all():
                return labeller(rows, x, logs).astype(np.intp)
            labels, own = np.full((*rows.shape[:-1], len(x)), IMPOSSIBLE), rows if rows.ndim > 1 else rows[is_possible]
            labels[..., is_possible] = labeller(own, x[is_possible], logs[:, is_possible])
            return labels

        labels = label(np.arange(count)[:, None], self.x, self.logs).reshape(count, size)
        row, node = np.nonzero(labels[:, 1:] != labels[:, :-1])
        ends, sides = self.x[pair := np.array([node, node + 1])], labels[row, pair]
        if levels is not None and len(row) and not self._discrete:
            near = self._near_level(ends, self.logs[:, pair], levels[row])
            is_right = label(np.tile(row, 2), near.ravel(), self.logs_at(near.ravel())).reshape(2, -1) == sides
            ends = np.where(is_right, near, ends)
        found = self._changes(label, row, *ends, *sides)
        first = np.full(count, np.ceil(self._ends[0]) - 0.5 if self._discrete else self._ends[0])
        last = np.floor(self._ends[1]) + 0.5 if self._discrete else self._ends[1]
        rows, low, label_of = map(np.concatenate, zip((np.arange(count), first, labels[:, 0]), *found, strict=True))
        order = ordering(rows, low)
        rows, low, label_of = rows[order], low[order], label_of[order]
        high = np.where(np.r_[rows[1:] == rows[:-1], False], np.roll(low, -1), last)
        return rows[high > low], Cells(low[high > low], high[high > low], label_of[high > low])

    def _near_level(self, ends: Array, logs: Array, levels: Array) -> Array:
        """Narrow brackets, by the secant method, in which a smooth log-likelihood ratio would meet the levels."""
        last, x = low, high = ends
        last_gap, gap = logs[1] - logs[0] - levels
        reach = 2 * rounding(logs[:, 0]) * np.abs((x - last) / (gap - last_gap))
        for _ in range(_SECANTS):
            step = gap * ((last - x) / (gap - last_gap))
            last, last_gap, x = x, gap, np.minimum(np.maximum(np.where(np.isfinite(step), x + step, x), low), high)
            if not np.count_nonzero(np.abs(x - last) > 1e3 * reach):
                break
            first, second = self.logs_at(x)
            gap = second - first - levels
        reach += np.spacing(np.abs(x))
        return np.array([np.fmax(x - reach, low), np.fmin(x + reach, high)])

    def _changes(
        self, label: Labeller, row: Array, low: Array, high: Array, before: Array, after: Array
    ) -> list[tuple[Array, Array, Array]]:
        """The row, the place and the new label of each change within some brackets, to the last digit."""
        found, edges = [], np.append(self._edges, np.inf)
        budget = _SECTIONS // 8 if any(one and one.is_costly for one in self._masses) else _SECTIONS
        for _ in range(400):
            if len(row) > _MOST_CHANGES:
                break
            done = high - low <= (1 if self._discrete else 2e-300)
            if not self._discrete:
                done |= _ordinal(high) - 2 <= _ordinal(low)
            if done.any():
                place = low + 0.5 if self._discrete else np.minimum(edges[np.searchsorted(edges, low)], high)
                found.append((row[done], place[done], after[done]))
                row, low, high, before, after = (part[~done] for part in (row, low, high, before, after))
            if not len(row):
                return found
            x = self._sections(low, high, 2 * min(max(budget // (2 * len(row)), 2 if len(row) >= 64 else 16), 256))
            inner = x[1:-1].ravel()
            labels = label(np.tile(row, len(x) - 2), inner, self.logs_at(inner)).reshape(-1, len(row))
            labels, column = np.concatenate([before[None], labels, after[None]]), np.arange(len(row))
            labels = np.where(x <= low, before, np.where(x >= high, after, labels))
            first = (labels != before).argmax(axis=0)
            met, reached = labels[first, column], x[first, column]
            more = met != after  # a third label lies between the two
            pairs = zip(
                (row, x[first - 1, column], reached, before, met), (row, reached, high, met, after), strict=True
            )
            row, low, high, before, after = (np.concatenate([near, far[more]]) for near, far in pairs)
        raise PrecisionError("The decision changes too often along the line for its regions to be found.")

    def _sections(self, low: Array, high: Array, count: int) -> Array:
        shares = np.arange(count + 1)[:, None] / count
        if self._discrete:
            return np.round(low + shares * (high - low))
        start, stop = _ordinal(low), _ordinal(high)
        # Equal counts of floats close in on any scale. Across 0 that count could overflow, so 0 is a section.
        is_across = (low < 0) & (high > 0)
        x = _ordinal(start + np.rint(shares * np.where(is_across, 0, stop - start)).astype(np.int64))
        if is_across.any():
            x = np.where(is_across, np.where(shares < 0.5, low, high) * (2 * shares - 1) ** 8, x)
        x[0], x[-1] = low, high
        return np.minimum(np.maximum(x, low), high)
