"""The half of a Kalman step that the measured values do not enter: the gains and the new covariance.

The measurements and the state are laid out as sums of the sources of the last state, of the process noise and of the
sensors' noise, and then taken out in turn. A missing measurement is passed over.
"""

from math import inf, log, pi
from typing import Any

from estimo.kernels.compiling import helper, inlined
from estimo.kernels.kalman_exact import clear_if_fixed, mark_exact, measure_terms
from estimo.kernels.kalman_layout import (
    CONSTANT,
    COVARIANCE,
    FACTORS,
    FIRST_NOISE,
    HAS_BASE,
    INFLATION,
    IS_SINGULAR,
    NOTHING,
    PAUSE,
    QUIET,
    SURPRISES,
    WAS_SINGULAR,
    Room,
)
from estimo.kernels.kalman_products import add_products, covariance, decompose, least_share, multiply
from estimo.kernels.kalman_rows import at, copy, mix, one_by_one
from estimo.kernels.kalman_sources import SETTLED, condense, eliminate, mark_diffuse, mix_diffuse, reflect, variances


@inlined
def lay_sensors(room: Room, H: Any) -> None:
    for k in range(room.n):
        room.basis[k * room.stride + room.m + k] = 1.0
        for i in range(room.m):
            room.basis[k * room.stride + i] = H[i * room.n + k]
            one_by_one()


@inlined
def lay_sensor_noise(room: Room, R: Any) -> None:
    n, m, last = room.n, room.m, 0
    for i in range(m):
        room.noise_weights[n + i] = R[i * (m + 1) + m]
        for j in range(m):
            loading = room.noises[(n + j) * room.stride + i] = R[j * (m + 1) + i]
            last = max(last, j + 1) if loading != 0 else last
            one_by_one()
        room.reach[i] = last
    room.head[IS_SINGULAR] = mark_exact(room.exact, R, m)
    room.head[WAS_SINGULAR] += room.head[IS_SINGULAR]


@inlined
def lay_move(room: Room, F: Any, Q: Any) -> None:
    n, stride, first = room.n, room.stride, room.n
    for k in range(n):
        mix(at(room.moved, k * stride), at(F, k), n, room.basis, stride, n, room.length)
        if Q[k * (n + 1) + n] > 0:
            first -= 1
            mix(at(room.noises, first * stride), at(Q, k * (n + 1)), 1, room.basis, stride, n, room.length)
            room.noise_weights[first] = Q[k * (n + 1) + n]
    room.head[FIRST_NOISE], room.head[HAS_BASE], room.head[QUIET] = first, 0.0, 0.0


@inlined
def _by_cholesky(room: Room) -> bool:
    n, m, length, stride, head = room[:5]
    if not head[HAS_BASE]:
        first, head[HAS_BASE] = int(head[FIRST_NOISE]), 1.0
        noises, weights = at(room.noises, first * stride), at(room.noise_weights, first)
        add_products(room.base, room.base, False, noises, weights, stride, n + m - first, length, False, room.spare)
    add_products(room.joint, room.base, True, room.sources, room.weights, stride, n, length, False, room.spare)
    share = least_share(head[QUIET])
    is_done = decompose(room.joint, stride, length, m, room.seen, share, room.slopes, room.spread, room.spare)
    head[PAUSE] = 0 if is_done else SETTLED
    return is_done


@inlined
def _take_measurements(room: Room, count: int, is_diffuse: bool) -> int:
    """Returns how many sources were retired."""
    n, m, stride, sizes, spread, gone = room.n, room.m, room.stride, room.sizes, room.spread, 0
    before, spare = room.spare, at(room.spare, stride)
    for i in range(m):
        spread[i] = 0.0
        if not room.seen[i]:
            continue
        rest, weights, row = at(room.sources, gone * stride), at(room.weights, gone), at(room.slopes, i * stride)
        if room.exact[i]:
            clear_if_fixed(at(rest, i), weights, stride, count - gone, sizes[i], inf)
            variances(before, rest, weights, stride, count - gone, m + n)
        if is_diffuse:
            spread[i] = eliminate(rest, weights, stride, count - gone, i, i + 1, row, stride)[1]
            for k in range(i + 1, (m + n) * (spread[i] != 0)):
                sizes[k] += abs(row[k]) * sizes[i]
                one_by_one()
        if spread[i] == 0:
            spread[i] = reflect(rest, weights, stride, count - m + int(room.reach[i]) - gone, i, row, spare)
        if spread[i] != 0:
            gone += 1
            for k in range(m, m + n * int(room.exact[i])):
                clear_if_fixed(at(rest, stride + k), at(weights, 1), stride, count - gone, sizes[k], 1e-6 * before[k])
    return gone


