"""The results of fitting a filter to a whole record."""

from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from estimo.filters.convolution import convolve
from estimo.filters.signals import Layout, output_type, whole_signal, working_type
from estimo.inputs import Array, read_only
from estimo.lstsq.columns import spans
from estimo.results import Result, Table, axes, band, plain, show, trace

_MOST_SHOWN = 16


def weight_labels(shape: tuple[int, ...]) -> Iterator[str]:
    return (f"w[{', '.join(map(str, index))}]" for index in np.ndindex(shape))


def weight_table(title: str, columns: dict[str, Array], notes: list[str]) -> Table:
    """The first weights of a filter, a row each."""
    weights, *_ = parts = columns.values()
    rows = list(islice(zip(weight_labels(weights.shape), *(part.flat for part in parts), strict=True), _MOST_SHOWN))
    more = [f"and {weights.size - len(rows)} more"] if weights.size > len(rows) else []
    return Table(title, ["weight", *columns], rows, more + notes)


class FittedFilter(Result):
    """A fixed FIR filter."""

    __slots__ = ("_layout", "_title", "_weights")
    _FIGURES: tuple[str, ...]
    """The attributes that are single numbers."""

    def __init__(self, title: str, layout: Layout, weights: Array) -> None:
        self._title, self._layout, self._weights = title, layout, read_only(weights.reshape(layout.shape).copy())

    @property
    def weights(self) -> Array:
        """Newest sample first, as `lfilter` takes them, with a column for each channel if there are channels."""
        return self._weights

    def _input(self, x: Any) -> tuple[Array, np.dtype[Any]]:
        """x in double precision, and the type that its output is to have."""
        x = self._layout.input(x)
        return whole_signal(x, "x", working_type(x))[0], output_type(working_type(x, self._weights), x)

    def predict(self, x: Any) -> Array:
        """The filter's output for a signal that starts from rest, or for regressor rows."""
        x, kind = self._input(x)
        if self._layout.holds_rows(x) or not len(x):
            return (x.reshape(-1, self._layout.width) @ self._weights.ravel()).astype(kind, copy=False)
        if x.ndim == 1:
            return convolve(x, self._weights).astype(kind, copy=False)
        return reduce(np.add, map(convolve, x.T, self._weights.T)).astype(kind, copy=False)

    def _columns(self) -> dict[str, Array]:
        return {"weights": self._weights}

    def _figures(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._FIGURES}

    def to_dict(self) -> dict[str, Any]:
        return plain(self._columns() | self._figures())

    def _table(self) -> Table:
        notes = [
            f"{name.replace('_', ' ')} {show(value)}" for name, value in self._figures().items() if value is not None
        ]
        return weight_table(self._title, self._columns(), notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw the impulse response (real parts, if complex), within two standard errors if known. Returns the axes."""
        ax, taps = axes(ax, "lag", "weight"), self._layout.taps
        weights, *errors = (part.real.reshape(taps, -1).T for part in self._columns().values())
        for channel, response in enumerate(weights):
            trace(ax, None, response, marker="." if taps <= 64 else None)
            for error in errors:
                band(ax, None, response - 2 * error[channel], response + 2 * error[channel])
        return ax


class FirFit(FittedFilter):
    """The maximum-likelihood filter for white Gaussian noise, and how far to trust it."""

    __slots__ = ("_cov", "_noise_variance", "_stderr")
    _FIGURES: tuple[str, ...] = ("noise_variance",)

    def __init__(self, title: str, layout: Layout, weights: Array, stderr: Array, cov: Array, noise: float) -> None:
        super().__init__(title, layout, weights)
        self._stderr, self._cov, self._noise_variance = read_only(stderr.reshape(layout.shape)), read_only(cov), noise

    @property
    def cov(self) -> Array:
        """The covariance of `weights.ravel()`."""
        return self._cov

    @property
    def stderr(self) -> Array:
        """The standard errors, in the shape of `weights`."""
        return self._stderr

    @property
    def noise_variance(self) -> float:
        """That of d about the output of the true filter, in the units of d squared."""
        return self._noise_variance

    def predictive_variance(self, x: Any) -> Array:
        """The variance of a new d about `predict(x)`: that of the noise plus what the weights' uncertainty adds."""
        rows, kind = self._input(x)
        taps, width = self._layout.taps, self._layout.width
        if len(rows) and not self._layout.holds_rows(rows):
            flat = np.r_[rows[::-1].ravel(), np.zeros(width - width // taps)]
            rows = sliding_window_view(flat, width)[:: width // taps][::-1]
        variance = np.empty(len(rows), np.finfo(kind).dtype)
        for start, stop in spans(0, len(rows), width):
            block = np.ascontiguousarray(rows[start:stop])
            variance[start:stop] = self._noise_variance + np.vecdot(block, block @ self._cov).real.clip(0)
        return variance

    def _columns(self) -> dict[str, Array]:
        return {"weights": self._weights, "stderr": self._stderr}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"cov": plain(self._cov)}


class FirPosterior(FirFit):
    """The Gaussian posterior of a filter's weights. `weights` is its mean."""

    __slots__ = ("_log_evidence", "_prior_variance")
    _FIGURES = ("noise_variance", "prior_variance", "log_evidence")

    def __init__(self, *fit: Any, prior: float, log_evidence: float) -> None:
        super().__init__(*fit)
        self._prior_variance, self._log_evidence = prior, log_evidence

    @property
    def prior_variance(self) -> float:
        """That of each weight before the data: as given, or as the evidence chose it."""
        return self._prior_variance

    @property
    def log_evidence(self) -> float:
        """log p(d | x) at these two variances. It compares filters of different lengths on the same samples."""
        return self._log_evidence


class Wiener(FittedFilter):
    """The linear filter of least mean square error."""

    __slots__ = ("_correlation", "_mse")
    _FIGURES: tuple[str, ...] = ("mse",)

    def __init__(self, title: str, layout: Layout, weights: Array, mse: float | None, correlation: Array) -> None:
        super().__init__(title, layout, weights)
        self._mse, self._correlation = mse, correlation

    @property
    def mse(self) -> float | None:
        """The least mean square error, or None if the power of d was not given."""
        return self._mse

    @property
    def correlation(self) -> Array:
        """The matrix R = E[conj(x) x^T] of the regressors."""
        return correlation_matrix(self._correlation)


class Predictor(Wiener):
    """The best linear predictor of a signal from its own past."""

    __slots__ = ("_reflection", "_steps")

    def __init__(self, *wiener: Any, steps: int, reflection: Array) -> None:
        super().__init__(*wiener)
        self._steps, self._reflection = steps, read_only(reflection)

    @property
    def polynomial(self) -> Array:
        """The filter that turns the signal into the error of prediction. For one step it is an AR model's A."""
        return np.r_[1, np.zeros(self._steps - 1), -self._weights]

    @property
    def reflection(self) -> Array:
        """The reflection coefficients: the last coefficient of the one-step polynomial of each order."""
        return self._reflection

    def predict(self, x: Any) -> Array:
        """The prediction of each x[n] from the samples up to x[n - steps]."""
        ahead = super().predict(x)
        return np.r_[np.zeros(self._steps, ahead.dtype), ahead][: len(ahead)] if np.ndim(x) == 1 else ahead

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | plain({"polynomial": self.polynomial, "reflection": self._reflection})


def correlation_matrix(lags: Array) -> Array:
    """The block Toeplitz matrix whose first column of blocks is `lags[k, a, b] = E[conj(x_a[n - k]) x_b[n]]`."""
    taps, channels, _ = lags.shape
    both = np.concatenate([lags[:0:-1].conj().swapaxes(1, 2), lags])
    blocks = sliding_window_view(both, taps, axis=0)[..., ::-1]
    return np.array(blocks.swapaxes(2, 3)).reshape(taps * channels, -1)
