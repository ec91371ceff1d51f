"""Bias, variance and risk against closed forms."""

import json
import tracemalloc
from math import erfc, exp, inf, log, pi, sqrt
from time import sleep

import numpy as np
import pytest
import sympy
from scipy import stats

import estimo as es
from estimo.estimate import mad, mmse

SAMPLE = es.Model("x[k] ~ Normal(s, var=v)")
AT = {"s": 1, "v": 2}
SPARSE = es.Model("s ~ Laplace(0, 1); x ~ Normal(s, 1)")
# Each has mean m and variance v. The last is its fourth central moment over v squared.
FAMILIES = [("x[k] ~ Normal(m, var=v)", 3), ("x[k] ~ Laplace(m, sqrt(v/2))", 6)]


def check(assessment, **truths):
    """Each figure is within its own bound of the truth, and that bound is as close as the method allows."""
    closeness = 0.08 if assessment.method == "montecarlo" else 1e-7
    for name, truth in truths.items():
        value, bound = getattr(assessment, name), assessment.error[name]
        assert np.all(np.abs(value - np.asarray(truth)) <= bound), name
        assert np.all(bound <= closeness * np.maximum(np.abs(truth), np.sqrt(assessment.mse) * (name == "bias"))), name


@pytest.mark.parametrize("prior", ["Normal(0, 1)", "Uniform(-sqrt(3), sqrt(3))"])
def test_example_1_3(prior):
    model = es.Model(f"s ~ {prior}; r ~ Normal(0, var=v); x = s + r")
    found = es.assess("x", model, es.costs.absolute, {"v": 0.3})
    check(found, bias=0, variance=1.3, error_variance=0.3, mse=0.3, risk=sqrt(0.6 / pi))
    assert (found.crb, found.efficiency) == (None, None)
    assert "the target is random" in repr(found)


@pytest.mark.parametrize(("n", "method"), [(2, None), (10, None), (10, "montecarlo")])
@pytest.mark.parametrize(("text", "kurtosis"), FAMILIES)
def test_examples_1_21_and_1_22_and_exercise_1_23(text, kurtosis, n, method):
    setting, spread = {"at": {"m": 1, "v": 2}, "n": n, "method": method}, "sum((x[k] - mean(x))**2)"
    check(es.assess("mean(x)", es.Model(text, "m"), **setting), bias=0, variance=2 / n)
    plain, unbiased = (es.assess(f"{spread}/{d}", es.Model(text, "v"), **setting) for d in ("n", "(n - 1)"))
    variance = 4 * (kurtosis - (n - 3) / (n - 1)) / n
    check(plain, bias=-2 / n, variance=variance * (1 - 1 / n) ** 2)
    check(unbiased, bias=0, variance=variance, mse=variance)
    assert unbiased.variance > plain.variance


@pytest.mark.parametrize("method", [None, "quadrature"])
@pytest.mark.parametrize(
    ("text", "mse"),
    [
        ("p(s, x) = 1/x for 0 < s < x < 1", 1 / 36),
        ("s ~ Normal(0, var=2); r ~ Normal(0, var=0.5); x = s + r", 0.4),
        ("p(x, s) = 2 for 0 < x < 1, 0 < s < x", 1 / 24),
        ("s ~ Uniform(0, 1); r ~ Uniform(-1/4, 1/4); x = s + r", 1 / 64),
        ("s ~ Gamma(3, rate=2); x ~ Poisson(s)", 1 / 2),
        ("s ~ Exponential(rate=1); x ~ Exponential(rate=s)", 2 / 3),
        ("p(s, x) propto 1 for -1 < x < 1, 0 < s < abs(x)", 1 / 24),
    ],
)
def test_least_mean_squared_errors(text, mse, method):
    model = es.Model(text)
    check(es.assess(mmse(model), model, method=method), bias=0, mse=mse, error_variance=mse, risk=mse)


