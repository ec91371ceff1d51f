"""Nearest neighbours, against a naive loop and scikit-learn."""

import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import estimo as es
from estimo.learn import nearest_neighbors
from tests.conftest import reference_folder


def naive(X, values, queries, k, weights="uniform"):
    found = []
    for query in queries:
        squares = (np.abs(X - query) ** 2).sum(axis=1)
        edge = np.sort(squares)[k - 1]
        shares = (squares < edge) + (squares == edge) * (k - (squares < edge).sum()) / (squares == edge).sum()
        if weights == "distance":
            shares = shares / np.sqrt(squares) if squares.all() else 1.0 * (squares == 0)
        found.append(shares @ values / shares.sum())
    return np.array(found)


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(("columns", "asked"), [(1, 50), (3, 50), (6, 400), (9, 50), (40, 400)])
def test_several_k_agree_with_a_naive_loop(columns, asked, weights):
    rng = np.random.default_rng(columns)
    X, y, queries = rng.normal(size=(701, columns)), rng.normal(size=(701, 2)), rng.normal(size=(asked, columns))
    queries[0] = X[5]
    found = nearest_neighbors(X, y, weights=weights).predict(queries, k=[1, 4, 60])
    assert_allclose(found, [naive(X, y, queries, k, weights) for k in (1, 4, 60)], atol=1e-13)


@given(st.integers(0, 999), st.sampled_from([1, 2, 7]), st.integers(1, 150), st.sampled_from(["uniform", "distance"]))
def test_ties_depend_on_neither_order_nor_names_nor_units(seed, columns, k, weights):
    rng = np.random.default_rng(seed)
    X, queries, codes = (
        rng.integers(3, size=(150, columns)),
        rng.integers(5, size=(20, columns)) / 2,
        np.arange(150) % 3,
    )
    model, y = nearest_neighbors(X, codes, k, classify=True, weights=weights), rng.normal(size=150)
    assert_allclose(model.predict_proba(queries), naive(X, np.eye(3)[codes], queries, k, weights), atol=1e-13)
    assert_allclose(nearest_neighbors(X, y, k, weights=weights).predict(queries), naive(X, y, queries, k, weights))
    order, names = rng.permutation(150), rng.permutation(["a", "b", "c"])
    other = nearest_neighbors(0.1 * X[order] + 70, names[codes[order]], k, classify=True, weights=weights)
    if len({str(sorted(X[codes == code].tolist())) for code in range(3)}) == 3:
        assert_array_equal(other.predict(0.1 * queries + 70), names[model.predict(queries)])


@pytest.mark.parametrize("order", [1, -1])
def test_two_points_equally_near(order):
    model = nearest_neighbors([2, 4][::order], ["a", "b"][::order], classify=True)
    assert_array_equal(model.predict_proba([3]), [[0.5, 0.5]])
    assert nearest_neighbors([2, 4], ["a", "b"][::order], classify=True).predict([3]) == ["a", "b"][::order][0]


def test_a_tied_vote_goes_to_the_nearest():
    model = nearest_neighbors([0, 1, 9], ["a", "b", "a"], k=2, classify=True)
    assert model.predict([0.4, 0.6]).tolist() == ["a", "b"]


@pytest.mark.parametrize("columns", [2, 12])
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e15), (2.0**-1000, 0), (2.0**900, 2.0**940), (2.0**-1060, 0)])
def test_any_offset_or_scale(columns, scale, offset):
    rng = np.random.default_rng(0)
    X, queries, y = rng.integers(99, size=(300, columns)), rng.integers(99, size=(40, columns)), rng.normal(size=300)
    model = nearest_neighbors(X * scale + offset, y, 3)
    assert_allclose(model.predict(queries * scale + offset), naive(X, y, queries, 3))


def test_clusters_and_outliers_beyond_single_precision():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(900, 24)) + 1e9 * rng.integers(3, size=(900, 1)), rng.normal(size=900)
    X[7] = 1e100
    queries = X[:400] + rng.normal(size=(400, 24))
    for some in (queries, queries[8:40]):
        assert_allclose(nearest_neighbors(X, y, 2).predict(some)[8:], naive(X, y, some, 2)[8:])


