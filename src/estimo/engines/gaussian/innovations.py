"""The means and covariances of a model of any distributions, with as little integration as can be.

Each variable is its mean given the earlier ones, plus an innovation that is uncorrelated with them all. Where those
means are linear, the moments follow by algebra. The variables in which the model is not linear form its core: given
those the same algebra holds, and only they are integrated over.
"""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial, reduce
from typing import Any

import numpy as np

from estimo.engines.gaussian.affine import CONSTANT, Form, Link, NotAffine, require_affine
from estimo.engines.gaussian.laws import law_moments, moments_of_factor, moments_of_function
from estimo.engines.gaussian.text import Chain, Value, needed_factors
from estimo.engines.problems.text import TextProblem
from estimo.inputs import Array
from estimo.models.distributions import Law
from estimo.models.expression import INDEX, Expr, is_complex, rewrite, symbol
from estimo.models.specification import Factor

_LINEAR = (("mul", [0]), ("mul", [1]), ("div", [0]), ("where", [1]), ("where", [2]), ("where", [1, 2]))
"""Operations, with the arguments in which each is linear."""


class Innovations(Chain):
    """The spread of each link is a variance. `integrals` computes the moments of those that have no formula."""

    def __init__(self, problem: TextProblem, factors: Sequence[Factor], core: set[str]) -> None:
        links = list[Link]()
        self.core = [name for factor in factors for name in factor.variables if name in core]
        self.integrals: dict[str, Callable[[Mapping[str, Array]], Array]] = {}
        self._outer = [factor for factor in factors if core.isdisjoint(factor.variables)]
        laws = {
            factor.variables[0]: pair
            for factor in self._outer
            if isinstance(factor.source, Law) and (pair := law_moments(factor.source))
        }
        super().__init__(problem, links)
        absorbed: list[str] = []
        self._formulas = [self._linearised(formula, links, absorbed) for formula in self._formulas]
        for factor in reversed(self._outer):
            name, *others = factor.variables
            if name in laws and name not in absorbed:
                links.append(Link(name, self._linearised(laws[name][0], links, absorbed), laws[name][1]))
            elif name not in absorbed:
                self._require_core({*others, *factor.parents})
                links.append(self._integrated(name, partial(moments_of_factor, factor)))
        links.reverse()
        links.sort(key=lambda link: link.variable not in self.integrals)
        used = [*self._formulas, *(part for link in links for part in link[1:])]
        if len(set(absorbed)) < len(absorbed) or any(name in part.symbols for part in used for name in absorbed):
            raise NotAffine(set(absorbed))
        self.forms(lambda variable, node: 1.0)

    def _require_core(self, names: Set[str]) -> None:
        if outer := {name for factor in self._outer for name in factor.variables if name in names}:
            raise NotAffine(outer)

    def _integrated(self, name: str, moments: Callable[[Mapping[str, Array]], Array]) -> Link:
        self.integrals[name] = moments
        return Link(name, symbol(f"#mean {name}'"), symbol(f"#variance {name}'"))

    def _linearised(self, formula: Expr, links: list[Link], absorbed: list[str]) -> Expr:
        """A part that is not linear in the elements of some records becomes a variable in their place."""
        elements = {name for factor in self._outer for name in factor.variables if name.endswith(INDEX)}

        def change(node: Expr) -> Expr | None:
            moving = [place for place, arg in enumerate(node.args) if arg.symbols & elements]
            if not moving or node.op in ("add", "re", "im", "conj") or (node.op, moving) in _LINEAR:
                return None
            name, names, own = f"#{len(self.integrals)}{INDEX}", set(node.symbols), list[Factor]()
            for factor in reversed(self._outer):
                if elements.intersection(names, factor.variables):
                    own.append(factor)
                    names |= {*factor.parents, *factor.variables}
            depth = len(names & elements) + (not names.isdisjoint(self._spec.kinds.keys() - elements))
            if depth > 2 or names & self._spec.complex_symbols or is_complex(node):
                raise NotAffine(names & elements)
            self._require_core(names - elements)
            absorbed.extend(names & elements)
            self._groups[name] = self._groups[absorbed[-1]]
            links.append(self._integrated(name, partial(moments_of_function, node, own)))
            return symbol(name)

        return rewrite(formula, change)

    def _sd(self, link: Link, forms: Mapping[str, Form], value: Value) -> Any:
        return np.sqrt(np.abs(_expectation(link.spread, forms, partial(value, link.variable))))

    def given(self, sizes: Mapping[str, int], rows: Array) -> list[Form]:
        """The forms at some values of the core. A coefficient that moves with it has a row for each."""
        known = {
            name: column[:, None] if name in self._spec.complex_symbols else column.real[:, None]
            for name, column in zip(self.core, rows.T, strict=True)
        }
        for name, moments in self.integrals.items():
            index = {INDEX: np.arange(sizes[group], dtype=float)} if (group := self._groups.get(name)) else {}
            known[f"#mean {name}'"], known[f"#variance {name}'"] = moments(known | index)
        return self.forms(partial(self.value, sizes, known))


def innovations(problem: TextProblem, algebra: bool = True) -> Innovations | None:
    """None if the model is not linear in the elements of a record. Without `algebra`, the core is all the rest."""
    factors, _ = needed_factors(problem)
    core = {name for factor in factors for name in factor.variables if not (algebra or name.endswith(INDEX))}
    while not any(name.endswith(INDEX) for name in core):
        for factor in reversed(factors):
            if not core.isdisjoint(factor.variables):
                core |= {*factor.variables, *(factor.parents & problem.spec.kinds.keys())}
        try:
            return Innovations(problem, factors, core)
        except NotAffine as error:
            core |= error.variables
    return None


def _expectation(expr: Expr, forms: Mapping[str, Form], value: Callable[[Expr], Any]) -> Any:
    """Of a polynomial of at most the second degree."""
    moving = [arg for arg in expr.args if not arg.symbols.isdisjoint(forms)]
    inner = partial(_expectation, forms=forms, value=value)
    match expr.op, expr.args:
        case "add", terms if moving:
            return reduce(np.add, map(inner, terms))
        case "mul", (a, b) if len(moving) == 1:
            return inner(a) * inner(b)
        case "div", (a, b) if moving == [a]:
            return inner(a) / value(b)
        case ("mul", (a, b)) | ("pow", (a, Expr(value=2) as b)) if moving:
            first, second = (require_affine(part, forms, value) for part in (a, b if expr.op == "mul" else a))
            return sum(first[source] * second[source] for source in first.keys() & second.keys())
    return require_affine(expr, forms, value)[CONSTANT]