@pytest.mark.parametrize("cost", ["absolute", "hit_or_miss(1)", "linex(0.5)", lambda s, est: abs(s - est) ** 3])
def test_the_routes_agree(cost):
    model = es.Model("s ~ Normal(1, 2); x[k] ~ Normal(s, 1)")
    exact = es.assess("0.4*sum(x) + 0.1", model, cost, n=1, method="gaussian")
    truths = {name: getattr(exact, name) for name in ("bias", "variance", "error_variance", "mse", "risk")}
    assert truths["mse"] == pytest.approx(0.36 * 4 + 0.16 + 0.25, rel=1e-13)
    for method in ("quadrature", "montecarlo"):
        check(es.assess("0.4*sum(x) + 0.1", model, cost, n=1, method=method), **truths)


def test_every_kind_of_estimator():
    x = sympy.Symbol("x")
    kinds = [
        es.estimate.map(SPARSE),
        "sign(x)*max(abs(x) - 1, 0)",
        sympy.Piecewise((x + 1, x < -1), (0, x < 1), (x - 1, True)),
        lambda x: x - np.clip(x, -1, 1),
        lambda x: x - max(-1, min(x, 1)),
    ]
    for est in kinds:
        check(es.assess(est, SPARSE), bias=0, mse=0.705609855848)  # by dblquad


def test_every_kind_of_model():
    least = es.assess(mmse(SPARSE), SPARSE).mse
    scipy = es.Model.from_distributions(stats.laplace(), lambda s: stats.norm(s, 1))
    function = es.Model.from_logpdf(lambda s, x: -abs(s) - (x - s) ** 2 / 2 - log(8 * pi) / 2)
    for model in (scipy, function):
        check(es.assess(mmse(model), model), mse=least)
        check(es.assess("x/2", model, at={"s": 3}), bias=-1.5, variance=0.25, crb=1)
    record = es.Model.from_distributions(stats.gamma(3), lambda s: stats.poisson(s[..., None]))
    check(es.assess("mean(x)", record, n=6), mse=0.5)
    check(es.assess("mean(x)", record, at={"s": 2}, n=6), mse=1 / 3, efficiency=1)


def test_a_function_for_one_observation_is_not_given_a_batch():
    for est in (np.mean, lambda x: x.sum(axis=-1) / len(x)):
        check(es.assess(est, SAMPLE, at=AT, n=5, trials=10_000), bias=0, mse=0.4)


def test_a_randomised_estimator_is_simulated():
    rng = np.random.default_rng(0)
    check(es.assess(lambda x: x + rng.normal(size=x.shape), SPARSE), mse=2)


@pytest.mark.parametrize("unit", [1, 1j])
def test_gaussian_models_by_algebra(unit):
    design = np.array([[1, 0], [1, unit], [0, 2]])
    model, information = es.Gaussian.linear(design, cov_s=1, cov_noise=2), design.conj().T @ design / 2
    cov = np.linalg.inv(np.eye(2) + information)
    overall, fixed = es.assess(mmse(model), model), es.assess(mmse(model), model, at={"s": [1, 2]})
    assert overall.method == fixed.method == "gaussian"
    check(overall, bias=0, mse=cov.diagonal().real, variance=1 - cov.diagonal().real)
    variance, bound = (cov @ information @ cov).diagonal().real, np.linalg.inv(information).diagonal().real
    check(fixed, bias=-cov @ [1, 2], variance=variance, crb=bound)
    check(es.assess(mmse(model), model, at={"s": [1, 2]}, method="montecarlo"), bias=fixed.bias, mse=fixed.mse)


def test_the_rounding_of_a_long_record_is_bounded():
    check(es.assess("mean(x)", SAMPLE, at=AT, n=7000, method="gaussian"), mse=2 / 7000)


def test_complex_data():
    model = es.Model("x[k] ~ ComplexNormal(s, var=2)")
    check(es.assess("mean(x)/2", model, at={"s": 2j}, n=4), bias=-1j, variance=1 / 8, crb=0.5)
    check(es.assess("mean(x)", model, "absolute", {"s": 2j}, 4, method="montecarlo"), risk=sqrt(pi / 8))


