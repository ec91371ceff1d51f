"""Validation against naive loops of fresh fits, and against scikit-learn."""

import json
import pickle
from functools import partial

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, linear_model, model_selection, neighbors
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import estimo as es
from estimo.learn import (
    Grouped,
    HoldOut,
    KFold,
    Polynomial,
    Spline,
    TimeOrdered,
    cross_validate,
    gaussian_classifier,
    learning_curve,
    least_squares,
    nearest_neighbors,
    select,
    validation_curve,
)
from tests.conftest import reference_folder


def sample(rows=40, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, 1 + X @ np.arange(1, columns + 1) + rng.normal(size=rows)


def opaque(learner):
    """The same learner, in a form that can only be refitted."""
    return lambda X, y, **options: learner(X, y, **options)


def assert_as_refitted(learner, X, y, rtol=1e-9, **options):
    quick, slow = (cross_validate(each, X, y, **options) for each in (learner, opaque(learner)))
    if quick.classes is None or quick.confusion is None:
        assert_allclose(quick.predictions, slow.predictions, rtol=rtol, atol=rtol * np.std(slow.predictions))
    else:
        assert_array_equal(quick.predictions, slow.predictions)
    assert_allclose([quick.risk, np.nan_to_num(quick.stderr)], [slow.risk, np.nan_to_num(slow.stderr)], rtol=rtol)


def assert_selects_as_refitted(learner, X, y, rtol=1e-9, **options):
    quick, slow = (select(each, X, y, **options) for each in (learner, opaque(learner)))
    assert_allclose([quick.risks, quick.stderrs], [slow.risks, slow.stderrs], rtol=rtol)
    assert (quick.best, quick.refused) == (slow.best, slow.refused)


def held_out(folds, y=None, rows=20, **options):
    """The rows that each fold fits and predicts."""
    seen = []

    class Spy:
        def __init__(self, X, y):
            self.train, self.label = X.astype(int).tolist(), y[0]

        def predict(self, X):
            seen.append((self.train, X.astype(int).tolist()))
            return np.full(len(X), self.label)

    x = np.arange(float(rows if y is None else len(y)))
    cross_validate(Spy, x, x if y is None else y, folds=folds, classify=y is not None, **options)
    return seen


def test_leaving_one_out_of_a_mean():
    result = cross_validate(least_squares, np.empty((4, 0)), [1, 2, 3, 6], folds="loo")
    costs = (4 / 3 * np.array([2, 1, 0, 3])) ** 2
    assert_allclose(result.predictions, [11 / 3, 10 / 3, 3, 2])
    assert_allclose([result.risk, result.stderr], [costs.mean(), costs.std(ddof=1) / 2])


def test_splits():
    folds = held_out(3)
    assert sorted(row for _, test in folds for row in test) == list(range(20))
    assert all(sorted(train + test) == list(range(20)) and len(test) in (6, 7) for train, test in folds)
    assert held_out(KFold(3), seed=1) == held_out(3, seed=1)
    assert folds == held_out(3) != held_out(3, seed=1)
    assert held_out(HoldOut(0.1, shuffle=False)) == [(list(range(18)), [18, 19])]
    peer = model_selection.TimeSeriesSplit(3, gap=2, max_train_size=6)
    assert held_out(TimeOrdered(3, gap=2, window=6)) == held_out(peer)
    assert held_out(KFold(3, shuffle=False)) == held_out(model_selection.KFold(3))


def test_groups_stay_together_and_classes_are_spread():
    groups = np.array(list("aaaaaaaabbbbccccddef"))
    for folds, count in [(held_out(None, groups=groups), 6), (held_out(Grouped(groups, 2)), 2)]:
        assert len(folds) == count
        assert all(set(groups[train]).isdisjoint(groups[test]) for train, test in folds)
    assert [len(test) for _, test in folds] == [10, 10]
    labels = np.repeat([0, 1], [16, 4])
    assert [labels[test].sum() for _, test in held_out(4, labels) + held_out(HoldOut(0.25), labels)] == [1] * 5
    assert held_out(4, labels) == held_out(4, 1 - labels)


FOLDS = [4, "loo", HoldOut(), TimeOrdered(2), Grouped(np.arange(40) % 7)]


@pytest.mark.parametrize("folds", FOLDS, ids=lambda folds: str(folds)[:7])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"intercept": False},
        {"basis": Polynomial(2)},
        {"weights": np.arange(40) % 5 * 1e7},
        {"basis": "x0; sin(x1)"},
    ],
    ids=lambda options: next(iter(options), "plain"),
)
def test_downdating_is_refitting(folds, options):
    X, y = sample(columns=2)
    assert_as_refitted(least_squares, X + np.array([0, 50]), y, folds=folds, **options)
    assert_selects_as_refitted(least_squares, X, y + 1e3, folds=folds, ridge=[0, 1e-3, 30], **options)


