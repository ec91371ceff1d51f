"""What each prediction costs, and the sums of those costs."""

from copy import copy
from typing import Any, Self

import numpy as np

from estimo import costs
from estimo.errors import EstimoError, ModelError, listing, row_error
from estimo.inputs import Array, as_double, as_numbers
from estimo.learn.validation.data import Data
from estimo.learn.validation.splits import Folds
from estimo.lstsq.scatter import norms
from estimo.models.expression import Expr


class Judge:
    """Gives the costs of predictions, which have a first axis for the candidates, in multiples of `unit` squared."""

    label: str
    unit = 1.0
    is_squared = False
    wants_probabilities = False

    def __init__(self, data: Data) -> None:
        self.data = data

    def on(self, data: Any) -> Self:
        """The same judge of other rows."""
        judge = copy(self)
        judge.data = data
        return judge

    def costs(self, rows: Array, predictions: Array) -> Array:
        raise NotImplementedError

    def weighed(self, rows: Array, predictions: Array) -> Array:
        """The costs, times the weights of their rows."""
        data = self.data
        with np.errstate(all="ignore"):
            values = self.costs(rows, predictions)
            if not values.min() > -np.inf:
                candidate, row = np.argwhere(~(values > -np.inf))[0]
                raise row_error(
                    f"The cost {self.label} is undefined at row",
                    data.kept[rows[row]],
                    f", where y is {data.truth[rows[row]]} and the prediction {predictions[candidate, row]}.",
                )
            return values if data.weights is None else values * data.weights[rows]

    def confusion(self, rows: Array, predictions: Array) -> Array | None:
        """For one candidate's decisions among classes, the counts of rows as confusion[decision][truth]."""
        if self.data.classes is None or self.wants_probabilities:
            return None
        count = len(self.data.classes)
        return np.bincount(predictions * count + self.data.truth[rows], minlength=count**2).reshape(count, count)

    def rounding(self) -> float:
        """The risk that rounding alone could give an exact fit."""
        return 0.0