@pytest.mark.parametrize("method", [None, "montecarlo"])
def test_a_vector_target(method):
    model = es.Model("x[k] ~ Normal(m, var=v)", ["v", "m"])
    found = es.assess("[sum((x - mean(x))^2)/(n - 1), mean(x)]", model, at={"m": 1, "v": 2}, n=10, method=method)
    check(found, bias=[0, 0], mse=[8 / 9, 0.2], crb=[0.8, 0.2], efficiency=[0.9, 1])


def test_a_target_that_is_a_function():
    model = es.Model("x[k] ~ Normal(0, var=v); sd = sqrt(v)", "sd")
    check(es.assess("sqrt(mean(x^2))", model, at={"v": 4}, n=2), bias=sqrt(pi) - 2, crb=1)


def test_the_truth_can_differ_from_what_the_estimator_assumes():
    model = es.Model("s ~ Normal(0, 1); x ~ Normal(s, var=v)", constants={"v": 1})
    check(es.assess(mmse(model), model, at={"v": 3}), mse=1)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1e-9), (0, 1e9), (1e9, 1)])
def test_units_do_not_matter(shift, unit):
    at = {"s": shift, "v": unit**2}
    for est, n, mse in [("mean(x)", 8, 1 / 8), ("max(x)", 2, 1), ("median(x)", 5, 0.2868336616)]:
        found = es.assess(est, SAMPLE, at=at, n=n)
        assert abs(found.mse - mse * unit**2) <= found.error.mse < 0.02 * found.mse
        assert found.crb == pytest.approx(unit**2 / n, rel=1e-8)


@pytest.mark.parametrize("n", [1, 6])
def test_heavy_tails_give_no_finite_number(n):
    found = es.assess("mean(x)", es.Model("x[k] ~ Cauchy(s, 1)"), "hit_or_miss(1)", {"s": 0}, n)
    assert (found.bias, found.mse, found.variance, found.error.mse) == (None, inf, inf, inf)
    assert abs(found.risk - 0.5) <= found.error.risk < 0.01
    assert "bias, variance" in repr(found)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["mse"] is None


@pytest.mark.parametrize("method", ["quadrature", "montecarlo"])
def test_the_reciprocal_of_an_exponential_mean(method):
    model = es.Model("x[k] ~ Exponential(rate=s)")
    one, two = (es.assess("1/mean(x)", model, at={"s": 2}, n=n, method=method) for n in (1, 2))
    assert (one.bias, one.mse, two.mse) == (inf, inf, inf)
    assert abs(two.bias - 2) <= two.error.bias < 0.2


def test_an_error_can_have_a_variance_where_the_estimate_has_none():
    found = es.assess("x", es.Model("s ~ Cauchy(0, 1); x ~ Normal(s, 1)"))
    check(found, bias=0, mse=1)
    assert found.variance == inf


def test_the_bounds_cover_over_many_seeds():
    model, truths = es.Model("x[k] ~ Uniform(0, s)"), {"bias": -1 / 6, "variance": 5 / 252, "risk": 0.2**5}
    for seed in range(40):
        found = es.assess("max(x)", model, "hit_or_miss(0.8)", {"s": 1}, 5, 1000, seed, method="montecarlo")
        assert all(abs(getattr(found, name) - truth) <= found.error[name] for name, truth in truths.items())


@pytest.mark.parametrize("method", ["gaussian", "quadrature"])
@pytest.mark.parametrize("delta", [7, 9, 12])
def test_the_bound_covers_a_very_rare_miss(delta, method):
    found = es.assess("x", es.Model("s ~ Normal(0, 1); x ~ Normal(s, 1)"), f"hit_or_miss({delta})", method=method)
    assert abs(found.risk - erfc(delta / sqrt(2))) <= found.error.risk < 1e-14


