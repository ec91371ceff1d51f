"""The Gram matrix of delayed copies of signals, without building the regressor matrix."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import TypeAlias

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.adaptive import location_of
from estimo.kernels.gram import DOUBLE_ROUNDING, LARGEST, ROUNDING, SCALE, SHIFT
from estimo.kernels.lags import correlate
from estimo.lstsq.gram import Gram
from estimo.lstsq.polynomials import as_signal, on_signals
from estimo.lstsq.summing import MOST_COLUMNS
from estimo.parallel import share

Term: TypeAlias = tuple[int, int]
"""A signal's index and a lag: the column whose row t is `signals[index][t - lag]`."""


def lagged_gram(
    signals: Sequence[Array] | Array, terms: Sequence[Term], runs: Array, rounding: float | Array = DOUBLE_ROUNDING
) -> Gram:
    """The Gram matrix of the constant and `terms`, in that order, over the rows t in each (start, stop) of `runs`.

    It is complex if any signal is. The runs are in order and not empty, and leave room for every lag.
    `rounding` is the relative precision of the values as the user gave them, for all terms or for each.
    """
    if len(terms) > MOST_COLUMNS:
        raise DataError(f"The fit has {len(terms)} columns in all; the limit is {MOST_COLUMNS}.")
    halves = 2 if "c" in [signal.dtype.kind for signal in signals] else 1
    spans, blank, columns = _layout(tuple(terms), halves)
    runs, table, parts, size = np.asarray(runs, np.intp), blank.copy(), [], len(columns)
    first, last = runs.item(0), runs.item(-1)
    for row, (index, half, lag, count, _) in enumerate(spans):
        signal = signals[index]
        if first < lag + count - 1 or last - lag > len(signal):
            raise IndexError("The rows reach outside the signals.")
        parts.append(as_signal(signal.imag if half else signal.real))
        table[row, 0] = on_signals(location_of, 1)(parts[-1])

    def add_part(start: int, stop: int) -> Gram:
        gram, inside = Gram(np.zeros((2, size, size)), np.zeros((3, size))), runs
        gram.frame[ROUNDING, 1:] = rounding if isinstance(rounding, float) else rounding.repeat(halves)
        if stop - start < last - first:
            inside = runs.clip(first + start, first + stop)
            if not len(inside := inside[inside[:, 0] < inside[:, 1]]):
                return Gram.empty(gram.frame[ROUNDING, 1:])
        if not correlate(gram.sums, gram.frame, table, inside, columns):
            raise DataError(f"A signal holds a value that is not finite, or is beyond the limit of {LARGEST:g}.")
        return gram

    return reduce(Gram.merged, share(add_part, last - first, 2**23 // (len(spans) * (size + 8)) + 8 * size))


def column_means(gram: Gram, levels: Array | float = 0.0, scales: Array | float = 1.0) -> Array:
    """The mean of each real column, less its level and over its scale, without the loss of digits in subtracting."""
    return (gram.frame[SHIFT, 1:] - levels + gram.sums[0, 0, 1:] / gram.rows / gram.frame[SCALE, 1:]) / scales


@lru_cache(256)
def _layout(terms: tuple[Term, ...], halves: int) -> tuple[list[tuple[int, ...]], Array, Array]:
    """The unbroken ranges of lags, as (signal, half, least lag, count, first column) and as a table; the columns."""
    ranges: list[list[int]] = []
    for index, lag in sorted(set(terms)):
        if ranges and ranges[-1][0] == index and ranges[-1][1] + ranges[-1][2] == lag:
            ranges[-1][2] += 1
        else:
            ranges.append([index, lag, 1])
    spans: list[tuple[int, ...]] = []
    place: dict[tuple[int, int, int], int] = {}
    for index, lag, count in ranges:
        for half in range(halves):
            spans.append((index, half, lag, count, 1 + len(place)))
            place |= {(index, lag + k, half): 1 + len(place) + k for k in range(count)}
    columns = [0, *(place[index, lag, half] for index, lag in terms for half in range(halves))]
    return spans, np.array([span[1:] for span in spans], np.intp), np.array(columns, np.intp)
