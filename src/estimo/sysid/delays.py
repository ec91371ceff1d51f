"""The delays and the best ARX orders, from which the search for a structure sets out."""

from collections.abc import Sequence
from math import log
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.lstsq.lagged import Term
from estimo.lstsq.runs import count_rows
from estimo.sysid.direct_terms import is_feedback
from estimo.sysid.lags import Lags
from estimo.sysid.orders import Orders
from estimo.sysid.records import Record

LONGEST_DELAY, HIGHEST_ORDER = 256, 24
_WINDOW = 8


class Survey(NamedTuple):
    arx: Orders
    least_delays: tuple[int, ...]
    """1 for each input whose link with the present output is taken for feedback, else 0."""
    idle: tuple[int, ...]
    """The inputs that have no effect to be seen."""
    order: int
    """The highest that the record allows."""
    lead: int
    """How many samples beyond the delay may be spent as history."""


def survey(record: Record, given: dict[str, Any], in_loop: bool = False) -> Survey:
    """The best ARX structure by BIC among those that have the `given` orders. `in_loop` rules out direct terms."""
    length = record.samples // len(record.bounds)
    lead = _quiet_start(record, length // 4)
    highest = _highest_order(record, HIGHEST_ORDER if lead is None else max(lead // 2, 1))
    record = record if lead is None else _with_history(record, min(LONGEST_DELAY, length // 5) + highest)
    order = max(highest, given.get("na", 0), *given.get("nb", [0]))
    outputs, inputs = range(record.outputs), range(record.outputs, len(record.signals))
    ranges = [range(nk, nk + 1) for nk in given["nk"]] if "nk" in given else _rough_delays(record, order)
    reached = [range(delays[0], delays[-1] + order) for delays in ranges]
    lags = Lags(
        record, [(j, lag) for j in range(len(record.signals)) for lag in range(order + 1)] + _terms(inputs, reached)
    )
    if lags.rows <= order * len(record.signals) + record.outputs:
        raise DataError(f"The record is too short for these orders: {lags.rows} of {record.samples} samples remain.")
    windows = [
        span[: len(delays) + _WINDOW // 2] if len(delays) > 1 else span
        for span, delays in zip(reached, ranges, strict=True)
    ]
    na = lags.best(outputs, order, na=given.get("na")).na
    least, idle = [0] * record.inputs, set[int]()
    for _ in range(min(record.inputs, 2)):
        for k, i in enumerate(inputs):
            others = [term for term in _terms(inputs, windows) if term[0] != i]
            fixed = given.get("na"), given["nb"][k] if "nb" in given else None
            choice = lags.best(outputs, order, [i], ranges[k], order, others, *fixed)
            if ranges[k][0] == 0 and len(ranges[k]) > 1:
                strict = choice if choice.nk else lags.best(outputs, order, [i], ranges[k][1:], order, others, *fixed)
                least[k] = int(in_loop or is_feedback(record, lags, i, order, strict.bic - choice.bic))
                choice = strict if least[k] else choice
            without = lags.best(outputs, order, fixed=others, na=given.get("na"))
            idle = idle | {k} if without.bic < choice.bic else idle - {k}
            na, windows[k] = choice.na, range(choice.nk, choice.nk + choice.nb)
    if lead is None and not {"nk", "nb"} & given.keys():
        windows = _with_far_paths(record, na, windows, least)
    nb, nk = tuple(map(len, windows)), tuple(window[0] for window in windows)
    spare = max(length // 4, 2) if lead is None else lead - 1
    return Survey(Orders(na, nb, nk, (0,) * record.inputs), tuple(least), tuple(sorted(idle)), highest, spare)


def _terms(signals: Sequence[int], windows: Sequence[Sequence[int]]) -> list[Term]:
    return [(signal, lag) for signal, window in zip(signals, windows, strict=True) for lag in window]


def _highest_order(record: Record, most: int) -> int:
    """The longest ARX model that leaves rows enough to compare structures on."""
    width = len(record.signals)
    for order in range(min(most, HIGHEST_ORDER, max(160 // width, 3)), 0, -1):
        rows = count_rows(record.runs([(j, lag) for j in range(width) for lag in range(order + 2)]))
        if rows >= max(6 * order * width, record.samples / 2 * (order > 2)) or (order == 1 and rows > 2 * width + 3):
            return order
    size = f"{record.samples} samples" + ", with too many gaps among them" * bool(record.missing)
    raise DataError(f"The record is too short to choose a structure: it has {size}. Give the orders to arx.")


def _quiet_start(record: Record, within: int) -> int | None:
    """The sample at which an input has made most of its moves, if that is as early as in a step test."""
    leads = []
    for signal in record.centred[record.outputs :]:
        moves = [np.diff(signal[start:stop]) ** 2 for start, stop in record.bounds.tolist()]
        early = sum(np.pad(part[:within], (0, max(within - len(part), 0))) for part in moves)
        leads += np.flatnonzero(np.cumsum(early) > 0.45 * sum(part.sum() for part in moves))[:1].tolist()
    return min(leads) + 1 if leads else None


def _with_history(record: Record, samples: int) -> Record:
    """The record with each input held at its first value beforehand, so that long lags do not cost the early rows."""
    rows, outputs = np.array(record.signals).T, record.outputs
    parts = [np.pad(rows[start:stop], ((samples, 0), (0, 0)), "edge") for start, stop in record.bounds.tolist()]
    for part in parts:
        part[:samples, :outputs] = np.nan
    return Record.read([part[:, :outputs] for part in parts], [part[:, outputs:] for part in parts], record.offset, 1.0)


def _long_lags(record: Record, signal: int, others: list[Term], width: int) -> tuple[Lags, int]:
    """The sums for an input's delays up to the longest that keeps most of the rows, and that delay."""
    reach, rows = min(LONGEST_DELAY, record.samples // 6), count_rows(record.runs(others))
    while reach and count_rows(record.runs(others + [(signal, lag) for lag in range(reach + width)])) < 0.7 * rows:
        reach //= 2
    return Lags(record, others + [(signal, lag) for lag in range(reach + width)]), reach


def _rough_delays(record: Record, order: int) -> list[range]:
    """For each input, the delays around the stretch of its lags that explains most."""
    outputs, inputs = range(record.outputs), range(record.outputs, len(record.signals))
    na, width = min(order, 2 * _WINDOW), min(order, _WINDOW)
    past, stride = _terms(outputs, [range(na + 1)] * len(outputs)), max(width // 2, 1)
    found: dict[int, range] = {}
    for i in [*inputs] * min(len(inputs), 2):
        # An input that moves with another can stand in for it, so the others are there at every delay seen so far.
        seen = sorted({lag for window in (range(stride), *found.values()) for lag in window})
        others = [
            (k, lag) for k in inputs if k != i for lag in (seen if len(inputs) <= 4 else found.get(k, range(stride)))
        ]
        lags, reach = _long_lags(record, i, past + others, width)
        baseline = lags.best(outputs, na, fixed=others).bic
        choices = [lags.best(outputs, na, [i], [delay], width, others) for delay in range(0, reach + 1, stride)]
        best = min(choices)
        # A periodic input explains as much a period later, where the stride may happen to suit it better.
        first = next((choice for choice in choices if choice.bic <= (best.bic + baseline) / 2), best)
        if best.nk > first.nk + width:
            closer = {
                delay for nk in (first.nk, best.nk) for delay in range(max(nk - stride, 0), min(nk + width, reach + 1))
            }
            best = lags.best(outputs, na, [i], sorted(closer), width, others)
        found[i] = range(best.nk, best.nk + max(best.nb, 2))
    return [range(max(found[i][0] - width, 0), found[i][-1] + 1) for i in inputs]


def _with_far_paths(record: Record, na: int, windows: list[range], least: list[int]) -> list[range]:
    """The windows, widened to any other delay at which an input clearly acts: an echo, or its way to another output."""
    outputs, inputs = range(record.outputs), range(record.outputs, len(record.signals))
    widened, known = list(windows), _terms(inputs, windows)
    for k, i in enumerate(inputs):
        lags, reach = _long_lags(record, i, _terms(outputs, [range(na + 1)] * len(outputs)) + known, _WINDOW)
        far = [
            delay
            for delay in range(least[k], reach + 1, _WINDOW)
            if not -2 * _WINDOW < delay - windows[k][0] < len(windows[k]) + _WINDOW
        ]
        if far and lags.rows > 10 * (len(known) + na * len(outputs) + _WINDOW):
            rough = lags.best(outputs, na, [i], far, _WINDOW, known, na)
            if rough.bic < lags.best(outputs, na, fixed=known, na=na).bic - 5 * log(lags.rows):
                path = lags.best(
                    outputs, na, [i], range(rough.nk, min(rough.nk + rough.nb, reach + 1)), _WINDOW, known, na
                )
                widened[k] = range(min(path.nk, windows[k][0]), max(path.nk + path.nb, windows[k][-1] + 1))
    return widened