def test_narrow_windows_are_not_missed():
    model, at = es.Model("x[k] ~ Laplace(s, 1)"), {"s": 0}
    for cost in ("hit_or_miss(0.01)", lambda s, est: 1.0 * (abs(s - est) > 0.01)):
        check(es.assess("x[0] + 0.4", model, cost, at, 1), risk=1 - (exp(-0.39) - exp(-0.41)) / 2)
    check(es.assess("mean(x)", model, "hit_or_miss(0.01)", at, 2), risk=1.01 * exp(-0.02))
    check(es.assess("abs(x[0] - 0.7) < 0.001", model, at=at, n=1), bias=(exp(-0.699) - exp(-0.701)) / 2)
    by_algebra = es.assess("mean(x) + 0.4", SAMPLE, "hit_or_miss(0.01)", AT, 2)
    check(by_algebra, risk=stats.norm.sf(0.41) + stats.norm.cdf(0.39))


def test_an_irregular_model_has_no_bound_but_the_rest():
    model = es.Model("p(x[k] | a, d) = a*exp(-a*(x[k] - d)) for x[k] >= d, a > 0", "d")
    found = es.assess("min(x)", model, at={"a": 2, "d": 3}, n=5)
    check(found, bias=0.1, variance=0.01)
    assert found.crb is None
    assert "No Cramér-Rao bound applies to d" in repr(found)


@pytest.mark.parametrize("n", [1, 5])
def test_rare_failures_are_not_dropped(n):
    with pytest.raises(es.NoEstimate, match="undefined"):
        es.assess(lambda x: np.where(x[..., 0] > 6, np.nan, x[..., 0]), SAMPLE, at=AT, n=n)
    narrow = es.Model("s ~ Uniform(0, 1); x[k] ~ Uniform(s - 5, s + 5)")
    with pytest.raises(es.DataError, match="estimator fails on data that the model can give"):
        es.assess(mad(narrow), SAMPLE, at=AT, n=n)


@pytest.mark.parametrize("n", [2, 5])
def test_a_slow_estimator_gets_fewer_trials(n):
    def slow(x):
        sleep(len(x) * 5e-4)
        return x[..., 0]

    found = es.assess(slow, SAMPLE, at=AT, n=n, time_limit=0.5)
    assert 100 <= found.trials < 2000
    assert abs(found.mse - 2) <= found.error.mse
    assert "time limit" in repr(found)
    with pytest.raises(es.PrecisionError, match="time limit does not allow 100"):
        es.assess(slow, SAMPLE, at=AT, n=n, time_limit=0.02)


def test_long_records_are_simulated_in_bounded_memory():
    tracemalloc.start()
    found = es.assess("max(x)", es.Model("x[k] ~ Uniform(0, s)"), at={"s": 1}, n=5e4, trials=500, method="montecarlo")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(found.bias + 1 / 50_001) <= found.error.bias
    assert peak < 50_000 * 500 * 8 / 4


def test_the_result():
    found = es.assess("mean(x)", SAMPLE, "hit_or_miss(1)", AT, 2)
    check(found, risk=erfc(sqrt(0.5)), crb=1, efficiency=1)
    assert found.error.bias == found.error["bias"]
    assert found.to_dict()["risk"] == found.risk
    assert "0.31731051" in repr(found)
    assert [bar.get_width() for bar in found.plot().patches] == pytest.approx([1, 0])
    with pytest.raises(AttributeError):
        found.mse = 0
    check(es.assess("mean(x)", SAMPLE, "linex(2)", AT, 2), risk=exp(2) - 1)


