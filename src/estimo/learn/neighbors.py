"""Nearest neighbours, for regression and classification."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, whole_number
from estimo.kernels.nearest import UNDECIDED, elect
from estimo.learn.labelled import Features, checked_copy, plain_labels, read_labels
from estimo.learn.pictures import plot_classes, plot_predictions
from estimo.learn.searches import Points, plain_weights, standard_weights
from estimo.learn.voting import Ballot, Voters
from estimo.lstsq.columns import Columns
from estimo.lstsq.summing import require_paired
from estimo.results import Result, Table

Weights: TypeAlias = Literal["uniform", "distance"]
Ks: TypeAlias = int | Sequence[int] | Array | None


class Neighbors(Result):
    """Stored rows, of which those nearest to a query give its prediction."""

    _purpose: str

    def __init__(self, inputs: Columns, values: Array, k: int, weights: Weights, standardize: bool) -> None:
        self._features, self._weights, self._standardize = Features.of(inputs), weights, bool(standardize)
        self._k = _checked_k(k, inputs.rows)
        x = checked_copy(inputs, inputs.is_complex).view(float)
        scales = standard_weights(x, inputs.is_complex) if standardize else plain_weights(x)
        self._voters = Voters(Points(x, scales), values, weights == "distance")

    @property
    def k(self) -> int:
        """How many neighbours decide a prediction, unless that call gives its own k."""
        return self._k

    @property
    def n(self) -> int:
        """The number of rows stored."""
        return len(self._voters.values)

    @property
    def names(self) -> list[str]:
        """Those of the columns of X, by which a frame of queries is matched."""
        return list(self._features.names)

    def _queries(self, X: Any) -> Array:
        return checked_copy(self._features.matched(X), self._features.is_complex).view(float)

    def _poll(self, X: Any, k: Ks, count: Callable[[Ballot], Array], like: Array) -> Array:
        """What `count` makes of each query's neighbours. A list of k adds a first axis."""
        is_single = k is None or not np.iterable(k)
        ks = [self._k] if k is None else [_checked_k(each, self.n) for each in (k if np.iterable(k) else [k])]
        if not ks:
            raise DataError("k is an empty list. Give at least one number of neighbours.")
        found = self._voters.poll(self._queries(X), ks, count, like)
        return found[0] if is_single else found

    def neighbors(self, X: Any, k: int | None = None) -> tuple[Array, Array]:
        """The distances to the k nearest rows, in ascending order, and their numbers. Any of tied rows may be given."""
        squares, rows = self._voters.nearest(self._queries(X), _checked_k(self._k if k is None else k, self.n))
        return np.sqrt(squares) / (1 if self._standardize else self._voters.points.weights[0]), rows

    def to_dict(self) -> dict[str, Any]:
        return {
            "k": self.k,
            "weights": self._weights,
            "standardize": self._standardize,
            "n": self.n,
            "names": self.names,
        }

    def _table(self) -> Table:
        rows: list[list[Any]]
        rows = [["k", self.k], ["weights", self._weights], ["standardize", self._standardize], ["rows", self.n]]
        return Table(f"Nearest-neighbour {self._purpose}", ["setting", "value"], [*rows, ["columns", len(self.names)]])


class NeighborsRegressor(Neighbors):
    """The weighted mean of the targets of the nearest rows."""

    _purpose = "regression"
    _targets: tuple[str, ...] | None = None
    """Their names, if they came in a frame."""

    def predict(self, X: Any, k: Ks = None) -> Array:
        """The prediction for each row of X. Several k, from one search, give the result a first axis."""

        def mean(ballot: Ballot) -> Array:
            return np.einsum("qj,qj...->q...", ballot.shares, ballot.values[ballot.points])

        return self._poll(X, k, mean, self._voters.values)

    def plot(self, ax: Any = None) -> Any:
        """Draw the targets along the first column, with the prediction there. Returns the axes."""
        x = self._voters.points.x.view(complex if self._features.is_complex else float)
        return plot_predictions(x, self._voters.values, self.predict, self.names, ax)


