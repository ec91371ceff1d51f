"""What validation finds."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from estimo.inputs import Array, read_only
from estimo.learn.labelled import plain_labels
from estimo.learn.validation.refitting import Options, classes_of
from estimo.learn.validation.scoring import Summary
from estimo.results import Result, Table, axes, literal_legend, plain, show, trace


def in_units(values: Any, tally: Summary) -> Array:
    with np.errstate(over="ignore"):
        return read_only(np.array(np.multiply(values, tally.judge.unit) * tally.judge.unit))


def describe(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={show(value)}" for name, value in options.items())


def _plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    simple = str | int | float | np.number | np.bool_ | None
    return plain({name: value if isinstance(value, simple) else repr(value) for name, value in options.items()})


class _Judged(Result):
    def __init__(self, tally: Summary) -> None:
        self._cost, self._folds, self._n = tally.judge.label, tally.label, tally.used
        self._dropped = tally.offered - self._n

    @property
    def cost(self) -> str:
        """The name of the cost of which the risks are means."""
        return self._cost

    @property
    def folds(self) -> str:
        """How the rows were divided."""
        return self._folds

    @property
    def n(self) -> int:
        """The number of rows that took part."""
        return self._n

    @property
    def dropped(self) -> int:
        """The number of rows left out for a missing value or a weight of zero."""
        return self._dropped

    def _as_dict(self, *keys: str) -> dict[str, Any]:
        return plain({key: getattr(self, key) for key in (*keys, "cost", "folds", "n", "dropped")})

    def _titled(self, title: str, header: Sequence[str], rows: Sequence[Sequence[Any]], *notes: str) -> Table:
        dropped = [f"rows left out: {self._dropped}"] * bool(self._dropped)
        return Table(f"{title}: {self._folds}, {self._n} rows", header, rows, [*notes, *dropped])


class Validation(_Judged):
    """The mean cost of predictions for rows that the fit had not seen."""

    def __init__(self, tally: Summary) -> None:
        super().__init__(tally)
        self._risk, self._stderr = in_units(tally.summary(), tally)[:, 0].tolist()
        self._fold_risks, self._classes = in_units(tally.fold_risks(), tally), tally.classes
        rows, predictions, confusion = tally.held_out()
        self._rows, self._predictions = read_only(rows), read_only(predictions)
        self._confusion = None if confusion is None else read_only(confusion)

    @property
    def risk(self) -> float:
        """The mean cost over the held-out rows."""
        return self._risk

    @property
    def stderr(self) -> float:
        """The standard error of `risk`, from the scatter among the folds, or among runs of rows in the only fold."""
        return self._stderr

    @property
    def fold_risks(self) -> Array:
        """The mean cost in each fold. Empty for leave-one-out on data in parts."""
        return self._fold_risks

    @property
    def rows(self) -> Array:
        """The numbers of the rows that were held out, in ascending order. Empty for data in parts."""
        return self._rows

    @property
    def predictions(self) -> Array:
        """For each of `rows`, the prediction made without it. For classes under `cross_entropy`, the probabilities."""
        return self._predictions

    @property
    def classes(self) -> Array | None:
        """The labels in ascending order, as `confusion` has them, or None for regression."""
        return self._classes

    @property
    def confusion(self) -> Array | None:
        """For decisions among classes, the counts of rows as confusion[decision][truth]."""
        return self._confusion

    def to_dict(self) -> dict[str, Any]:
        classes = {} if self._classes is None else {"classes": plain_labels(self._classes), "confusion": self.confusion}
        return self._as_dict("risk", "stderr", "fold_risks") | plain(classes)

    def _table(self) -> Table:
        return self._titled("Validation", ["cost", "risk", "stderr"], [[self._cost, self._risk, self._stderr]])

    def plot(self, ax: Any = None) -> Any:
        """Draw the risk in each fold, with the mean and its standard error. Returns the axes."""
        ax = axes(ax, "fold", self._cost)
        trace(ax, np.arange(len(self._fold_risks)) + 1, self._fold_risks, "o")
        if np.isfinite(self._stderr):
            ax.axhline(self._risk, color="grey")
            ax.axhspan(self._risk - self._stderr, self._risk + self._stderr, color="grey", alpha=0.2)
        return ax


class _Curve(_Judged):
    def __init__(self, tally: Summary, risks: Array, stderrs: Array, training: Array | None) -> None:
        super().__init__(tally)
        self._risks, self._stderrs = in_units(risks, tally), in_units(stderrs, tally)
        self._training = None if training is None else in_units(training, tally)

    @property
    def risks(self) -> Array:
        """The mean held-out cost at each point. NaN where no fit could be made."""
        return self._risks

    @property
    def stderrs(self) -> Array:
        """The standard error of each of `risks`, from the scatter among the folds."""
        return self._stderrs

    @property
    def training_risks(self) -> Array | None:
        """The mean cost on the very rows that were fitted. `select` leaves it out."""
        return self._training

    def _columns(self) -> tuple[list[str], Array]:
        columns = [self._risks, self._stderrs, *([] if self._training is None else [self._training])]
        return [f"risk ({self._cost})", "stderr", "training"][: len(columns)], np.transpose(columns)

    def _draw(self, ax: Any, x: Any, points: Any, label: str = "") -> None:
        risks = np.where(np.isfinite(self._risks), self._risks, np.nan)[points]
        line = ax.errorbar(x, risks, np.nan_to_num(self._stderrs[points]), fmt="o-", label=f"held out{label}")
        if self._training is not None:
            ax.plot(x, self._training[points], "--", color=line[0].get_color(), label=f"training{label}")
        literal_legend(ax)


class Selection(_Curve):
    """Candidates judged on the same folds, and the chosen one fitted to all the rows."""

    def __init__(self, tally: Summary, candidates: Sequence[Options], chosen: int, model: Any, *curve: Any) -> None:
        super().__init__(tally, *curve)
        self._candidates, self._chosen, self._model = candidates, chosen, model
        self._refused = {describe(candidates[place]): str(error) for place, error in sorted(tally.refusals.items())}

    @property
    def candidates(self) -> list[Options]:
        """The settings that were tried, in the order of `risks`."""
        return [dict(options) for options in self._candidates]

    @property
    def best(self) -> Options:
        """The chosen setting, such as {"degree": 3}."""
        return dict(self._candidates[self._chosen])

    @property
    def risk(self) -> float:
        """That of the chosen setting. As the least of several estimates, it is somewhat too low."""
        return float(self._risks[self._chosen])

    @property
    def stderr(self) -> float:
        """The standard error of `risk`. It does not allow for the choice having been made on the same folds."""
        return float(self._stderrs[self._chosen])

    @property
    def refused(self) -> Mapping[str, str]:
        """The settings that could not be fitted in some fold, each with the reason."""
        return MappingProxyType(self._refused)

    @property
    def model(self) -> Any:
        """The chosen setting, fitted to all the rows."""
        return self._model

    @property
    def classes(self) -> Any:
        """The labels of `model`, in the order of the columns of `predict_proba`, or None for regression."""
        return classes_of(self._model)

    def predict(self, X: Any) -> Array:
        """That of `model`, the chosen setting fitted to all the rows."""
        return self._model.predict(X)

    def predict_proba(self, X: Any) -> Array:
        """That of `model`: a row for each row of X, and a column for each of `classes`."""
        return self._model.predict_proba(X)

    def to_dict(self) -> dict[str, Any]:
        settings = {"best": _plain_options(self.best), "candidates": list(map(_plain_options, self._candidates))}
        figures = self._as_dict("risk", "stderr", "risks", "stderrs", "training_risks")
        return settings | figures | {"refused": dict(self._refused)}

    def _table(self) -> Table:
        header, figures = self._columns()
        rows = [
            [*options.values(), *row, "chosen" * (place == self._chosen)]
            for place, (options, row) in enumerate(zip(self._candidates, figures, strict=True))
        ]
        notes = [f"{setting} was refused: {reason}" for setting, reason in self._refused.items()][:1]
        notes += [f"{len(self._refused) - 1} more were refused: see .refused"] * (len(self._refused) > 1)
        return self._titled("Selection", [*self.best, *header, ""], rows, *notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw the risk along the option with the most values, with a line for each of the rest. Returns the axes."""
        name = max(self.best, key=lambda name: len({show(options[name]) for options in self._candidates}))
        ax, values = axes(ax, name, self._cost), [options[name] for options in self._candidates]
        is_numeric = all(isinstance(value, int | float | np.number) for value in values)
        x = np.array(values if is_numeric else [show(value).replace("$", r"\$") for value in values])
        others = np.array([describe({k: v for k, v in each.items() if k != name}) for each in self._candidates])
        for other in dict.fromkeys(others.tolist()):
            points = np.flatnonzero(others == other)
            points = points[np.argsort(x[points])] if is_numeric else points
            self._draw(ax, x[points], points, other and f", {other}")
        ax.plot(x[[self._chosen]], [self.risk], "k*", markersize=12, zorder=3)
        if is_numeric and x.max() > 100 * (least := x[x > 0].min(initial=x.max())):
            ax.set_xscale(*["log" if x.min() > 0 else "symlog"], **{} if x.min() > 0 else {"linthresh": least})
        return ax


class LearningCurve(_Curve):
    """How the risk falls as more rows are fitted."""

    def __init__(self, tally: Summary, sizes: Array, *curve: Any) -> None:
        super().__init__(tally, *curve)
        self._sizes = read_only(sizes)

    @property
    def sizes(self) -> Array:
        """The number of rows fitted at each point."""
        return self._sizes

    def to_dict(self) -> dict[str, Any]:
        return self._as_dict("sizes", "risks", "stderrs", "training_risks")

    def _table(self) -> Table:
        header, figures = self._columns()
        rows = [[size, *row] for size, row in zip(self._sizes, figures, strict=True)]
        return self._titled("Learning curve", ["rows fitted", *header], rows)

    def plot(self, ax: Any = None) -> Any:
        """Draw the held-out and the training risk against the number of rows. Returns the axes."""
        self._draw(ax := axes(ax, "rows fitted", self._cost), self._sizes, slice(None))
        return ax
