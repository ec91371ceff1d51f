"""A k-d tree, for neighbours in few dimensions.

A node holds a run of the points. Its children are consecutive nodes, whose points lie at or below its cut along its
axis, and at or above it. `columns` has the points in the order of the leaves, a row for each axis.
"""

from functools import reduce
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
    call,
    doubles,
    integers,
    intrinsic,
    lanes_where,
    load,
    splat,
    store,
)
from estimo.kernels.nearest import heap_of, replace_farthest, sort_heap

START, STOP, CHILD, AXIS = range(4)
LEAF = 4 * LANES if LANES > 4 else 16
SAMPLE = 15
_ABREAST = 64
_INFINITIES = VECTOR([np.inf] * LANES)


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
        nodes[node, CHILD], nodes[node, AXIS], cuts[node] = 0, 0, 0.0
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
    links, ratio = integers(address(nodes)), len(queries) / nodes[0, STOP]
    cut, reached, size = doubles(address(cuts)), integers(address(buckets)), queries.shape[1]
    # Several descend abreast, since each step of one has to wait for the last.
    for first in range(0, len(queries), _ABREAST):
        last, moving = first + _ABREAST if first + _ABREAST < len(queries) else len(queries), links[CHILD]
        while moving:
            moving = 0
            for row in range(first, last):
                node = reached[row]
                child, value = links[4 * node + CHILD], doubles(address(queries))[row * size + links[4 * node + AXIS]]
                reached[row] = node + (child > 0) * (child - node + (value >= cut[node]))
                moving |= child
        for row in range(first, last):
            reached[row] = int(links[4 * reached[row] + START] * ratio)
            starts[reached[row] + 1] += 1
    for bucket in range(len(queries)):
        starts[bucket + 1] += starts[bucket]
    for row in range(len(queries)):
        turns[starts[buckets[row]]] = row
        starts[buckets[row]] += 1


def _places(first: int) -> Any:
    return VECTOR([float(first + lane) for lane in range(LANES)])


@intrinsic
def _measure(_: Any, columns: Any, pitch: Any, count: Any, query: Any, weights: Any, size: Any, out: Any) -> Any:
    """Write LEAF squared distances, which are infinite from `count` on."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> None:
        columns, pitch, count, query, weights, size, out = args
        end, totals = splat(builder, builder.sitofp(count, VECTOR.element)), {}
        for first in range(0, LEAF, LANES):
            is_there = builder.fcmp_ordered("<", _places(first), end)
            initial = builder.select(is_there, VECTOR(None), _INFINITIES)
            totals[first] = cgutils.alloca_once_value(builder, initial)
        with cgutils.for_range(builder, size) as loop:
            at, weight = (splat(builder, builder.load(builder.gep(row, [loop.index]))) for row in (query, weights))
            column = builder.gep(columns, [builder.mul(pitch, loop.index)])
            for first, total in totals.items():
                gap = builder.fmul(builder.fsub(load(builder, column, size.type(first)), at), weight)
                builder.store(builder.fadd(builder.load(total), builder.fmul(gap, gap)), total)
        for first, total in totals.items():
            store(builder, builder.load(total), out, size.type(first))

    return types.void(columns, types.intp, types.intp, query, weights, types.intp, out), emit


@intrinsic
def _take_least(_: Any, values: Any) -> Any:
    """The least of LEAF values and its place, which is then set to infinity."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        firsts = [cgutils.intp_t(first) for first in range(0, LEAF, LANES)]
        vectors = [load(builder, args[0], first) for first in firsts]
        lower = reduce(lambda a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), vectors)
        least = call(builder, f"llvm.vector.reduce.fmin.v{LANES}f64", VECTOR.element, lower, fastmath=("nnan",))
        matches = (lanes_where(builder, builder.fcmp_ordered("==", own, splat(builder, least))) for own in vectors)
        place = builder.cttz(reduce(builder.or_, map(builder.shl, matches, firsts)), cgutils.true_bit)
        taken = splat(builder, builder.sitofp(place, VECTOR.element))
        for first, own in zip(firsts, vectors, strict=True):  # whole vectors, since a load cannot follow one lane's store
            is_taken = builder.fcmp_ordered("==", _places(first.constant), taken)
            store(builder, builder.select(is_taken, _INFINITIES, own), args[0], first)
        return context.make_tuple(builder, signature.return_type, [least, place])

    return types.Tuple([types.float64, types.int64])(values), emit


@helper
def _square_to_box(box: Any, query: Any, weights: Any, size: int) -> float:
    square = 0.0
    for j in range(size):
        low, high = box[2 * j], box[2 * j + 1]
        nearest = query[j] if query[j] > low else low
        gap = ((nearest if nearest < high else high) - query[j]) * weights[j]
        square += gap * gap
    return square


@kernel
def search(
    tree: tuple[Array, ...], weights: Array, queries: Array, turns: Array, squares: Array, points: Array, work: Array
) -> int:
    """Fill the heaps and sort them. Returns how many points were measured.

    `work` holds the distances of a leaf, and then two values for each level: a node that waits, and how far its cut is.
    """
    nodes, cuts, boxes, columns, order = tree
    size, room, measured = queries.shape[1], squares.shape[1], 0
    links, cut, weight = integers(address(nodes)), doubles(address(cuts)), doubles(address(weights))
    leaf, gaps, waiting = doubles(address(work)), doubles(address(work) + 8 * LEAF), integers(address(work) + 8 * LEAF + 8)
    for turn in range(len(turns)):
        query, top = doubles(address(queries) + 8 * size * turns[turn]), 2
        heap, members = heap_of(squares, points, turns[turn])
        gaps[0], waiting[0] = 0.0, 0
        while top:
            top -= 2
            node = waiting[top]
            if _square_to_box(doubles(address(boxes) + 16 * size * node), query, weight, size) >= heap[0]:
                continue
            while links[4 * node + CHILD] > 0:
                child, axis = links[4 * node + CHILD], links[4 * node + AXIS]
                is_above, gap = query[axis] >= cut[node], (query[axis] - cut[node]) * weight[axis]
                gaps[top], waiting[top] = gap * gap, child + 1 - is_above
                node, top = child + is_above, top + 2
            first, stop = links[4 * node + START], links[4 * node + STOP]
            _measure(doubles(address(columns) + 8 * first), columns.shape[1], stop - first, query, weight, size, leaf)
            measured += LEAF
            square, place = _take_least(leaf)
            while square < heap[0]:
                replace_farthest(heap, members, room, square, integers(address(order))[first + place])
                square, place = _take_least(leaf)
            kept = 0
            for level in range(0, top, 2):  # without a branch to mispredict
                gaps[kept], waiting[kept] = gaps[level], waiting[level]
                kept += 2 * (gaps[level] < heap[0])
            top = kept
        sort_heap(heap, members, room)
    return measured
