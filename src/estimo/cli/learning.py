"""What estimo fit does on held-out rows: it chooses a degree, and fits neighbours and classifiers."""

from math import comb
from typing import TYPE_CHECKING, Any, NamedTuple

from estimo.errors import DataError, EstimoError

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
        return {"folds": folds, "groups": self.groups, "cost": self.cost}


def whole_number(text: str, flag: str, other: str = "auto") -> int:
    try:
        return int(text)
    except ValueError:
        raise DataError(f"{flag} takes a whole number, or {other}, not {text!r}.") from None


def refuse_unused(purpose: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise DataError(f"--{name.replace('_', '-')} does not apply to {purpose}. Leave it out.")


def read_labels(table: "TextTable", name: str, drop: bool) -> Any:
    """A column of whole numbers, of other numbers, or else of words."""
    import polars as pl

    is_text = table.frame().schema.get(name) == pl.String
    labels = table.regressors([name], [name] * is_text, drop).to_series()
    if is_text:
        return labels.cast(pl.String)
    labels = labels.fill_nan(None)
    return labels.cast(pl.Int64) if ((labels == labels.round()) & (labels.abs() <= 2**53)).all() else labels


def choose_degree(X: Any, y: Any, checks: Checks, **options: Any) -> Any:
    """The lowest degree whose risk is within a standard error of the least."""
    from estimo.learn import least_squares, select

    count = sum(dtype.is_numeric() for dtype in getattr(X, "dtypes", ()))
    most = min(_MOST_TERMS, len(X) - 2)
    higher = [degree for degree in range(2, _MOST_DEGREE + 1) if count and comb(count + degree, degree) <= most]
    degrees = [0] * options["intercept"] + [1, *higher]
    return select(least_squares, X, y, degree=degrees, rule="one_se", **checks.options("loo"), **options)


def fit_predictor(X: Any, y: Any, checks: Checks, method: str, k: str | None, **options: Any) -> dict[str, Any]:
    """The `model`, with the `selection` of its k or else its `validation`, or a `note` on why there is none."""
    from estimo import learn
    from estimo.learn.validation.data import Data

    if options["classify"] and y.n_unique() > max(len(y) / 2, 5):
        raise DataError(f"{y.name} has {y.n_unique()} values in {len(y)} rows: too many for classes. Drop --classify.")
    learner = learn.nearest_neighbors if method == "knn" else learn.gaussian_classifier
    try:
        if method == "knn" and k in (None, "auto"):
            ks = [each for each in _NEIGHBOURS if each == 1 or each <= len(X) / 2]
            chosen = learn.select(learner, X, y, k=ks, **checks.options(), **options)
            return {"model": chosen.model, "selection": chosen}
        options |= {} if k is None else {"k": whole_number(k, "--k")}
        data = Data(X, y, {}, options["classify"], options["missing"])
        spent = ("missing",) if method == "knn" else ("missing", "classify")
        model = learner(data.X, data.y, **{name: value for name, value in options.items() if name not in spent})
    except EstimoError as error:
        raise type(error)(_with_flags(error)) from None
    try:
        return {"model": model, "validation": learn.cross_validate(learner, X, y, **checks.options(), **options)}
    except EstimoError as error:
        if checks.are_given:
            raise type(error)(_with_flags(error)) from None
        return {"model": model, "note": f"It could not be validated. {_with_flags(error)}"}


def _with_flags(error: EstimoError) -> str:
    message = str(error)
    for option, flag in _FLAGS.items():
        message = message.replace(option, flag)
    return message
