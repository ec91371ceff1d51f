"""The adapters keep scikit-learn's contract and agree with its own estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, discriminant_analysis, linear_model, naive_bayes, neighbors
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import estimo as es
from estimo import sklearn as ours


@pytest.mark.parametrize("name", ours.__all__)
def test_the_estimator_checks(name):
    results = check_estimator(getattr(ours, name)(), on_skip=None, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 45
    check_dataframe_column_names_consistency(name, getattr(ours, name)())


@pytest.mark.parametrize(
    ("mine", "peer"),
    [
        (ours.LeastSquares(), linear_model.LinearRegression()),
        (ours.Ridge(0.3, fit_intercept=False), linear_model.Ridge(0.3, fit_intercept=False)),
        (ours.RidgeCV([0.001, 0.03, 1]), linear_model.RidgeCV([0.001, 0.03, 1])),
        (
            ours.RidgeCV([0.001, 0.03, 1], cv=2),
            linear_model.RidgeCV([0.001, 0.03, 1], cv=2, scoring="neg_mean_squared_error"),
        ),
    ],
)
def test_regressions_on_diabetes(mine, peer):
    X, y = datasets.load_diabetes(return_X_y=True, as_frame=True)
    for target in (y, np.column_stack([y, y**0.5])):
        mine.fit(X, target), peer.fit(X, target)
        assert_allclose(mine.coef_, peer.coef_, rtol=1e-7)
        assert_allclose(mine.intercept_, peer.intercept_)
        assert_allclose(mine.predict(X), peer.predict(X))
        assert getattr(mine, "alpha_", None) == getattr(peer, "alpha_", None)


@pytest.mark.parametrize(
    ("mine", "peer"),
    [
        (ours.GaussianClassifier(shared_cov=True), discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr")),
        (ours.GaussianClassifier(diagonal=True), naive_bayes.GaussianNB(var_smoothing=0)),
        (ours.KNeighborsClassifier(weights="distance"), neighbors.KNeighborsClassifier(weights="distance")),
    ],
)
def test_classifiers_on_wine(mine, peer):
    X, y = datasets.load_wine(return_X_y=True)
    mine.fit(X[::2], y[::2]), peer.fit(X[::2], y[::2])
    assert_allclose(mine.predict_proba(X[1::2]), peer.predict_proba(X[1::2]), atol=1e-8)
    assert_array_equal(mine.predict(X[1::2]), peer.predict(X[1::2]))


def test_pipelines_and_grid_searches():
    X, y = datasets.load_diabetes(return_X_y=True)
    X, folds = X[:, [2, 5, 8]], KFold(3)

    def scores(grid, *steps):
        search = GridSearchCV(make_pipeline(StandardScaler(), *steps), grid, cv=folds, error_score="raise")
        return search.fit(X, y).cv_results_["mean_test_score"]

    assert_allclose(
        scores({"ridge__degree": [1, 3]}, ours.Ridge()),
        scores({"polynomialfeatures__degree": [1, 3]}, PolynomialFeatures(), linear_model.Ridge()),
    )
    grid = {"kneighborsregressor__n_neighbors": [1, 9]}
    assert_allclose(scores(grid, ours.KNeighborsRegressor()), scores(grid, neighbors.KNeighborsRegressor()))


def test_names_categories_and_groups_reach_estimo():
    frame = pd.DataFrame({"t": np.arange(12.0), "site": list("ab" * 6)}, index=range(12, 0, -1))
    y = pd.Series(2 * np.sin(np.arange(12.0)) + [0, 5] * 6)
    assert_allclose(ours.LeastSquares(basis="sin(t)").fit(frame, y).coef_, [2, 5])
    groups = np.arange(12) // 4
    found = [ours.RidgeCV(cv=cv).fit(frame, y, groups=groups).selection_.risks for cv in (None, 3, GroupKFold(3))]
    assert_allclose(found[1:], [found[0]] * 2)
    with pytest.raises(es.DataError, match="linearly dependent"):
        ours.LeastSquares().fit(np.outer(np.arange(12), [1, 2]), y)
