"""The Kalman filter. A step lays out the sources of [measurements, state], and takes those variables out in turn.

The sources are those of the last state, of the process noise and of the sensors' noise. A missing measurement is
just not taken out. For the smoother, the last state's sources are variables too, and are taken out last.
"""

from functools import cache
from math import inf, log, pi
from typing import Any

from numba import types

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.kalman_exact import clear_if_fixed, contradicts, mark_exact, measure_terms
from estimo.kernels.kalman_rows import WIDE, add_multiple, at, copy, mix, padded
from estimo.kernels.kalman_sources import (
    MOST,
    SETTLED,
    condense,
    count_calm,
    covariance,
    eliminate,
    has_diffuse,
    is_lost,
    mark_diffuse,
    mix_diffuse,
    reflect,
    variances,
)
from estimo.kernels.machine import address, doubles

# A model starts with the numbers of states, sensors and inputs. Then come the place at time 0 and the stride of each
# of F, Q, B, H, R and D, with Q and R as sources.
_F, _Q, _B, _H, _R, _D, HEADER = range(3, 17, 2)
# A state goes on with its mean and sources, and then with the drift B u, the F and the Q that lead to the next.
LOGLIK, TIME, MEAN = range(3)
# What a slot keeps of each new covariance: nothing; the variances of the predictions and then the state's covariance,
# or the smoother's factors; the variance of each surprise, given the sensors before it.
NOTHING, COVARIANCE, FACTORS, SURPRISES = range(4)
# Added to one of those: no move follows the last sample; one lone sample is taken twice, to arrive at the next.
STAY, ARRIVE = 4, 8
FULL, NOT_FINITE, CONTRADICTED, LOST = range(-1, -5, -1)
# The work array starts with its own address while the rest is good for the next call, and has the place of a fault.
OWNER, _AGE, _CALM, _CONSTANT, _NOISES, _SINGULAR, FAULT_STEP, FAULT_INDEX, _SCRATCH = range(9)
_LOG_2PI = log(2 * pi)


def work_size(n: int, m: int) -> int:
    return _SCRATCH + (10 * n + 3 * m + 24) * (m + 2 * n + WIDE)


@helper
def record_sizes(n: int, m: int, keep: int) -> tuple[int, int]:
    """The lengths of a row and of a slot."""
    if keep == FACTORS:
        return m + 2 * n + 1, m + 3 * n * (n + 1)
    return m + n + 1, m + n * n * (keep == COVARIANCE)


@helper
def _part(model: Any, which: int, time: int) -> Any:
    return at(model, int(model[which]) + time * int(model[which + 1]))


@helper
def _add_product(out: Any, matrix: Any, vector: Any, rows: int, columns: int) -> None:
    for i in range(rows):
        for k in range(columns):
            out[i] += matrix[i * columns + k] * vector[k]


@helper
def _lay_sensors(noises: Any, weights: Any, reach: Any, noise: Any, stride: int, m: int) -> None:
    """The sources of the sensors' noise, and how many of them the sensors up to each one load on."""
    last = 0
    for i in range(m):
        weights[i] = noise[i * (m + 1) + m]
        for j in range(m):
            loading = noises[j * stride + i] = noise[j * (m + 1) + i]
            last = max(last, j + 1) if loading != 0 else last
        reach[i] = last


@helper
def _take_measurements(
    sources: Any, weights: Any, stride: int, count: int, m: int, n: int, slopes: Any, spread: Any, notes: Any
) -> int:
    """Take out the measurements that are present. Returns how many sources were retired."""
    seen, reach, exact, sizes, before = notes, at(notes, stride), at(notes, 2 * stride), at(notes, 3 * stride), at(notes, 4 * stride)
    gone, is_diffuse, spare = 0, has_diffuse(weights, n), at(notes, 5 * stride)
    for i in range(m):
        spread[i] = 0.0
        if not seen[i]:
            continue
        rest, loads, row = at(sources, gone * stride), at(weights, gone), at(slopes, i * stride)
        if exact[i]:
            clear_if_fixed(at(rest, i), loads, stride, count - gone, sizes[i], inf)
            variances(before, rest, loads, stride, count - gone, m + n)
        if is_diffuse:
            spread[i] = eliminate(rest, loads, stride, count - gone, i, i + 1, row, stride)[1]
            for k in range(i + 1, m + n):
                sizes[k] += abs(row[k]) * sizes[i] if spread[i] else 0.0
        if spread[i] == 0:
            spread[i] = reflect(rest, loads, stride, count - m + int(reach[i]) - gone, i, row, spare)
        if spread[i] != 0:
            gone += 1
            for k in range(m, m + n * int(exact[i])):
                clear_if_fixed(at(rest, stride + k), at(loads, 1), stride, count - gone, sizes[k], 1e-6 * before[k])
    return gone


@helper
def _pack(out: Any, root: Any, spread: Any, stride: int, n: int) -> None:
    """Sources as they are stored: each row of loadings, then its weight."""
    for j in range(n):
        for i in range(n):
            out[j * (n + 1) + i] = root[j * stride + i]
        out[j * (n + 1) + n] = spread[j]


