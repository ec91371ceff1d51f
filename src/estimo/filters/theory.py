"""What theory predicts of an adaptive filter, for a Gaussian input whose regressors are taken to be independent."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.filters.correlation import input_correlation, wiener
from estimo.filters.fitted import Wiener, correlation_matrix
from estimo.filters.outputs import decibels, mean_square
from estimo.filters.regression import fir_ml
from estimo.filters.signals import MOST_DENSE, Layout
from estimo.inputs import Array, whole_number
from estimo.results import Result, Table, axes, plain

_FIGURES = ("max_step", "misadjustment", "time_constant", "min_mse", "steady_mse")
_LONGEST, _MOST_EXACT = 10**7, 512


class Theory(Result):
    """The predicted behaviour of an adaptive filter. A figure that does not apply, or needs d, is None."""

    __slots__ = ("_curve", "_figures")

    def __init__(self, figures: tuple[float | None, float, float, float | None], curve: Callable[[int], Array]) -> None:
        self._figures, self._curve = figures, curve

    @property
    def max_step(self) -> float | None:
        """The largest step at which the mean square error stays bounded."""
        return self._figures[0]

    @property
    def misadjustment(self) -> float:
        """What the weights' jitter adds to the settled error, relative to `min_mse`. Infinite if unstable."""
        return self._figures[1]

    @property
    def time_constant(self) -> float:
        """The samples in which the slowest part of the weights' error shrinks by a factor e."""
        return self._figures[2]

    @property
    def min_mse(self) -> float | None:
        """The error of the Wiener filter."""
        return self._figures[3]

    @property
    def steady_mse(self) -> float | None:
        """The settled error, with what leakage costs."""
        return None if self.min_mse is None else float(self._curve(0)[0])

    def learning_curve(self, samples: int) -> Array:
        """The expected squared error at each of the first samples, from weights of zero."""
        if self.min_mse is None:
            raise DataError("The learning curve depends on the desired signal. Pass d, or a Wiener filter with an mse.")
        return self._curve(whole_number(samples, "samples", 1, _LONGEST))

    def to_dict(self) -> dict[str, Any]:
        return plain({name: getattr(self, name) for name in _FIGURES})

    def _table(self) -> Table:
        rows = [[name, value] for name in _FIGURES if (value := getattr(self, name)) is not None]
        return Table("Predicted for a Gaussian input", ["figure", "value"], rows)

    def plot(self, ax: Any = None) -> Any:
        """Draw the learning curve. Returns the axes."""
        curve = self.learning_curve(int(np.fmin(5 * self.time_constant + 100, 20_000)))
        ax = axes(ax, "sample", "expected error power (dB)")
        ax.plot(decibels(curve))
        return ax


class Modes:
    """A filtering problem along the eigenvectors of the input's correlation, with the trace of that as the unit."""

    def __init__(self, x: Any, d: Any, layout: Layout) -> None:
        self._x, self._layout, self._width = x, layout, layout.width
        self._best: Array | None = None
        self._least: float | None = None
        if isinstance(x, Wiener):
            if x.weights.size != layout.width:
                raise DataError(f"The Wiener filter has {x.weights.size} weights, and this one {layout.width}.")
            self._best, self._least = x.weights.ravel(), x.mse
            self._explained = np.vdot(self._best, self._correlation() @ self._best).real
        elif d is None:
            self._explained = 0.0
        else:
            # The least error may be smaller than what the ends of the record add to a Wiener filter's.
            fit: Any = (fir_ml if layout.width <= _MOST_EXACT else wiener)(x, d, layout.taps, channels=layout.channels)
            self._best, self._explained = fit.weights.ravel(), mean_square(fit.predict(x))
            self._least = fit.mse if isinstance(fit, Wiener) else fit.noise_variance

    def _correlation(self) -> Array:
        if self._width > MOST_DENSE:
            raise DataError(f"This theory takes at most {MOST_DENSE} weights, not {self._width}.")
        if isinstance(self._x, Wiener):
            return self._x.correlation
        return correlation_matrix(input_correlation(self._layout.input(self._x), self._layout))

    def _spectrum(self) -> tuple[float, Array, Array, bool]:
        """The trace, each mode's share of it, the squared Wiener weight in each mode, and whether x is real."""
        matrix = self._correlation()
        if not (trace := float(np.trace(matrix).real)):
            raise DataError("x has no power.")
        shares, directions = np.linalg.eigh(matrix / trace)
        best = np.zeros(self._width) if self._best is None else self._best * trace**0.5
        real = np.abs(matrix.imag).max() <= 1e-12 * trace / self._width
        return trace, shares.clip(1e-300), np.abs(directions.conj().T @ best) ** 2, real

    def lms(self, step: float, leakage: float) -> Theory:
        trace, shares, squares, real = self._spectrum()
        # A real Gaussian has one more term in its fourth moments than a circular complex one.
        modes = _Gradient(shares, squares, leakage / trace, 2 if real else 1, self._least)
        return modes.theory(step * trace, modes.max_step() / trace)

    def nlms(self, step: float) -> Theory:
        """Normalising makes each regressor's energy the trace, and so removes the fourth moments."""
        _, shares, squares, _ = self._spectrum()
        return _Gradient(shares, squares, 0.0, 0, self._least).theory(step, 2.0)

    def whitened(self, step: float) -> Theory:
        """NLMS with all its modes made equally fast."""
        even = np.full(self._width, 1 / self._width)
        return _Gradient(even, np.full(self._width, self._explained), 0.0, 0, self._least).theory(step, 1.0)

    def rls(self, forgetting: float) -> Theory:
        misadjustment = self._width * (1 - forgetting) / (1 + forgetting)
        figures = None, misadjustment, 1 / (1 - forgetting) if forgetting < 1 else np.inf, self._least
        return Theory(figures, partial(_rls_curve, self._width, forgetting, self._least or 0.0, self._explained))


