"""Variable projection: a sum of squares at many points, with the unknowns that enter linearly solved for at each.

A stack holds, for each point, the offset of the residuals and then the column of each linear unknown.
"""

from math import inf, log, sqrt

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel, lean_kernel
from estimo.kernels.dense import EPSILON, SINGULAR, dot, spectrum
from estimo.kernels.machine import address, doubles

_DEPENDENT = 1e-13
"""The share of a column that must be left once the earlier ones are taken out of it."""
_BLURRED = 1e-8
"""An eigenvalue of the Hessian, with a unit diagonal, that cancellation in the projection can account for."""


@helper
def _take_out(basis: int, count: int, row: int, length: int, weights: Array) -> float:
    """Remove from a row its parts along so many orthonormal ones, add those to the weights, and square what is left."""
    target = doubles(row)
    for j in range(count):
        direction = basis + 8 * length * j
        weight, source = dot(direction, row, length), doubles(direction)
        weights[j] += weight
        for k in range(length):
            target[k] -= weight * source[k]
    return dot(row, row, length)


@helper
def _orthogonalise(basis: int, count: int, row: int, length: int, weights: Array) -> tuple[float, float]:
    """The squared length of a row before and after. A second pass takes out what rounding left of a large change."""
    for j in range(count):
        weights[j] = 0.0
    before = left = dot(row, row, length)
    for _ in range(2 if count else 0):
        left = _take_out(basis, count, row, length, weights)
        if left > 0.1 * before:
            break
    return before, left


@lean_kernel
def project(stack: Array, is_shared: bool, inverses: Array, table: Array) -> None:
    """Turn each offset into residuals, and the columns into an orthonormal basis, with 0 for one that adds nothing.

    An inverse takes coordinates in the basis to linear unknowns. If the columns are shared, only the first point's
    change. A row of the table, which starts as zeros, has the loss, the length of the offset, and then for the linear
    unknowns: the lengths of their terms, their values, whether they are part of a dependence, and scratch space.
    """
    size, length = stack.shape[1] - 1, stack.shape[2]
    for point in range(len(stack)):
        lead, own = 0 if is_shared else point, table[point]
        basis, inverse, weights = address(stack[lead]) + 8 * length, inverses[lead], own[2 + 3 * size :]
        norms = table[lead, 2 + 4 * size :]
        for i in range(size if point == lead else 0):
            before, left = _orthogonalise(basis, i, basis + 8 * length * i, length, weights)
            norms[i], inverse[i, i] = sqrt(before), 1.0
            is_lost = sqrt(left) <= _DEPENDENT * norms[i]
            scale, column = 0.0 if is_lost else 1 / sqrt(left), doubles(basis + 8 * length * i)
            for j in range(i + 1):
                for m in range(j, i):
                    inverse[j, i] -= inverse[j, m] * weights[m]
                if is_lost and inverse[j, i] and abs(inverse[j, i]) * norms[j] >= 1e-6 * norms[i]:
                    own[2 + 2 * size + j] = 1.0
                inverse[j, i] *= scale
            for k in range(length):
                column[k] *= scale
        before, own[0] = _orthogonalise(basis, size, address(stack[point]), length, weights)
        own[1] = sqrt(before)
        for i in range(size):
            for j in range(i, size):
                own[2 + size + i] -= inverse[i, j] * weights[j]
            own[2 + i], own[2 + 2 * size + i] = abs(own[2 + size + i]) * norms[i], table[lead, 2 + 2 * size + i]


