"""What both neighbour searches keep for a query, and the vote of the neighbours that they find.

A query has a row of squared distances and one of point numbers. They are a heap with the farthest on top during a
search, and in ascending order after it. A distance is always that of the differences, each times its column's weight.
"""

from math import sqrt
from typing import Any

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.machine import address, doubles, integers

# Squared distances are tied if the rounding of their sums, or of the coordinates, could explain the gap. The last
# part is capped, so that exact data at a large offset is not blurred.
_SUM_ROUNDING, _COORDINATE_ROUNDING, _WIDEST_TIE = 2.0**-48, 2.0**-49, 2.0**-30
_CLEAR, _TIED_VOTE = 1 + 2 * _WIDEST_TIE, 1 - 2.0**-30
_SHORT = 64
"""Up to this size a heap is kept in descending order, which costs less than sorting it afterwards."""
UNDECIDED = -1
LAST_BITS = 2**8 - 1
"""A float64 in which these are all zero, such as a whole number, is taken to be exact."""


@helper
def heap_of(squares: Array, points: Array, row: int) -> tuple[Any, Any]:
    start = 8 * row * squares.shape[1]
    return doubles(address(squares) + start), integers(address(points) + start)


@helper
def _sift(squares: Any, points: Any, size: int, square: float, point: int) -> None:
    place, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += squares[child + 1] > squares[child]
        if squares[child] <= square:
            break
        squares[place], points[place] = squares[child], points[child]
        place, child = child, 2 * child + 1
    squares[place], points[place] = square, point


@helper
def replace_farthest(squares: Any, points: Any, size: int, square: float, point: int) -> None:
    if size > _SHORT:
        _sift(squares, points, size, square, point)
        return
    place = 0
    while place + 1 < size and squares[place + 1] > square:
        squares[place], points[place] = squares[place + 1], points[place + 1]
        place += 1
    squares[place], points[place] = square, point


@helper
def sort_heap(squares: Any, points: Any, size: int) -> None:
    if size > _SHORT:
        for last in range(size - 1, 0, -1):
            square, point = squares[last], points[last]
            squares[last], points[last] = squares[0], points[0]
            _sift(squares, points, last, square, point)
    else:
        for i in range(size // 2):
            j = size - 1 - i
            squares[i], squares[j], points[i], points[j] = squares[j], squares[i], points[j], points[i]


@helper
def bound_of(squares: Any, size: int, has_spare: bool) -> float:
    """The squared distance below which points are wanted. A spare place serves only to show a tie with the rest."""
    if not has_spare:
        return squares[0]
    kept = squares[2] if size > 2 and squares[2] > squares[1] else squares[1]
    tied = kept * _CLEAR + 1e-307
    return tied if tied < squares[0] else squares[0]


@helper
def _tie_width(square: float, size: float) -> float:
    blur, widest = _COORDINATE_ROUNDING * size * sqrt(square), _WIDEST_TIE * square
    return _SUM_ROUNDING * square + (blur if blur < widest else widest)


@kernel
def rounded_sizes(queries: Array, weights: Array, last_bits: Array, sizes: Array) -> None:
    """Write the length of each query, over the columns in which it or a point may have been rounded."""
    bits, size = integers(address(queries)), len(weights)
    for row in range(len(queries)):
        total = 0.0
        for j in range(size):
            total += abs(queries[row, j]) * weights[j] if (bits[row * size + j] | last_bits[j]) & LAST_BITS else 0.0
        sizes[row] = total


@helper
def _count(counts: Array, point: int) -> float:
    return counts[point] if len(counts) else 1.0


@kernel
def share_votes(
    squares: Array, points: Array, counts: Array, sizes: Array, k: int, weighing: Array, shares: Array
) -> None:
    """Write each neighbour's share. Those tied with the k-th split what the nearer ones leave, so the last has a share
    only if the tie may reach further. A point stands for `counts` rows, or for one if that is empty.

    `squares` may lack a part common to a row. `weighing` has them whole for weights by distance, and else is empty.
    """
    found, by_distance = squares.shape[1], len(weighing) > 0
    for row in range(len(squares)):
        if k < found and not (by_distance or len(counts)) and squares[row, k] > _CLEAR * squares[row, k - 1]:
            for j in range(found):
                shares[row, j] = 1 / k if j < k else 0.0
            continue
        last, seen = 0, _count(counts, points[row, 0])
        while seen < k:
            last += 1
            seen += _count(counts, points[row, last])
        edge = squares[row, last]
        width, nearer, tied, total = _tie_width(edge, sizes[row]), 0.0, 0.0, 0.0
        for j in range(found):
            share = _count(counts, points[row, j]) if squares[row, j] <= edge + width else 0.0
            shares[row, j] = share
            if squares[row, j] < edge - width:
                nearer += share
            else:
                tied += share
        for j in range(found):
            if squares[row, j] >= edge - width:
                shares[row, j] *= (k - nearer) / tied
            if by_distance and weighing[row, j] > 0:
                shares[row, j] *= sqrt(weighing[row, 0]) / sqrt(weighing[row, j])
            total += shares[row, j]
        for j in range(found):
            shares[row, j] /= total


@kernel
def elect(
    squares: Array, points: Array, sizes: Array, shares: Array, codes: Array, votes: Array, winners: Array
) -> None:
    """Add up the votes for each class, and write the winner, if there is room for one.

    Of the classes with the most votes, that with the nearest neighbour wins. If several are left, the row is UNDECIDED
    and their votes are negated.
    """
    for row in range(len(squares)):
        most = 0.0
        for j in range(squares.shape[1]):
            code = codes[points[row, j]]
            votes[row, code] += shares[row, j]
            most = votes[row, code] if votes[row, code] > most else most
        edge = -1.0
        for j in range(squares.shape[1] if len(winners) else 0):
            code = codes[points[row, j]]
            if 0 <= edge < squares[row, j]:
                break
            if votes[row, code] >= most * _TIED_VOTE:
                votes[row, code] = -votes[row, code]
                winners[row] = code if edge < 0 else UNDECIDED
                if edge < 0:
                    edge = squares[row, j] + _tie_width(squares[row, j], sizes[row])
