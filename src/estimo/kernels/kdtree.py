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
    prefetch,
    splat,
    store,
)
from estimo.kernels.nearest import bound_of, heap_of, replace_farthest, sort_heap

START, STOP, CHILD, AXIS, PARENT, LINKS = range(6)
LEAF = 48 if LANES == 8 else 24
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
    return int(np.intp(middle))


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
                    if attempt:  # a query that lies on a cut looks above it first, so move it off the lower points
                        cut = np.inf
                        for i in range(middle, stop):
                            cut = x[order[i], axis] if x[order[i], axis] < cut else cut
                    break
            nodes[node, CHILD], nodes[node, AXIS], cuts[node] = count, axis, cut
            nodes[count, START], nodes[count, STOP] = start, middle
            nodes[count + 1, START], nodes[count + 1, STOP] = middle, stop
            nodes[count, PARENT] = nodes[count + 1, PARENT] = node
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
def by_leaf(nodes: Array, cuts: Array, queries: Array, homes: Array, starts: Array, turns: Array) -> None:
    """Write the leaf of each query, and an order in which each query finds in the cache what the last one used."""
    links, ratio = integers(address(nodes)), len(queries) / nodes[0, STOP]
    cut, reached, size = doubles(address(cuts)), integers(address(homes)), queries.shape[1]
    # Several descend abreast, since each step of one has to wait for the last.
    for first in range(0, len(queries), _ABREAST):
        last, moving = first + _ABREAST if first + _ABREAST < len(queries) else len(queries), links[CHILD]
        while moving:
            moving = 0
            for row in range(first, last):
                node = reached[row]
                child, value = (
                    links[LINKS * node + CHILD],
                    doubles(address(queries))[row * size + links[LINKS * node + AXIS]],
                )
                reached[row] = node + (child > 0) * (child - node + (value >= cut[node]))
                moving |= child
        for row in range(first, last):
            starts[int(links[LINKS * reached[row] + START] * ratio) + 1] += 1
    for bucket in range(len(queries)):
        starts[bucket + 1] += starts[bucket]
    for row in range(len(queries)):
        bucket = int(links[LINKS * reached[row] + START] * ratio)
        turns[starts[bucket]] = row
        starts[bucket] += 1


def _places(first: int) -> Any:
    return VECTOR([float(first + lane) for lane in range(LANES)])


@intrinsic
def _measure(
    _: Any, columns: Any, pitch: Any, count: Any, query: Any, weights: Any, size: Any, bound: Any, out: Any
) -> Any:
    """Write LEAF squared distances, which are infinite from `count` on. Returns how many are below the bound."""

    def emit(_context: Any, builder: Any, _sig: Any, args: Any) -> Any:
        columns, pitch, count, query, weights, size, bound, out = args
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
        below = size.type(0)
        for first, total in totals.items():
            store(builder, builder.load(total), out, size.type(first))
            is_below = builder.fcmp_ordered("<", builder.load(total), splat(builder, bound))
            below = builder.add(below, builder.ctpop(lanes_where(builder, is_below)))
        return below

    return types.intp(columns, types.intp, types.intp, query, weights, types.intp, types.float64, out), emit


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
        for first, own in zip(
            firsts, vectors, strict=True
        ):  # whole vectors, since a load cannot follow one lane's store
            is_taken = builder.fcmp_ordered("==", _places(first.constant), taken)
            store(builder, builder.select(is_taken, _INFINITIES, own), args[0], first)
        return context.make_tuple(builder, signature.return_type, [least, place])

    return types.Tuple([types.float64, types.int64])(values), emit


@kernel
def search(
    tree: tuple[Array, ...], weights: Array, asked: tuple[Any, ...], squares: Array, points: Array, work: Array
) -> int:
    """Fill the heaps and sort them, starting from each query's own leaf. Returns how many points were measured.

    `work` holds the distances of a leaf, and then the nodes that wait for a visit.
    """
    (nodes, cuts, boxes, columns, order), (queries, homes, turns, has_spare) = tree, asked
    size, room, pitch, measured = queries.shape[1], squares.shape[1], columns.shape[1], 0
    links, cut, weight = integers(address(nodes)), doubles(address(cuts)), doubles(address(weights))
    leaf, waiting = doubles(address(work)), integers(address(work) + 8 * LEAF)
    for turn in range(len(turns)):
        row, later = turns[turn], turns[turn + 4 if turn + 4 < len(turns) else turn]
        prefetch(address(queries) + 8 * size * later)
        prefetch(address(homes) + 8 * later)
        prefetch(address(squares) + 8 * room * later)
        prefetch(address(points) + 8 * room * later)
        query, (heap, members) = doubles(address(queries) + 8 * size * row), heap_of(squares, points, row)
        node, top, climbed, bound = homes[row], 0, homes[row], np.inf
        while node >= 0:
            first, count = links[LINKS * node + START], links[LINKS * node + STOP] - links[LINKS * node + START]
            below = _measure(doubles(address(columns) + 8 * first), pitch, count, query, weight, size, bound, leaf)
            for taken in range(below if below < room else room):
                square, place = _take_least(leaf)
                point = integers(address(order))[first + place]
                if node == homes[row]:  # the heap is empty, and descending order makes one
                    heap[room - 1 - taken], members[room - 1 - taken] = square, point
                elif square < heap[0]:
                    replace_farthest(heap, members, room, square, point)
                else:
                    break
            node, bound, measured = -1, bound_of(heap, room, has_spare), measured + LEAF
            while node < 0 and (top > 0 or climbed > 0):
                if top > 0:
                    top -= 1
                    node = waiting[top]
                else:  # up one level, and to the other child if its cut is near enough
                    other, climbed = ((climbed - 1) ^ 1) + 1, links[LINKS * climbed + PARENT]
                    axis = links[LINKS * climbed + AXIS]
                    gap = (query[axis] - cut[climbed]) * weight[axis]
                    if gap * gap >= bound:
                        continue
                    node = other
                box, square = doubles(address(boxes) + 16 * size * node), 0.0
                for j in range(size):
                    nearest = query[j] if query[j] > box[2 * j] else box[2 * j]
                    gap = ((nearest if nearest < box[2 * j + 1] else box[2 * j + 1]) - query[j]) * weight[j]
                    square += gap * gap
                node = node if square < bound else -1
            while node >= 0 and links[LINKS * node + CHILD] > 0:
                child, axis = links[LINKS * node + CHILD], links[LINKS * node + AXIS]
                is_above, gap = query[axis] >= cut[node], (query[axis] - cut[node]) * weight[axis]
                node, waiting[top] = child + is_above, child + 1 - is_above
                top += gap * gap < bound
        sort_heap(heap, members, room)
    return measured
