"""Means of independent draws, with bounds that allow for rare events and heavy tails."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from estimo.inputs import Array

STANDARD_ERRORS = 3.5
CENTRING = 1001
"""So many of the first values give the median from which deviations are measured."""
_LONGEST_TAIL = 4096
_SHORTEST_PLAIN_TAIL = 250
"""In a shorter one, a few bounded outliers can pass for a power law that has no mean."""
_CROWDED = 9
"""The log likelihood ratio for a ceiling that rules out a power law."""


class Tally(NamedTuple):
    """What the mean and its bound need of some of the values."""

    rows: int
    centre: float
    shift: float
    """The mean deviation from the centre."""
    size: float
    """The mean size of a deviation."""
    largest: float
    squares: float
    """The sum of the squared distances from the mean, in units of `largest`."""
    tail: Array
    """The deviations of greatest size."""


def _tail_length(count: int) -> int:
    return min(int(3 * np.sqrt(count)), count // 8, _LONGEST_TAIL)


def tally(values: Array, centre: float, count: int) -> Tally:
    """For some of `count` values. It keeps more than twice their share of the tail, which chance does not exceed."""
    rows, deviations = len(values), values - (centre if np.isfinite(centre) else 0.0)
    sizes, shift = np.abs(deviations), float(deviations.mean())
    if not (np.isfinite(shift) and (largest := float(sizes.max()))):
        return Tally(rows, centre, shift, 0.0, 0.0, 0.0, deviations[:0])
    length = min(2 * _tail_length(count) * rows // count + 32, rows)
    least = np.partition(sizes, rows - length)[rows - length]
    tail = deviations[sizes > least]
    tail = np.concatenate([tail, np.full(length - len(tail), deviations[(sizes == least).argmax()])])
    deviations -= shift
    deviations /= largest
    # BLAS would sum in an order that depends on its threads.
    return Tally(rows, centre, shift, float(sizes.mean()), largest, np.einsum("i,i", deviations, deviations), tail)


def mean_and_bound(values: Array) -> tuple[float, float]:
    return judged([tally(values, float(np.median(values[:CENTRING])), len(values))])


def judged(tallies: Sequence[Tally]) -> tuple[float, float]:
    """The bound is infinite where the mean may not exist. Where that is plain, the mean is infinite too, or NaN."""
    rows, centres, shifts, sizes, reaches, squares = np.transpose([each[:-1] for each in tallies])
    count, largest = int(rows.sum()), reaches.max()
    shift = (rows / count * shifts).sum()
    if not np.isfinite(mean := float(centres[0] + shift if np.isfinite(shift) else shift)):
        return mean, np.inf
    if not largest:
        return mean, 0.0
    spread = (squares * (reaches / largest) ** 2 + rows * ((shifts - shift) / largest) ** 2).sum()
    # The second term is for events too rare for the draws to show how often they happen.
    bound = largest * (STANDARD_ERRORS * np.sqrt(spread / max(count - 1, 1) / count) + 4 / count)
    if largest > 8 * (rows / count * sizes).sum():
        kept = _tail_length(count)
        tail = np.concatenate([*(each.tail for each in tallies), np.zeros(kept + 1)])
        top = np.sort(np.abs(tail))[: -kept - 2 : -1]
        heaviness = _heaviness(top)
        is_plain = heaviness > max(0.85 + 3 / np.sqrt(kept), 1 - 2.5 / np.sqrt(kept))
        if is_plain and kept >= _SHORTEST_PLAIN_TAIL:
            share = (tail[np.abs(tail) >= top[kept // 4]] > 0).mean()
            return np.inf if share > 0.9 else -np.inf if share < 0.1 else np.nan, np.inf
        if heaviness > 1:
            return mean, np.inf
        if heaviness > 0.3:  # much of the mean may lie beyond the greatest draw
            heaviness = min(heaviness * (1 + 1.5 / np.sqrt(kept)), max(heaviness, 0.85))
            bound += 2 * top[-1] * kept**heaviness / count * heaviness / max(1 - heaviness, 0.02)
    return mean, float(bound + 4 * np.spacing(abs(mean)))


def _heaviness(top: Array) -> float:
    """Hill's estimate of 1/a, for a tail that falls as the power -a, from the greatest sizes in falling order.

    It is 0 unless the whole range agrees, since rare outliers of bounded size are no power law. Nor are sizes whose
    very greatest crowd under a ceiling, as the errors of a frequency do.
    """
    if not top[-1]:
        return 0.0
    spacings = np.arange(1, len(top)) * -np.diff(np.log(top))
    whole, edges = (
        spacings.mean(),
        np.unique([0, first := min(24, len(top) // 2), max(len(top) // 4, first), len(spacings)]),
    )
    for start, stop in pairwise(edges):
        if spacings[start:stop].mean() < whole * max(0.35, 0.8 - 4 / np.sqrt(stop - start)):
            return 0.0
    if not np.median(spacings) > 0.45 * whole:
        return 0.0
    counts = np.arange(1, len(spacings) + 1)[:64]
    ratios = np.clip(spacings[:64].cumsum() / counts / whole, 1e-3, 1)
    crowding = float(np.max(counts * (ratios - 1 - np.log(ratios)) * (counts > 2)))
    return float(whole) if crowding < _CROWDED else 0.0
