"""Cross-validation and selection, directly and through the scikit-learn adapters."""

from functools import partial

import numpy as np
from sklearn import discriminant_analysis, linear_model, model_selection, neighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import estimo as es
from benchmarks.harness import Contest, Workload
from benchmarks.learning import by_faiss, by_pykdtree, classifier, neighbours
from benchmarks.least_squares import simulate
from estimo import sklearn as adapters

PENALTIES = np.geomspace(1e-2, 1e4, 20)
SQUARED = "neg_mean_squared_error"


def ridge(rows, columns, folds, through_adapter=False):
    X, y = simulate(rows, columns)
    peer = linear_model.RidgeCV(PENALTIES, cv=folds, scoring=folds and SQUARED)
    split = "loo" if folds is None else es.learn.KFold(folds, shuffle=False)

    def ours():
        if through_adapter:
            return -adapters.RidgeCV(PENALTIES, cv=folds).fit(X, y).best_score_
        return es.learn.select(es.learn.least_squares, X, y, folds=split, ridge=PENALTIES).risk

    return Contest(ours, lambda: -peer.fit(X, y).best_score_)


def shuffled_ridge(rows, columns, cost=None, scoring=SQUARED):
    """The peer is given the first two penalties."""
    X, y = simulate(rows, columns)
    folds = model_selection.KFold(10, shuffle=True, random_state=0)
    return Contest(
        lambda: es.learn.select(es.learn.least_squares, X, y, cost, ridge=PENALTIES).risks,
        partial(_risks, linear_model.Ridge(), "alpha", PENALTIES[:2], X, y, folds, scoring),
        tolerance=1e-3,  # the folds are drawn differently
        fraction=0.1,
    )


def _risks(estimator, name, values, X, y, folds, scoring=SQUARED):
    search = model_selection.GridSearchCV(estimator, {name: values}, cv=folds, scoring=scoring, refit=False)
    return -search.fit(X, y).cv_results_["mean_test_score"]


def degrees(rows, columns, most):
    X, y = simulate(rows, columns)
    peer, tried = make_pipeline(PolynomialFeatures(), linear_model.LinearRegression()), range(1, most + 1)
    return Contest(
        lambda: es.learn.select(es.learn.least_squares, X, y, folds=es.learn.KFold(10, False), degree=tried).risks,
        partial(_risks, peer, "polynomialfeatures__degree", tried, X, y, 10),
        tolerance=1e-6,
    )


def choice_of_k(rows, columns):
    X, y = simulate(rows, columns)
    ks = range(1, 21, 2)
    return Contest(
        lambda: es.learn.select(es.learn.nearest_neighbors, X, y, folds=es.learn.KFold(5, False), k=ks).risks,
        partial(_risks, neighbors.KNeighborsRegressor(), "n_neighbors", ks, X, y, 5),
    )


def _classes(rows, columns):
    X, y = simulate(rows, columns)
    return X, (y > 1).astype(int)


def validated_classifier(rows, columns):
    (X, labels), peer = _classes(rows, columns), discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr")
    folds = es.learn.KFold(10, shuffle=False)
    return Contest(
        lambda: es.learn.cross_validate(es.learn.gaussian_classifier, X, labels, folds=folds, shared_cov=True).risk,
        lambda: 1 - model_selection.cross_val_score(peer, X, labels, cv=model_selection.KFold(10)).mean(),
    )


def linear_adapter(rows, columns):
    X, y = simulate(rows, columns)
    ours, peer = adapters.LeastSquares(), linear_model.LinearRegression()
    return Contest(lambda: ours.fit(X, y).predict(X), lambda: peer.fit(X, y).predict(X), unit=1)


def gaussian_adapter(shared):
    linear, quadratic = (
        discriminant_analysis.LinearDiscriminantAnalysis,
        discriminant_analysis.QuadraticDiscriminantAnalysis,
    )
    peer = linear(solver="lsqr") if shared else quadratic(solver="eigen")
    return classifier(peer, 1_000_000, 20, 2, adapters.GaussianClassifier(shared_cov=shared).fit)


def knn_adapter(peer, *sizes):
    return neighbours(peer, *sizes, 1, lambda X, y, k: adapters.KNeighborsRegressor(k).fit(X, y))


def _row(name, target, *call):
    return Workload(name, "scikit-learn", target, partial(*call))


WORKLOADS = [
    _row("10-fold ridge, 100,000 x 50, 20 penalties", 200, ridge, 100_000, 50, 10),
    _row("10-fold ridge, the same, `RidgeCV` adapter", 200, ridge, 100_000, 50, 10, True),
    _row("10-fold ridge, the same, shuffled folds", 200, shuffled_ridge, 100_000, 50),
    _row(
        "10-fold ridge, the same, absolute cost",
        None,
        shuffled_ridge,
        100_000,
        50,
        "absolute",
        "neg_mean_absolute_error",
    ),
    _row("10-fold ridge, 300 x 7, 20 penalties", None, ridge, 300, 7, 10),
    _row("Leave-one-out ridge, 100,000 x 50, 20 penalties", 8, ridge, 100_000, 50, None),
    _row("Leave-one-out ridge, the same, `RidgeCV` adapter", 8, ridge, 100_000, 50, None, True),
    _row("Leave-one-out ridge, 300 x 7", None, ridge, 300, 7, None),
    _row("Leave-one-out ridge, 5,000 x 300", None, ridge, 5000, 300, None),
    _row("Choice of degree 1 to 8, 200 x 1, 10 folds", None, degrees, 200, 1, 8),
    _row("Choice of degree 1 to 4, 30,000 x 3, 10 folds", None, degrees, 30_000, 3, 4),
    _row("Choice among 10 values of k, 20,000 x 4, 5 folds", None, choice_of_k, 20_000, 4),
    _row("10-fold Gaussian classifier, 200,000 x 12", None, validated_classifier, 200_000, 12),
    _row("Adapter: least squares, 500,000 x 20", None, linear_adapter, 500_000, 20),
    _row("Adapter: Gaussian classifier, shared, 1,000,000 x 20", 15, gaussian_adapter, True),
    _row("Adapter: Gaussian classifier, separate, 1,000,000 x 20", 8, gaussian_adapter, False),
    Workload("Adapter: 1-NN, 100,000 x 3", "pykdtree", 2, partial(knn_adapter, by_pykdtree, 100_000, 3, 100_000)),
    Workload("Adapter: 1-NN, 50,000 x 32", "faiss, in float32", 2, partial(knn_adapter, by_faiss, 50_000, 32, 10_000)),
]
