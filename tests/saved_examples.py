"""A small object of each saved kind, and the numbers that a user would get from it.

`python -m tests.saved_examples` adds a fixture for each example that has none. A fixture is never written again.
"""

import copy
import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

import estimo as es
from estimo import costs, detect, estimate, filters, learn, sysid
from estimo.results import plain

FIXTURES = Path(__file__).parent / "saved" / "format-1"
T = np.arange(60.0)
X = np.column_stack([np.sin(0.7 * T * T), np.cos(1.3 * T * T + 1)])
NOISE = np.sin(2.1 * T * T + 2)
Y = 1 + X @ [2, -1] + 0.3 * NOISE
LABELS = np.where(Y > 1, "high", "low")
FRAME = pl.DataFrame({"a": X[:, 0], "site": ["=north", "sud", "öst"] * 20})
PLANT = np.convolve(X[:, 0], np.r_[0, 0.6**T])[:60] + 0.1 * NOISE
SHIFT, TONE = ["x ~ Normal(0, 1)", "x ~ Normal(m, 1)"], np.exp(1j * T * T)


def model():
    return es.Model("s ~ Uniform(0, top); x ~ Normal(s, 0.5)", constants={"top": 2})


def normal():
    return es.Model("s ~ Normal(0, 1); x ~ Normal(s, 0.5)")


def record():
    return es.Model("x[k] ~ Normal(m, var=v)", ["m", "v"])


def shift():
    return es.Hypotheses(SHIFT, [0.7, 0.3], constants={"m": 1.5})


def linear():
    return es.Gaussian.linear(X[:2], cov_s=[1, 2], cov_noise=0.5)


def moments():
    return es.Moments.from_samples(Y, X)


def raw():
    return es.Moments.from_raw(1, [0, 1], 3, [[1, 0], [0, 3]], [0.5, 1.5])


def ran(adaptive):
    adaptive.run(X[:, 0], PLANT)
    return adaptive


def kalman():
    return filters.Kalman(F=[[1, 1], [0, 1]], H=[1, 0], Q=[0.1, 0.01], R=0.5, mean=[0, 0], cov=10)


def running_kalman():
    (found := kalman()).run(Y[:20])
    return found


def arx():
    return sysid.arx(y=PLANT, u=X[:, 0], na=1, nb=1, nk=1)


def fit():
    return learn.least_squares(X, Y)


def every_term():
    bases = [learn.Polynomial(2), learn.Fourier(1, 2.5), learn.Radial(2), learn.Spline(1, 1), "exp(3*a)"]
    return learn.least_squares(FRAME, Y, basis=bases, ridge=0.1)


def gaussian_classifier():
    return learn.gaussian_classifier(X, LABELS)


