"""What can be done with an identified model: simulation, prediction, responses and export."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from estimo.errors import DataError, EstimoError, ModelError
from estimo.inputs import Array, as_numbers, as_probability
from estimo.lazy import cached, special
from estimo.sysid import running
from estimo.sysid.channels import read_channels, require_unbroken
from estimo.sysid.figures import Figures, Findings
from estimo.sysid.orders import Layout, layout_of, whole
from estimo.sysid.predicting import finite, fit_on, over_stretches, predicted
from estimo.sysid.records import Record
from estimo.sysid.responses import FrequencyResponse, TimeResponse
from estimo.sysid.system import System

# The step, in standard errors, of the differences that carry the parameters' errors to a curve.
_NUDGE = 1e-4
_LONGEST_RESPONSE = 10**7


class Dynamics:
    def __init__(self, figures: Figures | Findings) -> None:
        self._figures = figures

    @cached
    def _layout(self) -> Layout:
        return layout_of(self._figures.orders, len(self._figures.params), self._figures.has_offset)

    @cached
    def _system(self) -> System:
        return System.of(self._layout, self._figures.params)

    @property
    def _signals(self) -> tuple[str, ...]:
        """The names of the outputs, then those of the inputs."""
        return self._figures.y.names + (self._figures.u.names if self._figures.u else ())

    @cached
    def _independent_errors(self) -> Array:
        """Changes of the parameters, by a standard error in each of the directions that are uncorrelated."""
        figures = self._figures
        errors = figures.stderr.ravel()
        scales = np.where(errors > 0, errors, 1.0)
        if not np.isfinite(correlation := figures.cov / scales / scales[:, None]).all():
            return np.full((1, *figures.params.shape), np.nan)
        variances, directions = np.linalg.eigh(correlation)
        return (directions * errors[:, None] * np.sqrt(np.maximum(variances, 0))).T.reshape(-1, *figures.params.shape)

    def _deviation(self, curve: Callable[[System], Array], centre: Array) -> Array:
        """The standard error of a curve, to first order in the parameters."""
        deviation = np.zeros(centre.shape)
        for step in self._independent_errors:
            moved = System.of(self._layout, self._figures.params + step * _NUDGE)
            deviation = np.hypot(deviation, (curve(moved) - centre) / _NUDGE)
        return deviation

    def simulate(self, u: Any, initial: Literal["rest", "steady"] = "rest") -> Any:
        """The output without noise. Before the start the input was 0 ("rest"), or at its first value ("steady")."""
        if not self._figures.u:
            raise ModelError("The model has no input to simulate. Use predict(y=...), with NaN for what is to come.")
        if initial not in ("rest", "steady"):
            raise DataError(f'initial must be "rest" or "steady", not {initial!r}.')
        inputs = read_channels(u, "u", self._figures.u)
        require_unbroken(inputs, "A simulation needs every input.")
        with np.errstate(all="ignore"):
            outputs = [
                running.from_equilibrium(self._system, part, part[0] if initial == "steady" else None)
                for part in inputs.split(inputs.values.T)
            ]
        joined = np.vstack(outputs) if outputs[1:] else outputs[0]
        return inputs.shaped(finite(self._system, joined), self._figures.y.flat)

    def _predicted(self, record: Record, steps: int | None, system: System) -> Array:
        return predicted(system, self._figures.orders, record, steps)

    def _read(self, y: Any, u: Any) -> Record:
        return Record.read(y, u, False, 1.0, (self._figures.y, self._figures.u))

    def predict(self, *, y: Any, u: Any = None, steps: int | None = 1) -> Any:
        """Each sample of y from the inputs and the outputs `steps` earlier. None simulates, from a fitted state.

        An output that is NaN is predicted like any other, so NaN at the end of y gives a forecast. The first samples,
        which are the history of the first prediction, come back as they are. Where an input is NaN, so is the result.
        """
        record = self._read(y, u)
        return record.y.shaped(self._predicted(record, steps, self._system), record.y.flat)

    def predict_interval(self, *, y: Any, u: Any = None, steps: int | None = 1, level: float = 0.95) -> Any:
        """The limits around `predict` on a last axis, for the noise to come and the parameters' errors."""
        record, system, reach = self._read(y, u), self._system, self._reach(level)
        centre = self._predicted(record, steps, system)
        noise_cov, colour = self._figures.innovation_cov, self._figures.colour
        noise = over_stretches(record, lambda y, _: running.noise_variance(system, noise_cov, colour, y, steps))
        reach *= np.hypot(np.sqrt(noise), self._deviation(lambda moved: self._predicted(record, steps, moved), centre))
        return record.y.shaped(np.stack([centre - reach, centre + reach], axis=-1), record.y.flat)

    def _reach(self, level: float) -> Any:
        freedom = self._figures.rows - self._layout.size
        return -special.stdtrit(freedom, (1 - as_probability(level, "level")) / 2)

    def fit_percent(self, *, y: Any, u: Any = None, steps: int | None = None) -> Any:
        """100 (1 - |y - yhat| / |y - mean y|) for `predict`, by default a simulation. An array with several outputs."""
        fits = fit_on(self._system, self._figures.orders, self._read(y, u), steps)
        if np.isnan(fits).any():
            raise DataError("No fit can be stated: y is constant, missing, or no longer than the model's history.")
        return float(fits[0]) if len(fits) == 1 else fits

    def _path(self, system: System, noise: bool) -> System:
        return system.noise_path() if noise or not system.inputs else system

    def _path_names(self, noise: bool) -> tuple[str, ...]:
        y, u = self._figures.y, self._figures.u
        sources = u.names if u and not noise else [f"noise of {name}" for name in y.names]
        return tuple(f"{source} to {name}" for name in y.names for source in sources)

    def _time_response(self, kind: str, samples: int | None, level: float, noise: bool) -> TimeResponse:
        if samples is None:
            path = self._path(self._system, noise)
            samples = max(path.settling(1e-3, 10_000 if path.is_stable else 100), 10)
        if whole(samples, "samples", 1) > _LONGEST_RESPONSE:
            raise DataError(f"samples is {samples}; the limit is {_LONGEST_RESPONSE}.")
        level, curve = as_probability(level, "level"), partial(self._time_curve, kind, int(samples), noise)
        values, times = finite(self._system, curve(self._system)), np.arange(samples, dtype=float) * self._figures.dt
        reach = partial(self._time_reach, curve, values, level)
        return TimeResponse.of(reach, names=self._path_names(noise), level=level, kind=kind, times=times, values=values)

    def _time_curve(self, kind: str, samples: int, noise: bool, system: System) -> Array:
        return _squeezed(self._path(system, noise).impulse_response(samples, kind == "step"))

    def _time_reach(self, curve: Callable[[System], Array], values: Array, level: float) -> Array:
        deviation = self._deviation(curve, values)
        return self._reach(level) * np.where(np.isnan(deviation), np.inf, deviation)

    def step_response(self, samples: int | None = None, level: float = 0.95, noise: bool = False) -> TimeResponse:
        """The response to a unit step in each input, or in the noise, with a pointwise band."""
        return self._time_response("step", samples, level, noise)

    def impulse_response(self, samples: int | None = None, level: float = 0.95, noise: bool = False) -> TimeResponse:
        """The response to one sample of height 1 in each input, or in the noise, with a pointwise band."""
        return self._time_response("impulse", samples, level, noise)

    def frequency_response(
        self, frequencies: Any = None, level: float = 0.95, noise: bool = False
    ) -> FrequencyResponse:
        """The response at frequencies in cycles per unit of time (Hz if `dt` is in seconds), with pointwise bands."""
        dt = self._figures.dt
        at = np.geomspace(5e-4, 0.5, 300) / dt if frequencies is None else as_numbers(frequencies, "frequencies")
        if at.ndim > 1 or not at.size or at.dtype.kind == "c" or not np.abs(at).max() * dt <= 0.5 + 1e-12:
            raise DataError(f"frequencies must be real numbers up to {0.5 / dt:g}, which is half the sampling rate.")
        at, level = np.array(at, float, ndmin=1), as_probability(level, "level")
        try:
            values = _squeezed(self._path(self._system, noise).frequency_response(at * dt))
        except np.linalg.LinAlgError:
            raise ModelError("The model has a pole at one of these frequencies, where its gain is infinite.") from None
        reach = partial(self._frequency_reach, at, level, noise)
        known = {"frequencies": at, "values": values, "magnitude": np.abs(values)}
        return FrequencyResponse.of(reach, names=self._path_names(noise), level=level, **known)

    def _frequency_reach(self, at: Array, level: float, noise: bool) -> Array:
        changes = [self._path(System.of(self._layout, step, leading=0.0), noise) for step in self._independent_errors]
        errors = self._path(self._system, noise).frequency_errors(at * self._figures.dt, changes)
        return self._reach(level) * np.array([_squeezed(part) for part in errors])

    def to_control(self, noise: bool = False) -> Any:
        """The plant without its offset, or the noise model, for python-control. With several signals, a StateSpace."""
        try:
            import control
        except ImportError:
            raise EstimoError("to_control needs python-control: pip install control") from None
        path = self._path(self._system, noise)
        if path.outputs > 1 or path.inputs > 1:
            return control.ss(*path.state_space(), self._figures.dt)
        left, right = path.fraction()
        return control.tf(right[0, 0], left[0, 0], self._figures.dt)

    def to_scipy(self, noise: bool = False) -> Any:
        """The plant without its offset, or the noise model, as a `scipy.signal.dlti`."""
        from scipy.signal import dlti

        path = self._path(self._system, noise)
        left, right = path.fraction()
        numerator = np.trim_zeros(right[0, 0], "f")
        # SciPy drops the leading coefficients of a transfer function that are under 1e-14, whatever the units.
        if path.outputs > 1 or path.inputs > 1 or not np.any(np.abs(numerator[:1]) > 1e-14):
            return dlti(*path.state_space(), dt=self._figures.dt)
        return dlti(numerator, left[0, 0], dt=self._figures.dt)


def _squeezed(values: Array) -> Array:
    return values[:, 0, 0] if values.shape[1:] == (1, 1) else values
