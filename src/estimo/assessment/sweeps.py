"""Assessing estimators over a range of one parameter, or of the length of the record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimo.assessment.bounds import bayesian_bound
from estimo.assessment.consistency import Consistency, judge
from estimo.assessment.evaluation import BIASED, RANDOM_TARGET, TimeLimit, assess, describe
from estimo.assessment.figures import Assessment, with_error
from estimo.costs import CostLike
from estimo.engines.expectation.averages import TRIALS
from estimo.engines.expectation.experiment import constants_of
from estimo.engines.problems.text import TextProblem
from estimo.errors import DataError, EstimoError
from estimo.estimate.estimator import Estimator
from estimo.inputs import Array, as_numbers, read_only
from estimo.model import Model, problem_of
from estimo.results import Result, Table, axes, literal_legend, plain

_MOST_VALUES, _SECONDS = 1000, 10.0
_MARKERS = "osD^vP"


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(Result):
    """Assessments over a range. Arrays have a row for each value, and a column for each component of the target."""

    over: str
    """The name that varies, or "n" for the length of the record."""
    values: Array
    """In the order given, which is that of the rows."""
    assessments: Mapping[str, Sequence[Assessment]]
    """By the label of the estimator."""
    bound: Array
    """The Cramér-Rao bound, or for a random target the Bayesian one. NaN where none applies."""
    bound_name: str
    """Which of those two `bound` is."""
    setting: str
    """The true values and the length that stay fixed, in words."""
    notes: Sequence[str]
    """Those of the assessments, each once."""

    def _figure(self, label: str, name: str, part: str = "figures") -> Array:
        found = (getattr(assessment, part)[name] for assessment in self.assessments[label])
        return read_only(np.array([np.nan if value is None else value for value in found]))

    @property
    def _first(self) -> Assessment:
        return next(iter(self.assessments.values()))[0]

    @property
    def mse(self) -> dict[str, Array]:
        """The mean squared errors, by the label of the estimator."""
        return {label: self._figure(label, "mse") for label in self.assessments}

    @property
    def error(self) -> dict[str, Array]:
        """A bound on the error of each mean squared error."""
        return {label: self._figure(label, "mse", "error") for label in self.assessments}

    @property
    def consistency(self) -> dict[str, Consistency]:
        """A verdict on each estimator, with its reason. It is empty unless the sweep is over n."""
        labels, wanted = self._first.labels, [(name, part) for name in ("mse", "bias") for part in ("figures", "error")]
        return {
            label: judge(self.values, labels, *(self._figure(label, *which) for which in wanted))
            for label in (self.assessments if self.over == "n" else ())
        }

    def to_dict(self) -> dict[str, Any]:
        verdicts = {label: found._asdict() for label, found in self.consistency.items()}
        each = {label: [one.to_dict() for one in row] for label, row in self.assessments.items()}
        figures = {"values": self.values, "mse": self.mse, "error": self.error, "bound": self.bound}
        return {
            "over": self.over,
            **plain(figures),
            "consistency": verdicts,
            "notes": list(self.notes),
            "assessments": each,
        }

    def _columns(self, values: Array) -> Array:
        return values.reshape(len(self.values), -1).T

    def _name(self, label: str, target: str) -> str:
        return f"{label}, {target}" if self.bound.ndim > 1 else label

    def _table(self) -> Table:
        header, rows = [self.over], [[format(value, ".8g")] for value in self.values]
        parts = self.mse, self.error
        for place, target in enumerate(self._first.labels):
            for label in self.assessments:
                header += [self._name(label, target), "±"]
                mse, error = (self._columns(part[label])[place] for part in parts)
                for row, pair in zip(rows, zip(mse, error, strict=True), strict=True):
                    row += with_error(*pair)
            header.append(self._name(self.bound_name, target))
            for row, bound in zip(rows, self._columns(self.bound)[place], strict=True):
                row.append(with_error(bound, 0)[0])
        notes = [f"{label}: {found.verdict}. {found.reason}" for label, found in self.consistency.items()]
        return Table(
            f"Mean squared error for {', '.join(self._first.labels)}{self.setting}", header, rows, [*notes, *self.notes]
        )

    def plot(self, ax: Any = None, target: str | None = None) -> Any:
        """Draw each mean squared error with its error bar beside the bound, for one component of the target or all."""
        labels = self._first.labels
        if target not in (None, *labels):
            raise DataError(f"target must be one of {', '.join(labels)}, not {target!r}.")
        ax, order = axes(ax, self.over, "mean squared error"), np.argsort(self.values)
        values, parts = self.values[order], (self.mse, self.error)
        for place in (place for place, name in enumerate(labels) if target in (None, name)):
            for number, label in enumerate(self.assessments):
                mse, error = (self._columns(part[label])[place, order] for part in parts)
                shown = np.isfinite(error) & (mse > 0)
                name = self._name(label, labels[place]) + " (infinite where absent)" * bool(np.isinf(mse).any())
                style = {"marker": _MARKERS[number % len(_MARKERS)], "markersize": 4, "capsize": 3}
                ax.errorbar(values, np.where(shown, mse, np.nan), np.where(shown, error, 0), label=name, **style)
            if np.isfinite(bound := self._columns(self.bound)[place, order]).any():
                dashes = (0, (6 / (place + 1), 2))
                ax.plot(
                    values,
                    bound,
                    color="black",
                    linestyle=dashes,
                    zorder=3,
                    label=self._name(self.bound_name, labels[place]),
                )
        is_wide = values[0] > 0 and values[-1] >= (4 if self.over == "n" else 20) * values[0]
        ax.set(xscale="log" if is_wide else "linear", yscale="log")
        ax.grid(alpha=0.3)
        literal_legend(ax)
        return ax


def sweep(
    est: Any,
    model: Model,
    over: str,
    values: Any,
    *,
    at: Mapping[str, Any] | None = None,
    n: int | None = None,
    cost: CostLike | None = None,
    trials: int = TRIALS,
    seed: Any = 0,
    method: str | None = None,
    time_limit: TimeLimit = "auto",
    client: Any = None,
) -> Sweep:
    """Assess an estimator, or a mapping from labels to estimators, at each of the `values` of the name `over`.

    That is a parameter, a random target, a constant, or "n" for the length of the record. The optimal estimators of
    this model are built anew for each value of a constant. The other arguments are those of `assess`, but
    the "auto" time limit in this process is 10 seconds for each assessment.
    """
    problem, points = problem_of(model), as_numbers(values, "values").copy()
    if not isinstance(over, str):
        raise DataError('Name what to sweep and then list its values, as in es.sweep(est, model, "n", [4, 16, 64]).')
    if points.ndim != 1 or points.dtype.kind not in "iuf" or not 1 <= len(points) <= _MOST_VALUES:
        raise DataError(f"values must be a list of 1 to {_MOST_VALUES:,} real numbers.")
    if not isinstance(at, Mapping | None) or (isinstance(est, Mapping) and not est):
        raise DataError("at must map names to values, and there must be an estimator to assess.")
    if method == "exact":
        raise DataError("A sweep is in numbers. Leave method out, or use es.assess(..., exact=True) for a formula.")
    spec = problem.spec if isinstance(problem, TextProblem) else None
    is_length = over == "n" and not (spec and over in (*spec.members, *constants_of(spec)))
    if is_length and (points % 1).any():
        raise DataError("The values of n must be whole numbers. Round them.")
    fixed = {name: value for name, value in (at or {}).items() if name != over}
    limit = _SECONDS if time_limit == "auto" and client is None else time_limit
    rows: dict[str, list[Assessment]] = {}
    bounds, notes, bound_name = [], list[str](), "Cramér-Rao bound"
    for value in points.tolist():
        length, label = int(value) if is_length else n, None
        try:
            here = model if is_length else _with_constant(model, over, value)
            truth = fixed if is_length or here is not model else fixed | {over: value}
            for label, one in est.items() if isinstance(est, Mapping) else [(None, est)]:
                one = _rebuilt(one, model, here)
                found = assess(
                    one, here, cost, truth, length, trials, seed, method=method, time_limit=limit, client=client
                )
                rows.setdefault(found.estimator if label is None else str(label), []).append(found)
                notes += [note for note in found.notes if note not in (BIASED, RANDOM_TARGET)]
        except EstimoError as error:
            raise type(error)(f"At {over} = {value:g}{f', for {label}' * bool(label)}: {error}") from None
        bounds.append(np.full(np.shape(found.mse), np.nan if found.crb is None else found.crb))
        if RANDOM_TARGET in found.notes:
            bound_name = "Bayesian bound"
            try:
                bounds[-1].flat[:] = bayesian_bound(here, truth, length).diagonal().real
            except EstimoError as error:
                notes.append(str(error))
    assessments = {label: tuple(row) for label, row in rows.items()}
    setting = describe({name: np.asarray(value) for name, value in fixed.items()}, None if is_length else n)
    bound = read_only(np.array(bounds))
    return Sweep(over, read_only(points), assessments, bound, bound_name, setting, tuple(dict.fromkeys(notes)))


def _with_constant(model: Model, name: str, value: float) -> Model:
    """The model with another value for one of its constants. If the name is none, the model itself."""
    problem = problem_of(model)
    if not (isinstance(problem, TextProblem) and name in problem.spec.constants):
        return model
    return Model(problem.spec.text, problem.target_names, problem.observed, constants_of(problem.spec) | {name: value})


def _rebuilt(est: Any, model: Model, changed: Model) -> Any:
    if changed is model or not isinstance(est, Estimator) or est.model is not model or est.rule == "constrained":
        return est
    return est._rebuilt(changed)
