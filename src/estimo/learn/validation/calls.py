"""The public calls."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, as_numbers
from estimo.learn.validation.dealing import dealing_order
from estimo.learn.validation.refitting import Options
from estimo.learn.validation.results import LearningCurve, Selection, Validation
from estimo.learn.validation.scoring import Summary
from estimo.learn.validation.splits import Folds, TimeOrdered, as_folds, groups_of, is_listed
from estimo.learn.validation.study import MOST_CANDIDATES, Candidates, Study
from estimo.lstsq.blocks import is_in_parts
from estimo.parts.cluster import chosen_client

if TYPE_CHECKING:
    from estimo.learn.validation.streamed import StreamedStudy

Rule = Literal["least", "one_se", "paired"]
# The options that may be given as lists, and the sign with which each makes a model more flexible.
_FLEXIBILITY = {"degree": 1, "ridge": -1, "k": -1, "shrinkage": -1}


def cross_validate(
    learner: Any,
    X: Any,
    y: Any,
    cost: Any = None,
    folds: Any = None,
    *,
    groups: Any = None,
    seed: int = 0,
    client: Any = None,
    **options: Any,
) -> Validation:
    """The mean cost of a learner's predictions for rows that it was not fitted to, with its standard error.

    `learner` is `least_squares`, `nearest_neighbors`, `gaussian_classifier`, any function (X, y, **options) that
    returns something with `predict`, or a scikit-learn estimator. The `options` are passed on to it.
    `cost` is one of `es.costs`, a formula in s and est, a function (s, est), or a matrix cost[decision][truth].
    By default it is the squared error, or for classes the error rate.
    `folds` is a number (by default 10, drawn with `seed`), "loo", a `KFold`, `HoldOut`, `Grouped` or `TimeOrdered`,
    a scikit-learn splitter, or pairs (training rows, held-out rows). Rows that share a label in `groups` stay together.
    Least squares and the Gaussian classifier take Dask arrays and frames. A `client` shares out any learner's work.
    """
    study = study_of(_single(learner, options), X, y, cost, folds, groups, client)
    return Validation(_require_some(study, study.judged(folds, groups, seed, keep=True)))


def _single(learner: Any, options: Options) -> Candidates:
    for name in (name for name in _FLEXIBILITY if isinstance(options.get(name), list | tuple | range | np.ndarray)):
        raise DataError(f"{name} must be one value here. To compare several, use select.")
    return Candidates(learner, options, {})


def study_of(
    candidates: Candidates, X: Any, y: Any, cost: Any, folds: Any, groups: Any, client: Any
) -> "Study | StreamedStudy":
    groups = groups_of(folds, groups)
    is_spread = is_in_parts(None, X, y, groups, *candidates.by_row.values())
    if candidates.has_sums and not is_listed(folds) and (is_spread or client is not None):
        from estimo.learn.validation.streamed import StreamedStudy

        return StreamedStudy(candidates, X, y, cost, groups, client)
    if is_spread:
        raise DataError(
            "Data in parts are validated with least_squares (without noise_cov) or gaussian_classifier, on folds that "
            "are not lists of rows. For anything else give data in memory, with client= to share out the folds."
        )
    return Study(candidates, X, y, cost, groups, client and chosen_client(client))


def fit_usable(learner: Any, X: Any, y: Any, **options: Any) -> Any:
    """A learner's fit to the rows that its validation would use, so that any learner takes `missing`."""
    return study_of(_single(learner, options), X, y, None, None, None, None).fitted(0)


def _require_some(study: "Study | StreamedStudy", tally: Summary) -> Summary:
    """Refuse if every candidate was. A fault that all the rows show is told without a word of folds."""
    if len(tally.refusals) == len(study.settings):
        study.fitted(0)
        raise tally.refusals[0]
    return tally


