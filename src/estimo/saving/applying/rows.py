"""The tasks in which each row stands alone: estimates, decisions, predictions and classes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from estimo.errors import EstimoError, NoEstimate
from estimo.inputs import Array
from estimo.io.tables import Table
from estimo.lazy import LazyModule
from estimo.lstsq.columns import default_names
from estimo.saving.applying.tasks import Block, Needs, Outputs, Settings, Task, blame, named_outputs

_estimate = LazyModule("estimo.estimate")


def _spelt_as(levels: Sequence[str], words: pl.Series) -> pl.Series:
    """1.0 for the level 1, as pandas writes codes once one is missing."""
    return words.replace({f"{level}.0": level for level in levels if level.isdecimal() and f"{level}.0" not in levels})


class Rows(Task):
    """`compute` gets the complete rows: as an array, or as a frame if some columns are `categories`."""

    def __init__(self, needs: Needs, compute: Callable[[Any], Outputs], *uses: str, counted: str | None = None) -> None:
        self.needs, self._compute, self.uses, self.counted = needs, compute, uses, counted
        self.categories: Mapping[int, Sequence[str]] = {}

    def _read(self, table: Table, columns: Sequence[str]) -> tuple[Any, Array]:
        words = [columns[j] for j in self.categories]
        values = table.array([name for name in columns if name not in words], True)
        known = np.asarray(~np.isnan(values).any(axis=1))
        if not words:
            return values if known.all() else values[known], known
        frame = table.regressors(columns, words, True).select(columns)
        frame.columns = list(self.needs.names)
        for j, levels in self.categories.items():
            frame.replace_column(j, _spelt_as(levels, frame[:, j].cast(pl.String)))
            known &= frame[:, j].is_not_null().to_numpy()
        return frame.filter(known), known

    def prepare(self, table: Table, columns: Sequence[str]) -> Block:
        rows, known = self._read(table, columns)
        try:
            return Block(self._compute(rows), table.height - len(rows), None if known.all() else known)
        except EstimoError as error:
            self._compute(rows[:0])  # a refusal that is about no row
            raise blame(self._compute, rows, lambda row: table.place(np.flatnonzero(known)[row]), error) from None

    def finish(self, prepared: Block) -> Block:
        return prepared


def _observed(problem: Any, features: Any = None) -> Needs:
    """Model text names its observations, but a lone x may go by any name."""
    if features := features or getattr(problem, "features", None):
        return Needs(features.names, bool(features.labels))
    if not hasattr(problem, "spec"):
        return Needs([f"x[{j}]" for j in range(problem.shapes.x[0])] if problem.shapes.x else ["x"])
    spec, names = problem.spec, list[str]()
    for name in problem.variables:
        length = spec.lengths.get(spec.groups[name]) if name in spec.groups else None
        names += [name.replace("[k]", f"[{k}]") for k in range(length)] if length else [name]
    return Needs(names, len(problem.observed) > 1)


def _arranged(problem: Any, rows: Array) -> Array:
    is_scalar = problem.is_scalar if hasattr(problem, "spec") else not problem.shapes.x
    return rows[:, 0] if is_scalar else np.ascontiguousarray(rows)


def _estimates(est: Any, rows: Array) -> Outputs:
    return named_outputs("estimate", est._problem.labels, est(_arranged(est._problem, rows)))


def estimates(est: Any, _: Settings) -> Task:
    return Rows(_observed(est._problem), partial(_estimates, est))


def _summaries(model: Any, level: float, rows: Array) -> Outputs:
    posterior, labels = model.posterior(_arranged(model._problem, rows)), model._problem.labels
    found = {name: np.full((len(rows), len(labels)), np.nan) for name in ("mean", "sd")}
    with suppress(NoEstimate):  # heavy tails leave these empty, and the rest stands
        found["mean"] = posterior.mean()
        found["sd"] = posterior.std()
    found["median"], (found["low"], found["high"]) = posterior.median(), np.moveaxis(posterior.interval(level), -1, 0)
    return {
        key: column for word, values in found.items() for key, column in named_outputs(word, labels, values).items()
    }


def posteriors(model: Any, settings: Settings) -> Task:
    if not hasattr(model, "posterior"):
        return estimates(_estimate.lmmse(model), settings)
    return Rows(_observed(model._problem), partial(_summaries, model, settings.coverage), "level")


def _by_label(labels: Any, odds: Array) -> Outputs:
    return {f"p_{label}": column for label, column in zip(labels, odds.T, strict=True)}


def _rivals(found: Any) -> Needs:
    return _observed(found._rivals.space, getattr(found._rivals, "features", None))


def _odds(hypotheses: Any, rows: Array) -> Outputs:
    odds = hypotheses.posterior(_arranged(hypotheses._rivals.space, rows))
    return _by_label(range(odds.shape[1]), odds)


def _decisions(detector: Any, rows: Array) -> Outputs:
    """Where lots are drawn, the chances stand in for the decisions."""
    x = _arranged(detector._rivals.space, rows)
    found = {"decision": detector(x) if detector._outcomes is not None else detector._odds(detector._rivals.observe(x))}
    return found | ({"statistic": detector.statistic(x)} if detector._rivals.count == 2 else {}) | _odds(detector, rows)


class Deciding(Rows):
    """Lots are drawn in the order of the rows from one generator, so that blocks and workers change nothing."""

    def __init__(self, detector: Any, settings: Settings) -> None:
        super().__init__(_rivals(detector), partial(_decisions, detector), "seed", counted="decision")
        self.width = 2 + detector._rivals.count + detector._costs.decisions
        self._rng = np.random.default_rng(settings.seed or 0)

    def finish(self, prepared: Block) -> Block:
        from estimo.detect.detector import draw_decisions

        if (odds := prepared.outputs["decision"]).ndim > 1:
            prepared.outputs["decision"] = draw_decisions(odds, np.arange(len(odds)), self._rng)
        return prepared


def _tested(test: Any, rows: Array) -> Outputs:
    statistic = test.statistic(_arranged(test._space, rows))
    return {"decision": (statistic > test.threshold) * 1, "statistic": statistic}


def _predictions(judged: Any, fit: Any, level: float, of: str, rows: Any) -> Outputs:
    labels, (low, high) = fit._design.target_names, np.moveaxis(judged.predict_interval(rows, level, of), -1, 0)
    prefix = "mean_" * (of == "mean")
    found = named_outputs("prediction", labels, fit.predict(rows))
    return found | named_outputs(prefix + "low", labels, low) | named_outputs(prefix + "high", labels, high)


def predictions(judged: Any, settings: Settings) -> Task:
    """Where the noise differs from row to row, that of a new one is unknown, and the limits are those of the mean."""
    fit = getattr(judged, "_fit", judged)
    design, is_even = fit._design, not fit._about.is_weighted if judged is fit else judged.has_even_noise
    needs = Needs(design.labels or default_names("x", design.inputs, design.flat_x), bool(design.labels))
    task = Rows(
        needs, partial(_predictions, judged, fit, settings.coverage, "observation" if is_even else "mean"), "level"
    )
    task.categories, task.width = design.levels or {}, 5 * design.targets
    return task


def _learned(model: Any, rows: Array) -> Outputs:
    if hasattr(model, "classes"):
        return {"class": model.predict(rows)} | _by_label(model.classes.tolist(), model.predict_proba(rows))
    found = model.predict(rows)
    return named_outputs("prediction", default_names("y", found.shape[-1], found.ndim == 1), found)


def learned(model: Any, _: Settings) -> Task:
    classes = getattr(model, "classes", ())
    task = Rows(_observed(None, model._features), partial(_learned, model), counted="class" if len(classes) else None)
    task.width += len(classes)
    return task


def odds(hypotheses: Any, _: Settings) -> Task:
    task = Rows(_rivals(hypotheses), partial(_odds, hypotheses))
    task.width += len(hypotheses)
    return task


# By kind, or else by the family of kinds.
TASKS: dict[str, Callable[[Any, Settings], Task]] = {
    "models": posteriors,
    "joint_density": posteriors,
    "estimators": estimates,
    "hypotheses": odds,
    "detectors": Deciding,
    "glrt": lambda test, _: Rows(_observed(test._space), partial(_tested, test), counted="decision"),
    "fits": predictions,
    "learners": learned,
}
