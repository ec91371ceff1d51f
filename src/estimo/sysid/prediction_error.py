"""ARMAX, output-error and Box-Jenkins models, by minimising the prediction errors."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from estimo.errors import DataError, PrecisionError
from estimo.inputs import Array
from estimo.kernels.recursions import is_stable
from estimo.lstsq.polynomials import monic
from estimo.sysid.criterion import Criterion
from estimo.sysid.descent import FINAL, ROUGH, Minimum, descend
from estimo.sysid.estimates import Equation, Estimate, level_terms, require_rows, uncentring, units
from estimo.sysid.excitation import refuse_dependent, refuse_dependent_inputs
from estimo.sysid.orders import Orders
from estimo.sysid.records import Record
from estimo.sysid.starts import Starts

MOST_PARAMETERS = 200
_QUICK_STEPS = 4
_SCOUTING = ROUGH._replace(steps=120)


class PredictionError(Estimate):
    """`hints` are starts in the record's frame, to try before the usual ones."""

    method = "prediction error"

    def __init__(self, record: Record, orders: Orders, hints: Iterable[Array] = (), watchful: bool = False) -> None:
        super().__init__(record, orders, watchful)
        layout = self.layout
        if layout.size > MOST_PARAMETERS:
            raise DataError(f"The model has {layout.size} parameters; the limit with C, D or F is {MOST_PARAMETERS}.")
        require_rows(record.samples - orders.first_row, record, orders, layout.size + sum(orders.nf))
        criterion = Criterion(record, layout, orders.first_row)
        require_rows(criterion.rows, record, orders, criterion.unknowns)
        if record.inputs > 1:  # poles of their own would hide that the inputs move together
            refuse_dependent_inputs(record, layout, [(0, orders.first_row)])
        self._minimum = minimum = _lowest(criterion, Starts(record, orders), hints)
        if not minimum.local.inverse.diagonal().all():
            refuse_dependent(record, layout, [(0, orders.first_row)])
        self.rows, self._variance = criterion.rows, minimum.cost / (criterion.rows - criterion.unknowns)
        self.noise_variance = self._variance * record.frame[1][:1] ** 2
        self.params = (minimum.params * units(record, layout, 0))[None]
        if record.offset:
            self.params[0, 0] += level_terms(record, layout, self.params[0], 0)[0]
        # A pole that the record is too short to tell from the circle.
        edge = (
            monic(minimum.params[f]) * (1 + 1 / self.rows) ** np.arange(nf + 1)
            for f, nf in zip(layout.f, orders.nf, strict=True)
        )
        if minimum.on_boundary or not (minimum.converged or all(map(is_stable, edge))):
            self.doubts += (
                "The best fit has a root of C or F on or outside the unit circle, where the predictor is unstable, so "
                "the search stopped at that edge. Lower the orders, or use armax for an unstable or integrating plant.",
            )
        elif not minimum.converged:
            self.doubts += ("The search had not converged. The orders may be higher than the data determine.",)

    def again(self, record: Record) -> Estimate:
        return PredictionError(record, self.orders)

    def _equation(self, output: int) -> Equation:
        return Criterion(self.record, self.layout, self.orders.first_row).equation(self._minimum.params)

    def _classical_cov(self) -> Array:
        local = self._minimum.local
        change = uncentring(self.record, self.layout, self.params[0], 0) * (self.layout.signs / local.lengths)
        return self._variance * (change @ local.inverse @ change.T)


def _lowest(criterion: Criterion, starts: Starts, hints: Iterable[Array]) -> Minimum:
    """Descend from one start after another.

    A quick descent shows a well-determined minimum. That is accepted once it is as good as a long model, or is reached
    from a second start. Otherwise every start is tried.
    """
    best, is_quick = None, False
    for start in chain(hints, starts(criterion.layout)):
        found = descend(criterion, start, _SCOUTING if best else FINAL, best)
        if found is best and is_quick:
            break
        if found and found is not best and (not best or found.cost < best.cost * (1 + 0.5 / criterion.rows)):
            is_quick = found.steps <= _QUICK_STEPS and not found.on_boundary
            found = descend(criterion, found.params, FINAL) if best else found
            best = min(filter(None, (best, found)), key=lambda minimum: minimum.cost)
            is_exact = best.cost < 1e-26 * criterion.rows
            if is_exact or (is_quick and starts.suffices(best.cost, criterion.rows, criterion.unknowns)):
                break
    if not best:
        raise PrecisionError("The prediction errors overflow from every start. Lower the orders.")
    return best
