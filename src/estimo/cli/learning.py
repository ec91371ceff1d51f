"""What estimo fit does with its columns: it fits, judges the fit, and predicts."""

from contextlib import suppress
from functools import partial, reduce
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from estimo import learn
from estimo.cli.fit_data import Block, Loaded, Roles
from estimo.cli.fit_options import Checks, Gaussians, Knowledge, Neighbours, Terms, number, whole_number
from estimo.errors import DataError, EstimoError, listing
from estimo.results import Table, plain

if TYPE_CHECKING:
    from estimo.lstsq.diagnosis import Diagnosis
    from estimo.report import Page

_NEIGHBOURS = (1, 3, 5, 7, 11, 15, 21, 31, 45, 65)
_FLAGS = {"shrinkage=,": "--shrinkage,", "shared_cov=True": "--shared-cov"}


class Job(NamedTuple):
    data: Loaded
    roles: Roles
    checks: Checks
    at: list[str]
    has_page: bool
    client: Any

    @property
    def missing(self) -> Any:
        return "drop" if self.roles.drop else "raise"


class Answer(NamedTuple):
    model: Any
    fields: dict[str, Any]
    """Those of the JSON."""
    shown: list[Any]
    judged: list[Any]
    predictions: Table | None
    diagnosis: "Diagnosis | None" = None

    def page(self, job: Job, notes: list[str]) -> "Page":
        from estimo.report import Rows, fit_page

        rows: Any = job.data.start["X"], job.data.start["y"]
        if job.data.parts:
            gather = partial(_gathered, self.model if self.diagnosis else None, job.missing)
            rows = reduce(Rows.merge, job.data.each(gather))
        parts = {"diagnosis": self.diagnosis, "judged": self.judged, "predictions": self.predictions, "notes": notes}
        return fit_page(self.model, rows, **parts)  # type: ignore[arg-type]


def _gathered(fit: Any, missing: Any, block: Block) -> Any:
    """What a page draws of a block, with the residuals of a least-squares fit if there is one."""
    from estimo.learn.validation.overview import Reader
    from estimo.report import Rows

    data, rows = Reader(fit is None, missing).data(block | {"groups": None}), Rows()
    if data.rows:
        roots = 1.0 if data.weights is None else np.sqrt(data.weights) * data.heaviest
        rows.add(data.X, data.y, fit and ((data.truth - fit.predict(data.X)).T * roots).T)
    return rows


def regress(job: Job, terms: Terms, knowledge: Knowledge) -> Answer:
    arguments, at = job.data.arguments, _frame_at(job)
    columns = {name: value for name, value in arguments.items() if name != "groups"}
    known: Any = knowledge.options() | {"intercept": terms.intercept, "basis": terms.bases(), "missing": job.missing}
    judged: dict[str, Any] = {}
    if terms.degree == "auto":
        from estimo.cli.degree import fit_best_degree

        fit, judged["selection"] = fit_best_degree(job.data, job.checks, known)
    else:
        fit = learn.least_squares(**columns, **known)
        if job.checks.are_given:
            judged["validation"] = learn.cross_validate(
                learn.least_squares, **arguments, **job.checks.options(), **known
            )
    diagnosis = fit.diagnose(lags=knowledge.lags, **columns)
    found = {"error_kind": diagnosis.kind, "supported_stderr": diagnosis.stderr, "conf_int": diagnosis.conf_int()}
    predictions = None
    if at is not None:
        figures = {"prediction": fit.predict(at), "mean_interval": diagnosis.predict_interval(at, of="mean")}
        figures |= {"prediction_interval": diagnosis.predict_interval(at)} if diagnosis.has_even_noise else {}
        found, predictions = found | {"at": at.rows()} | figures, _interval_table(job, list(figures.values()))
    fields = fit.to_dict() | plain(found) | {"diagnosis": diagnosis.to_dict()} | _as_plain(judged)
    shown = [*judged.values(), diagnosis, *([predictions.text()] if predictions else [])]
    return Answer(fit, fields, shown, list(judged.values()), predictions, diagnosis)


def _interval_table(job: Job, figures: list[Any]) -> Table:
    targets = job.roles.targets
    labels = job.at if len(targets) == 1 else [f"{target}: {place}" for place in job.at for target in targets]
    cells = np.hstack([values.reshape(len(labels), -1) for values in figures])
    header = ["at", "prediction", "mean low", "mean high", "new row low", "new row high"][: 1 + cells.shape[1]]
    rows = [[label, *row] for label, row in zip(labels, cells, strict=True)]
    return Table("Predictions, with 95% intervals", header, rows)


