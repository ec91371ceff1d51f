"""The Kalman filter's loop over the samples. Once the covariance has settled, only the mean is computed."""

from functools import cache
from math import inf
from typing import Any

from numba import types

from estimo.inputs import Array
from estimo.kernels import kalman_layout as lay
from estimo.kernels.compiling import helper, inlined, kernel
from estimo.kernels.kalman_exact import contradicts
from estimo.kernels.kalman_gains import lay_move, lay_sensor_noise, lay_sensors, pack, renew
from estimo.kernels.kalman_layout import MEAN, NOTHING, Room, divide, record_sizes
from estimo.kernels.kalman_rows import WIDE, add_multiple, at, copy, mix, one_by_one
from estimo.kernels.kalman_sources import MOST, SETTLED, cancelled, count_calm, has_diffuse, is_lost
from estimo.kernels.machine import address, doubles


@inlined
def _part(model: Any, which: int, time: int) -> Any:
    return at(model, int(model[which]) + time * int(model[which + 1]))


@inlined
def _add_product(out: Any, matrix: Any, vector: Any, rows: int, columns: int) -> None:
    for i in range(rows):
        for k in range(columns):
            out[i] += matrix[i * columns + k] * vector[k]
            one_by_one()


@inlined
def _set(out: Any, values: Any, count: int, is_wanted: bool) -> None:
    """Copy, or else clear, so many numbers and no more."""
    for i in range(count):
        out[i] = values[i] if is_wanted else 0.0
        one_by_one()


@inlined
def _measure(room: Room, measured: Any) -> tuple[float, int]:
    """From the prior to the mean. Returns the deviance, and a sensor that contradicts the last mean in `spare`."""
    mean, deviance = room.mean, room.head[lay.CONSTANT]
    copy(mean, room.prior, room.length)
    for i in range(room.m):
        surprise = room.surprises[i] = measured[i] - mean[i] if room.seen[i] else 0.0
        deviance += surprise * room.precisions[i] * surprise
        if room.spread[i] != 0:
            add_multiple(mean, mean, surprise, at(room.slopes, i * room.stride), room.length)
        elif room.seen[i]:
            size = room.sizes[i] + abs(measured[i]) + abs(room.prior[i])
            if contradicts(surprise, size, room.spare, at(room.moved, i), room.stride, room.n):
                return deviance, i
    return deviance, -1


@inlined
def _check(room: Room, was_diffuse: bool) -> tuple[int, int]:
    """A fault and its variable, or zeros."""
    n, m, stride = room.n, room.m, room.stride
    for k in range(m + n):
        if not room.spread[k] <= MOST:
            return lay.NOT_FINITE, k
    for k in range(m, m + n):
        terms = abs(room.prior[k])
        for i in range(m * was_diffuse):
            terms += abs(room.surprises[i] * room.slopes[i * stride + k])
            one_by_one()
        if is_lost(room.mean[k], terms, at(room.slopes, m * stride + k), at(room.spread, m), stride, n):
            return lay.LOST, k
    return 0, 0


@helper
def _faint_sensor(room: Room, root: Any, gap: int) -> int:
    """One that sees the diffuse sources, but only just above their rounding. Else -1."""
    n, stride = room.n, room.stride
    for i in range(room.m):
        clearest = 0.0
        for j in range(n):
            total = size = 0.0
            for k in range(n * (room.weights[j] < 0) * int(room.seen[i])):
                term = root[j * gap + k] * room.moved[k * stride + i]
                total, size = total + term, size + abs(term)
                one_by_one()
            clearest = max(clearest, abs(total) / size if size else 0.0)
        if cancelled(n) < clearest < 100 * cancelled(n):
            return i
    return -1