def _rls_curve(width: int, forgetting: float, least: float, explained: float, samples: int) -> Array:
    """Each sample settles one weight. After that the error is that of least squares on the samples remembered."""
    if not samples:
        return np.array([least * (1 + width * (1 - forgetting) / (1 + forgetting))])
    n = np.arange(samples)
    fading = np.r_[0, forgetting ** n[:-1]]
    remembered = np.cumsum(fading) ** 2 / np.cumsum(fading**2).clip(1)
    freedom = remembered - (width + 1) * forgetting**n
    return least * (1 + width / freedom.clip(1) * np.minimum(n / width, 1)) + explained * (1 - n / width).clip(0)


class _Gradient:
    """The mean and the mean square of each mode's weight error, which follow linear recursions."""

    def __init__(self, shares: Array, squares: Array, leakage: float, moments: int, least: float | None) -> None:
        self._shares, self._squares, self._leakage, self._least = shares, squares, leakage, least
        self._pull, self._moments = shares + leakage, moments
        self._spread = self._pull**2 + (moments - 1) * shares**2

    def _decay(self, step: float) -> Array:
        return 2 * self._pull - step * self._spread

    def _feedback(self, step: float) -> float:
        """How much of the error comes back as the weights' jitter. Under 1 is stable."""
        decay = self._decay(step)
        return float(step * np.sum(self._shares**2 / decay)) if (decay > 0).all() else np.inf

    def max_step(self) -> float:
        low, high = 0.0, 2 / self._pull.max()
        for _ in range(64):
            middle = (low + high) / 2
            low, high = (middle, high) if self._feedback(middle) < 1 else (low, middle)
        return float(low)

    def theory(self, step: float, max_step: float) -> Theory:
        feedback = self._feedback(step)
        misadjustment = feedback / (1 - feedback) if feedback < 1 else np.inf
        return Theory(
            (max_step, misadjustment, 1 / float(step * self._pull.min()), self._least), partial(self._curve, step)
        )

    def _curve(self, step: float, samples: int) -> Array:
        """The learning curve, or for no samples its limit."""
        shares, pull, leakage, least = self._shares, self._pull, self._leakage, self._least or 0.0

        def drive(missing: Array | float) -> Array:
            """What leakage adds, when this share of the Wiener weights is missing on average."""
            return leakage * (step * leakage + 2 * (1 - step * pull) * missing) * self._squares

        if not samples:
            if (feedback := self._feedback(step)) >= 1:
                return np.array([np.inf])
            return np.array([(least + shares @ (drive(leakage / pull) / self._decay(step))) / (1 - feedback)])
        curve, variances, missing = np.empty(samples), self._squares, np.ones(len(shares))
        kept, coupling = 1 - step * self._decay(step), step * step * shares
        with np.errstate(over="ignore", invalid="ignore"):
            for n in range(samples):
                curve[n] = error = least + shares @ variances
                variances = kept * variances + coupling * error
                if leakage:
                    variances, missing = variances + step * drive(missing), (1 - step * pull) * missing + step * leakage
        return np.nan_to_num(curve, nan=np.inf, posinf=np.inf)
