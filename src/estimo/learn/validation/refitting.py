"""The route that serves any learner: fit it afresh to the training rows of each fold."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from estimo.errors import EstimoError, ModelError, row_error
from estimo.inputs import Array, as_double, as_numbers
from estimo.learn.validation.data import take
from estimo.learn.validation.scoring import Judge, Tally
from estimo.learn.validation.splits import Folds
from estimo.parts.cluster import DaskParts, sent

Learner: TypeAlias = Callable[..., Any]
Options: TypeAlias = dict[str, Any]
_MOST_TASKS = 256


def as_learner(given: Any, options: Options) -> tuple[Learner, Options]:
    """A function (X, y, **options) that returns something with `predict`, and all the options for it."""
    if isinstance(given, partial) and not given.args:
        return given.func, given.keywords | options
    if hasattr(given, "fit") and hasattr(given, "get_params"):
        return partial(_fit_estimator, given() if isinstance(given, type) else given), options
    if not callable(given):
        raise ModelError(
            "The first argument is what to fit: a function such as es.learn.least_squares (not its result), "
            f"or a scikit-learn estimator, and not {type(given).__name__}. X and y come after it."
        )
    return given, options


def _fit_estimator(estimator: Any, X: Any, y: Any, /, **options: Any) -> Any:
    fresh = estimator.__sklearn_clone__() if hasattr(estimator, "__sklearn_clone__") else deepcopy(estimator)
    return fresh.set_params(**deepcopy(options)).fit(X, y)


def classes_of(model: Any) -> Any:
    """The labels that a fitted model tells apart, or None."""
    return getattr(model, "classes", getattr(model, "classes_", None))


def answers(model: Any, X: Any, judge: Judge, **several: Any) -> Array:
    """A model's predictions as the judge takes them. A first axis is added, unless `several` options give one."""
    method, data = "predict_proba" if judge.wants_probabilities else "predict", judge.data
    if not hasattr(model, method):
        raise ModelError(f"The learner returned {type(model).__name__}, which has no method {method}.")
    if data.classes is None and classes_of(model) is not None:
        raise ModelError("The learner tells classes apart. Pass classify=True.")
    found = np.asarray(getattr(model, method)(X, **several))
    found = found if several else found[None]
    if judge.wants_probabilities:
        # A class that the training rows lack has no chance.
        full = np.zeros((*found.shape[:2], np.size(data.classes)))  # type: ignore[arg-type]
        full[..., _places(np.asarray(classes_of(model)), data.classes)] = found
        return full
    shape = (len(found), len(X), *data.truth.shape[1:])
    if found.shape[1:2] != shape[1:2] or found.size != np.prod(shape):
        raise ModelError(f"predict gave shape {found.shape[1:]} for {len(X)} rows, where y has shape {shape[1:]}.")
    if data.classes is not None:
        return _places(found.reshape(shape), data.classes)
    found = as_double(as_numbers(found, "The prediction")).reshape(shape)
    if (unusable := ~np.isfinite(found)).any():
        raise row_error("The prediction for row", np.argwhere(unusable)[0, 1], " of X is not finite.")
    return found


def _places(labels: Array, classes: Any) -> Array:
    places = np.searchsorted(classes, labels)
    if (unknown := classes.take(places, mode="clip") != labels).any():
        raise ModelError(f"The learner predicted {labels[unknown][0]}, which is none of the labels in y.")
    return places


def fold_context(fold: int, count: int, rows: int | None) -> str:
    return f"(This was in fold {fold + 1} of {count}{'' if rows is None else f', which fits {rows} of the rows'}.)"


def _refitted(
    learner: Learner, candidates: dict[int, Options], fold: int, judge: Judge, folds: Folds
) -> dict[int, Any]:
    """Each candidate's predictions for a fold, or its refusal."""
    data, outcomes = judge.data, dict[int, Any]()
    for place, options in candidates.items():
        rows = train = folds.train(fold)
        try:
            X, y, by_row = data.part(train)
            model = learner(X, y, **options, **by_row)
            rows = folds.tests[fold]
            outcomes[place] = answers(model, take(data.X, rows), judge)
        except EstimoError as error:
            outcomes[place] = data.renumbered(error, rows, fold_context(fold, len(folds), len(train)))
    return outcomes


def _enter(tally: Tally, fold: int, outcomes: dict[int, Any]) -> None:
    for place, outcome in outcomes.items():
        if isinstance(outcome, EstimoError):
            tally.refusals.setdefault(place, outcome)
        else:
            tally.record([place], fold, outcome)


class Refits:
    """Candidates, by their places in a tally, for which one route does the work."""

    def __init__(self, learner: Learner, candidates: dict[int, Options]) -> None:
        self.learner, self.candidates = learner, candidates

    def run(self, tally: Tally) -> None:
        for fold in range(len(tally.folds)):
            self.refit(tally, fold, self.candidates)

    def refit(self, tally: Tally, fold: int, places: Iterable[int]) -> None:
        candidates = {place: self.candidates[place] for place in places if place not in tally.refusals}
        _enter(tally, fold, _refitted(self.learner, candidates, fold, tally.judge, tally.folds))

    def run_on(self, tally: Tally, client: Any) -> None:
        """Share the folds among the workers of a Dask client, each of which gets all the rows."""
        count, work = len(tally.folds), partial(_refitted, self.learner, self.candidates)
        shares = np.array_split(np.arange(count), min(count, _MOST_TASKS))
        parts = DaskParts[Any]([sent((tally.judge, tally.folds), client)] * len(shares), client)
        for found in parts.each_with(lambda folds, held: {fold: work(fold, *held) for fold in folds.tolist()}, shares):
            for fold, outcomes in found.items():
                _enter(tally, fold, outcomes)

    def fitted(self, place: int) -> Any:
        """The candidate's fit to all the rows, if that is at hand."""
        return None
