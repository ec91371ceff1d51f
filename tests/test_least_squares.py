"""Least squares against exact rational arithmetic, and on the small inputs that break other tools."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import estimo as es
from estimo.learn import Polynomial, least_squares
from estimo.lstsq import Accumulator
from tests.truth import exact_fit, exact_ridge, powers


def problem(rows=60, columns=3, seed=0, complex_=False):
    rng = np.random.default_rng(seed)
    X, noise = rng.normal(2, 1, (rows, columns)), rng.normal(size=rows)
    if complex_:
        X, noise = X + 1j * rng.normal(-1, 1, X.shape), noise + 1j * rng.normal(3, 1, rows)
    return X, X @ np.arange(1, columns + 1) + 0.5 + noise


def assert_exact(fit, design, y, rel=1e-12):
    params, cov, variance = exact_fit(design, y)
    stderr = np.sqrt(cov.diagonal().real)
    assert np.all(np.abs(fit.params - params) <= rel * (np.abs(params) + stderr))
    assert fit.stderr == pytest.approx(stderr, rel=rel, abs=0)
    assert np.all(np.abs(fit.cov - cov) <= rel * np.outer(stderr, stderr))
    assert fit.noise_variance == pytest.approx(variance, rel=rel, abs=0)


def assert_same(fit, other):
    for name in ("params", "stderr", "noise_variance"):
        assert getattr(fit, name) == pytest.approx(getattr(other, name), rel=1e-13, abs=0)


def test_a_time_stamp_as_the_regressor():
    assert least_squares(1.7e9 + np.arange(5), [3, 5, 7, 9, 11]).params.tolist() == [-3399999997, 2]


def test_columns_in_very_different_units():
    a, b = np.array([-1, -1, 1, 1]), np.array([-1, 1, -1, 1])
    fit = least_squares(np.c_[1e3 * a, 1e-6 * b], 5 + 2 * a + 3 * b + 0.5 * a * b)
    assert fit.params == pytest.approx([5, 2e-3, 3e6], rel=1e-15)
    assert fit.stderr == pytest.approx([0.5, 5e-4, 5e5], rel=1e-15)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-200, 0), (1e200, 0), (0.1, 1e6), (3, -1e12)])
def test_dependent_columns_are_named_in_any_units(scale, offset):
    g = np.array([1, 1, 1, 0, 0, 0])
    frame = pd.DataFrame({"male": g * scale + offset, "age": [3, 1, 4, 1, 5, 9], "female": (1 - g) * scale})
    with pytest.raises(es.DataError, match=r"female is a combination of male, the intercept.*Drop one.*ridge="):
        least_squares(frame, np.arange(6.0))


def test_a_missing_value_is_refused_by_row_or_dropped_and_counted():
    y = [1, 3, np.nan, 7, 9]
    with pytest.raises(es.DataError, match="Row 2"):
        least_squares(np.arange(5), y)
    fit = least_squares(np.arange(5), y, missing="drop")
    assert (fit.params.tolist(), fit.n, fit.dropped) == ([1, 2], 4, 1)
    assert "dropped for a missing value: 1" in repr(fit)


def test_complex_errors_are_not_zero():
    x = np.array([1, 1j, -1, -1j])
    fit = least_squares(x, (2 + 1j) * x + 0.5, intercept=False)
    assert (fit.params[0], fit.stderr[0]) == pytest.approx((2 + 1j, np.sqrt(1 / 12)), rel=1e-15)


@pytest.mark.parametrize(
    ("dtype", "offset"),
    [
        (np.int32, 2**31 - 300),
        (np.uint8, 0),
        (np.int64, 2**40),
        (">f8", 0),
        (np.float32, 0),
        (np.float16, 0),
        (object, 0),
    ],
)
def test_any_dtype_counts_as_its_float64_values(dtype, offset):
    data = (np.random.default_rng(0).integers(0, 256, (50, 3)) + offset).astype(dtype)
    assert_exact(
        least_squares(data[:, :2], data[:, 2]), np.c_[np.ones(50), data[:, :2].astype(float)], data[:, 2].astype(float)
    )


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": lambda X: np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
    "list": np.ndarray.tolist,
    "masked": np.ma.array,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Float64"),
    "polars": pl.DataFrame,
    "chunked": lambda X: pl.concat([pl.DataFrame(X[:7]), pl.DataFrame(X[7:])], rechunk=False),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [37, 200_001])
def test_any_layout_gives_the_same_fit(layout, rows):
    X, y = problem(rows, 5)
    fit = least_squares(LAYOUTS[layout](X), y)
    assert_same(fit, least_squares(X, y))
    assert fit.params == pytest.approx(np.linalg.lstsq(np.c_[np.ones(rows), X], y)[0], rel=1e-10)
    assert np.allclose(fit.predict(LAYOUTS[layout](X)), fit.params[0] + X @ fit.params[1:], rtol=0, atol=1e-11)


@given(
    st.integers(1, 19),
    st.integers(1, 300),
    st.integers(0, 99),
    st.booleans(),
    st.booleans(),
    st.integers(-60, 60),
    st.integers(0, 8),
)
def test_against_exact_arithmetic(columns, spare, seed, intercept, complex_, exponent, offset):
    columns = min(columns, 6) if complex_ else columns
    X, y = problem(columns + 1 + spare, columns, seed, complex_)
    X = (X + 10.0**offset * intercept) * 10.0 ** (exponent * np.linspace(-1, 1, columns))
    assert_exact(least_squares(X, y, intercept), np.c_[np.ones((len(y), int(intercept))), X], y)


@pytest.mark.parametrize(("condition", "rel"), [(1e6, 1e-14), (1e8, 1e-12), (1e10, 1e-9)])
def test_ill_conditioned_columns(condition, rel):
    rng = np.random.default_rng(1)
    left, right = np.linalg.qr(rng.normal(size=(300, 6)))[0], np.linalg.qr(rng.normal(size=(6, 6)))[0]
    X = left * np.geomspace(1, 1 / condition, 6) @ right
    y = X @ np.ones(6) + 1e-3 * rng.normal(size=300)
    assert_exact(least_squares(X, y, intercept=False), X, y, rel)


@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_polynomials(complex_, intercept):
    X, y = problem(80, 2, complex_=complex_)
    fit = least_squares(X[:, 0] + 30 * intercept, y, intercept, Polynomial(6))
    assert_exact(fit, powers(X[:, 0] + 30 * intercept, range(not intercept, 7)), y, rel=1e-11)
    (a, b), fit = X.T, least_squares(X, y, intercept, Polynomial(2))
    design = np.c_[np.ones((80, int(intercept))), a, b, a * a, a * b, b * b]
    assert fit.names[intercept:] == ["x0", "x1", "x0^2", "x0*x1", "x1^2"]
    assert_exact(fit, design, y, rel=1e-10)
    assert fit.predict(X) == pytest.approx(design @ fit.params)


def test_prediction_keeps_its_digits_far_from_the_origin():
    u = np.linspace(0, 1, 50)
    t = 1.7e9 + 1e3 * u
    fit = least_squares(t, np.sin(u), basis=Polynomial(9))
    assert fit.predict(t) == pytest.approx(np.sin(u), abs=1e-9)


@pytest.mark.parametrize("complex_", [False, True])
def test_several_targets_are_fitted_each_on_its_own(complex_):
    X, y = problem(complex_=complex_)
    Y = np.c_[y, 1e9 + 3 * y[::-1]]
    fit = least_squares(X, Y)
    for target in range(2):
        single = least_squares(X, Y[:, target])
        assert fit.params[:, target] == pytest.approx(single.params, rel=1e-13)
        assert fit.cov[target] == pytest.approx(single.cov, rel=1e-12)
        assert fit.conf_int()[:, target] == pytest.approx(single.conf_int(), rel=1e-12)
        assert fit.predict(X)[:, target] == pytest.approx(single.predict(X), rel=1e-13)
    assert "y1: x2" in repr(fit)


def test_intervals_follow_students_t():
    X, y = problem(12, 1)
    line, fit = stats.linregress(X[:, 0], y), least_squares(X, y)
    assert fit.conf_int(0.9)[1] == pytest.approx(stats.t(10, line.slope, line.stderr).interval(0.9))
    with pytest.raises(es.DataError, match="between 0 and 1"):
        fit.conf_int(95)


@pytest.mark.parametrize("complex_", [False, True])
def test_ridge_against_its_definition(complex_):
    X, y = problem(30, 3, complex_=complex_)
    design = np.c_[np.ones(30), X, X[:, 0]]
    solver = np.linalg.solve(design.conj().T @ design + np.diag([0, 4, 4, 4, 4]), design.conj().T)
    leftover = np.eye(30) - design @ solver
    variance = np.sum(np.abs(leftover @ y) ** 2) / np.sum(np.abs(leftover) ** 2)
    fit = least_squares(design[:, 1:], y, ridge=4)
    assert fit.params == pytest.approx(solver @ y)
    assert fit.cov == pytest.approx(variance * solver @ solver.conj().T)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("X", "ridge"),
    [
        (np.arange(20.0)[:, None] * [1e7, 1e7], 1e-3),
        (np.arange(20.0)[:, None] * [1e-12], 1.0),
        (problem(20, 3)[0] + 1e6, 0.1),
        (problem(5, 20)[0], 1e-3),
    ],
)
def test_ridge_keeps_its_digits(X, ridge, intercept):
    y, design = problem(len(X))[1], np.c_[np.ones((len(X), int(intercept))), X]
    params, stderr = exact_ridge(design, y, [0] * intercept + [ridge] * X.shape[1])
    fit = least_squares(X, y, intercept, ridge=ridge)
    assert fit.params == pytest.approx(params, rel=1e-10, abs=0)
    assert fit.stderr == pytest.approx(stderr, rel=1e-10, abs=0)


def test_dropped_rows_do_not_steer_a_polynomial():
    t, y = 1.7e9 + np.arange(20), problem(20)[1]
    fit = least_squares(np.r_[t, np.zeros(30)], np.r_[y, [np.nan] * 30], basis=Polynomial(3), missing="drop")
    assert_exact(fit, powers(t, range(4)), y)


def test_names_that_arrive_late_are_matched_from_then_on():
    X, y = problem(columns=2)
    table = pd.DataFrame(X, columns=["a", "b"])
    accumulator = Accumulator().update(X[:20], y[:20]).update(table[20:40], y[20:40])
    assert_same(accumulator.update(table[["b", "a"]][40:], y[40:]).solve(), least_squares(X, y))


def test_a_table_shows_the_digits_that_matter_at_an_offset():
    assert "1700000001.5" in repr(least_squares(np.empty((2, 0)), [1700000001, 1700000002]))


@given(st.lists(st.integers(0, 90), max_size=5), st.booleans(), st.booleans(), st.integers(-12, 12))
def test_any_split_into_updates_and_merges_gives_the_same_fit(cuts, complex_, intercept, growth):
    X, y = problem(90, 3, complex_=complex_)
    X = X * np.geomspace(1, 10.0**growth, 90)[:, None] ** [1, 0, 0] + [0, 1e9 * intercept, 0]
    updated, merged = Accumulator(intercept), Accumulator(intercept)
    for part in np.split(np.arange(90), sorted(cuts)):
        updated.update(X[part], y[part])
        merged.merge(pickle.loads(pickle.dumps(Accumulator(intercept).update(X[part], y[part]))))
    assert updated.n == merged.n == 90
    assert_same(updated.solve(), least_squares(X, y, intercept))
    assert_same(merged.solve(), updated.solve())


def test_real_rows_can_be_followed_by_complex_ones():
    X, y = problem(complex_=True)
    X[:20], y[:20] = X[:20].real, y[:20].real
    assert_same(Accumulator().update(X[:20].real, y[:20].real).update(X[20:], y[20:]).solve(), least_squares(X, y))


def test_a_refused_update_changes_nothing():
    X, y = problem()
    accumulator = Accumulator().update(X, y)
    for bad in (np.r_[X[1:], [[1, np.inf, 2]]], X[:, :2]):
        with pytest.raises(es.DataError):
            accumulator.update(bad, y)
    with pytest.raises(es.DataError, match="different columns"):
        accumulator.merge(Accumulator().update(X[:, :2], y))
    assert_same(accumulator.solve(), least_squares(X, y))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_names_and_are_matched_by_them(frame):
    X, y = problem(columns=2)
    table = frame({"a": X[:, 0], "b": X[:, 1], "out": y})
    fit = least_squares(table[["a", "b"]], table["out"])
    assert fit.names == ["intercept", "a", "b"]
    assert fit.predict(table[["out", "b", "a"]]) == pytest.approx(fit.predict(X))
    accumulator = Accumulator().update(table[["a", "b"]][:9], y[:9]).update(table[["b", "a"]][9:], y[9:])
    assert_same(accumulator.solve(), fit)


X, Y = problem(20, 2)
LONG = np.where(np.arange(300_000)[:, None] == [-1, 299_990], np.nan, problem(300_000, 2)[0])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((X, Y[1:]), "20 rows and y has 19"),
        ((X.T, Y), "transpose"),
        ((X[:3], Y[:3]), "Too few rows: 3"),
        ((X[:0], Y[:0]), "Too few rows: 0"),
        ((np.r_[X[1:], [[0, -np.inf]]], Y), r"Row 19 .* x1, is infinite"),
        ((LONG, np.ones(len(LONG))), r"Row 299990 .* x1, is missing"),
        ((np.ma.masked_equal(X, X[4, 0]), Y), "Row 4"),
        ((pl.DataFrame({"a": [1, None, 3, 4]}), Y[:4]), r"Row 1 .* a, is missing"),
        ((np.c_[X, np.full(20, 7.0)], Y), "x2 is constant"),
        ((np.c_[X, X @ [0.1, 0.3]], Y), "x2 is a combination of x0, x1,"),
        ((np.c_[X, X @ [0.1, 0.3]].astype(np.float32), Y), "x2 is a combination"),
        ((X[:, :1] / 7 + [0, 1e5], Y, True, Polynomial(1)), "x1 is a combination of x0"),
        ((np.arange(20) % 3, Y, True, Polynomial(3)), "lower degree"),
        ((pd.DataFrame({"city": ["a"] * 20}), Y), "Column city"),
        ((pd.DataFrame(X), pd.Series(Y, index=np.arange(20)[::-1])), "different indexes"),
        (([[1, 2], [3]], [1, 2]), "rectangular"),
        ((X, Y, True, Polynomial(10**9)), "limit"),
        ((X, Y, True, 3), "basis"),
        ((X, Y, True, None, "skip"), "missing must be"),
    ],
)
def test_refusals(arguments, words):
    with pytest.raises(es.DataError, match=words):
        least_squares(*arguments)


@pytest.mark.parametrize(
    "make", [np.asarray, np.asfortranarray, lambda X: X.astype(np.float32), pd.DataFrame, pl.DataFrame]
)
def test_extra_memory_does_not_grow_with_the_rows(make, monkeypatch):
    monkeypatch.setenv("ESTIMO_THREADS", "2")
    X, y = problem(1_000_000, 8)
    data = make(X)
    least_squares(data[:5000], y[:5000])
    tracemalloc.start()
    least_squares(data, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 2


def test_a_fit_is_read_only_and_prints_plots_and_converts():
    fit = least_squares(pd.DataFrame({"<b>": X[:, 0]}), Y)
    with pytest.raises(ValueError, match="read-only"):
        fit.params[0] = 1
    with pytest.raises(AttributeError):
        fit.params = 1
    assert "&lt;b&gt;" in fit._repr_html_()
    assert [label.get_text() for label in fit.plot().get_yticklabels()] == fit.to_dict()["names"]
    assert pickle.loads(pickle.dumps(fit)).to_dict() == fit.to_dict()