EXAMPLES = {
    "model": model,
    "gaussian": lambda: es.Gaussian(1, [0, 1], 2, [[2, 0.5], [0.5, 1]], [0.5, 0.2]),
    "gaussian_linear": linear,
    "gaussian_raw": lambda: raw().gaussian(),
    "gaussian_factors": lambda: moments().gaussian(),
    "moments": lambda: es.Moments(0, 1j, 2, 3, 1 + 1j),
    "moments_raw": raw,
    "moments_factors": moments,
    "posterior": lambda: model().posterior([0.3, 1.2]),
    "cost": lambda: costs.pinball(1 / 3),
    "cost_formula": lambda: costs.as_cost("abs(m - est)^3", "m"),
    "bayes_estimator": lambda: estimate.mmse(normal()),
    "ml_estimator": lambda: estimate.ml(linear()),
    "linear_estimator": lambda: estimate.lmmse(model()),
    "constrained_estimator": lambda: estimate.constrained(normal(), "w*x"),
    "likelihood_fit": lambda: estimate.ml(record()).fit(Y[:8]),
    "draws_estimate": lambda: estimate.mad({"a": Y, "b": NOISE}),
    "hypotheses": shift,
    "hypotheses.scipy": lambda: es.Hypotheses([stats.laplace(0, scale=2), stats.Normal(mu=1.0, sigma=2.0)]),
    "hypotheses.listed": lambda: es.Hypotheses([stats.poisson(1), stats.rv_discrete(values=([0, 1], [0.2, 0.8]))]),
    "gaussian_hypotheses": lambda: es.Hypotheses.gaussian([[0, 0], [1, 2]], [[2, 0.5], [0.5, 1]]),
    "class_hypotheses": lambda: gaussian_classifier().hypotheses,
    "detector": lambda: detect.neyman_pearson(es.Hypotheses(["x ~ Poisson(1)", "x ~ Poisson(3)"]), 0.5),
    "detector.bayes": lambda: detect.bayes(shift(), [[0, 2], [1, 0], [0.3, 0.3]]),
    "detector.written": lambda: detect.evaluate(shift(), "x > 0.5"),
    "glrt": lambda: detect.glrt([1, 2], 0.1, noise_var=0.5),
    "model_roc": lambda: detect.roc(es.Hypotheses(["x ~ Binomial(2, 0.2)", "x ~ Binomial(2, 0.7)"])),
    "score_roc": lambda: detect.roc_from_scores(Y[:12] > 1, X[:12, 0], weights=1 + T[:12]),
    "lms": lambda: ran(filters.LMS(3, 0.1, 0.01)),
    "nlms": lambda: ran(filters.NLMS(3)),
    "rls": lambda: ran(filters.RLS(3, 0.98)),
    "frequency_nlms": lambda: ran(filters.FrequencyNLMS(8, block=7)),
    "fir_fit": lambda: filters.fir_ml(X[:, 0], PLANT, 3),
    "fir_posterior": lambda: filters.fir_bayes(X[:, 0], PLANT, 3, prior_var=1, noise_var=0.1),
    "wiener": lambda: filters.wiener(TONE, PLANT * TONE, 2),
    "predictor": lambda: filters.linear_prediction(PLANT, 2, steps=2),
    "filtered": lambda: filters.NLMS(2).run(X[:8, 0], PLANT[:8], history=True),
    "gradient_theory": lambda: filters.LMS(2, 0.1).theory(X[:, 0], PLANT),
    "rls_theory": lambda: filters.RLS(2, 0.9).theory(X[:, 0], PLANT),
    "kalman": running_kalman,
    "kalman_fit": lambda: kalman().fit(Y, vary="R"),
    "track": lambda: kalman().smooth(Y[:5]),
    "polynomial": lambda: learn.Polynomial(2),
    "fourier": lambda: learn.Fourier(1, [2.5, 3]),
    "radial": lambda: learn.Radial([[0, 0], [1, 1]], 0.5),
    "spline": lambda: learn.Spline([0.0], 2),
    "formulas": lambda: learn.Formulas("x0", "sin(x1)"),
    "fit": fit,
    "fit.terms": every_term,
    "fit.weighted": lambda: learn.least_squares(FRAME, np.column_stack([Y, TONE]), noise_sd=1 + T / 60),
    "fits": lambda: learn.least_squares(X.reshape(3, 20, 2), Y.reshape(3, 20)),
    "accumulator": lambda: es.lstsq.Accumulator().update(X, Y),
    "diagnosis": lambda: fit().diagnose(X, Y),
    "neighbors_regressor": lambda: learn.nearest_neighbors(X[:12], Y[:12], 2, weights="distance"),
    "neighbors_classifier": lambda: learn.nearest_neighbors(X[:12], LABELS[:12], 3, classify=True, standardize=True),
    "gaussian_classifier": gaussian_classifier,
    "density_classifier": lambda: learn.density_classifier(X, LABELS, "x ~ Normal(m, sd)", constants={"sd": 1}),
    "joint_density": lambda: learn.joint_density(Y + 9 * (T % 2), X[:, 0] + 5 * (T % 2), 2),
    "validation": lambda: learn.cross_validate(learn.gaussian_classifier, X, LABELS, folds=3),
    "selection": lambda: learn.select(learn.least_squares, X, Y, degree=[1, 2], folds=3),
    "learning_curve": lambda: learn.learning_curve(learn.least_squares, X, Y, folds=3, sizes=[10, 30]),
    "identified_model": arx,
    "ranking": lambda: sysid.search(y=PLANT, u=X[:, 0], na=[1, 2], nb=1, nk=[0, 1]),
    "consistency": lambda: arx().consistency,
    "time_response": lambda: arx().step_response(4),
    "frequency_response": lambda: arx().frequency_response([0.1, 0.2]),
    "convergence": lambda: arx().convergence(2),
    "assessment": lambda: es.assess("x/2", normal()),
    "assessment.exact": lambda: es.assess("mean(x)", es.Model("x[k] ~ Normal(m, var=v)", "m"), exact=True),
    "sweep": lambda: es.sweep("mean(x)", es.Model("x[k] ~ Normal(m, 1)", "m"), "n", [2, 4], at={"m": 0}),
}


