"""The delays and the best ARX orders, from which the search for a structure sets out."""

from collections.abc import Sequence
from math import log, log1p
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.lstsq.lagged import Term, count_rows
from estimo.sysid.orders import Orders
from estimo.sysid.ranking import Lags
from estimo.sysid.records import Record

LONGEST_DELAY, HIGHEST_ORDER = 256, 24
_WINDOW = 8


class Survey(NamedTuple):
    arx: Orders
    least_delays: tuple[int, ...]
    """1 for each input whose link with the present output is better explained as feedback, else 0."""
    idle: tuple[int, ...]
    """The inputs that have no effect to be seen."""


class _Choice(NamedTuple):
    bic: float
    na: int
    nb: int
    nk: int


def highest_order(record: Record) -> int:
    """The longest ARX model that leaves rows enough to compare structures on."""
    width = len(record.signals)
    for order in range(min(HIGHEST_ORDER, max(160 // width, 3)), 0, -1):
        rows = count_rows(record.runs([(j, lag) for j in range(width) for lag in range(order + 2)]))
        if rows >= max(6 * order * width, record.samples / 2 * (order > 2)) or (order == 1 and rows > 2 * width + 3):
            return order
    raise DataError(
        f"The record is too short to choose a structure: it has {record.samples} samples. Give the orders to arx."
    )


def survey(record: Record, given: dict[str, Any]) -> Survey:
    """The best ARX structure by BIC among those that have the `given` orders."""
    order = max(highest_order(record), given.get("na", 0), *given.get("nb", [0]))
    outputs, inputs = range(record.outputs), range(record.outputs, len(record.signals))
    slack = min(order, _WINDOW)
    ranges = [range(nk, nk + 1) for nk in given["nk"]] if "nk" in given else _rough_delays(record, order, slack)
    terms = [(j, lag) for j in range(len(record.signals)) for lag in range(order + 1)]
    terms += [
        (i, lag) for i, delays in zip(inputs, ranges, strict=True) for lag in range(delays[0], delays[-1] + order)
    ]
    lags = Lags(record, terms)
    if lags.rows <= order * len(record.signals) + record.outputs:
        raise DataError(f"The record is too short for these orders: {lags.rows} of {record.samples} samples remain.")
    windows = [
        range(delays[0], delays[-1] + 1 + slack // 2) if len(delays) > 1 else range(delays[0], delays[0] + order)
        for delays in ranges
    ]
    na = _best(lags, outputs, order, (), [0], order, (), given.get("na"), 0).na
    least, idle = [0] * record.inputs, set[int]()
    for _ in range(min(record.inputs, 2)):
        for k, i in enumerate(inputs):
            others = [
                (other, lag) for other, window in zip(inputs, windows, strict=True) if other != i for lag in window
            ]
            fixed = given.get("na"), given["nb"][k] if "nb" in given else None
            choice = _best(lags, outputs, order, [i], ranges[k], order, others, *fixed)
            if ranges[k][0] == 0 and len(ranges[k]) > 1:
                strict = choice if choice.nk else _best(lags, outputs, order, [i], ranges[k][1:], order, others, *fixed)
                least[k] = int(_is_feedback(lags, record, i, order, strict.bic - choice.bic))
                choice = strict if least[k] else choice
            without = _best(lags, outputs, order, (), [0], order, others, given.get("na"), 0)
            idle = idle | {k} if without.bic < choice.bic else idle - {k}
            na, windows[k] = choice.na, range(choice.nk, choice.nk + choice.nb)
    nb, nk = tuple(map(len, windows)), tuple(window[0] for window in windows)
    return Survey(Orders(na, nb, nk, (0,) * record.inputs), tuple(least), tuple(sorted(idle)))


def _best(
    lags: Lags,
    targets: Sequence[int],
    order: int,
    sources: Sequence[int],
    delays: Sequence[int],
    width: int,
    fixed: Sequence[Term],
    na: int | None = None,
    nb: int | None = None,
) -> _Choice:
    choices = []
    for delay in delays:
        losses, counts = lags.losses(targets, order, sources, range(delay, delay + width), fixed)
        # A periodic input fits as well a period later, so a longer delay must earn its place.
        scores = lags.rows * losses + log(lags.rows) * counts + 2 * log1p(delay)
        low_a, low_b = na or 0, 1 if nb is None else nb
        allowed = scores[low_a : None if na is None else na + 1, low_b : None if nb is None else nb + 1]
        row, column = divmod(int(allowed.argmin()), allowed.shape[1])
        choices.append(_Choice(allowed[row, column], low_a + row, low_b + column, delay))
    return min(choices)


def _rough_delays(record: Record, order: int, slack: int) -> list[range]:
    """For each input, the delays around the stretch of its lags that explains most."""
    outputs, ranges = range(record.outputs), []
    past = [(j, lag) for j in outputs for lag in range(min(order, 2 * _WINDOW) + 1)]
    for i in range(record.outputs, len(record.signals)):
        reach, rows = min(LONGEST_DELAY, record.samples // 6), count_rows(record.runs(past))
        while reach and count_rows(record.runs(past + [(i, lag) for lag in range(reach + slack)])) < 0.7 * rows:
            reach //= 2
        others = [
            (k, lag) for k in range(record.outputs, len(record.signals)) if k != i for lag in range(min(order, 4))
        ]
        lags = Lags(record, past + others + [(i, lag) for lag in range(reach + slack)])
        found = _best(lags, outputs, past[-1][1], [i], range(0, reach + 1, max(slack // 2, 1)), slack, others)
        ranges.append(range(max(found.nk - slack, 0), found.nk + max(min(found.nb, slack), 2)))
    return ranges


def _is_feedback(lags: Lags, record: Record, signal: int, order: int, gain: float) -> bool:
    """Whether the present output helps to explain the input by more than `gain`, the BIC that a direct term saves.

    Both readings can match the data. The true one needs fewer coefficients.
    """
    outputs, later = range(record.outputs), [delay for delay in (1, 2, 3) if delay <= order]
    alone = _best(lags, [signal], order, (), [0], 0, (), None, 0)
    delayed = min(alone, _best(lags, [signal], order, outputs, later, order + 1 - later[-1], ()))
    instant = _best(lags, [signal], order, outputs, [0], order + 1, ())
    is_exact = instant.bic - alone.bic < lags.rows * np.log(1e-7)
    return not is_exact and delayed.bic - instant.bic > gain + 1e-6 * lags.rows
