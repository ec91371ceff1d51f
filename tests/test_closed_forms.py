"""Densities and assessments as formulas, the time limit, and the check that guards them all."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import estimo as es
from estimo.engines.exact import posterior
from estimo.engines.exact.patience import within_limit
from estimo.engines.exact.pieces import Piece
from tests.textbook import parse, value_of

TRIANGLE = "p(s, x) = 1/x for 0 < s < x < 1"
LAPLACE = "s ~ Laplace(0, 1); x ~ Normal(s, 1)"


def same(formula, text):
    return sp.simplify(formula - parse(text)) == 0


@pytest.mark.parametrize(
    ("text", "names", "at", "value"),
    [
        (TRIANGLE, "s", {"s": 0.3}, -np.log(0.3)),
        (TRIANGLE, "x", {"x": 1.5}, 0),
        (TRIANGLE, "s | x", {"s": 0.1, "x": 0.4}, 2.5),
        (TRIANGLE, "p(x | s)", {"s": 0.1, "x": 0.4}, -2.5 / np.log(0.1)),
        (TRIANGLE, "s, x", {"s": 0.5, "x": 0.4}, 0),
        ("s ~ Gamma(a, rate=b); x ~ Poisson(s)", "x", {"a": 3, "b": 2, "x": 4}, stats.nbinom.pmf(4, 3, 2 / 3)),
        ("s ~ Beta(a, b); x ~ Binomial(9, s)", "s | x", {"a": 2, "b": 3, "x": 4, "s": 0.3}, stats.beta.pdf(0.3, 6, 8)),
        ("s ~ Gamma(v/2, rate=v/2); x ~ Normal(0, var=1/s)", "x", {"v": 5, "x": -2}, stats.t.pdf(-2, 5)),
        ("s ~ Uniform(0, 1); a ~ Uniform(0, 1); b ~ Uniform(0, 1); x = s + a + b", "x", {"x": 2}, 0.5),
        ("u ~ Normal(0, 1); x = u**2", "x", {"x": 0.7}, stats.chi2.pdf(0.7, 1)),
        ("s ~ Exponential(rate=1); x[k] ~ Exponential(rate=s)", "x", {"x": [1, 2]}, 2 / 4**3),
        ("x ~ Normal(m, var=v)", "x | m", {"x": 1, "m": 3, "v": 4}, stats.norm.pdf(1, 3, 2)),
        ("s ~ Exponential(rate=1); x[k] ~ Exponential(rate=s)", "x", {"x": [-1, 3]}, 0),
        ("s ~ Beta(1, 1); x[k] ~ Bernoulli(s)", "x", {"x": [2, 0, 0]}, 0),
        ("s ~ Gamma(2, rate=1); x[k] ~ Poisson(s)", "x | s", {"x": [2, 0], "s": 3}, 4.5 * np.exp(-6)),
        ("p(s, x) propto 1 for 1 < s**2 + x**2 < 4, s > 0", "x", {"x": 0}, 2 / (3 * np.pi)),
    ],
)
def test_densities(text, names, at, value):
    assert value_of(es.Model(text).density(names), **at) == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "rule", "at", "value"),
    [
        ("s ~ Beta(a, b); x ~ Bernoulli(s)", "map", {"a": 1, "b": 1, "x": 0}, 0),
        ("s ~ Gamma(a, rate=1); r ~ Gamma(b, rate=1); x = s + r", "map", {"a": 1, "b": 2, "x": 3}, 0),
        ("s ~ Exponential(rate=a); r ~ Exponential(rate=b); x = s + r", "mmse", {"a": 2, "b": 2, "x": 3}, 1.5),
        ("s ~ Uniform(0, 1); x[k] ~ Uniform(0, s)", "mmse", {"x": [0.25, 0.5]}, np.log(2)),
        ("s ~ Uniform(0, 1); p(x | s) = 1 + s*(2*x - 1) for 0 < x < 1", "mad", {"x": 0.5}, 0.5),
    ],
)
def test_a_formula_holds_on_edges_and_where_it_would_be_zero_over_zero(text, rule, at, value):
    assert value_of(getattr(es.estimate, rule)(es.Model(text)).formula, **at) == pytest.approx(value)


def test_a_posterior_has_its_formula_at_the_observation():
    model = es.Model("s ~ Gamma(2, rate=1); x[k] ~ Poisson(s)")
    assert value_of(model.posterior([3, 0, 4]).formula, s=2) == pytest.approx(stats.gamma.pdf(2, 9, scale=1 / 4))
    assert es.Model("s ~ Cauchy(0, 1); x ~ Normal(s, 1)").posterior(1).formula is None
    assert value_of(model.posterior([1900, 10**5]).formula, s=34000) == pytest.approx(
        stats.gamma.pdf(34000, 101902, scale=1 / 3)
    )
    exact = model.posterior([[3, 0, 4], [1, 1, 1]], method="exact")
    assert exact.method == "exact"
    assert exact.var() == pytest.approx([9 / 16, 5 / 16], rel=1e-14)
    assert exact.median() == pytest.approx(stats.gamma.median([9, 5], scale=1 / 4), rel=1e-8)


NORMAL = "x[k] ~ Normal(m, var=v)"
SPREAD = "sum((x - mean(x))**2)"


@pytest.mark.parametrize(
    ("text", "target", "est", "cost", "figures"),
    [
        (NORMAL, "m", "mean(x)", "absolute", {"bias": "0", "variance": "v/n", "efficiency": "1"}),
        (NORMAL, "m", "(x[0] + x[1])/2", None, {"variance": "v/2", "crb": "v/n"}),
        (NORMAL, "v", SPREAD + "/n", None, {"bias": "-v/n", "variance": "2*v**2*(n - 1)/n**2", "crb": "2*v**2/n"}),
        (NORMAL, "v", SPREAD + "/(n - 1)", None, {"bias": "0", "variance": "2*v**2/(n - 1)"}),
        ("x[k] ~ Exponential(scale=m); v = m**2", "v", SPREAD + "/n", None, {"bias": "-m**2/n", "crb": "4*m**4/n"}),
        ("x[k] ~ Uniform(0, s)", "s", "max(x)", "absolute", {"mse": "2*s**2/((n + 1)*(n + 2))", "risk": "s/(n + 1)"}),
        ("x[k] ~ Laplace(s, b)", "s", "mean(x)", None, {"variance": "2*b**2/n", "efficiency": "1/2"}),
        ("x[k] ~ Normal(s*k, 1)", "s", "sum(k*x)/sum(k**2)", None, {"variance": "6/(n*(n - 1)*(2*n - 1))"}),
        ("x ~ Binomial(100, s)", "s", "ml", None, {"mse": "s*(1 - s)/100", "efficiency": "1"}),
        ("x[k] ~ Rayleigh(s)", "s", "ml", None, {"bias": "s*gamma(n + 1/2)/(sqrt(n)*gamma(n)) - s"}),
        ("s ~ Gamma(a, rate=b); x[k] ~ Poisson(s)", "s", "mmse", None, {"bias": "0", "mse": "a/(b*(b + n))"}),
        ("s ~ Bernoulli(1/2); x ~ Normal(s, 1)", "s", "map", "absolute", {"risk": "erfc(1/sqrt(8))/2"}),
        *(
            (f"s ~ {law}; r ~ Normal(0, var=v); x = s + r", "s", "x", "absolute", {"mse": "v", "variance": "v + 1"})
            for law in ("Uniform(-sqrt(3), sqrt(3))", "Laplace(0, 1/sqrt(2))")
        ),
    ],
)
def test_exact_assessments(text, target, est, cost, figures):
    model = es.Model(text, target)
    found = es.assess(
        getattr(es.estimate, est)(model) if est in ("ml", "mmse", "map") else est, model, cost, exact=True
    )
    assert [name for name, known in figures.items() if not same(getattr(found, name), known)] == []
    assert found.method == "exact"
    assert json.loads(json.dumps(found.to_dict()))["formulas"]["mse"] == str(found.mse)


def test_a_figure_that_can_diverge_says_where_it_holds():
    model = es.Model("x[k] ~ Exponential(rate=s)")
    variance = es.assess(es.estimate.ml(model), model, exact=True).variance
    assert variance.subs({"n": 5, "s": 2}) == sp.Rational(25 * 4, 16 * 3)
    assert variance.subs({"n": 2, "s": 2}) is sp.nan
    with pytest.raises(es.NoClosedForm, match="diverges"):
        es.assess(es.estimate.ml(model), model, n=2, exact=True)


def test_true_values_enter_an_exact_assessment():
    model = es.Model("s ~ Normal(0, var=u); x[k] ~ Normal(s, 1)", constants={"u": 1})
    found = es.assess(es.estimate.mmse(model), model, at={"s": 2}, n=3, exact=True)
    assert (found.bias, found.variance, found.crb) == (Fraction(-1, 2), Fraction(3, 16), Fraction(1, 3))
    symbolic = es.Model("s ~ Normal(0, var=u); x[k] ~ Normal(s, var=v)")
    assert same(es.assess(es.estimate.mmse(symbolic), symbolic, at={"s": 1}, exact=True).bias, "-v/(n*u + v)")
    ends = es.assess("(x[1] + x[n - 2])/2", es.Model("x[k] ~ Normal(s, 1)"), exact=True).mse
    assert [ends.subs("n", n) for n in (3, 4)] == [1, Fraction(1, 2)]
    assert es.assess("2*mean(x)", es.Model("x[k] ~ Uniform(0, s)"), exact=True).crb is None


def test_an_assessment_is_exact_where_it_would_be_simulated():
    found = es.assess("max(x)", es.Model("x[k] ~ Uniform(0, s)"), at={"s": 3}, n=20)
    assert found.method == "exact"
    assert abs(found.mse - 18 / (21 * 22)) <= found.error.mse < 1e-15


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: es.estimate.mmse(es.Model("s ~ Cauchy(0, 1); x ~ Normal(s, 1)"), "exact"),
        lambda: es.estimate.bayes(es.Model(TRIANGLE), lambda s, est: (s - est) ** 2, "exact"),
        lambda: es.estimate.mmse(es.Model.from_logpdf(lambda s, x: -(s**2) - (x - s) ** 2), "exact"),
        lambda: es.assess("median(x)", es.Model("x[k] ~ Cauchy(s, 1)"), exact=True),
        lambda: es.assess(np.mean, es.Model("x[k] ~ Normal(s, 1)"), exact=True),
        lambda: es.Model("s ~ Cauchy(0, 1); x ~ Normal(s, 1)").density("x"),
    ],
)
def test_what_has_no_closed_form_says_so(attempt):
    with pytest.raises(es.NoClosedForm, match="There is no closed form"):
        attempt()


def test_the_exact_route_keeps_its_digits_and_its_refusals():
    def truth(x):
        tails = [mpmath.exp(side * x) * mpmath.erfc((1 + side * x) / mpmath.sqrt(2)) for side in (1, -1)]
        return float(x + (tails[0] - tails[1]) / sum(tails))

    x = [-1e6, -800, -38, -1e-9, 0, 0.3, 27, 800]
    with mpmath.workdps(60):
        known = [truth(mpmath.mpf(value)) for value in x]
    assert es.estimate.mmse(es.Model(LAPLACE), "exact")(x) == pytest.approx(known, rel=1e-9, abs=1e-9)
    assert float(es.estimate.mmse(es.Model(LAPLACE)).formula.subs("x", 800.0)) == pytest.approx(799)
    counts = es.estimate.mmse(es.Model("s ~ Gamma(2, rate=1); x[k] ~ Poisson(s)"), "exact")
    for impossible in ([3, -1], [3, 0.5]):
        with pytest.raises(es.DataError, match="at index 1"):
            counts([[1, 2], impossible])
    with pytest.warns(es.NotUniqueWarning):
        assert es.estimate.map(es.Model(TRIANGLE), "exact")(0.5) == pytest.approx(0.25)


def test_a_wrong_derivation_is_not_returned(monkeypatch):
    true_ratio = posterior.ratio
    monkeypatch.setattr(posterior, "ratio", lambda *parts: [Piece(r, v * 1001 / 1000) for r, v in true_ratio(*parts)])
    est = es.estimate.mmse(es.Model(TRIANGLE))
    assert est.formula is None
    assert est(0.5) == pytest.approx(0.25)


def test_the_time_limit_stops_the_work_from_any_thread(monkeypatch):
    monkeypatch.setenv("ESTIMO_FORMULA_SECONDS", "0.05")
    stopped = threading.Event()

    def endless():
        try:
            while True:
                sp.expand((sp.Dummy() + 1) ** 9)
        finally:
            stopped.set()

    with ThreadPoolExecutor(1) as pool, pytest.raises(es.NoClosedForm, match="ESTIMO_FORMULA_SECONDS"):
        pool.submit(within_limit, endless).result()
    assert stopped.wait(60)
    monkeypatch.setenv("ESTIMO_FORMULA_SECONDS", "0")
    est = es.estimate.mmse(es.Model("s ~ Laplace(0, 3); x ~ Normal(s, 7)"))
    assert (est.formula, est(0)) == (None, pytest.approx(0, abs=1e-9))


def test_the_time_limit_lets_an_import_finish_and_outlasts_a_lost_stop(monkeypatch, tmp_path):
    monkeypatch.setenv("ESTIMO_FORMULA_SECONDS", "0.05")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "slow_to_import.py").write_text("import time\nfor _ in range(30):\n    time.sleep(0.01)\n")
    stopped, reached = threading.Event(), []

    def stubborn():
        try:
            __import__("slow_to_import")
            reached.append("imported")
            with suppress(BaseException):  # as Python does in a finalizer
                while True:
                    pass
            reached.append("went on")
            while True:
                pass
        finally:
            stopped.set()

    with pytest.raises(es.NoClosedForm, match="ESTIMO_FORMULA_SECONDS"):
        within_limit(stubborn)
    assert stopped.wait(60)
    assert reached == ["imported", "went on"]


def test_formulas_print_and_come_back_as_estimators():
    model = es.Model("x[k] ~ Uniform(n, k0)", ["n", "k0"])
    est = es.estimate.ml(model)
    assert "estimate of k0 = max(x[k])" in repr(est)
    assert r"\min_{k} {x}_{k}" in est.latex
    assert es.estimate.mmse(es.Model(TRIANGLE)).to_dict()["latex"] == r"\frac{x}{2}"
    assert sp.lambdify(["x", "N"], est.formula[1])([1, 3, 2], 3) == 3
    normal = es.Model(NORMAL, "v")
    assert same(es.assess(es.estimate.ml(normal).formula, normal, exact=True).bias, "-v/n")


def test_linear_estimators_from_numbers_have_formulas():
    moments = es.Moments(mean_s=1, mean_x=[0, 0], cov_s=2, cov_x=[3, 4], cov_sx=[1, 1])
    assert str(es.estimate.lmmse(moments).formula) == "x[0]/3 + x[1]/4 + 1"
    assert same(es.estimate.mmse(es.Gaussian.linear(2, cov_s=1, cov_noise=1)).formula, "2*x/5")


def test_long_records_have_formulas_and_huge_numbers_have_none():
    model = es.Model("s ~ Gamma(2, rate=1); x[k] ~ Poisson(s) for k < 5000")
    assert str(es.estimate.mmse(model).formula) == "(Sum(x[k], (k, 0, 4999)) + 2)/5001"
    assert es.assess(es.estimate.mmse(model), model, exact=True).mse == Fraction(2, 5001)
    assert es.estimate.mmse(es.Model("s ~ Beta(2, 3); x ~ Binomial(10**9, s)")).formula is None


small = st.integers(1, 4)


@settings(max_examples=12)
@given(st.tuples(small, small, small), st.tuples(small, small), st.integers(0, 2), st.floats(0.05, 0.95))
def test_polygons_against_a_plain_integral(edges, weights, order, share):
    (a, b, c), (u, w) = edges, weights
    model = es.Model(f"p(s, x) propto {u}*s**{order} + {w}*x for 0 < x < {a}, x/{b} - 1 < s < {c} + x, s > 0")
    x = a * share

    def moment(power):
        return integrate.quad(lambda s: s**power * (u * s**order + w * x), max(0, x / b - 1), c + x)[0]

    assert value_of(es.estimate.mmse(model).formula, x=x) == pytest.approx(moment(1) / moment(0), rel=1e-10)


def test_the_absolute_risk_of_a_proportion_is_one_number():
    risk = es.assess("(x + 2)/11", es.Model("s ~ Beta(2, 3); x ~ Binomial(6, s)"), "absolute", exact=True).risk

    def part(x):
        def weighted(s):
            return abs(s - (x + 2) / 11) * 12 * s * (1 - s) ** 2 * stats.binom.pmf(x, 6, s)

        return integrate.quad(weighted, 0, 1, points=[(x + 2) / 11])[0]

    assert risk.is_Number
    assert float(risk) == pytest.approx(sum(map(part, range(7))), rel=1e-10)
