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
    assert found["names"] == ["intercept", "x", "x^2", "x^3", "on[1]"]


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
