"""Models, estimators and detectors are shared among threads, and sent to other processes once they have been used."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import estimo as es

SPARSE = "s ~ Laplace(0, 1); x ~ Normal(s, 0.7)"
SPREAD = "m ~ Normal(0, 3); v ~ Gamma(2, rate=1); x[k] ~ Normal(m, var=v)"
X = np.array([0.3, 1.2, 0.8, 2.0])


def estimates(estimator):
    return estimator(X)


def decisions(detector):
    return [*detector(X), detector.pfa, detector.pd]


CASES = {
    "posterior": (lambda: es.Model(SPARSE).posterior(X), lambda found: [found.std(), found.log_evidence]),
    "cost formula": (lambda: es.estimate.bayes(es.Model(SPARSE), "(s - est)^4"), estimates),
    "vector target": (lambda: es.estimate.mmse(es.Model(SPREAD, ["m", "v"])), estimates),
    "gaussian": (lambda: es.estimate.mmse(es.Model("s ~ Normal(0, 1); x[k] ~ Normal(s*k, 1)")), estimates),
    "ml": (lambda: es.estimate.ml(es.Model("x[k] ~ Normal(a*exp(-b*k), 0.3)", ["a", "b"])), estimates),
    "detector": (
        lambda: es.detect.neyman_pearson(es.Hypotheses(["x ~ Rayleigh(1)", "x ~ Rice(2, 1)"]), 0.2),
        decisions,
    ),
}


@pytest.mark.parametrize(("make", "use"), CASES.values(), ids=CASES)
def test_threads_and_copies_give_the_same_answers(make, use):
    shared = make()
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(use, [shared] * 3))
    np.testing.assert_array_equal([*answers, use(pickle.loads(pickle.dumps(shared)))], [use(make())] * 4)


def test_a_copy_remembers_how_its_numbers_were_written():
    packed = pickle.dumps(es.Model("s ~ Exponential(rate=sqrt(1013)); x ~ Exponential(rate=s)"))
    assert str(es.estimate.mmse(pickle.loads(packed)).formula) == "2/(x + sqrt(1013))"