@pytest.mark.parametrize(
    ("est", "options", "words"),
    [
        ("mean(x)", {"at": {"s": 1}}, "true value of v"),
        ("mean(x)", {"at": {"s": 1, "V": 1}}, "Did you mean v"),
        ("mean(x)", {"at": {"s": 1, "v": -1}}, "var must be positive"),
        ("mean(x)", {"at": {"s": np.nan, "v": 1}}, "finite"),
        ("mean(x)", {"n": None}, "Pass n="),
        ("mean(x)", {"n": 2.5}, "whole number"),
        ("mean(x)", {"trials": 5}, "trials must be"),
        ("mean(x)", {"n": 30, "method": "quadrature"}, "beyond quadrature"),
        ("max(x)", {"method": "gaussian"}, "known to be linear"),
        ("x", {}, "a value for each element"),
        ("var(x)", {}, "by n or by n - 1"),
        ("x[3]", {}, "x has 3 elements"),
        ("s + x[0]", {}, "uses the target"),
        ("[x[0], x[1]]", {}, "One formula"),
        (mmse, {}, "Build the estimator first"),
        (lambda x: x, {}, "last axis"),
        (lambda x: 1 / 0, {}, "ZeroDivisionError"),
        (None, {}, "not NoneType"),
    ],
)
def test_mistakes(est, options, words):
    with pytest.raises(es.EstimoError, match=words):
        es.assess(est, SAMPLE, **{"at": AT, "n": 3, **options})


@pytest.mark.parametrize(
    ("model", "at", "words"),
    [
        (es.Model("p(s | x) = x*exp(-x*s) for s > 0, x > 0"), None, "conditional on x"),
        (es.Model("s ~ Uniform(0, 1); x ~ Normal(s, 1)"), {"s": 2}, "rules out"),
        (es.Model("m ~ Normal(0, 1); s ~ Normal(m, 1); x ~ Laplace(s + m, 1)"), {"s": 2}, "cannot be held fixed"),
        (es.Model.from_logpdf(lambda s, x: -(s**2) - (x - s) ** 2), None, "integrates to 1"),
    ],
)
def test_models_that_cannot_be_averaged_over(model, at, words):
    with pytest.raises(es.EstimoError, match=words):
        es.assess("x", model, at=at)


def test_a_sweep_over_the_length():
    estimators = {"mean": "mean(x)", "median": "median(x)", "first": "x[0]", "shrunk": "0.99*mean(x)"}
    found = es.sweep(estimators, SAMPLE, "n", n := np.array([4, 16, 64]), at=AT, trials=10_000)
    assert found.mse["mean"] == pytest.approx(2 / n)
    assert found.bound == pytest.approx(2 / n)
    verdicts = {label: one.verdict for label, one in found.consistency.items()}
    assert verdicts == {"mean": "consistent", "median": "consistent", "first": "inconsistent", "shrunk": "inconsistent"}
    assert "bias does not shrink" in repr(found)
    assert json.loads(json.dumps(found.to_dict()))["consistency"]["first"]["verdict"] == "inconsistent"
    ax = found.plot()
    assert (ax.get_xscale(), ax.get_yscale(), len(ax.get_legend().texts)) == ("log", "log", 5)


@pytest.mark.parametrize(
    ("est", "text", "lengths", "verdict"),
    [
        ("max(x)", "x[k] ~ Uniform(0, s)", [4, 16, 64], "consistent"),
        ("mean(x)", "x[k] ~ Cauchy(s, 1)", [4, 16, 64], "inconsistent"),
        ("x[0]", "x[k] ~ Laplace(s, 1)", [4, 16, 64], "inconsistent"),
        ("min(x)", "x[k] ~ Normal(s, 1)", [4, 16, 64], "inconsistent"),
        ("mean(x)", "b ~ Normal(0, 1); x[k] ~ Normal(s + b, 1)", [4, 16, 64], "inconsistent"),
        ("mean(x)", "b ~ Normal(0, 0.1); x[k] ~ Normal(s + b, 1)", [4, 16, 64], "undetermined"),
        ("sum(x)/(n + 1e4)", "x[k] ~ Normal(s, 1)", [4, 16, 64], "undetermined"),
        ("mean(x)", "x[k] ~ Normal(s, 1)", [4, 5, 6], "undetermined"),
    ],
)
def test_verdicts_on_consistency(est, text, lengths, verdict):
    assert es.sweep(est, es.Model(text), "n", lengths, at={"s": 1}, trials=20_000).consistency[est].verdict == verdict


