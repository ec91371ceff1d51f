"""The bias of order 1/N that least squares has when its regressors hold past outputs.

With P the inverse Gram matrix, G_k the sum of each row's regressors times those k rows earlier, and g_k the covariance
of the regressors with the noise k rows earlier, it is -P sum_k (g_k trace(P G_k) + G_k P g_k).
"""

import numpy as np

from estimo.engines.likelihood.spectra import quick_size
from estimo.inputs import Array
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import lagged_gram
from estimo.lstsq.residuals import delayed
from estimo.lstsq.runs import covered
from estimo.lstsq.subsets import orthonormaliser, regress
from estimo.sysid.estimates import Estimate, uncentring
from estimo.sysid.orders import Orders, layout_of
from estimo.sysid.records import Record
from estimo.sysid.system import System

# Two digits are enough, so a long record's first rows stand for all of it.
_MOST_VALUES = 2**19
_FADED = 1e-9
_LOOP_ORDER = 8


def finite_sample_bias(estimate: Estimate, system: System, noise_cov: Array, in_loop: bool) -> Array:
    """E[estimate] - truth, in the shape of the parameters. The system must be stable unless it is `in_loop`."""
    record, layout = estimate.record, estimate.layout
    length = min(record.length, max(_MOST_VALUES // layout.size, 20 * layout.size))
    start = min(estimate.first_used, record.length - length)
    if in_loop:
        responses = _loop_responses(estimate, length)
    else:
        path, scales = system.noise_path(), record.frame[1][: record.outputs]
        responses = np.zeros((path.settling(_FADED, length), len(record.signals), record.outputs))
        responses[:, : record.outputs] = path.impulse_response(len(responses)) @ noise_cov / np.outer(scales, scales)
    reach = min(len(responses) + estimate.orders.first_row, length)
    responses = np.pad(responses, [(0, reach - len(responses)), (0, 0), (0, 0)])

    def rows(fit: Estimate, before: int) -> tuple[Array, int, int]:
        """The regressors of a window's own rows after some earlier ones, how many those are, and the rows in use."""
        top, core = fit.record.start, fit.record.core
        first, own, last = np.clip([core.start - before, core.start, core.stop], start - top, start + length - top)
        first, own, last = (min(int(place), core.stop) for place in (first, own, last))
        regressors = fit.equations[0].instruments(first, last) * fit.used[first:last]
        return regressors, own - first, int(np.count_nonzero(fit.used[own:last]))

    def gram(fit: Estimate) -> Gram | None:
        regressors, _, count = rows(fit, 0)
        terms, runs = [(j, 0) for j in range(len(regressors))], np.array([(0, regressors.shape[1])])
        return lagged_gram(regressors, terms, runs) if count else None

    sums = estimate.total(gram, stop=start + length)
    assert sums
    basis, moves = orthonormaliser(sums)[0], []
    for output in range(record.outputs):
        lagged = delayed(responses[:, :, output].T, layout.terms, 0, reach)
        lagged[:, 0] = 0.0
        moves.append(basis[:, layout.offset :] @ (lagged * layout.signs[layout.offset :, None]))

    def terms(fit: Estimate) -> tuple[Array, int]:
        regressors, earlier, count = rows(fit, reach)
        unit, size = basis @ regressors, quick_size(regressors.shape[1] + reach)
        spectra = own = np.fft.rfft(unit, size)
        if earlier:
            unit[:, :earlier] = 0.0
            own = np.fft.rfft(unit, size)
        traces = np.fft.irfft((own * spectra.conj()).sum(axis=0), size)[:reach]
        echoes = np.fft.irfft([(spectra * np.fft.rfft(moved, size)).sum(axis=0) for moved in moves], size)
        return np.array(moves) @ traces + echoes[:, : unit.shape[1]] @ unit.T, count

    totals, count = estimate.total(terms, reach, stop=start + length)
    changes = (uncentring(record, layout, params, output) for output, params in enumerate(estimate.params))
    return (
        np.array([change @ -basis.T @ each for change, each in zip(changes, totals, strict=True)])
        * count
        / estimate.rows
    )


def _loop_responses(estimate: Estimate, length: int) -> Array:
    """The covariance of each signal with each output's earlier noise, from an autoregression of all the signals."""
    count = len(estimate.record.signals)
    layout = layout_of(Orders(max(min(_LOOP_ORDER, estimate.rows // (10 * count)), 1)), count, False)
    terms = [*layout.terms, *((j, 0) for j in range(count))]

    def gram(window: Record) -> Gram | None:
        runs = window.owned(window.runs(terms))
        return lagged_gram(window.centred, terms, runs) if len(runs) else None

    if not (sums := estimate.record.total(gram, _LOOP_ORDER)):
        return np.full((1, count, estimate.record.outputs), np.nan)
    past = list(range(1, len(layout.terms) + 1))
    slopes = np.array([regress(sums.select([*past, len(past) + 1 + j]), True).slopes for j in range(count)])

    def products(fit: Estimate) -> tuple[Array, int]:
        window = fit.record
        own = slice(window.core.start, min(window.core.stop, length - window.start))
        used = covered(window.runs(terms), window.length)[own]
        news = (window.centred[:, own] - slopes @ delayed(window.centred, layout.terms, own.start, own.stop)) * used
        return news @ np.nan_to_num([equation.residuals[own] for equation in fit.equations]).T, used.sum()

    (shared, rows), path = estimate.total(products, _LOOP_ORDER, stop=length), System.of(layout, -slopes).noise_path()
    return path.impulse_response(path.settling(_FADED, length)) @ (shared / max(rows, 1))
