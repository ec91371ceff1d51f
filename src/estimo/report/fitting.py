"""The page of a fit to data: least squares, neighbours or classes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from estimo.learn.validation.results import Selection, Validation
from estimo.lstsq.background import LEVEL
from estimo.lstsq.columns import Columns
from estimo.lstsq.fit import Fit
from estimo.report import fit_charts, typesetting
from estimo.report.charts import Chart
from estimo.report.page import Block, Facts, Page, Verdict, p_value_table
from estimo.report.rows import Rows, as_array, as_table
from estimo.results import Result, Table

_MOST_TARGETS, _MOST_COMPARED = 4, 40


def fit_page(
    model: Any,
    data: Rows | tuple[Any, Any] | None = None,
    *,
    diagnosis: Any = None,
    judged: Iterable[Result | str] = (),
    predictions: Table | None = None,
    notes: Sequence[str] = (),
) -> Page:
    """`data` is what was fitted, whole or gathered. `judged` holds validations, selections and remarks on them."""
    judged = list(judged)
    validation = next((part for part in judged if isinstance(part, Validation)), None)
    rows = _gathered(model, *data, diagnosis, validation) if isinstance(data, tuple) else data
    rows, table = rows if rows and rows.count else None, model._table()
    held_out = [part for part in judged if isinstance(part, Validation | Selection)][:1]
    facts: dict[str, Any] = {"rows": int(model.counts.sum()) if hasattr(model, "counts") else model.n}
    answer, trust, title = list[Block](), list[Block](), table.title
    if isinstance(model, Fit):
        supported = diagnosis or model
        answer += _equations(model)
        table = supported._table()._replace(title="Coefficients", notes=table.notes)
        facts |= {"terms": len(model.names), "noise sd": model._noise_sd[0] if model._design.targets == 1 else None}
        facts |= {"noise sd": None} if model._about.is_weighted else {}
        trust += _examined(model, diagnosis)
    else:
        table = table._replace(title="")
        title = f"{', '.join(rows.targets)}: {title}" if rows else title
        facts |= {"classes": len(model.classes)} if hasattr(model, "classes") else {}
        facts |= {"neighbours": getattr(model, "k", None)}
        trust += [_held_out(part) for part in held_out] or [Verdict("doubtful", "It was not tried on held-out rows.")]
    facts |= {f"held-out risk ({part.cost})": part.risk for part in held_out}
    answer += [Facts(facts), table, *filter(None, [predictions])]
    trust += [part if isinstance(part, str) else part._table() for part in judged]
    charts = [*_charts(model, rows, diagnosis), *(chart for part in judged for chart in fit_charts.of_judged(part))]
    if rows and len(rows.targets) > _MOST_TARGETS:
        notes = [*notes, f"The plots are of the first {_MOST_TARGETS} targets."]
    return Page("fit", title, answer, trust, charts, notes)


def _gathered(model: Any, X: Any, y: Any, diagnosis: Any, validation: Validation | None) -> Rows:
    X, y, rows = as_table(X, len(y)), as_table(y, len(y)), Rows()
    labels = model._design.labels if isinstance(model, Fit) else model._features.labels
    X = X.select(X[name] for name in labels) if labels and hasattr(X, "columns") else X
    if diagnosis:
        used, residuals = diagnosis.rows, diagnosis.residuals
    elif validation and not isinstance(model, Fit) and not hasattr(model, "classes"):
        used = validation.rows
        residuals = as_array(y[used]) - validation.predictions.reshape(len(used), -1)
    else:
        used, residuals = np.flatnonzero(~(Columns(X, "X", True).gaps() | Columns(y, "y", True).gaps())), None
    rows.add(*((X, y) if len(used) == len(y) else (X[used], y[used])), residuals)
    return rows


def _equations(fit: Fit) -> Iterator[Block]:
    design = fit._design
    factors = [Markup()] * design.intercept + [_term(name, design.labels) for name in fit.names[design.intercept :]]
    # Where terms cancel, as powers of the year do, rounding each to its own standard error would spoil their sum.
    least = np.linalg.eigvalsh(np.nan_to_num(fit.correlation[:_MOST_COMPARED, :_MOST_COMPARED]))[0]
    spreads = fit.stderr * (least if least > 1e-14 else 1e-32) ** 0.5
    params, errors = (np.reshape(part, (len(factors), -1)).T for part in (fit.params, spreads))
    for target, *columns in zip(design.target_names[:_MOST_TARGETS], params, errors, strict=False):
        yield typesetting.weighted_sum(typesetting.name(target), zip(*columns, factors, strict=True))


def _term(text: str, inputs: Sequence[str] | None) -> Markup:
    """Powers of the inputs are raised, and any other term stays as it is written."""
    factors = [re.fullmatch(r"(.*?)(?:\^(\d+))?", part, re.DOTALL) for part in text.split("*")]
    pairs = [(found[1], found[2]) for found in factors if found]
    if text in (inputs or ()) or not all(base in inputs if inputs else base.isalnum() for base, _ in pairs):
        return _factor(text)
    raised = (typesetting.power(_factor(base, " " in base), n) if n else _factor(base) for base, n in pairs)
    return Markup("<mo>·</mo>").join(raised)


def _factor(text: str, is_open: bool = False) -> Markup:
    """In brackets if it could be read as arithmetic with its coefficient."""
    is_open |= bool(re.search(r"^[\d.]|[-+/]", re.sub(r"\([^()]*\)|\[[^][]*\]", "", text)))
    return Markup("<mrow><mo>(</mo>{}<mo>)</mo></mrow>" if is_open else "{}").format(typesetting.name(text))


def _examined(fit: Fit, diagnosis: Any) -> list[Block]:
    if diagnosis is None:
        reason = "The errors are classical: they hold for independent noise of constant variance."
        return [Verdict("doubtful", "The residuals were not examined.", [reason])]
    p_values = {test: np.atleast_1d(ps).tolist() for test, ps in diagnosis.p_values.items()}
    failed = {test for test, ps in p_values.items() if min(ps) < LEVEL}
    if "drift" in failed:
        verdict = Verdict("bad", "The model does not hold across the rows.")
    elif failed:
        verdict = Verdict("doubtful", "The residuals are not as plain least squares assumes.")
    elif p_values:
        verdict = Verdict("good", "The tests of the residuals find nothing against the model.")
    else:
        verdict = Verdict("plain", "The residuals could not be tested.")
    names = ["p-value"] if fit._design.targets == 1 else fit._design.target_names
    return [verdict._replace(reasons=diagnosis.reasons), *p_value_table(p_values, names)]


def _held_out(part: Validation | Selection) -> Verdict:
    error = f" ± {part.stderr:.2g}" if np.isfinite(part.stderr) else ""
    bias = ["As the least of several estimates, this is somewhat too low."] * isinstance(part, Selection)
    return Verdict(
        "plain", f"On rows that it had not seen, the mean cost ({part.cost}) is {part.risk:.4g}{error}.", bias
    )


def _charts(model: Any, rows: Rows | None, diagnosis: Any) -> Iterator[Chart]:
    if rows is None:
        yield Chart("Coefficients" if isinstance(model, Fit) else "The model", model.plot)
    elif hasattr(model, "classes"):
        yield fit_charts.of_classes(model, rows)
    else:
        for target in range(min(len(rows.targets), _MOST_TARGETS)):
            yield from fit_charts.Target(model, rows, diagnosis, target).charts()
