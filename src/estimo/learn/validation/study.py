"""A learner, its data and its candidates, and the choice of a route for them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from inspect import signature
from itertools import product
from math import prod
from typing import Any

import numpy as np

from estimo.errors import DataError, EstimoError, ModelError, suggest
from estimo.inputs import Array, whole_number
from estimo.learn.regression import least_squares
from estimo.learn.terms import as_bases
from estimo.learn.validation import linear
from estimo.learn.validation.data import ROW_OPTIONS, Data, split_off_rows
from estimo.learn.validation.degrees import polynomial
from estimo.learn.validation.refitting import Options, Refits, as_learner, classes_of
from estimo.learn.validation.scoring import Summary, Tally, judge_for
from estimo.learn.validation.splits import Folds, as_folds
from estimo.lstsq.solving import check_ridge

MOST_CANDIDATES = 100_000
_own_signature = cache(signature)


class Candidates:
    """`grid` has the values to try for some options. `settings` are all their combinations, and `options` in full."""

    def __init__(self, given: Any, options: Options, grid: dict[str, list[Any]]) -> None:
        self._given = given
        self.learner, options = as_learner(given, options)
        # By name, so that using one learner does not import the others.
        self._name = getattr(self.learner, "__name__", "The learner")
        self.own = self._name if str(getattr(self.learner, "__module__", "")).startswith("estimo.learn.") else ""
        self.missing, self._stated = options.pop("missing", "raise"), options.pop("classify", None)
        if self.own == "nearest_neighbors":
            options["classify"] = self._stated = bool(self._stated)
        self._check_names([*options, *grid])
        self.by_row = {} if self.own == "nearest_neighbors" else split_off_rows(options)
        for name in (name for name in ROW_OPTIONS if any(map(np.ndim, grid.get(name, ())))):
            raise DataError(f"{name} cannot be chosen among arrays. Validate each by itself.")
        if prod(map(len, grid.values())) > MOST_CANDIDATES:
            raise DataError(f"There are more than {MOST_CANDIDATES:,} combinations to try. Give fewer values.")
        self._picks = [dict(zip(grid, picks, strict=True)) for picks in product(*map(range, map(len, grid.values())))]
        self.settings = [{name: grid[name][pick] for name, pick in picks.items()} for picks in self._picks]
        self.options = [self._spelt_out(options | setting) for setting in self.settings]
        self.has_sums = self.own in ("least_squares", "gaussian_classifier") and "noise_cov" not in self.names
        """Whether the fits can be made from data in parts."""

    @property
    def names(self) -> set[str]:
        return {*self.by_row, *(name for options in self.options for name in options)}

    def follows(self, names: set[str]) -> bool:
        """Whether this is least squares with no options but these."""
        return self.learner is least_squares and self.names <= names

    def _check_names(self, names: Sequence[str]) -> None:
        try:
            parameters = list((_own_signature if self.own else signature)(self.learner).parameters.values())[2:]
        except ValueError:  # some compiled functions have no signature
            return
        known = [parameter.name for parameter in parameters if parameter.name != "client"] + [
            "degree",
            "max_powers",
        ] * (self.learner is least_squares)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            for name in (name for name in names if name not in known):
                others = [*known, "cost", "folds", "groups", "seed"]
                raise ModelError(f"{self._name} has no option {name}. {suggest(name, others)}")

    def _spelt_out(self, options: Options) -> Options:
        """The options as the learner takes them. A value that no data could suit is refused at once."""
        if self.learner is least_squares:
            check_ridge(options.get("ridge", 0.0))
            if (degree := options.pop("degree", None)) is not None:
                options["basis"] = [
                    polynomial(degree, options.pop("max_powers", None)),
                    *as_bases(options.get("basis")),
                ]
            elif "max_powers" in options:
                raise DataError("max_powers limits a polynomial. Give its degree too.")
        if self.own == "nearest_neighbors":
            options["k"] = whole_number(options.get("k", 1), "k", 1, 2**32)
        return options

    def classifies(self, X: Any, y: Any) -> bool:
        learner, stated = self._given, self._stated
        if self.learner is least_squares or self.own.endswith("_classifier"):
            if stated is not None and bool(stated) == (self.learner is least_squares):
                raise ModelError(f"{self._name} cannot be used with classify={stated}. Leave that out.")
            return self.learner is not least_squares
        if stated is not None:
            return bool(stated)
        if hasattr(learner, "__sklearn_tags__") and not isinstance(learner, type):
            return bool(learner.__sklearn_tags__().estimator_type == "classifier")
        if (values := np.asarray(y)).dtype.kind not in "biuf":
            return values.dtype.kind != "c"
        # Whole numbers may be either, and only what the learner returns can tell.
        if values.dtype.kind != "f" or (values == values.round()).all():
            with suppress(ValueError):
                return classes_of(self.learner(X, y, **self.options[0], **self.by_row)) is not None
        return False

    def grouped(self, varies: str) -> list[dict[int, Options]]:
        """The candidates, by their places, that differ only in one option, and all have it or all lack it."""
        groups: dict[Any, dict[int, Options]] = {}
        for place, (picks, options) in enumerate(zip(self._picks, self.options, strict=True)):
            key = bool(options.get(varies)), *(pick for name, pick in picks.items() if name != varies)
            groups.setdefault(key, {})[place] = options
        return list(groups.values())


class Study:
    """Candidates on data in memory. With a Dask `client`, its workers refit the folds."""

    def __init__(self, candidates: Candidates, X: Any, y: Any, cost: Any, groups: Any, client: Any = None) -> None:
        self._candidates, self.settings, self._client = candidates, candidates.settings, client
        self.data = Data(X, y, candidates.by_row, candidates.classifies(X, y), candidates.missing, groups)
        self._judge, route, varies = judge_for(self.data, cost), Refits, ""
        self.rounding = self._judge.rounding
        if candidates.follows(linear.OPTIONS):
            route, varies = linear.Downdates, "ridge"
        elif candidates.own == "nearest_neighbors":
            from estimo.learn.validation.neighbors import Searches

            route, varies = Searches, "k"
        self._routes = [route(candidates.learner, group) for group in candidates.grouped(varies)]

    def run(self, folds: Folds, keep: bool = False) -> Tally:
        tally = Tally(self._judge, folds, len(self.settings), keep)
        for route in self._routes:
            if self._client is None or (folds.leaves_one_out and type(route) is not Refits):
                route.run(tally)
            else:
                route.run_on(tally, self._client)
        return tally

    def judged(self, folds: Any, groups: Any, seed: int, keep: bool = False) -> Summary:
        return self.run(as_folds(folds, groups, seed, self.data), keep)

    def training_risks(self) -> Array:
        everything = [np.arange(self.data.rows)]
        return self.run(Folds("", self.data.rows, everything, everything)).summary()[0]

    def fitted(self, place: int) -> Any:
        """A candidate's fit to all the rows."""
        data, candidates, options = self.data, self._candidates, self._candidates.options[place]
        if candidates.learner is least_squares and data.rows < data.offered:
            return candidates.learner(*data.given, missing=candidates.missing, **options, **candidates.by_row)
        try:
            at_hand = next(route for route in self._routes if place in route.candidates).fitted(place)
            return at_hand or candidates.learner(data.X, data.y, **options, **data.by_row)
        except EstimoError as error:
            raise data.renumbered(error, np.arange(data.rows), "") from None