@pytest.mark.parametrize("folds", [4, "loo"])
def test_ordinary_folds_are_not_fitted_afresh(folds, monkeypatch):
    monkeypatch.setattr("estimo.learn.validation.data.Data.part", lambda *_: pytest.fail("A fold was refitted."))
    X, y = sample()
    for inputs in (X, X + 1j * X[::-1]):
        assert select(least_squares, inputs, y, folds=folds, degree=[0, 1], ridge=[0, 1]).best["degree"] == 1


@pytest.mark.parametrize("folds", [4, "loo"])
@pytest.mark.parametrize("intercept", [True, False])
def test_complex_data_and_several_targets(folds, intercept):
    X, y = sample(20)
    Y = np.column_stack([y, 1e3 * y[::-1]])
    for data in [(X, Y), (X + 1j * X[::-1] + 9 + 20j, y * (1 + 2j) + 99j), (X, Y + 1j * X[:, :2])]:
        assert_as_refitted(least_squares, *data, folds=folds, intercept=intercept)
        assert_selects_as_refitted(least_squares, *data, folds=folds, intercept=intercept, ridge=[0.1, 5])
    result = cross_validate(least_squares, *data, folds=folds)
    assert result.risk == pytest.approx((np.abs(result.predictions - data[1]) ** 2).sum(axis=1).mean())


@pytest.mark.parametrize("folds", [5, "loo"])
def test_hard_data_is_as_refitted(folds):
    X, y = sample(25)
    stray = np.arange(25) == 7
    assert_as_refitted(least_squares, X * [1e3, 1e-6, 1] + [0, 0, 1.7e9], y, folds=folds)
    assert_selects_as_refitted(least_squares, X * [1e9, 1e-6, 1], y, folds=folds, ridge=[1e-14, 1e-12, 1, 1e19])
    assert_as_refitted(least_squares, X + np.outer(stray, [1e18, 0, 0]), y, folds=folds)
    assert_as_refitted(least_squares, X, np.where(stray, 1e30, y), folds=folds)
    assert_as_refitted(least_squares, 2000 + X[:, 0], y, folds=folds, basis=Polynomial(7), rtol=1e-7)
    assert_selects_as_refitted(least_squares, *sample(10, 14), folds=folds, ridge=[0, 1e-7, 1], rtol=1e-7)
    with pytest.raises(es.DataError, match=r"Column x3 is constant.*fold \d+ of"):
        cross_validate(least_squares, np.column_stack([X, stray]), y, folds=folds)


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(-200, 200), st.integers(-200, 200), st.sampled_from([3, "loo"]))
def test_units_change_no_choice(seed, x_power, y_power, folds):
    X, noise = sample(30, 2, seed)
    x, y = X[:, 0], X[:, 0] ** 2 + 0.1 * noise
    plain = select(least_squares, x, y, folds=folds, degree=range(4))
    scaled = select(least_squares, x * 2.0**x_power, y * 2.0 ** (2 * y_power), folds=folds, degree=range(4))
    assert scaled.best == plain.best
    assert_allclose(scaled.risks, plain.risks * 2.0 ** (4 * y_power), rtol=1e-9)


