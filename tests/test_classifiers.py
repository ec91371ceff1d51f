"""Classifiers from fitted densities, and joint densities for estimation."""

import json
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB

import estimo as es
from estimo.learn import density_classifier, gaussian_classifier, joint_density, nearest_neighbors
from estimo.learn.class_sums import sum_classes
from estimo.learn.classifier import read_classes

SQUARE = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
TWO_SQUARES, HALVES = np.vstack([SQUARE, SQUARE + np.array([4, 0])]), np.repeat([0, 1], 4)


def simulate(seed, rows=90, columns=3):
    rng = np.random.default_rng(seed)
    codes = np.arange(rows) % 5 // 2
    return (rng.normal(size=(rows, columns)) * (1 + codes[:, None]) + codes[:, None]) @ np.tri(columns), codes


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-3, 0), (1e-200, 0), (1e200, 0), (1, 1e15)])
def test_two_squares_in_any_units(shared, scale, offset):
    model = gaussian_classifier(TWO_SQUARES * scale + offset, HALVES, shared)
    assert model.predict_proba(np.array([[1, 0]]) * scale + offset)[0, 0] == pytest.approx(special.expit(4), rel=1e-13)


@given(st.integers(0, 999), st.booleans(), st.booleans(), st.sampled_from([0, 0.3, 1]), st.sampled_from([1, 3, 11]))
def test_every_kind_of_covariance_against_scipy(seed, shared, diagonal, shrinkage, columns):
    X, codes = simulate(seed, columns=columns)
    priors, groups = np.bincount(codes) / len(X), [X[codes == code] for code in range(3)]
    covs = np.array([np.atleast_2d(np.cov(rows.T, bias=True)) for rows in groups])
    pooled = np.tensordot(priors, covs, 1)
    covs = (1 - shrinkage) * (covs * 0 + pooled if shared else covs) + shrinkage * pooled * np.eye(columns)
    covs = covs * np.eye(columns) if diagonal else covs
    logs = [stats.multivariate_normal(rows.mean(axis=0), cov).logpdf(X) for rows, cov in zip(groups, covs, strict=True)]
    truth, units = special.softmax(np.transpose(logs) + np.log(priors), axis=1), 1e9 ** (np.arange(columns) - 5.0)
    model = gaussian_classifier(X * units, codes, shared, diagonal=diagonal, shrinkage=shrinkage)
    assert_allclose(model.covs / units / units[:, None], covs, atol=1e-11)
    assert_allclose(model.predict_proba(X * units), truth, atol=1e-11)
    assert_allclose(model.hypotheses.posterior(X * units), truth, atol=1e-11)
    assert_array_equal(model.predict(X * units), truth.argmax(axis=1))


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
@pytest.mark.parametrize(
    ("peer", "options"),
    [
        (LinearDiscriminantAnalysis("lsqr"), {"shared_cov": True}),
        (QuadraticDiscriminantAnalysis(solver="eigen", tol=0), {}),
        (GaussianNB(var_smoothing=0), {"diagonal": True}),
    ],
)
def test_agreement_with_scikit_learn(name, peer, options):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    unit = X / X.std(axis=0)
    assert_allclose(
        gaussian_classifier(X, y, **options).predict_proba(X), peer.fit(unit, y).predict_proba(unit), atol=1e-8
    )


def test_the_digits_need_shrinkage_for_their_blank_pixels():
    X, y = datasets.load_digits(return_X_y=True, as_frame=True)
    with pytest.raises(es.DataError, match=r"class 0 .* pixel_0_0, .* constant"):
        gaussian_classifier(X, y)
    assert np.mean(gaussian_classifier(X[::2], y[::2], shrinkage=0.1).predict(X[1::2]) == y[1::2]) > 0.95


