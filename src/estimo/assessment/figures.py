"""The figures of an assessment, and how they are shown."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.inputs import read_only
from estimo.results import Result, Table, axes, plain


@dataclass(frozen=True)
class Figures(Mapping[str, Any]):
    """Each is a number or a SymPy expression, an array of them for a vector target, or None if it does not apply."""

    bias: Any = None
    variance: Any = None
    error_variance: Any = None
    mse: Any = None
    risk: Any = None
    crb: Any = None
    efficiency: Any = None

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))

    def __len__(self) -> int:
        return len(fields(self))

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Any], is_vector: bool) -> "Figures":
        """From an entry for each target. A single figure that is NaN does not exist, and becomes None."""
        if is_vector:
            return cls(**{name: read_only(np.array(array)) for name, array in arrays.items()})
        return cls(**{name: None if np.isnan(array[0]) else array[0].item() for name, array in arrays.items()})


@dataclass(frozen=True, repr=False, eq=False)
class Assessment(Result):
    """How good an estimator is. `error` bounds the error of each figure, as `error.bias` or `error["bias"]`."""

    figures: Figures
    """All of them, as a mapping by name."""
    error: Figures
    """A bound on the error of each figure. It is 0 for a formula, and infinite where an average may not exist."""
    method: str
    """The route: "exact", "gaussian", "quadrature" or "montecarlo"."""
    estimator: str
    """Its rule, its formula or the name of its function."""
    labels: Sequence[str]
    """Of the components of the target."""
    cost: str
    """The label of the cost whose mean is `risk`."""
    setting: str = ""
    """The true values and the length, in words."""
    trials: int | None = None
    """How many were simulated, which a time limit may cut. None for the other routes."""
    notes: Sequence[str] = ()
    """Sentences on what is missing or doubtful, such as why no bound applies."""

    @property
    def bias(self) -> Any:
        """E[estimate] - truth."""
        return self.figures.bias

    @property
    def variance(self) -> Any:
        """Of the estimate."""
        return self.figures.variance

    @property
    def error_variance(self) -> Any:
        """Of the error. It differs from `variance` only for a random target."""
        return self.figures.error_variance

    @property
    def mse(self) -> Any:
        """The mean squared error: `error_variance` plus the squared bias."""
        return self.figures.mse

    @property
    def risk(self) -> Any:
        """The mean cost, which by default is the squared error."""
        return self.figures.risk

    @property
    def crb(self) -> Any:
        """The Cramér-Rao bound on the variance of unbiased estimators."""
        return self.figures.crb

    @property
    def efficiency(self) -> Any:
        """crb / variance. A biased estimator can exceed 1."""
        return self.figures.efficiency

    @property
    def _is_symbolic(self) -> bool:
        return hasattr(self.mse, "free_symbols")

    def in_numbers(self, name: str) -> list[tuple[Any, Any]]:
        """A figure and its error for each target. A formula becomes a float if it holds no symbol."""
        pairs = zip(self._each(self.figures[name]), self._each(self.error[name]), strict=True)
        return [(float(v.evalf(20)) if getattr(v, "is_number", False) else v, error) for v, error in pairs]

    def to_dict(self) -> dict[str, Any]:
        about = {"estimator": self.estimator, "target": list(self.labels), "cost": self.cost, "method": self.method}
        figures = {name: self._plain(name) for name in self.figures}
        errors, formulas = {name: _plain(value) for name, value in self.error.items()}, None
        if self._is_symbolic:
            found = {name: [*map(str, self._each(value))] for name, value in self.figures.items() if value is not None}
            formulas = {name: row if np.ndim(self.mse) else row[0] for name, row in found.items()}
        return about | figures | {"error": errors, "formulas": formulas, "trials": self.trials, "notes": [*self.notes]}

    def _plain(self, name: str) -> Any:
        if not self._is_symbolic or self.figures[name] is None:
            return _plain(self.figures[name])
        row = _plain([value for value, _ in self.in_numbers(name)])
        return row if np.ndim(self.mse) else row[0]

    def _table(self) -> Table:
        route = self.method + (f" with {self.trials:,} trials" if self.trials else "")
        title = f"Assessment of {self.estimator} for {', '.join(self.labels)}{self.setting}, "
        rows = []
        for name, figure in self.figures.items():
            cells = [f"risk, {self.cost}" if name == "risk" else name]
            for written, (value, error) in zip(self._each(figure), self.in_numbers(name), strict=True):
                shown = with_error(value, error)
                is_rounded = self._is_symbolic and isinstance(value, float) and str(written) != shown[0]
                cells += [str(written), shown[0]] if is_rounded else shown
            rows.append(cells)
        header = ["", *(cell for label in self.labels for cell in (label, "" if self._is_symbolic else "±"))]
        return Table(title + ("in closed form" if self.method == "exact" else f"by {route}"), header, rows, self.notes)

    def _each(self, figure: Any) -> list[Any]:
        return list(figure) if np.ndim(figure) else [figure] * len(self.labels)

    def plot(self, ax: Any = None) -> Any:
        """Draw the mean squared error of each target as error variance plus squared bias, beside the bound."""
        pairs = [self.in_numbers(name) for name in ("error_variance", "mse", "crb")]
        if any(hasattr(value, "free_symbols") for row in pairs for value, _ in row):
            raise DataError("These figures hold symbols. Give them values with at= and n= to draw them.")
        ax, places = axes(ax, "mean squared error", ""), np.arange(len(self.labels))
        (spread, _), (mse, doubt), (bound, _) = np.array(pairs, float).transpose(0, 2, 1)
        spread, mse, doubt = (np.where(np.isfinite(mse), part, np.nan) for part in (spread, mse, doubt))
        ax.barh(places, spread, 0.5, label="error variance")
        ax.barh(places, mse - spread, 0.5, left=spread, xerr=np.nan_to_num(doubt), label="squared bias")
        if np.isfinite(bound).any():
            ax.vlines(bound, places - 0.35, places + 0.35, "black", "dashed", label="Cramér-Rao bound")
        ax.set_yticks(places, self.labels, parse_math=False)
        ax.set_ylim(len(places) - 0.4, -1)
        ax.legend(ncols=3, loc="upper center", fontsize="small")
        return ax


def with_error(value: Any, error: Any) -> list[str]:
    """Two cells: a figure to the digits that its error leaves it, and that error."""
    if not isinstance(value, float | complex):
        return ["-" if value is None else str(value), ""]
    if not (np.isfinite(value) and error) or np.isnan(error):
        return ["-" if np.isnan(value) else format(value, ".8g"), ""]
    digits = np.floor(np.log10(max(abs(value), error))) - np.floor(np.log10(error)) + 2 if error < np.inf else 2
    return [
        format(0.0 if abs(value) < error / 50 < np.inf else value, f".{int(np.clip(digits, 2, 8))}g"),
        format(error, ".2g"),
    ]


def _plain(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float | dict | None) else str(value)
