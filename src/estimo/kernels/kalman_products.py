"""Covariances formed from their sources, and the short way through a step whose variables are far from dependent."""

from math import inf
from typing import Any

from estimo.kernels.compiling import helper
from estimo.kernels.kalman_rows import (
    BROAD,
    TALL,
    WIDE,
    add_multiple,
    at,
    from_lane,
    get,
    one_by_one,
    over,
    put,
    tile,
    times,
    zeros,
)
from estimo.kernels.kalman_sources import LEAST, MOST, SETTLED, has_diffuse, mark_diffuse


@helper
def multiply(
    out: Any, factors: Any, gap: int, rows: Any, apart: int, stride: int, n: int, length: int, is_upper: bool
) -> None:
    """An n by n matrix, whose rows are `gap` long, times n rows that lie `apart`."""
    for lane in range(0, length, BROAD):
        for top in range(0, n, TALL):
            first, place = top * is_upper, at(out, top * stride + lane)
            own, terms = at(factors, top * gap + first), at(rows, first * apart + lane)
            tile(place, place, False, stride, own, gap, 1, terms, apart, n - first, length - lane)


@helper
def add_products(
    out: Any,
    base: Any,
    keep: bool,
    sources: Any,
    weights: Any,
    stride: int,
    count: int,
    length: int,
    is_upper: bool,
    spare: Any,
) -> None:
    """The upper half of the covariance that the sources give, the diffuse ones apart, plus `base` if `keep`."""
    for j in range(count):
        for lane in range(0, length, WIDE):
            put(spare, j * stride + lane, times(max(weights[j], 0.0), get(sources, j * stride + lane)))
    for lane in range(0, length, BROAD):
        for top in range(0, min(lane + BROAD, length), TALL):
            place, terms = top * stride + lane, min(top + TALL, count) if is_upper else count
            factors, rows = at(spare, top), at(sources, lane)
            tile(at(out, place), at(base, place), keep, stride, factors, 1, stride, rows, stride, terms, length - lane)


@helper
def covariance(out: Any, root: Any, spread: Any, stride: int, n: int, is_upper: bool, spare: Any) -> None:
    """The n by n matrix. A variable with a diffuse part has an infinite variance, and is given no covariances."""
    half = at(spare, n * stride)
    add_products(half, half, False, root, spread, stride, n, n, is_upper, spare)
    for i in range(n):
        for k in range(n):  # in the order of `out`, which is not yet in the cache
            out[i * n + k] = half[k * stride + i if k < i else i * stride + k]
            one_by_one()
    if has_diffuse(spread, n):
        mark_diffuse(out, n + 1, root, spread, stride, n, n)
        for i in range(n):
            for k in range(n * (out[i * n + i] == inf)):
                out[i * n + k] = out[k * n + i] = inf if k == i else 0.0
                one_by_one()


@helper
def least_share(quiet: float) -> float:
    """Cholesky's method may lose three digits, but hardly one after so many like steps that the result may settle."""
    return 1e-3 if quiet < 2 * SETTLED else 0.05


@helper
def decompose(
    joint: Any, stride: int, length: int, m: int, seen: Any, share: float, slopes: Any, spread: Any, left: Any
) -> bool:
    """Cholesky's method, which gives what the reflections would, unless it returns False.

    It loses the digits by which a variance shrinks, so it gives up where one falls below `share` of itself.
    """
    for top in range(0, length, TALL):
        start, stop = top & -WIDE, min(top + TALL, length)
        for lane in range(start, length, BROAD):
            place, own, rows = top * stride + lane, at(left, top), at(slopes, lane)
            tile(at(left, place), at(joint, place), True, stride, own, 1, stride, rows, stride, top, length - lane)
        for i in range(top, stop):
            row, slope, whole = at(left, i * stride), at(slopes, i * stride), joint[i * stride + i]
            is_taken = whole != 0 and (i >= m or seen[i] != 0)
            variance = spread[i] = row[i] if is_taken else 0.0
            if is_taken and not max(share * whole, LEAST) <= variance <= MOST:
                return False
            for lane in range(0, start if is_taken else length, WIDE):
                put(slope, lane, zeros())
            for lane in range(start, length * is_taken, WIDE):
                put(slope, lane, from_lane(over(get(row, lane), variance), i - lane))
                put(row, lane, times(-1.0, get(row, lane)))
            for k in range(i + 1, stop * is_taken):
                later = at(left, k * stride + start)
                add_multiple(later, later, row[k], at(slope, start), length - start)
    return True
