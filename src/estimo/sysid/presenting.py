"""A model as difference equations, and its plots."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from estimo.inputs import Array
from estimo.lazy import pyplot
from estimo.results import axes, show, trace
from estimo.sysid.estimates import Estimate
from estimo.sysid.responses import legend
from estimo.sysid.system import System

_LAGS = 25
Term: TypeAlias = tuple[float, str, int | None]
"""A coefficient, a signal and its lag, which is None for the offset."""


def equations(system: System, names: Sequence[str]) -> list[str]:
    return [_line(name, terms) for name, terms in balances(system, names)]


def balances(system: System, names: Sequence[str]) -> list[tuple[str, list[Term]]]:
    """The terms of each output, then of each input that has its own poles, and of coloured noise."""
    names, outputs = [show(name) for name in names], system.outputs

    def unused(name: str) -> str:
        return unused(name + "'") if name in names else name

    lines, later = [], []
    for output, name in enumerate(names[:outputs]):
        right = [term for j in range(outputs) for term in _terms(-system.A[output, j], names[j], 1)]
        for i, denominator in enumerate(system.denominators):
            driven = _terms(system.B[output, i], names[outputs + i])
            if len(denominator) > 1:
                part = unused("w" + str(i + 1) * (system.inputs > 1))
                later.append((part, _terms(-denominator, part, 1) + driven))
                driven = [(1.0, part, 0)]
            right += driven
        right += [(system.offset[output], "", None)] * bool(system.offset[output])
        noise = _terms(system.C, unused("e" + str(output + 1) * (outputs > 1)))
        if len(system.D) > 1:
            later.append((unused("v"), _terms(-system.D, unused("v"), 1) + noise))
            noise = [(1.0, unused("v"), 0)]
        lines.append((name, right + noise))
    return lines + later


def _terms(coefficients: Array, name: str, first: int = 0) -> list[Term]:
    return [(c, name, k) for k, c in enumerate(coefficients) if c and k >= first]


def _line(name: str, terms: Iterable[Term]) -> str:
    written = [(c, "" if k is None else f"{signal}(t-{k})" if k else f"{signal}(t)") for c, signal, k in terms]
    words = [
        f"{'-' if c < 0 else '+'} {signal if abs(c) == 1 and signal else f'{abs(c):.6g} {signal}'}"
        for c, signal in written
    ]
    right = " ".join(word.rstrip() for word in words)
    return f"{name}(t) = {right[2:] if right[0] == '+' else '-' + right[2:]}"


def plot_signals(ax: Any, dt: float, curves: Sequence[Array], names: Sequence[str], label: str) -> Any:
    ax = axes(ax, "time", label)
    lines = [line for values in curves for line in trace(ax, np.arange(len(values)) * dt, values, linewidth=0.8)]
    return legend(ax, lines, names)


def plot_residuals(estimate: Estimate, output: int, ax: Any) -> Any:
    plots = [plot_errors, plot_own_lags, plot_input_lags][: 2 + bool(estimate.record.inputs)]
    row = pyplot.subplots(len(plots), layout="constrained", figsize=(6.4, 6.4))[1] if ax is None else ax
    for place, plot in enumerate(plots):
        plot(estimate, output, row[place])
    return row


def plot_errors(estimate: Estimate, output: int, ax: Any) -> None:
    record, residuals = estimate.record, estimate.equations[output].residuals
    plot_signals(ax, record.dt, [residuals * record.frame[1][output]], [record.names[output]], "residual")


def _own_lags(estimate: Estimate, output: int) -> tuple[Array, Array]:
    """The residuals, and their autocorrelation from lag 0."""
    known = np.nan_to_num(estimate.equations[output].residuals)
    return known, _correlation(known, known, range(min(_LAGS, estimate.rows // 3) + 1))


def plot_own_lags(estimate: Estimate, output: int, ax: Any) -> None:
    own = _own_lags(estimate, output)[1]
    axes(ax, "lag", "autocorrelation").stem(range(1, len(own)), own[1:], basefmt=" ")
    ax.axhspan(*np.array([-1.96, 1.96]) / estimate.rows**0.5, color="grey", alpha=0.2, linewidth=0)


def plot_input_lags(estimate: Estimate, output: int, ax: Any) -> None:
    record, (known, own) = estimate.record, _own_lags(estimate, output)
    ax, lines = axes(ax, "lag of the input (feedback shows left of 0)", "correlation"), []
    lags = range(1 - len(own), len(own))
    for signal in record.centred[record.outputs :]:
        signal = signal - signal.mean()
        lines += ax.plot(lags, _correlation(known, signal, lags), ".-")
        # Bartlett's variance of a correlation between two coloured signals.
        spread = max(2 * own @ _correlation(signal, signal, range(len(own))) - 1, 0.0) / estimate.rows
        ax.axhspan(*np.array([-1.96, 1.96]) * spread**0.5, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
    legend(ax, lines, record.names[record.outputs :])


def _correlation(values: Array, earlier: Array, lags: range) -> Array:
    size, length = np.linalg.norm(values) * np.linalg.norm(earlier) or 1.0, len(values)
    return (
        np.array([values[max(k, 0) : length + min(k, 0)] @ earlier[max(-k, 0) : length - max(k, 0)] for k in lags])
        / size
    )


def plot_roots(poles: Array, zeros: Array, ax: Any) -> Any:
    ax, circle = axes(ax, "real part", "imaginary part"), np.exp(2j * np.pi * np.linspace(0, 1, 200))
    ax.plot(circle.real, circle.imag, color="grey", linewidth=0.5)
    lines = ax.plot(poles.real, poles.imag, "x") + ax.plot(zeros.real, zeros.imag, "o", fillstyle="none")
    ax.set_aspect("equal")
    return legend(ax, lines, ["poles", "zeros"])
