"""estimo fit with --degree auto, --method knn and --classify."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import estimo as es
from tests.test_cli import result_of

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, 80)
FRAME = pl.DataFrame({"x": X, "y": X**3 - 2 * X + RNG.normal(0, 0.3, 80), "run": np.arange(80) // 20})
FRAME = FRAME.with_columns(kind=pl.Series(np.where(X + RNG.normal(0, 0.5, 80) > 0, "echo", "clutter")))
TWO_SIDES = "x,y\n0,a\n1,a\n2,a\n3,a\n10,b\n11,b\n12,b\n13,b\n"


@pytest.fixture
def fit(run):
    def call(*arguments, data=None, target="y"):
        data = FRAME.select("x", target).write_csv() if data is None else data
        return result_of(run("fit", "data", "--target", target, *arguments, "--json", data=data))

    return call


def test_the_degree_is_chosen(fit, run):
    chosen = fit("--degree", "auto")
    assert chosen["degree"] == 3
    assert chosen["params"] == fit("--degree", 3)["params"]
    assert fit("--degree", "auto", data="x,y\n0,1\n1,3\n2,5\n3,7\n4,9\n")["params"] == pytest.approx([1, 2])
    assert "chosen" in run("fit", "data", "--target", "y", "--degree", "auto")[1]


def test_a_switch_among_the_inputs_does_not_cap_the_degree(fit):
    found = fit("--degree", "auto", data=FRAME.select("x", "y", on=pl.col("run") % 2).write_csv())
    assert found["names"] == ["intercept", "x", "x^2", "x^3", "on"]


def test_an_input_with_three_values_does_not_cap_the_degree(fit):
    level, x = np.arange(80) % 3 + 10.0, X + 5
    data = pl.DataFrame({"x": x, "u": level, "y": 1 + x**4 - 2 * x * level**2}).write_csv()
    found = fit("--degree", "auto", "--at", "1,0.5", data=data)
    expected = {"intercept": 1, "x^4": 1, "x*u^2": -2}
    assert (found["degree"], "u^3" in found["names"]) == (4, False)
    assert_allclose(found["params"], [expected.get(name, 0) for name in found["names"]], atol=1e-8)
    assert_allclose(found["prediction"], 1.5)


@pytest.mark.parametrize("site", [["a", "b"] * 39 + ["a", "rare"], ["a"] * 79 + ["rare"], [0] * 79 + [1]])
def test_a_row_alone_in_its_category_is_fitted_but_not_held_out(fit, site):
    found = fit("--degree", "auto", data=FRAME.select("x", "y", site=pl.Series(site)).write_csv())
    assert (found["degree"], found["n"], found["selection"]["n"]) == (3, 80, 79)
    assert found["names"][-1] in ("site[rare]", "site")


def test_the_degree_of_very_few_rows(fit):
    assert fit("--degree", "auto", data="x,y\n1,2\n2,4.1\n3,6\n")["degree"] == 1
    assert fit("--degree", "auto", data="x,y\n1,1\n2,4\n3,9\n4,16\n")["degree"] == 2


def test_a_weak_but_certain_slope_is_kept(fit):
    x, noise = np.random.default_rng(2).normal(size=(2, 5000))
    assert fit("--degree", "auto", data=pl.DataFrame({"x": x, "y": 0.1 * x + noise}).write_csv())["degree"] == 1


@pytest.mark.parametrize(("other", "words"), [(2 * pl.col("x"), "dependent"), (pl.lit(7), "constant")])
def test_a_faulty_input_is_not_answered_with_degree_zero(run, other, words):
    data = FRAME.select("x", "y", z=other).write_csv()
    status, _, message = run("fit", "data", "--target", "y", "--degree", "auto", data=data)
    assert (status, words in message) == (2, True)


def test_long_codes_stay_apart(fit):
    codes = [str(2**60), str(2**60 + 1)]
    assert fit("--classify", data=TWO_SIDES.replace("a", codes[0]).replace("b", codes[1]))["classes"] == codes


def test_least_squares_is_validated_on_request(fit):
    found = fit("--group", "run", "--cost", "absolute", data=FRAME.drop("kind").write_csv())
    truth = es.learn.cross_validate(es.learn.least_squares, X, FRAME["y"], "absolute", groups=FRAME["run"])
    assert (found["names"], found["validation"]["risk"]) == (["intercept", "x"], pytest.approx(truth.risk))
    assert "time" in fit("--folds", "time")["validation"]["folds"]


def test_neighbours(fit):
    found = fit("--method", "knn", "--k", 3, "--at", 0.5)
    assert_allclose(found["prediction"], FRAME["y"].to_numpy()[np.argsort(np.abs(X - 0.5))[:3]].mean())
    chosen = fit("--method", "knn")["selection"]
    assert chosen["best"] == chosen["candidates"][np.argmin(chosen["risks"])]


def test_classes(fit, run):
    found = fit("--classify", "--shared-cov", "--at", 1, target="kind")
    model = es.learn.gaussian_classifier(X, FRAME["kind"], shared_cov=True)
    assert (found["classes"], found["prediction"]) == (["clutter", "echo"], ["echo"])
    assert_allclose(found["probabilities"], model.predict_proba([1]))
    assert 0 < found["validation"]["risk"] < 0.25
    doubled = fit("--classify", "--shared-cov", "--cost", "[[0, 2], [2, 0]]", target="kind")
    assert doubled["validation"]["risk"] == 2 * found["validation"]["risk"]
    assert fit("--classify", "--shared-cov", "--cost", "0,2;2,0", target="kind") == doubled
    gaps = TWO_SIDES.replace("a", "0").replace("b", "7") + "5,\n,7\n"
    found = fit("--classify", "--method", "knn", "--k", 1, "--missing", "drop", data=gaps)
    assert (found["classes"], found["n"], found["validation"]["confusion"]) == ([0, 7], 8, [[4, 0], [0, 4]])
    status, out, _ = run("fit", "data", "--target", "y", "--classify", "--at", 22, data=TWO_SIDES + "20,c\n23,c\n")
    assert (status, "could not be validated" in out, out.split()[-4]) == (0, True, "c")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--classify", "--degree", 2], "--degree does not apply"),
        (["--classify", "--method", "least-squares"], "--classify does not apply"),
        (["--classify", "--k", 3], "--k does not apply"),
        (["--classify", "--method", "knn", "--k", 9], "k is 9"),
        (["--classify", "--folds", "many"], "--folds takes"),
        (["--classify", "--input", "y"], "both a target and an input"),
        (["--degree", "high"], "--degree takes"),
        (["--method", "knn"], "--classify"),
    ],
)
def test_refusals(run, arguments, words):
    status, _, message = run("fit", "data", "--target", "y", *arguments, data=TWO_SIDES)
    assert status == 2
    assert words in message