def select(
    learner: Any,
    X: Any,
    y: Any,
    cost: Any = None,
    folds: Any = None,
    *,
    groups: Any = None,
    seed: int = 0,
    over: Mapping[str, Iterable[Any]] | None = None,
    rule: Rule = "least",
    training: bool = False,
    client: Any = None,
    **options: Any,
) -> Selection:
    """Choose among settings by their held-out risk on the same folds, and fit the chosen one to all the rows.

    Give lists for any of `degree`, `ridge`, `k` and `shrinkage`, and for other options in `over`. All combinations
    are tried. A tie goes to the simplest, and `rule="one_se"` takes the simplest within a standard error of the least.
    `rule="paired"` also asks that it be within the standard error of the difference between the two.
    `training` adds each setting's risk on the rows that it was fitted to. The rest is as for `cross_validate`.
    """
    if rule not in get_args(Rule):
        raise DataError(f'rule must be "least", "one_se" or "paired", not {rule!r}.')
    study = study_of(Candidates(learner, options, _grid(options, over)), X, y, cost, folds, groups, client)
    tally = _require_some(study, study.judged(folds, groups, seed))
    risks, stderrs = tally.summary()
    least = int(np.nanargmin(risks))
    if risks[least] == np.inf:
        raise DataError(f"Every setting has an infinite risk under the cost {tally.judge.label}. Use another cost.")
    leeway = 0.0 if rule == "least" else stderrs[least]
    if rule == "paired":
        leeway = np.minimum(leeway, tally.summary(beyond=least)[1])
    margin = 1e-10 * abs(risks[least]) + study.rounding() + np.nan_to_num(leeway)
    good = np.flatnonzero(risks <= risks[least] + margin).tolist()
    chosen = min(good, key=lambda place: _flexibility(study.settings[place]))
    model, fitted = study.fitted(chosen), study.training_risks() if training else None
    return Selection(tally, study.settings, chosen, model, risks, stderrs, fitted)


def validation_curve(learner: Any, X: Any, y: Any, cost: Any = None, folds: Any = None, **options: Any) -> Selection:
    """As `select`, with the training risks beside the held-out ones. Its `plot` draws both."""
    options["training"] = True
    return select(learner, X, y, cost, folds, **options)


def _grid(options: Options, over: Mapping[str, Iterable[Any]] | None) -> dict[str, list[Any]]:
    if not isinstance(over, Mapping | None):
        raise DataError(f'over must map options to their values, as in over={{"basis": [...]}}, not {over!r}.')
    grid = {name: options.pop(name) for name in _FLEXIBILITY if np.iterable(options.get(name))}
    for name, values in (over or {}).items():
        if name in grid or name in options:
            raise DataError(f"{name} is given both in over and as an option. Give it once.")
        grid[name] = values
    if not grid:
        raise DataError("There is nothing to choose among. Give a list for degree, ridge, k or shrinkage, or use over.")
    for name, values in grid.items():
        listed = (
            list(islice(values, MOST_CANDIDATES + 1)) if np.iterable(values) and not isinstance(values, str) else []
        )
        if not listed:
            raise DataError(f"{name} must be a list of the values to try, not {values!r}.")
        grid[name] = [value.item() if isinstance(value, np.generic) else value for value in listed]
    return grid


def _flexibility(setting: Options) -> list[float]:
    return [sign * setting[name] for name, sign in _FLEXIBILITY.items() if isinstance(setting.get(name), int | float)]


def learning_curve(
    learner: Any,
    X: Any,
    y: Any,
    cost: Any = None,
    folds: Any = None,
    *,
    sizes: Any = None,
    groups: Any = None,
    seed: int = 0,
    **options: Any,
) -> LearningCurve:
    """The held-out and the training risk when each fold fits only so many of its training rows.

    `sizes` are numbers of rows, or fractions of the most that every fold has. The rows are drawn at random, or in order
    of time are the latest. By default, sizes too small to fit are left out. The rest is as for `cross_validate`.
    """
    study = Study(_single(learner, options), X, y, cost, groups_of(folds, groups))
    whole = as_folds(folds, groups, seed, study.data)
    is_timed = isinstance(folds, TimeOrdered)
    order = np.arange(whole.rows)[::-1] if is_timed else dealing_order(whole.rows, study.data.strata, seed)
    # A fold's training rows in that order, each as often as the fold has it.
    trains = [order.repeat(np.bincount(whole.train(fold), minlength=whole.rows)[order]) for fold in range(len(whole))]
    wanted, points = _sizes(sizes, min(map(len, trains))), list[Array]()
    for size in wanted[::-1]:
        parts = [np.sort(rows[:size]) for rows in trains]
        tally = study.run(replace(whole, trains=parts))
        if tally.refusals and points and sizes is None:
            break
        held = _require_some(study, tally).summary()
        points.append(np.r_[*held, study.run(Folds("", whole.rows, parts, parts)).summary()[0]])
    return LearningCurve(tally, wanted[-len(points) :], *np.transpose(points[::-1]))


def _sizes(given: Any, most: int) -> Array:
    sizes = np.atleast_1d(np.geomspace(0.05, 1, 8) if given is None else as_numbers(given, "sizes"))
    if sizes.dtype.kind == "f" and sizes.size and ((sizes > 0) & (sizes <= 1)).all():
        sizes = np.maximum(np.round(sizes * most), 1)
    if sizes.ndim > 1 or sizes.dtype.kind in "bc" or not sizes.size or not np.isin(sizes, np.arange(1, most + 1)).all():
        raise DataError(f"sizes must be fractions up to 1, or numbers of rows up to the {most} that each fold has.")
    return np.unique(sizes).astype(np.intp)