def test_threads_and_merged_parts_give_the_fit_of_the_whole():
    X, codes = simulate(0, 120_001, 9)
    first, second = (
        sum_classes(*read_classes(X[rows], codes[rows])[:2], codes[rows], 3, False) for rows in (np.s_[:3], np.s_[3:])
    )
    roots, whole = first.merged(second).moments().roots, gaussian_classifier(X, codes)
    assert_allclose(roots @ roots.swapaxes(1, 2), whole.covs, rtol=1e-14)
    assert_allclose(whole.covs[2], np.cov(X[codes == 2].T, bias=True), rtol=1e-12)
    assert_array_equal(whole.predict(X), es.detect.map(whole.hypotheses)(X))


def test_more_independent_columns_than_a_full_covariance_could_have():
    rng, codes = np.random.default_rng(7), np.arange(60) % 2
    X = rng.normal(size=(60, 4201))
    queries = rng.normal(size=(9, 4201)) * 0.1
    found = gaussian_classifier(X, codes, diagonal=True).predict_proba(queries)
    assert_allclose(found, GaussianNB(var_smoothing=0).fit(X, codes).predict_proba(queries), rtol=1e-9)


def test_exact_data_at_a_large_offset_keeps_its_correlations():
    X, codes = simulate(8)
    X = np.round(4 * X)
    assert_allclose(gaussian_classifier(X + 1e15, codes).covs, gaussian_classifier(X, codes).covs, rtol=1e-13)


@pytest.mark.parametrize("shared", [False, True])
def test_a_column_that_never_varied_has_no_say(shared):
    X, codes = simulate(9)
    model = gaussian_classifier(np.c_[X, np.zeros(90)], codes, shared, shrinkage=0.1)
    truth = gaussian_classifier(X, codes, shared, shrinkage=0.1).predict_proba(X)
    assert_allclose(model.predict_proba(np.c_[X, np.full(90, 1e12)]), truth, atol=1e-12)


def test_frames_and_series_are_read_by_name():
    X, codes = simulate(10)
    frame, labels = pd.DataFrame(X, columns=list("abc")), pd.Series(2 - codes)
    model = gaussian_classifier(frame, labels, priors=labels.value_counts(normalize=True))
    assert model.priors.tolist() == [0.2, 0.4, 0.4]
    assert_array_equal(es.detect.map(model.hypotheses)(frame[["c", "a", "b"]]), model.predict(X))
    assert density_classifier(X[:, :1], codes, "x ~ Laplace(m, b)").hypotheses.posterior(X[:, :1]).shape == (90, 3)


def test_complex_classes_are_circular():
    X, codes = simulate(1, columns=4)
    Z = X[:, :2] + 1j * X[:, 2:]
    logs = []
    for rows in (Z[codes == code] for code in range(3)):
        cov, offsets = np.cov(rows.T, bias=True), Z - rows.mean(axis=0)
        squares = (offsets.conj() * np.linalg.solve(cov, offsets.T).T).sum(axis=1).real
        logs.append(np.log(len(rows)) - squares - np.linalg.slogdet(cov)[1])
    assert_allclose(gaussian_classifier(Z, codes).predict_proba(Z), special.softmax(logs, axis=0).T, atol=1e-12)


def test_detection_rules_apply_to_the_classes():
    model = gaussian_classifier(TWO_SQUARES, np.array(["on", "off"])[HALVES], True, priors={"on": 0.2, "off": 0.8})
    assert (model.classes.tolist(), model.priors.tolist()) == (["off", "on"], [0.8, 0.2])
    assert es.detect.neyman_pearson(model.hypotheses, pfa=1e-3).pd == pytest.approx(
        stats.norm.cdf(4 - stats.norm.isf(1e-3))
    )


def test_a_family_for_each_column_and_class():
    X, codes = simulate(2, 55, 2)
    X, codes = np.abs(X), codes > 0
    model = density_classifier(X, codes, {False: "x ~ Exponential(scale=k)", True: "x[k] ~ LogNormal(m, v)"})
    logs = np.log(X[codes])
    laws = stats.expon(scale=X[~codes].mean(axis=0)), stats.lognorm(logs.std(axis=0), scale=np.exp(logs.mean(axis=0)))
    assert_allclose(model.params[False]["k"], X[~codes].mean(axis=0))
    truth = special.softmax(np.transpose([law.logpdf(X).sum(axis=1) for law in laws]) + np.log([22, 33]), axis=1)
    assert_allclose(model.predict_proba(X), truth, atol=1e-7)
    assert_array_equal(es.detect.map(model.hypotheses)(X), truth.argmax(axis=1))
    with pytest.raises(es.DataError, match=r"Row 1 .* impossible under every class"):
        model.predict([[1, 1], [-1, 1]])


