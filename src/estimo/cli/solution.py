"""The parts of what `estimo solve` reports. Each comes as plain data and as a table."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import estimo as es
import estimo.assessment.formulas  # before the fork, so that SymPy is loaded once
from estimo.assessment.evaluation import assess
from estimo.assessment.figures import Assessment, with_error
from estimo.cli.aside import aside
from estimo.costs import absolute, squared
from estimo.engines.batches import without_loading
from estimo.engines.problems.text import TextProblem
from estimo.errors import EstimoError, NoClosedForm, ties
from estimo.estimate.estimator import Estimator
from estimo.estimate.optimal import BayesEstimator
from estimo.model import problem_of
from estimo.results import Table

_RULES = ("mmse", "mad", "map", "ml", "lmmse")
_ASIDE = ("map", "ml", "lmmse")
"""They take about as long as the other two."""
_SECONDS = 2.0
"""For each assessment in numbers, in this process. A cluster runs all the trials."""
_WIDEST_FORMULA, _ACCURACY = 60, 1e-9
_Row = tuple[dict[str, Any], dict[str, list[Any]], dict[str, Assessment]]
"""Plain data, a cell for each target in each column that has any, and the assessments that they come from."""


class Part(NamedTuple):
    data: dict[str, Any]
    table: Table
    assessed: list[tuple[Estimator, Assessment | None]]


@dataclass(frozen=True)
class Setting:
    """Where estimators are assessed. Those with the same formula share their figures."""

    truth: dict[str, Any]
    n: int | None
    fitted: dict[str, Any]
    """Estimates from the data. They stand in for true values where there is no formula to hold them as symbols."""
    client: Any = None
    _known: dict[Any, Assessment | None] = field(default_factory=dict)

    def exactly(self, est: Estimator, cost: Any) -> Assessment | None:
        if (key := _key(est, cost, "exact")) not in self._known:
            self._known[key] = None
            with suppress(NoClosedForm):
                self._known[key] = assess(est, est.model, cost, self.truth, self.n, exact=True)
        return self._known[key]

    def in_numbers(self, est: Estimator, cost: Any) -> Assessment:
        if not (found := self._known.get(key := _key(est, cost, "numbers"))):
            at = self.fitted | self.truth
            where: dict[str, Any] = {"time_limit": _SECONDS} if self.client is None else {"client": self.client}
            found = self._known[key] = assess(est, est.model, cost, at, self.n, **where)
        return found


def _key(est: Estimator, cost: Any, route: str) -> tuple[Any, ...]:
    return est if est.formula is None else est.formula, str(cost or squared), route


def _for_the_shell(message: str) -> str:
    message = re.sub(r"at=(\{.*\})?", "--true NAME=VALUE", message.splitlines()[0])
    message = re.sub(r"\bn=(?=[,. ])", "--length", message)
    return message.replace(", or see es.bayesian_bound", "").partition(" Raise time_limit")[0]


@contextmanager
def parts(chosen: Estimator, setting: Setting, x: Any, estimate: Any) -> Iterator[Iterator[Part]]:
    """Each as soon as it is ready. Some rivals are begun at once. `estimate` is the chosen estimator's at x."""
    cost = chosen.cost if chosen.cost and chosen.cost.kind != "squared" else absolute
    problem, rivals = problem_of(chosen.model), [chosen] * (chosen.rule not in _RULES)
    for rule in _RULES:
        with suppress(EstimoError):
            rivals.append(chosen if rule == chosen.rule else getattr(es.estimate, rule)(chosen.model))
    rivals = rivals if rivals[1:] else []
    # Vectors are often simulated, and within a time limit each simulation should have all the cores.
    is_algebra = isinstance(problem, TextProblem) and problem.is_scalar
    away = [est for est in rivals if is_algebra and est is not chosen and est.rule in _ASIDE]

    def compare(some: list[Estimator]) -> list[_Row]:
        return [_compared(est, cost, setting, x, estimate if est is chosen else None) for est in some]

    def each(awaited: Callable[[], list[_Row]]) -> Iterator[Part]:
        yield _assessment(chosen, setting)
        here = [est for est in rivals if est not in away]
        rows = dict(zip(here + away, compare(here) + awaited(), strict=True))
        yield _comparison({est: rows[est] for est in rivals}, problem.labels, cost)

    with (
        without_loading() if is_algebra else nullcontext(),
        aside(partial(compare, away)) if away else nullcontext(list) as awaited,
    ):
        yield each(awaited)


def _assessment(est: Estimator, setting: Setting) -> Part:
    try:
        found = setting.exactly(est, est.cost) or setting.in_numbers(est, est.cost)
    except EstimoError as error:
        return Part({"assessment": None}, Table(f"No assessment: {_for_the_shell(str(error))}", (), ()), [])
    about, table = found.to_dict(), found._table()
    figures = {name: about.pop(name) for name in (*found.figures, "error")}
    table = table._replace(notes=[_for_the_shell(note) for note in table.notes])
    return Part(figures | {"assessment": about}, table, [(est, found)])


def _comparison(compared: dict[Estimator, _Row], labels: Sequence[str], cost: Any) -> Part:
    """The chosen estimator beside the standard ones, under its own cost or else the absolute error."""
    found, assessed = [], list[tuple[Estimator, Assessment | None]]()
    for est, (entry, cells, sources) in compared.items():
        if cells:
            found.append((entry, cells))
            assessed += [(est, sources.get(name)) for name in ("risk", "mse")]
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
    return Part({"comparison": [entry for entry, _ in found]}, table, assessed)


def _cell(text: str) -> str:
    return text if len(text) <= _WIDEST_FORMULA else "(long)"


def _compared(est: Estimator, cost: Any, setting: Setting, x: Any, estimate: Any) -> _Row:
    entry: dict[str, Any] = {"rule": est.rule} | dict.fromkeys(["formula", "estimate", "bias", "mse", "risk"])
    cells: dict[str, list[Any]] = {}
    if est.formula is not None:
        texts = map(str, est.formula if est.formula.is_Matrix else [est.formula])
        entry["formula"] = str(est.formula)
        cells["formula"] = [*map(_cell, texts)]
    with suppress(EstimoError), ties():
        if x is not None:
            entry["estimate"] = est(x) if estimate is None else estimate
            cells["estimate"] = list(np.ravel(entry["estimate"][0]))
            if est.method == "montecarlo" and isinstance(est, BayesEstimator):
                stated = zip(cells["estimate"], np.ravel(est.error(x)[0]), strict=True)
                cells["estimate"] = [" ± ".join(with_error(*pair)) for pair in stated]
    sources: dict[str, Assessment] = {}
    with suppress(EstimoError):
        # The bias and the mean squared error can have formulas where the risk has none.
        exact = setting.exactly(est, cost)
        plain = exact or setting.exactly(est, None)
        if plain := plain or (setting.in_numbers(est, None) if est.method == "gaussian" else None):
            sources = dict.fromkeys(["bias", "mse"], plain)
        sources = dict.fromkeys(["bias", "mse", "risk"], exact or setting.in_numbers(est, cost)) | sources
    for name, found in sources.items():
        entry[name] = found._plain(name)
        pairs = (with_error(*pair) for pair in found.in_numbers(name))
        cells[name] = [_cell(" ± ".join(filter(None, pair if found.trials else pair[:1]))) for pair in pairs]
    return entry, cells, sources
