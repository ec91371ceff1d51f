"""The parts of what `estimo solve` reports. Each comes as plain data and as a table."""

from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import estimo as es
from estimo.assessment.figures import Assessment, with_error
from estimo.costs import absolute
from estimo.errors import EstimoError, NoClosedForm, ties
from estimo.estimate.estimator import Estimator
from estimo.model import problem_of
from estimo.results import Table, show

Part: TypeAlias = tuple[dict[str, Any], Table]
_RULES = ("mmse", "mad", "map", "ml", "lmmse")
_SECONDS = 2.0
"""For each assessment in numbers."""
_WIDEST_FORMULA = 60


class Setting(NamedTuple):
    """Where estimators are assessed."""

    truth: dict[str, Any]
    n: int | None


def _assessed(est: Estimator, cost: Any, setting: Setting) -> Assessment:
    with suppress(NoClosedForm):
        return es.assess(est, est.model, cost, *setting, exact=True)
    return es.assess(est, est.model, cost, *setting, time_limit=_SECONDS)


def _reason(error: EstimoError) -> str:
    return str(error).splitlines()[0].replace("at={", "--true {").replace("n=", "--length ")


def assessment(est: Estimator, setting: Setting) -> Part:
    try:
        found = _assessed(est, est.cost, setting)
    except EstimoError as error:
        return {"assessment": None}, Table(f"No assessment. {_reason(error)}", (), ())
    about = found.to_dict()
    figures = {name: about.pop(name) for name in (*found.figures, "error")}
    return figures | {"assessment": about}, found._table()


def comparison(chosen: Estimator, setting: Setting, x: Any) -> Part:
    """The chosen estimator beside the standard ones, under its own cost or else the absolute error."""
    model, labels = chosen.model, problem_of(chosen.model).labels
    cost = chosen.cost if chosen.rule in ("bayes", "constrained") else absolute
    rivals = [chosen] * (chosen.rule not in _RULES)
    for rule in _RULES:
        with suppress(EstimoError):
            rivals.append(chosen if rule == chosen.rule else getattr(es.estimate, rule)(model))
    entries, rows = [], []
    for est in rivals:
        entry, cells = _compared(est, cost, setting, x, len(labels))
        if any(cell != "-" for row in cells for cell in row):
            entries.append(entry)
            rows += [
                [est.rule + f": {label}" * (len(labels) > 1), *row] for label, row in zip(labels, cells, strict=True)
            ]
    header = ["rule", "first estimate", "bias", "mse", f"risk, {cost}", "formula"]
    kept = [place for place in range(len(header)) if any(row[place] != "-" for row in rows)]
    table = Table("The rules compared", [header[i] for i in kept], [[row[i] for i in kept] for row in rows])
    return {"comparison": entries}, table if len(entries) > 1 else Table("", (), ())


def _compared(
    est: Estimator, cost: Any, setting: Setting, x: Any, count: int
) -> tuple[dict[str, Any], list[list[str]]]:
    formulas = [None] * count if est.formula is None else np.ravel(np.array(est.formula, object))
    entry = {"rule": est.rule, "formula": None if est.formula is None else str(est.formula), "estimate": None}
    entry |= dict.fromkeys(["bias", "mse", "risk"])
    columns: list[Any] = [["-"] * count] * 4
    with suppress(EstimoError), ties():
        if x is not None:
            entry["estimate"] = est(x)
            columns[0] = map(show, np.ravel(entry["estimate"][0]))  # type: ignore[index]
    with suppress(EstimoError):
        found = _assessed(est, cost, setting)
        for place, name in enumerate(["bias", "mse", "risk"], 1):
            entry[name] = found.to_dict()[name]
            columns[place] = [with_error(*pair)[0] for pair in found.in_numbers(name)]
    texts = ["-" if formula is None else str(formula) for formula in formulas]
    columns.append([text if len(text) <= _WIDEST_FORMULA else "(long)" for text in texts])
    return entry, [list(row) for row in zip(*columns, strict=True)]
