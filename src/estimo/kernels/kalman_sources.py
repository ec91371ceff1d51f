"""Gaussian variables as sums of independent sources, which is a square root of their covariance.

A source is a row of loadings, one for each variable, and a weight: its variance. A negative weight marks a diffuse
source, whose variance is infinite, and its size is the scale that the likelihood counts. Conditioning on a variable is
one Householder reflection of the sources about the heaviest, which keeps its digits however far the weights differ.
For a diffuse source its limit is a step of Gaussian elimination.
"""

from math import inf, sqrt
from typing import Any

from estimo.kernels.compiling import helper, inlined
from estimo.kernels.kalman_rows import (
    WIDE,
    at,
    copy,
    from_lane,
    get,
    one_by_one,
    over,
    put,
    times,
    times_plus,
    unless_rounding,
    weighted_sum,
    zeros,
)

CANCELLED = 2.0**-42
"""A diffuse loading below this share of the terms that made it is their rounding."""
SETTLED = 16
"""After so many steps within `_DRIFT` of one value, a covariance has converged as far as rounding lets it."""
_DRIFT = 2.0**-44
LEAST, MOST = 1e-305, 1e305
"""The range of variances."""


@inlined
def has_diffuse(weights: Any, count: int) -> bool:
    least = 0.0
    for j in range(count):
        least = min(least, weights[j])
        one_by_one()
    return least < 0


@inlined
def cancelled(n: int) -> float:
    """`CANCELLED` for a sum over n states, which have each gathered rounding from the others."""
    return CANCELLED * max(1.0, (n / 4) ** 2)


@helper
def mix_diffuse(out: Any, factors: Any, rows: Any, stride: int, count: int, length: int) -> None:
    """As `mix`, with exact zeros where the terms cancel: any trace of a diffuse source is an infinite variance."""
    for i in range(length):
        total = size = 0.0
        for j in range(count):
            term = factors[j] * rows[j * stride + i]
            total, size = total + term, size + abs(term)
            one_by_one()
        out[i] = 0.0 if abs(total) < cancelled(count) * size else total


@inlined
def _retire(sources: Any, weights: Any, stride: int, used: int) -> None:
    """Move the first source into the place of one that is used up. The caller then starts one later."""
    copy(at(sources, used * stride), sources, stride)
    weights[used] = weights[0]


@helper
def reflect(sources: Any, weights: Any, stride: int, count: int, i: int, slopes: Any, spare: Any) -> float:
    """Take variable i out of the sources. Returns its variance, and leaves the regressions on it in `slopes`.

    Unless that is 0, one source is retired. The variables before i must be out already, or of no more interest.
    """
    variance, top, heaviest, loadings = 0.0, 0.0, 0, at(spare, count)
    for j in range(count):
        loading = loadings[j] = sources[j * stride + i]
        pull = spare[j] = weights[j] * loading
        share = pull * loading
        variance += share
        if share > top:
            top, heaviest = share, j
    lane = 0
    while lane < (stride if variance < LEAST else i & -WIDE):
        put(slopes, lane, zeros())
        lane += WIDE
    if variance < LEAST:
        return 0.0
    blend = sqrt(top) / (sqrt(top) + sqrt(variance))
    while lane < stride:
        block = at(sources, lane)
        slope = from_lane(over(weighted_sum(spare, 1, block, stride, count), variance), i - lane)
        put(slopes, lane, slope)
        ratio = over(get(block, heaviest * stride), loadings[heaviest])
        step = times_plus(blend - 1, slope, times(-blend, from_lane(ratio, i - lane)))
        for j in range(count):
            old = get(block, j * stride)
            put(block, j * stride, unless_rounding(times_plus(loadings[j], step, old), old))
        lane += WIDE
    _retire(sources, weights, stride, heaviest)
    return variance


