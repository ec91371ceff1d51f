"""Formulas of estimators, and expectations under a model."""

import sys
from math import erfc, exp, inf, log, nan, pi, sqrt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import estimo as es
from estimo.engines.expectation import generator
from estimo.engines.expectation.averages import Expectations
from estimo.engines.expectation.experiment import experiment_of
from estimo.engines.expectation.generator import Generator
from estimo.engines.expectation.montecarlo import judged, mean_and_bound, tally
from estimo.model import problem_of
from estimo.models.estimators import read_estimators
from estimo.models.programs import Program

NORMAL = "s ~ Normal(0, 1); x ~ Normal(s, 1)"
ROWS = np.random.default_rng(0).normal(size=(6, 5))
WEIGHTS = np.arange(1.0, 6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mean(x)", ROWS.mean(axis=1)),
        ("sum((x[k] - mean(x))**2)/(n - 1)", ROWS.var(axis=1, ddof=1)),
        ("max(x[k]) - min(x)", np.ptp(ROWS, axis=1)),
        ("mean(x[i] - min(x))", ROWS.mean(axis=1) - ROWS.min(axis=1)),
        ("median(abs(x - median(x)))", stats.median_abs_deviation(ROWS, axis=1)),
        ("x[0] + 2*x[-1] - x[n - 2]", ROWS[:, 0] + 2 * ROWS[:, -1] - ROWS[:, -2]),
        ("sum(t[k]*x[k])/sum(t)", np.average(ROWS, axis=1, weights=WEIGHTS)),
        ("prod(x) + sum(k*x[k])", ROWS.prod(axis=1) + ROWS @ np.arange(5)),
        ("atan2(x[0], x[1])", np.arctan2(ROWS[:, 0], ROWS[:, 1])),
        ("Sum(x[k], (k, 1, n - 1))/E", ROWS[:, 1:].sum(axis=1) / np.e),
        (
            "Piecewise((1, (x[0] > 0) & (x[1] > 0)), (Max(0, x[2]), True))",
            np.where(ROWS[:, :2].min(1) > 0, 1, ROWS[:, 2].clip(0)),
        ),
    ],
)
def test_formulas_of_estimators(text, expected):
    problem = problem_of(es.Model("x[k] ~ Normal(s*t[k], 1)", constants={"t": WEIGHTS}))
    (formula,) = read_estimators(text, problem.spec, problem.observed)
    assert Program([formula])(problem.scope(ROWS))[0] == pytest.approx(expected, rel=1e-12)


def test_free_names_are_allowed_only_on_request():
    problem = problem_of(es.Model(NORMAL))
    assert read_estimators("w*x + E", problem.spec, problem.observed, free=True)[0].symbols == {"w", "x", "E"}
    with pytest.raises(es.ModelError, match="unknown name w"):
        read_estimators("w*x", problem.spec, problem.observed)
    with pytest.raises(es.ModelError, match="s is not observed"):
        read_estimators("s*x", problem.spec, problem.observed, free=True)


def averages(model, at=None, n=None, **options):
    return Expectations(
        experiment_of(problem_of(es.Model(model) if isinstance(model, str) else model), at, n), **options
    )


def mean_of(function, *setting, infinite=False, **options):
    found = averages(*setting, **options).of(lambda s, x: [function(s[:, 0], *x.T)], infinite=infinite)
    return found.value[0], found.error[0], found.method