def _advance(packed: Array, kept: Array, work: Array, z: Array, u: Array, out: Array, slots: Array, mode: int) -> int:
    model, state = doubles(address(packed)), doubles(address(kept))
    n, m, inputs, time = int(model[0]), int(model[1]), int(model[2]), int(state[lay.TIME])
    keep, stays, moves = mode % lay.STAY, mode & lay.STAY > 0, mode & lay.ARRIVE == 0
    steps, square = len(z) // m if moves else 2, n * (n + 1)
    width, slot_size = record_sizes(n, m, keep)
    room = divide(work, n, m, width - 1)
    head, stride, length = room.head, room.stride, room.length
    if head[lay.OWNER] != address(work):
        for i in range(len(work)):
            head[i] = 0.0
    head[lay.OWNER] = 0.0

    root, spread = at(room.slopes, m * stride + m), at(room.spread, m)
    last_mean, last_root, pending = at(state, MEAN), at(state, MEAN + n), at(state, MEAN + n + square)
    drift, F, Q = pending, at(pending, n), at(pending, square)
    varies = model[lay.AT_F + 1] + model[lay.AT_Q + 1] + model[lay.AT_H + 1] + model[lay.AT_R + 1] > 0
    age, calm, used, deviance = int(head[lay.AGE]), int(head[lay.CALM]), 0, 0.0
    for t in range(steps):
        measured, now = doubles(address(z) + 8 * t * m * moves), time + t * moves
        for i in range(m):
            if room.seen[i] != (measured[i] == measured[i]):
                room.seen[i], calm, head[lay.QUIET] = 1 - room.seen[i], 0, 0.0
            one_by_one()
        # The state brings the first move with it, so even a constant model is laid out twice.
        if varies or age < 2:
            if age == 0 or model[lay.AT_H + 1]:
                lay_sensors(room, _part(model, lay.AT_H, now))
            if age == 0 or model[lay.AT_R + 1]:
                lay_sensor_noise(room, _part(model, lay.AT_R, now))
            lay_move(room, F, Q)
            F, Q, age, calm = _part(model, lay.AT_F, now), _part(model, lay.AT_Q, now), min(age + 1, 2), 0

        is_new, is_diffuse = calm < SETTLED or (keep != NOTHING and used == 0), False
        if is_new:
            if keep != NOTHING and (used + 1) * slot_size + WIDE > len(slots):
                return lay.FULL
            for j in range(n):
                room.weights[j] = spread[j] if used else last_root[j * (n + 1) + n]
                one_by_one()
            is_diffuse, slot = has_diffuse(room.weights, n), doubles(address(slots) + 8 * used * slot_size)
            gap = stride if used else n + 1
            sensor = _faint_sensor(room, last_root, gap) if is_diffuse and mode >= lay.ONLINE else -1
            if sensor >= 0:
                head[lay.FAULT_STEP], head[lay.FAULT_INDEX] = t, sensor
                return lay.FAINT
            renew(room, last_root, gap, used > 0 and not is_diffuse, is_diffuse, keep, slot)
            calm = 0 if varies else count_calm(calm, root, spread, stride, n, room.anchor, room.spare)
            last_root, used = root, used + 1

        mix(room.prior, last_mean, 1, room.moved, stride, n, length)
        if inputs:
            control = doubles(address(u) + 8 * t * inputs * moves)
            for k in range(n):
                add_multiple(room.prior, room.prior, drift[k], at(room.basis, k * stride), length)
                room.drift[k] = 0.0
            _add_product(room.prior, _part(model, lay.AT_D, now), control, m, inputs)
            _add_product(room.drift, _part(model, lay.AT_B, now), control, n, inputs)
            drift = room.drift
        if head[lay.IS_SINGULAR]:
            copy(room.spare, last_mean, n)
        misfit, sensor = _measure(room, measured)
        fault, index = (lay.CONTRADICTED, sensor) if sensor >= 0 else _check(room, is_diffuse) if is_new else (0, 0)
        if fault:
            head[lay.FAULT_STEP], head[lay.FAULT_INDEX] = t, index
            return fault
        deviance, last_mean = deviance + misfit, at(room.mean, m)
        if keep != NOTHING:
            row = doubles(address(out) + 8 * t * width)
            copy(row, room.surprises if keep == lay.SURPRISES else room.prior, m)
            copy(at(row, m), last_mean, length - m)
            row[length] = used - 1

    for k in range(n):
        deviance += 0 * last_mean[k] + 0 * drift[k]  # a NaN or an overflow anywhere has reached one of these
        one_by_one()
    if not abs(deviance) < inf:
        head[lay.FAULT_STEP], head[lay.FAULT_INDEX] = steps - 1, -1
        return lay.NOT_FINITE
    if steps:
        state[lay.LOGLIK], state[lay.TIME] = state[lay.LOGLIK] - deviance / 2, time + steps - stays
        state[lay.STAYED] = stays and moves
        _set(at(state, MEAN), last_mean, n, True)
        _set(pending, drift, n, not stays)
        if used:
            pack(room.spare, root, spread, stride, n)
            _set(at(state, MEAN + n), room.spare, square, True)
        if used or stays:
            _set(at(pending, n), F, n * n, not stays)
            _set(at(pending, square), Q, square, not stays)
        for k in range(n * stays):
            pending[n + k * (n + 1)] = 1.0
            one_by_one()
        head[lay.OWNER], head[lay.AGE], head[lay.CALM] = address(work), 0 if stays else age, calm
    return used


@cache
def advancer() -> Any:
    """The filter. It takes the model, the state, work, z, u, the rows and the slots, and then the mode.

    Nothing checks that the arrays are flat, contiguous doubles. A row gets the predicted measurements and the means of
    the other variables. It returns the number of slots used, or else a fault, and then the state is as it was.
    """
    advance = kernel(_advance)
    # Counting references and dispatching on types would be most of the time of a call for one sample.
    advance.targetoptions["_nrt"] = False
    return advance.compile((*[types.float64[::1]] * 7, types.intp))
