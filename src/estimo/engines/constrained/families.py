"""A family of estimators: a formula, or a function, of the observations and some free parameters."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from estimo.engines.jumps import can_jump
from estimo.engines.problems.base import Problem
from estimo.engines.problems.text import TextProblem
from estimo.engines.rules import expected
from estimo.errors import ModelError, listing
from estimo.inputs import Array
from estimo.models.calculus import derivative, is_linear
from estimo.models.estimators import formula_text, read_estimators, require_elements
from estimo.models.expression import INDEX, Expr, is_complex, substitute, symbol
from estimo.models.joint import require_values
from estimo.models.language import read_model
from estimo.models.programs import evaluate, plain_program

MOST_PARAMETERS = 32


class Family(ABC):
    label: str
    names: tuple[str, ...]
    linear: tuple[int, ...] = ()
    """Parameters in which it is known to be linear, all at once."""
    has_slopes = False
    is_linear_in_x = False

    @abstractmethod
    def values(self, w: Array, x: Array) -> Array:
        """A row of estimates for each row of observations."""

    def slopes(self, w: Array, x: Array) -> Array:
        """Their exact derivatives on a last axis, if it `has_slopes`."""
        raise NotImplementedError

    def many(self, points: Array, x: Array) -> Array:
        """The values for each of some rows of parameters."""
        return np.array([self.values(w, x) for w in points])

    def bends(self, w: Array) -> list[float]:
        """Values of a lone observation at which the estimate is known to jump or bend."""
        return []

    def require_usable(self, width: int) -> None:  # noqa: B027
        """Refuse if it does not fit observations of this width, or holds a name that has no value."""


class Formula(Family):
    def __init__(self, text: str, problem: Problem, is_scalar: bool) -> None:
        self.label, size = text.strip(), len(problem.labels)
        if not isinstance(problem, TextProblem):  # its observation is x, or the record x[k]
            problem = TextProblem(read_model(f"x{'[k]' * (not is_scalar)} ~ Normal(s, 1)", {}), ["s"], None)
        self._problem, spec = problem, problem.spec
        self.parts = parts = read_estimators(text, spec, problem.observed, free=True)
        if len(parts) != size:
            raise ModelError(f"The form must give one formula for each of the {size} targets, not {len(parts)}.")
        used = {name for part in parts for name in part.symbols}
        if used & set(problem.target_names):
            raise ModelError(f"The form {text} uses the target. Write it in {listing(problem.observed)}.")
        if any(is_complex(part, frozenset(filter(problem.is_complex, problem.variables))) for part in parts):
            raise ModelError(f"The form {text} is complex, but the target is real. Use re, im or abs.")
        self._unknown = (used & spec.places.keys()) - set(problem.variables)
        free = used - spec.places.keys() - {INDEX}
        self.names = tuple(dict.fromkeys([*(word for word in re.findall(r"\w+", text) if word in free), *sorted(free)]))
        self._slopes = _slopes(parts, self.names) or []
        if self._slopes:
            self.has_slopes = True
            for place in range(len(self.names)):
                chosen = {self.names[other] for other in (*self.linear, place)}
                if all(chosen.isdisjoint(slope.symbols) for slope in self._slopes[place :: len(self.names)]):
                    self.linear += (place,)
        is_lone = problem.is_scalar and not problem.is_complex(problem.variables[0])
        lone = (substitute(p, {"s": symbol("#"), problem.variables[0]: symbol("s")}) for p in parts if is_lone)
        roots = (root for part in lone for root in expected.break_points(part))
        self._breaks = [root for root in roots if root.symbols <= free]
        self.is_linear_in_x = all(is_linear(part, problem.variables) for part in parts)

    def require_usable(self, width: int) -> None:
        require_values(self._problem.spec, self._unknown)
        for part in self.parts:
            require_elements(part, self._problem.scope(np.empty((0, width))).lengths)

    def _run(self, parts: list[Expr], w: Array, x: Array) -> Array:
        scope = self._problem.scope(x)
        columns = plain_program(*parts)(scope.with_values(dict(zip(self.names, w, strict=True))))
        out = np.empty((len(columns), len(x)))
        for row, column in zip(out, columns, strict=True):
            row[:] = np.reshape(column, -1)
        return out.T

    def values(self, w: Array, x: Array) -> Array:
        return self._run(self.parts, w, x)

    def many(self, points: Array, x: Array) -> Array:
        if not self._problem.is_scalar:
            return super().many(points, x)
        values = self._run(self.parts, points.T.repeat(len(x), axis=1), np.tile(x, (len(points), 1)))
        return values.reshape(len(points), len(x), -1)

    def bends(self, w: Array) -> list[float]:
        places = (evaluate(root, **dict(zip(self.names, w, strict=True))) for root in self._breaks)
        return [float(place) for place in places if np.isrealobj(place) and np.isfinite(place)]

    def slopes(self, w: Array, x: Array) -> Array:
        return self._run(self._slopes, w, x).reshape(len(x), len(self.parts), len(w))


def _slopes(parts: Iterable[Expr], names: Iterable[str]) -> list[Expr] | None:
    """By part and name. None if there is a jump, which they would miss."""
    found = [None if can_jump(part, [name]) else derivative(part, name) for part in parts for name in names]
    return None if any(slope is None for slope in found) else list(filter(None, found))


class Function(Family):
    def __init__(self, function: Callable[..., Any], problem: Problem, is_scalar: bool) -> None:
        self._function, self._is_scalar = function, is_scalar
        self._shape = (len(problem.labels),) * problem.is_vector
        self.label = getattr(function, "__name__", "function").replace("<lambda>", "function")
        try:
            parameters = list(inspect.signature(function).parameters.values())[1:]
        except ValueError:
            raise ModelError(f"The parameters of {self.label} have no names. {_CONVENTION}") from None
        plain = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        self.names = tuple(each.name for each in parameters if each.kind in plain)

    def values(self, w: Array, x: Array) -> Array:
        try:
            found = np.asarray(self._function(x[:, 0].copy() if self._is_scalar else x.copy(), *w))
        except Exception as error:
            raise ModelError(f"The form raised {type(error).__name__}: {error}. {_CONVENTION}") from error
        if found.shape != (len(x), *self._shape) or found.dtype.kind not in "biuf":
            raise ModelError(f"{_CONVENTION} For {len(x)} it gave {found.dtype} of shape {found.shape}.")
        return found.reshape(len(x), -1) * 1.0


_CONVENTION = (
    "A form takes a batch of observations and then its parameters, as lambda x, a, b: a + b * x does, and returns a "
    "real estimate for each observation."
)


def family_of(form: Any, problem: Problem, is_scalar: bool) -> Family:
    if (text := formula_text(form)) is None and not callable(form):
        raise ModelError(f'A form is a formula such as "w*x**2", or a function, not {type(form).__name__}.')
    if problem.has_complex_target:
        raise ModelError("A form is for a real target. Use lmmse, or estimate the real and imaginary parts.")
    family = Function(form, problem, is_scalar) if text is None else Formula(text, problem, is_scalar)
    if not family.names:
        raise ModelError(
            f"The form {family.label} has no free parameter. Use a name that the model does not, as w in w*x. "
            "To judge a fixed estimator, use es.assess."
        )
    if len(family.names) > MOST_PARAMETERS:
        raise ModelError(f"The form has {len(family.names)} parameters, and the limit is {MOST_PARAMETERS}.")
    return family
