"""Moments, quantiles and modes, and the optima of costs that come down to them."""

import numpy as np

from estimo.engines.quadrature.density import Answer, Density, Fault, Points, Tilted, flag
from estimo.engines.quadrature.distribution import ACCURACY, Distribution
from estimo.engines.quadrature.integrate import TOLERANCE, integrate, refine
from estimo.engines.quadrature.layout import lay_out
from estimo.engines.quadrature.maximise import maximise
from estimo.engines.quadrature.panels import row_maximum, row_minimum
from estimo.inputs import Array


def _as_moment(fault: Array) -> Array:
    """The faults of a tilted density, whose mass is a moment of the density itself."""
    return np.where(np.isin(fault, (Fault.IMPROPER, Fault.UNDEFINED, Fault.IMPOSSIBLE)), Fault.NO_MOMENT, fault)


def log_mass(density: Density) -> Answer:
    integrals = integrate(density)
    return Answer(integrals.log_total, np.ones(density.count), integrals.fault)


def log_evidence(density: Density) -> Answer:
    integrals = integrate(density)
    value = integrals.log_total + density.log_constant()
    vague = integrals.error > ACCURACY * np.maximum(1, np.abs(value))
    return Answer(value, np.ones(density.count), flag(integrals.fault, vague, Fault.IMPRECISE))


def mean(density: Density) -> Answer:
    posterior = Distribution(density, order=1)
    return Answer(posterior.mean, posterior.spread, posterior.fault)


def probability(density: Density) -> Answer:
    """The mean of a target that must lie between 0 and 1."""
    posterior = Distribution(density, order=1)
    pieces = posterior.pieces
    low, high = (pieces.origin, pieces.origin) if density.discrete else (pieces.low, pieces.high)
    outside = np.bincount(pieces.row, pieces.probability * ((low < 0) | (high > 1)), density.count) > 1e-12
    return Answer(np.clip(posterior.mean, 0, 1), posterior.spread, flag(posterior.fault, outside, Fault.OUT_OF_RANGE))


def sd(density: Density) -> Answer:
    posterior = Distribution(density, order=2, averaged=True)
    vague = posterior.integrals.error > 100 * ACCURACY
    return Answer(posterior.sd, np.zeros(density.count), flag(posterior.fault, vague, Fault.IMPRECISE))


def tolerance_for(q: Array | float) -> float:
    """A quantile in a tail needs the tail resolved as well as the bulk usually is."""
    return TOLERANCE * float(np.min(np.minimum(1, 20 * np.minimum(q, 1 - q)), initial=1))


def quantile(q: float, density: Density) -> Answer:
    posterior = Distribution(density, tolerance=tolerance_for(q))
    value, in_gap = posterior.quantile_and_gap(np.arange(density.count), np.full(density.count, q))
    return Answer(value, posterior.core_width, flag(posterior.fault, in_gap, Fault.NOT_UNIQUE))


def mode(density: Density) -> Answer:
    return maximise(density, lay_out(density, 0, TOLERANCE))


def relative(density: Density) -> Answer:
    """E[1/s] / E[1/s²], which is the mean under a weight 1/s²."""

    def log_weight(points: Points) -> Array:
        return -2 * np.log(np.abs(density.target(points.values)))

    weighted = Distribution(Tilted(density, log_weight, singular=[np.zeros(density.count)]), order=1)
    fault = np.maximum(_as_moment(weighted.fault), integrate(density).fault) if weighted.fault.any() else weighted.fault
    return Answer(weighted.mean, weighted.spread, fault)


def linex(a: float, density: Density) -> Answer:
    """-log E[exp(-a s)] / a."""
    posterior = Distribution(density, order=1)
    centre = np.nan_to_num(posterior.mean)

    def exponent(points: Points) -> Array:
        if density.values is not None:
            return -a * (density.target(points.values) - centre[points.rows])
        return -a * (points.anchor - centre[points.rows] + points.offset)

    tilted = integrate(Tilted(density, exponent))
    log_ratio = tilted.log_total - posterior.integrals.log_total
    doubt = (tilted.error + posterior.integrals.error) / 100
    if (slight := log_ratio < 1e-3).any():
        # A ratio so near 1 has lost its digits. Its difference from 1 has not.
        excess = refine(
            density, lay_out(density, 1, 1e-14), 0, TOLERANCE, lambda points: (None, np.expm1(exponent(points)))
        )
        unit = np.exp(excess.log_unit - posterior.integrals.log_total)
        slight &= np.abs(np.log1p(excess.total * unit) - log_ratio) < 1e-9
        log_ratio = np.where(slight, np.log1p(excess.total * unit), log_ratio)
        doubt = np.where(slight, excess.error * excess.size * unit, doubt)
    value = centre - log_ratio / a
    vague = doubt > ACCURACY * abs(a) * np.maximum(np.abs(value), posterior.spread)
    fault = np.maximum(posterior.fault, _as_moment(tilted.fault))
    return Answer(value, posterior.spread, flag(fault, vague & (posterior.spread > 0), Fault.IMPRECISE))


def huber(delta: float, density: Density) -> Answer:
    """Where the error, clipped to [-delta, delta], has mean zero. That is within delta of the median."""
    posterior, rows = Distribution(density, order=0, tolerance=TOLERANCE / 1e3), np.arange(density.count)
    median, width = posterior.quantile(rows, np.full(density.count, 0.5)), posterior.core_width
    # Where the pull is zero over a stretch, a slight push each way finds its two ends.
    ends = [_balance(posterior, delta, median, push * np.minimum(delta, posterior.spread)) for push in (-1e-13, 1e-13)]
    value = np.where(delta < ACCURACY * width, median, (ends[0] + ends[1]) / 2)
    # The tail beyond the window is known to a rounding of 1, and pulls with the strength of delta.
    beyond = row_maximum(posterior.pieces.row, posterior.pieces.high, density.count) > value + delta
    vague = beyond & (1e-16 * delta > ACCURACY * np.maximum(np.abs(value), posterior.spread)) & (not density.discrete)
    slides = np.abs(ends[1] - ends[0]) > np.maximum(1e-4 * posterior.spread, ACCURACY * np.abs(value))
    fault = flag(posterior.fault, slides & (delta >= ACCURACY * width) & (posterior.spread > 0), Fault.NOT_UNIQUE)
    return Answer(value, width, flag(fault, vague, Fault.IMPRECISE))


def _balance(posterior: Distribution, delta: float, median: Array, push: Array) -> Array:
    """Newton's method, kept safe by bisection."""
    rows = np.arange(posterior.count)
    pieces = posterior.pieces
    first = row_minimum(pieces.row, pieces.origin - pieces.width, len(rows))
    last = row_maximum(pieces.row, pieces.origin + pieces.width, len(rows))
    estimate, low, high = median, np.maximum(median - delta, first), np.minimum(median + delta, last)
    for _ in range(100):
        below, within = posterior.cdf(rows, estimate - delta), posterior.cdf(rows, estimate + delta)
        above = np.where(estimate + delta >= last, 0, 1 - within)
        pull = (
            posterior.moment_between(rows, estimate - delta, estimate + delta, estimate)
            + delta * (above - below)
            + push
        )
        low, high = np.where(pull > 0, estimate, low), np.where(pull > 0, high, estimate)
        newton = estimate + pull / (within - below)
        step = np.where((newton >= low) & (newton <= high), newton, (low + high) / 2) - estimate
        estimate = estimate + step
        if not (np.abs(step) > 1e-11 * np.maximum(np.abs(estimate), posterior.core_width)).any():
            break
    return estimate
