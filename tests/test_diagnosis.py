"""`diagnose`, and its use by `estimo fit`."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.signal import lfilter

import estimo as es
from estimo.learn import Polynomial, least_squares
from tests.test_cli import result_of
from tests.test_regression import W, X, Y, close, problem


@pytest.mark.parametrize("name", ["longley", "stackloss", "engel", "ccard", "copper", "scotland", "statecrime", "fair"])
@pytest.mark.parametrize("weighted", [False, True])
def test_agreement_with_statsmodels_on_its_data(name, weighted):
    data = getattr(sm.datasets, name).load_pandas()
    X, y = data.exog, data.endog
    w = 1 + np.arange(len(y)) % 5 * weighted
    fit, model = least_squares(X, y, weights=w if weighted else None), sm.WLS(y, sm.add_constant(X), w)
    found, peer = fit.diagnose(X, y), model.fit(method="qr")
    assert fit.names[1:] == list(X.columns)
    hac = model.fit(cov_type="HAC", cov_kwds={"maxlags": None}).bse
    # statsmodels loses digits to Longley's collinearity.
    tolerance = 1e-5 if name == "longley" else 1e-8
    np.testing.assert_allclose(
        [fit.params, fit.stderr, *fit.conf_int().T], [peer.params, peer.bse, *peer.conf_int().T.to_numpy()], tolerance
    )
    np.testing.assert_allclose(
        [*list(found.errors.values())[1:]], [*(getattr(model.fit(), f"HC{k}_se") for k in range(4)), hac], tolerance
    )
    close(fit.diagnose(X, y, 7).hac_stderr, model.fit(cov_type="HAC", cov_kwds={"maxlags": 7}).bse, tolerance)
    influence = sm.OLS(model.wendog, model.wexog).fit().get_influence()
    close([found.leverage, found.cooks_distance], [influence.hat_matrix_diag, influence.cooks_distance[0]], 1e-7)


def record(case, rng, rows=300):
    x, noise = lfilter([0.6], [1, -0.8], rng.normal(size=rows)), rng.normal(size=rows)
    noise = {
        "white": noise,
        "variance": noise * np.exp(x),
        "whiteness": lfilter([1], [1, -0.8], noise),
    }[case]
    return x, 1 + 2 * x + noise


@pytest.mark.parametrize(
    ("case", "kind"), [("white", "classical"), ("variance", "robust"), ("whiteness", "prewhitened HAC")]
)
def test_the_supported_intervals_cover(case, kind):
    rng, found, classical = np.random.default_rng(1), [], []
    for _ in range(100):
        fit = least_squares(*(data := record(case, rng)))
        found.append(fit.diagnose(*data))
        classical.append(fit.conf_int()[1])

    def coverage(intervals):
        return np.mean([low < 2 < high for low, high in intervals])

    assert np.mean([each.kind == kind for each in found]) > 0.9
    assert np.mean([each.p_values["drift"] < 0.01 for each in found]) < 0.05
    assert coverage(each.conf_int()[1] for each in found) >= 0.89
    assert (coverage(classical) < 0.8) == (case != "white")


@pytest.mark.parametrize("case", ["variance", "whiteness"])
def test_the_interval_of_the_mean_at_zero_is_that_of_the_intercept(case):
    x, y = record(case, np.random.default_rng(0))
    found, moved = (least_squares(x + offset, y).diagnose(x + offset, y) for offset in (0, 1e8))
    close(moved.predict_interval(1e8, of="mean")[0], found.predict_interval(0, of="mean")[0], 1e-6)
    close(
        np.diff(found.predict_interval(0, of="mean")[0]),
        np.diff(found.conf_int()[0]),
        1e-9 if case == "variance" else 0.02,
    )
    assert found.has_even_noise == (case == "whiteness")


def line_through(noises):
    return [least_squares(t := np.arange(len(y)), y).diagnose(t, y) for y in noises]


@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_a_hum_neither_shrinks_the_intervals_nor_passes_for_drift(noise):
    rng, t = np.random.default_rng(2), np.arange(150)
    found = line_through(np.sin(t / rng.uniform(1, 4) + k) + noise * rng.normal(size=150) for k in range(40))
    assert np.mean([each.conf_int()[1].prod() < 0 for each in found]) >= 0.9
    assert np.mean([each.p_values["drift"] < 0.01 for each in found]) <= 0.1


@pytest.mark.parametrize(("pole", "least", "most"), [(0.0, 0, 0.03), (0.6, 0.35, 1)])
def test_whiteness_in_thirty_rows(pole, least, most):
    found = line_through(lfilter([1], [1, -pole], np.random.default_rng(3).normal(size=(150, 60)))[:, 30:])
    assert least <= np.mean([each.p_values["whiteness"] < 0.01 for each in found]) <= most


def test_other_instruments_are_refused():
    Z = X + problem(seed=1)[0]
    with pytest.raises(es.DataError, match="instruments that were fitted"):
        least_squares(X, Y, instruments=Z).diagnose(X, Y, instruments=Z[::-1])


def test_drift_is_found():
    x = np.random.default_rng(0).normal(size=400)
    y = x * np.linspace(1, 2, 400) + np.random.default_rng(1).normal(0, 0.5, 400)
    assert "they drift" in str(least_squares(x, y).diagnose(x, y))
    stepped = x + np.random.default_rng(1).normal(size=400) + 3 * (np.arange(400) > 170)
    assert least_squares(x, stepped).diagnose(x, stepped).p_values["drift"] < 1e-6


@pytest.mark.parametrize("case", ["white", "variance", "whiteness"])
def test_units_and_offsets_change_no_finding(case):
    x, y = record(case, np.random.default_rng(2))
    plain, moved = (least_squares(*data).diagnose(*data) for data in ((x, y), ((x + 1e7) * 1e-100, (y + 1e6) * 1e170)))
    assert moved.kind == plain.kind
    assert dict(moved.p_values) == pytest.approx(dict(plain.p_values), rel=1e-4)
    assert moved.stderr[1] == pytest.approx(plain.stderr[1] * 1e270, rel=1e-6)


def test_complex_coloured_noise():
    X, _, _ = problem(3000, 1, complex)
    white, x = problem(3000, 1, complex, 1)[0][:, 0] - 3, lfilter([1], [1, -0.7], X[:, 0] - 3)
    y = (1 + 2j) * x + lfilter([1], [1, -0.7], white)
    fit = least_squares(x, y)
    found = fit.diagnose(x, y)
    assert (found.kind, least_squares(x, white).diagnose(x, white).kind) == ("prewhitened HAC", "classical")
    assert (found.stderr / fit.stderr) ** 2 == pytest.approx([1.7 / 0.3, 1.49 / 0.51], rel=0.25)


def test_several_targets_are_each_their_own():
    x, y = record("whiteness", np.random.default_rng(0))
    both = np.c_[y, 3 * x + 1]
    found, first = least_squares(x, both).diagnose(x, both), least_squares(x, y).diagnose(x, y)
    close(found.conf_int()[:, 0], first.conf_int())
    assert found.kind.tolist() == ["prewhitened HAC", "classical"]
    assert "y1: The model fits exactly" in str(found)


def test_rows_of_high_leverage_are_named():
    lone = np.c_[X, np.arange(40) == 9]
    lone[4, 0] = 30
    found = least_squares(lone, Y).diagnose(lone, Y)
    assert found.high_leverage.tolist() == [4, 9]
    assert np.isfinite(found.robust_stderr).all()


def test_a_failed_chi_square_rescales_only_the_diagnosis():
    fit = least_squares(X, Y, noise_sd=0.1)
    assert fit.diagnose(X, Y).kind == "rescaled"
    close(fit.diagnose(X, Y).conf_int(), least_squares(X, Y).conf_int())
    close(fit.diagnose(X, Y).predict_interval(X), least_squares(X, Y).predict_interval(X))


def test_sandwiches_of_a_high_degree_are_those_of_orthogonal_terms():
    x = np.linspace(100, 101, 40)
    stable = np.polynomial.legendre.legvander(2 * x - 201, 8)[:, 1:]
    ours, theirs = least_squares(x, Y, basis=Polynomial(8)).diagnose(x, Y), least_squares(stable, Y).diagnose(stable, Y)
    close(ours.robust_stderr[-1], theirs.robust_stderr[-1] * 2**8 * 6435 / 128)


@pytest.mark.parametrize("data", [(X[1:], Y[1:]), (X, Y[::-1]), (X[:, :2], Y)])
def test_other_data_are_refused(data):
    with pytest.raises(es.DataError, match=r"that were fitted|2 columns"):
        least_squares(X, Y).diagnose(*data)


def test_the_command_prints_the_supported_intervals(run):
    x, y = record("whiteness", np.random.default_rng(0))
    fit, data = least_squares(x, y), pl.DataFrame({"x": x, "y": y}).write_csv()
    found, result = fit.diagnose(x, y), result_of(run("fit", "data", "--target", "y", "--json", data=data))
    close([result["stderr"], result["supported_stderr"]], [fit.stderr, found.stderr])
    close(result["conf_int"], found.conf_int())
    assert result["error_kind"] == "prewhitened HAC"
    out = run("fit", "data", "--target", "y")[1]
    assert "intervals: prewhitened HAC" in out
    assert f"{found.conf_int()[1, 0]:.8g}" in out


TABLE = pl.DataFrame(
    {"t": X[:, 0], "z": X[:, :2].sum(axis=1), "w": W, "site": ["b", "a"] * 20, "lot": [10, 10, 2, 2] * 10, "y": Y}
)
LOTS = TABLE.with_columns(pl.col("lot").cast(pl.String).cast(pl.Enum(["2", "10"])))


@pytest.mark.parametrize(
    ("flags", "columns", "options"),
    [
        ("--weights w --category lot", "t z site lot", {"weights": W}),
        ("--input t --noise-sd w", "t", {"noise_sd": W}),
        ("--input t --noise-sd 2 --prior-var 0.5", "t", {"noise_sd": 2, "prior_cov": 0.5}),
        ("--input t --prior-var auto --radial 6", "t", {"prior_cov": "auto", "basis": es.learn.Radial(6)}),
        ("--input t --spline 1", "t", {"basis": es.learn.Spline(1)}),
        ("--input t --degree 1 --fourier 1 --period 2", "t", {"basis": [Polynomial(1), es.learn.Fourier(1, 2)]}),
        ("--term log(w) --term t*w", "t w", {"basis": "log(w); t*w"}),
        ("--input t --input site --instrument z --instrument site", "t site", {"instruments": TABLE["z", "site"]}),
    ],
)
def test_the_command_s_options(run, flags, columns, options):
    inputs = LOTS[columns.split()]
    fit, at = least_squares(inputs, Y, **options), ",".join(map(str, inputs.row(3)))
    arguments = "fit", "data", "--target", "y", *flags.split(), "--at", at
    result = result_of(run(*arguments, "--json", data=TABLE.write_csv()))
    assert result["names"] == fit.names
    close([result["params"], result["stderr"]], [fit.params, fit.stderr])
    close(
        result["mean_interval"],
        fit.diagnose(inputs, Y, instruments=options.get("instruments")).predict_interval(inputs[3], of="mean"),
    )
    assert f"{result['prediction'][0]:.8g}" in run(*arguments)[1]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--fourier 2", "go together"),
        ("--weights ww", "Did you mean w"),
        ("--instrument z", "name each input"),
        ("--prior-var big", "a number or auto"),
        ("--input t --at 1,2", "a value for each input"),
        ("--input site --at c", "has not seen"),
        ("--term sin(q)", "no numeric column q"),
    ],
)
def test_the_command_refuses(run, flags, words):
    status, out, err = run("fit", "data", "--target", "y", *flags.split(), data=TABLE.write_csv())
    assert (status, out, words in err) == (2, "", True)
