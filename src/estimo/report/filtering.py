"""The pages of what runs over a file: an adaptive filter, or a saved result."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from markupsafe import Markup

from estimo.inputs import Array
from estimo.report.charts import Chart, shortened
from estimo.report.page import Block, Facts, Page, Verdict
from estimo.report.signals import Signals
from estimo.report.typesetting import Formula
from estimo.results import Result, Table, axes, show, trace

_MOST_SIGNALS, _MOST_BARS = 8, 20
_DESIRED, _ERROR = -3, -1
_SETTLED = 1.0
"""A change of the error's power, in dB, that counts as none."""
_CONVOLUTION = Markup(
    "<mtext>error</mtext>{n}<mo>=</mo><mi>d</mi>{n}<mo>&minus;</mo>"
    "<munderover><mo>∑</mo><mrow><mi>k</mi><mo>=</mo><mn>0</mn></mrow><mn>{last}</mn></munderover>"
    "{weight}<mi>x</mi><mrow><mo>(</mo><mi>n</mi><mo>&minus;</mo><mi>k</mi><mo>)</mo></mrow>"
)


def filter_page(
    adaptive: Any, signals: Signals, table: Table, *, rate: float | None = None, notes: Sequence[str] = ()
) -> Page:
    """`signals` are the inputs, then the desired signal, the output and the error, with their spectra."""
    overall, quarters = signals.decibels(1)[1][:, 0], signals.decibels(4)[1]
    facts = {"samples": signals.length, "error under the desired signal": _under(overall)}
    facts |= {"the same, in the last quarter": _under(quarters[:, -1])}
    weight = Markup("<msubsup><mi>w</mi><mi>k</mi><mtext>{}</mtext></msubsup>").format("T" * bool(adaptive.channels))
    rule = _CONVOLUTION.format(
        n=Markup("<mrow><mo>(</mo><mi>n</mi><mo>)</mo></mrow>"), last=adaptive.taps - 1, weight=weight
    )
    answer: list[Block] = [Formula([rule]), Facts(facts), table._replace(title="Weights at the end")]
    shown = [*range(len(signals.names))][-_MOST_SIGNALS:]
    charts = [
        Chart("Signals", partial(_signals, signals, shown, rate), _thinning(signals), len(shown), True),
        Chart("Learning curve", partial(_learning, signals, rate), "The gap between the curves is what is cancelled."),
        Chart("Spectra", partial(_spectra, signals, rate), "Welch's estimates, over the whole record."),
        *weight_charts(adaptive.weights, rate),
    ]
    return Page("filter", table.title, answer, [_settling(quarters), _summary(signals, "Signals")], charts, notes)


def _under(decibels: Array) -> str:
    desired, error = decibels[[_DESIRED, _ERROR]].tolist()
    return "no signal" if desired == -np.inf else "no error" if error == -np.inf else f"{desired - error:.1f} dB"


def _settling(quarters: Array) -> Verdict:
    reasons = [f"The error under the desired signal, by quarters: {', '.join(map(_under, quarters.T))}."]
    reasons += ["Each error is taken before its sample updates the weights, so overfitting cannot lower it."]
    with np.errstate(invalid="ignore"):
        gains = quarters[_DESIRED] - quarters[_ERROR]
        change = gains[-1] - gains[-2:][0]
    if np.isnan(gains[-1]):
        return Verdict("plain", "The record ends in silence.", reasons)
    if gains[-1] < -_SETTLED:
        return Verdict("bad", "At the end the filter adds more than it cancels.", reasons)
    if gains[-1] < _SETTLED:
        return Verdict("doubtful", "At the end the filter cancels little of the desired signal.", reasons)
    if abs(change) > _SETTLED:
        how = "still improving" if change > 0 else "getting worse"
        return Verdict("doubtful", f"The cancellation was {how} at the end, or the signals changed.", reasons)
    return Verdict("good", "The cancellation is steady over the second half.", reasons)


def apply_page(
    saved: Any, signals: Signals, *, counts: Mapping[Any, int] | None = None, notes: Sequence[str] = ()
) -> Page:
    """`signals` are the outputs that are numbers, and `counts` those of each decision."""
    own = saved._table() if isinstance(saved, Result) else Table(repr(saved), (), ())
    rows, shown = signals.length or sum((counts or {}).values()), range(min(len(signals.names), _MOST_SIGNALS))
    answer: list[Block] = [Facts({"rows": rows})]
    charts = []
    if counts:
        common = sorted(counts.items(), key=lambda pair: -pair[1])
        shares = [[label, count, f"{count / max(rows, 1):.2%}"] for label, count in common]
        answer.append(Table("Decisions", ["decision", "rows", "share"], shares))
        charts.append(Chart("Decisions", partial(_bars, dict(common[:_MOST_BARS]))))
    if signals.length and shown:
        answer.append(_summary(signals, "Outputs"))
        charts.insert(
            0, Chart("Outputs", partial(_signals, signals, shown, None), _thinning(signals), len(shown), True)
        )
    trust: list[Block] = [own]
    if hasattr(saved, "rule") and hasattr(saved, "formula"):
        from estimo.report.solving import equations  # it loads the engines, which a filter does not need

        trust = [own._replace(notes=()), *equations(saved)] if own.notes == saved._equations() else trust
    caveat = "These figures are those of the saved result. They hold as far as the new rows are like its data or model."
    return Page("apply", f"Applied: {own.title.splitlines()[0]}", answer, [caveat, *trust], charts, notes)


