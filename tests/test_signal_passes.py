"""The single passes over signals, against NumPy and SciPy."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_toeplitz
from scipy.signal import lfilter

import estimo as es
from estimo.inputs import is_finite
from estimo.kernels.recursions import recur_rows
from estimo.lstsq.polynomials import lag_products
from estimo.sysid import running

U, NOISE = np.random.default_rng(0).normal(size=(2, 3000))
Y = lfilter([0, 1, 0.5], [1, -1.5, 0.7], U) + lfilter([1, 0.5, 0.3, 0.2], [1, -1.5, 0.7], NOISE)


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(1, 33), st.sampled_from([1, 1 + 2j]))
def test_lag_products_stop_where_either_signal_does(first, second, lags, factor):
    values, later = U[:first] * factor, NOISE[::-1][:second] * factor**2
    expected = [np.vdot(values[: len(later[k:])], later[k:][:first]) for k in range(lags)]
    assert lag_products(values, later, lags) == pytest.approx(expected, abs=1e-10)


@given(st.lists(st.floats(), max_size=40))
def test_any_value_that_is_not_finite_is_seen(values):
    assert is_finite(np.array(values)) == np.isfinite(values).all()


@given(st.lists(st.integers(0, 300), max_size=4), st.sampled_from([1e-290, 1, 1e290]), st.sampled_from([0, 1e9]))
def test_the_fit_is_the_same_in_any_parts_and_units(cuts, unit, level):
    y, modelled = np.round(Y[:300, None] * 64), np.round((Y + NOISE)[:300, None] * 64)
    y[[0, 7]], modelled[100:150] = np.nan, np.nan
    known = ~np.isnan(y - modelled)
    expected = 100 * (1 - np.linalg.norm((y - modelled)[known]) / np.linalg.norm(y[known] - y[known].mean()))
    parts = zip(*(np.split((each + level) * unit, sorted(cuts)) for each in (y, modelled)), strict=True)
    assert running.fit_percent([[running.misfits(*part) for part in parts]]) == pytest.approx([expected], rel=1e-9)


def test_no_fit_is_stated_for_a_constant_whose_mean_would_round():
    with pytest.raises(es.DataError, match="constant"):
        es.sysid.arx(y=Y, u=U, na=2, nb=2).fit_percent(y=np.full(3000, 0.1), u=U)


@pytest.mark.parametrize("order", range(5))
@pytest.mark.parametrize("count", [1, 2, 3])
def test_rows_are_filtered_alike_in_pairs_and_alone(order, count):
    denominator, rows = np.r_[1, 0.2 * U[:order]], NOISE[: 50 * count].reshape(count, 50).copy()
    rows[:, :order] = 0
    expected = lfilter([1], denominator, rows)
    recur_rows(rows, denominator)
    assert rows == pytest.approx(expected)


@pytest.mark.parametrize("length", [1, 2, 3, 3000])
def test_a_prediction_starts_from_rest_where_c_is_longer_than_the_history(length):
    m, y, u = es.sysid.armax(y=Y, u=U, na=1, nb=1, nc=4), Y[:length], U[:length]
    excess = lfilter(m.A, 1, y) - lfilter(m.B, 1, u) - m.offset
    excess[0] = 0
    assert m.predict(y=y, u=u) == pytest.approx(y - lfilter([1], m.C, excess))


def test_a_band_that_was_not_yet_read_survives_pickling_and_is_read_only():
    m = es.sysid.fir(y=Y, u=U, nb=3)
    response = pickle.loads(pickle.dumps(m.impulse_response(4)))
    assert np.c_[response.low, response.high][1:] == pytest.approx(m.conf_int()[1:])
    assert not response.low.flags.writeable


@pytest.mark.parametrize("unit", [1e-150, 1, 1e150])
def test_linear_prediction_of_a_long_signal_in_any_unit(unit):
    x = np.tile(Y, 200)
    r = np.array([x[k:] @ x[: len(x) - k] for k in range(14)])
    assert es.filters.linear_prediction(x * unit, 13).weights == pytest.approx(solve_toeplitz(r[:-1], r[1:]), abs=1e-10)


@pytest.mark.parametrize(("value", "words"), [(np.nan, "NaN"), (-np.inf, "infinite"), (1e200, "beyond the limit")])
@pytest.mark.parametrize("order", [2, 50])
def test_linear_prediction_names_an_unusable_sample(value, words, order):
    with pytest.raises(es.DataError, match=rf"x\[3000\].*{words}"):
        es.filters.linear_prediction(np.r_[Y, value], order)
