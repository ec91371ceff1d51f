"""Deciding among classes by the densities that were fitted to them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from estimo.engines.decision.policies import Likeliest
from estimo.engines.decision.rivals import Rivals
from estimo.engines.decision.sources import Source
from estimo.engines.problems.base import Observations
from estimo.errors import DataError, row_error
from estimo.hypotheses import MOST_HYPOTHESES, Hypotheses, rivals_of
from estimo.inputs import Array, read_only
from estimo.learn.labelled import Features, check_rows, class_priors, plain_labels, read_labels
from estimo.learn.pictures import MOST_DOTS, plot_classes
from estimo.lstsq.columns import Columns
from estimo.parallel import share
from estimo.parts.cluster import is_collection
from estimo.parts.partitions import lazily
from estimo.results import Result, Table, plain

_VALUES_AT_ONCE, _FAR_OUT = 2**16, -1e6


class _Classes(Rivals):
    """They take observations in the form of the rows that were fitted."""

    def __init__(self, sources: Sequence[Source], features: Features) -> None:
        super().__init__(sources)
        self.features = features

    def __reduce__(self) -> tuple[Any, ...]:
        """What the rules of detection have cached here cannot be pickled."""
        return _Classes, (self.stated, self.features)

    def observe(self, x: Any) -> Observations:
        x = self.features.in_order(x)
        is_column = self.space.is_scalar and not self.features.is_flat and np.shape(x)[1:] == (1,)
        return super().observe(np.asarray(x)[:, 0] if is_column else x)


class _Fitted(Hypotheses):
    _classifier: "Classifier"

    def __init__(self, sources: Sequence[Source], features: Features, priors: Array, descriptions: list[str]) -> None:
        self._rivals, self._priors, self._descriptions = _Classes(sources, features), priors, descriptions


class Classifier(Result):
    """A density and a prior probability for each class. It predicts the most probable one."""

    def __init__(
        self, features: Features, classes: Array, counts: Array, priors: Any, sources: Sequence[Source], title: str
    ) -> None:
        self._features, self._classes, self._counts, self._title = features, classes, read_only(counts), title
        names = [f"class {label}" for label in classes.tolist()]
        self._hypotheses = _Fitted(sources, features, class_priors(priors, classes, counts), names)
        self._hypotheses._classifier = self

    @property
    def hypotheses(self) -> Hypotheses:
        """The classes for any rule of `es.detect`. Hypothesis i is `classes[i]`, and observes the columns `names`."""
        return self._hypotheses

    @property
    def classes(self) -> Array:
        """The labels in ascending order, which is that of the columns of `predict_proba`."""
        return self._classes

    @property
    def counts(self) -> Array:
        """The number of rows of each class."""
        return self._counts

    @property
    def priors(self) -> Array:
        """The probability of each of `classes`: by default, its share of the rows."""
        return self._hypotheses.priors

    @property
    def names(self) -> list[str]:
        """Those of the columns of X, in the order in which the densities take them."""
        return list(self._features.names)

    def _relevant(self, rows: Array) -> Array:
        """The rows without whatever has no bearing on the class."""
        return rows

    def _quick_logs(self, rows: Array) -> Array | None:
        """The log densities less any amount common to a row's, if there is a quicker way to that."""
        return None

    def _sharpened(self, rows: Array, logs: Array) -> Array:
        """The same for rows so far out that the differences of their log densities are lost in rounding."""
        return logs

    def _weigh(self, X: Any, conclude: Callable[[Array], Array], like: Array) -> Array:
        """What `conclude` makes of the log densities of each row of X: rows like those of `like`."""
        inputs, rivals = self._features.matched(X), rivals_of(self._hypotheses)
        out, possible = np.empty((inputs.rows, *like.shape[1:]), like.dtype), self.priors > 0
        height = max(min(_VALUES_AT_ONCE // rivals.count, 8 * _VALUES_AT_ONCE // rivals.width), 64)

        def work(first: int, last: int) -> None:
            for start in range(first, last, height):
                rows = self._features.rows(inputs, start, min(start + height, last))
                relevant = self._relevant(rows)
                if (logs := self._quick_logs(relevant)) is None or not _FAR_OUT < logs.min() <= logs.max() < np.inf:
                    check_rows(inputs, rows, start)
                    if logs is None or not np.isfinite(logs).all():
                        logs = rivals.logs(relevant)
                    if (lost := ~((top := logs[possible].max(axis=0)) > -np.inf)).any():
                        _refuse_impossible(rows, int(lost.argmax()), start)
                    if (far := top < _FAR_OUT).any():
                        logs[:, far] = self._sharpened(relevant[far], logs[:, far])
                out[start : start + len(rows)] = conclude(logs)

        with np.errstate(all="ignore"):
            share(work, inputs.rows, height)
        return out

    def predict(self, X: Any) -> Array:
        """The most probable class for each row of X. An exact tie goes to the first, as in `es.detect.map`."""
        if is_collection(X):
            return lazily(self.predict, X)
        rule = Likeliest(lambda rows: rows, self.priors, np.empty(0))
        return self._weigh(X, lambda logs: self._classes.take(rule.label(logs, logs)), self._classes)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, for each row of X. That of a Dask collection is a Dask array."""
        if is_collection(X):
            return lazily(self.predict_proba, X)

        def posterior(logs: Array) -> Array:
            logs += np.log(self.priors)[:, None]
            odds = np.exp(np.subtract(logs, logs.max(axis=0), out=logs), out=logs)
            return np.divide(odds, odds.sum(axis=0), out=odds).T

        return self._weigh(X, posterior, np.empty((0, len(self._classes))))

    def to_dict(self) -> dict[str, Any]:
        found = {"counts": self.counts, "priors": self.priors, "names": self.names}
        return {"classes": plain_labels(self._classes)} | plain(found)

    def _summary(self) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
        """More columns for the table: their headings, and a row for each class."""
        return [], [[]] * len(self._classes)

    def _table(self) -> Table:
        header, extras = self._summary()
        parts = zip(self._classes.tolist(), self.counts, self.priors, extras, strict=True)
        rows = [[label, count, prior, *extra[:4]] for label, count, prior, extra in parts]
        notes = [f"and {len(rows) - 20} more classes"] * (len(rows) > 20)
        return Table(self._title, ["class", "rows", "prior", *header[:4]], rows[:20], notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw samples of each fitted density, in the first two coordinates. Returns the axes."""
        samples = [self._hypotheses.sample(MOST_DOTS // 4, place) for place in range(len(self._classes))]
        samples = [rows.reshape(len(rows), -1).view(float) for rows in samples]
        return plot_classes(samples, self._classes, self._features, ax)


def _refuse_impossible(rows: Array, row: int, start: int) -> None:
    raise row_error(
        "Row",
        start + row,
        f" of X, {Observations.of(rows, False).value(row)}, is impossible under "
        "every class that can occur: it lies outside their supports, or so far out that its log density overflows. "
        "Check it, or fit a wider family.",
    )


def read_classes(X: Any, labels: Any) -> tuple[Columns, Features, Array, Array]:
    """The columns, the distinct labels, and the place of each row's label among those."""
    features = Features.of(inputs := Columns(X, "X"))
    classes, codes = read_labels(labels, inputs)
    return inputs, features, require_classes(classes), codes


def require_classes(classes: Array, least: int = 2) -> Array:
    if len(classes) < least:
        raise DataError(f"Every label is {classes[0]}. A classifier needs at least two classes.")
    if len(classes) > MOST_HYPOTHESES:
        raise DataError(
            f"The labels take {len(classes):,} values, and the limit is {MOST_HYPOTHESES:,} classes. "
            "For a continuous target, use a regression."
        )
    return classes
