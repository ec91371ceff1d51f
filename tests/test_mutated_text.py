"""Text that is nearly a model, a cost or an estimator ends in a result or in an EstimoError."""

import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import estimo as es
from estimo.errors import ties

MODELS = [
    "s ~ Laplace(0, 1); x ~ Normal(s, 2)",
    "s ~ Gamma(2, rate=1); x[k] ~ Poisson(s*1) for k < 3",
    "s ~ Normal(0, 1); r ~ Normal(0, 1); x = s + r^1",
    "s ~ Beta(1, 2); x ~ Mixture([s, 1 - s], [Normal(0, 1), Cauchy(1, 1)]); s > 0",
]
VALUES = ["0", "-1", "0.5", "1e308", "1e-320", "1e999", "1j", "(0/0)", "pi", "k", "v", "x", "s", "[1, 2]", "'a'"]
VALUES += [f"{name}(s)" for name in ("log", "sqrt", "abs", "exp", "sign", "gamma")]
WORDS = [*VALUES, *"+-*/^<>=~|,;()[]", "", "for", "if", "Uniform", "Binomial", "Categorical"]


@st.composite
def mutated(draw, texts):
    words = re.findall(r"[\w.]+|\S", draw(st.sampled_from(texts)))
    numbers = [place for place, word in enumerate(words) if word[0].isdigit()]
    words[draw(st.sampled_from(numbers))] = draw(st.sampled_from(VALUES))
    if draw(st.booleans()):
        words[draw(st.integers(0, len(words) - 1))] = draw(st.sampled_from(WORDS))
    return " ".join(words)


@settings(max_examples=150)
@given(mutated(MODELS))
@example("s ~ Normal(0, 1); x ~ Laplace(v, 1e308)")
@example("s ~ Normal(0, 1); x[k] ~ Normal(s, 1) for k < 3; k > s")
@example("s ~ Uniform(0, exp(exp(v))); x ~ Normal(s, 1)")
@example("p(s, x) propto 1 for 0^(1 + v) < x < pi, 0 < s < sin(x)")
def test_a_model(text):
    with suppress(es.EstimoError), ties():
        drawn = (model := es.Model(text)).sample(3)
        assert not any(np.isnan(values).any() for values in drawn.values())
        assert not np.isnan(model.posterior(drawn).median()).any()


@settings(max_examples=8)
@given(mutated(["1*(s - est)^2", "abs(s - est + 0)^1"]), mutated(["x/2 + 0"]))
def test_a_cost_and_an_estimator(cost, estimator):
    model = es.Model(MODELS[0])
    with suppress(es.EstimoError), ties():
        assert np.isfinite(es.estimate.bayes(model, cost)(0.7))
    with suppress(es.EstimoError):
        assert not np.isnan(es.assess(estimator, model).bias or 0)  # None says that it does not exist


def test_a_function_that_is_undefined_for_some_draws_is_refused():
    with pytest.raises(es.ModelError, match="x is undefined"):
        es.Model("s ~ Normal(0, 1); x = log(s)").sample(20)