@pytest.mark.parametrize("low", [0, -np.pi])
def test_the_risk_of_columns_of_angles_against_uniform_ones(low):
    X = (np.random.default_rng(0).vonmises([3, -0.2], 2, (80, 2)) - low) % (2 * np.pi) + low
    families = {0: "x ~ VonMises(m, c)", 1: "x ~ Uniform(low, low + 2*pi)"}
    model = density_classifier(X, np.arange(80) % 2, families, constants={"low": low})
    grid = (np.arange(300) + 0.5) * 2 * np.pi / 300
    columns = (2 * np.pi * stats.vonmises(c).pdf(grid) for c in model.params[0]["c"])
    truth = np.minimum(np.outer(*columns), 1).mean() / 2
    assert es.detect.map(model.hypotheses).risk == pytest.approx(truth, abs=0.003)  # it is sampled


def test_a_family_over_named_columns_can_be_the_gaussian():
    X, codes = simulate(3, columns=2)
    frame = pd.DataFrame(X, columns=["v", "u"])
    model = density_classifier(frame, codes, "u ~ Normal(m, d); v ~ Normal(a + b*u, e)")
    assert_allclose(model.predict_proba(frame[["u", "v"]]), gaussian_classifier(X, codes).predict_proba(X), atol=1e-7)


def test_a_family_of_unrelated_columns_survives_pickling():
    X, codes = simulate(11, columns=2)
    X = np.c_[np.round(np.abs(X[:, 0])), X[:, 1]]
    model = density_classifier(X, codes, "n ~ Poisson(m); t ~ Normal(0, d)")
    assert dict(model.params[1]) == pytest.approx(
        {"m": X[codes == 1, 0].mean(), "d": np.mean(X[codes == 1, 1] ** 2) ** 0.5}
    )
    assert_array_equal(model.predict_proba(X), pickle.loads(pickle.dumps(model)).predict_proba(X))


def two_clusters(rows=1500):
    rng = np.random.default_rng(4)
    s = np.where(rng.random(rows) < 0.3, rng.normal(-3, 0.5, rows), rng.normal(2, 1, rows))
    return s, s + rng.normal(0, 1.5, rows)


def test_one_gaussian_is_chosen_for_gaussian_samples_and_gives_least_squares():
    X = np.random.default_rng(5).normal(size=(400, 3)) @ np.tri(3)
    model = joint_density(X[:, 0], X[:, 1:])
    assert model.components == 1
    assert_allclose(es.estimate.mmse(model)(X[:, 1:]), es.learn.least_squares(X[:, 1:], X[:, 0]).predict(X[:, 1:]))


def test_the_estimators_of_a_fitted_mixture():
    s, x = two_clusters()
    model, both = joint_density(s, x), np.column_stack([s, x])
    peer = GaussianMixture(2, tol=1e-9, reg_covar=0, random_state=0).fit(both)
    assert (model.components, model.bic[2]) == (2, pytest.approx(peer.bic(both), abs=0.01))
    (mean_s, mean_x), ((var_s, cross), (_, var_x)) = model.means.T, model.covs.T
    odds = special.softmax(np.log(model.weights) + stats.norm(mean_x, var_x**0.5).logpdf(-1))
    law = stats.norm(mean_s + cross / var_x * (-1 - mean_x), (var_s - cross**2 / var_x) ** 0.5)
    for estimator, level in ((es.estimate.mad(model), 0.5), (es.estimate.bayes(model, es.costs.pinball(0.9)), 0.9)):
        assert odds @ law.cdf(estimator(-1)) == pytest.approx(level, abs=1e-8)
    assert es.estimate.mmse(model)(-1) == pytest.approx(odds @ law.mean(), abs=1e-8)
    grid = np.linspace(-5, 5, 20_001)
    assert es.estimate.map(model)(-1) == pytest.approx(grid[(law.pdf(grid[:, None]) @ odds).argmax()], abs=1e-3)
    other = joint_density(1e-9 * s, 1e9 * x[:, None] + 1e12, components=2)
    assert es.estimate.mmse(other)([[1e12 - 1e9]]) == pytest.approx([1e-9 * odds @ law.mean()], rel=1e-6)


