"""The ROC of many scores."""

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import kernel
from estimo.kernels.machine import address, doubles


@kernel
def separate(scores: Array, is_one: Array, out: Array, zeros: int, ones: int) -> None:
    """Copy the scores of each class, without a branch, to consecutive places from `zeros` and from `ones`."""
    target = doubles(address(out))
    for i in range(len(scores)):
        one = 1 if is_one[i] else 0
        target[zeros + one * (ones - zeros)] = scores[i]
        zeros, ones = zeros + 1 - one, ones + one


@kernel
def merge(
    zeros: Array, ones: Array, low0: int, high0: int, low1: int, high1: int, pfa: Array, pd: Array, thresholds: Array
) -> tuple[int, float]:
    """Write a point for each distinct score in a range of each sorted class, from the top down.

    Returns the number of points, and twice the number of pairs in order that the range's zeros make, ties as halves.
    """
    first, second = doubles(address(zeros)), doubles(address(ones))
    out_pfa, out_pd, out_score = doubles(address(pfa)), doubles(address(pd)), doubles(address(thresholds))
    count0, count1, i, j = len(zeros), len(ones), high0, high1
    point, previous = -1, np.nan
    while i > low0 or j > low1:
        a, b = first[max(i - 1, 0)], second[max(j - 1, 0)]
        is_one = (j > low1) & ((b > a) | (i == low0))
        score = b if is_one else a
        i, j = i - 1 + is_one, j - is_one
        point += score != previous
        out_pfa[point], out_pd[point], out_score[point], previous = count0 - i, count1 - j, score, score
    # Whole numbers keep the area exact.
    pairs, before0, before1 = 0, count0 - high0, count1 - high1
    for k in range(point + 1):
        now0, now1 = int(out_pfa[k]), int(out_pd[k])
        pairs += (now0 - before0) * (now1 + before1)
        out_pfa[k], out_pd[k], before0, before1 = now0 / count0, now1 / count1, now0, now1
    return point + 1, float(pairs)


@kernel
def count_ties(bits: Array, is_one: Array, table: Array) -> bool:
    """Count the scores of each class in a hash table, whose rows are a score's bits, 1 if in use, and two counts.

    It gives up, and returns False, if there are too many distinct scores to find each in a few steps.
    """
    slots, mask, steps = table.ravel(), np.uint64(table.size - 1), len(bits) + 1024
    for i in range(len(bits)):
        key = bits[i]
        mixed = (key ^ (key >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        at = (mixed >> np.uint64(44) << np.uint64(2)) & mask
        while slots[at] != key or not slots[at + np.uint64(1)]:
            if slots[at + np.uint64(1)]:
                at, steps = (at + np.uint64(4)) & mask, steps - 1
                if steps < 0:
                    return False
            else:
                slots[at], slots[at + np.uint64(1)] = key, 1
        slots[at + np.uint64(2) + np.uint64(is_one[i])] += np.uint64(1)
    return True