@cache
def example(name):
    return EXAMPLES[name]()


def _observed(found):
    problem = getattr(found, "_problem", None) or found._rivals.space
    try:
        return problem.arrange(X[:3]) and X[:3] if not problem.arrange(X[:3]).is_scalar else np.array([0.0, 1, 1])
    except es.EstimoError:
        return np.array([0.0, 1, 1])


def _resumed(found):
    found = copy.deepcopy(found)
    return found.run(X[:, 1], Y).output[-5:], found.weights, found.samples


def _rows(found):
    return FRAME[:3] if "site[sud]" in found.names else X[:3]


_USES = {
    "Model": lambda found: [found.posterior(_observed(found)).mean()],
    "Posterior": lambda found: [found.quantile(0.2)],
    "Cost": lambda found: found(Y[:3], 0.5),
    "Estimator": lambda found: found(_observed(found)),
    "LikelihoodFit": lambda found: found.conf_int(),
    "Hypotheses": lambda found: found.posterior(_observed(found)),
    "Detector": lambda found: [found(np.tile(_observed(found), 4), seed=1), found.probability(_observed(found))],
    "Glrt": lambda found: [found.statistic(X[:3]), found.pd(1)],
    "Roc": lambda found: [found.best(pfa=0.3), found.best()],
    "AdaptiveFilter": _resumed,
    "FittedFilter": lambda found: found.predict(Y[:5]),
    "FirFit": lambda found: found.predictive_variance(Y[:5]),
    "Wiener": lambda found: found.correlation,
    "Theory": lambda found: found.learning_curve(5),
    "Kalman": lambda found: [found.mean, copy.deepcopy(found).run(Y[20:24]).to_dict(), found.filter(Y[:2]).mean],
    "KalmanFit": lambda found: found.kalman.filter(Y[:3]).mean,
    "Track": lambda found: found.forecast(2).to_dict(),
    "Basis": lambda found: learn.least_squares(X, Y, basis=found).params,
    "Fit": lambda found: [found.predict(_rows(found)), found.predict_interval(_rows(found), of="mean")],
    "Fits": lambda found: found[1].predict_interval(X[:3]),
    "Accumulator": lambda found: copy.deepcopy(found).update(X[:9], NOISE[:9]).solve().to_dict(),
    "Diagnosis": lambda found: [found.predict_interval(X[:3], of="mean"), found.residuals[:3]],
    "Neighbors": lambda found: [found.predict(X[20:25]), found.neighbors(X[20:22])],
    "Classifier": lambda found: [found.predict(X[:4]), found.predict_proba(X[:4])],
    "Validation": lambda found: [found.rows[:5], found.predictions[:5]],
    "Selection": lambda found: found.predict(X[:3]),
    "IdentifiedModel": lambda found: [found.simulate(Y[:5]), found.predict_interval(y=PLANT[:6], u=Y[:6])[1:]],
    "Ranking": lambda found: found.best.params,
}


def uses(found):
    """What it gives for fixed inputs, by the class whose methods are called."""
    return plain({cls.__name__: _USES[cls.__name__](found) for cls in type(found).__mro__ if cls.__name__ in _USES})


def shown(found):
    return re.sub(" at 0x.*", "", repr(found)), found.to_dict() if hasattr(found, "to_dict") else None


def figures(data):
    """The numbers among plain data, without the wording, which may change."""
    if isinstance(data, dict):
        return {key: kept for key, item in data.items() if (kept := figures(item)) not in (None, [], {})}
    if isinstance(data, list):
        return [kept for item in data if (kept := figures(item)) not in (None, [], {})]
    return None if isinstance(data, str) else data


def promised(found):
    has_dict = hasattr(found, "to_dict") and not isinstance(found, estimate.Estimator)  # whose formula takes time
    return {"class": type(found).__name__, "uses": uses(found), "figures": figures(found.to_dict()) if has_dict else {}}


if __name__ == "__main__":
    FIXTURES.mkdir(parents=True, exist_ok=True)
    for name in EXAMPLES:
        if not (FIXTURES / f"{name}.json").exists():
            es.save(example(name), FIXTURES / f"{name}.json")
            (FIXTURES / f"{name}.expected").write_text(json.dumps(promised(example(name))) + "\n")
