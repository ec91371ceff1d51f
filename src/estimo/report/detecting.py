"""The page of a detector."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from markupsafe import Markup

from estimo.detect.curves import roc
from estimo.detect.detector import Detector
from estimo.report import typesetting
from estimo.report.charts import Chart, draw_confusion
from estimo.report.page import Block, Facts, Listing, Page, Verdict
from estimo.results import Table

_MOST_LISTED = 16
_SUBSCRIPTS = {"pfa": "FA", "pd": "D", "pm": "M"}
_RATIO = Markup("<mi>L</mi><mo>=</mo><mi>log</mi><mspace width='0.2em'></mspace><mfrac>{}{}</mfrac>").format(
    *(Markup("<mrow><mi>p</mi><mo>(</mo><mi>x</mi><mo>∣</mo><mn>{}</mn><mo>)</mo></mrow>").format(h) for h in (1, 0))
)


def detect_page(
    detector: Detector,
    formulas: Mapping[str, Any] | None = None,
    decisions: Table | None = None,
    notes: Sequence[str] = (),
) -> Page:
    """`formulas` are the closed forms, if they were looked for."""
    table, figures = detector._table(), detector._figures()
    title, *sentences = table.title.split("\n")
    risk = "probability of error" if detector._costs.counts_errors else "mean cost"
    facts = dict(zip(["false alarm", "detection", "miss", risk], figures.values(), strict=True))
    answer: list[Block] = [Verdict("plain", sentences[0], sentences[1:])] if sentences else []
    answer += [*_test(detector), Facts(facts), *_closed_forms(formulas), *filter(None, [decisions])]
    if detector.method == "montecarlo":
        accuracy = Verdict("doubtful", "The probabilities come from sampling.", ["Each ± is 3.5 standard errors."])
    else:
        accuracy = Verdict("good", f"The probabilities are computed to within {detector.error.confusion.max():.1g}.")
    accuracy = accuracy._replace(reasons=[*accuracy.reasons, "They hold as far as the hypotheses describe the data."])
    stated = detector.hypotheses._descriptions
    run: list[Block] = [Listing(f"Hypothesis {h}", text) for h, text in enumerate(stated[:_MOST_LISTED])]
    trust: list[Block] = [accuracy, table._replace(title="Each decision under each hypothesis")]
    return Page("detect", title, answer, trust, [*_charts(detector, figures)], [*run, *notes])


def _test(detector: Detector) -> Iterator[Block]:
    steps, level = detector._steps, detector.threshold
    if steps and level is not None and np.isfinite(level):
        below, above = steps.table[[0, -1]].argmax(axis=1)
        sign = Markup("<munderover><mo>≷</mo><mtext>decide {}</mtext><mtext>decide {}</mtext></munderover>")
        value = Markup("<mo>−</mo>") * (level < 0) + typesetting.number(f"{abs(level):.8g}")
        yield typesetting.Formula([_RATIO + sign.format(below, above) + value])


def _closed_forms(formulas: Mapping[str, Any] | None) -> Iterator[Block]:
    if formulas is not None and not formulas:
        yield "No closed form was found."
    for name, formula in (formulas or {}).items():
        left = typesetting.name("L" if name == "statistic" else name)
        if name in _SUBSCRIPTS:
            left = Markup("<msub><mi>P</mi><mtext>{}</mtext></msub>").format(_SUBSCRIPTS[name])
        if name == "regions":
            yield from (typesetting.equation(typesetting.name(f"region {d}"), own) for d, own in enumerate(formula))
        elif name != "confusion" or "pd" not in (formulas or {}):
            yield typesetting.equation(left, formula)


def _charts(detector: Detector, figures: Mapping[str, float | None]) -> Iterator[Chart]:
    rivals = detector._rivals
    if rivals.is_line:
        yield Chart("Densities and regions", detector.plot, "The shading is the decision.", 1, True)
    elif rivals.count == 2:
        draw = detector.plot if detector._steps else detector.hypotheses.plot
        yield Chart("The log-likelihood ratio under each hypothesis", draw, "From random draws.", 1, True)
    if rivals.count == 2:
        yield Chart("Operating characteristic", partial(_roc, detector, figures), "No rule lies above the curve.")
    shares = np.ma.filled(detector.confusion, np.nan)
    draw = partial(draw_confusion, entries=shares, shares=shares, labels=range(max(shares.shape)), word="hypothesis")
    yield Chart("Confusion", draw, "The probability of each decision under each hypothesis.")


def _roc(detector: Detector, figures: Mapping[str, float | None], ax: Any) -> None:
    pfa, pd = figures["pfa"], figures["pd"]
    is_rare = pfa is not None and 0 < pfa < 0.02
    roc(detector.hypotheses).plot(ax, log=is_rare)
    if pfa is not None and pd is not None:
        ax.plot(pfa, pd, "o", color="C1", markersize=7, label="this rule", clip_on=False)
        if is_rare:
            ax.set_xlim(max(pfa / 1000, np.finfo(float).tiny), 1)
    ax.legend(loc="lower right")
