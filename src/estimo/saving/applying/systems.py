"""An identified model over a record, with its state carried from block to block."""

from functools import reduce

import numpy as np

from estimo.errors import ModelError
from estimo.inputs import Array, whole_number
from estimo.kernels.recursions import innovate, recur_rows
from estimo.lstsq.polynomials import ONE, filtered
from estimo.saving.applying.signals import Signal
from estimo.saving.applying.tasks import Needs, Outputs, Settings, Shadow, named_outputs
from estimo.sysid.model import IdentifiedModel
from estimo.sysid.predicting import finite
from estimo.sysid.running import simulate_fitted
from estimo.sysid.system import System

_FORGOTTEN = 1e-8


class _Filter:
    """numerator(q) / denominator(q), from rest."""

    def __init__(self, numerator: Array, denominator: Array = ONE) -> None:
        self._numerator, self._denominator = numerator, np.array(denominator)
        self._inputs, self.outputs = np.zeros(len(numerator) - 1), np.zeros(len(denominator) - 1)

    def __call__(self, values: Array) -> Array:
        whole, order = np.concatenate([self._inputs, values]), len(self.outputs)
        out = np.concatenate([self.outputs, filtered(self._numerator, ONE, whole)[len(self._inputs) :]])
        recur_rows(out[None], self._denominator)
        self._inputs, self.outputs = whole[len(values) :].copy(), out[len(values) :].copy()
        return out[order:]


class _Bank:
    """Filters by output and input."""

    def __init__(self, numerators: Array, denominators: list[Array]) -> None:
        self._rows = [list(map(_Filter, row, denominators)) for row in numerators]

    def __call__(self, u: Array) -> Array:
        sums = (sum((path(own) for path, own in zip(row, u.T, strict=True)), np.zeros(len(u))) for row in self._rows)
        return np.column_stack(list(sums))


class _Simulation:
    """As `running.from_equilibrium`."""

    def __init__(self, system: System, before: Array) -> None:
        self._system, self._before, self._drive = system, before, _Bank(system.B, system.denominators)
        self._single, self._past = _Filter(ONE, system.A[0, 0]), np.zeros((system.A.shape[2] - 1, system.outputs))
        steady: Array = system.steady_drive(before)
        self._push = steady * (not system.is_stable)
        self._level = np.linalg.solve(system.A.sum(axis=2), steady) if system.is_stable else 0 * steady

    def __call__(self, u: Array) -> Array:
        drive, lead = self._drive(u - self._before) + self._push, len(self._past)
        if self._system.outputs == 1:
            return self._single(drive[:, 0])[:, None] + self._level
        y, drive = np.vstack([self._past, np.full(drive.shape, np.nan)]), np.vstack([self._past, drive])
        innovate(y, np.zeros(y.shape), drive, self._system.left_side, ONE, lead)
        self._past = y[len(u) :].copy()
        return y[lead:] + self._level


