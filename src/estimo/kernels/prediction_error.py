"""The prediction errors e = D/C (A y - sum B/F u - offset) of one experiment, and their derivatives.

The errors start at row `first`, the earliest whose lags are all on record, and 1/C starts there from rest. The state of
each 1/F is unknown, and is fitted by projection. Each derivative is a delayed copy of one of a few filtered signals,
except in the head of the record, where transients have not yet faded and it is worked out by itself.
"""

from math import sqrt

import numpy as np

from estimo.inputs import Array
from estimo.kernels.compiling import helper, kernel
from estimo.kernels.gram import accumulate
from estimo.kernels.machine import address, doubles, fused
from estimo.kernels.recursions import add_scaled, convolve, recur, recur_pair

# The rows of the table of polynomials. Each input has a B and then an F, from B on.
A, C, D, B = range(4)
# The rows of the signals, each with `margin` zeros before time 0. Each input has four, from INPUT on: u, w = B/F u,
# u/F and w/F. Further rows hold those that the noise model has filtered.
OUTPUT, DISTURBANCE, ERROR, ONES, INPUT, RESPONSE, INPUT_OVER_F, RESPONSE_OVER_F = range(8)
# A derivative is a signal at a lag, through 1/C, and through D too if COLOURED. LATER is its row past the head.
SIGNAL, LAG, COLOURED, LATER = range(4)


@helper
def _row(table: Array, row: int, column: int) -> int:
    return address(table) + 8 * (row * table.shape[1] + column)


@helper
def _through_d(target: int, source: int, count: int, polynomials: Array, spans: Array, coloured: int) -> int:
    """Returns where the result is: if D does not apply, still at the source."""
    if not (coloured and spans[D, 1] > 1):
        return source
    convolve(target, source, count, _row(polynomials, np.intp(D), np.intp(0)), spans[D, 1])
    return target


@helper
def _whiten(target: int, source: int, count: int, polynomials: Array, spans: Array, coloured: int) -> None:
    source = _through_d(target, source, count, polynomials, spans, coloured)
    recur(target, source, count, _row(polynomials, np.intp(C), np.intp(0)), spans[C, 1] - 1)


