"""The joint density of the targets and the observations: changes of variable done, other variables integrated out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NoReturn

import numpy as np

from estimo.errors import listing, suggest
from estimo.inputs import Array
from estimo.models.calculus import Root, derivative, solve
from estimo.models.cases import MOST_CASES, can_vanish, split
from estimo.models.distributions import Law
from estimo.models.expression import (
    INDEX,
    ZERO,
    Expr,
    Table,
    apply,
    every,
    guard,
    is_complex,
    log_integral,
    log_sum,
    nodes,
    number,
    rewrite,
    substitute,
    symbol,
    terms_of,
    total,
)
from estimo.models.operations import OPERATIONS, STEPS, TRUTHS
from estimo.models.specification import Specification, shown

MOST_INTEGRALS = 2
_MOST_OUTCOMES = 4096


@dataclass(frozen=True)
class Joint:
    log_density: Expr
    """Parameters without a value stay in it as symbols."""
    targets: tuple[str, ...]
    discrete: frozenset[str]
    """The targets that are whole numbers in the density."""
    values: Mapping[str, Array]
    """The increasing values of each discrete target that the density knows by their places 0, 1, ..."""
    latent: tuple[str, ...]
    """Other random variables that are still in the density."""


def joint(
    spec: Specification, targets: Sequence[str], observed: Sequence[str], *, integrate: bool = True, plain: bool = False
) -> Joint:
    """Unless `integrate`, single variables that would take an integral stay. `plain` is the form for closed forms."""
    return _Elimination(spec, targets, observed, integrate, plain).result


def require_values(spec: Specification, names: Iterable[str]) -> None:
    """Refuse the first of these names that is a parameter without a value."""
    for name in sorted(set(names) - {*spec.kinds, INDEX}, key=lambda name: spec.places[name]):
        advice = (
            f'Give it one with constants={{"{shown(name)}": ...}} (--const on the command line), or a distribution.'
        )
        nearest = suggest(shown(name), [other for other in spec.members if other != shown(name)])
        advice = "Write exp(u) for e^u. " + advice if name == "e" else advice
        advice += " " + nearest if nearest.endswith("?") else ""
        raise spec.places[name].error(f"{shown(name)} has no value", advice)


def _is_similarity(function: Expr, variable: str, slope: Expr) -> bool:
    """Whether a function only shifts, scales, turns or mirrors the plane of a complex variable."""
    moving = [node for node in nodes([function]) if variable in node.symbols]
    is_single = all(sum(variable in arg.symbols for arg in node.args) <= 1 for node in moving)
    ops = {node.op for node in moving}
    return variable not in slope.symbols and ops.isdisjoint(["re", "im"]) and (is_single or "conj" not in ops)


class _Elimination:
    def __init__(
        self, spec: Specification, targets: Sequence[str], observed: Sequence[str], integrate: bool, plain: bool
    ) -> None:
        self._spec, self._kinds, self._targets = spec, spec.kinds, tuple(targets)
        self._integrate, self._plain = integrate, plain
        kept = [*observed, *targets]
        factors, needed = spec.ancestry(kept)
        # The terms of the log density: those of one element of each group of records, and under None the rest.
        self._terms: dict[str | None, list[Expr]] = {None: []}
        self._outcomes: dict[str, int | None] = {}
        for factor in reversed(factors):
            name, source = factor.variables[0], factor.source
            self._add(spec.groups.get(name), factor.log_density(name in observed, plain))
            self._outcomes[name] = source.outcomes() if isinstance(source, Law) else None
        for condition, _ in spec.assumptions:
            if condition.symbols <= needed:
                self._add(spec.group_of(condition), guard(condition))
        self._latent = [name for name in self._kinds if name in needed and name not in kept]
        self._equations = {name: spec.definitions[name] for name in kept if name in spec.definitions}
        self._discrete = {target for target in targets if self._kinds.get(target) == "integer"}
        self._values: dict[str, Array] = {}
        self._integrals = 0
        for group in [*filter(None, self._terms), None]:
            names = [name for name in self._equations if spec.groups.get(name) == group]
            # Discrete functions go first: as plain conditions, they then follow each change of variable.
            for name in sorted(names, key=lambda name: bool(self._moving(self._equations[name]))):
                self._use_equation(name, self._equations.pop(name), group)
            for name in reversed(self._latents(group)):
                self._integrate_out(name, group)
            if group:
                self._add(None, Expr("sum", (total(self._terms.pop(group)),), group))
        for name in self._equations:
            raise spec.places[name].error(f"{shown(name)} has no noise of its own", "Add a record such as r[k] to it.")
        log_density = total(self._terms[None])
        self.result = Joint(log_density, self._targets, frozenset(self._discrete), self._values, tuple(self._latent))

    def _add(self, group: str | None, log: Expr) -> None:
        self._terms.setdefault(group, []).extend(terms_of(log))

    def _latents(self, group: str | None) -> list[str]:
        return [name for name in self._latent if self._spec.groups.get(name) == group]

    def _remove(self, variable: str, group: str | None) -> Expr:
        """Take out the terms in a latent variable."""
        self._latent.remove(variable)
        terms = self._terms[group]
        self._terms[group] = [term for term in terms if variable not in term.symbols]
        return total(term for term in terms if variable in term.symbols)

    def _use_equation(self, name: str, function: Expr, group: str | None) -> None:
        """Bring in a variable that is a function of others, in place of one of them where it can be solved for."""
        value, moving = symbol(name), self._moving(function)
        if not moving and name in self._targets:
            self._discrete.add(name)
            value = self._discrete_target(name, function)
        if found := self._pivot(function, value, group):
            pivot, roots = found
            self._add(group, self._change_variable(self._remove(pivot, group), pivot, function, roots))
            self._equations = {
                key: substitute(other, {pivot: roots[0].value}) for key, other in self._equations.items()
            }
        elif moving:
            self._use_cases(name, function, group)
        else:
            self._add(group, guard(self._equals(function, value)))

    def _moving(self, function: Expr) -> list[str]:
        """The continuous variables with which a function moves."""
        continuous = (name for name in function.symbols if self._kinds.get(name, "integer") != "integer")
        return [name for name in continuous if derivative(function, name) is not ZERO]

    def _pivot(self, function: Expr, value: Expr, group: str | None) -> tuple[str, list[Root]] | None:
        """A latent variable that the equation function = value fixes, with its solutions."""
        moving, complex_valued = self._moving(function), is_complex(function, self._spec.complex_symbols)
        candidates = [v for v in reversed(self._latents(group)) if v in (moving or function.symbols)]
        if not moving:  # a short sum is safer than a division that must come out whole
            candidates = [v for v in candidates if self._kinds[v] == "integer" and not self._is_short(v)]
        slopes = {name: slope for name in candidates if (slope := derivative(function, name))}
        integers = {name for name, kind in self._kinds.items() if kind == "integer"}
        guards = [term for terms in self._terms.values() for term in terms if term.op == "guard"]
        # Plain additive noise is best, and of such the last declared.
        for pivot in sorted(slopes, key=lambda name: (self._entanglement(name), not slopes[name].is_number)):
            roots, unsolved = solve(function, pivot, value)
            alike = (self._kinds[pivot] == "complex") == complex_valued
            simple = len(roots) == 1 and (not complex_valued or _is_similarity(function, pivot, slopes[pivot]))
            solved = roots and not unsolved and (simple or not (complex_valued or self._entanglement(pivot)))
            if alike and solved and not can_vanish(slopes[pivot], integers, guards):
                return pivot, roots
        return None

    def _use_cases(self, name: str, function: Expr, group: str | None) -> None:
        """Solve an equation case by case. In a case where it is a constant, such as a clipping level, that has mass."""
        value, cases = symbol(name), split(function, self._outcomes)
        found = [self._pivot(form, value, group) if self._moving(form) else None for _, form in cases]
        pivots = list(dict.fromkeys(entry[0] for entry in found if entry))
        stuck = [form for (_, form), entry in zip(cases, found, strict=True) if not entry]
        levels = [
            form
            for form in stuck
            if name not in self._targets and form.symbols.isdisjoint([*self._latent, *self._targets])
        ]
        if not pivots or len(levels) < len(stuck) or any(map(self._entanglement, pivots)):
            self._refuse(name, next((form for form in stuck if form not in levels), function), group, len(cases) > 1)
        shared, parts = total(self._remove(pivot, group) for pivot in pivots), []
        off_levels = guard(every(apply("not", apply("close", value, level)) for level in levels))
        for (condition, form), entry in zip(cases, found, strict=True):
            log, unused = shared + guard(condition), [pivot for pivot in pivots if not entry or pivot != entry[0]]
            if entry:
                log = self._change_variable(log, entry[0], form, entry[1]) + off_levels
            for pivot in unused:
                log = log_integral(log, pivot, self._kinds[pivot] == "integer")
            parts.append(log if entry else guard(apply("close", value, form)) + log)
        self._count_integrals(len(pivots) - (not levels), pivots[0])
        self._add(group, log_sum(parts))

    def _refuse(self, name: str, form: Expr, group: str | None, in_some_case: bool) -> NoReturn:
        place, latent = self._spec.places[name], [v for v in self._latents(group) if v in self._moving(form)]
        if latent:
            problem = f"this cannot always be solved for {listing(map(shown, latent))}, so its density is unknown"
            raise place.error(problem, "Add noise to it, or give its distribution directly, with ~ or as a density.")
        problem = f"{'in some cases ' * in_some_case}{shown(name)} has no noise of its own, so it has no density"
        hint = f"Add continuous noise{' for each element' * bool(group)}, as in x = s + r with r ~ Normal(0, 1)."
        if name in self._targets:
            hint = "A narrow Normal in a Mixture can stand for a value that has a probability of its own."
        raise place.error(problem, hint)

    def _entanglement(self, variable: str) -> int:
        return sum(variable in function.symbols for function in self._equations.values())

    def _is_short(self, variable: str) -> bool:
        return (self._outcomes.get(variable) or _MOST_OUTCOMES) <= MOST_CASES

    def _change_variable(self, log: Expr, pivot: str, function: Expr, roots: list[Root]) -> Expr:
        slope = derivative(function, pivot)
        assert slope is not None  # a pivot has one
        if self._kinds[pivot] != "integer":
            log -= (2 if self._kinds[pivot] == "complex" else 1) * apply("log", apply("abs", slope))
        elif not (slope.value in (1, -1) and self._is_whole(function)):
            nearest = [apply("floor", root.value + 0.5) for root in roots]
            roots = [
                Root(whole, root.condition & (apply("abs", whole - root.value) <= 1e-9))
                for whole, root in zip(nearest, roots, strict=True)
            ]
            roots[1:] = [Root(r.value, r.condition & apply("not", apply("eq", r.value, nearest[0]))) for r in roots[1:]]
        return log_sum(guard(root.condition) + substitute(log, {pivot: root.value}) for root in roots)

    def _equals(self, function: Expr, value: Expr) -> Expr:
        """function = value. A rounded quantity is put as two inequalities, whose edges can be found."""
        steps = [node for node in nodes([function], lambda node: node.op != "floor") if node.op == "floor"]
        if len(steps) == 1:
            outer = rewrite(function, {steps[0]: symbol("#level")}.get)
            roots, unsolved = solve(outer, "#level", value)
            if len(roots) == 1 and not unsolved and outer.symbols == {"#level"}:
                level, inner = apply("floor", roots[0].value + 0.5), steps[0].args[0]
                return (apply("abs", level - roots[0].value) <= 1e-9) & (level <= inner) & (inner < level + 1)
        return apply("close", function, value)

    def _discrete_target(self, target: str, function: Expr) -> Expr:
        """The target's value as a function of the integer that stands for it."""
        place, names = symbol(target), sorted(function.symbols)
        counts = [self._outcomes.get(name) or _MOST_OUTCOMES + 1 for name in names]
        if prod(counts) <= _MOST_OUTCOMES:
            cases = (dict(zip(names, map(number, case), strict=True)) for case in product(*map(range, counts)))
            values = np.unique([substitute(function, case).value for case in cases])
            self._values[target] = values = values[
                np.r_[True, ~OPERATIONS["close"](values[1:], values[:-1]).astype(bool)]
            ]
            self._add(None, guard((place >= 0) & (place <= len(values) - 1)))
            return apply("take", place, value=Table(values))
        if not self._is_whole(function):
            hint = "Estimate the whole number itself, and convert the estimate."
            raise self._spec.places[target].error("this discrete target is not a whole number", hint)
        return place

    def _is_whole(self, expr: Expr) -> bool:
        if expr.op in ("add", "mul", "abs", "min", "max", "where"):
            return all(map(self._is_whole, expr.args))
        if expr.is_number:
            return expr.value % 1 == 0
        return expr.op in STEPS | TRUTHS or self._kinds.get(expr.value) == "integer"

    def _integrate_out(self, variable: str, group: str | None) -> None:
        count = self._outcomes.get(variable)
        size = sum(term.size for term in self._terms[group] if variable in term.symbols)
        is_listed = count and self._is_short(variable) and size * count < 10_000
        if not (is_listed or group or self._integrate):
            return None
        log = self._remove(variable, group)
        if count and is_listed:
            return self._add(group, log_sum(substitute(log, {variable: number(value)}) for value in range(count)))
        parts = [variable]
        if self._kinds[variable] == "complex":
            parts = [f"#{part} {shown(variable)}" for part in ("re", "im")]
            log = substitute(log, {variable: symbol(parts[0]) + 1j * symbol(parts[1])})
        self._count_integrals(len(parts), variable)
        for part in parts:
            log = log_integral(log, part, self._kinds[variable] == "integer")
        return self._add(group, log)

    def _count_integrals(self, more: int, variable: str) -> None:
        self._integrals += more
        if self._integrals > MOST_INTEGRALS and not self._plain:
            hint = f"At most {MOST_INTEGRALS} real variables can be. Observe it, or fold it into another distribution."
            raise self._spec.places[variable].error(f"{shown(variable)} cannot be integrated out", hint)
