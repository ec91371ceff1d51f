"""The parts of what `estimo solve` reports. Each comes as plain data and as a table."""

import re
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import estimo as es
from estimo.assessment.figures import Assessment, with_error
from estimo.costs import absolute
from estimo.errors import EstimoError, NoClosedForm, ties
from estimo.estimate.estimator import Estimator
from estimo.estimate.optimal import BayesEstimator
from estimo.model import problem_of
from estimo.results import Table

Part: TypeAlias = tuple[dict[str, Any], Table]
_RULES = ("mmse", "mad", "map", "ml", "lmmse")
_SECONDS = 2.0
"""For each assessment in numbers."""
_WIDEST_FORMULA, _ACCURACY = 60, 1e-9


class Setting(NamedTuple):
    """Where estimators are assessed."""

    truth: dict[str, Any]
    n: int | None
    fitted: dict[str, Any]
    """Estimates from the data. They stand in for true values where there is no formula to hold them as symbols."""


def _exactly(est: Estimator, cost: Any, setting: Setting) -> Assessment | None:
    with suppress(NoClosedForm):
        return es.assess(est, est.model, cost, setting.truth, setting.n, exact=True)
    return None


def _in_numbers(est: Estimator, cost: Any, setting: Setting) -> Assessment:
    return es.assess(est, est.model, cost, setting.fitted | setting.truth, setting.n, time_limit=_SECONDS)


def _for_the_shell(message: str) -> str:
    message = re.sub(r"at=(\{.*\})?", "--true NAME=VALUE", message.splitlines()[0])
    message = re.sub(r"\bn=(?=[,. ])", "--length", message)
    return message.replace(", or see es.bayesian_bound", "").partition(" Raise time_limit")[0]


def assessment(est: Estimator, setting: Setting) -> Part:
    try:
        found = _exactly(est, est.cost, setting) or _in_numbers(est, est.cost, setting)
    except EstimoError as error:
        return {"assessment": None}, Table(f"No assessment: {_for_the_shell(str(error))}", (), ())
    about, table = found.to_dict(), found._table()
    figures = {name: about.pop(name) for name in (*found.figures, "error")}
    return figures | {"assessment": about}, table._replace(notes=[_for_the_shell(note) for note in table.notes])


def comparison(chosen: Estimator, setting: Setting, x: Any) -> Part:
    """The chosen estimator beside the standard ones, under its own cost or else the absolute error."""
    model, labels = chosen.model, problem_of(chosen.model).labels
    cost = chosen.cost if chosen.cost and chosen.cost.kind != "squared" else absolute
    rivals = [chosen] * (chosen.rule not in _RULES)
    for rule in _RULES:
        with suppress(EstimoError):
            rivals.append(chosen if rule == chosen.rule else getattr(es.estimate, rule)(model))
    found = [_compared(est, cost, setting, x) for est in rivals] if rivals[1:] else []
    found = [(entry, cells) for entry, cells in found if cells]
    unit = max((np.abs(entry["estimate"][0]).max() for entry, cells in found if "estimate" in cells), default=0)
    titles = {"estimate": "first estimate", "bias": "bias", "mse": "mse", "risk": f"risk, {cost}", "formula": "formula"}
    columns, rows = [name for name in titles if any(name in cells for _, cells in found)], []
    for entry, cells in found:
        if "estimate" in cells:
            cells["estimate"] = [v if isinstance(v, str) or abs(v) > _ACCURACY * unit else 0 for v in cells["estimate"]]
        for place, label in enumerate(labels):
            name = entry["rule"] + f": {label}" * (len(labels) > 1)
            rows.append([name, *(cells[column][place] if column in cells else "-" for column in columns)])
    table = Table("The rules compared" * bool(rows), ["rule", *(titles[name] for name in columns)], rows)
    return {"comparison": [entry for entry, _ in found]}, table


def _cell(text: str) -> str:
    return text if len(text) <= _WIDEST_FORMULA else "(long)"


def _compared(est: Estimator, cost: Any, setting: Setting, x: Any) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Plain data, and for each column that has any, a cell for each target."""
    entry: dict[str, Any] = {"rule": est.rule} | dict.fromkeys(["formula", "estimate", "bias", "mse", "risk"])
    cells: dict[str, list[Any]] = {}
    if est.formula is not None:
        texts = map(str, est.formula if est.formula.is_Matrix else [est.formula])
        entry["formula"] = str(est.formula)
        cells["formula"] = [*map(_cell, texts)]
    with suppress(EstimoError), ties():
        if x is not None:
            entry["estimate"] = est(x)
            cells["estimate"] = list(np.ravel(entry["estimate"][0]))
            if est.method == "montecarlo" and isinstance(est, BayesEstimator):
                stated = zip(cells["estimate"], np.ravel(est.error(x)[0]), strict=True)
                cells["estimate"] = [" ± ".join(with_error(*pair)) for pair in stated]
    sources: dict[str, Assessment] = {}
    with suppress(EstimoError):
        # The bias and the mean squared error can have formulas where the risk has none.
        exact = _exactly(est, cost, setting)
        plain = exact or _exactly(est, None, setting)
        if plain := plain or (_in_numbers(est, None, setting) if est.method == "gaussian" else None):
            sources = dict.fromkeys(["bias", "mse"], plain)
        sources = dict.fromkeys(["bias", "mse", "risk"], exact or _in_numbers(est, cost, setting)) | sources
    for name, found in sources.items():
        entry[name] = found.to_dict()[name]
        pairs = (with_error(*pair) for pair in found.in_numbers(name))
        cells[name] = [_cell(" ± ".join(filter(None, pair if found.trials else pair[:1]))) for pair in pairs]
    return entry, cells
