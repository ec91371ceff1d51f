"""Exact first and second derivatives of log likelihoods, against differences of the log likelihood itself."""

from dataclasses import replace
from functools import partial, reduce

import mpmath
import numpy as np
import pytest

import estimo as es
from estimo.engines.symbolic import program
from estimo.model import problem_of
from estimo.models.leibniz import full_derivative
from estimo.models.likelihood import likelihood
from estimo.models.operations import OPERATIONS

REAL, COUNTS, TURNS = [0.3, 0.85, 0.6], [0, 2, 1], [1 + 0.5j, -0.3j, 2]
LAWS = [
    *(f"{name}(a, b)" for name in ["Normal", "Laplace", "Cauchy", "Beta", "Rice", "LogNormal", "Weibull", "VonMises"]),
    "Normal(a, var=b)",
    "Gamma(a, scale=b)",
    "Exponential(rate=a*b)",
    "Rayleigh(a + b)",
    "StudentT(a, b, a*b)",
    "Pareto(a, b/10)",
    "Uniform(-a, b)",
    "Mixture([a, 1 - a], [Normal(b, 1), Laplace(0, b)])",
    "Normal(sqrt(a*k) + k^b + (a*k)^b + sinc(a*k - 0.7) + binomial(b + 3, a), 1)",
]
COUNTING = ["Poisson(a*b*(k > 0))", "Binomial(4, a/b)", "Geometric(a/b, start=0)", "Categorical([a/2, b/4, 1-a/2-b/4])"]
CASES = [
    *((f"x[k] ~ {law}", REAL) for law in LAWS),
    *((f"x[k] ~ {law}", COUNTS) for law in COUNTING),
    ("x[k] ~ ComplexNormal(a*exp(1j*b*k), var=b)", TURNS),
    ("x[k] ~ Normal(abs(a + exp(1j*b*k)) + abs(a*1j - b)^2, 1)", REAL),
    ("u[k] ~ Gamma(3, rate=b); x[k] ~ Normal(a*u[k], 1)", REAL),
    ("u[k] ~ Uniform(-a, b); x[k] ~ Normal(u[k], 1)", REAL),
    ("u[k] ~ Laplace(a, b); x[k] ~ Normal(u[k], 1)", REAL),
    ("u ~ Normal(a, b); x[k] ~ Normal(u, 1)", REAL),
    ("u[k] ~ Poisson(b); x[k] ~ Normal(a*u[k], 1)", REAL),
    ("p(x[k] | a, b) propto exp(-a*x[k]^4) for 0 < x[k] < b", REAL),
]


@pytest.mark.parametrize(("text", "x"), CASES)
def test_derivatives_match_differences(text, x):
    problem = problem_of(es.Model(text, target=["a", "b"]))
    found = likelihood(problem.spec, problem.targets, problem.variables)
    derivative = partial(full_derivative, complex_symbols=found.complex_symbols)
    steps = 1e-3 * np.arange(-2, 3)
    scope = problem.scope(np.tile(problem.arrange(x).rows, (5, 1)))
    for first, second in [((), "a"), ((), "b"), (("a",), "a"), (("a",), "b"), (("b",), "b")]:
        slope = reduce(derivative, first, found.log)
        values = {name: value + steps * (name == second) for name, value in {"a": 0.7, "b": 1.3}.items()}
        with np.errstate(all="ignore"):
            lower, higher = program(slope, derivative(slope, second))(replace(scope, values=values))
        lower, higher = (np.broadcast_to(np.ravel(part), 5) for part in (lower, higher))
        assert higher[2] == pytest.approx(lower @ [1, -8, 0, 8, -1] / 12e-3, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("u", [0.01, 3.0, -3.0, 49.0, 51.0, 1e7])
@pytest.mark.parametrize("order", [1, 2])
def test_slopes_of_the_bessel_function_keep_their_digits(order, u):
    with mpmath.workdps(50):
        truth = mpmath.diff(lambda v: mpmath.besseli(0, v) * mpmath.exp(-abs(v)), u, order)
    assert OPERATIONS["i0e_slope"](order, u) == pytest.approx(float(truth), rel=1e-10, abs=0)
