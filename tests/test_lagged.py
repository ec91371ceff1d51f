"""The Gram matrix of delayed signals against that of the regressor matrix, built in full."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import estimo as es
from estimo.lstsq.design import Design
from estimo.lstsq.lagged import lagged_gram
from estimo.lstsq.solving import solve


def both_routes(signals, terms, runs, intercept=True):
    rows = np.concatenate([np.arange(*run) for run in runs])
    matrix = np.column_stack([signals[index][rows - lag] for index, lag in terms])
    fit = solve(lagged_gram(signals, terms, np.array(runs)), Design(len(terms) - 1, intercept), 0.0, 0)
    return fit, es.learn.least_squares(matrix[:, :-1], matrix[:, -1], intercept)


@given(
    st.lists(st.tuples(st.integers(0, 7), st.integers(0, 14)), min_size=2, max_size=25, unique=True),
    st.integers(50, 2500),
    st.sampled_from([0.0, 3.0, 1e9]),
    st.booleans(),
    st.booleans(),
)
def test_any_terms_and_runs_agree_with_exact_arithmetic_on_the_matrix(terms, length, level, is_complex, intercept):
    rng = np.random.default_rng(length)
    signals = [(level * intercept + rng.normal(size=length + 60)) * 10.0 ** (9 * i - 30) for i in range(8)]
    signals[0] = signals[0] + 1e-30j * rng.normal(size=length + 60) if is_complex else signals[0]
    for signal in signals:
        signal[25] = np.nan
    fit, expected = both_routes(signals, terms, [(14, 25), (40, 41), (45, length + 60)], intercept)
    assert fit.n == expected.n
    assert fit.params == pytest.approx(expected.params, rel=1e-12, abs=0)
    assert fit.stderr == pytest.approx(expected.stderr, rel=1e-12, abs=0)


def test_a_long_ill_conditioned_record_on_threads():
    rng = np.random.default_rng(1)
    smooth = np.convolve(rng.normal(size=600_000), np.hanning(400), "same")
    terms = [(0, lag) for lag in range(1, 9)] + [(1, lag) for lag in range(3)] + [(0, 0)]
    fit, expected = both_routes([smooth, rng.normal(size=600_000)], terms, [(8, 600_000)])
    assert fit.params[1:9] == pytest.approx(expected.params[1:9], rel=1e-9)


def test_a_column_that_the_only_pulse_never_reaches_is_all_zeros():
    for height in np.random.default_rng(0).uniform(1, 2, 20):
        pulse = np.r_[np.zeros(99), height]
        with pytest.raises(es.DataError, match="all zeros"):
            solve(lagged_gram([pulse, np.arange(100.0)], [(0, 0), (0, 1), (1, 0)], [(1, 100)]), Design(2, False), 0, 0)
