"""Large batches, which go through a table, against closed forms and against the direct route."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

import estimo as es
from estimo.estimate import mad, mmse

LAPLACE = es.Model("s ~ Laplace(0, 1); x ~ Normal(s, 1)")


def laplace_mean(x):
    log_odds = special.log_ndtr(x - 1) - special.log_ndtr(-x - 1) - 2 * x
    return x - np.tanh(log_odds / 2)


def test_every_one_of_a_million_means():
    x = LAPLACE.sample(1_000_000)["x"]
    x[:4] = 800, -1e7, 0, 1e-300
    estimates = mmse(LAPLACE)(x.reshape(1000, 1000).T).T.ravel()
    assert np.all(np.abs(estimates - laplace_mean(x)) < 1e-8 * np.maximum(np.abs(x) - 1, 0.5))


def test_kinks_and_jumps_are_kept():
    x = np.r_[np.random.default_rng(0).normal(0, 2, 300_000), 1 + np.linspace(-1e-6, 1e-6, 100)]
    assert np.abs(es.estimate.map(LAPLACE)(x) - (x - np.clip(x, -1, 1))).max() < 5e-9
    bit = es.Model("s ~ Bernoulli(1/(1 + exp(0.5))); x ~ Normal(s, 1)")
    assert np.array_equal(es.estimate.map(bit)(x), x > 1)
    probability = mmse(bit)(20 * x)
    assert probability.min() >= 0
    assert probability.max() <= 1
    assert np.allclose(probability, special.expit(20 * x - 1), rtol=1e-8, atol=0)


@pytest.mark.parametrize(
    "model",
    [
        es.Model("s ~ Mixture([0.999, 0.001], [Normal(0, 1), Normal(0.777, 1e-9)]); x ~ Normal(s, 1e-5)"),
        es.Model.from_distributions(
            stats.Mixture([stats.Normal(), stats.Normal(mu=0.777, sigma=1e-9)], weights=[0.999, 0.001]),
            lambda s: stats.norm(s, 1e-5),
        ),
    ],
)
def test_a_narrow_feature_between_the_nodes_is_not_missed(model):
    near = 0.777 + np.linspace(-3e-5, 3e-5, 5)
    x = np.r_[0.1, near, np.random.default_rng(0).normal(size=8000)]
    assert mmse(model)(x)[1:6] == pytest.approx(mmse(model)(near), rel=1e-8)


@pytest.mark.parametrize("rule", [mmse, mad, es.estimate.map, lambda model: es.estimate.bayes(model, "huber(0.2)")])
@pytest.mark.parametrize(
    "model",
    [
        es.Model("s ~ Mixture([0.9, 0.1], [Normal(0, 0.01), Normal(0, 3)]); x ~ Normal(s, 0.5)"),
        es.Model("s ~ Normal(0, 1); x ~ Cauchy(s, 1)"),
        es.Model("s ~ Gamma(2, rate=1); x ~ Exponential(rate=s)"),
        es.Model("s ~ Beta(2, 3); r ~ Uniform(-1/4, 1/4); x = s + r"),
        es.Model("s ~ Normal(1e9, 1); x ~ Laplace(s, 2)"),
        es.Model("s ~ Gamma(3, rate=0.1); x ~ Poisson(s)"),
        es.Model("s ~ Poisson(5.5); x ~ Normal(s, 0.3)"),
        es.Model.from_distributions(stats.gamma(2), lambda s: stats.norm(s, 0.5)),
    ],
    ids=repr,
)
def test_the_table_agrees_with_the_direct_route(model, rule):
    x = model.sample(50_000)["x"]
    chosen = np.r_[:200, x.argmin(), x.argmax()]
    direct, spread = rule(model)(x[chosen]), np.sqrt(model.posterior(x[chosen]).var())
    assert np.all(np.abs(rule(model)(x)[chosen] - direct) <= 1e-8 * np.maximum(np.abs(direct), spread))


def test_a_log_density_goes_through_the_table_too():
    model, x = es.Model.from_logpdf(lambda s, x: -np.abs(s) - (x - s) ** 2 / 2), LAPLACE.sample(100_000)["x"]
    assert np.abs(mmse(model)(x) - laplace_mean(x)).max() < 5e-9
    assert np.abs(es.estimate.map(model)(x) - (x - np.clip(x, -1, 1))).max() < 5e-9


def test_a_step_that_a_log_density_hides_is_found():
    model = es.Model.from_logpdf(lambda s, x: np.log(1 + 2 * (s > 37)) - (x - s) ** 2 / 8e-4, (0, 100))
    assert mmse(model)(np.linspace(0, 100, 20_001))[7400] == pytest.approx(37 + 0.02 / np.sqrt(2 * np.pi), rel=1e-8)


@pytest.mark.parametrize("bad", [-1e-9, 1.5, 1 + 1e-15, np.nan])
def test_one_bad_observation_in_many_is_named(bad):
    x = np.random.default_rng(0).random(100_000)
    x[54_321] = bad
    with pytest.raises(es.DataError, match="at index 54321"):
        mmse(es.Model("p(s, x) = 1/x for 0 < s < x < 1"))(x)


def test_an_observation_in_a_narrow_gap_of_the_support_is_named():
    model = es.Model("s ~ Mixture([0.5, 0.5], [Uniform(0, 1), Uniform(1.000002, 2)]); x ~ Uniform(s, s + 1e-6)")
    x = model.sample(20_000)["x"]
    x[77] = 1.0000015
    with pytest.raises(es.DataError, match="at index 77"):
        mmse(model)(x)


def test_remarks_and_refusals_reach_through_the_table():
    x = np.random.default_rng(0).random(100_000)
    with pytest.warns(es.NotUniqueWarning):
        assert np.allclose(es.estimate.map(es.Model("p(s, x) = 1/x for 0 < s < x < 1"))(x), x / 2, rtol=1e-8, atol=0)
    with pytest.raises(es.NoEstimate):
        mmse(es.Model("s ~ Cauchy(x, 1)"))(x)


@pytest.mark.parametrize("x", [np.empty((0, 3)), np.full(9000, 2.0), np.r_[np.zeros(9000), np.linspace(1, 2, 2000)]])
def test_empty_and_repetitive_batches(x):
    assert np.allclose(mmse(LAPLACE)(x), laplace_mean(x), rtol=0, atol=1e-8)
    assert mmse(LAPLACE)(x).shape == x.shape


@pytest.mark.parametrize("method", ["gaussian", "quadrature"])
def test_many_vectors_from_several_threads(method):
    model = es.Model("s ~ Normal(0, 1); x[k] ~ Normal(s, 1) for k < 10")
    x = model.sample(12_000)["x"].reshape(4, 3000, 10)
    with ThreadPoolExecutor(4) as pool:
        estimates = np.array(list(pool.map(mmse(model, method), x)))
    assert np.allclose(estimates, x.sum(axis=-1) / 11, rtol=0, atol=1e-10)


def test_rows_that_need_many_panels_are_done_in_shorter_runs():
    x = 5e7 + np.arange(120)
    assert mmse(es.Model("s ~ Poisson(1e8); x ~ Binomial(s, 0.5)"))(x) == pytest.approx(x + 5e7, rel=1e-10)
