"""The maximum-likelihood and the Bayesian FIR filter, from the least-squares core."""

from math import log, pi, sqrt
from typing import Any

import numpy as np

from estimo.engines.gaussian.algebra import lengths
from estimo.errors import DataError
from estimo.filters.fitted import FirFit, FirPosterior, weight_labels
from estimo.filters.signals import MOST_DENSE, Layout, as_setting, whole_signal, working_type
from estimo.inputs import Array
from estimo.kernels.gram import DOUBLE_ROUNDING, SCALE
from estimo.kernels.sweep import orthogonalise
from estimo.lstsq.design import Design
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import lagged_gram
from estimo.lstsq.solving import solve
from estimo.lstsq.summing import describe, sum_rows

_REACH, _ZOOMS = 160, 6
"""The evidence is scanned this far either way in the log of the variances' ratio, and then this often more finely."""


def _gram(x: Any, d: Any, layout: Layout, from_rest: bool) -> Gram:
    x, d = layout.pair(x, d)
    kind, skipped = working_type(x, d), 0 if from_rest or layout.holds_rows(x) else layout.taps - 1
    if len(d) <= skipped:
        raise DataError(f"Too few samples: {len(d)}. The filter needs at least {skipped + 1}.")
    signals, desired = whole_signal(x, "x", kind)[0], whole_signal(d, "d", kind)[0]
    if layout.holds_rows(x):
        return sum_rows(*describe(x, desired, intercept=False), "raise")
    columns, rest = [*signals.reshape(len(d), -1).T, desired], layout.taps - 1
    if from_rest:
        columns = [np.concatenate([np.zeros(rest), column]) for column in columns]
    terms = [(channel, lag) for lag in range(layout.taps) for channel in range(len(columns) - 1)]
    rounding = max(float(np.finfo(x.dtype).eps) / 2 if x.dtype.kind in "fc" else 0.0, DOUBLE_ROUNDING)
    return lagged_gram(columns, [*terms, (len(columns) - 1, 0)], np.array([[rest, len(columns[0])]]), rounding)


def fir_ml(x: Any, d: Any, taps: int, *, channels: int | None = None, from_rest: bool = True) -> FirFit:
    """The least-squares FIR filter from x to d, with the covariance of its weights.

    For a record cut from a running signal pass `from_rest=False`, which leaves out the first `taps - 1` values of d.
    """
    layout = Layout.of(taps, channels, MOST_DENSE - 1)
    gram, advice = _gram(x, d, layout, from_rest), "Use fewer taps, or fir_bayes, whose prior settles the rest."
    if gram.rows <= layout.width:
        raise DataError(f"Too few samples: {gram.rows}, for {layout.width} weights and the noise. {advice}")
    try:
        fit = solve(gram, Design(layout.width, False, labels=tuple(weight_labels(layout.shape))), 0.0, 0)
    except DataError as error:
        raise DataError(f"x does not determine every weight. {str(error).split('. ')[0]}. {advice}") from None
    with np.errstate(over="ignore", invalid="ignore"):
        return FirFit(f"ML filter, {gram.rows} samples", layout, fit.params, fit.stderr, fit.cov, fit.noise_variance)


def _triangle(gram: Gram, width: int) -> Array:
    """The R of a QR factorisation of the regressors and d, with a row of zeros for each dependent regressor."""
    halves = (gram.size - 1) // (width + 1)
    for j in range(1, gram.size):
        gram.reframe(j, 0.0)
    system = gram if halves == 1 else gram.embedded(1)
    rank, system.sums[:, :halves] = halves * gram.rows, 0.0  # the constant takes no part
    orthogonalise(system.sums, system.size - 1, rank, np.empty((3, system.size)))
    swept = system.sums[0, halves:, halves:]
    diagonal = swept.diagonal()[:-1]
    norms = np.r_[np.where(diagonal < 0, -diagonal, np.inf) ** -0.5, sqrt(max(swept[-1, -1], 0))]
    real = (np.triu(swept, 1) + np.eye(len(swept))) * norms[:, None] / system.frame[SCALE, halves:]
    return real if halves == 1 else real[::2, ::2] + 1j * np.pad(real[1::2, ::2], ((0, 1), (0, 0)))