def _summary(signals: Signals, title: str) -> Table:
    rows = [[name, int(count), *rest] for name, (count, *rest) in zip(signals.names, signals.summary(), strict=True)]
    note = ["All but the rms are of the real parts."] * signals.is_complex
    return Table(title, ["", "values", "least", "mean", "greatest", "rms"], rows, note)


def _thinning(signals: Signals) -> str:
    is_long = len(signals.outline(0)[0]) < signals.length
    more = f"{_MOST_SIGNALS} of the {len(signals.names)} are drawn." * (len(signals.names) > _MOST_SIGNALS)
    return (
        "Real parts. " * signals.is_complex
        + "Each stretch is drawn from its least to its greatest value. " * is_long
        + more
    )


def _time(rate: float | None) -> str:
    return "time (s)" if rate else "sample"


def _frequency(rate: float | None) -> str:
    return f"frequency ({'Hz' if rate else 'cycles per sample'})"


def _signals(signals: Signals, columns: Sequence[int], rate: float | None, panels: Any) -> None:
    for place, (ax, column) in enumerate(zip(np.atleast_1d(panels), columns, strict=True)):
        x, y = signals.outline(column)
        axes(ax, _time(rate), shortened(signals.names[column], 18))
        ax.plot(x / (rate or 1), y, ".-" if len(x) <= 100 else "-", color=f"C{place}", linewidth=0.7)
        ax.label_outer()


def _learning(signals: Signals, rate: float | None, ax: Any) -> None:
    edges, powers = signals.decibels(min(200, signals.length // 16 + 1))
    x = (edges[1:] + edges[:-1]) / 2 / (rate or 1)
    lines = axes(ax, _time(rate), "power (dB)").plot(x, powers[[_DESIRED, _ERROR]].T, "." if len(x) < 3 else "-")
    ax.legend(lines, ["desired", "error"])


def _spectra(signals: Signals, rate: float | None, ax: Any) -> None:
    frequencies, levels = signals.spectra()
    shown = [_DESIRED, _ERROR, *range(min(len(signals.names) - 3, 3))]
    # For real signals the negative frequencies are folded in.
    levels = levels[shown].T + 10 * np.log10((1 if signals.is_complex else 2) / (rate or 1))
    lines = axes(ax, _frequency(rate), "power density (dB)").plot(frequencies * (rate or 1), levels, linewidth=1)
    ax.legend(lines, ["desired", "error", *(f"input {show(signals.names[column])}" for column in shown[2:])])


def weight_charts(weights: Array, rate: float | None = None) -> Iterator[Chart]:
    columns = weights.reshape(len(weights), -1)[:, :_MOST_SIGNALS]
    is_complex, each = weights.dtype.kind == "c", "There is a line for each input. " * (columns.shape[1] > 1)

    def impulse(ax: Any) -> None:
        look = {"marker": "o"} if len(columns) <= 64 else {"linewidth": 0.8}
        trace(axes(ax, "lag", "weight"), None, columns.real, **look)
        trace(ax, None, columns.imag[:, : columns.shape[1] * is_complex], ":", **look)

    def response(pair: Any) -> None:
        size = max(1024, 4 * len(columns))
        bins = np.arange(-size // 2 * is_complex, size // 2 + 1)
        frequencies, gains = bins / size * (rate or 1), np.fft.fft(columns, size, 0)[bins]
        with np.errstate(divide="ignore"):
            trace(axes(pair[0], "", "gain (dB)"), frequencies, 20 * np.log10(np.abs(gains)), linewidth=1)
        phase = np.degrees(np.unwrap(np.angle(gains), axis=0))
        trace(axes(pair[1], _frequency(rate), "phase in degrees"), frequencies, phase, linewidth=1)

    yield Chart("Weights", impulse, each + "The imaginary parts are dotted." * is_complex)
    yield Chart("Frequency response", response, each, 2)


def _bars(counts: Mapping[Any, int], ax: Any) -> None:
    axes(ax, "rows", "").barh(range(len(counts)), list(counts.values()), 0.6)
    ax.set_yticks(range(len(counts)), [shortened(label, 20) for label in counts])
    ax.invert_yaxis()
