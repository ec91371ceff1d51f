"""The joint mode of several parts of a target, with any nuisance variable integrated out by quadrature."""

from collections.abc import Callable

import numpy as np

from estimo.engines.batches import settle, warn_of_ties
from estimo.engines.likelihood.maximiser import Maximiser, maximiser_for
from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.engines.problems.base import Observations
from estimo.engines.quadrature.density import Fault
from estimo.engines.quadrature.panels import ordering, ranks, row_maximum
from estimo.engines.stencils import stencil
from estimo.engines.symbolic import program
from estimo.engines.vector.chart import chart_for
from estimo.engines.vector.nested import integrated, log_joint
from estimo.engines.vector.peaks import find_peaks
from estimo.engines.vector.space import Space
from estimo.engines.vector.unknowns import MOST_PIECES, Unknowns
from estimo.errors import NoEstimate
from estimo.inputs import Array
from estimo.models.calculus import is_linear
from estimo.models.expression import Expr, guard, is_complex, nodes, rewrite, symbol, total
from estimo.models.programs import Scope

_MOST_STARTS, _ROWS_AT_ONCE = 16, 256


def joint_modes(unknowns: Unknowns, data: Observations, means: Callable[[Observations], Array] | None = None) -> Array:
    """The parts, in a row for each observation. The posterior `means` show where the centre of a flat top lies."""
    modes, has_ties = np.empty((len(data.rows), len(unknowns.parts))), False
    for first in range(0, len(modes), _ROWS_AT_ONCE):
        rows = data.rows[first : first + _ROWS_AT_ONCE]
        best = _summits(unknowns, Observations(rows, (len(rows),), data.is_scalar))
        for row in np.flatnonzero(np.isin(best.outcome, (Outcome.UNBOUNDED, Outcome.RUNAWAY)))[:1]:
            at = f" for the {data.describe(first + row)}" if data.rows.shape[1] else ""
            raise NoEstimate(
                f"There is no joint mode{at}: the density rises without end towards an edge of its support, as at "
                "the neck of a hierarchy's funnel. Use mmse or mad, or leave a variable out of the target."
            )
        if means and (flat := np.flatnonzero(best.outcome == Outcome.FLAT)).size:
            level = Observations(rows[flat], flat.shape, data.is_scalar)
            centres = np.where(best.blame[flat] != 0, means(level), best.point[flat])
            is_top = log_joint(unknowns, level, np.arange(len(flat)), list(centres.T)) >= best.height[flat] - 1e-12
            best.point[flat[is_top]] = centres[is_top]
        faults = {Outcome.FOUND: Fault.NONE, Outcome.IMPOSSIBLE: Fault.IMPOSSIBLE, Outcome.UNSETTLED: Fault.IMPRECISE}
        fault = np.array([faults.get(outcome, Fault.NOT_UNIQUE) for outcome in best.outcome])
        has_ties |= settle(fault, data, "posterior mode", first)
        modes[first : first + len(rows)] = np.transpose(
            unknowns.target(dict(zip(unknowns.parts, best.point.T, strict=True)))
        )
    if has_ties:
        warn_of_ties("posterior mode", "One of the highest points")
    return modes + 0.0


def _starts(unknowns: Unknowns, data: Observations) -> tuple[Array, Array, Array, Array]:
    """The observation and the parts at each of the highest peaks, each observation's widths in the parts, and the
    observations that may have more peaks."""
    chart, widths = chart_for(unknowns, "normal"), np.zeros((len(data.rows), len(unknowns.parts)))
    if chart.combinations > MOST_PIECES:
        return np.empty(0, np.intp), widths[:0], widths, np.empty(0, np.intp)
    peaks, _, unfinished = find_peaks(space := Space(chart, data))
    owner = space.owner[peaks.piece]
    order = ordering(owner, -peaks.height - space.constant[peaks.piece])[ranks(np.bincount(owner))[1] < _MOST_STARTS]
    owner, peaks = owner[order], peaks[order]
    u = peaks.centre.T[:, None] + (peaks.frame @ np.eye(space.size, space.size + 1, 1)).transpose(1, 2, 0)
    values = space.at(u, peaks.piece)[0]
    parts = np.stack([np.broadcast_to(values[name], u.shape[1:]) for name in unknowns.parts], axis=-1)
    widths[owner[::-1]] = np.ptp(parts, axis=0)[::-1]
    return owner, parts[0], widths, space.owner[unfinished if chart.has_cycles else []]