def _frame_at(job: Job) -> pl.DataFrame | None:
    if not job.at:
        return None
    names, rows = job.roles.inputs, [[cell.strip() for cell in text.split(",")] for text in job.at]
    if not names or any(len(row) != len(names) for row in rows):
        raise DataError(f"--at takes a value for each input, with commas between them: {', '.join(names) or 'none'}.")
    columns = []
    for like, cells in zip(job.data.start["X"], zip(*rows, strict=True), strict=True):
        read: Any = number if like.dtype.is_numeric() else _complex_number if like.dtype == pl.Object else str
        if None in (values := list(map(read, cells))):
            raise DataError(f"--at gives {like.name} the value {cells[values.index(None)]!r}, which is not a number.")
        columns.append(pl.Series(like.name, values, pl.Object if like.dtype == pl.Object else None))
    return pl.DataFrame(columns)


def _complex_number(text: str) -> complex | None:
    with suppress(ValueError):
        return complex(text.replace("i", "j").replace(" ", ""))
    return None


def _as_plain(judged: dict[str, Any]) -> dict[str, Any]:
    """The keys for JSON, among them the chosen setting."""
    found = {key: part if isinstance(part, str) else part.to_dict() for key, part in judged.items()}
    return (judged["selection"].best if "selection" in judged else {}) | found


def learn_predictor(job: Job, settings: Neighbours | Gaussians) -> Answer:
    """Fit neighbours or Gaussian classes."""
    roles, at, y = job.roles, _frame_at(job), job.data.start["y"]
    if not roles.inputs:
        raise DataError(f"There is no column to predict {roles.targets[0]} from.")
    if roles.classify and (count := y.n_unique()) > max(len(y) / 2, 5):
        raise DataError(
            f"{roles.targets[0]} has {count} values in {len(y)} rows, too many to be the labels of classes."
        )
    try:
        model, judged, extra = _fit_and_judge(job, settings)
    except EstimoError as error:
        raise type(error)(_with_flags(error)) from None
    found, predictions = dict[str, Any](), None
    if at is not None:
        found = {"prediction": model.predict(at)} | (
            {"probabilities": model.predict_proba(at)} if roles.classify else {}
        )
        header = ["prediction", *(f"P({label})" for label in model.classes)] if roles.classify else roles.targets
        parts = [part.reshape(len(at), -1).tolist() for part in found.values()]
        rows = [[listing(place), *chain(*cells)] for place, *cells in zip(at.rows(), *parts, strict=True)]
        found, predictions = {"at": at.rows()} | found, Table("Predictions", ["at", *header], rows)
    method = "knn" if isinstance(settings, Neighbours) else "gaussian"
    fields = {"method": method} | model.to_dict() | _as_plain(judged) | plain(found)
    shown = [model, *judged.values(), *([predictions.text()] if predictions else [])]
    return Answer(model, fields, shown, [*judged.values(), *extra], predictions)


def _fit_and_judge(job: Job, settings: Neighbours | Gaussians) -> tuple[Any, dict[str, Any], list[Any]]:
    """The model; the `selection` of its k, its `validation` or a `note` on why it has none; and more for a page."""
    from estimo.learn.validation.calls import fit_usable

    arguments, judging = job.data.arguments | {"missing": job.missing}, job.checks.options()
    learner: Any = learn.gaussian_classifier
    if isinstance(settings, Gaussians):
        options: dict[str, Any] = {"shared_cov": settings.shared_cov, "shrinkage": settings.shrinkage or 0.0}
    else:
        learner, judging = learn.nearest_neighbors, judging | {"client": job.client}
        options = {"classify": job.roles.classify, "standardize": settings.standardize}
        if settings.k is None or settings.k == "auto":
            ks, judging = [k for k in _NEIGHBOURS if k == 1 or k <= job.data.rows / 2], judging | arguments | options
            chosen = learn.select(learner, k=ks, **judging)
            extra = [learn.cross_validate(learner, **judging, **chosen.best)] if job.has_page else []
            return chosen.model, {"selection": chosen}, extra
        options["k"] = whole_number(settings.k, "--k")
    model = fit_usable(learner, arguments["X"], arguments["y"], missing=job.missing, **options)
    try:
        return model, {"validation": learn.cross_validate(learner, **arguments, **judging, **options)}, []
    except EstimoError as error:
        if job.checks.are_given:
            raise
        return model, {"note": f"It could not be validated. {_with_flags(error)}"}, []


def _with_flags(error: EstimoError) -> str:
    message = str(error)
    for option, flag in _FLAGS.items():
        message = message.replace(option, flag)
    return message
