"""Whether the inputs carry enough of their own to identify anything."""

from bisect import bisect_left
from collections.abc import Sequence
from math import log
from typing import NoReturn

import numpy as np

from estimo.errors import DataError, listing
from estimo.inputs import Array
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import Term, lagged_gram
from estimo.lstsq.runs import nonempty
from estimo.lstsq.subsets import nested_losses, orthonormaliser
from estimo.sysid.orders import Layout, Orders
from estimo.sysid.records import Record

_CONTROLLER_LAGS = 5
_SCREENED_ROWS = 256
# An input is pure feedback if the outputs leave under the first share of its variance. Rounding can explain the second.
_OWN_SHARE, _LOOSEST_SHARE = log(1e-7), log(0.05)
_ADVICE = "Add a reference or a dither signal to the loop, and record again."


def excitation_order(record: Record, signal: int, most: int) -> int:
    """How many delayed copies of a signal are linearly independent, up to `most`, besides any offset."""
    exact = log(max(1e-20, (8 * record.rounding(signal)) ** 2)) + 2 * log(record.frame[1][signal])

    def follows_from(lags: int) -> bool:
        gram = record.gram([(signal, lag) for lag in (*range(1, lags + 1), 0)])
        return gram.rows > lags + 1 and nested_losses(gram, 0, 1, record.offset)[0, -1] < exact

    return bisect_left(range(most - 1), True, key=follows_from) if follows_from(most - 1) else most


def refuse_pure_feedback(record: Record, orders: Orders | None) -> None:
    """Refuse an input that is a function of the outputs. Without `orders`, a direct term has not been asked for."""
    first = int(record.bounds[0, 0])
    for signal in range(record.outputs, len(record.signals)):
        # What does not hold at the start does not hold throughout.
        if _follows_outputs(record, signal, first + _SCREENED_ROWS) and _follows_outputs(record, signal, record.length):
            _judge_relation(record, signal, orders)


def _controller_losses(record: Record, signal: int, stop: int, target: int) -> Array | None:
    """Losses of a target on the input's past, then on counts of the outputs' past and present values."""
    width = record.outputs + 1
    lags = min(_CONTROLLER_LAGS, (min(stop - int(record.bounds[0, 0]), record.samples) - 3) // (2 * width + 1))
    past = range(1, max(lags, 0) + 1)
    terms = [(signal, lag) for lag in past] + [(j, lag) for lag in (*past, 0) for j in range(record.outputs)]
    terms = [term for term in terms if term != (target, 0)] + [(target, 0)]

    def sums(window: Record) -> Gram:
        runs = np.minimum(window.runs(terms), stop - window.start)
        return window.gram(terms, nonempty(runs))

    gram = record.total(sums, _CONTROLLER_LAGS, stop=stop)
    return nested_losses(gram, len(past), 1, True) if gram.rows > len(terms) + 1 else None


def _is_explained(record: Record, signal: int, before: float, after: float) -> bool:
    """Whether the outputs lower an input's log variance to no more than the rounding of a file."""
    if not _OWN_SHARE < after - before < _LOOSEST_SHARE:
        return after - before <= _OWN_SHARE
    shares = []
    for j in (signal, *range(record.outputs)):
        values = _first_values(record, j)
        step, change = np.nanmin(np.diff(np.unique(values)), initial=np.inf), np.nanstd(np.diff(values))
        # A signal of a few levels was made so, not rounded.
        shares.append((step / change) ** 2 if step < change / 3 else 0.0)
    return bool(np.exp(after - before) < 4 * sum(shares))


def _first_values(record: Record, signal: int) -> Array:
    stop = (first := int(record.bounds[0, 0])) + 16 * _SCREENED_ROWS
    found = record.total(lambda window: [window.signals[signal][: stop - window.start].copy()], stop=stop)
    return np.concatenate(found)[first:]


def _follows_outputs(record: Record, signal: int, stop: int) -> bool:
    losses = _controller_losses(record, signal, stop, signal)
    return losses is not None and _is_explained(record, signal, losses[-1, 0], losses[-1, -1])


def _judge_relation(record: Record, signal: int, orders: Orders | None) -> None:
    losses, name = _controller_losses(record, signal, record.length, signal), record.names[signal]
    assert losses is not None
    message = f"The input {name} follows from {listing(record.y.names)} alone, as under pure feedback, so the plant is "
    message += f"not identifiable. {_ADVICE}"
    if _is_explained(record, signal, losses[-1, 0], losses[-1, -1 - record.outputs]):
        # Without noise, an output's past also carries that of a periodic input.
        own = _controller_losses(record, signal, record.length, 0)
        if own is not None and own[-1, -record.outputs] - own[0, 0] > 2 * _OWN_SHARE:
            raise DataError(message)
        return
    # A relation among present values is also what a noise-free plant with a direct term gives.
    pair = record.gram([*((j, 0) for j in range(record.outputs)), (signal, 0)])
    before, after = nested_losses(pair, 0, 1, True)[0, [0, -1]]
    is_static = _is_explained(record, signal, before, after)
    if orders:
        i = signal - record.outputs
        is_plant = orders.nk[i] == 0 and not (is_static and (orders.na or orders.nf[i]))
    else:
        values = record.signals[signal]
        is_white = (losses[0, 0] - losses[-1, 0]) * record.samples < 4 * _CONTROLLER_LAGS
        is_plant = not is_static and (is_white or 2 * len(np.unique(values)) < len(values))
    if not is_plant:
        orders_needed = "na=0, nb=1, nk=0" if is_static else "nk=0"
        raise DataError(f"{message} If these are noise-free data of a plant with a direct term, give {orders_needed}.")


def refuse_dependent(record: Record, layout: Layout, terms: Sequence[Term]) -> NoReturn:
    """Say why some parameters cannot be told apart."""
    orders, names = layout.orders, record.names
    for signal, nb, nf in zip(range(record.outputs, len(names)), orders.nb, orders.nf, strict=True):
        if (order := excitation_order(record, signal, nb + nf)) < nb + nf:
            raise DataError(
                f"The input {names[signal]} is not exciting enough: it is persistently exciting of order {order}, and "
                f"the model needs order {nb + nf}. Lower the orders, or use a richer input, such as random steps."
            )
    refuse_dependent_inputs(record, layout, terms)
    raise DataError(
        f"The parameters of {orders} are not identifiable: the regressors are linearly dependent. Either the data are "
        "free of noise and a lower order fits them exactly, or an input is feedback from the output. Lower the orders, "
        "or add a reference to the loop."
    )


def refuse_dependent_inputs(record: Record, layout: Layout, terms: Sequence[Term]) -> None:
    """Judged on the rows that have all the `terms`."""
    driven = [term for term in layout.terms if term[0] >= record.outputs]
    constant = [(len(record.signals), 0)] * record.offset

    def sums(window: Record) -> Gram | None:
        runs = window.owned(window.runs(terms))
        return lagged_gram([*window.centred, np.ones(window.length)], constant + driven, runs) if len(runs) else None

    gram = record.total(sums, max(lag for _, lag in terms)) if driven else None
    if gram and len(kept := orthonormaliser(gram)[1][len(constant) :] - len(constant)) < len(driven):
        index, lag = next(term for k, term in enumerate(driven) if k not in kept)
        cause = "the other inputs: drop one" if record.inputs > 1 else "its other lags: lower nb, or use a richer input"
        raise DataError(
            f"The input is not exciting enough: on the {gram.rows} rows in use, {record.names[index]}(t-{lag}) "
            f"is constant or a combination of {cause}."
        )
