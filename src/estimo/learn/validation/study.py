"""A learner, its data and its candidates, and the choice of a route for them."""

from collections.abc import Sequence
from contextlib import suppress
from inspect import signature
from itertools import product
from typing import Any

import numpy as np

from estimo.errors import DataError, EstimoError, ModelError, suggest
from estimo.inputs import whole_number
from estimo.learn.polynomial import Polynomial
from estimo.learn.regression import least_squares
from estimo.learn.terms import as_bases
from estimo.learn.validation import linear
from estimo.learn.validation.data import ROW_OPTIONS, Data, split_off_rows
from estimo.learn.validation.refitting import Options, Refits, as_learner, classes_of
from estimo.learn.validation.scoring import Tally, judge_for
from estimo.learn.validation.splits import Folds
from estimo.lstsq.solving import check_ridge

MOST_CANDIDATES = 100_000


class Study:
    """`grid` has the values to try for some options. `settings` are all their combinations."""

    def __init__(self, given: Any, X: Any, y: Any, cost: Any, options: Options, grid: dict[str, list[Any]]) -> None:
        self._learner, options = as_learner(given, options)
        # By name, so that using one learner does not import the others.
        self._name = getattr(self._learner, "__name__", "The learner")
        self._own = self._name if getattr(self._learner, "__module__", "").startswith("estimo.learn.") else ""
        self._missing, classify = options.pop("missing", "raise"), options.pop("classify", None)
        if self._own == "nearest_neighbors":
            options["classify"] = classify = bool(classify)
        self._check_names([*options, *grid])
        self._by_row = {} if self._own == "nearest_neighbors" else split_off_rows(options)
        for name in (name for name in ROW_OPTIONS if any(map(np.ndim, grid.get(name, ())))):
            raise DataError(f"{name} cannot be chosen among arrays. Validate each by itself.")
        if np.prod([float(len(values)) for values in grid.values()]) > MOST_CANDIDATES:
            raise DataError(f"There are more than {MOST_CANDIDATES:,} combinations to try. Give fewer values.")
        self._picks = [dict(zip(grid, picks, strict=True)) for picks in product(*map(range, map(len, grid.values())))]
        self.settings = [{name: grid[name][pick] for name, pick in picks.items()} for picks in self._picks]
        self._candidates = [self._spelt_out(options | setting) for setting in self.settings]
        self.data = Data(X, y, self._by_row, self._classifies(given, X, y, classify), self._missing)
        self._judge, self._routes = judge_for(self.data, cost), self._plan()
        self.rounding = self._judge.rounding

    def _check_names(self, names: Sequence[str]) -> None:
        try:
            parameters = list(signature(self._learner).parameters.values())[2:]
        except ValueError:  # some compiled functions have no signature
            return
        known = [parameter.name for parameter in parameters] + ["degree"] * (self._learner is least_squares)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            for name in (name for name in names if name not in known):
                others = [*known, "cost", "folds", "groups", "seed"]
                raise ModelError(f"{self._name} has no option {name}. {suggest(name, others)}")

    def _spelt_out(self, options: Options) -> Options:
        """The options as the learner takes them. A value that no data could suit is refused at once."""
        if self._learner is least_squares:
            check_ridge(options.get("ridge", 0.0))
            if (degree := options.pop("degree", None)) is not None:
                options["basis"] = [Polynomial(degree), *as_bases(options.get("basis"))]
        if self._own == "nearest_neighbors":
            options["k"] = whole_number(options.get("k", 1), "k", 1, 2**32)
        return options

    def _classifies(self, learner: Any, X: Any, y: Any, stated: Any) -> bool:
        if self._learner is least_squares or self._own.endswith("_classifier"):
            if stated is not None and bool(stated) == (self._learner is least_squares):
                raise ModelError(f"{self._name} cannot be used with classify={stated}. Leave that out.")
            return self._learner is not least_squares
        if stated is not None:
            return bool(stated)
        if hasattr(learner, "__sklearn_tags__") and not isinstance(learner, type):
            return bool(learner.__sklearn_tags__().estimator_type == "classifier")
        if (values := np.asarray(y)).dtype.kind not in "biuf":
            return values.dtype.kind != "c"
        # Whole numbers may be either, and only what the learner returns can tell.
        if values.dtype.kind != "f" or (values == values.round()).all():
            with suppress(ValueError):
                return classes_of(self._learner(X, y, **self._candidates[0], **self._by_row)) is not None
        return False

    def _plan(self) -> list[Refits]:
        """Candidates that differ only in what a route can vary cheaply share it."""
        route, varies = Refits, ""
        if self._learner is least_squares and all(
            {*self._by_row, *each} <= linear.OPTIONS for each in self._candidates
        ):
            route, varies = linear.Downdates, "ridge"
        elif self._own == "nearest_neighbors":
            from estimo.learn.validation.neighbors import Searches

            route, varies = Searches, "k"
        groups: dict[Any, dict[int, Options]] = {}
        for place, (picks, options) in enumerate(zip(self._picks, self._candidates, strict=True)):
            key = bool(options.get(varies)), *(pick for name, pick in picks.items() if name != varies)
            groups.setdefault(key, {})[place] = options
        return [route(self._learner, group) for group in groups.values()]

    def run(self, folds: Folds, keep: bool = False) -> Tally:
        tally = Tally(self._judge, folds, len(self._candidates), keep)
        for route in self._routes:
            route.run(tally)
        return tally

    def require_some(self, tally: Tally) -> Tally:
        """Refuse if every candidate was. A fault that all the rows show is told without a word of folds."""
        if len(tally.refusals) == len(self._candidates):
            self.fitted(0)
            raise tally.refusals[0]
        return tally

    def fitted(self, place: int) -> Any:
        """A candidate's fit to all the rows."""
        data, options = self.data, self._candidates[place]
        if self._learner is least_squares and data.rows < data.offered:
            return self._learner(*data.given, missing=self._missing, **options, **self._by_row)
        try:
            at_hand = next(route for route in self._routes if place in route.candidates).fitted(place)
            return at_hand or self._learner(data.X, data.y, **options, **data.by_row)
        except EstimoError as error:
            raise data.renumbered(error, np.arange(data.rows), "") from None
