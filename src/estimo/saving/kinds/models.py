"""Models, moments, posteriors and costs. A model is kept as it was stated."""

from collections.abc import Callable
from typing import Any

from estimo import costs
from estimo.gaussian import Gaussian, Moments
from estimo.model import Model
from estimo.models.expression import Expr
from estimo.posterior import Posterior
from estimo.saving.arrays import numbers
from estimo.saving.fields import (
    FLAG,
    METHOD,
    REAL,
    TEXT,
    TEXTS,
    Field,
    Flaw,
    choice,
    function_flaw,
    mapping,
    optional,
    require,
)
from estimo.saving.table import Kind, Saved, result

CONSTANTS, MODEL, COST, GIVEN = mapping(numbers()), result(Model), result(costs.Cost), numbers(as_given=True)
FACTORS = {
    "mean_s": numbers("p"),
    "root_s": numbers("p r"),
    "mean_x": numbers("n"),
    "root_x": numbers("n r"),
    "scalar_s": FLAG,
    "scalar_x": FLAG,
}
_MOMENTS = dict.fromkeys(["mean_s", "mean_x", "cov_s", "cov_x", "cov_sx"], GIVEN)
_RAW = dict.fromkeys(["mean_s", "mean_x", "raw_s", "raw_x", "raw_sx"], GIVEN)
_LINEAR = dict.fromkeys(["H", "cov_s", "cov_noise", "mean_s"], GIVEN)


def _statement(model: Any) -> dict[str, Any]:
    if not model._stated:
        raise Flaw(
            "a model from from_distributions or from_logpdf holds a Python function, and a file holds no code. "
            'Write the model as text, such as es.Model("s ~ Laplace(0, 1); x ~ Normal(s, 0.5)")'
        )
    is_implied = "H" in model._stated and model._stated["H"] is None
    return dict(model._stated, H=model._problem.model.matrix()) if is_implied else dict(model._stated)


def _stated(name: str, of: type, fields: dict[str, Field], make: Callable[..., Any]) -> Kind:
    return Kind(
        name, of, fields, lambda f: make(**vars(f)), _statement, lambda obj: obj._stated.keys() == fields.keys()
    )


def from_factors(**saved: Any) -> Moments:
    for name in "sx":
        size = len(saved[f"mean_{name}"])
        require(size == 1 if saved[f"scalar_{name}"] else size, f"{name} has the wrong length")
    return Moments._of_factors(saved)


def observations(data: Any) -> Any:
    return data.rows.reshape(data.shape if data.is_scalar else (*data.shape, data.rows.shape[1]))


def _posterior(found: Posterior) -> dict[str, Any]:
    model, is_prior, method = found._stated
    return {"model": model, "x": None if is_prior else observations(found._data), "method": method}


def _formula(cost: costs.Cost) -> dict[str, Any]:
    if not isinstance(cost.definition, Expr | costs._OfComponents):
        raise function_flaw()
    return {"formula": cost.label}


def _listed_cost(f: Saved) -> costs.Cost:
    return costs._PLAIN.get(f.name) or costs._FAMILIES[f.name](f.parameter)


KINDS = [
    _stated("gaussian", Gaussian, _MOMENTS, Gaussian),
    _stated("gaussian_linear", Gaussian, _LINEAR, Gaussian.linear),
    _stated("gaussian_raw", Gaussian, _RAW, lambda **given: Moments.from_raw(**given).gaussian()),
    _stated("gaussian_factors", Gaussian, FACTORS, lambda **given: from_factors(**given).gaussian()),
    _stated("moments", Moments, _MOMENTS, Moments),
    _stated("moments_raw", Moments, _RAW, Moments.from_raw),
    _stated("moments_factors", Moments, FACTORS, from_factors),
    Kind(
        "model",
        Model,
        {"text": TEXT, "target": TEXTS, "observed": optional(TEXTS), "constants": CONSTANTS},
        lambda f: Model(**vars(f)),
        _statement,
    ),
    Kind(
        "posterior",
        Posterior,
        {"model": MODEL, "x": optional(numbers()), "method": optional(METHOD)},
        lambda f: f.model.posterior(f.x, f.method),
        _posterior,
    ),
    Kind(
        "cost",
        costs.Cost,
        {"name": choice(*costs._PLAIN, *costs._FAMILIES), "parameter": REAL},
        _listed_cost,
        lambda cost: {"name": cost.kind},
        lambda cost: cost.kind is not None,
    ),
    Kind(
        "cost_formula",
        costs.Cost,
        {"formula": TEXT, "target": TEXT, "components": TEXTS},
        lambda f: costs.as_cost(f.formula, f.target, f.components),
        _formula,
    ),
]
