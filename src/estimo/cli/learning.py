"""What estimo fit does on held-out rows: it chooses a degree, and fits neighbours and classifiers."""

import json
from contextlib import suppress
from itertools import chain
from math import comb
from typing import TYPE_CHECKING, Any, NamedTuple

from estimo.cli.output import print_json
from estimo.errors import DataError, EstimoError, listing

if TYPE_CHECKING:
    from estimo.io.tables import TextTable

_MOST_DEGREE, _MOST_TERMS = 10, 300
_NEIGHBOURS = (1, 3, 5, 7, 11, 15, 21, 31, 45, 65)
_FLAGS = {"shrinkage=,": "--shrinkage,", "shared_cov=True": "--shared-cov"}


class Checks(NamedTuple):
    """The options --folds, --group and --cost."""

    folds: str | None
    groups: Any
    cost: str | None

    @property
    def are_given(self) -> bool:
        return any(option is not None for option in self)

    def options(self, usual_folds: str | None = None) -> dict[str, Any]:
        from estimo.learn import TimeOrdered

        folds: Any = usual_folds if self.folds is None and self.groups is None else self.folds
        if folds == "time":
            if self.groups is not None:
                raise DataError("--group cannot be used with --folds time. Give one of them.")
            folds = TimeOrdered()
        elif folds not in (None, "loo"):
            folds = whole_number(folds, "--folds", "loo or time")
        cost: Any = self.cost
        with suppress(ValueError):
            cost = json.loads(cost) if cost and cost.lstrip().startswith("[") else cost
        return {"folds": folds, "groups": self.groups, "cost": cost}


def whole_number(text: str, flag: str, other: str = "auto") -> int:
    try:
        return int(text)
    except ValueError:
        raise DataError(f"{flag} takes a whole number, or {other}, not {text!r}.") from None


