"""The page of an identified system."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from markupsafe import Markup

from estimo.report import typesetting
from estimo.report.charts import Chart, shortened
from estimo.report.page import Block, Facts, Page, Verdict, p_value_table
from estimo.results import Table
from estimo.sysid import presenting
from estimo.sysid.consistency import INCONSISTENT, SOUND

_MOST_OUTPUTS, _CLOSE_UP = 4, 300
_KINDS = {"simulation": "simulation", "one_step": "one-step"}
_VERDICTS = {
    SOUND: Verdict("good", "The data give no evidence against the model."),
    INCONSISTENT: Verdict("bad", "The estimate is inconsistent: more data would not bring it to the truth."),
}
_UNDETERMINED = Verdict("doubtful", "Whether the estimate is consistent could not be determined.")


def identify_page(model: Any, records: Mapping[str, Any] | None = None, *, notes: Sequence[str] = ()) -> Page:
    """`records` are other data on which to try the model, by what they are called."""
    figures, table, consistency = model._figures, model._table(), model.consistency
    outputs, others = figures.y.names, dict(records or {})
    fits = {"these data": figures.fits} | {label: model._fits_on(record) for label, record in others.items()}
    records = ({"these data": model._estimate.record} if model._has_data else {}) | others
    facts: dict[str, Any] = {"rows": model.n, "poles": "stable" if model.stable else "unstable"}
    if len(outputs) == 1:
        facts |= {"noise sd": model.noise_variance**0.5}
        firsts = ((label, *next(iter(found.items()))) for label, found in fits.items() if found)
        facts |= {f"{_KINDS[kind]} fit to {label}": f"{fit:.4g}%" for label, kind, fit in firsts}
    answer: list[Block] = [*_equations(model), Facts(facts)]
    answer += [table._replace(title="Coefficients", notes=table.notes[: 1 + bool(model.dropped)])]
    trust: list[Block] = [_VERDICTS.get(consistency.verdict, _UNDETERMINED)._replace(reasons=consistency.reasons)]
    trust += p_value_table({test: [p] for test, p in consistency.p_values.items()})
    rows = [
        [f"{_KINDS[kind]}, {label}", *(f"{value:.4g}%" for value in np.atleast_1d(values))]
        for label in fits
        for kind, values in fits[label].items()
    ]
    trust += [Table("Fit to the output", ["", *outputs], rows, ["100% is perfect, and 0% no better than the mean."])]
    trust += [Verdict("plain", "Why this model", model.why)] * bool(model.why)
    notes = [*notes, *[f"Signals are drawn for the first {_MOST_OUTPUTS} outputs."] * (len(outputs) > _MOST_OUTPUTS)]
    return Page("identify", table.title.partition("\n")[0], answer, trust, [*_charts(model, records)], notes)


def _equations(model: Any) -> Iterator[Block]:
    def signal(name: str, lag: int) -> Markup:
        time = Markup("<mi>t</mi>") + (Markup("<mo>&minus;</mo><mn>{}</mn>").format(lag) if lag else "")
        return typesetting.name(name) + Markup('<mo stretchy="false">(</mo>{}<mo stretchy="false">)</mo>').format(time)

    for left, terms in presenting.balances(model._system, model._signals):
        factors = ((c, np.inf, Markup() if lag is None else signal(name, lag)) for c, name, lag in terms)
        yield typesetting.weighted_sum(signal(left, 0), factors)


def _charts(model: Any, records: Mapping[str, Any]) -> Iterator[Chart]:
    own, bands = model._figures, "The bands are pointwise 95% intervals."
    steps, how = (None, "simulated") if model.stable and own.u else (1, "predicted one step ahead")
    outputs = own.y.names[:_MOST_OUTPUTS]
    for label, record in records.items():
        draw = partial(_signals, record, model.dt, cache(partial(model._predicted, record, steps, model._system)))
        panels = len(outputs) + bool(own.u)
        yield Chart(f"Measured and {how}: {label}", partial(draw, None), "", panels, True)
        if record.length > 10 * _CLOSE_UP:
            yield Chart(f"The first {_CLOSE_UP} samples of that", partial(draw, _CLOSE_UP), "", panels, True)
    source = "" if own.u else " of the noise"
    yield Chart(f"Step response{source}", lambda ax: model.step_response().plot(ax), bands)
    yield Chart("Poles and zeros", model.plot_poles, "A stable model has every pole inside the unit circle.")
    yield Chart(f"Bode diagram{source}", lambda ax: model.frequency_response().plot(ax), bands, 2, True)
    for output, name in enumerate(outputs):
        suffix, about = f": {name}" * (len(outputs) > 1), (own, output)
        if model._has_data:
            yield Chart(f"Residuals{suffix}", partial(presenting.plot_errors, *about), "", 1, True)
        caption = "A good model stays within the band at 95% of the lags."
        yield Chart(f"Autocorrelation of the residuals{suffix}", partial(presenting.plot_own_lags, *about), caption)
        if own.u:
            yield Chart(f"Residuals against the inputs{suffix}", partial(presenting.plot_input_lags, *about), caption)


def _signals(record: Any, dt: float, predicted: Callable[[], Any], stop: int | None, column: Any) -> None:
    panels, measured, modelled = np.atleast_1d(column), record.y.values[:, :stop], predicted()[:stop].T
    for ax, name, *curves in zip(panels[:_MOST_OUTPUTS], record.y.names, measured, modelled, strict=False):
        presenting.plot_signals(ax, dt, curves, ["measured", "model"], shortened(name, 18))
    if record.u:
        presenting.plot_signals(panels[-1], dt, record.u.values[:, :stop], record.u.names, "input")
    for ax in panels:
        ax.label_outer()
