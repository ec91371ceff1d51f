"""What an error costs. Throughout, the error is e = s - est."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from estimo.errors import ModelError, suggest
from estimo.inputs import Array, as_double, as_numbers, as_probability
from estimo.models.expression import Expr, apply, substitute, symbol
from estimo.models.language import read_function
from estimo.models.programs import evaluate
from estimo.models.tokens import statements

__all__ = ["Cost", "absolute", "cross_entropy", "hit_or_miss", "huber", "linex", "pinball", "relative", "squared"]

_S, _EST = symbol("s"), symbol("est")
_ERROR = _S - _EST


@dataclass(frozen=True, repr=False)
class Cost:
    """The cost of giving the estimate `est` when the truth is `s`. Call it as `cost(s, est)`."""

    label: str
    """What tables and messages call it, such as "squared"."""
    definition: Expr | Callable[[Any, Any], Any] = field(compare=False)
    """An expression in s and est, or a function of two such arrays."""
    kind: str | None = None
    """The name of a listed cost, which has a direct route to its optimum."""
    parameter: float = 0.0
    """The argument of a listed cost, such as the level of `pinball`; otherwise 0."""
    is_joint: bool = False
    """Whether it takes whole vectors, on the last axis. Any other cost is summed over a vector's components."""
    target: str = field(default="s", compare=False)
    """The name that stood for the truth in a formula."""
    components: tuple[str, ...] = field(default=(), compare=False)
    """The names by which a formula was read."""

    def __repr__(self) -> str:
        return self.label

    def __call__(self, s: Any, est: Any) -> Array:
        s, est = np.broadcast_arrays(as_double(as_numbers(s, "s")), as_double(as_numbers(est, "est")))
        if isinstance(self.definition, Expr):
            return evaluate(self.definition, s=s, est=est) + np.zeros(s.shape)
        if self.is_joint:
            return _of_vectors(self.definition, s, est)
        try:
            values = np.asarray(self.definition(s.ravel(), est.ravel()))
        except (TypeError, ValueError) as error:
            raise ModelError(f"{_VECTORISED} It raised {type(error).__name__}: {error}") from error
        if values.shape != (s.size,) or values.dtype.kind not in "biuf":
            raise ModelError(f"{_VECTORISED} For {s.size} pairs it gave {values.dtype} of shape {values.shape}.")
        return values.reshape(s.shape).astype(float, copy=False)


CostLike: TypeAlias = Cost | str | Callable[[Any, Any], Any]
_VECTORISED = "A cost function takes two arrays (s, est) and returns a real cost for each pair, as np.where does."
_JOINT = (
    "For a vector target, a cost function takes two arrays (s, est) with the components on the last axis, and returns "
    "a real cost for each row. Reach a component as s[..., 0], and sum with axis=-1."
)


def _of_vectors(function: Callable[[Any, Any], Any], s: Array, est: Array) -> Array:
    """A cost for each component, as from (s - est)**2, is summed."""
    size = s.shape[-1]
    # With as many rows as components, s[0] in place of s[..., 0] would pass unnoticed.
    pair = [part.reshape(-1, size) for part in (s, est)]
    count, pair = len(pair[0]), [np.vstack([part, part[:1]]) if len(part) == size else part for part in pair]
    try:
        values = np.asarray(function(*pair))
    except (TypeError, ValueError, IndexError) as error:
        raise ModelError(f"{_JOINT} It raised {type(error).__name__}: {error}") from error
    if values.shape not in (pair[0].shape, pair[0].shape[:1]) or values.dtype.kind not in "biuf":
        raise ModelError(
            f"{_JOINT} For arrays of shape {pair[0].shape} it gave {values.dtype} of shape {values.shape}."
        )
    return (values.sum(axis=-1) if values.ndim == 2 else values)[:count].reshape(s.shape[:-1]).astype(float, copy=False)


@dataclass(frozen=True)
class _OfComponents:
    """A formula in the symbols "s 0", "est 0", "s 1", ..."""

    formula: Expr

    def __call__(self, s: Array, est: Array) -> Array:
        values = {f"{name} {i}": part[:, i] for name, part in (("s", s), ("est", est)) for i in range(s.shape[1])}
        return np.real_if_close(evaluate(self.formula, **values) + np.zeros(len(s)))


def _listed(kind: str, definition: Expr, parameter: float | None = None) -> Cost:
    return Cost(kind if parameter is None else f"{kind}({parameter:.15g})", definition, kind, parameter or 0.0)


def _parameter(value: Any, name: str, signed: bool = False) -> float:
    array = as_numbers(value, name)
    if array.ndim or array.dtype.kind == "c" or not 0 < (abs(array) if signed else array) < np.inf:
        raise ModelError(f"{name} must be a {'non-zero' if signed else 'positive'} finite number, not {value}.")
    return float(array)


squared = _listed("squared", _ERROR**2)
"""e². Its optimum is the posterior mean."""
absolute = _listed("absolute", apply("abs", _ERROR))
"""|e|. Its optimum is the posterior median."""
relative = _listed("relative", _ERROR**2 / _S**2)
"""e² / s². Its optimum is E[1/s] / E[1/s²]."""
cross_entropy = _listed("cross_entropy", -apply("xlogy", _S, _EST) - apply("xlog1py", 1 - _S, -_EST))
"""-s log(est) - (1 - s) log(1 - est), for s between 0 and 1. Its optimum is the posterior mean."""


