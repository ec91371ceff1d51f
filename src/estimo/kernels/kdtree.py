"""A k-d tree, for neighbours in few dimensions.

A node holds a run of the points. Its children are consecutive nodes, whose points lie at or below its cut along its
axis, and at or above it. `columns` has the points in the order of the leaves, a row for each axis.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.machine import (
    LANES,
    VECTOR,
    address,
    doubles,
    intrinsic,
    lanes_where,
    load,
    lowest_bit,
    splat,
    store,
)
from estimo.kernels.nearest import replace_farthest, sort_heap

START, STOP, CHILD, AXIS = range(4)
LEAF = 32
SAMPLE = 15


@helper
def _partition(x: Array, order: Array, start: int, stop: int, axis: int, cut: float, inclusive: bool) -> int:
    """Bring the points below the cut to the front, without a branch to mispredict."""
    values, size, middle = doubles(address(x) + 8 * axis), x.shape[1], np.uintp(start)
    for i in range(np.uintp(start), np.uintp(stop)):
        point = order[i]
        order[i] = order[middle]
        order[middle] = point
        middle += np.uintp((values[point * size] < cut) | (inclusive & (values[point * size] == cut)))
    return np.intp(middle)


@kernel
def split(x: Array, weights: Array, order: Array, nodes: Array, cuts: Array, sample: Array) -> int:
    """Cut each node at the median of a sample, along that sample's widest axis. Returns the number of nodes."""
    nodes[0, START], nodes[0, STOP], node, count = 0, len(x), 0, 1
    while node < count:
        start, stop = nodes[node, START], nodes[node, STOP]
        nodes[node, CHILD] = 0
        if stop - start > LEAF:
            step, axis, widest = (stop - start) // SAMPLE, 0, -1.0
            first = start + step // 2
            for j in range(x.shape[1]):
                low = high = x[order[first], j]
                for i in range(1, SAMPLE):
                    value = x[order[first + i * step], j]
                    low, high = value if value < low else low, value if value > high else high
                if (high - low) * weights[j] > widest:
                    axis, widest = j, (high - low) * weights[j]
            for i in range(SAMPLE):
                sample[i] = x[order[first + i * step], axis]
            cut = -np.inf
            for i in range(SAMPLE):
                below = 0
                for j in range(SAMPLE):
                    below += sample[j] < sample[i]
                cut = sample[i] if (below <= SAMPLE // 2) & (sample[i] > cut) else cut
            middle = (start + stop) // 2  # which stands if all the points lie on the cut
            for attempt in range(2):
                found = _partition(x, order, start, stop, axis, cut, attempt == 1)
                if start < found < stop:
                    middle = found
                    break
            nodes[node, CHILD], nodes[node, AXIS], cuts[node] = count, axis, cut
            nodes[count, START], nodes[count, STOP] = start, middle
            nodes[count + 1, START], nodes[count + 1, STOP] = middle, stop
            count += 2
        node += 1
    return count


@kernel
def enclose(x: Array, order: Array, nodes: Array, columns: Array, boxes: Array) -> None:
    """Fill the columns, and write each node's least and greatest value on each axis."""
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        for j in range(x.shape[1]):
            low, high = np.inf, -np.inf
            for i in range(child if child else nodes[node, START], child + 2 if child else nodes[node, STOP]):
                if child:
                    least, greatest = boxes[i, j, 0], boxes[i, j, 1]
                else:
                    columns[j, i] = least = greatest = x[order[i], j]
                low, high = least if least < low else low, greatest if greatest > high else high
            boxes[node, j, 0], boxes[node, j, 1] = low, high


@kernel
def by_leaf(nodes: Array, cuts: Array, queries: Array, buckets: Array, starts: Array, turns: Array) -> None:
    """Write an order of the queries in which each finds in the cache what the last one used."""
    ratio = len(queries) / nodes[0, STOP]
    for row in range(len(queries)):
        node = 0
        while nodes[node, CHILD]:
            node = nodes[node, CHILD] + (queries[row, nodes[node, AXIS]] >= cuts[node])
        buckets[row] = int(nodes[node, START] * ratio)
        starts[buckets[row] + 1] += 1
    for bucket in range(len(queries)):
        starts[bucket + 1] += starts[bucket]
    for row in range(len(queries)):
        turns[starts[buckets[row]]] = row
        starts[buckets[row]] += 1


@intrinsic
def _nearer(_: Any, columns: Any, pitch: Any, query: Any, weights: Any, size: Any, bound: Any, out: Any) -> Any:
    """Write the squared distances of LANES points, and return a bit for each that is below the bound."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        columns, pitch, query, weights, size, bound, out = args
        total = cgutils.alloca_once_value(builder, VECTOR(None))
        with cgutils.for_range(builder, size) as loop:
            at, weight = (splat(builder, builder.load(builder.gep(row, [loop.index]))) for row in (query, weights))
            gap = builder.fmul(builder.fsub(load(builder, columns, builder.mul(pitch, loop.index)), at), weight)
            builder.store(builder.fadd(builder.load(total), builder.fmul(gap, gap)), total)
        store(builder, builder.load(total), out, size.type(0))
        return lanes_where(builder, builder.fcmp_ordered("<", builder.load(total), splat(builder, bound)))

    return types.int64(columns, types.intp, query, weights, types.intp, types.float64, out), emit


@kernel
def search(
    tree: tuple[Array, ...], weights: Array, queries: Array, turns: Array, squares: Array, points: Array, work: Array
) -> int:
    """Fill the heaps and sort them. Returns how many points were measured.

    `work` holds a vector, and then two values for each level: a node that waits, and how far away its cut is.
    """
    nodes, cuts, boxes, columns, order = tree
    size, room, measured = queries.shape[1], squares.shape[1], 0
    lanes, waiting, weight = doubles(address(work)), doubles(address(work) + 8 * LANES), doubles(address(weights))
    for row in turns:
        query, top = doubles(address(queries) + 8 * size * row), 2
        waiting[0] = waiting[1] = 0.0
        while top:
            top -= 2
            if waiting[top + 1] >= squares[row, 0]:
                continue
            node, square = np.uintp(waiting[top]), 0.0
            box = doubles(address(boxes) + 16 * size * np.intp(node))
            for j in range(size):
                under, over = box[2 * j] - query[j], query[j] - box[2 * j + 1]
                gap = under if under > over else over
                gap = (gap if gap > 0 else 0.0) * weight[j]
                square += gap * gap
            if square >= squares[row, 0]:
                continue
            while nodes[node, CHILD]:
                gap = query[nodes[node, AXIS]] - cuts[node]
                is_above = gap >= 0
                gap *= weight[nodes[node, AXIS]]
                waiting[top], waiting[top + 1] = nodes[node, CHILD] + 1 - is_above, gap * gap
                node, top = np.uintp(nodes[node, CHILD] + is_above), top + 2
            stop = nodes[node, STOP]
            for first in range(nodes[node, START], stop, LANES):
                run = doubles(address(columns) + 8 * first)
                bits = _nearer(run, columns.shape[1], query, weight, size, squares[row, 0], lanes)
                bits &= (1 << (stop - first)) - 1
                measured += LANES
                while bits:
                    lane = lowest_bit(bits)
                    bits &= bits - 1
                    if lanes[lane] < squares[row, 0]:
                        replace_farthest(squares, points, row, room, lanes[lane], order[first + lane])
        sort_heap(squares, points, row)
    return measured
