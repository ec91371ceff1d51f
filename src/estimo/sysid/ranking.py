"""Ranking ARX structures."""

from collections.abc import Iterable
from functools import cached_property
from math import log
from typing import Any, Literal

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, read_only
from estimo.results import Result, Table, axes, plain
from estimo.sysid.excitation import refuse_pure_feedback
from estimo.sysid.lags import Lags
from estimo.sysid.model import IdentifiedModel
from estimo.sysid.orders import Orders, whole
from estimo.sysid.records import Record
from estimo.sysid.structures import estimate, read_record

_MOST_ORDER, _MOST_DELAYS = 200, 2000


class Ranking(Result):
    """ARX structures from best to worst. `na`, `nb`, `nk` and `scores` are arrays in that order."""

    def __init__(
        self, source: Record | IdentifiedModel, criterion: str, orders: Array, scores: Array, rows: int
    ) -> None:
        """`source` is the record, or without one the fit of the first structure."""
        self._source, self._criterion, self._rows = source, criterion, rows
        self._orders, self._scores = read_only(orders), read_only(scores)

    na = property(lambda self: self._orders[0], doc="The order of A, by rank.")
    nb = property(lambda self: self._orders[1], doc="The number of coefficients of B for each input, by rank.")
    nk = property(lambda self: self._orders[2], doc="The delay in samples, by rank.")
    scores = property(lambda self: self._scores, doc="BIC, AIC or the mean square one-step error in validation.")
    criterion = property(lambda self: self._criterion, doc='What `scores` are: "bic", "aic" or "validation".')

    def __len__(self) -> int:
        return len(self._scores)

    def model(self, rank: int) -> IdentifiedModel:
        """The fit of the structure at this place, counting from 0, on all the rows that it can use."""
        if whole(rank, "rank") >= len(self):
            raise DataError(f"rank counts from 0, and there are {len(self)} structures.")
        na, nb, nk = self._orders[:, rank].tolist()
        if isinstance(self._source, Record):
            return IdentifiedModel(estimate(self._source, Orders.given(self._source.inputs, na, max(nb, 1), nk)))
        if rank:
            raise DataError(f"This ranking does not hold its data. Fit that structure with na={na}, nb={nb}, nk={nk}.")
        return self._source

    @cached_property
    def _best(self) -> IdentifiedModel:
        return self.model(0)

    best = property(lambda self: self._best, doc="The fit of the first structure.")

    def to_dict(self) -> dict[str, Any]:
        return plain({key: getattr(self, key) for key in ("criterion", "na", "nb", "nk", "scores")})

    def _table(self) -> Table:
        rows = [[rank, *self._orders[:, rank], score] for rank, score in enumerate(self._scores[:10])]
        title = f"The best of {len(self)} ARX structures, compared on {self._rows} rows"
        return Table(title, ["rank", "na", "nb", "nk", self._criterion], rows)

    def plot(self, ax: Any = None) -> Any:
        """Draw each structure's score against its number of coefficients. Returns the axes."""
        ax, counts = axes(ax, "na + nb", self._criterion), self.na + self.nb
        ax.plot(counts, self._scores, ".", color="grey")
        ax.plot(counts[0], self._scores[0], "o")
        return ax


def search(
    *,
    y: Any,
    u: Any = None,
    na: int | Iterable[int] = range(1, 11),
    nb: int | Iterable[int] = range(1, 11),
    nk: int | Iterable[int] = range(1, 6),
    criterion: Literal["bic", "aic"] = "bic",
    validation: tuple[Any, Any] | None = None,
    offset: bool = True,
    dt: float = 1.0,
    client: Any = None,
) -> Ranking:
    """Rank every ARX structure of these orders, on the rows that all can use. Several inputs share `nb` and `nk`.

    With `validation=(y, u)`, the score is the mean square one-step error on those data, in place of the criterion.
    With several outputs, the determinant of the errors' covariance stands for their variance.
    Dask collections or a `client` are worked on in parts, as in `arx`.
    """
    record = read_record(y, u, offset, dt, client)
    if not isinstance(criterion, str) or criterion.lower() not in ("bic", "aic"):
        raise DataError(f'criterion must be "bic" or "aic", not {criterion!r}. For other data, give validation=(y, u).')
    if validation is not None and not (isinstance(validation, tuple | list) and len(validation) == 2):
        raise DataError("validation must be a pair (y, u), with u None for a time series.")
    trial = read_record(*validation, offset, dt, client, record.signatures) if validation else None
    pasts = _choices(na, "na", 0, _MOST_ORDER)
    widths, delays = (
        (_choices(nb, "nb", 1, _MOST_ORDER), _choices(nk, "nk", 0, _MOST_DELAYS)) if record.u else ([0], [0])
    )
    outputs, inputs = range(record.outputs), range(record.outputs, len(record.signals))
    used = sorted({lag for delay in delays for lag in range(delay, delay + widths[-1])})
    lags = Lags(
        record,
        [(j, lag) for j in outputs for lag in range(pasts[-1] + 1)] + [(i, lag) for i in inputs for lag in used],
        trial,
    )
    largest = pasts[-1] * len(outputs) + widths[-1] * len(inputs) + record.offset
    if lags.rows < largest + len(outputs) or (trial and not lags.trial_rows):
        raise DataError(
            f"The {'validation ' * (lags.rows >= largest + len(outputs))}record is too short: the largest structure "
            f"has {largest} parameters and takes {max(pasts[-1], *used, 0)} samples as history. Search lower orders."
        )
    refuse_pure_feedback(record, Orders.given(record.inputs, pasts[0], 1, delays[0]))
    tables = [lags.losses(outputs, pasts[-1], inputs, range(delay, delay + widths[-1])) for delay in delays]
    losses, counts = np.array([table[0] for table in tables]), tables[0][1] + record.offset * len(outputs)
    penalty = log(lags.rows) if criterion.lower() == "bic" else 2.0
    scores = (np.exp(losses) if trial else lags.rows * losses + penalty * counts)[:, pasts][:, :, widths]
    delay, past, width = np.unravel_index(order := scores.argsort(axis=None, kind="stable"), scores.shape)
    orders = np.array([np.take(pasts, past), np.take(widths, width), np.take(delays, delay)])
    return Ranking(record, "validation" if trial else criterion.lower(), orders, scores.ravel()[order], lags.rows)


def _choices(values: Any, name: str, least: int, most: int) -> list[int]:
    chosen = set()
    for value in values if isinstance(values, Iterable) and not isinstance(values, str) else [values]:
        if whole(value, name, least) > most:
            raise DataError(f"{name} goes up to {value} or more; the limit in a search is {most}.")
        chosen.add(int(value))
    if not chosen:
        raise DataError(f"{name} is empty. Give the orders to try, such as range(1, 11).")
    return sorted(chosen)