def test_a_row_of_high_leverage_keeps_its_digits():
    x = np.r_[np.linspace(0, 1, 9), 200]
    assert_as_refitted(least_squares, x, 1e4 + x + 1e-7 * np.sin(9 * x), folds="loo", rtol=1e-6)


def test_nothing_of_a_held_out_row_reaches_its_fit():
    X, y = sample(30, 2)
    moved_x, moved_y = X.copy(), y.copy()
    moved_x[0], moved_y[0] = [40, -3], 500
    folds = [(np.arange(10, 30), np.arange(10))]
    for learner, options in [
        (least_squares, {"basis": Spline(1, 2)}),
        (least_squares, {"basis": es.learn.Radial(4), "ridge": 0.1}),
        (nearest_neighbors, {"k": 3, "standardize": True}),
    ]:
        before, after = (
            cross_validate(learner, *data, folds=folds, **options) for data in [(X, y), (moved_x, moved_y)]
        )
        assert_array_equal(before.predictions[1:], after.predictions[1:])
        assert_as_refitted(learner, X, y, folds="loo", **options)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("folds", [4, "loo"])
def test_categories(frame, folds):
    X, y = sample(24)
    sites = list("abc" * 8)
    assert_selects_as_refitted(least_squares, frame({"x": X[:, 0], "site": sites}), y, folds=folds, ridge=[0, 1])
    sites[17] = "rare"
    with pytest.raises(es.DataError, match=r"Row 17 .* 'rare'"):
        cross_validate(least_squares, frame({"x": X[:, 0], "site": sites}), y, folds=folds, ridge=1)