@helper
def _by_reflections(room: Room, root: Any, gap: int, is_diffuse: bool, predicted: Any) -> None:
    n, m, length, stride, head = room[:5]
    sources, weights, first = room.sources, room.weights, int(head[FIRST_NOISE])
    count = 2 * n + m - first
    for j in range(n):
        if weights[j] < 0:
            mix_diffuse(room.spare, at(root, j * gap), at(room.moved, m), stride, n, n)
            mix_diffuse(at(sources, j * stride), room.spare, room.basis, stride, n, m + n)
    copy(at(sources, n * stride), at(room.noises, first * stride), (count - n) * stride)
    copy(at(weights, n), at(room.noise_weights, first), count - n)
    if head[IS_SINGULAR]:
        variances(room.sizes, sources, weights, stride, count, m + n)
        variances(room.spare, root, weights, gap, n, n)
        measure_terms(room.sizes, room.spare, room.moved, room.basis, stride, n, m)
        for k in range(m, m + n):
            clear_if_fixed(at(sources, k), weights, stride, count, room.sizes[k], inf)
    variances(predicted, sources, weights, stride, count, m)
    mark_diffuse(predicted, 1, sources, weights, stride, n, m)
    gone = _take_measurements(room, count, is_diffuse)
    for i in range(m, length, n):
        rest, rows, spread = at(sources, gone * stride), at(room.slopes, i * stride), at(room.spread, i)
        gone += condense(rest, at(weights, gone), stride, count - gone, i, n, rows, spread, room.spare)
    variances(room.spare, at(room.slopes, m * stride + m), at(room.spread, m), stride, n, n)
    for k in range(n):
        if room.spread[m + k] > 0:
            head[INFLATION] = max(head[INFLATION], room.spare[k] / room.spread[m + k])
        one_by_one()


@inlined
def pack(out: Any, root: Any, spread: Any, stride: int, n: int) -> None:
    for j in range(n):
        copy(at(out, j * (n + 1)), at(root, j * stride), n)
        out[j * (n + 1) + n] = spread[j]


@inlined
def renew(room: Room, last_root: Any, gap: int, is_upper: bool, is_diffuse: bool, keep: int, slot: Any) -> None:
    """From the last state's loadings, whose rows lie `gap` apart, and its weights, which are in place."""
    n, m, length, stride, head = room[:5]
    predicted, spread = room.prior if keep == NOTHING else slot, room.spread
    multiply(room.sources, last_root, gap, room.moved, stride, stride, n, length, is_upper)
    for j in range(n * (keep == FACTORS)):
        room.sources[j * stride + m + n + j] = 1.0
        one_by_one()
    head[QUIET], head[PAUSE] = head[QUIET] + 1, head[PAUSE] - 1
    if not (is_diffuse or head[IS_SINGULAR] or head[PAUSE] > 0) and _by_cholesky(room):
        for i in range(m):
            predicted[i] = room.joint[i * stride + i]
            one_by_one()
    else:
        _by_reflections(room, last_root, gap, is_diffuse, predicted)
    head[CONSTANT] = 0.0
    for i in range(m):
        room.precisions[i] = 1 / spread[i] if spread[i] > 0 else 0.0
        if spread[i] != 0:
            head[CONSTANT] += log(2 * pi) + log(abs(spread[i])) * (1 if spread[i] > 0 else 2)
    root, square = at(room.slopes, m * stride + m), n * (n + 1)
    if keep == COVARIANCE:
        covariance(at(slot, m), root, at(spread, m), stride, n, not is_diffuse, room.spare)
    elif keep == FACTORS:
        pack(at(slot, m), root, at(spread, m), stride, n)
        pack(at(slot, m + square), at(root, n), at(spread, m), stride, n)
        pack(at(slot, m + 2 * square), at(root, n * stride + n), at(spread, m + n), stride, n)
    elif keep == SURPRISES:
        copy(slot, spread, m)
