"""A model as difference equations, and its plots."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from estimo.inputs import Array
from estimo.lazy import pyplot
from estimo.results import axes, show, trace
from estimo.sysid.figures import Figures, Findings
from estimo.sysid.responses import legend
from estimo.sysid.system import System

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


def plot_residuals(figures: Figures | Findings, output: int, ax: Any) -> Any:
    plots: list[Any] = [plot_errors] * isinstance(figures, Findings)
    plots += [plot_own_lags, plot_input_lags][: 1 + bool(figures.u)]
    row = np.ravel(pyplot.subplots(len(plots), layout="constrained", figsize=(6.4, 6.4))[1]) if ax is None else ax
    for place, plot in enumerate(plots):
        plot(figures, output, row[place])
    return row


def plot_errors(figures: Findings, output: int, ax: Any) -> None:
    residuals = figures.estimate.equations[output].residuals * figures.estimate.record.frame[1][output]
    plot_signals(ax, figures.dt, [residuals], [figures.y.names[output]], "residual")


def plot_own_lags(figures: Figures | Findings, output: int, ax: Any) -> None:
    plot_autocorrelation(ax, figures.correlations.own[output, 1:], figures.rows)


def plot_input_lags(figures: Figures | Findings, output: int, ax: Any) -> None:
    found, lines = figures.correlations, []
    ax, reach = axes(ax, "lag of the input (feedback shows left of 0)", "correlation"), found.own.shape[1] - 1
    for values, spread in zip(found.cross[output], found.spread[output], strict=True):
        lines += ax.plot(range(-reach, reach + 1), values, ".-")
        ax.axhspan(-1.96 * spread, 1.96 * spread, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
    legend(ax, lines, figures.u.names if figures.u else ())


def plot_autocorrelation(ax: Any, values: Array, rows: int) -> None:
    """From lag 1, over the band that holds 95% of those of white noise."""
    axes(ax, "lag", "autocorrelation").stem(np.arange(len(values)) + 1, values, basefmt=" ")
    ax.axhspan(-1.96 / rows**0.5, 1.96 / rows**0.5, color="grey", alpha=0.2, linewidth=0)
    ax.locator_params("x", integer=True, min_n_ticks=1)


def plot_roots(poles: Array, zeros: Array, ax: Any) -> Any:
    ax, circle = axes(ax, "real part", "imaginary part"), np.exp(2j * np.pi * np.linspace(0, 1, 200))
    ax.plot(circle.real, circle.imag, color="grey", linewidth=0.5)
    near = zeros[np.abs(zeros) <= 4 * np.abs(poles).max(initial=1)]  # a far one would shrink the circle to a dot
    lines = ax.plot(poles.real, poles.imag, "x") + ax.plot(near.real, near.imag, "o", fillstyle="none")
    ax.set_aspect("equal")
    far = zeros.size - near.size
    return legend(ax, lines, ["poles", "zeros" + f" ({far} far outside)" * bool(far)])