@helper
def _guide(loss: float, rounding: float, length: int, is_free: bool, out: Array, gauss: Array, spare: Array) -> None:
    """From the pull and the Hessian of half the loss to the expansion of the height, -length/2 log(loss)."""
    size, loss = len(gauss), loss + 16 * rounding * rounding
    loss, unit, values, vectors = 1e-300 if loss < 1e-300 else loss, spare[0], spare[2 : 2 + size], spare[2 + size :]
    factor, newton, distance, force = length / loss, out[2 + size :], 0.0, 0.0
    for i in range(size):
        unit[i], spare[1, i] = sqrt(gauss[i, i]) if gauss[i, i] > 0 else 1.0, 1.0
        for j in range(size):
            vectors[size + i, j] = newton[i * size + j]
    least = spectrum(vectors[size:], unit, spare[1], values, vectors[:size])
    for j in range(size):
        pull = 0.0
        for i in range(size):
            pull += vectors[j, i] * out[2 + i] / unit[i]
        distance, force = distance + pull * pull / values[j, j], force + pull * pull
    # Far out, the part of the curvature that is sure to be positive is the better guide.
    is_near = (least > SINGULAR and distance < 0.1 * loss) or not is_free or force * factor < 1e-8
    if abs(least) < _BLURRED:  # on a level ridge, only that part is free of the rounding that would pass for a summit
        is_near &= spectrum(gauss, unit, spare[1], values, vectors[:size]) > SINGULAR
    out[0] = -0.5 * length * log(loss) if loss < inf else -inf
    out[1] = 2 * sqrt(factor) * rounding + EPSILON * (abs(out[0]) + length)
    for i in range(size):
        out[2 + i] *= factor
        for j in range(size):
            newton[i * size + j] = factor * (newton[i * size + j] if is_near else gauss[i, j])


@kernel
def differentiate(
    stack: Array,
    inverses: Array,
    table: Array,
    slopes: Array,
    pairs: Array,
    points: Array,
    rows: Array,
    bounds: Array,
    of_height: bool,
) -> tuple[Array, Array]:
    """After `project`: the loss, the length of the residuals' rounding errors, minus the slope and the Hessian of half
    the loss, all in a row; and minus the slope of the linear unknowns by the others. Or the expansion `of_height`.

    `slopes` are the residuals' by each nonlinear unknown, and then their second derivatives by each of the `pairs`.
    """
    (count, size), first, length = points.shape, stack.shape[1] - 1, stack.shape[2]
    result, follows = np.empty((count, 2 + size + size * size)), np.empty((count, first, size))
    work, square = np.empty((2 * size, first)), np.empty((4 * size + 3, size))
    shared, twist, gauss, matters = work[:size], work[size:], square[:size], square[size]
    for point in range(count):
        out, inverse, residual, across = result[point], inverses[point], address(stack[point]), address(slopes[point])
        newton, rounding, is_free = out[2 + size :], 0.0, size > 0
        for i in range(first + 1):
            rounding += table[point, 1 + i]
        for i in range(size):
            row, value = across + 8 * length * i, points[point, i]
            for j in range(first):
                shared[i, j] = twist[i, j] = 0.0
            whole = sqrt(dot(row, row, length))
            # An unknown whose whole effect the linear ones can make up for has none of its own.
            matters[i] = sqrt(_take_out(residual + 8 * length, first, row, length, shared[i])) > _DEPENDENT * whole
            out[2 + i], rounding = -dot(row, residual, length) * matters[i], rounding + abs(value) * whole
            is_free &= bounds[0, rows[point], i] < value < bounds[1, rows[point], i]
            for j in range(i + 1):
                gauss[i, j] = gauss[j, i] = dot(row, across + 8 * length * j, length) * matters[i] * matters[j]
                newton[i * size + j] = newton[j * size + i] = 0.0
        for pair in range(len(pairs)):
            i, j = pairs[pair, 0], pairs[pair, 1] - first
            bend = dot(across + 8 * length * (size + pair), residual, length)
            if i >= first:
                newton[(i - first) * size + j] = newton[j * size + i - first] = bend
            for m in range(i, first):
                twist[j, m] += bend * inverse[i, m]
        for i in range(size):
            for j in range(size):
                entry = gauss[i, j] + newton[i * size + j]
                for m in range(first):
                    entry -= (shared[i, m] + twist[i, m]) * twist[j, m] + twist[i, m] * shared[j, m]
                newton[i * size + j] = entry * matters[i] * matters[j]
            for j in range(first):
                follows[point, j, i] = 0.0
                for m in range(j, first):
                    follows[point, j, i] += inverse[j, m] * (shared[i, m] + twist[i, m])
        out[0], out[1] = table[point, 0], EPSILON * rounding
        if of_height:
            _guide(out[0], out[1], length, is_free, out, gauss, square[size + 1 :])
    return result, follows
