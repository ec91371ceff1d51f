"""Estimates from the draws of any sampler."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import signal

import estimo as es
from estimo import costs
from estimo.engines.vector.samples import Sample
from estimo.estimate import bayes

RNG = np.random.default_rng(0)
SKEWED, VECTORS = RNG.gamma(3, size=4000), RNG.gamma([2, 3, 5], size=(3000, 3))
LISTED = [costs.squared, costs.absolute, costs.relative, costs.pinball(0.3), costs.linex(-0.7), costs.huber(0.4)]


def test_a_scalar_estimate_is_a_number():
    found = bayes(SKEWED, costs.absolute)
    assert isinstance(found, float)
    assert found == pytest.approx(np.median(SKEWED)) == float(found) == np.asarray(found) == (found + 1) - 1
    assert (f"{found}", json.dumps(found)) == (str(found.value),) * 2
    assert json.loads(json.dumps(found.to_dict()))["stderr"] == found.stderr < found.error
    assert "stderr" in repr(found)


def test_a_vector_estimate_is_an_array():
    found, truth = es.estimate.mmse(VECTORS), VECTORS.mean(axis=0)
    assert found == pytest.approx(truth)
    assert truth == pytest.approx(found)
    assert np.allclose([2 * found - truth, list(found), np.abs(found), found[:]], truth)
    assert (found.shape, found.stderr.shape, len(found.plot().lines)) == ((3,), (3,), 3)
    pyplot.close("all")
    copy = found
    copy += 1
    assert found == pytest.approx(copy - 1)


def test_every_kind_of_table_is_read_by_columns():
    lazy = pl.DataFrame(VECTORS).lazy()
    for table in (pd.DataFrame(VECTORS), lazy, np.rec.fromarrays(VECTORS.T, names="a,b,c")):
        assert es.estimate.mmse(table).value == pytest.approx(VECTORS.mean(axis=0))


def test_draws_by_name():
    found = es.estimate.mad({"a": SKEWED[:3000], "b": VECTORS})
    assert found.names == ("a", "b[0]", "b[1]", "b[2]")
    assert found["b"] == pytest.approx(np.median(VECTORS, axis=0))
    frame = pl.DataFrame({"u": VECTORS[:, 0], "v": VECTORS[:, 1]})
    truth = [np.average(frame["u"], weights=frame["v"]), frame["v"].mean()]
    assert bayes(frame, "v*(u - est_u)^2 + (v - est_v)^2") == pytest.approx(truth, rel=1e-8)
    assert bayes(SKEWED + 2j * SKEWED, "abs(s - est)^2") == pytest.approx((1 + 2j) * SKEWED.mean(), rel=1e-8)


@given(
    st.lists(st.tuples(st.floats(0.1, 5), st.integers(0, 4)), min_size=1, max_size=12).filter(lambda p: p[0][1]),
    st.sampled_from([*LISTED, costs.hit_or_miss(0.3777)]),
)
def test_no_estimate_beats_the_optimum_of_a_listed_cost(pairs, cost):
    draws, counts = map(np.array, zip(*pairs, strict=True))
    found = bayes(draws, cost, weights=counts)
    assert cost(draws, found) @ counts <= (cost(draws, np.linspace(0, 5, 2001)[:, None]) @ counts).min() + 1e-10
    assert found == pytest.approx(bayes(draws.repeat(counts), cost), abs=1e-10)


@pytest.mark.parametrize("cost", LISTED)
def test_the_search_finds_the_direct_optimum(cost):
    draws = SKEWED[:1001] + 1
    searched, direct = bayes(draws, lambda s, est: cost(s, est)), bayes(draws, cost)
    assert searched == pytest.approx(direct, rel=1e-7)
    assert searched.stderr == pytest.approx(direct.stderr, rel=0.5)


def test_the_search_is_global():
    draws = np.r_[RNG.normal(0, 3, 1400), RNG.normal(40, 0.05, 600)]
    assert bayes(draws, "1 - exp(-(s - est)^2)") == pytest.approx(40, abs=0.01)
    assert bayes([0, 1, 1, 2, 2, 2, 7] * 10, lambda s, est: s != est) == 2
    assert bayes(SKEWED, "(s - est + 1000)^2") == pytest.approx(1000 + SKEWED.mean(), rel=1e-9)


def test_a_cost_of_the_whole_vector():
    gaps = VECTORS - bayes(VECTORS, lambda s, est: np.linalg.norm(s - est, axis=-1))
    assert (gaps / np.linalg.norm(gaps, axis=1, keepdims=True)).mean(axis=0) == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("correlation", [0, 0.95])
@pytest.mark.parametrize("cost", [costs.squared, costs.absolute])
def test_the_error_allows_for_autocorrelation(correlation, cost):
    chains = signal.lfilter([1], [1, -correlation], np.random.default_rng(1).standard_normal((60, 6000)))
    found = [bayes(chain, cost) for chain in chains]
    assert np.sqrt(np.mean(np.square(found))) == pytest.approx(np.mean([one.stderr for one in found]), rel=0.25)
    assert sum(abs(one) > one.error for one in found) <= 1


def test_a_chain_that_has_not_mixed_has_no_error_bound():
    assert bayes(np.linspace(0, 1, 1000), costs.squared).error > 0.5


@pytest.mark.parametrize(
    ("draws", "options", "error", "words"),
    [
        ([], {}, es.DataError, "no draws"),
        ([1, np.nan], {}, es.DataError, "Draw 1 of s is missing"),
        (np.ones((4, 1000)), {}, es.DataError, "transpose"),
        (np.ones((4, 10, 2)), {}, es.DataError, "one after another"),
        ({"a": [1, 2], "b": [1]}, {}, es.DataError, "differ in number"),
        ([1, 2], {"weights": [1]}, es.DataError, "one value for each"),
        ([1, 2], {"weights": [1, -1]}, es.DataError, "not negative"),
        ([1, 2], {"method": "quadrature"}, es.ModelError, "not available"),
        ([1, 2], {"cost": "-(s - est)^2"}, es.NoEstimate, "no finite minimum"),
        ([1, 2], {"cost": "cross_entropy"}, es.ModelError, "between 0 and 1"),
        ([0, 2], {"cost": "relative"}, es.NoEstimate, "can be 0"),
        ("s ~ Normal(0, 1)", {}, es.ModelError, "Wrap the text"),
    ],
)
def test_refusals(draws, options, error, words):
    with pytest.raises(error, match=words):
        bayes(draws, **{"cost": "squared"} | options)


@pytest.mark.parametrize("kind", ["independent", "drifting", "tied"])
def test_the_median_of_many_draws_and_of_their_halves_is_that_of_a_full_sort(kind):
    noise = np.random.default_rng(0).normal(size=2**16 + 8)
    draws = {"independent": noise, "drifting": np.sort(noise), "tied": np.round(noise + 0.5)}[kind]
    sample, batches = Sample(draws[:, None], np.ones(len(draws)), 4), draws.reshape(4, -1)
    median = sample.optimum(0, es.costs.absolute)
    strays = [np.median(batches[half]) - np.median(draws) for half in ([1, 3], [2, 3], [1, 2])]
    assert sample.value(median) == pytest.approx(np.median(draws), rel=1e-14)
    assert sample.stderr(median) == pytest.approx(np.sqrt(np.mean(np.square(strays))), rel=1e-9)


@pytest.mark.parametrize(("low", "width"), [(1e308, 5e307), (0, 1e-310), (1e16, 2), (1e20, 0)])
def test_draws_of_any_size_are_plotted_around_their_estimate(low, width):
    ax = es.estimate.mad(low + width * np.linspace(0, 1, 101)).plot()
    unit, (left, right), mark = ax.get_xlabel().partition("units of ")[2], ax.get_xlim(), ax.lines[0].get_xdata()[0]
    pyplot.close(ax.figure)
    assert mark * float(unit or 1) == pytest.approx(low + width / 2, rel=1e-9, abs=0)
    assert (mark - left) / (right - left) == pytest.approx(0.5, abs=0.01)
