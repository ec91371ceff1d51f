"""What model text means, and how mistakes in it are reported."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import estimo as es


def value_of(formula, **constants):
    return es.Model(f"s ~ Normal({formula}, 1)", constants=constants).posterior().mean()


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("3^2 + 1", 10),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2*3^-1", 2 / 3),
        ("1/4 + 7 % 4", 3.25),
        ("ln(8)/log(2) + log10(100)", 5),
        ("min(3, 1, 2) + max(4, 5) + abs(-1)", 7),
        ("factorial(4) + binomial(5, 2) + gamma(3)", 36),
        ("erf(0.3) + arctan(2) + sinc(0.5)", special.erf(0.3) + np.arctan(2) + 2 / np.pi),
        ("1 if 1 < 2 <= 2 and not 3 == 4 else 5", 1),
        ("re((1 + 2j)*conj(1j))", 2),
        ("[4, 5, 6][1]", 5),
        ("floor(log10(1000)) + ceil(log2(2^29)) + floor(binomial(5, 2))", 42),
        ("2¹⁰ + 2⁻¹", 1024.5),
        ("2·π²", 2 * np.pi**2),
    ],
)
def test_formulas(formula, value):
    assert value_of(formula) == pytest.approx(value)


@pytest.mark.parametrize("name", ["S", "N", "E", "I", "beta", "gamma", "lambda", "σ", "p", "in", "None", "__import__"])
def test_any_word_is_an_ordinary_variable(name):
    assert value_of(f"2*{name}", **{name: 4}) == pytest.approx(8)
    model = es.Model(f"{name} ~ Normal(0, 1); x ~ Normal({name}, 1)", target=name)
    assert es.estimate.mmse(model)(3) == pytest.approx(1.5)


def test_comments_line_breaks_and_any_order_of_statements():
    model = es.Model(
        "x = s + r  # seen; not hidden\r\n\n  r ~ Normal(0,\n var=v);; s ~ Normal(0, 1)\nv > 0", constants={"v": 3}
    )
    assert es.estimate.mmse(model)(8) == pytest.approx(2)


def test_the_proportional_sign():
    assert es.Model("p(s) ∝ s^2 for 0 < s < 2").posterior().pdf(1) == pytest.approx(3 / 8)


def test_array_constants_are_indexed():
    t, sd, x = np.array([1.0, -2, 5]), np.array([1, 2, 0.5]), np.array([0.3, 1, 2])
    model = es.Model("s ~ Normal(0, 1); x[k] ~ Normal(s*t[k], sd[k])", constants={"t": t, "sd": sd})
    assert es.estimate.mmse(model)(x) == pytest.approx(np.sum(t * x / sd**2) / (1 + np.sum(t**2 / sd**2)))
    with pytest.raises(es.DataError, match="only 3"):
        model.posterior([1, 2, 3, 4])


def test_a_list_may_be_indexed_beside_k():
    model = es.Model("s ~ Normal(0, 1); x[k] ~ Normal(s*(t[k + 1] - t[k]), 1)", constants={"t": [1, 2, 4]})
    assert es.estimate.mmse(model)([2, 5]) == pytest.approx(2)
    with pytest.raises(es.DataError, match="only 2"):
        model.posterior([1, 2, 3])


def test_an_assumption_that_holds_changes_nothing():
    assert es.Model("s ~ Gamma(0.5, rate=1); s > 0; x ~ Uniform(0, s); x < s").posterior().mean() == pytest.approx(0.5)


def test_the_order_of_observed_sets_the_last_axis():
    text = "s ~ Normal(0, 1); x ~ Normal(s, 1); y[k] ~ Normal(2*s, 1)"
    assert es.estimate.mmse(es.Model(text))([1, 2, 3]) == pytest.approx(1.1)
    assert es.estimate.mmse(es.Model(text, observed=["y", "x"]))([2, 3, 1]) == pytest.approx(1.1)
    assert es.estimate.mmse(es.Model(text))({"y": [2, 3], "x": 1}) == pytest.approx(1.1)
    assert es.estimate.mmse(es.Model(text, observed="x"))(1) == pytest.approx(0.5)


def test_a_posterior_alone_has_a_domain_and_no_evidence():
    model = es.Model("p(s | x) = x*exp(-x*s) for s > 0, x > 0")
    with pytest.raises(es.DataError, match="impossible"):
        model.posterior(-1)
    with pytest.raises(es.ModelError, match="conditional on x"):
        _ = model.posterior(1).log_evidence


def test_propto_is_normalised_for_the_evidence():
    model = es.Model("p(s, x) propto s*x**2 for 0 < s < x < 1")
    assert model.posterior(0.5).log_evidence == pytest.approx(np.log(5 * 0.5**4))


def test_a_mistake_gets_its_line_a_caret_and_a_hint():
    with pytest.raises(es.ModelError) as caught:
        es.Model("s ~ Normal(0, 1)\nx ~ Nomral(s, 1)")
    assert str(caught.value).splitlines() == [
        "line 2: unknown distribution Nomral",
        "    x ~ Nomral(s, 1)",
        "        ^^^^^^",
        "hint: Did you mean Normal?",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("s ~ Exponential(2)", r"textbooks differ(.|\n)*rate=.*scale="),
        ("s ~ Gamma(2, rate=1, scale=1)", "given twice"),
        ("s ~ Geometric(0.5)", "lacks its start"),
        ("s ~ Normal(0)", "lacks its sd"),
        ("s ~ Normal(0, sigma=1)", "no parameter sigma"),
        ("s ~ Normal(0, -1)", "sd must be positive"),
        ("s ~ Uniform(2, 1)", "low must be less"),
        ("s ~ Categorical([0.5, 0.6])", "sum to 1"),
        ("s, x ~ MultivariateNormal([0, 0], [[1, 2], [2, 1]])", "positive definite"),
        ("s ~ Normal(0, 1); x ~ Normal(0, s)", "sd must be positive, which fails when s = -"),
        ("s ~ Normal(0, 1); x ~ Normal(log(s), 1)", "must be defined"),
        ("s ~ Normal(0, 1); s > 0", "breaks this assumption"),
        ("s ~ Normal(0, 1); s < 30", "breaks this assumption"),
        ("s ~ Normal(0, 1) for s > 0", "To truncate"),
        ("s ~ Uniform(-inf, inf)", "flat prior"),
        ("s ~ U(0, 1)", "Did you mean Uniform"),
        ("s = Normal(0, 1)", "cannot be part of a formula"),
        ("s ~ Normal(0, 1), x ~ Normal(s, 1)", "second statement"),
        ("s ~ Normal(0, 1); n ~ Normal(0, 1); x <- s + n", "x occurs nowhere else"),
        ("s ~ Normal(0, 1); x[k] ~ Normal(s, 1); k < 2", "after `for`"),
        ("s ~ Normal(0, 1); x[k] ~ Normal(s, 1) for k < N", "depends on N"),
        ("s ~ Normal(0, 1); x[s] ~ Normal(s, 1)", "index s is also a variable"),
        ("s ~ Normal(Ⅳ, 1); x ~ Normal(s, 1)", "has no value"),
        ("p(s) = 1 for s in [0, 1]", "with inequalities"),
        ("p(s) = 1/2 for |s| < 1", "Write abs"),
        ("p(s) = 0.5 for 0 < s < 2; p(s) = 7 for 1 < s < 2", "overlap"),
        ("p(s | x) = -inf*exp(-x*s) for s > 0", "nowhere positive"),
        ("a = [[1]]; b = [a]; s ~ Normal(0, 1)", "nested too deep"),
        ("s ~ Normal(0, 1", "never closed"),
        ("s ~ Normal(0, 1); x ~ Normal(2s, 1)", "operator is missing"),
        ("s ~ Normal(0, 1); x ~ Normal(s +, 1)", "cannot be read"),
        ("s ~ Normal(0, 1); x ~ Normal(sine(s), 1)", "Did you mean sin"),
        ("s ~ Normal(0, 1); x = s + Normal(0, 1)", "cannot be part of a formula"),
        ("s ~ Normal(0, 1); s ~ Normal(1, 1)", "already declared"),
        ("s ~ Normal(x, 1); x ~ Normal(s, 1)", "depends on itself"),
        ("s ~ Normal(0, 1); x[k] ~ Normal(x[k - 1], 1)", "depends on itself"),
        ("s ~ Normal(0, 1); x ~ Normal(s, sd)", "sd has no value"),
        ("s ~ Laplace(0, 1); x = 2*s", "no noise of its own"),
        ("s ~ Normal(0, 1); b ~ Bernoulli(0.5); r ~ Normal(0, 1); x = s + b*r", "in some cases x has no noise"),
        ("s ~ Normal(0, 1); r ~ Normal(0, 1); x = s + r*(s > 0)", "in some cases x has no noise"),
        ("s ~ Normal(0, 1); n ~ Poisson(1); r ~ Normal(0, 1); x = s + n*r", "cannot always be solved"),
        ("z ~ Normal(0, 1); b ~ Bernoulli(0.1); s = b*z; x ~ Normal(s, 1)", "A narrow Normal"),
        ("x ~ Normal(s, 1)", "needs a prior"),
        ("p(s, x) = 1 for 0 < s < x < 1", "integrates to 0.5 rather than 1"),
        ("p(s | x) = exp(-x*s) for s > 0, x > 0", "rather than 1"),
        ("s ~ Uniform(1, 2); p(x | s) = 1 for 0 < x < s", "rather than 1 when s = 1"),
        ("P(s) = 1/2^s for s >= 0", "sums to 2 rather"),
        ("p(s) = 4*s - 1 for 0 < s < 1", "negative"),
        ("p(s) propto 1/s for s > 1", "infinity"),
        ("p(s) propto 1 for 1 < s < 0", "integrates to 0"),
        ("s ~ Normal(9**9**9, 1)", "too large"),
        ("s ~ Normal(factorial(10**9), 1)", "too large"),
        ("s ~ Normal(1/0, 1)", "infinite"),
        ("s ~ Normal(" + "(" * 500 + "1" + ")" * 500 + ", 1)", "nested more than 100"),
        ("s ~ Normal(" + "-" * 5000 + "1, 1)", "nested more than 100"),
        ("s ~ Normal(" + "a**" * 5000 + "1, 1)", "nested more than 100"),
        (
            "a0 ~ Normal(0, 1)\n" + "".join(f"a{i + 1} = a{i}*a{i} + a{i}\n" for i in range(60)),
            "more than 20,000 parts",
        ),
        ("s ~ Normal(0, 1); x[k] ~ Normal(s, 1) for k < 10**12", "length"),
        ("s ~ Normal(__import__('os').getpid(), 1)", "no meaning here"),
        ("s ~ Normal(a.b, 1)", "no meaning here"),
        ("s ~ Normal(exec(1), 1)", "unknown function exec"),
    ],
    ids=lambda value: value[:50],
)
def test_mistakes(text, words):
    with pytest.raises(es.ModelError, match=words) as caught:
        es.estimate.mmse(es.Model(text))(0.5)
    assert all(part in str(caught.value) for part in ("line ", "^", "hint: "))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"text": ""}, "no distribution"),
        ({"text": "#" * 20_001}, "limit of 20,000"),
        ({"text": None}, "is text"),
        ({"target": "S"}, "Did you mean s"),
        ({"observed": ["y"]}, "y is not a variable"),
        ({"observed": "s"}, "both the target and observed"),
        ({"constants": {"V": 1}}, "Did you mean v"),
        ({"constants": {"v": np.nan}}, "finite"),
        ({"constants": {"v": -1}}, "var must be positive"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(es.ModelError, match=words):
        es.Model(**{"text": "s ~ Normal(0, 1); x ~ Normal(s, var=v)"} | arguments)


SEEDS = [
    "s ~ Gamma ( 2 , rate = 1 ) ; x [ k ] ~ Normal ( s * k , 1 ) for k < 3",
    "p ( s , x ) = 2 for 0 < s < x < 1",
    "s ~ Mixture ( [ 0.5 , 0.5 ] , [ Normal ( 0 , 1 ) , Uniform ( 1 , 2 ) ] ) ; r ~ Normal ( 0 , 1 ) ; x = s + r",
]
WORDS = st.sampled_from(
    [
        *" ".join(SEEDS).split(),
        "",
        "",
        "|",
        "^",
        "-",
        "/",
        "abs",
        "log",
        "1j",
        "inf",
        "if",
        "else",
        "not",
        "propto",
        "P",
        "\n",
    ]
)


@settings(max_examples=400)
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.integers(0, 99), WORDS, st.booleans()), min_size=1, max_size=3))
def test_damaged_text_gives_a_number_or_a_refusal(seed, edits):
    words = seed.split()
    for place, word, replaces in edits:
        place %= len(words)
        words[place : place + replaces] = [word]
    try:
        estimate = es.estimate.mad(es.Model(" ".join(words)))([0.5, 0.6, 0.7])
    except es.EstimoError:
        return
    assert np.isfinite(estimate).all()


def test_samples_are_seeded_and_follow_the_model():
    model = es.Model("s ~ Gamma(3, rate=2); u[k] ~ Poisson(s*(k + 1)); y[k] = 2*u[k]")
    draws = model.sample(40_000, seed=3, length=2)
    assert draws["y"].mean(axis=0) == pytest.approx([3, 6], rel=0.02)
    assert np.array_equal(draws["y"], 2 * draws["u"])
    assert np.array_equal(draws["s"], model.sample(40_000, seed=3, length=2)["s"])
    assert not np.array_equal(draws["s"], model.sample(40_000, seed=4, length=2)["s"])
    with pytest.raises(es.DataError, match="length="):
        model.sample(3)


def test_written_densities_are_sampled():
    draws = es.Model("p(s, x) = 1/x for 0 < s < x < 1; P(n | x) propto x^n for 0 <= n <= 1").sample(5000)
    assert stats.kstest(draws["x"], "uniform").pvalue > 0.01
    assert stats.kstest(draws["s"] / draws["x"], "uniform").pvalue > 0.01
    assert draws["n"].mean() == pytest.approx(1 - np.log(2), abs=0.02)
    record = es.Model("s ~ Uniform(1, 2); p(x[k] | s) = s*exp(-s*x[k]) for x[k] > 0, k < 4").sample(500)
    assert stats.kstest((record["x"] * record["s"][:, None]).ravel(), "expon").pvalue > 0.01


def test_an_estimator_survives_pickling():
    estimator = es.estimate.bayes(es.Model("s ~ Laplace(0, 1); x ~ Normal(s, 1)"), "abs(s - est)^3")
    assert pickle.loads(pickle.dumps(estimator))(2.0) == estimator(2.0)