class _Prediction:
    """As `running.predict`, for one stretch whose inputs are known."""

    def __init__(self, system: System, steps: int, history: int, y: Array, u: Array) -> None:
        self._system, self._history, self._is_started = system, history, False
        self._fitted = simulate_fitted(system, y, u, whitened=True) if system.F.shape[1] > 1 else None
        self._response = _Bank(system.B, system.denominators) if self._fitted is None else _Simulation(system, u[0])
        self._transient = _Filter(np.zeros(1), reduce(np.convolve, system.distinct_denominators, system.A[0, 0]))
        self._whiten = _Bank(np.eye(system.outputs)[:, :, None] * system.D, [ONE] * system.outputs)
        noise = system.noise_path()
        response = noise.impulse_response(noise.settling(1e-18, steps))
        self._ahead = _Bank(response.transpose(1, 2, 0), [ONE] * system.outputs)
        self._y = self._errors = np.empty((0, system.outputs))

    def _drive(self, u: Array) -> Array:
        """With poles of their own, the inputs start from a state that is fitted to the first block."""
        drive = self._response(u)
        if isinstance(self._response, _Bank):
            return drive + self._system.offset
        if (fitted := self._fitted) is None:
            return drive + self._transient(np.zeros(len(u)))[:, None]
        self._fitted, self._transient.outputs = None, np.r_[self._transient.outputs, (fitted - drive)[:, 0]][len(u) :]
        return fitted

    def __call__(self, y: Array, u: Array) -> Array:
        system, lead = self._system, len(self._y)
        filled, errors = np.concatenate([self._y, y]), np.concatenate([self._errors, np.zeros(y.shape)])
        filled, drive, first = (
            np.array(filled, order="C"),
            np.vstack([self._errors, self._whiten(self._drive(u))]),
            lead,
        )
        if not self._is_started:
            gaps = np.flatnonzero(np.isnan(filled).any(axis=1) & (len(system.left_side) > 1))
            starts = np.r_[0, gaps + 1]
            first = int(starts[np.r_[gaps, np.inf] - starts >= self._history][0]) + self._history
            self._is_started = first <= len(filled)
        innovate(filled, errors := np.array(errors, order="C"), drive, system.left_side, np.array(system.C), first)
        kept = max(self._history, len(system.C), len(system.left_side))
        self._y, self._errors = filled[-kept:].copy(), errors[-kept:].copy()
        return filled[lead:] - self._ahead(errors[lead:])


class Responding(Signal):
    """It simulates from the inputs, and predicts if the table has the outputs too."""

    uses = ("steps", "initial")

    def __init__(self, model: IdentifiedModel, settings: Settings) -> None:
        y, u = model._figures.y, model._figures.u
        self._system, self._history, self._labels = model._system, model._figures.orders.first_row, y.names
        self.step = None if model.dt == 1 else model.dt
        self._steps, self._is_steady = (
            whole_number(settings.steps or 1, "--steps", 1, 10**6),
            settings.initial == "steady",
        )
        if u and not settings.steps:
            self.needs = Needs(u.names, bool(u.labels), y.names)
        else:
            self.needs = Needs(model._signals[len(y.names) :] + y.names, bool(u or y.labels))
        self._begin()

    def _begin(self) -> None:
        system = self._system
        self._simulation: _Simulation | None = None
        self._prediction: _Prediction | None = None
        memory = system.settling(_FORGOTTEN, 2**60) if len(system.poles) else system.B.shape[2] - 1
        self._shadow, self._held = Shadow(memory), np.zeros((1, system.inputs))

    def _simulated(self, u: Array, gaps: Array) -> Array:
        """A missing input is held at its last value, and the outputs are empty until that is forgotten."""
        if gaps.any():
            rows = np.maximum.accumulate(np.where(gaps, 0, np.arange(1, len(u) + 1)))
            u = np.concatenate([self._held, u])[rows]
        self._held, is_spoilt = u[-1:].copy(), self._shadow.over(gaps)[:, None]
        self._simulation = self._simulation or _Simulation(self._system, u[0] * self._is_steady)
        return np.where(is_spoilt, np.nan, finite(self._system, self._simulation(u)))

    def _predicted(self, y: Array, u: Array, gaps: Array) -> Array:
        out, edges = np.full(y.shape, np.nan), [0, *(np.flatnonzero(np.diff(gaps)) + 1), len(y)]
        for run in map(slice, edges, edges[1:]):
            if gaps[run.start]:
                self._prediction = None
                continue
            self._prediction = self._prediction or _Prediction(self._system, self._steps, self._history, y[run], u[run])
            out[run] = finite(self._system, self._prediction(y[run], u[run]), y[run])
        return out

    def run(self, values: Array) -> Outputs:
        if values.dtype.kind == "c":
            raise ModelError("The model is for real signals.")
        (u, y), found = np.split(values, [self._system.inputs], axis=1), Outputs()
        gaps, nothing = np.isnan(u).any(axis=1), np.empty((0, len(self._labels)))
        if u.shape[1] and (self._system.is_stable or not y.shape[1]):
            found |= named_outputs("simulated", self._labels, self._simulated(u, gaps) if len(u) else nothing)
        if y.shape[1]:
            found |= named_outputs("predicted", self._labels, self._predicted(y, u, gaps) if len(y) else nothing)
        return found
