"""Coordinates in which a model can be integrated, one variable inside another."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from estimo.engines.expectation.strips import Ground
from estimo.engines.quadrature.density import Density
from estimo.engines.symbolic import SymbolicDensity, plan_for
from estimo.errors import ModelError
from estimo.inputs import Array
from estimo.models.calculus import derivative
from estimo.models.distributions import Law
from estimo.models.expression import (
    INDEX,
    ZERO,
    Expr,
    is_complex,
    log_integral,
    nodes,
    number,
    rewrite,
    substitute,
    symbol,
    terms_of,
    total,
)
from estimo.models.joint import joint
from estimo.models.programs import Scope, evaluate
from estimo.models.specification import Specification

_MOST_LEVELS, _MOST_POINTS = 16, 5e6
_PER_LINE, _PER_COUNT = 150, 40
"""About how many nodes a continuous variable takes, and an integer of unknown range."""


class Chart(ABC):
    depth: int
    observed_depth: int
    """The number of outer variables that fix the observations."""
    observed_points: float = _PER_LINE
    """About how many values those take."""
    target_level: int | None = None
    """The place of the variable that is the target itself, if there is one."""
    leads_with_observation = False
    """Whether the outermost variable is the one observation."""
    effort: float = 1
    """The cost of one value of the density, in nodes."""
    slack: float = 1e-7
    """How far from 1 the total mass may be."""

    @abstractmethod
    def density(self, outer: list[Array]) -> Density:
        """Where the next variable lies. For the last one it is the joint density of them all."""

    @abstractmethod
    def targets(self, coordinates: list[Array], count: int) -> Array: ...

    @abstractmethod
    def observations(self, coordinates: list[Array], count: int) -> Array: ...

    def ground(self, outer: list[Array]) -> Ground:
        density = self.density(outer)
        if len(outer) + 1 == self.depth:
            return Ground.of(density, density.log_constant(), is_marginal=False)
        return Ground.of(density, np.zeros(density.count), density.is_costly and isinstance(density, SymbolicDensity))

    @cached_property
    def outermost(self) -> Ground:
        return self.ground([])


class Axis(NamedTuple):
    name: str
    discrete: bool
    points: int = _PER_LINE


class TextChart(Chart):
    """`guides` are log densities that show where each variable lies, given the outer ones. The last is the joint."""

    def __init__(self, axes: Sequence[Axis], guides: Sequence[Expr], s: Sequence[Expr], x: Sequence[Expr]) -> None:
        self._names, self._s, self._x = [axis.name for axis in axes], s, x
        self._plans = [plan_for(guide, axis.name, axis.discrete) for axis, guide in zip(axes, guides, strict=True)]
        self.depth = len(axes)
        seen = [place + 1 for place, name in enumerate(self._names) if any(name in part.symbols for part in x)]
        self.observed_depth = max(seen, default=0)
        self.observed_points = prod(axis.points for axis in axes[: self.observed_depth])
        if len(s) == 1 and s[0].op == "symbol":
            self.target_level = self._names.index(s[0].value)
        self.leads_with_observation = list(x) == [*map(symbol, self._names[:1])]
        self.effort = _PER_LINE if self._plans[-1].is_nested else 1

    def density(self, outer: list[Array]) -> Density:
        scope = Scope(dict(zip(self._names, outer, strict=False)), np.zeros(len(outer[0]) if outer else 1, np.intp))
        return SymbolicDensity(self._plans[len(outer)], scope)

    def _columns(self, parts: Sequence[Expr], coordinates: list[Array], count: int) -> Array:
        values = dict(zip(self._names, coordinates, strict=False))
        columns = [np.broadcast_to(evaluate(part, **values), count)[:, None] for part in parts]
        return columns[0] if len(columns) == 1 else np.hstack([np.empty((count, 0)), *columns])

    def targets(self, coordinates: list[Array], count: int) -> Array:
        return self._columns(self._s, coordinates, count)

    def observations(self, coordinates: list[Array], count: int) -> Array:
        return self._columns(self._x, coordinates, count)


class TextCharts:
    """The charts of a model whose factors are all needed, and whose records are short enough to write out."""

    def __init__(self, spec: Specification, lengths: Mapping[str, int], given: Mapping[str, Expr]) -> None:
        self._spec, self._lengths, self._given = spec, lengths, given
        self._parts: dict[str, Expr] = {}

    def both(self, truths: Sequence[Expr], targets: Sequence[str], observed: Sequence[str]) -> Iterator[TextChart]:
        """First with the observations outermost, so that an estimator is needed least often. Then as they are drawn."""
        spec = self._spec
        if not spec.factors or sum(len(self._places(name)) for name in spec.kinds) > _MOST_LEVELS:
            return
        with suppress(ModelError):  # an observation that has no density
            yield from self._observed_first(truths, [name for name in targets if spec.is_random(name)], observed)
        yield from self._as_drawn(truths, observed)

    def _observed_first(
        self, truths: Sequence[Expr], random: Sequence[str], observed: Sequence[str]
    ) -> Iterator[TextChart]:
        spec = self._spec
        if not spec.angles.isdisjoint(observed):  # its density repeats along the whole line
            return
        if any(name in spec.definitions and is_discrete(spec, name) for name in observed):
            return
        # A target that is a function follows from the variables that it is a function of.
        unknown = list(
            dict.fromkeys(n for name in random for n in sorted(spec.expression(name).symbols) if n in spec.kinds)
        )
        found = joint(spec, [name for name in unknown if name not in observed], observed, integrate=False)
        if any(node.op == "close" for node in nodes([found.log_density])):
            return
        axes = [axis for name in (*observed, *found.targets, *found.latent) for axis in self._axes(name)]
        if _is_affordable(axes) and (len(axes) <= 3 or not (found.targets or found.latent)):
            guides = marginals(self._written_out(found.log_density), axes)
            x = [self._written_out(symbol(name), place) for name in observed for place in self._places(name)]
            yield from self._chart(axes, guides, truths, x)

    def _as_drawn(self, truths: Sequence[Expr], observed: Sequence[str]) -> Iterator[TextChart]:
        spec, axes, guides, logs = self._spec, list[Axis](), list[Expr](), []
        members = [[self._axes(name) for name in factor.variables] for factor in spec.factors]
        if not _is_affordable([axis for own in members for each in own for axis in each]):
            return
        for factor, own in zip(spec.factors, members, strict=True):
            for number_, place in enumerate(self._places(factor.variables[0])):
                size = 1 + (factor.kind == "complex")
                element = [axis for each in own for axis in each[number_ * size : (number_ + 1) * size]]
                logs.append(self._written_out(factor.log_density(observed=False), place))
                axes, guides = axes + element, guides + marginals(logs[-1], element)
        x = [self._written_out(spec.expression(name), place) for name in observed for place in self._places(name)]
        yield from self._chart(axes, [*guides[:-1], total(logs)], truths, x)

    def _chart(
        self, axes: list[Axis], guides: list[Expr], truths: Sequence[Expr], x: list[Expr]
    ) -> Iterator[TextChart]:
        names, s = {axis.name for axis in axes}, [self._written_out(truth) for truth in truths]
        bodies = (node.value.body for node in nodes(guides[-1:]) if node.op == "integral")
        if any(node.op == "sum" for node in nodes(bodies)):
            return
        if all(part.symbols <= names for part in (guides[-1], *s, *x)):
            own = [
                total(t for t in terms_of(g) if axis.name in t.symbols) for axis, g in zip(axes, guides, strict=True)
            ]
            chart = TextChart(axes, [*own[:-1], guides[-1]], s, x)
            if not all(isinstance(factor.source, Law) for factor in self._spec.factors):
                chart.slack = 3e-6  # a written density was checked no better
            yield chart

    def _places(self, variable: str) -> Sequence[int | None]:
        return range(self._lengths[self._spec.groups[variable]]) if variable.endswith(INDEX) else [None]

    def _axes(self, variable: str) -> list[Axis]:
        spec = self._spec
        names = [_element(variable, place) for place in self._places(variable)]
        if is_complex(spec.expression(variable), spec.complex_symbols):
            self._parts |= {name: symbol(f"re {name}") + 1j * symbol(f"im {name}") for name in names}
            return [Axis(f"{part} {name}", False) for name in names for part in ("re", "im")]
        if spec.kinds.get(variable) != "integer":
            return [Axis(name, False) for name in names]
        source = next(factor.source for factor in spec.factors if variable in factor.variables)
        outcomes = source.outcomes() if isinstance(source, Law) else None
        return [Axis(name, True, min(outcomes or _PER_COUNT, 4 * _PER_LINE)) for name in names]

    def _written_out(self, expr: Expr, place: int | None = None) -> Expr:
        """The expression in single real variables. `place` is the element that it stands for, if it stands for one."""

        def element(body: Expr, index: int) -> Expr:
            records = {name: symbol(_element(name, index)) for name in body.symbols if name.endswith(INDEX)}
            return substitute(body, records | {INDEX: number(index)})

        def spell(node: Expr) -> Expr | None:
            return (
                total(element(node.args[0], k) for k in range(self._lengths[node.value])) if node.op == "sum" else None
            )

        whole = rewrite(expr, spell) if place is None else element(expr, place)
        return substitute(whole, {**self._parts, **self._given})


def _is_affordable(axes: Sequence[Axis]) -> bool:
    return prod(axis.points for axis in axes) <= _MOST_POINTS


def marginals(log_density: Expr, axes: Sequence[Axis]) -> list[Expr]:
    """For each axis, the log density with the later ones integrated out."""
    found = [log_density]
    for axis in reversed(axes[1:]):
        found.insert(0, log_integral(found[0], axis.name, axis.discrete))
    return found


def is_discrete(spec: Specification, variable: str) -> bool:
    function = spec.expression(variable)
    continuous = (name for name in function.symbols if spec.kinds.get(name, "integer") != "integer")
    return all(derivative(function, name) is ZERO for name in continuous)


def _element(variable: str, place: int | None) -> str:
    return variable if place is None else f"{variable.removesuffix(INDEX)}#{place}"
