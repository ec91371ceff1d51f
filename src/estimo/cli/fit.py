"""estimo fit."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from estimo.cli import learning
from estimo.cli.output import AsJson, print_json
from estimo.errors import DataError

if TYPE_CHECKING:
    from estimo.io.tables import TextTable
    from estimo.lstsq import Fit
    from estimo.lstsq.diagnosis import Diagnosis
    from estimo.results import Table

EXAMPLES = """\b
Examples:
  estimo fit calibration.csv --target y
  estimo fit calibration.csv --target y --input x --degree 3 --json
  estimo fit decay.csv --target y --term "exp(-t/2)" --noise-sd error --at 10
  estimo fit calibration.csv --target y --degree auto
  estimo fit returns.csv --target kind --classify --method knn"""


class Missing(StrEnum):
    RAISE = "raise"
    DROP = "drop"


class Method(StrEnum):
    LEAST_SQUARES = "least-squares"
    KNN = "knn"
    GAUSSIAN = "gaussian"


def _repeated(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{text} Repeat it for several.")


def fit(
    file: Annotated[str, Argument(help="A CSV file with the column names on its first line.")],
    target: Annotated[list[str], _repeated("--target", "NAME", "The column to explain.")],
    inputs: Annotated[
        list[str] | None, _repeated("--input", "NAME", "A column to explain it by; all the others by default.")
    ] = None,
    categories: Annotated[
        list[str] | None, _repeated("--category", "NAME", "An input whose numbers are labels, as text always is.")
    ] = None,
    degree: Annotated[str | None, Option(metavar="N", help="Fit a polynomial of this degree, or auto.")] = None,
    fourier: Annotated[int | None, Option(metavar="N", help="Fit this many harmonics of --period.")] = None,
    period: Annotated[float | None, Option(metavar="LENGTH", help="The period, in the units of the input.")] = None,
    spline: Annotated[int | None, Option(metavar="N", help="Fit a cubic spline with this many inner knots.")] = None,
    radial: Annotated[int | None, Option(metavar="N", help="Fit this many Gaussian bumps.")] = None,
    terms: Annotated[list[str] | None, _repeated("--term", "FORMULA", "A term to fit, such as log(x).")] = None,
    intercept: Annotated[bool, Option(help="Whether to fit a constant term.")] = True,
    missing: Annotated[Missing, Option(help="Refuse rows with an empty cell, or drop and count them.")] = Missing.RAISE,
    weights: Annotated[str | None, Option(metavar="NAME", help="A column of relative inverse variances.")] = None,
    noise_sd: Annotated[str | None, Option(metavar="SD", help="The known noise level: a number or a column.")] = None,
    ridge: Annotated[float, Option(metavar="PENALTY", help="Shrink the coefficients by this penalty.")] = 0.0,
    prior_var: Annotated[
        str | None, Option(metavar="VARIANCE", help="That of a Gaussian prior around 0, or auto.")
    ] = None,
    instruments: Annotated[
        list[str] | None, _repeated("--instrument", "NAME", "A column free of the noise, which may be an input.")
    ] = None,
    lags: Annotated[int | None, Option(metavar="N", help="The lags of the Newey-West errors in the JSON.")] = None,
    at: Annotated[
        list[str] | None, _repeated("--at", "VALUES", "Predict at these inputs, with commas between.")
    ] = None,
    method: Annotated[Method | None, Option(help="Least squares by default, and gaussian with --classify.")] = None,
    classify: Annotated[bool, Option("--classify", help="The target holds the labels of classes.")] = False,
    k: Annotated[str | None, Option("--k", metavar="N", help="The number of neighbours; auto by default.")] = None,
    standardize: Annotated[bool, Option("--standardize", help="Measure distances in standard deviations.")] = False,
    shared_cov: Annotated[bool, Option("--shared-cov", help="Give Gaussian classes one covariance.")] = False,
    shrinkage: Annotated[float | None, Option(metavar="SHARE", help="Shrink their covariances, from 0 to 1.")] = None,
    folds: Annotated[str | None, Option(metavar="N", help="Validate on this many folds, or by loo or time.")] = None,
    group: Annotated[str | None, Option(metavar="NAME", help="A column whose groups are held out whole.")] = None,
    cost: Annotated[str | None, Option("--cost", metavar="COST", help="A name, a formula or a class matrix.")] = None,
    as_json: AsJson = False,
) -> None:
    """Fit a column of a data file, by least squares with the intervals that the residuals support, or by a learner."""
    from estimo.io.tables import TextTable
    from estimo.learn import least_squares
    from estimo.results import plain

    if instruments and not inputs:
        raise DataError("With --instrument, name each input with --input. One that is free of the noise takes both.")
    table, drop, categories = TextTable(file), missing is Missing.DROP, categories or []
    checks = learning.Checks(folds, group and learning.read_labels(table, group, drop), cost)
    taken, method = [*target, *filter(None, [group])], method or (Method.GAUSSIAN if classify else Method.LEAST_SQUARES)
    if method is not Method.KNN:
        learning.refuse_unused(method, k=k, standardize=standardize)
    if method is not Method.GAUSSIAN:
        learning.refuse_unused(method, shared_cov=shared_cov, shrinkage=shrinkage)
    if method is not Method.LEAST_SQUARES:
        learning.refuse_unused(method, degree=degree, fourier=fourier, period=period, spline=spline, radial=radial)
        learning.refuse_unused(method, term=terms, category=categories or None, no_intercept=not intercept, lags=lags)
        learning.refuse_unused(method, weights=weights, noise_sd=noise_sd, ridge=ridge or None, prior_var=prior_var)
        learning.refuse_unused(method, instrument=instruments)
        options: dict[str, Any] = (
            {"classify": classify, "k": k, "standardize": standardize}
            if method is Method.KNN
            else {"shared_cov": shared_cov, "shrinkage": shrinkage or 0.0}
        )
        names = inputs or table.others(taken)
        _require_apart(target, names)
        X: Any = table.numbers(names, drop)
        learning.fit_predictor(table, X, target, drop, checks, options, at and _frame_at(X, at), as_json)
        return
    learning.refuse_unused(method, classify=classify)
    power = None if degree in (None, "auto") else learning.whole_number(degree, "--degree")
    targets, bases = learning.read_targets(table, target, drop), _bases(power, fourier, period, spline, radial, terms)
    noise = {"weights": weights, "noise_sd": noise_sd}
    noise_columns = [text for text in noise.values() if text is not None and (text is weights or _number(text) is None)]
    known: dict[str, Any] = {
        option: table.numbers([text], drop).to_series() if text in noise_columns else _number(text)
        for option, text in noise.items()
        if text is not None
    }
    names = inputs or _default_inputs(table, [*taken, *noise_columns], bases if terms and degree is None else [])
    names = [*names, *(name for name in categories if name not in [*names, *(instruments or ())])]
    _require_apart(target, [*names, *(instruments or ())])
    if prior_var not in (None, "auto") and _number(prior_var) is None:
        raise DataError(f"--prior-var takes a number or auto, not {prior_var!r}.")
    if degree == "auto" and not terms:
        categories = [*categories, *learning.switches(table, names)]
    X = table.regressors(names, categories, drop) if names else targets.to_numpy()[:, :0]
    y = targets.to_series() if targets.width == 1 else targets
    Z = table.regressors(instruments, categories, drop) if instruments else None
    prior = prior_var if prior_var in (None, "auto") else _number(prior_var)
    known |= {"intercept": intercept, "basis": bases, "missing": missing.value, "ridge": ridge}
    known |= {name: value for name, value in {"prior_cov": prior, "instruments": Z}.items() if value is not None}
    if degree == "auto":
        judged = {"selection": learning.choose_degree(X, y, checks, **known)}
        result = judged["selection"].model
    else:
        result, judged = least_squares(X, y, **known), learning.validated(X, y, checks, **known)
    diagnosis = result.diagnose(X, y, lags, instruments=Z)
    predictions = _predict(result, diagnosis, X, at) if at else {}
    if as_json:
        supported = {
            "error_kind": diagnosis.kind,
            "supported_stderr": diagnosis.stderr,
            "conf_int": diagnosis.conf_int(),
        }
        head = {"target": targets.columns[0] if targets.width == 1 else targets.columns} | result.to_dict()
        print_json(
            head | plain(supported | predictions) | {"diagnosis": diagnosis.to_dict()} | learning.as_plain(judged)
        )
    else:
        print(*judged.values(), diagnosis, sep="\n\n")
        if at:
            print("\n" + _prediction_table(at, targets.columns, predictions).text())


def _require_apart(targets: list[str], inputs: list[str]) -> None:
    if both := set(targets) & set(inputs):
        raise DataError(f"{min(both)} cannot be both a target and an input.")


def _number(text: str | None) -> float | None:
    try:
        return float(text or "")
    except ValueError:
        return None


def _bases(
    degree: int | None,
    fourier: int | None,
    period: float | None,
    spline: int | None,
    radial: int | None,
    terms: list[str] | None,
) -> list[Any]:
    from estimo import learn

    if (fourier is None) != (period is None):
        raise DataError("--fourier and --period go together, as in --fourier 2 --period 12.")
    bases: list[Any] = [] if degree is None else [learn.Polynomial(degree)]
    bases += [] if fourier is None else [learn.Fourier(fourier, period)]
    bases += [] if spline is None else [learn.Spline(spline)]
    bases += [] if radial is None else [learn.Radial(radial)]
    return bases + ([learn.Formulas(*terms)] if terms else [])


def _default_inputs(table: "TextTable", taken: list[str], bases: list[Any]) -> list[str]:
    """All the other columns, or those that the formulas name if there is no other basis."""
    others = table.others(taken)
    return bases[0].variables(others) if len(bases) == 1 else others


def _frame_at(X: Any, at: list[str]) -> Any:
    import polars as pl

    names, rows = getattr(X, "columns", []), [[cell.strip() for cell in text.split(",")] for text in at]
    if not names or any(len(row) != len(names) for row in rows):
        raise DataError(f"--at takes a value for each input, with commas between them: {', '.join(names) or 'none'}.")
    new: dict[str, Any] = {}
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        new[name] = [_number(cell) for cell in cells] if X.schema[name].is_numeric() else list(cells)
        if None in new[name]:
            raise DataError(f"--at gives {name} the value {cells[new[name].index(None)]!r}, which is not a number.")
    return pl.DataFrame(new)


def _predict(result: "Fit", diagnosis: "Diagnosis", X: Any, at: list[str]) -> dict[str, Any]:
    frame = _frame_at(X, at)
    found = {
        "at": frame.rows(),
        "prediction": result.predict(frame),
        "mean_interval": diagnosis.predict_interval(frame, of="mean"),
    }
    return found | ({"prediction_interval": diagnosis.predict_interval(frame)} if diagnosis.has_even_noise else {})


def _prediction_table(at: list[str], targets: list[str], found: dict[str, Any]) -> "Table":
    import numpy as np

    from estimo.results import Table

    labels = at if len(targets) == 1 else [f"{target}: {place}" for place in at for target in targets]
    cells = np.hstack([values.reshape(len(labels), -1) for key, values in found.items() if key != "at"])
    header = ["at", "prediction", "mean low", "mean high", "new row low", "new row high"][: 1 + cells.shape[1]]
    rows = [[label, *row] for label, row in zip(labels, cells, strict=True)]
    return Table("Predictions, with 95% intervals", header, rows)