ONE = {"s": 1}
FINITE = {
    "kink": (lambda s, x: abs(s - x / 2), sqrt(1 / pi), NORMAL),
    "jump": (lambda s, x: abs(s - x) > 1, erfc(sqrt(0.5)), NORMAL),
    "fast growth": (lambda s, x: np.exp(3 * s), exp(4.5), NORMAL),
    "logarithmic pole": (lambda s, x: np.log(abs(x)), -np.euler_gamma / 2, NORMAL),
    "narrow noise": (lambda s, x: (s - x) ** 2, 1e-8, "s ~ Normal(0, 100); x ~ Normal(s, 1e-4)"),
    "heavy prior": (lambda s, x: (s - x) ** 2, 1, "s ~ Cauchy(0, 1); x ~ Normal(s, 1)"),
    "barely finite tail": (lambda s, x: (x - s) ** 2, 21, "x ~ StudentT(2.1, s, 1)", ONE),
    "barely finite pole": (lambda s, x: x**-2, 1 / 0.11, "x ~ Gamma(2.1, rate=s)", ONE),
    "infinite density": (lambda s, x: x, 1 / 1.3, "x ~ Beta(s, 0.3)", ONE),
    "far tail": (lambda s, x: x * x, exp(20), "x ~ LogNormal(s, 3)", ONE),
    "large count": (lambda s, x: (x - s) ** 2, 1e5, "x ~ Poisson(s)", {"s": 1e5}),
    "spike": (lambda s, x: s, 2.1, "s ~ Mixture([0.3, 0.7], [Normal(0, 1), Normal(3, 1e-6)]); x ~ Normal(s, 1)"),
    "fixed target": (lambda s, x: x, 0.5 / log(2), "p(s, x) = 1/x for 0 < s < x < 1", {"s": 0.5}),
    "clipped": (lambda s, x: x, sqrt(1 / pi), "s ~ Normal(0, 1); r ~ Normal(0, 1); x = max(s + r, 0)"),
    "one bit": (lambda s, x: s * x, 0.5 / sqrt(pi), "s ~ Normal(0, 1); r ~ Normal(0, 1); x = s + r > 0"),
    "circular": (lambda s, x: np.cos(x - s), 0.697774657964008, "x ~ VonMises(s, 2)", ONE),
    "complex": (lambda s, x: x * x + abs(x - s) ** 2, 1, "x ~ ComplexNormal(s, var=2)", {"s": 1j}),
    "two elements": (lambda s, a, b: (s - (a + b) / 3) ** 2, 1 / 3, "s ~ Normal(0, 1); x[k] ~ Normal(s, 1)", None, 2),
    "greatest of three": (lambda s, *x: np.max(x, axis=0), 0.75, "x[k] ~ Uniform(0, s)", ONE, 3),
    "bits": (lambda s, *x: (np.mean(x, axis=0) - s) ** 2, 1 / 30, "s ~ Uniform(0, 1); x[k] ~ Bernoulli(s)", None, 5),
    "scipy": (lambda s, x: (s - x) ** 2, 3, es.Model.from_distributions(stats.gamma(3), stats.poisson)),
    "function": (lambda s, x: x * x, 2, es.Model.from_logpdf(lambda s, x: -(s**2 + (x - s) ** 2) / 2 - log(2 * pi))),
}


@pytest.mark.parametrize("name", FINITE)
def test_quadrature_is_right_within_its_bound(name):
    function, truth, *setting = FINITE[name]
    value, bound, method = mean_of(function, *setting)
    assert method == "quadrature"
    assert abs(value - truth) <= bound <= 1e-7 * max(abs(truth), 1e-8)
    assert value == pytest.approx(truth, rel=1e-8)


@pytest.mark.parametrize(
    ("function", "limit", "setting"),
    [
        (lambda s, x: np.exp(s * s), inf, [NORMAL]),
        (lambda s, x: 1 / x, nan, [NORMAL]),
        (lambda s, x: 1 / abs(x - 1), inf, [NORMAL]),
        (lambda s, x: -((x - 0.3) ** -2), -inf, [NORMAL]),
        (lambda s, x: x, nan, ["x ~ Cauchy(s, 1)", ONE]),
        (lambda s, x: x * x, inf, ["x ~ StudentT(2, s, 1)", ONE]),
        (lambda s, x: 1 / x, inf, ["x ~ Exponential(rate=s)", ONE]),
        (lambda s, x: np.exp(x), inf, ["x ~ Exponential(rate=s)", ONE]),
        (lambda s, x: 1 / x, inf, ["x ~ Poisson(s)", ONE]),
        (lambda s, a, b: (a + b) ** -2, inf, ["x[k] ~ Exponential(rate=s)", ONE, 2]),
    ],
)
def test_an_infinite_expectation_is_found_and_refused(function, limit, setting):
    assert mean_of(function, *setting, infinite=True) == (pytest.approx(limit, nan_ok=True), inf, "quadrature")
    with pytest.raises(es.NoEstimate, match="infinite"):
        mean_of(function, *setting)


@settings(max_examples=15)
@given(st.integers(-9, 9), st.floats(-3, 3), st.floats(0.1, 3))
def test_a_chance_does_not_depend_on_the_units(power, centre, threshold):
    unit = 10.0**power
    model = es.Model("s ~ Laplace(m, u); x ~ Normal(s, u)", constants={"m": centre * unit, "u": unit})
    value, _, _ = mean_of(lambda s, x: abs(x - s) > threshold * unit, model)
    assert value == pytest.approx(erfc(threshold / sqrt(2)), rel=1e-8)


