"""Recognising model text that is linear Gaussian, and putting numbers to it for a given length of record."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from estimo.engines.gaussian.affine import Form, Link, NotAffine, normal_links, require_affine
from estimo.engines.gaussian.conditional import Normal
from estimo.engines.gaussian.system import Output, System
from estimo.engines.problems.text import TextProblem
from estimo.inputs import Array
from estimo.models.expression import INDEX, ONE, ZERO, Expr
from estimo.models.joint import require_values
from estimo.models.programs import evaluate
from estimo.models.specification import Factor, shown

Value = Callable[[str, Expr], Any]
"""Computes a fixed part of the statement of a variable."""
_recognised: "WeakKeyDictionary[TextProblem, LinearText | None]" = WeakKeyDictionary()


def needed_factors(problem: TextProblem) -> tuple[list[Factor], set[str]]:
    """Those on which the targets and the observations depend, in order, and all the names in them."""
    return problem.spec.ancestry([*problem.targets, *problem.variables])


class Chain:
    """Variables that are each a linear function of earlier ones, plus a source that is uncorrelated with those."""

    def __init__(self, problem: TextProblem, links: Sequence[Link]) -> None:
        self._spec, self._links, self._size = problem.spec, links, len(problem.targets)
        self._names, self._groups = (*problem.targets, *problem.variables), dict(problem.spec.groups)
        self._formulas = list(map(problem.spec.expression, self._names))

    def _sd(self, link: Link, forms: Mapping[str, Form], value: Value) -> Any:
        sd = value(link.variable, link.spread)
        if not np.all(sd > 0):
            raise self._spec.places[link.variable].error("the spread must be positive", "Check it for every element.")
        return sd

    def forms(self, value: Value) -> list[Form]:
        """Of the targets and the observed variables. Raises NotAffine."""
        forms: dict[str, Form] = {}
        circular = self._spec.complex_symbols
        for link in self._links:
            name, sd = link.variable, self._sd(link, forms, value)
            own = {name: sd * 0.5**0.5, "j " + name: sd * 0.5**0.5 * 1j} if name in circular else {name: sd}
            forms[name] = require_affine(link.mean, forms, partial(value, name)) | own
        pairs = zip(self._names, self._formulas, strict=True)
        return [require_affine(formula, forms, partial(value, name)) for name, formula in pairs]

    def value(self, sizes: Mapping[str, int], known: Mapping[str, Array], variable: str, node: Expr) -> Any:
        if node.is_number:
            return node.value
        group = self._groups.get(variable)
        return evaluate(node, **known, **{INDEX: np.arange(sizes[group], dtype=float)} if group else {})

    def arranged(self, forms: Sequence[Form], sizes: Mapping[str, int]) -> System:
        groups = map(self._groups.get, self._names)
        outputs = [
            Output(form, sizes[group], True) if group else Output(form)
            for form, group in zip(forms, groups, strict=True)
        ]
        return System(outputs[: self._size], outputs[self._size :])


class LinearText(Chain):
    def __init__(self, problem: TextProblem, links: Sequence[Link], parameters: set[str]) -> None:
        super().__init__(problem, links)
        self._parameters, self._is_complex = parameters, list(map(problem.is_complex, self._names))
        self._latest: tuple[Mapping[str, int], Normal] | None = None

    def system(self, sizes: Mapping[str, int]) -> System:
        require_values(self._spec, self._parameters)
        forms = self.forms(partial(self.value, sizes, {}))
        for name, form in zip(self._names, forms, strict=True):
            if not all(np.isfinite(part).all() for part in form.values()):
                problem = f"{shown(name)} is undefined, or too large for a number"
                raise self._spec.places[name].error(problem, "Check its formula, for every element if it is a record.")
        return self.arranged(forms, sizes)

    def posterior(self, sizes: Mapping[str, int]) -> Normal:
        """For records of these lengths."""
        if (latest := self._latest) is None or latest[0] != sizes:
            system, kinds = self.system(sizes), self._is_complex
            found = system.composite(kinds[: self._size], kinds[self._size :]) if any(kinds) else system.conditional()
            latest = self._latest = sizes, found
        return latest[1]


def linear_text(problem: TextProblem) -> LinearText | None:
    """None unless the target and the observations are jointly Gaussian, for any values of the parameters."""
    if problem not in _recognised:
        _recognised[problem] = _recognise(problem)
    return _recognised[problem]


def _recognise(problem: TextProblem) -> LinearText | None:
    spec, (factors, needed) = problem.spec, needed_factors(problem)
    # Any distribution serves an observed variable that has none, since the posterior is conditional on it.
    links = [Link(variable, ZERO, ONE) for variable in problem.variables if not spec.is_random(variable)]
    if any(link.variable in spec.definitions for link in links):
        return None
    for factor in factors:
        if (chain := normal_links(factor)) is None:
            return None
        links += chain
    random = {link.variable for link in links}
    conditions = [*(assumption for assumption, _ in spec.assumptions), *(link.spread for link in links)]
    if any(random & part.symbols for part in conditions):
        return None
    text = LinearText(problem, links, needed - random)
    try:
        text.forms(lambda variable, node: 1.0)
    except NotAffine:
        return None
    return text
