"""Running a system over a whole record, and how well it fits."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from estimo.errors import ModelError
from estimo.inputs import Array, is_finite
from estimo.lstsq.runs import usable_runs
from estimo.sysid import running
from estimo.sysid.orders import Orders, whole
from estimo.sysid.records import Record
from estimo.sysid.system import System

if TYPE_CHECKING:
    from estimo.sysid.windows import RecordInParts

MOST_FREE = 0.05


def finite(system: System, values: Array, y: Array | None = None) -> Array:
    """Values that have overflowed are refused, except where y is missing."""
    if not (is_finite(values) or (y is not None and (np.isfinite(values) | np.isnan(y)).all())):
        cause = "The signals are too large" if system.is_stable else "The model is unstable"
        raise ModelError(f"{cause}: its output overflows. Use a shorter record, or predict fewer steps ahead.")
    return values


def stretches(record: Record) -> Array:
    """The runs of samples whose inputs are all known."""
    gaps = record.missing[record.outputs :]
    return usable_runs(record.bounds, 0, gaps, [(i, 0) for i in range(len(gaps))])


def over_stretches(record: Record, work: Callable[[Array, Array], Array]) -> Array:
    """`work(y, u)` on each of those, with NaN between them."""
    y, u = record.y.values.T, record.u.values.T if record.u else np.empty((record.length, 0))
    with np.errstate(all="ignore"):
        if not record.missing and record.bounds.tolist() == [[0, record.length]]:
            return work(y, u)
        out = np.full(y.shape, np.nan)
        for start, stop in stretches(record).tolist():
            out[start:stop] = work(y[start:stop], u[start:stop])
    return out


def predicted(system: System, orders: Orders, record: Record, steps: int | None) -> Array:
    def work(y: Array, u: Array) -> Array:
        if steps is None:
            return finite(system, running.simulate_fitted(system, y, u))
        return finite(system, running.predict(system, y, u, whole(steps, "steps", 1), orders.first_row), y)

    return over_stretches(record, work)


def fit_on(system: System, orders: Orders, record: Record, steps: int | None) -> Array:
    modelled, y = predicted(system, orders, record, steps), record.y.values.T
    # The first samples of a stretch only set its initial state. A few do no harm, but many would flatter the fit.
    starts, free = stretches(record)[:, 0], max(orders.first_row, *orders.nf, 0)
    if free * len(starts) > MOST_FREE * record.samples:
        for start in starts.tolist():
            modelled[start : start + free] = np.nan
    spans = (slice(*bound) for bound in record.bounds.tolist())
    return running.fit_percent([running.misfits(y[span], modelled[span])] for span in spans)


def fits_on(system: System, orders: Orders, record: Record) -> dict[str, Any]:
    if record.is_in_parts:
        from estimo.sysid.continuing import fits_in_parts

        return fits_in_parts(system, orders.first_row, cast("RecordInParts", record))
    fits = {}
    for name, steps in (("simulation", None), ("one_step", 1))[not record.inputs :]:
        with suppress(ModelError):  # an unstable model overflows
            values = fit_on(system, orders, record, steps)
            fits[name] = values if len(values) > 1 else float(values[0])
    return fits
