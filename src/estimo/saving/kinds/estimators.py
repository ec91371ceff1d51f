"""Estimators, with any coefficients that a search or an average found, and their estimates."""

from typing import Any

import numpy as np

from estimo.engines.batches import observe
from estimo.engines.constrained.search import Optimum
from estimo.engines.gaussian.conditional import Conditional
from estimo.engines.gaussian.covariance import Diagonal
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.gaussian.updates import Direct
from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.estimate import draws
from estimo.estimate.forms import ConstrainedEstimator
from estimo.estimate.likelihood import MaximumLikelihood
from estimo.estimate.likelihood_fit import LikelihoodFit
from estimo.estimate.linear import LinearEstimator
from estimo.estimate.optimal import BayesEstimator
from estimo.inputs import read_only
from estimo.models.estimators import formula_text
from estimo.saving.arrays import figures, integers, numbers, reals, spreads
from estimo.saving.fields import FIGURE, METHOD, TEXT, choice, list_of, optional, require, whole
from estimo.saving.kinds.models import COST, MODEL, observations
from estimo.saving.table import Kind, Saved, part

_ASKED = {"model": MODEL, "method": optional(METHOD)}
_FITTED = _ASKED | {"n": optional(whole(1)), "found_by": optional(METHOD)}


def _asked(est: Any) -> dict[str, Any]:
    return {"method": "exact" if est.method == "exact" else est._asked}


def _bayes(f: Saved) -> BayesEstimator:
    require((f.cost is None) == (f.rule == "map"), "every rule but map needs a cost")
    return BayesEstimator(f.model, f.rule, f.cost, f.method)


def _coefficients(f: Saved) -> Conditional:
    unit, update = Diagonal(np.ones(len(f.mean_x))), Direct(f.weights, np.empty((len(f.mean_s), 0)))
    found = Conditional(f.mean_s, f.mean_x, unit, update, np.empty((0, 0)))
    vars(found).update(weights=read_only(f.weights), sd=f.sd, cov=read_only(f.cov))
    return found


_LINEAR = Kind(
    "linear_coefficients",
    Conditional,
    {"mean_s": numbers("p"), "mean_x": numbers("n"), "weights": numbers("p n", as_given=True)}
    | {"sd": spreads("p"), "cov": figures("p p")},
    _coefficients,
)
_OPTIMUM = Kind(
    "optimum",
    Optimum,
    {"params": reals("p"), "risk": FIGURE, "method": METHOD, "error": optional(spreads("p"))},
    lambda f: Optimum(**vars(f)),
)


def _solved(est: Any) -> dict[str, Any]:
    """The coefficients of a linear estimator for a Gaussian model follow from it by algebra alone."""
    is_kept = est._is_settled and not (est.rule == "lmmse" and isinstance(est._problem, GaussianProblem))
    found = {"solution": est._solution(), "found_by": est.method} if is_kept else {}
    return _asked(est) | {"n": est._n, "solution": None, "found_by": None} | found


def _solution(f: Saved) -> Any:
    require((f.solution is None) == (f.found_by is None), "solution and found_by go together")
    return None if f.solution is None else (f.solution, f.found_by)


def _linear(f: Saved) -> LinearEstimator:
    require(
        not f.solution or len(f.solution.mean_s) == len(f.model._problem.labels), "the weights are for another target"
    )
    return LinearEstimator(f.model, f.method, f.n, _solution(f))


def _constrained(f: Saved) -> ConstrainedEstimator:
    found = ConstrainedEstimator(f.model, f.form, f.cost, f.method, f.n, _solution(f))
    require(not f.solution or len(f.solution.params) == len(found._family.names), "the form has other parameters")
    return found


def _summit(fit: LikelihoodFit) -> dict[str, Any]:
    found = fit._found
    return {
        "model": fit._model,
        "x": observations(fit._data),
        "estimates": found.point,
        "loglik": found.height,
        "rounding": found.noise,
        "is_tied": found.outcome == Outcome.NOT_UNIQUE,
        "has_spike": found.has_spike,
    }


def _likelihood_fit(f: Saved) -> LikelihoodFit:
    est = MaximumLikelihood(f.model, None)
    data, found = observe(est._problem, f.x), Summits.at(f.estimates, Outcome.FOUND)
    require(f.estimates.shape == (len(data.rows), len(est._task.coordinates)), "the estimates do not fit the model")
    found.height, found.noise, found.has_spike = f.loglik, f.rounding, f.has_spike > 0
    found.outcome[f.is_tied > 0] = Outcome.NOT_UNIQUE
    return LikelihoodFit(est._task, data, found, f.model)


def _drawn(found: draws.DrawsEstimate) -> dict[str, Any]:
    given = found._draws
    return {"draws": given.components.join(given._parts), "weights": given._weights, "value": found._value}


def _draws_estimate(f: Saved) -> draws.DrawsEstimate:
    given = draws._Draws(f.draws, f.weights)
    require(len(f.names) == len(given.labels) and f.value.shape == f.draws.shape[1:], "the draws have other components")
    given.labels = f.names
    found = draws.estimate_of(given, f.cost, given.components.split(f.value.reshape(1, -1))[0], f.stderr.copy)
    vars(found)["_stderr"] = f.stderr[()]
    return found


KINDS = [
    Kind(
        "bayes_estimator",
        BayesEstimator,
        _ASKED | {"rule": choice("mmse", "mad", "map", "bayes"), "cost": optional(COST)},
        _bayes,
        _asked,
    ),
    Kind("ml_estimator", MaximumLikelihood, _ASKED, lambda f: MaximumLikelihood(f.model, f.method)),
    Kind("linear_estimator", LinearEstimator, _FITTED | {"solution": optional(part(_LINEAR))}, _linear, _solved),
    Kind(
        "constrained_estimator",
        ConstrainedEstimator,
        _FITTED | {"form": TEXT, "cost": COST, "solution": optional(part(_OPTIMUM))},
        _constrained,
        lambda est: _solved(est) | {"form": formula_text(est._given) or est._given},
    ),
    Kind(
        "likelihood_fit",
        LikelihoodFit,
        {"model": MODEL, "x": numbers(), "estimates": reals("sets p"), "loglik": reals("sets", finite=False)}
        | {"rounding": reals("sets", finite=False), "is_tied": integers("sets"), "has_spike": integers("sets")},
        _likelihood_fit,
        _summit,
    ),
    Kind(
        "draws_estimate",
        draws.DrawsEstimate,
        {"draws": numbers(), "weights": reals("*"), "names": list_of(TEXT), "cost": COST}
        | {"value": numbers("...target"), "stderr": figures("...target")},
        _draws_estimate,
        _drawn,
    ),
]