class _OfNumbers(Judge):
    def __init__(self, data: Data, cost: Any) -> None:
        super().__init__(data)
        if np.ndim(cost):
            raise ModelError("A matrix of costs is for classes. Pass classify=True, or a cost in s and est.")
        labels = [f"s[{j}]" for j in range(data.truth.shape[1])] if data.truth.ndim > 1 else []
        self._cost = costs.as_cost(costs.squared if cost is None else cost, labels=labels)
        self.label, self.is_squared = self._cost.label, self._cost.kind == "squared"
        if self.is_squared and not 1e-100 < (size := np.abs(data.truth).max()) < 1e100:
            self.unit = float(np.ldexp(1.0, max(np.frexp(size)[1], -1000)))

    def costs(self, rows: Array, predictions: Array) -> Array:
        truth, shape = self.data.truth[rows], predictions.shape[:2]
        if self.unit != 1:
            truth, predictions = truth / self.unit, predictions / self.unit
        if self.is_squared and truth.ndim == 1 and "c" not in truth.dtype.kind + predictions.dtype.kind:
            errors = predictions - truth
            return np.square(errors, out=errors)
        pair = np.broadcast_arrays(truth, predictions)
        if self._cost.kind and any(part.dtype.kind == "c" for part in pair):
            pair = tuple(np.stack([part.real, part.imag], axis=-1) for part in pair)
        values = np.real_if_close(self._cost(*pair))
        if values.dtype.kind == "c":
            raise ModelError(f"The cost {self.label} is complex. Write it with abs, as in abs(s - est)^2.")
        return values if values.shape == shape else values.reshape(*shape, -1).sum(axis=-1)

    def rounding(self) -> float:
        rows = np.arange(0, len(self.data.truth), len(self.data.truth) // 256 + 1)
        truth = self.data.truth[rows]
        with np.errstate(all="ignore"):
            exact, near = self.costs(rows, np.array([truth, truth + 2.0**-50 * np.abs(truth).max(axis=0)]))
            middle = float(np.sort(np.abs(near - exact))[len(rows) // 2])
        return middle if middle < np.inf else 0.0


class _OfDecisions(Judge):
    """Predictions are the places of labels among the classes."""

    def __init__(self, data: Data, classes: Array, cost: Any) -> None:
        super().__init__(data)
        self.label, self._matrix = "error rate", None
        if np.ndim(cost):
            self.label, self._matrix = "cost matrix", as_double(as_numbers(cost, "cost"))
        elif cost is not None:
            self.label, self._matrix = _tabulated(costs.as_cost(cost), classes)
        if (matrix := self._matrix) is not None and (
            matrix.shape != (len(classes),) * 2 or matrix.dtype.kind == "c" or not np.isfinite(matrix).all()
        ):
            raise ModelError(
                f"The cost must give a finite number for each decision and each true class: a {len(classes)} by "
                f"{len(classes)} matrix cost[decision][truth], in the order {listing(classes.tolist())}."
            )

    def costs(self, rows: Array, predictions: Array) -> Array:
        truth = self.data.truth[rows]
        return (predictions != truth) * 1.0 if self._matrix is None else self._matrix[predictions, truth]


def _tabulated(cost: costs.Cost, classes: Array) -> tuple[str, Array]:
    truths, decisions = np.meshgrid(classes, classes)
    if not isinstance(cost.definition, Expr):
        try:
            return cost.label, np.vectorize(cost.definition, [float])(truths, decisions)
        except (TypeError, ValueError, LookupError) as error:
            raise ModelError(f"A cost function takes two labels (s, est) to a number. It raised {error!r}.") from error
    if classes.dtype.kind not in "biuf":
        raise ModelError(f"The cost {cost.label} needs labels that are numbers. Give a matrix, or a function (s, est).")
    with np.errstate(all="ignore"):
        return cost.label, cost(truths, decisions)


class _OfProbabilities(Judge):
    label, wants_probabilities = "cross_entropy", True

    def costs(self, rows: Array, predictions: Array) -> Array:
        return -np.log(predictions[:, np.arange(len(rows)), self.data.truth[rows]])


def judge_for(data: Data, cost: Any) -> Judge:
    if isinstance(cost, list | tuple):
        cost = as_numbers(cost, "cost")
    if data.classes is None:
        return _OfNumbers(data, cost)
    if isinstance(cost, str | costs.Cost) and costs.as_cost(cost).kind == "cross_entropy":
        return _OfProbabilities(data)
    return _OfDecisions(data, data.classes, cost)


def run_starts(count: int) -> Array:
    """Runs of rows keep most of their dependence to themselves, so their means scatter as they should."""
    runs = count if count < 100 else round(count**0.5) if count > 900 else 30
    return np.arange(runs) * count // runs


class Summary:
    """The held-out costs of some candidates, summed over each batch: a fold, or a part of the only one."""

    sums: Array
    masses: Array
    confusion: Array | None = None
    _repeats = 1.0
    """How often the average row is held out."""
    _totals: Array | None = None

    def __init__(self, judge: Judge, label: str, count: int, used: int, offered: int, classes: Array | None) -> None:
        self.judge, self.label, self.count, self.used, self.offered = judge, label, count, used, offered
        self.classes, self.refusals = classes, dict[int, EstimoError]()

    def compressed(self, totals: Array, turned: Array) -> None:
        """Stand for a batch of each row by the totals of the sums and the masses, and any rotation of those."""
        self._totals, self.sums, self.masses = totals, turned[:-1], turned[-1]

    def fold_risks(self) -> Array:
        """Those of the first candidate, unless they were compressed."""
        with np.errstate(all="ignore"):
            risks = self.summary()[0][:1] if self.count == 1 else self.sums[0] / self.masses
        return risks if self._totals is None else np.zeros(0)

    def held_out(self) -> tuple[Array, Array, Array | None]:
        """The rows, as far as they were kept, the first candidate's predictions for them, and its confusion."""
        return np.zeros(0, np.intp), np.zeros(0), self.confusion

    def summary(self, beyond: int | None = None) -> tuple[Array, Array]:
        """Each candidate's mean cost, and its standard error from the scatter among the batches. NaN if refused.

        With `beyond`, the costs are counted from those of that candidate.
        """
        with np.errstate(all="ignore"):
            sums = self.sums if beyond is None else self.sums - self.sums[beyond]
            count, totals, mass = len(self.masses), sums.sum(axis=1), self.masses.sum()
            if self._totals is not None:
                count, mass = self.count, self._totals[-1]
                totals = self._totals[:-1] - (0.0 if beyond is None else self._totals[beyond])
            risks, lengths, step = totals / mass, np.empty(len(sums)), 2**15 // count + 1
            risks[list(self.refusals)] = np.nan
            for part in (slice(first, first + step) for first in range(0, len(risks), step)):
                offsets = sums[part] - risks[part, None] * self.masses
                plain = np.einsum("ij,ij->i", offsets, offsets) ** 0.5
                lengths[part] = norms(offsets) if ((plain < 1e-140) | np.isinf(plain)).any() else plain
            # A row that is held out again tells nothing new.
            return risks, lengths * np.sqrt(np.divide(self._repeats * count, count - self._repeats)) / mass


class Tally(Summary):
    """That of rows in memory. Threads may record different folds at once.

    With `keep`, the first candidate's predictions are kept too.
    """

    def __init__(self, judge: Judge, folds: Folds, candidates: int, keep: bool = False) -> None:
        self.folds, self.data = folds, (data := judge.data)
        super().__init__(judge, folds.label, len(folds), data.rows, data.offered, data.classes)
        self.rows = np.arange(folds.rows) if folds.leaves_one_out else np.concatenate(folds.tests)
        sizes = np.ones(folds.rows, np.intp) if folds.leaves_one_out else np.array(list(map(len, folds.tests)))
        self._edges, count = np.concatenate([[0], np.cumsum(sizes)]), len(self.rows)
        self._starts = self._edges[:-1] if len(folds) > 1 else run_starts(count)
        weights = np.ones(count) if data.weights is None else data.weights[self.rows]
        self.masses, self._repeats = (
            np.add.reduceat(weights, self._starts),
            count / np.count_nonzero(np.bincount(self.rows)),
        )
        self.sums = np.zeros((candidates, len(self.masses)))
        self.pieces: list[tuple[int, Array]] | None = [] if keep else None

    @property
    def takes_sums(self) -> bool:
        """Whether a fold's sum of squared errors is all that is needed of it."""
        return self.judge.is_squared and self.pieces is None and len(self.folds) > 1

    def record(self, candidates: Any, fold: int, predictions: Array) -> None:
        """Take the predictions for one fold, or in leave-one-out for a run of folds that starts with it."""
        rows = self.rows[self._edges[fold] :][: predictions.shape[1]]
        values = self.judge.weighed(rows, predictions)
        with np.errstate(all="ignore"):
            if self.folds.leaves_one_out:
                self.sums[candidates, fold : fold + len(rows)] = values
            elif len(self.folds) > 1:
                self.sums[candidates, fold] = values.sum(axis=1)
            else:
                self.sums[candidates] = np.add.reduceat(values, self._starts, axis=1)
        if self.pieces is not None:
            self.pieces.append((fold, predictions[0]))

    def record_lengths(self, candidates: Array, fold: int, lengths: Array) -> None:
        """Where it `takes_sums`, take the weighted length of each target's errors in a fold."""
        with np.errstate(over="ignore"):
            self.sums[candidates, fold] = ((lengths / (self.judge.unit * self.data.heaviest)) ** 2).sum(axis=1)

    def held_out(self) -> tuple[Array, Array, Array | None]:
        """Where two predictions were recorded for a row, the later holds."""
        assert self.pieces
        dtype = np.result_type(*{piece.dtype for _, piece in self.pieces})
        found = np.empty((len(self.rows), *self.pieces[0][1].shape[1:]), dtype)
        for fold, piece in self.pieces:
            found[self._edges[fold] :][: len(piece)] = piece
        order, confusion = np.argsort(self.rows, kind="stable"), self.judge.confusion(self.rows, found)
        found = found if confusion is None or self.classes is None else self.classes[found]
        return self.data.kept[self.rows[order]], found[order], confusion