def _polish(unknowns: Unknowns, log: Expr, scope: Scope, best: Summits) -> None:
    """The maximiser smooths kinks, which costs digits. With each summit's side of them known, they are only bounds."""
    kinks = [
        node
        for node in nodes([log], lambda node: node.op not in ("guard", "log", "xlogy"))
        if node.op == "abs" and not node.indexed and not is_complex(node.args[0])
        if len(node.symbols.intersection(unknowns.parts)) == 1 and is_linear(node.args[0], unknowns.parts)
    ]
    if not kinks or not (rows := np.flatnonzero(best.is_found)).size:
        return
    scope, names = scope.columns(rows), [f"#side {place}" for place in range(len(kinks))]
    there = scope.with_values(dict(zip(unknowns.parts, best.point[rows].T, strict=True)))
    signs = [np.where(u < 0, -1.0, 1.0) for u in program(*(kink.args[0] for kink in kinks))(there)]
    sided = {kink: symbol(name) * kink.args[0] for kink, name in zip(kinks, names, strict=True)}
    smooth = rewrite(log, sided.get) + total(guard(size >= 0) for size in sided.values())
    scope = scope.with_values(dict(zip(names, signs, strict=True)))
    ends = _maximiser(unknowns, smooth).solve(scope, best.point[rows], search=False)
    is_better = (ends.outcome == Outcome.FOUND) & (ends.height >= best.height[rows] - 1e-8)
    best[rows[is_better]] = ends[is_better]


def _maximiser(unknowns: Unknowns, log: Expr, hints: tuple[Expr, ...] = ()) -> Maximiser:
    return maximiser_for(log, unknowns.parts, unknowns.discrete.intersection(unknowns.parts), hints=hints)


def _climb(unknowns: Unknowns, log: Expr, scope: Scope, starts: Array) -> Summits:
    """The starts are hints too: a climb that meets a slanted edge needs a point well inside to go on from."""
    near = {f"#near {name}": column for name, column in zip(unknowns.parts, starts.T, strict=True)}
    hints = tuple(symbol(name) - symbol(f"#near {name}") for name in unknowns.parts)
    return _maximiser(unknowns, log, hints).solve(scope.with_values(near), starts, search=False)


def _summits(unknowns: Unknowns, data: Observations) -> Summits:
    log, scope = integrated(unknowns, unknowns.log, unknowns.nuisance), unknowns.scope(data)
    maximiser = _maximiser(unknowns, log)
    owner, starts, widths, unfinished = _starts(unknowns, data)
    ends = _climb(unknowns, log, scope.columns(owner), starts) if len(owner) else Summits.at(starts)
    # Where a climb did not settle, or the starts are none or not all, the maximiser makes its own search.
    is_doubtful = np.isin(ends.outcome, (Outcome.UNSETTLED, Outcome.NOT_UNIQUE))
    lost = np.setdiff1d(np.arange(len(data.rows)), np.setdiff1d(owner, np.r_[owner[is_doubtful], unfinished]))
    if lost.size:
        owner, ends = np.r_[owner, lost], Summits.join([ends, maximiser.solve(scope.columns(lost))])
    height = np.where(ends.outcome == Outcome.UNBOUNDED, np.inf, np.fmax(ends.height, -np.inf))
    is_top = height >= row_maximum(owner, height, len(data.rows))[owner] - 30 * ends.noise - 1e-12
    is_level = np.isin(ends.outcome, (Outcome.NOT_UNIQUE, Outcome.FLAT))
    order = np.lexsort((*ends.point.T[::-1], is_level, ends.outcome == Outcome.UNSETTLED, ~is_top, owner))
    best = ends[order[np.searchsorted(owner[order], np.arange(len(data.rows)))]]
    _polish(unknowns, log, scope, best)
    # The maximiser takes a summit that lies close to a kink for a level stretch, so that is checked.
    for row in np.flatnonzero(best.outcome == Outcome.NOT_UNIQUE) if len(starts) and not maximiser.discrete else ():
        points = best.point[row] + 0.01 * stencil(starts.shape[1]) * widths[row]
        heights = log_joint(unknowns, data, np.full(len(points), row), list(points.T))
        if np.isfinite(heights[0]) and heights[1:].max() < heights[0] - 1e-9:
            best.outcome[row] = Outcome.FOUND
    # Two ends are two summits if the density dips between them.
    rivals = np.flatnonzero(is_top & ends.is_found & (ends.point != best.point[owner]).any(axis=1))
    middles = (ends.point[rivals] + best.point[owner[rivals]]) / 2
    dips = log_joint(unknowns, data, owner[rivals], list(middles.T)) < height[rivals] - 1e-6
    tied = owner[rivals[dips]]
    best.outcome[tied] = np.maximum(best.outcome[tied], Outcome.NOT_UNIQUE)
    return best
