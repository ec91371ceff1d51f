"""An adaptive table of a rule's answers, for a large batch of scalar observations.

Each piece is a Chebyshev interpolant. It is used only if its last coefficients are within the tolerance and it
reproduces the answers computed directly for some real observations. What is left over is not in the table.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly

from estimo.engines.quadrature import chebyshev
from estimo.engines.quadrature.density import Answer, Fault
from estimo.engines.quadrature.panels import ranks
from estimo.inputs import Array
from estimo.kernels.table import DEGREE, HIGH, LEAST, LOW, MIDDLE, MOST, POWERS, SCALE, WIDTH, look_up
from estimo.parallel import share

_TOLERANCE = 1e-9
_RULE = chebyshev.Rule(DEGREE + 1)
_TO_POWERS = np.array([np.pad(cheb2poly(row[: n + 1]), (0, DEGREE - n)) for n, row in enumerate(np.eye(DEGREE + 1))]).T
_FIRST_PIECES, _PROBES, _MOST_ROUNDS = 8, 32, 12


class Tabulated(NamedTuple):
    values: Array
    """NaN for each observation that is left over."""
    missing: int
    has_ties: bool


def tabulate(solve: Callable[[Array], Answer], x: Array, sample: Array, breaks: Array) -> Tabulated:
    """`sample` holds a sorted, evenly drawn part of the finite observations x."""
    extent = np.array(share(lambda start, stop: (x[start:stop].min(), x[start:stop].max()), len(x), 2**18))
    first, last = extent.min(), extent.max()
    # Edges between observations, and at a few even steps so that sparse tails are not one long piece.
    places = np.arange(1, _FIRST_PIECES // 2) * len(sample) // (_FIRST_PIECES // 2)
    steps = np.linspace(sample[0], sample[-1], _FIRST_PIECES + 1)[1:-1]
    inner = np.r_[sample[places] / 2 + sample[places - 1] / 2, steps, breaks]
    edges = np.unique(np.r_[first, inner[(inner > first) & (inner < last)], last])
    low, high = edges[:-1], edges[1:]
    probes, checks = sample[np.linspace(0, len(sample) - 1, _PROBES).astype(int)], None
    pieces, has_ties = [np.zeros((0, WIDTH))], False
    for _ in range(_MOST_ROUNDS):
        # A piece must save more direct answers than it costs.
        held = (np.searchsorted(sample, high) - np.searchsorted(sample, low) + 1) * (len(x) / len(sample))
        worthwhile = (held > 2 * _RULE.size) & (high - low > 1e4 * np.spacing(np.maximum(np.abs(low), np.abs(high))))
        low, high, held = low[worthwhile], high[worthwhile], held[worthwhile]
        if not len(low):
            break
        nodes = low + _RULE.nodes[:, None] * (high - low)
        answer = solve(nodes.ravel() if checks is not None else np.r_[nodes.ravel(), probes])
        values, spread, fault = (part[: nodes.size].reshape(nodes.shape) for part in answer)
        checks = answer.value[nodes.size :] if checks is None else checks
        values = np.where(fault > Fault.NOT_UNIQUE, np.nan, values)
        tied = fault == Fault.NOT_UNIQUE
        # Subtracting one value keeps a constant exact.
        coefficients = _RULE.to_coefficients @ (values - values[0])
        one_sign = (values > 0).all(axis=0) | (values < 0).all(axis=0)
        allowed = _TOLERANCE * np.maximum(np.abs(values) * one_sign, spread).min(axis=0)
        error = np.abs(coefficients[-3:]).sum(axis=0)
        piece, probe = np.nonzero((probes > low[:, None]) & (probes < high[:, None]))
        polynomials = chebyshev.basis((probes[probe] - low[piece]) / (high - low)[piece], _RULE.size)
        fitted = chebyshev.evaluate(coefficients[:, piece], polynomials) + values[0, piece]
        np.maximum.at(error, piece, np.abs(fitted - checks[probe]) / 3)
        good = (error <= allowed) & (tied.all(axis=0) | ~tied.any(axis=0))
        has_ties |= bool(tied[0, good].any())
        pieces.append(_pack(low[good], high[good], values[:, good], coefficients[:, good]))
        again = ~good & ~np.isnan(values).all(axis=0)
        low, high = _split(low[again], high[again], held[again], (error / allowed)[again])
    table = np.vstack([np.full((1, WIDTH), -np.inf), *pieces])
    table = table[np.argsort(table[:, LOW])]
    starts = np.r_[table[:, LOW], np.full(2 ** (len(table) - 1).bit_length() - len(table), np.inf)]
    out = np.empty(len(x))
    missing = sum(share(lambda start, stop: look_up(starts, table, x[start:stop], out[start:stop]), len(x), 2**16))
    return Tabulated(out, missing, has_ties)


def _pack(low: Array, high: Array, values: Array, coefficients: Array) -> Array:
    piece = np.empty((WIDTH, len(low)))
    piece[[LOW, HIGH, MIDDLE, SCALE]] = low, high, low + (high - low) / 2, 2 / (high - low)
    # A monotone piece stays within its end values, so that a probability does not pass 1 by a rounding.
    rises = np.diff(values, axis=0)
    monotone = (rises >= 0).all(axis=0) | (rises <= 0).all(axis=0)
    piece[LEAST], piece[MOST] = np.where(monotone, [values.min(axis=0), values.max(axis=0)], [[-np.inf], [np.inf]])
    piece[POWERS:] = _TO_POWERS @ coefficients
    piece[POWERS] += values[0]
    return piece.T


def _split(low: Array, high: Array, held: Array, excess: Array) -> tuple[Array, Array]:
    """Cut each piece in two if it nearly passed, else in eight. One that holds few observations is given up."""
    parts = np.where(excess < 1e3, 2, 8)
    piece, place = ranks(np.where(held > 2 * parts * _RULE.size, parts, 0))
    start, width = low[piece], (high - low)[piece] / parts[piece]
    return start + place * width, np.where(place + 1 == parts[piece], high[piece], start + (place + 1) * width)
