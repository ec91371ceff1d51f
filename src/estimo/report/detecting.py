"""The page of a detector."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from markupsafe import Markup

from estimo.detect.curves import roc
from estimo.detect.detector import Detector
from estimo.inputs import Array
from estimo.report import typesetting
from estimo.report.charts import Chart
from estimo.report.decisions import draw_classes, draw_confusion
from estimo.report.page import Block, Facts, Listing, Page, Verdict
from estimo.results import Table

_MOST_LISTED, _LONGEST_HEADLINE = 16, 100
_RATIO = Markup("<mi>L</mi><mo>=</mo><mi>log</mi><mspace width='0.2em'></mspace><mfrac>{}{}</mfrac>").format(
    *(
        Markup("<mrow><mi>p</mi><mo>(</mo><mi>x</mi><mo>&mid;</mo><mn>{}</mn><mo>)</mo></mrow>").format(h)
        for h in (1, 0)
    )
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
    rule = [sentence for sentence in sentences if sentence.startswith(("Decide", "With", "Follow"))]
    remarks, forms = [sentence for sentence in sentences if sentence not in rule], dict(_closed_forms(formulas or {}))
    risk = "probability of error" if detector._costs.counts_errors else "mean cost"
    facts = dict(zip(["false alarm", "detection", "miss", risk], figures.values(), strict=True))
    if len(" ".join(rule)) > _LONGEST_HEADLINE:
        rule, remarks = ["The rule"], sentences
    answer: list[Block] = [Verdict("plain", " ".join(rule), remarks)] if rule else [*remarks]
    answer += [*_test(detector), Facts(facts), *filter(None, [decisions])]
    if formulas is not None:
        rows = [[name, str(formula)] for name, formula in forms.items()]
        answer.append(Table("Closed forms", ["figure", "formula"], rows, ["None was found."] * (not rows)))
    if detector.method == "montecarlo":
        accuracy = Verdict("doubtful", "The probabilities come from sampling.", ["Each ± is 3.5 standard errors."])
    else:
        errors, shares = detector.error.confusion, np.ma.filled(detector.confusion, 0)
        relative = np.max(errors[shares > 0] / shares[shares > 0], initial=1e-15)
        bound = f"{int(-np.log10(relative))} digits" if relative < 1e-3 else f"within {errors.max():.1g}"
        accuracy = Verdict("plain", f"The probabilities are computed to {bound}.")
    accuracy = accuracy._replace(reasons=[*accuracy.reasons, "They hold as far as the hypotheses describe the data."])
    stated = detector.hypotheses._descriptions
    run: list[Block] = [Listing(f"Hypothesis {h}", text) for h, text in enumerate(stated[:_MOST_LISTED])]
    trust: list[Block] = [accuracy, table._replace(title="Each decision under each hypothesis")]
    return Page(
        "detect",
        title,
        answer,
        trust,
        [*_charts(detector, figures)],
        [*run, *notes],
        {str(formula): formula for formula in forms.values()},
    )


def _test(detector: Detector) -> Iterator[Block]:
    steps, level = detector._steps, detector.threshold
    if steps and level is not None and np.isfinite(level):
        below, above = steps.table[[0, -1]].argmax(axis=1)
        sign = Markup("<munderover><mo>≷</mo><mtext>decide {}</mtext><mtext>decide {}</mtext></munderover>")
        value = Markup("<mo>&minus;</mo>") * (level < 0) + typesetting.number(f"{abs(level):.8g}")
        yield typesetting.Formula([_RATIO + sign.format(below, above) + value])


def _closed_forms(formulas: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, formula in formulas.items():
        if name == "regions":
            yield from ((f"region of decision {decision}", own) for decision, own in enumerate(formula))
        elif name != "confusion" or "pd" not in formulas:
            yield name, formula


def _charts(detector: Detector, figures: Mapping[str, float | None]) -> Iterator[Chart]:
    rivals = detector._rivals
    if rivals.is_line:
        yield Chart("Densities and regions", detector.plot, "The shading is the decision.", 1, True)
    elif rivals.count == 2:
        draw = detector.plot if detector._steps else detector.hypotheses.plot
        yield Chart("The log-likelihood ratio under each hypothesis", draw, "From random draws.", 1, True)
    if detector.hypotheses.sample(1, 0).view(float).size == 2:
        yield Chart("Draws and regions", partial(_plane, detector), "The shading is the decision.")
    if rivals.count == 2:
        yield Chart("Operating characteristic", partial(_roc, detector, figures), "No rule lies above the curve.")
    shares = np.ma.filled(detector.confusion, np.nan)
    draw = partial(draw_confusion, entries=shares, shares=shares, labels=range(max(shares.shape)), word="hypothesis")
    yield Chart("Confusion", draw, "The probability of each decision under each hypothesis.")


def _plane(detector: Detector, ax: Any) -> None:
    """For two real observations, or a complex one."""
    stated, rivals = detector.hypotheses, detector._rivals
    draws = [stated.sample(max(1500 // len(stated), 10), h) for h in range(len(stated))]
    points, kind = np.concatenate(draws).view(float).reshape(-1, 2), draws[0].dtype

    def decide(grid: Array) -> Array:
        rows, decided = grid.view(kind), np.full(len(grid), -1)
        with np.errstate(all="ignore"):
            possible = rivals.logs(rows).max(axis=0) > -np.inf
        decided[possible] = detector(rows[possible].reshape(-1, *draws[0].shape[1:]), seed=0)
        return decided

    name = stated.observed[0]
    names = stated.observed if stated.observed[1:] else [f"{name}[0]", f"{name}[1]"]
    columns = dict(zip([f"Re {name}", f"Im {name}"] if kind.kind == "c" else names, points.T, strict=True))
    codes = np.arange(len(stated)).repeat(len(draws[0]))
    draw_classes(ax, columns, codes, [f"hypothesis {h}" for h in range(len(stated))], decide)


def _roc(detector: Detector, figures: Mapping[str, float | None], ax: Any) -> None:
    pfa, pd = figures["pfa"], figures["pd"]
    is_rare = pfa is not None and 0 < pfa < 0.02
    roc(detector.hypotheses).plot(ax, log=is_rare)
    if pfa is not None and pd is not None:
        ax.plot(pfa, pd, "o", color="C1", markersize=7, label="this rule", clip_on=False)
        if is_rare:
            ax.set_xlim(max(pfa / 1000, np.finfo(float).tiny), 1)
    ax.legend(loc="lower right")
