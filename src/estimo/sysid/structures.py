"""Fitting a structure whose orders are known.

In each call, time is axis 0 of y and u, and a list of arrays is several experiments. `nb`, `nk` and `nf` are one number
or one for each input. `offset` estimates a constant term, and `dt` is the time between samples.

`fir`, `ar` and `arx` also take Dask arrays and data frames, or a Dask `client`, and then work on the data in parts.
"""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

from estimo.errors import DataError
from estimo.parts.cluster import uses_dask
from estimo.sysid.channels import experiments_of, read_channels, require_aligned, require_unbroken
from estimo.sysid.estimates import Estimate
from estimo.sysid.excitation import refuse_pure_feedback
from estimo.sysid.instruments import InstrumentalVariables
from estimo.sysid.model import IdentifiedModel
from estimo.sysid.orders import Orders
from estimo.sysid.prediction_error import PredictionError
from estimo.sysid.records import Like, Record
from estimo.sysid.regression import LeastSquares

PerInput: TypeAlias = int | Sequence[int]


def fir(
    *, y: Any, u: Any, nb: PerInput, nk: PerInput = 1, offset: bool = True, dt: float = 1.0, client: Any = None
) -> IdentifiedModel:
    """y = B u + noise, by least squares. The errors allow for coloured noise. NaN marks a gap."""
    return _fit(y, _needed(u), offset, dt, client, nb=nb, nk=nk)


def ar(*, y: Any, na: int, offset: bool = True, dt: float = 1.0, client: Any = None) -> IdentifiedModel:
    """A y = e, by least squares. y may have several columns. NaN marks a gap."""
    return _fit(y, None, offset, dt, client, na=na)


def arx(
    *, y: Any, u: Any, na: int, nb: PerInput, nk: PerInput = 1, offset: bool = True, dt: float = 1.0, client: Any = None
) -> IdentifiedModel:
    """A y = B u + e, by least squares, which is consistent only if e is white. y may have several columns.

    NaN marks a gap: the rows that need a missing value are left out, and counted in `dropped`.
    """
    return _fit(y, _needed(u), offset, dt, client, na=na, nb=nb, nk=nk)


def armax(
    *,
    y: Any,
    u: Any = None,
    na: int,
    nb: PerInput = 1,
    nc: int,
    nk: PerInput = 1,
    nd: int = 0,
    offset: bool = True,
    dt: float = 1.0,
) -> IdentifiedModel:
    """A y = B u + C/D e, by the prediction-error method. Without u it is an ARMA model."""
    return _fit(y, u, offset, dt, na=na, nb=nb, nk=nk, nc=nc, nd=nd)


def oe(
    *, y: Any, u: Any, nb: PerInput, nf: PerInput, nk: PerInput = 1, offset: bool = True, dt: float = 1.0
) -> IdentifiedModel:
    """y = B/F u + noise, by the prediction-error method. The errors allow for coloured noise."""
    return _fit(y, _needed(u), offset, dt, nb=nb, nk=nk, nf=nf)


def bj(
    *,
    y: Any,
    u: Any,
    nb: PerInput,
    nc: int,
    nd: int,
    nf: PerInput,
    nk: PerInput = 1,
    offset: bool = True,
    dt: float = 1.0,
) -> IdentifiedModel:
    """y = B/F u + C/D e, by the prediction-error method."""
    return _fit(y, _needed(u), offset, dt, nb=nb, nk=nk, nf=nf, nc=nc, nd=nd)


def iv(
    *,
    y: Any,
    u: Any,
    na: int,
    nb: PerInput,
    nk: PerInput = 1,
    instruments: Any = None,
    reference: Any = None,
    offset: bool = True,
    dt: float = 1.0,
) -> IdentifiedModel:
    """A y = B u + noise of any colour, by instrumental variables.

    By default the four-step method forms them from u, which is right in open loop. In closed loop, give the loop's
    `reference`. `instruments` with a column for each coefficient, or more, are used as they stand, row t for sample t;
    fewer columns are signals from which to form them, as from a reference.
    """
    record = read_record(y, _needed(u), offset, dt)
    orders = Orders.given(record.inputs, na=na, nb=nb, nk=nk)
    require_plain(record, "iv")
    if instruments is not None and reference is not None:
        raise DataError("Give instruments or a reference, not both.")
    name, data = ("reference", reference) if instruments is None else ("instruments", instruments)
    given = None if data is None else read_channels(data, name, most=1024)
    if given:
        require_aligned(record.y, given, name)
        require_unbroken(given, "Fill it in; zero serves for an instrument from before the record.")
        for column, low, high in zip(given.names, given.lows, given.highs, strict=True):
            if low == high:
                raise DataError(f"{column} is constant, so it is no instrument. Leave it out.")
    refuse_pure_feedback(record, orders)
    as_columns = bool(given and instruments is not None and len(given.names) >= orders.count)
    return IdentifiedModel(InstrumentalVariables(record, orders, given, as_columns))


def estimate(record: Record, orders: Orders, watchful: bool = False) -> Estimate:
    """The fit by the method that suits the orders. The errors of a `watchful` one allow for changing variance."""
    if not orders.is_linear:
        require_plain(record, orders.structure)
    refuse_pure_feedback(record, orders)
    if record.is_in_parts:
        from estimo.sysid.streamed import LeastSquaresInParts

        return LeastSquaresInParts(record, orders, watchful)
    return (
        LeastSquares(record, orders, watchful)
        if orders.is_linear
        else PredictionError(record, orders, watchful=watchful)
    )


def read_record(y: Any, u: Any, offset: bool, dt: float, client: Any = None, like: Like | None = None) -> Record:
    """In parts if there is a client or a Dask collection, and else in memory."""
    if client is not None or ("dask" in sys.modules and uses_dask(None, *experiments_of(y), *experiments_of(u))):
        from estimo.sysid.windows import on_dask

        return on_dask(y, u, offset, dt, client, like)
    return Record.read(y, u, offset, dt, like)


def _fit(y: Any, u: Any, offset: bool, dt: float, client: Any = None, **orders: Any) -> IdentifiedModel:
    record = read_record(y, u, offset, dt, client)
    return IdentifiedModel(estimate(record, Orders.given(record.inputs, **orders)))


def _needed(u: Any) -> Any:
    if u is None:
        raise DataError("This structure needs an input u. For a time series alone, use ar, armax or identify.")
    return u


def require_plain(record: Record, structure: str) -> None:
    if record.is_in_parts:
        raise DataError(f"{structure} needs the record in memory: compute() it, or use arx, fir or ar.")
    if record.outputs > 1:
        raise DataError(f"{structure} takes one output, and y has {record.outputs}. Fit each by itself, or use arx.")
    record.require_unbroken(structure)
