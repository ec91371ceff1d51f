"""The options of estimo fit, in groups, and what they stand for in the library."""

from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from typer import Option

from estimo.cli.arguments import matrix
from estimo.errors import DataError
from estimo.lazy import LazyModule

learn = LazyModule("estimo.learn")


class Missing(StrEnum):
    RAISE = "raise"
    DROP = "drop"


class Method(StrEnum):
    LEAST_SQUARES = "least-squares"
    KNN = "knn"
    GAUSSIAN = "gaussian"


def repeated(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{text} Repeat it for several.")


class Terms(NamedTuple):
    """What least squares fits."""

    category: Annotated[
        list[str] | None, repeated("--category", "NAME", "An input whose numbers are labels, as text always is.")
    ] = None
    degree: Annotated[str | None, Option(metavar="N", help="Fit a polynomial of this degree, or auto.")] = None
    fourier: Annotated[int | None, Option(metavar="N", help="Fit this many harmonics of --period.")] = None
    period: Annotated[float | None, Option(metavar="LENGTH", help="The period, in the units of the input.")] = None
    spline: Annotated[int | None, Option(metavar="N", help="Fit a cubic spline with this many inner knots.")] = None
    radial: Annotated[int | None, Option(metavar="N", help="Fit this many Gaussian bumps.")] = None
    term: Annotated[list[str] | None, repeated("--term", "FORMULA", "A term to fit, such as log(x).")] = None
    intercept: Annotated[bool, Option(help="Whether to fit a constant term.")] = True

    def bases(self) -> list[Any]:
        if (self.fourier is None) != (self.period is None):
            raise DataError("--fourier and --period go together, as in --fourier 2 --period 12.")
        bases: list[Any] = []
        if self.degree is not None and self.degree != "auto":
            bases.append(learn.Polynomial(whole_number(self.degree, "--degree")))
        bases += [] if self.fourier is None else [learn.Fourier(self.fourier, self.period)]
        bases += [] if self.spline is None else [learn.Spline(self.spline)]
        bases += [] if self.radial is None else [learn.Radial(self.radial)]
        return bases + ([learn.Formulas(*self.term)] if self.term else [])

    def default_inputs(self, others: list[str]) -> list[str]:
        """All the other columns, or those that the formulas name if there is no other basis."""
        if self.term and self.degree is None and len(bases := self.bases()) == 1:
            return bases[0].variables(others)
        return others


class Knowledge(NamedTuple):
    """What least squares is told of the noise and of the coefficients."""

    weights: Annotated[str | None, Option(metavar="NAME", help="A column of relative inverse variances.")] = None
    noise_sd: Annotated[str | None, Option(metavar="SD", help="The known noise level: a number or a column.")] = None
    ridge: Annotated[float, Option(metavar="PENALTY", help="Shrink the coefficients by this penalty.")] = 0.0
    prior_var: Annotated[str | None, Option(metavar="VARIANCE", help="That of a Gaussian prior around 0, or auto.")] = (
        None
    )
    instrument: Annotated[
        list[str] | None, repeated("--instrument", "NAME", "A column free of the noise, which may be an input.")
    ] = None
    lags: Annotated[int | None, Option(metavar="N", help="The lags of the Newey-West errors in the JSON.")] = None

    def columns(self) -> dict[str, str]:
        """The options that name a column."""
        named = {"weights": self.weights, "noise_sd": self.noise_sd if number(self.noise_sd) is None else None}
        return {option: name for option, name in named.items() if name is not None}

    def options(self) -> dict[str, Any]:
        """The others."""
        prior = self.prior_var if self.prior_var in (None, "auto") else number(self.prior_var)
        if prior is None and self.prior_var is not None:
            raise DataError(f"--prior-var takes a number or auto, not {self.prior_var!r}.")
        known = {"ridge": self.ridge, "noise_sd": number(self.noise_sd), "prior_cov": prior}
        return {option: value for option, value in known.items() if value is not None}


class Neighbours(NamedTuple):
    k: Annotated[str | None, Option("--k", metavar="N", help="The number of neighbours; auto by default.")] = None
    standardize: Annotated[bool, Option("--standardize", help="Measure distances in standard deviations.")] = False


class Gaussians(NamedTuple):
    shared_cov: Annotated[bool, Option("--shared-cov", help="Give Gaussian classes one covariance.")] = False
    shrinkage: Annotated[float | None, Option(metavar="SHARE", help="Shrink their covariances, from 0 to 1.")] = None


class Checks(NamedTuple):
    """How a fit is judged on held-out rows."""

    folds: Annotated[str | None, Option(metavar="N", help="Validate on this many folds, or by loo or time.")] = None
    group: Annotated[str | None, Option(metavar="NAME", help="A column whose groups are held out whole.")] = None
    cost: Annotated[str | None, Option("--cost", metavar="COST", help="A name, a formula or a class matrix.")] = None

    @property
    def are_given(self) -> bool:
        return any(option is not None for option in self)

    def options(self, usual_folds: str | None = None) -> dict[str, Any]:
        folds: Any = usual_folds if self.folds is None and self.group is None else self.folds
        if folds == "time":
            if self.group is not None:
                raise DataError("--group cannot be used with --folds time. Give one of them.")
            folds = learn.TimeOrdered()
        elif folds not in (None, "loo"):
            folds = whole_number(folds, "--folds", "loo or time")
        cost: Any = self.cost
        if cost and (";" in cost or cost.lstrip().startswith("[")):
            cost = [list(map(number, row)) for row in matrix(cost)]
            if any(None in row or len(row) != len(cost) for row in cost):
                raise DataError(f"--cost takes a square matrix of numbers, such as 0,5;1,0, not {self.cost!r}.")
        return {"folds": folds, "cost": cost}


def refuse_unused(method: Method, *groups: Any) -> None:
    """Refuse any option of these groups that was given."""
    for group in groups:
        for name, value in group._asdict().items():
            if value != group._field_defaults[name]:
                flag = "no-" * (value is False) + name.replace("_", "-")
                raise DataError(f"--{flag} does not apply to --method {method}. Leave it out.")


def number(text: str | None) -> float | None:
    try:
        return float(text or "")
    except ValueError:
        return None


def whole_number(text: str, flag: str, other: str = "auto") -> int:
    try:
        return int(text)
    except ValueError:
        raise DataError(f"{flag} takes a whole number, or {other}, not {text!r}.") from None
