"""Bayes estimates under each cost: against closed forms, and the direct route against the general one."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import estimo as es
from estimo import costs

GAMMA = es.Model("s ~ Gamma(3, rate=2); x ~ Poisson(s)")
COUNTS = np.array([0, 4, 30])
SHAPE, RATE = 3.0 + COUNTS, 3.0
NORMAL = es.Model("s ~ Normal(0, 1); x ~ Normal(s, 1)")


def optimum(text, cost, method="quadrature"):
    return es.estimate.bayes(es.Model(f"s ~ {text}; x ~ Normal(0, 1)"), cost, method)(0.0)


def huber_optimum(law, delta):
    def pull(est):
        inner = integrate.quad(lambda s: (s - est) * law.pdf(s), max(est - delta, 0), est + delta, epsabs=1e-14)[0]
        return inner + delta * (law.sf(est + delta) - law.cdf(est - delta))

    return optimize.brentq(pull, law.ppf(0.2), law.ppf(0.8), xtol=1e-14)


CLOSED_FORMS = [
    (costs.squared, SHAPE / RATE),
    (costs.absolute, stats.gamma(SHAPE, scale=1 / RATE).median()),
    (costs.relative, (SHAPE - 2) / RATE),
    (costs.pinball(0.9), stats.gamma(SHAPE, scale=1 / RATE).ppf(0.9)),
    (costs.linex(2), SHAPE * np.log1p(2 / RATE) / 2),
    (costs.linex(-2.5), SHAPE * np.log1p(-2.5 / RATE) / -2.5),
    (costs.hit_or_miss(0.4), 0.4 / np.tanh(0.4 * RATE / (SHAPE - 1))),
    (costs.huber(0.5), [huber_optimum(stats.gamma(shape, scale=1 / RATE), 0.5) for shape in SHAPE]),
]


@pytest.mark.parametrize(("cost", "answer"), CLOSED_FORMS, ids=str)
@pytest.mark.parametrize("given_as", ["listed", "text", "function"])
def test_gamma_posterior(cost, answer, given_as):
    stated = {"listed": cost, "text": repr(cost), "function": lambda s, est: cost(s, est)}[given_as]
    assert es.estimate.bayes(GAMMA, stated)(COUNTS) == pytest.approx(answer, rel=1e-8)


@pytest.mark.parametrize(
    ("formula", "answer"),
    [
        ("(est - s)^2", SHAPE / RATE),
        ("1e-30*(est - s)^2", SHAPE / RATE),
        ("1e10 + (est - s)^2", SHAPE / RATE),
        ("s*(s - est)^2", (SHAPE + 1) / RATE),
        ("(s^2 - est)^2", SHAPE * (SHAPE + 1) / RATE**2),
        ("(1e6*s - est)^2", 1e6 * SHAPE / RATE),
        ("(log(s) - log(est))^2", np.exp(special.digamma(SHAPE)) / RATE),
        ("est/s - log(est/s) - 1", (SHAPE - 1) / RATE),
        ("abs(s - est)/s", stats.gamma(SHAPE - 1, scale=1 / RATE).median()),
        ("3*(s - est) if s > est else est - s", stats.gamma(SHAPE, scale=1 / RATE).ppf(0.75)),
        ("2*(abs(s - est) > 0.4)", 0.4 / np.tanh(0.4 * RATE / (SHAPE - 1))),
        ("abs(est - s) > 1e-4", 1e-4 / np.tanh(1e-4 * RATE / (SHAPE - 1))),
        ("2*(abs(s - est) > 0.01)", 0.01 / np.tanh(0.01 * RATE / (SHAPE - 1))),
    ],
)
def test_formulas(formula, answer):
    assert es.estimate.bayes(GAMMA, formula)(COUNTS) == pytest.approx(answer, rel=1e-8)


@pytest.mark.parametrize("method", ["gaussian", "quadrature"])
@pytest.mark.parametrize("a", [1e-12, -1e-6, 1e-3, 0.05, 1, -30, 400])
def test_linex_of_any_strength(a, method):
    assert es.estimate.bayes(NORMAL, costs.linex(a), method)(1.0) == pytest.approx(0.5 - a / 4, rel=1e-9)


@pytest.mark.parametrize("delta", [1e-14, 1e-9, 1e-7, 1e-4, 3, 50])
def test_windows_of_any_width(delta):
    assert optimum("Gamma(3, rate=3)", costs.hit_or_miss(delta)) == pytest.approx(
        delta / np.tanh(1.5 * delta), rel=1e-8
    )
    assert optimum("Normal(2, 1)", costs.hit_or_miss(delta)) == pytest.approx(2, rel=1e-8)
    assert optimum("Exponential(rate=1)", costs.hit_or_miss(delta)) == pytest.approx(delta, abs=1e-8)


@pytest.mark.parametrize(("delta", "answer"), [(1e-12, np.log(2)), (1e-5, np.log(2)), (60, 1), (1e12, 1)])
def test_huber_runs_from_the_median_to_the_mean(delta, answer):
    assert optimum("Exponential(rate=1)", costs.huber(delta)) == pytest.approx(answer, rel=1e-8)


@pytest.mark.parametrize("q", [1e-9, 1e-4, 1 - 1e-4, 1 - 1e-12])
def test_far_quantiles(q):
    assert optimum("Normal(0, 1)", costs.pinball(q)) == pytest.approx(stats.norm.ppf(q), rel=1e-8)


@pytest.mark.parametrize(
    ("text", "cost", "answer"),
    [
        ("Mixture([0.97, 0.03], [Uniform(-2, 2), Normal(1.1, 0.001)])", "1 - exp(-(s - est)^2/2e-4)", 1.1),
        ("Bernoulli(1 - 1e-13)", "-s*log(est) - (1 - s)*log(1 - est)", 1),
        ("Normal(0, 1)", "exp(20*(est - s)) - 20*(est - s) - 1", -10),
        ("Normal(0, 1)", lambda s, est: np.exp(8 * (est - s)) - 8 * (est - s), -4),
        ("Gamma(5, rate=2)", "exp(1.9*(s - est)) - 1.9*(s - est) - 1", 5 * np.log(20) / 1.9),
        ("Normal(1e9, 1)", "(s - est)^4", 1e9),
        ("StudentT(3, 1, 100)", "log(cosh(s - est))", 1),
        ("VonMises(1, 5)", "1 - cos(s - est)", 1),
        ("Normal(40, 0.5)", lambda s, est: np.angle(np.exp(1j * (s - est))) ** 2, 40),
        ("Gamma(5, rate=2)", "(s - est)^2/est", 7.5**0.5),
        ("Gamma(0.5, rate=2)", "(log(s) - est)^2", special.digamma(0.5) - np.log(2)),
        ("Poisson(300.5)", costs.hit_or_miss(2), 300),
    ],
)
def test_awkward_costs(text, cost, answer):
    for method in ["quadrature"] + ["gaussian"] * text.startswith("Normal"):
        assert optimum(text, cost, method) == pytest.approx(answer, rel=1e-8, abs=1e-8 * 100 * ("Student" in text))


def test_a_huber_estimate_in_a_gap_is_its_middle_and_says_so():
    with pytest.warns(es.NotUniqueWarning):
        assert optimum("Mixture([0.5, 0.5], [Uniform(0, 1), Uniform(5, 6)])", costs.huber(0.5)) == pytest.approx(3)


def test_a_circular_cost_gives_an_angle_in_range():
    estimator = es.estimate.bayes(es.Model("s ~ Uniform(-pi, pi); x ~ VonMises(s, 5)"), "1 - cos(s - est)")
    assert estimator([1, 3, -3.1]) == pytest.approx([1, 3, -3.1], rel=1e-8)


def test_the_best_window_depends_on_its_width():
    mixture = "Mixture([0.3, 0.7], [Normal(0, 0.01), Normal(20, 1)])"
    assert optimum(mixture, costs.hit_or_miss(0.1)) == pytest.approx(0, abs=1e-8)
    assert optimum(mixture, costs.hit_or_miss(2)) == pytest.approx(20, rel=1e-8)
    assert optimum(mixture, "1 - exp(-(s - est)^2/0.01)") == pytest.approx(0, abs=1e-8)
    assert optimum(mixture, "1 - exp(-(s - est)^2/4)") == pytest.approx(20, rel=1e-8)


@pytest.mark.parametrize("delta", [0.1, 5])
def test_a_window_that_can_slide_is_centred(delta):
    with pytest.warns(es.NotUniqueWarning):
        assert optimum("Uniform(1, 3)", costs.hit_or_miss(delta)) == pytest.approx(2)


@pytest.mark.parametrize("cost", [costs.cross_entropy, "-s*log(est) - (1 - s)*log(1 - est)"], ids=str)
@pytest.mark.parametrize(
    ("text", "mean"), [("Beta(2, 5)", 2 / 7), ("Beta(0.5, 0.7)", 0.5 / 1.2), ("Bernoulli(0.2)", 0.2)]
)
def test_cross_entropy_gives_the_mean(cost, text, mean):
    assert optimum(text, cost) == pytest.approx(mean, rel=1e-8)


@pytest.mark.parametrize(
    ("cost", "answer"),
    [
        (costs.absolute, 2),
        (costs.pinball(0.2), 0),
        (costs.hit_or_miss(0.2), 0),
        (costs.hit_or_miss(0.5), 2.5),
        (costs.huber(1), 1.8),
        (costs.linex(1), -np.log(np.dot([0.35, 0.1, 0.3, 0.25], np.exp(-np.arange(4))))),
        ("s != est", 0),
        ("(s != est)*(1 + s)", 3),
        ("abs(est - s)", 2),
        ("(est - s)^2", 1.45),
    ],
)
def test_a_discrete_target(cost, answer):
    probabilities = np.array([0.35, 0.1, 0.3, 0.25])
    if cost == costs.huber(1):
        answer = optimize.brentq(lambda est: probabilities @ np.clip(np.arange(4) - est, -1, 1), 0, 3, xtol=1e-14)
    assert optimum("Categorical([0.35, 0.1, 0.3, 0.25])", cost) == pytest.approx(answer, rel=1e-8, abs=1e-10)


@pytest.mark.parametrize(
    "cost", [costs.huber(1), costs.hit_or_miss(1), "log(1 + (s - est)^2)", "sqrt(abs(s - est))"], ids=str
)
def test_slowly_growing_costs_survive_a_cauchy_posterior(cost):
    assert optimum("Cauchy(3, 1)", cost) == pytest.approx(3, rel=1e-8)


@pytest.mark.parametrize(("loc", "scale"), [(1e9, 1), (0, 1e-40), (1e40, 1e39)])
def test_formulas_do_not_depend_on_units(loc, scale):
    estimate = optimum(f"Normal({loc}, {scale})", "max(3*(s - est), est - s)")
    assert estimate == pytest.approx(stats.norm(loc, scale).ppf(0.75), rel=1e-8, abs=0)


@pytest.mark.parametrize(
    ("text", "cost", "error", "words"),
    [
        ("Cauchy(0, 1)", "(est - s)^2", es.NoEstimate, "does not exist"),
        ("StudentT(3, 0, 1)", "(est - s)^4", es.NoEstimate, "does not exist"),
        ("StudentT(30, 0, 1)", costs.linex(1), es.NoEstimate, "does not exist"),
        ("StudentT(30, 0, 1)", "exp(est - s) + s - est", es.NoEstimate, "does not exist"),
        ("LogNormal(0, 0.1)", "exp(s - est) - (s - est) - 1", es.NoEstimate, "does not exist"),
        ("Laplace(0, 1)", costs.linex(1), es.NoEstimate, "does not exist"),
        ("Exponential(rate=1)", costs.relative, es.NoEstimate, "1/s²"),
        ("Poisson(3)", costs.relative, es.NoEstimate, "1/s²"),
        ("Gamma(2, rate=1)", lambda s, est: 1e8 + (s - est) ** 2, es.PrecisionError, "1e-8"),
        ("Normal(0, 1)", "s - est", es.NoEstimate, "no minimum"),
        ("Normal(0, 1)", "-(s - est)^2", es.NoEstimate, "no minimum"),
        ("Normal(0.5, 1)", costs.cross_entropy, es.ModelError, "between 0 and 1"),
        ("Normal(0, 1)", "(log(s) - est)^2", es.EstimoError, "not"),
        ("Normal(0, 1)", "(s - estimate)^2", es.ModelError, "unknown name estimate"),
        ("Normal(0, 1)", "s^2", es.ModelError, "does not depend on the estimate"),
        ("Normal(0, 1)", "sqared", es.ModelError, "Did you mean squared"),
        ("Normal(0, 1)", "huber", es.ModelError, "takes one number"),
        ("Normal(0, 1)", costs.huber, es.ModelError, "takes one number"),
        ("Normal(0, 1)", "pinball(2)", es.EstimoError, "between 0 and 1"),
        ("Normal(0, 1)", "linex(0)", es.ModelError, "non-zero"),
        ("Normal(0, 1)", 3, es.ModelError, "A cost is"),
        ("Normal(0, 1)", lambda s, est: 1 if s > est else 0, es.ModelError, "two arrays"),
        ("Normal(0, 1)", lambda s, est: np.sum((s - est) ** 2), es.ModelError, "two arrays"),
    ],
)
def test_refusals(text, cost, error, words):
    for method in ["quadrature"] + ["gaussian"] * text.startswith("Normal"):
        with pytest.raises(error, match=words):
            optimum(text, cost, method)


def test_listed_costs_have_their_stated_values():
    s, est = np.array([0.2, 0.9, 0.5]), np.array([0.6, 0.1, 0.45])
    e = s - est
    assert costs.huber(0.3)(s, est) == pytest.approx(special.huber(0.3, e))
    assert costs.linex(2)(s, est) == pytest.approx(np.exp(-2 * e) + 2 * e - 1)
    assert costs.pinball(0.8)(s, est) == pytest.approx(np.where(e > 0, 0.8 * e, -0.2 * e))
    assert costs.hit_or_miss(0.1)(s, est).tolist() == [1, 1, 0]
    assert costs.relative(s, est) == pytest.approx(e**2 / s**2)
    assert costs.cross_entropy(s, est) == pytest.approx(-s * np.log(est) - (1 - s) * np.log(1 - est))


def test_a_formula_may_call_the_target_by_its_name():
    model = es.Model("rate ~ Gamma(3, rate=2); x ~ Poisson(rate)", target="rate")
    assert es.estimate.bayes(model, "rate*(rate - est)^2")(4) == pytest.approx(8 / 3, rel=1e-8)