class NeighborsClassifier(Neighbors):
    """The weighted vote of the nearest rows."""

    _purpose = "classification"

    def __init__(self, inputs: Columns, labels: Any, k: int, weights: Weights, standardize: bool) -> None:
        self._classes, codes = read_labels(labels, inputs, "y")
        super().__init__(inputs, codes.copy(), k, weights, standardize)

    @property
    def classes(self) -> Array:
        """The labels in ascending order, which is that of the columns of `predict_proba`."""
        return self._classes

    def _votes(self, ballot: Ballot, winners: Array) -> Array:
        votes = np.zeros((len(ballot.shares), len(self._classes)))
        elect(ballot.squares, ballot.points, ballot.sizes, ballot.shares, ballot.values, votes, winners)
        return votes

    def predict_proba(self, X: Any, k: Ks = None) -> Array:
        """Each class's share of the vote for each row of X. Several k, from one search, add a first axis."""
        like = np.empty((0, len(self._classes)))
        return self._poll(X, k, lambda ballot: np.minimum(self._votes(ballot, np.empty(0, np.intp)), 1), like)

    def predict(self, X: Any, k: Ks = None) -> Array:
        """The class with the most votes. Several k, from one search, add a first axis.

        A tied vote goes to the class with the nearest row, then to the larger class, and then to that whose rows
        come first when sorted by their coordinates.
        """

        def winner(ballot: Ballot) -> Array:
            votes = self._votes(ballot, winners := np.empty(len(ballot.shares), np.intp))
            if (tied := np.flatnonzero(winners == UNDECIDED)).size:
                winners[tied] = self._precedence[(votes[tied] < 0)[:, self._precedence].argmax(axis=1)]
            return winners

        return self._classes[self._poll(X, k, winner, self._voters.values)]

    @cached_property
    def _precedence(self) -> Array:
        """The classes in an order that their rows alone decide."""
        codes, places = self._voters.values, self._voters.places
        counts = np.bincount(codes)
        own = np.split(places[np.lexsort((places, codes))], np.cumsum(counts)[:-1])
        return np.array(sorted(range(len(counts)), key=lambda code: (-counts[code], own[code].tolist())))

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"classes": plain_labels(self._classes)}

    def plot(self, ax: Any = None) -> Any:
        """Draw the rows by class in the first two coordinates. Returns the axes."""
        x, codes = self._voters.points.x, self._voters.values
        return plot_classes([x[codes == code] for code in range(len(self._classes))], self._classes, self._features, ax)


def _checked_k(k: Any, rows: int) -> int:
    if isinstance(k, int | np.integer) and k > rows:
        raise DataError(f"k is {k}, but the data has only {rows} row{'s' * (rows != 1)}. Lower k or add rows.")
    return whole_number(k, "k", 1, rows)


def nearest_neighbors(
    X: Any, y: Any, k: int = 1, *, classify: bool = False, weights: Weights = "uniform", standardize: bool = False
) -> NeighborsRegressor | NeighborsClassifier:
    """Predict y from the k rows of X that are nearest to a query, by their mean or, with `classify`, by their vote.

    Distance is Euclidean. `standardize` measures each column in its standard deviations. `weights="distance"` weighs
    a row by one over its distance. Rows that are tied for the last places share those places equally.

    Raises DataError for values that are not finite, unequal lengths, and k larger than the number of rows.
    """
    if not isinstance(weights, str) or weights not in ("uniform", "distance"):
        raise DataError(f'weights must be "uniform" or "distance", not {weights!r}.')
    Features.of(inputs := Columns(X, "X"))
    if classify:
        return NeighborsClassifier(inputs, y, k, weights, standardize)
    try:
        targets = Columns(y, "y")
    except DataError as error:
        raise DataError(f"{error} If y holds the labels of classes, pass classify=True.") from None
    require_paired(inputs, targets)
    if not targets.count:
        raise DataError("y has no columns.")
    values = checked_copy(targets, targets.is_complex)
    found = NeighborsRegressor(inputs, values[:, 0] if targets.flat else values, k, weights, standardize)
    found._targets = targets.labels
    return found
