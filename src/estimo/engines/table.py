"""An adaptive table of a rule's answers, for a large batch of scalar observations.

Each piece is a Chebyshev interpolant. It is used only if its last coefficients are within the tolerance and it
reproduces the answers computed directly for some real observations. What is left over is not in the table.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import polynomial

from estimo.engines.quadrature import chebyshev
from estimo.engines.quadrature.density import Answer, Fault
from estimo.engines.quadrature.panels import ranks
from estimo.inputs import Array
from estimo.kernels.table import DEGREE, HIGH, LEAST, LOW, MIDDLE, MOST, POWERS, SCALE, WIDTH, look_up
from estimo.parallel import share

_TOLERANCE = 1e-9
_RULE = chebyshev.Rule(DEGREE + 1)
_GAPS = np.diff(_RULE.nodes)[:, None]
_TO_POWERS = np.array(
    [np.pad(polynomial.chebyshev.cheb2poly(row[: n + 1]), (0, DEGREE - n)) for n, row in enumerate(np.eye(DEGREE + 1))]
).T
_PROBES, _MOST_ROUNDS, _CELLS = 24, 16, 4096


class Tabulated(NamedTuple):
    values: Array
    """NaN for each observation that is left over."""
    missing: int
    has_ties: bool


def tabulate(solve: Callable[[Array], Answer], x: Array, sample: Array, breaks: Array, complete: bool) -> Tabulated:
    """`sample` holds a sorted, evenly drawn part of the finite observations x. `breaks` may be `complete`."""
    edges = _first_edges(sample, np.nextafter(x.min(), -np.inf), np.nextafter(x.max(), np.inf), breaks)
    low, high, held = edges[:-1], edges[1:], np.full(len(edges) - 1, np.inf)
    probes, checks = sample[np.linspace(0, len(sample) - 1, _PROBES).astype(int)], None
    pieces, has_ties, budget = [np.full((1, WIDTH), -np.inf)], False, len(x) // 2
    for _ in range(_MOST_ROUNDS):
        # A piece must save more direct answers than it costs. Where the sample is thin, its parent tells how many.
        seen = np.searchsorted(sample, high) - np.searchsorted(sample, low)
        held = np.minimum((seen + 1) * (len(x) / len(sample)), np.where(seen > 1, np.inf, held))
        worthwhile = (held > _RULE.size) & (high - low > 1e4 * np.spacing(np.maximum(np.abs(low), np.abs(high))))
        low, high, held = low[worthwhile], high[worthwhile], held[worthwhile]
        budget -= len(low) * _RULE.size
        if not len(low) or budget < 0:
            break
        nodes = low + _RULE.nodes[:, None] * (high - low)
        answer = solve(nodes.ravel() if checks is not None else np.concatenate([nodes.ravel(), probes]))
        values, spread, fault = (part[: nodes.size].reshape(nodes.shape) for part in answer)
        checks = answer.value[nodes.size :] if checks is None else checks
        values, tied = np.where(fault > Fault.NOT_UNIQUE, np.nan, values), fault == Fault.NOT_UNIQUE
        # Subtracting one value keeps a constant exact.
        coefficients = _RULE.to_coefficients @ (values - values[0])
        one_sign = (values > 0).all(axis=0) | (values < 0).all(axis=0)
        allowed = _TOLERANCE * np.maximum(np.abs(values) * one_sign, spread).min(axis=0)
        error = np.abs(coefficients[-2:]).sum(axis=0) + np.abs(coefficients[-3]) / 4
        piece, probe = np.nonzero((probes > low[:, None]) & (probes < high[:, None]))
        polynomials = chebyshev.basis((probes[probe] - low[piece]) / (high - low)[piece], _RULE.size)
        fitted = chebyshev.evaluate(coefficients[:, piece], polynomials) + values[0, piece]
        np.maximum.at(error, piece, np.abs(fitted - checks[probe]) / 3)
        if not complete:  # any feature of the model is then seen by some node, since their posteriors overlap
            strides = np.abs(np.diff(values, axis=0)) / (8 * np.maximum(spread[1:], spread[:-1]))
            error = np.where((strides > 1).any(axis=0), np.inf, error)
        good = (error <= allowed) & (tied.all(axis=0) | ~tied.any(axis=0))
        has_ties |= bool(tied[0, good].any())
        pieces.append(_pack(low[good], high[good], values[:, good], coefficients[:, good]))
        again = ~good & ~np.isnan(values).all(axis=0) & (held > 6 * _RULE.size)
        if not again.any():
            break
        low, high, held = _split(low[again], high[again], held[again], values[:, again], (error / allowed)[again])
    return Tabulated(*_read(np.vstack(pieces), x, sample), has_ties)


def _first_edges(sample: Array, first: float, last: float, breaks: Array) -> Array:
    """Even steps across the bulk of the observations, and growing ones out through their tails."""
    quartiles = sample[len(sample) // 4], sample[3 * len(sample) // 4]
    # The irregular shares keep the edges off the observations themselves.
    steps = 0.503 * (quartiles[1] - quartiles[0]) * np.r_[1, 2, 3.2, 4.8, 7.5, 12 * 2.5 ** np.arange(24)]
    middle = quartiles[0] + 0.499 * (quartiles[1] - quartiles[0])
    # Closing in on a narrow peak keeps it from hiding between the nodes beside it.
    (places, widths), ladder = breaks, steps[0] / 16.0 ** np.arange(1, 10)[:, None]
    rungs = np.where(ladder > widths / 4, ladder, np.nan)
    breaks = np.concatenate([places, (places - rungs).ravel(), (places + rungs).ravel()])
    breaks = breaks[(breaks > first) & (breaks < last)]
    inner = np.concatenate([[middle], middle - steps, middle + steps])
    apart = np.abs(inner - np.concatenate([[first, last], breaks])[:, None]).min(axis=0) > steps[0] / 8
    return np.unique(np.concatenate([[first, last], breaks, inner[apart & (inner > first) & (inner < last)]]))


def _pack(low: Array, high: Array, values: Array, coefficients: Array) -> Array:
    piece = np.zeros((WIDTH, len(low)))
    piece[[LOW, HIGH, MIDDLE, SCALE]] = low, high, low + (high - low) / 2, 2 / (high - low)
    # A monotone piece stays on its own side of 0 and 1, as a probability must.
    least, most = values.min(axis=0), values.max(axis=0)
    piece[LEAST], piece[MOST] = np.where(least >= 0, 0, -np.inf), np.where(most <= 1, 1, np.inf)
    rises = np.diff(values, axis=0)
    turns = (rises > 0).any(axis=0) & (rises < 0).any(axis=0) & (most - least > 1e-9 * np.abs(most))
    piece[LEAST, turns], piece[MOST, turns] = -np.inf, np.inf
    piece[POWERS:] = _TO_POWERS @ coefficients
    piece[POWERS] += values[0]
    return piece.T


def _split(low: Array, high: Array, held: Array, values: Array, excess: Array) -> tuple[Array, Array, Array]:
    """Cut each piece around its kink if it has one, else into as many equal parts as should be enough."""
    parts = np.where(excess < 1e2, 2, np.where(excess < 1e5, 3, 6))
    parent, place = ranks(parts + 1)
    fractions = place / parts[parent]
    slopes, column = np.diff(values, axis=0) / _GAPS, np.arange(len(low))
    bends = np.abs(np.diff(slopes, axis=0, prepend=slopes[:1], append=slopes[-1:]))
    gap = (bends[:-1] + bends[1:]).argmax(axis=0)
    if (sharp := bends[gap, column] + bends[gap + 1, column] > 0.9 * bends.sum(axis=0)).any():
        # The lines from either side meet at a kink. For a jump they miss the gap, whose ends then confine it.
        before, across, after = slopes[np.clip(gap + np.array([[-1], [0], [1]]), 0, DEGREE - 1), column]
        meeting = (across - after) / (before - after)
        start, stop = _RULE.nodes[gap].round(12), _RULE.nodes[gap + 1].round(12)
        kink = start + (stop - start) * np.where((meeting >= 0) & (meeting <= 1), meeting, 0.5)
        cuts = np.array([0 * kink, start, kink, stop, 0 * kink + 1]).T[sharp]
        parent, fractions = (
            np.r_[parent[~sharp[parent]], column[sharp].repeat(5)],
            np.r_[fractions[~sharp[parent]], cuts.ravel()],
        )
    edges = np.where(fractions == 1, high[parent], low[parent] + fractions * (high - low)[parent])
    within = np.diff(fractions) > 0
    return edges[:-1][within], edges[1:][within], (held[parent[1:]] * np.diff(fractions))[within]


def _read(table: Array, x: Array, sample: Array) -> tuple[Array, int]:
    table, out = table[np.argsort(table[:, LOW])], np.empty(len(x))
    origin, end = sample[len(sample) // 200], sample[-1 - len(sample) // 200]
    origin, scale = origin - (end - origin) / 2, _CELLS / (2 * (end - origin))
    guesses = np.searchsorted(table[1:, LOW], origin + np.arange(0.5, _CELLS) / scale).astype(np.int32)

    def fill(start: int, stop: int) -> int:
        return look_up(table, guesses, origin, scale, x[start:stop], out[start:stop])

    return out, sum(share(fill, len(x), 2**16))