def test_standardize_removes_units_and_constants():
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(200, 3)) + 1j * rng.normal(size=(200, 3)), rng.normal(size=100) * 1j
    given = np.column_stack([X * [1e-200, 1, 1e200], np.arange(200) // 100])
    model, unit = nearest_neighbors(given[:100], y, 4, weights="distance", standardize=True), X / X[:100].std(axis=0)
    assert_allclose(model.predict(given[100:]), naive(unit[:100], y, unit[100:], 4, "distance"))


def test_standardized_ties_survive_the_rounding_of_long_sums():
    rng = np.random.default_rng(3)
    half = rng.choice([0.1, 0.7, 1.4], (100_000, 2))
    half = half[half[:, 0] != half[:, 1]]
    X = np.vstack([half, half[:, ::-1]])
    for order in (rng.permutation(len(X)), X[:, 0].argsort()):
        model = nearest_neighbors(X[order], X[order, 0] > X[order, 1], classify=True, standardize=True)
        assert_allclose(model.predict_proba([[0.1, 0.1], [1.4, 1.4]]), 0.5)


def test_a_column_of_whole_numbers_at_a_large_offset_blurs_no_other():
    days = nearest_neighbors([[1.7e9, 0.1], [1.7e9, 0.3]], [10, 20])
    assert days.predict([[1.7e9 + 86_400, 0.15], [1.7e9 + 86_400, 0.25]]).tolist() == [10, 20]


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("columns", [1, 2, 6])
def test_far_queries_against_whole_numbers(columns, weights):
    rng = np.random.default_rng(6)
    X, y = rng.integers(9, size=(120, columns)), rng.normal(size=120)
    queries = rng.integers(9, size=(40, columns)).astype(float)
    queries[:, 0] = rng.choice([-1, 1], 40) * 2.0 ** rng.integers(8, 400, 40)
    model, exact = nearest_neighbors(X, y, 3, weights=weights), np.vectorize(int, [object])(queries)
    for query, found in zip(exact, model.predict(queries), strict=True):
        squares = ((X.astype(object) - query) ** 2).sum(axis=1)
        edge = sorted(squares)[2]
        shares = (squares < edge) + (squares == edge) * (3 - (squares < edge).sum()) / (squares == edge).sum()
        shares /= squares.astype(float) ** (0.5 * (weights == "distance"))
        assert found == pytest.approx(shares @ y / shares.sum())


def test_many_repeated_queries_among_repeated_rows():
    rng = np.random.default_rng(4)
    X, y, corners = rng.integers(2, size=(3000, 4)), rng.normal(size=3000), rng.integers(3, size=(30, 4)) / 2
    picks = rng.integers(30, size=5000)
    found = nearest_neighbors(X, y).predict(corners[picks], k=[1, 400])
    assert_allclose(found, [naive(X, y, corners, k)[picks] for k in (1, 400)])


@pytest.mark.parametrize("columns", [2, 9])
def test_a_pickle_holds_no_search_laid_out_for_this_processor(columns):
    X = np.random.default_rng(5).normal(size=(500, columns))
    model = nearest_neighbors(X, X[:, 0])
    fresh = len(pickle.dumps(model))
    model.predict(X)
    assert len(pickle.dumps(model)) == fresh
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), X[:, 0])


def test_no_distance_matrix_is_held_even_if_all_rows_tie():
    X, y = np.arange(20_000) % 2, np.arange(20_000.0)
    nearest_neighbors(X[:99], y[:99]).predict([0])
    tracemalloc.start()
    found = nearest_neighbors(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, 9999 + X)
    assert peak < 5e7


