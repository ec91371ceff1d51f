"""What a Kalman filter, smoother or forecast returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.filters.kalman.matrices import complex_cov
from estimo.filters.kalman.passes import Job, forward, new_work, prepare
from estimo.filters.kalman.system import System
from estimo.inputs import Array, read_only
from estimo.kernels.kalman_layout import COVARIANCE, LOGLIK, STAYED
from estimo.results import Result, Table, axes, band, plain, show, trace

_MOST_PLOTTED = 8


def as_single(values: Array) -> Array:
    return values.astype(np.complex64 if values.dtype.kind == "c" else np.float32)


def fits_single(values: Array) -> bool:
    """Whether each column keeps its size in float32."""
    sizes = np.abs(values, where=np.isfinite(values), out=np.zeros(values.shape)).max(axis=0, initial=0)
    return bool(((sizes == 0) | ((sizes > 1e-30) & (sizes < 1e38))).all())


class Track(Result):
    """The state at each sample, and its uncertainty. Time is axis 0."""

    __slots__ = ("_end", "_is_single", "_kept", "_kind", "_rows", "_slots", "_system")

    def __init__(
        self, kind: str, job: Job, rows: Array, slots: Array, system: System | None = None, skip: int = 0
    ) -> None:
        # `system` is the model that goes on afterwards, if the job changed it.
        # Rows and slots are laid out in `estimo.kernels.kalman_layout`. Arrays are made from them when first asked for.
        if system and job.system.is_complex and not system.is_complex:
            system = system.as_complex()
        self._kind, self._system, self._end = kind, job.system, (system or job.system, job.state)
        self._rows, self._slots = rows[skip:], slots
        self._kept: dict[str, Array] = {}
        self._is_single = job.is_single and self._is_safe_in_single()

    def _is_safe_in_single(self) -> bool:
        n, m = self._system.n, self._system.m
        variances = self._slots[:, m :: n + 1]
        sd, mean = np.sqrt(variances[self._rows[-1:, -1].astype(int)]), self._rows[-1:, m:-1]
        if ((sd > 0) & (sd < 2.0**-24 * np.abs(mean))).any():
            return False
        return fits_single(self._rows) and fits_single(variances) and fits_single(self._slots[:, :m])

    def _keep(self, name: str, values: Array, is_by_slot: bool = False) -> Array:
        if self._is_single:
            values = as_single(values)
        if is_by_slot:
            index = self._rows[:, -1].astype(np.intp)
            if len(values) != len(index) or self._kind == "forecast":
                values = np.ascontiguousarray(values).take(index, axis=0)
            elif len(index) and index[0]:
                values = values[::-1]  # the smoother fills its slots backwards
        return self._kept.setdefault(name, read_only(values))

    def _means(self, name: str, columns: slice) -> Array:
        if name in self._kept:
            return self._kept[name]
        values = np.ascontiguousarray(self._rows[:, columns])
        return self._keep(name, values.view(complex) if self._system.is_complex else values)

    def _variances(self, name: str, columns: slice) -> Array:
        if name in self._kept:
            return self._kept[name]
        values = self._slots[:, columns]
        return self._keep(name, values[:, ::2] + values[:, 1::2] if self._system.is_complex else values, True)

    @property
    def mean(self) -> Array:
        """The estimates, of shape (samples, states)."""
        return self._means("mean", slice(self._system.m, -1))

    @property
    def cov(self) -> Array:
        """Their covariances. A state that is still diffuse has a variance of inf, and its mean means nothing."""
        if "cov" in self._kept:
            return self._kept["cov"]
        cov = self._slots[:, self._system.m :].reshape(-1, self._system.n, self._system.n)
        return self._keep("cov", complex_cov(cov) if self._system.is_complex else cov, True)

    @property
    def var(self) -> Array:
        """The diagonals of `cov`, which take far less room."""
        return self._variances("var", slice(self._system.m, None, self._system.n + 1))

    @property
    def predicted(self) -> Array:
        """Each measurement as predicted from the samples before it. z - predicted is the innovation."""
        return self._means("predicted", slice(self._system.m))

    @property
    def predicted_var(self) -> Array:
        """The variances of the innovations, which include the sensors' noise."""
        return self._variances("predicted_var", slice(self._system.m))

    @property
    def loglik(self) -> float:
        """The log density of these measurements, given any that came before."""
        return float(self._end[1][LOGLIK])

    def forecast(self, steps: int, u: Any = None, **matrices: Any) -> "Track":
        """The next `steps` samples after these, with nothing more measured."""
        return forecast(*self._end, steps, u, matrices)

    def to_dict(self) -> dict[str, Any]:
        return {name: plain(getattr(self, name)) for name in ("mean", "cov", "predicted", "predicted_var", "loglik")}

    def _table(self) -> Table:
        count = len(self._rows)
        place = 0 if self._kind == "smoother" else -1
        pairs = zip(self.mean[place], np.sqrt(self.var[place]), strict=True) if count else ()
        rows = [(i, show(mean, sd), sd) for i, (mean, sd) in enumerate(pairs)]
        notes = [f"Log-likelihood {show(self.loglik)}"] * (self._kind != "forecast")
        notes += ["The measurements do not determine a state whose sd is inf."] * any(row[2] == np.inf for row in rows)
        header = "state", "last mean" if place else "first mean", "sd"
        return Table(f"Kalman {self._kind}, {count:,} samples", header, rows, notes)

    def plot(self, ax: Any = None, states: Any = None) -> Any:
        """The real parts of some states, by default the first 8, with bands of two standard deviations."""
        ax = axes(ax, "sample", "state")
        for i in range(min(self.mean.shape[1], _MOST_PLOTTED)) if states is None else np.ravel(states):
            reach = 2 * np.sqrt(self.var[:, i] / self._system.pair)
            mean = np.where(reach < np.inf, self.mean[:, i].real, np.nan)
            (line,) = trace(ax, None, mean, label=f"state {i}")
            band(ax, None, mean - reach, mean + reach, color=line.get_color())
        ax.legend(loc="upper right")
        return ax


def forecast(system: System, state: Array, steps: Any, u: Any, matrices: Mapping[str, Any]) -> Track:
    """If the state stayed at its last sample, the forecast passes through that sample first."""
    if isinstance(steps, bool) or not isinstance(steps, int | np.integer) or steps < 1:
        raise DataError(f"steps must be a whole number from 1 up, not {steps!r}.")
    stayed = int(state[STAYED])
    job = prepare(system, state, int(steps) + stayed, u, matrices, "forecast")
    job.state[LOGLIK] = 0
    return Track("forecast", job, *forward(job, COVARIANCE, new_work(job.system)), system, stayed)
