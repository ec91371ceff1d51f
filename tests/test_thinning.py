"""What plots and pages keep of long data."""

import pickle
from functools import reduce

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.signal import welch

from estimo.report import Rows, Signals
from estimo.results import band, trace


@pytest.mark.parametrize("style", ["-", "."])
@pytest.mark.parametrize("unit", [1e-300, 1.0, 1e300])
def test_a_long_plot_keeps_its_spikes(style, unit):
    y = np.random.default_rng(0).normal(size=300_001)
    y[[7, 150_000, -2]], y[8], y[9] = [40, -30, 20], np.nan, np.inf
    (line,) = trace(Figure().subplots(), None, y * unit, style)
    x, drawn = line.get_data()
    assert len(x) < (2100 if style == "-" else 10_000)
    assert {7, 150_000, 299_999} <= set(x)
    np.testing.assert_array_equal(drawn, y[x] * unit)


def test_dots_keep_an_outlier_that_is_extreme_in_neither_coordinate():
    x = np.random.default_rng(0).uniform(size=100_000)
    y = x.copy()
    x[500], y[500] = 0.3, 0.7
    (line,) = trace(Figure().subplots(), x, y, ".")
    assert [0.3, 0.7] in line.get_xydata().tolist()


def test_a_long_band_keeps_its_widest_point():
    reach = np.ones(100_000)
    reach[31_415] = 9
    corners = band(Figure().subplots(), None, -reach, reach).get_paths()[0].vertices
    assert len(corners) < 5000
    assert (corners.min(axis=0).tolist(), corners.max(axis=0).tolist()) == ([0, -9], [99_999, 9])


@settings(max_examples=15)
@given(st.lists(st.integers(0, 9000), max_size=5), st.sampled_from([1e-200, 1.0, 1e200]), st.sampled_from([0, 1j]))
def test_signals_do_not_depend_on_the_blocks(cuts, unit, turn):
    rng = np.random.default_rng(0)
    x = np.cumsum(rng.normal(size=9000)) + turn * rng.normal(size=9000)
    parts = [Signals(["x"], lags=True) for _ in range(len(cuts) + 1)]
    for part, block in zip(parts, np.split(x * unit, sorted(cuts)), strict=True):
        part.add(block)
    whole = reduce(Signals.merge, pickle.loads(pickle.dumps(parts)))
    figures = [x.real.min(), x.real.mean(), x.real.max(), np.sqrt(np.mean(np.abs(x) ** 2))]
    assert whole.summary()[0] / [1, unit, unit, unit, unit] == pytest.approx([9000, *figures])
    lags = [np.vdot(x[:-lag], x[lag:]).real / np.vdot(x, x).real for lag in range(1, 41)]
    assert whole.autocorrelation()[0] == pytest.approx(lags)
    places, values = whole.outline(0)
    assert 0 <= x.real.argmax() - places[values.argmax()] < 32


def test_spectra_are_those_of_welch():
    x = np.random.default_rng(0).normal(size=2**17) + np.sin(np.arange(2**17))
    signals = Signals(["x"], spectra=True)
    signals.add(x)
    _, density = welch(x, window=np.hanning(1026)[1:-1], noverlap=0, detrend=False, return_onesided=False)
    assert signals.spectra()[1][0] == pytest.approx(10 * np.log10(density[:512]))


def test_rows_stay_small_and_keep_the_extremes():
    rng, rows = np.random.default_rng(0), Rows()
    x, errors = np.arange(400_000.0), rng.normal(size=400_000)
    for block in np.split(np.arange(len(x)), [1, 10_000, 390_000]):
        part = Rows()
        part.add(pl.DataFrame({"x": x[block]}), pl.Series("y", (x + errors)[block]), errors[block])
        rows.merge(part)
    assert rows.count == 400_000
    assert len(pickle.dumps(rows)) < 200_000
    assert set(np.sort(errors)[np.r_[:50, -50:0]]) <= set(rows.residuals[:, 0])
    np.testing.assert_array_equal(rows.y[:, 0], rows.numbers["x"] + rows.residuals[:, 0])
    assert rows.numbers["x"][[0, -1]].tolist() == [0, 399_999]
    assert rows.numbers["x"][rows.sampled].mean() == pytest.approx(200_000, rel=0.05)


def test_rows_of_complex_numbers_can_come_from_a_worker():
    rows, z = Rows(), pl.Series("z", [1j, 2 + 0j], pl.Object)
    rows.add(pl.DataFrame([z, pl.Series("kind", ["a", "b"])]), z)
    both = pickle.loads(pickle.dumps(rows)).merge(rows)
    assert both.numbers["z"].tolist() == both.y[:, 0].tolist() == [1j, 2, 1j, 2]
