"""What each prediction costs, and the sums of those costs."""

from typing import Any

import numpy as np

from estimo import costs
from estimo.errors import DataError, EstimoError, ModelError, listing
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

    def costs(self, rows: Array, predictions: Array) -> Array:
        raise NotImplementedError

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
        rows = np.arange(0, self.data.rows, self.data.rows // 256 + 1)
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


class Tally:
    """The held-out costs of some candidates, summed over each batch: a fold, or a part of the only one.

    Threads may record different folds at once. With `keep`, the first candidate's predictions are kept too.
    """

    def __init__(self, judge: Judge, folds: Folds, candidates: int, keep: bool = False) -> None:
        self.judge, self.folds, self.data = judge, folds, judge.data
        self.refusals: dict[int, EstimoError] = {}
        self.rows = np.arange(folds.rows) if folds.leaves_one_out else np.concatenate(folds.tests)
        sizes = np.ones(folds.rows, np.intp) if folds.leaves_one_out else np.array(list(map(len, folds.tests)))
        self._edges = np.r_[0, np.cumsum(sizes)]
        # Runs of rows keep most of their dependence to themselves, so their means scatter as they should.
        count = len(self.rows)
        runs = count if count < 100 else round(count**0.5) if count > 900 else 30
        self._starts = self._edges[:-1] if len(folds) > 1 else np.arange(runs) * count // runs
        weights = np.ones(count) if self.data.weights is None else self.data.weights[self.rows]
        self.masses = np.add.reduceat(weights, self._starts)
        self.sums = np.zeros((candidates, len(self.masses)))
        self.pieces: list[tuple[int, Array]] | None = [] if keep else None

    @property
    def takes_sums(self) -> bool:
        """Whether a fold's sum of squared errors is all that is needed of it."""
        return self.judge.is_squared and self.pieces is None and len(self.folds) > 1

    def record(self, candidates: Any, fold: int, predictions: Array) -> None:
        """Take the predictions for one fold, or in leave-one-out for a run of folds that starts with it."""
        rows = self.rows[self._edges[fold] :][: predictions.shape[1]]
        with np.errstate(all="ignore"):
            values = self.judge.costs(rows, predictions)
            if not values.min() > -np.inf:
                candidate, row = np.argwhere(~(values > -np.inf))[0]
                raise DataError(
                    f"The cost {self.judge.label} is undefined at row {self.data.kept[rows[row]]} (counting from 0), "
                    f"where y is {self.data.truth[rows[row]]} and the prediction {predictions[candidate, row]}."
                )
            values = values if self.data.weights is None else values * self.data.weights[rows]
            if self.folds.leaves_one_out:
                self.sums[candidates, fold : fold + len(rows)] = values
            elif len(self.folds) > 1:
                self.sums[candidates, fold] = values.sum(axis=1)
            else:
                self.sums[candidates] = np.add.reduceat(values, self._starts, axis=1)
        if self.pieces is not None:
            self.pieces.append((fold, predictions[0]))

    def predictions(self) -> Array:
        """Those kept, for `rows`. Where two were recorded for a row, the later holds."""
        assert self.pieces
        dtype = np.result_type(*{piece.dtype for _, piece in self.pieces})
        out = np.empty((len(self.rows), *self.pieces[0][1].shape[1:]), dtype)
        for fold, piece in self.pieces:
            out[self._edges[fold] :][: len(piece)] = piece
        return out

    def summary(self) -> tuple[Array, Array]:
        """Each candidate's mean cost, and its standard error from the scatter among the batches. NaN if refused."""
        count, total = len(self.masses), self.masses.sum()
        with np.errstate(all="ignore"):
            risks, lengths, step = self.sums.sum(axis=1) / total, np.empty(len(self.sums)), 2**15 // count + 1
            risks[list(self.refusals)] = np.nan
            for part in (slice(first, first + step) for first in range(0, len(risks), step)):
                offsets = self.sums[part] - risks[part, None] * self.masses
                plain = np.einsum("ij,ij->i", offsets, offsets) ** 0.5
                lengths[part] = norms(offsets) if ((plain < 1e-140) | np.isinf(plain)).any() else plain
            # A row that is held out again tells nothing new.
            repeats = len(self.rows) / np.count_nonzero(np.bincount(self.rows))
            return risks, lengths * np.sqrt(np.divide(repeats * count, count - repeats)) / total
