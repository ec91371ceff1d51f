"""Recognising model text that is linear Gaussian, and turning it into matrices for a given length of record."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from estimo.engines.gaussian.affine import CONSTANT, Form, Link, affine_form, given_link, normal_links
from estimo.engines.gaussian.algebra import difference, lengths, or_one
from estimo.engines.gaussian.conditional import Composite, Conditional, Normal, condition
from estimo.engines.gaussian.covariance import Blocks, Diagonal
from estimo.engines.problems.text import TextProblem
from estimo.inputs import Array
from estimo.models.expression import INDEX, Expr
from estimo.models.joint import require_values
from estimo.models.programs import evaluate
from estimo.models.specification import shown

_recognised: "WeakKeyDictionary[TextProblem, LinearText | None]" = WeakKeyDictionary()


def linear_text(problem: TextProblem) -> "LinearText | None":
    """None unless the target and the observations are jointly Gaussian, for any values of the parameters."""
    if problem not in _recognised:
        _recognised[problem] = _recognise(problem)
    return _recognised[problem]


def _recognise(problem: TextProblem) -> "LinearText | None":
    spec, links = problem.spec, list[Link]()
    needed = {name for variable in (*problem.targets, *problem.variables) for name in spec.expression(variable).symbols}
    for factor in reversed(spec.factors):
        if not needed.isdisjoint(factor.variables):
            if (chain := normal_links(factor)) is None:
                return None
            links[:0] = chain
            needed |= factor.parents
    given = [variable for variable in problem.variables if not spec.is_random(variable)]
    links[:0] = map(given_link, given)
    random = {link.variable for link in links}
    conditions = [*(assumption for assumption, _ in spec.assumptions), *(link.sd for link in links)]
    if any(random & part.symbols for part in conditions) or any(name in spec.definitions for name in given):
        return None
    text = LinearText(problem, links, needed - random)
    return text if text.forms(lambda node, variable: 1.0) else None


class LinearText:
    def __init__(self, problem: TextProblem, links: Sequence[Link], parameters: set[str]) -> None:
        self._spec, self._links, self._parameters = problem.spec, links, parameters
        self._targets, self._variables = problem.targets, problem.variables
        self._complex = {name for name in (*self._targets, *self._variables) if problem.is_complex(name)}
        self._latest: tuple[Mapping[str, int], Normal] | None = None

    def forms(self, value: Callable[[Expr, str], Any]) -> dict[str, Form] | None:
        """Each variable in terms of real sources. `value` computes a fixed part of the statement of a variable."""
        forms: dict[str, Form] = {}
        circular = self._spec.complex_symbols
        for variable, mean, sd in self._links:
            if (form := affine_form(mean, forms, lambda node: value(node, variable))) is None:  # noqa: B023
                return None
            spread = value(sd, variable)
            if not np.all(spread > 0):
                raise self._spec.places[variable].error("the spread must be positive", "Check it for every element.")
            parts = {"": 0.5**0.5, "j ": 0.5**0.5 * 1j} if variable in circular else {"": 1}
            forms[variable] = form | {prefix + variable: spread * share for prefix, share in parts.items()}
        found = {}
        for name in (*self._targets, *self._variables):
            if (form := affine_form(self._spec.expression(name), forms, lambda node: value(node, name))) is None:  # noqa: B023
                return None
            found[name] = form
        return found

    def _numbers(self, sizes: Mapping[str, int]) -> dict[str, Form]:
        spec = self._spec
        require_values(spec, self._parameters)

        def value(node: Expr, variable: str) -> Any:
            if node.is_number:
                return node.value
            return evaluate(node, **{INDEX: np.arange(sizes[spec.groups[variable]], dtype=float)})

        forms = self.forms(value)
        assert forms is not None  # it was recognised
        for name, form in forms.items():
            if not all(np.isfinite(part).all() for part in form.values()):
                problem = f"{shown(name)} is undefined, or too large for a number"
                raise spec.places[name].error(problem, "Check its formula, for every element if it is a record.")
        return forms

    def _runs(self, forms: Mapping[str, Form], sizes: Mapping[str, int]) -> list["Run"]:
        groups = (self._spec.groups.get(name) for name in self._variables)
        return [
            (forms[name], group, sizes[group] if group else 1)
            for name, group in zip(self._variables, groups, strict=True)
        ]

    def posterior(self, sizes: Mapping[str, int]) -> Normal:
        """For records of these lengths."""
        if (latest := self._latest) is None or latest[0] != sizes:
            latest = self._latest = sizes, self._posterior(sizes)
        return latest[1]

    def _posterior(self, sizes: Mapping[str, int]) -> Normal:
        forms = self._numbers(sizes)
        targets, runs = [forms[name] for name in self._targets], self._runs(forms, sizes)
        if not self._complex:
            return assemble(targets, runs, float)
        in_s, in_x = ([name in self._complex for name in names] for names in (self._targets, self._variables))
        columns = np.repeat(np.array(in_x, bool), [count for *_, count in runs])
        targets = [_part(np.real, form) for form in targets] + [
            _part(np.imag, form) for form, has in zip(targets, in_s, strict=True) if has
        ]
        runs = [(_part(np.real, form), *rest) for form, *rest in runs] + [  # type: ignore[assignment]
            (_part(np.imag, form), *rest) for (form, *rest), has in zip(runs, in_x, strict=True) if has
        ]
        return Composite(assemble(targets, runs, float), np.array(in_s), columns)

    def best_linear(self, sizes: Mapping[str, int]) -> Conditional:
        """The best estimator that is linear in x. It is the posterior mean unless the conjugate of x would help."""
        forms = self._numbers(sizes)
        targets = [forms[name] for name in self._targets]
        return assemble(targets, self._runs(forms, sizes), complex if self._complex else float)


Run = tuple[Form, str | None, int]
"""An observed variable: its form, its group of records if it has one, and its length."""


def _part(take: Callable[[Any], Any], form: Form) -> Form:
    return {source: take(coefficient) for source, coefficient in form.items()}


def _matrix(form: Form, sources: Sequence[str], count: int, dtype: type) -> Array:
    matrix: Array = np.zeros((len(sources), count), dtype)
    for row, source in zip(matrix, sources, strict=True):
        row[:] = form.get(source, 0)
    return matrix.T


def assemble(targets: Sequence[Form], runs: Sequence[Run], dtype: type) -> Conditional:
    """Sources that reach the target or a whole record are solved for. The others are noise."""
    common = [*targets, *(form for form, group, _ in runs if group)]
    shared = [CONSTANT, *sorted({name for form in common for name in form if name and not name.endswith(INDEX)})]
    target = np.vstack([_matrix(form, shared, 1, dtype) for form in targets])
    design = np.vstack([target[:0], *(_matrix(form, shared, count, dtype) for form, _, count in runs)])
    own = sorted({name for form, *_ in runs for name in form} - set(shared))
    steps, sd, start = [], [np.empty(0)], 0
    earlier: list[tuple[set[str], slice, Array, Array]] = []
    for form, _, count in runs:
        run, reached = slice(start, start := start + count), form.keys() & set(own)
        noise = _matrix(form, own, count, dtype)
        for sources, other, direction, unit in earlier:
            if sources & reached:
                overlap = (noise * direction.conj()).sum(axis=1)
                noise, reached = difference(noise, overlap[:, None] * direction, roundings=256), reached | sources
                steps.append((run, other, overlap / unit))
        sd.append(lengths(noise))
        earlier.append((reached, run, noise / or_one(sd[-1])[:, None], or_one(sd[-1])))
    whitener = Blocks(steps, np.concatenate(sd)) if steps else Diagonal(np.concatenate(sd))
    return condition(target[:, 0], target[:, 1:], design[:, 0].copy(), whitener.split(design[:, 1:]), whitener)
