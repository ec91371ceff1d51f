"""The kernels for long rows agree with NumPy."""

import numpy as np
import pytest
from scipy.signal import lfilter

from estimo.learn import least_squares
from estimo.lstsq import products, serial
from estimo.lstsq.products import LONG, combined, crossed


@pytest.mark.parametrize(("height", "width", "length"), [(1, 1, LONG), (3, 5, LONG + 1), (13, 8, LONG + 543)])
def test_products_of_rows_that_lie_anywhere(height, width, length):
    rng = np.random.default_rng(0)
    blocks = [rng.normal(size=(width, length + 3))[::-1, 3:], rng.normal(size=(length, 2)).T]
    rows, small = np.vstack(blocks), rng.normal(size=(height, width + 2))
    origin, weights = rng.normal(size=width + 2), rng.uniform(size=length)
    mixed = combined(small, blocks, origin=origin)
    np.testing.assert_allclose(mixed, small @ (rows - origin[:, None]), atol=1e-12)
    np.testing.assert_allclose(crossed(blocks, mixed), rows @ mixed.T, atol=1e-9)
    np.testing.assert_allclose(crossed(blocks, blocks, weights), rows * weights @ rows.T, atol=1e-9)


@pytest.mark.parametrize("pole", [0.0, 0.8])
def test_a_long_diagnosis_equals_one_without_those_kernels(pole, monkeypatch):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(60_000, 3)) + 1e6, rng.uniform(0.5, 2, 60_000)
    y = X.sum(axis=1) + lfilter([1], [1, -pole], rng.normal(size=len(X)))
    X[::1000] = np.nan
    fit = least_squares(X, y, weights=weights, missing="drop")
    found = fit.diagnose(X, y)
    for module in (products, serial):
        monkeypatch.setattr(module, "LONG", 10**9)
    expected = fit.diagnose(X, y)
    np.testing.assert_allclose(
        found.residuals, ((y - fit.predict(np.nan_to_num(X))) * weights**0.5)[found.rows], atol=1e-7
    )
    np.testing.assert_allclose([found.stderr, found.hac_stderr], [expected.stderr, expected.hac_stderr], rtol=1e-9)
    assert dict(found.p_values) == pytest.approx(dict(expected.p_values), rel=1e-6)
