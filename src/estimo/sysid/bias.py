"""The bias of order 1/N that least squares has when its regressors hold past outputs.

With P the inverse Gram matrix, G_k the sum of each row's regressors times those k rows earlier, and g_k the covariance
of the regressors with the noise k rows earlier, it is -P sum_k (g_k trace(P G_k) + G_k P g_k).
"""

import numpy as np

from estimo.inputs import Array
from estimo.lstsq.lagged import lagged_gram
from estimo.lstsq.residuals import delayed
from estimo.lstsq.runs import covered
from estimo.lstsq.subsets import orthonormaliser, regress
from estimo.sysid.estimates import Estimate, uncentring
from estimo.sysid.orders import Orders, layout_of
from estimo.sysid.system import System

# Two digits are enough, so a long record's first rows stand for all of it.
_MOST_VALUES = 2**21
_LOOP_ORDER = 8


def finite_sample_bias(estimate: Estimate, system: System, noise_cov: Array, in_loop: bool) -> Array:
    """E[estimate] - truth, in the shape of the parameters. The system must be stable unless it is `in_loop`."""
    record, layout = estimate.record, estimate.layout
    length = min(record.length, max(_MOST_VALUES // layout.size, 20 * layout.size))
    used = ~np.isnan(estimate.equations[0].residuals)
    start = min(int(used.argmax()), record.length - length)
    regressors = estimate.equations[0].instruments(start, start + length) * used[start : start + length]
    basis = orthonormaliser(lagged_gram(regressors, [(j, 0) for j in range(layout.size)], np.array([(0, length)])))[0]
    unit = basis @ regressors
    spectra = np.fft.rfft(unit, 2 * length)
    traces = np.fft.irfft((np.abs(spectra) ** 2).sum(axis=0))[:length]
    scales = record.frame[1][: record.outputs]
    if in_loop:
        responses = _loop_responses(estimate, length)
    else:
        responses = np.zeros((length, len(record.signals), record.outputs))
        responses[:, : record.outputs] = (
            system.noise_path().impulse_response(length) @ noise_cov / np.outer(scales, scales)
        )
    bias = np.zeros(estimate.params.shape)
    for output in range(record.outputs):
        lagged = delayed(responses[:, :, output].T, layout.terms, 0, length)
        lagged[:, 0] = 0.0
        moved = basis[:, layout.offset :] @ (lagged * layout.signs[layout.offset :, None])
        echo = np.fft.irfft((spectra * np.fft.rfft(moved, 2 * length)).sum(axis=0))[:length]
        centred = -basis.T @ (moved @ traces + unit @ echo) * used[start : start + length].sum() / estimate.rows
        bias[output] = uncentring(record, layout, estimate.params[output], output) @ centred
    return bias


def _loop_responses(estimate: Estimate, length: int) -> Array:
    """The covariance of each signal with each output's earlier noise, from an autoregression of all the signals."""
    record, count = estimate.record, len(estimate.record.signals)
    layout = layout_of(Orders(max(min(_LOOP_ORDER, estimate.rows // (10 * count)), 1)), count, False)
    runs = record.runs([*layout.terms, *((j, 0) for j in range(count))])
    slopes = [regress(lagged_gram(record.centred, [*layout.terms, (j, 0)], runs), True).slopes for j in range(count)]
    loop = System.of(layout, -np.array(slopes))
    used = covered(runs, record.length)[:length]
    news = (record.centred[:, :length] - slopes @ delayed(record.centred, layout.terms, 0, length)) * used
    noise = np.nan_to_num([equation.residuals[:length] for equation in estimate.equations])
    return loop.noise_path().impulse_response(length) @ (news @ noise.T / max(used.sum(), 1))