@pytest.mark.parametrize("folds", [4, "loo"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_one_search_serves_every_k_even_with_ties(folds, weights):
    rng = np.random.default_rng(1)
    X, labels = rng.integers(0, 3, (24, 2)), rng.choice(list("abc"), 24)
    options = {"folds": folds, "weights": weights}
    assert_selects_as_refitted(nearest_neighbors, X, rng.normal(size=24), k=[1, 4, 23, 24], **options)
    voting = partial(nearest_neighbors, classify=True)
    assert_as_refitted(voting, X, labels, k=2, **options)
    assert_as_refitted(voting, X, labels, k=15, cost=es.costs.cross_entropy, **options)


@pytest.mark.parametrize("columns", [2, 12])
def test_leaving_one_out_of_neighbours(columns):
    X, y = sample(500, columns)
    peer = neighbors.KNeighborsRegressor(3).fit(X, y)
    assert_allclose(cross_validate(nearest_neighbors, X, y, folds="loo", k=3).predictions, peer.predict(None))


@pytest.mark.parametrize(
    ("cost", "truth"),
    [
        (es.costs.absolute, np.abs),
        ("pinball(0.8)", lambda e: np.maximum(0.8 * e, -0.2 * e)),
        ("(s - est)^4", lambda e: e**4),
        (lambda s, est: np.where(s > est, 3.0, 1.0), lambda e: np.where(e > 0, 3, 1)),
    ],
)
def test_costs(cost, truth):
    X, y = sample()
    errors = y - model_selection.cross_val_predict(linear_model.LinearRegression(), X, y, cv=4)
    means = truth(errors).reshape(4, 10).mean(axis=1)
    result = cross_validate(least_squares, X, y, cost, KFold(4, shuffle=False))
    assert_allclose([result.risk, result.stderr, *result.fold_risks], [means.mean(), means.std(ddof=1) / 2, *means])


def test_costs_of_classes():
    X, codes = datasets.load_iris(return_X_y=True)
    X, labels, folds = X[:, :2], np.array(list("abc"))[codes], model_selection.StratifiedKFold(5)
    peer = partial(model_selection.cross_val_predict, LinearDiscriminantAnalysis(solver="lsqr"), X, codes, cv=folds)
    ours = partial(cross_validate, gaussian_classifier, X, labels, folds=folds, shared_cov=True)
    decided, matrix = peer(), np.array([[0, 1, 2], [3, 0, 4], [5, 6, 0]])
    assert ours().risk == pytest.approx(np.mean(decided != codes))
    assert ours().confusion[1, 2] == np.sum((decided == 1) & (codes == 2))
    assert ours(matrix.tolist()).risk == pytest.approx(matrix[decided, codes].mean())
    assert ours(lambda s, est: (s == "b") & (est == "c")).risk == pytest.approx(np.mean((codes == 1) & (decided == 2)))
    chances = peer(method="predict_proba")[np.arange(150), codes]
    assert ours("cross_entropy").risk == pytest.approx(-np.log(chances).mean())
    assert cross_validate(LinearDiscriminantAnalysis(solver="lsqr"), X, codes, folds=folds).risk == ours().risk


def test_ridge_agrees_with_scikit_learn_on_diabetes():
    X, y = datasets.load_diabetes(return_X_y=True)
    penalties = np.geomspace(1e-4, 10, 8)
    peer = linear_model.RidgeCV(penalties, store_cv_results=True).fit(X, y)
    chosen = select(least_squares, X, y, folds="loo", ridge=penalties)
    assert_allclose(chosen.risks, peer.cv_results_.mean(axis=0))
    assert chosen.best == {"ridge": peer.alpha_}
    assert_allclose(chosen.predict(X), peer.predict(X))


def test_threads_change_nothing(monkeypatch):
    X, y = sample(30_000, 40)
    found = []
    for threads in "13":
        monkeypatch.setenv("ESTIMO_THREADS", threads)
        found.append([select(least_squares, X, y, folds=folds, ridge=[1, 1e3]).risks for folds in (3, "loo")])
    assert_allclose(*found, rtol=1e-12)


@pytest.mark.parametrize("folds", [5, HoldOut(0.5)])
def test_the_standard_error_is_the_scatter_of_the_risk(folds):
    results = [cross_validate(least_squares, *sample(300, 1, seed), folds=folds) for seed in range(100)]
    claimed = np.mean([result.stderr**2 for result in results]) ** 0.5
    assert claimed == pytest.approx(np.std([result.risk for result in results]), rel=0.2)


def test_selection_prefers_the_simplest():
    x = np.linspace(-1, 2, 30)
    for cost in (None, "absolute"):
        assert select(least_squares, x, 0.1 + x / 3 - x**2, cost, degree=range(7, -1, -1)).best == {"degree": 2}
    X, y = sample(60, 5)
    least, careful = (select(least_squares, X, y, ridge=np.geomspace(0.01, 99, 9), rule=r) for r in ("least", "one_se"))
    assert least.risk == least.risks.min() < careful.risk <= least.risk + least.stderr
    assert careful.best["ridge"] > least.best["ridge"]
    grid = select(least_squares, x, np.sin(3 * x), ridge=[0, 1], over={"basis": ["x", "sin(3*x)"]})
    assert (grid.best, len(grid.candidates)) == ({"ridge": 0, "basis": "sin(3*x)"}, 4)


def test_settings_that_cannot_be_fitted_are_listed():
    chosen = select(least_squares, *sample(12, 1), folds=3, degree=[1, 9])
    assert chosen.best == {"degree": 1}
    assert np.isnan(chosen.risks[1])
    assert "Too few rows: 8" in chosen.refused["degree=9"] in repr(chosen)


def test_a_selection_can_itself_be_validated():
    X, y = sample(30, 1)
    inner = partial(select, least_squares, folds="loo", degree=[0, 1, 2])
    result = cross_validate(inner, X, y, folds=KFold(2, shuffle=False))
    assert_allclose(result.predictions[:15], inner(X[15:], y[15:]).predict(X[:15]))


def test_curves():
    X, y = sample(60, 2)
    curve = validation_curve(least_squares, X, y, degree=[1, 2, 3])
    fits = [least_squares(X, y, basis=Polynomial(degree)) for degree in (1, 2, 3)]
    assert_allclose(curve.training_risks, [fit.noise_variance * fit.dof / 60 for fit in fits])
    growth = learning_curve(least_squares, X, y, folds=4)
    assert growth.sizes[0] > 3
    assert (growth.sizes[-1], growth.risks[-1]) == (
        45,
        pytest.approx(cross_validate(least_squares, X, y, folds=4).risk),
    )
    assert growth.risks[0] > growth.risks[-1] > growth.training_risks[0]
    latest = learning_curve(least_squares, X, y, folds=TimeOrdered(2), sizes=[10])
    assert latest.risks[0] == pytest.approx(cross_validate(least_squares, X, y, folds=TimeOrdered(2, window=10)).risk)
    for result in (curve, growth, cross_validate(nearest_neighbors, X, y > 1, classify=True)):
        assert json.loads(json.dumps(pickle.loads(pickle.dumps(result)).to_dict()))["n"] == 60
        assert "60 rows" in result._repr_html_()
        assert result.plot().lines
    pyplot.close("all")


def test_missing_rows_are_named_or_dropped():
    X, y = sample()
    labels, whole = np.where(y > 1, "high", "low").tolist(), np.delete(np.arange(40), [5, 33])
    X[33, 1] = np.nan
    for learner, folds in [(least_squares, 4), (nearest_neighbors, 4), (nearest_neighbors, "loo")]:
        with pytest.raises(es.DataError, match=r"Row 33 .* x1"):
            cross_validate(learner, X, y, folds=folds)
    y[5], labels[5] = np.nan, None
    for learner, target in [(least_squares, y), (gaussian_classifier, labels)]:
        result = cross_validate(learner, X, target, missing="drop")
        assert (result.dropped, result.rows.tolist()) == (2, whole.tolist())
        assert result.risk == cross_validate(learner, X[whole], [target[row] for row in whole]).risk
    assert select(least_squares, X, y, missing="drop", ridge=[1]).model.dropped == 2


def test_noise_and_instruments_follow_their_rows():
    X, y = sample(20, 1)
    cov, Z = 0.5 ** np.abs(np.subtract.outer(np.arange(20), np.arange(20))), X + np.sin(y)[:, None]
    for options, part in [
        ({"noise_cov": cov}, {"noise_cov": cov[:15, :15]}),
        ({"instruments": Z}, {"instruments": Z[:15]}),
    ]:
        result = cross_validate(least_squares, X, y, folds=HoldOut(shuffle=False), **options)
        assert_allclose(result.predictions, least_squares(X[:15], y[:15], **part).predict(X[15:]))
    result = cross_validate(least_squares, X, y, noise_sd=(sd := np.arange(1.0, 21)))
    assert result.risk == pytest.approx(np.average((y - result.predictions) ** 2, weights=sd**-2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 41}, "41 folds are too many for 40 rows"),
        ({"folds": 1}, "whole number from 2"),
        ({"folds": "lou"}, "folds must be"),
        ({"folds": [([0, 1, 2], [2, 3])]}, "both fits row 2"),
        ({"folds": [([0, 1, 2], [40])]}, "from 0 to 39"),
        ({"folds": TimeOrdered(3, gap=10)}, "gap of 10"),
        ({"folds": HoldOut(), "groups": np.arange(40)}, "groups cannot"),
        ({"groups": [1] * 40}, "one group"),
        ({"groups": [1, 2]}, "groups has 2"),
        ({"cost": [[0, 1], [1, 0]]}, "for classes"),
        ({"cost": "log(s - est)"}, "undefined at row"),
        ({"rige": 1}, "Did you mean ridge"),
        ({"ridge": [1, 2]}, "use select"),
        ({"degree": 6}, "Too few rows"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(es.EstimoError, match=message):
        cross_validate(least_squares, *sample(), **options)


def test_repeating_the_folds_does_not_shrink_the_error():
    X, y = sample()
    pairs = list(model_selection.KFold(4).split(X))
    once, thrice = (cross_validate(least_squares, X, y, folds=pairs * times) for times in (1, 3))
    assert_allclose([thrice.risk, thrice.stderr], [once.risk, once.stderr])


def test_a_function_is_judged_as_what_it_returns():
    X, y = sample()
    labels = (y > 1) * 1
    assert cross_validate(opaque(gaussian_classifier), X, labels).cost == "error rate"
    assert cross_validate(opaque(least_squares), X, labels).cost == "squared"
    with pytest.raises(es.ModelError, match="classify=True"):
        cross_validate(opaque(gaussian_classifier), X, labels + 0.5)
    with pytest.raises(es.DataError, match="uniform"):
        cross_validate(nearest_neighbors, X, y, weights=np.ones(40))


def test_the_ionosphere_gives_its_published_accuracy():
    table = pd.read_csv(reference_folder("signals") / "ionosphere.csv", header=None)
    folds = HoldOut(151 / 351, shuffle=False)
    result = cross_validate(nearest_neighbors, table.iloc[:, :-1], table.iloc[:, -1], folds=folds, classify=True)
    assert (result.rows[0], round(100 * (1 - result.risk), 1)) == (200, 92.1)


@pytest.mark.parametrize("kind", [list, pd.Series, pl.Series])
def test_a_row_without_a_group_is_dropped_on_request(kind):
    X, y = sample()
    groups = [None, *"abc" * 13]
    truth = cross_validate(least_squares, X[1:], y[1:], groups=groups[1:]).risk
    assert cross_validate(least_squares, X, y, groups=kind(groups), missing="drop").risk == truth
    assert cross_validate(least_squares, X, y, folds=Grouped(kind(groups)), missing="drop").risk == truth
    with pytest.raises(es.DataError, match=r"Row 0 .* groups"):
        cross_validate(least_squares, X, y, groups=kind(groups))


def test_the_paired_rule_judges_differences_row_by_row():
    X, noise = np.random.default_rng(2).normal(size=(2, 5000))
    y = 0.1 * X + noise
    low, high = ((y - cross_validate(least_squares, X, y, folds="loo", degree=d).predictions) ** 2 for d in (0, 1))
    assert np.std(low - high) < np.mean(low - high) * 5000**0.5 < np.std(high)
    picks = [select(least_squares, X, y, folds="loo", degree=range(5), rule=rule).best for rule in ("one_se", "paired")]
    assert picks == [{"degree": 0}, {"degree": 1}]


def test_an_ill_conditioned_ridge_path_against_exact_refits():
    X, y = sample(12, 1)
    x, folds = 1e6 + X[:, 0], KFold(3, shuffle=False)
    with mpmath.workdps(120):
        terms, total = np.array([[mpmath.mpf(value) ** power for power in range(4)] for value in x]), 0
        for test in np.split(np.arange(12), 3):
            A, b = np.delete(terms, test, axis=0), np.delete(y, test)
            params = mpmath.lu_solve((A.T @ A + np.diag([0, 1e-6, 1e-6, 1e-6])).tolist(), (A.T @ b).tolist())
            total += np.sum((terms[test] @ list(params) - y[test]) ** 2)
    assert select(least_squares, x, y, folds=folds, degree=3, ridge=[1e-6]).risk == pytest.approx(total / 12, rel=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("phase", [0, 1j])
def test_a_penalty_has_the_same_risk_alone_as_after_a_lesser_one(intercept, phase):
    rng = np.random.default_rng(0)
    x, y = (100 + rng.normal(size=(40, width)) + phase * rng.normal(size=(40, width)) for width in (5, 2))
    penalties, options = [1e-3, 2.0, 1e9, 0.1], {"folds": 4, "intercept": intercept}
    alone = [es.learn.cross_validate(es.learn.least_squares, x, y, ridge=each, **options).risk for each in penalties]
    together = es.learn.select(es.learn.least_squares, x, y, ridge=penalties, **options).risks
    np.testing.assert_allclose(together, alone, 1e-12)