def refuse_unused(method: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise DataError(f"--{name.replace('_', '-')} does not apply to --method {method}. Leave it out.")


def read_labels(table: "TextTable", name: str, drop: bool) -> Any:
    """A column of whole numbers, of other numbers, or else of words."""
    import polars as pl

    is_text = table.frame().schema.get(name) == pl.String
    labels = table.regressors([name], [name] * is_text, drop).to_series()
    if is_text:
        return labels.cast(pl.String)
    labels = labels.fill_nan(None)
    return labels.cast(pl.Int64) if ((labels == labels.round()) & (labels.abs() <= 2**53)).all() else labels


def read_targets(table: "TextTable", names: list[str], drop: bool) -> Any:
    try:
        return table.numbers(names, drop)
    except DataError as error:
        hint = " If it holds the labels of classes, pass --classify." * ("not a number" in str(error))
        raise DataError(f"{error}{hint}") from None


def switches(table: "TextTable", names: list[str]) -> list[str]:
    """The numeric columns with two values. They have no powers, so among others they must count as categories."""
    frame = table.frame()
    counts = {c.name: c.drop_nans().drop_nulls().n_unique() for c in frame if c.name in names and c.dtype.is_numeric()}
    return [name for name, count in counts.items() if count == 2 < max(counts.values())]


def choose_degree(X: Any, y: Any, checks: Checks, **options: Any) -> Any:
    """The lowest degree whose risk is within a standard error of the least."""
    from estimo.learn import least_squares, select

    count = sum(dtype.is_numeric() for dtype in getattr(X, "dtypes", ()))
    most = min(_MOST_TERMS, len(X) - 2)
    higher = [degree for degree in range(2, _MOST_DEGREE + 1) if count and comb(count + degree, degree) <= most]
    degrees = [0] * options["intercept"] + [1, *higher]
    # Leave-one-out draws nothing at random, but is quick only where nothing must be refitted.
    is_quick = options.keys().isdisjoint(["prior_cov", "instruments"]) and not any(b.adapts for b in options["basis"])
    options |= checks.options("loo" if is_quick else None)
    return select(least_squares, X, y, degree=degrees, rule="one_se", **options)


def validated(X: Any, y: Any, checks: Checks, **options: Any) -> dict[str, Any]:
    """The validation of a least-squares fit, if one was asked for."""
    from estimo import learn

    if not checks.are_given:
        return {}
    return {"validation": learn.cross_validate(learn.least_squares, X, y, **checks.options(), **options)}


def as_plain(judged: dict[str, Any]) -> dict[str, Any]:
    """The keys for JSON, among them the chosen setting."""
    found = {key: part if isinstance(part, str) else part.to_dict() for key, part in judged.items()}
    return (judged["selection"].best if "selection" in judged else {}) | found


def fit_predictor(
    table: "TextTable", X: Any, target: list[str], drop: bool, checks: Checks, options: Any, at: Any, as_json: bool
) -> None:
    """Fit neighbours if the `options` have k, and else Gaussian classes. Print the fit, and predict the rows `at`."""
    from estimo.results import Table, plain

    if classify := options.get("classify", True):
        y = _classes(table, target, drop)
    else:
        y = read_targets(table, target, drop)
        y = y.to_series() if y.width == 1 else y
    if not X.width:
        raise DataError(f"There is no column to predict {target[0]} from.")
    try:
        model, judged = _fit_and_judge(X, y, "drop" if drop else "raise", checks, options)
    except EstimoError as error:
        raise type(error)(_with_flags(error)) from None
    found = {} if at is None else {"at": at.rows(), "prediction": model.predict(at)}
    found |= {"probabilities": model.predict_proba(at)} if found and classify else {}
    if as_json:
        head = {"target": target if target[1:] else target[0], "method": "knn" if "k" in options else "gaussian"}
        print_json(head | model.to_dict() | as_plain(judged) | plain(found))
        return
    print(model, *judged.values(), sep="\n\n")
    if found:
        header = ["prediction", *(f"P({label})" for label in model.classes)] if classify else target
        parts = [part.reshape(len(at), -1).tolist() for part in list(found.values())[1:]]
        rows = [[listing(place), *chain(*cells)] for place, *cells in zip(found["at"], *parts, strict=True)]
        print("\n" + Table("Predictions", ["at", *header], rows).text())


def _classes(table: "TextTable", target: list[str], drop: bool) -> Any:
    if target[1:]:
        raise DataError("--classify takes one --target.")
    labels = read_labels(table, target[0], drop)
    if (count := labels.n_unique()) > max(len(labels) / 2, 5):
        raise DataError(f"{target[0]} has {count} values in {len(labels)} rows, too many to be the labels of classes.")
    return labels


def _fit_and_judge(X: Any, y: Any, missing: Any, checks: Checks, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The model, with the `selection` of its k, or its `validation`, or a `note` on why there is none."""
    from estimo import learn
    from estimo.learn.validation.data import Data

    learner: Any = learn.nearest_neighbors if "k" in options else learn.gaussian_classifier
    judging = checks.options() | {"missing": missing}
    if "k" in options and options["k"] in (None, "auto"):
        ks = [k for k in _NEIGHBOURS if k == 1 or k <= len(X) / 2]
        judging |= options | {"k": ks}
        chosen = learn.select(learner, X, y, **judging)
        return chosen.model, {"selection": chosen}
    options = options | ({"k": whole_number(options["k"], "--k")} if "k" in options else {})
    data = Data(X, y, {}, options.get("classify", True), missing)
    model = learner(data.X, data.y, **options)
    try:
        return model, {"validation": learn.cross_validate(learner, X, y, **judging, **options)}
    except EstimoError as error:
        if checks.are_given:
            raise
        return model, {"note": f"It could not be validated. {_with_flags(error)}"}


def _with_flags(error: EstimoError) -> str:
    message = str(error)
    for option, flag in _FLAGS.items():
        message = message.replace(option, flag)
    return message