@pytest.mark.parametrize("method", ["quadrature", "montecarlo"])
def test_nodes_serve_other_functions(method):
    s, x, weights = averages(NORMAL, method=method).nodes(lambda s, x: [s[:, 0] ** 2])
    assert weights @ (s * x)[:, 0] == pytest.approx(1, rel=1e-8 if method == "quadrature" else 0.02)


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (lambda rng, size: rng.normal(size=size) ** 2, 1),
        (lambda rng, size: rng.random(size) < 2e-3, 2e-3),
        (lambda rng, size: rng.standard_t(3, size) ** 2, 3),
        (lambda rng, size: rng.pareto(1.3, size), 1 / 0.3),
        (lambda rng, size: np.where(rng.random(size) < 0.01, 1e6 * rng.random(size), rng.random(size)), 5000.495),
    ],
)
def test_the_bounds_of_simulations_cover(draw, truth):
    rng = np.random.default_rng(0)
    means, bounds = np.transpose([mean_and_bound(draw(rng, 10_000) * 1.0) for _ in range(200)])
    assert np.isfinite(bounds).mean() > 0.9
    assert (np.abs(means - truth) > bounds).sum() <= 1
    assert np.median(bounds) < 100 * np.median(np.abs(means - truth))


@pytest.mark.parametrize("count", [500, 1000, 3000, 7000, 10_000])
def test_bounded_outliers_never_make_a_mean_infinite(count):
    rng = np.random.default_rng(count)
    for share in [0.01, 0.02, 0.04, 0.08] * 40:
        errors = np.where(rng.random(count) < share, rng.uniform(-0.12, 0.38, count), rng.normal(0, 0.002, count))
        assert mean_and_bound(errors**2)[0] == pytest.approx(np.mean(errors**2))


@pytest.mark.parametrize("power", [0.7, 1.3, 3])
def test_tallies_of_parts_give_the_figures_of_the_whole(power):
    values = np.random.default_rng(0).pareto(power, 50_000)
    tallies = [tally(part, np.median(values[:1001]), len(values)) for part in np.split(values, [3, 96, 3000, 30_000])]
    assert judged(tallies) == pytest.approx(mean_and_bound(values), rel=1e-12)


def test_the_kernels_draw_exactly_as_numpy_does():
    import estimo.kernels.draws  # noqa: F401  (with Numba loaded, they are used)

    ours, numpy = Generator(np.random.SFC64(5)), np.random.Generator(np.random.SFC64(5))
    assert np.array_equal(ours.normal(1, 3, 10**6), numpy.standard_normal(10**6) * 3 + 1)
    assert np.array_equal(ours.uniform(1, 4, 10**5), numpy.random(10**5) * 3 + 1)
    assert ours.integers(2**60) == numpy.integers(2**60)


def test_draws_do_without_a_kernel_that_is_missing_or_differs(monkeypatch):
    from estimo import kernels
    from estimo.kernels import draws

    load = generator._kernel.__wrapped__
    assert load("normal") is draws.normal
    monkeypatch.setattr(draws, "normal", draws.uniform)
    assert load("normal") is None
    monkeypatch.delattr(kernels, "draws")
    monkeypatch.setitem(sys.modules, "estimo.kernels.draws", None)
    assert load("uniform") is None


def test_laplace_draws_keep_the_order_of_numpy():
    ours, numpy = Generator(np.random.SFC64(5)), np.random.Generator(np.random.SFC64(5))
    assert ours.laplace(1, 3, (9, 2)) == pytest.approx(numpy.laplace(1, 3, (9, 2)))


def test_a_slow_start_does_not_cut_the_trials(monkeypatch):
    clock, calls = [0.0], []

    def first(x):
        clock[0] += 5.0 * (len(x) > 90 > max(calls, default=0))  # as if a kernel were compiled
        calls.append(len(x))
        return x[:, 0]

    monkeypatch.setattr("estimo.engines.expectation.averages.monotonic", lambda: clock[0])
    found = es.assess(first, es.Model("x[k] ~ Normal(s, 1)"), at=ONE, n=5, method="montecarlo")
    assert (clock, found.trials) == ([5.0], 200_000)
    again = es.assess(first, es.Model("x[k] ~ Normal(s, 1)"), at=ONE, n=5, method="montecarlo")
    assert found.mse == pytest.approx(again.mse, rel=1e-12)


def test_a_simulation_does_not_depend_on_the_threads(monkeypatch):
    found = []
    for threads in "13":
        monkeypatch.setenv("ESTIMO_THREADS", threads)
        found.append(es.assess("max(x)", es.Model("x[k] ~ Uniform(0, s)"), at=ONE, n=20).to_dict())
    assert found[0] == found[1]


@pytest.mark.parametrize("method", ["quadrature", "montecarlo"])
def test_an_undefined_function_of_a_target_alone_is_refused(method):
    alone = Expectations(experiment_of(problem_of(es.Model("s ~ Normal(0, 1)"))), method)
    with pytest.raises(es.NoEstimate, match="undefined"):
        alone.of(lambda s, x: [np.log(s[:, 0])])
