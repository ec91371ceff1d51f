"""Hypotheses, and the SciPy distributions among them."""

from typing import Any

from estimo.hypotheses import Hypotheses
from estimo.lazy import LazyModule
from estimo.results import Result
from estimo.saving.arrays import numbers, reals
from estimo.saving.fields import TEXT, TEXTS, choice, list_of, mapping, optional, require, whole
from estimo.saving.kinds.models import CONSTANTS, GIVEN
from estimo.saving.table import Kind, Saved, either, part, result

_stats = LazyModule("scipy.stats")
_OTHERS = {
    "multivariate_normal": ("mean", "cov"),
    "multivariate_t": ("loc", "shape", "df"),
    "multinomial": ("n", "p"),
    "dirichlet": ("alpha",),
    "Normal": ("mu", "sigma"),
    "Uniform": ("a", "b"),
    "Binomial": ("n", "p"),
}
"""The distributions that are no `rv_continuous` or `rv_discrete`, with their parameters."""
_PARAMETER = GIVEN._replace(load=lambda data, sizes: _bare(GIVEN.load(data, sizes)))


def _bare(array: Any) -> Any:
    return array if array.ndim else array.item()


def _named(name: Any) -> Any:
    found = getattr(_stats, name, None) if isinstance(name, str) and not name.startswith("_") else None
    return found if isinstance(found, _stats.rv_continuous | _stats.rv_discrete) else None


def _is_named(law: Any) -> bool:
    family = getattr(law, "dist", None)
    return family is not None and type(family) is type(_named(getattr(family, "name", None)))


def _frozen(f: Saved) -> Any:
    require(family := _named(f.name), f"SciPy has no distribution {f.name[:40]!a}")
    return family(*f.args, **f.keywords)


def _other_name(law: Any) -> str | None:
    name = type(law).__name__.removesuffix("_frozen").removeprefix("Standard")
    return name if type(law).__module__.startswith("scipy.") and name in _OTHERS else None


def _other(law: Any) -> dict[str, Any]:
    name = str(_other_name(law))
    return {"name": name, "parameters": {key: getattr(law, key) for key in _OTHERS[name]}}


def _other_law(f: Saved) -> Any:
    require(tuple(f.parameters) == _OTHERS[f.name], f"{f.name} has other parameters")
    singular = {"allow_singular": True} if f.name == "multivariate_normal" else {}
    return getattr(_stats, f.name)(**f.parameters, **singular)


def _listing(law: Any) -> dict[str, Any]:
    family = getattr(law, "dist", law)
    shift = next(iter([*getattr(law, "args", ()), *getattr(law, "kwds", {}).values()]), 0)
    return {"values": family.xk + shift, "probabilities": family.pk}


_LAW = part(
    Kind(
        "scipy",
        object,
        {"name": TEXT, "args": list_of(_PARAMETER), "keywords": mapping(_PARAMETER)},
        _frozen,
        lambda law: {"name": law.dist.name, "keywords": law.kwds},
        _is_named,
    ),
    Kind(
        "scipy_other",
        object,
        {"name": choice(*_OTHERS), "parameters": mapping(_PARAMETER)},
        _other_law,
        _other,
        lambda law: bool(_other_name(law)),
    ),
    Kind(
        "scipy_listed",
        object,
        {"values": numbers("n", is_real=True, as_given=True), "probabilities": reals("n")},
        lambda f: _stats.rv_discrete(values=(f.values, f.probabilities)),
        _listing,
        lambda law: type(getattr(law, "dist", law)).__name__ == "rv_sample",
    ),
    otherwise="only SciPy's own distributions can be saved, by name. Any other holds code. Write it as model text",
)


def _statement(found: Hypotheses) -> dict[str, Any]:
    return found._stated | {"descriptions": found._descriptions}


def _hypotheses(f: Saved) -> Hypotheses:
    found = Hypotheses(f.hypotheses, f.priors, observed=f.observed, constants=f.constants, n=f.n)
    found._descriptions = list(f.descriptions)
    return found


def _gaussian(f: Saved) -> Hypotheses:
    return Hypotheses._of_gaussians(list(f.means), list(f.covs), f.priors)


KINDS = [
    Kind(
        "class_hypotheses",
        Hypotheses,
        {"classifier": result(Result)},
        lambda f: f.classifier.hypotheses,
        lambda found: {"classifier": found._classifier},
        lambda found: type(found) is not Hypotheses,
    ),
    Kind(
        "gaussian_hypotheses",
        Hypotheses,
        {"means": list_of(GIVEN), "covs": list_of(GIVEN), "priors": reals("*")},
        _gaussian,
        _statement,
        lambda found: "means" in found._stated,
    ),
    Kind(
        "hypotheses",
        Hypotheses,
        {"hypotheses": list_of(either(TEXT, _LAW, lambda given: not isinstance(given, str), "kind"), "h")}
        | {"descriptions": list_of(TEXT, "h"), "priors": reals("h"), "observed": optional(TEXTS)}
        | {"constants": CONSTANTS, "n": optional(whole(1))},
        _hypotheses,
        _statement,
    ),
]
