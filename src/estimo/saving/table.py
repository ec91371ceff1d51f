"""The closed table of what a file can hold. A name and its fields never change their meaning."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

from estimo.errors import EstimoError, listing
from estimo.saving.fields import Field, Flaw, Sizes, function_flaw, require

T = TypeVar("T")
Saved: TypeAlias = SimpleNamespace
"""The checked fields of one object."""

# For each module of `kinds`: the parts of the library whose classes it keeps, and its kinds. Only those in use load.
_HOMES = {
    "models": (
        "model gaussian posterior costs",
        "model gaussian gaussian_linear gaussian_raw gaussian_factors moments moments_raw moments_factors posterior "
        "cost cost_formula",
    ),
    "estimators": (
        "estimate",
        "bayes_estimator ml_estimator linear_estimator constrained_estimator likelihood_fit draws_estimate",
    ),
    "hypotheses": ("hypotheses learn.classifier", "hypotheses gaussian_hypotheses class_hypotheses"),
    "detectors": ("detect", "detector glrt model_roc score_roc"),
    "adaptive": ("filters.gradient filters.recursive filters.frequency", "lms nlms rls frequency_nlms"),
    "filters": (
        "filters.fitted filters.outputs filters.theory",
        "fir_fit fir_posterior wiener predictor filtered gradient_theory rls_theory",
    ),
    "kalman": ("filters.kalman", "kalman kalman_fit track"),
    "terms": ("learn.polynomial learn.bases learn.formulas", "polynomial fourier radial spline formulas"),
    "fits": ("lstsq learn.batches", "fit fits accumulator diagnosis"),
    "learners": (
        "learn.neighbors learn.discriminant learn.families learn.joint",
        "neighbors_regressor neighbors_classifier gaussian_classifier density_classifier joint_density",
    ),
    "validations": ("learn.validation", "validation selection learning_curve"),
    "systems": ("sysid", "identified_model ranking consistency time_response frequency_response convergence"),
    "assessments": ("assessment", "assessment sweep"),
}
NAMES = {name: home for home, (_, names) in _HOMES.items() for name in names.split()}


@contextmanager
def within(*place: str) -> Iterator[None]:
    """Name the field in which a fault arises. Fields that pass alone may not fit together, which shows in any way."""
    try:
        yield
    except Flaw as flaw:
        raise Flaw(flaw.reason, *place, *flaw.place) from None
    except EstimoError as error:
        raise Flaw(str(error).rstrip("."), *place) from None
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, AssertionError) as error:
        raise Flaw(f"its values do not fit together ({str(error)[:200]})", *place) from error


@dataclass(frozen=True)
class Kind:
    """`take` gives the fields that are not the object's attributes. `when` picks among the kinds of one class."""

    name: str
    of: type
    fields: Mapping[str, Field]
    build: Callable[[Saved], Any]
    take: Callable[[Any], Mapping[str, Any]] = lambda _: {}
    when: Callable[[Any], bool] = lambda _: True
    omissible: tuple[str, ...] = ()
    """The fields that are null where a file leaves them out."""

    def accepts(self, obj: Any) -> bool:
        """A user's subclass is left out, since it would come back as another class."""
        is_own = type(obj) is self.of or self.of is object or type(obj).__module__.startswith("estimo.")
        return is_own and isinstance(obj, self.of) and self.when(obj)

    def dump(self, obj: Any) -> dict[str, Any]:
        taken, data = self.take(obj), {"kind": self.name}
        for name, field in self.fields.items():
            with within(name):
                data[name] = field.dump(taken[name] if name in taken else getattr(obj, name))
        return data

    def load(self, data: dict[str, Any]) -> Any:
        data = dict.fromkeys(self.omissible) | data
        absent, unknown = self.fields.keys() - data.keys(), data.keys() - self.fields.keys() - {"kind"}
        require(not absent, f"{self.name} lacks the field {listing(sorted(absent))}")
        require(not unknown, f"{self.name} has the unknown field {listing(map(ascii, sorted(unknown)))[:200]}")
        saved, sizes = Saved(), Sizes()
        for name, field in self.fields.items():
            with within(name):
                setattr(saved, name, field.load(data[name], sizes))
        with within():
            return self.build(saved)


@cache
def kinds_in(home: str) -> dict[str, Kind]:
    return {kind.name: kind for kind in import_module(f"estimo.saving.kinds.{home}").KINDS}


def kind_of(obj: Any) -> Kind:
    for home, (sources, _) in _HOMES.items():
        if type(obj).__module__.startswith(tuple(f"estimo.{source}" for source in sources.split())):
            for kind in kinds_in(home).values():
                if kind.accepts(obj):
                    return kind
    if callable(obj) and hasattr(obj, "__name__"):
        raise function_flaw()
    raise Flaw(f"{type(obj).__name__} is not one of estimo's models, estimators, detectors, filters or results")


def _name_in(data: Any) -> str:
    require(type(data) is dict and type(data.get("kind")) is str, "it must be an object with a kind")
    return str(data["kind"])


def result(of: type = object) -> Field:
    """Anything that could be saved alone, and is of this class."""

    def load(data: Any, _: Sizes) -> Any:
        require((name := _name_in(data)) in NAMES, f"the kind {name[:40]!a} is unknown. A later estimo may know it")
        require(isinstance(found := kinds_in(NAMES[name])[name].load(data), of), f"it cannot be of the kind {name}")
        return found

    return Field("a saved " + of.__name__, lambda obj: kind_of(obj).dump(obj), load)


def part(*kinds: Kind, otherwise: str = "it is of no kind that a file can hold") -> Field:
    """One of some kinds that occur only within others."""
    by_name = {kind.name: kind for kind in kinds}

    def dump(obj: Any) -> Any:
        for kind in kinds:
            if kind.accepts(obj):
                return kind.dump(obj)
        raise Flaw(otherwise)

    def load(data: Any, _: Sizes) -> Any:
        require(_name_in(data) in by_name, f"its kind must be {' or '.join(by_name)}")
        return by_name[data["kind"]].load(data)

    return Field(" or ".join(by_name), dump, load)


def either(field: Field, other: Field, is_other: Callable[[Any], bool], *keys: str) -> Field:
    """`other` serves the values for which `is_other` holds, and writes an object that has one of `keys`."""
    return Field(
        f"{field.label} or {other.label}",
        lambda value: (other if is_other(value) else field).dump(value),
        lambda data, sizes: (other if type(data) is dict and data.keys() & keys else field).load(data, sizes),
    )


def direct(name: str, of: type, **fields: Field) -> Kind:
    """A kind whose fields are both the attributes of its class and the arguments that make it."""
    return Kind(name, of, fields, lambda saved: of(**vars(saved)))


def assembled(of: type[T], **attributes: Any) -> T:
    """An object with these private attributes, for a class whose constructor would do the work again."""
    found = of.__new__(of)
    for name, value in attributes.items():
        setattr(found, f"_{name}", value)
    return found
