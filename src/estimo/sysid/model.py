"""The result of an identification."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from estimo.errors import DataError, ModelError
from estimo.inputs import Array, read_only
from estimo.lstsq.background import LEVEL
from estimo.results import Result, Table, plain, show
from estimo.sysid import presenting
from estimo.sysid.bias import finite_sample_bias
from estimo.sysid.consistency import Consistency, examine
from estimo.sysid.dynamics import Dynamics
from estimo.sysid.estimates import Estimate
from estimo.sysid.instruments import InstrumentalVariables
from estimo.sysid.orders import whole
from estimo.sysid.records import Record
from estimo.sysid.regression import LeastSquares
from estimo.sysid.responses import Convergence
from estimo.sysid.system import System


class IdentifiedModel(Dynamics, Result):
    """A(q) y = B(q)/F(q) u + C(q)/D(q) e + offset, and how far to trust it.

    A polynomial holds rising powers of the delay. With several inputs, B and F have a row for each. With several
    outputs, A is indexed by output, output and power, and B by output, input and power. The model keeps a copy of its
    data, and works out its errors and its tests when they are first read.
    """

    def __init__(self, estimate: Estimate, why: tuple[str, ...] = ()) -> None:
        super().__init__(estimate)
        self._why = why

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"A result cannot be changed, so {name} cannot be set.")
        super().__setattr__(name, value)

    def _by_name(self, system: System) -> dict[str, Any]:
        """The polynomials without the axes of signals that are alone."""
        one_output, inputs = system.outputs == 1, system.inputs
        B, F = (system.B[0] if one_output else system.B), system.F
        if not inputs:
            B, F = np.zeros(1), system.C[:1]
        elif inputs == 1 and one_output:
            B, F = B[0], F[0]
        parts = {"A": system.A[0, 0] if one_output else system.A, "B": B, "C": system.C, "D": system.D, "F": F}
        offset = float(system.offset[0]) if one_output else read_only(system.offset.view())
        return {name: read_only(part.view()) for name, part in parts.items()} | {"offset": offset}

    def _spread(self, values: Array) -> dict[str, Any]:
        return self._by_name(System.of(self._estimate.layout, values, leading=0.0))

    @cached_property
    def _polynomials(self) -> dict[str, Any]:
        return self._by_name(self._system)

    A = property(lambda self: self._polynomials["A"], doc="The poles that the inputs and the noise share.")
    B = property(lambda self: self._polynomials["B"], doc="The inputs' numerators, with `nk` leading zeros.")
    C = property(lambda self: self._polynomials["C"], doc="The numerator of the noise.")
    D = property(lambda self: self._polynomials["D"], doc="The poles of the noise alone.")
    F = property(lambda self: self._polynomials["F"], doc="The poles of each input alone.")
    offset = property(lambda self: self._polynomials["offset"], doc="The constant on the right side.")

    @property
    def stderr(self) -> dict[str, Any]:
        """The standard errors by name ("A", ..., "offset"), each in the shape of its estimate."""
        return self._spread(self._estimate.stderr)

    @cached_property
    def _bias(self) -> Array | None:
        estimate = self._estimate
        if not (isinstance(estimate, LeastSquares) and estimate.orders.na):
            return None
        in_loop = self.consistency.p_values.get("feedback", 1.0) < LEVEL
        if not (in_loop or self.stable):
            return None
        with np.errstate(all="ignore"):
            bias = finite_sample_bias(estimate, self._system, self._noise_cov, in_loop)
        return bias if np.isfinite(bias).all() else None

    @property
    def bias(self) -> dict[str, Any] | None:
        """The bias of order 1/N, like `stderr`, of least squares on past outputs. None for other or unstable fits."""
        return None if self._bias is None else self._spread(self._bias)

    @property
    def params(self) -> Array:
        """The free parameters in the order of `names`."""
        return read_only(self._estimate.params.ravel().view())

    @property
    def names(self) -> list[str]:
        names, outputs = self._estimate.layout.names(self._record.names), self._record.y.names
        return names if len(outputs) == 1 else [f"{output}: {name}" for output in outputs for name in names]

    @property
    def cov(self) -> Array:
        """The covariance of `params`."""
        return read_only(self._estimate.cov.view())

    def conf_int(self, level: float = 0.95) -> Array:
        """The lower and upper limits of `params`, on a last axis."""
        return self.params[:, None] + np.outer(self._estimate.stderr, [-1, 1]) * self._reach(level)

    @property
    def noise_variance(self) -> Any:
        """That of e, as RSS / (N - p). With several outputs, an array."""
        variances = self._estimate.noise_variance
        return float(variances[0]) if len(variances) == 1 else read_only(variances.view())

    @property
    def noise_cov(self) -> Array:
        """The covariance of e among the outputs."""
        return self._noise_cov

    @property
    def structure(self) -> str:
        """One of fir, ar, arx, iv, arma, armax, ararx, ararmax, oe and bj."""
        return "iv" if isinstance(self._estimate, InstrumentalVariables) else self._estimate.orders.structure

    @property
    def orders(self) -> dict[str, Any]:
        return self._estimate.orders.to_dict()

    @property
    def method(self) -> str:
        return self._estimate.method

    @property
    def why(self) -> tuple[str, ...]:
        """Why `identify` chose this structure. Empty if the orders were given."""
        return self._why

    @property
    def dt(self) -> float:
        return self._record.dt

    @property
    def n(self) -> int:
        """The number of prediction errors in the fit."""
        return self._estimate.rows

    @property
    def dropped(self) -> int:
        """The number of rows lost to gaps, or to experiments too short to use."""
        first = self._estimate.orders.first_row
        return sum(max(length - first, 0) for length in self._record.y.lengths) - self.n

    @property
    def residuals(self) -> Any:
        """The prediction errors of the fit in the shape of y, with NaN at the rows that have none."""
        record = self._record
        rows = np.array([equation.residuals for equation in self._estimate.equations]).T
        return record.y.shaped(rows * record.frame[1][: record.outputs], record.y.flat)

    @property
    def poles(self) -> Array:
        """The roots of A and F. Those of a delay, at 0, are left out."""
        return self._system.poles.copy()

    @property
    def zeros(self) -> Any:
        """The roots of B. With several inputs, a list by input; with several outputs, lists by output and input."""
        roots = self._system.zeros()
        return roots if len(roots) > 1 else roots[0] if len(roots[0]) > 1 else np.concatenate([[], *roots[0]])

    @property
    def stable(self) -> bool:
        """Whether every pole lies inside the unit circle."""
        return self._system.is_stable

    @cached_property
    def consistency(self) -> Consistency:
        """The tests of the residuals, and their verdict."""
        return examine(self._estimate, 0.0 if self.stable else max(np.abs(self.poles).max(), 1.0))

    def convergence(self, points: int = 12, level: float = 0.95) -> Convergence:
        """The same fit on ever longer starts of the record. Its plot shows whether the estimate settles."""
        record, kept = self._record, []
        least = min(5 * self._estimate.layout.size + self._estimate.orders.first_row + 20, record.length)
        for length in np.unique(np.geomspace(least, record.length, whole(points, "points", 2)).round().astype(int))[
            :-1
        ]:
            with suppress(DataError):  # an early stretch may not determine the model
                kept.append(
                    (length, IdentifiedModel(self._estimate.again(record.within(record.bounds.clip(max=length)))))
                )
        lengths, models = zip(*kept, (record.length, self), strict=True)
        low, high = np.array([model.conf_int(level) for model in models]).transpose(2, 0, 1)
        return Convergence(tuple(self.names), level, np.array(lengths), np.array([m.params for m in models]), low, high)

    def _fits_on(self, record: Record) -> dict[str, Any]:
        fits = {}
        for name, steps in (("simulation", None), ("one_step", 1))[not self._record.inputs :]:
            with suppress(ModelError):  # an unstable model overflows
                values = self._fit_on(record, steps)
                fits[name] = values if len(values) > 1 else values[0]
        return fits

    @staticmethod
    def _fit_lines(fits: dict[str, Any], data: str) -> list[str]:
        shown = {name: ", ".join(f"{value:.4g}%" for value in np.atleast_1d(values)) for name, values in fits.items()}
        return [
            f"fit of the {name.replace('one_step', 'one-step prediction')} to {data}: {text}"
            for name, text in shown.items()
        ]

    def to_dict(self) -> dict[str, Any]:
        keys = ("structure", "orders", "method", *self._polynomials, "stderr", "bias", "names", "params", "cov")
        keys += ("noise_variance", "stable", "dt", "n", "dropped", "why")
        record = self._record
        return plain(
            {key: getattr(self, key) for key in keys}
            | {"poles": self.poles.astype(complex), "consistency": self.consistency.to_dict()}
            | {
                "outputs": record.y.names,
                "inputs": record.names[record.outputs :],
                "fit_percent": self._fits_on(record),
            }
            | {"equations": presenting.equations(self._system, record.names)}
        )

    def _table(self) -> Table:
        estimate, bias = self._estimate, self._bias
        columns = [self.params, estimate.stderr.ravel(), *self.conf_int().T]
        rows = [[name, *(show(cell, row[1]) for cell in row)] for name, *row in zip(self.names, *columns, strict=True)]
        if bias is not None:
            rows = [[*row, f"{value:.2g}"] for row, value in zip(rows, bias.ravel(), strict=True)]
        notes = [f"noise sd {', '.join(map(show, np.sqrt(estimate.noise_variance)))}; {'un' * (not self.stable)}stable"]
        if self.dropped:
            notes.append(f"rows dropped for gaps or short experiments: {self.dropped}")
        notes += self._fit_lines(self._fits_on(self._record), "these data")
        notes += [f"Consistency: {self.consistency.verdict}", *(f"- {show(text)}" for text in self.consistency.reasons)]
        notes += ["Why this model:", *(f"- {show(text)}" for text in self.why)] * bool(self.why)
        title = f"{self.structure.upper()} model ({estimate.orders}) by {self.method}, {self.n} rows"
        title += f", dt = {self.dt:g}" * (self.dt != 1)
        header = ["term", "estimate", "stderr", "95% low", "95% high", "bias"][: 5 + (bias is not None)]
        return Table("\n".join([title, *presenting.equations(self._system, self._record.names)]), header, rows, notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw the record's outputs and the model's: simulated if it is stable and has inputs, else one step ahead."""
        record = self._record
        steps, label = (None, "simulated") if self.stable and record.inputs else (1, "predicted")
        curves = [*record.y.values, *self._predicted(record, steps, self._system).T]
        names = [*record.y.names, *(f"{name}, {label}" for name in record.y.names)]
        return presenting.plot_signals(ax, self.dt, curves, names, "output")

    def plot_residuals(self, ax: Any = None, output: int = 0) -> Any:
        """Draw the residuals, their autocorrelation and their correlation with the inputs, on three axes."""
        if whole(output, "output") >= self._record.outputs:
            raise DataError(f"output counts from 0, and the model has {self._record.outputs}.")
        return presenting.plot_residuals(self._estimate, output, ax)

    def plot_poles(self, ax: Any = None) -> Any:
        """Draw the poles and the zeros with the unit circle."""
        zeros = [roots for row in self._system.zeros() for roots in row]
        return presenting.plot_roots(self.poles, np.concatenate([[], *zeros]), ax)