def test_a_mixture_over_named_columns_and_a_target_of_two_values():
    rng = np.random.default_rng(6)
    s = rng.choice([-1.0, 1.0], 3000)
    model = joint_density(s, pd.DataFrame({"a": s + rng.normal(size=3000), "b": rng.normal(size=3000)}))
    found = es.estimate.mmse(model)(pd.DataFrame({"b": [1, 0], "a": [-0.5, 2]}))
    assert_allclose(found, np.tanh([-0.5, 2]), atol=0.1)
    assert model.sample(5)["x"].shape == (5, 2)


@pytest.mark.parametrize(("rows", "outlier"), [(100, -9999), (1000, 1e9), (9000, 1e3)])
def test_an_outlier_gets_its_own_component_and_leaves_the_others(rows, outlier):
    s, x = two_clusters(rows)
    clean, model = joint_density(s, x), joint_density(np.r_[s, 0], np.r_[x, outlier])
    assert (clean.components, model.components) == (2, 3)
    assert_allclose(model.covs[:2], clean.covs, rtol=1e-3)


@pytest.mark.parametrize("components", [1, 2])
def test_a_joint_density_can_be_assessed_and_constrained(components):
    s, x = two_clusters()
    model, slope = joint_density(s, x, components), s @ x / (x @ x)
    assert es.estimate.constrained(model, "w*x").params == pytest.approx({"w": slope})
    assert es.assess(f"{slope}*x", model).mse == pytest.approx(np.mean((s - slope * x) ** 2))


def test_clusters_far_apart_keep_their_own_covariances():
    both = np.random.default_rng(7).normal(size=(2, 300, 2)) + np.array([0, 1e7])[:, None, None]
    model = joint_density(*np.vstack(both).T)
    assert_allclose(model.covs[model.means[:, 0].argsort()], [np.cov(part.T, ddof=0) for part in both], atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"diagonal": True}, {"shared_cov": True}])
def test_far_queries_keep_the_differences_between_classes(options):
    model = gaussian_classifier(np.vstack([TWO_SQUARES, SQUARE - [1e4, 0]]), np.repeat([0, 1, 2], 4), **options)
    assert_allclose(model.predict_proba([[1, 1e9], [1, -1e100]])[:, 0], special.expit(4))
    assert model.predict([[3, 1e9], [1e17, 0], [-1e17, 0], [1, 0]]).tolist() == [1, 1, 2, 0]


def test_far_queries_between_unequal_covariances():
    model = gaussian_classifier(np.vstack([SQUARE * [1, 2], SQUARE * [2, 1]]) * 1j + 5, HALVES, diagonal=True)
    assert_allclose(model.predict_proba([[5 + 1e4j, 5 + (1e4 + 2**-13) * 1j]])[0, 0], special.expit(1.8310547))


def test_single_precision_near_its_last_digit_is_fitted():
    model = gaussian_classifier(np.float32(TWO_SQUARES + 1e7), HALVES)
    assert model.predict_proba([[1e7 + 1, 1e7]])[0, 0] == pytest.approx(special.expit(4))


def test_a_classifier_that_has_been_used_can_be_pickled():
    X, codes = simulate(0, columns=1)
    model = gaussian_classifier(X, codes)
    found, risk = model.predict(X), es.detect.minimax(model.hypotheses).risk
    saved = pickle.dumps(model)
    assert b"numba" not in saved
    assert_array_equal(pickle.loads(saved).predict(X), found)
    assert es.detect.minimax(pickle.loads(saved).hypotheses).risk == risk


