"""The result of an identification."""

from contextlib import suppress
from typing import Any

import numpy as np

from estimo.errors import DataError, ModelError
from estimo.inputs import Array, read_only
from estimo.lazy import cached
from estimo.results import Result, Table, plain, show
from estimo.sysid import presenting
from estimo.sysid.consistency import Consistency
from estimo.sysid.dynamics import Dynamics
from estimo.sysid.estimates import Estimate
from estimo.sysid.figures import Figures, Findings
from estimo.sysid.orders import whole
from estimo.sysid.predicting import fits_on
from estimo.sysid.records import Record
from estimo.sysid.responses import Convergence
from estimo.sysid.system import System


class IdentifiedModel(Dynamics, Result):
    """A(q) y = B(q)/F(q) u + C(q)/D(q) e + offset, and how far to trust it.

    A polynomial holds rising powers of the delay. With several inputs, B and F have a row for each. With several
    outputs, A is indexed by output, output and power, and B by output, input and power. A model fitted in memory keeps
    a copy of its data, and works out its errors and its tests when they are first read.
    """

    def __init__(self, source: Estimate | Findings | Figures, why: tuple[str, ...] = ()) -> None:
        if isinstance(source, Estimate):  # data in parts may be gone by the time that a figure is read
            source = Findings(source).finished() if source.record.is_in_parts else Findings(source)
        super().__init__(source)
        self._why = why

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"A result cannot be changed, so {name} cannot be set.")
        super().__setattr__(name, value)

    @property
    def _has_data(self) -> bool:
        return isinstance(self._figures, Findings)

    @property
    def _estimate(self) -> Estimate:
        if not isinstance(self._figures, Findings):
            raise ModelError(
                "This model does not hold its data, since it was loaded or fitted in parts. To compare it with data, "
                "give them to predict or fit_percent."
            )
        return self._figures.estimate

    def _finished(self) -> Figures:
        """With `why`, all that it takes to make this model again without its data."""
        return self._figures.finished() if isinstance(self._figures, Findings) else self._figures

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
        return self._by_name(System.of(self._layout, values, leading=0.0))

    @cached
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
        return self._spread(self._figures.stderr)

    @property
    def bias(self) -> dict[str, Any] | None:
        """The bias of order 1/N, like `stderr`, of least squares on past outputs. None for other or unstable fits."""
        return None if self._figures.bias is None else self._spread(self._figures.bias)

    @property
    def params(self) -> Array:
        """The free parameters in the order of `names`."""
        return read_only(self._figures.params.ravel().view())

    @property
    def names(self) -> list[str]:
        """A label for each of `params`, such as "b2" for the coefficient of B at lag 2."""
        names, outputs = self._layout.names(self._signals), self._figures.y.names
        return names if len(outputs) == 1 else [f"{output}: {name}" for output in outputs for name in names]

    @property
    def cov(self) -> Array:
        """The covariance of `params`."""
        return read_only(self._figures.cov.view())

    def conf_int(self, level: float = 0.95) -> Array:
        """The lower and upper limits of `params`, on a last axis."""
        return self.params[:, None] + np.outer(self._figures.stderr, [-1, 1]) * self._reach(level)

    @property
    def noise_variance(self) -> Any:
        """That of e, as RSS / (N - p). With several outputs, an array."""
        variances = self._figures.noise_variance
        return float(variances[0]) if len(variances) == 1 else read_only(variances.view())

    @property
    def noise_cov(self) -> Array:
        """The covariance of e among the outputs."""
        return read_only(self._figures.noise_cov.view())

    @property
    def structure(self) -> str:
        """One of fir, ar, arx, iv, arma, armax, ararx, ararmax, oe and bj."""
        return self._figures.structure

    @property
    def orders(self) -> dict[str, Any]:
        """`na`, `nb`, `nc`, `nd`, `nf` and `nk` by name. Those of the inputs are lists if there are several."""
        return self._figures.orders.to_dict()

    @property
    def method(self) -> str:
        """How it was fitted, in words: by least squares, prediction error or instrumental variables."""
        return self._figures.method

    @property
    def why(self) -> tuple[str, ...]:
        """Why `identify` chose this structure. Empty if the orders were given."""
        return self._why

    @property
    def dt(self) -> float:
        """The time between samples, in the unit that the responses use."""
        return self._figures.dt

    @property
    def n(self) -> int:
        """The number of prediction errors in the fit."""
        return self._figures.rows

    @property
    def dropped(self) -> int:
        """The number of rows lost to gaps, or to experiments too short to use."""
        return self._figures.dropped

    @property
    def residuals(self) -> Any:
        """The prediction errors of the fit in the shape of y, with NaN at the rows that have none."""
        record = self._estimate.record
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

    @property
    def consistency(self) -> Consistency:
        """The tests of the residuals, and their verdict."""
        return self._figures.consistency

    def convergence(self, points: int = 12, level: float = 0.95) -> Convergence:
        """The same fit on ever longer starts of the record. Its plot shows whether the estimate settles."""
        record, kept = self._estimate.record, []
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
        return fits_on(self._system, self._figures.orders, record)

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
        outputs = self._figures.y.names
        return plain(
            {key: getattr(self, key) for key in keys}
            | {"poles": self.poles.astype(complex), "consistency": self.consistency.to_dict()}
            | {"outputs": outputs, "inputs": self._signals[len(outputs) :], "fit_percent": self._figures.fits}
            | {"equations": presenting.equations(self._system, self._signals)}
        )

    def _table(self) -> Table:
        figures, bias = self._figures, self._figures.bias
        columns = [self.params, figures.stderr.ravel(), *self.conf_int().T]
        rows = [[name, *(show(cell, row[1]) for cell in row)] for name, *row in zip(self.names, *columns, strict=True)]
        if bias is not None:
            rows = [[*row, f"{value:.2g}"] for row, value in zip(rows, bias.ravel(), strict=True)]
        notes = [f"noise sd {', '.join(map(show, np.sqrt(figures.noise_variance)))}; {'un' * (not self.stable)}stable"]
        if self.dropped:
            notes.append(f"rows dropped for gaps or short experiments: {self.dropped}")
        notes += self._fit_lines(figures.fits, "these data")
        notes += [f"Consistency: {self.consistency.verdict}", *(f"- {show(text)}" for text in self.consistency.reasons)]
        notes += ["Why this model:", *(f"- {show(text)}" for text in self.why)] * bool(self.why)
        title = f"{self.structure.upper()} model ({figures.orders}) by {self.method}, {self.n} rows"
        title += f", dt = {self.dt:g}" * (self.dt != 1)
        header = ["term", "estimate", "stderr", "95% low", "95% high", "bias"][: 5 + (bias is not None)]
        return Table("\n".join([title, *presenting.equations(self._system, self._signals)]), header, rows, notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw the record's outputs and the model's: simulated if it is stable and has inputs, else one step ahead.

        A model without its data draws its step response.
        """
        if not self._has_data:
            return self.step_response().plot(ax)
        record = self._estimate.record
        steps, label = (None, "simulated") if self.stable and record.inputs else (1, "predicted")
        curves = [*record.y.values, *self._predicted(record, steps, self._system).T]
        names = [*record.y.names, *(f"{name}, {label}" for name in record.y.names)]
        return presenting.plot_signals(ax, self.dt, curves, names, "output")

    def plot_residuals(self, ax: Any = None, output: int = 0) -> Any:
        """Draw the residuals, if they are held, and their correlation with their past and with the inputs."""
        if whole(output, "output") >= self._layout.outputs:
            raise DataError(f"output counts from 0, and the model has {self._layout.outputs}.")
        return presenting.plot_residuals(self._figures, output, ax)

    def plot_poles(self, ax: Any = None) -> Any:
        """Draw the poles and the zeros with the unit circle."""
        zeros = [roots for row in self._system.zeros() for roots in row]
        return presenting.plot_roots(self.poles, np.concatenate([[], *zeros]), ax)