def _advance(packed: Array, kept: Array, work: Array, z: Array, u: Array, out: Array, slots: Array, mode: int) -> int:
    model, state, head = doubles(address(packed)), doubles(address(kept)), doubles(address(work))
    n, m, inputs, keep = int(model[0]), int(model[1]), int(model[2]), mode % STAY
    moves = mode < ARRIVE
    steps, time, square = len(z) // m if moves else 2, int(state[TIME]), n * (n + 1)
    width, slot_size = record_sizes(n, m, keep)
    length, stride, most = width - 1, padded(width - 1), 2 * n + m
    if head[OWNER] != address(work):
        for i in range(len(work)):
            head[i] = 0.0
    head[OWNER] = 0.0
    # The loadings of each state on the variables: now, and a step before. Then those of the noises.
    basis = doubles((address(work) + 8 * _SCRATCH + 63) & -64)
    moved, noises = at(basis, n * stride), at(basis, 2 * n * stride)
    sources = at(noises, (n + m) * stride)
    slopes = at(sources, most * stride)
    spread = at(slopes, most * stride)
    prior, mean, drift = at(spread, stride), at(spread, 2 * stride), at(spread, 3 * stride)
    surprises, precisions, noise_weights = at(drift, stride), at(drift, 2 * stride), at(drift, 3 * stride)
    weights, seen = at(drift, 4 * stride), at(drift, 6 * stride)
    reach, exact, sizes, spare = at(seen, stride), at(seen, 2 * stride), at(seen, 3 * stride), at(seen, 5 * stride)
    anchor, root, root_spread = at(spare, 4 * stride), at(slopes, m * stride + m), at(spread, m)

    last_mean, last_root, last_stride = at(state, MEAN), at(state, MEAN + n), n + 1
    last_drift, F, Q = at(last_root, square), at(last_root, square + n), at(last_root, 2 * square)
    sensors_vary = model[_H + 1] != 0 or model[_R + 1] != 0
    varies = sensors_vary or model[_F + 1] != 0 or model[_Q + 1] != 0
    age, calm, used, deviance, is_renewed = int(head[_AGE]), int(head[_CALM]), 0, 0.0, False
    for t in range(steps):
        measured, now = doubles(address(z) + 8 * t * m * moves), time + t * moves
        for i in range(m):
            if seen[i] != (measured[i] == measured[i]):
                seen[i], calm = 1 - seen[i], 0
        if varies or age < 2:
            if age == 0 or model[_H + 1]:
                H = _part(model, _H, now)
                for k in range(n):
                    basis[k * stride + m + k] = 1.0
                    for i in range(m):
                        basis[k * stride + i] = H[i * n + k]
            if age == 0 or model[_R + 1]:
                _lay_sensors(at(noises, n * stride), at(noise_weights, n), reach, _part(model, _R, now), stride, m)
                head[_SINGULAR] = mark_exact(exact, _part(model, _R, now), m)
            first = n
            for k in range(n):
                mix(at(moved, k * stride), at(F, k), n, basis, stride, n, length)
                if Q[k * (n + 1) + n] > 0:
                    first -= 1
                    mix(at(noises, first * stride), at(Q, k * (n + 1)), 1, basis, stride, n, length)
                    noise_weights[first] = Q[k * (n + 1) + n]
            head[_NOISES], age, calm = first, min(age + 1, 2), 0
            F, Q = _part(model, _F, now), _part(model, _Q, now)

        is_new, is_diffuse = calm < SETTLED or (keep != NOTHING and used == 0), False
        if is_new:
            if keep != NOTHING and (used + 1) * slot_size + WIDE > len(slots):
                return FULL
            slot, first = doubles(address(slots) + 8 * used * slot_size), int(head[_NOISES])
            count = 2 * n + m - first
            for j in range(n):
                weights[j] = root_spread[j] if is_renewed else last_root[j * last_stride + n]
            is_diffuse = has_diffuse(weights, n)
            for j in range(n):
                source, row, start = at(sources, j * stride), at(last_root, j * last_stride), j if is_renewed and not is_diffuse else 0
                mix(source, at(row, start), 1, at(moved, start * stride), stride, n - start, length)
                if weights[j] < 0:
                    mix_diffuse(spare, row, at(moved, m), stride, n, n)
                    mix_diffuse(source, spare, basis, stride, n, m + n)
                if keep == FACTORS:
                    source[m + n + j] = 1.0
            copy(at(sources, n * stride), at(noises, first * stride), (count - n) * stride)
            for j in range(count - n):
                weights[n + j] = noise_weights[first + j]
            if head[_SINGULAR]:
                variances(sizes, sources, weights, stride, count, m + n)
                variances(spare, last_root, weights, last_stride, n, n)
                measure_terms(sizes, spare, moved, basis, stride, n, m)
                for k in range(m, m + n):
                    clear_if_fixed(at(sources, k), weights, stride, count, sizes[k], inf)
            if keep in (COVARIANCE, FACTORS):
                variances(slot, sources, weights, stride, count, m)
                if is_diffuse:
                    mark_diffuse(slot, 1, sources, weights, stride, n, m)
            gone = _take_measurements(sources, weights, stride, count, m, n, slopes, spread, seen)
            for i in range(m, length, n):
                rest, loads, rows = at(sources, gone * stride), at(weights, gone), at(slopes, i * stride)
                gone += condense(rest, loads, stride, count - gone, i, n, rows, at(spread, i), spare)
            for i in range(m + n):
                if not spread[i] <= MOST:
                    head[FAULT_STEP], head[FAULT_INDEX] = t, i
                    return NOT_FINITE
            head[_CONSTANT] = 0.0
            for i in range(m):
                precisions[i] = 1 / spread[i] if spread[i] > 0 else 0.0
                if spread[i] != 0:
                    head[_CONSTANT] += _LOG_2PI + log(abs(spread[i])) * (1 if spread[i] > 0 else 2)
            if keep == COVARIANCE:
                covariance(at(slot, m), root, root_spread, stride, n, not is_diffuse, spare)
            elif keep == FACTORS:
                _pack(at(slot, m), root, root_spread, stride, n)
                _pack(at(slot, m + square), at(root, n), root_spread, stride, n)
                _pack(at(slot, m + 2 * square), at(root, n * stride + n), at(root_spread, n), stride, n)
            elif keep == SURPRISES:
                copy(slot, spread, m)
            if not varies:
                calm = count_calm(calm, root, root_spread, stride, n, anchor, spare)
            last_root, last_stride, is_renewed, used = root, stride, True, used + 1

        mix(prior, last_mean, 1, moved, stride, n, length)
        if inputs:
            control = doubles(address(u) + 8 * t * inputs * moves)
            for k in range(n):
                add_multiple(prior, prior, last_drift[k], at(basis, k * stride), length)
                drift[k] = 0.0
            _add_product(prior, _part(model, _D, now), control, m, inputs)
            _add_product(drift, _part(model, _B, now), control, n, inputs)
            last_drift = drift
        if head[_SINGULAR]:
            copy(spare, last_mean, n)
        copy(mean, prior, length)
        misfit = head[_CONSTANT]
        for i in range(m):
            surprise = surprises[i] = measured[i] - mean[i] if seen[i] else 0.0
            misfit += surprise * precisions[i] * surprise
            if spread[i] != 0:
                add_multiple(mean, mean, surprise, at(slopes, i * stride), length)
            elif seen[i]:
                size = sizes[i] + abs(measured[i]) + abs(prior[i])
                if contradicts(surprise, size, spare, at(moved, i), stride, n):
                    head[FAULT_STEP], head[FAULT_INDEX] = t, i
                    return CONTRADICTED
        deviance, last_mean = deviance + misfit, at(mean, m)
        for k in range(n * is_new):
            terms = abs(prior[m + k])
            for i in range(m * is_diffuse):
                terms += abs(surprises[i] * slopes[i * stride + m + k])
            if is_lost(last_mean[k], terms, at(root, k), root_spread, stride, n):
                head[FAULT_STEP], head[FAULT_INDEX] = t, m + k
                return LOST
        if keep != NOTHING:
            row = doubles(address(out) + 8 * t * width)
            copy(row, surprises if keep == SURPRISES else prior, m)
            copy(at(row, m), last_mean, length - m)
            row[length] = used - 1

    check = deviance
    for k in range(n):
        check += 0 * last_mean[k] + 0 * last_drift[k]
    if not abs(check) < inf:
        head[FAULT_STEP], head[FAULT_INDEX] = steps - 1, -1
        return NOT_FINITE
    if steps == 0:
        return 0
    stays, pending = mode >= STAY, at(state, MEAN + n + square)
    state[LOGLIK], state[TIME] = state[LOGLIK] - deviance / 2, time + steps - stays
    for k in range(n):
        state[MEAN + k], pending[k] = last_mean[k], 0.0 if stays else last_drift[k]
    if is_renewed:
        _pack(at(state, MEAN + n), root, root_spread, stride, n)
    if stays or calm < SETTLED:
        for i in range(n * n):
            pending[n + i] = i % (n + 1) == 0 if stays else F[i]
        for i in range(square):
            pending[square + i] = 0.0 if stays else Q[i]
    head[OWNER], head[_AGE], head[_CALM] = address(work), 0 if stays else age, calm
    return used


@cache
def advancer() -> Any:
    """The filter, which takes flat arrays: the model, the state, work, z, u, the rows and the slots, then the mode.

    A row gets the predicted measurements, the mean, for the smoother the mean of the last state's sources, and the
    number of its slot. Returns the number of slots used, or else a fault, and then the state is as it was.
    """
    given, filled = (types.Array(types.float64, 1, "C", readonly=readonly) for readonly in (True, False))
    advance = kernel(_advance)
    advance.compile((given, filled, filled, given, given, filled, filled, types.intp))
    advance.disable_compile()
    return advance