def test_a_family_finds_the_columns_that_it_names_even_after_a_keyword():
    table = pd.DataFrame({"scale": [1.0, 3, 4, 8], "count": [10, 30, 50, 70]})
    model = density_classifier(table, [0, 0, 1, 1], "n ~ Poisson(m); scale ~ Exponential(scale=b)")
    assert dict(model.params[0]) == pytest.approx({"m": 20, "b": 2})


def test_results_print_plot_and_convert():
    labels = np.array(["$a_", "<b>"])[HALVES]
    for result in (
        gaussian_classifier(TWO_SQUARES, labels),
        density_classifier(TWO_SQUARES[:, 0], labels, "x ~ Normal(m, d)", constants={"d": 2}),
        nearest_neighbors(TWO_SQUARES, labels, classify=True),
        nearest_neighbors(TWO_SQUARES[:, 0], HALVES),
        joint_density(*TWO_SQUARES.T, components=1),
    ):
        assert json.loads(json.dumps(result.to_dict())) == result.to_dict()
        assert "<b>" not in result._repr_html_()
        assert result.plot().has_data()
        plt.close()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gaussian_classifier(TWO_SQUARES[:6], HALVES[:6]), "class 1 .* too few rows. It has 2, .* at least 3"),
        (lambda: gaussian_classifier(np.c_[TWO_SQUARES, HALVES], HALVES, True), "x2 is constant within every class"),
        (
            lambda: gaussian_classifier(TWO_SQUARES @ [[1, 0, 0.1], [0, 1, 0.3]], HALVES),
            "x2 is a combination of x0, x1",
        ),
        (lambda: gaussian_classifier(np.where(TWO_SQUARES > 4, np.nan, 1), HALVES), "Row 4 .* column x0, is missing"),
        (
            lambda: gaussian_classifier(simulate(0)[0] @ np.c_[np.eye(3), [1, 2, 0]] + 1e6, simulate(0)[1], True),
            "x3 is a",
        ),
        (
            lambda: gaussian_classifier(
                simulate(0)[0][:, :2] @ [[1, 0, 1], [0, 1, -1]] + [1e9, 1e9, 0], simulate(0)[1]
            ),
            "x2 is a combination of x0, x1",
        ),
        (lambda: gaussian_classifier([1, 2], np.array(["a", pd.NA])), "Row 1 .* of labels is missing"),
        (lambda: gaussian_classifier(np.ones((2, 5000)), [0, 1]), "limit for 2 classes is 4,095"),
        (lambda: gaussian_classifier(TWO_SQUARES, HALVES * 0), "at least two classes"),
        (lambda: gaussian_classifier(TWO_SQUARES, HALVES, shrinkage=2), "shrinkage must"),
        (lambda: gaussian_classifier(TWO_SQUARES, HALVES, "diagonal"), "shared_cov must"),
        (lambda: gaussian_classifier(TWO_SQUARES, HALVES, priors={0: 1}), "one entry for each class"),
        (lambda: gaussian_classifier(TWO_SQUARES, HALVES).predict([[1, 2, 3]]), "3 columns where the fit has 2"),
        (lambda: gaussian_classifier(TWO_SQUARES, HALVES, True).predict([[1, np.nan]]), "column x1, is missing"),
        (lambda: density_classifier(TWO_SQUARES, HALVES, "x ~ Poisson(m)"), "class 0 .* in column x0"),
        (lambda: density_classifier(HALVES, HALVES, "a ~ Poisson(m); b ~ Poisson(m)"), "observes a, b"),
        (lambda: joint_density(*two_clusters(9), components=3), "do not carry 3 components"),
        (lambda: joint_density(*two_clusters(), components=0), "components.* must"),
        (lambda: joint_density(HALVES, np.ones(8)), "x is constant"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(es.EstimoError, match=words):
        call()
