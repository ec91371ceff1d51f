"""Each known answer, as a formula and by each route."""

import numpy as np
import pytest
import sympy as sp

import estimo as es
from tests.textbook import COURSE, WORKED, estimator, parse, value_of

CASES = [*COURSE, *WORKED]
ANSWERS = [pytest.param(case, key, id=f"{case.text}: {key}") for case in CASES for key in case.answers]
FORMULAS = [answer for answer in ANSWERS if isinstance(answer.values[0].answers[answer.values[1]], str)]


def close(expected):
    return pytest.approx(np.array(expected), rel=1e-8, abs=1e-8)


@pytest.mark.parametrize(("case", "key"), ANSWERS)
def test_the_numeric_route(case, key):
    assert estimator(case.model(), key, "quadrature")(case.at) == close(case.expected(key))


@pytest.mark.parametrize(("case", "key"), FORMULAS)
def test_the_exact_route(case, key):
    est = estimator(case.model(), key, "exact")
    assert est.method == "exact"
    assert est(case.at) == close(case.expected(key))


@pytest.mark.parametrize(("case", "key"), FORMULAS)
def test_the_formula_with_its_parameters_as_symbols(case, key):
    formula = estimator(case.model(symbolic=True), key).formula
    assert not formula.has(sp.Float)
    assert np.array([value_of(formula, **case.values(x)) for x in case.at]) == close(case.expected(key))


@pytest.mark.parametrize(("case", "key"), [(c, key) for c in COURSE if "[k]" not in c.text for key in c.answers])
def test_a_formula_is_no_longer_than_the_books(case, key):
    if isinstance(case.answers[key], str):
        formula, known = estimator(case.model(symbolic=True), key).formula, parse(case.answers[key])
        assert sp.count_ops(formula) <= sp.count_ops(known) + 1
        assert formula.free_symbols == known.free_symbols


@pytest.mark.parametrize("case", [case for case in CASES if case.mse], ids=lambda case: case.text)
def test_the_least_mean_squared_error(case):
    symbolic, known = case.model(symbolic=True), parse(case.mse)
    assert sp.simplify(es.assess(es.estimate.mmse(symbolic), symbolic, exact=True).mse - known) == 0
    numeric = es.assess(es.estimate.mmse(case.model()), case.model(), method="quadrature")
    assert numeric.mse == pytest.approx(value_of(known, **case.constants), rel=1e-7)
