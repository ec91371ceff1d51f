"""What regression and system identification share in testing their residuals."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from estimo.inputs import Array
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import Term, lagged_gram
from estimo.lstsq.polynomials import ONE, monic, moving_sum, stabilised
from estimo.lstsq.runs import count_rows, usable_runs
from estimo.lstsq.scores import Block, Colour, Outcome
from estimo.lstsq.subsets import nested_losses, regress

LONGEST_COLOUR = 32
_MOST_LAGS = 12
_MOST_DRIFTING = 400
MOST_STATES = 2000


def lag_count(freedom: int, signals: int = 1) -> int:
    """How many past values of each signal a test looks at."""
    return max(min(_MOST_LAGS, freedom // (25 * signals)), 2)


def part_count(rows: int, size: int) -> int:
    """How many parts of the rows the test of drift compares."""
    return min(4, max(rows // (12 * max(size, 1)), 2), max(_MOST_DRIFTING // max(size, 1), 2))


def joint_p_values(outcomes: dict[str, list[Outcome]]) -> dict[str, float]:
    """For each test that applies, the least p-value among its outcomes, times their number."""
    return {
        name: min(len(found) * min(outcome.p_value for outcome in found), 1.0)
        for name, found in outcomes.items()
        if any(outcome.freedom for outcome in found)
    }


def delayed(signals: Sequence[Array] | Array, terms: Sequence[Term], start: int, stop: int) -> Array:
    """The terms between two times, as rows. A signal is zero before its start, and the index -1 is the constant 1."""
    block = np.empty((len(terms), stop - start))
    for row, (index, lag) in zip(block, terms, strict=True):
        if index < 0:
            row[:] = 1.0
        elif start >= lag:
            row[:] = signals[index][start - lag : stop - lag]
        else:
            row[: lag - start], row[lag - start :] = 0.0, signals[index][: max(stop - lag, 0)]
    return block


def stacked(first: Block, second: Block, start: int, stop: int) -> Array:
    return np.vstack([first(start, stop), second(start, stop)])


def longest_colour(bounds: Array) -> int:
    """The highest order to try, for experiments with these bounds."""
    longest = min(LONGEST_COLOUR, (rows := count_rows(bounds)) // 10)
    while longest and count_rows(usable_runs(bounds, longest)) < rows / 2:
        longest //= 2
    return longest


def autoregression(sums: Callable[[int], Gram], longest: int) -> Array:
    """The stable polynomial whose order AIC picks. `sums` gives the Gram matrix of so many lags and then the signal."""
    if not longest:
        return ONE
    rows = (gram := sums(longest)).rows
    order = int(np.argmin(nested_losses(gram, 0, 1, False)[0] + 2 * np.arange(longest + 1) / rows))
    return stabilised(monic(-regress(sums(order), False).slopes)) if order else ONE


def fit_colour(residuals: Array, bounds: Array, spent: int = 0) -> Colour:
    """The autoregression of the residuals that are known, in their order. The fit `spent` freedoms."""
    times = np.flatnonzero(~np.isnan(residuals))
    known, bounds = residuals[times], np.searchsorted(times, bounds)

    def sums(order: int) -> Gram:
        return lagged_gram([known], [(0, lag) for lag in (*range(1, order + 1), 0)], usable_runs(bounds, order))

    polynomial = autoregression(sums, longest_colour(bounds))
    news, innovations = moving_sum(polynomial, known), np.full(len(residuals), np.nan)
    innovations[times], squares, count = news, 0.0, 0
    for start, stop in bounds.tolist():
        first = min(start + len(polynomial) - 1, stop)
        innovations[times[start:first]] = np.nan
        squares, count = squares + news[first:stop] @ news[first:stop], count + stop - first
    return Colour(polynomial, innovations, float(squares) / max(count - spent - len(polynomial) + 1, 1))


def noise_states(noise: Array, colour: Colour) -> Array | None:
    """A factor of the covariance of as many successive values as the colour remembers, newest first."""
    if not (order := len(colour.polynomial) - 1):
        return None
    windows = sliding_window_view(noise[~np.isnan(noise)], order)[:MOST_STATES, ::-1]
    return np.asarray(np.linalg.qr(windows, mode="r")).T / len(windows) ** 0.5