def hit_or_miss(delta: float) -> Cost:
    """1 where |e| > delta, else 0. Its optimum is the centre of the most probable window of width 2 delta."""
    delta = _parameter(delta, "delta")
    return _listed("hit_or_miss", apply("abs", _ERROR) > delta, delta)


def pinball(q: float) -> Cost:
    """q e where e > 0, else (q - 1) e. Its optimum is the posterior's q-quantile."""
    q = as_probability(q, "q")
    return _listed("pinball", apply("max", q * _ERROR, (q - 1) * _ERROR), q)


def linex(a: float) -> Cost:
    """exp(-a e) + a e - 1. With a > 0, too high an estimate costs more than too low a one."""
    a = _parameter(a, "a", signed=True)
    return _listed("linex", apply("expm1", -a * _ERROR) + a * _ERROR, a)


def huber(delta: float) -> Cost:
    """e² / 2 where |e| <= delta, else delta (|e| - delta / 2)."""
    delta, size = _parameter(delta, "delta"), apply("abs", _ERROR)
    return _listed("huber", apply("where", size <= delta, 0.5 * _ERROR**2, delta * (size - delta / 2)), delta)


_PLAIN = {cost.label: cost for cost in (squared, absolute, relative, cross_entropy)}
_FAMILIES: dict[str, Callable[..., Any]] = {family.__name__: family for family in (hit_or_miss, pinball, linex, huber)}


def as_cost(cost: CostLike, target: str = "s", labels: Sequence[str] = ()) -> Cost:
    """A cost from itself, a function, or text: a listed name such as "huber(2)", or a formula in s and est.

    `labels` name the components of a vector target.
    """
    if isinstance(cost, Cost):
        return replace(cost, is_joint=True) if labels and not isinstance(cost.definition, Expr) else cost
    if isinstance(cost, str):
        joint = _read_joint(cost.strip(), labels) if labels else None
        return joint or _read(cost.strip(), target if target.isidentifier() else "s")
    if not callable(cost):
        raise ModelError(f"A cost is one of es.costs, a formula in s and est, or a function (s, est), not {cost!r}.")
    if cost in _FAMILIES.values():
        raise _needs_parameter(cost.__name__)
    return Cost(getattr(cost, "__name__", "function"), cost, is_joint=bool(labels))


def couples_parts(cost: Cost, is_complex: bool) -> bool:
    """Whether a cost is not known to be a sum over the real numbers that make up the target."""
    return cost.is_joint or (is_complex and not cost.kind)


def _needs_parameter(name: str) -> ModelError:
    return ModelError(f"The cost {name} takes one number, as in {name}(0.5).")


def _read_joint(text: str, labels: Sequence[str]) -> Cost | None:
    """A formula that picks components: as s[0] and est[0], or by a component's name, as a and est_a."""
    flat = re.sub(r"(\w)\s*\[\s*(\d+)\s*\]", r"\1_\2", text)
    names = {f"{role}_{i}": f"{role} {i}" for role in ("s", "est") for i in range(len(labels))}
    for i, label in enumerate(label.replace("[", "_").removesuffix("]") for label in labels):
        names |= {label: f"s {i}", f"est_{label}": f"est {i}"}
    words = set(re.findall(r"\w+", flat))
    if not any(word.startswith("est_") for word in words):
        for word in sorted(words & names.keys() - {"s", "est"})[:1]:
            raise ModelError(
                f"The cost {text} picks out {word}, so it must pick the estimates too, as in (s[0] - est[0])^2 + ... "
                "A formula in s and est alone is summed over the components."
            )
        return None
    formula = read_function(flat, list(names))
    formula = substitute(formula, {name: symbol(meaning) for name, meaning in names.items()})
    if absent := [label for i, label in enumerate(labels) if f"est {i}" not in formula.symbols]:
        raise ModelError(
            f"The cost {text} does not depend on the estimate of {absent[0]}. Leave that out of the target."
        )
    return Cost(text, _OfComponents(formula), is_joint=True, components=tuple(labels))


def _read(text: str, target: str) -> Cost:
    if text in _PLAIN:
        return _PLAIN[text]
    tokens = next(statements(text), [])
    if tokens and (name := tokens[0].text) in _FAMILIES:
        argument = read_function(text[len(name) :], ("s", "est")) if tokens[1:] else _S
        if not argument.is_number:
            raise _needs_parameter(name)
        return _FAMILIES[name](argument.value)
    if text.isidentifier() and text != "est":
        raise ModelError(f"Unknown cost {text}. {suggest(text, [*_PLAIN, *_FAMILIES])}")
    formula = read_function(text, list(dict.fromkeys(["s", target, "est"])))
    formula = formula if target == "est" else substitute(formula, {target: _S})
    if "est" not in formula.symbols:
        raise ModelError(f"The cost {text} does not depend on the estimate. Write it in s and est, as in abs(s - est).")
    match formula.op, formula.args:
        case "lt", (delta, size) if (
            delta.is_number and delta.value > 0 and size in (absolute.definition, apply("abs", _EST - _S))
        ):
            return hit_or_miss(delta.value)
    return next((cost for cost in _PLAIN.values() if cost.definition is formula), None) or Cost(
        text, formula, target=target
    )
