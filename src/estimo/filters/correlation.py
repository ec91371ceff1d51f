"""Wiener filters and linear prediction, from correlations."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from math import frexp, inf
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from estimo.engines.gaussian.algebra import cholesky, solve_triangle
from estimo.errors import DataError
from estimo.filters.fitted import Predictor, Wiener, correlation_matrix
from estimo.filters.ringing import without_ringing
from estimo.filters.signals import MOST_DENSE, Layout, as_setting, stretches, transforms, whole_signal, working_type
from estimo.inputs import Array, as_numbers, whole_number
from estimo.kernels.adaptive import largest_part
from estimo.kernels.levinson import levinson
from estimo.lstsq.polynomials import lag_products
from estimo.parallel import share

MOST_LAGS, _FEW_LAGS = 2**16, 32
_BATCH = 2**15
"""The samples of each signal that are taken at a time, so that they stay in the cache."""
_LEAST_POWER = 1e-14
"""A regressor that the others predict this well, in relative power, is lost in the rounding of the correlations."""
_SLACK = 1e-6
"""How far given correlations may be inconsistent through rounding."""


def correlations(signals: list[Array], sources: int, lags: int) -> Array:
    """`c[k, a, b] = mean(conj(signals[a][n - k]) * signals[b][n])` for the first `sources` signals a.

    The signals are of one type, and zero outside the record.
    """
    return (_by_products if lags <= _FEW_LAGS else _by_transforms)(signals, sources, lags) / len(signals[0])


def _by_products(signals: list[Array], sources: int, lags: int) -> Array:
    def add_part(first: int, last: int) -> Array:
        sums = np.zeros((lags, sources, len(signals)), signals[0].dtype)
        batch = _BATCH if sums.dtype.kind == "c" else last - first  # the kernel for real signals has its own
        for start, a, b in product(range(first, last, batch), range(sources), range(len(signals))):
            stop = min(start + batch, last)
            sums[:, a, b] += lag_products(signals[a][start:stop], signals[b][start : stop + lags + 7], lags)
        return sums

    return reduce(np.add, share(add_part, len(signals[0]), 8 * _BATCH))


def _by_transforms(signals: list[Array], sources: int, lags: int) -> Array:
    length, kind = len(signals[0]), signals[0].dtype
    size = 1 << (min(max(1024, 4 * lags), length + lags) - 1).bit_length()
    hop, (forward, inverse) = size - lags + 1, transforms(kind)
    batch = max(1, _BATCH // size)

    def add_part(first: int, last: int) -> Array:
        total = 0
        for start in range(first, last, batch):
            count = min(batch, last - start)
            pieces = stretches(signals, start * hop, count * hop + lags - 1, kind)
            # A block of each source meets the same block of every signal, and the lags that follow it.
            blocks = forward(pieces[:sources, : count * hop].reshape(sources, count, hop), size)
            extended = forward(sliding_window_view(pieces, size, axis=1)[:, ::hop])
            total += np.sum(blocks.conj()[:, None] * extended, axis=2)
        return np.asarray(total)

    spectra = np.sum(share(add_part, -(-length // hop), 4 * batch), axis=0)
    return np.moveaxis(inverse(spectra, size)[..., :lags], 2, 0)


def _moderate(signal: Array, name: str, kind: np.dtype[Any]) -> tuple[Array, float]:
    """A checked signal in a unit in which its spectrum can be squared, and that unit."""
    signal, peak = whole_signal(signal, name, kind)
    if not len(signal):
        raise DataError(f"{name} is empty.")
    unit = 2.0 ** frexp(peak)[1]
    return (signal, 1.0) if 1e-50 < unit < 1e50 else (signal / unit, unit)


def input_correlation(x: Array, layout: Layout) -> Array:
    """The correlation of an input at each lag. Regressor rows count as channels at lag 0."""
    x, unit = _moderate(x, "x", working_type(x))
    if layout.holds_rows(x):
        return (x.conj().T @ x / len(x) * unit * unit)[None]
    signals = list(x.reshape(len(x), -1).T)
    return correlations(signals, len(signals), layout.taps) * unit * unit


def _solver(lags: Array) -> Callable[[Array], tuple[Array, Array]]:
    """Solves the Wiener-Hopf equations for a cross-correlation. For one channel it also gives the reflections."""
    if not min(powers := lags[0].diagonal().real.tolist()) > 0:
        raise DataError(
            f"{'x' if len(powers) == 1 else f'Input {np.argmin(powers)}'} has no power, so no filter is best."
        )
    problem = "The correlation matrix is not positive definite, to within rounding"
    advice = "Check the correlations, use fewer taps or channels, or use fir_bayes on the signals."

    def by_levinson(cross: Array) -> tuple[Array, Array]:
        work = np.zeros((3, len(cross)), working_type(lags, cross))
        column, right = [np.divide(part.ravel(), powers[0], dtype=work.dtype) for part in (lags, cross)]
        if (order := levinson(column, right, work, _LEAST_POWER)) < len(cross):
            raise DataError(f"{problem}, beyond {order} taps. {advice}")
        return work[0], work[2, 1:]

    if len(powers) == 1:
        return by_levinson
    sizes = np.tile(np.sqrt(powers), len(lags))
    factor = cholesky(correlation_matrix(lags) / sizes / sizes[:, None])
    if factor is None or np.abs(factor.diagonal()).min() ** 2 < _LEAST_POWER * len(sizes):
        raise DataError(f"{problem}: some inputs depend on the others. {advice}")

    def by_cholesky(cross: Array) -> tuple[Array, Array]:
        half = solve_triangle(factor, (cross.ravel() / sizes)[:, None], lower=True)
        return solve_triangle(factor.conj().T, half, lower=False)[:, 0] / sizes, np.empty(0)

    return by_cholesky


def _least_error(power: float, cross: Array, weights: Array) -> float:
    return max(float(power - np.vdot(cross, weights).real), 0.0)


def wiener(x: Any, d: Any, taps: int, *, channels: int | None = None) -> Wiener:
    """The Wiener filter from x to d, for the correlations of the record. Means are not removed.

    `mse` is its mean square error on the record. The correlations take the signals to drop to zero at their end. Where
    that would spoil the weights, as with an offset or a strongly coloured input, its effect is taken out.
    """
    layout = Layout.of(taps, channels, MOST_LAGS if channels in (None, 1) else MOST_DENSE)
    x, d = layout.pair(x, d)
    kind, title = working_type(x, d), f"Wiener filter, {len(d)} samples"
    if layout.holds_rows(x):
        from estimo.filters.regression import fir_ml

        fit = fir_ml(x, d, taps)
        return Wiener(
            title, layout, fit.weights, fit.noise_variance * (1 - taps / len(d)), input_correlation(x, layout)
        )
    (x, unit_x), (d, unit_d) = _moderate(x, "x", kind), _moderate(d, "d", kind)
    inputs = list(x.reshape(len(x), -1).T)
    measured = correlations([*inputs, d], len(inputs), layout.taps)
    lags, cross = measured[..., :-1], measured[..., -1]
    weights = (solve := _solver(lags))(cross)[0]
    least = _least_error(np.vdot(d, d).real / len(d), cross, weights)
    weights, mse = without_ringing(inputs, weights, least, lambda right: solve(right)[0], lags[0].diagonal().real)
    mse *= unit_d * unit_d
    return Wiener(title, layout, weights * (unit_d / unit_x), mse, lags * unit_x * unit_x)


def _is_hermitian(matrix: Array) -> bool:
    if matrix.size == 1:
        return bool(2 * abs(matrix.item().imag) <= _SLACK * abs(matrix.item()))
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    return not (np.abs(matrix - matrix.conj().T) > _SLACK * np.outer(sizes, sizes)).any()


def wiener_from_correlation(autocorrelation: Any, cross_correlation: Any, power: float | None = None) -> Wiener:
    """The Wiener filter with a tap for each `cross_correlation[k] = E[d[n] conj(x[n - k])]`.

    `autocorrelation` holds E[x[n] conj(x[n - k])] from k = 0 on, or is the matrix E[conj(x) x^T] of any regressors.
    `power` is E[|d|^2], which only `mse` needs.
    """
    given, cross = as_numbers(autocorrelation, "autocorrelation"), as_numbers(cross_correlation, "cross_correlation")
    taps, kind = cross.size, working_type(given, cross)
    if cross.ndim != 1 or not taps or not (given.shape == (taps, taps) or (given.ndim == 1 and len(given) >= taps)):
        raise DataError(
            f"cross_correlation has shape {cross.shape} and autocorrelation {given.shape}. The first must have a value "
            "for each tap, and the second at least as many lags, or a row and a column for each tap."
        )
    layout, cross = Layout.of(taps, None, MOST_LAGS), cross.astype(kind)
    lags = (given[None] if given.ndim == 2 else given[:taps, None, None]).astype(kind, "C")
    if not (largest_part(lags) < inf and largest_part(cross) < inf):
        raise DataError("The correlations hold a value that is not finite.")
    if not _is_hermitian(lags[0]):
        raise DataError("autocorrelation must be a symmetric (Hermitian) matrix, or lags that start from a real one.")
    weights, mse = _solver(lags)(cross)[0], None
    if power is not None:
        power = as_setting(power, "power", zero=True)
        if (explained := np.vdot(cross, weights).real) > power * (1 + _SLACK):
            raise DataError(f"power is {power:g}, but these correlations imply that it is at least {explained:g}.")
        mse = _least_error(power, cross, weights)
    return Wiener("Wiener filter", layout, weights, mse, lags)


def linear_prediction(x: Any, order: int, steps: int = 1) -> Predictor:
    """The predictor `x[n] = sum(weights[k] * x[n - steps - k])` by the autocorrelation method. The mean is not removed.

    For one step ahead, its polynomial is always stable.
    """
    order, steps = whole_number(order, "order", 1, MOST_LAGS), whole_number(steps, "steps", 1, MOST_LAGS)
    if (x := as_numbers(x, "x")).ndim != 1 or len(x) <= steps:
        raise DataError(f"x has shape {x.shape}, but must be one signal of more than {steps} samples.")
    x, unit = np.ascontiguousarray(x, working_type(x)), 1.0
    with np.errstate(all="ignore"):
        lags = correlations([x], 1, order + steps)
    if not 1e-80 < lags.item(0).real < 1e80:  # a moderate power shows that every sample is usable, and saves a pass
        x, unit = _moderate(x, "x", x.dtype)
        lags = correlations([x], 1, order + steps)
    cross = lags[steps:, 0]
    weights, reflection = (solve := _solver(lags[:order]))(cross)
    last = -(weights if steps == 1 else solve(lags[1 : order + 1, 0])[0])[-1:]
    mse = _least_error(lags.item(0).real, cross, weights) * unit * unit
    fit = f"Linear predictor, {len(x)} samples", Layout(order, None), weights, mse, lags[:order] * (unit * unit)
    return Predictor(*fit, steps=steps, reflection=np.concatenate([reflection, last]))
