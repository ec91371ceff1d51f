"""The highest point in one unknown, by the search that finds a posterior's mode. A likelihood need not integrate."""

from collections.abc import Callable

import numpy as np

from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.engines.quadrature.density import Answer, Density, Fault, Points, Tilted
from estimo.engines.quadrature.integrate import TOLERANCE
from estimo.engines.quadrature.layout import lay_out
from estimo.engines.quadrature.maximise import maximise
from estimo.engines.quadrature.panels import in_runs
from estimo.engines.symbolic import ROWS_AT_ONCE
from estimo.inputs import Array

_OUTCOMES = {
    Fault.NONE: Outcome.FOUND,
    Fault.NOT_UNIQUE: Outcome.NOT_UNIQUE,
    Fault.IMPROPER: Outcome.UNBOUNDED,
    Fault.NO_MINIMUM: Outcome.RUNAWAY,
    Fault.NO_MOMENT: Outcome.FLAT,
    Fault.IMPOSSIBLE: Outcome.IMPOSSIBLE,
}


def _log_at(density: Density, values: Array) -> Array:
    """The log density at some values for each row, which is the last axis."""
    log = density.log(Points.at(np.arange(density.count), values)) + np.zeros(values.shape)
    return np.where(np.isnan(log), -np.inf, log)


def peak(density: Density) -> Answer:
    return _peak(density)[0]


def summits(density: Callable[[slice], Density], count: int, width: int) -> Summits:
    """For `count` observations of this width, whose densities come in runs. The heights are left to the caller."""
    runs = in_runs(lambda run: _summits(density(run)), 0, count, max(1, min(ROWS_AT_ONCE, 2**18 // width)))
    return Summits.join([Summits.at(np.empty((0, 1))), *(part for _, part in runs)])


def _summits(density: Density) -> Summits:
    answer, direction = _peak(density)
    result = Summits.at(answer.value[:, None])
    result.outcome[:] = np.array([_OUTCOMES.get(fault, Outcome.UNSETTLED) for fault in Fault])[answer.fault]
    result.outcome[result.is_found & np.isnan(answer.value)] = Outcome.UNSETTLED
    result.blame[:, 0] = np.where(result.outcome == Outcome.FLAT, 1, direction)
    return result


def _peak(density: Density) -> tuple[Answer, Array]:
    layout, marks = lay_out(density, 0, TOLERANCE), density.landmarks()
    is_open = layout.fault == Fault.IMPROPER
    if is_open.any():
        places = np.vstack([marks.low, marks.high, marks.scale, *marks.centres, *marks.edges, *marks.singular])
        size = np.where(np.isfinite(places), np.abs(places), 0).max(axis=0)
        size = np.where(size > 0, size, 1.0)
        # The panels are laid for a density whose tails are made to fall, and are searched without that.
        layout = lay_out(Tilted(density, lambda at: -2 * np.log1p(np.abs(at.values) / size[at.rows])), 0, TOLERANCE)
    value, spread, fault = maximise(density, layout)
    fault[layout.caps.row[~np.isnan(layout.caps.peak)]] = Fault.IMPROPER
    direction = 1 * (value == marks.high) - (value == marks.low)
    if is_open.any():
        far = np.array([[-1e4], [1e4]]) * np.fmax(size, np.abs(value))
        far = np.round(far) if density.discrete else far
        middle = np.clip(np.round(size) if density.discrete else size, marks.low, marks.high)
        top, *ends = _log_at(density, np.vstack([np.where(np.isnan(value), middle, value), far]))
        below, above = (ends >= top - 1e-13 * (1 + np.abs(top))) & is_open & np.isinf([marks.low, marks.high])
        leaves = (below | above) & (fault <= Fault.NOT_UNIQUE)
        fault[leaves] = np.where(below & above & (np.abs(value) <= size), Fault.NO_MOMENT, Fault.NO_MINIMUM)[leaves]
        inner = np.where((fault == Fault.IMPROPER) & np.isnan(value), -1 * (marks.low == 0), direction)
        direction = np.where(above, 1, np.where(below, -1, inner))
    return Answer(value, spread, fault), direction