@helper
def eliminate(
    sources: Any, weights: Any, stride: int, count: int, first: int, stop: int, slopes: Any, gap: int
) -> tuple[int, float]:
    """Take out the variable from `first` to `stop` with the largest diffuse loading, and retire that source.

    Returns the variable, or -1, and its weight. The regressions on it go to its row of `slopes`, which lie `gap` apart.
    """
    top, used, i = 0.0, 0, -1
    for j in range(count):
        if weights[j] < 0:
            for k in range(first, stop):
                if abs(sources[j * stride + k]) > top:
                    top, used, i = abs(sources[j * stride + k]), j, k
    if i < 0:
        return i, 0.0
    row, weight = at(slopes, (i - first) * gap), -min(max(-weights[used] * top, LEAST), MOST)
    for k in range(stride):
        row[k] = sources[used * stride + k] / sources[used * stride + i]
        one_by_one()
    for j in range(count):
        source = at(sources, j * stride)
        loading, noise = source[i], CANCELLED if weights[j] < 0 else 0.0
        for k in range(stride):
            left = source[k] - loading * row[k]
            source[k] = 0.0 if abs(left) < noise * abs(source[k]) else left
            one_by_one()
    _retire(sources, weights, stride, used)
    return i, weight


@helper
def condense(
    sources: Any, weights: Any, stride: int, count: int, first: int, n: int, root: Any, spread: Any, spare: Any
) -> int:
    """Replace the sources of n variables by one for each, in `root` and `spread`. Returns how many were retired.

    Only a diffuse one loads on the variables before its own.
    """
    gone = 0
    for i in range(n):
        spread[i] = 0.0
    while has_diffuse(at(weights, gone), count - gone):
        rest = at(sources, gone * stride)
        i, weight = eliminate(rest, at(weights, gone), stride, count - gone, first, first + n, root, stride)
        if i < 0:
            break
        spread[i - first] = weight
        gone += 1
    for i in range(n):
        if spread[i] == 0:
            rest, row = at(sources, gone * stride), at(root, i * stride)
            spread[i] = reflect(rest, at(weights, gone), stride, count - gone, first + i, row, spare)
            gone += spread[i] != 0
    return gone


@helper
def variances(out: Any, sources: Any, weights: Any, stride: int, count: int, length: int) -> None:
    """Those that the sources give, the diffuse ones apart."""
    for lane in range(0, length, WIDE):
        total = zeros()
        for j in range(count):
            loadings = get(sources, j * stride + lane)
            total = times_plus(times(max(weights[j], 0.0), loadings), loadings, total)
        put(out, lane, total)


@helper
def mark_diffuse(out: Any, gap: int, sources: Any, weights: Any, stride: int, count: int, length: int) -> None:
    for j in range(count):
        if weights[j] < 0:
            for i in range(length):
                if sources[j * stride + i] != 0:
                    out[i * gap] = inf


@helper
def count_calm(calm: int, root: Any, spread: Any, stride: int, n: int, anchor: Any, spare: Any) -> int:
    """One more than `calm` if the covariance is still that in `anchor`. Else 1, and it becomes the anchor."""
    is_same = calm > 0
    for j in range(n):
        is_same &= abs(spread[j] - anchor[j]) <= _DRIFT * abs(spread[j])
        one_by_one()
    if is_same:
        variances(spare, root, spread, stride, n, n)
        for j in range(n):
            for i in range(n):
                loading = root[j * stride + i]
                change = abs(loading - anchor[(j + 1) * n + i])
                one_by_one()
                if spread[j] < 0:
                    is_same &= change <= _DRIFT * abs(loading)
                else:
                    is_same &= (change / _DRIFT) * spread[j] * (change / _DRIFT) <= spare[i]
    if is_same:
        return calm + 1
    copy(anchor, spread, n)
    for j in range(n):
        copy(at(anchor, (j + 1) * n), at(root, j * stride), n)
    return 1


@inlined
def is_lost(value: float, terms: float, root: Any, spread: Any, stride: int, n: int) -> bool:
    """Whether a mean is the small difference of terms whose rounding shows beside its standard deviation."""
    if not terms > 1e7 * abs(value):
        return False
    variance = 0.0
    for j in range(n):
        if root[j * stride] != 0:
            variance += spread[j] * root[j * stride] ** 2 if spread[j] >= 0 else inf
    return 0 < sqrt(variance) < 1e-13 * terms