def _most_evident(triangle: Array, rows: int, prior: float | None, noise: float | None) -> tuple[float, float]:
    """The prior and noise variances of greatest evidence. One that is given stays."""
    left, singular, _ = np.linalg.svd(triangle[:-1, :-1])
    unit_x, unit_d = singular[0], lengths(triangle[None, :, -1])[0]
    if not (unit_x and unit_d):
        raise DataError(f"{'d' if unit_x else 'x'} is all zeros, so the evidence cannot choose. Give both variances.")
    powers, parts = (singular / unit_x) ** 2, np.abs(left.conj().T @ triangle[:-1, -1] / unit_d) ** 2
    residual = max(abs(triangle[-1, -1] / unit_d), DOUBLE_ROUNDING) ** 2
    log_x, log_d = 2 * log(unit_x), 2 * log(unit_d)
    if abs(log_d - log_x) > 700:
        raise DataError("The variance of the weights lies outside the range of float64. Rescale x or d.")
    centre, reach = 0.0, float(_REACH)
    for zoom in range(_ZOOMS + 1):  # in units of x and d, over the log of noise / prior
        grid = centre + np.linspace(-reach, reach, 33 if zoom else 4 * _REACH + 1)
        gains = powers / np.exp(grid)[:, None]
        log_cost = np.log(residual + np.sum(parts / (1 + gains), axis=1))
        if prior:
            log_noise = grid + log(prior) + log_x - log_d
        else:
            log_noise = np.full(len(grid), log(noise) - log_d) if noise else log_cost - log(rows)
        surprise = rows * log_noise + np.sum(np.log1p(gains), axis=1) + np.exp(np.minimum(log_cost - log_noise, 700))
        best = np.argmin(surprise)
        centre, reach = grid[best], grid[1] - grid[0]
    log_variance = log_noise[best] + log_d
    chosen = np.exp(np.clip([log_variance - centre - log_x, log_variance], -740, 709)).tolist()
    return prior or chosen[0], noise or chosen[1]


def fir_bayes(
    x: Any,
    d: Any,
    taps: int,
    prior_var: float | None = None,
    noise_var: float | None = None,
    *,
    channels: int | None = None,
    from_rest: bool = True,
) -> FirPosterior:
    """The posterior of an FIR filter whose weights are independent and Gaussian around 0, under white Gaussian noise.

    A variance that is not given is chosen to maximise the evidence. `from_rest` is as for `fir_ml`.
    """
    layout = Layout.of(taps, channels, MOST_DENSE - 1)
    prior = None if prior_var is None else as_setting(prior_var, "prior_var")
    noise = None if noise_var is None else as_setting(noise_var, "noise_var")
    gram, width = _gram(x, d, layout, from_rest), layout.width
    rows, triangle = gram.rows, _triangle(gram, width)
    if prior is None or noise is None:
        prior, noise = _most_evident(triangle, rows, prior, noise)
    # The prior is a further row for each weight. Householder's method is most accurate with the heavy rows first.
    stacked = np.vstack([triangle, sqrt(noise) / sqrt(prior) * np.eye(width, width + 1)])
    joint: Any = np.linalg.qr(stacked[np.argsort(-np.abs(stacked[:, :-1]).max(axis=1))], mode="r")
    root = np.linalg.inv(joint[:-1, :-1])
    weights, root = root @ joint[:-1, -1], root * sqrt(noise)
    parts = 2 if np.iscomplexobj(triangle) else 1
    with np.errstate(over="ignore", invalid="ignore"):
        log_volume = 2 * np.sum(np.log(np.abs(joint.diagonal()[:-1]))) + width * (log(prior) - log(noise))
        surprise = rows * (log(2 * pi / parts) + log(noise)) + log_volume + abs(joint[-1, -1] / sqrt(noise)) ** 2
        fit = f"Bayesian filter, {rows} samples", layout, weights, lengths(root), root @ root.conj().T, noise
    return FirPosterior(*fit, prior=prior, log_evidence=float(-surprise * parts / 2))
