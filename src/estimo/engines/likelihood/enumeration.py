"""An unknown that takes whole values, or matters only by where it falls among some others, is tried value by value."""

from collections.abc import Callable

import numpy as np

from estimo.engines.likelihood.forms import Piece, parts_of
from estimo.engines.likelihood.jobs import Job, Solver
from estimo.engines.likelihood.region import Region
from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.engines.likelihood.tape import Data, Tape, in_group
from estimo.inputs import Array
from estimo.models.calculus import solve
from estimo.models.expression import Expr, nodes

Trial = Callable[[Array, Array], Summits]
"""The best of the other unknowns, for data sets and values of this one."""

_ALL_WITHIN = 512
_OFFSETS = np.unique(np.round(np.r_[0:32, 32 * 1.25 ** np.arange(64)]))
_ZOOM = np.linspace(0, 1, 33)


def thresholds(region: Region, name: str) -> Tape | None:
    """The values at which something changes, if the unknown is only ever compared with what is known."""
    is_test = {"lt", "le"}.__contains__
    if any(node.value == name for node in nodes([region.body], lambda node: not is_test(node.op)) if not node.args):
        return None
    found: list[Expr] = []
    for node, group in parts_of([Piece(region.body, None)], [name]):
        if is_test(node.op):
            roots, unsolved = solve(node.args[0] - node.args[1], name)
            if unsolved or len(node.symbols.intersection(region.unknowns)) > 1:
                return None
            found += [in_group(root.value, group) for root in roots]
    return Tape(found, ()) if found else None


class Enumeration:
    """`tape` gives the thresholds, unless the unknown is a whole number. `inner` maximises over the others."""

    def __init__(self, name: str, place: int, tape: Tape | None, inner: Solver) -> None:
        self._name, self._place, self._tape, self._inner = name, place, tape, inner

    def solve(self, job: Job) -> Summits:
        count = job.data.count
        parts = np.array_split(np.arange(count), min(count, count * max(job.data.longest, 256) // 2**17 + 1))
        return Summits.join([self._solve(job.part(rows)) for rows in parts])

    def _solve(self, job: Job) -> Summits:
        place, others = self._place, np.delete(job.start, self._place, axis=1)

        def trial(rows: Array, values: Array) -> Summits:
            return self._inner.solve(job.data.given(rows, [self._name], values[:, None]), others[rows], job.search)

        limits, direction = (job.low[:, place], job.high[:, place]), np.zeros(job.data.count, int)
        if self._tape:
            value, best = _between_thresholds(self._tape, job.data, *limits, trial)
        else:
            value, best, direction = _among_integers(job.data, *limits, trial)
        best.point = np.insert(best.point, place, value, axis=1)
        best.blame = np.insert(best.blame * (direction == 0)[:, None], place, direction, axis=1)
        best.outcome[direction != 0] = Outcome.RUNAWAY
        return best

    def covariance(self, data: Data, point: Array) -> Array:
        place = self._place
        cov = self._inner.covariance(
            data.given(slice(None), [self._name], point[:, [place]]), np.delete(point, place, 1)
        )
        return np.insert(np.insert(cov, place, np.nan, axis=1), place, np.nan, axis=2)


def _between_thresholds(tape: Tape, data: Data, low: Array, high: Array, trial: Trial) -> tuple[Array, Summits]:
    """The centre of the best stretch between two thresholds."""
    found = tape.constants(data)
    edges = np.hstack([part + np.zeros((data.count, 1)) for part in found])
    reach = np.ptp(edges, axis=1) + (np.ptp(edges, axis=1) == 0)
    ends = np.column_stack([np.maximum(low, edges.min(axis=1) - reach), np.minimum(high, edges.max(axis=1) + reach)])
    edges = np.sort(np.clip(np.hstack([ends, edges]), low[:, None], high[:, None]), axis=1)
    centres = np.where(edges[:, 1:] > edges[:, :-1], (edges[:, 1:] + edges[:, :-1]) / 2, np.nan)
    place, best, _ = _best_of(centres, trial)
    best.outcome[best.is_found] = Outcome.NOT_UNIQUE
    return centres[np.arange(data.count), place], best


def _among_integers(data: Data, low: Array, high: Array, trial: Trial) -> tuple[Array, Summits, Array]:
    """The best whole number, the optimum that goes with it, and the direction in which it runs away, if it does."""
    low, high, rows = np.ceil(low - 1e-9)[:, None], np.floor(high + 1e-9)[:, None], np.arange(data.count)
    if (span := (high - low).max()) <= max(_ALL_WITHIN, 2 * data.longest):
        values = low + np.arange(max(span, 0) + 1)
    else:
        # An index into a record may be anywhere along it. A count is sought at every size, and then closed in on.
        offsets = np.union1d(_OFFSETS, np.arange(min(data.longest, 4096)))
        anchor = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 0))
        values = np.clip(anchor + np.r_[-offsets[:0:-1], offsets], low, high)
    direction = np.zeros(data.count, int)
    while True:
        values = np.where((values <= high) & (np.diff(values, axis=1, prepend=-np.inf) > 0), values, np.nan)
        values = np.sort(values, axis=1)[:, : max((~np.isnan(values)).sum(axis=1).max(), 1)]
        place, best, is_best = _best_of(values, trial)
        last = (~np.isnan(values)).sum(axis=1) - 1
        if np.isinf(span):
            # So far out, rounding hides whether the height still rises.
            offset = np.nan_to_num(values[rows, place] - anchor[:, 0])
            direction, span = np.sign(offset).astype(int) * (np.abs(offset) > _OFFSETS[-1] / 1e2), 0
        before, after = (values[rows, np.clip(place + step, 0, last), None] for step in (-1, 1))
        if not ((after - before)[direction == 0] > 2).any():
            best.outcome[best.is_found & (is_best.sum(axis=1) > 1)] = Outcome.NOT_UNIQUE
            return values[rows, place], best, direction
        values = np.sort(np.round(np.column_stack([before + (after - before) * _ZOOM, values[rows, place]])), axis=1)


def _best_of(values: Array, trial: Trial) -> tuple[Array, Summits, Array]:
    """The place of the first best value in each row, its optimum, and which values are as good. NaN is no value."""
    rows, columns = np.nonzero(~np.isnan(values) | (np.arange(values.shape[1]) == 0))
    found = trial(rows, values[rows, columns])
    heights, noise, index = np.full(values.shape, -np.inf), np.zeros(values.shape), np.zeros(values.shape, np.intp)
    heights[rows, columns] = np.where(
        found.outcome >= Outcome.UNBOUNDED, -np.inf, np.nan_to_num(found.height, nan=-np.inf)
    )
    noise[rows, columns], index[rows, columns] = np.nan_to_num(found.noise), np.arange(len(rows))
    each, top = np.arange(len(values)), heights.argmax(axis=1)
    level = heights[each, top] - 4 * noise[each, top] - 1e-14 * np.abs(heights[each, top])
    is_best = (heights >= level[:, None]) & ~np.isnan(values)
    place = is_best.argmax(axis=1)
    best = found[index[each, place]]
    best.has_spike |= np.bincount(rows, found.outcome == Outcome.UNBOUNDED, len(values)) > 0
    return place, best, is_best
