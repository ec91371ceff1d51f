"""Neighbours and classifiers: fitting and predicting together."""

from functools import partial

import faiss
import numpy as np
from pykdtree.kdtree import KDTree
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor

import estimo as es
from benchmarks.harness import Contest, Workload


def by_pykdtree(X, y, queries, k):
    return y[KDTree(X).query(queries, k)[1]].reshape(len(queries), k).mean(axis=1)


def by_faiss(X, y, queries, k):
    return y[faiss.knn(queries, X, k)[1]].mean(axis=1)


def by_sklearn(X, y, queries, k):
    return KNeighborsRegressor(k, n_jobs=-1).fit(X, y).predict(queries)


def neighbours(peer, rows, columns, asked, k, fit=es.learn.nearest_neighbors):
    rng = np.random.default_rng(0)
    single = [rng.normal(size=(count, columns)).astype(np.float32) for count in (rows, asked)]
    (X, queries), y = (part.astype(float) for part in single), rng.normal(size=rows)
    given = single if peer is by_faiss else (X, queries)
    return Contest(lambda: fit(X, y, k).predict(queries), lambda: peer(given[0], y, given[1], k), unit=1)


def classifier(peer, rows, columns, classes, fit=es.learn.gaussian_classifier, **options):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=rows)
    X = rng.normal(size=(rows, columns)) + 0.3 * rng.normal(size=(classes, columns))[labels]
    return Contest(lambda: fit(X, labels, **options).predict(X), lambda: peer.fit(X, labels).predict(X))


def mixture(rows):
    rng = np.random.default_rng(0)
    s = rng.choice([-4.0, 0.0, 5.0], rows) + rng.normal(size=rows)
    both = np.column_stack([s, np.tanh(s / 9) * 9 + rng.normal(size=rows)])

    def theirs():  # as many fits as ours tries
        return min(GaussianMixture(count, random_state=0).fit(both).bic(both) for count in range(1, 7))

    return Contest(lambda: min(es.learn.joint_density(*both.T).bic.values()), theirs, tolerance=1e-2)


def _neighbours(peer, target, rows, columns, asked, k=1):
    name = {by_pykdtree: "pykdtree", by_faiss: "faiss, in float32", by_sklearn: "scikit-learn"}[peer]
    prepare = partial(neighbours, peer, rows, columns, asked, k)
    return Workload(f"{k}-NN, {rows:,} x {columns}, {asked:,} queries", name, target, prepare)


def _classifier(kind, target, rows, columns, classes):
    peer, options = {
        "shared": (LinearDiscriminantAnalysis("lsqr"), {"shared_cov": True}),
        "separate": (QuadraticDiscriminantAnalysis(solver="eigen"), {}),
        "diagonal": (GaussianNB(var_smoothing=0), {"diagonal": True}),
    }[kind]
    name = f"Gaussian classifier, {kind}, {rows:,} x {columns}, {classes} classes"
    return Workload(name, "scikit-learn", target, partial(classifier, peer, rows, columns, classes, **options))


WORKLOADS = [
    _neighbours(by_pykdtree, 2, 100_000, 3, 100_000),
    _neighbours(by_faiss, 2, 50_000, 32, 10_000),
    _neighbours(by_pykdtree, None, 300_000, 2, 50_000, 15),
    _neighbours(by_pykdtree, None, 40_000, 7, 10_000, 5),
    _neighbours(by_sklearn, None, 9_000, 200, 2_000, 10),
    _classifier("shared", 15, 1_000_000, 20, 2),
    _classifier("separate", 8, 1_000_000, 20, 2),
    _classifier("diagonal", None, 1_000_000, 20, 2),
    _classifier("shared", None, 30_000, 90, 10),
    _classifier("separate", None, 30_000, 90, 10),
    _classifier("separate", None, 150, 4, 3),
    Workload("Mixture by BIC, 20,000 samples", "scikit-learn", None, partial(mixture, 20_000)),
]