def test_sweeps_over_a_parameter_and_a_constant():
    p = np.array([0.1, 0.5])
    found = es.sweep("x/10", es.Model("x ~ Binomial(10, s)"), "s", p)
    assert [*found.mse["x/10"], *found.bound] == pytest.approx([*p * (1 - p) / 10] * 2)
    assert not found.consistency
    model, v = es.Model("s ~ Normal(0, 1); x ~ Normal(s, var=v)", constants={"v": 1}), np.array([0.5, 4])
    found = es.sweep(mmse(model), model, "v", v)
    assert found.mse["mmse"] == pytest.approx(v / (1 + v))
    assert found.bound == pytest.approx(v / (1 + v))
    with pytest.raises(es.ModelError, match="At v = -1"):
        es.sweep("x", model, "v", [1, -1])


def test_our_other_estimators():
    model, n = es.Model("x[k] ~ Normal(m, var=v)", ["m", "v"]), 2
    found = es.assess(es.estimate.ml(model), model, at={"m": 1, "v": 2}, n=n, time_limit=None)
    assert found.method == "quadrature"  # although the likelihood has no maximum where the two are equal
    check(found, bias=[0, -1], mse=[1, 3], crb=[1, 4])
    model = es.Model("p(s, x) = 1/x for 0 < s < x < 1")
    check(es.assess(es.estimate.lmmse(model), model, time_limit=None), mse=1 / 36)
    check(es.assess(es.estimate.constrained(model, "w*x^2"), model, time_limit=None), mse=1 / 9 - 5 / 64)


def test_a_small_gaussian_model_is_integrated():
    model = es.Gaussian(mean_s=1, mean_x=2, cov_s=2, cov_x=3, cov_sx=1)
    overall, fixed = es.assess("x^2", model), es.assess(np.square, model, at={"s": 1})
    assert overall.method == fixed.method == "quadrature"
    check(overall, bias=6, variance=66)
    check(fixed, bias=5.5, crb=10)


@pytest.mark.parametrize("cost", ["(a + b - est_a - est_b)**2", lambda s, est: (s - est).sum(axis=-1) ** 2])
def test_a_cost_of_the_whole_vector_has_one_risk(cost):
    model = es.Model("a ~ Normal(0, 1); b ~ Normal(0, 2); x ~ Normal(a + b, 1)", ["a", "b"])
    found = es.assess(es.estimate.mmse(model), model, cost)
    assert abs(found.risk - 5 / 6) <= found.error.risk < 0.02
    assert found.mse == pytest.approx([5 / 6, 4 / 3], rel=0.02)
    assert "risk" in repr(found)


def test_a_function_that_belongs_to_no_module_is_assessed():
    found = es.assess(eval("lambda x: 2 * x", {}), es.Model("x ~ Normal(s, 1)"), at={"s": 0})
    assert found.mse == pytest.approx(4)


def test_records_of_counts_that_repeat_each_keep_their_estimate():
    model, how = es.Model("s ~ Gamma(2, rate=1); x[k] ~ Poisson(s)"), {"n": 3, "trials": 500, "method": "montecarlo"}
    assert es.assess(mmse(model), model, **how).mse == pytest.approx(es.assess("(sum(x) + 2)/4", model, **how).mse)


def test_a_chart_that_is_slow_to_survey_is_left_for_the_next(monkeypatch):
    monkeypatch.setattr("estimo.engines.expectation.averages._PANELS_PER_SECOND", 1)
    model = es.Model("s ~ Gamma(2, scale=1); x ~ Poisson(s); y ~ Bernoulli(1/(1 + s))")
    assert es.assess("x", model, method="quadrature").mse == pytest.approx(2, rel=1e-8)