def test_the_ionosphere_gives_its_published_accuracy():
    table = pd.read_csv(reference_folder("signals") / "ionosphere.csv", header=None)
    X, labels = table.iloc[:, :-1], table.iloc[:, -1]
    model = nearest_neighbors(X[:200], labels[:200], classify=True)
    assert round(100 * np.mean(model.predict(X[200:]) == labels[200:]), 1) == 92.1


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_agreement_with_scikit_learn_where_no_rows_tie(name, weights):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    classify = name != "diabetes"
    ours = nearest_neighbors(X[::2], y[::2], 5, classify=classify, weights=weights)
    theirs = (KNeighborsClassifier if classify else KNeighborsRegressor)(5, weights=weights).fit(X[::2], y[::2])
    distances = theirs.kneighbors(X[1::2], 6)[0]
    assert_allclose(ours.neighbors(X[1::2], 6)[0], distances, atol=1e-7)
    queries, method = X[1::2][distances[:, 5] > 1.000001 * distances[:, 4]], "predict_proba" if classify else "predict"
    assert len(queries) > len(X) / 3
    assert_allclose(getattr(ours, method)(queries), getattr(theirs, method)(queries), atol=1e-7)


def test_frames_are_matched_by_name_and_the_model_keeps_its_own_copy():
    labels = np.array([0, 1])
    model = nearest_neighbors(pl.DataFrame({"a": [0, 1], "b": [9, 0]}), labels, classify=True)
    labels[:] = 0
    assert model.predict(pd.DataFrame({"c": ["text"], "b": [1], "a": [9]})) == 1
    assert pickle.loads(pickle.dumps(model)).predict([[0, 8]]) == 0
    assert model.predict_proba(np.empty((0, 2))).shape == model.predict_proba([]).shape == (0, 2)
    with pytest.raises(es.DataError, match="Column b has type String"):
        model.predict(pl.DataFrame({"a": [0], "b": ["1"]}))
    with pytest.raises(es.DataError, match="no column b"):
        model.predict(pl.DataFrame({"a": [0], "bb": [1]}))
    assert json.loads(json.dumps(model.to_dict()))["classes"] == [0, 1]
    assert "classification" in repr(model)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nearest_neighbors([1, 2], [1, 2], 3), "k is 3, but the data has only 2 rows"),
        (lambda: nearest_neighbors([1, 2], [1, 2]).predict([1], k=[1, 5]), "k is 5"),
        (lambda: nearest_neighbors([1, 2], [1, 2], 1.5), "whole number"),
        (lambda: nearest_neighbors([1, 2], [1, 2], weights="far"), "weights must"),
        (lambda: nearest_neighbors([1, np.nan], [1, 2]), "Row 1 .* of X is missing"),
        (lambda: nearest_neighbors([1, 2], [np.inf, 2]), "Row 0 .* of y is infinite"),
        (lambda: nearest_neighbors([1, 2], ["a", "b"]), "classify=True"),
        (lambda: nearest_neighbors([1, 2], ["a", None], classify=True), "Row 1 .* of y is missing"),
        (lambda: nearest_neighbors([1, 2], ["1", 1], classify=True), "all numbers or all text"),
        (lambda: nearest_neighbors([1, 2], [1, 2, 3]), "2 rows and y has 3"),
        (lambda: nearest_neighbors([], []), "0 rows"),
        (lambda: nearest_neighbors([[1, 2]], [1]).predict([[1, 2, 3]]), "3 columns where the fit has 2"),
        (lambda: nearest_neighbors([1, 2], [1, 2]).predict([1, np.nan]), "Row 1 .* missing"),
        (lambda: nearest_neighbors([1, 2], [1, 2]).predict([1, 1e299]), "Row 1 .* farther"),
        (lambda: nearest_neighbors([1, 2], [1, 2]).predict([1j]), "complex"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(es.DataError, match=words):
        call()


@pytest.mark.parametrize("columns", [2, 9])
@pytest.mark.parametrize("k", [2, 63, 64, 65, 66])
def test_short_and_long_lists_of_neighbours_are_in_order(columns, k):
    x, queries = np.split(np.random.default_rng(k).normal(size=(420, columns)), [400])
    distances, rows = es.learn.nearest_neighbors(x, x[:, 0]).neighbors(queries, k)
    exact = np.linalg.norm(queries[:, None] - x, axis=2)
    np.testing.assert_array_equal(rows, exact.argsort()[:, :k])
    np.testing.assert_allclose(distances, np.sort(exact)[:, :k])
