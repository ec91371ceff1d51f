"""The best estimator of a given form, against answers worked by hand."""

import json
import pickle

import numpy as np
import pytest
import sympy
from scipy import integrate, optimize, stats

import estimo as es
from estimo.estimate import constrained

TRIANGLE = es.Model("p(s, x) = 1/x for 0 < s < x < 1")
BOW_TIE = es.Model("p(s, x) propto 1 for -1 < x < 1, 0 < s < abs(x)")
CURVED = es.Model("p(s, x) = 10*s for 0 < x < 1, 0 < s < x**2")
NORMAL = es.Model("s ~ Normal(0, 1); x ~ Normal(s, 1)")
SIGN = es.Model("bit ~ Bernoulli(0.5); s = 2*bit - 1; x ~ Normal(s, 1)")
BIT = es.Model("s ~ Bernoulli(0.2); x ~ Normal(s, 1)")
COUNT = es.Model("s ~ Gamma(3, rate=2); x ~ Poisson(s)")
RECORD = es.Model("s ~ Laplace(0, 1); x[k] ~ Normal(s, 1)")
LOG4 = np.log(4)


def close(value, rel=1e-8, abs=1e-8):
    return pytest.approx(value, rel=rel, abs=abs)


@pytest.mark.parametrize(
    ("model", "form", "cost", "params", "risk"),
    [
        (TRIANGLE, "w*x**2", "squared", {"w": 5 / 8}, 1 / 9 - 5 / 64),
        (BOW_TIE, "w*x**2", "squared", {"w": 3 / 5}, 7 / 150),
        (BOW_TIE, "w*x**2", "absolute", {"w": 5 / 8}, 17 / 96),
        (BOW_TIE, "w*x**2", lambda s, est: np.abs(s - est), {"w": 5 / 8}, 17 / 96),
        (BOW_TIE, lambda x, w: w * x**2, "absolute", {"w": 5 / 8}, 17 / 96),
        (CURVED, "w*x", "s**2*(s - est)**2", {"w": 11 / 15}, 7 / 1170),
        (TRIANGLE, "a*x^b", "absolute", {"a": 1 / 2, "b": 1}, 1 / 8),
        (NORMAL, "a + b*x + c*x^2", "squared", {"a": 0, "b": 1 / 2, "c": 0}, 1 / 2),
        (NORMAL, "a + b*x", "linex(2)", {"a": -1 / 2, "b": 1 / 2}, 1),
        (NORMAL, "a + b*x", "pinball(0.9)", {"a": stats.norm.ppf(0.9) / 2**0.5, "b": 1 / 2}, None),
        (NORMAL, "b*x + a", "huber(0.3)", {"b": 1 / 2, "a": 0}, None),
        (NORMAL, "w*x", "hit_or_miss(0.5)", {"w": 1 / 2}, 2 * stats.norm.sf(0.5**0.5)),
        (NORMAL, "w*x", "1e10 + (s - est)^2", {"w": 1 / 2}, 1e10),
        (NORMAL, "a + b*x^2", "(s^2 - est)^2", {"a": 1 / 2, "b": 1 / 4}, 3 / 2),
        (SIGN, "a*tanh(b*x + c) + d", "squared", {"a": 1, "b": 1, "c": 0, "d": 0}, None),
        (SIGN, lambda x, a, b: a * np.tanh(b * x), "squared", {"a": 1, "b": 1}, None),
        (BIT, "1/(1 + exp(-a*x - b))", "cross_entropy", {"a": 1, "b": -0.5 - LOG4}, None),
        (
            BIT,
            "x > t",
            "squared",
            {"t": 0.5 + LOG4},
            0.8 * stats.norm.sf(0.5 + LOG4) + 0.2 * stats.norm.cdf(LOG4 - 0.5),
        ),
        (COUNT, "a + b*x", "relative", {"a": 1 / 3, "b": 1 / 3}, 1 / 3),
        (COUNT, "a + b*x", "est/s - log(est/s) - 1", {"a": 2 / 3, "b": 1 / 3}, None),
        (es.Model("s ~ Exponential(rate=1); x ~ Exponential(rate=s)"), "a/(x + b)", "squared", {"a": 2, "b": 1}, 2 / 3),
        (es.Model("s ~ Poisson(2); r ~ Poisson(6); x = s + r"), "w*x", "absolute", {"w": 1 / 4}, None),
        (es.Model("s ~ Normal(1e9, 1); x ~ Normal(s, 1)"), "a + b*x", "squared", {"a": 5e8, "b": 1 / 2}, 1 / 2),
        (
            es.Model("bit ~ Bernoulli(0.5); s = 1e9*(2*bit - 1); x ~ Normal(s*1e-18, 1e-9)"),
            *("a*tanh(b*x)", "squared", {"a": 1e9, "b": 1e9}, None),
        ),
        (
            es.Model("s ~ Uniform(0, 1); x ~ Normal(s, 1); y ~ Laplace(s, 1)"),
            *("w*(x + y)", "squared", {"w": 2 / 13}, 3 / 13),
        ),
        (es.Gaussian.linear(1, cov_s=1, cov_noise=1), "w*x^3", "squared", {"w": 1 / 20}, 7 / 10),
        (es.Gaussian.linear([1, 2], 1, 1), "a*x[0] + b*x[1]", "squared", {"a": 1 / 6, "b": 1 / 3}, 1 / 6),
        (es.Model.from_distributions(stats.norm(), stats.norm), "w*x", "absolute", {"w": 1 / 2}, np.pi**-0.5),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_best_parameters(model, form, cost, params, risk):
    estimator = constrained(model, form, cost)
    assert list(estimator.params) == list(params)
    assert estimator.params == close(params)
    assert risk is None or estimator.risk == close(risk)
    assert estimator.params_error is None


def _tilted(s, est):
    return np.where(s > est, 0.501, 0.499) * np.abs(s - est)


@pytest.mark.parametrize(
    ("model", "form", "cost", "params"),
    [
        (NORMAL, lambda x, a, t: a * np.sign(x - t), "squared", {"a": np.pi**-0.5, "t": 0}),
        (TRIANGLE, "a if x > t else b", "squared", {"a": 3 / 8, "t": 1 / 2, "b": 1 / 8}),
        (es.Model("s ~ Bernoulli(0.4); r ~ Exponential(rate=1); x = s + r"), "x > t", "squared", {"t": 1}),
        (es.Model("s ~ Laplace(1, 1); x ~ Normal(0, 1)"), "c", _tilted, {"c": stats.laplace.ppf(0.501, 1)}),
    ],
    ids=["a jump at 0", "two levels", "a corner of the risk", "a bend beside the minimum"],
)
def test_jumps_and_corners(model, form, cost, params):
    assert constrained(model, form, cost).params == close(params)


def test_a_form_in_sympy_or_as_a_list():
    assert constrained(NORMAL, sympy.sympify("w*x")).params == close({"w": 1 / 2})
    pair = es.Gaussian.linear(1, [1, 3], 1)
    assert constrained(pair, ["a*x[0]", "b*x[1]"]).params == close({"a": 1 / 2, "b": 3 / 4})


def test_a_soft_threshold_against_scipy():
    def slope(t):
        """Of the risk. The density of x, and its product with the posterior mean, are known in closed form."""

        def pull(x):
            up, down = np.exp(0.5 - x) * stats.norm.cdf(x - 1), np.exp(0.5 + x) * stats.norm.cdf(-x - 1)
            return (t - 1) * up + (t + 1) * down

        return integrate.quad(pull, t, 50, epsabs=1e-13, epsrel=1e-13)[0]

    estimator = constrained(es.Model("s ~ Laplace(0, 1); x ~ Normal(s, 1)"), "sign(x)*max(abs(x) - t, 0)")
    t = optimize.brentq(slope, 0.1, 2, xtol=1e-13)
    assert estimator([[-3, 0.1]]) == close(np.array([[t - 3, 0]]))


def test_records():
    estimator = constrained(RECORD, "w*mean(x)")
    assert (estimator([3]), estimator([1, 2, 3, 4])) == close((2, 2.5 * 8 / 9))
    assert constrained(RECORD, "a*x[0] + b*sum(x)", n=10).params == close({"a": 0, "b": 2 / 21})
    with pytest.raises(es.DataError, match="Pass n="):
        _ = estimator.params


def test_monte_carlo_states_its_error():
    estimator = constrained(NORMAL, "a + b*x", "absolute", "montecarlo")
    assert estimator.method == "montecarlo"
    for name, truth in {"a": 0, "b": 1 / 2}.items():
        assert abs(estimator.params[name] - truth) < estimator.params_error[name] < 0.01


def test_a_vector_target():
    model = es.Model("a ~ Normal(0, 1); b ~ Normal(0, 2); x ~ Normal(a + b, 1)", ["a", "b"])
    estimator = constrained(model, "[u*x, v*x]")
    assert (*estimator(6), estimator.risk) == close((1, 4, 13 / 6))


def test_parameters_without_a_value_wait_for_the_call():
    estimator = constrained(es.Model("s ~ Normal(0, var=v); x ~ Normal(s, 1)"), "w*x")
    with pytest.raises(es.ModelError, match="v"):
        estimator(1)


@pytest.mark.parametrize(
    ("model", "form", "cost", "error", "words"),
    [
        (NORMAL, "a*b*x", "squared", es.NoEstimate, "not identifiable.* a, b"),
        (NORMAL, "a*x + b*x + c", "absolute", es.NoEstimate, "not identifiable.* a, b can"),
        (NORMAL, lambda x, a, b: np.exp(a + b) * x, "squared", es.NoEstimate, "not identifiable"),
        (NORMAL, "a*tanh(b*x)", "squared", es.NoEstimate, "no single minimum|infinity"),
        (NORMAL, "exp(w)*x^2 + x/2", "squared", es.NoEstimate, "no single minimum|infinity"),
        (NORMAL, "w*x", "s - est", es.NoEstimate, "no single minimum"),
        (NORMAL, "w*x", "-(s - est)^2", es.NoEstimate, "no single minimum"),
        (es.Model("s ~ Bernoulli(0.5); x ~ Normal(0, 1)"), "w", "absolute", es.NoEstimate, "no single minimum"),
        (es.Model("s ~ Normal(0, 1); x ~ Cauchy(s, 1)"), "w*x", "squared", es.NoEstimate, "is infinite"),
        (NORMAL, "w*log(x)", "squared", es.NoEstimate, "undefined"),
        (NORMAL, "x/2", "squared", es.ModelError, "no free parameter"),
        (NORMAL, "w*s", "squared", es.ModelError, "s is not observed"),
        (NORMAL, "w*x +", "squared", es.ModelError, "cannot be read"),
        (NORMAL, "[a*x, b*x]", "squared", es.ModelError, "one formula for each"),
        (NORMAL, None, "squared", es.ModelError, "A form is"),
        (NORMAL, lambda x, w: w * x.sum(), "squared", es.ModelError, "a batch of observations"),
        (es.Gaussian.linear(1j, 1, 1), "w*x", "squared", es.ModelError, "real target"),
        (es.Model("p(s | x) = x*exp(-x*s) for s > 0, x > 0"), "w/x", "squared", es.ModelError, "conditional on x"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(model, form, cost, error, words):
    with pytest.raises(error, match=words):
        constrained(model, form, cost)


def test_results_print_convert_and_can_be_assessed():
    estimator = pickle.loads(pickle.dumps(constrained(BOW_TIE, "w*x**2")))
    assert "expected cost 0.046666667" in repr(estimator)
    assert json.loads(json.dumps(estimator.to_dict()))["params"] == close({"w": 0.6})
    assert es.assess(estimator, BOW_TIE).mse == close(estimator.risk)
    with pytest.raises(es.DataError, match="at index 1"):
        estimator([1, 1e200])