@helper
def _errors(signals: Array, polynomials: Array, spans: Array, offset: float, first: int, stop: int, state: int) -> None:
    """Fill the rows of w, the disturbance and e between these columns. `state` is taken from the start of each w."""
    zero, start = np.intp(0), first - spans[D, 1] + 1
    count, disturbance = stop - start, _row(signals, np.intp(DISTURBANCE), start)
    convolve(disturbance, _row(signals, zero, start), count, address(polynomials), spans[A, 1])
    for t in range(count):
        doubles(disturbance)[t] -= offset
    for i in range((len(spans) - B) // 2):
        response, b, delay = _row(signals, RESPONSE + 4 * i, start), B + 2 * i, spans[B + 2 * i, 0]
        source, order = _row(signals, INPUT + 4 * i, start - delay), spans[b + 1, 1] - 1
        convolve(response, source, count, _row(polynomials, b, delay), spans[b, 1] - delay)
        add_scaled(response, state, -1.0, order)
        recur(response, response, count, _row(polynomials, b + 1, zero), order)
        add_scaled(disturbance, response, -1.0, count)
        state += 8 * order
    errors = _row(signals, np.intp(ERROR), first)
    _whiten(errors, disturbance + 8 * (first - start), stop - first, polynomials, spans, np.intp(1))


@helper
def _dot(left: int, right: int, count: int) -> float:
    a, b, even, odd = doubles(left), doubles(right), 0.0, 0.0
    for t in range(1, count, 2):
        even, odd = fused(a[t - 1], b[t - 1], even), fused(a[t], b[t], odd)
    return even + odd + (a[count - 1] * b[count - 1] if count % 2 else 0.0)


@helper
def _project(head: Array, row: int, onto: int, margin: int, count: int) -> None:
    """Take the first `onto` rows, orthonormal over `count` values, out of another, with the values that follow."""
    for k in range(onto):
        target, unit = _row(head, row, margin), _row(head, k, margin)
        add_scaled(target, unit, -_dot(target, unit, count), head.shape[1] - margin)


@helper
def _transients(head: Array, polynomials: Array, spans: Array, margin: int, count: int) -> None:
    """Fill the first rows with an orthonormal basis of the initial states' errors, each followed by its state."""
    row, last, lead = 0, len(head) - 1, spans[D, 1] - 1
    for f in range(B + 1, len(spans), 2):
        order = spans[f, 1] - 1
        for delay in range(order):
            # The last row is free until the errors go there.
            for t in range(head.shape[1]):
                head[last, t] = 0.0
            head[last, margin - lead + delay], pulse = 1.0, _row(head, last, margin - lead)
            recur(pulse, pulse, count + lead, _row(polynomials, f, np.intp(0)), order)
            values = _row(head, row, margin)
            _whiten(values, pulse + 8 * lead, count, polynomials, spans, np.intp(1))
            head[row, margin + count + row], before = 1.0, _dot(values, values, count)
            for _ in range(2):
                _project(head, row, row, margin, count)
            after = _dot(values, values, count)
            factor = 1 / sqrt(after) if after > 1e-20 * before else 0.0
            for t in range(margin, head.shape[1]):
                head[row, t] *= factor
            row += 1


@helper
def _derive(
    signals: Array, head: Array, polynomials: Array, spans: Array, terms: Array, offset: float, margin: int, first: int
) -> None:
    zero, stop, last = np.intp(0), signals.shape[1], len(head) - 1
    states = last - len(terms)
    count = head.shape[1] - margin - states
    state = _row(head, last, margin + count)
    if states:
        _transients(head, polynomials, spans, margin, count)
        _errors(signals, polynomials, spans, offset, first, first + count, state)
        for t in range(count):
            head[last, margin + t] = signals[ERROR, first + t]
        _project(head, last, states, margin, count)
    _errors(signals, polynomials, spans, offset, first, stop, state)
    for i in range((len(spans) - B) // 2):
        f, u, w = B + 2 * i + 1, INPUT + 4 * i, RESPONSE + 4 * i
        if spans[f, 1] > 1:
            one = _row(signals, u + 2, margin), _row(signals, u, margin)
            other = _row(signals, w + 2, margin), _row(signals, w, margin)
            recur_pair(one, other, stop - margin, _row(polynomials, f, zero), spans[f, 1] - 1)
    for t in range(first + count):
        signals[ONES, t] = 1.0
    waiting, moving, order = (zero, zero), _row(polynomials, np.intp(C), zero), spans[C, 1] - 1
    for k in range(len(terms)):
        row, coloured, later = terms[k, SIGNAL], terms[k, COLOURED], terms[k, LATER]
        source = _row(signals, row, first - terms[k, LAG])
        _whiten(_row(head, states + k, margin), source, count, polynomials, spans, coloured)
        _project(head, states + k, states, margin, count)
        if first + count < stop and later != row and (k == 0 or terms[k - 1, LATER] != later):
            target, source = _row(signals, later, margin), _row(signals, row, margin)
            pair = target, _through_d(target, source, stop - margin, polynomials, spans, coloured)
            if waiting[0]:
                recur_pair(waiting, pair, stop - margin, moving, order)
            waiting = pair if order and not waiting[0] else (zero, zero)
    if waiting[0]:
        recur(waiting[0], waiting[1], stop - margin, moving, order)


@kernel
def linearise(
    gram: Array,
    frame: Array,
    signals: Array,
    head: Array,
    polynomials: Array,
    spans: Array,
    terms: Array,
    offset: float,
    margin: int,
    first: int,
) -> bool:
    """Add the derivatives, up to their signs, and then the errors to a Gram matrix. False if they overflow.

    `spans` has each polynomial's first and last-plus-one power. `head` comes as zeros, with a row for each initial
    state, each derivative and the errors; a row has the margin, the head of the record, and a place for each state.
    """
    unknowns, first = len(terms), first + margin
    states = len(head) - 1 - unknowns
    count = head.shape[1] - margin - states
    _derive(signals, head, polynomials, spans, terms, offset, margin, first)
    columns = np.empty((unknowns + 1, 2), np.intp)
    for k in range(unknowns):
        columns[k, 0], columns[k, 1] = _row(head, states + k, margin), 8
    columns[unknowns, 0], columns[unknowns, 1] = _row(signals, np.intp(ERROR), first), 8
    if accumulate(gram, frame, columns, count) < count:
        return False
    for k in range(unknowns):
        if terms[k, SIGNAL] == ONES:
            columns[k, 0], columns[k, 1] = _row(head, states + k, margin + count - 1), 0
        else:
            columns[k, 0] = _row(signals, terms[k, LATER], first + count - terms[k, LAG])
    columns[unknowns, 0] += 8 * count
    rest = signals.shape[1] - first - count
    return accumulate(gram, frame, columns, rest) == rest
